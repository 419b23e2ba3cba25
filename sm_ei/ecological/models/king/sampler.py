"""Sampling King's posterior: importance sampling first, and Markov chains if that fails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, product

import numpy as np
from scipy import special

from sm_ei.ecological.models.king.effects import EffectCoordinates
from sm_ei.ecological.models.king.likelihood import Lines
from sm_ei.ecological.models.king.parameters import (
    compute_determinants,
    compute_mean_jacobian,
    convert_from_ridge,
    convert_to_ridge,
    estimate_truncated_covariance,
)
from sm_ei.ecological.models.king.posterior import LogPosterior
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import select_rows
from sm_ei.numerics.monte_carlo import normalise
from sm_ei.numerics.normal import log_pdf
from sm_ei.numerics.optimize import Mode, Objective, maximize
from sm_ei.sampling.hamiltonian import CHAIN_COUNT
from sm_ei.sampling.importance import ImportanceSampler, Sample
from sm_ei.sampling.incremental import add_local_components, fit_local_normals, inflate_leading
from sm_ei.sampling.independence_hmc import IndependenceHMCSampler
from sm_ei.sampling.proposal import Mixture

_DIFFERENCE_STEP = 1e-6

# A mode or component with less of the mass is dropped.
_MIN_SHARE = 1e-4
# With more parameters, the proposal gains local components instead of being refitted.
_MAX_REFIT_DIMENSION = 9
# With more importance draws for each effective one, Markov chains cost less.
_MAX_DRAWS_PER_ESS = 32
# The logits of the smaller group's mean at which ridge components are fitted, and each one's sd.
_RIDGE_LOGITS, _RIDGE_SD = np.linspace(-3, 3, 9), 0.4
# A start this far below the mode, in log density, is not on the ridge.
_MAX_RIDGE_DROP = 40


class Coordinates:
    """The map between the working parameters and coordinates in which the posterior is nearly
    normal.

    They are the ridge coordinates ψ, with each σ replaced by its normal score under the prior,
    which has no long tail toward σ = 0, and with α replaced by ``EffectCoordinates``. Any smooth
    bijection would give the same posterior: these choices affect only the speed.
    """

    def __init__(self, lines: Lines, modes: Sequence[Mode], alpha_scale: float) -> None:
        smaller = lines.smaller_group
        first, last = (
            np.append(g, 5 + np.flatnonzero(lines.group == g)) for g in (smaller, 1 - smaller)
        )
        # The least identified parameters come first, since the transport map conditions on them.
        self.order = np.concatenate([[4, 2 + smaller], first, [3 - smaller], last[::-1]])
        if len(lines.group) > 2:  # only the map's leading coordinates have quadratic terms
            self.order[:5] = 4, 2 + smaller, smaller, 3 - smaller, 1 - smaller
            self.order[5:] = np.arange(5, len(self.order))
        self.positions = np.argsort(self.order)
        points = np.array([mode.point for mode in modes])
        self.typical_sd = np.exp(points[:, 2:4].max())
        self.sd_unit = max(0.5, self.typical_sd / 3)
        self.effects = None
        if len(lines.group):
            truncated_covariance = estimate_truncated_covariance(convert_to_ridge(points[:1]))[0]
            variance = (lines.shares @ truncated_covariance * lines.shares).sum(axis=1)
            self.effects = EffectCoordinates(lines, variance + 0.05 * variance.mean(), alpha_scale)

    def from_working(self, working: Array) -> Array:
        points = convert_to_ridge(working)
        if self.effects:
            effects = self.effects.condition_on(convert_from_ridge(points)[1])
            points[:, 5:] = effects.from_alpha(working[:, 5:])
        sd_factor = self._compute_sd_factor(special.expit(points[:, :2]), working[:, 4])
        sd = np.exp(working[:, 2:4]) * sd_factor
        points[:, 2:4] = -special.ndtri(special.erfc(sd / self.sd_unit / np.sqrt(2)))
        return points[:, self.order]

    def to_working(self, points: Array) -> tuple[Array, Array]:
        """Return the working parameters and the log Jacobian, which is not finite for extreme
        points.
        """
        return self._to_working(points[:, self.positions])[:2]

    def with_gradient(self, objective: Objective, points: Array) -> tuple[Array, Array]:
        """Evaluate ``objective``, a log density of working parameters, in these coordinates."""
        count, size = points.shape
        # The map is linear in the effects, and cheap enough to difference in the other five.
        perturbed = points[:, self.positions] + _DIFFERENCE_STEP * np.eye(6, size, -1)[:, None]
        working, log_jacobian, slopes = self._to_working(perturbed.reshape(-1, size))
        working, log_jacobian = working.reshape(6, count, size), log_jacobian.reshape(6, count)
        value, gradient = objective(working[0])
        changes = ((working[1:] - working[0]) * gradient).sum(axis=2)
        gradient[:, :5] = (changes + log_jacobian[1:] - log_jacobian[0]).T / _DIFFERENCE_STEP
        if self.effects:
            effects = self.effects.condition_on(slopes[:count])
            gradient[:, 5:] = effects.transform_gradient(gradient[:, 5:])
        return value + log_jacobian[0], gradient[:, self.order]

    def _to_working(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the working parameters, log Jacobian and ∂μ/∂m of points in the working order."""
        psi, means = points.copy("K"), special.expit(points[:, :2])
        score = -special.ndtri(special.ndtr(-points[:, 2:4]) / 2)
        psi[:, 2:4] = np.log(self.sd_unit * score / self._compute_sd_factor(means, psi[:, 4]))
        working, slopes = convert_from_ridge(psi)
        log_jacobian = (
            log_pdf(points[:, 2:4]) - log_pdf(score) + np.log(means * (1 - means) / (2 * score))
        )
        log_jacobian = log_jacobian.sum(axis=1) + np.log(compute_determinants(slopes))
        if self.effects:
            effects = self.effects.condition_on(slopes)
            working[:, 5:] = effects.to_alpha(points[:, 5:])
            log_jacobian += np.where(np.abs(log_jacobian) < 50, effects.log_jacobian, np.nan)
        return working, log_jacobian, slopes

    def transform_mode(self, mode: Mode) -> tuple[Array, Array]:
        """Return the centre and covariance of ``mode`` in these coordinates."""
        size, step = len(mode.point), 1e-5
        points = self.from_working(mode.point + np.vstack([np.zeros(size), step * np.eye(size)]))
        slopes = (points[1:] - points[0]).T / step
        return points[0], clip_covariance(slopes @ mode.covariance @ slopes.T)

    def _compute_sd_factor(self, truncated_means: Array, fisher_z: Array) -> Array:
        """Approximate the factor by which each rate's sd shrinks when the other is at an edge."""
        boundary_variance = 1 / (truncated_means**-2 + (1 - truncated_means) ** -2)
        pinned = self.typical_sd**2 / (self.typical_sd**2 + boundary_variance)
        return np.sqrt(1 - pinned[:, ::-1] * np.tanh(fisher_z[:, None]) ** 2)


