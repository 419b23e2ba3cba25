"""The section on voter transitions: where each party's voters went, and where they came from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.base.plotting import GREY, prepare_axes
from sm_ei.data.labels import to_integer_label
from sm_ei.ecological.analysis.crosstab import count_people, with_margins
from sm_ei.ecological.analysis.net_flows import describe_switching
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.plots.estimates import MAX_STRIP_ROWS, plot_transfers
from sm_ei.ecological.plots.flow_options import FlowOptions
from sm_ei.ecological.plots.flows import plot_flows
from sm_ei.ecological.plots.number_format import NumberFormat
from sm_ei.ecological.plots.styles import Colour, build_side_colours, build_side_labels
from sm_ei.ecological.posterior.batches import split_unit_sets
from sm_ei.ecological.posterior.sums import INTERVAL_ROWS, WITH_INTERVAL, AggregateDraws
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.results import EcologicalResults
from sm_ei.ecological.summary import describe_denominator, find_uniform_groups
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.reporting.document import (
    Appendix,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Picture,
    Section,
    Table,
)
from sm_ei.reporting.numbers import Estimate, format_count, format_integer_percent
from sm_ei.reporting.options import Labels, Options
from sm_ei.reporting.page import wrap_label
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import get_fit, get_reported_method
from sm_ei.reporting.sections.checks import build_residual_tests, tabulate_summary
from sm_ei.reporting.sections.error_rates import describe_error_rates
from sm_ei.reporting.sections.voting.contest import REPORTED_METHODS

_PROSE = Prose("transitions")
_MAX_LISTED_FLOWS = 3
_MIN_LISTED_SHARE = 0.1  # a source's largest flow is listed whatever its share
_MAX_TABLE_COLUMNS = 5
_MAX_BODY_REGIONS = 20
_MIN_DRAWN_SHARE = 0.002  # of the people, in the flow chart of a table that gets a heat map
_format_percent = NumberFormat().format_percent


@dataclass(frozen=True)
class _Flows:
    """The transition table read in one direction: each source's shares of the targets.

    An area is a region, or all the units.
    """

    preposition: str  # "to" or "from"
    sources: list[str]
    targets: list[str]
    people: Array  # by (area, source)
    shares: Array  # the mean and the interval's limits, by (area, source, target)
    impossible: Array  # by (area, source, target)

    def format_share(self, area: int, source: int, target: int) -> Estimate:
        share, lower, upper = self.shares[:, area, source, target]
        point, low, high = map(format_integer_percent, (share, lower, upper))
        point = replace(point, text="" if np.isnan(share) else _format_percent(share))
        # Neither limit may seem to exclude an estimate of "<1%" or ">99%".
        low = replace(low, text=_format_percent(lower)) if lower > 0.5 else low
        high = replace(high, text=_format_percent(upper)) if upper < 0.5 else high
        return Estimate(point, low, high)

    def format_name(self, source: int, target: int) -> str:
        return f"{self.sources[source]} → {self.targets[target]}"

    def format_row(self, area: int, source: int) -> list[Cell]:
        people = self.people[area, source]
        placeholder = "none" if people else ""
        shares = [
            placeholder if is_impossible else self.format_share(area, source, target)
            for target, is_impossible in enumerate(self.impossible[area, source])
        ]
        return [format_count(people), *shares]

    def find_largest(self, source: int) -> list[int]:
        """Return the targets that a finding lists, by their shares in the first area."""
        shares = self.shares[0, 0, source]
        order = np.argsort(-shares, kind="stable")[:_MAX_LISTED_FLOWS]
        return [int(k) for k in order if shares[k] >= min(_MIN_LISTED_SHARE, shares[order[0]])]

    def describe_sources(self, sources: Iterable[int]) -> Bullets:
        sentences = []
        for source in sources:
            flows = [
                (self.targets[target], self.format_share(0, source, target))
                for target in self.find_largest(source)
            ]
            people = format_count(self.people[0, source])
            sentences.append(_PROSE.flows(self.sources[source], people, self.preposition, flows))
        return Bullets(sentences)

    def tabulate(self, title: str, stub: str, rows: list[tuple[str, int, int]]) -> list[Table]:
        """``rows`` gives each row's label, area and source."""
        headings = [f"{self.preposition.title()} {target}" for target in self.targets]
        cells = [[label, *self.format_row(area, source)] for label, area, source in rows]
        return Table(title, [stub, "People", *headings], cells).split_columns(_MAX_TABLE_COLUMNS, 2)


