"""Monte Carlo primitives: importance weights, resampling, random variates and summaries."""

from functools import cache

import numpy as np
from scipy import special
from scipy.stats import qmc

from sm_ei.numerics import Array

# A normal variate is one of 2 ** this many equally likely quantiles, which reach 4.3.
_QUANTILE_BITS = 16
# A grid that spans them, on which costly functions of a variate are interpolated.
NORMAL_SCORES = np.linspace(-4.5, 4.5, 181)


def log_sum_exp(terms: Array, axis: int = 0) -> Array:
    """Return scipy's ``logsumexp``, at a tenth of its cost for small arrays."""
    largest = np.maximum(terms.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(terms - largest).sum(axis=axis)) + largest.squeeze(axis)


def normalise(log_weights: Array) -> Array:
    """Return weights that sum to 1."""
    return np.exp(log_weights - log_sum_exp(log_weights))


def compute_ess(log_weights: Array) -> float:
    """Return Kish's effective sample size (ESS)."""
    squares = (normalise(log_weights) ** 2).sum()
    return float(1 / squares) if squares > 0 else 0.0


def estimate_pareto_shape(log_weights: Array) -> float:
    """The Pareto shape k of the largest weights, by Zhang and Stephens' (2009) estimator.

    Above 0.7 a sample is unreliable (Vehtari, Simpson, Gelman, Yao and Gabry 2024).
    """
    count = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    top = np.sort(normalise(log_weights))[-count - 1 :]
    excess = top[1:] - top[0]
    quartile = excess[count // 4]
    if not quartile > 1e-200:
        return np.inf
    grid = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    rate = normalise(count * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float(np.log1p(-rate * excess).mean())


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Return ``size`` indices by systematic resampling, shuffled so that any prefix is a sample."""
    cumulative = np.cumsum(weights)
    positions = (np.arange(size) + rng.random()) * (cumulative[-1] / size)
    return rng.permutation(np.searchsorted(cumulative, positions).clip(max=len(weights) - 1))


def thin_weights(weights: Array, size: float) -> tuple[Array, Array]:
    """Return the indices and weights of at most ``size`` draws that represent the sample.

    Draws with a weight above 1 / ``size`` are retained, and the rest are sampled systematically.
    """
    indices = np.flatnonzero(np.diff(np.floor(np.minimum(weights * size, 1).cumsum()), prepend=0))
    weights = np.maximum(weights[indices], 1 / size)
    return indices, weights / weights.sum()


def sample_by_size(sizes: Array, count: int) -> tuple[Array, Array]:
    """Return a systematic sample of about ``count`` indices, and their inverse probabilities."""
    probabilities = np.minimum(count * sizes / (sizes.sum() or 1), 1)
    if np.count_nonzero(sizes) <= count:
        probabilities = np.ceil(probabilities)
    indices = np.flatnonzero(np.diff(np.floor(probabilities.cumsum() + 0.5), prepend=0))
    return indices, 1 / probabilities[indices]


def estimate_clustered_ess(values: Array, clusters: Array) -> float:
    """Return the smallest ESS among the columns of ``values``, whose rows are in ``clusters``."""
    deviations = values - values.mean(axis=0)
    varies = np.ptp(values, axis=0) > 1e-9 * (1 + np.abs(values).max(axis=0))
    sizes = [
        (column @ column) / (np.bincount(clusters, column) ** 2).sum()
        for column in deviations.T[varies]
    ]
    return float(len(values) * min([1.0, *sizes]))


def allocate_counts(weights: Array, total: int) -> Array:
    """Return integers proportional to ``weights`` that sum to ``total``, by largest remainder."""
    counts = np.floor(weights * total).astype(int)
    counts[np.argsort(counts - weights * total, kind="stable")[: total - counts.sum()]] += 1
    return counts


def draw_normals(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw standard normals in single precision from a table, several times as fast as numpy's."""
    return _get_normal_quantiles().take(
        rng.integers(2**_QUANTILE_BITS, size=shape, dtype=np.uint16)
    )


def draw_unit_gamma(shapes: Array, rng: np.random.Generator) -> Array:
    """Draw gamma variates of mean 1, bounded away from 0 so that they can be divisors."""
    # Wilson and Hilferty's cube of a normal is accurate enough for shapes of 2 or more.
    root_variance = 1 / (9 * shapes.clip(2, np.inf).astype(np.float32, copy=False))
    root = np.sqrt(root_variance)
    root *= draw_normals(shapes.shape, rng)
    root += 1 - root_variance
    noise = (root * root * root).clip(1e-3, np.inf)
    small = shapes < 2
    small_shapes = shapes[small] + 0.01
    noise[small] = rng.standard_gamma(small_shapes) / small_shapes + 1e-3
    return noise


def to_gamma_factors(normals: Array, sd: Array) -> Array:
    """Convert standard ``normals`` to approximately gamma factors of mean 1, for any ``sd``."""
    damping = 1 / (1 + sd**2 / 9)
    root = normals * (sd * np.sqrt(damping) / 3)
    root += damping
    root = root.clip(0.03, np.inf, out=root).astype(np.float32, copy=False)
    root *= root * root
    return root


def draw_sobol_normals(dimensions: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw standard normals, by (dimension, point), from these ``dimensions`` of the Sobol sequence.

    A random digital shift makes each point normal. Together they fill the space evenly, so intervals
    vary little with the seed.
    """
    bit_count, dimension_count = (size - 1).bit_length(), int(dimensions.max()) + 1
    directions = _get_sobol_directions(64 * (dimension_count // 64 + 1), bit_count)[:, dimensions]
    digits = np.empty((len(dimensions), 2**bit_count), np.intp)
    digits[:, 0] = rng.integers(2**_QUANTILE_BITS, size=dimension_count)[dimensions]
    for bit, direction in enumerate(directions):
        np.bitwise_xor(digits[:, : 2**bit], direction[:, None], digits[:, 2**bit : 2 ** (bit + 1)])
    return _get_normal_quantiles().take(digits[:, :size])


@cache
def _get_sobol_directions(dimension_count: int, bit_count: int) -> Array:
    """Return the points, by (bit, dimension), whose exclusive ors are the first 2 ** ``bit_count``."""
    points = qmc.Sobol(dimension_count, scramble=False).random_base2(bit_count)
    return (points[2 ** np.arange(bit_count)] * 2**_QUANTILE_BITS).astype(np.intp)


@cache
def _get_normal_quantiles() -> Array:
    return special.ndtri((np.arange(2**_QUANTILE_BITS) + 0.5) / 2**_QUANTILE_BITS).astype(
        np.float32
    )


def summarise(draws: Array, alpha: float) -> Array:
    """Return each row's mean, standard deviation and interval, by (statistic, row), ignoring NaN.

    A rate among voters is NaN in a draw in which no one in the group votes. A single draw has
    only a mean. One sort serves every statistic; ``np.nanquantile`` would loop over the rows.
    """
    draw_count = draws.shape[1]
    if draw_count == 1:
        return np.vstack([draws[:, 0], np.full((3, len(draws)), np.nan)])
    ordered = np.sort(draws, axis=1)  # NaN sorts last
    has_nan, last_index = np.isnan(ordered[:, -1]), np.full((len(draws), 1), draw_count - 1)
    last_index[has_nan] -= np.isnan(ordered[has_nan]).sum(axis=1, keepdims=True)

    position = last_index.clip(0) * np.array([alpha / 2, 1 - alpha / 2])
    floor_index = position.astype(int)
    below = np.take_along_axis(ordered, floor_index, 1)
    above = np.take_along_axis(ordered, np.minimum(floor_index + 1, last_index), 1)
    limits = below + (position - floor_index) * (above - below)

    minimum, maximum = ordered[:, 0].copy(), np.take_along_axis(ordered, last_index, 1)[:, 0]
    is_defined = ~np.isnan(ordered[has_nan])
    ordered[has_nan] = np.where(is_defined, ordered[has_nan], 0)
    # Rounding can put the mean of equal numbers just outside their range.
    mean = np.clip(ordered.sum(axis=1) / (last_index[:, 0] + 1).clip(1), minimum, maximum)
    ordered -= mean[:, None]
    ordered[has_nan] *= is_defined
    sd = np.sqrt(np.einsum("cd,cd->c", ordered, ordered) / last_index[:, 0].clip(1))
    return np.vstack([mean, sd, limits.T])
