"""Posterior draws of the units' tables.

The draws are generated in blocks of units and never held all at once. Each block has its own random
stream, so any subset of units gets the same numbers in every call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.ecological.margins import Margins
from sm_ei.ecological.posterior.seats import project_onto_seats
from sm_ei.ecological.posterior.sums import AggregateDraws, make_aggregator
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator, map_blocks, split_into_blocks

_MAX_SUMMED_VALUES = 50_000_000
# With more cells over all the units, a sum is not made from every unit's draws.
MAX_SUMMED_CELLS = 25_000


class UnitSampler(Protocol):
    """A model's sampler of the units' tables, with the units in the order of ``Margins.ordered``."""

    @property
    def size(self) -> int:
        """The number of draws."""

    def draw(self, units: Any, rng: np.random.Generator) -> Array:
        """Return counts by (unit, group, outcome, draw), without the last group and outcome.

        Those follow from the margins. A model whose tables need not meet them returns every cell.
        ``units`` is a slice, or for ``SubsampledDraws`` an array of indices.
        """


@dataclass(frozen=True)
class UnitDraws:
    """The draws of ``sampler`` for the units of ``margins``, in blocks of about ``block_numbers``."""

    margins: Margins
    sampler: UnitSampler
    seed: int
    block_numbers: int | None = None

    @cached_property
    def blocks(self) -> list[slice]:
        group_count, outcome_count = self.margins.shape
        free_cells = (group_count - 1) * (outcome_count - 1)
        # Only large tables use threads, and larger blocks reduce their contention.
        default_size = 2**17 if len(self.margins) * free_cells > 1000 else 2**15
        block_size = self.block_numbers or default_size
        return split_into_blocks(len(self.margins), self.sampler.size * free_cells, block_size)

    def map[T](
        self, function: Callable[[slice, Array], T], mask: Array | None = None
    ) -> Iterator[T]:
        """Apply ``function`` to each block and its draws, skipping blocks with no unit in ``mask``."""
        blocks = self.blocks
        if mask is not None:
            ordered_mask = mask[self.margins.order]
            blocks = [block for block in blocks if ordered_mask[block].any()]
        return map_blocks(lambda block: function(block, self._draw_block(block)), blocks)

    def _draw_block(self, block: slice) -> Array:
        interior = self.sampler.draw(block, create_generator(self.seed, Stream.UNITS, block.start))
        # A sampler that returns every cell does not meet the margins, which the projection needs.
        if self.margins.spec.seats > 1 and interior.shape[1:3] != self.margins.shape:
            return project_onto_seats(interior, self.margins.ordered.take(block))
        return interior

    def between(self, units: slice, draw_count: int | None = None) -> Array:
        """Return the first ``draw_count`` draws of any slice of the ordered units."""
        step = self.blocks[0].stop
        blocks = self.blocks[units.start // step : -(-units.stop // step)]
        interior = np.concatenate([self._draw_block(block)[..., :draw_count] for block in blocks])
        return interior[units.start - blocks[0].start : units.stop - blocks[0].start]

    def limit_draws(self, unit_count: int) -> UnitDraws:
        """Return the draws from which that many units are summarised. A subclass may keep fewer."""
        return self

    def totals(self) -> AggregateDraws:
        """Sum the draws over all units."""
        return AggregateDraws.from_interior(self.sum_interior(), self.margins)

    def sum_interior(self) -> Array:
        """Sum the sampler's cells over all units, as one set."""
        block_sums = self.map(lambda _, interior: interior.sum(axis=0, dtype=float, keepdims=True))
        return sum(block_sums, next(block_sums))

    def sum_by_set(self, weights: sparse.csr_array, levels: pd.Index | None) -> AggregateDraws:
        """Sum the draws over each set. ``weights`` are the units' shares in it, by (set, unit)."""
        interior = self.sum_interior_by_set(weights)
        sums = AggregateDraws.from_interior(interior, self.margins, make_aggregator(weights))
        return replace(sums, levels=levels)

    def sum_interior_by_set(self, weights: sparse.csr_array) -> Array:
        """Sum the sampler's cells over each set, without completing the tables."""
        set_count, (group_count, outcome_count) = weights.shape[0], self.margins.shape
        if set_count * group_count * outcome_count * self.sampler.size > _MAX_SUMMED_VALUES:
            raise DataError(
                f"units= has {set_count:,} levels, too many to hold every draw of each. Ask for "
                "fewer at a time, or use unit_estimates()."
            )
        ordered_weights = weights.tocsc()[:, self.margins.order]

        def sum_block(block: slice, interior: Array) -> tuple[Array, Array]:
            """Return the indices of the sets that have a unit in the block, and their sums."""
            columns = ordered_weights[:, block]
            set_indices, rows = np.unique(columns.indices, return_inverse=True)
            shape = len(set_indices), len(interior)
            compact_weights = sparse.csc_array((columns.data, rows, columns.indptr), shape)
            return set_indices, make_aggregator(compact_weights)(interior)

        sums = np.empty(0)
        for set_indices, block_sums in self.map(sum_block, weights.sum(axis=0) > 0):
            if not sums.size:
                sums = np.zeros((set_count, *block_sums.shape[1:]))
            sums[set_indices] += block_sums
        return sums
