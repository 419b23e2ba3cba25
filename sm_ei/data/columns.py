"""Conversion of users' columns to numpy dtypes, with an error for numbers stored as text."""

import re

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.extensions import ExtensionArray

from sm_ei.data.labels import format_rows
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_NUMBER_LIKE = re.compile(r"\s*[-+−(<>$€£]*\s*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%)$€£]?\s*")
_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


# A column without an index. Building a Series or a DataFrame takes longer than most checks on it.
type Column = Array | ExtensionArray


def to_column(values: pd.Series | pd.Index) -> Column:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def to_series(column: Column | pd.Series) -> pd.Series:
    """Wrap a column without inferring its dtype, which would turn objects into Arrow strings."""
    return pd.Series(column, dtype=column.dtype, copy=False)


def is_numpy_number(column: Column | pd.Series) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"


def is_numeric(column: Column | pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return types.infer_dtype(column.dtype.categories) in _NUMERIC_KINDS
    return types.is_numeric_dtype(column.dtype) or types.infer_dtype(column) in _NUMERIC_KINDS


def as_numbers(column: Column | pd.Series, name: str, labels: pd.Index) -> Array:
    """Return a new array of floats, with NaN for missing values. Raise if the column holds text."""
    if is_numpy_number(column):
        return np.array(column, float)
    series = to_series(column)
    if not is_numeric(series) and series.notna().any():
        raise _build_text_error(series, name, labels, "")
    return series.astype(object).to_numpy(na_value=np.nan).astype(float)


def coerce_numbers(column: Column | pd.Series) -> Array:
    """Return floats, with NaN for any entry that is not a number."""
    if is_numpy_number(column):
        return np.asarray(column, float)
    parsed = pd.to_numeric(to_series(column).astype(object), errors="coerce")
    return parsed.to_numpy(float, na_value=np.nan)


def is_integral(values: Array, rtol: float = 2e-7, atol: float = 1e-9) -> bool:
    """Whether all values are integers, by default to single precision."""
    if len(values) > 1000 and not is_integral(values[:100], rtol, atol):  # most fail early
        return False
    nearest = np.rint(values)
    return bool((np.abs(values - nearest) <= atol + rtol * np.abs(nearest)).all())


def count_decimals(values: Array, limit: int, rtol: float = 2e-7, atol: float = 1e-9) -> int:
    """Return the number of decimals to which the values were rounded, at most ``limit``."""
    return next((n for n in range(limit) if is_integral(values * 10**n, rtol, atol)), limit)


def as_patsy_dtype(
    column: pd.Series, name: str, labels: pd.Index, is_factor: bool, keep_integers: bool
) -> pd.Series:
    """Convert a column with no missing values to a dtype that patsy reads correctly.

    ``is_factor`` means that the formula asks for categories, so their codes may look like numbers.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
        return column.cat.rename_categories(pd.Index(column.cat.categories.tolist(), object))
    kind = types.infer_dtype(column)
    if kind == "boolean":
        return column.astype(bool)
    if keep_integers and kind == "integer":
        return column.astype(np.int64)
    if is_numeric(column):  # as floats, since products of integers overflow silently
        return pd.Series(as_numbers(column, name, labels), column.index)
    if types.is_datetime64_any_dtype(column) or types.is_timedelta64_dtype(column):
        return column
    if not is_factor:
        sample = column.iloc[:: 1 + len(column) // 500]
        if np.mean([bool(_NUMBER_LIKE.fullmatch(str(value))) for value in sample]) >= 0.5:
            raise _build_text_error(
                column, name, labels, " If they are codes of categories, wrap it in C()."
            )
    return column.astype(object)


def try_parse_numbers(column: Column) -> Column:
    """Return the column as numbers if every entry parses, and otherwise unchanged."""
    parsed = pd.to_numeric(np.asarray(column, object), errors="coerce")
    return parsed if (pd.isna(parsed) == pd.isna(column)).all() else column


def reject_thousands_points(values: Array, name: str, labels: pd.Index) -> None:
    """Raise if 1.234 seems to mean 1,234: the values stop below 1,000 and restart at 1."""
    if not 500 <= values.max() < 1000 or not (is_fraction := values % 1 > 0).any():
        return
    thousands = 1000 * values[is_fraction]
    is_integral = np.abs(thousands - np.rint(thousands)).max() < 1e-6
    in_range = thousands.min() > 1000 and thousands.max() < 50_000
    if is_integral and in_range and np.mean(np.rint(thousands) % 10 > 0) >= 0.5:
        raise DataError(
            f"Column {name!r} has whole numbers up to {values.max():g}, and small ones with three "
            f"decimals, such as {values[is_fraction][0]:.3f}, in {format_rows(labels, is_fraction)}. If "
            'points group the digits, use read_csv(..., thousands=".", decimal=","). If not, round '
            "the column.",
            code="thousands_points",
        )


def _build_text_error(column: pd.Series, name: str, labels: pd.Index, advice: str) -> DataError:
    is_present = column.notna().to_numpy()
    is_unparsable = is_present & np.isnan(coerce_numbers(column))
    is_listed = is_unparsable if is_unparsable.any() else is_present
    texts = [str(value).strip() for value in column[is_listed].iloc[:200]]
    numbers = [text for text in texts if _NUMBER_LIKE.fullmatch(text)]
    separators = re.findall(r"\d(['’\s])\d", "|".join(numbers))
    if not is_unparsable.any():
        remedy = "Read the file without dtype=str, or convert the column with pd.to_numeric"
    elif not numbers:
        remedy = f"If such entries mean missing, use read_csv(..., na_values=[{texts[0]!r}])"
    elif any("%" in text for text in numbers):
        converter = "lambda s: float(s.strip('% ').replace(',', '.') or 'nan') / 100"
        remedy = f"Use read_csv(..., converters={{{name!r}: {converter}}})"
    elif separators:
        remedy = f"Use read_csv(..., thousands={separators[0]!r})"
    elif all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text) for text in numbers):
        remedy = 'Use read_csv(..., thousands=","), or decimal="," if the commas are decimal marks'
    elif all(re.fullmatch(r"-?[\d.]*(,\d+)?", text) for text in numbers):
        remedy = 'Use read_csv(..., decimal=","), with thousands="." if points group the digits'
    else:
        remedy = "Strip the symbols with read_csv(..., converters=...)"
    return DataError(
        f"Column {name!r} holds text, not numbers, such as {(numbers or texts)[0]!r} in "
        f"{format_rows(labels, is_listed)}. {remedy}.{advice}",
        code="numbers_as_text",
    )
