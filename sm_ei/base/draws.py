"""Summary statistics of draws, and of a quantity that a user derives from them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise

# Maps a table of draws to one number for each draw.
Quantity = Callable[[pd.DataFrame], Any]
STATISTICS = ["estimate", "std_err", "ci_lower", "ci_upper"]


def evaluate_quantity(quantity: Quantity, draws: pd.DataFrame) -> Array:
    """Return the value of ``quantity`` in each draw."""
    values = np.asarray(quantity(draws), float)
    if values.shape != (len(draws),):
        raise ValueError(
            f"quantity must return one number for each of {len(draws):,} draws, not shape {values.shape}."
        )
    return values


def tabulate_statistics(values: Mapping[Any, Array], alpha: float, index_name: str) -> pd.DataFrame:
    """Return a row of ``STATISTICS`` for each array of draws in ``values``."""
    check_alpha(alpha)
    statistics = [summarise(draws[None], alpha)[:, 0] for draws in values.values()]
    index = pd.Index(list(values), name=index_name, tupleize_cols=False)
    return pd.DataFrame(statistics, index, STATISTICS)


def estimate_density(
    draws: Array, lower: float = -np.inf, upper: float = np.inf
) -> tuple[Array, Array]:
    """Return a grid and a Gaussian kernel density on it, reflected at ``lower`` and ``upper``."""
    draws = draws[~np.isnan(draws)]
    bandwidth = max(0.9 * draws.std() * len(draws) ** -0.2, 1e-9)
    start, stop = max(draws.min() - 3 * bandwidth, lower), min(draws.max() + 3 * bandwidth, upper)
    grid, sample = np.linspace(start, stop, 200), draws[:5000]
    reflections = (2 * bound - sample for bound in (lower, upper) if np.isfinite(bound))
    centres = np.concatenate([sample, *reflections])
    kernel = np.exp(-0.5 * np.minimum(((grid[:, None] - centres) / bandwidth) ** 2, 100))
    return grid, kernel.sum(axis=1) / (len(sample) * bandwidth * np.sqrt(2 * np.pi))
