"""Each unit's region or district."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.columns import as_numbers, is_numeric
from sm_ei.data.containers import to_pandas_vector
from sm_ei.data.matching import find_spelling_variants, locate
from sm_ei.data.rows import Rows
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


def factorize_areas(areas: pd.Series, argument: str) -> tuple[Array, pd.Index]:
    """Return each unit's index among the sorted labels of its regions or districts, and those labels."""
    codes, levels = areas.factorize(sort=True, use_na_sentinel=False)
    if not is_numeric(areas):
        if variants := find_spelling_variants(levels.dropna()):
            # read_csv infers the dtype of a long file's column separately in each chunk.
            raise DataError(
                f"{argument} has the sets {variants}, which differ only in type, padding or letter "
                "case. Spell each one way, and read the column as text, with dtype=str.",
                code="label_variants",
            )
    elif (as_numbers(areas, argument, areas.index) % 1 > 0).any():
        raise DataError(
            f"{argument} holds fractions where districts are expected. For split precincts, pass a table "
            "with the columns 'unit', 'district' and 'share'. If these are names, use .astype(str).",
            code="fractional_labels",
        )
    return codes, levels.rename(areas.name or "units")


def read_regions(
    regions: Any, table: Table, rows: Rows, missing: str | None
) -> tuple[Rows, pd.Series]:
    """Return the rows that have a region, and their regions by position in the user's table."""
    if isinstance(regions, str):
        column = table.column(regions).iloc[rows.positions]
    elif np.ndim(regions := to_pandas_vector(regions)) == 1:
        column = rows.align_values(regions, "regions=")
    else:
        raise DataError("regions= takes the name of one column, or a region for each row.")
    name, is_missing = str(column.name or "region"), _mask_missing(column)
    rows = rows.drop_missing(is_missing, name, missing)
    rows.require_any()
    codes, levels = factorize_areas(column[~is_missing], "regions=")
    return rows, pd.Series(levels[codes], rows.positions, name=name)


def read_new_regions(fitted: pd.Series, table: Table, rows: Rows) -> tuple[Rows, Array]:
    """Return the new rows that have a region, and each one's index among the ``fitted`` regions."""
    name = str(fitted.name)
    if name not in table.names:
        raise DataError(f"The fit has regions, so the new rows need the column {name!r}.")
    column = table.column(name).iloc[rows.positions]
    is_missing = _mask_missing(column)
    rows, column = rows.drop_missing(is_missing, name, "drop"), column[~is_missing]
    codes, levels = column.factorize()
    codes = locate(levels, fitted.factorize()[1])[codes]
    rows.reject_unknown_levels(column, codes < 0, name)
    return rows, codes


def _mask_missing(column: pd.Series) -> Array:
    blank_labels = [label for label in column.dropna().unique() if not str(label).strip()]
    return (column.isna() | column.isin(blank_labels)).to_numpy()
