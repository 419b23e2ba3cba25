"""The text on patterns, for the forensics and the screen. It alleges no cause."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from sm_ei.base.summary import Note, Table, format_numbers
from sm_ei.notices import Notice
from sm_ei.regression.outliers.screening import MAX_NAMED
from sm_ei.regression.outliers.table import format_label
from sm_ei.screening.forensics.patterns import Patterns
from sm_ei.screening.forensics.problem import Forensics
from sm_ei.screening.forensics.windows import MIN_TOTAL
from sm_ei.screening.wording import format_pvalue, join_names

# Returns the name to show for a quantity or a region.
type LabelFunction = Callable[[Hashable], Hashable]
_CAUSES = (
    "A pattern names no cause and no culprit, and does not say which of its units are affected. The "
    "ordinary causes are counts that were estimated, rounded or rebuilt from percentages, votes "
    "shared out among units by a formula, and one result entered for several units. First check "
    "the table against the official returns."
)
LIMITS = (
    "A test without a flag does not show that the counts are right. These tests see only results "
    "that many units rounded or copied. They miss a few wrong units, and added or moved votes that "
    "leave no round or repeated figure."
)


def _format_cell(cell: pd.Series) -> str:
    """Return the figure that a row of ``Patterns.cells`` counts."""
    if cell["test"] == "spikes":
        return f"{cell['cell'] / 10:.1f}%"
    return f"last digit {cell['cell']}" if cell["test"] == "last_digits" else "a whole percentage"


def _describe_patterns(patterns: Patterns, alpha: float, get_label: LabelFunction) -> list[str]:
    """Return a sentence for each flagged test of the whole table, and for each leading region."""
    clauses = _describe_tests(patterns.select_cells(False, alpha), get_label)
    sentences = [f"In the whole table, {clause}." for clause in clauses]
    if patterns.regions is None or not patterns.has_several_regions:
        return sentences
    cells = patterns.select_cells(True, alpha).query("flagged")
    codes = cells.sort_values("pvalue", kind="stable")["region"].unique()
    for code in codes[:MAX_NAMED]:
        name = format_label(get_label(patterns.regions[code]), patterns.regions.name or "region")
        clauses = _describe_tests(cells[cells["region"] == code], get_label)
        sentences.append(f"In {name}, {'; and '.join(clauses)}.")
    if len(codes) > MAX_NAMED:
        sentences.append(f"Other regions with a pattern: {len(codes) - MAX_NAMED:,}.")
    return sentences


def _describe_tests(cells: pd.DataFrame, get_label: LabelFunction) -> list[str]:
    """Return a clause for each flagged test, the most significant first."""
    clauses, flagged = [], cells[cells["flagged"]].sort_values("pvalue", kind="stable")
    for _, rows in flagged.groupby(["test", "quantity"], sort=False):
        first, *remaining = (row for _, row in rows.iterrows())
        clause = (
            f"{first['observed']:,} tested units report {_format_cell(first)} for "
            f"{get_label(first['quantity'])}, {first['excess']:,.0f} more than expected (adjusted "
            f"p-value {format_pvalue(first['pvalue_adjusted'])})"
        )
        entries = [f"{_format_cell(row)} (by {row['excess']:,.0f})" for row in remaining]
        clauses.append(
            f"{clause}, and too many report {join_names(entries)}" if remaining else clause
        )
    return clauses


def _describe_verdict(patterns: Patterns, alpha: float, get_label: LabelFunction) -> Notice:
    """State whether any test is flagged, and where."""
    tests = patterns.select_tests(False, alpha)
    if not (test_count := tests["pvalue"].count()):
        message = (
            f"No pattern could be tested. That needs whole counts out of totals from {MIN_TOTAL}."
        )
        return Notice("patterns_not_tested", message)
    tested = tests.dropna(subset="pvalue")
    names = ", ".join(tested["test"].unique()).replace("_", " ")
    scopes = f"{tests['flagged'].sum()} of the {test_count} tests of the whole table"
    if patterns.has_several_regions:
        regional = patterns.select_tests(True, alpha).groupby("region")["flagged"].any()
        scopes += f", and in {regional.sum():,} of the {len(regional):,} regions"
    if patterns.count_flags(alpha):
        return Notice(
            "pattern", f"The table has patterns that chance does not explain: in {scopes}."
        )
    quantities = " or ".join(str(get_label(name)) for name in tested["quantity"].unique())
    regions = ", in the whole table or any region" if patterns.has_several_regions else ""
    return Notice("no_pattern", f"No pattern was found for {quantities}{regions}. Tested: {names}.")


def describe_findings(
    patterns: Patterns, alpha: float, get_label: LabelFunction = lambda name: name
) -> list[Note]:
    """Return the verdict, then any patterns and their ordinary causes."""
    verdict, sentences = (
        _describe_verdict(patterns, alpha, get_label),
        _describe_patterns(patterns, alpha, get_label),
    )
    return [verdict, *sentences, _CAUSES] if sentences else [verdict]


def describe_units(model: Forensics) -> list[Notice]:
    """State the units that are too small to test, and the correlation of turnout and share."""
    votes, cast, roll = model.counts
    message = (
        f"Units are tested from a total of {MIN_TOTAL}, and for whole percentages from 300. Of the "
        f"{len(roll):,} units, {(roll < MIN_TOTAL).sum():,} have a roll under {MIN_TOTAL}, and "
        f"{(cast < MIN_TOTAL).sum():,} have under {MIN_TOTAL} ballots. Rates of 0 and 100% are not tested."
    )
    notices = [Notice("tested_units", message)]
    rates = np.array([cast / roll, votes / cast])
    if np.ptp(rates, axis=1).all():
        correlation = float(np.corrcoef(rates)[0, 1])
        message = (
            f"The units' turnout and share have a correlation of {correlation:z.2f}. That is not "
            "tested: they are correlated wherever a candidate's supporters vote more, or less, than "
            "others."
        )
        notices.append(Notice("correlation", message, {"correlation": correlation}))
    return notices


def tabulate_tests(title: str, tests: pd.DataFrame, index: Sequence[str] = ("quantity",)) -> Table:
    """Format rows of ``Patterns.select_tests``. A test that was not possible says so."""
    is_tested = tests["pvalue"].notna()
    frame = pd.DataFrame({"figure": tests.apply(_format_cell, axis=1)})
    for name, spec in {"observed": ",.0f", "expected": ",.1f", "excess": "z,.0f"}.items():
        frame[name] = format_numbers(tests[name], spec)
    frame["adjusted p"] = format_numbers(tests["pvalue_adjusted"], ".2g")
    frame["flagged"] = np.where(tests["flagged"], "yes", "no")
    frame = frame.where(is_tested, "", axis=0)
    frame.loc[~is_tested, "figure"] = tests["test"].str.replace("_", " ") + ": not tested"
    frame = frame.join(tests[list(index)]).set_index([*index, "figure"])
    return Table.from_frame(title, frame)
