"""The predictive distribution of an overdispersed binomial fit, in-sample and leave-one-out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array, normal
from sm_ei.numerics.blocks import evaluate_in_blocks
from sm_ei.numerics.counts import Counts
from sm_ei.regression import intervals
from sm_ei.regression.binomial.estimation import (
    BinomialFit,
    compute_inflation,
    fit_binomial,
    to_rate,
)
from sm_ei.regression.outliers.deletion import Deletion

_MAX_REFITS = 12


@dataclass(frozen=True)
class BinomialPredictive:
    """Each unit's logit with its variance, and the ``inflation`` of its binomial variance."""

    kind: str
    total: Array
    logit: Array
    logit_variance: Array
    inflation: Array
    df: float
    logit_df: float = np.inf

    @classmethod
    def from_fit(
        cls, fit: BinomialFit, matrix: Array, total: Array, covariance: Array | None = None
    ) -> BinomialPredictive:
        covariance = fit.covariance if covariance is None else covariance
        variance = intervals.compute_prediction_variance(matrix, covariance)
        inflation = compute_inflation(fit.kind, fit.dispersion, total)
        df = 1e9 if fit.kind == "none" else fit.df
        return cls(fit.kind, total, matrix @ fit.params, variance, inflation, df)

    @property
    def expected(self) -> Array:
        return self.total * to_rate(self.logit)

    @cached_property
    def counts(self) -> Counts:
        """A beta-binomial with the model's variance, or a binomial if that is less."""
        correlation = (self.inflation - 1) / np.maximum(self.total - 1, 1e-9)
        correlation = np.clip(correlation, 0, 1)
        return Counts(self.total, to_rate(self.logit), correlation, self.logit_variance)

    def compute_limits(self, alpha: float) -> Array:
        """Return the confidence limits of the expected count, then the prediction limits."""
        return evaluate_in_blocks(BinomialPredictive._compute_block_limits, self, alpha)

    def _compute_block_limits(self, alpha: float) -> Array:
        critical = intervals.compute_critical_value(self.logit_df, alpha)
        half_width = critical * np.sqrt(self.logit_variance)
        mean = self.total * special.expit([self.logit - half_width, self.logit + half_width])
        if self.kind in ("pearson", "deviance"):
            # Both errors scale with the estimated φ, so Student's quantile replaces the normal's.
            lower, upper = map(self._solve_smith_quantile, (-critical, critical))
        else:
            critical = intervals.compute_critical_value(self.df, alpha)
            lower, upper = map(self.counts.quantile, (-critical, critical))
        return np.vstack([mean, *intervals.widen_count_interval(lower, upper, self.total)]).T

    def _solve_smith_quantile(self, score: float) -> Array:
        """Return the Φ(score) quantile of a normal count whose rate is logit-normal (Smith 2002)."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
        weights = weights / weights.sum()
        # Integrate over whichever of the two errors is the smaller, so that few nodes are enough.
        rate, logit_sd = to_rate(self.logit), np.sqrt(self.logit_variance)
        noise = np.sqrt(self.inflation / self.total)
        integrate_rate = logit_sd * np.sqrt(rate * (1 - rate)) < noise
        rates = to_rate(self.logit + nodes[:, None] * logit_sd)
        rate_sd, shift = noise * np.sqrt(rates * (1 - rates)), nodes[:, None] * noise

        def compute_tail(share: Array) -> Array:
            # The rate from which this share is ``nodes`` standard errors away, as in Wilson's interval.
            root = np.sqrt(share * (1 - share) + shift**2 / 4)
            true_rate = (share + shift**2 / 2 - shift * root) / (1 + shift**2)
            true_logit = special.logit(np.clip(true_rate, 1e-15, 1 - 1e-15))
            logit_scores = (true_logit - self.logit) / (logit_sd + 1e-300)
            scores = np.where(integrate_rate, (share - rates) / rate_sd, logit_scores)
            return weights @ np.exp(normal.log_cdf(np.clip(-np.sign(score) * scores, -37, 9)))

        # The bracket is set on the arcsine scale, where a count has constant variance.
        score_bounds = np.array([[-1], [1]]) * (abs(score) + 1)
        angles = np.arcsin(np.sqrt(to_rate(self.logit + score_bounds * logit_sd)))
        low, high = np.sin(np.clip(angles + score_bounds * noise, 0, np.pi / 2)) ** 2
        for _ in range(20):
            middle = (low + high) / 2
            is_below = (compute_tail(middle) < special.ndtr(-abs(score))) == (score < 0)
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return self.total * (low if score < 0 else high)


def delete_units(
    full_fit: BinomialFit, keep: Array, fixed_scale: float | None, use_t: bool
) -> Deletion:
    """Predict each unit from the ``keep`` units other than itself.

    One Newton step approximates each deletion, which avoids a refit per unit. If all units are
    retained, up to ``_MAX_REFITS`` of the most influential are refitted exactly.
    """
    counts, total, matrix, kind = full_fit.counts, full_fit.total, full_fit.matrix, full_fit.kind

    def refit(mask: Array) -> BinomialFit:
        return fit_binomial(counts[mask], total[mask], matrix[mask], kind, fixed_scale, full_fit)

    fit = full_fit if keep.all() else refit(keep)
    predictive = BinomialPredictive.from_fit(fit, matrix, total)
    leverage = np.einsum("nk,nk->n", fit.basis, fit.basis)
    is_untestable = leverage > 1 - 1e-9
    residual_fraction = np.where(is_untestable, 1, 1 - leverage)
    residuals = fit.counts - fit.total * fit.rate
    logit_change = leverage / residual_fraction * residuals / (fit.weights * fit.inflation)
    terms = fit.deviance if kind == "deviance" else fit.pearson
    statistic_change = terms / fit.inflation / residual_fraction
    dispersion_ratio = np.ones(len(terms))
    if fixed_scale is None and kind != "none":
        dispersion_ratio = np.maximum(fit.df - statistic_change, 1e-3 * fit.df) / (fit.df - 1)
    if kind == "williams":
        dispersion_ratio = np.maximum(dispersion_ratio, 1 / fit.inflation)
    predictive.logit[keep] -= logit_change
    predictive.logit_variance[keep] *= dispersion_ratio / residual_fraction
    predictive.inflation[keep] *= dispersion_ratio

    if keep.all():
        influence = np.maximum(np.abs(logit_change), statistic_change / fit.df / 5)
        influence[is_untestable] = 0
        for index in np.argsort(-influence)[: min(_MAX_REFITS, (influence > 0.01).sum())]:
            unit = np.arange(len(keep)) == index
            exact = BinomialPredictive.from_fit(refit(~unit), matrix[unit], total[unit])
            predictive.logit[unit] = exact.logit
            predictive.logit_variance[unit] = exact.logit_variance
            predictive.inflation[unit] = exact.inflation

    df = predictive.df
    predictive = replace(predictive, df=df - 1, logit_df=df - 1 if use_t else np.inf)
    testable = np.ones(len(keep), bool)
    testable[keep] = ~is_untestable
    return Deletion(
        np.where(testable, predictive.expected, np.nan),
        np.where(testable, predictive.counts.residual(counts), np.nan),
        df - keep,
        lambda alpha: np.where(testable[:, None], predictive.compute_limits(alpha)[:, 2:], np.nan),
    )
