"""The leave-one-out predictive distribution of counts under the error model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sm_ei.numerics import Array
from sm_ei.regression.outliers.errors import (
    MIN_PVALUE,
    ErrorModel,
    ResidualSample,
    UnitFeatures,
    solve_tail_distance,
)
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.outliers.table import UnitTests
from sm_ei.regression.unit_arrays import UnitArrays

# The largest distance, in logits, at which a limit is sought.
_MAX_LOGITS = 50


@dataclass(frozen=True)
class CountPredictive(UnitArrays):
    """``logit`` is each unit's prediction from the other units, valid only where ``testable``."""

    counts: Logits
    logit: Array
    testable: Array
    units: UnitFeatures
    errors: ErrorModel

    def _mask_untestable(self, values: Array) -> Array:
        return np.where(self.testable, values, np.nan)

    @property
    def predicted(self) -> Array:
        return self._mask_untestable(self.counts.to_count(self.logit))

    @cached_property
    def _components(self) -> tuple[Array, Array]:
        """The factor on each unit's sampling variance, and the variance of its true logit."""
        units = self.units
        (sampling_factor,), (squared_scale,) = self.errors.centre.compute_components(units)
        estimation = units.estimation * (sampling_factor * units.sampling + squared_scale)
        return sampling_factor, squared_scale + estimation + units.regional

    @cached_property
    def sample(self) -> ResidualSample:
        sampling_factor, variance = self._components
        residual, noise = self.counts.approximate_likelihood(self.logit, variance / sampling_factor)
        residual_variance = variance + sampling_factor * noise
        sample = ResidualSample.from_residuals(self.units, residual, noise, residual_variance)
        return replace(sample, counts=self.counts, logit=self.logit)

    @cached_property
    def standardized(self) -> Array:
        """The residuals over their standard deviations, ignoring the heavy tails."""
        return self._mask_untestable(self.sample.standardized)

    def _compute_tail(self, counts: Logits, side: Array) -> tuple[Array, Array]:
        sampling_factor, variance = self._components
        residual, noise = counts.approximate_tail(self.logit, variance / sampling_factor, side)
        return self.errors.compute_tail(self.units, side * residual, noise, side)

    @cached_property
    def _observed_tail(self) -> tuple[Array, Array]:
        side = np.where(self.counts.count > self.counts.to_count(self.logit), 1.0, -1.0)
        return self._compute_tail(self.counts, side)

    @cached_property
    def pvalue(self) -> Array:
        """Twice the one-sided tail probability of each count."""
        return self._mask_untestable(np.clip(2 * self._observed_tail[0], MIN_PVALUE, 1))

    @property
    def density(self) -> Array:
        """The predictive density of each count's logit."""
        return self._observed_tail[1]

    def compute_limits(self, level: float) -> Array:
        """Return two rows: the counts beyond which ``pvalue`` is below ``level``."""
        above = np.ones(len(self.logit))
        lower, upper = self._solve_limit(level / 2, -above), self._solve_limit(level / 2, above)
        maximum = self.counts.total if self.counts.bounded else np.inf
        expected = self.counts.to_count(self.logit)
        limits = [np.clip(lower, 0, expected), np.clip(upper, expected, maximum)]
        return self._mask_untestable(np.array(limits))

    def _solve_limit(self, probability: float, side: Array) -> Array:
        def compute_tail(indices: Array, distance: Array) -> tuple[Array, Array]:
            subset, signs = self[indices], side[indices]
            counts = subset.counts.invert_tail(subset.logit + signs * distance, signs)
            return subset._compute_tail(counts, signs)

        sampling_factor, variance = self._components
        scale = np.sqrt(variance + sampling_factor * np.minimum(self.units.sampling, 1))
        distance = solve_tail_distance(
            compute_tail, probability, self.errors.df, scale, _MAX_LOGITS
        )
        return self.counts.invert_tail(self.logit + side * distance, side).count

    def build_tests(self) -> UnitTests:
        return UnitTests(
            self.counts.count,
            self.counts.total,
            self.predicted,
            self.standardized,
            self.pvalue,
            self.compute_limits,
            self.errors.df,
            are_counts=True,
        )
