"""The outlier tests of one or several outcomes, as tables and a ranking."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.arguments import check_alpha
from sm_ei.numerics import Array
from sm_ei.regression.outliers.checks import check_coverage
from sm_ei.regression.outliers.errors import MIN_DF
from sm_ei.regression.outliers.table import (
    UnitTests,
    add_adjusted_pvalues,
    compute_critical_level,
    resolve_method,
)

# An error of the detectable size is flagged with probability _POWER. _MARGIN allows for the error
# widening the limits itself; the screening benchmark measures the resulting power.
_POWER, _MARGIN = 0.8, 1.25
# The number of units listed in a summary table, flagged or not, and the maximum named in a sentence.
_LEADING_COUNT, MAX_NAMED = 10, 5
# A total is unusual if its p-value is below this. The screening benchmark compares other levels.
_UNUSUAL = 0.05


@dataclass(frozen=True)
class Totals:
    """Each unit's leave-one-out predicted total, and its p-value. Saved files store these fields."""

    predicted: Array
    pvalue: Array

    @property
    def unusual(self) -> Array:
        return self.pvalue < _UNUSUAL


@dataclass(frozen=True)
class Ranking:
    """A screening's rows at one alpha and method. It is cached, so callers must not modify it.

    ``table`` is in the order of outcome and unit, and ``rows`` holds the same rows by p-value,
    untested last. The arrays align with ``rows``: ``unit_indices`` identifies units, whose labels
    may repeat; ``is_leading`` marks the first row of each top unit; and ``is_near_miss`` marks the
    first few of those that are unflagged but would be flagged under normal errors.
    """

    table: pd.DataFrame
    rows: pd.DataFrame
    unit_indices: Array
    is_leading: Array
    is_near_miss: Array

    @classmethod
    def from_table(cls, table: pd.DataFrame, unit_count: int, alpha: float) -> Ranking:
        order = np.lexsort([-table["student_resid"].abs(), table["pvalue"]])
        rows, unit_indices = table.iloc[order], order % unit_count
        is_first = ~pd.Index(unit_indices).duplicated()
        is_leading = is_first & (is_first.cumsum() <= _LEADING_COUNT)
        threshold = -special.ndtri(alpha / 2 / max(rows["pvalue"].count(), 1))
        is_extreme = (rows["student_resid"].abs() > threshold) & (rows["pvalue"] < alpha)
        is_near_miss = (is_extreme & ~rows["outlier"]).to_numpy() & is_leading
        is_near_miss &= is_near_miss.cumsum() <= MAX_NAMED
        return cls(table, rows, unit_indices, is_leading, is_near_miss)

    @property
    def is_named(self) -> Array:
        """The unflagged rows that summaries and plots name: the near misses, or else the first."""
        is_named = self.is_near_miss.copy()
        is_named[0] |= not self.rows["outlier"].iloc[0] and pd.notna(self.rows["pvalue"].iloc[0])
        return is_named


@dataclass(frozen=True)
class Screening:
    """The tests behind ``outlier_test``, the plots and the report, for a regression or a screen.

    ``method`` is the default multiplicity adjustment. Only a screen sets ``regions`` and the later
    fields. ``swaps`` maps (unit, outcome) indices to the label that the count looks swapped with.
    ``empty_units`` are the labels of the units with a total of 0, if totals were expected.
    """

    outcomes: dict[str, UnitTests]
    labels: pd.Index
    method: str
    notes: Sequence[str] = ()
    regions: pd.Index | None = None
    swaps: Mapping[tuple[int, int], Hashable] = field(default_factory=dict)
    min_df: float = MIN_DF
    totals: Totals | None = None
    empty_units: Sequence[Hashable] = ()
    _ranking_cache: dict[tuple[float, str], Ranking] = field(default_factory=dict, init=False)

    @property
    def total(self) -> Array | None:
        return next(iter(self.outcomes.values())).total

    @cached_property
    def checks(self) -> pd.DataFrame:
        tables = {name: check_coverage(tests) for name, tests in self.outcomes.items()}
        return pd.concat(tables, names=["outcome"])

    def with_labels(self, rename: Callable[[Hashable], Hashable]) -> Screening:
        """Return a copy with display labels. Outcomes keep their names if two would collide."""
        outcomes = {str(rename(outcome)): tests for outcome, tests in self.outcomes.items()}
        labels = pd.Index([*map(rename, self.labels)], name=self.labels.name, tupleize_cols=False)
        swaps = {indices: rename(label) for indices, label in self.swaps.items()}
        if len(outcomes) < len(self.outcomes):
            outcomes = self.outcomes
        empty_units = [*map(rename, self.empty_units)]
        return replace(self, outcomes=outcomes, labels=labels, swaps=swaps, empty_units=empty_units)

    def tabulate_tests(self, alpha: float, method: str) -> pd.DataFrame:
        """Return the columns common to every ``outlier_test``, by outcome and unit, unlabelled."""
        tables = [pd.DataFrame(tests.build_columns(alpha)) for tests in self.outcomes.values()]
        return add_adjusted_pvalues(pd.concat(tables, ignore_index=True), alpha, method)

    def rank_rows(self, alpha: float, method: str | None = None) -> Ranking:
        """Return the full table and its ranking. Only the latest is cached, to bound memory."""
        check_alpha(alpha)
        key = alpha, resolve_method(self.method if method is None else method)
        if key not in self._ranking_cache:
            self._ranking_cache.clear()
            table = self._build_table(*key)
            self._ranking_cache[key] = Ranking.from_table(table, len(self.labels), alpha)
        return self._ranking_cache[key]

    def _stack_limits(self, level: float) -> Array:
        return np.hstack([tests.compute_limits(level) for tests in self.outcomes.values()])

    def _build_table(self, alpha: float, method: str) -> pd.DataFrame:
        """Add the limits for a flag, the detectable error and a screen's columns to the tests."""
        unit_count = len(self.labels)
        unit_indices = np.tile(np.arange(unit_count), len(self.outcomes))
        table = self.tabulate_tests(alpha, method)
        lower, upper = self._stack_limits(compute_critical_level(table, alpha, method))
        power_lower, power_upper = self._stack_limits(2 * (1 - _POWER))
        detectable = _MARGIN * np.maximum(upper - power_lower, power_upper - lower)
        table = table.assign(flag_lower=lower, flag_upper=upper, detectable=detectable)
        if self.total is not None:
            table.insert(0, "total", total := self.total[unit_indices])
            table["detectable"] = np.minimum(detectable, np.maximum(upper, total))
            for name in ("excess", "detectable"):
                position = list(table).index(name) + 1
                table.insert(position, f"{name}_points", 100 * table[name] / total)
        if self.regions is not None:
            table.insert(0, "region", self.regions[unit_indices])
        swaps = np.full(len(table), "", object)
        for (unit, outcome), label in self.swaps.items():
            swaps[outcome * unit_count + unit] = label
        table["swapped_with"] = pd.Series(swaps, dtype=object)
        table["outcome"] = np.repeat(list(self.outcomes), unit_count)
        if self.totals:
            table["total_predicted"] = self.totals.predicted[unit_indices]
            table["total_unusual"] = self.totals.unusual[unit_indices]
        return table.set_axis(self.labels[unit_indices])
