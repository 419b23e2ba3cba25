"""Residual plots, after Smith's figures 2 to 5, with labels on the extreme units."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from statsmodels.nonparametric.smoothers_lowess import lowess

from sm_ei.base import plotting
from sm_ei.base.plotting import BLUE, GREY, RED, label_points, prepare_axes
from sm_ei.diagnostics.envelopes import KINDS, compute_envelopes, envelope
from sm_ei.diagnostics.residuals import DiagnosableFit, Residuals, extract_residuals
from sm_ei.numerics import Array
from sm_ei.numerics.progress import with_progress

_MAX_LABELS, _MAX_POINTS = 5, 3000
_PANEL_TITLES = [
    "Is the spread constant?",
    "Which units sway the fit?",
    "Are the errors normal?",
    "Is any unit too influential?",
    "Which power do the data support?",
]


@with_progress
def plot_halfnormal(
    results: DiagnosableFit,
    kind: str = "studentized",
    simulations: int = 1000,
    alpha: float = 0.1,
    rng: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The ``envelope`` as a half-normal plot. The largest units above it are named.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    kind : {"studentized", "dffits"}
        Studentized residuals, or each unit's influence on its own fitted value.
    simulations : int
        The number of simulated sets of residuals.
    alpha : float
        The chance that any one rank falls outside the envelope.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.
    ax : matplotlib Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Figure
        The matplotlib figure that holds the plot.

    References
    ----------
    Atkinson, A. C. (1985). *Plots, Transformations and Regression*. Oxford University Press.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.plot_halfnormal().axes[0].get_xlabel()
    'Half-normal quantile'
    """
    table = envelope(results, kind, simulations, alpha, rng)
    figure, ax = prepare_axes(ax, 6, 4.5)
    label_points({ax: _draw_envelope(ax, table, kind, alpha)})
    return figure


def plot_scale_location(results: DiagnosableFit, ax: Axes | None = None) -> Figure:
    """√|studentized residual| against the unit's size (or its fitted value), with a lowess curve.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    ax : matplotlib Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Figure
        The matplotlib figure that holds the plot.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Cleveland, W. S. (1979). Robust locally weighted regression and smoothing scatterplots. *Journal
    of the American Statistical Association* 74(368), 829–836.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.plot_scale_location().axes[0].get_xlabel()
    'Size of the unit'
    """
    residuals = extract_residuals(results)
    figure, ax = prepare_axes(ax, 6, 4.5)
    label_points({ax: _draw_scale_location(ax, residuals)})
    return figure


def plot_influence(results: DiagnosableFit, ax: Axes | None = None) -> Figure:
    """DFFITS against the unit's size (or its fitted value). Dashes mark the usual cut, 2√(p/n).

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    ax : matplotlib Axes, optional
        Where to draw; by default, a new figure.

    Returns
    -------
    Figure
        The matplotlib figure that holds the plot.

    References
    ----------
    Belsley, D. A., Kuh, E. and Welsch, R. E. (1980). *Regression Diagnostics*. Wiley.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.plot_influence().axes[0].get_ylabel()
    'DFFITS'
    """
    residuals = extract_residuals(results)
    figure, ax = prepare_axes(ax, 6, 4.5)
    label_points({ax: _draw_influence(ax, residuals)})
    return figure


@with_progress
def plot_diagnostics(results: DiagnosableFit, simulations: int = 1000, rng: Any = None) -> Figure:
    """All the residual plots on one page, with λ's profile for a Box-Cox fit.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    simulations : int
        The number of simulated sets of residuals.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.

    Returns
    -------
    Figure
        The matplotlib figure that holds the plot.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> len(results.plot_diagnostics().axes)
    5
    """
    residuals, plot_profile = (
        extract_residuals(results),
        getattr(type(results), "plot_profile", None),
    )
    tables = compute_envelopes(residuals, KINDS, simulations, 0.1, rng)
    figure, axes = plotting.create_panels(5 if plot_profile else 4, 2, 5.5, 3.8)
    points = [_draw_scale_location(axes[0], residuals), _draw_influence(axes[1], residuals)]
    for ax, table, kind in zip(axes[2:4], tables, KINDS, strict=True):
        points.append(_draw_envelope(ax, table, kind, 0.1))
    if plot_profile:
        plot_profile(results, ax=axes[4])
    for ax, title in zip(axes, _PANEL_TITLES, strict=False):
        ax.set_title(title, fontsize="medium")
    label_points(dict(zip(axes, points, strict=False)))
    return figure


