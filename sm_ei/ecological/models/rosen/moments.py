"""The mean and covariance of a unit's outcome counts, and the moment estimates made before a fit.

Group r of size n has Dirichlet rates with mean p. With those integrated out, its counts have mean n p
and covariance w (diag p − p pᵀ), where w = n (1 + (n − 1) θ) (Brown and Payne 1986).

``people`` is by (group, unit), and ``counts`` by (outcome, unit).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sm_ei.numerics import Array, small_matrices


@dataclass(frozen=True)
class Moments:
    """The moments of a block of units under many working vectors. Arrays end in (unit, vector).

    The covariance is a sum of terms weight × (diag a − a aᵀ / Σa), two for each group: the
    multinomial's, where a is its rates, and the Dirichlet's, where a is those times ``clustering``.
    """

    people: Array
    rates: Array  # (group, outcome, unit or 1, vector)
    theta: Array  # (group, vector)
    clustering: Array  # by outcome

    @cached_property
    def mean(self) -> Array:
        return _sum_over_groups(self.people, self.rates)

    @cached_property
    def pair_counts(self) -> Array:
        return self.people * np.maximum(self.people - 1, 0)

    @cached_property
    def term_vectors(self) -> tuple[Array, Array]:
        """Each term's a, and a / Σa."""
        vectors = np.concatenate([self.rates, self.rates * self.clustering[:, None, None]])
        return vectors, vectors / vectors.sum(axis=1, keepdims=True)

    @cached_property
    def term_weights(self) -> tuple[Array, Array]:
        """Each term's weight, as a factor by unit and a factor by vector."""
        unit_weights = np.vstack([self.people, self.pair_counts])
        return unit_weights, np.vstack([np.ones_like(self.theta), self.theta])

    @cached_property
    def total_variance(self) -> Array:
        """A variance given to each unit's fixed total, which makes the covariance invertible."""
        return self.people.sum(axis=0)[:, None] + self.pair_counts.T @ self.theta

    def compute_variance(self) -> Array:
        """Return the covariance's diagonal."""
        (vectors, shares), (unit_weights, vector_weights) = self.term_vectors, self.term_weights
        terms = vectors * (1 - shares) * vector_weights[:, None, None]
        return _sum_over_groups(unit_weights, terms)

    def solve(self, residuals: Array) -> tuple[Array, Array, Array]:
        """Return the covariance's inverse times ``residuals``, its log determinant, and its factor."""
        matrices = self._compute_covariance()
        scaled = self.mean * (np.sqrt(self.total_variance) / self.people.sum(axis=0)[:, None])
        for k in range(len(scaled)):  # only the upper triangle is read
            matrices[k, k:] += scaled[k] * scaled[k:]
        return *small_matrices.solve(matrices, residuals), matrices

    def _compute_covariance(self) -> Array:
        """Return the covariance of the outcome counts. Each row sums to 0."""
        (vectors, shares), (unit_weights, vector_weights) = self.term_vectors, self.term_weights
        size = len(self.mean)
        if vectors.shape[2] == 1:  # without covariates, all units share each term's matrix
            centring = np.eye(size)[..., None] - shares.swapaxes(1, 2)
            terms = vectors * vector_weights[:, None, None] * centring
            return unit_weights.T @ terms.transpose(1, 2, 0, 3)
        weighted = vectors * (unit_weights[..., None] * vector_weights[:, None])[:, None]
        matrices = -np.einsum("rcum,rdum->cdum", weighted, shares)
        matrices[range(size), range(size)] += weighted.sum(axis=0)
        return matrices


def _sum_over_groups(weights: Array, terms: Array) -> Array:
    """Return Σ over r of weights[r, unit] × terms[r, outcome, unit or 1, vector]."""
    if terms.shape[2] == 1:
        return weights.T @ terms[:, :, 0].swapaxes(0, 1)
    return np.einsum("ru,rcum->cum", weights, terms)


def estimate_initial_rates(people: Array, counts: Array) -> Array:
    """Return rates by (group, outcome), from EM steps that treat every person as independent."""
    shares, subsample = counts.sum(axis=1) / counts.sum(), slice(0, None, 1 + len(people.T) // 2000)
    people, counts = people[:, subsample], counts[:, subsample]
    pseudocounts = 0.003 * (people.sum(axis=1, keepdims=True) + 100) * shares
    rates = np.tile(shares, (len(people), 1))
    for _ in range(60):
        rates = rates * (people @ (counts / (rates.T @ people)).T) + pseudocounts
        rates /= rates.sum(axis=1, keepdims=True)
    return rates


def estimate_dispersion(people: Array, counts: Array, rates: Array) -> tuple[float, Array]:
    """Return one θ for all groups by the method of moments, and each outcome's ``clustering``.

    That is the outcome's fraction of the Dirichlet's extra variance: 1 unless it clearly shows under
    half. A Dirichlet makes rare outcomes cluster as much as common ones, and real write-in votes do
    not. Without this, the model would explain their evenness by giving them to the smallest group.
    """
    mean, variance = rates.T @ people, (rates * (1 - rates)).T
    multinomial, extra = variance @ people, variance @ (people * np.maximum(people - 1, 0))
    weights = 1 / (mean * people.sum(axis=0))
    scale = (weights * extra).sum(axis=1)
    thetas = (weights * ((counts - mean) ** 2 - multinomial)).sum(axis=1) / scale
    errors = np.sqrt((weights**2 * (2 * multinomial**2 + multinomial)).sum(axis=1)) / scale
    theta = max(np.average(thetas, weights=counts.sum(axis=1)), 1e-12)
    # As a ratio's upper limit goes from a quarter to a half, the fraction rises linearly to 1.
    blend = np.clip(4 * (thetas + errors) / theta - 1, 0, 1)
    return theta, np.maximum(thetas / theta, 1e-6) * (1 - blend) + blend
