"""Intervals of a mixture of distributions that are known only by their own intervals."""

from collections.abc import Callable

import numpy as np
from scipy import special

from sm_ei.numerics import Array, normal
from sm_ei.numerics.blocks import split_into_blocks

_SCORES = np.append(1e-6, np.arange(1, 15) / 3)


def compute_mixture_interval(
    weights: Array, interval: Callable[[float], Array], alpha: float
) -> Array:
    """The equal-tailed interval of a mixture, by (lower or upper, column).

    ``interval(a)`` gives the components' intervals at level 1 − a, by (lower or upper, component,
    column). Each distribution function is interpolated between them on the scale of normal scores.
    """
    critical = -special.ndtri(alpha / 2)
    scores = np.unique(np.append(_SCORES, critical))
    limits = [interval(2 * special.ndtr(-score)) for score in scores]
    component_limits = limits[int(np.searchsorted(scores, critical))]
    knots, parts = np.concatenate([-scores[::-1], scores]), []
    for columns in split_into_blocks(component_limits.shape[2], len(weights) * len(knots), 2**20):
        lower, upper = np.stack([limit[..., columns] for limit in limits], axis=1)
        table = np.concatenate([lower[::-1], upper])
        tails = zip(component_limits[:, :, columns], (alpha / 2, 1 - alpha / 2), strict=True)
        parts.append([_bisect_quantile(weights, table, knots, *tail) for tail in tails])
    return np.concatenate(parts, axis=1) if parts else np.empty((2, 0))


def _bisect_quantile(
    weights: Array, table: Array, knots: Array, bracket: Array, probability: float
) -> Array:
    """Bisect between the components' quantiles, which bracket the mixture's."""
    table = table.clip(-1e150, 1e150)
    low, high = np.arcsinh([bracket.min(axis=0), bracket.max(axis=0)]).clip(-400, 400)
    width = high - low
    for _ in range(30):
        middle = (low + high) / 2
        value = np.sinh(middle)
        cell = ((table <= value).sum(axis=0) - 1).clip(0, len(knots) - 2)
        left, right = (np.take_along_axis(table, (cell + k)[None], 0)[0] for k in (0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):  # a component may be a single point
            fraction = np.nan_to_num((value - left) / (right - left), nan=99).clip(-99, 99)
        scores = knots[cell] + fraction * (knots[cell + 1] - knots[cell])
        cdf = weights @ np.exp(normal.log_cdf(scores))
        low, high = np.where(cdf < probability, [middle, high], [low, middle])
    # Round a quantile that is 0 or infinite to within the tolerance of the search.
    return np.where((low * high <= 0) & (width > 0), 0, np.where(high > 300, np.inf, np.sinh(high)))


def compress(weights: Array, max_count: int) -> tuple[Array, Array]:
    """Return the indices and new weights of at most ``max_count`` components.

    They are the heaviest components and a systematic sample of the rest.
    """
    if len(weights) <= max_count:
        return np.flatnonzero(weights > 0), weights[weights > 0]
    order = np.argsort(-weights, kind="stable")
    heavy, light = order[: max_count // 2], order[max_count // 2 :]
    cumulative = np.cumsum(weights[light])
    positions = (np.arange(max_count // 2) + 0.5) / (max_count // 2) * cumulative[-1]
    sampled, counts = np.unique(light[np.searchsorted(cumulative, positions)], return_counts=True)
    sampled_weights = counts * cumulative[-1] / (max_count // 2)
    return np.concatenate([heavy, sampled]), np.concatenate([weights[heavy], sampled_weights])
