"""The probability of a unit's outcome counts by a double saddlepoint approximation (Skovgaard 1987).

A group's Dirichlet-multinomial counts are independent negative binomials, given their sum. Tilting
cell (r, c) by exp(−s), where s = u[r] + v[c], gives it mean α / (exp(s) − 1), and the saddlepoint is
the tilt whose means meet both margins. Unlike the ``moments``, this follows the skew of a Dirichlet
whose parameters are below 1. Arrays are by (group, outcome, case), where a case is a unit and vector.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array, small_matrices

# People added to each cell, since an empty margin would put the saddlepoint at infinity.
_CELL_PADDING = 1e-6
_MAX_ITERATIONS = 80


def pad_margins(people: Array, counts: Array) -> tuple[Array, Array]:
    """Return the margins with ``_CELL_PADDING`` in every cell, and with exactly equal sums."""
    people, counts = people + _CELL_PADDING * len(counts), counts + _CELL_PADDING * len(people)
    return people, counts * (people.sum(axis=0) / counts.sum(axis=0))


class _TwoWayFit:
    """Weighted least squares of a table on row and column effects, with the rows eliminated."""

    def __init__(self, weights: Array) -> None:
        self.row_weights = weights.sum(axis=1)
        self.shares = weights / self.row_weights[:, None]
        self._weights = weights

    def solve(self, row_sums: Array, column_sums: Array) -> Array:
        """Return the fitted table, given the sums of weight × value, and keep the factored matrices."""
        column_weights, size = self._weights.sum(axis=0), len(column_sums)
        # The effects are known only up to a constant, which this rank-one term fixes.
        anchor = column_weights / np.sqrt(column_weights.sum(axis=0))
        self.matrices = np.empty((size, *column_sums.shape))
        for k in range(size):  # only the upper triangle is read
            crossed = np.einsum("rm,rcm->cm", self._weights[:, k], self.shares[:, k:])
            np.subtract(anchor[k] * anchor[k:], crossed, out=self.matrices[k, k:])
            self.matrices[k, k] += column_weights[k]
        right_side = column_sums - np.einsum("rcm,rm->cm", self.shares, row_sums)
        columns, self._log_det = small_matrices.solve(self.matrices, right_side)
        rows = row_sums / self.row_weights - np.einsum("rcm,cm->rm", self.shares, columns)
        return rows[:, None] + columns

    def compute_log_det(self) -> Array:
        """Return the log determinant of the normal equations without one column. Call ``solve`` first."""
        total = self.row_weights.sum(axis=0)
        return self._log_det - np.log(total) + np.log(self.row_weights).sum(axis=0)

    def compute_leverages(self) -> Array:
        """Call ``solve`` first. This overwrites the factored matrices."""
        inverse = small_matrices.invert(self.matrices)
        mixed = np.einsum("cdm,rdm->rcm", inverse, self.shares)
        centre = 1 / self.row_weights + np.einsum("rcm,rcm->rm", mixed, self.shares)
        return self._weights * (np.einsum("ccm->cm", inverse) - 2 * mixed + centre[:, None])


def compute_log_constants(people: Array, counts: Array) -> Array:
    """Return the terms that ``Saddlepoint.log_density`` omits, for padded margins.

    They undo Stirling's approximation to each margin's factorial, so that the density is the
    multinomial's where the rates do not vary.
    """

    def sum_stirling_errors(margins: Array) -> Array:
        approximation = special.xlogy(margins + 0.5, margins) - margins
        return (approximation - special.gammaln(margins + 1)).sum(axis=0)

    constants = special.gammaln(people + 1).sum(axis=0) + sum_stirling_errors(people)
    return constants + sum_stirling_errors(counts) - sum_stirling_errors(people.sum(axis=0)[None])


def _guess_tilts(shapes: Array, people: Array, counts: Array) -> Array:
    """Return tilts that meet the rows' sums, raised for each column that would exceed its own."""
    row_shapes, column_shapes = shapes.sum(axis=1), shapes.sum(axis=0)
    excess = np.maximum(np.einsum("rcm,rm->cm", shapes, people / row_shapes) - counts, 0)
    column_tilts = np.log1p(excess / (counts + column_shapes) * column_shapes / counts)
    return np.log1p(row_shapes / people)[:, None] + column_tilts


