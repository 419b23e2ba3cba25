"""Structural zeros: impossible cells, and the conditions that they put on the margins.

A table with given margins exists if and only if no set of groups has more people than its
possible outcomes (Gale 1957). Each such condition belongs to a rectangle of impossible cells.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from sm_ei.data.measures import ROUNDING
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.sides import Side
from sm_ei.ecological.spec import Cells, mask_possible_cells
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array

_MAX_RECTANGLES, _MAX_PASSES = 500, 50
# As shares of a unit's total: floating-point error, and an excess that needs no correction.
_FLOAT_TOLERANCE, _EQUALITY_TOLERANCE = 1e-9, 1e-14


def read_zeros(zeros: Any, groups: list[str], outcomes: list[str]) -> Cells:
    """Read (group, outcome) pairs of names."""
    cells = set()
    for pair in [zeros] if isinstance(zeros, str) or not np.iterable(zeros) else zeros:
        match list(pair) if np.iterable(pair) and not isinstance(pair, str) else pair:
            case [group, outcome] if group in groups and outcome in outcomes:
                cells.add((groups.index(group), outcomes.index(outcome)))
            case _:
                raise DataError(
                    f"zeros= holds {pair!r}. It takes a list of pairs: a group, one of {groups}, "
                    f"and then an outcome, one of {outcomes}."
                )
    indices = tuple(sorted(cells))
    impossible = ~mask_possible_cells(indices, (len(groups), len(outcomes)))
    for names, role, axis in ((groups, "group", 1), (outcomes, "outcome", 0)):
        if (empty := impossible.all(axis=axis)).any():
            raise DataError(
                f"zeros= lists every cell of the {role} {names[empty.argmax()]!r}, so its count cannot "
                "be placed in the table. Remove one of those cells from zeros=.",
                code="zeros_fill_category",
            )
    return indices


@lru_cache(16)
def _list_rectangles(zeros: Cells, shape: tuple[int, int]) -> list[tuple[Array, Array]]:
    """Return the maximal rectangles of impossible cells, as masks of groups and of outcomes."""
    impossible = ~mask_possible_cells(zeros, shape)
    outcome_sets: set[tuple[bool, ...]] = set()
    for row in impossible:
        outcome_sets |= {tuple(row & np.array(outcomes)) for outcomes in outcome_sets}
        outcome_sets.add(tuple(row))
        if len(outcome_sets) > _MAX_RECTANGLES:
            raise DataError(
                f"These zeros= put over {_MAX_RECTANGLES} conditions on each unit's margins, which "
                "is the limit. Pool some groups or outcomes, or list fewer cells."
            )
    masks = [np.array(outcomes) for outcomes in sorted(outcome_sets)]
    return [(np.asarray(impossible[:, outcomes].all(axis=1)), outcomes) for outcomes in masks]


def reconcile_zeros(
    zeros: Cells, rows: Rows, counts: list[Array], sides: list[Side], mismatch: str
) -> tuple[Rows, list[Array]]:
    """Apply ``mismatch`` to the rows whose group and outcome ``counts`` no table with ``zeros`` has."""
    groups, original_outcomes = counts
    tolerance = ROUNDING if any(side.measure != "counts" for side in sides) else 0
    outcomes = _remove_rounding_excess(zeros, groups, original_outcomes, tolerance)
    is_adjusted = np.abs(outcomes - original_outcomes).max(axis=1) > 1e-3
    reason = Notice("rounding", "the margins contradicted zeros= by rounding")
    rows = rows.record_change(is_adjusted, "rescaled", reason)
    for group_mask, closed in _list_rectangles(zeros, (groups.shape[1], outcomes.shape[1])):
        excess = groups @ group_mask - outcomes @ ~closed
        if not (is_excess := excess > _FLOAT_TOLERANCE * groups.sum(axis=1)).any():
            continue
        group_label = " + ".join(np.array(sides[0].names)[group_mask])
        outcome_label = " + ".join(np.array(sides[1].names)[~closed])
        if mismatch != "drop" or is_excess.all():
            raise DataError(
                f"The margins of {rows.name(is_excess)} contradict zeros=. The people of "
                f"{group_label} can only be in {outcome_label}, but outnumber that by up to "
                f'{excess.max():,.6g}. Correct those rows, allow one of the cells, or pass mismatch="drop".',
                code="contradicts_zeros",
            )
        message = f"{group_label} exceeded {outcome_label}, which zeros= does not allow"
        rows = rows.drop_rows(is_excess, Notice("contradicts_zeros", message))
        groups, outcomes = groups[~is_excess], outcomes[~is_excess]
    return rows, [groups, outcomes]


def _remove_rounding_excess(
    zeros: Cells, groups: Array, outcomes: Array, tolerance: float
) -> Array:
    """Adjust the outcomes to remove each contradiction below ``tolerance`` of a unit's total.

    A condition that holds with equality up to floating-point error is made exact. The bounds assume
    that it is, and otherwise no table within them would meet the margins.
    """
    adjusted, total = outcomes.copy(), groups.sum(axis=1)
    shape = groups.shape[1], outcomes.shape[1]
    rectangles = [(rows, closed) for rows, closed in _list_rectangles(zeros, shape) if closed.any()]
    for _ in range(_MAX_PASSES):  # correcting one condition can break another
        before = adjusted.copy()
        for rows, closed in rectangles:
            excess = groups @ rows - adjusted @ ~closed
            is_near = (excess >= -2 * _FLOAT_TOLERANCE * total) & (
                excess <= (tolerance + _FLOAT_TOLERANCE) * total
            )
            is_near &= np.abs(excess) > _EQUALITY_TOLERANCE * total
            for part, change in ((~closed, excess[is_near]), (closed, -excess[is_near])):
                weights = (adjusted[is_near] + _EQUALITY_TOLERANCE**2) * part
                adjusted[is_near] += weights * (change / weights.sum(axis=1))[:, None]
        if (adjusted == before).all():
            break
    return adjusted.clip(0)


def compute_zero_bounds(zeros: Cells, groups: Array, outcomes: Array) -> tuple[Array, Array]:
    """Return the sharp bounds of the count in each (unit, group, outcome)."""
    shape, total = (groups.shape[1], outcomes.shape[1]), groups.sum(axis=1)[:, None, None]
    possible = mask_possible_cells(zeros, shape)

    # A cell can be no more than is left outside a rectangle that shares no line with it.
    upper = np.minimum(groups[:, :, None], outcomes[:, None]) * possible
    for rows, columns in _list_rectangles(zeros, shape):
        by_row = (groups @ rows)[:, None] - groups * rows
        by_column = (outcomes @ columns)[:, None] - outcomes * columns
        np.minimum(upper, total - by_row[:, :, None] - by_column[:, None], out=upper)
    upper[upper < _FLOAT_TOLERANCE * total] = 0

    # It must hold the excess of any rectangle in which it is the only possible cell.
    lower = np.zeros(upper.shape)
    # Two rectangles have no cells: every group and no outcome, and the reverse.
    empty = [(np.full(shape[0], flag), np.full(shape[1], not flag)) for flag in (True, False)]
    for rows, columns in [*_list_rectangles(zeros, shape), *empty]:
        by_row = groups @ (rows[:, None] & ~possible)  # (unit, the cell's outcome)
        by_column = outcomes @ (columns & ~possible).T  # (unit, the cell's group)
        excess = (groups + by_column)[:, :, None] + (outcomes + by_row)[:, None] - total
        np.maximum(lower, excess, out=lower)
    return np.minimum(lower, upper), upper
