"""Tests of whether one column of counts is a total of others. Rows are precincts, or their cells."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from sm_ei.numerics import Array

# A sum must hold in this share of rows, which allows for typing errors and missing parts.
MIN_MATCH_RATE = 0.8
# A count of n equals an unrelated one with a probability of at most about 1 / √(1 + n). Matches are
# significant once the product of those is under e^-this, about 1 in 1,000.
MIN_EVIDENCE = 7
# An inexact total may be below the sum in this share of rows.
_MAX_SHORTFALL_RATE = 0.05
_MAX_FITTED_ROWS, _MAX_FITTED_COLUMNS = 1000, 60


def measure_match(total: Array, sums: Array) -> float:
    """Return the evidence that ``total`` is ``sums``, as −log probability; 0 if it is not."""
    is_informative = (total > 0) | (sums > 0)
    is_equal = is_informative & (np.abs(total - sums) < 1e-6)
    if is_equal.sum() < MIN_MATCH_RATE * is_informative.sum():
        return 0
    return np.log1p(total[is_equal]).sum() / 2


def find_parts(total: Array, columns: Array, subsets: Sequence[Array] = ()) -> Array | None:
    """Return a mask of the ``columns`` that add up to ``total``, or None.

    The masks in ``subsets`` are tried first, since least squares is misled by a few large errors.
    """
    is_smaller = (columns <= total[:, None]).mean(axis=0) >= MIN_MATCH_RATE
    is_smaller &= columns.any(axis=0)
    if not is_smaller.any() or np.ptp(total) == 0:
        return None
    for subset in [*subsets, is_smaller]:
        if measure_match(total, columns @ subset) > MIN_EVIDENCE:
            return subset & columns.any(axis=0)
    if not 1 < is_smaller.sum() <= _MAX_FITTED_COLUMNS:
        return None
    sample = slice(None, None, 1 + len(total) // _MAX_FITTED_ROWS)
    weights = optimize.nnls(columns[sample][:, is_smaller], total[sample], maxiter=10_000)[0]
    is_smaller[is_smaller] = weights > 0.5
    return is_smaller if measure_match(total, columns @ is_smaller) > MIN_EVIDENCE else None


def is_multiple(marks: Array, ballots: Array, max_factor: int) -> bool:
    """Whether ``marks`` is from 2 to ``max_factor`` times ``ballots``, in nearly every row."""
    factor = round(marks.sum() / ballots.sum())
    is_possible = 1 < factor <= max_factor and np.ptp(ballots) > 0
    return bool(is_possible and measure_match(marks / factor, ballots) > MIN_EVIDENCE)


def is_upper_bound(total: Array, sums: Array, min_ratio: float) -> bool:
    """Whether ``total`` is nearly never below ``sums``, which hold over ``min_ratio`` of it."""
    is_informative = (total > 0) | (sums > 0)
    if is_informative.sum() < 3 or sums.sum() <= min_ratio * total.sum():
        return False
    return bool((total < sums)[is_informative].mean() <= _MAX_SHORTFALL_RATE)


def has_too_few_shortfalls(total: Array, sums: Array) -> bool:
    """Whether ``total`` is below ``sums`` far less often than a rival for the same votes would be.

    A rival's count is taken to be binomial. Real counts vary more, and so fall short more often.
    """
    sizes = np.rint(total + sums).astype(int)
    share = total.sum() / (total + sums).sum()
    sizes = sizes[sizes > 0]
    expected = special.bdtr((sizes - 1) // 2, sizes, share).sum()
    return bool(expected > MIN_EVIDENCE and (total < sums).sum() <= _MAX_SHORTFALL_RATE * expected)


def is_underdispersed(total: Array, sums: Array) -> bool:
    """Whether ``total`` follows ``sums`` significantly more closely than a binomial count could."""
    sizes = total + sums
    total, sizes = total[sizes > 0], sizes[sizes > 0]
    share = total.sum() / sizes.sum()
    statistic = ((total - share * sizes) ** 2 / (sizes * share * (1 - share))).sum()
    return bool(special.chdtr(len(sizes) - 1, statistic) < np.exp(-MIN_EVIDENCE))


def tabulate_counts(row_codes: Array, column_codes: Array, counts: Array) -> Array:
    """Sum ``counts`` into a matrix, with NaN taken as 0."""
    shape = row_codes.max(initial=-1) + 1, column_codes.max(initial=-1) + 1
    cells = np.bincount(row_codes * shape[1] + column_codes, np.nan_to_num(counts), np.prod(shape))
    return cells.reshape(shape)
