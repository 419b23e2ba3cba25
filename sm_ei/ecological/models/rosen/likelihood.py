"""The likelihood of the outcome counts, from their ``moments`` or from the ``saddlepoint``.

The first is several times as fast. A normal likelihood with those moments is inaccurate for rare
outcomes, where it treats the variance as information. So each residual is replaced by its signed root
deviance, and the determinant is taken at the observed counts (Nelder and Pregibon 1987). For large
counts that is the normal likelihood, and for one group with θ = 0 it is the multinomial's, up to
Stirling's approximation.
"""

import copy
from typing import Self

import numpy as np
from scipy import special

from sm_ei.ecological.models.logits import LogitLayout, LogitParameters
from sm_ei.ecological.models.rosen.moments import (
    Moments,
    estimate_dispersion,
    estimate_initial_rates,
)
from sm_ei.ecological.models.rosen.prior import to_working_gradient
from sm_ei.ecological.models.rosen.saddlepoint import (
    Saddlepoint,
    compute_log_constants,
    pad_margins,
)
from sm_ei.numerics import Array, small_matrices
from sm_ei.numerics.blocks import map_blocks, split_into_blocks

_BLOCK_ELEMENTS = 2**18


class _QuasiLikelihood:
    """A block's log density by (unit, vector), with the intermediate values that its score needs."""

    def __init__(self, moments: Moments, counts: Array) -> None:
        mean = moments.mean
        relative = np.maximum(counts[..., None] / mean, 1e-15) - 1
        relative[np.abs(relative) < 1e-8] = 1e-8  # the root's derivative is 0/0 at 0
        deviance = 2 * np.maximum((1 + relative) * np.log1p(relative) - relative, 1e-19)
        self.relative_residuals = relative
        self.root_deviances = np.copysign(np.sqrt(deviance), relative)  # over the root of the mean
        residuals = self.root_deviances * mean
        self.weighted_residuals, log_det, self.covariance_factor = moments.solve(residuals)
        log_scale = np.log(mean.prod(axis=0) * moments.total_variance) - log_det
        distance = np.einsum("cum,cum->um", self.weighted_residuals, residuals)
        self.log_density = (log_scale - distance) / 2


