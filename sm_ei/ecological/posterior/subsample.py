"""Sums over many units that are independent given the parameters, without drawing each unit.

Such a sum is its conditional mean plus noise. Both come from a sample of the units, taken in proportion
to their sizes: a unit that stands for w units contributes w times its mean, and √w times its deviation
from that. The largest units therefore stand only for themselves. The sample's error in the mean hardly
depends on the parameters, so it is measured on all the units at a few draws, and subtracted.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sm_ei.ecological.posterior.sums import make_aggregator, move_within_bounds
from sm_ei.ecological.posterior.units import UnitDraws, UnitSampler
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator, map_blocks, split_into_blocks
from sm_ei.numerics.monte_carlo import sample_by_size

_SAMPLE_SIZE, _REFERENCE_DRAWS = 256, 4
# Each unit's deviations are resampled from those under this many of the draws.
_NOISE_DRAWS = 256


@dataclass(frozen=True, kw_only=True)
class SubsampledDraws(UnitDraws):
    """``build_sampler`` is ``Backend.build_unit_sampler``. Its samplers must take an array of units."""

    working: Array
    build_sampler: Callable[[Array, bool], UnitSampler]

    def sum_interior(self) -> Array:
        return self.sum_interior_by_set(sparse.csr_array(np.ones((1, len(self.margins)))))

    def sum_interior_by_set(self, weights: sparse.csr_array) -> Array:
        if weights.shape[0] * _SAMPLE_SIZE > len(self.margins) / 2:
            return super().sum_interior_by_set(weights)
        reference_sampler = self.build_sampler(self.working[:_REFERENCE_DRAWS], True)
        reference = UnitDraws(self.margins, reference_sampler, self.seed).sum_interior_by_set(
            weights
        )
        rows = weights.tocsc()[:, self.margins.order].toarray()
        sums = np.array([self._sum_set(*pair) for pair in zip(rows, reference, strict=True)])
        return move_within_bounds(sums, self.margins, make_aggregator(weights))

    @cached_property
    def _set_samplers(self) -> tuple[UnitSampler, UnitSampler]:
        """The samplers of the means and of the deviations, which every set shares."""
        mean_sampler = self.build_sampler(self.working, True)
        return mean_sampler, self.build_sampler(self.working[:_NOISE_DRAWS], False)

    def _sum_set(self, shares: Array, reference: Array) -> Array:
        """``shares`` are the units' in the set, and ``reference`` has its means at the first draws."""
        units, weights = sample_by_size(shares * self.margins.ordered.total, _SAMPLE_SIZE)
        if not len(units):
            return np.zeros((*reference.shape[:2], self.sampler.size))
        mean_sampler, noise_sampler = self._set_samplers
        shape = 2, *reference.shape[:2], mean_sampler.size

        def sum_block(block: slice) -> Array:
            indices = units[block]
            rng = create_generator(self.seed, Stream.UNITS, indices[0], 1)
            means, noise = mean_sampler.draw(indices, rng), noise_sampler.draw(indices, rng)
            noise = noise - means[..., :_NOISE_DRAWS]
            noise = np.array(
                [unit[..., rng.integers(_NOISE_DRAWS, size=shape[3])] for unit in noise]
            )
            noise -= noise.mean(axis=3, keepdims=True)
            factors = shares[indices] * [weights[block], np.sqrt(weights[block])]
            return np.einsum("ku,kurcd->krcd", factors, [means, noise])

        blocks = split_into_blocks(len(units), math.prod(shape), 2**18)
        means, noise = sum(map_blocks(sum_block, blocks), np.zeros(shape))
        return (
            means + noise + (reference - means[..., :_REFERENCE_DRAWS]).mean(axis=2, keepdims=True)
        )
