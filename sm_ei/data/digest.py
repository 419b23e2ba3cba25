"""A SHA-256 of values that is the same in every process."""

import datetime
import decimal
import hashlib
import pickle
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.containers import is_series, list_columns, to_python_values

# The types whose repr determines their value.
_SCALAR_TYPES = (
    *(type(None), bool, int, float, complex, str, bytes, range, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta),
    *(np.number, np.bool_, np.character, np.datetime64),
    *(type(pd.NA), pd.Period, pd.Interval),
)


def compute_digest(value: Any) -> str:
    """Hash nested values, arrays, series and frames. Raise for callables and unpicklable objects.

    Other objects are hashed by their pickle, which is complete but may differ between equal values.
    """
    hasher = hashlib.sha256()
    for chunk in _iter_chunks(value):
        hasher.update(len(chunk).to_bytes(8) + chunk)
    return hasher.hexdigest()


def _iter_chunks(value: Any) -> Iterator[bytes]:
    if isinstance(value, _SCALAR_TYPES):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif (items := _list_items(value)) is not None:
        yield b"[%d" % len(items)
        for item in items:
            yield from _iter_chunks(item)
    elif callable(value):
        raise TypeError(f"{value!r} is code, which may change under the same name.")
    else:
        yield pickle.dumps(value, 4)


def _list_items(value: Any) -> list[Any] | None:
    """Return the items of a container, or None for any other value."""
    if isinstance(value, list | tuple | np.ndarray | pd.Index | pd.api.extensions.ExtensionArray):
        return list(value)
    if isinstance(value, pd.Series):
        return [value.index.tolist(), value.tolist()]
    if isinstance(value, Mapping):
        return [[key, value[key]] for key in sorted(value, key=str) if not _is_scope(key, value)]
    if isinstance(value, Set):
        return sorted(map(compute_digest, value))
    return to_python_values(value) if is_series(value) else list_columns(value)


def _is_scope(key: Any, state: Mapping[Any, Any]) -> bool:
    """Whether an entry is a formula's pickled scope, whose effect the design matrices record."""
    return key == "scope" and isinstance(state[key], dict) and "trusted" in state[key]
