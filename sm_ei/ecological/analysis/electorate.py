"""A contest reduced to one group, everyone else, and the group's preferred candidate."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.margins import divide
from sm_ei.ecological.posterior.coalitions import read_groups
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.spec import REST
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


@dataclass(frozen=True, eq=False)
class Electorate:
    """The first axis of each array has two sides: the group, then all the other groups together."""

    people: Array  # (side,)
    voters: Array  # (side, draw)
    votes: Array  # (side, candidate, draw)
    candidates: list[str]
    members: list[int]  # the indices of the table's groups on the first side
    preferred: int  # an index into candidates
    seats: int
    # By (side, draw), if ``rest`` holds the votes of candidates that the formula leaves out.
    unnamed_votes: Array | None = None

    @classmethod
    def from_sums(
        cls, sums: AggregateDraws, group: str | list[str], candidate: str | None = None
    ) -> Electorate:
        """``sums`` has one set. By default ``candidate`` is the group's most frequent first choice."""
        (names,) = read_groups([group or []], sums.group_names).values()
        members = sorted(map(sums.group_names.index, names))
        sides = build_side_matrix(members, len(sums.group_names))
        people, candidates = sides @ sums.sizes.ravel(), _list_candidates(sums)
        if not people.all():
            relation = "outside" if people[0] else "of"
            raise DataError(f"These units hold no one {relation} {group!r}.")
        voters = sides @ sums.counts[0][:, sums.voter_mask].sum(axis=1)
        columns = [sums.outcome_names.index(name) for name in candidates]
        votes = np.tensordot(sides, sums.values(counts=True)[0][:, columns], 1)
        if candidate is None:
            preferred = int(np.bincount(votes[0].argmax(axis=0)).argmax())
        else:
            preferred = get_name_index(candidate, candidates, "candidate")
        spec, unnamed_votes = sums.spec, None
        is_rest_of_voters = spec.kind == "vote" and sums.has_rest and REST in sums.voter_outcomes
        if is_rest_of_voters and spec.seats == 1 and REST not in candidates:
            unnamed_votes = sides @ sums.counts[0][:, sums.outcome_names.index(REST)]
        return cls(people, voters, votes, candidates, members, preferred, spec.seats, unnamed_votes)

    def add_unnamed_rival(self) -> Electorate:
        """Return the least favourable reading of ``unnamed_votes``, in which one rival has them all."""
        if self.unnamed_votes is None:
            return self
        votes = np.concatenate([self.votes, self.unnamed_votes[:, None]], axis=1)
        return replace(self, votes=votes, candidates=[*self.candidates, REST], unnamed_votes=None)

    @property
    def preferred_name(self) -> str:
        return self.candidates[self.preferred]

    @property
    def probability(self) -> float:
        """The probability that the candidate is among the group's first ``seats`` choices."""
        if self.votes.shape[-1] == 1:
            return np.nan
        return float(np.mean(self.compute_lead(self.votes[0]) > 0))

    @property
    def support(self) -> Array:
        """The candidate's share of each side's voters, by (side, draw): cohesion, then crossover."""
        return divide(self.votes[:, self.preferred], self.voters)

    def compute_lead(self, votes: Array) -> Array:
        """Return the candidate's lead for the last seat, from ``votes`` by (candidate, ...)."""
        rivals = np.sort(np.delete(votes, self.preferred, axis=0), axis=0)
        return votes[self.preferred] - rivals[-self.seats]

    def compute_district_votes(self, share: float | Array) -> tuple[Array, Array]:
        """Return the votes and the voters per person in a district where the group has ``share``."""
        group_weight, other_weight = share / self.people[0], (1 - share) / self.people[1]
        votes = group_weight * self.votes[0] + other_weight * self.votes[1]
        return votes, group_weight * self.voters[0] + other_weight * self.voters[1]

    def is_winning(self, share: float | Array, majority: bool) -> Array:
        """By draw, whether the candidate wins a district where the group has ``share``."""
        votes, voters = self.compute_district_votes(share)
        min_votes = voters / 2 if majority else 0
        return (self.compute_lead(votes) > 0) & (votes[self.preferred] > min_votes)


def build_side_matrix(members: list[int], group_count: int) -> Array:
    """Return the indicator matrix by (side, group)."""
    is_member = np.isin(range(group_count), members)
    return np.array([is_member, ~is_member], float)


def _list_candidates(sums: AggregateDraws) -> list[str]:
    """If the formula names only one candidate for one seat, ``rest`` is the opponent."""
    seats = sums.spec.seats
    candidates = sums.voter_outcomes if len(sums.candidates) == seats == 1 else sums.candidates
    if len(candidates) <= seats:
        raise DataError(
            f"There is no contest to win: the candidates are {candidates}, for {seats} "
            f"{'seat' if seats == 1 else 'seats'}. Name every candidate in the formula."
        )
    return candidates
