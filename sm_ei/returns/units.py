"""The table of units: their labels, groups and totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data import formulas
from sm_ei.data.columns import as_numbers
from sm_ei.data.frames import TableReader, read_total
from sm_ei.data.labels import format_rows
from sm_ei.data.measures import to_counts
from sm_ei.data.rows import NO_TOTAL
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.returns.reading import NO_NAME, find_column

_OPTIONS = ("regions", "missing", "mismatch", "measure", "check_totals")


def read_labels(table: Table, keys: list[str]) -> pd.Index:
    """Read ``keys`` from columns or index levels. An unnamed index supplies a single key."""
    parts = []
    has_unnamed_labels = table.index.names == [None] and not isinstance(table.index, pd.RangeIndex)
    for key in keys:
        if (column := find_column(table, key)) is not None:
            values = table.column(column)
        elif key in table.index.names:
            values = pd.Series(table.index.get_level_values(key))
        elif len(keys) == 1 and has_unnamed_labels:
            values = pd.Series(table.index)
        else:
            error = table.build_unknown_column_error(key)
            raise DataError(f"{error} Name the columns that the two tables share in on=.")
        parts.append(values.astype(object).fillna(NO_NAME) if values.hasnans else values)
    if len(keys) > 1:
        return pd.MultiIndex.from_arrays(parts, names=keys)
    return pd.Index(parts[0], name=keys[0])


@dataclass(frozen=True)
class Units:
    """The used columns of the user's table, by label, and the options that every model shares."""

    frame: pd.DataFrame
    groups: list[str]
    total: str
    ballots: str | None
    options: dict[str, Any]
    measures: dict[str, Any]  # of the groups that have a known one

    @classmethod
    def read(
        cls,
        table: Table,
        keys: list[str],
        groups: str | Sequence[str],
        total: Any,
        ballots: str | None,
        options: dict[str, Any],
    ) -> Units:
        if unknown := set(options) - set(_OPTIONS):
            names = ("model", "prior", *_OPTIONS)
            raise TypeError(
                f"contests() takes no {unknown.pop()}=. Its options for ei are {names}."
            )
        if total is None:
            raise DataError(NO_TOTAL)
        if isinstance(groups, str):
            is_column = groups in table.names
            groups = [groups] if is_column else formulas.parse_name_sum(groups) or [groups]
        if not isinstance(options.get("regions", ""), str):
            raise DataError("In contests(), regions= must be the name of a column of units.")
        if not (labels := read_labels(table, keys)).is_unique:
            raise DataError(
                f"The table of units repeats {format_rows(labels, labels.duplicated())}. Give it one row "
                "for each unit, or add a column such as 'county' to on=.",
                code="duplicate_units",
            )
        total_name = total if isinstance(total, str) else "total"
        columns = {name: table.column(name) for name in (*groups, options.get("regions")) if name}
        columns[total_name] = pd.Series(read_total(table, total))
        if ballots:
            columns[ballots] = pd.Series(as_numbers(table.column(ballots), ballots, labels))
        frame = pd.DataFrame(columns).set_axis(labels)
        if not isinstance(measures := options.get("measure") or {}, Mapping):
            measures = dict.fromkeys(groups, measures)
        return cls(frame, list(groups), total_name, ballots, options, dict(measures))

    @property
    def sizes(self) -> Array:
        return self.frame[self.total].to_numpy()

    @cached_property
    def amounts(self) -> pd.DataFrame:
        """The groups as counts, the total and any ballots, by position."""
        reader = TableReader(self.frame, missing="drop", eval_env=-1, measure=self.measures or None)
        codes = list(map(formulas.quote, self.groups))
        rows = reader.read_rows(codes, [], self.total)
        counts = rows.expand(to_counts(*reader.read_side(codes, rows), rows.sizes))
        counts[self.sizes == 0] = 0
        amounts = pd.DataFrame(counts, columns=self.groups)
        for name in filter(None, [self.total, self.ballots]):
            amounts[name] = self.frame[name].to_numpy(float)
        return amounts

    def scale(self, shares: pd.Series) -> Units:
        """Keep ``shares`` of the people of the units at the positions that index it."""
        if shares.empty:
            return self
        amounts = self.amounts.mul(shares.reindex(self.amounts.index, fill_value=1), axis=0)
        frame = self.frame.copy()
        frame[list(amounts)] = amounts.to_numpy()
        return replace(self, frame=frame, measures=dict.fromkeys(self.groups, "counts"))

    def merge(self, areas: Array) -> Units:
        """Sum the units that share a code in ``areas``. An area's label joins those of its units."""
        frame = self.amounts.groupby(areas).sum(skipna=False)
        if regions := self.options.get("regions"):  # an area is in the region of its largest unit
            order = np.argsort(-self.sizes, kind="stable")
            frame[regions] = self.frame[regions].iloc[order].groupby(areas[order]).first()
        members = self.frame.index.to_frame(index=False).astype(object)
        labels = members.groupby(areas).first()
        is_merged = np.bincount(areas)[areas] > 1
        for name in labels:
            names = members.loc[is_merged, name].groupby(areas[is_merged]).unique()
            joined = names[names.map(len) > 1].map(lambda parts: " + ".join(map(str, parts)))
            labels.loc[joined.index, name] = joined
        frame.index = labels.set_index(list(labels)).index
        return replace(self, frame=frame, measures=dict.fromkeys(self.groups, "counts"))
