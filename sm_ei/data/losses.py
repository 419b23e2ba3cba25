"""The people and votes in dropped rows, and the limit on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from sm_ei.data import formulas
from sm_ei.data.labels import format_rows
from sm_ei.data.measures import to_counts
from sm_ei.data.rows import Rows, is_strict
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array

# The limit on the dropped share of any group or outcome, unless missing="drop".
MAX_DROPPED_SHARE = 0.02
# A missing count is estimated from this quantile of its rate in the used rows. The mean rate would
# understate a group whose values are missing where it is concentrated.
_RATE_QUANTILE = 0.95
# The user asked for these drops with mismatch="drop", so the limit does not apply to them.
_MISMATCH_CODES = ("exceeds_total", "marks_exceed_ballots", "contradicts_zeros")


@dataclass(frozen=True)
class CountedSide:
    """One side of a formula. ``measure`` is None without a total.

    ``rest_label`` names what the columns leave of the total, if that is a category. ``sizes`` is the
    side's own total by row of the user's table, if it is not that of the rows. ``sum_label``
    names the sum of the columns, if it is to be reported.
    """

    codes: Sequence[str]
    measure: str | None
    rest_label: str | None = None
    sizes: Array | None = None
    sum_label: str | None = None


# A regression has no groups, so its total is counted as the rest of a side with no columns.
TOTAL_SIDE = CountedSide([], "counts", "the total")


@dataclass(frozen=True)
class _Loss:
    """The count of one category that each change to the rows drops, and in the whole table."""

    label: str
    counts: Array
    is_estimated: Array
    table_count: float

    def format_count(self, selected: Array | int) -> str:
        count = self.counts[selected].sum()
        share = count / self.table_count
        if self.is_estimated[selected].any():
            return f"an unknown count of {self.label} (possibly {share:.1%})"
        return f"{count:{',.0f' if count >= 1 else '.2g'}} of {self.label} ({share:.1%})"


def weigh_dropped_rows(rows: Rows, sides: Sequence[CountedSide], missing: str | None) -> Rows:
    """Add to each reason for dropping rows the counts that they hold, and enforce ``missing``."""
    if not any(change.action == "dropped" for change in rows.changes):
        return rows
    losses = [loss for side in sides for loss in _count_losses(side, rows)]
    is_limited = np.array([change.reason.code not in _MISMATCH_CODES for change in rows.changes])
    is_limited &= np.any([loss.counts > 0 for loss in losses], axis=0)
    max_share = max((loss.counts @ is_limited / loss.table_count for loss in losses), default=0)
    limit = 0 if is_strict(missing) else MAX_DROPPED_SHARE
    if missing != "drop" and max_share > limit:
        reasons = "; ".join(
            f"{change.reason} in {format_rows(rows.table_index, change.positions)}"
            for change in compress(rows.changes, is_limited)
        )
        raise DataError(
            f"Some rows cannot be used: {reasons}. They hold {_format_losses(losses, is_limited)}. "
            f"With missing={missing!r}, the limit is {limit:.0%} of any group or outcome. Fill missing "
            "values, with 0 if they mean none. Share votes that have no unit of their own, such as "
            "postal votes, among the units with allocate_votes, or sum the table to areas that include "
            'them with groupby(...).sum(). To fit the other rows alone, pass missing="drop".',
            code="loss_limit",
        )
    changes = list(rows.changes)
    for index, change in enumerate(changes):
        if description := _format_losses(losses, index):
            message = f"{change.reason}, and such rows hold {description}"
            counts = {loss.label: float(loss.counts[index]) for loss in losses}
            reason = Notice(change.reason.code, message, change.reason.fields | {"counts": counts})
            changes[index] = replace(change, reason=reason)
    return replace(rows, changes=tuple(changes), dropped_share=max_share)


def _format_losses(losses: list[_Loss], selected: Array | int) -> str:
    return ", ".join(loss.format_count(selected) for loss in losses if loss.counts[selected].any())


def _count_losses(side: CountedSide, rows: Rows) -> list[_Loss]:
    used_sizes = _get_sizes(side, rows)
    used_counts = _convert_values(side, rows.read_valid_amounts(side.codes), used_sizes)
    dropped_counts = np.zeros((used_counts.shape[1], len(rows.changes)))
    is_estimated = np.zeros(dropped_counts.shape, bool)
    unit_rates = used_counts / used_sizes[:, None]
    rates = np.quantile(unit_rates, _RATE_QUANTILE, 0, weights=used_sizes, method="inverted_cdf")
    mean_counts = used_counts.mean(axis=0)[: len(side.codes)]
    for index, change in enumerate(rows.changes):
        if change.action == "dropped":
            dropped_counts[:, index], is_estimated[:, index] = _sum_counts(
                side, rows.select_dropped(change), rates, mean_counts, used_sizes.mean()
            )
    table_counts = used_counts.sum(axis=0) + dropped_counts.sum(axis=1)
    labels = [repr(formulas.unquote(code)) for code in side.codes]
    labels += [side.rest_label] if side.rest_label else []
    selections = [(label, [index]) for index, label in enumerate(labels)]
    if side.sum_label and len(side.codes) > 1:
        selections.insert(0, (side.sum_label, list(range(len(side.codes)))))
    return [
        _Loss(label, dropped_counts[indices].sum(axis=0), is_estimated[indices].any(axis=0), count)
        for label, indices in selections
        if (count := table_counts[indices].sum()) > 0
    ]


def _sum_counts(
    side: CountedSide, dropped: Rows, rates: Array, mean_counts: Array, mean_size: float
) -> tuple[Array, Array]:
    """Return each category's count in the ``dropped`` rows, and whether any of it is estimated."""
    values, sizes = dropped.read_valid_amounts(side.codes), _get_sizes(side, dropped)
    has_size = np.isfinite(sizes) & (sizes >= 0)
    # A missing total is estimated from the row's counts, or as the mean. A blank row holds no one.
    relative_sizes = np.isfinite(values).any(axis=1).astype(float)
    if side.measure == "counts":
        observed, expected = np.nansum(values, axis=1), np.isfinite(values) @ mean_counts
        np.divide(observed, expected, relative_sizes, where=expected > 0)
    sizes = np.where(has_size, sizes, relative_sizes * mean_size)
    counts = _convert_values(side, values, sizes)
    is_missing = np.isnan(counts)
    estimates = sizes[:, None] * rates
    if side.measure:
        if len(side.codes) > 1 and not side.rest_label:
            # The columns add up to the total, so a lone missing value is all of the remainder.
            estimates[has_size & (is_missing.sum(axis=1) == 1)] = np.inf
        remainder = np.where(has_size, sizes - np.nansum(counts, axis=1), np.inf)
        estimates = np.minimum(estimates, remainder.clip(0)[:, None])
    counts = np.where(is_missing, estimates, counts)
    needs_size = np.arange(counts.shape[1]) >= (len(side.codes) if side.measure == "counts" else 0)
    is_estimated = is_missing | np.outer(~has_size, needs_size)
    return counts.sum(axis=0), (is_estimated & (counts > 0)).any(axis=0)


def _get_sizes(side: CountedSide, rows: Rows) -> Array:
    return rows.sizes if side.sizes is None else side.sizes[rows.positions]


def _convert_values(side: CountedSide, values: Array, sizes: Array) -> Array:
    """Return counts, with a last column for the rest if the side has one."""
    counts = to_counts(values, side.measure or "counts", sizes)
    if not side.rest_label:
        return counts
    return np.column_stack([counts, np.maximum(sizes - counts.sum(axis=1), 0)])
