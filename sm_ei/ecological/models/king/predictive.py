"""The distribution of T given X and the covariates, before T is seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sm_ei.ecological.models.king.parameters import build_unit_distributions
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator, map_blocks, split_into_blocks

# A mean rate costs 20 times as much as a drawn one, so means are exact only for these many units
# and draws, and interpolated elsewhere.
_ANCHOR_UNITS, _EXACT_DRAWS = 24, 64


def compute_outcome_moments(
    working: Array, x: Array, covariates: Array, group: Array
) -> tuple[Array, Array, Array]:
    """Return each unit's mean and standard deviation of T, and its log R, at one vector."""
    shares = np.array([x, 1 - x])

    def evaluate_block(units: slice) -> Array:
        rows = covariates[units] if len(group) else covariates[:1]
        square = build_unit_distributions(working[None], rows, group)
        weights = shares[:, units]
        variance = (weights * (square.truncated_covariance * weights).sum(axis=1)).sum(axis=0)
        mean = (square.truncated_mean * weights).sum(axis=0)
        sd = np.sqrt(np.maximum(variance, 1e-24))
        return np.array(np.broadcast_arrays(mean, sd, square.log_mass))

    blocks = map_blocks(evaluate_block, split_into_blocks(len(x), 16))
    mean, sd, log_mass = np.hstack([np.empty((3, 0)), *blocks])
    return np.clip(mean, 0, 1), sd, log_mass


@dataclass(frozen=True)
class Predictive:
    """Posterior predictive draws, for blocks of units."""

    working: Array
    x: Array
    covariates: Array
    group: Array
    seed: int

    def compute_mean_shares(self) -> Array:
        return compute_outcome_moments(self.working[0], self.x, self.covariates, self.group)[0]

    def compute_expected_table(self, people: Array) -> Array:
        first = np.einsum("ug,gum->gm", people, self._compute_means(self.covariates))
        return np.stack([first, people.sum(axis=0)[:, None] - first], axis=1)

    def draw(self, units: slice | Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return E[T] and a draw of T, by (unit, draw)."""
        if not len(self.group):
            means, rates = self._common_rates
        elif len(self.working) > 4 * _EXACT_DRAWS and len(self.x) > 2 * _ANCHOR_UNITS:
            square = build_unit_distributions(self.working, self.covariates[units], self.group)
            means = self._interpolate_means(self.covariates[units])
            rates = self._reshape_rates(square.draw_by_rejection(rng))
        else:
            means, rates = self._draw_rates(self.covariates[units], rng)
        x = self.x[units, None]
        return x * means[0] + (1 - x) * means[1], x * rates[0] + (1 - x) * rates[1]

    @cached_property
    def _common_rates(self) -> tuple[Array, Array]:
        """Without covariates, one distribution of rates serves every unit."""
        return self._draw_rates(
            self.covariates[:1], create_generator(self.seed, Stream.PREDICTION, 0)
        )

    def _reshape_rates(self, values: Array) -> Array:
        return values.reshape(2, -1, len(self.working)).clip(0, 1)

    def _draw_rates(self, covariates: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        square = build_unit_distributions(self.working, covariates, self.group)
        return self._reshape_rates(square.truncated_mean), self._reshape_rates(square.draw(rng))

    def _compute_means(self, covariates: Array, draws: slice = slice(None)) -> Array:
        """Return the truncated means, by (group, unit, draw)."""
        square = build_unit_distributions(self.working[draws], covariates, self.group)
        return square.truncated_mean.reshape(2, len(covariates), -1)

    @cached_property
    def _interpolation_basis(self) -> tuple[Array, Array]:
        """The principal components of the anchor units' means over draws, and the projection on
        them.
        """
        typical = np.linspace(0, len(self.covariates) - 1, _ANCHOR_UNITS).astype(int)
        extremes = np.append(self.covariates.argmin(axis=0), self.covariates.argmax(axis=0))
        anchors = self.covariates[np.append(typical, extremes)]
        means = self._compute_means(anchors).reshape(-1, len(self.working))
        axes = np.linalg.svd(means - means.mean(axis=1, keepdims=True), full_matrices=False)[2]
        basis = np.vstack([np.ones(len(self.working)), axes[: _EXACT_DRAWS // 3]])
        return basis, np.linalg.pinv(basis[:, :_EXACT_DRAWS])

    def _interpolate_means(self, covariates: Array) -> Array:
        """Interpolate each unit's means from the first draws, or compute them all if that fits
        badly.
        """
        basis, projection = self._interpolation_basis
        exact = self._compute_means(covariates, slice(_EXACT_DRAWS))
        means = exact @ projection @ basis
        errors = (means[..., :_EXACT_DRAWS] - exact).std(axis=2)
        if (inaccurate := ~(errors < 0.02 * exact.std(axis=2)).all(axis=0)).any():
            means[:, inaccurate] = self._compute_means(covariates[inaccurate])
        return means.clip(0, 1)
