"""Simulated elections and shorthands for the screen's tests."""

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from tests import simulations

NUMERIC_COLUMNS = ["total", "predicted", "pvalue", "flag_upper"]


def simulate_election(seed, units, **options):
    return simulations.simulate_logit_counts(np.random.default_rng(seed), units, **options)


def fit_screen(data, regions=None, formula="y ~ x", **options):
    return sm_ei.screen(formula, data, "n", regions, measure="counts", **options)


def list_flagged(fit, **options):
    return list(fit.outlier_test(**options).query("outlier").index)


def shift_logits(data, units, logits):
    """Return ``data`` with ``logits`` added to the logit of y / n in ``units``."""
    shifted_counts = (
        data["n"] * special.expit(special.logit(data["y"] / data["n"]) + logits)
    ).round()
    return data.assign(y=data["y"].where(~data.index.isin(units), shifted_counts))


def simulate_partial_counts(seed):
    """Return a table in which every 25th unit is 60% counted, with a biased share, and the biases."""
    data, rng = simulate_election(seed, 1500, size=11), np.random.default_rng(seed + 100)
    partial = data.index % 25 == 0
    data["earlier"] = data["n"] * rng.lognormal(0, 0.02, 1500)
    data[["n", "y"]] = data[["n", "y"]].mul(np.where(partial, 0.6, 1), axis=0).round()
    errors = 0.3 * rng.normal(size=1500) * partial
    return shift_logits(data, data.index, errors), errors


def simulate_returns(seed, units, turnout=0.6, share=0.45, sd=0.4, size=7.2):
    """Return clean ``votes``, ``cast`` and ``roll`` in four regions. ``size`` is the mean log roll."""
    rng = np.random.default_rng(seed)
    roll = np.ceil(rng.lognormal(size, 0.6, units)).astype(int)
    rates = special.expit(special.logit([turnout, share]) + sd * rng.normal(size=(units, 2))).T
    cast = rng.binomial(roll, rates[0])
    columns = {"roll": roll, "cast": cast, "votes": rng.binomial(cast, rates[1])}
    return pd.DataFrame(columns).assign(region=np.resize(["north", "east", "south", "west"], units))
