"""The share of a district that a group needs for its preferred candidate to win."""

import math
import statistics
from typing import Any

import numpy as np

from sm_ei.ecological.analysis.percent_needed import (
    build_areas,
    compute_expected_vote,
    compute_percent_needed,
)
from sm_ei.ecological.posterior.sums import WITH_INTERVAL
from sm_ei.reporting.document import Appendix, Cell, Heading, Paragraph, Section
from sm_ei.reporting.numbers import Estimate, Number, format_integer_percent
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting.contest_sets import (
    ContestSet,
    tabulate_contests,
)

_PROSE = Prose("voting/percent_needed")
_APPENDIX = "The share of a district that is needed"
_DISTRICT_SHARES = [0.35, 0.4, 0.45, 0.5, 0.55]


def add_percent_needed(section: Section, contests: ContestSet) -> None:
    """``contests`` must have draws, and the same first group."""
    wording, group, alpha = contests[0].wording, contests[0].groups[0], contests.options.alpha
    has_turnout = [bool(contest.spec.abstain) for contest in contests]
    columns = {"cohesion": "Cohesion", "crossover": "Others' crossover"}
    if any(has_turnout):
        columns = {"turnout": "Group's turnout", "turnout_others": "Others' turnout"} | columns
    columns["group_share"] = "Actual share"
    needed_rows, vote_rows = ({item: list[list[Cell]]() for item in contests} for _ in range(2))
    clear_shares = []
    for contest in contests:
        for candidate in contest.preferred:
            areas = build_areas(contest.results.posterior, contest.members[group], candidate, None)
            majority = contest.needs_majority
            row: Any = compute_percent_needed(areas, alpha, majority, bool(contest.spec.abstain))
            is_uncertain = row["probability"] < 1 - alpha
            name = contest.wording.format_candidate(row["preferred"], is_uncertain)
            inputs = map(format_integer_percent, row[list(columns)])
            needed = Estimate.from_values(_format_share, *row[WITH_INTERVAL])
            needed_rows[contest].append([name, *inputs, needed])
            votes = compute_expected_vote(areas, _DISTRICT_SHARES, alpha, majority)[WITH_INTERVAL]
            cells = [Estimate.from_values(format_integer_percent, *x) for x in votes.to_numpy()]
            vote_rows[contest].append([name, *cells])
            if not is_uncertain:
                clear_shares.append(row["estimate"])

    heading = Heading(f"The share of a district that {wording.format_people(group)} need", 2)
    if heading not in section.plans:
        introduction = Paragraph(_PROSE.introduction(contests.unit))
        section.plans += [heading, introduction, Paragraph(_PROSE.source(), "note")]
    shares = [f"{share:.0%} {wording.format_group(group)}" for share in _DISTRICT_SHARES]
    needed_note = _PROSE.needed_note(contests, all(has_turnout))
    for title, header, rows, note in (
        (_PROSE.needed_title(), [*columns.values(), "Share needed"], needed_rows, needed_note),
        (_PROSE.vote_title(), shares, vote_rows, _PROSE.vote_note()),
    ):
        header = ["Preferred candidate", *header]
        table = tabulate_contests(contests.add_stage(title), header, rows, note)
        section.appendices.append(Appendix("plans", _APPENDIX, [table]))
    if contests.options.is_long and clear_shares:
        median = statistics.median(clear_shares)
        counts = [(share, np.less_equal(clear_shares, share).sum()) for share in _DISTRICT_SHARES]
        counts = counts[: sum(count < len(clear_shares) for _, count in counts) + 1]
        text = _PROSE.tally(len(clear_shares), _format_share(median), counts)
        section.plans.append(Paragraph(contests.add_stage(text)))


def _format_share(value: float) -> Number:
    return Number(value, "never", "General") if math.isinf(value) else format_integer_percent(value)
