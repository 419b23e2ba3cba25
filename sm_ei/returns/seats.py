"""Finds each contest's number of seats, and the ballots of a contest with several."""

import numpy as np
import pandas as pd

from sm_ei.ecological.margins import divide
from sm_ei.ecological.spec import MAX_SEATS
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.returns.arithmetic import MIN_MATCH_RATE
from sm_ei.returns.grouping import Seats, get_declared_seats
from sm_ei.returns.ledger import Audit
from sm_ei.returns.pools import Pool
from sm_ei.returns.questions import Questions
from sm_ei.returns.tally import Tally

# Above this ratio to the median contest's votes, a second mark per ballot is likelier than roll-off.
_MAX_CONTEST_RATIO = 1.5
# With fewer contests, the median one may be the odd one.
_MIN_CONTEST_COUNT = 4
# Ballots cast may omit a few provisional ballots.
_MAX_BALLOT_RATIO = 1.05


def count_ballots_cast(rows: pd.DataFrame) -> pd.Series:
    """Count by precinct, from the rows of an office such as "Ballots Cast" or its parties' rows."""
    rows = rows[rows["party"] == ""] if (rows["party"] == "").any() else rows
    return rows.groupby(["precinct", "office", "label"])["votes"].sum().groupby("precinct").max()


def assign_seats(
    tallies: list[Tally], cast: pd.Series, seats: Seats, questions: Questions, audit: Audit
) -> None:
    """Set ``seats`` for the contests on one ballot. With too few, a model fits but its rates are wrong."""
    declared = [get_declared_seats(seats, tally.name, tally.facts["office"]) for tally in tallies]
    for tally, count in zip(tallies, declared, strict=True):
        tally.seats = count or tally.seats
    marks = pd.concat(pd.Series(tally.marks / tally.seats, tally.precincts) for tally in tallies)
    by_precinct = marks[marks > 0].groupby(level=0)
    medians, contest_counts = by_precinct.quantile(0.5, interpolation="lower"), by_precinct.size()
    for tally, count in zip(tallies, declared, strict=True):
        ballots = tally.ballots if tally.ballots is not None else _select_precincts(cast, tally)
        is_counted = np.any(ballots > 0)
        reference = ballots if is_counted else _select_precincts(medians, tally)
        is_used = (tally.marks > 0) & (reference > 0)
        if not is_used.any():
            continue
        ratios = tally.marks[is_used] / reference[is_used]
        ratio = float(np.median(ratios))
        is_multiple = np.mean(np.abs(ratios / max(round(ratio), 1) - 1) < 0.02) >= MIN_MATCH_RATE
        is_multiple &= count is None and tally.undervotes is not None
        if is_multiple and tally.seats < round(ratio) <= MAX_SEATS:
            tally.seats = round(ratio)
            audit.add(tally.name, "seats", f"read as {tally.seats}: the marks on each ballot")
        max_ratio = tally.seats * (_MAX_BALLOT_RATIO if is_counted else _MAX_CONTEST_RATIO)
        if ratio <= max_ratio or not tally.is_contested:
            continue
        name, seat_count = tally.name, int(np.ceil(ratio))
        advice = f"Pass the marks on each ballot, as in seats={{{name!r}: {seat_count}}}."
        if is_counted:
            message = f"{name!r} has {ratio:.2f} votes for each ballot cast. {advice}"
            questions.add("votes_exceed_ballots", name, message, ("contest", name))
        elif count is None:
            message = f"{name!r} has {ratio:.2f} times the votes of most contests. {advice}"
            if np.nanmedian(_select_precincts(contest_counts, tally)) >= _MIN_CONTEST_COUNT:
                questions.add("seats_suspected", name, message, ("contest", name))
            else:
                warn(Notice("seats_suspected", message))


def assign_ballots(tallies: list[Tally], cast: pd.Series, questions: Questions) -> None:
    """Set ``ballots`` for each contest of several seats, from the best count in each precinct."""
    # The top of the ticket comes first. A contest with an open question may have more seats.
    unclear = {question.subject for question in questions.pending}
    single = [tally for tally in tallies if tally.seats == 1 and tally.name not in unclear]
    single.sort(key=lambda tally: -np.nansum(tally.marks))
    marks = pd.concat([pd.Series(dtype=float), *(pd.Series(t.marks, t.precincts) for t in single)])
    largest = marks[marks > 0].groupby(level=0).first()
    for tally in tallies:
        if tally.seats == 1 or not tally.is_contested:
            continue
        minimum = tally.min_ballots
        ballots = np.full(len(minimum), np.nan) if tally.ballots is None else tally.ballots
        ballots = np.where(ballots > 0, ballots, minimum * (tally.undervotes is not None))
        # Any other count is of the entire precinct or pool, of which a district may have only a part.
        is_shared_pool = (tally.pools != Pool.NONE) & bool(tally.facts["district"]) & ~(ballots > 0)
        shares = _compute_precinct_shares(tally, tallies)
        ballots = np.where(ballots > 0, ballots, shares * _select_precincts(cast, tally))
        if (is_uncounted := ~(ballots > 0) & (minimum > 0)).any():
            voters = shares * _select_precincts(largest, tally)
            ballots = np.where(is_uncounted, np.fmax(voters, minimum), ballots)
            if not (voters[is_uncounted & (tally.pools == Pool.NONE)] > 0).all():
                message = (
                    f"{tally.name!r} has {tally.seats} seats, so its votes do not tell how many people "
                    "voted, and the returns have no ballots cast, undervotes or contest of one seat. Name "
                    "the units' column of ballots in ballots=."
                )
                questions.add("ballots_unknown", None, message, ("contest", tally.name))
                continue
            message = (
                f"{tally.name!r} has {tally.seats} seats and no count of ballots, so its voters are those of "
                "the largest contest of one seat. For the exact count, pass ballots=."
            )
            warn(Notice("ballots_from_largest_contest", message))
        ballots = np.where(tally.is_split, np.fmax(ballots, minimum), ballots)
        if is_shared_pool.any() and (is_known := (tally.pools == Pool.NONE) & (minimum > 0)).any():
            ratio = np.nansum(ballots[is_known]) / minimum[is_known].sum()  # as in its precincts
            ballots = np.where(is_shared_pool, np.clip(ratio, 1, tally.seats) * minimum, ballots)
        tally.ballots = np.nan_to_num(ballots)


def _compute_precinct_shares(tally: Tally, tallies: list[Tally]) -> Array:
    """Return the contest's share of each precinct's voters, which is 1 unless the precinct is split."""
    if not tally.is_split.any():
        return np.ones(len(tally.precincts))
    districts = [other for other in tallies if other.facts["office"] == tally.facts["office"]]
    parts = pd.concat(pd.Series(x.min_ballots, x.precincts)[x.is_split] for x in districts)
    totals = _select_precincts(parts.groupby(level=0).sum(), tally)
    return np.where(tally.is_split, divide(tally.min_ballots, totals), 1)


def _select_precincts(counts: pd.Series, tally: Tally) -> Array:
    return counts.reindex(tally.precincts).to_numpy(float)
