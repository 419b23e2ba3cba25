"""Logistic regression, with an estimated dispersion."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special
lazy from scipy import optimize

from sm_ei.numerics import Array

DISPERSION_KINDS = ("pearson", "deviance", "williams", "none")


def compute_inflation(kind: str, dispersion: float, total: Array) -> Array:
    """Return each unit's variance divided by the binomial variance."""
    if kind == "williams":
        return 1 + np.maximum(total - 1, 0) * dispersion
    return np.full(len(total), float(dispersion))


@dataclass(frozen=True)
class BinomialFit:
    """A fit: its data, its coefficients and its dispersion (φ, or Williams' ψ)."""

    counts: Array
    total: Array
    matrix: Array
    kind: str
    params: Array
    dispersion: float
    converged: bool = True

    @cached_property
    def rate(self) -> Array:
        return to_rate(self.matrix @ self.params)

    @cached_property
    def inflation(self) -> Array:
        return compute_inflation(self.kind, self.dispersion, self.total)

    @cached_property
    def weights(self) -> Array:
        """The inverse variance of each unit's empirical logit."""
        return self.total * self.rate * (1 - self.rate) / self.inflation

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        weighted = np.sqrt(self.weights)[:, None] * self.matrix
        return linalg.qr(weighted, mode="economic", check_finite=False)

    @property
    def basis(self) -> Array:
        return self._factors[0]

    @cached_property
    def covariance(self) -> Array:
        root = np.linalg.inv(self._factors[1])
        return root @ root.T

    @property
    def influence(self) -> Array:
        """Each unit's first-order contribution to the coefficients' error."""
        scores = (self.counts - self.total * self.rate) / self.inflation
        return scores[:, None] * self.matrix @ self.covariance

    @cached_property
    def pearson(self) -> Array:
        """Each unit's term of Pearson's statistic, with no dispersion."""
        expected = self.total * self.rate
        return (self.counts - expected) ** 2 / (expected * (1 - self.rate))

    @cached_property
    def deviance(self) -> Array:
        expected = self.total * self.rate
        return 2 * (
            special.rel_entr(self.counts, expected)
            + special.rel_entr(self.total - self.counts, self.total - expected)
        )

    @property
    def grows_with_size(self) -> bool:
        """Whether the scaled Pearson residuals grow with size, by Spearman's test at z > 3."""
        size_ranks = np.argsort(np.argsort(self.total))
        residual_ranks = np.argsort(np.argsort(self.pearson / self.inflation))
        root_n = np.sqrt(len(self.total))
        sizes_vary = len(np.unique(self.total)) > root_n
        return bool(sizes_vary and np.corrcoef(size_ranks, residual_ranks)[0, 1] * root_n > 3)

    @property
    def df(self) -> int:
        return len(self.counts) - len(self.params)


def to_rate(logits: Array) -> Array:
    return special.expit(np.clip(logits, -30, 30))


def fit_binomial(
    counts: Array,
    total: Array,
    matrix: Array,
    kind: str,
    fixed_dispersion: float | None = None,
    start: BinomialFit | None = None,
) -> BinomialFit:
    """Fit the coefficients, and the dispersion of that ``kind`` unless it is fixed."""
    # Orthonormal columns keep the normal equations well conditioned, whatever the covariates' units.
    basis, triangle = linalg.qr(matrix, mode="economic", check_finite=False)
    logits = special.logit((counts + 0.5) / (total + 1)) if start is None else matrix @ start.params
    # Williams' ψ changes the weights, so it alternates with the coefficients. φ does not.
    psi = 0.0
    if kind == "williams" and fixed_dispersion is not None:
        psi = fixed_dispersion
    elif kind == "williams" and start:
        psi = start.dispersion
    for _ in range(100):
        trials = total / compute_inflation("williams", psi, total)
        rotated, converged = _solve_newton(counts / total, trials, basis, logits)
        logits = basis @ rotated
        fit = BinomialFit(counts, total, matrix, kind, np.linalg.solve(triangle, rotated), 1.0)
        if kind != "williams" or fixed_dispersion is not None:
            break
        previous, psi = psi, _solve_williams(fit)
        if abs(psi - previous) <= 1e-7 * psi:
            break
    dispersion = psi if kind == "williams" else fixed_dispersion
    if dispersion is None:
        terms = fit.deviance if kind == "deviance" else fit.pearson
        dispersion = 1.0 if kind == "none" else max(float(terms.sum()) / fit.df, 1e-12)
    # Rates at 0 or 1 are harmless if the remaining units identify every coefficient.
    interior = basis[total * np.minimum(fit.rate, 1 - fit.rate) > 1e-8]
    if len(interior) < len(basis) and np.linalg.eigvalsh(interior.T @ interior)[0] < 1e-12:
        converged = False
    return replace(fit, dispersion=dispersion, converged=converged)


def _solve_newton(shares: Array, trials: Array, basis: Array, logits: Array) -> tuple[Array, bool]:
    """Return the coefficients and whether they converged. statsmodels' GLM is several times slower."""
    for _ in range(100):
        rate = to_rate(logits)
        weighted = basis.T * (trials * rate * (1 - rate))
        target = weighted @ logits + (trials * (shares - rate)) @ basis
        params = np.linalg.lstsq(weighted @ basis, target, rcond=None)[0]
        previous, logits = logits, basis @ params
        # The error after a step is about the step's square.
        if np.abs(logits - previous).max() < 1e-6:
            return params, True
    return params, False


def _solve_williams(fit: BinomialFit) -> float:
    """Return the ψ at which the weighted Pearson statistic equals its df (Williams 1982)."""

    def compute_excess(psi: float) -> float:
        return float((fit.pearson / compute_inflation("williams", psi, fit.total)).sum()) - fit.df

    if compute_excess(0) <= 0 or compute_excess(1) >= 0:
        return float(compute_excess(0) > 0 and fit.total.max() > 1)
    return optimize.brentq(compute_excess, 0, 1, xtol=1e-15, rtol=1e-10)
