"""Fits of real data: against an independent implementation's long runs, and R's modes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sm_ei

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())
# The reference run of this case missed a second mode that holds about 4% of the posterior. These
# are the mean and sd from 1.6 million Metropolis steps; benchmarks/accuracy/king_long_run.py finds that
# mode too, with code that shares nothing with the package.
SECOND_MODE = {("king/nj.csv", "t ~ x | x"): (0.112, 0.061)}
R_MODES = {
    ("sample", "t ~ x"): [-1.1534, 0.8215, -2.2860, -1.8816, 0.4128],
    ("matproii", "t ~ x"): [1.2671, 1.9349, -1.1151, -1.3271, 1.6051],
    ("fultongen", "t ~ x"): [-0.3926, -4.5767, -2.1663, -1.8084, 0.2939],
    ("nj", "t ~ x"): [-1.8519, -0.5275, -2.6451, -2.3814, 0.9104],
    ("census1910", "t ~ x"): [1.312, 2.705, -1.9305, -1.8477, 1.157],
    ("sample", "t ~ x | x"): [-0.7979, 0.5009, -2.4165, -1.8429, 0.2538, -0.1420, -0.2573],
}


def build_parameters(case, seed):
    """Mark the second seed as slow, and the case that needs Markov chains."""
    is_slow = seed > 0 or (case["file"], case["formula"]) in SECOND_MODE
    name = f"{case['file']} {case['formula']}-{seed}"
    return pytest.param(case, seed, id=name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "seed"), [build_parameters(case, seed) for case in CASES for seed in (0, 1)]
)
def test_fit_matches_reference_run(case, seed, overseas, request):
    bundled = case["file"].startswith("bundled")
    data = (
        overseas
        if bundled
        else pd.read_csv(request.getfixturevalue("external_data_directory") / case["file"])
    )
    fit = sm_ei.ei(case["formula"], data, case["total"], model="king").fit(rng=seed)
    rates = fit.estimates().iloc[[0, 2]]
    assert fit.converged and fit.ess >= 1000
    assert fit.llf == pytest.approx(case["loglike_at_mode"], abs=0.005)
    np.testing.assert_allclose(fit.params, case["mode"], atol=0.002)
    assert fit.log_marginal_likelihood == pytest.approx(case["log_marginal_likelihood"], abs=0.3)
    assert fit.log_marginal_likelihood_laplace == pytest.approx(
        case["log_marginal_likelihood_laplace"], abs=0.01
    )
    np.testing.assert_allclose(
        rates[["bound_lower", "bound_upper"]], case["rate_bounds"], atol=1e-6
    )
    mean, sd = case["rate_mean"], case["rate_sd"]
    if (case["file"], case["formula"]) in SECOND_MODE:
        rates, (mean, sd) = rates[:1], SECOND_MODE[case["file"], case["formula"]]
    assert (np.abs(rates["estimate"] - mean) < 0.2 * np.array(sd)).all()
    np.testing.assert_allclose(rates["std_err"], sd, rtol=0.15)


@pytest.mark.parametrize(("name", "formula"), R_MODES)
def test_mode_with_r_ei_prior_matches_r(name, formula, external_data_directory):
    data = pd.read_csv(external_data_directory / "king" / f"{name}.csv")
    fit = sm_ei.ei(formula, data, "n", prior=sm_ei.KingPrior.r_ei()).fit(draws=0)
    np.testing.assert_allclose(fit.params, R_MODES[name, formula], atol=0.005)
    assert np.isnan(fit.log_marginal_likelihood_laplace)


def test_fit_converges_with_single_voter_precincts(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "lac_10.csv")
    fit = sm_ei.ei("pct_delatorre ~ pct_latino", data, "votescast", model="king").fit(rng=0)
    assert fit.converged and fit.nobs == len(data)
