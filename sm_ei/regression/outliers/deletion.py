"""Leave-one-out outlier tests under a regression's own error distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.regression.outliers.table import UnitTests
from sm_ei.regression.problem import Problem

# The search for masked outliers stops after this many consecutive insignificant steps.
_MAX_INSIGNIFICANT_STEPS, _MAX_STEPS = 5, 30
# Divides alpha when several units are excluded together, to allow for the repeated tests.
_GROUP_PENALTY = 10


@dataclass(frozen=True)
class Deletion:
    """Each unit's prediction from the retained units other than itself; NaN where there is none.

    ``compute_limits(alpha)`` returns a row for each unit. For a continuous response,
    ``to_response(scores)`` returns the responses that have those ``studentized`` residuals.
    """

    predicted: Array
    studentized: Array
    df: Array
    compute_limits: Callable[[float], Array]
    to_response: Callable[[Array], Array] | None = None

    @cached_property
    def pvalue(self) -> Array:
        return self.compute_pvalues(slice(None))

    def compute_pvalues(self, indices: Array | slice) -> Array:
        return 2 * special.stdtr(self.df[indices], -np.abs(self.studentized[indices]))


# Takes the mask of the units to retain.
type DeletionFunction = Callable[[Array], Deletion]


def compute_model_tests(
    delete: DeletionFunction, problem: Problem, param_count: int, alpha: float, cleaned: bool
) -> UnitTests:
    """Test every unit. Outliers are predicted without each other even if not ``cleaned``."""
    initial = delete(np.ones(len(problem.response), bool))
    outliers, final = search_outliers(delete, initial, param_count, alpha)

    def select_values(get_values: Callable[[Deletion], Array]) -> Array:
        values = get_values(final)
        return values if cleaned else np.where(outliers, values, get_values(initial))

    return UnitTests(
        problem.response,
        problem.rows.total,
        select_values(lambda deletion: deletion.predicted),
        select_values(lambda deletion: deletion.studentized),
        select_values(lambda deletion: deletion.pvalue),
        lambda level: select_values(lambda deletion: deletion.compute_limits(level).T),
        float(final.df.min()),
    )


def search_outliers(
    delete: DeletionFunction, initial: Deletion, param_count: int, alpha: float
) -> tuple[Array, Deletion]:
    """Return the mask of outliers and the fit without them, by Rosner's (1983) generalised ESD.

    Each step excludes the most extreme unit and refits. The outliers are the units excluded up to
    the last significant step, except those that are insignificant in the final fit.
    """
    unit_count = len(initial.studentized)
    max_excluded = max((unit_count - param_count - 2) // 3, 1)
    excluded, current, insignificant_steps = np.zeros(unit_count, bool), initial, 0
    outliers, final = excluded, initial
    for _ in range(_MAX_STEPS):
        scores = np.where(excluded, 0, np.nan_to_num(np.abs(current.studentized)))
        is_maximum = np.arange(unit_count) == scores.argmax()
        # Excluding gross outliers in one batch keeps the number of refits independent of the rows.
        threshold = -special.stdtrit(current.df.min(), 1e-4 / unit_count)
        batch = is_maximum | ((scores > 0.7 * scores.max()) & (scores > threshold))
        if (excluded | batch).sum() > max_excluded:
            batch = is_maximum
        if (excluded | batch).sum() > max_excluded:
            break
        excluded = excluded | batch
        current = delete(~excluded)
        pending = unit_count * current.compute_pvalues(excluded & ~outliers)
        latest = unit_count * current.compute_pvalues(batch)
        level = alpha / _GROUP_PENALTY if len(pending) > 1 else alpha
        if latest.max() < level or (pending.max() < alpha and pending.min() < level):
            outliers, final, insignificant_steps = excluded, current, 0
        elif (insignificant_steps := insignificant_steps + 1) == _MAX_INSIGNIFICANT_STEPS:
            break
    while (insignificant := outliers & ~(unit_count * final.pvalue < alpha)).any():
        outliers = outliers & ~insignificant
        final = delete(~outliers)
    return outliers, final
