"""Divides the people of a unit that voted in several districts of one office."""

import numpy as np
import pandas as pd

from sm_ei.notices import Notice, warn
from sm_ei.returns.grouping import OFFICE_KEYS
from sm_ei.returns.joining import Precincts
from sm_ei.returns.ledger import Audit
from sm_ei.returns.pools import Pool
from sm_ei.returns.roles import MAJOR_SHARE
from sm_ei.returns.tally import Tally

# A contest that shares this part of the largest one's units is a numbered seat, or is at large.
_MIN_AT_LARGE_SHARE = 0.8
# Above this ratio to a unit's expected voters, they are likelier to have voted in each district.
_MAX_VOTER_RATIO = 1.5
_KEYS = [*OFFICE_KEYS, "unit"]
_EFFECTS = {
    "split_precincts_divided": "have their people divided by their votes, in {}.",
    "split_precincts": "have too many votes to divide, or unknown ones, so they bring all their people "
    "to each of {}. If the districts do not overlap, give each part a name and its own people.",
}


def divide_split_units(tallies: list[Tally], precincts: Precincts, audit: Audit) -> None:
    """Set each tally's ``split_shares`` and ``is_split``."""
    parts = pd.concat((_count_voters(tally, precincts) for tally in tallies), ignore_index=True)
    parts["expected"] = _estimate_voters(parts, precincts)
    parts = parts[~parts["contest"].isin(_find_at_large_contests(parts))]
    parts = parts[parts.duplicated(_KEYS, keep=False)]
    voters = parts.groupby(_KEYS)["voters"].transform("sum", skipna=False)
    parts = parts.assign(
        share=parts["voters"] / voters, name=precincts.index[parts["unit"]].tolist()
    )
    is_divided = voters <= _MAX_VOTER_RATIO * parts["expected"]
    for subset, code, action in (
        (parts[is_divided], "split_precincts_divided", "its people are divided by their votes"),
        (parts[~is_divided], "split_precincts", "fitted with all its people"),
    ):
        audit.add_rows(subset, "name", f"split: {action}")
        if names := subset["contest"].unique().tolist():
            cause = f"Precincts that voted in several districts of an office ({subset['unit'].nunique():,})"
            message = f"{cause} {_EFFECTS[code].format(names[:10])} See .audit."
            warn(Notice(code, message, {"models": names}))
    tally_by_name = {tally.name: tally for tally in tallies}
    for name, shares in parts[is_divided].set_index("unit").groupby("contest")["share"]:
        tally = tally_by_name[name]
        tally.split_shares = shares
        tally.is_split = precincts.weights[tally.precincts][:, shares.index].sum(axis=1) > 0


def _count_voters(tally: Tally, precincts: Precincts) -> pd.DataFrame:
    """Return each unit's votes in the contest, if any, and the fewest voters that they imply."""
    votes = tally.votes * (tally.pools == Pool.NONE)[:, None]
    counts = precincts.weights[tally.precincts].T[: len(precincts.units.frame)] @ votes
    (units,) = counts.sum(axis=1).nonzero()
    table = pd.DataFrame({"unit": units, "votes": counts[units].sum(axis=1), "contest": tally.name})
    table["voters"] = np.maximum(table["votes"] / tally.seats, counts[units].max(axis=1, initial=0))
    return table.assign(**{key: tally.facts[key] for key in OFFICE_KEYS})


def _find_at_large_contests(parts: pd.DataFrame) -> pd.Series:
    """Return the contests that overlap an office's others in most units. Stray votes are no overlap."""
    office_voters = parts.groupby(_KEYS)["voters"].transform("sum")
    parts = parts[~(parts["voters"] < MAJOR_SHARE * office_voters)]
    parts = parts.assign(size=parts.groupby("contest")["unit"].transform("size"))
    shared = parts[parts.duplicated(_KEYS, keep=False)]
    shared_counts = shared.groupby("contest")["unit"].transform("size")
    largest_sizes = shared.groupby(_KEYS)["size"].transform("max")
    return shared.loc[shared_counts >= _MIN_AT_LARGE_SHARE * largest_sizes, "contest"]


def _estimate_voters(parts: pd.DataFrame, precincts: Precincts) -> pd.Series:
    """Return the voters of the unit's largest undivided office, or else those at the median turnout."""
    people = precincts.units.sizes[parts["unit"]]
    voters = parts["voters"].mask(parts.duplicated(_KEYS, keep=False))
    largest = voters.groupby([parts[x] for x in ("election", "primary_party", "unit")]).transform(
        "max"
    )
    turnout = (voters / people).groupby([parts[key] for key in OFFICE_KEYS]).transform("median")
    return largest.fillna(turnout * people)
