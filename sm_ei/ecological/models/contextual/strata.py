"""Sums over many units, without drawing each unit's table.

Units with similar margins respond alike to the latent draws, and their unit noise averages out. So they
are pooled in strata, and each stratum is drawn as one unit, centred on the exact sum of its units' mean
tables and within the sum of their bounds. A sum over hundreds of regions draws only a sample of them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.ecological.models.contextual.endpoint_rates import EPSILON, EndpointRates
from sm_ei.ecological.models.contextual.unit_tables import MeanTables, UnitTableSampler
from sm_ei.ecological.posterior.sums import AggregateDraws, make_aggregator, move_within_bounds
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import sample_by_size
from sm_ei.numerics.raking import step_within

# Within each region and set of units.
_MIN_STRATA = 16
# A set with more regions than the first number draws the second number of them.
_MAX_DRAWN_REGIONS, _SAMPLED_REGIONS = 400, 200
# With more cells over the requested units, each unit's summary uses fewer of the draws, down to a quarter.
_MAX_FULLY_DRAWN_CELLS = 225_000


@dataclass(frozen=True)
class StratifiedDraws(UnitDraws):
    """Its sums come from about ``stratum_count`` strata, and have the means of the units' draws."""

    sampler: UnitTableSampler
    stratum_count: int = 0

    def totals(self) -> AggregateDraws:
        return self.sum_by_set(sparse.csr_array(np.ones((1, len(self.margins)))), None)

    def sum_by_set(self, weights: sparse.csr_array, levels: pd.Index | None) -> AggregateDraws:
        endpoints, ordered = self.sampler.mean.endpoints, self.margins.ordered
        ordered_weights = weights.tocsc()[:, self.margins.order]
        # A random projection gives one code to the units that have the same weights in every set.
        codes = pd.factorize(np.random.default_rng(0).random(weights.shape[0]) @ ordered_weights)[0]
        partitions = codes * len(codes) + endpoints.regions
        if self.sampler.tilt:
            partitions = partitions * len(codes) + self.sampler.tilt.parts
        factors = _sample_regions(codes, endpoints.regions, ordered.total)
        units = np.flatnonzero(factors)
        features = np.sqrt(np.vstack(endpoints.margin_shares).T[units])
        strata = _stratify(partitions[units], features, ordered.total[units], self.stratum_count)
        shape = strata.max() + 1, len(ordered)
        members = sparse.csr_array((np.ones(len(units)), (strata, units)), shape)
        margins = replace(
            ordered,
            total=members @ ordered.total,
            groups=members @ ordered.groups,
            outcomes=members @ ordered.outcomes,
        )
        sampler = self._build_stratum_sampler(members[margins.order])
        draws = UnitDraws(margins, sampler, self.seed, self.block_numbers)
        first_members = _get_first_members(members)
        interior = draws.sum_interior_by_set((ordered_weights * factors).tocsc()[:, first_members])
        if len(units) < len(ordered):
            means = endpoints.layout.to_interior(self.sampler.mean.tables[..., None])
            interior += make_aggregator(ordered_weights)(means) - interior.mean(
                axis=3, keepdims=True
            )
            interior = move_within_bounds(interior, self.margins, make_aggregator(weights))
        sums = AggregateDraws.from_interior(interior, self.margins, make_aggregator(weights))
        return replace(sums, levels=levels)

    def limit_draws(self, unit_count: int) -> UnitDraws:
        cell_count = max(unit_count, 1) * math.prod(self.margins.shape)
        share = max(_MAX_FULLY_DRAWN_CELLS / cell_count, 0.25)
        if share >= 1:
            return self
        sampler = self.sampler.take_first(int(share * self.sampler.size))
        return UnitDraws(self.margins, sampler, self.seed, self.block_numbers)

    @cached_property
    def _unit_bounds(self) -> list[Array]:
        layout, bounds = self.sampler.mean.endpoints.layout, self.margins.ordered.bounds()
        return [layout.sort_cells(np.moveaxis(bound, 0, 2)) for bound in bounds]

    def _build_stratum_sampler(self, members: sparse.csr_array) -> _StratumSampler:
        mean = self.sampler.mean
        mean = MeanTables(_pool_endpoints(mean.endpoints, members), _pool(mean.tables, members))
        lower, upper = (_pool(bound, members) for bound in self._unit_bounds)
        if tilt := self.sampler.tilt:
            tilt = tilt._replace(parts=tilt.parts[_get_first_members(members)])
        return _StratumSampler(replace(self.sampler, mean=mean, tilt=tilt), lower, upper)


