"""The full fit as results use it: its likelihood, and the moments of a unit's outcome shares."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sm_ei.ecological.models.contextual.association import LIKELIHOOD_DF, Association, Likelihood
from sm_ei.ecological.models.logit_predictive import LogitPredictive
from sm_ei.numerics import Array
from sm_ei.numerics.optimize import Maximum


@dataclass(frozen=True)
class WorkingLikelihood:
    """The log-likelihood of the working parameters, with any regions' effects held at their mode.

    ``constants``, by unit, make its sum Laplace's approximation to the integral over those effects.
    """

    likelihood: Likelihood
    offsets: Array
    constants: Array | float = 0.0

    @classmethod
    def from_association(cls, association: Association) -> WorkingLikelihood:
        density, start = association.density_and_start
        if not association.has_regions:  # the offsets are constant, so no fit is needed
            return cls(density.likelihood, density.compute_offsets(start))
        fit, regions = association.full_fit, association.regions
        log_volumes = -np.linalg.slogdet(fit.maximum.information.blocks / (2 * np.pi))[1] / 2
        constants = density.evaluate_region_prior(fit.maximum.point) + log_volumes
        return cls(density.likelihood, fit.offsets, (constants / np.bincount(regions))[regions])

    def __call__(self, working: Array) -> Array:
        return self.with_score(working)[0]

    def evaluate_terms(self, working: Array) -> Array:
        terms = [self.likelihood.evaluate_units(row, self.offsets) for row in working]
        return np.transpose(np.add(terms, self.constants))

    def with_score(self, working: Array) -> tuple[Array, Array]:
        split = self.likelihood.layout.split
        parts = (
            self.likelihood.evaluate_regions(split(row[None]), self.offsets, False)
            for row in working
        )
        values, scores, _ = zip(*parts, strict=True)
        return np.sum(values, axis=1) + np.sum(self.constants), np.sum(scores, axis=1)


@dataclass(frozen=True)
class ContextualPredictive(LogitPredictive):
    offsets: Array  # (group, outcome, region)
    regions: Array | None = None  # each unit's region index
    maximum: Maximum | None = None  # the full fit's, if there are regions
    region_noise: Array | None = None  # normal, by (region or 1, working logit, vector or 1)

    def draw_random_effects(self, rng: np.random.Generator, jointly: bool = False) -> Self:
        if self.regions is None:
            return self
        region_count, size = self.offsets.shape[2], self.layout.logit_size
        shape = (region_count, size, 1) if jointly else (1, size, len(self.working))
        return replace(self, region_noise=rng.standard_normal(shape))

    def get_offsets(self, units: slice | Array) -> Array:
        offsets = self.offsets if self.regions is None else self.offsets[..., self.regions[units]]
        return np.asarray(offsets, self.working.dtype)

    def compute_rates(self, units: slice | Array) -> Array:
        rates, noise = super().compute_rates(units), self.region_noise
        if noise is None or self.regions is None or self.maximum is None:
            return rates
        # A region's units determine its logits, so its effect offsets an error in the common ones.
        matrix, size = self.maximum.information, self.layout.size
        regions, inverse = np.unique(self.regions[units], return_inverse=True)
        errors = matrix.slopes[regions] @ (self.working[:, :size] - self.maximum.point[:size]).T
        noise = noise if len(noise) == 1 else noise[regions]
        errors += np.linalg.cholesky(matrix.inverses[regions]) @ noise
        logits = np.stack([self.layout.to_logits(region) for region in errors], axis=2)
        rates = rates * np.exp(logits[:, self.layout.outcome_ranks])[:, :, inverse]
        return rates / rates.sum(axis=1, keepdims=True)

    def compute_moments(self, units: slice | Array = slice(None)) -> tuple[Array, Array]:
        """Return Σ x_r p_r and the variance of the t, in the notation of ``association``."""
        rates, total = self.compute_rates(units), self.people[:, units].sum(axis=0)
        x, log_sd = self.people[:, units] / total, self.layout.split(self.working).dispersions
        variances = np.exp(2 * log_sd)[self.layout.outcome_ranks]
        if rates.shape[2] == 1:
            mean = np.tensordot(x, rates[:, :, 0], (0, 0))
            j = np.tensordot(x, -(rates[:, :, None] * rates[:, None])[:, :, :, 0], (0, 0))
        else:
            cells = rates * x[:, None, :, None]
            mean = cells.sum(axis=0).swapaxes(0, 1)
            j = -np.einsum("rcum,rdum->ucdm", cells, rates)
        diagonal = range(len(variances))
        j[:, diagonal, diagonal] += mean
        scale = j[:, diagonal, diagonal] / total[:, None, None]
        scale += np.einsum("ucdm,ucdm,dm->ucm", j, j, variances)
        return mean, scale * (LIKELIHOOD_DF / (LIKELIHOOD_DF - 2))
