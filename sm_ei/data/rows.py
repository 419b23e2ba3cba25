"""The rows that a model uses, and the record of the rows that were dropped or changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data import formulas
from sm_ei.data.columns import Column, as_numbers, coerce_numbers, to_column, to_series
from sm_ei.data.containers import to_pandas_vector
from sm_ei.data.labels import align, encode_values, format_rows, restore_values
from sm_ei.data.scope import Scope
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.storage import State

ZERO_TOTAL = Notice("zero_total", "the total is 0")
NO_TOTAL = "Give each unit's size as total=: a column name, an array, or one number."


@dataclass(frozen=True)
class Change:
    """An action on the rows at ``positions`` in the user's table.

    Dropped rows keep their ``total`` and ``numbers`` by column, unless an earlier release saved them.
    """

    action: str
    reason: Notice
    positions: Array
    total: Array | None = None
    numbers: dict[str, Array] = field(default_factory=dict)

    def part(self, mask: Array, reason: Notice) -> Change:
        """Return the change to the rows in ``mask`` only, with a new reason."""
        total = None if self.total is None else self.total[mask]
        numbers = {name: values[mask] for name, values in self.numbers.items()}
        return Change(self.action, reason, self.positions[mask], total, numbers)


@dataclass(frozen=True)
class Rows:
    """The used columns of the used rows, which are at ``positions`` in the user's table."""

    columns: dict[str, Column]
    total: Array | None
    total_name: str | float | None  # the default total= of a new table
    scope: Scope
    table_index: pd.Index
    positions: Array
    changes: tuple[Change, ...] = ()
    # The largest share of a group or outcome that unusable rows hold. It is not saved.
    dropped_share: float = 0

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The columns as a table with a default index."""
        series = {name: to_series(column) for name, column in self.columns.items()}
        return pd.DataFrame(series, pd.RangeIndex(len(self)), copy=False)

    def with_frame(self, frame: pd.DataFrame) -> Rows:
        return replace(self, columns={name: to_column(frame[name]) for name in frame.columns})

    @cached_property
    def labels(self) -> pd.Index:
        is_complete = len(self) == len(self.table_index)
        return self.table_index if is_complete else self.table_index[self.positions]

    @property
    def sizes(self) -> Array:
        """``total``, or ones if there is no total."""
        return np.ones(len(self)) if self.total is None else self.total

    @property
    def total_label(self) -> str:
        """The name of the total in messages."""
        return self.total_name if isinstance(self.total_name, str) else "total"

    @property
    def gaps(self) -> list[str]:
        """The columns whose missing values caused rows to be dropped."""
        reasons = (change.reason for change in self.changes)
        return [reason.fields["column"] for reason in reasons if reason.code == "missing_value"]

    def name(self, selection: Array) -> str:
        return format_rows(self.labels, selection)

    def record_change(self, mask: Array, action: str, reason: Notice) -> Rows:
        if not mask.any():
            return self
        return replace(self, changes=(*self.changes, Change(action, reason, self.positions[mask])))

    def drop_rows(self, mask: Array, reason: Notice | None) -> Rows:
        """Remove the rows in ``mask``, and record the change unless ``reason`` is None."""
        if not mask.any():
            return self
        changes = self.changes
        if reason:
            numbers = {name: coerce_numbers(column[mask]) for name, column in self.columns.items()}
            total = None if self.total is None else self.total[mask]
            changes += (Change("dropped", reason, self.positions[mask], total, numbers),)
        return replace(
            self,
            changes=changes,
            columns={name: column[~mask] for name, column in self.columns.items()},
            total=None if self.total is None else self.total[~mask],
            positions=self.positions[~mask],
        )

    def drop_missing(self, is_missing: Array, name: str, missing: str | None) -> Rows:
        """Drop the rows that lack a value in column ``name``, or raise if ``missing`` is strict."""
        if is_strict(missing) and is_missing.any():
            raise DataError(
                f"Column {name!r} is missing in {self.name(is_missing)}. Fill the gaps, or "
                "pass missing='drop' to leave those rows out.",
                code="missing_value",
            )
        return self.drop_rows(is_missing, describe_missing(name))

    def reject_unknown_levels(self, column: pd.Series, is_unknown: Array, name: str) -> None:
        """Raise if new rows have a value in ``column`` that the fitted rows lacked."""
        if is_unknown.any():
            raise DataError(
                f"Column {name!r} has levels that the fit never saw, such as "
                f"{column[is_unknown].iloc[0]!r}, in {self.name(is_unknown)}. Leave those rows out.",
                code="unknown_level",
            )

    def require_any(self) -> None:
        if not len(self):
            message = " ".join(["No rows are left to use.", *self.notes()])
            raise DataError(message, code="no_rows")

    def list_dropped(self) -> list[Rows]:
        """Return the rows that were dropped for each reason, with NaN for non-numeric values."""
        return [self.select_dropped(change) for change in self.changes if change.numbers]

    def select_dropped(self, change: Change) -> Rows:
        """Return the rows that one change dropped."""
        return replace(self, columns=change.numbers, total=change.total, positions=change.positions)

    def read_amounts(self, codes: Sequence[str]) -> Array:
        """Evaluate expressions to finite, non-negative numbers, by (row, expression)."""
        amounts = []
        for code in codes:
            label = formulas.unquote(code)
            amounts.append(as_numbers(self.evaluate(code), label, self.labels))
            require_amounts(amounts[-1], label, self.labels)
        return np.array(amounts).T  # column-major, in which sums over a row are fastest

    def read_valid_amounts(self, codes: Sequence[str]) -> Array:
        """As ``read_amounts``, with NaN in place of any value that would be an error."""
        values = np.full((len(self), len(codes)), np.nan)
        for index, code in enumerate(codes):
            with suppress(DataError):  # an expression may need text, which dropped rows do not keep
                values[:, index] = self.evaluate(code)
        return np.where(np.isfinite(values) & (values >= 0), values, np.nan)

    def evaluate(self, code: str) -> Column:
        if (name := formulas.get_column_name(code)) in self.columns:
            return self.columns[name]
        environment = self.scope.build_environment([code], self.frame)
        columns = {name: self.frame[name] for name in self.frame.columns}
        try:
            with np.errstate(all="ignore"):
                values = environment.eval(code, inner_namespace=columns)
        except Exception as error:
            raise DataError(f"Cannot evaluate {code!r}: {error}") from error
        if np.shape(values) != (len(self),):
            raise DataError(f"{code!r} must give one number for each row of the table.")
        return to_column(pd.Series(values))

    def align_values(self, values: Any, argument: str) -> pd.Series:
        """Return the used rows' ``values``, which cover either the user's table or only those rows."""
        if isinstance(values := to_pandas_vector(values), pd.Series):
            covers_table = values.index.equals(self.table_index)
        else:
            covers_table = np.shape(values)[:1] != (len(self),)
        if covers_table:
            return align(values, self.table_index, argument).iloc[self.positions]
        return align(values, self.labels, argument)

    def expand(self, values: Array) -> Array:
        """Scatter the used rows' values into the user's table, with NaN for the other rows."""
        result = np.full((len(self.table_index), *values.shape[1:]), np.nan)
        result[self.positions] = values
        return result

    def resolve_new_total(self, total: Any) -> Any:
        """Return the ``total=`` of a new table, which defaults to that of the fit."""
        if total is None and self.total_name is None:
            raise DataError("The fit was given its totals as an array, so pass total= here too.")
        return self.total_name if total is None else total

    def audit(self) -> pd.DataFrame:
        """Return one line for each change to a row."""
        entries = [(item.action, item.reason.message, item.reason.code) for item in self.changes]
        table = pd.DataFrame(entries, columns=["action", "reason", "code"], dtype=str)
        table = table.loc[table.index.repeat([len(change.positions) for change in self.changes])]
        positions = [np.empty(0, int), *(change.positions for change in self.changes)]
        return table.set_axis(self.table_index[np.concatenate(positions)])

    def list_notices(self) -> list[Notice]:
        """Return a notice for each change, after one for a unit that holds half of the people."""
        notices = []
        if self.total is not None and len(self) >= 10 and 2 * self.total.max() >= self.total.sum():
            labels = self.name(self.total == self.total.max())
            message = (
                f"One unit ({labels}) is at least as large as all the others together. If it is a "
                "totals row, drop it."
            )
            notices.append(Notice("dominant_unit", message, {"rows": [labels]}))
        for change in self.changes:
            count = len(change.positions)
            labels = format_rows(self.table_index, change.positions, 3)
            message = f"{change.action.capitalize()} {count:,} ({labels}): {change.reason}."
            fields = {"action": change.action, "row_count": count, "rows": [labels]}
            notices.append(Notice(change.reason.code, message, change.reason.fields | fields))
        return notices

    def notes(self) -> list[str]:
        """Return the messages of ``list_notices``."""
        return [notice.message for notice in self.list_notices()]

    def to_state(self) -> State:
        return {
            "columns": [encode_values(column) for _, column in self.frame.items()],
            "total": self.total,
            "total_name": self.total_name,
            "scope": self.scope.to_state(),
            "table_index": encode_values(self.table_index),
            "positions": self.positions,
            "changes": [vars(change) | {"reason": vars(change.reason)} for change in self.changes],
        }

    @classmethod
    def from_state(cls, state: State) -> Rows:
        columns = {item["name"]: to_column(restore_values(item)) for item in state["columns"]}
        changes = [change | {"reason": Notice(**change["reason"])} for change in state["changes"]]
        return cls(
            columns,
            state["total"],
            state["total_name"],
            Scope.from_state(state["scope"]),
            restore_values(state["table_index"]),
            state["positions"],
            tuple(Change(**change) for change in changes),
        )


def describe_missing(column: Any) -> Notice:
    """Return the reason for dropping the rows that lack a value in ``column``."""
    return Notice("missing_value", f"{column} is missing", {"column": str(column)})


def is_strict(missing: str | None) -> bool:
    """Whether ``missing=`` rejects every missing value."""
    return missing in ("raise", "none")


def require_amounts(values: Array, name: str, labels: pd.Index) -> None:
    """Raise for values that cannot be counts or shares."""
    for mask, fault in ((~np.isfinite(values), "infinite or undefined"), (values < 0, "negative")):
        if mask.any():
            raise DataError(
                f"{name!r} is {fault} in {format_rows(labels, mask)}. Correct the values, or set "
                "them to NaN to have those rows dropped.",
                code="invalid_amount",
            )
