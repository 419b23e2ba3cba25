"""Reads ``other_estimates=``: another analyst's figures, which a report sets beside its own."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.columns import as_numbers
from sm_ei.data.labels import format_rows
from sm_ei.data.table import Table
from sm_ei.ecological.posterior.sums import WITH_INTERVAL
from sm_ei.exceptions import DataError

_MAX_FRACTION = 2  # Goodman's regression can give a rate a little above 1


def read_other_estimates(tables: Any, results: object) -> dict[str, pd.DataFrame]:
    """Return, by heading, a table of ``contest``, ``group``, ``outcome`` and the rates as fractions."""
    if tables is None:
        return {}
    names = list(results) if isinstance(results, Mapping) else [""]
    by_heading = tables if isinstance(tables, Mapping) else {"Other estimate": tables}
    try:
        return {str(key): _read_table(Table(data), names) for key, data in by_heading.items()}
    except DataError as error:
        raise DataError(f"In other_estimates=: {error}", code="invalid_other_estimates") from None


def resolve_name(text: str, name_by_label: Mapping[str, str], kind: str) -> str:
    """Return the group or outcome that ``text`` gives by its name or by its label."""
    if text in name_by_label.values():
        return text
    if text not in name_by_label:
        message = (
            f"other_estimates= has the {kind} {text!r}, which is not among {list(name_by_label)}."
        )
        raise DataError(message, code="invalid_other_estimates")
    return name_by_label[text]


def _read_table(table: Table, names: list[Hashable]) -> pd.DataFrame:
    contests = table.column("contest").tolist() if len(names) > 1 else names * len(table.index)
    if len(names) == 1 and "contest" in table.names and table.column("contest").nunique() > 1:
        raise DataError("The report has one contest, so give only its rows.")
    if unknown := [name for name in contests if name not in names]:
        raise DataError(f"There is no contest {unknown[0]!r}. The contests are {names[:30]}.")
    keys = {name: table.column(name).astype(str).tolist() for name in ("group", "outcome")}
    frame = pd.DataFrame({"contest": contests, **keys})

    def reject_rows(mask: pd.Series, message: str) -> None:
        if mask.any():
            raise DataError(message.format(format_rows(table.index, mask.to_numpy())))

    reject_rows(frame.duplicated(), "The contest, group and outcome of {} are given twice.")
    for name in WITH_INTERVAL:
        is_read = name == "estimate" or name in table.names
        frame[name] = as_numbers(table.column(name), name, table.index) if is_read else np.nan
    if (frame[WITH_INTERVAL].abs() > _MAX_FRACTION).any(axis=None):
        message = "Some estimates are percentages, but that of {} may be a fraction."
        is_small = frame["estimate"].between(0, 1, "neither")
        reject_rows(is_small, f"{message} Give them all as fractions.")
        frame[WITH_INTERVAL] /= 100
    is_outside = (frame["estimate"] < frame["ci_lower"]) | (frame["estimate"] > frame["ci_upper"])
    reject_rows(is_outside, "The estimate of {} is outside its interval. Give all on one scale.")
    return frame
