"""The tests of whole percentages, spikes and last digits, by region, with one adjustment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.data.labels import encode_values, restore_values
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.screening.forensics import windows
from sm_ei.storage import State

# By test: its tally, and the number of cells that it searches.
TESTS: dict[str, tuple[windows.TallyFunction, int]] = {
    "whole_percentages": (windows.tally_whole_percentages, 1),
    "spikes": (windows.tally_spikes, len(range(windows.BIN_COUNT)[windows.TESTED_BINS])),
    "last_digits": (windows.tally_last_digits, 10),
}
ALL_REGIONS = -1
_KEYS = ["region", "test", "quantity"]
_COLUMNS = [*_KEYS, "cell", "observed", "expected", "statistic", "pvalue"]


@dataclass(frozen=True)
class Patterns:
    """``cells`` holds each test's most significant cell, then any others with a p-value below 1.

    Its ``region`` is an index of ``regions``, or ``ALL_REGIONS``. Its ``cell`` is a bin or a digit.
    Its ``pvalue`` allows for the cells searched, and is NaN if no unit could be tested. Bonferroni's
    ``multiplier`` gives half of alpha to the whole table's tests, and half to the regions'.
    """

    cells: pd.DataFrame
    regions: pd.Index | None

    @property
    def has_several_regions(self) -> bool:
        return self.regions is not None and len(self.regions) > 1

    def select_cells(self, by_region: bool, alpha: float) -> pd.DataFrame:
        """Return the regions' cells or the whole table's, with ``excess`` and the adjusted test."""
        check_alpha(alpha)
        if by_region and self.regions is None:
            raise DataError("by_region=True needs a result with regions=.", code="no_regions")
        cells = self.cells[(self.cells["region"] != ALL_REGIONS) == by_region]
        adjusted = (cells["pvalue"] * cells["multiplier"]).clip(upper=1)
        excess = cells["observed"] - cells["expected"]
        return cells.assign(excess=excess, pvalue_adjusted=adjusted, flagged=adjusted < alpha)

    def select_tests(self, by_region: bool, alpha: float) -> pd.DataFrame:
        return self.select_cells(by_region, alpha).drop_duplicates(_KEYS)

    @property
    def adjusted_pvalues(self) -> Array:
        """Those of the distinct tests that were possible."""
        scopes = [False, True] if self.has_several_regions else [False]
        tests = pd.concat(self.select_tests(scope, 0.05) for scope in scopes)
        return tests["pvalue_adjusted"].dropna().to_numpy(float)

    def count_flags(self, alpha: float) -> int:
        return int((self.adjusted_pvalues < alpha).sum())

    def label_regions(
        self, cells: pd.DataFrame, columns: list[str], by_region: bool
    ) -> pd.DataFrame:
        """Return ``columns`` of ``cells``, after the regions' labels if ``by_region``."""
        if not by_region or self.regions is None:
            return cells[columns]
        return cells.assign(region=self.regions[cells["region"]])[["region", *columns]]

    def tabulate_tests(self, by_region: bool, alpha: float) -> pd.DataFrame:
        """Return the public table of tests."""
        columns = [*_KEYS[1:], "statistic", "excess", "pvalue", "pvalue_adjusted", "flagged"]
        tests = self.label_regions(self.select_tests(by_region, alpha), columns, by_region)
        return tests.set_index(_KEYS if by_region else _KEYS[1:])

    def to_state(self) -> State:
        regions = None if self.regions is None else encode_values(self.regions)
        return {"cells": self.cells.to_dict("list"), "regions": regions}

    @classmethod
    def from_state(cls, state: State) -> Patterns:
        regions = state["regions"]
        return cls(pd.DataFrame(state["cells"]), regions and restore_values(regions))


def find_patterns(
    quantities: Mapping[str, Array], regions: pd.Index | None, tests: Sequence[str]
) -> Patterns:
    """Run ``tests`` on each quantity's whole counts and totals, and in each region if there are any."""
    labels, groups = None, [slice(None)]
    if regions is not None:
        codes, labels = regions.factorize(sort=True)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    rows: list[tuple[object, ...]] = []
    for test in tests:
        tally, cell_count = TESTS[test]
        for name, (count, total) in quantities.items():
            table_sums = windows.tally_units(tally, count[:0], total[:0])
            for region, units in enumerate(groups):
                sums = windows.tally_units(tally, count[units], total[units])
                table_sums += sums
                if regions is not None:
                    rows += [(region, test, name, *row) for row in _test_cells(sums, cell_count)]
            rows += [(ALL_REGIONS, test, name, *row) for row in _test_cells(table_sums, cell_count)]
    cells = pd.DataFrame(rows, columns=_COLUMNS).sort_values("region", kind="stable")
    is_regional = cells["region"] != ALL_REGIONS
    is_test = ~cells.duplicated(_KEYS) & cells["pvalue"].notna()
    # A single region repeats the whole table's tests, so it takes no share of alpha.
    multiplier = is_test.groupby(is_regional).transform("sum") * min(len(groups), 2)
    return Patterns(cells.assign(multiplier=multiplier).reset_index(drop=True), labels)


def _test_cells(sums: Array, cell_count: int) -> Iterator[tuple[float, ...]]:
    """Yield the cell, its observed and expected units, z and p-value, the most significant first."""
    cells = np.flatnonzero(sums[1])
    observed, trials, expected, max_expected = sums[:, cells]
    if not len(cells):
        yield 0, 0, np.nan, np.nan, np.nan
    pvalues = cell_count * windows.compute_tail(observed, trials, max_expected)
    scores = (observed - expected) / np.sqrt(expected * (1 - expected / trials))
    for index in np.lexsort([-scores, pvalues])[: max((pvalues < 1).sum(), 1)]:
        pvalue = min(pvalues[index], 1)
        yield cells[index], int(observed[index]), expected[index], scores[index], pvalue
