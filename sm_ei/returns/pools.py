"""Classifies the precincts that are not units: as pools of votes, or as failed matches."""

import re
from enum import IntEnum

import numpy as np
import pandas as pd

from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.returns import vocabulary
from sm_ei.returns.categoricals import mask_values, number_groups
from sm_ei.returns.joining import Precincts
from sm_ei.returns.ledger import mask_active
from sm_ei.returns.questions import Questions
from sm_ei.returns.vocabulary import Role, match_labels

# Of an election's or a contest's votes, unless missing="drop".
MAX_UNMATCHED_SHARE = 0.05
# A county with more unmatched precincts than this, whose names mark no pool, has a failed match.
_MAX_UNNAMED_POOLS = 3
_MAX_LISTED = 10


class Pool(IntEnum):
    """The area among whose precincts a row's votes are shared."""

    NONE = 0
    COUNTY = 1
    STATE = 2


def assign_pools(rows: pd.DataFrame, precincts: Precincts, questions: Questions) -> None:
    """Add each row's ``pool``."""
    codes, names = rows["precinct"].to_numpy(), precincts.names
    is_answered = np.array([questions.get_role(name) == Role.POOL for name in names])
    is_pool_name = match_labels(names, vocabulary.POOL)
    is_pool_name |= match_labels(rows["county"].cat.categories, vocabulary.POOL)[precincts.counties]
    rows["pool"] = np.zeros(len(rows), np.int8)
    for election, election_rows in rows[mask_active(rows)].groupby("election"):
        pools = _find_pools(election_rows, precincts, is_pool_name, is_answered)
        is_election = (rows["election"] == election).to_numpy()
        rows.loc[is_election, "pool"] = pools[codes[is_election]]


def count_precinct_votes(rows: pd.DataFrame, count: int) -> Array:
    """Return the votes of each precinct's largest contest."""
    cells, votes = number_groups(rows[["precinct", "race"]]), np.zeros(count)
    counts = np.nan_to_num(rows["votes"]) * mask_values(rows["role"], *vocabulary.VOTE_ROLES)
    np.maximum.at(votes, rows["precinct"].to_numpy(), np.bincount(cells, counts)[cells])
    return votes


def _find_pools(
    rows: pd.DataFrame, precincts: Precincts, is_named: Array, is_answered: Array
) -> Array:
    """Return the ``Pool`` of each precinct in one election."""
    count, counties, is_matched = len(precincts.labels), precincts.counties, precincts.is_matched
    votes = count_precinct_votes(rows, count)
    is_absent = precincts.mask_absent_units(np.unique(rows["precinct"]))
    absent_people = np.full(count, precincts.unit_sizes[is_absent].sum())
    if precincts.unit_counties is not None:
        by_county = pd.Series(precincts.unit_sizes * is_absent).groupby(precincts.unit_counties)
        absent_people = by_county.sum().reindex(counties, fill_value=0).to_numpy()

    def count_in_county(mask: Array) -> Array:
        return np.bincount(counties, mask & (votes > 0))[counties]

    is_empty = is_matched & (precincts.links @ (precincts.unit_sizes != 0) == 0)
    is_unnamed = ~is_matched & ~is_named & ~is_answered
    # "Ward 25" beside "Ward 24" is a precinct that the units lack, unless it is too large for one.
    names = (str(name).casefold() for name in precincts.names)
    patterns = pd.Series([re.sub(r"\d+ ?[a-z]?\b", "0", name) for name in names])
    largest = pd.Series(votes * is_matched).groupby(counties).transform("max").to_numpy()
    is_ordinary = patterns.isin(patterns[is_matched]).to_numpy() & (votes <= 2 * largest)
    # Unmatched rows on both sides are a failed match, unless the absent units are too small for it.
    is_pool = is_unnamed & ~is_ordinary & (votes > absent_people)
    is_pool &= (count_in_county(is_pool) <= _MAX_UNNAMED_POOLS) & (count_in_county(is_matched) > 0)
    is_pool |= is_answered | is_empty | (is_named & ~is_matched)
    pools = np.where(count_in_county(~is_pool) > 0, Pool.COUNTY, Pool.STATE)
    return np.where(is_pool, pools, Pool.NONE).astype(np.int8)


