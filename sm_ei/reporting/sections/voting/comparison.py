"""The methods' estimates side by side, with any other analyst's, and how often they agree."""

import re
from collections.abc import Iterator
from itertools import product
from string import ascii_lowercase

import numpy as np
import pandas as pd

from sm_ei.ecological.posterior.sums import WITH_INTERVAL
from sm_ei.numerics.progress import count_progress
from sm_ei.reporting.document import Appendix, Cell, Heading, Paragraph, Section, Table
from sm_ei.reporting.numbers import Estimate, format_count, format_integer_percent
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting.contest import TURNOUT, Contest
from sm_ei.reporting.sections.voting.contest_sets import (
    ContestSet,
    tabulate_contests,
)
from sm_ei.reporting.sections.voting.methods import format_method_title

_PROSE = Prose("voting/comparison")


def add_comparison(section: Section, contests: ContestSet) -> list[str]:
    """Add the tables, and return the findings. This is where the other methods are fitted."""
    progress = count_progress(contests, len(contests))
    compared = ContestSet(contest for contest in progress if contest.comparison is not None)
    by_methods = compared.group_by(lambda contest: tuple(contest.compared_methods.values()))
    tables = [_tabulate_methods(subset) for subset in by_methods.values()]
    section.appendices.append(Appendix("estimates", "The methods side by side", tables))
    tallied = compared.select(lambda contest: contest.is_tallied)
    if not (contests.options.is_long and len(tallied) > 1):
        return []
    records = pd.DataFrame([row for contest in tallied for row in _list_agreements(contest)])
    if records.empty or records["method"].nunique() < 2:
        return []
    section.checks += [Heading("Whether the methods agree", 2), Paragraph(_PROSE.introduction())]
    section.checks += [_tabulate_agreement(records, subset) for subset in tallied.split_by_stage()]
    is_unanimous = records.groupby("contest", sort=False)["agrees"].all()
    return [_PROSE.finding(records["method"].nunique(), is_unanimous.sum(), len(is_unanimous))]


def _tabulate_methods(contests: ContestSet) -> Table:
    """Return a row for each group and outcome or turnout, and a column for each method."""
    markers, first = dict[str, str](), contests[0]
    rows = {contest: list(_iter_rows(contest, markers)) for contest in contests}
    titles = (format_method_title(key, contests) for key in first.compared_methods.values())
    header = ["Group", "", *titles, *first.other_estimates, "All (actual)"]
    notes = [f"{marker} {text}" for text, marker in markers.items()]
    if any(contest.leading_candidates for contest in contests):
        notes.insert(0, _PROSE.pooling_note())
    return tabulate_contests("The estimates of each method", header, rows, " ".join(notes), 2)


def _iter_rows(contest: Contest, markers: dict[str, str]) -> Iterator[list[Cell]]:
    """A coalition's member has only the rows that another analyst gives."""
    table, wording, other_estimates = contest.comparison, contest.wording, contest.other_estimates
    assert table is not None
    values_by_outcome = table.to_dict("index")
    for group, outcome in product(contest.groups_and_members, values_by_outcome):
        label, key, actual = "Turnout", TURNOUT, contest.actual.participation
        if outcome in contest.sums.outcome_names and not wording.is_turnout:
            key = str(outcome)
            label, actual = wording.format_outcome(key), contest.actual.rates[key]
        other_cells = [rates.get((group, key), "") for rates in other_estimates.values()]
        name, values, cells = wording.format_group(group), values_by_outcome[outcome], list[Cell]()
        if group in contest.groups:
            for method in contest.compared_methods:
                *numbers, note = (values[group, method, item] for item in (*WITH_INTERVAL, "note"))
                cells.append(_format_estimate(contest, numbers, note, markers))
        elif any(other_cells):  # the other methods take the coalition as one group
            name, rate = f"of whom {name}", _format_reported_rate(contest, group, key)
            cells += [
                rate if x == contest.method else "" for x in contest.compared_methods.values()
            ]
        else:
            continue
        yield [name, label, *cells, *other_cells, contest.format_percent(actual)]


def _format_reported_rate(contest: Contest, group: str, outcome: str) -> Estimate:
    if outcome in contest.sums.outcome_names:
        return contest.format_rate(group, outcome)
    if contest.participation is None:  # turnout is the subject
        return contest.format_rate(group, contest.subject)
    return Estimate.from_values(contest.format_percent, *contest.participation[group])


def _format_estimate(
    contest: Contest, values: list[float], note: str, markers: dict[str, str]
) -> Estimate:
    """``markers`` collects the footnotes' markers, by their text."""
    marker = note and markers.setdefault(_label_note(contest, note), _format_marker(len(markers)))
    point, lower, upper = map(contest.format_percent, values)
    if abs(point.value - 0.5) > 0.5:  # rounded further, an impossible rate could read as 0% or 100%
        point = contest.format_precise_percent(point.value)
    return Estimate(point, lower, upper, marker)


def _label_note(contest: Contest, note: str) -> str:
    """Apply the report's labels to a method's note, which names a cell as "(group, outcome)"."""
    wording, listed = contest.wording, contest.leading_candidates or contest.sums.outcome_names
    cells = {}
    for group, outcome in contest.totals.index:
        # A method fits the sum of the unlisted candidates under the name of one of them.
        is_pooled = outcome in contest.sums.outcome_names and outcome not in listed
        label = "the other candidates" if is_pooled else wording.format_outcome(outcome)
        cells[f"({group}, {outcome})"] = f"({wording.format_group(group)}, {label})"
    pieces = re.split(f"({'|'.join(map(re.escape, cells))})", note)
    return "".join(cells.get(piece) or contest.unit.substitute(piece) for piece in pieces)


def _format_marker(index: int) -> str:
    """Return "[a]" to "[z]", and then "[aa]"."""
    return f"[{ascii_lowercase[index % 26] * (index // 26 + 1)}]"


def _list_agreements(contest: Contest) -> list[dict[str, object]]:
    """Return, for each method with estimates, the first two groups' support for the subject.

    A method ``agrees`` if it puts each group's reported choice first.
    """
    table, groups, records = contest.comparison, contest.groups[:2], []
    assert table is not None
    candidates = [name for name in table.index if name in contest.candidates]
    choices = [{choice.candidate for choice in contest.choices[group]} for group in groups]
    table = table.loc[candidates]
    for method, key in contest.compared_methods.items():
        rates = [table[group, method, "estimate"] for group in groups]
        supports = [column[contest.subject] for column in rates]
        if np.isfinite(supports).all():
            agrees = choices == [set(column.nlargest(contest.spec.seats).index) for column in rates]
            record = {"contest": contest, "method": key, "agrees": agrees}
            records.append(record | dict(zip(("first", "second"), supports, strict=True)))
    return records


def _tabulate_agreement(records: pd.DataFrame, contests: ContestSet) -> Table:
    rows: list[list[Cell]] = [
        [
            format_method_title(str(key), contests),
            *map(format_count, (len(part), part["agrees"].sum())),
            *map(format_integer_percent, part[["first", "second"]].mean()),
        ]
        for key, part in records[records["contest"].isin(contests)].groupby("method", sort=False)
    ]
    header = ["Method", "Contests estimated", "Same first choices"]
    header += [f"{contests[0].wording.format_group(x)} support" for x in contests[0].groups[:2]]
    title = contests.add_stage("the methods' findings")
    return Table(title, header, rows, note=_PROSE.agreement_note())
