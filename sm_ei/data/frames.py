"""The one route from a user's table to the rows of a model, for fitting and for prediction."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_flag
from sm_ei.data import double_counting, formulas
from sm_ei.data.columns import (
    Column,
    as_numbers,
    as_patsy_dtype,
    is_numeric,
    reject_thousands_points,
    to_column,
    to_series,
    try_parse_numbers,
)
from sm_ei.data.containers import list_columns, to_pandas_vector
from sm_ei.data.double_counting import Amounts
from sm_ei.data.formulas import Names
from sm_ei.data.labels import align, build_mask
from sm_ei.data.losses import CountedSide, weigh_dropped_rows
from sm_ei.data.measures import Measure, check_declared, read_measure
from sm_ei.data.regions import read_regions
from sm_ei.data.rows import ZERO_TOTAL, Rows, require_amounts
from sm_ei.data.scope import Scope, get_namespace, resolve_names
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array


@dataclass
class TableReader:
    """A user's table, with the options of :func:`sm_ei.ei` that every model takes.

    The ecological models, the regressions and the screen all take the same steps:

    1. ``read_rows`` selects the usable rows and rejects duplicates and totals rows.
    2. ``read_regions`` adds each row's region, if ``regions=`` was given.
    3. ``read_side`` evaluates columns and decides if they are counts, shares or percentages.
    4. The model finds the rows that exceed their total, and applies ``mismatch``.
    5. ``weigh_dropped_rows`` counts the people in the dropped rows, and applies ``missing``.
    """

    data: Any
    subset: Any = None
    missing: str | None = None
    eval_env: Any = None
    check_totals: bool = True
    measure: Measure = None
    mismatch: str = "raise"

    def __post_init__(self) -> None:
        if self.missing not in (None, "drop", "raise", "none"):
            raise ValueError(f"missing must be None, 'drop' or 'raise', not {self.missing!r}.")
        if self.mismatch not in ("raise", "rescale", "drop"):
            raise ValueError(
                f"mismatch must be 'raise', 'rescale' or 'drop', not {self.mismatch!r}."
            )
        check_flag(self.check_totals, "check_totals")

    @cached_property
    def table(self) -> Table:
        return Table(self.data)

    def read_rows(self, codes: Sequence[str], covariates: Sequence[str], total: Any) -> Rows:
        """Return the rows to fit.

        ``codes`` are the expressions that give counts or shares, and ``covariates`` the right sides
        of regression formulas. Rows are dropped before anything is evaluated, so a transform such as
        ``center`` sees only the rows that are used.
        """
        labels = [formulas.unquote(code) for code in codes]
        if duplicates := [label for label in labels if labels.count(label) > 1]:
            message = f"{duplicates[0]!r} is named twice among the formula's columns {labels}."
            raise DataError(message, code="duplicate_term")
        check_declared(self.measure, labels)
        names = _collect_names(codes, covariates)
        columns, scope = resolve_names(names, self.table, get_namespace(self.eval_env))
        all_rows = subset_rows = _build_rows(self.table, columns, total, scope)
        if self.subset is not None:
            subset = self.subset(self.data) if callable(self.subset) else self.subset
            subset_rows = all_rows.drop_rows(~build_mask(subset, self.table.index, "subset="), None)
        rows = _drop_unusable_rows(subset_rows, self.missing)
        rows.require_any()
        rows = _convert_dtypes(rows, names, codes)
        self._check_amounts(codes, rows, [subset_rows, all_rows])
        return rows

    def _check_amounts(self, codes: Sequence[str], rows: Rows, supersets: list[Rows]) -> None:
        """Reject misparsed thousands, duplicates, and rows that sum others of each superset."""
        names = [name for name in Names.from_expressions(codes).in_order if name in rows.columns]
        names = [name for name in names if is_numeric(rows.columns[name])]
        amounts = Amounts.from_rows(rows, names)
        if rows.total is not None:
            reject_thousands_points(rows.total, rows.total_label, rows.labels)
            for name, values in zip(names, amounts.columns, strict=True):
                reject_thousands_points(values, name, rows.labels)
        double_counting.reject_duplicate_rows(self.table, rows, amounts)
        if not self.check_totals:
            return
        for superset in supersets[:1] if self.subset is None else supersets:
            if len(superset) > len(rows):
                amounts = Amounts.from_rows(superset, names)
            double_counting.reject_totals_rows(self.table, rows, superset, names, amounts)

    def read_regions(self, regions: Any, rows: Rows) -> tuple[Rows, pd.Series | None]:
        """Return the rows that have a region, and the regions by position in the user's table."""
        if regions is None or not len(rows):
            return rows, None
        return read_regions(regions, self.table, rows, self.missing)

    def read_side(self, codes: Sequence[str], rows: Rows) -> tuple[Array, str]:
        """Return the values of ``codes`` by (row, column), and the measure that they share."""
        values, names = rows.read_amounts(codes), [formulas.unquote(code) for code in codes]
        return values, read_measure(values, names, rows, self.measure, self.table)

    def should_reject(self, is_excess: Array) -> bool:
        """Whether ``mismatch`` makes these rows an error. Dropping every row is one too."""
        if self.mismatch == "drop":
            return bool(is_excess.any() and is_excess.all())
        return self.mismatch == "raise" and bool(is_excess.any())

    def weigh_dropped_rows(self, rows: Rows, sides: Sequence[CountedSide]) -> Rows:
        return weigh_dropped_rows(rows, sides, self.missing)


