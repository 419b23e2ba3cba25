"""Atkinson's (1985) simulated envelopes for half-normal plots."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.arguments import check_alpha, check_count
from sm_ei.diagnostics.residuals import (
    MAX_SIMULATIONS,
    DiagnosableFit,
    Residuals,
    extract_residuals,
)
from sm_ei.numerics import Array
from sm_ei.numerics.progress import with_progress

# Only this many ranks are kept from each simulation, so memory does not grow with the rows.
_MAX_RANKS = 1500
KINDS = ("studentized", "dffits")


@with_progress
def envelope(
    results: DiagnosableFit,
    kind: str = "studentized",
    simulations: int = 1000,
    alpha: float = 0.1,
    rng: Any = None,
) -> pd.DataFrame:
    """Simulated limits of each ordered absolute residual under the fitted model.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    kind : {"studentized", "dffits"}
        Studentized residuals, or each unit's influence on its own fitted value.
    simulations : int
        The number of simulated sets of residuals.
    alpha : float
        The probability that a given rank is outside its limits. They are pointwise, so about this
        share of the units are outside even if the model is correct.
    rng : int or numpy Generator, optional
        By default the fit's seed.

    Returns
    -------
    DataFrame
        By unit, smallest first: the half-normal ``quantile``, the ``observed`` absolute value, the
        envelope's ``lower``, ``median`` and ``upper``, and ``outside``.

    References
    ----------
    Atkinson, A. C. (1985). *Plots, Transformations and Regression*. Oxford University Press.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.envelope()["outside"].tail(1).to_dict()
    {'Palm Beach': True}
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be 'studentized' or 'dffits', not {kind!r}.")
    return compute_envelopes(extract_residuals(results), [kind], simulations, alpha, rng)[0]


def compute_envelopes(
    residuals: Residuals, kinds: Sequence[str], simulations: int, alpha: float, rng: Any
) -> list[pd.DataFrame]:
    """Compute an envelope of each of the ``kinds`` from one shared set of simulations."""
    check_alpha(alpha)
    min_simulations = int(np.ceil(2 / alpha - 1))
    check_count(simulations, f"At alpha={alpha:g}, simulations", min_simulations, MAX_SIMULATIONS)
    count, tables = len(residuals), []
    ranks = np.arange(count)
    quantile = special.ndtri((count + ranks + 1.625) / (2 * count + 1.25))
    if count > _MAX_RANKS:  # keep ranks densely near both ends, where the envelope is curved
        distances = np.geomspace(1, count, _MAX_RANKS // 2).astype(int)
        ranks = np.unique([distances - 1, count - distances])
    measures = {"studentized": residuals.studentize, "dffits": residuals.compute_dffits}

    def compute_order_statistics(kind: str, values: Array, _: Array) -> Array:
        return np.sort(np.abs(measures[kind](values)), axis=1)[:, ranks]

    statistics = [partial(compute_order_statistics, kind) for kind in kinds]
    for kind, draws in zip(kinds, residuals.simulate(statistics, simulations, rng)[0], strict=True):
        observed = pd.Series(np.abs(measures[kind](residuals.values)), residuals.labels)
        observed = observed.sort_values(kind="stable")
        table = pd.DataFrame({"quantile": quantile, "observed": observed})
        limits = np.quantile(draws, [alpha / 2, 0.5, 1 - alpha / 2], axis=0, method="weibull")
        for name, limit in zip(("lower", "median", "upper"), limits, strict=True):
            table[name] = np.interp(quantile, quantile[ranks], limit)
        table["outside"] = ~table["observed"].between(table["lower"], table["upper"])
        tables.append(table)
    return tables
