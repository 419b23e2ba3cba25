"""Shares votes that belong to no unit among the units, in proportion to each candidate's votes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.columns import as_numbers
from sm_ei.data.labels import build_mask, format_rows
from sm_ei.data.rows import require_amounts
from sm_ei.data.table import ALLOCATED, Table
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


def sum_by_area(values: Array, areas: Array) -> Array:
    """Return for each row the column sums of the rows in its area, with NaN taken as 0."""
    return np.column_stack([np.bincount(areas, np.nan_to_num(x))[areas] for x in values.T])


def compute_allocation_weights(votes: Array, is_recipient: Array, areas: Array) -> Array:
    """Return each row's share of its area's pooled votes, by (row, candidate).

    A candidate with no votes in an area's units follows all their votes. If they have none, the
    shares are 0.
    """
    votes = np.nan_to_num(votes) * is_recipient[:, None]
    votes = np.where(sum_by_area(votes, areas) > 0, votes, votes.sum(axis=1, keepdims=True))
    sums = sum_by_area(votes, areas)
    return np.divide(votes, sums, out=np.zeros_like(votes), where=sums > 0)


def _to_list(names: Any) -> list[Any]:
    return list(names) if pd.api.types.is_list_like(names) else [names]


def allocate_votes(
    table: Any,
    columns: Hashable | Sequence[Hashable],
    pooled: Any,
    by: Hashable | Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """Share the votes of pooled rows, such as postal votes, among the other rows of their area.

    Each column's pooled votes go to the rows in proportion to their own votes in that column. For
    pools at several levels, call it for each level in turn, from the smallest areas up.

    Parameters
    ----------
    table : DataFrame
        A wide table, with a row for each unit and each pool.
    columns : str or list of str
        The columns of votes, as counts. For a transition, give those of both elections.
    pooled : str, array_like or Series
        The pooled rows: a boolean column's name, a mask, or labels of the index.
    by : str or list of str, optional
        The columns or index levels that name each row's area. By default the table is one area.

    Returns
    -------
    DataFrame
        ``table`` without the pooled rows. Each of ``columns`` keeps its sum, and becomes fractional.
        ``attrs`` records the allocated votes, so that a model of this table reports their share.

    Examples
    --------
    >>> import pandas as pd, sm_ei
    >>> table = pd.DataFrame({"red": [30, 10, 20], "blue": [10, 10, 8]}, ["A", "B", "Postal"])
    >>> sm_ei.allocate_votes(table, ["red", "blue"], pooled=["Postal"])
        red  blue
    A  45.0  14.0
    B  15.0  14.0
    """
    source = Table(table)
    frame = source.to_pandas()
    names = _to_list(columns)
    if isinstance(pooled, str) and pooled in source.names:
        pooled = source.column(pooled).set_axis(source.index)
    is_pooled = build_mask(pooled, source.index, "pooled")
    votes = np.column_stack([as_numbers(source.column(name), name, source.index) for name in names])
    for name, values in zip(names, votes.T, strict=True):
        require_amounts(np.nan_to_num(values, posinf=np.inf), name, source.index)
    areas = np.zeros(len(frame), int)
    if by is not None:
        keys = _to_list(by)
        if unknown := [key for key in keys if key not in (*source.names, *source.index.names)]:
            raise source.build_unknown_column_error(str(unknown[0]))
        areas = frame.groupby(keys, dropna=False).ngroup().to_numpy()

    weights = compute_allocation_weights(votes, ~is_pooled, areas)
    pooled_votes = np.nan_to_num(votes) * is_pooled[:, None]
    is_stranded = (pooled_votes * (sum_by_area(weights, areas) == 0)).any(axis=1)
    if is_stranded.any():
        raise DataError(
            f"The pooled {format_rows(source.index, is_stranded)}, with "
            f"{pooled_votes[is_stranded].sum():,.0f} votes, share by={by!r} with no other row that has "
            "votes. Leave them out of pooled=, and allocate them in a second call with a larger area.",
            code="no_recipients",
        )
    frame[names] = votes + weights * sum_by_area(pooled_votes, areas)
    result = frame[~is_pooled]
    record = dict(result.attrs.get(ALLOCATED, {}))
    amounts = np.column_stack([pooled_votes.sum(axis=0), np.nansum(votes, axis=0)]).tolist()
    for name, (allocated, total) in zip(names, amounts, strict=True):
        record[name] = [record.get(name, [0])[0] + allocated, total]
    result.attrs = {**result.attrs, ALLOCATED: record}
    return result
