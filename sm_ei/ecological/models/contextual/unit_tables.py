"""Step 5: each unit's table is (s q G + (1 − s) t) E U, raked to the unit's margins.

t and q are the endpoint rates; s, G and E are the latent draws; U is the unit's Dirichlet noise.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sm_ei.ecological.models.contextual.endpoint_rates import EndpointRates, normalise_rates
from sm_ei.ecological.models.contextual.latent import LatentDraws
from sm_ei.ecological.models.contextual.regions import RegionErrors
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.numerics.monte_carlo import draw_normals, to_gamma_factors
from sm_ei.numerics.raking import fill, match_margins, rake_shares

# The least gamma shape of U. Below it, the cube of a normal approximates a gamma poorly.
_MIN_GAMMA_SHAPE = 0.3
# The mean error in a unit's outcome shares at which raking stops, before and after recentring. On real
# tables it moves interval limits by 0.02 standard errors on average, a quarter of the simulation error.
_RAKING_TOLERANCES = 1e-2, 4e-3
_NORMAL_POOL_SIZE = 2**16
# Single precision adds counts below this exactly, and keeps 1 / 256 of a person for rounding.
_MAX_SINGLE_COUNT = 2**16
# Fixed offsets into the pool, so that adding a group or an outcome leaves the other cells' noise.
_GROUP_STRIDE, _OUTCOME_STRIDE = 4099, 257


@dataclass(frozen=True)
class MeanTables:
    """Each unit's mean table. It is also the ``UnitSampler`` of a fit with ``draws=0``."""

    endpoints: EndpointRates
    tables: Array  # (group, outcome, unit)
    size = 1

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        tables = self.match_margins(self.tables[:, :, units, None], units)
        return self.endpoints.layout.to_interior(tables)

    def match_margins(self, tables: Array, units: slice, uniform: Array | None = None) -> Array:
        """Make nearly raked tables, by (group, outcome, unit, draw), meet their margins exactly.

        With ``uniform`` variates by (unit, draw), the cells are also rounded at random to integers.
        """
        endpoints = self.endpoints
        margins = endpoints.people[:, units, None], endpoints.counts[:, units, None]
        if endpoints.support is None:
            if uniform is not None and margins[0].sum(axis=0).max() < _MAX_SINGLE_COUNT:
                people, counts = (margin.round().astype(np.float32) for margin in margins)
                return fill(tables, people, counts, uniform)
            return fill(tables, *margins, uniform)
        tables = match_margins(tables, self.tables[:, :, units, None], *margins)
        if uniform is None:
            return tables
        # Rounding ignores the support, so it is accepted only where the impossible cells stay empty.
        rounded = fill(tables, *margins, uniform)
        violation = np.einsum("rcud,rcu->ud", rounded, 1.0 - endpoints.support[:, :, units])
        np.copyto(tables, rounded, where=violation <= 1e-9)
        return tables


class Tilt(NamedTuple):
    """Each draw's factors on the mean tables, which are the same for all the units in a part."""

    parts: Array  # by unit
    factors: Array  # (group, outcome, part, draw)

    @classmethod
    def from_logs(cls, parts: Array, log_factors: Array) -> Tilt:
        return cls(parts, np.exp(log_factors.clip(-12, 12), dtype=np.float32))


