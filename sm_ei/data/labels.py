"""Users' row labels: formatting, alignment, selection and serialization."""

import re
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.containers import to_pandas_vector
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.storage import State


def format_rows(
    labels: pd.Index, selection: Array | slice = slice(None), max_listed: int = 5
) -> str:
    """Return text such as ``rows 'Bay', 'Clay' and 3 more``."""
    selected = labels[selection]
    listed = ", ".join(map(repr, selected[:max_listed].tolist()))
    more = f" and {len(selected) - max_listed:,} more" if len(selected) > max_listed else ""
    return f"{'row' if len(selected) == 1 else 'rows'} {listed}{more}"


def to_integer_label(label: Any) -> Any:
    """Return 101 for 101.0, since pandas reads integers with a missing value as floats."""
    if isinstance(label, tuple):
        return tuple(map(to_integer_label, label))
    return int(label) if isinstance(label, float) and label.is_integer() else label


def align(values: Any, index: pd.Index, argument: str) -> pd.Series:
    """Return one value for each row of ``index``. A Series is matched by label, others by position."""
    values = to_pandas_vector(values)
    if isinstance(values, pd.MultiIndex):
        raise DataError(
            f"{argument} has several levels. Choose one, or join them into one column.",
            code="multi_level_values",
        )
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not values.index.is_unique:
            raise DataError(
                f"{argument} has duplicate labels that are not in the table's order, so its rows cannot "
                "be matched. Make it a column of the table, or pass an array in the table's order."
            )
        indices = values.index.get_indexer(index)
        if (indices < 0).any():
            raise DataError(
                f"{argument} has no entry for {format_rows(index, indices < 0)}. A Series is matched by "
                "its labels; pass an array to match by position.",
                code="unmatched_labels",
            )
        values = values.iloc[indices]
    elif not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (len(index),):
        raise DataError(
            f"{argument} has shape {values.shape}, but the table has {len(index):,} rows. It takes the "
            "values of one column.",
            code="length_mismatch",
        )
    return values.reset_index(drop=True) if isinstance(values, pd.Series) else pd.Series(values)


def is_mask(selection: Any) -> bool:
    selection = to_pandas_vector(selection)
    return pd.api.types.is_list_like(selection) and pd.api.types.infer_dtype(selection) == "boolean"


def build_mask(selection: Any, index: pd.Index, argument: str) -> Array:
    """Return a mask over ``index`` from a mask, a slice of labels, one label or several."""
    positions, selection = pd.Series(np.arange(len(index)), index), to_pandas_vector(selection)
    if is_mask(selection):
        mask = align(selection, index, argument)
        if mask.isna().any():
            raise DataError(
                f"{argument} is missing in {format_rows(index, mask.isna().to_numpy())}. "
                "Use .fillna(False) to leave such rows out."
            )
        return mask.to_numpy(bool)
    if not isinstance(selection, slice):
        selection = _list_labels(selection, index, argument)
    mask = np.zeros(len(index), bool)
    mask[positions.loc[selection].to_numpy()] = True
    return mask


def _list_labels(selection: Any, index: pd.Index, argument: str) -> list[Any]:
    """Return one label or several as a list, after checking that ``index`` has them."""
    is_tuple_label = isinstance(selection, tuple) and isinstance(index, pd.MultiIndex)
    is_single = (is_tuple_label and selection in index) or not pd.api.types.is_list_like(selection)
    labels = [selection] if is_single else list(selection)
    if not all(map(pd.api.types.is_hashable, labels)):
        message = f"{argument} takes labels or a boolean mask. Evaluate an expression first."
        raise DataError(message, code="invalid_selection")
    selected, known_labels = pd.Index(labels, tupleize_cols=False), index.unique()
    has_repeated_numbers = selected.dtype.kind in "iuf" and not selected.is_unique
    if has_repeated_numbers and (index.is_unique or len(labels) == len(index)):
        raise DataError(
            f"{argument} has repeated numbers, so it is not a list of rows' labels. If it is a mask "
            "of 0 and 1, pass it as .astype(bool); to choose by value, compare it with ==.",
            code="ambiguous_selection",
        )
    if unknown_labels := [label for label in labels if label not in known_labels]:
        raise DataError(f"{argument} has labels that the table lacks: {unknown_labels[:5]}.")
    return labels


def encode_values(values: pd.Index | pd.Series) -> State:
    """Return a column or an index as built-ins and numpy arrays."""
    if isinstance(values, pd.MultiIndex):
        levels = map(values.get_level_values, range(values.nlevels))
        return {"levels": [encode_values(level) for level in levels]}
    state: State = {"name": values.name, "dtype": str(values.dtype)}
    if isinstance(array := values.array, pd.Categorical):
        categories = encode_values(array.categories)
        return state | {"codes": array.codes, "categories": categories, "ordered": array.ordered}
    if isinstance(values.dtype, np.dtype) and values.dtype != object:
        return state | {"values": values.to_numpy()}
    if isinstance(values.dtype, pd.DatetimeTZDtype | pd.PeriodDtype):
        return state | {"values": values.astype(str).tolist()}
    return state | {"dtype": None, "values": values.to_numpy(object, na_value=None).tolist()}


def restore_values(state: State) -> pd.Index:
    if "levels" in state:
        return pd.MultiIndex.from_arrays([restore_values(level) for level in state["levels"]])
    if "codes" in state:
        categories = restore_values(state["categories"])
        values = pd.Categorical.from_codes(state["codes"], categories, state["ordered"])
        return pd.Index(values, name=state["name"])
    dtype = state["dtype"]
    if zoned := re.fullmatch(r"datetime64\[(\w+), (.*)\]", dtype or ""):
        return _restore_zoned_times(state["values"], *zoned.groups()).rename(state["name"])
    if dtype:  # pandas renamed a year from A to Y, and each version reads only its own letter
        dtype = re.sub(r"(?<=period\[)[AY](?=-)", pd.offsets.YearEnd().freqstr[0], dtype)
    return pd.Index(state["values"], dtype=dtype, name=state["name"], tupleize_cols=False)


def _restore_zoned_times(texts: list[str], unit: Any, zone: str) -> pd.DatetimeIndex:
    """Parse times with offsets. ``zone`` is the printed time zone, which pandas may not parse."""
    times = pd.to_datetime(texts, utc=True, format="ISO8601").as_unit(unit)
    try:
        return times.tz_convert(re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"dateutil/\1", zone))
    except KeyError, ValueError:  # a fixed offset, or a zone that this machine lacks
        return times.tz_convert(pd.Timestamp(texts[0]).tz if texts else "UTC")
