"""Operations on categorical columns that work on each distinct value once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.numerics import Array


def map_unique(column: pd.Series, function: Callable[[Any], Any]) -> pd.Series:
    """Return a categorical of ``function`` of ``column``, calling it once for each distinct value."""
    codes, values = column.factorize(use_na_sentinel=False)
    results = pd.Categorical(pd.Index([function(value) for value in values], dtype=object))
    return pd.Series(results.take(codes), column.index)


def mask_values(column: pd.Series, *values: str) -> Array:
    """Return ``column.isin(values)`` for a categorical with few categories, with less overhead."""
    array = pd.Categorical(column.array)
    return np.array([category in values for category in array.categories])[array.codes]


def number_groups(frame: pd.DataFrame) -> Array:
    """Return ``ngroup`` in order of appearance, for categorical or integer columns, with less overhead."""
    codes, count = np.zeros(len(frame), np.int64), 1
    for _, column in frame.items():
        values = column.cat.codes.to_numpy() if column.dtype == "category" else column.to_numpy()
        size = int(values.max(initial=0)) + 1
        if count * size > 2**62:
            codes, count = pd.factorize(codes)[0], len(frame)
        codes, count = codes * size + values, count * size
    return pd.factorize(codes)[0]


def factorize_rows(frame: pd.DataFrame) -> tuple[Array, list[tuple[Any, ...]]]:
    """Return each row's code, and the distinct rows in order of appearance."""
    codes = number_groups(frame)
    distinct = frame.iloc[np.unique(codes, return_index=True)[1]]
    return codes, list(distinct.itertuples(index=False, name=None))


def combine_text(frame: pd.DataFrame, template: str) -> pd.Series:
    """Format each distinct row of ``frame`` with ``template``."""
    codes, distinct = factorize_rows(frame)
    texts = [" ".join(template.format(*values).split()) for values in distinct]
    return pd.Series(pd.Categorical(texts).take(codes), frame.index)
