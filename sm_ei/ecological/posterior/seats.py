"""The constraint of a multi-seat contest: a ballot has at most one mark for each candidate."""

import numpy as np

from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.margins import Margins, complete_by_cell
from sm_ei.ecological.spec import mask_voters
from sm_ei.numerics import Array
from sm_ei.numerics.raking import close, step_within

_EPSILON = 1e-200


def project_onto_seats(interior: Array, margins: Margins, iterations: int = 15) -> Array:
    """Project draws, by (unit, group, outcome, draw), on the tables that ballots can produce.

    The projection minimises relative entropy, and keeps the margins and each group's turnout.
    With too few raking ``iterations``, a table near its bounds is moved away from them.
    """
    names = margins.outcome_names
    voted = mask_voters(names, margins.spec.abstain)
    max_shares = np.where(np.equal(names, REST), 1, 1 / margins.spec.seats)[voted, None]
    tables = complete_by_cell(interior, margins)
    votes = tables[:, voted]
    excess = votes - max_shares[..., None] * votes.sum(axis=1, keepdims=True)
    infeasible = excess.max(axis=(0, 1)) > 1e-12 * margins.total[:, None]
    if not infeasible.any():
        return interior
    infeasible_votes = np.ascontiguousarray(votes[:, :, infeasible])
    votes[:, :, infeasible] = _rake_with_caps(infeasible_votes, max_shares, iterations)
    tables[:, voted] = votes
    return np.moveaxis(tables[:-1, :-1], 2, 0)


def _rake_with_caps(tables: Array, max_shares: Array, iterations: int) -> Array:
    """Rake tables, by (group, outcome, table), so that no cell exceeds ``max_shares`` of its row."""
    row_sums, column_sums = tables.sum(axis=1), tables.sum(axis=0)
    independence = row_sums[:, None] * (column_sums / row_sums.sum(axis=0))  # always feasible
    caps = np.maximum(row_sums[:, None] * max_shares, independence)
    uncapped = tables + 1e-4 * independence
    for _ in range(iterations):
        uncapped *= column_sums / (np.minimum(uncapped, caps).sum(axis=0) + _EPSILON)
        uncapped *= (row_sums / (np.minimum(uncapped, caps).sum(axis=1) + _EPSILON))[:, None]
    tables = np.minimum(uncapped, caps)
    tables *= (row_sums / (tables.sum(axis=1) + _EPSILON))[:, None]
    close(tables, row_sums, column_sums)
    # A step toward the independence table removes any remaining excess.
    return step_within(tables, independence, np.zeros(1), caps)
