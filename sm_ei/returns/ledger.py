"""The account of every vote of the returns: the ledger by label, and the audit by action."""

from enum import StrEnum

import numpy as np
import pandas as pd

from sm_ei.numerics import Array
from sm_ei.returns.categoricals import mask_values
from sm_ei.returns.vocabulary import Role

ALL_CONTESTS = "(all)"
_AMOUNTS = ["votes", "fitted", "allocated", "excluded"]


class Reason(StrEnum):
    """Why a row's votes are in no model. A row keeps the first reason that it is given."""

    NONE = ""
    NOT_SELECTED = "not in offices="
    NOT_CONTEST = "not a contest"
    MODE = "a mode that is counted in a total"
    PARTY = "a party line that is counted in a total"
    WRITE_IN = "a write-in that is counted in a total"
    PRECINCT_TOTAL = "a total of precincts"
    IGNORED_PRECINCT = "a precinct in roles="
    NOT_CANDIDATE = "not a candidate"
    NO_VOTE = "counted as no vote"
    SKIPPED = "the contest is skipped"
    UNMATCHED = "in no unit"
    DROPPED = "in a dropped or rescaled unit"
    UNUSED_MARKS = "counted with the unused marks"


# The column that the audit shows for each reason, if it is not the label.
_ITEMS = {
    Reason.NOT_SELECTED: "office",
    Reason.NOT_CONTEST: "office",
    Reason.SKIPPED: "office",
    Reason.MODE: "mode",
    Reason.PARTY: "party",
    Reason.PRECINCT_TOTAL: "precinct_name",
    Reason.IGNORED_PRECINCT: "precinct_name",
    Reason.UNMATCHED: "precinct_name",
    Reason.DROPPED: "precinct_name",
}


def mask_active(rows: pd.DataFrame) -> Array:
    return mask_values(rows["reason"], Reason.NONE)


def exclude_rows(rows: pd.DataFrame, mask: Array | pd.Series, reason: Reason) -> None:
    """Give ``reason`` to the rows in ``mask`` that have none yet."""
    rows.loc[np.asarray(mask) & mask_active(rows), "reason"] = reason


class Audit:
    def __init__(self) -> None:
        self.entries: list[tuple[str, str, str, float]] = []

    def add(self, contest: str, item: str, action: str, votes: float = np.nan) -> None:
        self.entries.append((contest, item, action, votes))

    def add_rows(self, rows: pd.DataFrame, item: str, action: str, amount: str = "votes") -> None:
        """Add an entry for each contest and each value of the column ``item`` in ``rows``."""
        sums = rows.groupby(["contest", item], sort=False)[amount].sum()
        for (contest, name), votes in zip(sums.index, sums, strict=True):
            self.add(contest, str(name), action, votes)

    def to_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the entries, with those for the allocated and excluded votes of ``rows``."""
        self.add_rows(rows[rows["allocated"] > 0], "precinct_name", "allocated", "allocated")
        columns = list({"contest", "reason", "label", "excluded", *_ITEMS.values()})
        for reason, excluded in rows.loc[~mask_active(rows), columns].groupby("reason"):
            item = _ITEMS.get(Reason(reason), "label")
            self.add_rows(excluded, item, f"left out: {reason}", "excluded")
        table = pd.DataFrame(self.entries, columns=["contest", "item", "action", "votes"])
        order = table["contest"].factorize()[0].argsort(kind="stable")
        return table.iloc[order].set_index("contest")


def build_ledger(rows: pd.DataFrame) -> pd.DataFrame:
    """Sum ``rows`` by contest and label. A label's role is that of most of its votes."""
    keys = ["contest", "label"]
    parts = rows.groupby([*keys, "role", "reason"], sort=False)[_AMOUNTS].sum().reset_index()
    parts = parts.astype(dict.fromkeys([*keys, "role", "reason"], str))
    # Without pyarrow, astype(str) keeps the members of an enum, which a saved file cannot hold.
    parts[["role", "reason"]] = parts[["role", "reason"]].map(str)
    parts["order"] = parts["contest"].factorize()[0]
    by_label = parts.sort_values("votes", ascending=False, kind="stable").groupby(keys, sort=False)
    ledger = by_label[["role", "order"]].first().join(by_label[_AMOUNTS].sum())
    ledger["role"] = ledger["role"].replace(Role.BALLOTS.value, Role.TOTAL.value)
    reasons = parts[parts["excluded"] > 0].drop_duplicates([*keys, "reason"])
    ledger["reason"] = (reasons["reason"] + "; ").groupby([reasons[key] for key in keys]).sum()
    ledger["reason"] = ledger["reason"].fillna("").astype(str).str.removesuffix("; ")
    return ledger.sort_values(["order", "votes"], ascending=[True, False]).drop(columns="order")
