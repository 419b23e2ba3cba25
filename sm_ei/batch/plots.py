"""The plot of many contests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.plotting import PALETTE, escape_label, get_text_color, prepare_axes
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.exceptions import DataError

_MAX_OUTCOMES = 250


def plot_contests(
    table: pd.DataFrame,
    groups: Sequence[str] | None,
    alpha: float,
    counts: bool,
    base: str,
    ax: Axes | None,
) -> Figure:
    """Plot the long table of ``Fits.estimates``. ``base`` names the denominator in the x label."""
    all_groups = list(table.index.unique("group"))
    requested = [groups] if isinstance(groups, str) else groups or all_groups
    groups = [all_groups[get_name_index(name, all_groups, "group")] for name in requested]
    labels = table.index.droplevel("group").unique()
    if len(labels) > _MAX_OUTCOMES:
        raise DataError(
            f"A plot can show {_MAX_OUTCOMES} outcomes, not {len(labels):,}. Choose fewer with among=."
        )
    figure, ax = prepare_axes(ax, 8.5, 1.6 + len(labels) * (0.14 + 0.1 * len(groups)))
    for index, group in enumerate(groups):
        rows, marker = table.xs(group, level="group"), "osD^v"[index % 5]
        color = PALETTE[all_groups.index(group) % len(PALETTE)]
        y = labels.get_indexer(rows.index) + 0.7 * ((index + 0.5) / len(groups) - 0.5)
        ax.hlines(y, rows["ci_lower"], rows["ci_upper"], color, linewidth=1.6)
        ax.plot(rows["estimate"], y, marker, color=color, markersize=4.5, label=escape_label(group))
    contest_codes = labels.droplevel("outcome").factorize()[0]
    for row in np.flatnonzero(contest_codes % 2 == 0):  # shade alternate contests
        ax.axhspan(row - 0.5, row + 0.5, color=get_text_color(), alpha=0.04, linewidth=0)
    tick_labels = [": ".join(map(escape_label, label)) for label in labels]
    ax.set_yticks(range(len(labels)), tick_labels, fontsize="small")
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlim=(0, None) if counts else (-0.02, 1.02))
    ax.set_xlabel(
        f"{'People in the group with' if counts else 'The group’s rate of'} the outcome{base}\n"
        f"Estimates and {100 * (1 - alpha):g}% intervals"
    )
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(len(groups), 5), frameon=False)
    return figure
