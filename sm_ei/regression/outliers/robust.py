"""A robust regression of counts on the logit scale, with its errors learned from the residuals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from sm_ei.data.design import Design
from sm_ei.numerics import Array
from sm_ei.regression.outliers.errors import (
    MIN_DF,
    ErrorModel,
    ErrorPosterior,
    TailPrior,
    UnitFeatures,
    estimate_regional_factors,
)
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.outliers.predictive import CountPredictive
from sm_ei.regression.outliers.table import EXCLUSION_LEVEL, mask_flagged
from sm_ei.regression.outliers.trend import Regions, Trend, build_spline_basis, select_spline

# Beyond this many standard deviations, a unit's weight is inverse to its squared residual.
_FULL_WEIGHT_THRESHOLD = 2.0
_HUBER_THRESHOLD = 1.345
_UNITS_PER_FEATURE, _MAX_FEATURES = 60, 15
# A categorical term with at least this many levels is treated as regions.
_MIN_REGION_LEVELS = 5
# Added ballots can multiply a total by this much, as they do in filling a roll of which a third voted.
_MAX_INFLATION = 3


@dataclass(frozen=True)
class RobustFit:
    """``excluded`` masks the outliers left out, and ``smoothed`` names the columns with a spline."""

    predictive: CountPredictive
    excluded: Array
    smoothed: list[str]


def fit_robustly(
    counts: Logits,
    design: Design,
    regions: Array | None = None,
    smooth: bool = True,
    cleaned: bool = True,
    min_df: float = MIN_DF,
    unreliable: Array | None = None,
) -> RobustFit:
    """Fit the trend and the error model in turn. If ``cleaned``, exclude the outliers and refit.

    The error model ignores the ``unreliable`` units, a mask that must not depend on the counts.
    """
    estimator = _RobustEstimator(counts, design, Regions.from_codes(regions), unreliable)
    estimator.initialize(min_df)
    estimator.update()
    columns = dict(zip(design.names, design.matrix.T, strict=True))
    columns |= _list_size_columns(estimator.trend, np.log(counts.total))
    smoothed = estimator.add_splines(columns) if smooth else []
    estimator.update()
    estimator.update()
    predictive = estimator.build_final_predictive()
    for _ in range(3 if cleaned else 0):
        new_outliers = estimator.keep & mask_flagged(predictive.pvalue)
        if not new_outliers.any():
            new_outliers = estimator.find_masked_outliers(predictive)
        if not new_outliers.any() or not estimator.try_exclude(new_outliers):
            break
        estimator.update()
        predictive = estimator.build_final_predictive()
    return RobustFit(predictive, ~estimator.keep, smoothed)


def refit_errors(predictive: CountPredictive, keep: Array) -> CountPredictive:
    """Return ``predictive`` with the error model's posterior given the ``keep`` units."""
    sample = predictive.sample[keep & predictive.testable]
    posterior = ErrorPosterior(sample, predictive.errors.tails, predictive.errors)
    return replace(predictive, errors=posterior.draw(len(keep)))


def _cap_size(size: Array) -> Array:
    """Cap the log totals so that the largest count as equal.

    Added ballots raise a total and its count together. A trend or a variance that distinguished the
    largest totals would absorb them.
    """
    return np.minimum(size, np.quantile(size, 0.99) - np.log(_MAX_INFLATION))


def _varies_widely(size: Array) -> bool:
    """Whether log totals differ by more than added ballots could make them."""
    return bool(np.ptp(np.quantile(size, [0.1, 0.9])) > np.log(_MAX_INFLATION))


def _list_size_columns(trend: Trend, size: Array) -> dict[str, Array]:
    """Return size as a candidate for a spline, if it varies widely given the terms and regions.

    Given a term such as the roll, what remains of the total is turnout, which must not be a covariate.
    """
    flat_priors = np.full_like(trend.priors, 1e3)
    residuals = Trend(trend.matrix, size, np.ones(len(size)), trend.regions, flat_priors).residuals
    return {"log(total)": _cap_size(size)} if _varies_widely(residuals) else {}


def standardize(columns: Array) -> Array:
    """Centre, scale and clip to ±3, which limits the extrapolation of a unit's variance."""
    deviations = np.maximum(columns.std(axis=0), 1e-6 * np.abs(columns).max(axis=0) + 1e-300)
    return np.clip((columns - columns.mean(axis=0)) / deviations, -3, 3)


