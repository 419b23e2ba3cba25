"""Counts on the logit scale, with normal approximations to their binomial likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.regression.unit_arrays import UnitArrays

# P(Y ≥ y) is close to the normal tail of the root deviance of y − 1/3.
_CONTINUITY = 1 / 3
_MAX_LOGIT = 25.0


@dataclass(frozen=True)
class Logits(UnitArrays):
    """Counts out of ``total``. Unless ``bounded`` they may exceed it, and the logit is a log ratio."""

    count: Array
    total: Array
    bounded: bool

    @property
    def complement(self) -> Array:
        return self.total - self.count if self.bounded else self.total

    @property
    def empirical(self) -> Array:
        return np.log((self.count + 0.5) / (self.complement + 0.5))

    def to_count(self, logit: Array) -> Array:
        """Return the expected count at ``logit``."""
        logit = np.clip(logit, -_MAX_LOGIT, _MAX_LOGIT)
        return self.total * (special.expit(logit) if self.bounded else np.exp(logit))

    def to_logit(self, expected: Array) -> Array:
        with np.errstate(divide="ignore"):
            logit = np.log(expected / (self.total - expected if self.bounded else self.total))
        return np.clip(logit, -_MAX_LOGIT, _MAX_LOGIT)

    def compute_sampling_variance(self, logit: Array) -> Array:
        """Return the binomial variance of the logit, 1 / (N p (1 − p))."""
        complement = self.to_count(-logit) if self.bounded else self.total
        return 1 / self.to_count(logit) + 1 / complement

    def compute_working_residual(
        self, logit: Array, variance: Array, averaged: bool = False
    ) -> tuple[Array, Array]:
        """Return the working residual and its variance, as in penalised quasi-likelihood.

        They match the likelihood's slope at the unit's posterior mode, under a normal prior with mean
        ``logit`` and ``variance``. If ``averaged``, they match its posterior mean slope. Otherwise a
        rare outcome's prediction is biased upwards and its variance downwards.
        """
        trials = self.count + self.complement
        residual, noise = _match_normal(self.count + 1e-2, self.complement + 1e-2, logit, variance)
        shift = residual * variance / (variance + noise)
        for _ in range(3):
            rate = special.expit(np.clip(logit + shift, -_MAX_LOGIT, _MAX_LOGIT))
            if averaged:
                posterior_variance = 1 / (1 / variance + trials * rate * (1 - rate))
                correction = (0.5 - rate) * np.minimum(posterior_variance, 2)
                rate = special.expit(special.logit(rate) + correction)
            noise = 1 / (trials * rate * (1 - rate))
            residual = shift + (self.count - trials * rate) * noise
            shift += np.clip(residual * variance / (variance + noise) - shift, -1, 1)
        return residual, noise

    def approximate_likelihood(self, logit: Array, variance: Array) -> tuple[Array, Array]:
        """Return a residual and variance whose normal likelihood is accurate in the tails too."""
        is_boundary = np.minimum(self.count, self.complement) < 0.5
        count, complement = self.count + is_boundary, self.complement + is_boundary
        residual, noise = _match_normal(count, complement, logit, variance)
        if is_boundary.any():  # the likelihood has no interior maximum
            prior = logit[is_boundary], variance[is_boundary]
            working = self[is_boundary].compute_working_residual(*prior)
            residual[is_boundary], noise[is_boundary] = working
        return residual, noise

    def approximate_tail(self, logit: Array, variance: Array, side: Array) -> tuple[Array, Array]:
        """Return a residual and variance for P(Y ≥ count) where ``side`` is 1, else P(Y ≤ count)."""
        shift = np.where(side > 0, -_CONTINUITY, 1 - _CONTINUITY)
        count = np.maximum(self.count + shift, 1e-9)
        complement = np.maximum(self.complement + (_CONTINUITY - shift) * self.bounded, 1e-9)
        residual, noise = _match_normal(count, complement, logit, variance)
        # Under heavy tails the true logit may be near the observed one, where a count close to 0 or
        # its total is less informative.
        tail_noise = _match_normal(count, complement, logit, variance + residual**2 / 100)[1]
        return residual, np.maximum(noise, tail_noise)

    def invert_tail(self, logit: Array, side: Array) -> Logits:
        """Return the counts whose tail starts at ``logit``. They may lie up to 1 outside [0, total]."""
        corrected = replace(self, total=self.total + _CONTINUITY * self.bounded)
        shift = np.where(side > 0, -_CONTINUITY, 1 - _CONTINUITY)
        return replace(self, count=corrected.to_count(logit) - shift)


def _match_normal(
    count: Array, complement: Array, logit: Array, variance: Array
) -> tuple[Array, Array]:
    """Return the normal that matches the likelihood at its maximum and at the posterior mode."""
    residual, trials = np.log(count / complement) - logit, count + complement
    minority, sign = np.minimum(count, complement), np.where(count < complement, -1, 1)
    noise = 1 / count + 1 / complement
    for _ in range(3):
        gap = sign * residual * noise / (noise + variance)
        gap = np.clip(np.where(np.abs(gap) < 1e-4, 1e-4, gap), -50, 50)
        noise = gap**2 / 2 / (trials * np.log1p(minority / trials * np.expm1(gap)) - minority * gap)
    return residual, noise
