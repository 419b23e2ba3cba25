"""The tables of every group's rate of every outcome, and of the bounds on the main rates."""

from collections.abc import Sequence

from sm_ei.reporting.document import Appendix, Cell, Heading, Paragraph, Section, Table
from sm_ei.reporting.numbers import Estimate, format_percent
from sm_ei.reporting.page import paginate
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting.contest import Contest
from sm_ei.reporting.sections.voting.contest_sets import (
    CHECKS_APPENDIX,
    ContestSet,
    tabulate_contests,
)

_PROSE = Prose("voting/rates")
_MAX_TABLE_GROUPS = 5


def tabulate_rates(contests: ContestSet) -> list[Table]:
    """Return a row for each outcome and for turnout, and a column for each group and the total."""

    def list_columns(contest: Contest) -> tuple[tuple[str, str], ...]:
        groups = dict.fromkeys([*contest.groups_and_members, *contest.totals.group_names])
        return tuple((name, contest.wording.format_group(name)) for name in groups)

    tables = []
    for columns, subset in contests.group_by(list_columns).items():
        for page in paginate(columns, _MAX_TABLE_GROUPS):
            groups, labels = zip(*page, strict=True)
            rows = {contest: _build_rows(contest, groups) for contest in subset}
            header, note = ["", *labels, "All (actual)"], _PROSE.rates_note(subset)
            tables.append(tabulate_contests("Each group's estimated rates", header, rows, note))
    return tables


def _build_rows(contest: Contest, groups: Sequence[str]) -> list[list[Cell]]:
    wording, actual, formatter = contest.wording, contest.actual, contest.format_precise_percent
    rows: list[list[Cell]] = [
        [
            wording.format_row_label(outcome),
            *(contest.format_rate(group, outcome, formatter) for group in groups),
            formatter(actual.rates[outcome]),
        ]
        for outcome in ([contest.subject] if wording.is_turnout else contest.sums.outcome_names)
    ]
    if (shares := contest.participation) is not None:
        cells = [Estimate.from_values(format_percent, *shares[group]) for group in groups]
        rows.append([_PROSE.participation(contest), *cells, format_percent(actual.participation)])
    return rows


def add_bounds(section: Section, contests: ContestSet) -> None:
    rows: dict[Contest, list[list[Cell]]] = {}
    has_certain_gap, pairs = [], set()
    for contest in contests:
        wording, bounds = contest.wording, contest.compute_bounds()
        outcome, formatter = (
            wording.format_row_label(contest.subject),
            contest.format_precise_percent,
        )
        rows[contest] = [
            [wording.format_group(group), outcome, *map(formatter, limits)]
            for group, limits in zip(contest.groups, bounds, strict=True)
        ]
        if contest.is_tallied:
            has_certain_gap.append(bounds[0, 0] > bounds[1, 1])
            pairs.add(tuple(map(wording.format_people, contest.groups[:2])))
    header = ["Group", "Outcome", "At least", "At most"]
    table = tabulate_contests("The bounds on each group's rate", header, rows)
    has_allocation = any(contest.spec.allocated_share for contest in contests)
    section.checks += [
        Heading("The bounds" if has_allocation else "What is certain", 2),
        Paragraph(_PROSE.bounds(contests.unit, has_allocation)),
    ]
    if not contests.options.is_long:
        section.checks.append(table)
        return
    section.appendices.append(Appendix("checks", CHECKS_APPENDIX, [table]))
    if len(pairs) == 1 and len(has_certain_gap) > 1:
        text = _PROSE.certain_gaps(*pairs.pop(), sum(has_certain_gap), len(has_certain_gap))
        section.checks.append(Paragraph(text))
