"""A regression problem: a formula and a table, validated and turned into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sm_ei.arguments import MODEL_KEYWORDS, drop_ignorable_keywords
from sm_ei.base.model import Description, group_names_by_term, require_rows
from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.data.errors import build_mismatch_error
from sm_ei.data.frames import TableReader, build_table, read_new_rows
from sm_ei.data.losses import TOTAL_SIDE, CountedSide
from sm_ei.data.measures import ROUNDING, to_counts
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.storage import State


@dataclass(frozen=True)
class Problem:
    """The response, as counts where there is a total, and the design."""

    code: str
    measure: str | None
    response: Array
    design: Design

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @property
    def name(self) -> str:
        return formulas.unquote(self.code)

    def describe(self, extra_params: Sequence[str]) -> Description:
        formula, names = f"{self.code} ~ {self.design.formula}", [*self.design.names, *extra_params]
        if len(set(names)) < len(names):
            raise DataError(
                f"Two parameters would have the same name among {names}. Rename the column."
            )
        notices = self.rows.list_notices()
        if self.measure:
            message = f"Read {self.name} as {self.measure}; predictions are counts."
            notices.insert(0, Notice("measure", message))
        terms, k_constant = group_names_by_term(self.design), int(self.design.constant is not None)
        return Description(formula, self.name, names, len(self.rows), notices, terms, k_constant)

    def with_terms(self, terms: Sequence[str]) -> Problem:
        """Return the problem with only some of the terms."""
        covariates = [term for term in terms if term != "Intercept"]
        formula = " + ".join(covariates or ["1"] if "Intercept" in terms else ["0", *covariates])
        return replace(self, design=Design.build(formula, self.rows))

    def read_new(self, data: Any, total: Any) -> tuple[Rows, Array]:
        """Return the rows and the design matrix of new units."""
        if self.rows.total is None and total is not None:
            raise DataError("The model was fitted without a total, so it cannot use total= here.")
        if self.rows.total is not None:
            total = self.rows.resolve_new_total(total)
        rows = read_new_rows(data, self.rows, [], [self.design.formula], total)
        return rows, self.design.apply(rows)

    def to_state(self) -> State:
        return vars(self) | {"design": self.design.to_state(), "rows": self.rows.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Problem:
        design = Design.from_state(state["design"], Rows.from_state(state["rows"]))
        return cls(state["code"], state["measure"], state["response"], design)


def read_problem(
    formula: str, data: Any, total: Any, *, mismatch: str | None = None, **options: Any
) -> Problem:
    """Read ``response ~ terms``. With ``mismatch``, the response must be part of the total."""
    options = drop_ignorable_keywords(options, MODEL_KEYWORDS)
    reader = TableReader(data, mismatch=mismatch or "raise", **options)
    left, right = formulas.split_sides(formula, "votes ~ income")
    codes = formulas.list_column_terms(left)
    if len(codes) > 1:
        raise DataError(f"The response must be one column, not {left!r}. Put a sum inside I().")
    rows = reader.read_rows(codes, [right], total)
    require_rows(rows, 3, "to estimate a variance")
    responses = Responses.read(reader, codes, rows)
    if mismatch and total is not None:
        responses = responses.apply_mismatch(reader, [True])
    rows = responses.weigh_dropped_rows(reader)
    design = read_design(formula, right, rows)
    return Problem(codes[0], responses.measures[0], responses.counts[:, 0], design)


@dataclass(frozen=True)
class Responses:
    """The left side of a regression or a screen. Each column is set against the total separately.

    ``counts`` is by (row, column). Without a total it holds the raw values, and each measure is None.
    """

    codes: list[str]
    measures: list[str | None]
    counts: Array
    rows: Rows

    @classmethod
    def read(cls, reader: TableReader, codes: list[str], rows: Rows) -> Responses:
        columns, measures = [], []
        for code in codes:
            if rows.total is None:
                values, measure = rows.read_amounts([code]), None
            else:
                values, measure = reader.read_side([code], rows)
            if not values.any():
                raise DataError(
                    f"{formulas.unquote(code)!r} is 0 in every row in use, so there is nothing to explain.",
                    code="empty_category",
                )
            columns.append(to_counts(values, measure or "counts", rows.sizes))
            measures.append(measure)
        return cls(codes, measures, np.hstack(columns), rows)

    @property
    def names(self) -> list[str]:
        return [formulas.unquote(code) for code in self.codes]

    def apply_mismatch(
        self, reader: TableReader, is_bounded: list[bool], advice: str = ""
    ) -> Responses:
        """Reject, drop or cap the rows in which any bounded column exceeds the total."""
        rows, total = self.rows, self.rows.sizes[:, None]
        excess = np.where(is_bounded, self.counts / total - 1, -1)
        row_excess, column_excess = excess.max(axis=1), excess.max(axis=0)
        is_excess = row_excess > ROUNDING
        if is_excess.all() or reader.should_reject(is_excess):
            worst = int(column_excess.argmax())
            raise build_mismatch_error(
                [self.names[worst]], "counts", rows, excess[:, worst] > ROUNDING, row_excess, advice
            )
        label = " or ".join(np.array(self.names)[column_excess > 1e-9])
        reason = Notice("exceeds_total", f"{label} exceeded the total")
        is_dropped = is_excess & (reader.mismatch == "drop")
        rows = rows.record_change((row_excess > 1e-9) & ~is_dropped, "rescaled", reason)
        counts = np.where(is_bounded, np.minimum(self.counts, total), self.counts)
        return replace(self, counts=counts[~is_dropped], rows=rows.drop_rows(is_dropped, reason))

    def weigh_dropped_rows(self, reader: TableReader) -> Rows:
        pairs = zip(self.codes, self.measures, strict=True)
        sides = [CountedSide([code], measure) for code, measure in pairs]
        sides += [] if self.rows.total is None else [TOTAL_SIDE]
        return reader.weigh_dropped_rows(self.rows, sides)


def read_design(formula: str, right: str, rows: Rows) -> Design:
    design = Design.build(right, rows)
    if not design.names:
        raise DataError(f"{formula!r} has no terms. Write 1 for the intercept alone.")
    require_rows(rows, len(design.names) + 2, "two more than its coefficients")
    design.require_full_rank()
    return design


def read_arrays(endog: Any, exog: Any, total: Any, **options: Any) -> Problem:
    """Read the array form. As in statsmodels, ``exog`` includes any constant."""
    table, terms = build_table(y=endog, x=exog)
    return read_problem(f"{terms['y']} ~ 0 + {terms['x']}", table, total, eval_env=-1, **options)


def require_variation(response: Array, name: str, rows: Rows) -> None:
    if (response == rows.total).all():
        raise DataError(
            f"{name!r} is the whole total in every row, so there is nothing to explain."
        )
