"""King's tomography plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.figure import Figure

from sm_ei.base.plotting import (
    BLUE,
    GREY,
    RED,
    add_legend_below,
    escape_label,
    format_sample_note,
    get_text_color,
    prepare_axes,
    sample_evenly,
)
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.normal import SquareNormal

type RateMixture = Sequence[tuple[float, SquareNormal]]

_MAX_LINES = 300


def plot_tomography(
    posterior: TablePosterior, mixture: RateMixture, alpha: float, ax: Axes | None
) -> Figure:
    """``mixture`` is King's fitted distribution of a unit's two rates, and is empty for other models."""
    margins = posterior.problem.margins
    if margins.shape != (2, 2):
        raise DataError("A tomography plot needs two groups and two outcomes. Use plot_units.")
    mask = np.zeros(len(margins), bool)
    mask[sample_evenly(margins.group_shares[:, 0], _MAX_LINES)] = True
    table = posterior.summarise_units(alpha, units=mask)
    figure, ax = prepare_axes(ax, 6, 6.6)
    opacity = 0.7 * float(np.clip(60 / mask.sum(), 0.3, 0.9))

    def add_segments(segments: Array, colour: str, width: float, label: str) -> None:
        ax.add_collection(
            LineCollection(list(segments), colors=colour, lw=width, alpha=opacity, label=label)
        )

    # A unit with no one in a group does not bound that group's rate, so its line spans the square.
    lines = _build_segments(table, "bound")
    lines = np.where(np.isnan(lines), [[0, 1], [1, 0]], lines)
    add_segments(lines, GREY, 0.6, "A unit's possible rates")
    points = lines[(lines[:, 0] == lines[:, 1]).all(axis=1), 0]
    ax.plot(*points.T, "o", color=GREY, ms=5, clip_on=False)
    if table["ci_lower"].notna().any():
        label = f"Its {100 * (1 - alpha):g}% interval"
        add_segments(_build_segments(table, "ci"), BLUE, 1.2, label)
    if mixture:
        _draw_contours(ax, mixture)
    x, y = posterior.totals.summarise(alpha)[0, [0, 2]]
    ax.plot(x, y, "o", color=get_text_color(), mec="white", ms=9, label="Estimate over all units")
    outcome = escape_label(margins.outcome_names[0])
    groups = map(escape_label, margins.group_names)
    x_label, y_label = (f"Rate of {outcome} among {group}" for group in groups)
    ax.spines[:].set_visible(True)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", xlabel=x_label, ylabel=y_label)
    note = format_sample_note(int(mask.sum()), len(margins))
    ax.set_title(f"Tomography plot{note}", fontsize="medium")
    add_legend_below(ax, 2)
    return figure


def _build_segments(table: pd.DataFrame, prefix: str) -> Array:
    """Return segments by (unit, end, axis). One group's rate is lowest where the other's is highest."""
    group, rest = table.iloc[0::4], table.iloc[2::4]
    lower, upper = f"{prefix}_lower", f"{prefix}_upper"
    return np.transpose([[group[lower], rest[upper]], [group[upper], rest[lower]]], (2, 0, 1))


def _draw_contours(ax: Axes, mixture: RateMixture) -> None:
    """Draw the highest-density regions that hold 50% and 95% of the units' rates."""
    _, dominant = max(mixture, key=lambda component: component[0])
    half_width = 7 * np.sqrt(np.diagonal(dominant.truncated_covariance)[0])
    lower, upper = np.clip(dominant.truncated_mean[:, 0] + np.outer([-1, 1], half_width), 0, 1)
    grid = np.array(np.meshgrid(*np.linspace(lower, upper, 200).T))
    points = grid.reshape(2, -1)
    density = sum(weight * np.exp(normal.log_density(points)) for weight, normal in mixture)
    descending = np.sort(density)[::-1]
    levels = descending[np.searchsorted(np.cumsum(descending) / descending.sum(), [0.95, 0.5])]
    if levels[0] < levels[1]:
        z = np.reshape(density, grid.shape[1:])
        ax.contour(*grid, z, levels, colors=RED, linewidths=1.8, linestyles=["--", "-"], zorder=3)
    ax.plot([], [], color=RED, label="King's fitted contours, 50% and 95% (dashed)")