def build_section(results: TableResults, options: Options) -> Section:
    if not options.brief and not (options.plan is None and options.methods is None):
        raise DataError(
            "plan= and methods= are for a report on how demographic groups voted, but this is a "
            "transition. If it is not, build the model with transition=False."
        )
    fit, method, alpha = get_fit(results), get_reported_method(results), options.alpha
    posterior = results.reported.posterior
    sums, problem = posterior.sums(among=options.among), posterior.problem
    base = describe_denominator(posterior.totals, sums.outcome_names)
    overrides = build_flow_labels(posterior.totals, options.labels)
    labels, all_labels = (build_side_labels(x, overrides) for x in (sums, posterior.totals))
    colors = build_side_colours(sums, labels, options.colors)
    names = [options.groups] if isinstance(options.groups, str) else options.groups
    groups = [get_name_index(name, sums.group_names, "group") for name in names or sums.group_names]
    outflows, inflows = _summarize_flows([sums], labels, alpha)

    introduction = Paragraph(_PROSE.introduction(sums.size > 1, options.level, method))
    section = Section("Voter transitions: an ecological inference", [introduction])
    is_large = len(sums.index) > MAX_STRIP_ROWS
    chart_options = FlowOptions(min_share=_MIN_DRAWN_SHARE * is_large, alpha=alpha)
    chart = plot_flows(results.posteriors, chart_options, options.among, overrides, options.colors)
    if is_large:
        heat_map = plot_transfers(posterior, alpha, False, None, options.among, None, overrides)
        section.estimates.append(Picture.from_figure(heat_map, _PROSE.heat_map_caption()))
    uniform = find_uniform_groups(all_labels[0], problem.margins.between_share)
    if uniform:
        section.findings.append(Paragraph(_PROSE.low_variation(uniform), "note"))
    section.findings.append(Picture.from_figure(chart, _PROSE.chart_caption(base)))
    for flows, title, sources in (
        (outflows, f"Where each group went{base}", groups),
        (inflows, "Where each outcome came from", range(sums.shape[1])),
    ):
        section.findings += [Heading(title), flows.describe_sources(sources)]
        rows = [(label, 0, source) for source, label in enumerate(flows.sources)]
        section.estimates += flows.tabulate(title, "", rows)
    section.estimates += _tabulate_counts(sums, labels)
    if problem.spec.rolls == "scale":
        section.findings.append(Paragraph(_PROSE.scaled_counts(), "note"))
    if problem.spec.same:
        section.findings.insert(0, Paragraph(describe_switching(posterior.totals, alpha).message))
        section.estimates.append(_tabulate_net_flows(results, all_labels, alpha))
    if (regions := problem.regions) is not None and regions.nunique() > 1:
        batches = split_unit_sets(regions, posterior)
        levels = (level for batch in batches for level in batch.levels)
        region_names = [str(to_integer_label(options.labels.get_unit(level))) for level in levels]
        batch_sums = (posterior.sums(batch, options.among) for batch in batches)
        regional = _summarize_flows(batch_sums, labels, alpha)
        cells = [(group, target) for group in groups for target in outflows.find_largest(group)[:1]]
        section.findings += [
            Heading(f"By region{base}"),
            Paragraph(_PROSE.regional_introduction(len(region_names))),
            _describe_extremes(regional[0], region_names, cells),
            _plot_regions(outflows, regional[0], cells, colors[0], options.level),
        ]
        tables = _tabulate_regions(*regional, region_names, groups, base)
        if len(region_names) > _MAX_BODY_REGIONS:
            section.appendices.append(Appendix(None, "The flows in each region", tables))
        else:
            section.estimates += tables
    section.methods += _describe_methods(problem, method, all_labels)
    if method in REPORTED_METHODS:
        titles = {method: REPORTED_METHODS[method].title}
        section.methods += describe_error_rates([problem.spec], titles)
    if not (options.brief and fit.converged):
        section.workbook += tabulate_summary(fit, alpha)
    if isinstance(fit, EcologicalResults):
        tables, verdict = build_residual_tests(fit)
        section.checks += [*tables, verdict]
    return section


def build_flow_labels(sums: AggregateDraws, labels: Labels) -> dict[Any, str]:
    """Return ``labels=`` for ``plot_flows``, with the report's names for the rests."""
    assert sums.spec.transition is not None
    names = [*sums.group_names, *sums.outcome_names]
    overrides: dict[Any, str] = {name: text for name in names if (text := labels.get(name)) != name}
    overrides["outcome", REST] = labels.get_outcome(REST, sums.spec.abstain)
    if sums.spec.transition.abstained != REST or labels.find(("group", REST), REST):
        overrides["group", REST] = labels.get_group(REST)
    return overrides


def _summarize_flows(
    batches: Iterable[AggregateDraws], labels: list[list[str]], alpha: float
) -> tuple[_Flows, _Flows]:
    """Return the outflows and the inflows, with the areas of all ``batches`` concatenated."""

    def summarize_batch(sums: AggregateDraws) -> list[Array]:
        tables = (with_margins(sums, by, alpha) for by in ("group", "outcome"))
        shares = (table[INTERVAL_ROWS, :, :-1, :-1] for table in tables)
        return [count_people(sums), sums.count_bounds[1] == 0, *shares]

    people, impossible, of_group, of_outcome = (
        np.concatenate(arrays, axis=-3)
        for arrays in zip(*map(summarize_batch, batches), strict=True)
    )
    groups, outcomes = labels
    return (
        _Flows("to", groups, outcomes, people[:, :-1, -1], of_group, impossible),
        _Flows("from", outcomes, groups, people[:, -1, :-1], of_outcome.mT, impossible.mT),
    )


