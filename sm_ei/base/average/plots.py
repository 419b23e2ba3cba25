"""Plots of an average."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.draws import estimate_density
from sm_ei.base.plotting import BLUE, GREY, ORANGE, PALETTE, escape_label, prepare_axes
from sm_ei.numerics import Array


def plot_weights(models: pd.DataFrame, top: int, ax: Axes | None) -> Figure:
    """Plot the posterior and prior weights of the first ``top`` rows of ``models``."""
    rows = models[:top]
    figure, ax = prepare_axes(ax, 8, 1.2 + 0.32 * len(rows))
    y = np.arange(len(rows))
    errors = 2 * rows["weight_error"] if rows["weight_error"].any() else None
    ax.barh(y, rows["weight"], xerr=errors, color=BLUE, height=0.7, label="Posterior")
    ax.plot(rows["prior"], y, "|", color=ORANGE, markersize=12, markeredgewidth=2, label="Prior")
    labels = [textwrap.shorten(str(name), 60, placeholder=" …") for name in rows.index]
    ax.set_yticks(y, list(map(escape_label, labels)), fontsize="small")
    suffix = (
        f" (the {len(rows)} most probable of {len(models):,})" if len(rows) < len(models) else ""
    )
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"Probability of the model{suffix}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small")
    return figure


def plot_densities(values: Mapping[str, Array], ax: Axes | None) -> Figure:
    """Plot the first array of draws as a histogram, and the rest as density curves."""
    figure, ax = prepare_axes(ax)
    (name, first), *alternatives = values.items()
    ax.hist(first, 40, density=True, color=GREY, alpha=0.4, label=escape_label(name))
    for index, (name, draws) in enumerate(alternatives):
        color, style = PALETTE[index % len(PALETTE)], ["-", "--", ":", "-."][index % 4]
        ax.plot(*estimate_density(draws), color=color, linestyle=style, label=escape_label(name))
    ax.set(xlabel="Quantity", ylabel="Posterior density", yticks=[])
    ax.legend(frameon=False, fontsize="small")
    return figure
