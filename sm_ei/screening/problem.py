"""A screen's outcomes, design and regions, read from a formula and a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import MODEL_KEYWORDS, drop_ignorable_keywords
from sm_ei.base.model import require_rows
from sm_ei.data import formulas
from sm_ei.data.columns import as_numbers
from sm_ei.data.design import Design
from sm_ei.data.frames import TableReader
from sm_ei.data.labels import encode_values, restore_values
from sm_ei.data.rows import NO_TOTAL, Rows, describe_missing, is_strict, require_amounts
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.regression.intervals import are_countable
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.problem import Responses, read_design, require_variation
from sm_ei.storage import State

_MIN_RESIDUAL_ROWS = 5
# A count this close to its total, and sometimes above it, is a second count of the same people.
_RECOUNT_TOLERANCE = 0.05


@dataclass(frozen=True)
class ScreenProblem:
    """``counts`` has a column for each of ``names``, which is a part of the total where ``bounded``."""

    formula: str
    names: list[str]
    measures: list[str]
    bounded: list[bool]
    counts: Array
    design: Design
    regions: pd.Index | None
    expected_total: Array | None = None

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @property
    def region_codes(self) -> Array | None:
        return None if self.regions is None else self.regions.factorize()[0]

    def get_logits(self, outcome: int) -> Logits:
        return Logits(self.counts[:, outcome], self.rows.sizes, self.bounded[outcome])

    def get_total_logits(self) -> Logits:
        """Return the totals as counts out of ``expected_total``, rescaled to a median ratio of 1."""
        total, expected = self.rows.sizes, self.expected_total
        assert expected is not None
        return Logits(total, expected * np.median(total / expected), bounded=False)

    def to_state(self) -> State:
        regions = None if self.regions is None else encode_values(self.regions)
        encoded = {"design": self.design.to_state(), "rows": self.rows.to_state()}
        return vars(self) | encoded | {"regions": regions}

    @classmethod
    def from_state(cls, state: State) -> ScreenProblem:
        state = dict(state)
        design = Design.from_state(state.pop("design"), Rows.from_state(state.pop("rows")))
        regions = state.pop("regions")
        return cls(**state, design=design, regions=regions and restore_values(regions))


def read_screen(
    formula: str,
    data: Any,
    total: Any,
    regions: Any,
    link: str | None,
    expected: Any,
    **options: Any,
) -> ScreenProblem:
    """Read ``outcome + outcome ~ terms``. Each outcome is set against the total separately."""
    reader = TableReader(data, **drop_ignorable_keywords(options, MODEL_KEYWORDS))
    if link not in (None, "logit", "log"):
        raise ValueError(f"link must be 'logit', 'log' or None, not {link!r}.")
    if total is None:
        raise DataError(NO_TOTAL)
    left, right = formulas.split_sides(formula, "dem + rep ~ income")
    codes = formulas.list_column_terms(left)
    rows = reader.read_rows(codes, [right], total)
    if expected is not None:
        rows, expected = _read_expected(expected, data, rows, reader.missing)
    rows, regions = reader.read_regions(regions, rows)
    require_rows(rows, _MIN_RESIDUAL_ROWS + 1, "to estimate the error distribution")

    responses = Responses.read(reader, codes, rows)
    bounded = [_is_bounded(column, rows, link, reader.mismatch) for column in responses.counts.T]
    advice = 'If it is no part of the total, pass link="log".'
    responses = responses.apply_mismatch(reader, bounded, advice)
    rows, names, counts = responses.weigh_dropped_rows(reader), responses.names, responses.counts
    for name, column in zip(names, counts.T, strict=True):
        require_variation(column, name, rows)
        if not are_countable(column) and rows.sizes.mean() <= 1:
            raise DataError(
                f"A screen needs counts. Give total= in people, to turn {name!r} into them."
            )

    design = read_design(formula, right, rows)
    min_rows = len(design.names) + _MIN_RESIDUAL_ROWS
    require_rows(rows, min_rows, f"{_MIN_RESIDUAL_ROWS} more than its coefficients")
    regions = None if regions is None else pd.Index(regions.loc[rows.positions])
    expected = None if expected is None else expected[rows.positions]
    measures = list(map(str, responses.measures))
    return ScreenProblem(
        f"{left} ~ {right}", names, measures, bounded, counts, design, regions, expected
    )


def _is_bounded(counts: Array, rows: Rows, link: str | None, mismatch: str) -> bool:
    """Whether ``counts`` are a part of the total, and so take the logit link."""
    if link or mismatch != "raise":
        return link != "log"
    ratios = counts / rows.sizes
    return not (ratios.max() > 1 + 1e-9 and abs(np.median(ratios) - 1) < _RECOUNT_TOLERANCE)


def _read_expected(expected: Any, data: Any, rows: Rows, missing: str | None) -> tuple[Rows, Array]:
    """Return the rows that have an expected total, and those totals by position in ``data``."""
    name = expected if isinstance(expected, str) else "expected_total"
    if isinstance(expected, str):
        column = Table(data).column(expected).iloc[rows.positions]
    else:
        column = rows.align_values(expected, "expected_total=")
    values = rows.expand(as_numbers(column, name, rows.labels))
    is_missing = np.isnan(values[rows.positions])
    if is_missing.any() and (is_strict(missing) or is_missing.all()):
        raise DataError(f"The expected total {name!r} is missing in {rows.name(is_missing)}.")
    rows = rows.drop_rows(is_missing, describe_missing(name))
    require_amounts(values[rows.positions], name, rows.labels)
    is_zero = values[rows.positions] == 0
    return rows.drop_rows(is_zero, Notice("zero_expected_total", f"{name} is 0")), values
