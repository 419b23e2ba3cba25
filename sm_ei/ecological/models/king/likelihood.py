"""King's likelihood and its score: equation 10 of Imai and King, with all its constants.

``Lines`` and ``CensoredLines`` integrate the density along each unit's tomography line, and
``Likelihood`` normalises those integrals and sums them.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sm_ei.ecological.models.king.parameters import build_unit_distributions
from sm_ei.ecological.models.king.surface import Surface
from sm_ei.numerics import Array, normal
from sm_ei.numerics.blocks import map_blocks, select_rows, split_into_blocks
from sm_ei.numerics.normal import build_empirical_rule, get_legendre_rule

# A line that is a single corner point gets this length, and its likelihood is divided by it.
_CORNER_LENGTH = 1e-12

# A rate within this distance of 0 or 1 is near the boundary. Units of under 1 / this people cannot
# resolve that.
BOUNDARY_WIDTH = 1 / 8
# Boundary units keep King's term if there is one, or they are at most this share of all units.
_MAX_UNCENSORED_SHARE = 0.02
# Above this share, T varies mostly by binomial noise, which King's model omits. Its intervals then
# missed most known rates, and some fits did not converge.
_MAX_BOUNDARY_SHARE = 0.25
# In people. Split blocks and rounded shares give such fractional counts instead of 0.
_ZERO_COUNT_TOLERANCE = 0.1 + 1e-4  # the margin keeps a rounded 0.1 within the tolerance
# One group's rate may be this many times closer to the boundary than the pooled rate. Nodes that
# missed it would overstate the probability, and bias that rate toward the boundary.
_NODE_SCALE_RATIO = 30

_RULE_SIZES = np.array([3, 4, 6, 8, 12, 16, 24, 32, 64])
# In standard units. If the mean varies more over the units, no Gauss rule is accurate for log R.
_MAX_MEAN_RANGE = 150
_BLOCK_ELEMENTS = 2**17
# SquareNormal's temporary elements for each distribution, and its overhead in distributions.
_SQUARE_ELEMENTS, _SQUARE_OVERHEAD = 16, 1000
# The error allowed in Σ log R: by default, and in an approximate value and score.
_TOLERANCE, _APPROXIMATE_VALUE_TOLERANCE, _APPROXIMATE_SCORE_TOLERANCE = 1e-8, 5e-3, 1e-3
# The same for ``Surface``, whose error estimate is crude. An approximate score only proposes moves.
_SURFACE_TOLERANCE, _SURFACE_SCORE_TOLERANCE = 1e-11, 2.0
_MIN_SURFACE_ROWS = 51
# A vector whose rounding error bound is larger uses double precision. Typical errors are a sixth.
_MAX_FLOAT32_ERROR = 0.01


def compute_gap_bounds(x: Array, t: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum gap that keep both rates within [0, 1]."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return -np.fmin(t / (1 - x), (1 - t) / x), np.fmin((1 - t) / (1 - x), t / x)


@dataclass(frozen=True)
class LineCoefficients:
    """Parameter vectors, one a column, arranged so that a line's terms are matrix products."""

    covariance: Array  # σb², σw², σbw
    root_det: Array
    residual: Array
    centre: Array

    @classmethod
    def from_working(cls, working: Array, group: Array, dtype: type = float) -> LineCoefficients:
        """Arrange ``working``. ``dtype`` sets the precision of the arithmetic in ``Lines``."""
        sd = np.exp(working[:, 2:4].T)
        product = sd[0] * sd[1]
        covariance = np.array([sd[0] ** 2, sd[1] ** 2, product * np.tanh(working[:, 4])])
        root_det = product / np.cosh(working[:, 4])
        # The line's midpoint minus the mean, by term. Terms of b multiply ωw, and those of w −ωb.
        terms = np.ones((4 + len(group), len(working)))
        terms[2:4], terms[4:] = -working[:, :2].T, -working[:, 5:].T
        bb, ww, bw = covariance / root_det
        term_group = np.concatenate([[0, 1, 0, 1], group])
        centre = np.array([[ww, -bw], [bw, -bb]])[:, term_group] * terms
        parts = covariance, root_det, terms[1:], centre.reshape(-1, len(working))
        return cls(*(part.astype(dtype, copy=False) for part in parts))


