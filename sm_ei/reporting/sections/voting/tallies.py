"""The counts of contests in which groups disagreed, by stage and by whether a member of the group ran."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sm_ei.reporting.document import Cell, Table
from sm_ei.reporting.numbers import format_count, format_integer_percent, format_tally
from sm_ei.reporting.prose import Prose, capitalize_first
from sm_ei.reporting.sections.voting.contest_sets import (
    ContestSet,
)

_PROSE = Prose("voting/tallies")


@dataclass(frozen=True)
class _Tally:
    """The contests in which the groups ``first`` and ``second`` are compared."""

    contests: ContestSet
    first: str
    second: str

    @property
    def people(self) -> list[str]:
        return list(map(self.contests[0].wording.format_people, (self.first, self.second)))

    @cached_property
    def agreements(self) -> Counter[str]:
        return Counter(item.classify_agreement(self.first, self.second) for item in self.contests)

    @cached_property
    def results(self) -> Counter[str]:
        """The results of the first group's clearly preferred candidates."""
        return Counter(
            contest.get_result(choice.candidate)
            for contest in self.contests
            for choice in contest.choices[self.first]
            if not choice.is_uncertain
        )

    @property
    def checked_count(self) -> int | None:
        """The contests where the contextual model, as a check, finds different choices."""
        checks = ContestSet(contest.check for contest in self.contests if contest.check)
        is_complete = len(checks) == len(self.contests)
        return replace(self, contests=checks).agreements["different"] if is_complete else None

    def split_by_stage(self) -> list[_Tally]:
        return [replace(self, contests=subset) for subset in self.contests.split_by_stage()]

    def select_by_candidates(self, has_member: bool) -> _Tally:
        """Select the contests with a candidate of the first group, or those with none."""
        subset = self.contests.select(lambda contest: bool(contest.group_candidates) == has_member)
        return replace(self, contests=subset)

    def format_row(self, label: str) -> list[Cell]:
        supports = []
        for contest in self.contests:
            candidate = contest.choices[self.first][0].candidate
            supports.append([contest.rates[x, candidate][0] for x in (self.first, self.second)])
        counts = [self.agreements[name] for name in ("different", "same", "unclear")]
        return [
            label,
            *map(format_count, [len(self.contests), *counts]),
            *map(format_integer_percent, np.mean(supports, axis=0)),
            format_tally(self.results["won"], self.results.total()),
        ]


def _list_tallies(contests: ContestSet) -> list[_Tally]:
    """Return one for each pair of groups: first against each other group, then within a coalition."""
    by_pair: dict[tuple[str, str], ContestSet] = {}
    for contest in contests:
        if contest.is_tallied:
            for pair in sorted(contest.polarization, key=lambda pair: pair[0] != contest.groups[0]):
                by_pair.setdefault(pair, ContestSet()).append(contest)
    return [_Tally(subset, *pair) for pair, subset in by_pair.items() if len(subset) > 1]


def list_findings(contests: ContestSet) -> list[str]:
    """A long report's findings compare only the first two groups, and a coalition's members."""
    sentences = []
    for index, tally in enumerate(_list_tallies(contests)):
        if index and contests.options.is_long and tally.first == tally.contests[0].groups[0]:
            continue
        for part in tally.split_by_stage():
            texts = [_PROSE.agreement(*part.people, part.agreements, part.checked_count)]
            if not index:
                texts.append(_PROSE.wins(part.people[0], part.results, part.contests.unit))
                if (with_member := part.select_by_candidates(True)).contests:
                    texts.append(_PROSE.members(with_member.agreements, with_member.results))
            sentences.append(part.contests.add_stage(" ".join(texts)))
    return sentences


def tabulate_tallies(contests: ContestSet) -> list[Table]:
    tables = []
    for tally in _list_tallies(contests):
        reference, rows = tally.contests[0], []
        first, second = map(reference.wording.format_group, (tally.first, tally.second))
        for part in tally.split_by_stage():
            rows.append(part.format_row(capitalize_first(part.contests.stage or "all contests")))
            with_member, with_none = map(part.select_by_candidates, (True, False))
            if tally.first == reference.groups[0] and with_member.contests and with_none.contests:
                rows.append(with_member.format_row("– with a candidate of the group"))
                rows.append(with_none.format_row("– with none"))
        header = ["", "Contests", "Different choices", "The same choice", "Not clear"]
        header += [f"{first} cohesion", f"{second} crossover", "Candidate won"]
        title = "The preferred candidates of {} and of {}".format(*tally.people)
        tables.append(Table(title, header, rows, note=_PROSE.note(tally.people[0], tally.contests)))
    return tables