def _tabulate_counts(sums: AggregateDraws, labels: list[list[str]]) -> list[Table]:
    people = pd.DataFrame(count_people(sums)[0], [*labels[0], "Total"], [*labels[1], "Total"])
    table = Table.from_frame("The flows, in people", people.map(format_count), _PROSE.counts_note())
    return table.split_columns(_MAX_TABLE_COLUMNS + 2, 1)


def _tabulate_net_flows(results: TableResults, labels: list[list[str]], alpha: float) -> Table:
    """List each pair once, in the direction of its net flow, with the largest first."""
    totals = results.posterior.totals
    groups = dict(zip(totals.group_names, labels[0], strict=True))
    outcomes = dict(zip(totals.outcome_names, labels[1], strict=True))
    flows = results.get_net_flows(alpha).sort_values("estimate", ascending=False)
    rows: list[list[Cell]] = []
    for (group, outcome), *values in flows.query("estimate >= 0.5")[WITH_INTERVAL].itertuples():
        name = f"{groups.get(group, group)} → {outcomes[outcome]}"
        rows.append([name, Estimate.from_values(format_count, *values)])
    return Table("The net flows", ["Flow", "People"], rows, note=_PROSE.net_flows_note())


def _describe_extremes(
    outflows: _Flows, region_names: list[str], cells: list[tuple[int, int]]
) -> Bullets:
    sentences = []
    for group, target in cells:
        shares = outflows.shares[0, :, group, target]
        lowest, highest = (
            _PROSE.regional_share(region_names[area], outflows.format_share(area, group, target))
            for area in (int(np.nanargmin(shares)), int(np.nanargmax(shares)))
        )
        sentences.append(_PROSE.extremes(outflows.format_name(group, target), lowest, highest))
    return Bullets(sentences)


def _plot_regions(
    overall: _Flows,
    regional: _Flows,
    cells: list[tuple[int, int]],
    colors: list[Colour],
    level: str,
) -> Picture:
    figure, ax = prepare_axes(None, 7.5, 0.9 + 0.45 * len(cells))
    for row, (group, target) in enumerate(cells):
        shares, people = regional.shares[0, :, group, target], regional.people[:, group]
        sizes = 8 + 90 * people / max(people.max(), 1)
        ax.scatter(shares, np.full(len(shares), row), sizes, color=colors[group], alpha=0.45, lw=0)
        mean, lower, upper = overall.shares[:, 0, group, target]
        ax.plot([lower, upper], [row + 0.28] * 2, color=GREY, linewidth=1)
        ax.plot(mean, row + 0.28, "k|", markersize=7, markeredgewidth=1.5)
    names = [wrap_label(overall.format_name(group, target), 36, 2) for group, target in cells]
    ax.set_yticks(range(len(cells)), names)
    ax.set(xlim=(-0.02, 1.02), ylim=(len(cells) - 0.4, -0.5), xlabel="Share of the group")
    ax.xaxis.set_major_formatter("{x:.0%}")
    has_intervals = np.isfinite(overall.shares[1]).any()
    return Picture.from_figure(figure, _PROSE.regional_caption(has_intervals, level))


def _tabulate_regions(
    outflows: _Flows, inflows: _Flows, region_names: list[str], groups: list[int], base: str
) -> list[Table]:
    tables = []
    for flows, verb, sources in (
        (outflows, f"went{base}", groups),
        (inflows, "came from", range(len(inflows.sources))),
    ):
        for source in sources:
            title = f"{flows.sources[source]}: where they {verb}, by region"
            rows = [(name, area, source) for area, name in enumerate(region_names)]
            tables += flows.tabulate(title, "Region", rows)
    return tables


def _describe_methods(problem: Problem, method: str, labels: list[list[str]]) -> list[Paragraph]:
    """``labels`` covers all the groups and outcomes, whatever ``among`` selects."""
    texts = [_PROSE.assumption(method)]
    if problem.spec.rolls:
        texts.append(_PROSE.rolls(problem.spec.rolls))
    if problem.regions is not None and problem.regions.nunique() > 1:
        texts.append(_PROSE.regions())
    if cells := [f"{labels[0][row]} → {labels[1][column]}" for row, column in problem.spec.zeros]:
        texts.append(_PROSE.zeros(cells))
    if cells := [f"{labels[0][row]} → {labels[1][column]}" for row, column in problem.spec.same]:
        texts.append(_PROSE.same(cells))
    return [Paragraph(text) for text in texts]
