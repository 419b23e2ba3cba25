"""Simulated returns with known truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_count
from sm_ei.data.formulas import quote
from sm_ei.ecological.margins import build_cell_index, build_unit_index, divide
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed
from sm_ei.numerics.normal import SquareNormal


@dataclass(frozen=True)
class Simulation:
    """Simulated returns, with the true rates behind them.

    Attributes
    ----------
    data : DataFrame
        The returns. Each unit's size is in column ``n``.
    formula : str
        The formula of the model that made them.
    truth, unit_truth : Series
        The true rates, indexed as ``estimates()`` and ``unit_estimates()`` are.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_2x2(50, rng=0)
    >>> simulation.formula, simulation.data.shape, simulation.truth.index[0]
    ('t ~ x', (50, 4), ('x', 't'))
    """

    data: pd.DataFrame
    formula: str
    truth: pd.Series
    unit_truth: pd.Series


def _build_simulation(
    data: pd.DataFrame, formula: str, tables: Array, groups: list[str], outcomes: list[str]
) -> Simulation:
    """``tables`` holds the true counts by (unit, group, outcome)."""

    def compute_rates(counts: Array, units: pd.Index | None) -> pd.Series:
        values = divide(counts, counts.sum(axis=-1, keepdims=True)).ravel()
        return pd.Series(values, build_cell_index(groups, outcomes, units), name="truth")

    truth = compute_rates(tables.sum(axis=0), None)
    return Simulation(data, formula, truth, compute_rates(tables, build_unit_index(data.index)))


def simulate_2x2(
    units: int = 200,
    mean: Sequence[float] = (0.7, 0.3),
    sd: Sequence[float] = (0.12, 0.12),
    rho: float = 0.3,
    *,
    covariate_effect: Sequence[float] = (0.0, 0.0),
    aggregation_bias: Sequence[float] = (0.0, 0.0),
    x: Any = None,
    total: Any = None,
    rng: Any = None,
) -> Simulation:
    """Returns from King's model, with columns ``n``, ``x``, ``t`` and a standard normal ``z``.

    Parameters
    ----------
    units : int
        The number of units.
    mean, sd : pair of floats
        The means and standard deviations of the untruncated normal, for the group and the rest.
    rho : float
        The correlation of the untruncated normal.
    covariate_effect, aggregation_bias : pair of floats
        The slope of each untruncated mean in ``z``, and in ``x`` minus its mean.
    x, total : array_like or number, optional
        The group's share and the size of each unit. By default they are drawn.
    rng : int or numpy Generator, optional
        The seed.

    Returns
    -------
    Simulation
        The returns, their formula and the true rates.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_2x2(200, mean=(0.7, 0.3), rng=0)
    >>> simulation.truth.round(1).tolist()
    [0.7, 0.3, 0.3, 0.7]
    """
    units, rng = check_count(units, "units", 1, 10**7), np.random.default_rng(as_seed(rng))
    pairs = [np.asarray(pair, float) for pair in (mean, sd, covariate_effect, aggregation_bias)]
    if any(pair.shape != (2,) or not np.isfinite(pair).all() for pair in pairs):
        raise ValueError(
            "mean, sd, covariate_effect and aggregation_bias each take two finite numbers."
        )
    if min(sd) <= 0 or not -1 < rho < 1:
        raise ValueError(f"sd must be positive and rho between -1 and 1, not {sd} and {rho}.")
    x = np.broadcast_to(rng.beta(1, 1.5, units) if x is None else x, units)
    total = _draw_totals(total, units, rng)
    if not ((x >= 0) & (x <= 1) & (total > 0)).all():
        raise ValueError("x must lie between 0 and 1, and total must be positive.")

    means, sds, z_slopes, x_slopes = pairs
    z = rng.standard_normal(units)
    centre = means[:, None] + np.outer(z_slopes, z - z.mean()) + np.outer(x_slopes, x - x.mean())
    scale = np.repeat(sds[:, None], units, axis=1)
    b, w = SquareNormal(centre, scale, np.full(units, np.arctanh(rho))).draw(rng)
    data = pd.DataFrame({"n": total, "x": x, "t": x * b + (1 - x) * w, "z": z})
    tables = total * np.array([[x * b, x * (1 - b)], [(1 - x) * w, (1 - x) * (1 - w)]])
    covariates = [name for name, slopes in (("z", z_slopes), ("x", x_slopes)) if slopes.any()]
    formula = f"t ~ x | {' + '.join(covariates)}" if covariates else "t ~ x"
    return _build_simulation(data, formula, np.moveaxis(tables, 2, 0), ["x", "rest"], ["t", "rest"])


def simulate_rxc(
    units: int = 200,
    rates: Any = ((0.55, 0.3, 0.15), (0.1, 0.7, 0.2), (0.25, 0.35, 0.4)),
    theta: Any = 0.02,
    *,
    covariate_effect: Any = 0.0,
    mixing: Any = 1.0,
    total: Any = None,
    rng: Any = None,
) -> Simulation:
    """Returns from the Dirichlet-multinomial model: counts of each group and outcome, ``n`` and ``z``.

    Parameters
    ----------
    units : int
        The number of units.
    rates : array_like or DataFrame
        Each group's mean rates, a row each. A DataFrame's labels name the columns of the returns;
        otherwise they are ``g1``, ``g2``, … and ``o1``, ``o2``, ….
    theta : float or array_like
        The correlation between two of a group's people in one unit.
    covariate_effect : array_like
        The effect of the standard normal ``z`` on each log rate, by outcome or by (group, outcome).
    mixing : float or array_like
        The Dirichlet parameters of the groups' shares. Small values give segregated units.
    total : array_like or number, optional
        The size of each unit. By default they are drawn.
    rng : int or numpy Generator, optional
        The seed.

    Returns
    -------
    Simulation
        The returns, their formula and the true rates.

    References
    ----------
    Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
    ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_rxc(50, rng=0)
    >>> simulation.formula
    'o1 + o2 + o3 ~ g1 + g2 + g3'
    """
    units, rng = check_count(units, "units", 1, 10**7), np.random.default_rng(as_seed(rng))
    if not isinstance(rates, pd.DataFrame):
        rates = pd.DataFrame(rates).rename(
            index=lambda k: f"g{k + 1}", columns=lambda k: f"o{k + 1}"
        )
    means, theta = rates.to_numpy(float), np.broadcast_to(theta, len(rates))
    if not (means.min() >= 0 and np.allclose(means.sum(axis=1), 1)):
        raise ValueError("Each row of rates must sum to 1, with no negative value.")
    if not ((theta > 0) & (theta < 1)).all():
        raise ValueError(f"theta must lie between 0 and 1, not {theta.tolist()}.")

    total = _draw_totals(total, units, rng)
    people = rng.multinomial(total, rng.dirichlet(np.broadcast_to(mixing, len(rates)), units))
    z = rng.standard_normal(units)
    means = means * np.exp((z - z.mean())[:, None, None] * np.asarray(covariate_effect))
    shapes = means / means.sum(axis=2, keepdims=True) * (1 / theta[:, None] - 1)
    gammas = rng.standard_gamma(shapes) + 1e-300
    tables = rng.multinomial(people, gammas / gammas.sum(axis=2, keepdims=True))

    groups, outcomes = list(map(str, rates.index)), list(map(str, rates.columns))
    counts = np.column_stack([total, people, tables.sum(axis=1)])
    data = pd.DataFrame(counts, columns=["n", *groups, *outcomes]).assign(z=z)
    formula = " ~ ".join(" + ".join(map(quote, side)) for side in (outcomes, groups))
    if np.any(covariate_effect):
        formula += " | z"
    return _build_simulation(data, formula, tables, groups, outcomes)


def _draw_totals(total: Any, units: int, rng: np.random.Generator) -> Array:
    """Broadcast ``total`` to the units, or if it is None draw lognormal sizes with a median of 700."""
    if total is None:
        total = np.ceil(rng.lognormal(np.log(700), 0.6, units)).astype(int)
    return np.broadcast_to(total, units)
