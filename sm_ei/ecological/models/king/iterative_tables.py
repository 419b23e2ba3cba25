"""Each unit's table, from its cells' separate 2×2 tables. It need not meet either margin."""

from dataclasses import dataclass

import numpy as np

from sm_ei.ecological.margins import Margins
from sm_ei.ecological.posterior.sums import AggregateDraws, Aggregator, add_all
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.numerics import Array

type Cell = tuple[int, int]  # a group's index and an outcome's


@dataclass(frozen=True)
class _CellSampler:
    margins: Margins
    parts: dict[Cell, UnitDraws]

    @property
    def size(self) -> int:
        return next(iter(self.parts.values())).sampler.size

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        cells = {cell: draws.between(units) for cell, draws in self.parts.items()}
        return _join_cells(cells, self.margins.ordered.take(units), np.asarray)


def _join_cells(cells: dict[Cell, Array], margins: Margins, add: Aggregator) -> Array:
    """Join the cells' 2×2 tables by (set, group, outcome, draw). ``add`` sums units into those sets."""
    first = next(iter(cells.values()))
    tables = np.full((len(first), *margins.shape, first.shape[3]), np.nan)
    for (group, outcome), counts in cells.items():
        tables[:, group, outcome] = counts[:, 0, 0] / margins.marks()[outcome]
    if margins.shape[1] == 2:
        tables[:, :, 1] = add(margins.groups)[..., None] - tables[:, :, 0]
    if margins.shape[0] == 2:
        tables[:, 1] = add(margins.outcomes)[..., None] - tables[:, 0]
    return tables


def join_totals(margins: Margins, parts: dict[Cell, AggregateDraws]) -> AggregateDraws:
    """Join the cells' sums over all units."""
    cells = {cell: sums.counts for cell, sums in parts.items()}
    return AggregateDraws.from_interior(_join_cells(cells, margins, add_all), margins)


def join_unit_draws(margins: Margins, parts: dict[Cell, UnitDraws]) -> UnitDraws:
    """Join the cells' unit draws."""
    sampler, (n_groups, n_outcomes) = _CellSampler(margins, parts), margins.shape
    # Use the cells' block size, so that no block is drawn twice.
    unit_count = next(iter(parts.values())).blocks[0].stop
    block_numbers = unit_count * sampler.size * (n_groups - 1) * (n_outcomes - 1)
    return UnitDraws(margins, sampler, 0, block_numbers)
