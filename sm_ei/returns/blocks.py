"""Builds a districting plan with split units from a block-equivalency table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.columns import as_numbers
from sm_ei.data.labels import format_rows
from sm_ei.data.matching import flatten_labels, locate
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError


def build_plan(
    blocks: Any,
    unit: str | Sequence[str],
    district: str,
    weight: str,
    areas: pd.Series | None = None,
    groups: Sequence[str] = (),
) -> pd.DataFrame:
    """The share of each unit's people in each district, from a table of census blocks.

    Parameters
    ----------
    blocks : DataFrame
        One row for each block. Merge a block-equivalency file with the blocks' units and people.
    unit : str or list of str
        The columns that name the block's unit, as the models label it.
    district : str
        The column of the block's district.
    weight : str
        The column of its people, such as adults. A unit with none is divided by its number of blocks.
    areas : Series, optional
        ``contests.areas``, if a crosswalk joined units. The plan is then of those areas.
    groups : list of str, optional
        Columns that count each group's part of ``weight``, under the models' names. ``performance`` and
        reports then give a group's exact share of each district, and not one prorated from the units.

    Returns
    -------
    DataFrame
        Columns ``unit``, ``district``, ``share`` and that part's ``weight``, for ``performance``,
        ``units=`` and ``report``.

    Examples
    --------
    >>> import pandas as pd, sm_ei
    >>> blocks = pd.DataFrame({"precinct": list("AAB"), "ward": [1, 2, 2], "adults": [30, 10, 5]})
    >>> sm_ei.build_plan(blocks, unit="precinct", district="ward", weight="adults")
      unit  district  share  weight
    0    A         1   0.75    30.0
    1    A         2   0.25    10.0
    2    B         2   1.00     5.0
    """
    table = Table(blocks)
    keys = [unit] if isinstance(unit, str) else list(unit)
    people = as_numbers(table.column(weight), weight, table.index)
    if (is_invalid := ~(np.isfinite(people) & (people >= 0))).any():
        raise DataError(
            f"{weight!r} is missing or negative in {format_rows(table.index, is_invalid)} of blocks. Give 0 "
            "for a block with no people.",
            code="invalid_amount",
        )
    labels = pd.DataFrame({name: table.column(name) for name in (*keys, district)})
    is_unassigned = labels.isna().any(axis=1).to_numpy()
    if (is_omitted := is_unassigned & (people > 0)).any():
        raise DataError(
            f"blocks lacks one of {list(labels)} in {format_rows(table.index, is_omitted)}, with "
            f"{people[is_omitted].sum():,.0f} of {weight!r}. Check that the merge matched every block. "
            "Give blocks outside the plan a district of their own.",
            code="unassigned_blocks",
        )
    units = pd.MultiIndex.from_frame(labels[keys]) if len(keys) > 1 else labels[keys[0]]
    codes, units = flatten_labels(units[~is_unassigned]).factorize(sort=False)
    if areas is not None:
        indices = locate(units, areas.index)
        joined = flatten_labels(areas)[indices].where(indices >= 0, units)
        area_codes, units = joined.factorize()
        codes = area_codes[codes]
    assigned = pd.DataFrame({"district": labels[district], "people": people})[~is_unassigned]
    by_part = assigned.assign(unit=codes).groupby(["unit", "district"])
    parts = by_part["people"].agg(["sum", "size"])
    sums = parts.groupby(level=0).transform("sum")
    shares = np.where(sums["sum"] > 0, parts["sum"] / sums["sum"], parts["size"] / sums["size"])
    unit_codes, districts = map(parts.index.get_level_values, range(2))
    plan = pd.DataFrame({"unit": units[unit_codes], "district": districts, "share": shares})
    plan["weight"] = parts["sum"].to_numpy()
    for name in groups:
        counts = as_numbers(table.column(name), name, table.index)
        if (is_invalid := ~((counts >= 0) & (counts <= people))).any():
            rows = format_rows(table.index, is_invalid)
            message = f"{name!r} is not a part of {weight!r} in {rows} of blocks."
            raise DataError(message, code="invalid_amount")
        plan[name] = np.bincount(by_part.ngroup(), counts[~is_unassigned])
    return plan[plan["share"] > 0].reset_index(drop=True)
