"""Sampling a posterior with a few weighted units in place of all of them.

Within the posterior's range, the units' log-likelihoods span only a few dozen functions. So as many
units, with weights from nonnegative least squares, reproduce their sum (the empirical quadrature of
Farhat, Chapman and Avery 2015; a coreset in Campbell and Broderick 2019). Each sample is checked against
the full likelihood, and is drawn again with more units if it fails.
"""

import copy
from collections.abc import Callable
from typing import Protocol, Self

import numpy as np
from scipy import optimize

from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import normalise, resample, sample_by_size
from sm_ei.numerics.optimize import Mode
from sm_ei.sampling.importance import Sample
from sm_ei.sampling.proposal import Mixture

_UNITS_PER_PARAMETER = 6
_MAX_UNITS = 400
_CANDIDATE_COUNT, _INFLUENCE_ANCHORS = 1000, 4
# The root mean square error allowed in the log density. It shifts a mean by at most this many sds.
_MAX_ERROR, _CHECKED_DRAWS = 0.05, 32
# An anchor this far below the highest, in log density for each parameter, has half the weight.
_HALF_WEIGHT_DROP = 1.5


class Sampler(Protocol):
    def run(self, target_ess: float) -> Sample:
        """Return a sample of working parameters. A later call extends the earlier sample."""


class WeightedLikelihood(Protocol):
    constant: float

    def __len__(self) -> int: ...

    def __call__(self, working: Array, /) -> Array: ...

    def evaluate_terms(self, working: Array, /) -> Array:
        """Return the log-likelihood by (unit, vector)."""

    def take(self, units: Array | slice, weights: Array | None = None, /) -> Self:
        """Return the likelihood of ``units``, with their terms multiplied by any ``weights``."""


class Density(Protocol):
    """A log posterior density."""

    @property
    def likelihood(self) -> WeightedLikelihood: ...


class CoresetSampler[D: Density]:
    """Runs the sampler of ``create_sampler`` on a copy of ``density`` with a coreset's likelihood.

    A coreset with more than ``max_share`` of the units would save too little, so all are then used.
    """

    def __init__(
        self,
        create_sampler: Callable[[D, list[Mode], np.random.Generator], Sampler],
        density: D,
        max_share: float,
        modes: list[Mode],
        rng: np.random.Generator,
    ) -> None:
        self._create_sampler, self._density = create_sampler, density
        self._modes, self._rng = modes, rng
        self._max_size = min(max_share * len(density.likelihood), _MAX_UNITS)
        self._exact = density.likelihood
        self._size = _UNITS_PER_PARAMETER * len(modes[0].point)
        self._start_sampler(self._draw_near_modes)

    def run(self, target_ess: float) -> Sample:
        while True:
            sample = self._sampler.run(target_ess)
            if self._coreset is None:
                return sample

            def draw_from_sample(count: int, sample: Sample = sample) -> Array:
                """The square roots of the weights favour the tails, where errors are largest."""
                return sample.params[resample(normalise(sample.log_weights / 2), count, self._rng)]

            with np.errstate(all="ignore"):
                points = draw_from_sample(_CHECKED_DRAWS)
                errors = self._exact(points) - self._coreset(points)
            if np.mean(errors**2) < _MAX_ERROR**2:
                return sample
            self._size *= 2
            self._start_sampler(draw_from_sample)

    def _draw_near_modes(self, count: int) -> Array:
        shares = np.sqrt(normalise(np.array([mode.log_mass for mode in self._modes])))
        centres = np.array([mode.point for mode in self._modes])
        scales = np.array([1.5 * mode.covariance for mode in self._modes])
        return Mixture.from_weights(shares, centres, scales).draw(count, self._rng)

    def _start_sampler(self, draw_anchors: Callable[[int], Array]) -> None:
        density, self._coreset = self._density, None
        if self._size <= self._max_size:
            anchors = draw_anchors(3 * self._size // 2)
            with np.errstate(all="ignore"):
                self._coreset = _build_coreset(self._exact, anchors, self._size)
        if self._coreset is not None:
            density = copy.copy(density)
            vars(density)["likelihood"] = self._coreset
        self._sampler = self._create_sampler(density, self._modes, self._rng)


def _build_coreset[L: WeightedLikelihood](exact: L, anchors: Array, size: int) -> L | None:
    """Return up to ``size`` weighted units whose sum varies over ``anchors`` as ``exact`` does."""
    units = np.arange(len(exact))
    if len(units) > _CANDIDATE_COUNT:
        # The units whose terms vary most must be among the candidates.
        influences = np.nan_to_num(exact.evaluate_terms(anchors[:_INFLUENCE_ANCHORS]).std(axis=1))
        units = sample_by_size(influences + influences.mean() / 4, _CANDIDATE_COUNT)[0]
    terms = exact.take(units).evaluate_terms(anchors)
    values = terms.sum(axis=0) if len(units) == len(exact) else exact(anchors)
    is_finite = np.isfinite(values) & np.isfinite(terms).all(axis=0)
    if is_finite.sum() <= size:
        return None
    terms, values = terms[:, is_finite], values[is_finite]
    scales = 1 / (1 + ((values.max() - values) / (_HALF_WEIGHT_DROP * anchors.shape[1])) ** 2)
    means = (scales**2) / (scales**2).sum()
    design = (terms - (terms @ means)[:, None]) * scales
    variances, axes = np.linalg.eigh(design.T @ design)
    # Partly whitening the leading axes makes the solver accurate along the small ones.
    projection = axes[:, -size:] / variances[-size:].clip(1e-14 * variances[-1]) ** 0.25
    target = (values - values @ means) * scales
    weights = optimize.nnls((design @ projection).T, target @ projection, maxiter=100 * size)[0]
    if not weights.any():
        return None
    coreset = exact.take(units[weights > 0], weights[weights > 0])
    coreset.constant += (values - weights @ terms) @ means
    return coreset
