"""The arguments that select from a result: units, groups and outcomes."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.data.containers import is_series
from sm_ei.data.labels import build_mask, is_mask
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.plans import is_plan_table, read_plan
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# For among=: the outcomes that can be chosen, those of people who voted, and every one.
NAMED, VOTERS, ALL = "named", "voters", "all"
# The outcome that pools the minor candidates of a contest with many. It cannot win.
OTHER_CANDIDATES = "Other candidates"


class UnitSets(NamedTuple):
    """``weights`` by (set, fitted unit), and the sets' labels; None for one set with no label."""

    weights: sparse.csr_array
    levels: pd.Index | None


def read_unit_sets(units: Any, rows: Rows) -> UnitSets:
    """Read ``units=``: labels, a mask, a grouping or a plan.

    A mask or a grouping may cover the user's whole table or only its fitted rows.
    """
    if isinstance(units, UnitSets):
        return units
    if _is_grouping(units, rows):
        sets = _read_grouping(units, rows)
    else:
        sets = UnitSets(sparse.csr_array(_read_selection(units, rows)[None], dtype=float), None)
    if not sets.weights.nnz:
        raise DataError("units= chooses none of the fitted rows.")
    return sets


def _read_grouping(units: Any, rows: Rows) -> UnitSets:
    if is_plan_table(units):
        plan = read_plan(units, rows)
        people = rows.expand(rows.sizes)
        plan.check_coverage(rows, people, people, "people")
    else:
        # A Series that covers only some units may as well be a list of their labels.
        hint = "If it holds the labels of units, pass it as .tolist()."
        try:
            plan = read_plan(units, rows, "units=")
        except DataError as error:
            raise DataError(f"{error} {hint}", code=error.code) from None
        if (is_unassigned := plan.unassigned[rows.positions] > 0).any():
            raise DataError(
                f"units= has no entry for {rows.name(is_unassigned)}. A Series is matched "
                "by its labels, and an array by position. For a plan of only some units, use "
                f".reindex(data.index). {hint}",
                code="unmatched_labels",
            )
    plan = plan.where(plan.weights[:, rows.positions].sum(axis=1) > 0)
    return UnitSets(plan.weights[:, rows.positions], plan.districts)


def _read_selection(units: Any, rows: Rows) -> Array:
    try:
        if is_mask(units):
            return build_mask(
                rows.align_values(units, "units=").to_numpy(object), rows.labels, "units="
            )
        return build_mask(units, rows.table_index, "units=")[rows.positions]
    except DataError as error:
        if not isinstance(units, str):
            raise
        message = f"{error} If {units!r} is a column, pass data[{units!r}] to sum over its levels."
        raise DataError(message, code=error.code) from None


def _is_grouping(units: Any, rows: Rows) -> bool:
    """Whether ``units`` is a plan, a Series, or an array with one value a row and some duplicates."""
    if is_plan_table(units) or isinstance(units, Mapping):
        return True
    if is_mask(units):
        return False
    if is_series(units):
        return True
    is_sequence = hasattr(units, "__len__") and not isinstance(units, str | tuple | range | Set)
    has_row_count = is_sequence and len(units) in (len(rows), len(rows.table_index))
    return (
        has_row_count
        and not pd.Index(units if isinstance(units, list) else np.ravel(units)).is_unique
    )


def read_unit_mask(units: Any, rows: Rows) -> Array:
    """Mask the fitted units that ``units`` selects, or all of them if it is None."""
    if units is None:
        return np.ones(len(rows), bool)
    if _is_grouping(units, rows):
        raise DataError(
            "Here units= takes labels or a boolean mask. To sum over a grouping, use estimates()."
        )
    return read_unit_sets(units, rows).weights.sum(0) > 0


def get_name_index(name: Any, names: list[str], kind: str) -> int:
    """Return the index of a group or an outcome, or 0 if ``name`` is None."""
    if name is not None and name not in names:
        raise DataError(f"There is no {kind} {name!r}. The {kind}s are {names}.")
    return 0 if name is None else names.index(name)
