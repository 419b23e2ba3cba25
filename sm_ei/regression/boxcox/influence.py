"""Leave-one-out predictions of a Box-Cox fit, in closed form at a given λ."""

from dataclasses import replace

import numpy as np
from numpy.polynomial import chebyshev

from sm_ei.numerics import Array
from sm_ei.regression.boxcox.covariance import compute_classical_covariance
from sm_ei.regression.boxcox.predictive import BoxCoxPredictive
from sm_ei.regression.boxcox.profile import MAX_LMBDA, Profile
from sm_ei.regression.boxcox.transform import LeastSquares, Transform
from sm_ei.regression.outliers.deletion import Deletion


def delete_units(data: Transform, keep: Array, lmbda: float, is_estimated: bool) -> Deletion:
    """Predict each unit from the ``keep`` units other than itself, and re-estimate λ from those."""
    retained, lmbda_variance = data if keep.all() else data[keep], None
    if is_estimated:
        profile = Profile(retained, start=lmbda)
        profile.min_lmbda = Profile(data).min_lmbda  # excluded zeros still need a transform
        lmbda, lmbda_variance = profile.mle, profile.variance
    fit = LeastSquares(retained, lmbda)
    df = len(retained) - len(fit.params) - int(is_estimated)
    predictive = _build_predictive(fit, data, df, lmbda_variance)

    # The retained units' predictions are downdated by the leave-one-out formulas of least squares.
    leverage = np.einsum("nk,nk->n", fit.basis, fit.basis)
    residual_fraction = np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
    rss = np.maximum(fit.rss - fit.residuals**2 / residual_fraction, 0)
    predictive.noise[keep] = noise = rss / (df - 1) / fit.weights**2
    predictive.mean[keep] -= leverage / residual_fraction * fit.residuals / fit.weights
    predictive.mean_variance[keep] = noise * leverage / residual_fraction
    predictive = replace(predictive, df=df - keep)

    studentized = predictive.studentize(data.log_rates)
    if is_estimated and not keep.all():
        studentized[~keep] = _studentize_over_lmbda(profile, data[~keep], df)
    return Deletion(
        predictive.median,
        studentized,
        df - keep,
        lambda alpha: predictive.compute_limits(alpha)[:, 2:],
        predictive.to_response,
    )


def _build_predictive(
    fit: LeastSquares, data: Transform, df: int, lmbda_variance: float | None
) -> BoxCoxPredictive:
    covariance = compute_classical_covariance(fit, df, lmbda_variance)
    return BoxCoxPredictive.from_params(
        data, fit.lmbda, fit.params, covariance, fit.rss / df, df, data.matrix, data.log_sizes
    )


def _studentize_over_lmbda(profile: Profile, excluded: Transform, df: int) -> Array:
    """Return each excluded unit's t statistic from its likelihood ratio, minimised over λ.

    An extreme unit's t varies severalfold with λ, which the delta method cannot capture. The
    log-likelihood and the statistics are interpolated from fits at nine Chebyshev nodes.
    """
    half_width = 8 * np.sqrt(profile.variance)
    low = max(profile.mle - half_width, profile.min_lmbda)
    high = min(profile.mle + half_width, MAX_LMBDA)
    nodes, values = chebyshev.chebpts1(9), []
    for lmbda in low + (high - low) * (nodes + 1) / 2:
        fit = LeastSquares(profile.data, lmbda)
        studentized = _build_predictive(fit, excluded, df, None).studentize(excluded.log_rates)
        values.append([fit.loglike, *np.arcsinh(studentized)])
    coefficients = chebyshev.chebfit(nodes, values, 8)
    loglikes, *arcsinh_t = chebyshev.chebval(np.linspace(-1, 1, 321), coefficients)
    ratios = (df + 1) * np.log1p(np.sinh(arcsinh_t) ** 2 / df) + 2 * (loglikes.max() - loglikes)
    signs = np.sign(arcsinh_t)[:, loglikes.argmax()]
    return signs * np.sqrt(df * np.expm1(ratios.min(axis=1) / (df + 1)))
