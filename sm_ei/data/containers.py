"""Conversion to pandas of the frames and series of any library that narwhals supports."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


def is_series(values: Any) -> bool:
    return isinstance(values, pd.Series) or nw.dependencies.is_into_series(values)


def to_pandas_vector(values: Any) -> Any:
    """Convert another library's series to a pandas Index, and its array to a numpy array.

    An Index is aligned by position. A pandas frame of one column becomes a Series, with its labels.
    """
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | np.ndarray):
        return values
    if not is_series(values):
        return np.asarray(values) if hasattr(values, "__array__") else values
    series = nw.from_native(values, series_only=True)
    # polars gives a Categorical's levels no order of their own.
    if series.dtype == nw.Enum or (
        series.dtype == nw.Categorical and series.implementation.is_pyarrow()
    ):
        levels = getattr(series.dtype, "categories", None) or series.cat.get_categories().to_list()
        array = pd.Categorical(series.to_list(), list(levels))
    elif series.dtype.is_integer() and series.null_count():
        array = pd.array(series.to_list(), "Int64")
    else:
        array = series.to_numpy()
    return pd.Index(array, name=series.name or None, tupleize_cols=False)


def to_python_values(series: Any) -> list[Any]:
    """Return another library's series as a list, in which null and NaN stay distinct."""
    return nw.from_native(series, series_only=True).to_list()


def list_columns(data: Any) -> list[tuple[Any, Any]] | None:
    """Return a frame's (name, unconverted column) pairs, or None if ``data`` is not a frame."""
    if isinstance(data, pd.DataFrame):
        return list(data.items())
    if not nw.dependencies.is_into_dataframe(data):
        return None
    return [(column.name, column.to_native()) for column in nw.from_native(data).iter_columns()]