@dataclass(frozen=True)
class UnitTableSampler:
    """One table for each unit and latent draw, centred on ``mean``.

    ``fixed_share`` replaces the draws of the first contrast's individual share. ``tilt``, from
    surveys, replaces the errors that all units share: s, E and the common part of G.
    """

    mean: MeanTables
    latent: LatentDraws
    seed: int
    region_errors: RegionErrors | None
    fixed_share: float | None
    tilt: Tilt | None = None

    @property
    def size(self) -> int:
        return len(self.latent)

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        return self.mean.endpoints.layout.to_interior(self.draw_tables(units, rng))

    def take_first(self, count: int) -> UnitTableSampler:
        tilt = self.tilt and self.tilt._replace(factors=self.tilt.factors[..., :count])
        return replace(self, latent=self.latent.take_first(count), tilt=tilt)

    def draw_tables(self, units: slice, rng: np.random.Generator) -> Array:
        """Return counts by (group, outcome, unit, draw), in sorted order."""
        endpoints = self.mean.endpoints
        total, x, t, neighbourhood, classical, mean = (
            values[..., units, None] for values in self._single_precision_inputs
        )
        factors = self._compute_estimation_factors(units)
        if self.tilt:
            tables = mean * factors * self.tilt.factors.take(self.tilt.parts[units], axis=2)
        else:
            tables = endpoints.contrasts.interpolate(
                neighbourhood, classical * factors, self._shares, self._confounding_factors
            )
        tables *= self._compute_unit_noise(units)
        rake_shares(tables, x, t, _RAKING_TOLERANCES[0])
        # Raking noisy tables biases the cells' means, so each unit's draws are recentred.
        tables *= (mean + 1e-12) / (tables @ self._draw_weights + 1e-12)[..., None]
        rake_shares(tables, x, t, _RAKING_TOLERANCES[1])
        tables *= total

        should_round = endpoints.has_integer_margins and self.fixed_share is None
        uniform = rng.random(tables.shape[2:], np.float32) if should_round else None
        return self.mean.match_margins(tables, units, uniform)

    @cached_property
    def _single_precision_inputs(self) -> list[Array]:
        """The totals, x, t, the two endpoint rates, and the mean tables as shares of the totals."""
        endpoints, total = self.mean.endpoints, self.mean.endpoints.people.sum(axis=0)
        rates = endpoints.neighbourhood, endpoints.classical
        inputs = total, *endpoints.margin_shares, *rates, self.mean.tables / total
        return [values.astype(np.float32) for values in inputs]

    @cached_property
    def _draw_weights(self) -> Array:
        """A product with these averages over the draws, three times as fast as ``mean``."""
        return np.full(self.size, 1 / self.size, np.float32)

    @cached_property
    def _shares(self) -> Array:
        """s, by (contrast, draw)."""
        shares = self.latent.individual_shares.copy()
        if self.fixed_share is not None:
            shares[0] = self.fixed_share
        return shares

    @cached_property
    def _noise_weights(self) -> Array:
        """By (contrast, draw). Below a quarter of the median share, E and U fade to none at 0."""
        medians = np.median(self.latent.individual_shares, axis=1, keepdims=True)
        return np.minimum(4 * self._shares / medians, 1)

    @cached_property
    def _confounding_factors(self) -> Array:
        """E, by (group, outcome + 1, 1, draw). The last two columns are the last contrast's."""
        factors = self.latent.confounding_factors
        weights = self._noise_weights[[0] * (factors.shape[1] - 2) + [-1, -1]]
        return (1 + weights * (factors - 1))[:, :, None]

    def _compute_estimation_factors(self, units: slice) -> Array:
        """Return G, by (group, outcome, unit or 1, draw)."""
        endpoints, layout = self.mean.endpoints, self.mean.endpoints.layout
        errors, slopes = self.latent.estimation_errors, self.latent.slope_errors
        if self.tilt:
            errors = np.full_like(errors, 0 if self.region_errors else 1)
        factors = errors[:, :, None]
        if self.region_errors:
            dispersions = np.zeros((layout.shape[1], self.size))
            common = layout.join(errors, dispersions, slopes).T.astype(np.float32)
            regions, inverse = np.unique(endpoints.regions[units], return_inverse=True)
            local = self._normal_pool[self._region_starts[regions]]
            factors = self.region_errors.compute_factors(regions, common, local)[:, :, inverse]
        if not len(endpoints.covariates):
            return factors
        shifts = layout.compute_shifts(slopes, endpoints.covariates[:, units].T.astype(np.float32))
        return factors * np.exp(shifts.clip(-10, 10))

    def _compute_unit_noise(self, units: slice) -> Array:
        """Return U, which covers the variation of rates between units and the sampling of people."""
        normals = self._normal_pool[self._cell_starts[:, :, units]]
        noise = to_gamma_factors(normals, self._noise_sds[:, :, units, None])
        weights = self._noise_weights.max(axis=0)
        faded = np.flatnonzero(weights < 1)
        noise[..., faded] = 1 + weights[faded] * (noise[..., faded] - 1)
        return noise

    @cached_property
    def _normal_pool(self) -> Array:
        """Overlapping windows of standard normals, by (start, draw).

        Each cell copies one window, which is cheaper than new variates and independent of the blocks.
        """
        pool = draw_normals(
            (_NORMAL_POOL_SIZE + self.size,), create_generator(self.seed, Stream.UNITS)
        )
        return np.lib.stride_tricks.sliding_window_view(pool, self.size)

    @cached_property
    def _cell_starts(self) -> Array:
        """Each cell's window of ``_normal_pool``, by (group, outcome, unit)."""
        *shape, unit_count = self.mean.tables.shape
        starts = create_generator(self.seed, Stream.UNITS, 0, 0).integers(
            _NORMAL_POOL_SIZE, size=unit_count
        )
        group, outcome = np.indices(shape)[..., None]
        return (starts + _GROUP_STRIDE * group + _OUTCOME_STRIDE * outcome) % _NORMAL_POOL_SIZE

    @cached_property
    def _noise_sds(self) -> Array:
        """The sd of U, by (group, outcome, unit)."""
        people = normalise_rates(self.mean.tables) * self.mean.endpoints.effective_people[:, None]
        return 1 / np.sqrt(people + _MIN_GAMMA_SHAPE, dtype=np.float32)

    @cached_property
    def _region_starts(self) -> Array:
        assert self.region_errors
        shape = len(self.region_errors.loadings), self.mean.endpoints.layout.logit_size
        return create_generator(self.seed, Stream.REGIONS).integers(_NORMAL_POOL_SIZE, size=shape)
