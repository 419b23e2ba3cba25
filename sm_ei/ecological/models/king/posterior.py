"""The prior of King's model, its log posterior density, and the search for its modes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from sm_ei.arguments import check_flag
from sm_ei.ecological.models.backend import SEARCH_UNITS
from sm_ei.ecological.models.king.likelihood import BOUNDARY_WIDTH, CensoredLines, Likelihood, Lines
from sm_ei.ecological.models.king.parameters import (
    compute_mean_jacobian,
    compute_ridge_jacobian,
    convert_from_ridge,
    convert_to_ridge,
)
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import select_midpoints, select_rows, split_into_blocks
from sm_ei.numerics.normal import log_pdf
from sm_ei.numerics.optimize import Mode, maximize, refine_mode

# A mode this far below the highest, in log density, has negligible mass.
_MAX_LOG_DENSITY_DROP = 25
_SOBOL_START_COUNT = 16
# Above this, a Hessian's smallest eigenvalue may be lost in the error of its largest.
_MAX_CONDITION_NUMBER = 1e6


@dataclass(frozen=True)
class KingPrior:
    """King's (1997, section 7.4) prior, made proper so that marginal likelihoods exist.

    Each untruncated mean is flat on [0, 1] and falls as exp(−d²) at distance d outside.

    Parameters
    ----------
    sigma_scale : float
        Scale of the half-normal prior on each untruncated standard deviation.
    rho_scale : float
        Standard deviation of the normal prior on atanh ρ.
    alpha_scale : float
        Standard deviation of the normal prior on each coefficient, per standard deviation of its
        covariate. The covariate's units therefore do not matter.
    proper : bool
        False gives the penalty of R's ``ei``; see :meth:`r_ei`.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> prior = sm_ei.KingPrior(sigma_scale=0.25)
    >>> print(sm_ei.ei("gore ~ invalid", overseas, total="ballots", prior=prior).prior)
    King's, proper (sigma 0.25, rho 0.5, alpha 0.15)
    """

    sigma_scale: float = 0.5
    rho_scale: float = 0.5
    alpha_scale: float = 0.15
    proper: bool = True

    def __post_init__(self) -> None:
        check_flag(self.proper, "proper")
        for name in ("sigma_scale", "rho_scale", "alpha_scale"):
            value = getattr(self, name)
            if not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
                raise ValueError(f"{name} must be a positive, finite number, not {value!r}.")
            object.__setattr__(self, name, float(value))

    @classmethod
    def r_ei(cls) -> KingPrior:
        """The penalty of R's ``ei``, for comparing modes with it.

        It is flat in log σ near zero and flat in each coefficient, so it has no marginal
        likelihood, and its posterior may not be a distribution.

        Returns
        -------
        KingPrior
            With ``proper=False``.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> prior = sm_ei.KingPrior.r_ei()
        >>> print(prior)
        the improper penalty of R's ei
        """
        return cls(proper=False)

    def __str__(self) -> str:
        if not self.proper:
            return "the improper penalty of R's ei"
        return (
            f"King's, proper (sigma {self.sigma_scale:g}, rho {self.rho_scale:g}, "
            f"alpha {self.alpha_scale:g})"
        )

    def log_density(self, working: Array) -> tuple[Array, Array]:
        """The log density of φ, with α per standard deviation, at each working vector; and its gradient.

        Parameters
        ----------
        working : ndarray
            A vector a row: the two untruncated means, φ3 to φ5, then the coefficients.

        Returns
        -------
        value : ndarray
            The log density at each vector.
        gradient : ndarray
            Its gradient, in the shape of ``working``.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> import numpy as np
        >>> value, gradient = sm_ei.KingPrior().log_density(np.array([[0.5, 0.5, -2, -2, 0]]))
        >>> value.round(2).tolist(), gradient.shape
        ([-8.03], (1, 5))
        """
        outside = working[:, :2] - np.clip(working[:, :2], 0, 1)
        variance = np.exp(2 * working[:, 2:4])
        value = log_pdf(working[:, 4] / self.rho_scale) - np.log(self.rho_scale)
        value -= (outside**2 + variance / (2 * self.sigma_scale**2)).sum(axis=1)
        gradient = np.zeros_like(working)
        gradient[:, :2] = -2 * outside
        gradient[:, 2:4] = -variance / self.sigma_scale**2
        gradient[:, 4] = -working[:, 4] / self.rho_scale**2
        if self.proper:
            jacobian, alpha = compute_mean_jacobian(working), working[:, 5:] / self.alpha_scale
            constant = np.sqrt(2 / np.pi) / self.sigma_scale / (1 + np.sqrt(np.pi))
            value += (np.log(constant * jacobian) + working[:, 2:4]).sum(axis=1)
            value += (log_pdf(alpha) - np.log(self.alpha_scale)).sum(axis=1)
            gradient[:, 2:4] += 1 + 2 * variance / jacobian
            gradient[:, 5:] = -alpha / self.alpha_scale
        return value, gradient


class LogPosterior:
    """The unnormalised log density of φ, at batches of working parameters."""

    def __init__(self, lines: Lines, total: Array, prior: KingPrior) -> None:
        self.lines, self.total, self.prior = lines, total, prior
        self.likelihood = Likelihood(lines)

    def select_subsample(self, stride: int) -> LogPosterior:
        """Return the same model for one unit in ``stride``. Units are sorted, so that is stratified."""
        units = select_midpoints(stride)
        return LogPosterior(self.lines.take(units), self.total[units], self.prior)

    def __call__(self, working: Array, approximate: bool = False) -> Array:
        allowed = _is_within_range(working)
        value = np.full(len(working), -np.inf)
        if allowed.any():
            working = select_rows(working, allowed)
            penalty = self._compute_boundary_penalty(working)[0]
            log_prior = self.prior.log_density(working)[0] - penalty
            value[allowed] = self.likelihood(working, approximate) + log_prior
        return value

    def with_gradient(self, working: Array, approximate: bool = False) -> tuple[Array, Array]:
        value, gradient = self.likelihood.with_score(working, approximate)
        log_prior, prior_gradient = self.prior.log_density(working)
        excess, excess_gradient = self._compute_boundary_penalty(working)
        return value + log_prior - excess, gradient + prior_gradient - excess_gradient

    @cached_property
    def _boundary_units(self) -> list[tuple[int, Array, Array, Array, Array]]:
        """For each group, its distinct units with T of 0 or 1: T, resolution, covariates, count."""
        if isinstance(self.lines, CensoredLines):  # censored terms are already bounded
            return []
        lines, by_group = self.lines, []
        for group, people in enumerate((lines.shares * self.total[:, None]).T):
            units = ((lines.t == 0) | (lines.t == 1)) & (people > 0)
            if units.any():
                resolution = np.minimum(1 / people[units], BOUNDARY_WIDTH)
                covariates = lines.covariates[units] * (lines.group == group)
                table = np.column_stack([lines.t[units], resolution, covariates])
                table, counts = np.unique(table, axis=0, return_counts=True)
                by_group.append((group, table[:, :1], table[:, 1:2], table[:, 2:], counts))
        return by_group

    def _compute_boundary_penalty(self, working: Array) -> tuple[Array, Array]:
        """Return the penalty that bounds the terms of units with T of 0 or 1, and its gradient.

        Such a unit contributes the density at an edge. That is unbounded as a group's rates
        concentrate there, so one small unit could force the rate to 0 everywhere. But a count of 0
        out of n shows only that the rate is below about 1/n. So the penalty cancels the term's
        growth once the mean distance from the edge is under 1/n. In ordinary fits it is 0.
        """
        value, gradient = np.zeros(len(working)), np.zeros_like(working)
        for group, edges, resolution, covariates, counts in self._boundary_units:
            variance = np.exp(2 * working[:, 2 + group])
            for block in split_into_blocks(len(covariates), len(working)):
                inward = 1 - 2 * edges[block]
                mean = working[:, group] + covariates[block] @ working[:, 5:].T
                mean = inward * (mean - edges[block])
                root = np.sqrt(mean**2 + 4 * variance)
                # The approximate mean of the normal truncated at the edge.
                distance = np.where(
                    mean > 0, (root + mean) / 2, 2 * variance / (root + np.abs(mean))
                )
                excess = np.maximum(np.log(resolution[block] / distance), 0)
                slope = np.minimum(excess, 1)  # Huber's function has a continuous gradient
                value += counts[block] @ (slope * (excess - slope / 2))
                derivative = -counts[block, None] * slope / root
                gradient[:, group] += (derivative * inward).sum(axis=0)
                gradient[:, 2 + group] += (derivative * (root - mean)).sum(axis=0)
                gradient[:, 5:] += (derivative * inward).T @ covariates[block]
        return value, gradient


def _is_within_range(working: Array) -> Array:
    """Mark the vectors that double precision can handle. A mode at this limit is unconverged."""
    log_sd = working[:, 2:4]
    by_group = (log_sd > -11) & (log_sd < 4) & (np.abs(working[:, :2]) < 200)
    return by_group.all(axis=1) & (np.abs(working[:, 4]) < 7)


def find_modes(density: LogPosterior) -> list[Mode]:
    """Return the posterior's local modes in φ, as working parameters, highest first."""
    stride = len(density.lines) // SEARCH_UNITS
    sample = density if stride < 2 else density.select_subsample(stride)
    if len(density.lines.group):
        modes = _search_with_covariates(sample)
    else:
        modes = _maximize_from(_build_basic_starts(sample.lines), sample)
        if sample is density:
            return modes
    return _maximize_from(_select_high_points(modes), density)


