"""The margins of each unit's table: what is known before any model."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sm_ei.ecological.data.seats import compute_seat_bounds
from sm_ei.ecological.data.zeros import compute_zero_bounds
from sm_ei.ecological.spec import ModelSpec, compute_mark_factors, is_per_ballot
from sm_ei.numerics import Array


@dataclass(frozen=True)
class Margins:
    """Counts by (unit, group) and (unit, outcome). Each side sums to ``total``."""

    total: Array
    groups: Array
    outcomes: Array
    group_names: list[str]
    outcome_names: list[str]
    spec: ModelSpec = field(default_factory=ModelSpec)
    ties_by_name: bool = False  # how formats 1 to 7 ordered equal sizes, which their draws follow

    def __len__(self) -> int:
        return len(self.total)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.group_names), len(self.outcome_names)

    @cached_property
    def group_shares(self) -> Array:
        return np.minimum(self.groups / self.total[:, None], 1)

    @cached_property
    def outcome_shares(self) -> Array:
        return np.minimum(self.outcomes / self.total[:, None], 1)

    @cached_property
    def group_order(self) -> Array:
        """Group indices from the largest to the smallest."""
        return _sort_by_size(self.groups, self.group_names if self.ties_by_name else None)

    @cached_property
    def outcome_order(self) -> Array:
        """Outcome indices from the largest to the smallest."""
        return _sort_by_size(self.outcomes, self.outcome_names if self.ties_by_name else None)

    @cached_property
    def order(self) -> Array:
        """The units sorted by their values, so that results do not depend on the order of rows."""
        groups, outcomes = self.group_shares.T, self.outcome_shares.T
        if self.shape != (2, 2):
            groups = groups[self.group_order]
            outcomes = outcomes[self.outcome_order]
        keys = [self.total, *outcomes[-2::-1], *groups[-2::-1]]
        return np.lexsort(np.round(keys, 6))

    @cached_property
    def ordered(self) -> Margins:
        return self.take(self.order)

    def to_table_order(self, values: Array) -> Array:
        """Reorder ``values`` from ``ordered`` to the rows of the user's table."""
        return values[np.argsort(self.order)]

    @cached_property
    def between_share(self) -> Array:
        """η², the share of each group's variance that lies between units."""
        weights = self.total / self.total.sum()
        mean = weights @ self.group_shares
        return weights @ (self.group_shares - mean) ** 2 / (mean * (1 - mean))

    def marks(self, outcomes: list[int] | None = None, counts: bool = False) -> Array:
        """Return the factors that convert counts, or shares among ``outcomes``, to reported values."""
        names = self.outcome_names
        selected = names if outcomes is None else [names[index] for index in outcomes]
        is_scaled = counts or is_per_ballot(names, selected, self.spec.abstain)
        seats = self.spec.seats if is_scaled else 1
        return compute_mark_factors(selected, self.spec.abstain, seats, counts)

    def shown(self, shares: Array) -> Array:
        """Convert shares by (..., outcome) to those reported, which with ``seats`` are of ballots."""
        return shares if self.spec.seats == 1 else np.minimum(shares * self.marks(), 1)

    def take(self, units: Array | slice) -> Margins:
        groups, outcomes = self.groups[units], self.outcomes[units]
        return replace(self, total=self.total[units], groups=groups, outcomes=outcomes)

    def bounds(self, outcomes: Array | None = None) -> tuple[Array, Array]:
        """Return the bounds of the count in each (unit, group, outcome) (Duncan and Davis 1953).

        ``outcomes`` replaces the outcome counts, to bound pooled outcomes.
        """
        if self.spec.seats > 1 and outcomes is None:
            names, abstain, seats = self.outcome_names, self.spec.abstain, self.spec.seats
            return compute_seat_bounds(self.groups, self.outcomes, names, abstain, seats)
        if self.spec.zeros and outcomes is None:
            return compute_zero_bounds(self.spec.zeros, self.groups, self.outcomes)
        outcomes = (self.outcomes if outcomes is None else outcomes)[:, None, :]
        groups = self.groups[:, :, None]
        upper = np.minimum(groups, outcomes)
        return np.clip(groups + outcomes - self.total[:, None, None], 0, upper), upper


def _sort_by_size(counts: Array, tie_keys: list[str] | None) -> Array:
    """Return column indices by decreasing sum. Ties go by ``tie_keys``, or else by the values."""
    sums = -np.round(counts.sum(axis=0) / counts.sum(), 9)
    if tie_keys or len(np.unique(sums)) == len(sums):
        return np.lexsort([tie_keys or sums, sums])
    values = np.round(counts, 6)
    keys = np.vstack([sums, np.sort(values, axis=0), values]).T.tolist()
    return np.array(sorted(range(len(sums)), key=keys.__getitem__))


def complete_tables(interior: Array, groups: Array, outcomes: Array) -> Array:
    """Add the last row and column to tables by (unit, R, C, draw), from their margins.

    A model whose tables need not meet their margins gives every cell, and those are kept.
    """
    count, n_groups, n_outcomes, draws = interior.shape
    if n_groups == groups.shape[1]:
        return interior.copy()
    tables = np.empty((count, n_groups + 1, n_outcomes + 1, draws))
    tables[:, :-1, :-1] = interior
    tables[:, :-1, -1] = groups[:, :-1, None] - interior.sum(axis=2)
    tables[:, -1] = outcomes[:, :, None] - tables[:, :-1].sum(axis=1)
    return tables


def complete_by_cell(interior: Array, margins: Margins) -> Array:
    """Return ``complete_tables`` by (group, outcome, unit, draw), without negative rounding errors."""
    return np.moveaxis(complete_tables(interior, margins.groups, margins.outcomes), 0, 2).clip(0)


def build_cell_index(
    groups: list[str], outcomes: list[str], outer: pd.Index | None = None
) -> pd.MultiIndex:
    """Return (group, outcome) in the table's order, within each label of ``outer`` if it is given."""
    count = 1 if outer is None else len(outer)
    outer_codes, group, outcome = np.indices((count, len(groups), len(outcomes))).reshape(3, -1)
    levels, codes, names = [groups, outcomes], [group, outcome], ["group", "outcome"]
    for index in reversed(range(0 if outer is None else outer.nlevels)):
        assert outer is not None
        level_codes, level = outer.get_level_values(index).factorize()
        levels, codes = [level, *levels], [level_codes[outer_codes], *codes]
        name = outer.names[index]
        names.insert(0, f"{name}_" if name in names else name)
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def build_unit_index(labels: pd.Index) -> pd.Index:
    """Return the units' labels as the outer part of a table's index."""
    return labels if labels.nlevels > 1 else labels.rename("unit")


def divide(counts: Array, sizes: Array) -> Array:
    """Return rates, with NaN where the size is 0."""
    return (counts / np.where(sizes > 0, sizes, np.nan)).clip(-np.inf, 1)
