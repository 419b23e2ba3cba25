"""The electorate of an unspecified area, whose rates may differ from the pooled table's."""

from dataclasses import replace

import numpy as np

from sm_ei.ecological.analysis.electorate import Electorate, build_side_matrix
from sm_ei.ecological.margins import Margins
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.numerics import Array
from sm_ei.numerics.raking import rake_exactly

# The minimum number of (posterior draw, unit) pairs. It sets only the Monte Carlo error.
_MIN_SAMPLE_SIZE = 10_000
# Added to each share, so that a unit with an empty row or column has the limiting rates.
_MIN_SHARE = 1e-6


def sample_area_electorate(
    overall: Electorate, totals: AggregateDraws, margins: Margins
) -> Electorate:
    """Return predictive draws of an area's rates. ``overall`` is the electorate of ``totals``.

    An area is a union of units, and departs from the pooled rates most when all its units depart
    alike. So each draw takes one unit, with probability proportional to its voters, and rakes a
    posterior draw of the pooled table to that unit's margins. The sample of units is systematic.
    """
    margins = margins.ordered
    sample_size = totals.size * -(-_MIN_SAMPLE_SIZE // totals.size)
    voted = totals.voter_mask
    cumulative_voters = margins.outcomes[:, voted].sum(axis=1).cumsum()
    quantiles = (np.arange(sample_size) + 0.5) / sample_size
    unit_indices = np.searchsorted(cumulative_voters, quantiles * cumulative_voters[-1])

    sides = build_side_matrix(overall.members, len(totals.group_names))
    people, outcomes = sides @ margins.groups[unit_indices].T, margins.outcomes[unit_indices].T
    tables = np.tile(np.tensordot(sides, totals.counts[0], 1), sample_size // totals.size)

    # Turnout is raked first. In one step, a weak candidate's supporters would become non-voters.
    turnout_split = np.array([voted, ~voted], float)
    turnout = _rake_rates(turnout_split @ tables, people, turnout_split @ outcomes)[:, 0]
    support = _rake_rates(tables[:, voted], people * turnout, outcomes[voted])
    sums = replace(
        totals,
        counts=(turnout[:, None] * support)[None],
        sizes=np.ones((1, 2, 1, 1)),
        group_names=["group", "others"],
        outcome_names=totals.voter_outcomes,
    )
    return Electorate.from_sums(sums, "group", overall.preferred_name)


def _rake_rates(tables: Array, row_sums: Array, column_sums: Array) -> Array:
    """Return each row's rates after raking ``tables``, by (row, column, draw), to these margins."""
    row_shares, column_shares = (
        (shares := sums / sums.sum(axis=0) + _MIN_SHARE) / shares.sum(axis=0)
        for sums in (row_sums, column_sums)
    )
    cell_shares = tables / tables.sum(axis=(0, 1)) + _MIN_SHARE
    # Transposed, each Newton step solves for one unknown and not one for each candidate.
    raked = rake_exactly(cell_shares.swapaxes(0, 1), column_shares, row_shares).swapaxes(0, 1)
    return raked / raked.sum(axis=1, keepdims=True)