class Lines:
    """The units' tomography lines. Methods take a block of units and return (unit, vector) arrays.

    A unit's rates are b = T + (1 − X) s and w = T − X s, where s = b − w is the gap between the
    groups. In these terms X = 0 and X = 1 are ordinary cases. Given T the gap is normal (equation
    11 of Imai and King, corrected), truncated to the segment within the unit square.
    """

    def __init__(self, x: Array, t: Array, covariates: Array, group: Array) -> None:
        self.x, self.t, self.covariates, self.group = x, t, covariates, group
        lowest, highest = compute_gap_bounds(x, t)
        self.middle, self.half_length = (lowest + highest) / 2, (highest - lowest) / 2
        is_corner = self.half_length <= 0
        self._positive_half_length = np.where(is_corner, _CORNER_LENGTH / 2, self.half_length)
        self.log_constant = np.where(is_corner, -np.log(_CORNER_LENGTH), 0)
        self.log_constant -= normal.LOG_SQRT_2PI
        self.shares = np.column_stack([x, 1 - x])
        self._variance_terms = np.column_stack([x**2, (1 - x) ** 2, 2 * x * (1 - x)])
        self._residual_terms = np.column_stack([t, self.design])
        midpoint = [t + (1 - x) * self.middle, t - x * self.middle]
        terms = np.column_stack([*midpoint, np.ones((len(x), 2)), covariates])
        self._centre_terms = np.hstack([terms * self.shares[:, 1:], terms * self.shares[:, :1]])

    def __len__(self) -> int:
        return len(self.x)

    @property
    def design(self) -> Array:
        """The design matrix of Goodman's regression: a column for each mean and each α."""
        return np.hstack([self.shares, self.covariates * self.shares[:, self.group]])

    @property
    def smaller_group(self) -> int:
        return int(self.x.mean() > 0.5)

    def take(self, units: Array | slice) -> Lines:
        return Lines(self.x[units], self.t[units], self.covariates[units], self.group)

    def _standardise_line(
        self, coefficients: LineCoefficients, units: slice
    ) -> tuple[Array, Array, Array]:
        """Return T's untruncated sd, and the line's centre and half width in standard units."""
        sd = _multiply(self._variance_terms[units], coefficients.covariance)
        np.sqrt(sd, out=sd)
        centre = _multiply(self._centre_terms[units], coefficients.centre)
        centre /= sd
        half_width = sd * self._positive_half_length[units, None].astype(sd.dtype, copy=False)
        half_width /= coefficients.root_det
        return sd, centre, half_width

    def compute_log_integral(
        self, coefficients: LineCoefficients, units: slice, approximate: bool = False
    ) -> Array:
        """Integrate the untruncated density along each line, in logs and without ``log_constant``."""
        sd, centre, half_width = self._standardise_line(coefficients, units)
        value, factor = normal.split_probability(centre, half_width, approximate)
        residual = _multiply(self._residual_terms[units], coefficients.residual)
        residual /= sd
        residual *= residual
        residual *= 0.5
        value -= residual
        factor /= sd
        value += np.log(factor, out=factor)
        return value

    def differentiate_log_integral(
        self, coefficients: LineCoefficients, units: slice
    ) -> tuple[Array, Array]:
        """Return the log integral, and its gradient in the unit's (μb, μw, log σb, log σw, atanh ρ).

        With y = Σ⁻¹ (rates − μ), they are E[y] for μ and (E[y yᵀ] − Σ⁻¹) / 2 for Σ, along the line.
        """
        sd, centre, half_width = self._standardise_line(coefficients, units)
        log_mass, first, second = normal.compute_moments(centre, half_width)
        residual = self._residual_terms[units] @ coefficients.residual / sd
        (bb, ww, bw), root_det = coefficients.covariance, coefficients.root_det
        # y = across × residual + along × z, where z is the standardised gap.
        across_b, across_w = self.shares[units].T[..., None] / sd
        along_b = (across_w * ww + across_b * bw) / root_det
        along_w = -(across_b * bb + across_w * bw) / root_det
        y_b, y_w = across_b * residual + along_b * first, across_w * residual + along_w * first
        variance = second - first**2
        yy_bw = y_b * y_w + along_b * along_w * variance
        shared = yy_bw * bw - 1
        slopes = [
            y_b,
            y_w,
            (y_b**2 + along_b**2 * variance) * bb + shared,
            (y_w**2 + along_w**2 * variance) * ww + shared,
            (yy_bw * root_det**2 + bw) / np.sqrt(bb * ww),
        ]
        return log_mass - residual**2 / 2 - np.log(sd), np.array(slopes)

    def draw_position(
        self, coefficients: LineCoefficients, units: slice, rng: np.random.Generator
    ) -> Array:
        """Draw each unit's gap given its T, as ``(gap − middle) / half_length``."""
        return normal.draw_position(*self._standardise_line(coefficients, units)[1:], rng)

    def compute_mean_position(self, coefficients: LineCoefficients, units: slice) -> Array:
        """Return the expectation of ``draw_position``."""
        _, centre, half_width = self._standardise_line(coefficients, units)
        return np.clip((normal.compute_moments(centre, half_width)[1] - centre) / half_width, -1, 1)


