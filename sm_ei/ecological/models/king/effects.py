"""Coordinates for the covariates' coefficients with a constant posterior scale.

The data fix each covariate's effects on the truncated means, e, and the prior limits α = S e, where
S = ∂μ/∂m. As σ grows so does S, and the prior takes over from the data. In e or in α the posterior
is thus a funnel, whose peak is far from its mass when the covariates are many. Given S it is nearly
normal, so e is standardised by that normal: each covariate's pair of effects by itself.
"""

from dataclasses import dataclass

import numpy as np

from sm_ei.ecological.models.king.likelihood import Lines
from sm_ei.ecological.models.king.parameters import (
    compute_determinants,
)
from sm_ei.numerics import Array


@dataclass(frozen=True)
class _PairedMatrix:
    """A matrix for each vector, whose row i is nonzero only in columns i and ``partner[i]``."""

    diagonal: Array
    off_diagonal: Array
    partner: Array

    def __call__(self, vectors: Array) -> Array:
        return self.diagonal * vectors + self.off_diagonal * vectors[..., self.partner]

    @property
    def transposed(self) -> _PairedMatrix:
        return _PairedMatrix(self.diagonal, self.off_diagonal[..., self.partner], self.partner)

    @property
    def determinants(self) -> Array:
        """The determinant of each row's 2×2 block. For an unpaired row, its diagonal squared."""
        swapped = self.diagonal[..., self.partner], self.off_diagonal[..., self.partner]
        return self.diagonal * swapped[0] - self.off_diagonal * swapped[1]

    @property
    def inverse(self) -> _PairedMatrix:
        scale = self.determinants
        diagonal = self.diagonal[..., self.partner] / scale
        return _PairedMatrix(diagonal, -self.off_diagonal / scale, self.partner)

    @property
    def root(self) -> _PairedMatrix:
        """The symmetric root of a positive definite matrix."""
        shift = np.sqrt(self.determinants)
        scale = np.sqrt(self.diagonal + self.diagonal[..., self.partner] + 2 * shift)
        diagonal = (self.diagonal + shift) / scale
        return _PairedMatrix(diagonal, self.off_diagonal / scale, self.partner)


class EffectCoordinates:
    """The map between α and its coordinates. ``variance`` approximates that of each unit's T."""

    def __init__(self, lines: Lines, variance: Array, alpha_scale: float) -> None:
        self.group, self.partner = lines.group, _find_partners(lines)
        self.paired = self.partner != np.arange(len(self.group))
        self._prior_precision = alpha_scale**-2
        # The data's part comes from a weighted regression of T.
        design = lines.design
        weighted = design.T / variance
        gram = weighted @ design
        penalty = np.diag([1, 1] + [self._prior_precision] * len(self.group))
        estimate = np.linalg.solve(gram + penalty, weighted @ (lines.t - lines.t.mean()))[2:]
        self._diagonal = np.diag(gram)[2:]
        self._off_diagonal = self.paired * gram[2 + np.arange(len(self.group)), 2 + self.partner]
        # With no truncation, the coordinates are α itself.
        diagonal = self._diagonal + self._prior_precision
        untruncated = _PairedMatrix(diagonal, self._off_diagonal, self.partner)
        self._estimate, self._weighted_estimate = estimate, untruncated(estimate)
        self._base_root = untruncated.root

    def condition_on(self, slopes: Array) -> ConditionalEffects:
        """Return the map at each S in ``slopes``, of shape (vector, 2, 2)."""
        group, partner = self.group, self.partner
        unpaired = compute_determinants(slopes)[:, None] / slopes[:, 1 - group, 1 - group]
        diagonal = np.where(self.paired, slopes[:, group, group], unpaired)
        off_diagonal = self.paired * slopes[:, group, 1 - group]
        product = diagonal * off_diagonal
        precision = _PairedMatrix(
            self._diagonal + self._prior_precision * (diagonal**2 + off_diagonal[:, partner] ** 2),
            self._off_diagonal + self._prior_precision * (product + product[:, partner]),
            partner,
        )
        posterior_root = precision.root.inverse
        shift = posterior_root(self._weighted_estimate) - self._base_root(self._estimate)
        paired_slopes = _PairedMatrix(diagonal, off_diagonal, partner)
        return ConditionalEffects(paired_slopes, posterior_root, self._base_root, shift)


@dataclass(frozen=True)
class ConditionalEffects:
    """α = slopes × posterior_root × (base_root × coordinates + shift)."""

    slopes: _PairedMatrix
    posterior_root: _PairedMatrix
    base_root: _PairedMatrix
    shift: Array

    def to_alpha(self, points: Array) -> Array:
        return self.slopes(self.posterior_root(self.base_root(points) + self.shift))

    def from_alpha(self, alpha: Array) -> Array:
        standardised = self.posterior_root.inverse(self.slopes.inverse(alpha))
        return self.base_root.inverse(standardised - self.shift)

    def transform_gradient(self, gradient: Array) -> Array:
        """Convert a gradient in α to one in the coordinates."""
        return self.base_root(self.posterior_root(self.slopes.transposed(gradient)))

    @property
    def log_jacobian(self) -> Array:
        product = self.slopes.determinants * self.posterior_root.determinants
        return np.log(product * self.base_root.determinants).sum(axis=1) / 2


def _find_partners(lines: Lines) -> Array:
    """Return for each α the index of the other group's α for the same covariate, or else its own."""
    partner = np.arange(len(lines.group))
    for b in np.flatnonzero(lines.group == 0):
        for w in np.flatnonzero(lines.group == 1):
            free = partner[b] == b and partner[w] == w
            if free and np.allclose(lines.covariates[:, b], lines.covariates[:, w], 0, 1e-12):
                partner[[b, w]] = w, b
    return partner
