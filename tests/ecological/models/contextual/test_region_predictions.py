"""Predictions and diagnostics allow for the error in each region's frame logits."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import sm_ei


def simulate_regions(sizes, seed, association=0.0):
    """Return a 2×2 table, and each unit's expected share."""
    rng, regions = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    logits = rng.normal([0.8, -0.6], association, (len(sizes), 2))
    logits = (logits + rng.normal(0, 0.4, (len(sizes), 1)))[regions]
    x = rng.binomial(800, rng.beta(2, 2, len(regions)))
    groups = np.column_stack([x, 800 - x])
    t = rng.binomial(groups, special.expit(logits + rng.normal(0, 0.1, (len(x), 1)))).sum(axis=1)
    data = pd.DataFrame({"x": x, "t": t, "county": regions})
    return data, (groups * special.expit(logits)).sum(axis=1) / 800


def test_prediction_intervals_include_region_error():
    rows = []
    for seed in range(15):
        data, truth = simulate_regions([8, 8, 8, 100, 100], seed, 0.15)
        fit = sm_ei.ei("t ~ x", data, 800, regions="county").fit(200, seed)
        frame = fit.get_prediction().summary_frame(0.2).xs("t", level="outcome")
        rows.append(frame.assign(truth=truth, t=data["t"] / 800, large=data["county"] > 2))
    for _, frame in pd.concat(rows).groupby("large"):
        assert frame.eval("ci_lower < truth < ci_upper").mean() == approx(0.8, abs=0.1)
        assert frame.eval("obs_ci_lower < t < obs_ci_upper").mean() == approx(0.83, abs=0.1)


@pytest.mark.slow
def test_diagnostics_keep_size_with_small_regions():
    rejected = []
    for seed in range(20):
        fit = sm_ei.ei("t ~ x", simulate_regions([5] * 60, seed)[0], 800, regions="county").fit(
            0, seed
        )
        rejected.append(fit.diagnostics(99)["pvalue"] <= 0.1)
    assert np.mean(rejected) == approx(0.1, abs=0.07)