def _multiply(terms: Array, coefficients: Array) -> Array:
    return terms.astype(coefficients.dtype, copy=False) @ coefficients


def _is_at_boundary(t: Array, total: Array) -> Array:
    """Mark the units in which no one, or everyone, has the outcome."""
    tolerance = np.where(total * BOUNDARY_WIDTH >= 1, _ZERO_COUNT_TOLERANCE, 0)
    return np.minimum(t, 1 - t) * total <= tolerance


def _count_boundary_units(t: Array, total: Array) -> int:
    """Count the boundary units, except tiny ones that a common outcome puts there by chance."""
    near = np.minimum(1 / total, np.abs(t - np.average(t, weights=total))) <= BOUNDARY_WIDTH
    return int((_is_at_boundary(t, total) & near).sum())


def needs_censoring(t: Array, total: Array) -> bool:
    """Return whether the boundary units are enough to need censored terms."""
    return _count_boundary_units(t, total) > max(1, _MAX_UNCENSORED_SHARE * len(t))


def has_excess_boundary_units(t: Array, total: Array) -> bool:
    """Return whether the boundary units are too many for King's model, even with censoring."""
    return _count_boundary_units(t, total) > max(1, _MAX_BOUNDARY_SHARE * len(t))


class CensoredLines(Lines):
    """Lines whose units with T of 0 or 1 have censored terms.

    A count of 0 out of n shows only that T < 1 / 2n. King's term for such a unit is the density at
    the square's edge, which is unbounded as the rates concentrate there. The censored term is the
    probability of T < 1 / 2n divided by the area of that region, so it is bounded, and tends to
    King's term as n grows.
    """

    def __init__(self, x: Array, t: Array, covariates: Array, group: Array, total: Array) -> None:
        super().__init__(x, t, covariates, group)
        self._total, self.censored = total, np.flatnonzero(_is_at_boundary(t, total))
        edge = t[self.censored].round()
        # The density varies on scales from well under the pooled rate, or one person of a typical
        # unit, up to 1 / 2n. So the Gauss nodes are spaced geometrically, two for each factor of e.
        pooled = np.abs(edge - np.average(t, weights=total))
        scale = np.clip(pooled, 1 / total.sum(), 1 / total.mean()) / _NODE_SCALE_RATIO
        span = np.log1p(0.5 / np.maximum(total[self.censored], 1) / scale)
        sizes = 1 + (2 * span).astype(int)
        self._offsets = np.append(0, np.cumsum(sizes))
        parent = np.repeat(np.arange(len(sizes)), sizes)
        nodes, weights = np.hstack([np.empty((2, 0)), *map(get_legendre_rule, sizes)])
        distance = scale[parent] * np.expm1(span[parent] * nodes)
        unit = self.censored[parent]
        self._nodes = Lines(x[unit], np.abs(edge[parent] - distance), covariates[unit], group)
        weights *= distance + scale[parent]
        area = np.bincount(parent, weights * 2 * self._nodes.half_length)
        self._log_weights = np.log(weights / area[parent])[:, None]
        self.log_constant[self.censored] = self._nodes.log_constant[self._offsets[:-1]]

    def take(self, units: Array | slice) -> CensoredLines:
        x, t, covariates, total = (
            part[units] for part in (self.x, self.t, self.covariates, self._total)
        )
        return CensoredLines(x, t, covariates, self.group, total)

    def compute_log_integral(
        self, coefficients: LineCoefficients, units: slice, approximate: bool = False
    ) -> Array:
        value = super().compute_log_integral(coefficients, units, approximate)
        rows, nodes, offsets = self._locate_censored(units)
        if len(rows):
            terms = self._nodes.compute_log_integral(coefficients, nodes, approximate)
            value[rows] = _sum_segments_in_logs(terms + self._log_weights[nodes], offsets)
        return value

    def differentiate_log_integral(
        self, coefficients: LineCoefficients, units: slice
    ) -> tuple[Array, Array]:
        value, slopes = super().differentiate_log_integral(coefficients, units)
        rows, nodes, offsets = self._locate_censored(units)
        if len(rows):
            terms, node_slopes = self._nodes.differentiate_log_integral(coefficients, nodes)
            terms += self._log_weights[nodes]
            value[rows] = _sum_segments_in_logs(terms, offsets)
            node_slopes *= np.exp(terms - np.repeat(value[rows], np.diff(offsets), axis=0))
            slopes[:, rows] = np.add.reduceat(node_slopes, offsets[:-1], axis=1)
        return value, slopes

    def _locate_censored(self, units: slice) -> tuple[Array, slice, Array]:
        """Return a block's censored rows, their nodes, and each row's offset among those nodes."""
        start, stop, _ = units.indices(len(self))
        low, high = np.searchsorted(self.censored, [start, stop])
        offsets = self._offsets[low : high + 1]
        return self.censored[low:high] - start, slice(offsets[0], offsets[-1]), offsets - offsets[0]


