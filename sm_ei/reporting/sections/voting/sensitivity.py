"""The sensitivity of the findings to the individual share, which totals do not identify."""

from collections.abc import Mapping

import numpy as np

from sm_ei.ecological.analysis.polarization import find_top_choices
from sm_ei.ecological.analysis.sensitivity import GREATEST_SHARE
from sm_ei.ecological.posterior.coalitions import with_coalitions
from sm_ei.ecological.posterior.sums import INTERVAL_ROWS, AggregateDraws
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.reporting.document import Appendix, Bullets, Cell, Heading, Paragraph, Section, Table
from sm_ei.reporting.numbers import Estimate, format_count, format_points
from sm_ei.reporting.prose import Prose, capitalize_first
from sm_ei.reporting.sections.voting.contest import Contest
from sm_ei.reporting.sections.voting.contest_sets import (
    CHECKS_APPENDIX,
    ContestSet,
    tabulate_contests,
)
from sm_ei.reporting.sections.voting.plots import plot_sensitivity_curves

_PROSE = Prose("voting/sensitivity")
_SHARES = np.linspace(0, GREATEST_SHARE, 6)
# A long report mostly counts the contests, so it takes fewer shares and draws.
_LONG_SHARES, _LONG_DRAWS = np.array([0, 0.5, 1]), 256
_MAX_CURVES = 3


def add_sensitivity(section: Section, contests: ContestSet) -> None:
    """``contests`` must have draws."""
    if not contests:
        return
    is_long, alpha = contests.options.is_long, contests.options.alpha
    shares, max_draws = (_LONG_SHARES, _LONG_DRAWS) if is_long else (_SHARES, None)
    curves, sentences, first_gaps, is_reduced = {}, [], {}, []
    rows: dict[Contest, list[list[Cell]]] = {contest: [] for contest in contests}
    for contest in contests:
        sums_by_share = [_sum_at_share(contest, share, max_draws) for share in shares]
        draws = _stack_rates(contest, sums_by_share)
        is_reduced.append(draws.shape[-1] == max_draws)  # an average ignores the limit
        curves[contest] = _summarize_rates(draws[:_MAX_CURVES], alpha)
        gaps = _summarize_rates(draws[:1] - draws[1:], alpha)
        first_gaps[contest] = gaps[:, 0]
        if not is_long:
            sentence = _describe_gap(contest, gaps[:, 0])
            sentences.append(" ".join([sentence, *_describe_preferences(contest, sums_by_share)]))
        for group, gap in zip(contest.groups[1:], gaps.transpose(1, 2, 0), strict=True):
            cells = [Estimate.from_values(contest.format_points, *values) for values in gap]
            rows[contest].append([contest.wording.format_group(group), *cells])
    has_turnout = any(contest.spec.abstain and not contest.wording.is_turnout for contest in curves)
    note = _PROSE.table_note(has_turnout, max_draws, sum(is_reduced), len(contests))
    headings = [f"Share {share:g}" for share in shares]
    title = "The gap at each individual share"
    table = tabulate_contests(title, ["Gap with", *headings], rows, note)
    section.checks.append(Heading("How far the findings rest on the main assumption", 2))
    section.checks.append(Paragraph(_PROSE.introduction(contests.unit)))
    if is_long:
        section.checks.append(_tally_gaps(first_gaps, headings))
        section.appendices.append(Appendix("checks", CHECKS_APPENDIX, [table]))
    else:
        section.checks += [Bullets(sentences), table, plot_sensitivity_curves(curves, _SHARES)]


def _tally_gaps(gaps: Mapping[Contest, Array], headings: list[str]) -> Table:
    """``gaps`` are those between each contest's first two groups, by (statistic, share)."""
    rows: list[list[Cell]] = []
    for contests in ContestSet(gaps).split_by_stage():
        mean, lower, _ = np.stack([gaps[contest] for contest in contests], axis=1)
        label = capitalize_first(f"{contests.stage or 'all'} ({len(contests)})")
        counts = map(format_count, (lower > 0).sum(axis=0))
        rows.append([label, "Mean gap, in points", *map(format_points, mean.mean(axis=0))])
        rows.append([label, "Contests with a clear positive gap", *counts])
    header = ["Contests", "", *headings]
    return Table("The gaps at each individual share", header, rows, 2, _PROSE.tally_note())


def _sum_at_share(contest: Contest, share: float, max_draws: int | None) -> AggregateDraws:
    """Return ``contest.sums`` with the individual share fixed at ``share``."""
    sums = contest.results.posteriors.sum_at_share(share, None, contest.among, max_draws)
    return with_coalitions(sums, contest.members)


def _stack_rates(contest: Contest, sums_by_share: list[AggregateDraws]) -> Array:
    """Return the draws of the groups' rates of the subject, by (group, share, draw)."""
    groups = [contest.sums.group_names.index(name) for name in contest.groups]
    outcome = contest.sums.outcome_names.index(contest.subject)
    return np.stack([sums.values(counts=False)[0, groups, outcome] for sums in sums_by_share], 1)


def _summarize_rates(draws: Array, alpha: float) -> Array:
    """Return the mean and the limits, by (statistic, group, share)."""
    statistics = summarise(draws.reshape(-1, draws.shape[-1]), alpha)
    return statistics[INTERVAL_ROWS].reshape(3, *draws.shape[:2])


def _describe_gap(contest: Contest, gap: Array) -> str:
    """``gap`` is that between the first two groups, by (statistic, share)."""
    mean, lower, upper = gap
    text = _PROSE.gap(
        *map(contest.wording.format_people, contest.groups[:2]),
        at_zero=contest.format_points(mean[0]),
        at_one=contest.format_points(mean[_SHARES == 1].item()),
        has_constant_sign=(lower > 0).all() or (upper < 0).all(),
        unclear_shares=_format_shares((lower <= 0) & (upper >= 0)),
    )
    return contest.add_name(text)


def _describe_preferences(contest: Contest, sums_by_share: list[AggregateDraws]) -> list[str]:
    """State at which shares the first two groups' preferences stay clear, if they are clear."""
    choices = [
        (group, choice) for group in contest.groups[:2] for choice in contest.choices.get(group, [])
    ]
    if not choices or any(choice.is_uncertain for _, choice in choices):
        return []
    groups = [contest.sums.group_names.index(group) for group, _ in choices]
    outcomes = [contest.sums.outcome_names.index(choice.candidate) for _, choice in choices]
    is_top = [
        find_top_choices(sums, contest.spec.seats)[0, groups, outcomes] for sums in sums_by_share
    ]
    is_clear = (np.mean(is_top, axis=2) >= 1 - contest.options.alpha).all(axis=1)
    return [_PROSE.preferences(_format_shares(~is_clear))]


def _format_shares(mask: Array) -> list[str]:
    return [f"{share:g}" for share in _SHARES[mask]]
