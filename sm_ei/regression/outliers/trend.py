"""Weighted least squares with a random effect for each region, and the selection of splines."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sm_ei.numerics import Array

# In a region of two units, an error cannot be attributed to either.
MIN_REGION_SIZE = 3
_REGION_DF = 4
# A weak prior on the coefficients, in logits, which keeps those of all-zero categories finite.
_PRIOR_SD = 30.0
_UNITS_PER_COLUMN = 10


@dataclass(frozen=True)
class Regions:
    """Each unit's region, numbered from 0. A unit of too small a region is isolated in its own."""

    codes: Array
    is_isolated: Array
    membership: sparse.csr_array

    @classmethod
    def from_codes(cls, codes: Array | None) -> Regions | None:
        """Return None if there is only one region, or none of ``MIN_REGION_SIZE`` units."""
        if codes is None:
            return None
        is_isolated, indices = np.bincount(codes)[codes] < MIN_REGION_SIZE, np.arange(len(codes))
        codes = np.where(is_isolated, -1 - indices, codes)
        unique_codes, codes = np.unique(codes, return_inverse=True)
        if is_isolated.all() or len(unique_codes) == 1:
            return None
        return cls(codes, is_isolated, sparse.csr_array((np.ones(len(codes)), (codes, indices))))


class Trend:
    """The fit of ``response`` with inverse variances ``weights``, and its leave-one-out predictions.

    ``priors`` are the variances of the regional effects, which are absorbed, not added as columns.
    """

    def __init__(
        self, matrix: Array, response: Array, weights: Array, regions: Regions | None, priors: Array
    ) -> None:
        self.matrix, self.weights, self.regions, self.priors = matrix, weights, regions, priors
        if regions:
            self.effect_variance = 1 / (regions.membership @ weights + 1 / priors)
        within = self._subtract_region_means(matrix)
        gram = (within.T * weights) @ matrix
        gram += np.diag(_PRIOR_SD**-2 + 1e-13 * np.diag(gram))
        self.covariance = np.linalg.inv((gram + gram.T) / 2)
        self.params = self.covariance @ ((weights * response) @ within)
        fixed_residuals = response - matrix @ self.params
        self.residuals = self._subtract_region_means(fixed_residuals[:, None])[:, 0]
        self.fitted = response - self.residuals
        variance = np.einsum("nk,nk->n", within @ self.covariance, within)
        if regions:
            variance += self.effect_variance[regions.codes]
        residual_fraction = np.maximum(1 - weights * variance, 1e-9)
        self.leave_one_out = response - self.residuals / residual_fraction
        self.variance = variance / residual_fraction
        if regions:
            isolated_variance = regions.is_isolated * priors[regions.codes]
            self.variance = np.maximum(self.variance - isolated_variance, 0)

    def _subtract_region_means(self, columns: Array) -> Array:
        """Return ``columns`` minus each region's shrunken weighted mean."""
        if not self.regions:
            return columns
        means = self.regions.membership @ (self.weights[:, None] * columns)
        return columns - (means * self.effect_variance[:, None])[self.regions.codes]

    def update_region_variances(self, squared_scale: float) -> tuple[float, Array]:
        """Return the next squared scale of the t-distributed regional effects, and ``priors``."""
        assert self.regions
        effects = self.priors * (self.regions.membership @ (self.weights * self.residuals))
        # The common level is estimated too, which costs a degree of freedom.
        effective_df = (1 - self.effect_variance / self.priors).sum() * (1 - 1 / len(effects))
        weighted_squares = squared_scale * float(effects**2 @ (1 / self.priors))
        squared_scale = max(weighted_squares / max(effective_df, 1e-12), 1e-12)
        squares = effects**2 + np.minimum(self.effect_variance, squared_scale)
        return squared_scale, (_REGION_DF * squared_scale + squares) / (_REGION_DF + 1)

    def compute_score_statistic(self, columns: Array) -> float:
        """Return the score statistic for adding ``columns`` to the design."""
        weighted = self._subtract_region_means(columns).T * self.weights
        cross = weighted @ self.matrix
        information = weighted @ columns - cross @ self.covariance @ cross.T
        score = (self.weights * self.residuals) @ columns
        return float(score @ np.linalg.lstsq(information, score, rcond=1e-10)[0])


def build_spline_basis(values: Array) -> Array | None:
    """Return a natural cubic spline's columns, or None if there are too few distinct values.

    With over three knots it includes a quadratic term. Linear extrapolation would misfit the most
    extreme units while understating their prediction variance.
    """
    knot_count = int(np.clip(np.log10(len(values)) * 2, 3, 7))
    boundary_quantile = min(0.1, max(0.005, 10 / len(values)))
    levels = np.linspace(boundary_quantile, 1 - boundary_quantile, knot_count)
    knots = np.unique(np.quantile(values, levels))
    if len(knots) < 3 or len(np.unique(values)) < 10:
        return None
    values, knots = ((array - knots[0]) / np.ptp(knots) for array in (values, knots))
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (1 - knots[:-1])
    powers = values[:, None] ** np.arange(1, 2 + (len(knots) > 3))
    return np.column_stack([powers, ramps[:, :-1] - ramps[:, -1:]])


def select_spline(trend: Trend, candidates: dict[str, Array]) -> tuple[str, Array] | None:
    """Return the candidate that lowers BIC most, orthogonalised to the design, if any lowers it."""
    matrix, unit_count = trend.matrix, len(trend.matrix)
    best_gain, selected = 0.0, None
    for name, columns in candidates.items():
        residuals = columns - matrix @ (matrix.T @ columns / unit_count)
        vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
        basis = vectors[:, singular_values > 1e-7 * np.sqrt(unit_count)] * np.sqrt(unit_count)
        column_count = basis.shape[1]
        if column_count and matrix.shape[1] + column_count <= unit_count / _UNITS_PER_COLUMN + 3:
            statistic = trend.compute_score_statistic(basis)
            gain = statistic - column_count * np.log(unit_count) - 2 * np.log(len(candidates))
            if gain > best_gain:
                best_gain, selected = gain, (name, basis)
    return selected
