"""Funnel plots and observed-against-predicted plots, with the outliers labelled."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base import plotting
from sm_ei.base.plotting import BLUE, GREY, RED, escape_label
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.regression.outliers.screening import Ranking, Screening
from sm_ei.regression.outliers.table import format_label

_MAX_LABELS = 12
_BAND_COLOR = "#E2E2E2"
_FLAGGED_STYLE: dict[str, Any] = {"color": RED, "markersize": 5, "label": "Flagged"}


def plot_funnels(
    screening: Screening, outcome: str | None, alpha: float, method: str | None, ax: Axes | None
) -> Figure:
    """Draw the funnel plot of ``outcome``, or by default a panel for each outcome."""
    names = list(screening.outcomes)
    if screening.total is None:
        raise DataError(
            "A funnel plot needs the units' sizes. Pass total=, or use plot_outliers().",
            code="total_required",
        )
    if outcome is not None and outcome not in names:
        raise DataError(f"There is no outcome {outcome!r}. The outcomes are {names}.")
    names = names if outcome is None else [outcome]
    if len(names) > 1 and ax is not None:
        raise ValueError(f"One ax holds one outcome. Choose it from {names} with outcome=.")
    if ax is None:
        figure, axes = plotting.create_panels(len(names), 1, 7.5, 5.2 if len(names) == 1 else 4.2)
    else:
        figure, axes = ax.figure.figure, [ax]
    ranking, points = screening.rank_rows(alpha, method), {}
    table = _mark_named_rows(ranking)
    for name, panel in zip(names, axes, strict=True):
        rows = table[table["outcome"] == name]
        _draw_funnel(panel, rows, name, alpha)
        points[panel] = _select_labelled(rows)[["total", "excess_points"]]
    plotting.label_points(points)
    return figure


def _mark_named_rows(ranking: Ranking) -> pd.DataFrame:
    marks = {"named": ranking.is_named, "near_miss": ranking.is_near_miss}
    return ranking.rows.assign(**marks).dropna(subset="pvalue")


def _box_named_rows(ax: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    if len(rows := table[table["named"]]):
        label = "worth checking" if rows["near_miss"].any() else "the furthest"
        ax.plot(
            rows[x], rows[y], "ks", fillstyle="none", markersize=6, label=f"Not flagged: {label}"
        )


def _draw_funnel(ax: Axes, table: pd.DataFrame, name: str, alpha: float) -> None:
    size, excess = table["total"].to_numpy(), table["excess_points"].to_numpy()
    flagged, named = table["outlier"].to_numpy(), table["named"].to_numpy()
    columns = ["obs_ci_lower", "obs_ci_upper", "flag_lower", "flag_upper"]
    limits = 100 * (table[columns].to_numpy().T - table["predicted"].to_numpy()) / size
    grid, curves = _smooth_limits(size, limits)
    label = f"Typical {100 * (1 - alpha):g}% limits"
    ax.fill_between(grid, *curves[:2], color=_BAND_COLOR, linewidth=0, label=label)
    line: dict[str, Any] = {"color": GREY, "zorder": 1}
    ax.plot(grid, curves[2], "--", linewidth=1, label="Typical limits for a flag", **line)
    ax.plot(grid, curves[3], "--", linewidth=1, **line)
    ax.axhline(0, linewidth=0.6, **line)
    plotting.plot_unit_markers(ax, size[~flagged], excess[~flagged], "Not flagged")
    if len(table) > 300:  # the markers cover the band, so outline it
        ax.plot(grid, curves[:2].T, color=_BAND_COLOR, linewidth=0.7)

    # Circle the unflagged units outside the curves, but only those with a p-value below alpha.
    lower, upper = (np.interp(size, grid, curve) for curve in curves[2:])
    circled = ((excess < lower) | (excess > upper)) & (table["pvalue"].to_numpy() < alpha)
    if (circled := circled & ~flagged & ~named).any():
        label = "Not flagged: its limits are wider"
        style: dict[str, Any] = {"edgecolors": BLUE, "linewidths": 0.8, "zorder": 2}
        ax.scatter(size[circled], excess[circled], 36, "none", label=label, **style)
    _box_named_rows(ax, table, "total", "excess_points")
    if flagged.any():
        crossed = np.where(excess > 0, limits[3], limits[2])[flagged]
        ax.plot(size[flagged], excess[flagged], "D", **_FLAGGED_STYLE)
        ax.vlines(size[flagged], crossed, excess[flagged], RED, linewidth=0.6, zorder=1)
        ax.plot(size[flagged], crossed, "_", color=RED, markersize=8, label="Its own limit")
    _format_funnel_axes(ax, size, excess, curves[2:], name)


def _format_funnel_axes(ax: Axes, size: Array, excess: Array, curves: Array, name: str) -> None:
    ax.set_xscale("log")
    is_narrow = size.max() < 30 * size.min()
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    # Show the median limits for a flag, but only up to twice the largest excess.
    (lower, upper), bound = 1.05 * np.median(curves, axis=1), 2 * np.abs(excess).max()
    low, high = min(excess.min(), max(lower, -bound)), max(excess.max(), min(upper, bound))
    ax.set_ylim(low - 0.1 * (high - low) - 1e-9, high + 0.1 * (high - low) + 1e-9)
    ax.set(xlabel="The unit's total", ylabel=f"{escape_label(name)}: points above prediction")
    plotting.add_legend_below(ax, 3)


def _smooth_limits(size: Array, limits: Array) -> tuple[Array, Array]:
    """Return a grid of sizes, and the kernel-weighted geometric mean of each limit on it."""
    log_size = np.log(size)
    grid = np.linspace(log_size.min() - 0.05, log_size.max() + 0.05, 60)
    sample = plotting.sample_evenly(log_size, 3000)
    distances = np.abs(grid[:, None] - log_size[sample])
    bandwidth = np.maximum(np.sort(distances)[:, min(7, len(sample) - 1)], 0.15 * np.ptp(grid))
    weights = np.exp(-2 * (distances / bandwidth[:, None]) ** 2)
    log_limits = np.log(np.abs(limits[:, sample]) + 1e-3 * np.abs(limits).mean() + 1e-300)
    means = np.exp(log_limits @ weights.T / weights.sum(axis=1))
    return np.exp(grid), means * np.array([[-1], [1], [-1], [1]])


def plot_against_predictions(
    table: pd.DataFrame, name: str, alpha: float, ax: Axes | None
) -> Figure:
    """Plot each unit's observed value against its prediction, from an ``outlier_test`` table."""
    figure, ax = plotting.prepare_axes(ax, 6.5, 5)
    table = _mark_named_rows(Ranking.from_table(table, len(table), alpha))
    flagged, unflagged = table[table["outlier"]], table[~table["outlier"]]
    plotting.plot_unit_markers(ax, unflagged["predicted"], unflagged["observed"], "Not flagged")
    _box_named_rows(ax, table, "predicted", "observed")
    if len(flagged):
        ax.plot(flagged["predicted"], flagged["observed"], "D", **_FLAGGED_STYLE)
        lower, upper = flagged["obs_ci_lower"], flagged["obs_ci_upper"]
        label = f"Its {100 * (1 - alpha):g}% prediction interval"
        ax.vlines(flagged["predicted"], lower, upper, RED, alpha=0.5, label=label)
    extent = [table["predicted"].min(), table["predicted"].max()]
    ax.plot(extent, extent, color=GREY, linewidth=1, zorder=0, label="Observed = predicted")
    # A square-root scale shows small and large units together, and includes 0.
    ax.set_xscale("function", functions=(_to_root_scale, _from_root_scale))
    ax.set_yscale("function", functions=(_to_root_scale, _from_root_scale))
    for axis, values in ((ax.xaxis, table["predicted"]), (ax.yaxis, table["observed"])):
        roots = ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, np.sqrt(values.max()))
        ticks = np.square(roots)
        axis.set_ticks(ticks[ticks <= 1.05 * values.max()])
    ax.set(xlim=(0, None), ylim=(0, None), ylabel=f"Observed {escape_label(name)}")
    ax.set_xlabel("Predicted from the other units")
    plotting.add_legend_below(ax, 2)
    plotting.label_points({ax: _select_labelled(table)[["predicted", "observed"]]})
    return figure


def _to_root_scale(values: Array) -> Array:
    return np.sign(values) * np.sqrt(np.abs(values))


def _from_root_scale(values: Array) -> Array:
    return np.sign(values) * values**2


def _select_labelled(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows to name, by label. Unflagged ones say so, since a plot may lose its legend."""
    rows, labels = pd.concat([table[table["outlier"]][:_MAX_LABELS], table[table["named"]]]), []
    for unit, is_flagged in rows["outlier"].items():
        label = plotting.shorten_label(format_label(unit, rows.index.name))
        labels.append(label if is_flagged else f"{label} (not flagged)")
    return rows.set_axis(labels)
