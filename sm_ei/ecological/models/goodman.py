"""Goodman's (1953) ecological regression of the outcomes' shares on the groups' shares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from sm_ei.numerics import Array


@dataclass(frozen=True)
class GoodmanRegression:
    """Weighted least squares on ``group_shares``, which are by (unit, group) and sum to 1 in each unit.

    ``ridge`` shrinks the differences between groups: they are halved along a direction in which the
    shares have that variance. With ``regions``, the slopes are mostly those within regions, and only
    ``variances`` and ``compute_residuals`` apply.
    """

    group_shares: Array
    sizes: Array  # the units' weights, on any scale
    ridge: float = 0.0
    regions: Array | None = None

    @cached_property
    def weights(self) -> Array:
        return self.sizes / self.sizes.sum()

    @property
    def variances(self) -> Array:
        """The variance of each group's share between units."""
        return self.weights @ self._design**2

    @cached_property
    def projection(self) -> Array:
        """The matrix by (group, unit) that maps the outcomes' shares to the groups' rates."""
        slopes = self._slope_projection
        return self.weights + slopes - self.weights @ self.group_shares @ slopes

    @property
    def slope_df(self) -> float:
        """The effective number of slopes: the trace of the hat matrix, without the intercept."""
        return float((self._design.T * self._slope_projection).sum())

    def estimate_rates(self, outcome_shares: Array) -> Array:
        """Return rates by (group, outcome) from shares by (unit, outcome). They may lie outside [0, 1]."""
        return self.projection @ outcome_shares

    def compute_residuals(self, outcome_shares: Array) -> Array:
        centred = self.centre(outcome_shares)
        return centred - self._design @ (self._slope_projection @ centred)

    @cached_property
    def _design(self) -> Array:
        return self.centre(self.group_shares)

    @cached_property
    def _slope_projection(self) -> Array:
        # Centred shares sum to 0, so the design has full rank only on a basis of contrasts.
        contrasts, root_weights = linalg.helmert(self.group_shares.shape[1]), np.sqrt(self.weights)
        design = self._design @ contrasts.T * root_weights[:, None]
        inverse = np.linalg.pinv(np.vstack([design, np.sqrt(self.ridge) * np.eye(len(contrasts))]))
        return contrasts.T @ inverse[:, : len(design)] * root_weights

    def centre(self, values: Array) -> Array:
        """Subtract the mean, and all but 1 / √N of each region's, so that a region of one unit counts."""
        values, regions = values - self.weights @ values, self.regions
        if regions is None or not regions.any():
            return values
        means = np.array([np.bincount(regions, column * self.weights) for column in values.T])
        means /= np.bincount(regions, self.weights).clip(1e-300)
        return values - (means * (1 - np.bincount(regions) ** -0.5)).T[regions]
