"""The votes, ballots and rolls of an election, read from a table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import MODEL_KEYWORDS, drop_ignorable_keywords
from sm_ei.data import formulas
from sm_ei.data.frames import TableReader
from sm_ei.data.labels import encode_values, restore_values
from sm_ei.data.losses import CountedSide
from sm_ei.data.rows import ZERO_TOTAL, Rows
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.regression.problem import Responses
from sm_ei.storage import State


@dataclass(frozen=True)
class Forensics:
    """``counts`` has a row for each of ``names``: the votes, the ballots cast and the roll."""

    names: list[str]
    counts: Array
    rows: Rows
    regions: pd.Index | None

    @property
    def formula(self) -> str:
        votes, cast, roll = self.names
        return f"turnout = {cast} / {roll}, share = {votes} / {cast}"

    @property
    def quantities(self) -> dict[str, Array]:
        """The counts and totals of each quantity that is tested, as two rows."""
        votes, cast, roll = self.counts
        return {"turnout": np.array([cast, roll]), "share": np.array([votes, cast])}

    @property
    def audit(self) -> pd.DataFrame:
        """The rows that were dropped or rescaled, by label, with ``action`` and ``reason``."""
        return self.rows.audit()

    def to_state(self) -> State:
        regions = None if self.regions is None else encode_values(self.regions)
        return vars(self) | {"rows": self.rows.to_state(), "regions": regions}

    @classmethod
    def from_state(cls, state: State) -> Forensics:
        rows, regions = Rows.from_state(state["rows"]), state["regions"]
        return cls(state["names"], state["counts"], rows, regions and restore_values(regions))


def mask_fractional(counts: Array) -> Array:
    """The tolerance admits counts that were computed from unrounded shares."""
    return np.abs(counts - np.rint(counts)) > 1e-6


def read_forensics(
    data: Any, votes: str, cast: str, roll: str, regions: Any, **options: Any
) -> Forensics:
    """Read ``cast`` as a part of ``roll``, and then ``votes`` as a part of ``cast``."""
    for argument, name in {"votes": votes, "cast": cast, "roll": roll}.items():
        if not isinstance(name, str):
            raise DataError(f"{argument}= takes a column's name, not a {type(name).__name__}.")
    reader = TableReader(data, eval_env=-1, **drop_ignorable_keywords(options, MODEL_KEYWORDS))
    votes_code, cast_code = formulas.quote(votes), formulas.quote(cast)
    rows = reader.read_rows([cast_code, votes_code], [], roll)
    rows, regions = reader.read_regions(regions, rows)
    rows = rows.drop_rows(rows.frame[cast].to_numpy() == 0, Notice(ZERO_TOTAL.code, f"{cast} is 0"))
    rows.require_any()
    _require_integers(rows.sizes, roll, rows)
    rolls, sides = rows.expand(rows.sizes), list[CountedSide]()
    # After each pass, the rows' total is the count that was just read.
    for name, code in ((cast, cast_code), (votes, votes_code)):
        part = Responses.read(reader, [code], rows)
        _require_integers(part.counts[:, 0], name, rows)
        sides.append(CountedSide([code], part.measures[0], sizes=None if sides else rolls))
        part = part.apply_mismatch(reader, [True])
        counts, totals = np.rint(part.counts[:, 0]), part.rows.sizes
        rows = replace(part.rows, total=counts, total_name=name)
    rows = reader.weigh_dropped_rows(replace(rows, total=totals), sides)
    rows = replace(rows, total=np.rint(rolls[rows.positions]), total_name=roll)
    regions = None if regions is None else pd.Index(regions.loc[rows.positions])
    return Forensics([votes, cast, roll], np.array([counts, totals, rows.total]), rows, regions)


def _require_integers(counts: Array, name: str, rows: Rows) -> None:
    if (is_fractional := mask_fractional(counts)).any():
        raise DataError(
            f"{name!r} is not a whole number of people in {rows.name(is_fractional)}. The tests need "
            "the counts as reported, not allocated votes or rounded percentages. Supply those, or "
            "set these values to NaN to have the rows dropped.",
            code="fractional_counts",
        )
