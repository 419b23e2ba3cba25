"""Per-unit outlier tests, their multiplicity adjustment, and the rows of ``outlier_test``."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.stats.multitest import multipletests, multitest_alias

from sm_ei.data.rows import Rows
from sm_ei.numerics import Array
from sm_ei.regression.intervals import widen_count_interval

METHODS = {
    "bonferroni": "Bonferroni's",
    "sidak": "Šidák's",
    "holm": "Holm's",
    "holm-sidak": "Holm and Šidák's",
    "simes-hochberg": "Hochberg's",
    "hommel": "Hommel's",
    "fdr_bh": "Benjamini and Hochberg's",
    "fdr_by": "Benjamini and Yekutieli's",
}
# Units flagged at this Bonferroni level are excluded from the fit, whatever alpha is requested.
EXCLUSION_LEVEL = 0.05


@dataclass(frozen=True)
class UnitTests:
    """Each unit tested against its leave-one-out prediction; NaN where there is none.

    ``compute_limits(level)`` returns two rows: the values beyond which ``pvalue`` is below ``level``.
    ``df`` is the degrees of freedom of the errors' t distribution.
    """

    observed: Array
    total: Array | None
    predicted: Array
    studentized: Array
    pvalue: Array
    compute_limits: Callable[[float], Array]
    df: float
    are_counts: bool = False

    def build_columns(self, alpha: float) -> dict[str, Array]:
        lower, upper = self.compute_limits(alpha)
        if self.are_counts:
            assert self.total is not None
            lower, upper = widen_count_interval(lower, upper, self.total)
        return {
            "observed": self.observed,
            "predicted": self.predicted,
            "obs_ci_lower": lower,
            "obs_ci_upper": upper,
            "excess": self.observed - self.predicted,
            "student_resid": self.studentized,
            "pvalue": self.pvalue,
        }


def resolve_method(method: str) -> str:
    """Return the key of ``METHODS`` for any of statsmodels' spellings, such as "bonf"."""
    for name in METHODS:
        if multitest_alias[name] == multitest_alias.get(str(method).lower()):
            return name
    raise ValueError(
        f"method must be one of {list(METHODS)}, not {method!r}. Pass a significance level as alpha=."
    )


def mask_flagged(pvalues: Array) -> Array:
    """Return the mask of the units to exclude from the other units' predictions."""
    return pvalues * np.isfinite(pvalues).sum() < EXCLUSION_LEVEL


def add_adjusted_pvalues(table: pd.DataFrame, alpha: float, method: str) -> pd.DataFrame:
    """Add ``pvalue_adjusted`` and ``outlier``. Untested units do not count as tests."""
    pvalues = table["pvalue"].to_numpy()
    adjusted, test_count = pvalues.copy(), table["pvalue"].count()
    order = np.argsort(pvalues)[:test_count]
    if method == "holm":  # multipletests calls gc.collect() for Holm, which outlasts a screen
        scaled = pvalues[order] * np.arange(test_count, 0, -1)
        adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    elif test_count:
        with np.errstate(divide="ignore"):  # Šidák's methods, at a p-value of 1
            adjusted[order] = multipletests(pvalues[order], alpha, method, is_sorted=True)[1]
    return table.assign(pvalue_adjusted=adjusted, outlier=adjusted < alpha)


def compute_critical_level(table: pd.DataFrame, alpha: float, method: str) -> float:
    """Return the unadjusted p-value that separates flagged from unflagged rows."""
    test_count, flag_count = max(table["pvalue"].count(), 1), table["outlier"].sum()
    if method in ("fdr_bh", "fdr_by"):
        penalty = (1 / np.arange(1, test_count + 1)).sum() if method == "fdr_by" else 1
        return alpha * min(flag_count + 1, test_count) / test_count / penalty
    if method == "hommel":
        return alpha / _count_hommel_hypotheses(np.sort(table["pvalue"].dropna()), alpha)
    is_stepwise = method not in ("bonferroni", "sidak")
    hypothesis_count = max(test_count - flag_count, 1) if is_stepwise else test_count
    if method.endswith("sidak"):
        return -np.expm1(np.log1p(-alpha) / hypothesis_count)
    return alpha / hypothesis_count


def _count_hommel_hypotheses(sorted_pvalues: Array, alpha: float) -> int:
    """Return the size of the largest set of hypotheses that Simes' test accepts, or else 1."""
    for size in range(len(sorted_pvalues), 1, -1):
        if (sorted_pvalues[-size:] * size >= alpha * np.arange(1, size + 1)).all():
            return size
    return 1


def read_labels(labels: ArrayLike | None, rows: Rows) -> pd.Index:
    """Align ``outlier_test``'s ``labels`` with the rows in use. The default is the table's index."""
    if labels is None:
        return rows.labels
    if not isinstance(labels, pd.Series):
        labels = pd.Index(labels, tupleize_cols=False).to_flat_index()
    return pd.Index(rows.align_values(labels, "labels="))


def select_rows(table: pd.DataFrame, order: bool, cutoff: float | None) -> pd.DataFrame:
    """Apply ``outlier_test``'s ``order`` and ``cutoff``, as statsmodels does."""
    if cutoff is not None and not 0 <= cutoff <= 1:
        raise ValueError(f"cutoff must be a p-value from 0 to 1, not {cutoff!r}.")
    if order:
        table = table.sort_values("student_resid", key=abs, ascending=False, kind="stable")
    return table if cutoff is None else table[table["pvalue_adjusted"] < cutoff]


def format_value(value: object) -> str:
    """Drop a float's ".0", since one missing value turns a column of integer codes into floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def format_label(label: object, index_name: object = None) -> str:
    """Format a unit's label. A numeric one is prefixed with ``index_name``, or with "Row"."""
    if isinstance(label, tuple):
        return ", ".join(map(format_value, label))
    return f"{index_name or 'Row'} {format_value(label)}" if isinstance(label, Real) else str(label)
