"""Hamiltonian Monte Carlo on many short chains at once, for posteriors of many dimensions."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import log_sum_exp
from sm_ei.numerics.optimize import Mode, Objective
from sm_ei.sampling.importance import LogDensity, Sample
from sm_ei.sampling.proposal import Mixture

CHAIN_COUNT, _BATCH_SWEEPS = 64, 5
_MAX_R_HAT = 1.06
# In sweeps, for the slowest coordinate. Above this the chains mix poorly.
_MAX_AUTOCORRELATION_TIME = 12


@dataclass(frozen=True)
class ChainSample(Sample):
    """Equally weighted draws, ordered by sweep and then by chain."""

    r_hat: float
    chain_ess: float
    integral: tuple[float, float]

    @property
    def ess(self) -> float:
        return self.chain_ess

    @property
    def clusters(self) -> Array:
        sweep, chain = np.divmod(np.arange(len(self)), CHAIN_COUNT)
        return sweep // _BATCH_SWEEPS * CHAIN_COUNT + chain

    @property
    def problems(self) -> list[str]:
        return [] if self.r_hat < _MAX_R_HAT else [f"the chains disagree (R-hat {self.r_hat:.2f})"]

    @property
    def log_integral(self) -> float:
        return self.integral[0]

    @property
    def log_integral_error(self) -> float:
        return self.integral[1]


class ChainSampler:
    """Hamiltonian moves and convergence checks. A subclass adds the warm-up and the integral."""

    _sample_class = ChainSample
    _ess_margin = 1.15  # the caller's ESS check on the rates is noisier than this one
    _max_leapfrog_steps = 24
    _max_draws_per_ess = 40

    def __init__(
        self,
        objective: Objective,
        log_density: LogDensity,
        starts: Array,
        root: Array,
        rng: np.random.Generator,
    ) -> None:
        self.objective, self.log_density, self.rng = objective, log_density, rng
        self._points, self._root = starts, root
        self._values, self._gradients = objective(starts)
        self._step_size = 0.9 / len(root) ** 0.25
        self._sweeps: list[tuple[Array, Array]] = []

    def run(self, target_ess: float) -> Sample:
        """Return a sample with ``target_ess`` and a low R-hat, or the last one within the budget."""
        required_ess = target_ess * self._ess_margin
        extra_draws = required_ess * 1.2 - len(self._sweeps) * CHAIN_COUNT
        while True:
            batch_count = int(max(extra_draws, 1) // (_BATCH_SWEEPS * CHAIN_COUNT) + 1)
            self._sweeps += [self._run_sweep() for _ in range(batch_count * _BATCH_SWEEPS)]
            points, values = map(np.array, zip(*self._sweeps, strict=True))
            r_hat = float(compute_r_hat(points).max())
            ess = min(values.size, float(np.quantile(compute_chain_ess(points), 0.2)))
            converged = ess >= required_ess and r_hat < _MAX_R_HAT
            if converged or values.size > self._max_draws_per_ess * required_ess:
                params, log_weights = points.reshape(values.size, -1), np.zeros(values.size)
                integral = self._estimate_integral(points, values)
                return self._sample_class(params, log_weights, target_ess, r_hat, ess, integral)
            extra_draws = values.size * np.clip(required_ess / ess - 1, 0.2, 1)
            if (r_hat**2 - 1) * len(points) > _MAX_AUTOCORRELATION_TIME:
                self._handle_poor_mixing(points)
                extra_draws = extra_draws if self._sweeps else required_ess * 1.2

    def _run_sweep(self, adapt: bool = False) -> tuple[Array, Array]:
        """Move every chain once, and return the new points and their log density."""
        rng, root = self.rng, self._root
        step = self._draw_step_sizes()
        momentum = rng.standard_normal(self._points.shape)
        energy = (momentum**2).sum(axis=1) / 2 - self._values
        points, values, gradients = self._points, self._values, self._gradients
        with np.errstate(all="ignore"):  # a divergent path is rejected
            for _ in range(min(int(np.ceil(1.8 / self._step_size)), self._max_leapfrog_steps)):
                momentum += step / 2 * (gradients @ root)
                points = points + step * (momentum @ root.T)
                values, gradients = self.objective(points)
                momentum += step / 2 * (gradients @ root)
            values = self._evaluate_path_ends(points, values)
            change = np.nan_to_num(energy - (momentum**2).sum(axis=1) / 2 + values, nan=-np.inf)
        accept = change > -rng.standard_exponential(CHAIN_COUNT)
        self._points = np.where(accept[:, None], points, self._points)
        self._gradients = np.where(accept[:, None], gradients, self._gradients)
        self._values = np.where(accept, values, self._values)
        if adapt:
            acceptance = np.exp(change.clip(-50, 0)).mean()
            self._step_size = min(self._step_size * np.exp(acceptance - 0.82), 0.9)
            self._restart_stalled_chains()
        return self._points, self._values

    def _draw_step_sizes(self) -> Array:
        """Draw a step size for each chain, so that one in high curvature sometimes gets a small one."""
        return self._step_size * self.rng.uniform(0.5, 1.3, (CHAIN_COUNT, 1))

    def _restart_stalled_chains(self) -> None:
        """Copy other chains over any whose start is so steep that it accepts no move."""
        max_drop = 10 + 6 * np.sqrt(self._points.shape[1] / 2)
        moving = self._values > np.nanmedian(self._values) - max_drop
        if moving.any() and not moving.all():
            replacements = self.rng.choice(np.flatnonzero(moving), CHAIN_COUNT)
            source = np.where(moving, np.arange(CHAIN_COUNT), replacements)
            self._points, self._values = self._points[source], self._values[source]
            self._gradients = self._gradients[source]

    def _handle_poor_mixing(self, points: Array) -> None:
        """Optionally adapt to ``points`` and discard them."""

    def _evaluate_path_ends(self, points: Array, values: Array) -> Array:
        """Return the log density for the acceptance test, given the ``values`` of ``objective``."""
        return values

    def _estimate_integral(self, points: Array, values: Array) -> tuple[float, float]:
        """Return the log integral and its standard error, from draws by (sweep, chain)."""
        raise NotImplementedError


class HamiltonianSampler(ChainSampler):
    """Starts from the normal approximation at a mode, and adapts its metric during warm-up."""

    def __init__(
        self,
        objective: Objective,
        log_density: LogDensity,
        mode: Mode,
        rng: np.random.Generator,
    ) -> None:
        self._laplace_root = root = np.linalg.cholesky(mode.covariance)
        starts = mode.point + 0.7 * rng.standard_normal((CHAIN_COUNT, len(root))) @ root.T
        super().__init__(objective, log_density, starts, root, rng)
        warmup = [self._run_sweep(adapt=True)[0] for _ in range(10)]
        self._root = self._estimate_covariance_root(np.concatenate(warmup[3:]))
        for _ in range(4):
            self._run_sweep(adapt=True)

    def _estimate_covariance_root(self, points: Array) -> Array:
        """Return a root of the covariance of ``points``, shrunk toward Laplace's correlations."""
        whitened = np.linalg.solve(self._laplace_root, (points - points.mean(axis=0)).T)
        covariance = whitened @ whitened.T / len(points)
        sample_weight = len(points) / (len(points) + 12 * len(whitened))
        shrunk = sample_weight * covariance + (1 - sample_weight) * np.diag(np.diag(covariance))
        return self._laplace_root @ np.linalg.cholesky(shrunk)

    def _estimate_integral(self, points: Array, values: Array) -> tuple[float, float]:
        """Bridge from half of the chains to a t distribution fitted to the other half."""
        fitting, held_out = map(np.concatenate, np.split(points, 2, axis=1))
        held_out_values = values[:, CHAIN_COUNT // 2 :]
        root = self._estimate_covariance_root(fitting)
        proposal = Mixture.from_component(fitting.mean(axis=0), root @ root.T, 60.0)
        proposed = proposal.draw(len(held_out), self.rng)
        log_proposal = proposal.log_density(held_out).reshape(len(points), -1)
        proposal_ratios = self.log_density(proposed) - proposal.log_density(proposed)
        return estimate_bridge_integral(held_out_values - log_proposal, proposal_ratios)


def _compute_variances(points: Array) -> tuple[Array, Array]:
    """Return the variance within the chains, and that between their means."""
    return points.var(axis=0, ddof=1).mean(axis=0), points.mean(axis=0).var(axis=0, ddof=1)


def compute_r_hat(points: Array) -> Array:
    """Return Gelman and Rubin's (1992) R-hat, from draws by (sweep, chain, coordinate)."""
    within, between = _compute_variances(points)
    return np.sqrt(between / (within + 1e-300) + 1 - 1 / len(points))


def compute_chain_ess(points: Array) -> Array:
    """Return each coordinate's variance over that of its mean, estimated from the chain means."""
    within, between = _compute_variances(points)
    return points.shape[1] * (within + between) / between


def estimate_bridge_integral(target_ratios: Array, proposal_ratios: Array) -> tuple[float, float]:
    """Return a log integral and its standard error, by Meng and Wong's (1996) bridge sampling.

    The arguments are log(density / proposal) at draws from the target, by (sweep, chain), and at as
    many draws from the proposal.
    """
    estimate = float(np.median(target_ratios))
    for _ in range(100):
        numerator = special.log_expit(proposal_ratios - estimate)
        denominator = special.log_expit(estimate - target_ratios)
        estimate += float(log_sum_exp(numerator) - log_sum_exp(denominator.ravel()))
    parts = np.exp(numerator), np.exp(denominator).mean(axis=0)
    variance = sum(terms.var() / terms.mean() ** 2 / len(terms) for terms in parts)
    return estimate, float(np.sqrt(variance))
