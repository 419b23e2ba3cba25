"""A model's summary and the tests of its residuals, for any kind of result."""

from dataclasses import replace

import pandas as pd

from sm_ei.base.results import Results
from sm_ei.ecological.results import EcologicalResults
from sm_ei.ecological.summary import ANSWER, RateTable
from sm_ei.exceptions import DataError
from sm_ei.regression.results import RegressionResults
from sm_ei.reporting.document import Block, Bullets, Paragraph, Table
from sm_ei.reporting.numbers import format_decimal
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import EcologicalFit

_PROSE = Prose("checks")
_VARIANCE_TESTS = ("White", "Godfrey", "Wetherill")  # the other rows test normality


def build_summary(fit: Results, options: Options) -> list[Block]:
    """Convert ``summary()``. A term that is a column takes that column's label."""
    summary, blocks = fit.summary(options.alpha), list[Block]()
    for table in map(Table.from_summary, summary.tables):
        if table.header:
            table = replace(
                table, rows=[[options.labels.get(row[0]), *row[1:]] for row in table.rows]
            )
        blocks.append(table)
    return [*blocks, Bullets(summary.notes, "note")]


def tabulate_summary(fit: EcologicalFit, alpha: float) -> list[Table]:
    """Convert ``summary()`` for the workbook, without the rates and their note, which a report gives."""
    summary = fit.summary(alpha)
    tables = [table for table in summary.tables if not isinstance(table, RateTable)]
    notes = [[notice.message] for notice in summary.notices if notice.code != ANSWER]
    return [*map(Table.from_summary, tables), Table("Notes on the fit", ["Note"], notes)]


def build_residual_tests(
    fit: EcologicalResults | RegressionResults,
) -> tuple[list[Table], Paragraph]:
    """Return the table of ``fit.diagnostics()`` and its verdict, or no table and the reason."""
    try:
        tests = fit.diagnostics()
    except DataError as error:
        return [], Paragraph(str(error), "note")
    frame = tests[["statistic", "pvalue"]].map(format_decimal).rename(columns={"pvalue": "p-value"})
    is_tested = tests["pvalue"].notna()
    frame["hypothesis tested"] = tests["null"].where(is_tested, "not possible for this fit")
    table = Table.from_frame("Tests of the residuals", frame, _PROSE.tests_note())
    return [table], Paragraph(_PROSE.verdict(find_violations(tests)))


def find_violations(tests: pd.DataFrame) -> list[str]:
    """Return the assumptions that the tests reject, with a Bonferroni correction."""
    failed = tests.index[tests["pvalue"] < 0.05 / tests["pvalue"].notna().sum()]
    assumptions = ("variance" if name in _VARIANCE_TESTS else "normality" for name in failed)
    return list(dict.fromkeys(assumptions))
