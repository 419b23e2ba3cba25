import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import sm_ei
from sm_ei.ecological.models.backend import NO_MODE
from sm_ei.ecological.models.king import sampler
from sm_ei.sampling.independence_hmc import IndependenceHMCSampler
from tests.notices import expect_warning


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(st.tuples(*[st.integers(0, 30)] * 4).filter(any), min_size=1, max_size=8))
def test_draws_satisfy_unit_margins(cells):
    cells = np.array(cells + np.random.default_rng(0).integers(1, 40, (15, 4)).tolist())
    data = pd.DataFrame(
        {"n": cells.sum(axis=1), "x": cells[:, :2].sum(axis=1), "t": cells[:, ::2].sum(axis=1)}
    )
    fit = sm_ei.ei("t ~ x", data, "n", measure="counts", model="king").fit(draws=100, rng=0)
    tables = (
        fit.draws(counts=True, units=data.index.to_series()).to_numpy().reshape(-1, len(data), 2, 2)
    )
    assert tables.min() >= 0
    assert (
        np.abs(tables.sum(axis=3) - np.column_stack([data["x"], data["n"] - data["x"]])).max()
        < 1e-9
    )
    assert (
        np.abs(tables.sum(axis=2) - np.column_stack([data["t"], data["n"] - data["t"]])).max()
        < 1e-9
    )
    np.testing.assert_allclose(tables.sum(axis=1).reshape(-1, 4), fit.draws(counts=True), atol=1e-8)


@pytest.mark.slow
def test_intervals_cover_simulated_truth():
    rng, covered = np.random.default_rng(0), {0.2: [], 0.05: []}
    for _ in range(240):
        # Parameters are drawn from the prior, without its smallest 5% of sds, so a correct
        # posterior has nominal coverage.
        excess = rng.normal(0, np.sqrt(0.5), 2)
        mean = np.where(
            rng.random(2) < 1 / (1 + np.sqrt(np.pi)), rng.random(2), excess + (excess > 0)
        )
        sd, rho = np.abs(rng.normal(0, 0.5, 2)).clip(0.03), np.tanh(rng.normal(0, 0.5))
        simulation = sm_ei.simulate_2x2(60, mean, sd, rho, rng=rng)
        fit = sm_ei.ei(simulation.formula, simulation.data, "n", model="king").fit(
            draws=400, rng=rng
        )
        for alpha, hits in covered.items():
            overall, units = fit.estimates(alpha), fit.unit_estimates(alpha)
            hits.append(
                [
                    simulation.truth.between(overall["ci_lower"], overall["ci_upper"]).mean(),
                    simulation.unit_truth.between(units["ci_lower"], units["ci_upper"]).mean(),
                ]
            )
    for alpha, hits in covered.items():
        overall, units = np.mean(hits, axis=0)
        assert overall == pytest.approx(1 - alpha, abs=2.5 * np.sqrt(alpha * (1 - alpha) / 240))
        assert units == pytest.approx(1 - alpha, abs=0.02)


@pytest.mark.slow
def test_fit_recovers_effect_of_single_group_covariate():
    simulation = sm_ei.simulate_2x2(3200, covariate_effect=(0.0, 0.08), rng=1)
    fit = sm_ei.ei("t ~ x | 1 | z", simulation.data, "n", model="king").fit(rng=0)
    assert list(fit.params.index[5:]) == ["alpha[rest, z]"]
    assert abs(fit.params.iloc[5] - 0.08) < 3 * fit.bse.iloc[5] < 0.02
    assert fit.param_draws.iloc[:, 5].std() == pytest.approx(fit.bse.iloc[5], rel=0.1)


@pytest.fixture(scope="module")
def simulated_fit():
    simulation = sm_ei.simulate_2x2(
        600, (0.9, 0.1), (0.2, 0.2), covariate_effect=(0.1, -0.05), rng=2
    )
    return sm_ei.ei(simulation.formula, simulation.data, "n", model="king").fit(
        draws=400, rng=0
    ), simulation.data


@pytest.mark.slow
def test_residuals_match_integrated_likelihood():
    data = sm_ei.simulate_2x2(30, (0.9, 0.2), (0.2, 0.1), rng=0).data
    data.loc[0, "t"] = 0.97
    fit = sm_ei.ei("t ~ x", data, "n", model="king").fit(draws=0)
    grid = np.linspace(1e-6, 1 - 1e-6, 40_001)
    for unit in range(5):
        model = sm_ei.EcologicalInference(grid, np.full(len(grid), data["x"][unit]), total=100)
        density = np.exp(model.loglikeobs(fit.params))
        above = -integrate.cumulative_trapezoid(density[::-1], grid[::-1], initial=0)[::-1]
        assert fit.resid[unit] == pytest.approx(
            stats.norm.isf(np.interp(data["t"][unit], grid, above)), abs=1e-3
        )
        assert fit.predict()[unit] == pytest.approx(
            integrate.trapezoid(grid * density, grid), abs=1e-5
        )


