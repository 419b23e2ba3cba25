"""Helpers for all plots. matplotlib is imported at the first plot."""

import itertools
import re
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import pyplot, rcParams, style
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.collections import PathCollection
lazy from matplotlib.colors import to_hex, to_rgb
lazy from matplotlib.figure import Figure
lazy from matplotlib.transforms import Bbox, ScaledTranslation

from sm_ei.numerics import Array

# Okabe and Ito's colours, which readers with colour blindness can tell apart. Their black is left
# out, since it is invisible under a dark style.
BLUE, RED, GREEN, ORANGE, GREY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#8C8C8C"
PALETTE = [BLUE, RED, GREEN, "#CC79A7", ORANGE, "#56B4E9", GREY, "#7B3294", "#A6761D"]
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MAX_LABEL_LENGTH = 32
_is_isolated = ContextVar("is_isolated", default=False)


@contextmanager
def isolate_figures() -> Generator[None]:
    """Give new figures matplotlib's default rcParams and an Agg canvas outside pyplot.

    A style does not reset the backend, whose text metrics would change the layout. The user's
    ``font.family`` stays as the fallback for scripts that the default font lacks.
    """
    fonts = {"font.family": ["DejaVu Sans", *rcParams["font.family"]]}
    with style.context(["default", fonts]), _is_isolated.set(True):
        yield


def get_text_color(opacity: float = 1.0) -> str:
    """Return the current style's text colour, blended with its background at ``opacity``."""
    text, background = (np.array(to_rgb(rcParams[key])) for key in ("text.color", "axes.facecolor"))
    return to_hex(tuple(opacity * text + (1 - opacity) * background))


def prepare_axes(ax: Axes | None, width: float = 7.0, height: float = 4.5) -> tuple[Figure, Axes]:
    """Return the figure of ``ax`` and ``ax``, or a new figure and axes if it is None."""
    if ax is None:
        figure, (ax,) = create_panels(1, 1, width, height)
        return figure, ax
    return ax.figure.figure, ax  # the second .figure leaves a subfigure


def create_panels(
    count: int, columns: int, width: float, height: float
) -> tuple[Figure, list[Axes]]:
    """Create a figure of ``count`` panels, each of the given size in inches."""
    row_count = -(-count // columns)
    figsize = width * columns, height * row_count
    if _is_isolated.get():
        figure = FigureCanvasAgg(Figure(figsize, layout="constrained")).figure
    else:
        figure = pyplot.figure(figsize=figsize, layout="constrained")
    axes = [figure.add_subplot(row_count, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def escape_label(label: Any) -> str:
    """Escape a user's label, so that matplotlib neither parses it as mathtext nor hides it."""
    text = " ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    prefix = " " if text.startswith("_") else ""  # legends omit labels that start with "_"
    return prefix + escape_unprintable(text).replace("$", r"\$")


def escape_unprintable(text: str) -> str:
    """Replace line breaks by spaces, and escape control, bidirectional and non-XML characters."""
    text = re.sub(r"[\t-\r\x85\u2028\u2029]+", " ", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def add_legend_below(ax: Axes, columns: int = 3) -> None:
    """Add a legend at a fixed distance below the x label, where it covers no data."""
    shift = ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + shift,
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
    for handle in legend.legend_handles:
        if handle is not None:
            handle.set_alpha(max(handle.get_alpha() or 1.0, 0.5))


def shorten_label(label: Any) -> str:
    """Escape a unit's label, and truncate it so that it fits beside a point."""
    text = escape_label(label)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def label_points(points_by_axes: Mapping[Axes, pd.DataFrame]) -> None:
    """Annotate the panels of a finished figure. Each table has x and y, indexed by escaped label.

    A label stays inside the axes and overlaps no other label, labelled point or "_" marker. Among
    such positions it takes a near one that covers few markers. Without any it is omitted.
    """
    next(iter(points_by_axes)).figure.figure.draw_without_rendering()  # fixes the layout
    for ax, points in points_by_axes.items():
        _label_panel(ax, points.to_numpy(float), points.index)


def _label_panel(ax: Axes, points: Array, labels: pd.Index) -> None:
    scale, frame = ax.figure.dpi / 72, ax.get_window_extent()
    to_pixels = ax.transData.transform
    lines = [(line.get_marker(), np.asarray(line.get_xydata())) for line in ax.lines]
    limits = [xy[: len(points)] for marker, xy in lines if marker == "_"]
    occupied = [Bbox([xy, xy]).padded(4 * scale) for xy in to_pixels(np.vstack([points, *limits]))]
    markers = [xy for marker, xy in lines if marker in ("o", "D")]
    # A label over a circle would read as that unit's, so a circle counts as ten markers.
    circles = [np.asarray(c.get_offsets()) for c in ax.collections if isinstance(c, PathCollection)]
    xs, ys = to_pixels(np.vstack(markers + 10 * circles)).T
    for label, point, anchor in zip(labels, points, to_pixels(points), strict=True):
        probe = ax.text(0, 0, label, fontsize="small")
        width, height = size = probe.get_window_extent().size
        probe.remove()
        outward = 1 if anchor[1] > frame.y0 + frame.height / 2 else -1
        candidates = []
        for steps, direction, side in itertools.product(range(12), (outward, -outward), (1, -1)):
            offset = np.array([side * (14 if steps else 8), direction * steps * 7.0])
            corner = anchor + offset * scale - [width if side < 0 else 0, height / 2]
            box = Bbox([corner, corner + size]).padded(1.5 * scale)
            is_inside = frame.contains(*box.min) and frame.contains(*box.max)
            if is_inside and not box.count_overlaps(occupied):
                covered = (box.x0 < xs) & (xs < box.x1) & (box.y0 < ys) & (ys < box.y1)
                candidates.append((4 * covered.sum() + steps, steps, side, offset, box))
        if not candidates:
            continue
        _, steps, side, offset, box = min(candidates, key=lambda candidate: candidate[0])
        occupied.append(box)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (side < 0, 0.5)}
        ax.annotate(
            label,
            (point[0], point[1]),
            (offset[0], offset[1]),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            arrowprops=leader if steps else None,
            bbox={"facecolor": ax.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 0.5},
            zorder=1.5,  # below markers, and above lines whose zorder is 1
            in_layout=False,
        )


def plot_unit_markers(ax: Axes, x: Any, y: Any, label: str | None = None) -> None:
    """Draw a marker for each unit: smaller and fainter for many, and rasterized for very many."""
    size, opacity = (4, 0.9) if len(x) < 300 else (2, 0.5) if len(x) < 5000 else (1, 0.4)
    ax.plot(
        x, y, "o", color=BLUE, markersize=size, alpha=opacity, rasterized=size == 1, label=label
    )


def sample_evenly(key: Array, max_count: int) -> Array:
    """Return up to ``max_count`` indices, evenly spaced in the order of ``key``."""
    order = np.argsort(key, kind="stable")
    if len(key) <= max_count:
        return order
    return order[np.linspace(0, len(key) - 1, max_count).astype(int)]


def format_sample_note(plotted_count: int, unit_count: int) -> str:
    """Return a suffix for a title if only a sample of the units is plotted, or else ``""``."""
    if plotted_count >= unit_count:
        return ""
    return f" ({plotted_count:,} of {unit_count:,} units shown)"