def _build_variance_features(total: Array, matrix: Array, leverage: Array) -> Array:
    """Return the variance's covariates: size, leverage and, with enough units, continuous columns."""
    size = np.log(total)
    columns = [
        size if _varies_widely(size) else _cap_size(size),
        np.log(leverage + leverage.mean()),
    ]
    continuous = [column for column in matrix.T if len(np.unique(column)) >= 10]
    if len(continuous) <= min(len(total) / _UNITS_PER_FEATURE, _MAX_FEATURES):
        columns += continuous
    return standardize(np.column_stack(columns))


def _find_region_codes(design: Design) -> Array | None:
    """Return each unit's level of the largest categorical term, if it has enough levels."""
    for start, stop in sorted(design.terms.values(), key=lambda span: span[0] - span[1]):
        if stop - start < _MIN_REGION_LEVELS - 1:
            break
        codes = np.unique(design.matrix[:, start:stop], axis=0, return_inverse=True)[1].ravel()
        if _MIN_REGION_LEVELS <= codes.max() + 1 <= stop - start + 1:
            return codes
    return None


class _RobustEstimator:
    """The mutable state of ``fit_robustly``.

    ``variance`` is that of each unit's true logit about the trend, and ``sampling_factor`` multiplies
    its sampling variance. ``region_scale`` is the squared scale of the regional effects. Each of the
    ``groups`` has its own variance factor: they are the regions, or else a categorical term's levels.
    """

    errors: ErrorModel
    trend: Trend

    def __init__(
        self, counts: Logits, design: Design, regions: Regions | None, unreliable: Array | None
    ) -> None:
        matrix = design.matrix
        self.groups = regions.codes if regions else _find_region_codes(design)
        self.is_reliable = np.ones(len(counts), bool) if unreliable is None else ~unreliable
        self.counts, self.regions = counts, regions
        # Orthogonal columns, each with a mean square of 1.
        self.basis = linalg.qr(matrix, mode="economic")[0] * np.sqrt(len(matrix))
        self.column_count, leverage = matrix.shape[1], (self.basis**2).sum(axis=1) / len(matrix)
        self.testable, self.keep = leverage < 1 - 1e-9, np.ones(len(counts), bool)
        self.features = _build_variance_features(counts.total, matrix, leverage)
        self.sampling_factor, self.factor, self.robust_weights = np.ones((3, len(counts)))
        self.region_scale = float(np.var(counts.empirical)) + 1e-6
        self.priors = np.full(regions.membership.shape[0] if regions else 0, self.region_scale)

    def initialize(self, min_df: float) -> None:
        """Fit the empirical logits with a common variance and Huber's weights."""
        counts, weights = self.counts, np.ones(len(self.counts)) / self.region_scale
        noise = counts.compute_sampling_variance(counts.empirical)
        for _ in range(6):
            self._fit_trend(counts.empirical, weights)
            squares = self.trend.residuals * (counts.empirical - self.trend.leave_one_out)
            median_variance = max(np.median(squares[self.testable]) / special.chdtri(1, 0.5), 1e-12)
            variance = median_variance * (1 + noise / np.median(noise)) / 2
            scores = np.sqrt(np.maximum(squares / variance, _HUBER_THRESHOLD**2))
            self.robust_weights = _HUBER_THRESHOLD / scores
            weights = self.robust_weights / variance
        self.variance = np.full(len(counts), median_variance)
        self.initial_sd = np.sqrt(median_variance)
        self.sampling_factor = self.sampling_factor * min(1, median_variance / np.median(noise))
        sample = self._build_predictive(None).sample[self.testable & self.is_reliable]
        tails = TailPrior.for_table(len(counts), self.groups is not None, min_df)
        self.errors = ErrorPosterior(sample, tails).mode

    def _fit_trend(self, response: Array, weights: Array) -> None:
        self.trend = Trend(self.basis, response, weights * self.keep, self.regions, self.priors)
        if self.regions:
            self.region_scale, self.priors = self.trend.update_region_variances(self.region_scale)

    def _build_predictive(self, errors: ErrorModel | None) -> CountPredictive:
        counts, logit = self.counts, self.trend.leave_one_out
        sampling = counts.compute_sampling_variance(logit)
        # Predictions that barely vary differ by the unit left out, so they would reveal its residual.
        level = standardize(logit[:, None]) * min(1, logit.std() / self.initial_sd)
        units = UnitFeatures(
            sampling,
            self.trend.variance / (self.sampling_factor * sampling + self.variance),
            self.regions.is_isolated * self.region_scale if self.regions else np.zeros_like(logit),
            self.factor,
            1 / (1 + 20 * sampling),  # small counts are inherently skewed
            np.column_stack([self.features, level]),
        )
        if errors is None:
            errors = ErrorModel.from_normal(units, self.variance[0], self.sampling_factor[0])
        return CountPredictive(counts, logit, self.testable, units, errors)

    def _reweight(self) -> None:
        """Update the robust weights, and take one penalised quasi-likelihood step."""
        units = self._build_predictive(self.errors).units
        (self.sampling_factor,), (self.variance,) = self.errors.compute_components(units)
        current = self._build_predictive(self.errors)
        squares = np.nan_to_num(current.standardized) ** 2
        robust_weights = _FULL_WEIGHT_THRESHOLD**2 / np.maximum(squares, _FULL_WEIGHT_THRESHOLD**2)
        # The geometric mean with the previous weights damps the iteration.
        self.robust_weights = np.sqrt(self.robust_weights * robust_weights)
        total_variance = self.variance + self.sampling_factor * current.sample.noise
        variance = self.variance + total_variance * (1 / self.robust_weights - 1)
        residual, noise = self.counts.compute_working_residual(
            self.trend.fitted, variance / self.sampling_factor, averaged=True
        )
        self._fit_trend(self.trend.fitted + residual, 1 / (variance + self.sampling_factor * noise))

    def update(self) -> None:
        """Update the trend, the groups' variance factors and the error model's mode."""
        for _ in range(3):
            self._reweight()
        used = self.keep & self.testable & self.is_reliable
        if self.groups is not None:
            sample = self._build_predictive(self.errors).sample
            self.factor = estimate_regional_factors(sample, self.errors, self.groups, used)
        sample = self._build_predictive(self.errors).sample[used]
        self.errors = ErrorPosterior(sample, self.errors.tails, self.errors).mode

    def add_splines(self, columns: dict[str, Array]) -> list[str]:
        """Add splines by forward selection, and return the names of their columns."""
        splines = {name: build_spline_basis(values) for name, values in columns.items()}
        candidates = {name: basis for name, basis in splines.items() if basis is not None}
        added = []
        while selected := select_spline(self.trend, candidates):
            name, basis = selected
            added.append(name)
            del candidates[name]
            self.basis = np.column_stack([self.basis, basis])
            self._fit_trend(self.trend.fitted + self.trend.residuals, self.trend.weights)
        return added

    def find_masked_outliers(self, predictive: CountPredictive) -> Array:
        """Return the mask of the outliers that hide each other by being fitted as heavy tails.

        The suspects are excluded from the error model together. Those that are then not flagged are
        restored, until all are flagged. A lone suspect is left to the contamination component.
        """
        test_count = predictive.testable.sum()
        suspects = self.keep & (predictive.pvalue * test_count < 1)
        while suspects.any() and (suspects | ~self.keep).sum() > 1:
            refitted = refit_errors(predictive, self.keep & self.is_reliable & ~suspects)
            is_flagged = refitted[suspects].pvalue * test_count < EXCLUSION_LEVEL
            if is_flagged.all():
                return suspects
            suspects[suspects] = is_flagged
        return np.zeros_like(suspects)

    def try_exclude(self, outliers: Array) -> bool:
        """Exclude ``outliers`` and return True, unless too few units would remain."""
        keep = self.keep & ~outliers
        if keep.sum() < self.basis.shape[1] + 3:
            return False
        # If only two units identify a coefficient, an error cannot be attributed to either.
        design = self.basis[:, : self.column_count]
        gram = design[keep].T @ design[keep] + 1e-9 * np.eye(self.column_count)
        leverage = np.einsum("nk,nk->n", design @ np.linalg.inv(gram), design)
        is_sole_support = keep & self.testable & (leverage > 1 - 1e-6)
        cross_leverage = design @ np.linalg.solve(gram, design[is_sole_support].T)
        is_confounded = (np.abs(cross_leverage).max(axis=1, initial=0) > 0.5) | (leverage > 1e6)
        self.testable = self.testable & ~is_sole_support & ~(outliers & is_confounded)
        self.keep = keep
        return True

    def build_final_predictive(self) -> CountPredictive:
        self._reweight()
        return refit_errors(self._build_predictive(self.errors), self.keep & self.is_reliable)
