"""Posterior densities of the groups' rates."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.draws import estimate_density
from sm_ei.base.plotting import PALETTE, create_panels, escape_label, get_text_color, prepare_axes
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.ecological.summary import describe_denominator

_SECONDARY_STYLE: dict[str, Any] = {"linestyle": ":", "linewidth": 1}


def plot_density(
    posteriors: PosteriorPair, outcome: str | None, units: Any, among: Any, ax: Axes | None
) -> Figure:
    posteriors.primary.require_draws()
    totals = posteriors.reported.totals
    sums_by_label = posteriors.sum_by_label(units, totals.resolve_among(among, outcome))
    sums, *_ = sums_by_label.values()
    sums.require_one_set()
    base = describe_denominator(totals, sums.outcome_names)
    group_count, outcome_count = sums.shape
    labels = [f"Rate of {escape_label(name)}{base}" for name in sums.outcome_names]
    if outcome is not None or ax is not None or outcome_count <= 2:
        column = get_name_index(outcome, sums.outcome_names, "outcome")
        figure, ax = prepare_axes(ax)
        _draw_panel(ax, sums_by_label, column)
        ax.set(xlabel=f"{labels[column]} (bars show the bounds)", ylabel="Posterior density")
        ax.legend(title="Group", frameon=False, fontsize="small")
        return figure
    panel_columns = 2 if outcome_count == 4 else 3
    figure, axes = create_panels(outcome_count, panel_columns, 4.2, 2.8 + 0.08 * group_count)
    for column, panel in enumerate(axes):
        _draw_panel(panel, sums_by_label, column)
        panel.set_xlabel(labels[column])
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=min(group_count + 1, 6),
        frameon=False,
        title="Posterior density by group; bars show the bounds",
    )
    return figure


def _draw_panel(ax: Axes, sums_by_label: dict[str, AggregateDraws], column: int) -> None:
    """Draw each group's density of one outcome: the first posterior's filled, any other's dotted."""
    sums, *_ = sums_by_label.values()
    rates, *secondary_rates = (
        table.values(counts=False)[0, :, column] for table in sums_by_label.values()
    )
    max_density = 0.0
    for row, name in enumerate(sums.group_names):
        colour, bounds = PALETTE[row % len(PALETTE)], sums.rate_bounds[:, 0, row, column]
        if np.isnan(rates[row]).all():
            continue
        if not np.nanstd(rates[row]) > 1e-9:
            ax.axvline(np.nanmean(rates[row]), color=colour, label=escape_label(name))
        else:
            grid, density = estimate_density(rates[row], *bounds)
            ax.fill_between(grid, density, color=colour, alpha=0.25, linewidth=0)
            ax.plot(grid, density, color=colour, label=escape_label(name))
            max_density = max(max_density, density.max())
            for draws in secondary_rates:
                ax.plot(*estimate_density(draws[row], *bounds), color=colour, **_SECONDARY_STYLE)
        y, transform = [-0.025 * (row + 1)] * 2, ax.get_xaxis_transform()
        ax.plot(bounds, y, "|-", color=colour, linewidth=2, transform=transform, clip_on=False)
    ax.spines["bottom"].set_position(("axes", -0.025 * (len(rates) + 1)))
    ax.spines["left"].set_visible(False)
    ax.set(xlim=(-0.02, 1.02), ylim=(0, None), yticks=[])
    if max_density:  # with many units a dotted density can be a spike, which would set the scale
        ax.set_ylim(0, min(ax.get_ylim()[1], 1.5 * max_density))
    for label in list(sums_by_label)[1:]:
        ax.plot([], [], color=get_text_color(), label=f"{label} posterior", **_SECONDARY_STYLE)
