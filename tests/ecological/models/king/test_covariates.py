"""The sampler's coordinates, and the posteriors with covariates that have several parts."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import sm_ei
from sm_ei.ecological.models.king import sampler
from sm_ei.ecological.models.king.posterior import find_modes
from sm_ei.ecological.models.king.sampler import Coordinates
from sm_ei.numerics.optimize import maximize


def simulate_polarized(covariates):
    data = sm_ei.simulate_2x2(400, (0.9, 0.1), (0.1, 0.1), rng=0).data
    names = [f"z{k}" for k in range(covariates)]
    data[names] = np.random.default_rng(100).normal(size=(400, covariates))
    return data, " + ".join(names)


@pytest.fixture(scope="module")
def target():
    """One covariate that both groups have, and one of each group's own."""
    density = sm_ei.ei(
        "t ~ x | z0 + z1 | z2 + z0", simulate_polarized(3)[0], "n", model="king"
    ).backend.density
    modes = find_modes(density)
    coordinates = Coordinates(density.lines, modes, 0.15)
    centre, covariance = coordinates.transform_mode(modes[0])
    points = np.random.default_rng(0).multivariate_normal(centre, 2 * covariance, 4)
    return sampler.Target(density, coordinates), points


def differentiate_numerically(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return (function(point + steps) - function(point - steps)) / (2 * step)


def test_coordinates_inverse_and_jacobian_are_consistent(target):
    coordinates, points = target[0].coordinates, target[1]
    working, log_jacobian = coordinates.to_working(points)
    np.testing.assert_allclose(coordinates.from_working(working), points, atol=1e-7)
    matrices = [
        differentiate_numerically(lambda p: coordinates.to_working(p)[0], point) for point in points
    ]
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(matrices)[1], atol=1e-6)


def test_target_gradient_matches_finite_differences(target):
    target, points = target
    values, gradients = target.with_gradient(points)
    np.testing.assert_allclose(values, target(points), atol=0.1)
    expected = np.array([differentiate_numerically(target, point, 1e-3) for point in points])
    assert (np.abs(gradients - expected) < 0.05 * np.abs(expected).max(axis=0)).all()


@pytest.mark.slow
def test_chain_fallback_matches_importance_sampling(overseas, monkeypatch):
    model = sm_ei.ei("gore ~ invalid | invalid | 1", overseas, "ballots", model="king")
    weighted = model.fit(rng=0)
    monkeypatch.setattr(sampler, "_MAX_DRAWS_PER_ESS", 0.1)
    chains = model.fit(rng=0)
    assert chains.converged and len(chains.param_draws) != len(weighted.param_draws)
    assert chains.log_marginal_likelihood == pytest.approx(
        weighted.log_marginal_likelihood, abs=0.1
    )
    actual, expected = chains.param_draws, weighted.param_draws
    assert ((actual.mean() - expected.mean()).abs() < 0.15 * expected.std()).all()
    np.testing.assert_allclose(actual.std(), expected.std(), rtol=0.15)


@pytest.mark.slow
def test_sampler_finds_mass_far_from_mode_with_many_covariates():
    data, covariates = simulate_polarized(12)
    fit = sm_ei.ei(f"t ~ x | {covariates}", data, "n", model="king").fit(draws=400, rng=0)
    # The part next to the mode has phi5 near -0.9 and a log integral of only 496.1. Plain
    # Hamiltonian chains leave it for this one.
    assert fit.converged and fit.params["phi5"] < 0
    assert fit.log_marginal_likelihood == pytest.approx(501.35, abs=0.3)
    assert fit.param_draws["phi5"].mean() == pytest.approx(0.61, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "formula", "fisher_z"),
    [
        (["Ohio", "Michigan", "Indiana"], "dem20 ~ black | rural", -1.58),
        (["Ohio", "Michigan", "Indiana"], "dem20 ~ black | linc", -2.08),
        (["Kansas", "Nebraska"], "dem20 ~ black | rural", -1.79),
    ],
)
def test_find_modes_reaches_mode_with_small_group_at_edge(
    states, formula, fisher_z, external_data_directory
):
    data = pd.read_csv(external_data_directory / "working" / "us_counties.csv").query(
        "state in @states"
    )
    fit = sm_ei.ei(formula, data, "n20", model="king").fit(draws=0)
    assert fit.params["phi5"] == pytest.approx(fisher_z, abs=0.02)


@pytest.mark.slow
def test_fit_with_mean_crossing_edge_matches_long_run(external_data_directory):
    """The expected values are from an independent long run."""
    data = pd.read_csv(external_data_directory / "working" / "us_counties.csv")
    data = data[data["state"].isin(["Kentucky", "Tennessee"])]
    fit = sm_ei.ei("dem20 ~ black | rural", data, "n20", model="king").fit(rng=0)
    assert fit.converged
    assert fit.estimates()["estimate"].iloc[0] == pytest.approx(0.952, abs=0.002)
    assert fit.param_draws["phi3"].mean() == pytest.approx(-3.61, abs=0.15)
    assert fit.param_draws["phi3"].std() == pytest.approx(0.91, rel=0.2)


def load_known_truth(name, external_data_directory):
    with gzip.open(external_data_directory / "truth" / "two_by_two.jsonl.gz") as file:
        case = next(record for record in map(json.loads, file) if record["name"] == name)
    return pd.DataFrame({"n": case["total"], "x": case["group"], "t": case["outcome"]})


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_sampler_reaches_end_of_thin_ridge(seed, external_data_directory):
    """The expected values are from an independent long run. Near the mode alone, the sd is 0.02."""
    data = load_known_truth("la_east_baton_rouge_10", external_data_directory)
    rate = sm_ei.ei("t ~ x | x", data, "n", model="king").fit(rng=seed).estimates().iloc[0]
    assert rate["estimate"] == pytest.approx(0.830, abs=0.006)
    assert rate["std_err"] == pytest.approx(0.047, rel=0.2)


@pytest.mark.slow
def test_mode_at_tiny_sigma_converges_with_profile_curvature(external_data_directory):
    fit = sm_ei.ei(
        "t ~ x | x", load_known_truth("la_grant_10", external_data_directory), "n", model="king"
    ).fit(draws=0)
    density, step = fit.model.backend.density, 0.25
    mode = fit.model._to_working(fit.params)

    def compute_profile(shift):
        """The highest log density with log σb moved by this much."""
        start = mode + np.eye(7)[2] * shift

        def evaluate_value(points):
            return density(np.insert(points, 2, start[2], axis=1))

        def evaluate_with_gradient(points):
            value, gradient = density.with_gradient(np.insert(points, 2, start[2], axis=1))
            return value, np.delete(gradient, 2, axis=1)

        return maximize(evaluate_with_gradient, evaluate_value, np.delete(start, 2)[None])[0].value

    curvature = (2 * compute_profile(0) - compute_profile(step) - compute_profile(-step)) / step**2
    assert fit.converged and fit.params["phi3"] < -6
    assert fit.bse["phi3"] == pytest.approx(curvature**-0.5, rel=0.1)
