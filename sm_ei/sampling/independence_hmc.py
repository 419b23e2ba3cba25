"""Hamiltonian chains with independence moves, for posteriors that no proposal fits well."""

import numpy as np

from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import allocate_counts
from sm_ei.numerics.optimize import Objective
from sm_ei.sampling.hamiltonian import (
    CHAIN_COUNT,
    ChainSample,
    ChainSampler,
    estimate_bridge_integral,
)
from sm_ei.sampling.importance import LogDensity
from sm_ei.sampling.proposal import Mixture, Proposal, fit_clusters

_WINDOW_SWEEPS, _MIN_WINDOWS, _MAX_WINDOWS = 6, 3, 12
_MAX_RESTARTS = 6
_FULL_MOVES, _PARTIAL_MOVES = 12, 2


class IndependenceHMCSample(ChainSample):
    """Draws from chains that may stay in one mode for many sweeps."""

    @property
    def clusters(self) -> Array:
        """A label for each quarter of each chain."""
        index = np.arange(len(self))
        return 4 * index // len(self) * CHAIN_COUNT + index % CHAIN_COUNT

    @property
    def min_resample_size(self) -> int:
        """All the draws, since thinning these chains would lose effective draws."""
        return len(self)


class IndependenceHMCSampler(ChainSampler):
    """Alternates Metropolis independence moves (Tierney 1994) with a Hamiltonian move.

    The independence moves balance the modes, and the Hamiltonian moves reach what the proposal
    misses. ``objective`` may be approximate, since ``log_density`` decides acceptance. The chains
    warm up from ``starts`` until they stop drifting, while proposals are fitted to them. In many
    dimensions few independence moves are accepted, so the first ``leading_count`` coordinates also
    get moves of their own.
    """

    _sample_class = IndependenceHMCSample
    _ess_margin = 1.0
    _max_leapfrog_steps = 5  # the independence moves cover long distances
    _max_draws_per_ess = 20

    def __init__(
        self,
        objective: Objective,
        log_density: LogDensity,
        starts: Array,
        proposal: Proposal,
        rng: np.random.Generator,
        leading_count: int = 0,
    ) -> None:
        modes = proposal.modes
        super().__init__(objective, log_density, starts, modes.roots[modes.shares.argmax()], rng)
        self._values = log_density(starts)
        self._proposals: list[Proposal | Mixture] = [proposal]
        self._candidates: list[tuple[Array, ...]] = []
        self._candidate_log_weights: list[Array] = []
        self._modes, self._restart_count = modes, 0
        self._history = np.empty((0, starts.shape[1]))
        self._move_count, self._leading_count = 1 if leading_count else _FULL_MOVES, leading_count
        self._marginal: Mixture | None = None
        self._restart_stalled_chains()
        windows: list[Array] = []
        while len(windows) < _MIN_WINDOWS or (
            len(windows) < _MAX_WINDOWS and _is_drifting(*windows[-2:])
        ):
            sweeps = [
                (self._run_sweep(adapt=True)[0], self._gradients) for _ in range(_WINDOW_SWEEPS)
            ]
            points, gradients = map(np.array, zip(*sweeps, strict=True))
            self._root = _estimate_metric_root(np.concatenate(points), np.concatenate(gradients))
            windows.append(points)
            self._fit_proposals(points[_WINDOW_SWEEPS // 2 :] if len(windows) == 1 else points)
        for _ in range(3):
            self._run_sweep(adapt=True)

    def _fit_proposals(self, points: Array) -> None:
        """Refit all proposals but the first, which may cover a mode that no chain is in."""
        self._history = history = np.vstack([self._history, *points])[-8000:]
        self._proposals[1:] = [self._fit_mixture(history)]
        if self._leading_count:
            deviations = history - history.mean(axis=0)
            leading, trailing = np.split(deviations, [self._leading_count], axis=1)
            self._marginal = self._fit_mixture(history[:, : self._leading_count])
            self._trend = np.linalg.lstsq(leading, trailing, rcond=None)[0]
        else:
            weights = np.full(len(history), 1 / len(history))
            self._proposals.append(Proposal.fit(history, weights, self._modes))
        self._candidates, self._candidate_log_weights = [], []

    def _fit_mixture(self, points: Array) -> Mixture:
        count, size = points.shape
        return fit_clusters(points, int(np.clip(count / (2 * size * (size + 3)), 1, 24)), self.rng)

    def _handle_poor_mixing(self, points: Array) -> None:
        """Refit the proposals, and discard the draws, which would then bias the integral."""
        if self._restart_count < _MAX_RESTARTS:
            self._restart_count += 1
            self._fit_proposals(points)
            self._sweeps = []

    def _draw_step_sizes(self) -> Array:
        """Make a fifth of the steps smaller, for chains in the neck of a funnel."""
        step_sizes = super()._draw_step_sizes()
        return step_sizes * np.minimum(5 * self.rng.random((CHAIN_COUNT, 1)), 1) ** 1.5

    def _run_sweep(self, adapt: bool = False) -> tuple[Array, Array]:
        before = self._points
        self._candidates = self._candidates or self._draw_candidates()
        self._run_independence_moves(self._evaluate_proposals(before), *self._candidates.pop())
        if self._marginal:
            self._move_leading_coordinates(self._marginal)
        if (changed := (self._points != before).any(axis=1)).any():
            self._gradients = self._gradients.copy()
            self._gradients[changed] = self.objective(self._points[changed])[1]
        return super()._run_sweep(adapt)

    def _move_leading_coordinates(self, marginal: Mixture) -> None:
        """Propose leading coordinates. The rest keep their regression residuals, so the Jacobian is
        1.
        """
        repeated = np.tile(self._points, (_PARTIAL_MOVES, 1))
        leading, trailing = np.split(repeated, [self._leading_count], axis=1)
        # ``Mixture.draw`` is stratified, so a small subset of many draws is nearly independent.
        proposed = self.rng.permutation(marginal.draw(20 * len(leading), self.rng))[: len(leading)]
        points = np.hstack([proposed, trailing + (proposed - leading) @ self._trend])
        values = self.log_density(points)
        log_weights = values - marginal.log_density(proposed)
        log_proposal = marginal.log_density(leading[:CHAIN_COUNT])
        self._run_independence_moves(log_proposal, points, values, log_weights)

    def _run_independence_moves(self, log_proposal: Array, *candidates: Array) -> None:
        """Accept or reject ``candidates`` in turn. ``log_proposal`` is at the current points."""
        current = self._points, self._values, self._values - log_proposal
        points, values, log_weights = map(np.concatenate, zip(current, candidates, strict=True))
        indices = np.arange(CHAIN_COUNT)
        for candidate_indices in np.arange(CHAIN_COUNT, len(points)).reshape(-1, CHAIN_COUNT):
            threshold = log_weights[indices] - self.rng.standard_exponential(CHAIN_COUNT)
            accept = log_weights[candidate_indices] > threshold
            indices = np.where(accept, candidate_indices, indices)
        self._points, self._values = points[indices], values[indices]

    def _draw_candidates(self) -> list[tuple[Array, ...]]:
        """Return candidate points, their log density and their log weights, for a window of sweeps."""
        shares = np.full(len(self._proposals), 1 / len(self._proposals))
        counts = allocate_counts(shares, _WINDOW_SWEEPS * self._move_count * CHAIN_COUNT)
        batches = [self._proposals[k].draw(count, self.rng) for k, count in enumerate(counts)]
        points = self.rng.permutation(np.vstack(batches))
        values = self.log_density(points)
        log_weights = values - self._evaluate_proposals(points)
        self._candidate_log_weights.append(log_weights)
        by_sweep = (np.split(array, _WINDOW_SWEEPS) for array in (points, values, log_weights))
        return list(zip(*by_sweep, strict=True))

    def _evaluate_proposals(self, points: Array) -> Array:
        log_densities = [proposal.log_density(points) for proposal in self._proposals]
        return np.logaddexp.reduce(log_densities) - np.log(len(log_densities))

    def _evaluate_path_ends(self, points: Array, values: Array) -> Array:
        return self.log_density(points)

    def _estimate_integral(self, points: Array, values: Array) -> tuple[float, float]:
        log_proposal = self._evaluate_proposals(np.concatenate(points)).reshape(values.shape)
        proposal_ratios = np.concatenate(self._candidate_log_weights)[-values.size :]
        return estimate_bridge_integral(values - log_proposal, proposal_ratios)


def _is_drifting(before: Array, after: Array) -> bool:
    """Return whether the chains' mean changed between two windows, by a paired t test."""
    change = after.mean(axis=0) - before.mean(axis=0)
    standard_error = change.std(axis=0) / np.sqrt(CHAIN_COUNT)
    return bool((np.abs(change.mean(axis=0)) > 3.2 * standard_error).any())


def _estimate_metric_root(points: Array, gradients: Array) -> Array:
    """Return a root of the geometric mean of the draws' covariance and their gradients' precision.

    For a normal target that is its covariance, however few the draws.
    """
    covariance = np.cov(points.T)
    covariance += 1e-6 * np.diag(np.diag(covariance)) + 1e-18 * np.eye(len(covariance))
    root = np.linalg.cholesky(covariance)
    whitened = np.nan_to_num(gradients @ root)
    # Clip the gradients, so that one chain on a steep slope does not set the scale.
    length = np.linalg.norm(whitened, axis=1, keepdims=True)
    whitened *= np.minimum(1, 3 * np.median(length) / (length + 1e-300))
    precision, axes = np.linalg.eigh(whitened.T @ whitened / len(whitened))
    return root @ axes * np.maximum(precision, 0.1) ** -0.25
