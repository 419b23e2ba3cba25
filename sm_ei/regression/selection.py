"""Term selection: its record, the terms that may be dropped, and backward elimination."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.arguments import check_alpha
from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.regression.subsets import Term

# Takes column indices; returns their coefficients, covariance and residual df (inf for χ² tests).
Refit = Callable[[list[int]], tuple[Array, Array, float]]


@dataclass(frozen=True)
class Selection:
    """The selected terms, and the search's table: ``index`` holds its index's name and labels."""

    terms: list[str]
    method: str
    index: list[Any]
    table: dict[str, list[Any]]

    @classmethod
    def from_search(cls, terms: list[str], table: pd.DataFrame, method: str) -> Selection:
        index = [table.index.name, table.index.tolist()]
        return cls(format_term_labels(terms), method, index, table.to_dict("list"))


def find_free_terms(design: Design, keep: str | Sequence[str] | None) -> dict[str, Term]:
    """Return the terms that may be dropped: all but the intercept, ``keep`` and its main effects."""
    by_label = {"".join(formulas.unquote(name).split()): name for name in design.terms}
    forced = set()
    for name in [keep] if isinstance(keep, str) else keep or []:
        if (label := "".join(formulas.unquote(name).split())) not in by_label:
            raise DataError(
                f"keep= names {name!r}, which is not among the terms {list(design.terms)}.",
                code="unknown_term",
            )
        forced.add(by_label[label])
    if design.constant is not None:
        for name, (start, stop) in design.terms.items():
            if design.constant[start:stop].any():
                forced.add(name)
    factors = {name: set(formulas.split(name, ":")) for name in design.terms}
    free = [name for name in factors if not any(factors[name] <= factors[term] for term in forced)]
    terms = {}
    for index, name in enumerate(free):
        needed_by = sum(1 << j for j, other in enumerate(free) if factors[name] < factors[other])
        terms[name] = Term(range(*design.terms[name]), 1 << index, needed_by)
    return terms


def list_subset_terms(design: Design, free: dict[str, Term], bits: int) -> list[str]:
    """Return the forced terms and the ``free`` ones in the mask ``bits``, in the design's order."""
    return [name for name in design.terms if name not in free or free[name].bit & bits]


def format_term_labels(terms: Iterable[str]) -> list[str]:
    """Return the terms' display names, without the intercept."""
    return [formulas.unquote(name) for name in terms if name != "Intercept"]


def eliminate_backward(
    design: Design, free: dict[str, Term], refit: Refit, alpha: float
) -> tuple[list[str], pd.DataFrame]:
    """Drop the least significant term until all are significant. Return the terms and the steps."""
    check_alpha(alpha)
    bits, steps = sum(term.bit for term in free.values()), []
    while len(terms := list_subset_terms(design, free, bits)) > 1:
        columns = [column for name in terms for column in range(*design.terms[name])]
        estimates = refit(columns)
        tests = {
            name: _test_coefficients(np.searchsorted(columns, term.columns), *estimates)
            for name, term in free.items()
            if term.bit & bits and not term.needed_by & bits
        }
        dropped = max(tests, key=lambda name: tests[name], default=None)
        if dropped is None or tests[dropped][0] <= alpha:
            break
        bits &= ~free[dropped].bit
        pvalue, statistic, column_count = tests[dropped]
        steps.append((formulas.unquote(dropped), statistic, column_count, pvalue))
    index = pd.RangeIndex(1, len(steps) + 1, name="step")
    return terms, pd.DataFrame(steps, index, ["dropped", "F", "df", "pvalue"])


def _test_coefficients(
    indices: Array, params: Array, covariance: Array, df: float
) -> tuple[float, float, int]:
    """Return the p-value, F and numerator df of the Wald test that ``params[indices]`` are 0."""
    tested, count = params[indices], len(indices)
    wald = tested @ np.linalg.solve(covariance[np.ix_(indices, indices)], tested)
    pvalue = special.fdtrc(count, df, wald / count) if df < np.inf else special.chdtrc(count, wald)
    return pvalue, wald / count, count
