"""Tail probabilities of a binomial count whose rate is itself uncertain.

The rate is beta distributed, and its logit has a further normal error. A count out of n is at most
k exactly when a Beta(k + 1, n − k) variable exceeds the rate, so the probability is that of a sum
of log-gamma and normal variables being positive. The saddlepoint approximation to that (Barndorff-
Nielsen's r*) is close in relative terms far into the tails, at a cost that does not grow with n.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import evaluate_in_blocks

_SIGNS = np.array([[1.0], [-1.0], [-1.0], [1.0]])


@dataclass(frozen=True)
class Counts:
    """Counts out of ``total`` whose variance is the binomial's times 1 + (total − 1) × ``correlation``."""

    total: Array
    rate: Array
    correlation: Array
    logit_variance: Array

    def compute_normal_score(self, count: Array) -> Array:
        """Return Φ⁻¹ of P(Y ≤ count). It is smooth in ``count``, and infinite outside (−1, total)."""
        clipped = np.clip(count, -1 + 1e-6, self.total - 1e-6)
        # Below this correlation the beta is effectively constant, and the log-gammas would cancel.
        correlation = np.clip(self.correlation, 1e-4 / np.maximum(self.total, 1), 1 - 1e-3)
        concentration = 1 / correlation - 1
        alpha, beta = self.rate * concentration, (1 - self.rate) * concentration
        shapes = np.array([clipped + 1, self.total - clipped, alpha, beta])
        min_tilt, max_tilt = -np.minimum(shapes[0], shapes[3]), np.minimum(shapes[1], shapes[2])
        # Start from the root of the saddlepoint equation with each digamma replaced by a log.
        tilt = (shapes[1] * shapes[2] - shapes[0] * shapes[3]) / shapes.sum(axis=0)
        for _ in range(30):
            shifted = shapes + _SIGNS * tilt
            curvature = _approximate_trigamma(shifted).sum(axis=0) + self.logit_variance
            slope = (_SIGNS * special.digamma(shifted)).sum(axis=0) + self.logit_variance * tilt
            step = -slope / curvature
            tilt = tilt + np.clip(step, 0.8 * (min_tilt - tilt), 0.8 * (max_tilt - tilt))
            if not (step**2 * curvature > 1e-9).any():
                break
        shifted = shapes + _SIGNS * tilt
        curvature = _approximate_trigamma(shifted).sum(axis=0) + self.logit_variance
        log_ratio = _compute_log_gamma_ratio(shapes, _SIGNS * tilt).sum(axis=0)
        half_deviance = -log_ratio - self.logit_variance * tilt**2 / 2
        root = np.sign(tilt) * np.sqrt(2 * np.maximum(half_deviance, 0))
        wald_score = tilt * np.sqrt(curvature)
        # At the centre the correction is 0/0, and its limit is the skewness over 6.
        skew = -(_SIGNS * (1 / shifted**2 + 1 / shifted**3)).sum(axis=0) / curvature**1.5
        with np.errstate(divide="ignore", invalid="ignore"):
            correction = np.log(wald_score / root) / root
        score = -(root + np.where(np.abs(wald_score) < 0.02, skew / 6, correction))
        return np.where(count <= -1, -np.inf, np.where(count >= self.total, np.inf, score))

    def residual(self, observed: Array, uniform: Array | float = 0.5) -> Array:
        """Return the quantile residual Φ⁻¹(P(Y < observed) + uniform × P(Y = observed))."""
        return evaluate_in_blocks(Counts._compute_block_residual, self, observed, uniform)

    def _compute_block_residual(self, observed: Array, uniform: Array | float) -> Array:
        scores = np.array(
            [self.compute_normal_score(observed - 1), self.compute_normal_score(observed)]
        )
        side = np.where(scores[0] > -scores[1], -1, 1)  # work in the nearer tail
        uniform = np.broadcast_to(uniform, side.shape)
        tails = special.log_ndtr(side * scores) + np.log([1 - uniform, uniform])
        return side * special.ndtri_exp(np.logaddexp(*tails))

    def quantile(self, score: float) -> Array:
        """Return the smallest integer count whose normal score is at least ``score``."""
        lower, upper = np.full(len(self.total), -1.0), np.ceil(self.total)
        variance = self.rate * (1 - self.rate)
        beta_inflation = 1 + (self.total - 1) * self.correlation
        logit_inflation = self.total * variance * self.logit_variance
        sd = np.sqrt(self.total * variance * (beta_inflation + logit_inflation))
        trial, active = self.total * self.rate + score * sd, np.arange(len(self.total))
        for step in range(200):
            active = active[upper[active] - lower[active] > 1]
            if not len(active):
                break
            guess = trial[active] if step < 8 else (lower[active] + upper[active]) / 2
            guess = np.clip(np.rint(guess), lower[active] + 1, upper[active] - 1)
            counts = Counts(*(array[active] for array in vars(self).values()))
            score_error = score - counts.compute_normal_score(guess)
            lower[active] = np.where(score_error > 0, guess, lower[active])
            upper[active] = np.where(score_error > 0, upper[active], guess)
            # The standard deviation of a count grows roughly as its square root.
            tail_count = np.minimum(guess, counts.total - guess)
            sd_ratio = np.sqrt((tail_count + 1) / (counts.total * variance[active] + 1))
            trial[active] = guess + score_error * sd[active] * sd_ratio
        return np.minimum(upper, self.total)


def _approximate_trigamma(x: Array) -> Array:
    """Return ψ₁(x) to 1e-5, by two steps of the recurrence and then the asymptotic series."""
    inverse = 1 / (x + 2)
    square = inverse * inverse
    series = inverse * (1 + inverse / 2 + square * (1 / 6 - square * (1 / 30 - square / 42)))
    return 1 / x**2 + 1 / (x + 1) ** 2 + series


def _compute_log_gamma_ratio(shape: Array, change: Array) -> Array:
    """Return log Γ(shape + change) − log Γ(shape), by Stirling's series where they would cancel."""
    shifted = shape + change
    stirling = (
        (shifted - 0.5) * np.log1p(change / shape)
        + change * (np.log(shape) - 1)
        + (1 / shifted - 1 / shape) / 12
    )
    small = np.minimum(shape, shifted) < 1000
    stirling[small] = special.gammaln(shifted[small]) - special.gammaln(shape[small])
    return stirling
