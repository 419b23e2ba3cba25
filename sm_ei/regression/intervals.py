"""The parts of a prediction interval that both regressions share."""

from typing import Any

import numpy as np
from scipy import special

from sm_ei.numerics import Array


def compute_critical_value(df: Array | float, alpha: float) -> Any:
    """Return the two-sided critical value of Student's t. ``df`` may be infinite."""
    return -special.stdtrit(df, alpha / 2)


def compute_prediction_variance(matrix: Array, covariance: Array) -> Array:
    """Return the diagonal of X V Xᵀ, for the design ``matrix`` X and the ``covariance`` V."""
    return np.einsum("nk,nk->n", matrix @ covariance, matrix)


def widen_count_interval(lower: Array, upper: Array, total: Array) -> tuple[Array, Array]:
    """Return limits with ``upper`` at least 1 and ``lower`` at most ``total`` − 1.

    An interval of [0, 0] would read as a claim that no vote at all is possible.
    """
    one_count = np.minimum(total, 1)
    return np.minimum(lower, np.maximum(upper, total) - one_count), np.maximum(upper, one_count)


def are_countable(values: Array) -> bool:
    """Return whether ``values`` are on the scale of counts, even if derived from rounded shares."""
    return bool(values.mean() >= 1 or (values == np.rint(values)).all())
