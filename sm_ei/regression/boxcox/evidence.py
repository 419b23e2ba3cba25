"""The marginal likelihood of a Box-Cox regression.

The slopes have Zellner and Siow's (1980) prior, which depends on no covariate's units and stays
consistent however strong the signal. The intercept and log σ are flat on the scale on which the
transformation's Jacobian is 1, as in Box and Cox (1964), so the response's units do not matter
either. An estimated λ is normal with mean 0.5 and standard deviation 1.
"""

import numpy as np

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.monte_carlo import log_sum_exp
from sm_ei.numerics.normal import log_pdf
from sm_ei.regression.boxcox.profile import MAX_LMBDA, Profile
from sm_ei.regression.boxcox.transform import LeastSquares, apply_boxcox

_STEP = 0.35


def log_marginal(fit: LeastSquares, rss: Array, size: Array, scale: float = 1.0) -> Array:
    """Return the log marginal likelihood of models at ``fit``'s λ.

    ``rss`` holds their residual sums of squares, and ``size`` their column counts with the constant.
    """
    data, nobs = fit.data, len(fit.data)
    weights, values = np.broadcast_to(fit.weights, nobs), apply_boxcox(data.log_rates, fit.lmbda)
    null_rss = weights**2 @ (values - np.average(values, weights=weights**2)) ** 2
    unexplained = np.clip(rss / null_rss, 1e-20, 1)
    # Integrate over log g, where g is inverse gamma with shape 1/2 and scale n scale² / 2.
    prior_scale = nobs * scale**2 / 2
    step = min(_STEP, 1.5 / np.sqrt(size.max()))
    max_log_g = np.log(max(prior_scale, nobs / unexplained.min())) + 16
    log_g = np.arange(np.log(prior_scale) - 6, max_log_g, step)[:, None]
    log_constant = np.log(step * np.sqrt(prior_scale / np.pi))
    log_prior = log_constant - log_g / 2 - prior_scale * np.exp(-log_g)
    log_bayes_factors = np.zeros(len(rss))
    for block in split_into_blocks(len(rss), len(log_g)):
        log_rss_ratio = np.log(1 + np.exp(log_g) * unexplained[block])
        terms = (nobs - size[block]) * np.logaddexp(0, log_g) - (nobs - 1) * log_rss_ratio
        log_bayes_factors[block] = np.where(size[block] > 1, log_sum_exp(terms / 2 + log_prior), 0)
    log_null = (nobs - 1) * (data.log_jacobian(fit.lmbda).mean() - np.log(null_rss) / 2)
    return log_bayes_factors + log_null


def build_lmbda_grid(*profiles: Profile) -> list[tuple[float, float]]:
    """Return values of λ that span the profiles' maxima, each with its log prior probability."""
    estimates = np.array([profile.mle for profile in profiles])
    errors = np.sqrt([profile.variance for profile in profiles])
    low = max((estimates - 6 * errors).min(), profiles[0].min_lmbda)
    high = min((estimates + 6 * errors).max(), MAX_LMBDA)
    edges = np.linspace(low, high, 2 + int(min((high - low) / min(*errors, 1) / 0.7, 60)))
    midpoints = (edges[1:] + edges[:-1]) / 2
    log_priors = log_pdf(midpoints - 0.5) + np.log(edges[1] - edges[0])
    return list(zip(midpoints.tolist(), log_priors, strict=True))
