"""Draws of the units' tables summed over sets of units, and their summary statistics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.base.draws import STATISTICS
from sm_ei.ecological.data.choices import ALL, NAMED, VOTERS, get_name_index
from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.margins import Margins, build_cell_index, complete_tables, divide
from sm_ei.ecological.spec import ModelSpec, compute_mark_factors, is_per_ballot
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.numerics.raking import step_within

# Sums an array by (unit, ...) over the units of each set, to an array by (set, ...).
Aggregator = Callable[[Array], Array]

WITH_INTERVAL = ["estimate", "ci_lower", "ci_upper"]
INTERVAL_ROWS = [STATISTICS.index(name) for name in WITH_INTERVAL]
ADJUSTED = ["adjusted", "adjusted_lower", "adjusted_upper"]
BOUNDS = ["bound_lower", "bound_upper"]


def add_all(values: Array) -> Array:
    """The ``Aggregator`` for one set that holds every unit."""
    return values.sum(axis=0, keepdims=True)


@dataclass(frozen=True)
class AggregateDraws:
    """Draws of the table, summed over each of one or more sets of units.

    With ``seats``, a mark is stored as 1 / seats of a ballot, as in ``Margins``. The methods
    return counts of marks and shares of ballots, so callers need not convert.
    """

    counts: Array  # (set, group, outcome, draw)
    sizes: Array  # the rates' denominators, broadcastable to counts
    count_bounds: Array  # (lower or upper, set, group, outcome)
    rate_bounds: Array
    group_names: list[str]
    outcome_names: list[str]
    spec: ModelSpec
    levels: pd.Index | None = None  # the sets' labels; None for one unlabelled set

    @classmethod
    def from_interior(
        cls, interior: Array, margins: Margins, aggregate: Aggregator = add_all
    ) -> Self:
        """Complete ``interior`` cells, already summed by set, from the aggregated margins."""
        groups = aggregate(margins.groups)
        bounds = np.array([aggregate(bound) for bound in margins.bounds()])
        counts = complete_tables(interior, groups, aggregate(margins.outcomes))
        np.maximum(counts, bounds[0, ..., None], out=counts)  # a third of the time of np.clip
        np.minimum(counts, bounds[1, ..., None], out=counts)
        rate_bounds = divide(bounds * margins.marks(), groups[..., None])
        names = margins.group_names, margins.outcome_names
        return cls(counts, groups[..., None, None], bounds, rate_bounds, *names, margins.spec)

    @property
    def has_rest(self) -> bool:
        """Whether one outcome is the remainder that the formula's columns leave of the total."""
        return REST in self.spec.pooled and REST in self.outcome_names

    @property
    def voter_outcomes(self) -> list[str]:
        """The outcomes of people who voted."""
        return [name for name in self.outcome_names if name not in self.spec.non_voters]

    @property
    def voter_mask(self) -> Array:
        """By outcome, whether it is one of ``voter_outcomes``."""
        return np.isin(self.outcome_names, self.voter_outcomes)

    @property
    def candidates(self) -> list[str]:
        """The outcomes that can be a first choice."""
        return [name for name in self.voter_outcomes if name not in self.spec.pooled]

    @property
    def size(self) -> int:
        """The number of draws; 1 for a point estimate."""
        return self.counts.shape[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.group_names), len(self.outcome_names)

    @property
    def index(self) -> pd.MultiIndex:
        return build_cell_index(self.group_names, self.outcome_names, self.levels)

    def resolve_among(self, among: Any = None, outcome: str | None = None) -> Any:
        """Return ``among``, or by default the voters' outcomes if there are several.

        The default is None, for everyone, if ``outcome`` is abstention or the table is a
        transition, where abstention is one of the flows.
        """
        is_transition = self.spec.transition is not None and self.spec.seats == 1
        if among is not None or is_transition or outcome in self.spec.non_voters:
            return among
        return self.voter_outcomes if self.spec.abstain and len(self.voter_outcomes) > 1 else None

    def locate_outcomes(self, among: Any) -> list[int]:
        """Return the sorted indices of the outcomes that ``among`` selects."""
        names, voters = self.outcome_names, self.voter_outcomes
        if isinstance(among, str):
            if among == VOTERS and not self.spec.abstain and among not in names:
                raise DataError(f"among={VOTERS!r} needs a model that was given abstain=.")
            named = [name for name in voters if not (name == REST and self.has_rest)]
            keywords = {NAMED: named, VOTERS: voters, ALL: names}
            among = [among] if among in names else keywords.get(among, [among])
        among = list(among)
        if not among or None in among or len(set(among)) < len(among):
            raise DataError(f"among= must name some of the outcomes {names}, each once.")
        return sorted(get_name_index(name, names, "outcome") for name in among)

    def require_one_set(self) -> None:
        if self.levels is not None:
            message = (
                "This plot takes one set of units. For a grouping in units=, use plot_estimates."
            )
            raise DataError(message, code="one_set_required")

    def among(
        self, indices: list[int], margins: Margins | None = None, aggregate: Aggregator = add_all
    ) -> AggregateDraws:
        """Keep the outcomes at ``indices``, whose rates become shares of their sum.

        The rates' bounds need the units' ``margins`` and their ``aggregate``, and are otherwise NaN.
        With ``seats``, all the voters' outcomes are shares of ballots, and a subset are shares of marks.
        """
        names, seats = [self.outcome_names[index] for index in indices], self.spec.seats
        counts, bounds = self.counts[:, :, indices], self.count_bounds[..., indices]
        spec, complement_bounds = self.spec, np.full(bounds.shape, np.nan)
        if margins is not None:
            complement_bounds = _bound_complements(indices, margins, aggregate)
        if seats > 1 and not is_per_ballot(self.outcome_names, names, spec.abstain):
            counts, bounds = counts * seats, bounds * seats
            complement_bounds, spec = complement_bounds * seats, replace(spec, seats=1)
        # A share is smallest when its count is smallest and the complement's largest, and
        # both can hold in one table.
        factors = compute_mark_factors(names, spec.abstain, spec.seats)
        rate_bounds = divide(bounds * factors, bounds + complement_bounds[::-1])
        return replace(
            self,
            counts=counts,
            sizes=counts.sum(axis=2, keepdims=True),
            count_bounds=bounds,
            rate_bounds=np.where(np.isnan(rate_bounds), rate_bounds[::-1], rate_bounds),
            outcome_names=names,
            spec=spec,
        )

    def compute_turnout(self) -> AggregateDraws:
        """Return a table whose only outcome is having voted."""
        if not self.spec.non_voters:
            raise DataError(
                "Turnout needs the outcome that means 'did not vote'. Build the model with "
                "abstain=, such as abstain='rest' where total= is all adults."
            )
        return self.to_complement(self.spec.non_voters)

    def to_complement(self, outcomes: list[str]) -> AggregateDraws:
        """Return a table whose only outcome is "none of ``outcomes``", under the first one's name.

        With several ``outcomes``, the bounds are valid but not sharp.
        """
        indices = [self.outcome_names.index(outcome) for outcome in outcomes]
        counts = self.counts[:, :, indices].sum(axis=2, keepdims=True)
        count_bounds = self.count_bounds[::-1, ..., indices].sum(axis=-1, keepdims=True)
        rate_bounds = self.rate_bounds[::-1, ..., indices].sum(axis=-1, keepdims=True)
        return replace(
            self,
            counts=np.maximum(self.sizes - counts, 0),
            count_bounds=np.maximum(self.sizes[..., 0] - count_bounds, 0),
            rate_bounds=np.maximum(1 - rate_bounds, 0),
            outcome_names=outcomes[:1],
        )

    def get_multipliers(self, counts: bool) -> Array:
        """By outcome, the factor from stored counts to marks, or to shares of ballots."""
        return compute_mark_factors(self.outcome_names, self.spec.abstain, self.spec.seats, counts)

    def values(self, counts: bool) -> Array:
        """Return counts or rates by (set, group, outcome, draw)."""
        values = self.counts
        if self.spec.seats > 1:
            values = values * self.get_multipliers(counts)[:, None]
        return values if counts else divide(values, self.sizes)

    def draws(self, counts: bool) -> Array:
        """Return counts or rates by (cell, draw), with the cells in the order of ``index``."""
        return self.values(counts).reshape(-1, self.size)

    def bounds(self, counts: bool) -> Array:
        """Return the bounds of the counts or rates, by (lower or upper, cell)."""
        bounds = self.count_bounds * self.get_multipliers(counts) if counts else self.rate_bounds
        return bounds.reshape(2, -1)

    def summarise(self, alpha: float, counts: bool = False) -> Array:
        """Return the ``STATISTICS`` of the counts or rates, by (statistic, cell)."""
        return summarise(self.draws(counts), alpha)

    def to_frame(self, counts: bool) -> pd.DataFrame:
        """Return counts or rates with a row for each draw, as ``results.draws()`` does."""
        return pd.DataFrame(self.draws(counts).T, columns=self.index, copy=True).rename_axis("draw")


