"""Calibration checks: the shares of units outside their prediction limits."""

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.numerics import Array
from sm_ei.regression.outliers.table import UnitTests

# By column: the side, the level of the limit, and the maximum acceptable share of units beyond it.
# The 95% limits detect a misestimated variance, and the 50% limits a biased prediction.
SHARES = {
    "below_95": (-1, 0.05, 0.05),
    "above_95": (1, 0.05, 0.05),
    "below_50": (-1, 0.5, 0.35),
    "above_50": (1, 0.5, 0.35),
}
# The level of the binomial test that a share exceeds its maximum.
_SIGNIFICANCE_LEVEL = 0.001
_MIN_GROUP_SIZE = 10


def check_coverage(tests: UnitTests) -> pd.DataFrame:
    """Return the shares below and above the limits by group of units, and whether each passes."""
    is_tested = np.isfinite(tests.pvalue)
    groups = {"all units": is_tested}
    sizes = 1 if tests.total is None else tests.total
    rate, orderings = tests.predicted / sizes, {("smallest", "largest"): tests.total}
    # If predictions barely vary, the lowest are those that omit the highest counts: do not group.
    errors = np.abs(tests.observed / sizes - rate)[is_tested]
    if is_tested.any() and np.std(rate[is_tested]) > np.median(errors):
        orderings["lowest predicted", "highest predicted"] = rate
    for (low, high), values in orderings.items():
        if values is not None and is_tested.sum() >= 5 * _MIN_GROUP_SIZE:
            quintiles = np.quantile(values[is_tested], [0.2, 0.8])
            groups[f"{low} fifth"] = is_tested & (values < quintiles[0])
            groups[f"{high} fifth"] = is_tested & (values > quintiles[1])
    sides = np.sign(tests.observed - tests.predicted)
    exceedances = np.array(
        [(sides == side) & (tests.pvalue < level) for side, level, _ in SHARES.values()]
    )
    rows = {name: _check_group(exceedances[:, mask]) for name, mask in groups.items() if mask.any()}
    table = pd.DataFrame.from_dict(rows, "index", columns=["units", *SHARES, "passed"])
    return table.rename_axis("group")


def _check_group(exceedances: Array) -> list[float]:
    unit_count, max_shares = exceedances.shape[1], [max_share for *_, max_share in SHARES.values()]
    pvalues = special.bdtrc(exceedances.sum(axis=1) - 1, unit_count, max_shares)
    return [unit_count, *exceedances.mean(axis=1), bool(pvalues.min() > _SIGNIFICANCE_LEVEL)]