def read_new_rows(
    data: Any, fitted_rows: Rows, codes: Sequence[str], covariates: Sequence[str], total: Any
) -> Rows:
    """Return the usable rows of a table to predict, in the dtypes of ``fitted_rows``."""
    names = _collect_names(codes, covariates)
    column_names = [name for name in names.in_order if name in fitted_rows.columns]
    if isinstance(data, np.ndarray | list):
        values = np.reshape(data, (-1, 1)) if len(column_names) == 1 else np.atleast_2d(data)
        if values.shape[1:] != (len(column_names),):
            raise DataError(
                f"An array of new rows must have the columns {column_names}, in that order."
            )
        data = pd.DataFrame(values, columns=column_names)
    table = Table(data)
    columns = {name: table.get_values(name) for name in column_names}
    rows = _drop_unusable_rows(_build_rows(table, columns, total, fitted_rows.scope), "drop")
    if not len(rows):
        return rows
    frame = rows.frame.copy(deep=False)
    for name in column_names:
        frame[name] = _match_dtype(rows, name, fitted_rows.frame[name], name in names.bare)
    return rows.with_frame(frame)


def _match_dtype(rows: Rows, name: str, fitted: pd.Series, is_term: bool) -> pd.Series | Array:
    """Convert a new column to the dtype of the ``fitted`` one, and reject unknown levels."""
    column, is_categorical = rows.frame[name], isinstance(fitted.dtype, pd.CategoricalDtype)
    if is_numeric(fitted) and not is_categorical:
        values = as_numbers(column, name, rows.labels)
        with np.errstate(invalid="ignore"):
            converted = values.astype(fitted.dtype.name)
        return converted if (converted == values).all() else values
    if not (is_term or is_categorical):
        return column.astype(fitted.dtype if fitted.dtype.kind in "mM" else object)
    is_unknown = ~column.astype(object).isin(fitted.unique().tolist()).to_numpy()
    rows.reject_unknown_levels(column, is_unknown, name)
    return column.astype(object).astype(fitted.dtype)