def test_residuals_and_predictive_intervals_are_calibrated(simulated_fit):
    fit, data = simulated_fit
    assert stats.kstest(fit.resid, "norm").pvalue > 0.05
    frame = fit.get_prediction().summary_frame(0.2)
    assert data["t"].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_boundary_penalty_keeps_rate_away_from_zero():
    simulation = sm_ei.simulate_2x2(
        80, (0.5, 0.5), (0.2, 0.15), x=np.linspace(0.02, 0.15, 80), rng=0
    )
    data = pd.concat(
        [simulation.data, pd.DataFrame({"n": [8, 6], "x": [1 / 8, 1 / 6], "t": [0.0, 0.0]})],
        ignore_index=True,
    )
    fit = sm_ei.ei("t ~ x", data, "n", model="king").fit(rng=0)
    assert fit.converged and fit.estimates()["ci_upper"].iloc[0] > 0.2 and fit.params["phi3"] > -3


@pytest.mark.slow
def test_fit_depends_on_seed_but_not_threads_or_row_order(simulated_fit, monkeypatch):
    fit, data = simulated_fit
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        pd.testing.assert_frame_equal(
            fit.model.fit(draws=400, rng=0).draws(), fit.draws(), check_exact=True
        )
    unseeded = fit.model.fit(draws=400)
    pd.testing.assert_frame_equal(
        fit.model.fit(draws=400, rng=unseeded.seed).draws(), unseeded.draws()
    )
    shuffled = sm_ei.ei("t ~ x | z", data.sample(frac=1, random_state=0), "n", model="king").fit(
        draws=400, rng=0
    )
    pd.testing.assert_frame_equal(shuffled.estimates(), fit.estimates(), atol=1e-5)


def test_fit_of_noiseless_data_reports_no_mode():
    x = np.linspace(0.1, 0.9, 30)
    with expect_warning("not_converged", sm_ei.ConvergenceWarning):
        fit = sm_ei.EcologicalInference(0.2 + 0.5 * x, x, total=100).fit(draws=0)
    assert NO_MODE in fit.record.problems
    assert not fit.converged and "NOT converged" in str(fit.summary())


def test_fit_warns_when_sampler_budget_is_exhausted(overseas_fit, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_DRAWS_PER_ESS", 0.1)
    monkeypatch.setattr(IndependenceHMCSampler, "_max_draws_per_ess", 0)
    monkeypatch.setattr(IndependenceHMCSampler, "_ess_margin", 0.1)
    with expect_warning("not_converged", sm_ei.ConvergenceWarning) as notices:
        fit = overseas_fit.model.fit(rng=0)
    assert not fit.converged and fit.ess < 1000 and "1,000" in str(notices[0])


@pytest.mark.slow
def test_summary_notes_nearly_constant_group_share(overseas_fit):
    data = sm_ei.simulate_2x2(100, x=np.linspace(0.49, 0.51, 100), rng=0).data
    assert "The data tell little" in str(
        sm_ei.ei("t ~ x", data, "n", model="king").fit(400, rng=0).summary()
    )
    assert "The data tell little" not in str(overseas_fit.summary())


def test_fit_without_draws_has_estimates_but_no_intervals(overseas_fit):
    fit = overseas_fit.model.fit(draws=0)
    np.testing.assert_allclose(
        fit.estimates()["estimate"], overseas_fit.estimates()["estimate"], atol=0.02
    )
    assert fit.unit_estimates()["ci_lower"].isna().all()
    with pytest.raises(ValueError, match="draws=0"):
        fit.draws()


@pytest.mark.parametrize("draws", [-1, 2.5, 10**9, "many"])
def test_fit_rejects_invalid_draws(overseas_fit, draws):
    with pytest.raises(ValueError, match=r"draws.*100,000"):
        overseas_fit.model.fit(draws=draws)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["t ~ x", "t ~ x | x"])
def test_fit_ignores_last_bit_of_data(formula):
    data = sm_ei.simulate_2x2(60, rng=3).data
    perturbed = data.assign(x=np.nextafter(data["x"], 1), t=np.nextafter(data["t"], 0))
    fits = [
        sm_ei.ei(formula, table, "n", model="king").fit(draws=400, rng=0)
        for table in (data, perturbed)
    ]
    pd.testing.assert_frame_equal(fits[0].draws(), fits[1].draws(), atol=1e-10, rtol=0)