def _sum_segments_in_logs(terms: Array, offsets: Array) -> Array:
    """Return log Σ exp over each segment of rows between consecutive ``offsets``."""
    maxima = np.maximum.reduceat(terms, offsets[:-1])
    scaled = np.exp(terms - np.repeat(maxima, np.diff(offsets), axis=0))
    return maxima + np.log(np.add.reduceat(scaled, offsets[:-1]))


class Likelihood:
    """The log-likelihood of batches of working parameters.

    A unit's term is the log integral along its line minus log R, where R is the untruncated
    probability of the square. R depends on the unit only through its covariates, so it is computed
    once for each distinct row. With a single covariate, a Gauss rule of 3 to 64 nodes replaces
    those rows, so the cost of Σ log R does not grow with the number of units. With several, see
    ``Surface``.
    """

    def __init__(self, lines: Lines, weights: Array | None = None) -> None:
        self.lines, self.weights = lines, np.ones(len(lines)) if weights is None else weights
        self.constant = float(self.weights @ lines.log_constant)
        covariates = lines.covariates
        self._max_abs_covariates = np.abs(covariates).max(axis=0, initial=0)
        self._has_single_covariate = covariates.shape[1] > 0 and np.allclose(
            covariates, covariates[:, :1], rtol=0, atol=1e-12
        )
        if self._has_single_covariate:
            values, indices = np.unique(covariates[:, 0], return_inverse=True)
            rows = np.repeat(values[:, None], covariates.shape[1], axis=1)
        elif covariates.shape[1]:
            rows, indices = np.unique(covariates, axis=0, return_inverse=True)
        else:
            rows, indices = covariates[:1], np.zeros(len(lines), int)
        self._distinct, self._row_indices = (rows, np.bincount(indices, self.weights)), indices
        self._rules = {len(self._distinct[0]): self._distinct}
        self._surface = None
        if not self._has_single_covariate and len(self._distinct[0]) >= _MIN_SURFACE_ROWS:
            self._surface = Surface(*self._distinct, lines.group)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, units: Array | slice, weights: Array | None = None) -> Likelihood:
        return Likelihood(self.lines.take(units), weights)

    def evaluate_terms(self, working: Array) -> Array:
        """Return the unweighted terms by (unit, vector), with no Gauss rule."""
        lines = self.lines
        coefficients = LineCoefficients.from_working(working, lines.group)
        log_mass = build_unit_distributions(working, self._distinct[0], lines.group).log_mass
        log_integral = lines.compute_log_integral(coefficients, slice(None))
        return (
            log_integral
            + lines.log_constant[:, None]
            - log_mass.reshape(-1, len(working))[self._row_indices]
        )

    def __call__(self, working: Array, approximate: bool = False) -> Array:
        """Return the log-likelihood of each vector.

        ``approximate`` allows errors of about 0.01, which is enough for importance weights. The
        line integrals then use single precision where they can, which halves their time.
        """
        tolerance = _APPROXIMATE_VALUE_TOLERANCE if approximate else _TOLERANCE
        log_mass = np.full(len(working), np.nan)
        if self._surface:
            surface_tolerance = tolerance if approximate else _SURFACE_TOLERANCE
            log_mass = self._surface.sum_log_mass(working, surface_tolerance)
        for rows, nodes, weights in self._iter_rules(working, np.isnan(log_mass), tolerance):
            log_mass[rows] = self._sum_log_mass(working[rows], nodes, weights)
        float32_error = self._estimate_float32_error(working, log_mass)
        single = approximate & (float32_error < _MAX_FLOAT32_ERROR)
        total = self.constant - log_mass
        for mask, dtype in ((single, np.float32), (~single, np.float64)):
            if mask.any():
                vectors = select_rows(working, mask)
                total[mask] += self._sum_log_integrals(vectors, dtype, approximate)
        return total

    def with_score(self, working: Array, approximate: bool = False) -> tuple[Array, Array]:
        """Return the log-likelihood of each vector, and its gradient.

        With ``approximate``, they are accurate enough to propose a move, but not to accept it.
        """
        lines = self.lines
        coefficients = LineCoefficients.from_working(working, lines.group)

        def evaluate_block(units: slice) -> Array:
            value, slopes = lines.differentiate_log_integral(coefficients, units)
            return self._sum_over_units(value, slopes, lines.covariates[units], self.weights[units])

        log_mass = np.full((1 + working.shape[1], len(working)), np.nan)
        if self._surface:
            tolerance = _SURFACE_SCORE_TOLERANCE if approximate else _SURFACE_TOLERANCE
            log_mass = self._surface.differentiate_log_mass(working, tolerance)
        tolerance = _APPROXIMATE_SCORE_TOLERANCE if approximate else _TOLERANCE
        for rows, nodes, weights in self._iter_rules(working, np.isnan(log_mass[0]), tolerance):
            log_mass[:, rows] = self._differentiate_log_mass(working[rows], nodes, weights)
        total = _sum_blocks(evaluate_block, len(lines), 4 * len(working)) - log_mass
        return total[0] + self.constant, total[1:].T

    def _estimate_float32_error(self, working: Array, log_mass: Array) -> Array:
        """Return an approximate bound on the error of the line integrals in single precision.

        Rounding perturbs each unit's standardised distance from the mean. The squared distances sum
        to about the number of units minus 2 Σ log R, and Σ log R then cancels them.
        """
        max_shift = np.abs(working[:, 5:]) @ self._max_abs_covariates
        max_distance = 1 + np.abs(working[:, :2]).max(axis=1) + max_shift
        scale = max_distance * np.exp(-working[:, 2:4].min(axis=1)) * np.cosh(working[:, 4]) ** 2
        squares = self.weights.sum() + 2 * np.abs(log_mass)
        return np.finfo(np.float32).eps * (scale * np.sqrt(squares * self.weights.max()) + squares)

    def _sum_log_integrals(self, working: Array, dtype: type, approximate: bool) -> Array:
        coefficients = LineCoefficients.from_working(working, self.lines.group, dtype)

        def evaluate_block(units: slice) -> Array:
            return self.weights[units] @ self.lines.compute_log_integral(
                coefficients, units, approximate
            )

        return _sum_blocks(evaluate_block, len(self.lines), len(working))

    def _sum_log_mass(self, working: Array, nodes: Array, weights: Array) -> Array:
        """Return Σ weights × log R over ``nodes``, which are rows of covariates."""

        def evaluate_block(block: slice) -> Array:
            square = build_unit_distributions(working, nodes[block], self.lines.group)
            return weights[block] @ square.log_mass.reshape(-1, len(working))

        return _sum_blocks(evaluate_block, len(nodes), _SQUARE_ELEMENTS * len(working))

    def _differentiate_log_mass(self, working: Array, nodes: Array, weights: Array) -> Array:
        """Return ``_sum_log_mass`` in row 0, and its gradient in the other rows."""

        def evaluate_block(block: slice) -> Array:
            square = build_unit_distributions(working, nodes[block], self.lines.group)
            value = square.log_mass.reshape(-1, len(working))
            slopes = square.slopes.reshape(5, *value.shape)
            return self._sum_over_units(value, slopes, nodes[block], weights[block])

        return _sum_blocks(evaluate_block, len(nodes), _SQUARE_ELEMENTS * len(working))

    def _sum_over_units(
        self, value: Array, slopes: Array, covariates: Array, weights: Array
    ) -> Array:
        """Sum values and slopes over units, and add the slopes in α by the chain rule."""
        group = self.lines.group
        alpha = ((covariates.T * weights) @ slopes[:2])[group, np.arange(len(group))]
        return np.vstack([weights @ value, weights @ slopes, alpha])

    def _iter_rules(
        self, working: Array, is_pending: Array, tolerance: float
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield indices of pending vectors, with the nodes and weights of their rule for Σ log R."""
        pending = np.flatnonzero(is_pending)
        sizes = self._choose_rule_sizes(working[pending], tolerance)
        if tolerance == _TOLERANCE:  # one rule for the batch keeps finite differences smooth
            has_rule = sizes <= _RULE_SIZES[-1]
            sizes[has_rule] = sizes[has_rule].max(initial=0)
        distinct_sizes = np.unique(sizes).tolist()
        for size, next_size in pairwise([*distinct_sizes, sys.maxsize]):
            mask = sizes == size
            if int(mask.sum()) * (next_size - size) < _SQUARE_OVERHEAD:
                sizes[mask] = next_size  # cheaper than a separate call
            else:
                yield pending[mask], *self._get_rule(size)

    def _choose_rule_sizes(self, working: Array, tolerance: float) -> Array:
        """Return the number of nodes that each vector needs for Σ log R to within ``tolerance``.

        In standard units log R is analytic to about 2.8 from the real axis, as log Φ is, so the
        error falls geometrically, at a rate set by the range of the mean over the units.
        """
        covariates = self._distinct[0]
        if not self._has_single_covariate:
            return np.full(len(working), len(covariates))
        b, w = (
            working[:, 5:] @ (self.lines.group == g) / np.exp(working[:, 2 + g]) for g in (0, 1)
        )
        slope = np.hypot(b, w * np.cosh(working[:, 4]) - b * np.sinh(working[:, 4]))
        mean_range = slope * (covariates[-1, 0] - covariates[0, 0]) + 1e-9
        required = np.log(self.weights.sum() / tolerance) / (2 * np.arcsinh(5.6 / mean_range))
        sizes = _RULE_SIZES[np.searchsorted(_RULE_SIZES[:-1], required)].clip(max=len(covariates))
        return np.where(mean_range > _MAX_MEAN_RANGE, len(covariates), sizes)

    def _get_rule(self, size: int) -> tuple[Array, Array]:
        if size not in self._rules:
            covariates, counts = self._distinct
            nodes, weights = build_empirical_rule(covariates[:, 0], counts, size)
            self._rules[size] = np.repeat(nodes[:, None], covariates.shape[1], axis=1), weights
        return self._rules[size]


def _sum_blocks(function: Callable[[slice], Array], length: int, item_size: int) -> Array:
    results = map_blocks(function, split_into_blocks(length, item_size, _BLOCK_ELEMENTS))
    return sum(results, next(results))