@dataclass(frozen=True)
class Saddlepoint:
    shapes: Array  # the Dirichlet's parameters, α
    people: Array
    counts: Array
    tilts: Array
    tables: Array  # the cells' means under those tilts

    @classmethod
    def find(
        cls,
        shapes: Array,
        people: Array,
        counts: Array,
        tilts: Array | None = None,
        tolerance: float = 1e-5,
    ) -> Saddlepoint:
        """Solve for the tilts and tables of padded margins. They are NaN where the search fails.

        This is Newton's method on both at once, as in interior-point methods, since the means alone
        grow too steeply as a tilt nears 0. It starts from any given ``tilts``.
        """
        point = cls(shapes, people, counts, *np.full((2, *shapes.shape), np.nan))
        active = np.arange(shapes.shape[2])
        if tilts is None:
            tilts = _guess_tilts(shapes, people, counts)
        tables = shapes / np.expm1(tilts)
        for iteration in range(_MAX_ITERATIONS):
            inverse_odds = 1 / np.expm1(tilts)
            means, weights = shapes * inverse_odds, tables * (1 + inverse_odds)
            step = _TwoWayFit(weights).solve(means.sum(axis=1) - people, means.sum(axis=0) - counts)
            relative = step / np.minimum(tilts, 2.5)
            decrease, length = -relative.min(axis=(0, 1)), np.abs(step).max(axis=(0, 1)) / 2.5
            tables = np.maximum(means - weights * step, tables / 20)
            tilts = tilts + step / np.maximum(np.maximum(decrease / 0.9, length), 1)
            pending = np.abs(relative).max(axis=(0, 1)) > tolerance
            # Removing the converged cases costs about one iteration, so it waits until they are many.
            if pending.mean() < 0.6 or iteration == _MAX_ITERATIONS - 1:
                point.tilts[..., active[~pending]] = tilts[..., ~pending]
                point.tables[..., active[~pending]] = tables[..., ~pending]
                if not pending.any():
                    break
                active, shapes, people, counts, tilts, tables = (
                    values.compress(pending, axis=-1)
                    for values in (active, shapes, people, counts, tilts, tables)
                )
        return point

    @cached_property
    def variances(self) -> Array:
        return self.tables * (1 + self.tables / self.shapes)

    @property
    def log_density(self) -> Array:
        fit, sizes = _TwoWayFit(self.variances), self.shapes.sum(axis=1)
        fit.solve(np.zeros_like(sizes), np.zeros_like(self.shapes[0]))
        exponent = (self.shapes * self._log_ratios + self.tilts * self.tables).sum(axis=(0, 1))
        row_terms = special.gammaln(self.people + sizes) - special.gammaln(sizes)
        return exponent - fit.compute_log_det() / 2 - row_terms.sum(axis=0)

    @property
    def gradient(self) -> Array:
        """The derivative of ``log_density`` in each log α."""
        (leverages, _, fitted), sizes = self._curvature_terms, self.shapes.sum(axis=1)
        row_terms = special.digamma(self.people + sizes) - special.digamma(sizes)
        first_order = self.shapes * (self._log_ratios - row_terms[:, None])
        return first_order - (leverages - self.tables * fitted) / 2

    @property
    def mean(self) -> Array:
        """The expected table given both margins, to the next order. A small cell's may be negative."""
        _, skew, fitted = self._curvature_terms
        return self.tables - (skew - self.variances * fitted) / 2

    @cached_property
    def _log_ratios(self) -> Array:
        """−log(1 − exp(−s))."""
        return np.log1p(1 / np.expm1(self.tilts))

    @cached_property
    def _curvature_terms(self) -> tuple[Array, Array, Array]:
        """The leverages, those times the third cumulant over the second, and the fit of the latter."""
        fit = _TwoWayFit(self.variances)
        fit.solve(np.zeros_like(self.people), np.zeros_like(self.variances[0]))
        leverages = fit.compute_leverages()
        skew = leverages * (1 + 2 * self.tables / self.shapes)
        return leverages, skew, fit.solve(skew.sum(axis=1), skew.sum(axis=0))
