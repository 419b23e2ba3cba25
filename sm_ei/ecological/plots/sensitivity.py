"""The plot of a sensitivity analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.draws import Quantity
from sm_ei.base.plotting import (
    GREY,
    PALETTE,
    add_legend_below,
    escape_label,
    get_text_color,
    prepare_axes,
)
from sm_ei.ecological.analysis.sensitivity import (
    GREATEST_SHARE,
    compute_sensitivity,
    find_tipping_point,
)
from sm_ei.ecological.data.choices import ALL, get_name_index
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.ecological.summary import describe_denominator


def plot_sensitivity(
    posteriors: PosteriorPair,
    quantity: Quantity | None,
    threshold: float | None,
    alpha: float,
    outcome: str | None,
    ax: Axes | None,
    groups: Sequence[str] | None,
    counts: bool,
    units: Any,
    among: Any,
) -> Figure:
    totals = posteriors.primary.totals
    if quantity is None:
        among = totals.resolve_among(among, outcome)
    table = compute_sensitivity(posteriors, quantity, alpha, counts, units, among)
    if quantity is None:
        outcomes = list(table.index.unique("outcome"))
        outcome = outcomes[get_name_index(outcome, outcomes, "outcome")]
        curves = _split_curves(table.xs(outcome, level="outcome"), groups, totals.group_names)
        measure = "Count" if counts else "Rate"
        base = describe_denominator(totals, outcomes, counts)
        y_label = f"{measure} of {escape_label(outcome)}{base}"
    else:
        curves, y_label = {"Estimate": table}, "Quantity"
        if not (counts or totals.voter_mask.all()) and among in (None, ALL):
            y_label += ", among all the people"

    figure, ax = prepare_axes(ax, 7, 5)
    shares = posteriors.get_contextual().shares
    lower, upper = np.quantile(shares, [0.025, 0.975])
    label = "95% range, as fitted to real tables"
    ax.axvspan(lower, upper, color=GREY, alpha=0.12, lw=0, label=label)
    for rank, (name, curve) in enumerate(curves.items()):
        colour, lower, upper = PALETTE[rank % len(PALETTE)], curve["ci_lower"], curve["ci_upper"]
        ax.fill_between(curve.index, lower, upper, color=colour, alpha=0.25, lw=0)
        label = f"{escape_label(name)}, with {100 * (1 - alpha):g}% interval"
        ax.plot(curve.index, curve["estimate"], color=colour, label=label)
    if threshold is not None:
        line = ax.axhline(threshold, color=get_text_color(), lw=0.8, linestyle="--")
        if quantity is not None:
            point, is_conclusive = find_tipping_point(table, threshold, shares)
            if np.isfinite(share := point["interval"]):
                label = f"The interval reaches {threshold:g} at {share:.2f}"
                ax.plot(share, threshold, "o", color=get_text_color(), label=label)
            elif not is_conclusive:
                line.set_label(f"The interval includes {threshold:g} at the typical share")
    ax.set(xlim=(0, GREATEST_SHARE), ylabel=y_label, xticks=np.arange(6) / 4)
    ax.set_xlabel("Individual share: 0 is everyone in a unit alike, 1 is no aggregation bias")
    add_legend_below(ax, 2)
    return figure


def _split_curves(
    table: pd.DataFrame, groups: Sequence[str] | None, group_names: list[str]
) -> dict[Any, pd.DataFrame]:
    """Split one outcome's table into a curve for each of ``groups``, within each level of ``units``."""
    if groups is not None:
        names = [group_names[get_name_index(name, group_names, "group")] for name in groups]
        table = table[table.index.get_level_values("group").isin(names)]
    levels = list(range(1, table.index.nlevels))
    curves = table.groupby(level=levels if len(levels) > 1 else 1, sort=False)
    return {name: curve.droplevel(levels) for name, curve in curves}
