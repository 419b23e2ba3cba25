"""Slow, plain versions of the fast code. They share nothing with the package."""

import numpy as np
from scipy import special, stats


def log_square_mass(mean, sd, rho, panels=1500):
    """log R by a fine composite rule along the first axis."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    b = ((np.arange(panels)[:, None] + (nodes + 1) / 2) / panels).ravel()
    z = (b - mean[0]) / sd[0]
    spread = sd[1] * np.sqrt(1 - rho**2)
    lower = -(mean[1] + rho * sd[1] * z) / spread
    upper = lower + 1 / spread
    flip = lower + upper > 0
    lower, upper = np.where(flip, -upper, lower), np.where(flip, -lower, upper)
    top = special.log_ndtr(upper)
    section = top + np.log(-np.expm1(special.log_ndtr(lower) - top))
    return special.logsumexp(
        section + stats.norm.logpdf(z), b=np.tile(weights, panels) / (2 * panels * sd[0])
    )


def king_loglikeobs(phi, x, t, zb=None, zw=None):
    """Each unit's density of T, by integrating the bivariate normal along its line."""
    sd, rho = np.exp(phi[2:4]), np.tanh(phi[4])
    means = np.tile(phi[:2] * (sd**2 + 0.25) + 0.5, (len(x), 1))
    alphas = list(phi[5:])
    for group, z in enumerate([zb, zw]):
        for column in [] if z is None else z.T:
            means[:, group] += alphas.pop(0) * (column - column.mean())
    covariance = np.outer(sd, sd) * np.array([[1, rho], [rho, 1]])
    nodes, weights = np.polynomial.legendre.leggauss(200)
    terms = []
    for share, outcome, mean in zip(x, t, means, strict=True):
        density = stats.multivariate_normal(mean, covariance).logpdf
        if outcome in (0, 1) and 0 < share < 1:
            term = density([outcome, outcome])
        else:
            # Integrate over the smaller group's rate, so that X = 0 and X = 1 need no division.
            small = min(share, 1 - share)
            low = max(0, (outcome - 1 + small) / small) if small else 0
            high = min(1, outcome / small) if small else 1
            free = low + (high - low) * (nodes + 1) / 2
            points = np.column_stack([free, (outcome - small * free) / (1 - small)])
            log_density = density(points if share <= 0.5 else points[:, ::-1])
            term = special.logsumexp(log_density, b=weights * (high - low) / 2 / (1 - small))
        terms.append(term - log_square_mass(mean, sd, rho, 200))
    return np.array(terms)


def king_log_prior(phi, covariate_sds=()):
    """The default prior's density of φ, from its description."""
    sd = np.exp(phi[2:4])
    mean = phi[:2] * (sd**2 + 0.25) + 0.5
    distance = np.maximum(np.maximum(-mean, mean - 1), 0)
    means = -(distance**2) - np.log(1 + np.sqrt(np.pi)) + np.log(sd**2 + 0.25)
    sds = stats.halfnorm.logpdf(sd, scale=0.5) + np.log(sd)
    alphas = stats.norm.logpdf(phi[5:], scale=0.15 / np.array(covariate_sds))
    return means.sum() + sds.sum() + stats.norm.logpdf(phi[4], scale=0.5) + alphas.sum()
