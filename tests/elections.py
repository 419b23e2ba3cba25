"""Simulated elections in which every voter's group and marks are known."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd


@dataclass(eq=False)
class Election:
    """``votes`` is by (unit, group, candidate), and ``ballots`` and ``people`` by (unit, group)."""

    data: pd.DataFrame
    votes: np.ndarray
    ballots: np.ndarray
    people: np.ndarray

    @property
    def rates(self):
        """Each candidate's true share of each group's ballots."""
        return self.votes.sum(axis=0) / self.ballots.sum(axis=0)[:, None]

    @property
    def break_even(self):
        return compute_true_break_even(self.votes.sum(axis=0), self.people.sum(axis=0))

    @property
    def candidates(self):
        return list(ascii_lowercase[: self.votes.shape[2]])

    @property
    def formula(self):
        return " + ".join(self.candidates) + " ~ black"


def simulate_election(
    appeal, seed, units=80, seats=1, turnout=(1, 1), bullet=(0, 0), context=0.0, size=500
):
    """Voters rank the candidates by Gumbel utilities round their group's log ``appeal``.

    A share ``bullet`` of each group marks only its first choice. ``context`` is how far, as a share
    of the gap between the groups, everyone leans toward the group that fills their unit.
    """
    rng, appeal = np.random.default_rng(seed), np.log(np.array(appeal, float))
    total = rng.lognormal(np.log(size), 0.4, units).astype(int) + 20
    black = rng.binomial(total, rng.beta(0.7, 1.3, units))
    people = np.column_stack([black, total - black])
    ballots = rng.binomial(people, np.power(turnout, rng.lognormal(0, 0.12, people.shape)))
    votes = np.zeros((units, *appeal.shape), int)
    for unit, group in np.ndindex(people.shape):
        lean = context * (black[unit] / total[unit] - 0.35) * (appeal[0] - appeal[1])
        utility = appeal[group] + lean + rng.normal(0, 0.2, appeal.shape[1])
        ranks = (
            (-utility - rng.gumbel(size=(ballots[unit, group], len(utility)))).argsort().argsort()
        )
        marks = np.where(rng.random(len(ranks)) < bullet[group], 1, seats)
        votes[unit, group] = (ranks < marks[:, None]).sum(axis=0)
    simulation = Election(
        pd.DataFrame(index=pd.RangeIndex(101, 101 + units)), votes, ballots, people
    )
    simulation.data[simulation.candidates] = votes.sum(axis=1)
    simulation.data[["black", "white"]] = people
    simulation.data["people"], simulation.data["absent"] = total, total - ballots.sum(axis=1)
    return simulation


def compute_true_break_even(votes, people, candidate=0):
    """The least share of the people, to 0.0001, that elects a candidate, from votes by (side, candidate)."""
    rates, shares = votes / people[:, None], np.arange(10001) / 1e4
    leader = (np.outer(shares, rates[0]) + np.outer(1 - shares, rates[1])).argmax(axis=1)
    return shares[leader == candidate].min(initial=np.inf)
