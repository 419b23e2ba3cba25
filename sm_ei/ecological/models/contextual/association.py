"""Steps 1 and 2: the ecological association, fitted in full and with a tempered likelihood.

Group r has rates p_r, a multinomial logit of the covariates, and all of a unit's logits are shifted by
normal unit effects of variances σ². To first order a unit with group shares x and n people then has
outcome shares t with mean Σ x_r p_r and covariance J / n + J diag(σ²) J, where
J = Σ x_r (diag p_r − p_r p_rᵀ). The likelihood is Student's t with that mean and scale.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.ecological.models.contextual.prior import ContextualPrior
from sm_ei.ecological.models.contextual.regions import RegionErrors, RegionVarianceComponents
from sm_ei.ecological.models.goodman import GoodmanRegression
from sm_ei.ecological.models.logits import LogitLayout, LogitParameters, to_rates
from sm_ei.ecological.problem import Predictors, Problem
from sm_ei.ecological.spec import mask_possible_cells
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import map_blocks, split_into_blocks
from sm_ei.numerics.optimize import BlockArrow, Maximum, Mode, maximize_by_scoring

LIKELIHOOD_DF = 8
# The mean number of people assumed in a unit where the totals are only weights.
_DEFAULT_UNIT_SIZE = 1000
# The scale of the half-normal prior on each σ.
_UNIT_EFFECT_SCALE = 0.1


@dataclass(frozen=True)
class Association:
    """The regression's inputs and its two fits.

    Arrays are by (unit, column), with the units in ``Margins.order`` and the columns in sorted order.
    """

    problem: Problem
    prior: ContextualPrior

    @cached_property
    def full_fit(self) -> AssociationFit:
        """The source of the parameters, the predictions and the marginal likelihood."""
        density, start = self.density_and_start
        if not self.has_regions:
            start = self.tempered_fit.maximum.point
        return AssociationFit(density, maximize_by_scoring(density.evaluate, start))

    @cached_property
    def tempered_fit(self) -> AssociationFit:
        """The source of the tables. Confounding does not average out, so units count for less here."""
        density, start = self.density_and_start
        constants = self.prior.calibration
        likelihood = density.likelihood.with_resolution(constants.resolution)
        density = replace(density, likelihood=likelihood, effective_units=constants.effective_units)
        return AssociationFit(density, maximize_by_scoring(density.evaluate, start))

    @cached_property
    def estimation_error(self) -> tuple[Mode, RegionErrors | None]:
        """The tempered fit's normal approximation: for the common parameters, and for any regions.

        It omits the curvature of the links, since data that push a rate toward 0 are often confounded
        and do not show that the rate is known precisely.
        """
        fit = self.tempered_fit
        information = fit.density.evaluate(fit.maximum.point, True, with_curvature=False)[2]
        assert information
        mode = replace(fit.mode, hessian=-information.marginal)
        if not self.has_regions:
            return mode, None
        logits = self.layout.split(mode.point[None]).logits + fit.offsets
        people = np.array([np.bincount(self.regions, group) for group in self.people.T])
        return mode, RegionErrors.from_information(self.layout, information, logits, people)

    @cached_property
    def layout(self) -> LogitLayout:
        return LogitLayout.from_problem(self.problem, outcome_dispersions=True)

    @cached_property
    def people(self) -> Array:
        return self.problem.margins.ordered.groups[:, self.layout.group_order]

    @cached_property
    def counts(self) -> Array:
        return self.problem.margins.ordered.outcomes[:, self.layout.outcome_order]

    @cached_property
    def covariates(self) -> Array:
        covariates = self.layout.standardise(self.problem.predictors().covariates)
        return covariates[self.problem.margins.order]

    @cached_property
    def people_scale(self) -> float:
        """The factor that converts totals to people: 1, unless the totals are only weights."""
        total = self.problem.margins.total
        return 1.0 if total.max() >= 2 else _DEFAULT_UNIT_SIZE / total.mean()

    @property
    def trial_scale(self) -> float:
        """The factor that converts totals to choices. Each person has one for each seat."""
        return self.people_scale * self.problem.spec.seats

    @property
    def regions(self) -> Array:
        """Each unit's region index, in order of first appearance so that labels do not matter."""
        return self._factorized_regions[0]

    @property
    def has_regions(self) -> bool:
        return bool(self.regions.any())

    def locate_regions(self, units: Predictors) -> Array:
        """Return each unit's region index, as in ``regions``."""
        return np.argsort(self._factorized_regions[1])[units.regions]

    @cached_property
    def _factorized_regions(self) -> tuple[Array, Array]:
        codes, order = self.problem.predictors().regions, self.problem.margins.order
        indices, uniques = pd.factorize(np.zeros_like(order) if codes is None else codes[order])
        return indices, np.asarray(uniques)

    @cached_property
    def density_and_start(self) -> tuple[LogPosterior, Array]:
        """The untempered log posterior, with any variance components estimated, and a starting vector."""
        layout, scale = self.layout, self.trial_scale
        people, counts = scale * self.people, scale * self.counts
        likelihood = Likelihood(layout, people, counts, self.covariates, self.regions)
        is_possible = layout.sort_cells(mask_possible_cells(self.problem.spec.zeros, layout.shape))
        components = RegionVarianceComponents(layout) if self.has_regions else None
        density = LogPosterior(likelihood, self.prior, is_possible, components)
        return density.estimate_components() if components else (density, density.find_start())