class Likelihood:
    """The log-likelihood of batches of working vectors.

    ``people`` is by (group, unit), ``counts`` by (outcome, unit) and ``covariates`` by (unit, column),
    all in sorted order.
    """

    def __init__(
        self, layout: LogitLayout, people: Array, counts: Array, covariates: Array
    ) -> None:
        self.layout, self.people, self.counts, self.covariates = layout, people, counts, covariates
        self.initial_rates = rates = estimate_initial_rates(people, counts)
        self.initial_theta, self.clustering = estimate_dispersion(people, counts, rates)
        self.weights, self.unit_constants = np.ones(len(covariates)), self._compute_constants()
        self.constant = float(self.unit_constants.sum())

    def __len__(self) -> int:
        return len(self.covariates)

    def __call__(self, working: Array) -> Array:
        """Return the log-likelihood of each vector."""
        batches = split_into_blocks(len(working), 1, 256)
        return np.concatenate([self._sum_units(working[batch]) for batch in batches])

    def evaluate_terms(self, working: Array) -> Array:
        """Return the unweighted terms by (unit, vector)."""
        parameters, blocks = self.layout.split(working), self._split_units(len(working))
        terms = np.concatenate([self._evaluate_block(parameters, units) for units in blocks])
        return terms + self.unit_constants[:, None]

    def with_score(self, working: Array) -> tuple[Array, Array]:
        parameters, blocks = self.layout.split(working), self._split_units(len(working))
        sums = map_blocks(lambda units: self._score_block(parameters, units), blocks)
        total = sum(sums, next(sums))
        return total[:, 0] + self.constant, total[:, 1:]

    def take(self, units: Array | slice, weights: Array | None = None) -> Self:
        """Return the likelihood of ``units`` with any ``weights``, and the clustering of all the units."""
        part = copy.copy(self)
        part.people, part.counts = self.people[:, units].copy(), self.counts[:, units].copy()
        part.covariates, part.unit_constants = self.covariates[units], self.unit_constants[units]
        part.weights = self.weights[units] if weights is None else weights
        part.constant = float(part.weights @ part.unit_constants)
        return part

    def compute_moments(self, parameters: LogitParameters, units: slice) -> Moments:
        rates = self.layout.compute_rates(parameters, self.covariates[units])
        theta = special.expit(parameters.dispersions)
        return Moments(self.people[:, units], rates, theta, self.clustering)

    def _split_units(self, vector_count: int) -> list[slice]:
        unit_elements = vector_count * self.layout.shape[1] * max(self.layout.shape)
        return split_into_blocks(len(self), unit_elements, _BLOCK_ELEMENTS)

    def _sum_units(self, working: Array) -> Array:
        parameters, blocks = self.layout.split(working), self._split_units(len(working))
        sums = map_blocks(
            lambda units: self.weights[units] @ self._evaluate_block(parameters, units), blocks
        )
        return sum(sums, np.full(len(working), self.constant))

    def _compute_constants(self) -> Array:
        """Return Stirling's factors, with 1/6 added so that they hold at 0."""
        return -(np.log(2 * np.pi * (self.counts + 1 / 6)).sum(axis=0) - np.log(2 * np.pi)) / 2

    def _evaluate_block(self, parameters: LogitParameters, units: slice) -> Array:
        """Return the log density by (unit, vector), without the ``unit_constants``."""
        moments = self.compute_moments(parameters, units)
        return _QuasiLikelihood(moments, self.counts[:, units]).log_density

    def _score_block(self, parameters: LogitParameters, units: slice) -> Array:
        """Return a row for each vector: the block's log density, and then its gradient."""
        moments = self.compute_moments(parameters, units)
        block = _QuasiLikelihood(moments, self.counts[:, units])
        people, rates, mean, theta = moments.people, moments.rates, moments.mean, moments.theta
        weighted, root = block.weighted_residuals, block.root_deviances
        total, slope_groups = people.sum(axis=0)[:, None], self.layout.slope_groups

        # Reverse-mode differentiation: d_name is the derivative in name, but d_covariance is twice it.
        d_covariance = small_matrices.invert(block.covariance_factor)
        np.subtract(weighted[:, None] * weighted, d_covariance, out=d_covariance)
        along_mean = np.einsum("cdum,dum->cum", d_covariance, mean) / total**2
        d_mean = 0.5 / mean + moments.total_variance * along_mean
        d_mean -= weighted * (root / 2 - block.relative_residuals / root)
        d_total = (1 / moments.total_variance + np.einsum("cum,cum->um", along_mean, mean)) / 2
        for derivative in (d_covariance, d_mean, d_total):
            derivative *= self.weights[units, None]

        vectors, shares = moments.term_vectors
        unit_weights, vector_weights = moments.term_weights
        indices, n_groups = range(len(mean)), len(people)
        if rates.shape[2] == 1:  # without covariates, sum over the units first
            summed = (unit_weights @ d_covariance).transpose(2, 0, 1, 3)
            diagonal = summed[:, indices, indices][:, :, None]
            crossed = np.einsum("rcdm,rdum->rcum", summed, shares)
            d_rates = (people @ d_mean).swapaxes(0, 1)[:, :, None]
        else:
            weights = unit_weights[:, None, :, None]
            diagonal = d_covariance[indices, indices] * weights
            crossed = np.einsum("cdum,rdum->rcum", d_covariance, shares) * weights
            d_rates = people[:, None, :, None] * d_mean
        d_vectors = (diagonal + (shares * crossed).sum(axis=1, keepdims=True)) / 2 - crossed
        d_theta = (vectors * d_vectors)[n_groups:].sum(axis=(1, 2)) + moments.pair_counts @ d_total
        d_vectors *= vector_weights[:, None, None]
        d_rates += d_vectors[:n_groups] + d_vectors[n_groups:] * self.clustering[:, None, None]
        d_logits = rates * (d_rates - (rates * d_rates).sum(axis=1, keepdims=True))
        d_slopes = np.einsum("uk,kcum->kcm", self.covariates[units], d_logits[slope_groups])
        gradient = self.layout.join(d_logits.sum(axis=2), d_theta * theta * (1 - theta), d_slopes)
        return np.column_stack([self.weights[units] @ block.log_density, gradient])


class SaddlepointLikelihood(Likelihood):
    """For a prior that favours skewed Dirichlets. It has no covariates, and all outcomes cluster alike."""

    def __init__(
        self, layout: LogitLayout, people: Array, counts: Array, covariates: Array
    ) -> None:
        super().__init__(layout, people, counts, covariates)
        self.clustering = np.ones(len(counts))

    def _compute_constants(self) -> Array:
        return compute_log_constants(*pad_margins(self.people, self.counts))

    def find_saddlepoints(self, parameters: LogitParameters, units: slice) -> Saddlepoint:
        """Solve for each unit and then each vector, starting from the median vector's solution."""
        logits, logit_theta, _ = parameters
        shapes = special.softmax(logits, axis=1) * np.exp(-logit_theta)[:, None]
        margins = pad_margins(self.people[:, units], self.counts[:, units])
        unit_count, vector_count = margins[0].shape[1], shapes.shape[2]
        start = Saddlepoint.find(
            np.tile(np.nanmedian(shapes, axis=2, keepdims=True), unit_count), *margins
        )
        if vector_count == 1:
            return start
        people, counts, tilts = (
            np.repeat(part, vector_count, axis=-1) for part in (*margins, start.tilts)
        )
        return Saddlepoint.find(np.tile(shapes, unit_count), people, counts, tilts, tolerance=1e-4)

    def _evaluate_block(self, parameters: LogitParameters, units: slice) -> Array:
        point = self.find_saddlepoints(parameters, units)
        return point.log_density.reshape(-1, parameters.logits.shape[2])

    def _score_block(self, parameters: LogitParameters, units: slice) -> Array:
        point = self.find_saddlepoints(parameters, units)
        rates, vector_count = special.softmax(parameters.logits, axis=1), parameters.logits.shape[2]
        weights = self.weights[units]
        d_log_shapes = weights @ point.gradient.reshape(*self.layout.shape, -1, vector_count)
        gradient = to_working_gradient(self.layout, d_log_shapes, rates)
        return np.column_stack([weights @ point.log_density.reshape(-1, vector_count), gradient])
