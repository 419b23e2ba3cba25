"""A user's table, whose columns are converted only as they are needed."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from sm_ei.data import formulas
from sm_ei.data.columns import Column, to_column, to_series
from sm_ei.data.labels import align
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# The key in ``DataFrame.attrs`` of each column's allocated votes and total votes.
ALLOCATED = "sm_ei.allocated"


class Table:
    """Column access by position, for any eager frame or a mapping of columns."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):  # one row, as .loc[label] gives it
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping):
            is_one_row = all(np.ndim(value) == 0 for value in data.values())
            data = pd.DataFrame(data, index=[0] if is_one_row else None)
        if isinstance(data, pd.DataFrame):
            self.index = data.index.copy(deep=True)
        elif nw.dependencies.is_into_dataframe(data):
            data = nw.from_native(data)
            self.index = pd.RangeIndex(len(data))
        else:
            raise DataError(f"The data must be a DataFrame, not {type(data).__name__}.")
        self.data, self.names = data, list(data.columns)

    def column(self, name: str) -> pd.Series:
        """Return a column with a default index."""
        return to_series(self.get_values(name).copy()).rename(name)

    def get_values(self, name: str) -> Column:
        if name not in self.names:
            raise self.build_unknown_column_error(name)
        if self.names.count(name) > 1:
            raise DataError(
                f"The table has more than one column named {name!r}. Rename or drop one.",
                code="duplicate_column",
            )
        if isinstance(self.data, pd.DataFrame) and self.data.columns.nlevels == 1:
            return to_column(self.data[name])  # twice as fast as by position
        return self._get_values_at(self.names.index(name))

    def get_allocated_share(self, names: list[str]) -> float:
        """Return the share of the votes in these columns that ``allocate_votes`` moved."""
        record = self.data.attrs.get(ALLOCATED, {}) if isinstance(self.data, pd.DataFrame) else {}
        allocated, total = sum(
            (np.array(record[name]) for name in names if name in record), np.zeros(2)
        )
        return min(float(allocated / total), 1) if allocated else 0

    def to_pandas(self) -> pd.DataFrame:
        """Return a copy as a pandas table."""
        if isinstance(self.data, pd.DataFrame):
            return self.data.copy()
        return pd.DataFrame({name: self.column(name) for name in self.names})

    def _get_values_at(self, position: int) -> Column:
        if isinstance(self.data, pd.DataFrame):
            return to_column(self.data.iloc[:, position])
        return to_column(align(self.data[self.names[position]], self.index, "A column"))

    def _iter_index_levels(self) -> Iterator[Column]:
        """Yield the levels of the index, except those that only number the rows."""
        for number in range(self.index.nlevels):
            level = self.index.get_level_values(number)
            if level.name is not None or level.dtype.kind not in "iu":
                yield to_column(level)

    def iter_label_columns(self) -> Iterator[Column]:
        """Yield the index levels and text columns, which may identify units or their counties."""
        yield from self._iter_index_levels()
        if isinstance(self.data, pd.DataFrame):
            is_text = [dtype.kind in "OU" for dtype in self.data.dtypes]
        else:
            is_text = [
                dtype in (nw.String, nw.Categorical, nw.Enum) for dtype in self.data.schema.values()
            ]
        yield from map(self._get_values_at, np.flatnonzero(is_text).tolist())

    def select_numbers(self, positions: Array) -> Array:
        """Return the rows at ``positions`` of every numeric column, with NaN for missing values."""
        if isinstance(self.data, pd.DataFrame):
            frame = self.data if len(positions) == len(self.data) else self.data.take(positions)
            numeric = frame.select_dtypes("number", exclude=["timedelta", "complex"])
            return numeric.to_numpy(float, copy=True, na_value=np.nan)
        names = [name for name, dtype in self.data.schema.items() if dtype.is_numeric()]
        if not names:
            return np.empty((len(positions), 0))
        return self.data[positions.tolist(), names].select(nw.all().cast(nw.Float64)).to_numpy()

    def select_rows(self, positions: Array) -> pd.DataFrame:
        """Return the rows at ``positions`` of every index level and column."""
        columns = [*self._iter_index_levels(), *map(self._get_values_at, range(len(self.names)))]
        return pd.DataFrame(
            {number: to_series(column[positions]) for number, column in enumerate(columns)}
        )

    def build_unknown_column_error(self, name: str) -> DataError:
        name_by_key = {str(column).casefold().strip(): str(column) for column in self.names}
        matches = difflib.get_close_matches(name.casefold(), name_by_key, 1, 0.6)
        matches = matches or [key for key in name_by_key if key.startswith(name.casefold())]
        if name in self.index.names:
            advice = "It is the index: call reset_index() first."
        elif name == "np":
            advice = "Add `import numpy as np` to your code."
        elif matches:
            advice = f"Did you mean {formulas.quote(name_by_key[matches[0]])}?"
        else:
            more = " and more" if len(self.names) > 20 else ""
            advice = f"Its columns are {self.names[:20]}{more}."
        return DataError(f"The table has no column {name!r}. {advice}", code="unknown_column")
