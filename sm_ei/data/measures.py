"""Whether columns hold counts, shares or percentages: arithmetic decides, or an error asks."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize

from sm_ei.data.columns import count_decimals, is_integral
from sm_ei.data.errors import build_measure_error
from sm_ei.data.rows import Rows
from sm_ei.data.table import Table
from sm_ei.numerics import Array

type Measure = str | Mapping[str, str | None] | None
# The sum of a complete side; for counts it is the total.
FULL_SCALE = {"shares": 1.0, "percent": 100.0}
# A share this far above 1 is always taken for rounding.
ROUNDING = 0.0015
# The table's other columns are compared in a sample of rows. Fewer than the minimum match by chance.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_ADDENDS = 5, 300, 100
# A name can only cause an error. The lookahead exempts a term that divides by 100.
_PERCENT_NAME = re.compile(r"(?i)(pct|perc(ent|(?![a-z]))|p(ou?r|ro)[cz]ent|%)(?!.*/ ?100)")


def to_counts(values: Array, measure: str, total: Array) -> Array:
    return values if measure == "counts" else values / FULL_SCALE[measure] * total[:, None]


def check_declared(measure: Measure, names: Sequence[str]) -> None:
    """Reject a ``measure=`` with an unknown value or column."""
    by_column = measure if isinstance(measure, Mapping) else dict.fromkeys(names, measure)
    if set(by_column) - set(names) or any(
        value not in (None, "counts", *FULL_SCALE) for value in by_column.values()
    ):
        raise ValueError(
            "measure must be 'counts', 'shares' or 'percent', or a mapping to those from some of "
            f"{list(names)}, not {measure!r}."
        )


def read_measure(
    values: Array, names: Sequence[str], rows: Rows, measure: Measure, table: Table
) -> str:
    """Return the measure of one side's ``values``, by (row, column), or raise a DataError."""
    if isinstance(measure, str):
        return measure
    declared = {name: value for name, value in (measure or {}).items() if value and name in names}
    side_measure = _get_side_measure(values, rows.sizes)
    if side_measure and set(declared.values()) <= {side_measure}:
        return side_measure
    candidates = {name: [value] for name, value in declared.items()}
    for index, name in enumerate(names):
        if name not in declared and values[:, index].any():
            candidates[name] = _list_measures(values, index, name, rows, table)
            # Percent or shares declared for one column hold for the others in the same range.
            if inherited := set(declared.values()) & set(FULL_SCALE) & {candidates[name][-1]}:
                candidates[name] = list(inherited)
    if ["counts"] in candidates.values():
        for name, column in zip(names, values.T, strict=True):
            if "counts" in candidates.get(name, [])[:-1] and not _PERCENT_NAME.search(name):
                has_sum = _has_equal_column(values.sum(axis=1), rows, table)
                if has_sum or _is_proportional(column, rows.sizes):
                    candidates[name] = ["counts"]
    if len(measures := set().union(*candidates.values())) == 1:
        return measures.pop()
    raise build_measure_error(values, names, rows, candidates)


def _get_side_measure(values: Array, total: Array) -> str | None:
    """Return the measure in which the columns add up to the whole unit, if there is one."""
    sums, column_count = values.sum(axis=1), values.shape[1]
    if (np.abs(sums - total) <= 1e-8 + 1e-5 * total).all() or not values.any():
        return "counts"
    if column_count == 1:
        return None
    for measure, unit_sum in FULL_SCALE.items():
        adds_up = np.abs(sums / unit_sum - 1) <= 0.00501 * column_count
        if adds_up.all() or np.mean(adds_up & (total > 2 * unit_sum)) > 0.8:
            return measure
    return None


