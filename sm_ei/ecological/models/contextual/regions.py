"""The regions' random effects on the logits: their variance components and their estimation error."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ei.ecological.models.logits import LogitLayout
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import to_gamma_factors
from sm_ei.numerics.optimize import BlockArrow, Maximum

# The scale of the half-normal priors on the two standard deviations.
_PRIOR_SCALE = 0.5
_UPDATE_ITERATIONS = 8


@dataclass(frozen=True)
class RegionVarianceComponents:
    """Standard deviations between regions: of the groups' mean logits, and of their differences."""

    layout: LogitLayout
    level_sd: float = 0.3
    association_sd: float = 0.2

    @property
    def sds(self) -> Array:
        return np.array([self.level_sd, self.association_sd])

    @property
    def precision(self) -> Array:
        """The prior precision of one region's effects."""
        return np.tensordot(1 / self._variances, self._projections, 1)

    @property
    def _variances(self) -> Array:
        """The effects' variance within each of the two ``_projections``."""
        return self.sds**2 * [self.layout.shape[0], 1]

    @property
    def _projections(self) -> Array:
        """The projections of a region's effects onto the groups' mean and onto its complement."""
        n_groups, n_outcomes = self.layout.shape
        mean = np.kron(np.full((n_groups, n_groups), 1 / n_groups), np.eye(n_outcomes - 1))
        return np.array([mean, np.eye(len(mean)) - mean])

    def update(self, maximum: Maximum) -> RegionVarianceComponents:
        """Return the most probable components under the quadratic approximation at ``maximum``.

        The effects are integrated out, by the iteration of Fellner (1986) and Schall (1991).
        """
        matrix, components, projections = maximum.information, self, self._projections
        start = matrix.split(maximum.point)[1]
        ranks = np.trace(projections, axis1=1, axis2=2)
        scales = RegionVarianceComponents(self.layout, _PRIOR_SCALE, _PRIOR_SCALE)._variances
        for _ in range(_UPDATE_ITERATIONS):
            change = components.precision - self.precision
            information = BlockArrow(matrix.corner, matrix.edges, matrix.blocks + change)
            gradient = maximum.gradient - np.append(np.zeros(len(matrix.corner)), start @ change)
            effects = start + information.split(information.solve(gradient))[1]
            squares = np.tensordot(projections, effects.T @ effects)
            posterior_variances = np.tensordot(projections, information.compute_mean_covariance())
            # With the prior, each variance v solves v² / scale² + df × v = squares.
            df = len(start) * (ranks - posterior_variances / components._variances) - 1
            variances = (np.sqrt(df**2 + 4 * squares / scales) - df) * scales / 2
            variances = np.maximum(variances / [self.layout.shape[0], 1], 1e-6)
            components = RegionVarianceComponents(self.layout, *np.sqrt(variances).tolist())
        return components

    def compute_log_mass(self, effects: Array) -> float:
        """Return what integrating over the two log standard deviations adds to a marginal likelihood."""
        ratios = self.sds**2 / _PRIOR_SCALE**2
        squares = np.tensordot(self._projections, effects.T @ effects) / self._variances
        return float((np.log(2 * ratios / (squares + ratios)) - ratios).sum() / 2)


@dataclass(frozen=True)
class RegionErrors:
    """The estimation error in each region's log odds ratios, as a linear function of normal variates.

    The variates are the errors of the common parameters, and then the region's standard normals.
    """

    loadings: Array  # (region, group, outcome, variate), over the sds
    sds: Array  # (region, group, outcome, 1)

    @classmethod
    def from_information(
        cls, layout: LogitLayout, matrix: BlockArrow, logits: Array, people: Array
    ) -> RegionErrors:
        """``logits`` are by (group, outcome, region), and ``people`` by (group, region)."""
        common = np.eye(*matrix.slopes.shape[1:]) + matrix.slopes
        loadings = np.concatenate([common, np.linalg.cholesky(matrix.inverses)], axis=2)
        shape = len(loadings), layout.shape[0], -1, loadings.shape[2]
        loadings = layout.contrasts.T @ loadings.reshape(shape)
        # Raking cancels a factor on a whole row or column, so both are centred.
        loadings -= special.softmax(logits, axis=1).transpose(2, 0, 1)[:, :, None] @ loadings
        loadings -= np.einsum("rj,jrcn->jcn", people / people.sum(axis=0), loadings)[:, None]
        common, local = np.split(loadings, [layout.size], axis=3)
        variances = (common @ np.linalg.inv(matrix.marginal) * common).sum(3) + (local**2).sum(3)
        sds = np.sqrt(variances + 1e-30)[..., None]
        return cls((loadings / sds).astype(np.float32), sds.astype(np.float32))

    def compute_factors(self, regions: Array, common: Array, local: Array) -> Array:
        """Return G by (group, outcome, region, draw).

        ``common`` is by (variate, draw), and ``local`` by (region, variate, draw).
        """
        loadings = self.loadings[regions].reshape(len(regions), -1, self.loadings.shape[3])
        errors = loadings[..., : len(common)] @ common + loadings[..., len(common) :] @ local
        sds = self.sds[regions]
        return to_gamma_factors(errors.reshape(*sds.shape[:3], -1), sds).transpose(1, 2, 0, 3)
