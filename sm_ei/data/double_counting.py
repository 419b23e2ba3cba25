"""Detection of rows that count people twice: duplicates, totals and subtotals.

Small or rounded counts often match by accident. So each match is given a probability of occurring
by chance, and a table is rejected only if its matches are significant.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.core.util.hashing import hash_pandas_object
from scipy import special

from sm_ei.data.columns import Column, coerce_numbers
from sm_ei.data.rows import Rows
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_SIGNIFICANCE_LEVEL = 1e-4
_SAMPLE_SIZE = 2000
# This many distinct rows do not all repeat equally often by chance.
_MIN_DISTINCT_ROWS = 10
# Below this size, units with a generic label such as "Absentee" can agree in every column.
_MIN_LABELLED_DUPLICATE_SIZE = 20
# Real returns have identical unlabelled booths of 40 voters, far more often than chance predicts.
_MIN_UNLABELLED_DUPLICATE_SIZE = 100
# Subtotals that are adjacent to their units are searched for in this many leading rows.
_MAX_SCANNED_ROWS = 20_000
# This many rows do not come within 2% of the sum of their neighbours or county by chance.
_MIN_APPROXIMATE_SUMS = 3
# The largest ratio of a totals row to the sum of its units, which may lack the postal votes.
_MAX_TOTAL_RATIO = 1.35
_FORWARD_AND_BACKWARD = slice(None), slice(None, None, -1)
_TOTAL_LABEL = re.compile(r"(?i)\b(sub)?totals?\b(?P<last>\W*$)?")


@dataclass(frozen=True)
class Amounts:
    """The units' sizes, and their counts or shares by (column, unit)."""

    sizes: Array
    columns: Array

    @classmethod
    def from_rows(cls, rows: Rows, names: list[str]) -> Amounts:
        """Read invalid values as 0. Without a total, the first column gives the sizes."""
        parsed = [coerce_numbers(rows.columns[name]) for name in names]
        columns = np.array(parsed).reshape(len(names), len(rows))
        sizes = columns[0] if names and rows.total is None else rows.sizes
        return cls(*(np.where((part > 0) & (part < np.inf), part, 0) for part in (sizes, columns)))

    def select(self, units: Array | slice) -> Amounts:
        return Amounts(self.sizes[units], self.columns[:, units])

    @cached_property
    def _is_share(self) -> Array:
        return self.columns.max(axis=1, keepdims=True) < 1.5

    @cached_property
    def counts(self) -> Array:
        return np.where(self._is_share, self.columns * self.sizes, self.columns)

    @cached_property
    def size_resolution(self) -> float:
        return _estimate_resolution(self.sizes)

    @cached_property
    def _resolutions(self) -> Array:
        return np.array([_estimate_resolution(column) for column in self.columns]).reshape(-1, 1)

    def list_interpretations(self) -> list[Amounts]:
        """List these amounts, then a copy with any possible percentages converted to shares."""
        is_percent = ~self._is_share & (self.columns.max(axis=1, keepdims=True) <= 100.5)
        if not is_percent.any():
            return [self]
        return [self, Amounts(self.sizes, self.columns / np.where(is_percent, 100, 1))]

    def compute_tie_probabilities(self, units: Array) -> Array:
        """Bound the probability that an equally large unit has the same value, by (column, unit).

        The variance is binomial, which real units exceed. A linearly dependent column gets 1.
        """
        stride = 1 + len(self.sizes) // _SAMPLE_SIZE
        sample = np.vstack([self.sizes[::stride], self.counts[:, ::stride]]).T
        residual_norms = np.zeros(sample.shape[1])
        residual_norms[: len(sample)] = np.abs(np.diag(np.linalg.qr(sample, "r")))
        is_independent = (residual_norms > 0.01 * np.linalg.norm(sample, axis=0))[1:, None]
        sizes, counts = self.sizes[units], self.counts[:, units]
        steps = np.maximum(self._resolutions * np.where(self._is_share, sizes, 1), 1)
        variance = (counts * (1 - counts / np.maximum(sizes, 1e-9))).clip(0)
        return np.where(is_independent, 1 / np.sqrt(1 + 4 * np.pi * variance / steps**2), 1)

    def compute_match_probabilities(self, units: Array, sums: Array) -> Array:
        """Return each unit's probability of matching ``sums`` by chance, in the columns that do."""
        rounding = np.where(self._is_share, self._resolutions * self.sizes[units], 0)
        is_equal = np.abs(sums - self.counts[:, units]) < 1e-4 + rounding
        if not is_equal.any():
            return np.ones(len(units))
        probabilities = np.minimum(2 * self.compute_tie_probabilities(units), 1)
        return np.where(is_equal, probabilities, 1).prod(axis=0)


