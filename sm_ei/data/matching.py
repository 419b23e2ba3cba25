"""Matching the labels of two tables, which may differ in type, padding or letter case."""

import re
from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from sm_ei.numerics import Array


def label_key(label: Hashable) -> Hashable:
    """Return a key that is equal for 101, 101.0, "0101" and " 101", and for "Ward 01" and "WARD  1"."""
    if isinstance(label, tuple):
        return tuple(map(label_key, label))
    text = " ".join(str(label).casefold().split())
    # Cells after a point are not padding: precinct 1.01 is not precinct 1.1.
    return re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"^(\d+)\.0+$", r"\1", text))


def flatten_labels(labels: pd.Index | pd.Series) -> pd.Index:
    """Return labels as Python objects, with tuples for the rows of a MultiIndex."""
    return pd.Index(labels.tolist(), dtype=object, tupleize_cols=False)


def locate(
    labels: pd.Index, reference: pd.Index, build_key: Callable[[Hashable], Hashable] = label_key
) -> Array:
    """Return each label's index in the unique ``reference``, or −1.

    An exact match is preferred. Otherwise the label's key must match exactly one entry.
    """
    labels, reference = flatten_labels(labels), flatten_labels(reference)
    indices = reference.get_indexer(labels)
    if (unmatched := np.flatnonzero(indices < 0)).size:
        index_by_key: dict[Hashable, int] = {}
        for index, key in enumerate(map(build_key, reference)):
            index_by_key[key] = -1 if key in index_by_key else index
        indices[unmatched] = [index_by_key.get(build_key(label), -1) for label in labels[unmatched]]
    return indices


def find_spelling_variants(labels: pd.Index) -> list[Hashable]:
    """Return the first set of the unique ``labels`` that normalize to one key, or an empty list."""
    keys = pd.Index(list(map(label_key, labels)), dtype=object, tupleize_cols=False)
    codes = keys.factorize()[0]
    repeated = codes[keys.duplicated()]
    return labels[codes == repeated[0]].tolist() if len(repeated) else []
