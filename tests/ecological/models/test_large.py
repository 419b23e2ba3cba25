"""Approximations and threading that only large tables use, against the exact computations."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sm_ei
from sm_ei.ecological.analysis import differences
from sm_ei.ecological.models import logit_predictive
from sm_ei.ecological.models.king import predictive as king_predictive

SEGREGATED = np.random.default_rng(0).beta(0.4, 0.4, 4000)
KING = sm_ei.simulate_2x2(4000, covariate_effect=(0.03, 0.02), x=SEGREGATED, rng=0)
RXC = sm_ei.simulate_rxc(3000, [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]], rng=0)


def fit_simulation(simulation, draws=400):
    model = "king" if "x" in simulation.data else "rosen"
    return sm_ei.ei(simulation.formula, simulation.data, "n", model=model).fit(draws, 0)


@pytest.mark.slow
def test_marginal_likelihood_of_large_table_matches_laplace():
    effect = {"covariate_effect": (0.03, 0.02)}
    data = sm_ei.simulate_2x2(10_000, (0.8, 0.35), (0.2, 0.1), rng=10_000, **effect).data
    data["w"] = data["z"].sample(frac=1, random_state=0).to_numpy()
    results = sm_ei.ei("t ~ x | z + w", data, "n", model="king").fit(1, 1)
    assert results.converged
    assert results.log_marginal_likelihood == approx(
        results.log_marginal_likelihood_laplace, abs=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulation", [KING, pytest.param(RXC, marks=pytest.mark.slow)], ids=["king", "rxc"]
)
def test_results_do_not_depend_on_thread_count(simulation, monkeypatch):
    tables = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results = fit_simulation(simulation)
        predicted = results.get_prediction(simulation.data[:800]).summary_frame()
        tables.append(
            [results.draws(), results.adjusted().draws(), predicted, results.diagnostics(60)]
        )
    for serial, threaded in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(serial, threaded, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulation",
    [
        pytest.param(KING, marks=pytest.mark.slow),
        sm_ei.simulate_2x2(60, (1.2, 0.1), (0.3, 0.2), covariate_effect=(0.2, 0.1), rng=0),
        sm_ei.simulate_rxc(60, [[0.6, 0.39, 0.01], [0.2, 0.77, 0.03]], rng=0),
    ],
    ids=["narrow posterior", "wide posterior", "rxc"],
)
def test_approximate_predictions_match_exact_ones(simulation, monkeypatch):
    results = fit_simulation(simulation, 2000)
    actual = results.get_prediction(simulation.data[:60]).summary_frame()
    monkeypatch.setattr(king_predictive, "_EXACT_DRAWS", 10**9)
    monkeypatch.setattr(
        logit_predictive, "draw_unit_gamma", lambda shapes, rng: rng.standard_gamma(shapes) / shapes
    )
    expected = results.get_prediction(simulation.data[:60]).summary_frame()
    assert not actual.equals(expected)
    for kind, tolerance in (("ci", 0.02), ("obs_ci", 0.03)):
        ends = [f"{kind}_lower", f"{kind}_upper"]
        errors = (actual[ends] - expected[ends]).div(expected[ends[1]] - expected[ends[0]], axis=0)
        assert errors.abs().mean().max() < tolerance and errors.mean().abs().max() < tolerance / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulation", "options"),
    [
        pytest.param(KING, {"model": "king"}, marks=pytest.mark.slow),
        (RXC, {"model": "rosen"}),
        (RXC, {"regions": np.arange(500) % 7}),
    ],
    ids=["king", "rosen", "regions"],
)
def test_stratified_first_difference_matches_exact_one(simulation, options, monkeypatch):
    data = simulation.data[:500].assign(w=np.random.default_rng(0).lognormal(size=500))
    formula = simulation.formula.split("|")[0] + "| z + np.log(w)"
    results = sm_ei.ei(formula, data, "n", **options).fit(200, 0)
    sizes = []

    def get_first_rate(draws):
        sizes.append(len(draws))
        return draws.iloc[:, 0]

    actual = results.first_difference(get_first_rate, {"z": 0.2, "w": 0.1}).iloc[0]
    monkeypatch.setattr(differences, "_STRATA", 500)
    exact = results.first_difference(get_first_rate, {"z": 0.2, "w": 0.1}).iloc[0]
    assert set(sizes) == {len(results.draws())}
    assert 0 < (actual - exact).abs().max() < 0.1 * exact["std_err"]


def test_fit_rejects_too_many_draws_for_wide_table():
    simulation = sm_ei.simulate_rxc(40, np.full((10, 10), 0.1), rng=0)
    with pytest.raises(ValueError, match=r"draws.*60,000"):
        sm_ei.ei(simulation.formula, simulation.data, "n").fit(80_001)
