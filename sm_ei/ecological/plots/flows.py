"""The table as a flow (Sankey) chart. Coordinates are in points, from the top left."""

import string
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.plotting import escape_label, get_text_color, prepare_axes
from sm_ei.ecological.analysis.crosstab import count_people, with_margins
from sm_ei.ecological.analysis.net_flows import require_first_turnout
from sm_ei.ecological.data.choices import read_unit_mask
from sm_ei.ecological.data.sides import GROUPS, OUTCOMES
from sm_ei.ecological.plots.flow_options import (
    FlowOptions,
    build_note,
    format_figures,
    list_invalid_ballots,
)
from sm_ei.ecological.plots.styles import Colour, build_side_colours, build_side_labels
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import PosteriorPair, TablePosterior
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.spec import Transition
from sm_ei.ecological.summary import describe_denominator
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_MAX_FONT_SIZE = 10.0  # points
_LINE_HEIGHT, _BAR_WIDTH, _MIN_GAP, _LABEL_PADDING = 1.25, 1.1, 0.6, 0.6  # font sizes
_LABEL_WIDTH, _HEADING_WIDTH = 24, 20  # characters
_RIBBON_OPACITY, _NOTE_OPACITY = 0.5, 0.63


def plot_flows(
    posteriors: PosteriorPair,
    options: FlowOptions,
    among: Any,
    labels: Mapping[Any, str] | None,
    colors: Mapping[str, Any] | None,
    units: Any = None,
    ax: Axes | None = None,
) -> Figure:
    posterior = posteriors.reported
    if posterior.totals.spec.seats > 1:
        message = "With several seats a voter has no single outcome to flow to. Use plot_transfers."
        raise DataError(message, code="flows_need_one_seat")
    sums = posterior.sums(units, among)
    texts = build_side_labels(sums, labels)
    colours = build_side_colours(sums, texts, colors)
    sums.require_one_set()
    people, rates = (
        with_margins(sums, by, options.alpha)[:, 0, :-1, :-1] for by in (None, "group")
    )
    flows, numbers = people[0], options.numbers
    if not flows.any():
        raise DataError("No one in these units has the outcomes in among=.")
    is_outflow, is_inflow = _mask_focus(posterior.totals, sums, texts, options.focus)
    is_thin = flows < options.min_share * flows.sum()
    is_drawn = (is_outflow | is_inflow) & ~is_thin & (flows > 0)

    bar_sizes = flows.sum(axis=1), flows.sum(axis=0)
    size_texts, headings = _format_sizes(posterior, sums, units, options), options.sides or ("", "")
    left, right = (
        _Side(texts[side], colours[side], str(headings[side]), bar_sizes[side], size_texts[side])
        for side in (GROUPS, OUTCOMES)
    )
    base = describe_denominator(posterior.totals, sums.outcome_names)
    has_long_note = bool(base or options.min_share or not posteriors.meets_margins)
    chart = _Chart(left, right, flows, options, has_long_note, ax)

    is_labelled = is_drawn & (chart.has_room_for_label | (options.focus is not None))
    counts = count_people(sums)[0]
    # The thickest ribbons are drawn first, behind the thin ones.
    for cell in sorted(map(tuple, np.argwhere(is_drawn)), key=lambda cell: -flows[cell]):
        chart.draw_ribbon(cell, left.colours[cell[0]])
        if is_labelled[cell]:
            count, rate = numbers.format_count(counts[cell]), numbers.format_percent(rates[0][cell])
            # The outflows of a party in focus share a bar, so they are labelled at their other ends.
            is_at_end = options.focus is not None and is_outflow[cell]
            chart.label_ribbon(cell, count if options.counts else rate, is_at_end)

    _, _, lower, upper = people if options.counts else rates
    hidden_share = flows[(is_outflow | is_inflow) & is_thin].sum() / flows.sum()
    figures = format_figures((upper - lower)[is_labelled], hidden_share, options, numbers)
    if (note := options.note) is None:
        note = build_note(figures, options, sums, base, posteriors.meets_margins)
    chart.draw_note(string.Template(note).safe_substitute(figures))
    return chart.figure


def _format_sizes(
    posterior: TablePosterior, sums: AggregateDraws, units: Any, options: FlowOptions
) -> list[list[str]]:
    """Return each group's and each outcome's size, with its share of the side or of the valid votes."""
    counts, numbers = count_people(sums)[0], options.numbers
    group_sizes, transition = counts[:-1, -1], sums.spec.transition or Transition()
    invalid = list_invalid_ballots(posterior.totals, options)

    def format_side(names: list[str], sizes: Array, non_voters: Sequence[str | None]) -> list[str]:
        is_counted = np.array(
            [not options.valid_shares or name not in (*non_voters, *invalid) for name in names]
        )
        shares = sizes / max(sizes[is_counted].sum(), 1)
        texts = list(map(numbers.format_count, sizes))
        for index in np.flatnonzero(is_counted):
            texts[index] += f" ({numbers.format_percent(shares[index], precise=True)})"
        return texts

    if options.valid_shares:
        if not sums.spec.abstain:
            raise DataError("valid_shares=True needs a model that was given abstain=.")
        require_first_turnout(sums.spec)
        if transition.scaled:
            group_sizes = _restore_first_vote(sums, posterior.problem, units)
    return [
        format_side(sums.group_names, group_sizes, [transition.abstained, transition.entered]),
        format_side(sums.outcome_names, counts[-1, :-1], sums.spec.non_voters),
    ]