@dataclass(frozen=True)
class _StratumSampler:
    sampler: UnitTableSampler
    lower: Array  # (group, outcome, stratum)
    upper: Array

    @property
    def size(self) -> int:
        return self.sampler.size

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        mean = self.sampler.mean.tables[:, :, units, None]
        bounds = self.lower[..., units, None], self.upper[..., units, None]
        tables = step_within(self.sampler.draw_tables(units, rng), mean, *bounds)
        tables += mean - tables.mean(axis=3, keepdims=True)
        return self.sampler.mean.endpoints.layout.to_interior(step_within(tables, mean, *bounds))


def _sample_regions(codes: Array, regions: Array, sizes: Array) -> Array:
    """Return each unit's weight in a sample of the regions within each code, which is 0 outside it.

    The weights inflate the regions' independent errors, which are a negligible part of such a sum.
    """
    pairs, partitions = np.unique(codes * len(codes) + regions, return_inverse=True)
    partition_codes, partition_sizes = pairs // len(codes), np.bincount(partitions, sizes)
    weights = np.ones(len(pairs))
    for code in np.flatnonzero(np.bincount(partition_codes) > _MAX_DRAWN_REGIONS):
        mask = partition_codes == code
        indices, sample_weights = sample_by_size(partition_sizes * mask, _SAMPLED_REGIONS)
        weights[mask], weights[indices] = 0, sample_weights
    return weights[partitions]


def _stratify(partitions: Array, features: Array, sizes: Array, stratum_count: int) -> Array:
    """Return each unit's stratum index. Each partition gets its share of about ``stratum_count``.

    Strata are bisected repeatedly, each at the mean of the feature that varies most within it.
    """
    strata, units = np.unique(partitions, return_inverse=True)[1], np.arange(len(partitions))
    unit_counts = np.bincount(strata)[strata]
    targets = np.maximum(stratum_count * unit_counts / len(units), _MIN_STRATA)
    # In a partition with no more units than its target, each unit is a stratum.
    strata = np.where(unit_counts <= targets, -1 - units, strata)
    depths = np.rint(np.log2(targets))
    for depth in range(int(depths.max())):
        strata = np.unique(strata, return_inverse=True)[1]
        weights = sparse.csr_array((sizes / np.bincount(strata, sizes)[strata], (strata, units)))
        deviations = features - (weights @ features)[strata]
        split_feature = (weights @ deviations**2).round(12).argmax(axis=1)[strata]
        strata = 2 * strata + ((deviations[units, split_feature] > 1e-9) & (depth < depths))
    return np.unique(strata, return_inverse=True)[1]


def _pool_endpoints(units: EndpointRates, members: sparse.csr_array) -> EndpointRates:
    """Make each stratum one unit. ``members`` is by (stratum, unit), and no stratum spans regions."""
    people = _pool(units.people, members)
    noise_variance = _pool(units.people**2 / (units.effective_people + EPSILON), members)

    def average_rates(rates: Array) -> Array:
        return _pool(rates * units.people[:, None], members) / (people[:, None] + EPSILON)

    return replace(
        units,
        people=people,
        counts=_pool(units.counts, members),
        covariates=_pool(units.covariates * units.people.sum(axis=0), members) / people.sum(axis=0),
        regions=units.regions[_get_first_members(members)],
        neighbourhood=average_rates(units.neighbourhood),
        classical=average_rates(units.classical),
        effective_people=people**2 / (noise_variance + EPSILON),
        support=None if units.support is None else _pool(units.support, members) > 0,
        has_integer_margins=False,
    )


def _pool(values: Array, members: sparse.csr_array) -> Array:
    """Sum the last axis within each stratum."""
    sums = members @ values.reshape(-1, values.shape[-1]).T
    return np.ascontiguousarray(sums.T).reshape(*values.shape[:-1], members.shape[0])


def _get_first_members(members: sparse.csr_array) -> Array:
    return members.indices[members.indptr[:-1]]