@dataclass(frozen=True)
class AssociationFit:
    """A log posterior with its maximum."""

    density: LogPosterior
    maximum: Maximum

    @cached_property
    def offsets(self) -> Array:
        return self.density.compute_offsets(self.maximum.point)

    @cached_property
    def mode(self) -> Mode:
        """The mode of the working parameters, with any regions' effects and variances integrated out."""
        mode, components = self.maximum.mode, self.density.components
        if not components:
            return mode
        effects = self.density.get_region_effects(self.maximum.point)
        return replace(mode, value=mode.value + components.compute_log_mass(effects))


@dataclass(frozen=True)
class LogPosterior:
    """The log of the prior times the likelihood to the power 1 / (1 + N / ``effective_units``).

    N is the number of units in a region. With ``components``, a vector has each region's random
    effects on the logits after the working parameters.
    """

    likelihood: Likelihood
    prior: ContextualPrior
    is_possible: Array  # (group, outcome)
    components: RegionVarianceComponents | None
    effective_units: float = np.inf

    def evaluate(
        self, vector: Array, with_information: bool, with_curvature: bool = True
    ) -> tuple[float, Array, BlockArrow | None]:
        """Return the log density, its gradient, and optionally its information matrix."""
        layout, powers = self.likelihood.layout, self._powers
        parameters, logits = layout.split(vector[None]), slice(layout.logit_size)
        values, scores, matrices = self.likelihood.evaluate_regions(
            parameters, self.compute_offsets(vector), with_information, with_curvature
        )
        value, gradient = self._evaluate_prior(parameters)
        value, gradient = value + powers @ values, gradient + powers @ scores
        if self.components:
            shrinkage = self.get_region_effects(vector) @ self._region_precision
            value += self.evaluate_region_prior(vector).sum()
            gradient = np.append(gradient, powers[:, None] * scores[:, logits] - shrinkage)
        if not with_information:
            return value, gradient, None
        matrices *= powers[:, None, None]
        corner = matrices.sum(axis=0) + self._compute_prior_information(parameters)
        if not self.components:
            return value, gradient, BlockArrow.dense(corner)
        edges = matrices[:, logits]
        blocks = edges[..., logits] + self._region_precision
        return value, gradient, BlockArrow(corner, edges, blocks)

    def find_start(self) -> Array:
        """Return a starting vector from Goodman's regression, or with regions from the overall shares."""
        likelihood, layout, overall = self.likelihood, self.likelihood.layout, self._overall_shares
        rates = np.tile(overall, (layout.shape[0], 1))
        sd = np.full_like(overall, _UNIT_EFFECT_SCALE)
        if not self.components:
            regression = GoodmanRegression(likelihood.x.T, likelihood.total, ridge=1e-3)
            rates = np.maximum(regression.estimate_rates(likelihood.t.T), rates / 5)
            variances = regression.weights @ regression.compute_residuals(likelihood.t.T) ** 2
            sd = (np.sqrt(variances) / (2 * overall * (1 - overall))).clip(0.05, 0.5)
        slopes = np.zeros((len(layout.slope_groups), layout.shape[1], 1))
        working = layout.join(np.log(rates)[..., None], np.log(sd)[:, None], slopes)[0]
        return np.pad(working, (0, len(self._powers) * layout.logit_size if self.components else 0))

    def estimate_components(self) -> tuple[LogPosterior, Array]:
        """Return a copy with estimated variance components, and a vector near its mode.

        Three steps of Fisher scoring alternate with each update of the components.
        """
        density, point = self, self.find_start()
        for _ in range(30):
            assert density.components
            maximum = maximize_by_scoring(density.evaluate, point, 3)
            old, new = density.components, density.components.update(maximum)
            density, point = replace(density, components=new), maximum.point
            # Far from the mode, two successive estimates can agree by chance.
            is_near_mode = maximum.gain < 0.1 * len(self._powers)
            if is_near_mode and np.allclose(new.sds, old.sds, rtol=0.01, atol=0.002):
                break
        return density, point

    def get_region_effects(self, vector: Array) -> Array:
        """Return the random effects by (region, working logit)."""
        layout = self.likelihood.layout
        return vector[layout.size :].reshape(-1, layout.logit_size)

    def compute_offsets(self, vector: Array) -> Array:
        """Return the ``offsets`` that ``Likelihood`` takes."""
        offsets = np.where(self.is_possible, 0, -np.inf)[..., None]
        if not self.components:
            return offsets
        return offsets + self.likelihood.layout.to_logits(self.get_region_effects(vector).T)

    def evaluate_region_prior(self, vector: Array) -> Array:
        """Return the log prior density of each region's random effects."""
        effects, precision = self.get_region_effects(vector), self._region_precision
        constant = np.linalg.slogdet(precision / (2 * np.pi))[1]
        return (constant - (effects @ precision * effects).sum(axis=1)) / 2

    @cached_property
    def _overall_shares(self) -> Array:
        return np.average(self.likelihood.t, axis=1, weights=self.likelihood.total)

    @cached_property
    def _powers(self) -> Array:
        """The exponent of each region's likelihood."""
        return 1 / (1 + self.likelihood.region_sizes / self.effective_units)

    @cached_property
    def _inverse_overall_power(self) -> float:
        """The inverse of the exponent that the likelihood would have with no regions."""
        return 1 + len(self.likelihood.total) / self.effective_units

    @cached_property
    def _dirichlet_weights(self) -> Array:
        """The prior of a group's rates. Its weight against the data is the same as with no regions."""
        sizes = self.likelihood.region_sizes
        scale = self._powers @ sizes / sizes.sum() * self._inverse_overall_power
        scale *= self.prior.calibration.concentration
        return scale * np.sqrt(np.maximum(self._overall_shares, 1e-4))

    @cached_property
    def _region_precision(self) -> Array:
        """Differences between regions are the most confounded, so tempering widens their prior too."""
        assert self.components
        level_sd = self.components.level_sd * np.sqrt(self._inverse_overall_power)
        return replace(self.components, level_sd=level_sd).precision

    @cached_property
    def _log_prior_constant(self) -> float:
        layout, weights = self.likelihood.layout, self._dirichlet_weights
        (group_count, outcome_count), column_count = layout.shape, len(layout.slope_groups)
        dirichlet = special.gammaln(weights.sum()) - special.gammaln(weights).sum()
        half_normal = np.log(2 / np.pi / _UNIT_EFFECT_SCALE**2) / 2
        normal = -np.log(2 * np.pi * self.prior.alpha_scale**2) / 2
        return float(
            group_count * (dirichlet + np.log(outcome_count) / 2)
            + outcome_count * half_normal
            + column_count * (outcome_count - 1) * normal
        )

    def _evaluate_prior(self, parameters: LogitParameters) -> tuple[float, Array]:
        """Return the normalised log prior and its gradient: Dirichlet rates, half-normal σ, normal α."""
        (logits, log_sd, slopes), weights = parameters, self._dirichlet_weights[:, None]
        log_rates = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        scaled_variances = np.exp(2 * log_sd) / _UNIT_EFFECT_SCALE**2
        d_slopes = slopes / -(self.prior.alpha_scale**2)
        value = (log_rates * weights).sum() + (log_sd - scaled_variances / 2).sum()
        value += np.vdot(slopes, d_slopes) / 2 + self._log_prior_constant
        d_logits = weights - weights.sum() * np.exp(log_rates)
        return value, self.likelihood.layout.join(d_logits, 1 - scaled_variances, d_slopes)[0]

    def _compute_prior_information(self, parameters: LogitParameters) -> Array:
        layout, rates = self.likelihood.layout, to_rates(parameters.logits).swapaxes(1, 2)
        diagonal = np.full(layout.size, self.prior.alpha_scale**-2)
        diagonal[: layout.logit_size + layout.shape[1]] = np.append(
            np.zeros(layout.logit_size),
            2 * np.exp(2 * parameters.dispersions) / _UNIT_EFFECT_SCALE**2,
        )
        matrix, centred = np.diag(diagonal), layout.contrasts - layout.contrasts @ rates.mT
        covariances = centred * rates @ centred.mT
        _get_group_blocks(matrix, layout)[:] = self._dirichlet_weights.sum() * covariances
        return matrix


