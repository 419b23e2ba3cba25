"""Each unit's table under Rosen's model, given its margins.

The mean is the best linear predictor from the outcome counts, which is unbiased, kept positive. A draw
multiplies each cell by gamma noise with the model's variance and rakes the table to its margins. For
large counts that is normal conditioning, and for small ones it keeps the cells positive and skewed.
"""

from dataclasses import dataclass

import numpy as np

from sm_ei.ecological.models.logits import LogitParameters
from sm_ei.ecological.models.rosen.likelihood import Likelihood, SaddlepointLikelihood
from sm_ei.ecological.models.rosen.moments import Moments
from sm_ei.ecological.models.rosen.saddlepoint import Saddlepoint
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import draw_unit_gamma
from sm_ei.numerics.raking import close, rake

# A cell's prediction is linear down to this fraction of its prior mean, and then tends smoothly to 0.
_MIN_LINEAR_RATIO = 0.1


@dataclass(frozen=True)
class UnitTableSampler:
    """One table for each unit and working vector, or its mean if ``expected``."""

    likelihood: Likelihood
    parameters: LogitParameters
    expected: bool

    @property
    def size(self) -> int:
        return self.parameters.logits.shape[2]

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        margins = self.likelihood.people[:, units, None], self.likelihood.counts[:, units, None]
        tables = self._draw_tables(units, *margins, rng)
        close(tables, *margins)
        return self.likelihood.layout.to_interior(tables)

    def _draw_tables(
        self, units: slice, people: Array, counts: Array, rng: np.random.Generator
    ) -> Array:
        """Return tables that nearly meet the margins, and exceed no row's sum."""
        moments = self.likelihood.compute_moments(self.parameters, units)
        dtype = np.float64 if self.expected else np.float32
        ratios, inflation = _predict_cells(moments, counts, dtype)
        tables = _apply_smooth_floor(ratios)
        tables *= np.maximum(moments.rates, 1e-10).astype(dtype)
        people, counts = people.astype(dtype), counts.astype(dtype)
        rake(tables, people, counts, 40 if self.expected else 1)
        if self.expected:
            return tables
        mean = tables.mean(axis=3, keepdims=True)
        rake(mean, people, counts, 12)
        # Raking removes a fraction of the variance that grows as a margin nears one person.
        row_freedom, column_freedom = (1 - 1 / np.maximum(side, 1.1) for side in (people, counts))
        shapes = tables * (row_freedom[:, None] * column_freedom)
        shapes /= inflation
        tables *= draw_unit_gamma(shapes, rng)
        rake(tables, people, counts, 6)
        return _recenter(tables, mean, people, counts)


class SaddlepointTableSampler(UnitTableSampler):
    """A draw is the saddlepoint's table when each α has gamma noise, which for one group is exact."""

    likelihood: SaddlepointLikelihood

    def _draw_tables(
        self, units: slice, people: Array, counts: Array, rng: np.random.Generator
    ) -> Array:
        point = self.likelihood.find_saddlepoints(self.parameters, units)
        table_shape = *point.shapes.shape[:2], -1, self.size
        mean = (point.tables * _apply_smooth_floor(point.mean / point.tables)).reshape(table_shape)
        if self.expected:
            rake(mean, people, counts, 40)
            return mean
        mean = mean.mean(axis=3, keepdims=True)
        rake(mean, people, counts, 40)
        shapes = point.shapes * draw_unit_gamma(point.tables**2 / point.variances, rng)
        tables = Saddlepoint.find(shapes, point.people, point.counts, tolerance=0.02).tables
        tables = tables.reshape(table_shape)
        rake(tables, people, counts, 1)
        return _recenter(tables, mean, people, counts)


def _predict_cells(
    moments: Moments, counts: Array, dtype: type[np.floating]
) -> tuple[Array, Array]:
    """Return each cell's predicted count over its prior mean, and its variance over the multinomial's."""
    weighted_residuals = moments.solve(counts - moments.mean)[0].astype(dtype, copy=False)
    shares, people, theta, clustering = (
        values.astype(dtype, copy=False)
        for values in (moments.term_vectors[1], moments.people, moments.theta, moments.clustering)
    )
    extra_variance = np.maximum(people - 1, 0)[..., None] * theta[:, None]
    extra_variance = extra_variance[:, None] * clustering[:, None, None]
    centres = np.einsum("rcum,cum->rum", shares, weighted_residuals)[:, None]
    ratios = weighted_residuals - centres[len(people) :]
    ratios *= extra_variance
    ratios += weighted_residuals + (1 - centres[: len(people)])
    extra_variance += 1
    return ratios.clip(1 - 1e6, 1e12, out=ratios), extra_variance


def _apply_smooth_floor(ratios: Array) -> Array:
    """Make the ratios positive, in place."""
    denominators = np.maximum(2 * _MIN_LINEAR_RATIO - ratios, _MIN_LINEAR_RATIO)
    return np.maximum(ratios, _MIN_LINEAR_RATIO**2 / denominators, out=ratios)


def _recenter(tables: Array, mean: Array, people: Array, counts: Array) -> Array:
    """Centre each unit's draws on ``mean``, since raking noisy tables biases the small cells."""
    close(tables, people, counts)
    tables *= mean / (tables.mean(axis=3, keepdims=True) + np.float32(1e-20))
    rake(tables, people, counts, 1)
    return np.multiply(tables, 1 - 2e-6, dtype=float)
