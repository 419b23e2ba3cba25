"""The figures of a report on how groups voted, drawn with the report's labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axis import Axis
lazy from matplotlib.ticker import PercentFormatter

from sm_ei.base.plotting import (
    BLUE,
    GREY,
    PALETTE,
    create_panels,
    escape_label,
    format_sample_note,
    prepare_axes,
    sample_evenly,
)
from sm_ei.batch import plots
from sm_ei.ecological.posterior.sums import WITH_INTERVAL
from sm_ei.numerics import Array
from sm_ei.reporting.document import Picture
from sm_ei.reporting.page import wrap_label
from sm_ei.reporting.prose import Prose, capitalize_first
from sm_ei.reporting.sections.voting.contest import Contest

_PROSE = Prose("voting/plots")
_MAX_POINTS = 5000


def _set_percent_ticks(*axes: Axis) -> None:
    for axis in axes:
        is_wide = np.ptp(axis.get_view_interval()) > 0.3
        axis.set_major_formatter(PercentFormatter(1, 0 if is_wide else None))


def _compute_limits(values: Array) -> tuple[float, float]:
    """Return axis limits from 0 to 100%, or less if ``values`` would fill under half of that."""
    top = np.nanmax(values)
    top = 1.2 * top if 0 < top < 0.5 else 1
    return -0.02 * top, 1.02 * top


def _describe_subject(contests: Sequence[Contest]) -> str:
    """Return a caption's phrase for the quantity that is plotted for each contest."""
    first = contests[0]
    phrases = {
        f"{contest.wording.choice} {contest.wording.format_among(contest.groups[0])}"
        for contest in contests
    }
    is_shared = len(phrases) == 1 and all(contest.choices for contest in contests)
    return _PROSE.subject(phrases.pop() if is_shared else None, first.is_vote)


def _format_share_label(name: str, contest: Contest, width: int = 55) -> str:
    return wrap_label(f"{name}, as a share of the {contest.unit}", width)