def clip_covariance(covariance: Array) -> Array:
    """Limit the variance in each direction to about the prior's, since a mode may be nearly flat."""
    variance, axes = np.linalg.eigh(covariance)
    return (axes * np.clip(variance, 1e-12, 2.0)) @ axes.T


@dataclass(frozen=True)
class Target:
    """The posterior in the sampler's coordinates. Its integral is the marginal likelihood."""

    density: LogPosterior
    coordinates: Coordinates

    def __call__(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # the defensive component proposes extreme points
            working, log_density = self.coordinates.to_working(points)
            finite = np.isfinite(log_density)
            if finite.any():
                working = select_rows(working, finite)
                log_density[finite] += self.density(working, approximate=True)
                log_density[finite] -= np.log(compute_mean_jacobian(working)).sum(axis=1)
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        def evaluate_working(working: Array) -> tuple[Array, Array]:
            value, gradient = self.density.with_gradient(working, approximate=True)
            jacobian = compute_mean_jacobian(working)
            gradient[:, 2:4] -= 2 * np.exp(2 * working[:, 2:4]) / jacobian
            return value - np.log(jacobian).sum(axis=1), gradient

        with np.errstate(all="ignore"):
            return self.coordinates.with_gradient(evaluate_working, points)

    def find_modes(self, phi_modes: Sequence[Mode]) -> list[Mode]:
        """Return the modes in these coordinates, starting from those in φ and from each sign of ρ.

        With many covariates the mass lies far from the modes in φ, toward large σ, where every
        effect is small. It often has one mode there for each sign of the correlation.
        """
        centres = self.coordinates.from_working(np.array([mode.point for mode in phi_modes]))
        extremes, sd_positions = np.tile(centres[0], (2, 1)), self.coordinates.positions[2:4]
        extremes[:, self.coordinates.positions[4]] = -0.8, 0.8
        extremes[1, sd_positions] = np.maximum(extremes[1, sd_positions], 0)
        starts = np.vstack([centres, extremes])
        with np.errstate(all="ignore"):
            return maximize(self.with_gradient, lambda x: self.with_gradient(x)[0], starts)

    def add_ridge_components(self, mixture: Mixture, mode: Mode) -> Mixture:
        """Add components along the ridge of the smaller group's mean, where ``mixture`` has none.

        A covariate correlated with X lets that mean trade off against the effects. The ridge is so
        thin and curved that draws from the mode's proposal neither reach its ends nor reveal that.
        """
        sd = np.sqrt(mixture.scales[:, 2, 2])  # that mean is coordinate 2
        uncovered = (np.abs(_RIDGE_LOGITS[:, None] - mixture.centres[:, 2]) > sd).all(axis=1)
        starts = _build_ridge_starts(self.density, mode, special.expit(_RIDGE_LOGITS[uncovered]))
        with np.errstate(all="ignore"):
            starts = starts[self.density(starts, approximate=True) > mode.value - _MAX_RIDGE_DROP]
            if not len(starts):
                return mixture
            anchors, kernel = self.coordinates.from_working(starts), np.diag([0, 0, _RIDGE_SD**-2])
            centres, scales = fit_local_normals(
                self.with_gradient, anchors, kernel, mixture.roots[0]
            )
            centres = np.vstack([mixture.centres, centres])
            scales = np.array([*mixture.scales, *map(clip_covariance, 1.5 * scales)])
            masses = normalise(self(centres) + np.linalg.slogdet(scales)[1] / 2)
        mask = (np.arange(len(masses)) < len(mixture.shares)) | (masses > _MIN_SHARE)
        return Mixture.from_weights(np.sqrt(masses[mask] + _MIN_SHARE), centres[mask], scales[mask])


def _build_ridge_starts(density: LogPosterior, mode: Mode, means: Array) -> Array:
    """Fix the smaller group's mean at each of ``means``, and regress for the other mean and α."""
    lines, smaller = density.lines, density.lines.smaller_group
    outcomes = lines.t[:, None] - lines.design[:, [smaller]] * means
    design = np.delete(lines.design, smaller, axis=1)
    shrinkage = np.exp(2 * mode.point[3 - smaller]) / density.prior.alpha_scale**2
    gram = design.T @ design + np.diag([0] + [shrinkage] * len(lines.group))
    fitted = np.linalg.lstsq(gram, design.T @ outcomes)[0].T
    starts = np.tile(mode.point, (len(means), 1))
    starts[:, smaller], starts[:, 1 - smaller], starts[:, 5:] = means, fitted[:, 0], fitted[:, 1:]
    return starts


def _select_modes(modes: Sequence[Mode]) -> tuple[list[Mode], Array]:
    """Return the modes with non-negligible mass, and their weights in a proposal."""
    shares = normalise(np.array([mode.log_mass for mode in modes]))
    mask = shares > _MIN_SHARE
    # Laplace's shares can be off by a few log units, so the square root favours small modes.
    return list(compress(modes, mask)), np.sqrt(shares[mask])


def _build_pilot(modes: Mixture, positions: Array) -> Mixture:
    """Extend ``modes`` both ways in ρ, and toward each larger σ with ρ free or fixed.

    The likelihood levels off in those directions, which a mode's curvature does not show. On 29
    real tables, a fit without covariates needs 18% more density evaluations without this.
    """
    (*sd_positions, rho), free = positions, modes.scales
    fixed = free - free[:, rho, :, None] * free[:, None, rho] / free[:, rho, rho, None, None]
    components = [(3 * modes.shares, modes.centres, free)]
    for position, scales in [(rho, free), *product(sd_positions, (free, fixed))]:
        sd = np.sqrt(scales[:, position, position].clip(1e-12))[:, None]
        # A well identified coordinate has no ridge, and the prior limits the ridge of a weak one.
        direction = scales[:, position] / sd * np.minimum(1, np.minimum(sd / 0.15, 0.3 / sd))
        centres = modes.centres if position == rho else modes.centres + 3 * direction
        widened = free + 3 * direction[..., None] * direction[:, None]
        components.append((modes.shares, centres, widened))
    return Mixture.from_weights(*map(np.concatenate, zip(*components, strict=True)))


class KingSampler:
    """Samples the working parameters. A sample's integral is the marginal likelihood.

    It uses importance sampling until that exceeds its budget, and then Markov chains, which 4 of 13
    real fits with covariates needed.
    """

    def __init__(self, density: LogPosterior, modes: list[Mode], rng: np.random.Generator) -> None:
        main_modes, weights = _select_modes(modes)
        coordinates = Coordinates(density.lines, main_modes, density.prior.alpha_scale)
        self.target, self.rng = Target(density, coordinates), rng
        approximations = map(coordinates.transform_mode, main_modes)
        centres, scales = map(np.array, zip(*approximations, strict=True))
        mixture = Mixture.from_weights(weights, centres, 1.5 * scales)
        dimension = centres.shape[1]
        if len(density.lines.group) > 2 and (peaks := self.target.find_modes(modes)):
            peaks, weights = _select_modes(peaks)
            centres = np.array([peak.point for peak in peaks])
            scales = np.array([clip_covariance(peak.covariance) for peak in peaks])
            mixture = Mixture.from_weights(weights, centres, inflate_leading(scales, 5, 1.3), 30.0)
        if 5 < dimension <= _MAX_REFIT_DIMENSION:
            mixture = self.target.add_ridge_components(mixture, main_modes[0])
        # Given the five leading coordinates, those of the effects are nearly normal.
        self._leading_count = 5 if dimension > _MAX_REFIT_DIMENSION else 0
        if self._leading_count:
            update = partial(add_local_components, self.target.with_gradient, self._leading_count)
            self._importance = ImportanceSampler(self.target, mixture, rng, update=update)
        else:
            pilot = _build_pilot(mixture, coordinates.positions[2:5])
            self._importance = ImportanceSampler(self.target, mixture, rng, pilot=pilot)
        self._first_target_ess = 0.0
        self._chains: IndependenceHMCSampler | None = None

    def run(self, target_ess: float) -> Sample:
        run_sampler = self._chains.run if self._chains else self._run_with_fallback
        sample = run_sampler(target_ess)
        with np.errstate(all="ignore"):  # extreme points have no weight
            return replace(sample, params=self.target.coordinates.to_working(sample.params)[0])

    def _run_with_fallback(self, target_ess: float) -> Sample:
        self._first_target_ess = self._first_target_ess or target_ess
        max_draws = _MAX_DRAWS_PER_ESS * max(self._first_target_ess, 1000)
        if self._leading_count:  # each draw costs more
            max_draws /= 2
        sample = self._importance.run(target_ess, max_draws)
        if sample.ess >= target_ess and not sample.problems:
            return sample
        self._chains = IndependenceHMCSampler(
            self.target.with_gradient,
            self.target,
            self._importance.resample_points(CHAIN_COUNT),
            self._importance.proposal,
            self.rng,
            self._leading_count,
        )
        # Later targets compensated for uneven weights, which the chains do not have.
        return self._chains.run(self._first_target_ess)
