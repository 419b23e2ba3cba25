"""A screen's table-level statistics, which ``remove_data`` retains."""

from dataclasses import dataclass

from sm_ei.arguments import check_alpha
from sm_ei.base.summary import Table
from sm_ei.numerics import Array


@dataclass(frozen=True)
class ScreenAggregates:
    """``adjusted_pvalues`` are sorted, and ``checks`` holds the columns of ``diagnostics()``.

    ``detectable`` is at an alpha of 0.05. ``pattern_pvalues`` are the adjusted p-values of the pattern
    tests that were possible.
    """

    formula: str
    unit_count: int
    region_count: int | None
    smoothed: dict[str, list[str]]
    tail_df: list[float]
    adjusted_pvalues: Array
    checks: dict[str, list[str | float]]
    detectable: dict[str, str]
    pattern_pvalues: Array
    notes: list[str]

    def build_facts_table(self, alpha: float) -> Table:
        check_alpha(alpha)
        passed = self.checks["passed"]
        level = "" if alpha == 0.05 else " (at alpha 0.05)"
        is_single, facts = len(self.smoothed) == 1, {}
        for name, size in self.detectable.items():
            facts["Could miss errors under" if is_single else f"Could miss, for {name}"] = (
                size + level
            )
        pattern_count = f"{(self.pattern_pvalues < alpha).sum():,}"
        facts |= {
            "Patterns flagged": pattern_count if len(self.pattern_pvalues) else "not tested",
            "Counts flagged": f"{(self.adjusted_pvalues < alpha).sum():,}",
            "No. units": f"{self.unit_count:,}",
            "Regions": "none" if self.region_count is None else f"{self.region_count:,}",
            "Checks passed": f"{passed.count(True)} of {len(passed)}",
        }
        return Table.from_facts(f"Screen: {self.formula}", facts)
