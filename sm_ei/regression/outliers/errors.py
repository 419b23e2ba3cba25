"""The error model of the outlier tests: scale by unit size, and tail weight.

A unit's error is normal sampling noise, of variance a v, plus a term of squared scale
(τ² + c v) exp(features · β), which is the sum of a normal and a Student's t. With a t alone, normal
noise added to heavy tails would bias the degrees of freedom upwards. The t is a scale mixture of
normals with an inverse gamma variance, so every probability is a short sum of normal ones. The
parameters are integrated over, because a few dozen units barely identify the tails.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import linalg, special

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import create_generator, split_into_blocks
from sm_ei.regression.outliers import small_counts
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.unit_arrays import UnitArrays

# Trapezoid rule over the normal score of the t's variance, accurate to probabilities of 1e-12.
_NODE_SCORES = np.linspace(-3.25, 7.15, 17)
_NODE_WEIGHTS = special.softmax(-(_NODE_SCORES**2) / 2)
MIN_PVALUE = 1e-15
MIN_DF = 2.0
# Without a cap on the normal component's share, typical units would not identify the tails.
_MAX_NORMAL_SHARE = 0.8
# Parameter indices: log τ², log c, then the logits of a, of MIN_DF / df and of the normal
# component's share, then β. Saved screens store the parameters in this order.
_CONSTANT, _SCALED, _SAMPLING, _TAIL, _NORMAL, _FEATURES = 0, 1, 2, 3, 4, slice(5, None)
_PRIOR_SD, _FEATURE_SD = [2.5, 2.5, 2.5, 1.2, 1.3], 0.25
# Contamination: with probability 1 / (unit count + _CONTAMINATION_UNITS) a count is erroneous, and
# uniform over _OUTLIER_RANGE standard deviations. Without this component a few erroneous counts
# would be fitted as heavy tails and mask each other. These constants and the prior means trade
# false positives against power; the screening priors benchmark derives them.
_OUTLIER_RANGE, _CONTAMINATION_UNITS = 22.0, 50
_TAIL_MEAN, _NORMAL_MEAN = -0.3, -1.2
# In a large table without regions, the unmodelled regional effects make much of the error normal,
# which would be fitted as lighter tails. This prior mean is that of US counties fitted without
# their states, the most conservative of the real tables.
_POOLED_NORMAL_MEAN, _POOLED_UNITS = 1.2, 500
# A count with less binomial variance than this is never modelled as underdispersed.
_SMALL_COUNT = 5.0
_MAX_SAMPLE_SIZE, _EXTREME_COUNT = 8000, 2000


@dataclass(frozen=True)
class UnitFeatures(UnitArrays):
    """The inputs of each unit's error variance that do not depend on its count.

    ``sampling`` is v. ``estimation`` is the prediction's variance as a fraction of the unit's.
    ``regional`` is the squared scale of a regional effect that no other unit identifies. ``factor``
    multiplies the t's squared scale. ``skew`` is a feature that takes the residual's sign.
    """

    sampling: Array
    estimation: Array
    regional: Array
    factor: Array
    skew: Array
    features: Array

    @property
    def smallness(self) -> Array:
        """From 0 for a large expected count to 1 for one near zero."""
        return _SMALL_COUNT * self.sampling / (1 + _SMALL_COUNT * self.sampling)


@dataclass(frozen=True)
class TailPrior:
    """The minimum degrees of freedom, and the prior mean logit of the normal component's share."""

    min_df: float
    normal_mean: float

    @classmethod
    def for_table(
        cls, unit_count: int, has_regions: bool = False, min_df: float = MIN_DF
    ) -> TailPrior:
        is_pooled = unit_count >= _POOLED_UNITS and not has_regions
        return cls(min_df, _POOLED_NORMAL_MEAN if is_pooled else _NORMAL_MEAN)


