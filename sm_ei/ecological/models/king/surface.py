"""Σ log R over many units with several covariates, by interpolation on a grid.

For any number of covariates, log R depends on a unit only through its two means, and smoothly. So
for each parameter vector it is interpolated over the box that contains the units' means. With two
covariates of US counties, a fit without it takes 2.6 times as long for 300 units, and 7.7 times for
3,114.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import map_blocks, split_into_blocks
from sm_ei.numerics.square_grid import SquareGrid

_GRID_SIZES = np.array([5, 7, 10, 14, 20, 28, 40])
# One unit's exact log R costs about as much as this many nodes along one side of a grid.
_UNIT_COST = 15
_MAX_NODES = 400


@dataclass(frozen=True)
class Surface:
    """Distinct rows of covariates, and the number of units with each.

    Its sums are NaN for a vector whose grid would cost more than evaluating every unit.
    """

    covariates: Array
    counts: Array
    group: Array

    def sum_log_mass(self, working: Array, tolerance: float) -> Array:
        """Return Σ counts × log R for each vector."""
        return self._map_grids(self._sum_values, 1, working, tolerance)[:, 0]

    def differentiate_log_mass(self, working: Array, tolerance: float) -> Array:
        """Return that sum in row 0, and its gradient in the other rows."""
        return self._map_grids(self._sum_slopes, 1 + working.shape[1], working, tolerance).T

    def _compute_shifts(self, working: Array) -> Array:
        """Return the covariates' effect on the means, by (group, vector, unit)."""
        return np.array([(working[:, 5:] * (self.group == g)) @ self.covariates.T for g in (0, 1)])

    def _map_grids(
        self,
        function: Callable[[SquareGrid, Array], Array],
        column_count: int,
        working: Array,
        tolerance: float,
    ) -> Array:
        """Apply ``function`` to each vector's grid and its units' coordinates, from −1 to 1."""
        unit_count = len(self.covariates)

        def compute_range(block: slice) -> Array:
            shifts = self._compute_shifts(working[block])
            return np.array([shifts.min(axis=2), shifts.max(axis=2)])

        blocks = split_into_blocks(len(working), unit_count, 2**17)
        low, high = np.concatenate(list(map_blocks(compute_range, blocks)), axis=2)
        middle, radius, sd = (low + high) / 2, (high - low) / 2 + 1e-12, np.exp(working[:, 2:4].T)
        # log R is analytic to about 2.8 conditional standard deviations from the real axis.
        standard_radius = (radius / sd).max(axis=0) * np.cosh(working[:, 4])
        required = 0.75 * np.log(self.counts.sum() / tolerance) / np.arcsinh(2.8 / standard_radius)
        size_index = np.searchsorted(_GRID_SIZES, required)

        def build_grids(vectors: Array | slice, nodes: Array) -> SquareGrid:
            centre = working[vectors, :2].T + middle[:, vectors]
            means = centre[..., None] + radius[:, vectors, None] * nodes
            return SquareGrid(means, sd[:, vectors], working[vectors, 4])

        def interpolate_vectors(vectors: Array, size: int) -> Array:
            def interpolate_block(block: slice) -> Array:
                rows = vectors[block]
                shifts = self._compute_shifts(working[rows]) - middle[:, rows, None]
                grids = build_grids(rows, _get_chebyshev_rule(size)[0])
                return function(grids, shifts / radius[:, rows, None])

            blocks = split_into_blocks(len(vectors), max(unit_count, 32 * size**2), 2**17)
            return np.vstack(list(map_blocks(interpolate_block, blocks)))

        node_counts = build_grids(slice(None), np.array([-1, 1])).node_counts
        order = np.argsort(node_counts)  # the vectors of a block then need similar numbers of nodes
        total = np.full((len(working), column_count), np.nan)
        for index, size in enumerate(_GRID_SIZES.tolist()):
            is_cheaper = node_counts < min(_UNIT_COST * unit_count / size, _MAX_NODES)
            if len(vectors := order[((size_index == index) & is_cheaper)[order]]):
                total[vectors] = interpolate_vectors(vectors, size)
        return total

    def _sum_values(self, grid: SquareGrid, coordinates: Array) -> Array:
        coefficients = _fit_polynomials(grid.compute_log_mass())
        moments = np.zeros_like(coefficients)
        for block in split_into_blocks(coordinates.shape[2], 2 * coordinates.shape[1], 2**14):
            first, second = self._evaluate_basis(coordinates, block, moments.shape[1])
            moments += first @ second.mT
        return np.einsum("mjk,mjk->m", coefficients, moments)[:, None]

    def _sum_slopes(self, grid: SquareGrid, coordinates: Array) -> Array:
        coefficients = _fit_polynomials(grid.differentiate_log_mass())
        moments = np.zeros_like(coefficients[0])
        alpha = np.zeros((2, coordinates.shape[1], len(self.group)))
        for block in split_into_blocks(coordinates.shape[2], 2 * coordinates.shape[1], 2**14):
            first, second = self._evaluate_basis(coordinates, block, moments.shape[1])
            moments += first @ second.mT
            by_unit = np.einsum("gmju,mju->gmu", coefficients[1:3] @ second, first)
            alpha += by_unit @ self.covariates[block]
        sums = np.einsum("smjk,mjk->ms", coefficients, moments)
        return np.hstack([sums, np.where(self.group == 0, *alpha)])

    def _evaluate_basis(self, coordinates: Array, units: slice, size: int) -> Array:
        """Return Chebyshev's counts × Tj(first) and Tj(second), by (axis, vector, j, unit)."""
        doubled = 2 * coordinates[..., units]
        terms = np.empty((size, *doubled.shape))
        terms[0, 0], terms[0, 1] = self.counts[units], 1
        terms[1] = terms[0] * coordinates[..., units]
        for k in range(2, size):
            np.multiply(doubled, terms[k - 1], out=terms[k])
            terms[k] -= terms[k - 2]
        return terms.transpose(1, 2, 0, 3)


@cache
def _get_chebyshev_rule(size: int) -> tuple[Array, Array]:
    """Return Chebyshev's nodes, and the matrix that maps values there to coefficients."""
    nodes = chebyshev.chebpts1(size)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, size - 1))


def _fit_polynomials(values: Array) -> Array:
    """Return the interpolating coefficients of each vector's grid, by (…, vector, j, k)."""
    matrix = _get_chebyshev_rule(values.shape[-1])[1]
    return matrix @ values @ matrix.T