class Likelihood:
    """The log-likelihood of one working vector, from the arrays of an ``Association``.

    Its methods take ``offsets`` to the logits by (group, outcome, region): the regions' random effects,
    and −∞ in an impossible cell. It holds the units sorted by region, and ``x`` and ``t`` have them last.
    """

    def __init__(
        self, layout: LogitLayout, people: Array, counts: Array, covariates: Array, regions: Array
    ) -> None:
        self.layout, self.region_sizes = layout, np.bincount(regions)
        self._order = np.argsort(regions, kind="stable")
        self._regions, self._covariates = regions[self._order], covariates[self._order]
        people, counts = (np.ascontiguousarray(side[self._order].T) for side in (people, counts))
        self.total = people.sum(axis=0)
        self.x = people / self.total
        # A continuity correction adds 0.5 to each count, observed and expected, so that no variance is 0.
        self._share_shift = 0.5 / (self.total + 0.5 * len(counts))
        self._share_scale = 1 - len(counts) * self._share_shift
        self.t = counts * (self._share_scale / self.total) + self._share_shift
        dimension = len(counts) - 1
        self._df, self._nugget = float(LIKELIHOOD_DF + dimension), 0.0
        self._constants = special.gammaln(self._df / 2) - special.gammaln(LIKELIHOOD_DF / 2)
        self._constants += dimension * np.log(self._share_scale / np.sqrt(LIKELIHOOD_DF * np.pi))

    def with_resolution(self, resolution: float) -> Likelihood:
        """Return an unnormalised copy that adds noise of sd ``resolution`` × the second largest share.

        An outcome smaller than that noise then says nothing of the others, and adds no dimension.
        """
        shares = (self.t - self._share_shift) @ self.total / self.total.sum()
        coarse = copy.copy(self)
        coarse._nugget = (resolution * np.sort(shares)[-2]) ** 2
        coarse._df -= (coarse._nugget / (shares**2 + coarse._nugget + 1e-300)).sum()
        return coarse

    def evaluate_units(self, working: Array, offsets: Array) -> Array:
        """Return each unit's log-likelihood, in the constructor's order of units."""
        return self._evaluate(self.layout.split(working[None]), offsets, False)[0][
            np.argsort(self._order)
        ]

    def evaluate_regions(
        self,
        parameters: LogitParameters,
        offsets: Array,
        with_information: bool,
        with_curvature: bool = True,
    ) -> tuple[Array, Array, Array]:
        """Return each region's log-likelihood, its score, and optionally its information."""
        terms, scores, matrices = self._evaluate(parameters, offsets, with_information)
        if with_information and with_curvature:
            self._add_curvature(matrices, scores, parameters.logits + offsets)
        return np.bincount(self._regions, terms), scores, matrices

    def _add_curvature(self, matrices: Array, scores: Array, logits: Array) -> None:
        """Add the curvature of the log links in place, where the data push a rate or a variance to 0.

        Fisher's information vanishes there, so without this term the search overshoots.
        """
        layout, contrasts, size = self.layout, self.layout.contrasts, self.layout.logit_size
        descent = np.maximum(-layout.to_logits(scores[:, :size].T), 0).transpose(2, 0, 1)
        rates = to_rates(logits).transpose(2, 0, 1)
        centred = contrasts - (rates @ contrasts.T)[..., None]
        _get_group_blocks(matrices, layout)[:] += centred * descent[:, :, None] @ centred.mT
        dispersions = size + np.arange(layout.shape[1])
        matrices[:, dispersions, dispersions] += 2 * np.maximum(-scores[:, dispersions], 0)

    def _evaluate(
        self, parameters: LogitParameters, offsets: Array, with_information: bool
    ) -> tuple[Array, Array, Array]:
        """Return the log-likelihood by unit, and the score and any information by region."""
        layout, region_count = self.layout, len(self.region_sizes)
        terms = []
        scores = np.zeros((region_count, layout.size))
        matrices = np.zeros((region_count if with_information else 0, layout.size, layout.size))
        blocks = split_into_blocks(len(self.total), layout.size * layout.shape[1], 2**18)
        for regions, block_terms, block_scores, block_matrices in map_blocks(
            lambda units: self._evaluate_block(parameters, offsets, units, with_information), blocks
        ):
            terms.append(block_terms)
            scores[regions] += block_scores
            if with_information:
                matrices[regions] += block_matrices
        return np.concatenate(terms), scores, matrices

    def _evaluate_block(
        self, parameters: LogitParameters, offsets: Array, units: slice, with_information: bool
    ) -> tuple[slice, Array, Array, Array]:
        """Return a block's range of regions and its part of ``_evaluate``. Arrays have the units last."""
        layout, n_outcomes, regions = self.layout, self.layout.shape[1], self._regions[units]
        region_range = slice(regions[0], regions[-1] + 1)
        starts = np.searchsorted(regions, np.arange(region_range.start, region_range.stop))
        x, z = self.x[:, None, units], self._covariates[units]
        share_scale, share_shift = self._share_scale[units], self._share_shift[units]
        total, variances = self.total[units], np.exp(2 * parameters.dispersions)
        # Unlike indexing, take keeps the units last in memory too.
        unit_offsets = offsets.take(regions[:1] if len(starts) == 1 else regions, axis=2)
        rates = layout.compute_rates(parameters, z, unit_offsets)[..., 0]
        p = rates * share_scale + share_shift
        cells = x * p
        mean, j = cells.sum(axis=0), -np.einsum("rcu,rdu->cdu", cells, p)
        _get_diagonal(j)[:] += mean
        # The shares sum to 1. Filling that null direction gives the density of all but one of them.
        scale = j / total + _multiply(j * variances, j) + 1 / n_outcomes**2
        _get_diagonal(scale)[:] += self._nugget
        residual = self.t[:, units] - mean
        precision, log_det = _invert(scale)
        weighted = (precision * residual).sum(axis=1)
        distance, df = (weighted * residual).sum(axis=0), self._df
        terms = self._constants[units] - (log_det + df * np.log1p(distance / LIKELIHOOD_DF)) / 2

        # Reverse-mode differentiation: d_name is the derivative of the terms in name.
        d_mean = weighted * (df / (LIKELIHOOD_DF + distance))
        d_scale = (d_mean[:, None] * weighted - precision) / 2
        d_factor = _multiply(d_scale, j) * variances  # in one J of J diag(σ²) J
        d_j = d_factor + d_factor.swapaxes(0, 1) + d_scale / total
        d_p = d_mean + _get_diagonal(d_j) - 2 * _multiply(p, d_j)
        masses = rates * (x * share_scale)
        d_logits = masses * (d_p - (d_p * rates).sum(axis=1, keepdims=True))
        d_log_sd = 2 * (j * d_factor).sum(axis=0)
        gradients = d_logits, d_log_sd, d_logits[layout.slope_groups] * z.T[:, None]
        scores = layout.join(*(np.add.reduceat(part, starts, axis=-1) for part in gradients))
        if not with_information:
            return region_range, terms, scores, np.zeros(0)

        # Fisher's information, without the terms from the scale's dependence on the logits.
        centred = layout.contrasts.T[..., None] - (layout.contrasts @ rates)[:, None]
        logit_jacobian = masses[:, :, None] * centred
        slope_jacobian = logit_jacobian[layout.slope_groups] * z.T[:, None, None]
        jacobian = np.concatenate([logit_jacobian, slope_jacobian]).transpose(3, 1, 0, 2)
        jacobian = jacobian.reshape(len(total), n_outcomes, -1)
        solved = np.ascontiguousarray(precision.transpose(2, 0, 1)) @ jacobian
        dispersions = slice(layout.logit_size, layout.logit_size + n_outcomes)
        locations = np.array([*range(dispersions.start), *range(dispersions.stop, layout.size)])
        matrices = np.zeros((len(starts), layout.size, layout.size))
        matrices[:, locations[:, None], locations] = [
            jacobian[run].reshape(-1, len(locations)).T @ solved[run].reshape(-1, len(locations))
            for run in map(slice, starts, [*starts[1:], None], strict=True)
        ]
        squares = np.add.reduceat(_multiply(_multiply(j, precision), j) ** 2, starts, axis=2)
        matrices[:, dispersions, dispersions] = 2 * squares.T * (variances * variances.T)
        return region_range, terms, scores, matrices * (df / (df + 2))


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Return each unit's M⁻¹ and log det M, by the sweep operator (Goodnight 1979).

    It overwrites ``matrices``, and makes a third of the NumPy calls of ``numerics.small_matrices``.
    """
    pivots = np.empty(matrices.shape[1:])
    for k in range(len(pivots)):
        pivots[k] = matrices[k, k]
        matrices[k, k] = -1
        row = matrices[k] / pivots[k]
        matrices -= matrices[k, :, None] * row
        matrices[k] = matrices[:, k] = row
    return -matrices, np.log(pivots.prod(axis=0))


def _multiply(left: Array, right: Array) -> Array:
    """Return each unit's matrix product."""
    return np.einsum("ceu,edu->cdu", left, right)


def _get_group_blocks(matrices: Array, layout: LogitLayout) -> Array:
    """Return a writable view of the diagonal block of each group's logits."""
    size, shape = layout.logit_size, (layout.shape[0], len(layout.contrasts))
    logits = matrices[..., :size, :size].reshape(*matrices.shape[:-2], *shape, *shape)
    return np.einsum("...rcrd->...rcd", logits)


def _get_diagonal(matrices: Array) -> Array:
    """Return a writable view of each unit's diagonal."""
    return np.einsum("ccu->cu", matrices)