def _bound_complements(indices: list[int], margins: Margins, aggregate: Aggregator) -> Array:
    """For each outcome at ``indices``, return the bounds on the summed counts of the other ones."""
    outcomes = margins.outcomes[:, indices]
    bounds = np.array(margins.bounds(outcomes.sum(axis=1, keepdims=True) - outcomes))
    if margins.spec.zeros:  # the bounds of pooled outcomes ignore impossible cells
        cell_bounds = np.array(margins.bounds())[..., indices]
        lower, upper = cell_bounds.sum(axis=3, keepdims=True) - cell_bounds
        bounds = np.clip(bounds, lower, upper)
    return np.array([aggregate(bound) for bound in bounds])


def move_within_bounds(interior: Array, margins: Margins, aggregate: Aggregator) -> Array:
    """Move each approximate sum toward the draws' mean, just far enough to be within the bounds."""
    tables = complete_tables(interior, aggregate(margins.groups), aggregate(margins.outcomes))
    bounds = [np.moveaxis(aggregate(bound), 0, 2)[..., None] for bound in margins.bounds()]
    by_cell = np.moveaxis(tables, 0, 2)
    step_within(by_cell, by_cell.mean(axis=3, keepdims=True), *bounds)
    return tables[:, :-1, :-1]


def make_aggregator(weights: sparse.csr_array | sparse.csc_array) -> Aggregator:
    """Return the ``Aggregator`` for ``weights`` by (set, unit)."""
    return lambda values: (weights @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def build_estimates_frame(statistics: Array, bounds: Array, index: pd.Index) -> pd.DataFrame:
    """Build the table of ``estimates()``. ``statistics`` has the rows ``STATISTICS`` and ``ADJUSTED``."""
    return pd.DataFrame(np.vstack([statistics, bounds]).T, index, [*STATISTICS, *ADJUSTED, *BOUNDS])


def tabulate_estimates(
    primary: AggregateDraws, adjusted: AggregateDraws, alpha: float, counts: bool
) -> pd.DataFrame:
    """Build the table of ``estimates()`` from the primary and the adjusted posterior's draws."""
    statistics = primary.summarise(alpha, counts)
    adjusted_statistics = statistics if adjusted is primary else adjusted.summarise(alpha, counts)
    rows = [statistics, adjusted_statistics[INTERVAL_ROWS]]
    return build_estimates_frame(np.vstack(rows), primary.bounds(counts), primary.index)