def _select_high_points(modes: list[Mode]) -> Array:
    highest = max(mode.value for mode in modes)
    return np.array([mode.point for mode in modes if mode.value > highest - _MAX_LOG_DENSITY_DROP])


def _search_with_covariates(density: LogPosterior) -> list[Mode]:
    """Return approximate modes. Two modes often indicate more, and so add further starts."""
    lines = density.lines
    fitted = _build_regression_start(lines, density.prior.alpha_scale)
    starts = np.vstack([_build_basic_starts(lines), _build_boundary_starts(lines, fitted)])
    modes = _maximize_from(starts, density, approximate=True)
    if len(_select_high_points(modes)) > 1:
        sobol_starts = _build_sobol_starts(lines, fitted, density.prior.alpha_scale)
        modes += _maximize_from(sobol_starts, density, approximate=True)
    return modes


def update_mode_from_draws(mode: Mode, working: Array | None, density: LogPosterior) -> Mode:
    """Return ``mode``, or a higher one if a draw's density shows that the search missed it."""
    count = int(np.clip(64 * SEARCH_UNITS / len(density.lines), 4, 64))
    if (
        working is None
        or (values := density(working[:count], approximate=True)).max() <= mode.value
    ):
        return mode
    other = _maximize_from(working[[values.argmax()]], density)[0]
    return max(mode, other, key=lambda candidate: candidate.value)