def _list_measures(values: Array, index: int, name: str, rows: Rows, table: Table) -> list[str]:
    """Return the measures that one column can have; the last is the one that its range suggests."""
    column, total, is_named = values[:, index], rows.sizes, bool(_PERCENT_NAME.search(name))
    if column.max() > 300 or (np.mean(column > 100.5) > 0.2 and not is_named):
        return ["counts"]
    if not (is_small := column.max() <= 1 + ROUNDING) and (total == 100).all():
        return ["counts"]
    if not is_named and _is_bounded_by_remainder(values, column, total):
        return ["counts"]
    if is_integral(column):
        if not is_named and _is_bounded_by_small_totals(column, total):
            return ["counts"]
        if _is_sum_of_columns(total - column, rows, table):
            return ["counts"]
        is_unambiguous = not is_integral(values) or (total[column > 0] == 1).all()
        if is_unambiguous and values.sum(axis=1).max() <= 1 + ROUNDING:
            return ["shares"]
        return ["counts", "shares" if is_small else "percent"]
    decimals, is_exact_share = count_decimals(column, 7), is_integral(column * total)
    is_coarse = decimals <= 2
    if is_small:
        # If the totals are multiples of 100, exact shares also pass for exact percentages.
        is_exact_percent = _is_rounded_percent(column, total, decimals) and (total % 100).any()
        has_one_decimal = decimals == 1 and len(column) >= 10 and not is_exact_share
        is_ambiguous = (is_named and is_coarse) or is_exact_percent or has_one_decimal
        return ["percent", "shares"] if is_ambiguous else ["shares"]
    if np.mean(column > 1 + ROUNDING) > 0.2:
        return ["counts", "percent"]
    is_share = is_exact_share and not (is_coarse or is_integral(column * total / 100))
    return ["shares"] if is_share else ["counts", "shares", "percent"]


def _sample_rows(target: Array, rows: Rows, table: Table) -> tuple[Array, Array]:
    """Return a sample of ``target``, and the same rows of each of the table's numeric columns."""
    stride = 1 + len(rows) // _MAX_SAMPLE_SIZE
    return target[::stride], table.select_numbers(rows.positions[::stride])


def _has_equal_column(target: Array, rows: Rows, table: Table) -> bool:
    target, columns = _sample_rows(target, rows, table)
    is_equal = (np.abs(columns - target[:, None]) < 1e-6).all(axis=0)
    return len(target) >= _MIN_SAMPLE_SIZE and bool(is_equal.any())


def _is_sum_of_columns(target: Array, rows: Rows, table: Table) -> bool:
    target, columns = _sample_rows(target, rows, table)
    addends = columns[:, ((columns >= 0) & (columns <= target[:, None])).all(axis=0)]
    if len(target) < _MIN_SAMPLE_SIZE or not 0 < addends.shape[1] <= _MAX_ADDENDS:
        return False
    is_included = optimize.nnls(addends, target, maxiter=100 * _MAX_ADDENDS)[0] > 0.5
    return bool(np.allclose(addends @ is_included, target, rtol=0, atol=1e-6))


def _is_proportional(column: Array, total: Array) -> bool:
    """Whether the column is nearer proportional to the total than constant, by two standard errors."""
    size = np.log(total) - np.log(total).mean()
    # Weighted by a constant, the mean of ``size`` is 0; weighted by the total, it is ``proportional``.
    observed, proportional = (weights @ size / weights.sum() for weights in (column, total))
    error = np.linalg.norm(column * (size - observed)) / column.sum()
    is_correlated = column @ size > 3 * np.sqrt(len(size)) * column.std() * size.std()
    return bool(is_correlated and observed - 2 * error > proportional / 2)


def _is_bounded_by_remainder(values: Array, column: Array, total: Array) -> bool:
    """Whether the side is within 5% of the total, and would exceed it were ``column`` percent."""
    shortfall = total - values.sum(axis=1)
    if np.abs(shortfall).sum() >= 0.05 * total.sum():
        return False
    min_count = (column - (0.5 if is_integral(column) else 0.05)) * total / 100
    return bool(((shortfall >= 0) & (min_count - column > shortfall)).any())


def _is_bounded_by_small_totals(column: Array, total: Array) -> bool:
    """Whether whole numbers stay within totals that percentages would exceed or could not give."""
    # Of n < 100 people, only multiples of 100 / n occur as percentages.
    impossible_count = np.sum(np.abs(100 * np.rint(column * total / 100) / total - column) >= 1)
    # Percentages of another denominator would exceed about this many totals.
    excess_count = np.sum(1 - np.searchsorted(np.sort(column), total, "right") / len(column))
    is_informative = impossible_count >= 3 and (excess_count >= 3 or total.max() < 100)
    return bool(is_informative and (column <= total).all())


def _is_rounded_percent(column: Array, total: Array, decimals: int) -> bool:
    """Whether integer counts give these percentages to their last decimal, with p < 1e-6 by chance."""
    is_positive, step = column > 0, 10.0**-decimals
    counts, tolerance = (column * total)[is_positive] / 100, step * total[is_positive] / 200
    is_match = np.abs(counts - np.rint(counts).clip(1)) <= tolerance + 1e-6 * counts
    return bool(is_match.all() and np.log10(np.minimum(2 * tolerance, 1)).sum() < -6)
