"""The two sides of an ecological table, its groups and its outcomes, and their totals."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sm_ei.data import formulas
from sm_ei.data.columns import count_decimals
from sm_ei.data.containers import list_columns
from sm_ei.data.measures import FULL_SCALE, ROUNDING, to_counts
from sm_ei.data.rows import Rows
from sm_ei.ecological.spec import REST
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array

# The indices of the sides in any pair, and their names in messages.
GROUPS, OUTCOMES = 0, 1
ROLES = "group", "outcome"
# Relative differences this small are floating-point error, even in single precision.
_FLOAT_TOLERANCE = 3e-7
# A unit's columns may fall this many people short of its total without creating a rest.
_MAX_IGNORED_SHORTFALL = 5


@dataclass(frozen=True)
class Side:
    """How some columns are read. ``has_rest`` says that they leave part of the total.

    ``added`` names a last category, of the people who are only on the other side's roll.
    """

    codes: list[str]
    measure: str
    has_rest: bool = True
    added: str | None = None

    @property
    def columns(self) -> list[str]:
        return [formulas.unquote(code) for code in self.codes]

    @property
    def names(self) -> list[str]:
        return (
            self.columns + ([REST] if self.has_rest else []) + ([self.added] if self.added else [])
        )


@dataclass(frozen=True)
class SideValues:
    """A side's ``values`` by (row, column), compared with each row's ``total``."""

    side: Side
    values: Array
    total: Array

    def select(self, mask: Array) -> SideValues:
        return SideValues(self.side, self.values[mask], self.total[mask])

    @cached_property
    def counts(self) -> Array:
        return to_counts(self.values, self.side.measure, self.total)

    @property
    def shares(self) -> Array:
        return self.counts / self.total[:, None]

    @cached_property
    def sums(self) -> Array:
        return self.counts.sum(axis=1)

    @cached_property
    def excess(self) -> Array:
        """Each row's sum over its total, minus 1."""
        return self.sums / self.total - 1

    @cached_property
    def tolerance(self) -> Array:
        """The largest absolute ``excess`` that rounding of the values could explain."""
        column_count, measure = self.values.shape[1], self.side.measure
        if column_count == 1 and measure != "counts":
            return np.array(ROUNDING + _FLOAT_TOLERANCE)
        decimals = count_decimals(self.values[:2000], 4, rtol=1e-6, atol=1e-6)
        rounding = column_count * 10.0**-decimals / 2 if decimals < 4 else 0
        if measure != "counts":
            limits = ROUNDING, 0.005 * column_count
        else:
            limits = (ROUNDING, 0.02) if decimals else (0, ROUNDING)
        return np.clip(rounding / FULL_SCALE.get(measure, self.total), *limits) + _FLOAT_TOLERANCE

    @cached_property
    def is_excess(self) -> Array:
        """Whether each row exceeds its total by more than rounding."""
        return self.excess > self.tolerance

    def needs_rest(self) -> bool:
        """Whether the columns leave enough of the total to form a category."""
        if self.values.shape[1] == 1:
            return True
        excess, has_counts = self.excess, self.side.measure == "counts"
        # Columns that miss in both directions, with a median near 0, are meant to be exhaustive.
        if self.is_excess.sum() > 0.2 * len(excess) and abs(np.median(excess)) < 0.02:
            return False
        # A negligible shortfall must not change the table's shape.
        shortfall, population = -np.minimum(excess, 0) * self.total, self.total.sum()
        limit = population / 1000
        if has_counts:
            limit = max(limit, min(_MAX_IGNORED_SHORTFALL, population / 100))
        is_small = shortfall.max() < _MAX_IGNORED_SHORTFALL + 0.01 and shortfall.sum() <= limit
        if is_small and excess.min() > -1:
            return False
        if (excess < -self.tolerance).any():
            return True
        # Integer counts that fall short but never exceed the total were not rounded.
        is_integral = has_counts and (self.values == np.rint(self.values)).all()
        is_rounded_up = (excess > _FLOAT_TOLERANCE) & ~self.is_excess
        return bool(is_integral and (excess < -_FLOAT_TOLERANCE).any() and not is_rounded_up.any())

    def complete_counts(self, rows: Rows, has_rest: bool) -> tuple[Array, Rows]:
        """Return counts that sum to each total, with any rest, and ``rows`` with rescaling recorded."""
        total, column_count = self.total, self.values.shape[1]
        counts = np.zeros((len(total), column_count + has_rest))
        counts[:, :column_count] = self.counts
        is_full = (self.excess > -_FLOAT_TOLERANCE) | (not has_rest)
        if has_rest:
            counts[:, -1] = np.where(is_full, 0, total - self.sums)
        if (is_rescaled := is_full & (self.sums != total)).any():
            rows = self._record_rescaling(rows, is_rescaled)
            counts[is_rescaled] /= self.sums[is_rescaled, None]
            counts[is_rescaled] *= total[is_rescaled, None]
        return counts, rows

    def _record_rescaling(self, rows: Rows, is_rescaled: Array) -> Rows:
        excess, columns = self.excess, self.side.columns
        if (is_empty := is_rescaled & (excess == -1)).any():
            raise DataError(
                f"{columns} are all 0 in {rows.name(is_empty)}, though the total is not. Correct "
                "those rows or leave them out."
            )
        label = " + ".join(columns)
        is_rounded = (np.abs(excess) > _FLOAT_TOLERANCE) & (np.abs(excess) <= self.tolerance)
        reason = Notice("rounding", f"{label} missed the total by rounding")
        rows = rows.record_change(is_rescaled & is_rounded, "rescaled", reason)
        for code, verb, error in (
            ("exceeds_total", "exceeded", excess),
            ("below_total", "fell short of", -excess),
        ):
            reason = Notice(code, f"{label} {verb} the total, by up to {error.max():.1%}")
            rows = rows.record_change(is_rescaled & (error > self.tolerance), "rescaled", reason)
        return rows


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def split_totals(total: Any, rolls: str | None) -> list[Any] | None:
    """Return the groups' and the outcomes' ``total=``, or None if they share one.

    A None in the pair stands for the sum of that side's columns.
    """
    if total is None:
        return [None, None] if rolls else None
    if not isinstance(total, str) and len(columns := list_columns(total) or []) == 2:
        total = [column for _, column in columns]
    # Two numbers alone are the totals of two units.
    if is_pair(total) and (rolls or not all(isinstance(size, Real) for size in total)):
        return list(total)
    if rolls:
        raise DataError(
            "rolls= needs a total for each side, as in total=('registered_1', 'registered_2'); or "
            "no total=, if each side's columns count everyone on its roll."
        )
    return None
