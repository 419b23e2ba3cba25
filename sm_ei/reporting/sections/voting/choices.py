"""The table of each group's preferred candidate in each contest."""

from dataclasses import replace

from sm_ei.reporting.document import Cell, Table
from sm_ei.reporting.numbers import format_probability
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting.contest import Choice, Contest
from sm_ei.reporting.sections.voting.contest_sets import ContestSet, tabulate_contests

_PROSE = Prose("voting/choices")
_VOTE_HEADINGS = "Preferred candidate", "Cohesion", "Crossover"
_OTHER_HEADINGS = "Most common outcome", "Its rate", "Rate compared"
_AGREEMENTS = {"different": "different", "same": "the same", "unclear": "not clear"}

type _Row = dict[str, Cell]  # by heading


def tabulate_choices(contests: ContestSet) -> list[Table]:
    """Return one table for each kind of result. One that has no choice among outcomes gives rates."""
    with_choices = contests.select(lambda contest: contest.choices)
    by_kind = with_choices.group_by(lambda contest: contest.is_vote)
    tables = [_tabulate_preferences(by_kind[is_vote]) for is_vote in sorted(by_kind, reverse=True)]
    if without_choices := contests.select(lambda contest: not contest.choices):
        tables.append(_tabulate_rates(without_choices))
    return tables


def _describe_reference_group(contests: ContestSet) -> tuple[str, str]:
    """Return the gap column's heading, and a phrase for the group that gaps are measured from."""
    groups = [(contest.wording, contest.groups[0]) for contest in contests]
    names = {(terms.format_group(group), terms.format_people(group)) for terms, group in groups}
    if len(names) > 1:
        return "Gap", "the group that is listed first"
    label, people = names.pop()
    return f"Gap with {label}", people


def _list_other_rates(contest: Contest, group: str, outcome: str) -> _Row:
    """Return the check's and other analysts' estimates of one rate."""
    cells: _Row = {"Check": contest.check.format_rate(group, outcome)} if contest.check else {}
    for heading, rates in contest.other_estimates.items():
        cells[f"{heading} "] = rates.get((group, outcome), "")  # the space keeps it a distinct key
    return cells


def _tabulate_rows(title: str, rows: dict[Contest, list[_Row]], note: str) -> Table:
    keys = list(dict.fromkeys(key for part in rows.values() for row in part for key in row))
    cells = {item: [[row.get(key, "") for key in keys] for row in rows[item]] for item in rows}
    return tabulate_contests(title, [key.strip() for key in keys], cells, note)


def _build_choice_row(contest: Contest, group: str, choice: Choice, gap_heading: str) -> _Row:
    wording, name = contest.wording, choice.candidate
    is_compared = group in contest.groups[1:] and choice == contest.choices[group][0]
    preferred, cohesion, crossover = _VOTE_HEADINGS if contest.is_vote else _OTHER_HEADINGS
    marker = "*" if name in contest.group_candidates else ""
    footnote = "†" if choice.seems_unclear else ""
    row: _Row = {
        "Group": ("" if group in contest.groups else "of whom ") + wording.format_group(group),
        preferred: wording.format_candidate(name, choice.is_uncertain, marker),
        "Probability": format_probability(choice.probability),
        cohesion: replace(contest.format_rate(group, name), footnote=footnote),
        **_list_other_rates(contest, group, name),
        crossover: contest.format_rate(group, contest.subject) if is_compared else "",
    }
    for heading, rates in contest.other_estimates.items():
        rate = rates.get((group, contest.subject), "")
        row[f"{heading}: {crossover.lower()}"] = rate if is_compared else ""
    row[gap_heading] = contest.format_gap(group) if is_compared else ""
    if contest.is_vote and contest.options.is_long:
        row["Choices"] = ""
        if is_compared and contest.has_draws:
            row["Choices"] = _AGREEMENTS[contest.classify_agreement(contest.groups[0], group)]
    if contest.is_vote:
        row["Result"] = _describe_result(contest, group, name)
    return row


def _describe_result(contest: Contest, group: str, candidate: str) -> str:
    """The first group's row names a winner who is in no row of the table."""
    result = contest.get_result(candidate)
    if result != "lost":
        return f"{result} (of those named)" if contest.actual.unnamed_could_win else result
    listed = {choice.candidate for choices in contest.choices.values() for choice in choices}
    is_winner_listed = group != contest.groups[0] or listed.issuperset(contest.actual.leaders)
    return result if is_winner_listed else f"lost to {contest.winner_names}"


def _tabulate_preferences(contests: ContestSet) -> Table:
    gap_heading, people = _describe_reference_group(contests)
    rows, has_explanation = {contest: list[_Row]() for contest in contests}, False
    for contest in contests:
        for group, choices in contest.choices.items():
            rows[contest] += [_build_choice_row(contest, group, x, gap_heading) for x in choices]
            has_explanation |= any(choice.seems_unclear for choice in choices)
    title = contests.add_stage(f"each group's {contests[0].wording.choice}")
    note = _PROSE.choices_note(contests, people, contests.unit, has_explanation)
    return _tabulate_rows(title, rows, note)


def _tabulate_rates(contests: ContestSet) -> Table:
    gap_heading, people = _describe_reference_group(contests)

    def build_row(contest: Contest, group: str) -> _Row:
        return {
            "Group": contest.wording.format_group(group),
            "Outcome": contest.wording.format_row_label(contest.subject),
            "Rate": contest.format_rate(group, contest.subject),
            **_list_other_rates(contest, group, contest.subject),
            gap_heading: contest.format_gap(group) if group != contest.groups[0] else "",
        }

    rows = {item: [build_row(item, group) for group in item.groups] for item in contests}
    note = _PROSE.rates_note(people, any(contest.check for contest in contests))
    return _tabulate_rows(contests.add_stage("each group's rate"), rows, note)