def _restore_first_vote(sums: AggregateDraws, problem: Problem, units: Any) -> Array:
    """Return the groups' sizes in ``sums`` as they were before scaling to the second roll."""
    if problem.first_roll is None:
        raise DataError("valid_shares=True needs the first roll, which this file lacks. Fit again.")
    margins, mask = problem.margins, read_unit_mask(units, problem.rows)
    factors = (
        (mask * problem.first_roll) @ margins.group_shares / (mask @ margins.groups).clip(1e-300)
    )
    return factors * sums.counts[0].mean(axis=2).sum(axis=1)


def _mask_focus(
    totals: AggregateDraws,
    sums: AggregateDraws,
    labels: list[list[str]],
    focus: str | Sequence[str] | None,
) -> tuple[Array, Array]:
    """Mask the cells of ``sums`` that leave a group in ``focus``, and those that reach an outcome in it.

    A name in one of the pairs of ``same`` selects both.
    """
    is_outflow, is_inflow = np.full((2, *sums.shape), focus is None)
    for name in [focus] if isinstance(focus, str) else focus or ():
        groups, outcomes = (
            np.array([name in pair for pair in zip(names, texts, strict=True)])
            for names, texts in zip((sums.group_names, sums.outcome_names), labels, strict=True)
        )
        if not (groups.any() or outcomes.any()):
            raise DataError(
                f"focus= names {name!r}, which is not among {[*labels[0], *labels[1]]}."
            )
        for row, outcome_index in totals.spec.same:
            if (outcome := totals.outcome_names[outcome_index]) in sums.outcome_names:
                column = sums.outcome_names.index(outcome)
                groups[row] = outcomes[column] = groups[row] or outcomes[column]
        is_outflow[groups], is_inflow[:, outcomes] = True, True
    return is_outflow, is_inflow


class _Side:
    """The groups' or the outcomes' column of bars. Each label and the heading is wrapped to lines."""

    def __init__(
        self, labels: list[str], colours: list[Colour], heading: str, sizes: Array, texts: list[str]
    ) -> None:
        self.labels = [textwrap.wrap(label, _LABEL_WIDTH) or [""] for label in labels]
        self.heading = textwrap.wrap(heading, _HEADING_WIDTH)
        self.colours, self.sizes, self.size_texts = colours, sizes, texts

    @property
    def label_spans(self) -> Array:
        """In font sizes, including the line that gives the category's size."""
        return _LINE_HEIGHT * np.array([len(lines) + 1 for lines in self.labels])

    def compute_slots(self, scale: float, font_size: float) -> Array:
        """Return the height of each category: the larger of its bar's and its label's."""
        return np.maximum(scale * self.sizes, font_size * self.label_spans)

    def find_scale(self, height: float, font_size: float) -> float:
        """Return the largest scale, in points per person, at which the column fits ``height``."""
        available, total = height - _MIN_GAP * font_size * (len(self.sizes) - 1), self.sizes.sum()

        def compute_slack(total_bar_height: float) -> float:
            return available - self.compute_slots(total_bar_height / total, font_size).sum()

        return optimize.brentq(compute_slack, 0, 2 * height) / total

    def locate_bars(self, scale: float, top: float, bottom: float, font_size: float) -> Array:
        """Return the top of each bar, with the unused height divided among the gaps."""
        slots, gap_count = self.compute_slots(scale, font_size), len(self.sizes) - 1
        slack = bottom - top - slots.sum()
        gap = min(slack / max(gap_count, 1), 4 * font_size)
        top += (slack - gap * gap_count) / 2
        return top + np.cumsum(slots + gap) - gap - (slots + scale * self.sizes) / 2

    def draw(self, ax: Axes, tops: Array, scale: float, font_size: float, is_left: bool) -> float:
        """Draw the labels, bars and heading. Return the x at which the ribbons meet the bars."""
        bar_lengths, line_height = scale * self.sizes, _LINE_HEIGHT * font_size
        note_colour = get_text_color(_NOTE_OPACITY)
        style: dict[str, Any] = {"ha": "right" if is_left else "left", "va": "center_baseline"}
        texts = []
        for index, lines in enumerate(self.labels):
            y = tops[index] + (bar_lengths[index] - line_height * len(lines)) / 2
            for line in map(escape_label, lines):
                texts.append(ax.text(0, y, line, size=font_size, weight="bold", **style))
                y += line_height
            note = self.size_texts[index]
            texts.append(ax.text(0, y, note, size=0.85 * font_size, color=note_colour, **style))
        text_width = max(text.get_window_extent().width for text in texts) * 72 / ax.figure.dpi
        edge, direction = (0.0, 1) if is_left else (ax.get_xlim()[1], -1)
        for text in texts:
            text.set_x(edge + direction * text_width)

        x = edge + direction * (text_width + _LABEL_PADDING * font_size)
        bar_width = direction * _BAR_WIDTH * font_size
        bar_style: dict[str, Any] = {
            "color": self.colours,
            # An outline keeps a thin or a white bar visible.
            "edgecolor": [tuple(0.8 * channel for channel in colour) for colour in self.colours],
            "linewidth": np.where(bar_lengths > 0, 0.5, 0).tolist(),
        }
        ax.bar(x, bar_lengths, bar_width, tops, align="edge", zorder=2, **bar_style)
        style["ha"] = "left" if is_left else "right"
        for index, line in enumerate(self.heading):
            y = 0.8 * font_size + 1.1 * line_height * index
            ax.text(x, y, escape_label(line), size=1.1 * font_size, color=note_colour, **style)
        return x + bar_width


