"""The bivariate normal's probability of the unit square, on a grid of its two means.

Given a common factor t the two coordinates are independent (Dunnett and Sobel 1955). So the
integral over t is a matrix product, and a grid costs in proportion to its side, not its area.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sm_ei.numerics import Array, normal

# t is truncated at this many standard deviations.
_FACTOR_LIMIT = 6.5


@dataclass(frozen=True)
class SquareGrid:
    """Many grids. ``means`` are by (axis, grid, node), ``sd`` by (axis, grid), and atanh ρ by grid."""

    means: Array
    sd: Array
    fisher_z: Array

    @cached_property
    def _signs(self) -> Array:
        """By (axis, grid, 1). The second axis is reflected where ρ is negative."""
        return np.array([np.ones(len(self.fisher_z)), np.copysign(1, self.fisher_z)])[..., None]

    @cached_property
    def _centres(self) -> Array:
        """The square's centre in standard units."""
        return self._signs * (0.5 - self.means) / self.sd[..., None]

    @cached_property
    def _rho(self) -> Array:
        return np.tanh(np.abs(self.fisher_z))

    @cached_property
    def _window(self) -> tuple[Array, Array]:
        """The limits of integration in t for each grid.

        Given a point of the square, t is normal. And for any square, t has a standard deviation of
        at most 1 about its value at the square's most probable point.
        """
        slope, half_width = np.sqrt(self._rho) / (1 + self._rho), 0.5 / self.sd
        factor_sd = np.exp(-np.abs(self.fisher_z))

        def compute_limit(centres: Array) -> Array:
            by_square = slope * (centres + half_width).sum(axis=0) + _FACTOR_LIMIT * factor_sd
            by_mode = 2 * slope * (centres - half_width).max(axis=0, initial=0) + _FACTOR_LIMIT + 1
            return np.minimum(by_square, by_mode)

        return -compute_limit(-self._centres.min(axis=2)), compute_limit(self._centres.max(axis=2))

    @property
    def node_counts(self) -> Array:
        """The number of values of t for each grid, at steps of 0.9 conditional standard deviations."""
        low, high = self._window
        return np.ceil((high - low) * np.exp(np.abs(self.fisher_z)) / 0.9) + 1

    @cached_property
    def _factor(self) -> Array:
        """The trapezoid rule's values of t, by (grid, 1, value)."""
        return np.linspace(*self._window, int(self.node_counts.max()), axis=1)[:, None]

    @cached_property
    def _conditional_sd(self) -> Array:
        """A coordinate's standard deviation given t, in standard units."""
        return np.sqrt(1 - self._rho)[:, None, None]

    @cached_property
    def _shift(self) -> Array:
        """A coordinate's mean given t, in conditional standard deviations."""
        return np.sqrt(self._rho)[:, None, None] / self._conditional_sd * self._factor

    def _compute_intervals(self) -> tuple[Array, Array]:
        """Return the centre and half width of each side given t, by (axis, grid, node, value)."""
        centre = self._centres[..., None] / self._conditional_sd - self._shift
        half_width = 0.5 / self.sd[..., None, None] / self._conditional_sd
        return centre, np.broadcast_to(half_width, centre.shape)

    def _integrate_factor(self, log_sides: Array) -> tuple[Array, Array, Array]:
        """Return log R, each axis' scaled terms, and the sums of their products."""
        log_sides += normal.log_pdf(self._factor) / 2
        maxima = log_sides.max(axis=3, keepdims=True)
        log_sides -= maxima
        terms = np.exp(log_sides.clip(-340, 0, out=log_sides), out=log_sides)
        sums = terms[0] @ terms[1].mT
        sums[sums < 1e-135] = np.nan
        step = self._factor[..., 1:2] - self._factor[..., :1]
        return np.log(sums * step) + maxima[0] + maxima[1].mT, terms, sums

    def compute_log_mass(self) -> Array:
        """Return log R to about 1e-10, by (grid, first mean, second mean); NaN on underflow."""
        return self._integrate_factor(normal.log_probability(*self._compute_intervals()))[0]

    def differentiate_log_mass(self) -> Array:
        """Return log R, and then its slopes in the two means, the two log sds and atanh ρ."""
        log_sides, mean, square = normal.compute_moments(*self._compute_intervals())
        log_mass, terms, sums = self._integrate_factor(log_sides)
        by_mean = terms * mean * (self._signs[..., None] / self._conditional_sd)
        by_sd = terms * (square - 1 + self._shift * mean)
        slopes = [
            by_mean[0] @ terms[1].mT / self.sd[0, :, None, None],
            terms[0] @ by_mean[1].mT / self.sd[1, :, None, None],
            by_sd[0] @ terms[1].mT,
            terms[0] @ by_sd[1].mT,
            # The slope in ρ is the mixed second derivative in the means (Plackett 1954).
            by_mean[0] @ by_mean[1].mT * (1 - self._rho**2)[:, None, None],
        ]
        return np.array([log_mass, *(slope / sums for slope in slopes)])