def _estimate_resolution(values: Array) -> float:
    """Return the smallest difference between two values, which shows how they were rounded."""
    ordered = np.sort(values[:: 1 + len(values) // _SAMPLE_SIZE])
    differences = ordered[1:] - ordered[:-1]
    return float(differences[differences > 1e-9].min(initial=np.inf))


def _mask_significant(probabilities: Array, trial_count: float) -> Array:
    """Mask the matches that are too many for ``trial_count`` trials, by a Poisson tail test."""
    ordered = np.sort(probabilities)
    pvalues = special.gammainc(np.arange(1, len(ordered) + 1), trial_count * ordered)
    return probabilities <= ordered[pvalues < _SIGNIFICANCE_LEVEL].max(initial=-1)


def reject_duplicate_rows(table: Table, rows: Rows, amounts: Amounts) -> None:
    """Raise if rows equal others in every column and label, more often than chance allows."""
    # A cheap hash of the used columns finds the candidates, so the others are seldom converted.
    keys = amounts.sizes.copy()
    for index, column in enumerate(rows.columns.values()):
        if column.dtype.kind in "fi":
            keys += (index + 2.1) ** 0.5 * column
    if np.diff(np.sort(keys)).all():
        return
    candidates = np.flatnonzero(pd.Series(keys).duplicated(keep=False))
    frame = table.select_rows(rows.positions[candidates])
    # Object columns are hashed as text, since they may hold lists or geometries.
    text_dtypes = {name: str for name, dtype in frame.dtypes.items() if dtype == np.dtype("O")}
    row_ids = hash_pandas_object(frame.astype(text_dtypes), index=False).factorize()[0]
    duplicates, frequencies = candidates[pd.Series(row_ids).duplicated()], np.bincount(row_ids)
    is_table_repeated = (
        len(candidates) == len(rows)
        and len(frequencies) >= _MIN_DISTINCT_ROWS
        and np.gcd.reduce(frequencies) > 1
    )
    if not is_table_repeated:
        # Without a total, a duplicate cannot be distinguished from a replicate.
        if rows.total is None or not len(duplicates):
            return
        duplicates = _select_significant_duplicates(duplicates, table, rows, amounts)
    if len(duplicates):
        raise DataError(
            f"data has duplicates, which would count people twice: {rows.name(duplicates)} "
            f"{'equals another row' if len(duplicates) == 1 else 'equal other rows'} in every "
            "column. Call drop_duplicates(); or, if they are different units, add an identifier column.",
            code="duplicate_rows",
        )


def _select_significant_duplicates(
    duplicates: Array, table: Table, rows: Rows, amounts: Amounts
) -> Array:
    sizes, distinct_count = amounts.sizes[duplicates], len(rows) - len(duplicates)
    labels = [map(str, column[rows.positions]) for column in table.iter_label_columns()]
    if len(set(zip(*labels, strict=True))) > 0.9 * distinct_count:
        return duplicates[sizes >= _MIN_LABELLED_DUPLICATE_SIZE]
    # Two sizes can be equal because sizes are rounded, or because that size is common.
    values, frequencies = np.unique(np.delete(amounts.sizes, duplicates), return_counts=True)
    tie_rates = (frequencies[np.searchsorted(values, sizes)] - 1) / distinct_count
    probabilities = np.maximum(tie_rates, amounts.size_resolution / sizes).clip(max=1)
    probabilities *= amounts.compute_tie_probabilities(duplicates).prod(axis=0)
    is_significant = _mask_significant(probabilities, len(rows) ** 2 / 2)
    return duplicates[is_significant & (sizes >= _MIN_UNLABELLED_DUPLICATE_SIZE)]


def reject_totals_rows(
    table: Table, used_rows: Rows, rows: Rows, names: list[str], amounts: Amounts
) -> None:
    """Raise if any of ``used_rows`` is a sum of some ``rows``, whose ``amounts`` these are."""
    if len(used_rows) < 4 or np.ptp(amounts.sizes) == 0:
        return
    is_used = np.zeros(len(table.index), bool)
    is_used[used_rows.positions] = True
    is_used = is_used[rows.positions]
    matches = next(_find_totals_rows(table, rows, amounts, is_used), np.empty(0, int))
    if len(indices := np.sort(matches[is_used[matches]])):
        columns = ", ".join(map(repr, names)) or "the total"
        raise DataError(
            f"The table has a totals row or subtotals, which would count people twice: "
            f"{rows.name(indices)} {'sums' if len(indices) == 1 else 'sum'} other rows in "
            f"{columns}. Drop every such row, or pass check_totals=False if they are all real units.",
            code="totals_row",
        )


def _find_totals_rows(
    table: Table, rows: Rows, amounts: Amounts, is_used: Array
) -> Iterator[Array]:
    """Yield the indices of each set of rows that sum others, from the cheapest search first."""
    sizes, has_total = amounts.sizes, rows.total is not None
    largest = int((sizes * is_used).argmax())
    if _is_grand_total(amounts, largest, has_total):
        yield np.array([largest])
    if sizes @ is_used < 0.51 * sizes.sum():  # the subtotals alone are a valid choice of units
        return
    variants = amounts.list_interpretations() if has_total else [amounts]
    yield from _find_adjacent_sums(variants, is_used)
    yield from _find_subtotal_block(variants)
    yield from _find_sums_by_label(table, rows, variants)
    yield from _find_approximate_adjacent_sums(amounts)


def _find_adjacent_sums(variants: list[Amounts], is_used: Array) -> Iterator[Array]:
    """Find the used rows that equal the sum of a run of rows just before or just after them."""
    if len(is_used) > _MAX_SCANNED_ROWS:
        variants = [amounts.select(slice(_MAX_SCANNED_ROWS)) for amounts in variants]
    sizes, chance_rate = variants[0].sizes, None
    for order in _FORWARD_AND_BACKWARD:
        ends, starts = _find_runs(sizes[order])
        indices = np.arange(len(sizes))[order][ends]
        if not (is_candidate := is_used[indices]).any():
            continue
        if chance_rate is None:  # shuffling gives the rate at which these sizes match by chance
            shuffled = np.random.default_rng(0).choice(sizes, min(len(sizes), _SAMPLE_SIZE), False)
            chance_rate = (len(_find_runs(shuffled)[0]) - 1) / len(shuffled)
        size_probabilities = np.maximum(
            variants[0].size_resolution * (ends - starts) / sizes[indices], chance_rate
        )
        is_complete_set = len(indices) > 1 and _is_subtotal_size(sizes[indices].sum(), sizes)
        if is_complete_set and (size_probabilities < 0.02).all():
            yield indices
        for amounts in variants:
            counts = amounts.counts[:, order]
            offsets = np.cumsum(counts, axis=1) - counts
            sums = offsets[:, ends] - offsets[:, starts]
            probabilities = size_probabilities * amounts.compute_match_probabilities(indices, sums)
            probabilities = probabilities[is_candidate]
            if _mask_significant(probabilities, 2 * len(sizes)).any():
                # Exclude the real units that match by chance.
                limit = max(0.01 / len(sizes), np.median(probabilities))
                yield indices[is_candidate][probabilities <= limit]


def _find_runs(sizes: Array) -> tuple[Array, Array]:
    """Return each row whose size is the sum of two or more rows just before it, and the run's start."""
    offsets = np.cumsum(sizes) - sizes
    ends = 2 + np.flatnonzero((sizes[2:] > sizes[1:-1]) & (sizes[2:] >= sizes[1:-1] + sizes[:-2]))
    start_offsets = offsets[ends] - sizes[ends]
    starts = np.searchsorted(offsets, start_offsets - 1e-6)
    is_match = (np.abs(offsets[starts] - start_offsets) < 1e-6) & (sizes[ends] > sizes[starts])
    return ends[is_match], starts[is_match]


def _find_approximate_adjacent_sums(amounts: Amounts) -> Iterator[Array]:
    """Find rows that nearly equal the sum of the adjacent run, run after run from either end."""
    for order in _FORWARD_AND_BACKWARD:
        indices, sizes = np.arange(len(amounts.sizes))[order], amounts.sizes[order]
        cumulative = np.cumsum(sizes)
        for start in (0, 1):  # a grand total may come first
            matches, inexact_count = [], 0
            while start < len(sizes) - 2:
                limit = cumulative[start] + 1.02 * sizes[start]
                end = int(np.searchsorted(cumulative, limit, "right"))
                if not _is_approximate_sum(amounts, indices[start:end]):
                    break
                matches.append(indices[start])
                # Exact sums are common among small or rounded sizes; _find_adjacent_sums tests them.
                inexact_count += abs(sizes[start:end].sum() - 2 * sizes[start]) > 1e-6
                start = end
            if inexact_count >= _MIN_APPROXIMATE_SUMS + (start < len(sizes)):
                yield np.array(matches)


def _find_subtotal_block(variants: list[Amounts]) -> Iterator[Array]:
    """Find subtotals that are the first, the last or the largest rows of the table."""
    sizes = variants[0].sizes
    targets = _list_subtotal_sizes(sizes)
    # None stands for descending size. Only a match needs argsort, which is much slower than sort.
    for order in (*_FORWARD_AND_BACKWARD, None):
        ordered = np.sort(sizes)[::-1] if order is None else sizes[order]
        cumulative = np.cumsum(ordered[: len(sizes) // 2])
        nearest = np.searchsorted(cumulative[:-1], targets - 1e-6)
        for count in 1 + nearest[np.abs(cumulative[nearest] - targets) < 1e-6]:
            indices = np.argsort(-sizes) if order is None else np.arange(len(sizes))[order]
            if any(
                _are_subtotals(amounts, indices[:count], ordered[count]) for amounts in variants
            ):
                yield indices[:count]


def _find_sums_by_label(table: Table, rows: Rows, variants: list[Amounts]) -> Iterator[Array]:
    """Find subtotals among the four largest rows, from the rows that share a label with each."""
    sizes = variants[0].sizes
    if sizes.max() <= 2 * sizes.mean():
        return
    top_sizes = np.sort(sizes)[::-1][:4]
    top_rows = [int(np.argmax(sizes == size)) for size in top_sizes]
    for column in table.iter_label_columns():
        labels = column if len(column) == len(sizes) else column[rows.positions]
        try:
            codes = pd.factorize(labels)[0]
        except TypeError:  # lists and the like are not labels
            continue
        peer_sets = [np.flatnonzero(codes == codes[row]) for row in top_rows]
        for amounts in variants:
            approximate_sums = set()
            for rank, (row, peers) in enumerate(zip(top_rows, peer_sets, strict=True)):
                if len(peers) > 2 and _is_sum_of_peers(amounts, row, peers):
                    approximate_sums.add(row)
                if len(approximate_sums) == _MIN_APPROXIMATE_SUMS:
                    yield np.array(list(approximate_sums))
                if rank < 2:
                    yield from _find_exact_sums(amounts, row, peers)
                    yield from _find_named_totals(amounts, row, labels, top_sizes[1])


def _is_sum_of_peers(amounts: Amounts, row: int, peers: Array) -> bool:
    size = amounts.sizes[row]
    # An exact sum is uninformative among small or rounded sizes.
    if amounts.sizes[peers].sum() == 2 * size and amounts.size_resolution >= 0.002 * size:
        return False
    return _is_approximate_sum(amounts, np.append(row, peers[peers != row]))


def _find_exact_sums(amounts: Amounts, row: int, peers: Array) -> Iterator[Array]:
    """Yield ``row`` if it sums the other ``peers``, and the ``peers`` if they are the subtotals."""
    sizes, indices, peer_size = amounts.sizes, np.array([row]), amounts.sizes[peers].sum()
    if len(peers) > 2 and abs(peer_size - 2 * sizes[row]) < 1e-6:
        sums = amounts.counts[:, peers].sum(axis=1) - amounts.counts[:, row]
        probability = amounts.compute_match_probabilities(indices, sums[:, None])
        if _mask_significant(probability * amounts.size_resolution / sizes[row], 1).any():
            yield indices
    if _is_subtotal_size(peer_size, sizes) and _are_subtotals(amounts, peers, peer_size):
        yield peers


def _find_named_totals(
    amounts: Amounts, row: int, labels: Column, second_size: float
) -> Iterator[Array]:
    """Find rows with "total" in their label and the size of one, though their sums are inexact."""
    if match := _TOTAL_LABEL.search(str(labels[row])):
        indices = np.flatnonzero([bool(_TOTAL_LABEL.search(str(label))) for label in labels])
        # A real unit may have the word in its name, but not as the last word.
        sizes, is_last_word = amounts.sizes, match["last"] is not None
        min_count = 1 if is_last_word else _MIN_APPROXIMATE_SUMS
        share = sizes[indices].sum() / sizes.sum()
        if min_count <= len(indices) < len(sizes) / 2 and 0.48 < share < 0.85:
            yield indices
        if is_last_word and sizes[row] > 2 * second_size and _is_aggregate(amounts, row):
            yield np.array([row])


def _is_approximate_sum(amounts: Amounts, indices: Array) -> bool:
    """Whether the first of three or more rows nearly equals the sum of the others."""
    return len(indices) > 2 and _is_grand_total(amounts.select(indices), 0, has_total=True)


def _is_aggregate(amounts: Amounts, row: int) -> bool:
    """Whether a row nearly sums the adjacent run, or has the table's rate in every column."""
    for run in (np.arange(row, len(amounts.sizes)), np.arange(row, -1, -1)):
        length = np.abs(np.cumsum(amounts.sizes[run]) - 2 * amounts.sizes[row]).argmin() + 1
        if _is_approximate_sum(amounts, run[:length]):
            return True
    share = amounts.sizes[row] / amounts.sizes.sum()
    return any(
        np.allclose(variant.counts[:, row], share * variant.counts.sum(axis=1), rtol=0.01)
        for variant in amounts.list_interpretations()
    )


def _list_subtotal_sizes(sizes: Array) -> Array:
    """Return what a full set of subtotals sums to: 1/2 of ``sizes``, or 1/3 or 2/3 with a grand total."""
    has_grand_total = abs(3 * sizes.max() - sizes.sum()) < 1e-6
    return sizes.sum() / np.array([2, 3, 1.5] if has_grand_total else [2])


def _is_subtotal_size(size: float, sizes: Array) -> bool:
    return bool(np.abs(_list_subtotal_sizes(sizes) - size).min() < 1e-6)


def _are_subtotals(amounts: Amounts, indices: Array, size_range: float) -> bool:
    """Whether some large rows hold the same share of each column as of the sizes, significantly.

    ``size_range`` is the width of the range in which their summed size could have fallen.
    """
    sizes, counts = amounts.sizes, amounts.counts
    if sizes[indices].mean() < 1.4 * sizes.mean():
        return False
    share = sizes[indices].sum() / sizes.sum()
    residuals = counts[:, indices].sum(axis=1) - share * counts.sum(axis=1)
    largest = indices[[sizes[indices].argmax()]]
    sums = counts[:, largest] + residuals[:, None]
    probability = amounts.compute_match_probabilities(largest, sums)
    # Coarse shares are weak evidence, but each subtotal may also sum the next run of units.
    unit_sizes = np.delete(sizes, indices)
    if np.isin(np.cumsum(sizes[np.sort(indices)]), np.cumsum(unit_sizes)).all():
        run_probability = min(_estimate_resolution(unit_sizes) / unit_sizes.mean(), 1)
        probability *= run_probability ** (len(indices) - 1)
    probability = probability * amounts.size_resolution / max(size_range, 1e-9)
    return bool(_mask_significant(probability, 3).any())


def _is_grand_total(amounts: Amounts, row: int, has_total: bool) -> bool:
    sizes, columns = amounts.sizes, amounts.columns
    if has_total and not (
        sizes[row] and abs(sizes.sum() - 2 * sizes[row]) <= 0.02 * sizes[row] + 1e-8
    ):
        return False
    sums, values = columns.sum(axis=1), columns[:, row]
    if not has_total:
        return bool(np.isclose(sums - values, values, rtol=1e-3).all())
    # Counts are summed. Shares are averaged, with or without weights.
    summaries = [sums / 2, columns @ sizes / sizes.sum(), columns.mean(axis=1)]
    if np.isclose(summaries, values, rtol=0.01).any(axis=0).all():
        return True
    # An exact sum of many fine-grained sizes is rare, so the columns need agree only loosely.
    is_exact = abs(sizes.sum() - 2 * sizes[row]) < 1e-6 and len(sizes) >= 15
    if not is_exact or amounts.size_resolution > 0.01 * sizes[row]:
        return False
    return any(_is_inclusive_total(variant, row) for variant in amounts.list_interpretations())


def _is_inclusive_total(amounts: Amounts, row: int) -> bool:
    """Whether a row sums the others in one column exactly, or in all with some votes added.

    A real total exceeds its units' sums if they have missing values or lack the postal votes.
    """
    counts, size = amounts.counts[:, row], amounts.sizes[row]
    other_counts = amounts.counts.sum(axis=1) - counts
    if (np.isclose(counts, other_counts, rtol=1e-9) & (counts > 100) & (counts < size - 100)).any():
        return True
    is_covered = (counts >= other_counts - 0.01 * size).all()
    return bool(is_covered and counts.sum() <= _MAX_TOTAL_RATIO * other_counts.sum() + 0.01 * size)
