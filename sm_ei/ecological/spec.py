"""The validated options of an ecological problem, and what they imply about its outcomes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sm_ei.numerics import Array

# The (group, outcome) indices of some cells.
Cells = tuple[tuple[int, int], ...]
# The category of what a side's columns leave of the total.
REST = "rest"
MAX_SEATS = 14  # one fewer than the outcomes that a model takes


@dataclass(frozen=True)
class Transition:
    """The names of a transition's non-party categories, if any, and how its rolls were reconciled."""

    abstained: str | None = None  # the group that did not vote
    entered: str | None = None  # the group that was not on the first roll
    left: str | None = None  # the outcome of not being on the second
    scaled: bool = False  # the groups were scaled to the second roll
    may_include_non_voters: bool = False  # a group other than these two may be of non-voters


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The validated options of :func:`sm_ei.ei`. The margins and every sum of draws hold this one record."""

    kind: Literal["vote", "turnout"] | None = None
    abstain: str | None = None  # the outcome that means "did not vote"
    transition: Transition | None = None
    rolls: Literal["scale", "explicit"] | None = None  # None with one total
    seats: int = 1  # a mark is held as 1 / seats of a ballot
    zeros: Cells = ()  # the impossible cells
    same: Cells = ()  # in a transition, the cells of those who stayed with a party or status
    pooled: tuple[str, ...] = ()  # outcomes that sum several choices, as the implied rest does
    confounders: bool = False  # no covariate is a result of how the groups behave
    allocated_share: float = 0  # the share of the votes that ``allocate_votes`` moved
    stage: str | None = None  # of the election, such as "primary", if the returns give it

    @property
    def non_voters(self) -> list[str]:
        """The outcome ``abstain``, and with it that of leaving the roll."""
        left = self.transition.left if self.transition else None
        return [name for name in (self.abstain, left) if name] if self.abstain else []


def mask_possible_cells(zeros: Cells, shape: tuple[int, int]) -> Array:
    possible = np.ones(shape, bool)
    for cell in zeros:
        possible[cell] = False
    return possible


def mask_voters(names: list[str], abstain: str | None) -> Array:
    """Mask the outcomes of people who cast a ballot."""
    return np.array([name != abstain for name in names])


def compute_mark_factors(
    names: list[str], abstain: str | None, seats: int, counts: bool = False
) -> Array:
    """Return the factor that converts each outcome from ballots to its reported rate or count.

    The rate of ``rest`` is a share of the marks, so that it too is at most 1.
    """
    return np.where(mask_voters(names, abstain) & (counts | np.not_equal(names, REST)), seats, 1)


def is_per_ballot(names: list[str], selected: list[str], abstain: str | None) -> bool:
    """Whether shares among the ``selected`` outcomes are of ballots. Among fewer they are of marks."""
    return not set(names) - {*selected, abstain}
