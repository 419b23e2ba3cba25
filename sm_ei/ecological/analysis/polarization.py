"""Polarization, as two findings: a gap between two groups, and opposite first choices."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha, check_count
from sm_ei.ecological.margins import divide
from sm_ei.ecological.posterior.coalitions import read_groups, with_coalitions
from sm_ei.ecological.posterior.sums import ADJUSTED, INTERVAL_ROWS, AggregateDraws
from sm_ei.ecological.posterior.table import PosteriorPair, TablePosterior
from sm_ei.ecological.spec import MAX_SEATS
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise

_GAP_COLUMNS = ["gap", "ci_lower", "ci_upper"]


def find_top_choices(sums: AggregateDraws, top: int = 1) -> Array:
    """Return 1 where an outcome is among its group's ``top`` candidates, by (set, group, outcome, draw).

    Candidates tied for the last rank all get 0. A sole candidate gets NaN, since there is no choice.
    """
    is_candidate = np.isin(sums.outcome_names, sums.candidates)[:, None]
    counts, candidate_count = np.where(is_candidate, sums.counts, -1), is_candidate.sum()
    cutoff = np.sort(counts, axis=2)[:, :, [-top - 1]] if candidate_count > top else 0
    is_top = counts > cutoff if candidate_count > 1 else np.full(counts.shape, np.nan)
    return np.where(is_candidate, is_top, 0.0)


def compute_top_choices(posterior: TablePosterior, k: int | None, units: Any) -> pd.DataFrame:
    """Return the table of ``results.top_choices``."""
    posterior.require_draws()
    sums = posterior.sums(units)
    k = check_count(sums.spec.seats if k is None else k, "k", 1, MAX_SEATS)
    probabilities = find_top_choices(sums, k).mean(axis=3).reshape(-1, sums.shape[1])
    probabilities[sums.sizes.ravel() == 0] = np.nan
    index = sums.index[:: sums.shape[1]].droplevel("outcome")
    table = pd.DataFrame(probabilities, index, pd.Index(sums.outcome_names, name="outcome"))
    return table[sums.candidates]


def compute_polarization(
    posteriors: PosteriorPair, group_a: Any, group_b: Any, alpha: float, units: Any, among: Any
) -> pd.DataFrame:
    """Return the table of ``results.polarization``."""
    check_alpha(alpha)
    posteriors.primary.require_draws()
    primary, adjusted = posteriors.sum_primary_and_adjusted(units)
    seats = primary.spec.seats
    if (among := primary.resolve_among(among)) is not None:
        indices = primary.locate_outcomes(among)  # without bounds, so this works after remove_data
        primary, adjusted = primary.among(indices), adjusted.among(indices)
    groups = read_groups([group_a, group_b], primary.group_names)
    primary, adjusted = with_coalitions(primary, groups), with_coalitions(adjusted, groups)
    reported = adjusted if posteriors.reports_adjusted else primary
    columns = ADJUSTED if posteriors.reports_adjusted else _GAP_COLUMNS
    name_a, name_b = groups
    a, b = map(primary.group_names.index, groups)

    def compute_gaps(sums: AggregateDraws) -> Array:
        rates = sums.values(counts=False)
        return (rates[:, a] - rates[:, b]).reshape(-1, sums.size)

    statistics = [
        summarise(compute_gaps(sums), alpha)[INTERVAL_ROWS] for sums in (primary, adjusted)
    ]
    index = primary.index[primary.index.get_level_values("group") == name_a].droplevel("group")
    table = pd.DataFrame(np.vstack(statistics).T, index, [*_GAP_COLUMNS, *ADJUSTED])

    gaps, outcome_count = compute_gaps(reported), reported.shape[1]
    first = find_top_choices(reported)
    top = first if seats == 1 else find_top_choices(reported, seats)
    # The probability that only a prefers one outcome and only b another, by (set, pair of outcomes).
    # Only the most probable pair is reported, since noise reorders nearly tied candidates.
    only_a, only_b = top[:, a] * (1 - top[:, b]), top[:, b] * (1 - top[:, a])
    patterns = (only_a @ only_b.swapaxes(1, 2) / reported.size).reshape(len(top), -1)
    # As in the interval, draws in which a group has no voters are excluded.
    table["higher_a"] = divide((gaps > 0).sum(axis=1), np.isfinite(gaps).sum(axis=1))
    table["first_choice_a"] = first[:, a].mean(axis=2).ravel()
    table["first_choice_b"] = first[:, b].mean(axis=2).ravel()
    table["polarized"] = np.repeat(patterns.max(axis=1), outcome_count)
    if seats > 1:
        table["top_a"] = top[:, a].mean(axis=2).ravel()
        table["top_b"] = top[:, b].mean(axis=2).ravel()
        # Break ties between equally probable pairs in favour of the widest gaps.
        mean_gaps = np.nan_to_num(table[columns[0]].to_numpy()).reshape(-1, outcome_count)
        patterns += 1e-9 * (mean_gaps[:, :, None] - mean_gaps[:, None]).reshape(patterns.shape)
    table.loc[table["gap"].isna()] = np.nan
    for side, choices in zip("ab", np.divmod(patterns.argmax(axis=1), outcome_count), strict=True):
        names = np.array(reported.outcome_names, object)[np.repeat(choices, outcome_count)]
        table[f"choice_{side}"] = pd.Series(names, index, object).where(table["polarized"] > 0)
    verdicts = [_format_verdict(row, columns, name_a, name_b, alpha) for _, row in table.iterrows()]
    return table.assign(verdict=verdicts)


def _format_verdict(
    row: pd.Series, columns: list[str], group_a: str, group_b: str, alpha: float
) -> str:
    """``columns`` name the reported gap and its two limits."""
    if np.isnan(row["gap"]):
        return "one of the groups has no people here"
    gap, (_, lower, upper) = "no clear gap", row[columns]
    if lower > 0 or upper < 0:
        gap = f"higher among {group_a if lower > 0 else group_b}"
    groups_by_finding: dict[str, list[str]] = {}
    for side, group in (("a", group_a), ("b", group_b)):
        if row[f"first_choice_{side}"] >= 1 - alpha:
            groups_by_finding.setdefault("first choice", []).append(group)
        elif row.get(f"top_{side}", 0) >= 1 - alpha:
            groups_by_finding.setdefault("a top choice", []).append(group)
    findings = (f"{text} of {' and '.join(groups)}" for text, groups in groups_by_finding.items())
    return "; ".join([gap, *findings])
