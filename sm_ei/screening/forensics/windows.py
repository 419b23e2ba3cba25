"""Tallies of the units whose counts are in a cell, among those in a window centred on that cell.

The null hypothesis is that each count is binomial, at a rate from any distribution. Its probability
is then no more peaked than a binomial's. So a count in a narrow window is about equally likely to
take each value there, and the binomial centred on the cell bounds its chance of being in the cell.

Redrawing each count at its own rate needs no window, but smooths the distribution twice. It reports
a spike at the mode of clean rates that vary little, and uneven last digits in small counts.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks

# Smaller units are not tested: households that vote together make their counts far from binomial.
MIN_TOTAL = 100
# Spikes are sought in bins of 0.1 point, from 1% to 99%.
BIN_COUNT, TESTED_BINS = 1001, slice(10, 991)
# A window extends this many binomial standard deviations, over which the probability falls by 16%.
_WINDOW_SD = 0.6
# A binomial with a standard deviation of this many periods is uniform modulo the period, to 0.2%.
_UNIFORM_SD = 0.6

# Takes counts and totals. Returns the rows of ``_tally_cells``.
type TallyFunction = Callable[[Array, Array], Array]


def tally_whole_percentages(count: Array, total: Array) -> Array:
    """One cell: the counts that a whole percentage rounds to, or that are within 0.05 point of one."""
    # In units of 1 / 2,000 of a count, so that ties are exact.
    centre, radius = 20 * np.rint(100 * count / total) * total, np.maximum(total, 1000)
    low, high = np.ceil((centre - radius) / 2000), np.floor((centre + radius) / 2000)
    return _tally_cells(count, total, low, high, total / 100, np.zeros(len(count), int), 1)


def tally_last_digits(count: Array, total: Array) -> Array:
    """A cell for each digit: the nearest count that ends in it."""
    digit = np.tile(np.arange(10), len(count))
    count, total = np.repeat(count, 10), np.repeat(total, 10)
    nearest = count + (digit - count + 5) % 10 - 5
    return _tally_cells(count, total, nearest, nearest, 10, digit, 10)


def tally_spikes(count: Array, total: Array) -> Array:
    """A cell for each bin: the counts whose percentage rounds to it, with halves rounded up."""
    # Pair each unit with every bin whose window could hold it. A count's deviation is at most √N / 2.
    radius = np.ceil(1000 * (_WINDOW_SD * np.sqrt(total) / 2 + 1) / total).astype(int) + 1
    unit = np.repeat(np.arange(len(count)), 2 * radius + 1)
    centre_indices = np.cumsum(2 * radius + 1) - radius - 1
    cell = np.arange(len(unit)) + (np.rint(1000 * count / total).astype(int) - centre_indices)[unit]
    count, total = count[unit], total[unit]
    low, end = (np.ceil((2 * cell + side) * total / 2000) for side in (-1, 1))
    low[(cell < TESTED_BINS.start) | (cell >= TESTED_BINS.stop)] = np.inf
    return _tally_cells(count, total, low, end - 1, np.inf, cell, BIN_COUNT)


def _tally_cells(
    count: Array,
    total: Array,
    low: Array,
    high: Array,
    period: Array | float,
    cell: Array,
    cell_count: int,
) -> Array:
    """Sum over the units in the window of their ``cell``, which spans the counts ``low`` to ``high``.

    Returns four rows by cell: the units in the cell, the units in the window, and the sums of their
    chances of being in the cell, first if the window is flat and then at most. A cell that recurs
    every ``period`` counts has disjoint windows, whose curvatures cancel if the binomial spans them.
    A cell that includes 0 or the total has no window.
    """
    is_valid = (low > 0) & (low <= high) & (high < total)
    count, total, low, high, period, cell = (
        values[is_valid] for values in np.broadcast_arrays(count, total, low, high, period, cell)
    )
    centre, width = (low + high) / 2, high - low + 1
    sd = np.sqrt(centre * (1 - centre / total))
    is_uniform = sd >= _UNIFORM_SD * period
    margin = np.where(is_uniform, np.inf, np.ceil(_WINDOW_SD * sd))
    window_width = width + 2 * np.minimum(margin, np.floor((period - width) / 2))
    in_window = (window_width > width) & (2 * np.abs(count - centre) < window_width)
    distance, width, window_width, sd, is_uniform, cell = (
        values[in_window]
        for values in (np.abs(count - centre), width, window_width, sd, is_uniform, cell)
    )
    flat = width / window_width
    peaked = special.erf(width / sd / np.sqrt(8)) / special.erf(window_width / sd / np.sqrt(8))
    weights = 2 * distance < width, None, flat, np.where(is_uniform, flat, peaked)
    return np.array([np.bincount(cell, weight, cell_count) for weight in weights], float)


def tally_units(tally: TallyFunction, count: Array, total: Array) -> Array:
    """Apply ``tally`` to the units of at least ``MIN_TOTAL``, in blocks that bound the memory use."""
    count, total = count[total >= MIN_TOTAL], total[total >= MIN_TOTAL]
    blocks = split_into_blocks(len(count), 32) or [slice(0)]
    return np.sum([tally(count[block], total[block]) for block in blocks], axis=0)


def compute_tail(observed: Array, trials: Array, max_expected: Array) -> Array:
    """Return a bound on the chance of at least ``observed`` units in a cell, from a tally's rows.

    Beyond its mean + 1, a binomial's tail exceeds that of unequal chances with the same sum.
    """
    chance = max_expected / np.maximum(trials, 1)
    return special.bdtrc(observed - 1, trials.astype(int), chance)
