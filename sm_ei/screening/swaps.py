"""Detection of swapped counts: extreme as reported, and ordinary once exchanged."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sm_ei.numerics import Array
from sm_ei.regression.outliers.predictive import CountPredictive

# A swap needs a reported count below the first p-value, and an exchanged count above the second.
_SUSPECT_PVALUE, _ORDINARY_PVALUE = 0.01, 0.05
# The minimum posterior odds of a reported swap, under a prior of one swap per table.
_SWAP_ODDS = 2
# The same for a swap with the rest of the total, which rests on a single count.
_REST_ODDS = 40
_MAX_SUSPECTS = 40


def find_swapped_outcomes(outcomes: Sequence[CountPredictive]) -> dict[tuple[int, int], int | None]:
    """Map (unit, outcome) indices to the other outcome's, or to None for the rest of the total."""
    pvalues = np.array([outcome.pvalue for outcome in outcomes])
    indices = np.flatnonzero((pvalues < _SUSPECT_PVALUE).any(axis=0))
    suspects, unit_count = [outcome[indices] for outcome in outcomes], pvalues.shape[1]

    def compute_likelihood_ratio(reported: CountPredictive, count: Array) -> Array:
        """Return the density of ``count`` over the reported count's, if it resolves a suspect."""
        swapped, ordinary = _substitute_counts(reported, count, reported.counts.total)
        is_suspect = reported.pvalue < _SUSPECT_PVALUE
        return np.where(ordinary & is_suspect, swapped.density / reported.density, 0)

    swaps: dict[tuple[int, int], int | None] = {}
    if len(suspects) == 1 and suspects[0].counts.bounded:
        ratio = compute_likelihood_ratio(suspects[0], suspects[0].counts.complement)
        for unit in indices[ratio > _REST_ODDS * unit_count]:
            swaps[unit, 0] = None
    for first_index, second_index in itertools.combinations(range(len(suspects)), 2):
        first, second = suspects[first_index], suspects[second_index]
        # Two candidates' errors mirror each other, so their evidence counts once.
        ratio = np.sqrt(
            compute_likelihood_ratio(first, second.counts.count)
            * compute_likelihood_ratio(second, first.counts.count)
        )
        for unit in indices[ratio > _SWAP_ODDS * unit_count]:
            swaps[unit, first_index], swaps[unit, second_index] = second_index, first_index
    return swaps


def find_swapped_units(
    outcomes: Sequence[CountPredictive], regions: Array | None
) -> dict[tuple[int, int], int]:
    """Map (unit, outcome) indices to the other unit's, if it is the only match in the region."""
    pvalues = np.nan_to_num([outcome.pvalue for outcome in outcomes], nan=1)
    expected_count = pvalues.min(axis=0) * pvalues.size
    suspects = np.argsort(expected_count, kind="stable")[:_MAX_SUSPECTS]
    first, second = (suspects[side] for side in np.triu_indices(len(suspects), 1))
    # The expected number of pairs this extreme in an error-free table must be small.
    is_candidate = expected_count[first] * expected_count[second] / 2 < _ORDINARY_PVALUE
    is_candidate &= expected_count[second] < 5
    if regions is not None:
        is_candidate &= regions[first] == regions[second]
    first, second = first[is_candidate], second[is_candidate]
    targets, sources = np.r_[first, second], np.r_[second, first]
    is_suspect = (pvalues[:, first] < _SUSPECT_PVALUE) & (pvalues[:, second] < _SUSPECT_PVALUE)

    def is_resolved(swap_totals: bool) -> Array:
        """Return, by outcome and pair, whether both counts are ordinary once exchanged."""
        totals = outcomes[0].counts.total[sources if swap_totals else targets]
        is_ordinary = [
            _substitute_counts(outcome[targets], outcome.counts.count[sources], totals)[1]
            for outcome in outcomes
        ]
        return np.minimum(*np.split(np.array(is_ordinary), 2, axis=1))

    swapped = is_suspect & (is_resolved(False) | (is_resolved(True) | ~is_suspect).all(axis=0))
    pairs = swapped.any(axis=0)
    pair_counts = np.bincount(np.r_[first[pairs], second[pairs]], minlength=len(expected_count))
    is_unique = (pair_counts[first] == 1) & (pair_counts[second] == 1)
    swaps = {}
    for outcome, pair in np.argwhere(swapped & is_unique).tolist():
        swaps[first[pair], outcome], swaps[second[pair], outcome] = second[pair], first[pair]
    return swaps


def _substitute_counts(
    predictive: CountPredictive, count: Array, total: Array
) -> tuple[CountPredictive, Array]:
    """Return the predictive with these counts, and whether each count is then ordinary."""
    possible = (count <= total) | (not predictive.counts.bounded)
    counts = replace(predictive.counts, count=np.where(possible, count, 0), total=total)
    swapped = replace(predictive, counts=counts)
    return swapped, possible & (swapped.pvalue > _ORDINARY_PVALUE)
