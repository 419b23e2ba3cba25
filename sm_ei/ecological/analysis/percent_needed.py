"""A district's vote as a function of one group's share of it (Grofman, Handley and Lublin 2001)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.base.draws import STATISTICS
from sm_ei.ecological.analysis.areas import sample_area_electorate
from sm_ei.ecological.analysis.electorate import Electorate
from sm_ei.ecological.data.choices import read_unit_sets
from sm_ei.ecological.margins import divide
from sm_ei.ecological.posterior.batches import split_unit_sets
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise

# A tie is not a win, so a lead is evaluated this far above the share at which it begins.
_TIE_OFFSET = 1e-9
_COLUMNS = [
    *("estimate", "ci_lower", "ci_upper", "preferred", "probability", "turnout", "turnout_others"),
    *("cohesion", "crossover", "group_share", "none_needed", "never_wins"),
]


# The levels of ``units``, and for each the overall electorate and that of the area.
type Areas = tuple[pd.Index | None, Iterable[tuple[Electorate, Electorate] | None]]


def compute_percent_needed(
    areas: Areas, alpha: float, majority: bool, has_turnout: bool
) -> pd.Series | pd.DataFrame:
    """Return the table of ``results.percent_needed``."""
    check_alpha(alpha)
    levels, electorates = areas
    rows = [_summarise_break_even(*pair, alpha, majority) if pair else {} for pair in electorates]
    table = pd.DataFrame(rows, levels, _COLUMNS)
    if not has_turnout:
        table[["turnout", "turnout_others"]] = np.nan
    if levels is None:
        return pd.Series(table.to_dict("records")[0], name="percent_needed")
    return table


def compute_expected_vote(
    areas: Areas, shares: Iterable[float] | None, alpha: float, majority: bool
) -> pd.DataFrame:
    """Return the table of ``results.expected_vote``."""
    check_alpha(alpha)
    grid = np.arange(21) / 20 if shares is None else np.atleast_1d(np.asarray(shares, float))
    if not (len(grid) and ((grid >= 0) & (grid <= 1)).all()):
        raise ValueError("shares must hold numbers from 0 to 1, such as 0.45 for 45%.")
    levels, electorates = areas
    rows = [
        _summarise_vote(*pair, share, alpha, majority) if pair else {}
        for pair in electorates
        for share in grid
    ]
    index = pd.Index(grid, name="group_share")
    if levels is not None:
        index = pd.MultiIndex.from_product([levels, index])
    return pd.DataFrame(rows, index, [*STATISTICS, "wins"])


def compute_break_even(electorate: Electorate, majority: bool) -> Array:
    """Return each draw's smallest share of the group at which the candidate wins, or infinity.

    Votes are linear in the share, so it is 0 or a share at which the candidate's votes cross a
    rival's or half of the voters.
    """

    def compute_leads(share: float) -> Array:
        votes, voters = electorate.compute_district_votes(share)
        return votes[electorate.preferred] - np.vstack([votes, voters / 2])

    leads_at_0, leads_at_1 = compute_leads(0), compute_leads(1)
    crossings = divide(-leads_at_0, leads_at_1 - leads_at_0).clip(0)
    needed = np.full(crossings.shape[1], np.inf)
    for share in (np.zeros(len(needed)), *crossings):
        wins = electorate.is_winning(share + _TIE_OFFSET, majority) & (share < 1)
        needed = np.where(wins, np.minimum(needed, share), needed)
    return needed


def build_areas(
    posterior: TablePosterior, group: str | list[str], candidate: str | None, units: Any
) -> Areas:
    """Return the levels of ``units``, and for each its overall electorate and that of the area.

    The two differ only without ``units``, when the area is unspecified. A level has None if it
    lacks either the group or everyone else.
    """
    posterior.require_draws()
    overall = Electorate.from_sums(posterior.totals, group, candidate)
    if units is None:
        area = sample_area_electorate(overall, posterior.totals, posterior.problem.margins)
        return None, [(overall, area)]
    sets = read_unit_sets(units, posterior.problem.rows)
    if sets.levels is None:
        area = Electorate.from_sums(posterior.sums(sets), group, candidate)
        return None, [(area, area)]

    def iterate_levels() -> Iterator[tuple[Electorate, Electorate] | None]:
        for batch in split_unit_sets(sets, posterior):
            sums = posterior.sums(batch)
            for counts, sizes in zip(sums.counts, sums.sizes, strict=True):
                if sizes[overall.members].any() and np.delete(sizes, overall.members).any():
                    level_sums = replace(sums, counts=counts[None], sizes=sizes[None])
                    area = Electorate.from_sums(level_sums, group, overall.preferred_name)
                    yield area, area
                else:
                    yield None

    return sets.levels, iterate_levels()


def _summarise_break_even(
    overall: Electorate, area: Electorate, alpha: float, majority: bool
) -> dict[str, float | str]:
    # The interval spans the pooled table, the area, and the area if one rival has the unnamed votes.
    electorates = dict.fromkeys([overall, area, area.add_unnamed_rival()])
    needed = {electorate: compute_break_even(electorate, majority) for electorate in electorates}
    # Order statistics, since a mean or an interpolation is undefined with an infinite draw.
    quantile = partial(np.quantile, method="inverted_cdf")
    turnout, turnout_others = overall.voters.mean(axis=1) / overall.people
    cohesion, crossover = summarise(overall.support, alpha)[0]
    return {
        "estimate": quantile(needed[overall], 0.5),
        "ci_lower": min(quantile(draws, alpha / 2) for draws in needed.values()),
        "ci_upper": max(quantile(draws, 1 - alpha / 2) for draws in needed.values()),
        "preferred": overall.preferred_name,
        "probability": overall.probability,
        "turnout": turnout,
        "turnout_others": turnout_others,
        "cohesion": cohesion,
        "crossover": crossover,
        "group_share": overall.people[0] / overall.people.sum(),
        "none_needed": np.mean(needed[area] == 0),
        "never_wins": np.mean(needed[area] == np.inf),
    }


def _summarise_vote(
    overall: Electorate, area: Electorate, share: float, alpha: float, majority: bool
) -> dict[str, float]:
    def compute_statistics(electorate: Electorate) -> Array:
        votes, voters = electorate.compute_district_votes(share)
        return summarise(divide(votes[electorate.preferred], voters)[None], alpha)[:, 0]

    estimate, _, overall_lower, overall_upper = compute_statistics(overall)
    _, std_err, area_lower, area_upper = compute_statistics(area)
    return {
        "estimate": estimate,
        "std_err": std_err,
        "ci_lower": min(overall_lower, area_lower),
        # With several seats, raking can give a candidate more than one mark on each ballot.
        "ci_upper": min(max(overall_upper, area_upper), 1.0),
        "wins": area.is_winning(share, majority).mean(),
    }