def _maximize_from(starts: Array, density: LogPosterior, approximate: bool = False) -> list[Mode]:
    """Return the modes reached from ``starts``, searching in ridge coordinates."""

    def evaluate_with_gradient(psi: Array) -> tuple[Array, Array]:
        value, gradient = density.with_gradient(convert_from_ridge(psi)[0], approximate)
        return value, np.einsum("mi,mij->mj", gradient, compute_ridge_jacobian(psi))

    def evaluate(psi: Array) -> Array:
        return density(convert_from_ridge(psi)[0], approximate)

    def to_working_mode(mode: Mode) -> Mode:
        inverse_jacobian = np.linalg.inv(compute_ridge_jacobian(mode.point[None])[0])
        point = convert_from_ridge(mode.point[None])[0][0]
        hessian = inverse_jacobian.T @ mode.hessian @ inverse_jacobian
        return Mode(point, mode.value, hessian, mode.converged)

    def refine(mode: Mode) -> Mode:
        """Retry in other coordinates: near a rate of 0 or 1, the prior is sharply curved in ψ."""
        if approximate:
            return mode
        if not mode.converged:
            mode = (maximize(density.with_gradient, density, mode.point[None]) or [mode])[0]
        if not mode.converged or np.linalg.cond(mode.hessian) > _MAX_CONDITION_NUMBER:
            return refine_mode(density.with_gradient, density, mode)
        return mode

    with np.errstate(all="ignore"):  # trial steps may overflow
        modes = maximize(evaluate_with_gradient, evaluate, convert_to_ridge(starts))
        modes = [refine(to_working_mode(mode)) for mode in modes]
    return sorted(modes, key=lambda mode: -mode.value)


