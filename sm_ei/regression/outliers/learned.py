"""A regression's outlier tests under the screen's error model, fitted to its residuals."""

from dataclasses import replace

import numpy as np

from sm_ei.numerics import Array
from sm_ei.regression.intervals import are_countable
from sm_ei.regression.outliers.deletion import Deletion, DeletionFunction, search_outliers
from sm_ei.regression.outliers.errors import (
    MIN_PVALUE,
    ErrorPosterior,
    ResidualSample,
    TailPrior,
    UnitFeatures,
    solve_tail_distance,
)
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.outliers.predictive import CountPredictive
from sm_ei.regression.outliers.robust import RobustFit, fit_robustly, refit_errors, standardize
from sm_ei.regression.outliers.table import UnitTests, mask_flagged
from sm_ei.regression.problem import Problem

# The regression's leave-one-out log-likelihood may be this far below the robust fit's.
_LOGLIKE_TOLERANCE = 5.0
# A response that exceeds its total in a larger share of units is not treated as a count out of it.
_MAX_SHARE_ABOVE_TOTAL = 0.05


def compute_learned_tests(
    delete: DeletionFunction, problem: Problem, always_counts: bool, cleaned: bool
) -> tuple[UnitTests, list[str]]:
    """Return the tests, and a note if a robust fit's predictions replaced the regression's."""
    observed, total = problem.response, problem.rows.total
    if total is None or not (always_counts or _are_counts(observed, total)):
        return _test_continuous_response(delete, problem, cleaned), []
    counts = Logits(np.minimum(observed, total), total, bounded=True)
    robust = fit_robustly(counts, problem.design, cleaned=cleaned)
    deletion = delete(~robust.excluded)
    if (predictive := _try_regression_predictions(robust, deletion.predicted)) is not None:
        columns = deletion.predicted, deletion.studentized
        predicted, studentized = np.where(predictive.testable, columns, np.nan)
        tests = predictive.build_tests()
        return replace(tests, observed=observed, predicted=predicted, studentized=studentized), []
    splines = f", with splines in {', '.join(robust.smoothed)}," if robust.smoothed else ""
    note = (
        f"A robust fit of the same terms on the logit scale{splines} predicts the units clearly better "
        "than this regression does, or flags other units. The outlier test therefore uses its "
        "predictions."
    )
    return replace(robust.predictive.build_tests(), observed=observed), [note]


def _are_counts(observed: Array, total: Array) -> bool:
    return are_countable(observed) and bool(np.mean(observed > total) <= _MAX_SHARE_ABOVE_TOTAL)


def _try_regression_predictions(robust: RobustFit, predicted: Array) -> CountPredictive | None:
    """Return a predictive at ``predicted``, if it is as accurate as ``robust`` and flags the same."""
    reference = robust.predictive
    counts, used = reference.counts, reference.testable & ~robust.excluded
    if not ((predicted > 0) & (predicted < counts.total))[reference.testable].all():
        return None
    logit = np.where(reference.testable, counts.to_logit(predicted), reference.logit)
    units = replace(reference.units, sampling=counts.compute_sampling_variance(logit))
    candidate = replace(reference, logit=logit, units=units)
    candidate_loglike, reference_loglike = (
        predictive.sample[used].loglike(reference.errors.centre)[0]
        for predictive in (candidate, reference)
    )
    if candidate_loglike < reference_loglike - _LOGLIKE_TOLERANCE:
        return None
    candidate = refit_errors(candidate, ~robust.excluded)
    has_same_flags = (mask_flagged(candidate.pvalue) == mask_flagged(reference.pvalue)).all()
    return candidate if has_same_flags else None


def _test_continuous_response(
    delete: DeletionFunction, problem: Problem, cleaned: bool
) -> UnitTests:
    all_units, coefficient_count = np.ones(len(problem.response), bool), len(problem.design.names)
    initial = delete(all_units)
    if not cleaned:
        return _test_studentized_residuals(initial, problem, all_units)
    suspects, deletion = search_outliers(delete, initial, coefficient_count, 0.05)
    tests = _test_studentized_residuals(deletion, problem, all_units)
    keep = ~mask_flagged(tests.pvalue)
    if (keep.all() and not suspects.any()) or keep.sum() < coefficient_count + 3:
        return tests
    return _test_studentized_residuals(delete(keep), problem, keep)


def _test_studentized_residuals(deletion: Deletion, problem: Problem, keep: Array) -> UnitTests:
    """Fit the error model to the ``keep`` units' studentized residuals, and test every unit."""
    total, predicted, unit_count = problem.rows.total, deletion.predicted, len(keep)
    testable = np.isfinite(deletion.studentized)
    ones, zeros = np.ones(unit_count), np.zeros(unit_count)
    residual = np.where(testable, deletion.studentized, 0)
    ranks = np.searchsorted(np.sort(predicted), predicted)
    features = standardize(np.column_stack([ranks, zeros if total is None else np.log(total)]))
    units = UnitFeatures(ones, zeros, zeros, ones, ones, features)
    sample = ResidualSample.from_residuals(units, residual, zeros, ones)[testable & keep]
    errors = ErrorPosterior(sample, TailPrior.for_table(unit_count)).draw(unit_count)

    def solve_limit(probability: float, side: Array) -> Array:
        def compute_tail(indices: Array, distance: Array) -> tuple[Array, Array]:
            return errors.compute_tail(units[indices], distance, zeros[indices], side[indices])

        assert deletion.to_response
        distance = solve_tail_distance(compute_tail, probability, errors.df, ones, max_distance=1e9)
        return deletion.to_response(side * distance)

    def compute_limits(level: float) -> Array:
        return np.array([solve_limit(level / 2, side) for side in (-ones, ones)])

    tail = errors.compute_tail(units, np.abs(residual), zeros, np.sign(residual))[0]
    pvalue = np.where(testable, np.clip(2 * tail, MIN_PVALUE, 1), np.nan)
    return UnitTests(
        problem.response, total, predicted, deletion.studentized, pvalue, compute_limits, errors.df
    )
