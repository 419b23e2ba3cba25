"""Truncated normals: on an interval, and bivariate on the unit square. Accurate far into the tails.

An interval is given by its centre and half width, so that reflecting it into the lower tail, where
nothing cancels, is one ``abs``. A probability has the precision of its arguments. The Gauss rules
at the end integrate these probabilities.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.monte_carlo import draw_normals

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)
# Below this half width a difference of two probabilities loses more digits than a series does.
_SERIES_HALF_WIDTH, _SERIES_HALF_WIDTH_FLOAT32 = 1e-4, 2e-3
# For fewer intervals, the table's fixed cost exceeds that of scipy's function.
_MIN_TABLE_LOOKUPS = 500
# Mills' ratio is nearly a polynomial in 1 / (this + x).
_MILLS_SHIFT = 3.5

_SIGNS = np.array([1.0, -1.0])
_CORNER_SIGNS = np.outer(_SIGNS, _SIGNS)[..., None]
_EDGES = np.array([[0.0], [1.0]])
_STRONG_FISHER_Z = 0.85


class _LookupTable:
    """A piecewise polynomial approximation of a function. For log Φ it is 8 times as fast as scipy.

    Arguments below ``low`` are passed to ``function``, and those above ``high`` are clipped.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        low: int,
        high: int,
        cells_per_unit: int,
        degree: int,
        dtype: np.dtype,
    ) -> None:
        self.function, self.low, self.high = function, low, high
        self.cells_per_unit = cells_per_unit
        nodes = (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
        cells = np.arange((high - low) * cells_per_unit + 1)
        values = function(low + (cells + nodes[:, None]) / cells_per_unit)
        self.coefficients = np.linalg.inv(np.vander(nodes)) @ (values - values[0])
        self.coefficients[-1] += values[0]
        self.coefficients = self.coefficients.astype(dtype)

    def __call__(self, x: Array) -> Array:
        position = x.clip(-np.inf, self.high)
        position -= self.low
        position *= self.cells_per_unit
        outside = None
        if not position.min(initial=0) >= 0:
            outside = ~(position >= 0)
            position[outside] = 0
        floor = np.floor(position)
        position -= floor
        cell = floor.astype(np.intp)
        value = self.coefficients[0].take(cell, mode="wrap")  # faster than checking the bounds
        for coefficient in self.coefficients[1:]:
            value *= position
            value += coefficient.take(cell, mode="wrap")
        if outside is not None:
            value[outside] = self.function(x[outside])
        return value


@cache
def _get_log_cdf_table(approximate: bool, dtype: np.dtype) -> _LookupTable:
    """Return the table of log Φ, accurate to 1e-6 if ``approximate`` and otherwise to 1e-12."""
    cells_per_unit, degree = (256, 1) if approximate else (128, 3)
    return _LookupTable(special.log_ndtr, -64, 9, cells_per_unit, degree, dtype)


@cache
def _get_logit_quantile_table(dtype: np.dtype) -> _LookupTable:
    def compute_quantile(logit: Array) -> Array:
        return np.copysign(special.ndtri_exp(special.log_expit(-np.abs(logit))), logit)

    return _LookupTable(compute_quantile, -128, 40, 64, 1, dtype)


def log_pdf(z: Array) -> Array:
    """log φ(z)."""
    return -0.5 * z * z - LOG_SQRT_2PI


def log_cdf(z: Array) -> Array:
    """log Φ(z), to 1e-6."""
    return _get_log_cdf_table(True, z.dtype)(z)


@cache
def _fit_mills_polynomial() -> list[float]:
    x = 2 * _MILLS_SHIFT / (np.polynomial.chebyshev.chebpts1(9) + 1) - _MILLS_SHIFT
    t = 1 / (_MILLS_SHIFT + x)
    return np.linalg.solve(np.vander(t), special.erfcx(x / np.sqrt(2)) / (2 * t)).tolist()


def _compute_scaled_tail(x: Array) -> Array:
    """Φ(−x) exp(x² / 2) for x ≥ 0, to a relative 5e-7."""
    t = x + _MILLS_SHIFT
    np.divide(1, t, out=t)
    first, *remaining = _fit_mills_polynomial()
    value = first * t
    for coefficient in remaining:
        value += coefficient
        value *= t
    return value


def _compute_negative_exp(x: Array) -> Array:
    """Compute exp(−x) in place, with x clipped to avoid subnormal numbers, which are slow."""
    return np.exp(np.negative(x.clip(0, 30, out=x), out=x), out=x)


def _split_probability_float32(centre: Array, half_width: Array) -> tuple[Array, Array]:
    """Compute ``split_probability`` without tables, in half the time of double precision."""
    distance = np.abs(centre)
    upper = half_width - distance
    lower_tail = _compute_scaled_tail(distance + half_width)
    distance *= half_width
    distance += distance
    lower_tail *= _compute_negative_exp(distance)
    # Below 0, Φ(upper) is the tail and its exponent stays in logs. Above 0 it is 1 − tail.
    above = (upper > 0).astype(np.float32)
    factor = _compute_scaled_tail(np.abs(upper))
    factor *= 1 - 2 * above
    factor -= lower_tail
    upper *= upper
    upper *= 0.5
    exponent = upper * above
    log_scale = np.subtract(exponent, upper, out=upper)
    factor *= _compute_negative_exp(exponent)
    factor += above
    return log_scale, factor


def _compute_lower_tail(centre: Array, half_width: Array, approximate: bool) -> tuple[Array, Array]:
    """Return log Φ(upper end) and Φ(lower end) / Φ(upper end) of the reflected interval."""
    use_table = approximate or centre.size > _MIN_TABLE_LOOKUPS
    table = _get_log_cdf_table(approximate, centre.dtype) if use_table else special.log_ndtr
    distance = np.abs(centre)
    log_upper = table(upper := half_width - distance)
    distance += half_width
    # Beyond this distance the lower end changes no digit, and would fall outside the table.
    np.minimum(distance, (10 - upper).clip(30, np.inf), out=distance)
    ratio = table(np.negative(distance, out=distance))
    ratio -= log_upper
    return log_upper, np.exp(ratio.clip(-80, 0, out=ratio), out=ratio)


def split_probability(centre: Array, half_width: Array, approximate: bool) -> tuple[Array, Array]:
    """Return a and b, where P(|Z − centre| ≤ half_width) = exp(a) b. All the arrays have one shape."""
    if centre.dtype == np.float32:
        (log_scale, factor), limit = (
            _split_probability_float32(centre, half_width),
            _SERIES_HALF_WIDTH_FLOAT32,
        )
    else:
        log_scale, ratio = _compute_lower_tail(centre, half_width, approximate)
        factor, limit = np.subtract(1, ratio, out=ratio), _SERIES_HALF_WIDTH
    if half_width.min(initial=1) < limit:
        narrow = half_width < limit
        c, h = centre[narrow], half_width[narrow]
        tilt = np.abs(2 * c * h) + 1e-20
        log_scale[narrow] = log_pdf(c) + tilt / 2 - h * h / 6
        factor[narrow] = 2 * h * -np.expm1(-tilt) / tilt
    return log_scale, factor


def log_probability(centre: Array, half_width: Array, approximate: bool = False) -> Array:
    """log P(|Z − centre| ≤ half_width). The two arrays have one shape."""
    log_scale, factor = split_probability(centre, half_width, approximate)
    log_scale += np.log(factor, out=factor)
    return log_scale


def compute_moments(centre: Array, half_width: Array) -> tuple[Array, Array, Array]:
    """Return the interval's log probability, and E[Z] and E[Z²] within it."""
    log_mass = log_probability(centre, half_width)
    lower, upper = centre - half_width, centre + half_width
    at_lower = np.exp(log_pdf(lower) - log_mass)
    at_upper = np.exp(log_pdf(upper) - log_mass)
    first = at_lower - at_upper
    second = 1 + lower * at_lower - upper * at_upper
    narrow = half_width < _SERIES_HALF_WIDTH
    if narrow.any():
        c, variance = centre[narrow], half_width[narrow] ** 2 / 3
        first[narrow] = c * (1 - variance)
        second[narrow] = first[narrow] ** 2 + variance
    return log_mass, first, second


def draw_position(centre: Array, half_width: Array, rng: np.random.Generator) -> Array:
    """Draw Z within each interval by inversion, and return (Z − centre) / half_width."""
    log_upper, ratio = _compute_lower_tail(centre, half_width, approximate=True)
    fraction = rng.random(centre.shape).astype(centre.dtype, copy=False)
    fraction *= ratio - 1
    fraction += 1
    fraction.clip(1e-9, 1, out=fraction)  # rounding can make it 0
    # logit(p) for p = fraction × Φ(upper end), computed in logs because Φ may underflow.
    complement = np.exp(log_upper)
    complement *= fraction
    np.subtract(1, complement, out=complement)
    fraction /= complement.clip(np.finfo(centre.dtype).epsneg, 1, out=complement)
    log_upper += np.log(fraction, out=fraction)
    position = _get_logit_quantile_table(centre.dtype)(log_upper)
    position += np.abs(centre)
    position /= np.copysign(half_width, -centre)
    return np.clip(position, -1, 1, out=position)


@dataclass(frozen=True)
class SquareNormal:
    """Many bivariate normals, each truncated to [0, 1]².

    ``mean`` and ``sd`` have shape (2, m) and ``fisher_z``, the atanh of the correlation, (m,).
    """

    mean: Array
    sd: Array
    fisher_z: Array

    @cached_property
    def rho(self) -> Array:
        return np.tanh(self.fisher_z)

    @cached_property
    def _conditional_sd(self) -> Array:
        """√(1 − ρ²)."""
        return 1 / np.cosh(self.fisher_z)

    @cached_property
    def _edges(self) -> Array:
        """The square's edges in standard units, by (axis, lower or upper, m)."""
        return (_EDGES - self.mean[:, None]) / self.sd[:, None]

    @cached_property
    def log_mass(self) -> Array:
        """log R, the untruncated probability of the square, to about 1e-8 however small R is."""
        log_mass = _integrate_over_correlation(self._edges, self.fisher_z)
        if len(failed := np.flatnonzero(np.isnan(log_mass))):
            edges, fisher_z = self._edges[..., failed], self.fisher_z[failed]
            # Far in the tail, the rotated slices change within a thin layer at the corners.
            far = np.maximum(edges[:, 0], -edges[:, 1]).max(axis=0) > 12
            fine = far & (np.abs(fisher_z) >= _STRONG_FISHER_Z)
            fine |= fine.any() and len(failed) < 100  # cheaper than a second call
            for mask, node_count in ((~fine, 28), (fine, 72)):
                if mask.any():
                    log_mass[failed[mask]] = _integrate_over_slices(
                        edges[..., mask], fisher_z[mask], node_count
                    )
        return log_mass

    def _compute_standard_log_density(self, first: Array, second: Array) -> Array:
        """Return the untruncated log density in standard units, without its 1 / √(1 − ρ²)."""
        return log_pdf(first) + log_pdf((second - self.rho * first) / self._conditional_sd)

    @cached_property
    def _edge_density(self) -> Array:
        """Each axis' marginal density at its two edges, in standard units."""
        other = self._edges[::-1]
        centre = ((other[:, :1] + other[:, 1:]) / 2 - self.rho * self._edges) / self._conditional_sd
        half_width = np.repeat(np.diff(other, axis=1) / (2 * self._conditional_sd), 2, axis=1)
        log_section = log_probability(centre, half_width)
        return np.exp(log_pdf(self._edges) + log_section - self.log_mass)

    @cached_property
    def mean_slope(self) -> Array:
        """∂ log R / ∂ mean, times sd."""
        return self._edge_density[:, 0] - self._edge_density[:, 1]

    @cached_property
    def log_sd_slope(self) -> Array:
        """∂ log R / ∂ log sd."""
        terms = self._edges * self._edge_density
        return terms[:, 0] - terms[:, 1]

    @cached_property
    def rho_slope(self) -> Array:
        """∂ log R / ∂ρ: the signed sum of the density at the corners (Plackett 1954)."""
        first, second = self._edges[0, :, None], self._edges[1, None, :]
        log_density = self._compute_standard_log_density(first, second)
        corners = _CORNER_SIGNS * np.exp(log_density - self.log_mass)
        return corners.sum(axis=(0, 1)) / self._conditional_sd

    @property
    def slopes(self) -> Array:
        """The gradient of log R in the two means, the two log sds and atanh ρ, (5, m)."""
        by_fisher_z = self.rho_slope * (1 - self.rho**2)
        return np.vstack([self.mean_slope / self.sd, self.log_sd_slope, by_fisher_z])

    @cached_property
    def truncated_mean(self) -> Array:
        """The mean within the square, (2, m)."""
        return self.mean + self.sd * (self.mean_slope + self.rho * self.mean_slope[::-1])

    @cached_property
    def mean_jacobian(self) -> Array:
        """∂ truncated mean / ∂ mean, (2, 2, m): the truncated covariance over the untruncated."""
        slope = self.mean_slope
        second_derivative = self.log_sd_slope - self.rho * self.rho_slope - slope**2
        cross = self.rho_slope - slope[0] * slope[1]
        diagonal = 1 + second_derivative + self.rho * cross
        off_diagonal = (cross + self.rho * second_derivative[::-1]) * self.sd / self.sd[::-1]
        return np.array([[diagonal[0], off_diagonal[0]], [off_diagonal[1], diagonal[1]]])

    @cached_property
    def truncated_covariance(self) -> Array:
        """The covariance within the square, (2, 2, m)."""
        cross = self.rho * self.sd[0] * self.sd[1]
        untruncated = np.array([[self.sd[0] ** 2, cross], [cross, self.sd[1] ** 2]])
        return np.einsum("ijm,jkm->ikm", self.mean_jacobian, untruncated)

    def log_density(self, points: Array) -> Array:
        """Return the log density at ``points``, of shape (2, m), within the square."""
        first, second = (points - self.mean) / self.sd
        untruncated = self._compute_standard_log_density(first, second)
        return untruncated - np.log(self.sd[0] * self.sd[1] * self._conditional_sd) - self.log_mass

    def draw(self, rng: np.random.Generator) -> Array:
        """One exact draw from each distribution, (2, m).

        The first coordinate's density is a normal times the log-concave probability of its
        section. The tangent of that log probability gives a rejection envelope that stays close
        however far the square lies in the tail.
        """
        centre = self._edges.mean(axis=1)
        half_width = 0.5 / self.sd
        section_width = half_width[1] / self._conditional_sd
        anchor = (np.clip(self.truncated_mean[0], 0, 1) - self.mean[0]) / self.sd[0]
        section = (centre[1] - self.rho * anchor) / self._conditional_sd
        log_at_anchor, section_mean, _ = compute_moments(section, section_width)
        tilt = section_mean * self.rho / self._conditional_sd
        position = np.empty_like(centre)
        pending = np.arange(len(anchor))
        while len(pending):
            first = draw_position(centre[0, pending] - tilt[pending], half_width[0, pending], rng)
            z = centre[0, pending] + first * half_width[0, pending]
            section = (centre[1, pending] - self.rho[pending] * z) / self._conditional_sd[pending]
            position[:, pending] = first, draw_position(section, section_width[pending], rng)
            envelope = log_at_anchor[pending] + tilt[pending] * (z - anchor[pending])
            shortfall = envelope - log_probability(section, section_width[pending])
            pending = pending[rng.standard_exponential(len(pending)) < shortfall]
        return (position + 1) / 2

    def draw_by_rejection(self, rng: np.random.Generator) -> Array:
        """Draw as ``draw`` does, but much faster where most of each normal is within the square."""
        points, pending = np.empty_like(self.mean), np.arange(len(self.fisher_z))
        selection: Array | slice = slice(None)
        while len(pending) > 30:
            first, second = draw_normals((2, len(pending)), rng)
            second = self.rho[selection] * first + self._conditional_sd[selection] * second
            candidates = self.mean[:, selection] + self.sd[:, selection] * np.array([first, second])
            points[:, selection] = candidates
            outside = (np.abs(candidates - 0.5) > 0.5).any(axis=0)
            selection = pending = pending[outside]
            if outside.mean() > 0.8:
                break
        if len(pending):
            square = SquareNormal(
                self.mean[:, pending], self.sd[:, pending], self.fisher_z[pending]
            )
            points[:, pending] = square.draw(rng)
        return points


def _integrate_over_correlation(edges: Array, fisher_z: Array) -> Array:
    """log R as its value under independence plus the integral of ∂R/∂ρ; NaN where inaccurate.

    This is Drezner and Wesolowsky's (1990) integral, taken over atanh ρ so that it stays smooth
    for strong correlations.
    """
    centre, half_width = (edges[:, 1] + edges[:, 0]) / 2, (edges[:, 1] - edges[:, 0]) / 2
    independent = np.exp(log_probability(centre, half_width).sum(axis=0))
    # The integrand is at most the density at the farther of a corner's edges.
    contributes = edges**2 < -2 * np.log(1e-14 * independent + 1e-300)
    i, j, parent = np.nonzero(contributes[0, :, None] & contributes[1])
    first, second, limit = edges[0, i, parent], edges[1, j, parent], fisher_z.clip(-3, 3)[parent]
    difference_term, sum_term = (first - second) ** 2 / -8, (first + second) ** 2 / -8
    corners = np.exp((difference_term + sum_term).clip(-300, 0)) * limit / np.pi
    # A slowly varying integrand needs fewer nodes. For few corners, splitting costs more.
    smooth = (np.abs(limit) * (1 - (difference_term + sum_term) / 4) < 1) & (len(parent) > 500)
    for size, corner_indices in ((9, np.flatnonzero(smooth)), (20, np.flatnonzero(~smooth))):
        for block in split_into_blocks(len(corner_indices), size):
            indices = corner_indices[block]
            corners[indices] *= _average_corner_density(
                difference_term[indices], sum_term[indices], limit[indices], size
            )
    mass = independent + np.bincount(parent, np.where(i == j, corners, -corners), len(fisher_z))
    magnitude = independent + np.bincount(parent, np.abs(corners), len(fisher_z))
    negative_log_mass = -np.log(np.maximum(mass, 1e-300))
    accurate = (mass > 1e-4 * magnitude) & (np.abs(fisher_z) < 2.4)
    accurate &= (negative_log_mass < 200) & (negative_log_mass * np.abs(fisher_z) < 40)
    return np.where(accurate, -negative_log_mass, np.nan)


def _average_corner_density(
    difference_term: Array, sum_term: Array, limit: Array, size: int
) -> Array:
    """The mean of exp(apart × e²ᶻ + together × e⁻²ᶻ) / (2 cosh z), for z from 0 to ``limit``."""
    nodes, weights = get_legendre_rule(size)
    growth = np.exp(nodes[:, None] * limit)
    decay = 1 / growth
    measure = growth + decay
    growth *= growth
    growth *= difference_term
    decay *= decay
    decay *= sum_term
    growth += decay
    integrand = np.exp(growth.clip(-300, 0, out=growth), out=growth)
    integrand /= measure
    return weights @ integrand


def _integrate_over_slices(edges: Array, fisher_z: Array, size: int) -> Array:
    """log R by quadrature over v of the probability of each slice in u, in logs.

    u and v are independent, and the square is a parallelogram in them. Its sides must have slopes
    within ±1 for the slices to change smoothly. For a weak correlation v can be the first axis; for
    a strong one the axes are rotated to the principal ones.
    """
    first = edges[0]
    second = np.where(fisher_z < 0, -edges[1, ::-1], edges[1])
    strength = np.abs(fisher_z)
    rotated = strength >= _STRONG_FISHER_Z
    corner_first, corner_second = first[[0, 0, 1, 1]], second[[0, 1, 1, 0]]
    # If rotated, first = along × u + across × v. In both cases, second = along × u − across × v.
    along = np.where(rotated, np.sqrt(1 / (1 + np.exp(-2 * strength))), 1 / np.cosh(strength))
    across = np.where(rotated, along * np.exp(-strength), -np.tanh(strength))
    v = np.divide(corner_first - corner_second, 2 * across, out=corner_first, where=rotated)
    u = (corner_second + across * v) / along
    limits = np.where(rotated, first, -np.inf * _SIGNS[:, None])

    def get_slice_limits(
        abscissae: Array, parent: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        shift = across[parent] * abscissae
        lower = np.maximum(limits[0, parent] - shift, second[0, parent] + shift)
        upper = np.minimum(limits[1, parent] - shift, second[1, parent] + shift)
        return lower / along[parent], upper / along[parent]

    # The window in v: where the density in the square is within e^-26 of its greatest.
    step_u, step_v = u[[1, 2, 3, 0]] - u, v[[1, 2, 3, 0]] - v
    length2 = step_u**2 + step_v**2
    projection = -(u * step_u + v * step_v) / length2
    line_distance2 = (u * step_v - v * step_u) ** 2 / length2
    side_distance2 = line_distance2 + (projection - np.clip(projection, 0, 1)) ** 2 * length2
    inside = (first[0] < 0) & (first[1] > 0) & (second[0] < 0) & (second[1] > 0)
    radius2 = np.where(inside, 0, side_distance2.min(axis=0)) + 52
    half_chord = np.sqrt(np.maximum(radius2 - line_distance2, 0) / length2)
    ends = v + np.clip(projection + _SIGNS[:, None, None] * half_chord, 0, 1) * step_v
    ends = np.where(side_distance2 <= radius2, ends, np.nan).reshape(8, -1)
    poles = _SIGNS[:, None] * np.sqrt(radius2)
    lower, upper = get_slice_limits(poles)
    within = (lower < 0) & (upper > 0) & (poles > v.min(axis=0)) & (poles < v.max(axis=0))
    ends = np.concatenate([ends, np.where(within, poles, np.nan)])
    breaks = np.clip(np.sort(v, axis=0), np.fmin.reduce(ends), np.fmax.reduce(ends))

    nodes, weights = get_legendre_rule(size)
    widths = np.diff(breaks, axis=0)
    panel, parent = np.nonzero(widths > 0)
    abscissae = breaks[panel, parent] + widths[panel, parent] * nodes[:, None]
    lower, upper = get_slice_limits(abscissae, parent)
    half_width = np.maximum((upper - lower) / 2, 1e-200)
    log_slices = log_pdf(abscissae) + log_probability((lower + upper) / 2, half_width)
    # The density at the square's nearest point bounds that of every slice.
    log_peak = (52 - radius2) / 2
    scaled_slices = np.exp(np.maximum(log_slices - log_peak[parent], -600))
    masses = widths[panel, parent] * (weights @ scaled_slices)
    return log_peak + np.log(np.bincount(parent, masses, len(log_peak)))


@cache
def get_legendre_rule(size: int) -> tuple[Array, Array]:
    """Return the Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


def build_empirical_rule(values: Array, counts: Array, size: int) -> tuple[Array, Array]:
    """Return the Gauss nodes and weights of the discrete measure with ``counts`` at ``values``.

    The rule is exact for polynomials of degree below 2 × ``size``. ``values`` must be distinct and
    number more than ``size``. Lanczos' recurrence gives the Jacobi matrix, and its eigenvectors
    give the rule (Golub and Welsch 1969).
    """
    basis = np.empty((size, len(values)))
    vector = np.sqrt(counts)
    for k in range(size):
        for _ in range(2):  # one pass does not keep the basis orthogonal
            vector = vector - (basis[:k] @ vector) @ basis[:k]
        basis[k] = vector / np.linalg.norm(vector)
        vector = values * basis[k]
    nodes, vectors = np.linalg.eigh((basis * values) @ basis.T)
    return nodes, counts.sum() * vectors[0] ** 2