@dataclass(frozen=True)
class ErrorModel:
    """Weighted draws of the error model's parameters, one per row."""

    params: Array
    weights: Array
    tails: TailPrior

    @classmethod
    def from_normal(
        cls, units: UnitFeatures, variance: float, sampling_factor: float
    ) -> ErrorModel:
        """Return normal errors of constant ``variance``, plus scaled sampling noise."""
        leading_params = [np.log(variance), -30, special.logit(0.99 * sampling_factor), -7, 0]
        params = np.pad(leading_params, (0, units.features.shape[1] + 1))
        return cls.from_params(params, TailPrior.for_table(len(units)))

    @classmethod
    def from_params(cls, params: Array, tails: TailPrior) -> ErrorModel:
        """Build from one parameter vector, or several of equal weight."""
        params = np.atleast_2d(params)
        return cls(params, np.full(len(params), 1 / len(params)), tails)

    @cached_property
    def centre(self) -> ErrorModel:
        return ErrorModel.from_params(self.weights @ self.params, self.tails)

    @property
    def df(self) -> float:
        return float(1 / (self.weights @ self._inverse_df))

    @property
    def _inverse_df(self) -> Array:
        learned = special.expit(np.maximum(self.params[:, _TAIL], -7)) / MIN_DF
        return np.minimum(learned, 1 / self.tails.min_df)

    @cached_property
    def _nodes(self) -> Array:
        """The variance multiplier of the normal-plus-t term, by draw and quadrature node."""
        normal = _MAX_NORMAL_SHARE * special.expit(self.params[:, _NORMAL, None])
        return normal + (1 - normal) * _compute_variance_nodes(self._inverse_df)

    def compute_components(
        self, units: UnitFeatures, side: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Return the sampling variance's factor a and the t's squared scale, by draw and unit."""
        params, sampling = self.params.T[:, :, None], units.sampling
        sampling_factor = special.expit(params[_SAMPLING])
        size_term = np.exp(params[_SCALED]) * sampling / (1 + sampling)
        squared_scale = np.exp(params[_CONSTANT]) + size_term
        feature_factor = np.exp(self.params[:, _FEATURES] @ _stack_features(units, side).T)
        sampling_factor = sampling_factor + (1 - sampling_factor) * units.smallness
        return sampling_factor, squared_scale * feature_factor * units.factor

    def compute_variances(self, units: UnitFeatures, noise: Array, side: Array) -> Array:
        """Return the error variance by draw, quadrature node and unit."""
        sampling_factor, squared_scale = self.compute_components(units, side)
        estimation = units.estimation * (sampling_factor * units.sampling + squared_scale)
        normal = sampling_factor * noise + estimation
        variances = squared_scale[:, None] * self._nodes[:, :, None]
        variances += normal[:, None]
        if units.regional.any():
            variances += _compute_variance_nodes(np.array([1 / 3]))[0, :, None] * units.regional
        return variances

    def compute_tail(
        self, units: UnitFeatures, distance: Array, noise: Array, side: Array
    ) -> tuple[Array, Array]:
        """Return the probability of an error beyond ``distance`` on ``side``, and the density."""
        probability, density = np.empty((2, len(units)))
        weights = np.outer(self.weights, _NODE_WEIGHTS).ravel()
        for block in split_into_blocks(len(units), len(weights)):
            variances = self.compute_variances(units[block], noise[block], side[block])
            precision = 1 / np.sqrt(variances.reshape(len(weights), -1))
            scores = np.minimum(distance[block] * precision, 20)
            probability[block] = weights @ special.ndtr(-scores)
            density[block] = weights @ (np.exp(-(scores**2) / 2) * precision)
        return probability, density / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class ResidualSample(UnitArrays):
    """Residuals, with their sampling variances ``noise``.

    ``contamination`` is each residual's density under the contamination component. Residuals of
    counts also carry the ``counts`` and their predicted ``logit``.
    """

    units: UnitFeatures
    residual: Array
    noise: Array
    weights: Array
    contamination: Array
    standardized: Array
    counts: Logits | None = None
    logit: Array | None = None

    @classmethod
    def from_residuals(
        cls, units: UnitFeatures, residual: Array, noise: Array, variance: Array
    ) -> ResidualSample:
        """Build a sample, given the current estimate of each residual's ``variance``."""
        # Residuals of units left out in turn overlap, and together hold n − p degrees of freedom.
        weights = 1 / (1 + units.estimation)
        sd = np.sqrt(variance)
        contamination = 1 / ((len(units) + _CONTAMINATION_UNITS) * _OUTLIER_RANGE * sd)
        return cls(units, residual, noise, weights, contamination, residual / sd)

    def subsample(self) -> ResidualSample:
        """Keep the most extreme units, and a reweighted systematic sample of the rest.

        This bounds the cost of fitting the error model, whatever the number of units.
        """
        unit_count, sampled_count = len(self.units), _MAX_SAMPLE_SIZE - _EXTREME_COUNT
        if unit_count <= _MAX_SAMPLE_SIZE:
            return self
        order = np.argsort(-np.abs(self.standardized), kind="stable")
        stride = (unit_count - _EXTREME_COUNT) / sampled_count
        ranks = _EXTREME_COUNT + (stride * (np.arange(sampled_count) + 0.5)).astype(int)
        subset = self[order[np.r_[:_EXTREME_COUNT, ranks]]]
        multiplicities = np.repeat([1, stride], [_EXTREME_COUNT, sampled_count])
        return replace(subset, weights=subset.weights * multiplicities)

    @cached_property
    def _small_count_table(self) -> tuple[Array, Array]:
        """The mask of the small counts, and the table of their exact likelihoods."""
        is_small = self.units.sampling > 1 / _SMALL_COUNT
        if self.counts is None or self.logit is None or not is_small.any():
            return np.zeros(len(is_small), bool), np.empty(0)
        is_small &= small_counts.is_tabulable(self.counts, self.logit)
        return is_small, small_counts.tabulate(self.counts[is_small], self.logit[is_small])

    @property
    def _normal_noise(self) -> Array:
        """``noise``, but 0 for small counts, whose tabulated likelihood includes it."""
        return np.where(self._small_count_table[0], 0, self.noise)

    def _compute_variances(self, errors: ErrorModel) -> Array:
        return errors.compute_variances(self.units, self._normal_noise, np.sign(self.residual))

    def _compute_densities(self, variances: Array) -> Array:
        """Return each residual's density by draw, quadrature node and unit."""
        precision, (is_small, table) = 1 / variances, self._small_count_table
        exponent = np.maximum(precision * (-(self.residual**2) / 2), -200)
        densities = np.exp(exponent) * np.sqrt(precision / (2 * np.pi))
        if is_small.any():
            densities[..., is_small] = small_counts.interpolate(table, variances[..., is_small])[0]
        return densities

    def _differentiate_densities(self, variances: Array, densities: Array) -> Array:
        """Return the derivatives of ``densities`` with respect to ``variances``."""
        slopes = densities * (self.residual**2 / variances - 1) / (2 * variances)
        is_small, table = self._small_count_table
        if is_small.any():
            slopes[..., is_small] = small_counts.interpolate(table, variances[..., is_small])[1]
        return slopes

    def loglike(self, errors: ErrorModel) -> Array:
        """Return the weighted log-likelihood of each draw."""
        loglikes = np.zeros(len(errors.params))
        for block in split_into_blocks(len(self), len(errors.params) * len(_NODE_SCORES)):
            subset = self[block]
            densities = subset._compute_densities(subset._compute_variances(errors))
            loglikes += np.log(_NODE_WEIGHTS @ densities + subset.contamination) @ subset.weights
        return loglikes

    def compute_scores(self, errors: ErrorModel) -> tuple[float, Array]:
        """Return one draw's log-likelihood, and its gradient by unit and parameter.

        The last column is the derivative with respect to log ``factor``.
        """
        (params,), units, side = errors.params, self.units, np.sign(self.residual)
        (variances,) = self._compute_variances(errors)
        density = self._compute_densities(variances)
        likelihood = _NODE_WEIGHTS @ density + self.contamination
        slopes = self._differentiate_densities(variances, density) / likelihood
        (sampling_factor,), (squared_scale,) = errors.compute_components(units, side)
        perturbed_params = params + 1e-4 * np.eye(len(params))[[_CONSTANT, _TAIL, _NORMAL]]
        nodes, *perturbed_nodes = ErrorModel.from_params(perturbed_params, errors.tails)._nodes
        node_slopes = (np.array(perturbed_nodes) - nodes) / 1e-4
        factors = np.array([np.ones_like(nodes), nodes, *node_slopes])
        by_normal, by_squared_scale, *by_shape = (_NODE_WEIGHTS * factors) @ slopes
        by_scale = squared_scale * (by_squared_scale + units.estimation * by_normal)
        log_ratio = params[_CONSTANT] - params[_SCALED] + np.log1p(1 / units.sampling)
        constant_share = special.expit(log_ratio)
        by_sampling_factor = by_normal * (self._normal_noise + units.estimation * units.sampling)
        columns = [
            by_scale * constant_share,
            by_scale * (1 - constant_share),
            by_sampling_factor * (1 - sampling_factor) * special.expit(params[_SAMPLING]),
            *(squared_scale * by_shape),
            *(by_scale * _stack_features(units, side).T),
            by_scale,
        ]
        return float(np.log(likelihood) @ self.weights), np.array(columns).T


class ErrorPosterior:
    """The posterior of the error model. Its ``mode`` is found by scoring from ``start``."""

    def __init__(
        self, sample: ResidualSample, tails: TailPrior, start: ErrorModel | None = None
    ) -> None:
        self.sample = sample = sample.subsample()
        self.tails = tails
        feature_count = sample.units.features.shape[1] + 1
        log_scale = np.log(max(np.quantile(sample.residual**2, 0.68), 1e-16)) - 1.5
        sampling = np.median(sample.units.sampling / (1 + sample.units.sampling))
        means = [log_scale, log_scale - np.log(sampling), 2.0, _TAIL_MEAN, tails.normal_mean]
        self.prior_mean = np.pad(means, (0, feature_count))
        self.prior_sd = np.append(_PRIOR_SD, np.full(feature_count, _FEATURE_SD))
        params = start.centre.params[0] if start else self.prior_mean
        self.mode, self.information = self._find_mode(params)

    def _find_mode(self, start: Array) -> tuple[ErrorModel, Array]:
        """Return the mode and the information there, by scoring with backtracking."""
        params = start.copy()
        # The likelihood is flat beyond min_df, so a search that started there could not leave.
        params[_TAIL] = min(params[_TAIL], special.logit(MIN_DF / self.tails.min_df) - 0.01)
        objective, gradient, information = self._evaluate_objective(params)
        for _ in range(40):
            step = np.linalg.solve(information, gradient)
            if step @ gradient < 0.01:
                break
            step /= max(1, np.abs(step).max() / 2)
            for _ in range(8):
                if (trial := self._evaluate_objective(params + step))[0] > objective:
                    break
                step /= 3
            else:
                break
            params, (objective, gradient, information) = params + step, trial
        return ErrorModel.from_params(params, self.tails), information

    def _compute_log_prior(self, params: Array) -> Array:
        return -(((params - self.prior_mean) / self.prior_sd) ** 2).sum(axis=-1) / 2

    def _evaluate_objective(self, params: Array) -> tuple[float, Array, Array]:
        """Return the log posterior, its gradient and the outer-product information."""
        loglike, scores = self.sample.compute_scores(ErrorModel.from_params(params, self.tails))
        weighted, precision = scores[:, :-1].T * self.sample.weights, self.prior_sd**-2
        return (
            loglike + float(self._compute_log_prior(params)),
            weighted.sum(axis=1) - precision * (params - self.prior_mean),
            weighted @ scores[:, :-1] + np.diag(precision),
        )

    def draw(self, unit_count: int) -> ErrorModel:
        """Draw by importance resampling at fixed points, with fewer draws for more units."""
        point_count = 2 ** int(np.clip(np.log2(250_000 / len(self.sample.units)), 7, 9))
        points = _generate_normal_points(point_count, len(self.prior_sd))
        root = linalg.cholesky(np.linalg.inv(self.information), lower=True)
        params = self.mode.params + (1 + 1 / len(root)) * points @ root.T
        params = params[order := np.argsort(params[:, _TAIL])]
        weights = special.softmax(
            self.sample.loglike(ErrorModel.from_params(params, self.tails))
            + self._compute_log_prior(params)
            + (points[order] ** 2).sum(axis=1) / 2
        )
        draw_count = int(np.clip(25_000 // unit_count, 6, 128))
        resampled = np.searchsorted(np.cumsum(weights), (np.arange(draw_count) + 0.5) / draw_count)
        indices, multiplicities = np.unique(resampled, return_counts=True)
        return ErrorModel(params[indices], multiplicities / draw_count, self.tails)


def estimate_regional_factors(
    sample: ResidualSample, errors: ErrorModel, regions: Array, keep: Array
) -> Array:
    """Return each unit's ``factor``: an empirical Bayes estimate from its region's other units."""
    slopes = keep * sample.compute_scores(errors)[1][:, -1] * sample.weights
    sampling_factor, squared_scale = (part[0] for part in errors.compute_components(sample.units))
    scale_share = squared_scale / (squared_scale + sampling_factor * sample.units.sampling)
    information = keep * sample.weights * scale_share**2
    information *= (slopes @ slopes) / max(information.sum(), 1e-300)
    working_score = slopes + information * np.log(sample.units.factor)
    region_score, precision = np.bincount(regions, working_score), np.bincount(regions, information)
    # The variance of the regions' log factors, by maximum likelihood on a grid.
    grid = np.linspace(0, 1.2, 25)[:, None] ** 2
    loglikes = grid * region_score**2 / (1 + grid * precision) - np.log1p(grid * precision)
    between_variance = grid[loglikes.sum(axis=1).argmax(), 0]
    peer_precision = precision[regions] - information
    posterior_variance = between_variance / (1 + between_variance * peer_precision)
    return np.exp(np.clip(posterior_variance * (region_score[regions] - working_score), -3, 3))


def solve_tail_distance(
    compute_tail: Callable[[Array, Array], tuple[Array, Array]],
    probability: float,
    df: float,
    scale: Array,
    max_distance: float,
) -> Array:
    """Solve ``compute_tail(indices, distance) = probability`` for each unit's distance.

    Uses a bracketed secant method on the logs of both, starting from the quantile of a t.
    """
    low, high = np.full((2, len(scale)), [[-25.0], [np.log(max_distance)]])
    distance = np.clip(np.log(-special.stdtrit(df, probability) * scale), low, high)
    previous_distance, previous_error = np.full((2, len(scale)), np.nan)
    active = np.arange(len(scale))
    for _ in range(60):
        current = distance[active]
        tail_probability, density = compute_tail(active, np.exp(current))
        error = np.log(tail_probability / probability)
        low[active] = np.where(error > 0, current, low[active])
        high[active] = np.where(error > 0, high[active], current)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = (error - previous_error[active]) / (current - previous_distance[active])
            newton_slope = -np.exp(current) * density / tail_probability
            step = -error / np.where(slope < 0, slope, newton_slope)
        trial = current + np.clip(step, -1, 1)
        is_bracketed = (low[active] <= trial) & (trial <= high[active])
        previous_distance[active], previous_error[active] = current, error
        distance[active] = np.where(is_bracketed, trial, (low[active] + high[active]) / 2)
        # The error after a step is about the step's square.
        active = active[np.abs(distance[active] - current) > np.where(is_bracketed, 3e-3, 1e-4)]
        if not len(active):
            break
    return np.exp(distance)


def _stack_features(units: UnitFeatures, side: Array | float) -> Array:
    return np.column_stack([units.features, units.skew * side])


def _compute_variance_nodes(inverse_df: Array) -> Array:
    """Return the t's variance by draw and node, scaled to be orthogonal to the degrees of freedom."""
    shape = 0.5 / inverse_df[:, None]
    return shape / special.gammaincinv(shape, special.ndtr(-_NODE_SCORES)) / (1 + 0.5 / shape) ** 2


@cache
def _generate_normal_points(count: int, dimension: int) -> Array:
    """Return antithetic standard normal points whose sample covariance is exactly the identity."""
    scores = special.ndtri((np.arange(count // 2) + 0.5) / (count // 2))
    half = create_generator(0).permuted(np.tile(scores, (dimension, 1)), axis=1).T
    half = half @ np.linalg.inv(linalg.cholesky(half.T @ half / len(half)))
    return np.vstack([half, -half])