def _build_basic_starts(lines: Lines) -> Array:
    """Start from Goodman's estimate and from equal rates, with several splits of the variance."""
    design = np.vstack([lines.shares, 0.3 * np.eye(2)])
    outcome = np.append(lines.t, [0.3 * lines.t.mean()] * 2)
    goodman = np.linalg.lstsq(design, outcome)[0]
    log_sd = np.log(max(1.2 * np.std(lines.t - lines.shares @ goodman), 1e-3))
    b, w = np.clip(goodman, 0.0, 1.0)
    mean_outcome = lines.t.mean()
    starts = [
        [b, w, log_sd, log_sd, 0.5],
        [b, w, log_sd + 0.7, log_sd - 0.7, 0.0],
        [b, w, log_sd - 0.7, log_sd + 0.7, 0.0],
        [2 * b - 0.5, 2 * w - 0.5, log_sd + 0.9, log_sd + 0.9, 1.3],
        [mean_outcome, mean_outcome, log_sd + 0.7, log_sd + 0.7, -0.7],
    ]
    working = np.hstack([starts, np.zeros((len(starts), len(lines.group)))])
    if not len(lines.group):
        return working
    # Covariates may instead explain T by themselves, with the groups alike.
    slopes = np.zeros(len(lines.group))
    for group in np.unique(lines.group):
        columns = lines.group == group
        slopes[columns] = np.linalg.lstsq(lines.covariates[:, columns], lines.t - mean_outcome)[0]
    return np.vstack([working, [mean_outcome, mean_outcome, log_sd, log_sd, 0.3, *slopes]])


def _build_regression_start(lines: Lines, alpha_scale: float) -> Array:
    """Start from Goodman's regression with the covariates, shrunk by the prior."""
    design = lines.design
    penalty = np.diag([0.1, 0.1] + [lines.t.var() / alpha_scale**2 + 1e-6] * len(lines.group))
    fitted = np.linalg.solve(design.T @ design + penalty, design.T @ (lines.t - lines.t.mean()))
    log_sd = np.log(max(1.2 * np.std(lines.t - design @ fitted), 1e-3))
    return np.array([*np.clip(lines.t.mean() + fitted[:2], 0, 1), log_sd, log_sd, 0, *fitted[2:]])


def _build_boundary_starts(lines: Lines, fitted: Array) -> Array:
    """Start with the smaller group at an edge, for each sign of its effects and of ρ.

    Truncation there makes the mean of T nonlinear, which often fits a curved trend best.
    """
    smaller = lines.smaller_group
    columns = 5 + np.flatnonzero(lines.group == smaller)
    starts = np.tile(fitted, (4, 1))
    starts[:, smaller], starts[:, 4] = fitted[smaller].round(), [-1.3, -1.3, 1.3, 1.3]
    signs = np.array([[-1], [1], [-1], [1]])
    starts[:, columns] = signs * np.exp(fitted[2]) / np.sqrt(max(len(columns), 1))
    return starts


def _build_sobol_starts(lines: Lines, fitted: Array, alpha_scale: float) -> Array:
    """Spread starts over the weakly identified parameters. No seed affects them, or the mode."""
    smaller = lines.smaller_group
    uniforms = qmc.Sobol(len(fitted), scramble=False).random(_SOBOL_START_COUNT)
    uniforms += 0.5 / _SOBOL_START_COUNT
    effect_sd = alpha_scale * np.sqrt(2 / len(lines.group))
    effects = np.where(lines.group == smaller, effect_sd, effect_sd / 3)
    starts = fitted + special.ndtri(uniforms) * np.array([0, 0, 0.6, 0.6, 1, *effects])
    starts[:, smaller] = 1.4 * uniforms[:, smaller] - 0.2
    return starts