def _draw_envelope(ax: Axes, table: pd.DataFrame, kind: str, alpha: float) -> pd.DataFrame:
    """Draw an ``envelope`` table, and return the points to label."""
    sample = plotting.sample_evenly(table["quantile"].to_numpy(), _MAX_POINTS)
    plotted = table.iloc[np.union1d(sample, np.arange(len(table))[-200:])]  # and the upper tail
    label = f"Pointwise {100 * (1 - alpha):g}% envelope"
    x, lower, upper = (plotted[name] for name in ("quantile", "lower", "upper"))
    ax.fill_between(x, lower, upper, color=GREY, alpha=0.3, linewidth=0, label=label)
    for is_outside, color, label in ((False, BLUE, "Inside"), (True, RED, "Outside")):
        rows = plotted[plotted["outside"] == is_outside]
        ax.plot(rows["quantile"], rows["observed"], "o", color=color, markersize=3.5, label=label)
    ax.set_xlabel("Half-normal quantile")
    ax.set_ylabel("|Studentized residual|" if kind == "studentized" else "|DFFITS|")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    # Only large residuals are labelled: a small one above the envelope is no evidence on its unit.
    largest = table[::-1].head(np.clip(len(table) // 10, _MAX_LABELS, 20))
    named = largest[largest["observed"] > largest["upper"]].head(_MAX_LABELS)
    return named[["quantile", "observed"]].set_axis([*map(plotting.shorten_label, named.index)])


def _draw_scale_location(ax: Axes, residuals: Residuals) -> pd.DataFrame:
    y = np.sqrt(np.abs(residuals.studentize(residuals.values)))
    threshold = -special.stdtrit(residuals.df - 1, 0.25 / len(residuals))
    x, points = _draw_against_size(ax, residuals, y, y**2 > threshold)
    is_log_scale, sample = ax.get_xscale() == "log", plotting.sample_evenly(x, _MAX_POINTS)
    position = np.log(x[sample]) if is_log_scale else x[sample]
    with np.errstate(all="ignore"):  # tied positions divide by zero
        curve = lowess(y[sample], position, delta=0.01 * np.ptp(position), return_sorted=False)
    ax.plot(x[sample], curve, color=plotting.get_text_color(), linewidth=1.5)
    ax.set(ylabel="√|Studentized residual|", ylim=(0, None))
    return points


def _draw_influence(ax: Axes, residuals: Residuals) -> pd.DataFrame:
    dffits = residuals.compute_dffits(residuals.values)
    cutoff = 2 * np.sqrt(residuals.leverage.mean())
    for level, style in ((-cutoff, "--"), (0, "-"), (cutoff, "--")):
        ax.axhline(level, color=GREY, linewidth=0.8, linestyle=style, zorder=0)
    ax.set_ylabel("DFFITS")
    return _draw_against_size(ax, residuals, dffits, np.abs(dffits) > cutoff)[1]


def _draw_against_size(
    ax: Axes, residuals: Residuals, y: Array, is_extreme: Array
) -> tuple[Array, pd.DataFrame]:
    """Plot ``y`` against the totals or else the fitted values. Return those and the points to label."""
    x = residuals.fitted
    if residuals.total is not None and np.ptp(residuals.total) > 0:
        x = residuals.total
        ax.set_xscale("log" if x.max() > 20 * x.min() else "linear")
    ax.set_xlabel("Fitted value" if x is residuals.fitted else "Size of the unit")
    # Every unit is drawn: a sample with the extremes added would show a band that is not there.
    plotting.plot_unit_markers(ax, x, y)
    named = [index for index in np.argsort(-np.abs(y))[:_MAX_LABELS] if is_extreme[index]]
    ax.plot(x[named], y[named], "o", color=RED, markersize=4.5)
    labels = [*map(plotting.shorten_label, residuals.labels[named])]
    return x, pd.DataFrame({"x": x[named], "y": y[named]}, labels)
