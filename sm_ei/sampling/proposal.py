"""Proposal distributions: mixtures of t distributions, a transport map, and their combination."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.monte_carlo import log_sum_exp, normalise, thin_weights

_DEFAULT_DOF = 12.0

# Squares and products are taken of this many leading coordinates only, to limit the coefficients.
_MAX_QUADRATIC_COORDINATES = 6
# The skew transformation's slope goes from 1 + skew to 1 − skew over about this width.
_MAX_SKEW, _SKEW_WIDTH = 0.7, 1.5
# Degrees of freedom of the reference t in ``match_density``: lighter tails than a proposal's.
_MATCHED_DOF = 18

_DEFENSIVE_SHARE, _DEFENSIVE_DOF, _DEFENSIVE_INFLATION = 0.15, 4.0, 3.0
_STRETCHED_SHARE = 0.2
_FITTED_DRAWS = 1000
# In more dimensions, a map has too many coefficients for ``match_density`` to be fast.
_MAX_MATCHED_DIMENSION = 9


@dataclass(frozen=True)
class Mixture:
    """A mixture of multivariate t distributions, with the components on axis 0 of each array."""

    shares: Array
    centres: Array
    scales: Array
    dof: Array

    @classmethod
    def from_weights(
        cls, shares: Array, centres: Array, scales: Array, dof: float = _DEFAULT_DOF
    ) -> Mixture:
        return cls(shares / shares.sum(), centres, scales, np.full(len(shares), dof))

    @classmethod
    def from_component(cls, centre: Array, scale: Array, dof: float = _DEFAULT_DOF) -> Mixture:
        return cls.from_weights(np.ones(1), centre[None], scale[None], dof)

    @cached_property
    def roots(self) -> Array:
        return np.linalg.cholesky(self.scales)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return ``count`` draws, stratified by component and ordered by it."""
        ends = np.minimum((self.shares.cumsum() * count + rng.random()).astype(int), count)
        ends[-1] = count
        counts = ends.copy()
        counts[1:] -= ends[:-1]
        dof = self.dof.repeat(counts)
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(dof / rng.chisquare(dof))[:, None]
        for root, component_count, end in zip(
            self.roots, counts.tolist(), ends.tolist(), strict=True
        ):
            points[end - component_count : end] = points[end - component_count : end] @ root.T
        return points + np.repeat(self.centres, counts, axis=0)

    @cached_property
    def _whitening(self) -> Array:
        """The matrix that maps (point, 1) to the standard units of every component."""
        inverse = np.linalg.inv(self.roots)
        matrices = np.concatenate([inverse, -inverse @ self.centres[..., None]], axis=2)
        return matrices.reshape(self.centres.size, -1)

    @cached_property
    def _log_peak_densities(self) -> Array:
        """Each component's log share × density at its centre."""
        size = self.centres.shape[1]
        return (
            np.log(self.shares)
            + special.gammaln((self.dof + size) / 2)
            - special.gammaln(self.dof / 2)
            - size / 2 * np.log(np.pi * self.dof)
            - np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1)
        )

    def _compute_log_terms(self, points: Array) -> tuple[Array, Array]:
        """Return log(share × density) and the squared distance, by (component, point)."""
        (count, size), dof = points.shape, self.dof[:, None]
        extended = np.ones((size + 1, count))
        extended[:size] = points.T
        whitened = (self._whitening @ extended).reshape(len(dof), size, count)
        distance = np.einsum("kdm,kdm->km", whitened, whitened)
        terms = np.log(1 + distance * (1 / dof))
        terms *= (dof + size) / -2
        terms += self._log_peak_densities[:, None]
        return terms, distance

    def log_density(self, points: Array) -> Array:
        blocks = split_into_blocks(len(points), self.centres.size, 2**19) or [slice(0)]
        log_terms = (self._compute_log_terms(points[block])[0] for block in blocks)
        return np.concatenate([log_sum_exp(terms) for terms in log_terms])


def refit_shares(mixture: Mixture, points: Array, weights: Array) -> Mixture:
    """Refit only the shares, by weighted EM. A fifth is spread evenly, so no share is 0."""
    blocks = split_into_blocks(len(points), mixture.centres.size, 2**19)
    log_terms = np.hstack([mixture._compute_log_terms(points[block])[0] for block in blocks])
    terms, factors = np.exp(log_terms - log_sum_exp(log_terms)), np.ones(len(log_terms))
    for _ in range(20):
        shares = factors * (terms @ (weights / (factors @ terms + 1e-300)))
        factors = shares / mixture.shares
    return replace(mixture, shares=0.8 * shares / shares.sum() + 0.2 / len(shares))


