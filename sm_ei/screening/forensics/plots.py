"""The density of turnout against share, and the histogram of either with its spikes."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import colors, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy import stats

from sm_ei.base import plotting
from sm_ei.numerics import Array
from sm_ei.screening.forensics import windows
from sm_ei.screening.forensics.patterns import TESTS

_AXIS_LABELS = {"turnout": "Turnout (% of the roll)", "share": "Share (% of the ballots cast)"}


def plot_fingerprint(counts: Array, title: str, ax: Axes | None) -> Figure:
    """Draw the density of the units in ``counts``, whose rows are the votes, ballots and rolls."""
    figure, ax = plotting.prepare_axes(ax, 6.2, 5.2)
    votes, cast, roll = counts
    step = 1 if len(votes) >= 1000 else 2
    edges = np.arange(-step / 2, 100 + step, step)
    *_, mesh = ax.hist2d(
        100 * cast / roll, 100 * votes / cast, edges, cmin=1, norm=colors.PowerNorm(0.5, vmin=0)
    )
    mesh.set(cmap="viridis_r", rasterized=True)
    label = f"Units in each square of {step} × {step} points"
    ax.figure.colorbar(mesh, ax=ax, label=label, ticks=ticker.MaxNLocator(integer=True))
    ax.set(xlabel=_AXIS_LABELS["turnout"], ylabel=_AXIS_LABELS["share"], title=title, aspect=1)
    return figure


def plot_histograms(
    quantities: dict[str, Array], spikes: pd.DataFrame, alpha: float, title: str, ax: Axes | None
) -> Figure:
    """Draw each quantity's counts and totals. ``spikes`` are rows of ``Patterns.select_cells``."""
    if ax is None:
        figure, axes = plotting.create_panels(len(quantities), 1, 7.5, 3.8)
    else:
        figure, axes = ax.figure.figure, [ax]
    for panel, (name, (count, total)) in zip(axes, quantities.items(), strict=True):
        _draw_histogram(panel, count, total, spikes[spikes["quantity"] == name], alpha)
        panel.set(xlabel=_AXIS_LABELS[name], ylabel="Units in each 0.1 point", title=title)
    return figure


def _draw_histogram(
    ax: Axes, count: Array, total: Array, spikes: pd.DataFrame, alpha: float
) -> None:
    tally, cell_count = TESTS["spikes"]
    _, trials, _, max_expected = windows.tally_units(tally, count, total)
    level = alpha / cell_count / max(spikes["multiplier"].iloc[0], 1)
    limit = stats.binom.isf(level, trials, max_expected / np.maximum(trials, 1))
    bins = ((2000 * count + total) // (2 * total))[total >= windows.MIN_TOTAL].astype(int)
    observed = np.bincount(bins, minlength=windows.BIN_COUNT)[windows.TESTED_BINS]
    percent = (np.arange(windows.BIN_COUNT) / 10)[windows.TESTED_BINS]
    limit, label = limit[windows.TESTED_BINS], "What chance allows, given the nearby units"
    ax.fill_between(percent, limit, step="mid", color=plotting.GREY, alpha=0.3, lw=0, label=label)
    ax.plot(percent, observed, drawstyle="steps-mid", color=plotting.BLUE, lw=0.6, label="Observed")
    occupied = percent[observed > 0] if observed.any() else percent
    ax.set_xlim(max(occupied[0] - 2, 0), min(occupied[-1] + 2, 100))
    ax.set_ylim(0, max(1.25 * observed.max(), 1.05 * limit.max(), 1))
    ax.yaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if len(flagged := spikes[spikes["flagged"]]):
        _mark_spikes(ax, flagged["cell"].to_numpy() / 10, flagged["observed"].to_numpy())
    plotting.add_legend_below(ax, 3)


def _mark_spikes(ax: Axes, percents: Array, unit_counts: Array) -> None:
    """Name each spike in order, unless its upright label would overlap an earlier one."""
    ax.plot(percents, unit_counts, "D", color=plotting.RED, markersize=4, label="Flagged spike")
    min_gap, named = np.ptp(ax.get_xlim()) / 80, list[float]()
    style: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "bottom", "fontsize": "x-small"}
    for percent, unit_count in zip(percents, unit_counts, strict=True):
        if all(abs(percent - other) > min_gap for other in named):
            named.append(percent)
            ax.annotate(
                f"{percent:.1f}%",
                (percent, unit_count),
                (0, 5),
                textcoords="offset points",
                **style,
            )
