"""The tests of each contest's residuals, and how to interpret a failed one."""

from collections import defaultdict

import pandas as pd

from sm_ei.ecological.results import EcologicalResults
from sm_ei.exceptions import DataError
from sm_ei.reporting.document import Bullets, Cell, Heading, Paragraph, Section
from sm_ei.reporting.numbers import format_decimal
from sm_ei.reporting.prose import Prose, capitalize_first, format_list
from sm_ei.reporting.sections.checks import find_violations
from sm_ei.reporting.sections.voting.contest import Contest
from sm_ei.reporting.sections.voting.contest_sets import (
    ContestSet,
    tabulate_contests,
)

_PROSE = Prose("voting/residuals")


def _run_tests(contest: Contest) -> pd.DataFrame:
    fit = contest.fit
    if not isinstance(fit, EcologicalResults):
        raise DataError(_PROSE.no_residuals())
    # A model of several outcomes tests one of them at a time.
    select_outcome = getattr(fit, "for_outcome", None)
    return (select_outcome(contest.subject) if select_outcome else fit).diagnostics()


def add_residual_tests(section: Section, contests: ContestSet) -> None:
    names_by_verdict, failure_count = defaultdict(list), 0
    rows: dict[Contest, list[list[Cell]]] = {}
    for contest in contests:
        try:
            tests = _run_tests(contest)
        except DataError as error:
            names_by_verdict[str(error)].append(contest.name)
            continue
        violations = find_violations(tests)
        names_by_verdict[_PROSE.verdict(violations, contest.unit)].append(contest.name)
        failure_count += bool(violations)
        label = contest.wording.format_outcome(contest.subject)
        rows[contest] = [[label, *map(format_decimal, tests["pvalue"])]]
    section.checks.append(Heading("Tests of the residuals", 2))
    if is_long := contests.options.is_long:
        section.checks.append(Paragraph(_PROSE.tally(failure_count, len(rows), len(contests))))
    else:
        verdicts = [
            f"{format_list(names)}: {text}" if any(names) else capitalize_first(text)
            for text, names in names_by_verdict.items()
        ]
        section.checks.append(Bullets(verdicts))
    if rows:
        header = ["Outcome tested", *tests.rename({"White": "White's test"}).index]
        table = tabulate_contests("The p-values of the tests", header, rows, _PROSE.table_note())
        section.checks += map(
            Paragraph, [_PROSE.meaning(contests.unit), _PROSE.limits(contests.unit)]
        )
        (section.workbook if is_long else section.checks).append(table)