def plot_support(contests: Sequence[Contest]) -> Picture:
    """Plot each group's support for the first group's preferred candidate, by contest."""
    rates = {
        (index, contest.wording.format_group(group), ""): contest.rates[group, contest.subject]
        for index, contest in enumerate(contests)
        for group in contest.groups
    }
    table = pd.DataFrame(rates, WITH_INTERVAL).T.rename_axis(["model", "group", "outcome"])
    groups, options = table.index.unique("group"), contests[0].options
    height = 1.2 + len(contests) * (0.2 + 0.07 * len(groups)) + (len(groups) - 1) // 4 * 0.3
    figure, ax = prepare_axes(None, 7.5, height)
    plots.plot_contests(table, None, options.alpha, False, "", ax)
    lines, _ = ax.get_legend_handles_labels()
    labels = [wrap_label(name, 16) for name in groups]
    ax.legend(lines, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    names = [
        contest.add_name(contest.wording.format_outcome(contest.subject), capitalize=False)
        for contest in contests
    ]
    ax.set_yticklabels([wrap_label(name, 52, 2) for name in names], fontsize=8.5)
    bases = {contest.wording.base for contest in contests}
    ax.set_xlabel(wrap_label(f"Share of the group's {bases.pop()}" if len(bases) == 1 else "Share"))
    ax.axvline(0.5, color=GREY, linewidth=0.6, linestyle=":")
    ax.set_xlim(_compute_limits(table.to_numpy()))
    _set_percent_ticks(ax.xaxis)
    caption = _PROSE.support(_describe_subject(contests), contests[0].has_draws, options.level)
    return Picture.from_figure(figure, caption)


def plot_returns(contests: Sequence[Contest]) -> Picture:
    """Plot, for each contest, each unit's actual rate of the subject against its share of the first group."""
    column_count, first = min(len(contests), 3), contests[0]
    is_single, panel_height = column_count == 1, 3.3 if column_count == 1 else 2.1
    figure, axes = create_panels(len(contests), column_count, 7.5 / column_count, panel_height)
    for ax, contest in zip(axes, contests, strict=True):
        actual, max_count = contest.actual, _MAX_POINTS // column_count**2
        points = np.array(
            [actual.unit_shares, actual.unit_rates[contest.subject], actual.unit_sizes]
        )
        x, y, sizes = points[:, np.isfinite(points).all(axis=0)]
        indices = sample_evenly(x, max_count)
        areas = np.clip(9000 / len(indices), 5, 45) * np.clip(sizes / sizes.mean(), 0.2, 25)
        areas /= column_count**1.5
        opacity = float(np.clip(350 / len(indices), 0.25, 0.6))
        ax.scatter(x[indices], y[indices], areas[indices], BLUE, alpha=opacity, linewidths=0)
        ax.set(xlim=_compute_limits(x), ylim=_compute_limits(y))
        _set_percent_ticks(ax.xaxis, ax.yaxis)
        if not is_single:
            lines = contest.name, contest.wording.format_row_label(contest.subject)
            ax.set_title("\n".join(wrap_label(line, 36, 2) for line in lines), size=8, y=1)
            ax.locator_params(nbins=2, steps=[1, 2, 5, 10])
            ax.tick_params(labelsize=8)
    if not is_single:  # the layout engine would double the time
        height = figure.get_figheight()
        figure.set_layout_engine(None)
        figure.subplots_adjust(0.1, 0.6 / height, 0.97, 1 - 0.5 / height, 0.3, 0.65)
    groups = {contest.wording.format_group(contest.groups[0]) for contest in contests}
    xlabel = _format_share_label(groups.pop() if len(groups) == 1 else "The first group", first)
    ylabel = first.wording.format_measure(first.subject) if is_single else "actual rate"
    figure.supxlabel(xlabel, size="medium")
    figure.supylabel(wrap_label(capitalize_first(ylabel), 32), size="medium")
    sample_note = format_sample_note(len(indices), len(x)) if is_single else ""
    is_sampled = any(len(contest.problem.rows) > max_count for contest in contests)
    caption = _PROSE.returns(first, sample_note, is_sampled and not is_single)
    return Picture.from_figure(figure, caption)


def plot_sensitivity_curves(curves: Mapping[Contest, Array], shares: Array) -> Picture:
    """Draw a panel for each contest, from its mean and limits by (statistic, group, share)."""
    contests, column_count = list(curves), min(len(curves), 2)
    height = 2.5 if column_count > 1 else 3.6
    figure, axes = create_panels(len(curves), column_count, 7.5 / column_count, height)
    handles: dict[str, Any] = {}  # by label, in the order that gives each its colour and marker
    for ax, (contest, (mean, lower, upper)) in zip(axes, curves.items(), strict=True):
        plausible = np.quantile(contest.results.posteriors.get_contextual().shares, [0.025, 0.975])
        ax.axvspan(*plausible, color=GREY, alpha=0.15, linewidth=0)
        for row, label in enumerate(map(contest.wording.format_group, contest.groups[: len(mean)])):
            index = [*handles, label].index(label)
            color, marker = PALETTE[index % len(PALETTE)], "osD^v"[index % 5]
            ax.fill_between(shares, lower[row], upper[row], color=color, alpha=0.25, linewidth=0)
            (handles[label],) = ax.plot(shares, mean[row], f"{marker}-", color=color, ms=4)
        subject = contest.wording.format_row_label(contest.subject)
        title = contest.add_name(subject, capitalize=False)
        ax.set_title(wrap_label(title, 88 // column_count), fontsize="medium")
        ax.set(xlim=(-0.02, shares[-1] + 0.02), ylim=_compute_limits(upper), xticks=shares)
        ax.set(xlabel="Individual share", ylabel=wrap_label(f"Share of {contest.wording.base}", 26))
        _set_percent_ticks(ax.yaxis)
    names = [wrap_label(label, 28) for label in handles]
    figure.legend(handles.values(), names, loc="outside upper center", ncols=3, frameon=False)
    is_truncated = any(len(contest.groups) > curves[contest].shape[1] for contest in curves)
    caption = _PROSE.curves(_describe_subject(contests), contests[0].options.level, is_truncated)
    return Picture.from_figure(figure, caption)


def plot_tomography(contest: Contest) -> list[Picture]:
    if contest.totals.shape != (2, 2):
        return []
    figure, wording = contest.results.plot_tomography(), contest.wording
    measure = capitalize_first(wording.format_measure(contest.totals.outcome_names[0]))
    xlabel, ylabel = (
        wrap_label(f"{measure} {wording.format_among(name)}") for name in contest.totals.group_names
    )
    figure.axes[0].set(xlabel=xlabel, ylabel=ylabel)
    for legend in filter(None, [*figure.legends, figure.axes[0].get_legend()]):
        for text in legend.get_texts():
            text.set_text(escape_label(contest.unit.substitute(text.get_text())))
    return [Picture.from_figure(figure, _PROSE.tomography(contest.unit))]


def plot_model_fit(contest: Contest) -> list[Picture]:
    if not contest.has_draws:
        return []
    wording, group, margins = contest.wording, contest.groups[0], contest.pooled_margins
    # A model of two outcomes may predict only the first.
    outcome = contest.subject if contest.totals.shape[1] > 2 else contest.totals.outcome_names[0]
    shares = pd.DataFrame(margins.group_shares, contest.problem.rows.labels, margins.group_names)
    try:
        figure = contest.fit.plot_fit(shares[group], outcome=outcome)
    except NotImplementedError:  # not every model predicts
        return []
    ax = figure.axes[0]
    ax.set_xlabel(_format_share_label(wording.format_group(group), contest))
    ax.set_ylabel(_format_share_label(wording.format_outcome(outcome), contest, 40))
    ax.title.set_text(escape_label(contest.unit.substitute(ax.get_title())))
    _set_percent_ticks(ax.xaxis, ax.yaxis)
    return [Picture.from_figure(figure, _PROSE.model_fit(contest.unit))]
