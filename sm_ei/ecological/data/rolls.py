"""Two elections with different rolls: a total for each side, and their conversion to a common one."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from sm_ei.data.frames import read_total
from sm_ei.data.rows import Rows, require_amounts
from sm_ei.data.table import Table
from sm_ei.ecological.data.sides import GROUPS, OUTCOMES, ROLES, Side
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

ENTERED, LEFT = "entered", "left"
TWO_ROLLS = "For two elections, give each side its own total: total=(first, second)."
NO_ROLLS = (
    f"{TWO_ROLLS} If each side's columns count everyone on its roll, rolls='scale' sums them."
)
# Scaling assigns the votes of those on only one roll to the groups, so it biases the rates by up to
# their share of the people. Above this share, a transition's default is rolls="explicit".
_MAX_SCALED_SHARE = 0.25
# A unit's rolls suggest new boundaries if they differ by more than both this ratio and this count.
_MAX_ROLL_RATIO, _MAX_ROLL_DIFFERENCE = 2, 100
_BOUNDARY_ADVICE = (
    "If units were merged or split between the elections, sum them to common units first."
)


@dataclass(frozen=True)
class Rolls:
    """The groups' totals and the outcomes', as ``sizes`` by (side, row of the user's table)."""

    is_explicit: bool
    sizes: Array
    totals: list[Any]  # from ``split_totals``

    @classmethod
    def read(
        cls, is_explicit: bool, totals: list[Any], codes: list[list[str]], table: Table, rows: Rows
    ) -> Rolls:
        """``rows`` were read with the outcomes' total. ``codes`` are each side's columns."""
        sizes = [
            _sum_columns(side_codes, rows) if total is None else read_total(table, total)
            for total, side_codes in zip(totals, codes, strict=True)
        ]
        return cls(is_explicit, np.array(sizes), totals)

    @property
    def method(self) -> Literal["scale", "explicit"]:
        return "explicit" if self.is_explicit else "scale"

    @property
    def default_totals(self) -> list[Any] | None:
        """The ``total=`` of a new table; None if either was an array."""
        if not all(isinstance(total, str | Real | None) for total in self.totals):
            return None
        return [float(total) if isinstance(total, Real) else total for total in self.totals]

    def _format_total(self, index: int) -> str:
        total = self.totals[index]
        return repr(total) if isinstance(total, str) else f"the {ROLES[index]}s' total"

    def with_side_total(self, rows: Rows, index: int) -> Rows:
        name = self.totals[index] if isinstance(self.totals[index], str) else None
        return replace(rows, total=self.sizes[index, rows.positions], total_name=name)

    def drop_incomplete_rows(self, rows: Rows, missing: str | None) -> Rows:
        """Drop the units whose first or second roll is missing or 0: they show no transition."""
        total = self.totals[GROUPS]
        name = total if isinstance(total, str) else self._format_total(GROUPS)
        rows = rows.drop_missing(np.isnan(self.sizes[GROUPS, rows.positions]), name, missing)
        require_amounts(self.sizes[GROUPS, rows.positions], name, rows.labels)
        for index in (GROUPS, OUTCOMES):
            reason = Notice("zero_roll", f"{self._format_total(index)} is 0")
            rows = rows.drop_rows(self.sizes[index, rows.positions] == 0, reason)
        return self.with_side_total(rows, OUTCOMES)

    def choose_default(self, rows: Rows) -> Rolls:
        """Switch to explicit categories if the rolls differ too much for scaling."""
        if (share := self._compute_changed_share(rows)) <= _MAX_SCALED_SHARE:
            return self
        message = (
            f"The two totals differ by {share:.0%} of {self._format_total(OUTCOMES)}, which is too much "
            f"to scale, so the differences form the categories {ENTERED!r} and {LEFT!r}. Check total=, "
            "and pass rolls='explicit' or rolls='scale'."
        )
        warn(Notice("rolls_differ", message))
        return replace(self, is_explicit=True)

    def _compute_changed_share(self, rows: Rows) -> float:
        return self._count_net_changes(rows).sum() / self.sizes[OUTCOMES, rows.positions].sum()

    def add_categories(self, sides: list[Side], rows: Rows) -> list[Side]:
        """For ``rolls="explicit"``, add the group ``entered`` and the outcome ``left`` unless empty."""
        if not self.is_explicit:
            return sides
        if conflicts := {ENTERED, LEFT} & {*sides[GROUPS].columns, *sides[OUTCOMES].columns}:
            raise DataError(
                f"The column {min(conflicts)!r} has the name of a category that rolls='explicit' adds. "
                "Rename it."
            )
        changes = self._count_net_changes(rows)
        return [
            replace(side, added=name if change.any() else None)
            for side, name, change in zip(sides, (ENTERED, LEFT), changes, strict=True)
        ]

    def _count_net_changes(self, rows: Rows) -> Array:
        """Return the minimum numbers who entered and who left the roll, by (side, unit)."""
        sizes = self.sizes[:, rows.positions]
        is_unchanged = np.isclose(sizes[GROUPS], sizes[OUTCOMES], rtol=1e-9, atol=0)
        return np.where(is_unchanged, 0, sizes.max(axis=0) - sizes)

    def is_scaled(self, rows: Rows) -> bool:
        """Whether the groups' counts are scaled in any unit."""
        return not self.is_explicit and bool(self._count_net_changes(rows).any())

    def to_common_total(
        self, side: Side, index: int, counts: Array, rows: Rows
    ) -> tuple[Array, Rows]:
        """Convert one side's counts to the common total: the outcomes', or if explicit the larger."""
        sizes, rows = self.sizes[:, rows.positions], self.with_side_total(rows, OUTCOMES)
        if self.is_explicit:
            rows = replace(rows, total=sizes.max(axis=0))
        if side.added:
            return np.column_stack([counts, self._count_net_changes(rows)[index]]), rows
        return counts * (rows.sizes / sizes[index])[:, None], rows

    def record_differences(self, rows: Rows) -> Rows:
        """Record how each unit's rolls were reconciled, and warn of implausible differences."""
        self._warn_of_dropped_units(rows)
        self._warn_of_large_differences(rows)
        entered, left = self._count_net_changes(rows)
        first, second = self._format_total(GROUPS), self._format_total(OUTCOMES)
        if not self.is_explicit:
            before, after = self.sizes[:, rows.positions]
            message = (
                f"{first} differs from {second}, by up to {np.abs(after / before - 1).max():.1%}, so "
                f"the groups were scaled, as if the {entered.sum():,.0f} people who entered a roll "
                f"and the {left.sum():,.0f} who left one were like the others"
            )
            return rows.record_change(
                entered + left > 0, "rescaled", Notice("rolls_differ", message)
            )
        for change, comparison, category in (
            (entered, f"{second} exceeds {first}", f"group {ENTERED!r}"),
            (left, f"{first} exceeds {second}", f"outcome {LEFT!r}"),
        ):
            message = f"{comparison}, by {change.sum():,.0f} people in all, who form the {category}"
            rows = rows.record_change(change > 0, "extended", Notice("rolls_differ", message))
        return rows

    def _warn_of_dropped_units(self, rows: Rows) -> None:
        positions = [change.positions for change in rows.changes if change.action == "dropped"]
        sizes = np.nan_to_num(self.sizes[:, np.concatenate([np.empty(0, int), *positions])])
        sizes = sizes[:, (sizes > 0).sum(axis=0) == 1]
        if sizes.size:
            message = (
                f"Rows with people on only one roll were dropped: {sizes.shape[1]:,}, with "
                f"{sizes.sum():,.0f} people. They are listed in the audit. {_BOUNDARY_ADVICE}"
            )
            warn(Notice("unit_on_one_roll", message))

    def _warn_of_large_differences(self, rows: Rows) -> None:
        share = self._compute_changed_share(rows)
        smaller, larger = np.sort(self.sizes[:, rows.positions], axis=0)
        is_large = (larger > _MAX_ROLL_RATIO * smaller) & (larger - smaller > _MAX_ROLL_DIFFERENCE)
        if not self.is_explicit and share > _MAX_SCALED_SHARE:
            message = (
                f"The two totals differ by {share:.0%} of {self._format_total(OUTCOMES)}. Scaling assumes "
                "that the people in only one of them vote like the others. Check total=, or pass "
                "rolls='explicit'."
            )
            warn(Notice("rolls_differ", message))
        elif is_large.any():
            message = (
                f"One roll is over twice the other in {rows.name(is_large)}, a difference of "
                f"{(larger - smaller)[is_large].sum():,.0f} people. {_BOUNDARY_ADVICE}"
            )
            warn(Notice("roll_doubled", message))


def _sum_columns(codes: list[str], rows: Rows) -> Array:
    """Return the sum of a side's columns for each row of the user's table."""
    values = rows.read_amounts(codes)
    sums = values.sum(axis=1)
    has_fractions = (values % 1).any() and sums.max() <= 110
    if sums.any() and (has_fractions or (np.abs(sums[sums > 0] - 100) <= len(codes) / 2).all()):
        raise DataError(
            f"{' + '.join(codes)} look like shares or percentages, so their sum is not the size of "
            "a roll. Give that side's total in total=.",
            code="roll_from_shares",
        )
    sums = rows.expand(sums)
    for dropped in rows.list_dropped():  # for ``_warn_of_dropped_units``
        sums[dropped.positions] = np.nansum(dropped.read_valid_amounts(codes), axis=1)
    return sums
