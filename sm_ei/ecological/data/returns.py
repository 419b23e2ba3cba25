"""The votes as they were counted: before any rescaling, and with the rows that a fit dropped."""

from dataclasses import dataclass

import numpy as np

from sm_ei.data.measures import to_counts
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.sides import Side
from sm_ei.ecological.margins import Margins
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.spec import mask_voters
from sm_ei.numerics import Array


@dataclass(frozen=True)
class Returns:
    """Counts for each row of the user's table. NaN is unknown, as for rows outside ``subset=``."""

    total: Array
    groups: Array
    outcomes: Array
    voters: Array
    margins: Margins

    @classmethod
    def from_problem(cls, problem: Problem) -> Returns:
        rows, margins = problem.rows, problem.margins
        total, groups, outcomes = map(
            rows.expand, (margins.total, margins.groups, margins.outcomes)
        )
        marks_per_ballot = margins.marks(counts=True)
        dropped_rows = rows.list_dropped()
        for subset in dropped_rows:
            total[subset.positions] = subset.sizes
            groups[subset.positions] = _count_categories(problem.groups, subset)
        for subset in (rows, *dropped_rows):
            counts = _count_categories(problem.outcomes, subset, marks_per_ballot)
            outcomes[subset.positions] = counts
        is_voter = mask_voters(margins.outcome_names, margins.spec.abstain)
        return cls(
            total, groups, outcomes, (outcomes / marks_per_ballot)[:, is_voter].sum(axis=1), margins
        )

    @property
    def known(self) -> Array:
        """The rows whose votes are known."""
        return np.isfinite(self.voters)

    def among(self, outcomes: list[int] | None) -> tuple[Array, Array]:
        """Return the counts of ``outcomes`` and the denominator of their rates, by known row."""
        # A row with votes but no total has no known abstainers.
        ballots = np.nan_to_num(self.outcomes[self.known]) / self.margins.marks(counts=True)
        ballots = ballots[:, outcomes or slice(None)]
        return ballots * self.margins.marks(outcomes), ballots.sum(axis=1)

    def rates(self, outcomes: list[int] | None) -> Array:
        """Return the rates of ``outcomes`` among everyone who has one of them."""
        counts, sizes = self.among(outcomes)
        return counts.sum(axis=0) / sizes.sum()

    def compute_rate_per_person(self, counts: Array) -> float:
        """Return a rate such as the turnout, without the rows that have votes but a total of 0."""
        is_usable = np.isfinite(counts) & (self.total > 0)
        return counts[is_usable].sum() / self.total[is_usable].sum()


def _count_categories(side: Side, rows: Rows, marks_per_ballot: Array | float = 1) -> Array:
    """Return a side's counts. A missing or invalid value is NaN, or 0 if the unit's total is 0."""
    values = rows.read_valid_amounts(side.codes)
    values[np.isnan(values) & (rows.sizes == 0)[:, None]] = 0
    counts = to_counts(values, side.measure, rows.sizes)
    if not side.has_rest:
        return counts
    factors = np.broadcast_to(marks_per_ballot, len(side.names))
    rest = np.maximum(rows.sizes - (counts / factors[:-1]).sum(axis=1), 0)
    return np.column_stack([counts, rest * factors[-1]])
