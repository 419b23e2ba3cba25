"""Contests in which each voter may mark several candidates.

With k seats, a mark is held as 1/k of a ballot. The outcomes then sum to the total, as in any other
table, and ``rest`` holds the unused marks. One constraint is new: a candidate can have no more than
1/k of a group's ballots.
"""

import numpy as np

from sm_ei.data.frames import TableReader
from sm_ei.data.measures import ROUNDING
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.sides import SideValues
from sm_ei.ecological.spec import REST, compute_mark_factors, mask_voters
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array


def convert_marks(
    reader: TableReader, rows: Rows, outcomes: SideValues, seats: int, abstain: str | None
) -> tuple[Rows, Array]:
    """Convert marks to fractions of ballots, and apply ``mismatch``. Return the remaining rows' values."""
    side, shares = outcomes.side, outcomes.shares
    if abstain == REST:
        raise DataError(
            "With seats=, the votes do not tell how many people voted, so 'rest' cannot be abstain=. "
            "Add a column of those who cast no ballot to the outcomes, and name that.",
            code="invalid_abstain",
        )
    if (is_candidate := mask_voters(side.columns, abstain)).sum() <= seats:
        raise DataError(
            f"With seats={seats} the formula must name over {seats} candidates: name them all. For "
            "one candidate's share of the ballots, leave out seats=.",
            code="too_few_candidates",
        )
    if abstain is None and np.mean(np.abs(shares.sum(axis=1) - 1) < 0.01) > 0.9:
        raise DataError(
            f"{' + '.join(side.columns)} sum to the total, so total= counts votes. With seats= it must "
            f"count ballots. If those are not known, the votes over {seats} are the fewest that there "
            f"can have been, and give the highest rates; multiply shares of votes by {seats} to match.",
            code="total_counts_marks",
        )
    votes, abstentions = shares[:, is_candidate], shares[:, ~is_candidate].sum(axis=1)
    required_share = abstentions + np.maximum(votes.max(axis=1), votes.sum(axis=1) / seats)
    is_excess = required_share > 1 + ROUNDING
    reason = Notice("marks_exceed_ballots", "the votes needed more ballots than the total")
    if reader.should_reject(is_excess):
        raise DataError(
            f"The votes in {rows.name(is_excess)} need more ballots than the total, by up to "
            f"{required_share.max() - 1:.1%}: a ballot has at most {seats} marks, and one for each "
            'candidate. Check seats= and total=. Then pass mismatch="rescale" or mismatch="drop".',
            code=reason.code,
        )
    ballots = outcomes.values / compute_mark_factors(side.columns, abstain, seats)
    if reader.mismatch == "drop":
        return rows.drop_rows(is_excess, reason), ballots[~is_excess]
    ballots /= np.maximum(required_share, 1)[:, None]
    return rows.record_change(required_share > 1 + 1e-6, "rescaled", reason), ballots


def suggest_seats(outcomes: SideValues, rows: Rows, mismatch: str) -> None:
    """If the outcomes typically exceed the total and no one candidate does, raise or warn."""
    side, sums = outcomes.side, 1 + outcomes.excess
    has_excess_candidate = np.mean(outcomes.shares.max(axis=1) > 1 + ROUNDING) > 0.05
    if np.median(sums) < 1.05 or has_excess_candidate:
        return
    message = (
        f"{' + '.join(map(repr, side.columns))}, read as {side.measure}, exceeds the total in "
        f"{rows.name(sums > 1 + ROUNDING)}, and is typically {np.median(sums):.2f} times as "
        "large. If each voter may mark several candidates, say how many, as in "
        f"seats={np.ceil(np.quantile(sums, 0.95) - ROUNDING):.0f}: scaling the votes down would "
        "understate every rate."
    )
    if mismatch == "raise":
        raise DataError(
            f"{message} If not, check that total= is the right column and that no categories "
            "overlap, and see mismatch=.",
            code="seats_suspected",
        )
    warn(Notice("seats_suspected", message))


def compute_seat_bounds(
    groups: Array, outcomes: Array, names: list[str], abstain: str | None, seats: int
) -> tuple[Array, Array]:
    """Return the bounds of each (unit, group, outcome), given that no one marks a candidate twice.

    The other groups are pooled. A cell has its minimum when its group casts the fewest ballots, and
    its maximum when it casts the most.
    """
    is_voter = mask_voters(names, abstain)
    votes, people = outcomes[:, None, is_voter], groups[:, :, None]
    ballots = votes.sum(axis=2, keepdims=True)
    abstentions = outcomes[:, None, ~is_voter].sum(axis=2, keepdims=True)
    max_shares = np.where(np.equal(names, REST), 1, 1 / seats)[is_voter]

    def compute_limits(group_ballots: Array) -> Array:
        upper = np.minimum(votes, group_ballots * max_shares)
        lower = np.clip(votes - (ballots - group_ballots) * max_shares, 0, upper)
        # A cell holds what remains of the group's ballots when the other cells are at a limit.
        remainders = [
            group_ballots - limit.sum(axis=2, keepdims=True) + limit for limit in (upper, lower)
        ]
        return np.clip(remainders, lower, upper)

    min_ballots, max_ballots = np.maximum(people - abstentions, 0), np.minimum(people, ballots)
    lower, upper = np.empty((2, *groups.shape, len(names)))
    lower[..., is_voter] = compute_limits(min_ballots)[0]
    upper[..., is_voter] = compute_limits(max_ballots)[1]
    lower[..., ~is_voter], upper[..., ~is_voter] = people - max_ballots, people - min_ballots
    return np.minimum(lower, upper), upper