def build_table(**arrays: Any) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the array form's arguments as one table, and each one's columns as formula terms."""
    arrays = {stem: array for stem, array in arrays.items() if array is not None}
    first = next(iter(arrays.values()))
    index = next(
        (array.index for array in arrays.values() if isinstance(array, pd.Series | pd.DataFrame)),
        pd.RangeIndex(len(first) if hasattr(first, "__len__") else 1),
    )
    columns: dict[str, pd.Series] = {}
    terms = {}
    for stem, array in arrays.items():
        codes = []
        for name, values in _split_columns(array, stem):
            column = align(values, index, repr(name))
            while name in columns and not columns[name].equals(column):
                name += "_"
            columns[name] = column
            codes.append(formulas.quote(name))
        terms[stem] = " + ".join(codes)
    return pd.DataFrame(columns).set_axis(index), terms


def _split_columns(array: Any, stem: str) -> list[tuple[str, Any]]:
    """Return (name, values) pairs. Unnamed columns are named after ``stem``."""
    if (columns := list_columns(array)) is not None:
        return [(str(name), column) for name, column in columns]
    if np.ndim(array) == 2:
        return [(f"{stem}{number}", column) for number, column in enumerate(np.asarray(array).T, 1)]
    return [(str(getattr(to_pandas_vector(array), "name", None) or stem), array)]


def _collect_names(codes: Sequence[str], covariates: Sequence[str]) -> Names:
    factors = [code for terms in covariates for code in formulas.list_factors(terms)]
    return Names.from_expressions([*codes, *factors])


def read_total(table: Table, total: Any) -> Array:
    """Return each row's size, from a column name, an array or one number."""
    if isinstance(total, numbers.Real) and not isinstance(total, bool):
        if not 0 < float(total) < np.inf:
            raise DataError(f"total= must be positive, not {total!r}.")
        return np.full(len(table.index), float(total))
    name = total if isinstance(total, str) else None
    column = table.get_values(name) if name else align(total, table.index, "total=")
    return as_numbers(column, name or "total", table.index)


def _build_rows(table: Table, columns: dict[str, Column], total: Any, scope: Scope) -> Rows:
    row_count, name = len(table.index), total if isinstance(total, str) else None
    sizes = None if total is None else read_total(table, total)
    total_name = float(total) if isinstance(total, numbers.Real) else name
    return Rows(columns, sizes, total_name, scope, table.index, np.arange(row_count))


def _drop_unusable_rows(rows: Rows, missing: str | None) -> Rows:
    """Drop the rows that have a total of 0, are blank or miss a value."""
    if (is_empty := rows.sizes == 0).any():
        # Filler such as "#DIV/0!" in empty units makes read_csv take a whole column as text.
        parsed = {
            name: try_parse_numbers(column[~is_empty])
            for name, column in rows.columns.items()
            if not is_numeric(try_parse_numbers(column[is_empty]))
        }
        rows = rows.drop_rows(is_empty, ZERO_TOTAL)
        rows = replace(rows, columns=rows.columns | parsed)
    masks = [(name, pd.isna(column)) for name, column in rows.columns.items()]
    if rows.total is not None and not isinstance(rows.total_name, float):
        masks.append((rows.total_label, np.isnan(rows.total)))
    if any(is_missing.any() for _, is_missing in masks):
        is_blank = np.all([is_missing for _, is_missing in masks], axis=0) & (len(masks) > 1)
        rows, remains = rows.drop_rows(is_blank, Notice("blank_row", "the row is blank")), ~is_blank
        for name, is_missing in masks:
            rows = rows.drop_missing(is_missing[remains], name, missing)
            remains &= ~is_missing
    require_amounts(rows.sizes, rows.total_label, rows.labels)
    return rows


def _convert_dtypes(rows: Rows, names: Names, codes: Sequence[str]) -> Rows:
    """Copy the columns into dtypes that patsy reads correctly. Those in ``codes`` become floats."""
    amount_names = {formulas.get_column_name(code) for code in codes} - names.discrete
    columns = {}
    for name, column in rows.columns.items():
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if is_categorical and name in names.computed and is_numeric(column):
            column = try_parse_numbers(column)
        if column.dtype == float or name in amount_names:
            columns[name] = as_numbers(column, name, rows.labels)
        else:
            is_factor = name not in names.bare | names.computed
            keep_integers = is_factor or name in names.discrete
            series = as_patsy_dtype(to_series(column), name, rows.labels, is_factor, keep_integers)
            columns[name] = to_column(series).copy()
        if name in names.bare and columns[name].dtype.kind in "mM":
            raise DataError(
                f"Column {name!r} holds times. Convert them to numbers, or wrap it in C()."
            )
    return replace(rows, columns=columns)
