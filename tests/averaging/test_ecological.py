"""Averages of ecological fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import sm_ei

SIMULATION = sm_ei.simulate_2x2(80, covariate_effect=(0.05, 0.0), rng=3)
FORMULAS = {"none": "t ~ x", "z": "t ~ x | z | 1", "x": "t ~ x | 1 | x"}


def get_rate(draws):
    return draws["x", "t"]


@pytest.fixture(scope="module")
def fits():
    return sm_ei.fit_many(
        {
            name: sm_ei.ei(formula, SIMULATION.data, "n", model="king")
            for name, formula in FORMULAS.items()
        },
        rng=0,
    )


@pytest.fixture(scope="module")
def average(fits):
    # Priors that equalise the weights, so that every model is in the mixture.
    return sm_ei.bma(
        fits, {name: np.exp(50 - fit.log_marginal_likelihood) for name, fit in fits.items()}
    )


@pytest.mark.slow
def test_weights_equal_the_likelihood_averaged_over_the_prior():
    data = sm_ei.simulate_2x2(8, sd=(0.25, 0.25), covariate_effect=(0.2, 0.2), rng=1).data
    models = [sm_ei.ei(formula, data, "n", model="king") for formula in ("t ~ x", "t ~ x | z")]
    rng, size = np.random.default_rng(0), 150_000
    tail_offsets = rng.normal(0, np.sqrt(0.5), (size, 2))
    means = np.where(
        rng.random((size, 2)) < 1 / (1 + np.sqrt(np.pi)),
        rng.random((size, 2)),
        tail_offsets + (tail_offsets > 0),
    )
    log_sds = np.log(np.abs(rng.normal(0, 0.5, (size, 2))).clip(1e-3))
    theta = np.column_stack(
        [means, log_sds, rng.normal(0, 0.5, size), rng.normal(0, 0.15, (size, 2))]
    )
    expected = [
        special.logsumexp(
            model.backend.density.likelihood(theta[:, : len(model.exog_names)], approximate=True)
        )
        - np.log(size)
        for model in models
    ]
    average = sm_ei.bma([model.fit(4000, rng=0) for model in models])
    np.testing.assert_allclose(average.models["log_marginal_likelihood"], expected, atol=0.06)
    np.testing.assert_allclose(average.weights, special.softmax(expected), atol=0.015)


@pytest.mark.slow
def test_weight_errors_match_the_spread_over_seeds(overseas):
    models = [
        sm_ei.ei(f"gore ~ invalid | {z}", overseas, "ballots", model="king")
        for z in ("1", "np.log(ballots)")
    ]
    averages = [sm_ei.bma(sm_ei.fit_many(models, rng=seed, draws=400)) for seed in range(15)]
    spread = np.std([average.weights.iloc[0] for average in averages], ddof=1)
    assert np.mean([average.weight_errors.iloc[0] for average in averages]) == approx(
        spread, rel=0.5
    )


def test_weights_combine_laplace_and_prior_weights(fits):
    expected = np.array([2, 1, 1]) * np.exp(
        [fit.log_marginal_likelihood_laplace for fit in fits.values()]
    )
    weights = sm_ei.bma(fits, {"x": 1, "z": 1, "none": 2}, method="laplace").weights
    np.testing.assert_allclose(weights, expected / expected.sum())


@pytest.mark.slow
def test_weights_favour_the_true_model_as_units_increase():
    def compute_weight(units):
        data = sm_ei.simulate_2x2(units, covariate_effect=(0.03, 0), rng=0).data
        return sm_ei.bma(
            [
                sm_ei.ei(formula, data, "n", model="king").fit(200, 0)
                for formula in ("t ~ x | z | 1", "t ~ x", "t ~ x | 1 | z")
            ]
        ).weights.iloc[0]

    assert compute_weight(30) < 0.8 and compute_weight(1500) > 0.99


def test_weights_are_invariant_to_a_covariates_scale(fits):
    rescaled = sm_ei.ei(
        FORMULAS["z"], SIMULATION.data.eval("z = 1e6 * z + 7"), "n", model="king"
    ).fit(rng=fits["z"].seed)
    np.testing.assert_allclose(
        fits["none"].bma(rescaled).weights, fits["none"].bma([fits["z"]]).weights, atol=1e-4
    )


@pytest.mark.slow
def test_draws_mix_the_fits_draws_in_proportion(fits, average):
    for fit in fits.values():
        assert get_rate(average.draws()).isin(get_rate(fit.draws())).mean() == approx(
            1 / 3, abs=0.001
        )
    halves = average.draws(counts=True, units=(SIMULATION.data["x"] > 0.5).astype(int))
    pd.testing.assert_frame_equal(halves[0] + halves[1], average.draws(counts=True))
    expected = np.mean([fit.unit_estimates()["estimate"] for fit in fits.values()], axis=0)
    np.testing.assert_allclose(average.unit_estimates()["estimate"], expected, atol=0.005)


def test_average_has_inclusion_params_compare_and_between_share(fits, average):
    assert average.inclusion_probabilities.to_dict() == approx({"z": 1 / 3, "x": 1 / 3})
    assert average.params["alpha[x, z]"] == approx(fits["z"].params["alpha[x, z]"] / 3)
    table = average.compare(get_rate)
    assert table.index[0] == "average" and table.loc["z", "estimate"] == approx(
        get_rate(fits["z"].draws()).mean()
    )
    share = table["estimate"].iloc[1:].var(ddof=0) / table.loc["average", "std_err"] ** 2
    assert average.between_model_share["x", "t"] == approx(share, rel=0.05)


@pytest.mark.slow
def test_first_difference_follows_the_models_predictions(fits, average):
    def compute_overall_rate(draws):
        return (draws["x", "t"] + draws["rest", "t"]) / SIMULATION.data["n"].sum()

    table = average.first_difference(compute_overall_rate, {"z": 0.5}, counts=True)
    change = fits["z"].predict(SIMULATION.data.eval("z = z + 0.5")) - fits["z"].predict()
    assert table.loc["z", "estimate"] == approx(
        np.average(change, weights=SIMULATION.data["n"]), rel=0.1
    )
    assert table.loc["none", "estimate"] == 0 and table.loc["average", "estimate"] == approx(
        table.loc["z", "estimate"] / 3, rel=0.02
    )
    with pytest.raises(ValueError, match="'z'"):
        average.first_difference(compute_overall_rate, {"w": 1})


def test_with_prior_of_larger_scale_favours_the_model_without_covariates(fits):
    average = sm_ei.bma(fits)
    wider = average.with_prior(scale=4)
    assert special.logit(wider.weights["none"]) > 1 + special.logit(
        average.weights["none"]
    ) and wider.results["z"].model.prior.alpha_scale == approx(0.6)
    table = average.prior_sensitivity(get_rate, scales=(), priors={"only x": [0, 0, 1]})
    assert table.loc["only x", "estimate"] == approx(get_rate(fits["x"].draws()).mean())


@pytest.mark.slow
def test_average_predicts_plots_and_saves_like_a_fit(average):
    new = SIMULATION.data[:3].assign(z=[0, np.nan, 1])
    frame = average.get_prediction(new).summary_frame()
    assert (
        frame.loc[1].isna().all()
        and frame.drop(1).eval("obs_ci_lower < ci_lower < predicted < ci_upper").all()
    )
    for name in ("tomography", "fit", "density", "units", "estimates"):
        assert getattr(average, f"plot_{name}")().axes[0].has_data()
    bars = average.plot_weights().axes[0].patches
    assert [bar.get_width() for bar in bars] == approx([1 / 3] * 3)
    copy = pickle.loads(pickle.dumps(average))
    pd.testing.assert_frame_equal(copy.estimates(units=[0, 5]), average.estimates(units=[0, 5]))
    assert str(copy.summary()) == str(average.summary())


@pytest.mark.slow
def test_average_intervals_cover():
    rng, hits = np.random.default_rng(0), []
    for _ in range(60):
        effect = rng.normal(0, 0.15) * rng.integers(2)
        simulation = sm_ei.simulate_2x2(
            40,
            rng.random(2),
            np.abs(rng.normal(0, 0.5, 2)).clip(0.05),
            covariate_effect=(effect, 0),
            rng=rng,
        )
        table = sm_ei.bma(
            [
                sm_ei.ei(f, simulation.data, "n", model="king").fit(200, rng)
                for f in ("t ~ x", "t ~ x | z | 1")
            ]
        ).estimates(0.2)
        hits.append(simulation.truth.between(table["ci_lower"], table["ci_upper"]).mean())
    assert np.mean(hits) == approx(0.8, abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "formula", "options", "identifier"),
    [
        (SIMULATION.data[1:], "t ~ x", {}, "row 0"),
        (
            SIMULATION.data.eval("z = z.where(z < 1.5)"),
            "t ~ x | z",
            {"missing": "drop"},
            r"\bz\b.*missing",
        ),
        (SIMULATION.data.eval("t = t * 0.99"), "t ~ x", {}, "responses"),
        (SIMULATION.data.eval("x = x * 0.99"), "t ~ x", {}, "groups"),
        (SIMULATION.data.eval("n = n + 1"), "t ~ x", {}, "totals"),
        (
            SIMULATION.data,
            "t ~ x",
            {"prior": sm_ei.KingPrior.r_ei()},
            "improper",
        ),
    ],
)
def test_bma_rejects_incomparable_fits(fits, data, formula, options, identifier):
    other = sm_ei.ei(formula, data, "n", **options).fit(0 if "prior" in options else 100, 0)
    with pytest.raises(sm_ei.DataError, match=identifier):
        fits["none"].bma(other)


def test_bma_rejects_an_unconverged_fit(fits):
    bad = pickle.loads(pickle.dumps(fits["z"]))
    bad.record.problems.append("the posterior has no clear mode")
    with pytest.raises(sm_ei.DataError, match=r"'bad'.*converged"):
        fits["none"].bma({"bad": bad})


@pytest.mark.slow
@pytest.mark.parametrize("model", [sm_ei.EcologicalInference, sm_ei.EcologicalInferenceContextual])
def test_bma_of_arrays_matches_named_columns(model):
    data = SIMULATION.data.assign(w=np.random.default_rng(0).normal(size=80))
    named, unnamed = (
        sm_ei.bma(
            [
                model(data["t"], data["x"], data["n"], covariates=form(data[[z]])).fit(200, 0)
                for z in "zw"
            ]
        )
        for form in (pd.DataFrame, np.array)
    )
    assert list(unnamed.inclusion_probabilities.index) == ["z1", "z1'"]
    np.testing.assert_allclose(unnamed.inclusion_probabilities, named.inclusion_probabilities)
    np.testing.assert_allclose(unnamed.params, named.params)
    assert unnamed.wald_test_terms().table["df_constraint"]["z1'"] == 2


@pytest.mark.filterwarnings("ignore:.*covariates take over")
def test_with_prior_updates_the_weight_in_an_absorption_notice():
    data = sm_ei.simulate_2x2(200, (0.85, 0.3), rng=0).data
    data["earlier"] = data["t"] + 0.02 * np.random.default_rng(0).normal(size=200)
    formulas = "t ~ x", "t ~ x | earlier"
    average = sm_ei.bma([sm_ei.ei(f, data, "n", model="contextual").fit(200, 0) for f in formulas])

    def list_weight_notes(results):
        return [note for note in results.summary().notes if "% of the weight" in note]

    assert len(list_weight_notes(average)) == 1
    assert not list_weight_notes(average.with_prior([1, 0]))
