"""The likelihood of a small count whose logit is normal, by quadrature.

A normal approximation fails here. A count of 0 is as likely from a logit far below the prediction
as from one slightly below, so the approximation would treat every 0 as evidence against heavy tails.
"""

from functools import cache

import numpy as np

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.regression.outliers.logits import Logits

# Quadrature nodes for the true logit minus the prediction. They resolve the likelihood of a count
# below _MAX_COUNT whose empirical logit is within _MAX_SHIFT of the prediction.
_SHIFTS = np.linspace(-12, 12, 161)
_MAX_COUNT, _MAX_SHIFT = 25, 9.0
# The tabulated variances are spaced linearly below _LOG_THRESHOLD and logarithmically above it.
_LOG_THRESHOLD, _STEP, _COLUMN_COUNT = 0.05, 0.3, 41


def is_tabulable(counts: Logits, logit: Array) -> Array:
    """Return the mask of units that the quadrature resolves. The rest are nearly normal."""
    minority = np.minimum(counts.count, counts.complement)
    return (minority < _MAX_COUNT) & (np.abs(counts.empirical - logit) < _MAX_SHIFT)


def tabulate(counts: Logits, logit: Array) -> Array:
    """Return each count's probability by unit and variance, scaled as a density of its logit."""
    table, trials = np.empty((len(counts), _COLUMN_COUNT)), counts.count + counts.complement
    for block in split_into_blocks(len(counts), len(_SHIFTS)):
        odds = np.exp(logit[block, None]) * np.exp(_SHIFTS)
        loglikes = counts.count[block, None] * _SHIFTS - trials[block, None] * np.log1p(odds)
        likelihoods = np.exp(np.maximum(loglikes - loglikes.max(axis=1, keepdims=True), -200))
        areas = likelihoods.sum(axis=1, keepdims=True) * (_SHIFTS[1] - _SHIFTS[0])
        table[block] = likelihoods @ _compute_normal_weights() / areas
    return table


def interpolate(table: Array, variances: Array) -> tuple[Array, Array]:
    """Return the likelihood and its derivative at ``variances``, whose last axis is the unit."""
    positions = np.minimum(np.log1p(variances / _LOG_THRESHOLD) / _STEP, _COLUMN_COUNT - 1)
    left = np.minimum(positions.astype(int), _COLUMN_COUNT - 2)
    cells = left + _COLUMN_COUNT * np.arange(len(table))
    start = table.take(cells)
    increment = table.take(cells + 1) - start
    slope = increment / (_STEP * (variances + _LOG_THRESHOLD))
    return start + (positions - left) * increment, slope


@cache
def _compute_normal_weights() -> Array:
    """Return weights by shift and variance. The end nodes take the mass beyond them."""
    variances = _LOG_THRESHOLD * np.expm1(_STEP * np.arange(1, _COLUMN_COUNT))
    weights = np.exp(np.maximum(-(_SHIFTS[:, None] ** 2) / (2 * variances), -200))
    weights *= (_SHIFTS[1] - _SHIFTS[0]) / np.sqrt(2 * np.pi * variances)
    weights[[0, -1]] += np.maximum(1 - weights.sum(axis=0), 0) / 2
    return np.column_stack([np.arange(len(_SHIFTS)) == len(_SHIFTS) // 2, weights])
