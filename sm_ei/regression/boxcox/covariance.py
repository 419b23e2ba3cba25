"""The covariance of a Box-Cox fit's coefficients and λ, classical or robust."""

from typing import Any

import numpy as np

from sm_ei.numerics import Array
from sm_ei.regression.boxcox.transform import LeastSquares
from sm_ei.regression.covariance import compute_sandwich


def compute_classical_covariance(fit: LeastSquares, df: int, lmbda_variance: float | None) -> Array:
    """Return the covariance at a known λ, plus the part propagated from λ's own variance."""
    covariance = fit.rss / df * fit.root @ fit.root.T
    if lmbda_variance is None:
        return covariance
    slope = np.append(fit.params_slope, 1)
    return np.pad(covariance, (0, 1)) + lmbda_variance * np.outer(slope, slope)


def compute_robust_covariance(
    fit: LeastSquares, lmbda_variance: float | None, cov_type: str, options: dict[str, Any]
) -> Array:
    """Return the sandwich covariance, from each unit's influence on the estimates."""
    residuals, nobs = fit.residuals, len(fit.residuals)
    influence = (fit.basis * residuals[:, None]) @ fit.root.T
    if lmbda_variance is not None:
        variance = fit.rss / nobs
        # The score for λ, with the coefficients and the variance profiled out.
        slopes = fit.residual_slopes - fit.weights * (fit.data.matrix @ fit.params_slope)
        jacobian = fit.data.differentiate_log_jacobian(fit.lmbda)
        variance_term = jacobian.mean() * (residuals**2 / variance - 1)
        score = jacobian - residuals * slopes / variance + variance_term
        slope = np.append(fit.params_slope, 1)
        influence = np.pad(influence, ((0, 0), (0, 1))) + lmbda_variance * np.outer(score, slope)
    return compute_sandwich(influence, fit.basis, cov_type, options)
