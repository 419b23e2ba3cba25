"""The units' observed shares against their predictive intervals."""

lazy from matplotlib.axes import Axes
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
)
from sm_ei.numerics import Array

MAX_UNITS = 400


def plot_intervals(
    x: Array,
    observed: Array,
    expected: Array,
    limits: Array,
    labels: tuple[str, str],
    unit_count: int,
    alpha: float,
    ax: Axes | None,
) -> Figure:
    """The arrays are of the plotted units, out of ``unit_count``. ``labels`` name x and the outcome."""
    figure, ax = prepare_axes(ax)
    level, size = f"{100 * (1 - alpha):g}%", 4.5 if len(x) < 150 else 2.5
    lower, upper = limits
    inside = (lower <= observed) & (observed <= upper)
    ax.vlines(x, lower, upper, GREY, alpha=0.45, lw=1, label=f"{level} predictive interval")
    ax.plot(x, expected, "_", color=get_text_color(), ms=size, label="Expected")
    ax.plot(x[inside], observed[inside], "o", color=BLUE, ms=size, label="Observed, inside")
    ax.plot(x[~inside], observed[~inside], "D", color=RED, ms=size - 0.5, label="Observed, outside")
    ax.set(xlabel=escape_label(labels[0]), ylabel=f"Share {escape_label(labels[1])}")
    title = f"{inside.mean():.0%} of units lie in their {level} interval"
    ax.set_title(title + format_sample_note(len(x), unit_count), fontsize="medium")
    add_legend_below(ax, 2 if ax.get_position().width * figure.get_figwidth() < 6 else 4)
    return figure
