"""Step 6: the posterior of the summed tables, given surveys and draws from the returns alone.

A survey's counts, over its design effect, are Poisson with a lognormal bias in each cell, and are
linearised at the posterior mean (Breslow and Clayton 1993). The draws from the returns are taken to be
a scale mixture of normals, in coordinates that keep each cell within its bounds. Each component of the
mixture then has a normal posterior, to which a draw is moved by Matheron's rule.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import getitem
from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats

from sm_ei.ecological.data.surveys import SurveyData, partition_units
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.numerics import Array

# The scales of the returns' errors, and their prior: that of Student's t with a variance of 1.
_SCALE_DF = 4
_SCALES = np.geomspace(0.35, 8, 12)
_SCALE_PRIOR = _SCALES**2 * stats.invgamma.pdf(_SCALES**2, _SCALE_DF / 2, 0, _SCALE_DF / 2 - 1)
_SCALE_PRIOR /= _SCALE_PRIOR.sum()
# A survey may be worse than stated. Each row has two multiples of its bias: the sd of each cell's log
# error, and of one that a whole group or outcome shares. The last column is their prior probability.
_SURVEY_STATES = np.array([[1, 0, 0.85], [1, 2, 0.1], [1, 7, 0.04], [4, 7, 0.01]])
_FREE_LEVEL_SD = 10
_ITERATIONS = 12
_MAX_STATE_ELEMENTS = 20_000
# A cell's coordinate is the folded cube root of its position between its bounds, in which the model's
# gamma errors are nearly normal. This table inverts it.
_POWER = 1 / 3
_POSITIONS = special.expit(np.linspace(-14, 14, 2001))
_COORDINATES = _POSITIONS**_POWER - (1 - _POSITIONS) ** _POWER


def update_draws(
    prior: AggregateDraws, covariates: Array, surveys: list[SurveyData], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return posterior draws of ``prior.counts``, and of ``covariates``, which are by (row, draw).

    ``prior`` is summed over each part of ``partition_units``. The tables meet their bounds, and nearly
    their margins.
    """
    lower, upper = prior.count_bounds.reshape(2, -1, 1)
    positions = (prior.counts.reshape(len(lower), -1) - lower) / (upper - lower + 1e-300)
    draws = np.interp(positions, _POSITIONS, _COORDINATES)
    mean = draws.mean(axis=1, keepdims=True)
    deviations = np.vstack([draws - mean, covariates - covariates.mean(axis=1, keepdims=True)])
    cells = slice(len(draws))
    covariance = deviations @ deviations[cells].T / prior.size

    observations = _Observations.from_surveys(surveys, prior.shape[0])
    model = observations.linearise(mean[:, 0], covariance[cells], lower[:, 0], upper[:, 0])
    # A draw keeps the rank of its scale, so a survey that says nothing changes no draw.
    ranks = _rank_scales(deviations[cells], prior, rng)
    old_scales, scales = (
        np.searchsorted(np.cumsum(weights)[:-1], ranks)
        for weights in (_SCALE_PRIOR, model.probabilities.sum(axis=1))
    )
    ratios = _SCALES[scales] / _SCALES[old_scales]
    weights = model.draw_weights(scales, ratios * deviations[cells], rng)
    changes = (ratios - 1) * deviations + covariance @ model.jacobian.T @ weights
    counts = lower + (upper - lower) * np.interp(draws + changes[cells], _COORDINATES, _POSITIONS)
    return counts.reshape(prior.counts.shape), covariates + changes[len(draws) :]


def _rank_scales(deviations: Array, prior: AggregateDraws, rng: np.random.Generator) -> Array:
    """Draw each draw's scale given its Mahalanobis distance, and return its rank as a probability."""
    part_count, group_count, outcome_count, size = prior.counts.shape
    standardised = deviations / (deviations.std(axis=1, keepdims=True) + 1e-9)
    variances, axes = np.linalg.eigh(standardised @ standardised.T / size)
    rank = min(part_count * (group_count - 1) * (outcome_count - 1), (variances > 1e-6).sum())
    scores = axes.T[len(axes) - rank :] @ standardised
    distances = (scores**2 / variances[len(axes) - rank :, None]).sum(axis=0)
    scales = (_SCALE_DF - 2 + distances) / rng.chisquare(_SCALE_DF + rank, size)
    return (stats.rankdata(scales) - 0.5) / size