def fit_mixture(points: Array, weights: Array, component_count: int) -> Mixture:
    """Fit a mixture by weighted EM, starting from slices along the direction of most skewness."""
    covariance, whitened = _whiten(points, weights)
    skew = (weights * (whitened**2).sum(axis=1)) @ whitened
    order = np.argsort(whitened @ skew)
    labels = np.empty(len(points), int)
    labels[order] = (np.cumsum(weights[order]) * component_count * (1 - 1e-9)).astype(int)
    return _run_em(points, weights, labels == np.arange(component_count)[:, None], covariance, 4)


def fit_clusters(points: Array, component_count: int, rng: np.random.Generator) -> Mixture:
    """Fit a mixture by EM from k-means++ seeds (Arthur and Vassilvitskii 2007)."""
    weights = np.full(len(points), 1 / len(points))
    covariance, whitened = _whiten(points, weights)
    distances, nearest = [], np.full(len(points), 1e9)
    for _ in range(component_count):
        seed = whitened[rng.choice(len(points), p=nearest / nearest.sum())]
        distances.append(((whitened - seed) ** 2).sum(axis=1) + 1e-12)
        nearest = np.minimum(nearest, distances[-1])
    return _run_em(points, weights, np.array(distances) == nearest, covariance, 15)


def _whiten(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted covariance of ``points``, and the points whitened by it."""
    deviations = points - weights @ points
    covariance = (deviations.T * weights) @ deviations
    covariance += 1e-9 * np.diag(np.diag(covariance)) + 1e-18 * np.eye(points.shape[1])
    return covariance, deviations @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def _run_em(
    points: Array, weights: Array, assignments: Array, covariance: Array, iterations: int
) -> Mixture:
    """Run EM from the boolean ``assignments``, by (component, point)."""
    size, ess = points.shape[1], 1 / (weights**2).sum()
    membership = assignments * weights
    latent_precision = 1.0
    for _ in range(iterations):
        shares = membership.sum(axis=1) + 1e-12
        weighted = membership * latent_precision
        centres = weighted @ points / (weighted.sum(axis=1) + 1e-12)[:, None]
        deviations = points.T - centres[..., None]
        cross_products = (deviations * weighted[:, None]) @ deviations.swapaxes(1, 2)
        # A few pseudo-points keep a component from collapsing on a few heavy draws.
        pooled = 0.8 * cross_products.sum(axis=0) + 0.2 * covariance
        prior_weight = size / ess
        scales = (cross_products + prior_weight * pooled) / (shares + prior_weight)[:, None, None]
        mixture = Mixture.from_weights(shares + min(0.02, 0.12 / len(shares)), centres, scales)
        log_terms, distance = mixture._compute_log_terms(points)
        membership = np.exp(log_terms - log_sum_exp(log_terms)) * weights
        latent_precision = (_DEFAULT_DOF + size) / (_DEFAULT_DOF + distance)
    # Inflate the scales: a narrow proposal loses far more efficiency than a wide one.
    return Mixture.from_weights(mixture.shares, mixture.centres, 1.1 * mixture.scales)


@dataclass(frozen=True)
class TransportMap:
    """A triangular map that takes curved ridges and funnels to a nearly normal shape.

    From each coordinate it subtracts a quadratic in the earlier ones, and divides by a scale that
    is log-linear in them. A skew transformation then shortens one tail and lengthens the other.
    """

    centre: Array
    scale: Array
    shifts: list[Array]
    log_scales: list[Array]
    skews: Array

    @classmethod
    def create_identity(cls, size: int) -> TransportMap:
        return cls(np.zeros(size), np.ones(size), [], [], np.zeros((size, 1)))

    def transform(self, points: Array) -> tuple[Array, Array]:
        """Return the reference coordinates of ``points``, and log |∂reference/∂points|."""
        standard = _standardise(points, self.centre, self.scale)
        residuals, log_jacobian = standard.copy(), -np.log(self.scale).sum()
        for k, (shift, log_scale) in enumerate(self._iter_conditionals(standard)):
            residuals[k] = (standard[k] - shift) * np.exp(-log_scale)
            log_jacobian = log_jacobian - log_scale
        reference, slopes, _ = _remove_skew(residuals, self.skews)
        return reference.T, log_jacobian + np.log(slopes).sum(axis=0)

    def invert(self, reference: Array) -> Array:
        """Return the points whose reference coordinates are ``reference``."""
        shifted, slope_product = reference.T.copy() - self.skews * _SKEW_WIDTH, 1 - self.skews**2
        root = np.sqrt(shifted**2 + slope_product * _SKEW_WIDTH**2)
        standard = (shifted + self.skews * root) / slope_product
        for k, (shift, log_scale) in enumerate(self._iter_conditionals(standard)):
            standard[k] = shift + standard[k] * np.exp(log_scale)
        return self.centre + standard.T * self.scale

    def _iter_conditionals(self, standard: Array) -> Iterator[tuple[Array, Array]]:
        parts = zip(self.shifts, self.log_scales, _iter_features(standard), strict=False)
        for shift, log_scale, (shift_terms, _, scale_terms) in parts:
            yield shift @ shift_terms, log_scale @ scale_terms


def _standardise(points: Array, centre: Array, scale: Array) -> Array:
    """Return the standardised points, by (coordinate, point)."""
    return (points.T.copy() - centre[:, None]) / scale[:, None]


def _remove_skew(residuals: Array, skews: Array) -> tuple[Array, Array, Array]:
    """Return residuals − skews × hyperbola, its derivative, and the hyperbola."""
    hyperbola = np.sqrt(_SKEW_WIDTH**2 + residuals**2)
    slopes = 1 - skews * residuals / hyperbola
    return residuals - skews * (hyperbola - _SKEW_WIDTH), slopes, hyperbola


def _iter_features(standard: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each coordinate's shift terms, a mask of the quadratic ones, and its log scale terms.

    Coordinate k is read only after its terms are yielded, so ``invert`` can fill it in meanwhile.
    """
    (size, count), quadratic_count = standard.shape, min(len(standard), _MAX_QUADRATIC_COORDINATES)
    term_count = size + quadratic_count * (quadratic_count + 1) // 2
    shift_terms = np.empty((term_count, count), standard.dtype)
    scale_terms, leading = np.empty((2, quadratic_count + 1, count), standard.dtype)
    shift_terms[0] = scale_terms[0] = 1
    is_quadratic, end = np.zeros(len(shift_terms), bool), 1
    for k in range(size - 1):
        yield shift_terms[:end], is_quadratic[:end], scale_terms[: k + 1]
        shift_terms[end], end = standard[k], end + 1
        if k < quadratic_count:
            # Clip the terms where there are too few draws to estimate curvature and scale.
            standard[k].clip(-7, 7, out=leading[k])
            standard[k].clip(-2.5, 2.5, out=scale_terms[k + 1])
            np.multiply(leading[k], leading[: k + 1], out=shift_terms[end : end + k + 1])
            is_quadratic[end : end + k + 1], end = True, end + k + 1
    yield shift_terms[:end], is_quadratic[:end], scale_terms[:size]


def fit_transport_map(points: Array, weights: Array, iterations: int = 3) -> TransportMap:
    """Fit a map by weighted normal likelihood, shrunk toward a linear map if the ESS is small."""
    shrinkage = 10 * (weights**2).sum()
    centre = weights @ points
    scale = np.sqrt(weights @ (points - centre) ** 2) + 1e-12
    standard = _standardise(points, centre, scale)
    shifts, log_scales = [], []
    for column, (shift_terms, is_quadratic, scale_terms) in zip(
        standard, _iter_features(standard), strict=True
    ):
        information = 2 * (scale_terms * weights) @ scale_terms.T
        information += np.diag(np.where(np.arange(len(scale_terms)) > 0, 10 * shrinkage, 0))
        # Weighting by earlier coordinates adds no bias, and improves the fit in the tails.
        fit_weights = (1 + (scale_terms[1:] ** 2).sum(axis=0) / max(len(scale_terms) - 1, 1)) / 2
        log_scale, precision, variance = np.zeros(len(scale_terms)), weights, 0.3
        for _ in range(iterations):
            weighted = shift_terms * (precision * fit_weights)
            penalty = np.where(is_quadratic, 2 * shrinkage * variance, 1e-9)
            gram = weighted @ shift_terms.T + np.diag(penalty)
            shift = np.linalg.solve(gram, weighted @ column)
            residuals = column - shift @ shift_terms
            squares = residuals**2 * np.exp(-2 * log_scale[1:] @ scale_terms[1:])
            variance = weights @ squares + 1e-18
            excess = weights * (np.minimum(squares / variance, 9) - 1)
            log_scale += np.linalg.solve(information, scale_terms @ excess)
            log_scale[0] = np.log(variance) / 2
            precision = weights * np.exp(-2 * log_scale[1:] @ scale_terms[1:])
        shifts.append(shift)
        log_scales.append(log_scale)
    return TransportMap(centre, scale, shifts, log_scales, np.zeros((len(shifts), 1)))


def match_density(
    start: TransportMap, points: Array, log_density: Array, fit_weights: Array
) -> TransportMap:
    """Refine a map until the density that it implies is nearly proportional to the target's.

    This is efficient importance sampling (Richard and Zhang 2007): a robust regression of the log
    density, by Gauss-Newton steps. A weighted likelihood learns only from the few heavy draws. The
    regression uses the density at every draw, and so extrapolates beyond them. On 29 real tables,
    King's sampler needs 25% more density evaluations without it.
    """
    standard = _standardise(points, start.centre, start.scale).astype(np.float32)
    *_, (shift_terms, _, scale_terms) = _iter_features(standard)
    terms = np.vstack([shift_terms, scale_terms])
    size, fit_weights = len(standard), fit_weights.astype(np.float32)
    centred_density = (log_density - fit_weights @ log_density).astype(np.float32)
    # A row for each shift and then each log scale, and a column for each term that it may use.
    used, matrix = np.zeros((2 * size, len(terms)), bool), np.zeros((2 * size, len(terms)))
    for k, row in enumerate(start.shifts + start.log_scales):
        first = len(shift_terms) * (k >= size)
        used[k, first : first + len(row)], matrix[k, first : first + len(row)] = True, row
    rows, columns = np.nonzero(used)
    coefficient_terms = terms[columns]

    def compute_loss(vector: Array) -> tuple[float, Array, Array]:
        """Return the loss, the log density errors, and their gradient in shifts, log scales and
        skews.
        """
        matrix[used], skews = vector[:-size], vector[-size:, None].astype(np.float32)
        shift, log_scale = (matrix.astype(np.float32) @ terms).reshape(2, size, -1)
        precision = np.exp(-log_scale)
        residuals = (standard - shift) * precision
        reference, slopes, hyperbola = _remove_skew(residuals, skews)
        squares = _MATCHED_DOF + reference**2
        log_terms = (_MATCHED_DOF + 1) / 2 * np.log(squares) + log_scale - np.log(slopes)
        errors = centred_density + log_terms.sum(axis=0)
        errors -= fit_weights @ errors
        score, scaled_slopes = (_MATCHED_DOF + 1) * reference / squares, hyperbola * slopes
        shift_gradient = score * slopes + skews * _SKEW_WIDTH**2 / (hyperbola**2 * scaled_slopes)
        skew_gradient = score * (hyperbola - _SKEW_WIDTH) - residuals / scaled_slopes
        scale_gradient = shift_gradient * residuals - 1
        gradient = np.concatenate([shift_gradient * precision, scale_gradient, skew_gradient])
        return float(fit_weights @ np.sqrt(1 + errors**2)), errors, gradient

    vector = np.append(matrix[used], start.skews)
    with np.errstate(all="ignore"):  # a step that overflows is rejected
        loss, errors, gradient = compute_loss(vector)
        for _ in range(3):
            root = np.sqrt(fit_weights / np.sqrt(1 + errors**2))
            gradient *= root
            design = np.vstack([gradient[rows] * coefficient_terms, gradient[-size:], root])
            gram = (design @ design.T).astype(float)
            gram += np.diag(10 * (fit_weights @ fit_weights) * gram.diagonal() + 1e-9)
            step = np.linalg.solve(gram, design @ (root * errors))[:-1]
            for length in (1, 0.4):
                trial = vector + length * step
                trial[-size:] = trial[-size:].clip(-_MAX_SKEW, _MAX_SKEW)
                if (evaluation := compute_loss(trial))[0] < loss:
                    break
            else:
                break
            vector, (loss, errors, gradient) = trial, evaluation
    *parts, skews = np.split(vector, used.sum(axis=1).cumsum())
    return replace(start, shifts=parts[:size], log_scales=parts[size:], skews=skews[:, None])


@dataclass(frozen=True)
class Proposal:
    """A transported mixture, and a heavy-tailed defensive one (Hesterberg 1995).

    ``core`` is in the reference coordinates of ``transport``, and the others in the original ones.
    """

    transport: TransportMap
    core: Mixture
    defensive: Mixture
    modes: Mixture

    @classmethod
    def from_modes(cls, modes: Mixture) -> Proposal:
        """Build a first proposal from an approximation at each mode."""
        size = modes.centres.shape[1]
        scales = _DEFENSIVE_INFLATION * modes.scales
        defensive = Mixture.from_weights(modes.shares, modes.centres, scales, _DEFENSIVE_DOF)
        return cls(TransportMap.create_identity(size), modes, defensive, modes)

    @classmethod
    def fit(
        cls,
        points: Array,
        weights: Array,
        modes: Mixture,
        evaluations: tuple[Array, Array] | None = None,
    ) -> Proposal:
        """Fit a proposal to weighted draws. ``modes`` stay in the defensive part, so none is lost.

        ``evaluations`` has the target's log density at ``points``, and their unflattened log
        weights.
        """
        size, ess = points.shape[1], 1 / (weights**2).sum()
        component_count = int(np.clip(ess / (2 * size * (size + 3)), 1, 6))
        indices, weights = thin_weights(weights, max(_FITTED_DRAWS, 3 * ess))
        all_points, points = points, points[indices]
        if evaluations and size <= _MAX_MATCHED_DIMENSION:
            start = fit_transport_map(points, weights, iterations=1)
            transport = _match_transport(start, all_points, *evaluations)
            single_component = component_count < 3  # with so low an ESS, a mixture would add noise
        else:
            transport, single_component = fit_transport_map(points, weights), False
        if single_component:
            core = Mixture.from_component(np.zeros(size), np.eye(size))
        else:
            core = fit_mixture(transport.transform(points)[0], weights, component_count)
        # Stretching one transported axis at a time follows a ridge past the draws seen so far.
        stretched = [np.diag(1 + 4 * axis) for axis in np.eye(size)[: min(size - 1, 6)]]
        stretched_shares = np.full(len(stretched), _STRETCHED_SHARE / len(stretched))
        core = Mixture.from_weights(
            np.append((1 - _STRETCHED_SHARE) * core.shares, stretched_shares),
            np.vstack([core.centres, np.zeros((len(stretched), size))]),
            np.concatenate([core.scales, stretched]),
        )
        deviations = points - transport.centre
        covariance = (deviations.T * weights) @ deviations + 1e-6 * np.diag(transport.scale**2)
        mode_shares = np.full(len(modes.shares), 0.3 / len(modes.shares))
        defensive = Mixture(
            np.append(mode_shares, 0.7),
            np.vstack([modes.centres, transport.centre]),
            np.concatenate([modes.scales, _DEFENSIVE_INFLATION * covariance[None]]),
            np.full(len(mode_shares) + 1, _DEFENSIVE_DOF),
        )
        return cls(transport, core, defensive, modes)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        defensive_count = int(_DEFENSIVE_SHARE * count + rng.random())
        core_points = self.transport.invert(self.core.draw(count - defensive_count, rng))
        return np.vstack([core_points, self.defensive.draw(defensive_count, rng)])

    def log_density(self, points: Array) -> Array:
        reference, log_jacobian = self.transport.transform(points)
        return np.logaddexp(
            np.log(1 - _DEFENSIVE_SHARE) + self.core.log_density(reference) + log_jacobian,
            np.log(_DEFENSIVE_SHARE) + self.defensive.log_density(points),
        )


def _match_transport(
    start: TransportMap, points: Array, log_density: Array, log_weights: Array
) -> TransportMap:
    """Run ``match_density`` with flattened, capped weights, which favour points near the target."""
    fit_weights = np.minimum(normalise(0.7 * log_weights), 20 / len(points))
    indices, fit_weights = thin_weights(fit_weights / fit_weights.sum(), 1.5 * _FITTED_DRAWS)
    return match_density(start, points[indices], log_density[indices], fit_weights)