class _Chart:
    """The layout of the chart. Building it draws the title and both sides."""

    def __init__(
        self,
        left: _Side,
        right: _Side,
        flows: Array,
        options: FlowOptions,
        has_long_note: bool,
        ax: Axes | None,
    ) -> None:
        text_height = max((side.label_spans + _MIN_GAP).sum() for side in (left, right))
        figure, ax = prepare_axes(ax, 8, max(5.5, 1.2 + 1.5 * text_height * _MAX_FONT_SIZE / 72))
        ax.set_axis_off()
        if options.title:
            ax.set_title(escape_label(options.title), loc="left", weight="bold", size=14, wrap=True)
        figure.draw_without_rendering()  # runs the layout engine, which sets the size of the axes
        width, height = np.array(ax.get_window_extent().size) * 72 / figure.dpi
        ax.set(xlim=(0, width), ylim=(height, 0))
        font_size = min(_MAX_FONT_SIZE, height / (1.25 * text_height + 7), width / 45)
        self.figure, self.ax, self.font_size = figure, ax, font_size

        heading_lines = max(1, len(left.heading), len(right.heading))
        heading_height = 1.7 + 1.1 * _LINE_HEIGHT * (heading_lines - 1) if options.sides else 0
        top, bottom = font_size * (0.5 + heading_height), height - (4 + has_long_note) * font_size
        scale = min(side.find_scale(bottom - top, font_size) for side in (left, right))
        left_tops = left.locate_bars(scale, top, bottom, font_size)
        right_tops = right.locate_bars(scale, top, bottom, font_size)
        # The ribbons' thickness and upper corners, by (group, outcome).
        self.thickness = thickness = scale * flows
        self.start_x = left.draw(ax, left_tops, scale, font_size, is_left=True)
        self.end_x = right.draw(ax, right_tops, scale, font_size, is_left=False)
        self.start_y = left_tops[:, None] + np.cumsum(thickness, axis=1) - thickness
        self.end_y = right_tops + np.cumsum(thickness, axis=0) - thickness
        self.has_room_for_label = thickness >= 0.95 * font_size

    def draw_ribbon(self, cell: tuple[Any, ...], colour: Colour) -> None:
        """The first 8% of a ribbon is horizontal, to hold its label."""
        fraction, thickness = np.linspace(0, 1, 80), self.thickness[cell]
        step = np.clip((fraction - 0.08) / 0.9, 0, 1)
        x = self.start_x + (self.end_x - self.start_x) * fraction
        y = self.start_y[cell] + (self.end_y - self.start_y)[cell] * step**2 * (3 - 2 * step)
        inset = min(0.3, thickness / 16)  # separates a group's ribbons, which have one colour
        upper, lower = y + inset, y + thickness - inset
        self.ax.fill_between(x, upper, lower, color=colour, alpha=_RIBBON_OPACITY, lw=0)

    def label_ribbon(self, cell: tuple[Any, ...], text: str, is_at_end: bool) -> None:
        padding, alignment = 0.4 * self.font_size, "right" if is_at_end else "left"
        x = self.end_x - padding if is_at_end else self.start_x + padding
        y = (self.end_y if is_at_end else self.start_y)[cell] + self.thickness[cell] / 2
        size = 0.85 * self.font_size
        label = self.ax.text(x, y, text, size=size, ha=alignment, va="center_baseline")
        if not self.has_room_for_label[cell]:  # a thin ribbon would strike it through
            label.set_bbox({"facecolor": self.ax.get_facecolor(), "linewidth": 0, "pad": 1})

    def draw_note(self, note: str) -> None:
        width, height = self.ax.get_xlim()[1], self.ax.get_ylim()[0]
        lines = map(escape_label, textwrap.wrap(note, int(width / (0.45 * self.font_size))))
        size, colour = 0.8 * self.font_size, get_text_color(_NOTE_OPACITY)
        self.ax.text(0, height, "\n".join(lines), size=size, color=colour, va="bottom")