class _Observations(NamedTuple):
    """The cells of all the surveys, in one vector."""

    counts: Array  # over the design effect
    design: Array  # (survey cell, table cell): the cells that each one sums
    levels: Array  # (survey cell, level): the cells that share an unknown sampling fraction
    covariances: Array  # of the log errors beyond sampling, by (state, survey cell, survey cell)
    state_prior: Array

    @classmethod
    def from_surveys(cls, surveys: list[SurveyData], group_count: int) -> _Observations:
        parts, levels, covariances = partition_units(surveys), [], []
        for survey in surveys:
            rows, columns = (index.ravel() for index in np.indices(survey.counts.shape))
            # With every outcome, a group's number of respondents says nothing, and may be an oversample.
            level = np.eye(len(survey.counts))[rows if survey.is_complete else 0 * rows]
            shared = np.equal.outer(rows, rows) * 1.0 + np.equal.outer(columns, columns)
            biases = np.tensordot(_SURVEY_STATES[:, :2] ** 2, [np.eye(len(rows)), shared], 1)
            covariances.append(survey.bias**2 * biases + _FREE_LEVEL_SD**2 * level @ level.T)
            levels.append(level)
        # Each survey has its own state, so that a bad poll does not discount a good voter file. With
        # too many combinations, they share one.
        indices, probabilities = range(len(_SURVEY_STATES)), _SURVEY_STATES[:, 2]
        states = [(index,) * len(surveys) for index in indices]
        if len(indices) ** (len(surveys) - 1) * sum(map(len, levels)) ** 2 <= _MAX_STATE_ELEMENTS:
            states = list(product(indices, repeat=len(surveys)))
            probabilities = probabilities[np.array(states)].prod(axis=1)
        return cls(
            np.concatenate([survey.counts.ravel() / survey.design_effect for survey in surveys]),
            np.vstack([survey.build_design(parts, group_count) for survey in surveys]),
            linalg.block_diag(*levels),
            np.array(
                [
                    linalg.block_diag(*map(getitem, covariances, state, strict=True))
                    for state in states
                ]
            ),
            probabilities,
        )

    def linearise(self, mean: Array, covariance: Array, lower: Array, upper: Array) -> _LinearModel:
        """Return the model that is linearised at its own posterior mean, given the coordinates' prior."""
        position, expected = np.interp(mean, _COORDINATES, _POSITIONS), self.counts + 0.5
        level_projection = self.levels @ np.linalg.pinv(self.levels)
        for _ in range(_ITERATIONS):
            position = position.clip(1e-4, 1 - 1e-4)
            sums = self.design @ (lower + (upper - lower) * position) + 1e-9 * upper.sum()
            slopes = (
                (upper - lower)
                / _POWER
                / (position ** (_POWER - 1) + (1 - position) ** (_POWER - 1))
            )
            jacobian = self.design * slopes / sums[:, None]
            relative_errors = self.counts / expected - 1
            residuals = np.log(expected / sums) + relative_errors
            residuals += jacobian @ (np.interp(position, _POSITIONS, _COORDINATES) - mean)
            noise = self.covariances + np.diag(1 / expected)
            model = _LinearModel(
                jacobian,
                covariance,
                noise,
                self.state_prior,
                residuals - level_projection @ residuals,
            )

            # Both steps are damped, since the log of a small cell is far from linear.
            solutions = (model.probabilities[..., None] * model.solutions).sum(axis=1)
            target = mean + covariance @ jacobian.T @ (_SCALES**2 @ solutions)
            step = special.logit(np.interp(target, _COORDINATES, _POSITIONS)) - special.logit(
                position
            )
            position = special.expit(special.logit(position) + 0.6 * np.tanh(step))
            expected = expected * np.exp(
                np.tanh(relative_errors - solutions.sum(axis=0) / expected)
            )
        return model


@dataclass(frozen=True)
class _LinearModel:
    """``residuals`` = ``jacobian`` × the coordinates' deviations + noise, as a mixture of normals.

    Its components are by (scale of the returns' errors, state of the surveys).
    """

    jacobian: Array
    prior_covariance: Array
    noise_covariances: Array  # by state
    state_prior: Array
    residuals: Array

    @cached_property
    def covariances(self) -> Array:
        signal = self.jacobian @ self.prior_covariance @ self.jacobian.T
        return _SCALES[:, None, None, None] ** 2 * signal + self.noise_covariances

    @cached_property
    def solutions(self) -> Array:
        return np.linalg.solve(self.covariances, self.residuals)

    @cached_property
    def probabilities(self) -> Array:
        deviances = np.linalg.slogdet(self.covariances)[1] + self.solutions @ self.residuals
        return special.softmax(np.log(np.outer(_SCALE_PRIOR, self.state_prior)) - deviances / 2)

    def draw_weights(self, scales: Array, deviations: Array, rng: np.random.Generator) -> Array:
        """Return, by (survey cell, draw), the vectors that the prior covariance turns into each update.

        ``scales`` are the draws' indices in ``_SCALES``, and ``deviations`` are drawn at those scales.
        """
        cumulative = self.probabilities.cumsum(axis=1)[scales]
        states = (cumulative < rng.random((len(scales), 1)) * cumulative[:, -1:]).sum(axis=1)
        weights = self.residuals[:, None] - self.jacobian @ deviations
        normals, factors = (
            rng.standard_normal(weights.shape),
            np.linalg.cholesky(self.noise_covariances),
        )
        for scale, state in set(zip(scales, states, strict=True)):
            mask = (scales == scale) & (states == state)
            gaps = weights[:, mask] - factors[state] @ normals[:, mask]
            weights[:, mask] = _SCALES[scale] ** 2 * np.linalg.solve(
                self.covariances[scale, state], gaps
            )
        return weights