def check_unmatched(rows: pd.DataFrame, precincts: Precincts, missing: str | None) -> None:
    """Warn of the precincts in only one table, and raise if they hold too many of the votes."""
    rows = rows[mask_active(rows) & mask_values(rows["role"], *vocabulary.VOTE_ROLES)]
    sizes, is_absent = np.nan_to_num(precincts.unit_sizes), precincts.links.sum(axis=0) == 0
    absent = format_largest(precincts.unit_labels, sizes * is_absent, "people")
    absence = f"The returns lack {absent}. " if absent else ""
    _check_unmatched_votes(rows, precincts, missing, absence)
    if absent:
        fields = {"share": float(sizes[is_absent].sum() / sizes.sum())}
        warn(Notice("units_not_in_returns", f"{absence}See .unmatched.", fields))
    for election, codes in rows.groupby("election")["precinct"]:
        people = sizes * (precincts.mask_absent_units(codes.unique()) & ~is_absent)
        # If most units are absent, the election was held in a part of the area.
        if 0 < (share := float(people.sum() / sizes.sum())) < 0.5:
            message = (
                f"Units with {share:.1%} of the people have no returns in {election}, such as "
                f"{precincts.unit_labels[people.argmax()]!r}. If they voted in another precinct then, "
                "its votes are set against too few people: link them in crosswalk=."
            )
            warn(Notice("units_not_in_election", message, {"models": [election], "share": share}))


def _check_unmatched_votes(
    rows: pd.DataFrame, precincts: Precincts, missing: str | None, absence: str
) -> None:
    """``absence`` is a sentence on the units that the returns lack, which may be the same places."""
    is_precinct = rows["pool"] == Pool.NONE
    unmatched = rows["votes"] * precincts.unmatched_shares[rows["precinct"]] * is_precinct
    if not unmatched.sum():
        return
    votes = count_precinct_votes(rows.assign(votes=unmatched), len(precincts.labels))
    sums = rows.assign(unmatched=unmatched).groupby("election")[["unmatched", "votes"]].sum()
    shares = sums["unmatched"] / sums["votes"]
    table = "crosswalk or the table of units" if precincts.has_crosswalk else "table of units"
    message = (
        f"The {table} lacks {format_largest(precincts.labels, votes, 'votes')}. They hold "
        f"{shares.max():.1%} of the votes{f' of {election}' if (election := shares.idxmax()) else ''}"
    )
    if missing != "drop" and shares.max() > MAX_UNMATCHED_SHARE:
        name = precincts.names[votes.argmax()]
        raise DataError(
            f"{message}, and the limit is {MAX_UNMATCHED_SHARE:.0%}. {absence}Correct a name with "
            f"aliases={{{name!r}: ...}}, or pass crosswalk=. For votes that belong to no precinct, pass "
            f"roles={{{name!r}: 'pool'}}. To fit the matched precincts alone, pass missing=\"drop\".",
            code="failed_join",
        )
    message += ", which are not fitted. See .unmatched."
    warn(Notice("precincts_not_in_units", message, {"votes": float(unmatched.sum())}))


def format_largest(labels: pd.Index, amounts: Array, noun: str) -> str:
    order = np.argsort(-amounts, kind="stable")[: np.count_nonzero(amounts)]
    pairs = zip(labels[order[:_MAX_LISTED]].tolist(), amounts[order], strict=False)
    listing = ", ".join(f"{name!r} ({amount:,.0f} {noun})" for name, amount in pairs)
    omitted = len(order) - _MAX_LISTED
    return f"{listing} and {omitted:,} more" if omitted > 0 else listing
