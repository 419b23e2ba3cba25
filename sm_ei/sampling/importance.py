"""Adaptive importance sampling, with checks on its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import (
    compute_ess,
    estimate_pareto_shape,
    log_sum_exp,
    normalise,
    resample,
)
from sm_ei.sampling.proposal import Mixture, Proposal

# Maps points of shape (m, d) to their log density, which may be unnormalised.
type LogDensity = Callable[[Array], Array]
# Maps points, their weights and the current proposal to a better proposal.
type ProposalUpdate = Callable[[Array, Array, Proposal], Proposal]

# Efficiency is the effective sample size (ESS) divided by the number of draws.
_TARGET_EFFICIENCY, _MIN_EFFICIENCY = 0.45, 0.005
_MAX_REFITS = 15


@dataclass(frozen=True)
class Sample:
    """Weighted draws. ``target_ess`` is the effective sample size that the sampler aimed for."""

    params: Array
    log_weights: Array
    target_ess: float

    def __len__(self) -> int:
        return len(self.params)

    @cached_property
    def ess(self) -> float:
        return compute_ess(self.log_weights)

    @cached_property
    def is_heavy_tailed(self) -> bool:
        """Whether the largest weight is substantial and the Pareto shape k is above 0.7."""
        max_weight = normalise(self.log_weights).max()
        return bool(max_weight > 0.006 and estimate_pareto_shape(self.log_weights) > 0.7)

    @property
    def clusters(self) -> Array:
        """A label for each draw. Draws with different labels are nearly independent."""
        return np.arange(len(self))

    @property
    def min_resample_size(self) -> int:
        """The number of draws that a resample needs, beyond what its target ESS implies."""
        return 0

    @property
    def problems(self) -> list[str]:
        return ["a few draws carry too much of the weight"] if self.is_heavy_tailed else []

    @property
    def log_integral(self) -> float:
        return float(log_sum_exp(self.log_weights) - np.log(len(self)))

    @property
    def log_integral_error(self) -> float:
        return float(np.sqrt(max(1 / self.ess - 1 / len(self), 0)))


@dataclass
class _Round:
    """A proposal and the draws from it."""

    proposal: Proposal
    points: Array
    log_density: Array
    log_weights: Array


class ImportanceSampler:
    """Refits the proposal while that is expected to save draws, then draws until the ESS is met.

    A refit uses all earlier draws, each weighted against the mixture of all the proposals (Cornuet,
    Marin, Mira and Robert 2012). The sample has only the draws from the last proposal, because
    draws that shaped a proposal would bias the integral and thin the tails.

    ``modes`` approximates the target, and is the first proposal unless there is a ``pilot``.
    ``update`` replaces ``Proposal.fit`` as the refit, for targets of many dimensions.
    """

    def __init__(
        self,
        log_density: LogDensity,
        modes: Mixture,
        rng: np.random.Generator,
        update: ProposalUpdate | None = None,
        pilot: Mixture | None = None,
    ) -> None:
        self.log_density, self.rng, self.update = log_density, rng, update
        self._pilot_size = 100 * (1 + min(modes.centres.shape[1], 15))
        self._first_target_ess = 0.0
        self._rounds: list[_Round] = []
        # The log density of proposal i at the draws of round j, by (i, j, size of round j).
        self._cross_densities: dict[tuple[int, int, int], Array] = {}
        proposal = replace(Proposal.from_modes(modes), core=pilot or modes)
        self._start_round(proposal, self._pilot_size)

    @property
    def proposal(self) -> Proposal:
        return self._rounds[-1].proposal

    def run(self, target_ess: float, max_draws: float = np.inf) -> Sample:
        """Return a sample with ``target_ess`` and no heavy tail, or the last one within the limits."""
        self._first_target_ess = self._first_target_ess or target_ess
        while True:
            sample = Sample(self._rounds[-1].points, self._rounds[-1].log_weights, target_ess)
            too_narrow = self._is_too_narrow(sample)
            if sample.ess >= target_ess and not (sample.is_heavy_tailed or too_narrow):
                return sample
            extra_draws = (target_ess - sample.ess) * len(sample) / max(sample.ess, 1)
            if sample.is_heavy_tailed:
                extra_draws = max(extra_draws, len(sample) / 2)
            refit = too_narrow or self._should_refit(extra_draws, target_ess)
            draw_count = sum(len(round_.points) for round_ in self._rounds)
            if draw_count + (target_ess if refit else extra_draws) > max_draws:
                return sample
            if refit:
                self._start_round(self._refit(), int(min(1.5 * draw_count, target_ess / 0.6)))
            elif len(sample) * _MIN_EFFICIENCY > self._first_target_ess:
                return sample
            else:
                self._extend_round(int(np.clip(1.1 * extra_draws, 100, 2 * len(sample))))

    def resample_points(self, count: int) -> Array:
        """Resample ``count`` mostly distinct points from all the rounds."""
        points, _, log_weights = self._pool_rounds()
        return points[resample(_flatten_weights(log_weights, count), count, self.rng)]

    def _is_too_narrow(self, sample: Sample) -> bool:
        """Return whether an inefficient sample is wider than the draws that shaped its proposal.

        That suggests mass beyond the draws, even if the ESS is met. Without this check, a standard
        error was halved in 1 of 29 real fits with a covariate, at one seed each.
        """
        can_refit = not self.update and 1 < len(self._rounds) <= _MAX_REFITS
        if not can_refit or sample.ess > _TARGET_EFFICIENCY * len(sample):
            return False
        transport = self.proposal.transport
        variance = normalise(sample.log_weights) @ (sample.params - transport.centre) ** 2
        return bool((np.sqrt(variance) > 1.15 * transport.scale).any())

    def _should_refit(self, extra_draws: float, target_ess: float) -> bool:
        """Return whether a new proposal is expected to need fewer than ``extra_draws`` in all."""
        refit_count = len(self._rounds) - 1
        # Less is expected of each successive refit, and less in many dimensions.
        decay = 0.7 ** (refit_count + 1) if self.update else 0.8**refit_count
        return refit_count < _MAX_REFITS and extra_draws > target_ess / (_TARGET_EFFICIENCY * decay)

    def _refit(self) -> Proposal:
        points, log_density, log_weights = self._pool_rounds()
        weights = _flatten_weights(log_weights, self._pilot_size / 6)
        if self.update:
            return self.update(points, weights, self.proposal)
        return Proposal.fit(points, weights, self.proposal.modes, (log_density, log_weights))

    def _start_round(self, proposal: Proposal, count: int) -> None:
        points = np.empty((0, proposal.modes.centres.shape[1]))
        self._rounds.append(_Round(proposal, points, np.empty(0), np.empty(0)))
        self._extend_round(count)

    def _extend_round(self, count: int) -> None:
        current, points = self._rounds[-1], self.proposal.draw(count, self.rng)
        log_density = self.log_density(points)
        log_weights = log_density - self.proposal.log_density(points)
        current.points = np.vstack([current.points, points])
        current.log_density = np.append(current.log_density, log_density)
        current.log_weights = np.append(current.log_weights, log_weights)

    def _pool_rounds(self) -> tuple[Array, Array, Array]:
        """Return all points, their log density, and their log weights against all the proposals."""
        indices = range(len(self._rounds))
        blocks = [[self._get_cross_density(i, j) for j in indices] for i in indices]
        log_counts = np.log([len(round_.points) for round_ in self._rounds])
        points = np.vstack([round_.points for round_ in self._rounds])
        log_density = np.concatenate([round_.log_density for round_ in self._rounds])
        log_mixture = log_sum_exp(log_counts[:, None] + np.block(blocks))
        return points, log_density, log_density - log_mixture

    def _get_cross_density(self, proposal_index: int, round_index: int) -> Array:
        points = self._rounds[round_index].points
        key = proposal_index, round_index, len(points)
        if key not in self._cross_densities:
            self._cross_densities[key] = self._rounds[proposal_index].proposal.log_density(points)
        return self._cross_densities[key]


def _flatten_weights(log_weights: Array, min_ess: float) -> Array:
    """Return the weights raised to about the highest power up to 1 that leaves ``min_ess``."""
    power = 1.0
    while power > 1e-9 and compute_ess(power * log_weights) < min_ess:
        power *= 0.8
    return normalise(power * log_weights)
