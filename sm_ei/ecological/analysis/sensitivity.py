"""Estimates at fixed values of the individual share, and the share that overturns a conclusion."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.base.draws import STATISTICS, Quantity, evaluate_quantity
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.numerics.progress import count_progress

GREATEST_SHARE = 1.25
_DEFAULT_SHARES = [0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1, 1.1, GREATEST_SHARE]


def compute_sensitivity(
    posteriors: PosteriorPair,
    quantity: Quantity | None,
    alpha: float,
    counts: bool,
    units: Any,
    among: Any,
    shares: Iterable[float] | None = None,
) -> pd.DataFrame:
    """Return the table of ``results.sensitivity``."""
    check_alpha(alpha)
    posteriors.primary.require_draws()
    grid = np.atleast_1d(np.asarray(_DEFAULT_SHARES if shares is None else shares, float))
    if not (len(grid) and ((grid >= 0) & (grid <= GREATEST_SHARE)).all()):
        raise ValueError(f"shares must hold numbers from 0 to {GREATEST_SHARE}.")
    tables = []
    for share in count_progress(grid, len(grid)):
        sums = posteriors.sum_at_share(share, units, among)
        if quantity is None:
            values, index = sums.draws(counts), sums.index
        else:
            values, index = evaluate_quantity(quantity, sums.to_frame(counts))[None], None
        tables.append(pd.DataFrame(summarise(values, alpha).T, index, STATISTICS))
    table = pd.concat(tables, keys=grid, names=["individual_share"])
    return table if quantity is None else table.droplevel(1)


def compute_tipping_point(curve: pd.DataFrame, threshold: float, shares: Array) -> pd.Series:
    """Return the Series of ``results.tipping_point``, and warn if there is no conclusion."""
    point, is_conclusive = find_tipping_point(curve, threshold, shares)
    if not is_conclusive:
        message = (
            f"The interval includes threshold={threshold:g} even at the typical individual share, so "
            "there is no conclusion to overturn."
        )
        warn(Notice("no_tipping_point", message))
    return point


def find_tipping_point(
    curve: pd.DataFrame, threshold: float, shares: Array
) -> tuple[pd.Series, bool]:
    """Return the tipping point, and whether the interval excludes ``threshold`` at the median share.

    ``curve`` is a quantity's sensitivity table, and ``shares`` are draws of the individual share.
    """
    lower, typical, upper = np.quantile(shares, [0.025, 0.5, 0.975])
    grid = np.append(np.linspace(0, GREATEST_SHARE, 2501), typical)

    def interpolate(column: str, share: Array | float) -> Any:
        return np.interp(share, curve.index, curve[column])

    value = interpolate("estimate", typical)
    sign, limit = (1, "ci_lower") if value > threshold else (-1, "ci_upper")

    def is_overturned(column: str, share: Array | float) -> Any:
        return sign * (interpolate(column, share) - threshold) <= 0

    def find_nearest_crossing(column: str) -> float:
        crossed = grid[is_overturned(column, grid)]
        return crossed[np.abs(crossed - typical).argmin()] if len(crossed) else np.nan

    is_conclusive = bool(sign * (interpolate(limit, typical) - threshold) > 0)
    point = {
        "interval": find_nearest_crossing(limit) if is_conclusive else np.nan,
        "estimate": find_nearest_crossing("estimate"),
        "prior_probability": np.mean(is_overturned(limit, shares)),
        "typical": typical,
        "typical_lower": lower,
        "typical_upper": upper,
        "value": value,
    }
    return pd.Series(point, name="individual_share"), is_conclusive
