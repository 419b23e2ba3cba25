"""Plots of the estimates, for the whole table and by unit."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_alpha
from sm_ei.base.plotting import (
    BLUE,
    add_legend_below,
    escape_label,
    format_sample_note,
    get_text_color,
    prepare_axes,
    sample_evenly,
)
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.margins import build_cell_index
from sm_ei.ecological.plots.styles import build_side_labels
from sm_ei.ecological.posterior.table import PosteriorPair, TablePosterior
from sm_ei.ecological.summary import describe_denominator
from sm_ei.exceptions import DataError

_MAX_UNITS, _MAX_LABELLED_UNITS, _MAX_ESTIMATES = 120, 60, 200
MAX_STRIP_ROWS = 24  # a larger table is drawn as a heat map
_BOUNDS_OPACITY = 0.13


def plot_estimates(
    posteriors: PosteriorPair,
    alpha: float,
    counts: bool,
    units: Any,
    among: Any,
    ax: Axes | None,
    labels: Any,
) -> Figure:
    check_alpha(alpha)
    totals = posteriors.reported.totals
    sums_by_label = posteriors.sum_by_label(units, totals.resolve_among(among))
    reported, *_ = sums_by_label.values()
    if reported.levels is None and len(reported.index) > MAX_STRIP_ROWS:
        return plot_transfers(posteriors.reported, alpha, counts, units, among, ax, labels)
    groups, outcomes = build_side_labels(reported, labels)
    index = build_cell_index(groups, outcomes, reported.levels)
    if len(index) > _MAX_ESTIMATES:
        raise DataError(
            f"A plot can show {_MAX_ESTIMATES} estimates, not {len(index):,}. Pass fewer levels in units=."
        )
    figure, ax = prepare_axes(ax, height=1.7 + 0.34 * len(index))
    positions, (lower, upper) = np.arange(len(index)), reported.bounds(counts)
    bounds_colour = get_text_color(_BOUNDS_OPACITY)
    ax.hlines(positions, lower, upper, bounds_colour, lw=16)
    # Empty lines give the legend a thinner bar, and each marker with its interval.
    ax.hlines([], [], [], bounds_colour, lw=8, label="Bounds")
    for rank, (name, sums) in enumerate(sums_by_label.items()):
        mean, _, lower, upper = sums.summarise(alpha, counts)
        colour, width = (BLUE, 2.5) if rank == 0 else (get_text_color(0.67), 1)
        y = positions + 0.3 * (rank - (len(sums_by_label) - 1) / 2)
        label = f"{name[0].upper()}{name[1:]} estimate"
        style: dict[str, Any] = {"color": colour, "lw": width, "ms": 2 + 2 * width, "mec": "white"}
        ax.hlines(y, lower, upper, colour, lw=width)
        ax.plot(mean, y, "o", mew=0.5, **style)
        ax.plot([], [], "o-" if sums.size > 1 else "o", mew=0.5, label=label, **style)
    if reported.size > 1:
        ax.set_title(f"Estimates with {100 * (1 - alpha):g}% intervals", fontsize="medium")
    ax.set_yticks(positions, [": ".join(map(escape_label, cell)) for cell in index])
    ax.set_ylim(len(index) - 0.4, -0.6)
    if counts:
        ax.set(xlim=(0, None), xlabel="People in the group with the outcome")
    else:
        base = describe_denominator(totals, reported.outcome_names)
        ax.set(xlim=(-0.02, 1.02), xlabel=f"The group's rate of the outcome{base}")
    add_legend_below(ax, 4)
    return figure


def plot_transfers(
    posterior: TablePosterior,
    alpha: float,
    counts: bool,
    units: Any,
    among: Any,
    ax: Axes | None,
    labels: Any,
) -> Figure:
    check_alpha(alpha)
    sums = posterior.sums(units, posterior.totals.resolve_among(among))
    sums.require_one_set()
    groups, outcomes = build_side_labels(sums, labels)
    cell_width = 1.2 if counts else 0.95
    figure, ax = prepare_axes(ax, 2.5 + cell_width * len(outcomes), 1.8 + 0.55 * len(groups))
    rates = sums.summarise(alpha)[0].reshape(sums.shape)
    means, _, lower, upper = sums.summarise(alpha, counts).reshape(4, *sums.shape)
    has_interval = np.isfinite(lower + upper)
    number_format = ",.0f" if counts else ".0%"
    ax.imshow(rates, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for cell in np.ndindex(sums.shape):
        text = f"{means[cell]:{number_format}}"
        if np.isnan(rates[cell]):
            text = ""
        elif sums.count_bounds[1, 0][cell] == 0:
            text = "none"
        elif has_interval[cell]:
            text += f"\n({lower[cell]:{number_format}} to {upper[cell]:{number_format}})"
        colour = "white" if rates[cell] > 0.55 else "black"
        ax.text(cell[1], cell[0], text, ha="center", va="center", fontsize=8, color=colour)
    rotation: dict[str, Any] = {}
    if max(map(len, outcomes)) > 8:
        rotation = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(outcomes)), map(escape_label, outcomes), **rotation)
    ax.set_yticks(range(len(groups)), map(escape_label, groups))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="Outcome", ylabel="Group")
    title = f"How each group divided{describe_denominator(posterior.totals, sums.outcome_names)}"
    if has_interval.any():
        title += f"\n({100 * (1 - alpha):g}% intervals in brackets)"
    ax.set_title(title, fontsize="medium")
    return figure


def plot_units(
    posterior: TablePosterior, group: str | None, outcome: str | None, alpha: float, ax: Axes | None
) -> Figure:
    margins, among = posterior.problem.margins, posterior.totals.resolve_among(None, outcome)
    outcomes = among or margins.outcome_names
    row = get_name_index(group, margins.group_names, "group")
    column = get_name_index(outcome, outcomes, "outcome")
    populated = np.flatnonzero(margins.groups[:, row] > 0)
    mask = np.zeros(len(margins), bool)
    mask[populated[sample_evenly(margins.group_shares[populated, row], _MAX_UNITS)]] = True
    table = posterior.summarise_units(alpha, units=mask, among=among)
    table = table.iloc[row * len(outcomes) + column :: margins.shape[0] * len(outcomes)]
    table = table.dropna(subset="estimate").sort_values("estimate", kind="stable")

    has_labels = len(table) <= _MAX_LABELLED_UNITS
    figure, ax = prepare_axes(ax, 9, 5 if has_labels else 4.5)
    x, width = np.arange(1, len(table) + 1), min(8.0, 480 / len(table))
    lower, upper = table["bound_lower"], table["bound_upper"]
    ax.vlines(x, lower, upper, get_text_color(_BOUNDS_OPACITY), lw=width, label="Bounds")
    if table["ci_lower"].notna().any():
        lower, upper = table["ci_lower"], table["ci_upper"]
        label = f"{100 * (1 - alpha):g}% interval"
        ax.vlines(x, lower, upper, BLUE, lw=max(width / 4, 0.5), alpha=0.7, label=label)
    marker_size = max(width / 2, 1.5)
    ax.plot(x, table["estimate"], "o", color=get_text_color(), ms=marker_size, label="Estimate")
    if has_labels:
        unit_labels = [escape_label(key[:-2]) for key in table.index]
        ax.set_xticks(x, unit_labels, rotation=90, fontsize="small")
    else:
        note = format_sample_note(len(table), len(populated))
        ax.set_xlabel(f"Units, in order of estimate{note}")
    ax.set(ylim=(-0.02, 1.02), xlim=(0, len(table) + 1))
    people = escape_label(margins.group_names[row]) + (" voters" if among else "")
    ax.set_ylabel(f"Rate of {escape_label(outcomes[column])} among {people}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
    return figure
