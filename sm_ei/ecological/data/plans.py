"""Districting plans: the share of each unit that lies in each district."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.data.columns import as_numbers, is_numeric
from sm_ei.data.containers import list_columns, to_pandas_vector
from sm_ei.data.labels import align, format_rows
from sm_ei.data.matching import flatten_labels, locate
from sm_ei.data.measures import ROUNDING
from sm_ei.data.regions import factorize_areas
from sm_ei.data.rows import Rows
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

# A plan that names unknown units and leaves out others has the wrong labels. But census blocks often
# carry another year's precincts, so a plan with their weights may leave out this share of the people.
_MAX_UNASSIGNED_SHARE = 0.02


@dataclass(frozen=True)
class Plan:
    """``weights`` by (district, row of the user's table). A missing district is the level NaN."""

    weights: sparse.csr_array
    districts: pd.Index
    unknown_units: pd.Index  # the plan's units that the table lacks
    unknown_sizes: Array  # their size in each district, counted in units of average size
    name: str
    has_weights: bool

    def where(self, mask: Array) -> Plan:
        """Return the plan with only the districts in ``mask``."""
        parts = self.weights[np.flatnonzero(mask)], self.districts[mask]
        return Plan(
            *parts, self.unknown_units, self.unknown_sizes[mask], self.name, self.has_weights
        )

    @property
    def unassigned(self) -> Array:
        """The share of each row of the table that is in no district, if it is more than rounding."""
        remainders = 1 - self.weights.sum(axis=0)
        return np.where(remainders > ROUNDING, remainders, 0)

    def check_coverage(self, rows: Rows, people: Array, sizes: Array, size_name: str) -> None:
        """Warn or raise for units that only the plan has, and non-empty ones that only the table has.

        ``people`` and ``sizes`` are by row of the table, and NaN where unknown. A warning reports ``sizes``.
        """
        remainders, unknown_units = self.unassigned, format_rows(self.unknown_units)
        is_unassigned = remainders[rows.positions] == 1
        unassigned_share = np.nansum(people[remainders == 1]) / np.nansum(people)
        if (
            len(self.unknown_units)
            and is_unassigned.any()
            and unassigned_share >= _MAX_UNASSIGNED_SHARE * self.has_weights
        ):
            raise DataError(
                f"{self.name} names units that the table lacks ({unknown_units}), and leaves out some that "
                f"it has ({rows.name(is_unassigned)}). Units are matched by the table's "
                "index: set it to their names before the fit, and correct or remove those that differ.",
                code="plan_units_differ",
            )
        if len(self.unknown_units):
            message = (
                f"{self.name} names units that the table lacks ({unknown_units}). Their districts are "
                "summed without them."
            )
            warn(Notice("plan_has_unknown_units", message))
        if (is_omitted := remainders * sizes > 0).any():
            message = (
                f"{self.name} leaves all or part of {format_rows(rows.table_index, is_omitted)} in no "
                f"district, and with that {remainders[is_omitted] @ sizes[is_omitted]:,.0f} {size_name}."
            )
            warn(Notice("plan_omits_units", message))


def is_plan_table(plan: Any) -> bool:
    return len(list_columns(plan) or ()) > 1


def read_plan(plan: Any, rows: Rows, argument: str = "The plan") -> Plan:
    """Read a table of ``unit, district, share``, or a column with each unit's district."""
    if is_plan_table(plan):
        table = Table(plan)
        units, districts, shares = _read_table(table, rows.table_index)
        sizes = shares
        if has_weights := {"share", "weight"} <= set(table.names):  # as from build_plan
            people = np.nan_to_num(as_numbers(table.column("weight"), "weight", units))
            sizes = people * shares.sum() / max(people.sum(), 1e-300)
        positions = _locate_units(units, rows.table_index, argument)
    else:
        plan = pd.Series(plan) if isinstance(plan, Mapping) else to_pandas_vector(plan)
        units, positions, districts = _read_column(plan, rows, argument)
        shares = sizes = np.ones(len(positions))
        has_weights = False
    codes, levels = factorize_areas(districts, argument)
    is_used = (positions >= 0) & (shares > 0)
    weights = sparse.csr_array(
        (shares[is_used], (codes[is_used], positions[is_used])),
        (len(levels), len(rows.table_index)),
    )
    if (is_excess := (sums := weights.sum(axis=0)) > 1 + ROUNDING).any():
        raise DataError(
            f"{argument} has shares of {format_rows(rows.table_index, is_excess)} that sum to more than 1 "
            f"(up to {sums.max():g}). A share is the fraction of the unit that lies in the district: "
            "divide percentages by 100, and list each unit once for each district.",
            code="plan_shares_exceed_one",
        )
    is_unknown = (positions < 0) & (shares > 0) & ~levels.isna()[codes]
    unknown_sizes = np.bincount(codes[is_unknown], sizes[is_unknown], len(levels))
    return Plan(weights, levels, units[is_unknown].unique(), unknown_sizes, argument, has_weights)


def _read_table(table: Table, index: pd.Index) -> tuple[pd.Index, pd.Series, Array]:
    keys = ["unit"] if "unit" in table.names else index.names
    if all(key in table.names for key in keys):
        columns = [table.column(key) for key in keys]
        units = flatten_labels(pd.MultiIndex.from_arrays(columns) if len(keys) > 1 else columns[0])
    elif table.index.names in (["unit"], keys) and None not in table.index.names:
        units = flatten_labels(table.index)
    else:
        units = None
    if units is None or "district" not in table.names:
        raise DataError(
            "A plan's table has the columns 'unit', 'district' and, for split units, 'share'. This "
            f"one has {table.names[:10]}. Rename them, or pass the one column of districts.",
            code="plan_columns",
        )
    shares = np.ones(len(units))
    if "share" in table.names:
        shares = as_numbers(table.column("share"), "share", units)
    elif extra_names := [name for name in table.names if name not in (*keys, "district")]:
        # A column of shares under another name must not be read as whole units.
        for name in extra_names:
            column = table.column(name)
            if is_numeric(column) and column.max() <= 1 and (column % 1 > 0).any():
                raise DataError(
                    f"The plan has no column 'share'. If {name!r} holds the share of each unit in "
                    "its district, rename it; if not, pass only 'unit' and 'district'.",
                    code="plan_columns",
                )
    if (is_invalid := ~(shares >= 0)).any():
        raise DataError(
            f"The plan's 'share' is missing or negative for {format_rows(units, is_invalid)}. Give 1 for a "
            "unit that lies wholly in its district.",
            code="plan_invalid_share",
        )
    return units, table.column("district"), shares


def _read_column(plan: Any, rows: Rows, argument: str) -> tuple[pd.Index, Array, pd.Series]:
    """Return the units, their positions in the table and their districts."""
    for index, positions in (
        (rows.table_index, np.arange(len(rows.table_index))),
        (rows.labels, rows.positions),
    ):
        is_series = isinstance(plan, pd.Series)
        if plan.index.equals(index) if is_series else np.shape(plan)[:1] == (len(index),):
            return index, positions, align(plan, index, argument)
    if not (isinstance(plan, pd.Series) and plan.index.is_unique):
        align(plan, rows.table_index, argument)  # raises, with the reason
    if rows.table_index.is_unique:
        return plan.index, _locate_units(plan.index, rows.table_index, argument), plan
    positions = locate(rows.table_index, plan.index)  # rows that share a label share a district
    matched = np.flatnonzero(positions >= 0)
    return rows.table_index[matched], matched, plan.iloc[positions[matched]]


def _locate_units(units: pd.Index, index: pd.Index, argument: str) -> Array:
    if not index.is_unique:
        raise DataError(
            f"{argument} cannot be matched by label, since the table repeats "
            f"{format_rows(index, index.duplicated())}. Give each unit its own label before the fit, "
            "such as (county, precinct)."
        )
    return locate(units, index)
