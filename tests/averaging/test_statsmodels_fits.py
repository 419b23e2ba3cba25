"""Averages of statsmodels' own fits, where its conventions differ from model to model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

import sm_ei
from tests.notices import expect_error

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "z": RNG.normal(size=60), "g": np.arange(60) % 5})
DATA["y"] = 1 + DATA["x"] + RNG.normal(size=60)
DATA["count"], DATA["won"] = RNG.poisson(np.exp(1 + 0.3 * DATA["x"])), 1 * (DATA["y"] > 1)


def fit_poisson(formula, data=DATA, **options):
    return smf.glm(formula, data, family=sm.families.Poisson(), **options).fit()


def test_bma_keeps_cluster_degrees_of_freedom():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["g"]}, "use_t": True}
    for fit in (
        smf.ols("y ~ x", DATA).fit(**options),
        smf.boxcox_ols("np.exp(y) ~ x", DATA, lmbda=0).fit(**options),
    ):
        average = sm_ei.bma([fit])
        np.testing.assert_allclose(average.conf_int(), fit.conf_int(), rtol=1e-5)
        np.testing.assert_allclose(average.pvalues, fit.pvalues, rtol=1e-6)


def test_pvalue_is_the_level_at_which_conf_int_reaches_zero():
    average = sm_ei.bma([smf.ols(f, DATA).fit() for f in ("y ~ x", "y ~ x + z")], [0.002, 0.998])
    pvalue = average.pvalues["z"]
    wider, narrower = (average.conf_int(pvalue * k).loc["z"].prod() for k in (0.95, 1.05))
    assert wider <= 0 < narrower


def test_bma_counts_frequency_weights_as_repeated_rows():
    formulas, repeats = ["count ~ x", "count ~ x + z"], 1 + DATA["g"]
    grouped = sm_ei.bma([fit_poisson(f, freq_weights=repeats) for f in formulas])
    expanded = sm_ei.bma([fit_poisson(f, DATA.loc[DATA.index.repeat(repeats)]) for f in formulas])
    np.testing.assert_allclose(grouped.weights, expanded.weights)


def test_bma_matches_array_columns_by_value():
    columns = [["x", "z"], ["z", "x"], ["z"]]
    named, unnamed = (
        sm_ei.bma([sm.OLS(DATA["y"].to_numpy(), form(DATA[names])).fit() for names in columns])
        for form in (pd.DataFrame, np.array)
    )
    np.testing.assert_allclose(unnamed.params, named.params)
    np.testing.assert_allclose(unnamed.inclusion_probabilities, named.inclusion_probabilities)


def test_bma_separates_coefficients_by_link():
    logit, probit = (
        build_model("won ~ x", DATA).fit(disp=0) for build_model in (smf.logit, smf.probit)
    )
    average = sm_ei.bma([logit, probit])
    assert average.params["x [probit]"] == approx(average.weights.iloc[1] * probit.params["x"])
    same_link = sm_ei.bma([logit, smf.glm("won ~ x", DATA, family=sm.families.Binomial()).fit()])
    assert same_link.params["x"] == approx(logit.params["x"])
    counts = sm_ei.bma([fit_poisson("count ~ x"), smf.poisson("count ~ x", DATA).fit(disp=0)])
    assert list(counts.params.index) == ["Intercept", "x"]


def test_bma_rejects_incomparable_likelihoods():
    with expect_error("different_data"):
        sm_ei.bma(
            [fit_poisson("count ~ x"), fit_poisson("count ~ x", var_weights=np.full(60, 0.5))]
        )
    penalised = smf.logit("won ~ x", DATA).fit_regularized(alpha=1, disp=0)
    for fit in (smf.gee("y ~ x", "g", DATA).fit(), penalised):
        with expect_error("no_marginal_likelihood"):
            sm_ei.bma([fit])


@pytest.mark.slow
def test_prediction_is_invariant_to_weight_scale():
    unweighted, weighted = (
        sm_ei.bma([smf.wls("y ~ x", DATA, weights=np.full(60, weight)).fit()])
        .get_prediction(DATA[:2])
        .summary_frame()
        for weight in (1.0, 100.0)
    )
    np.testing.assert_allclose(weighted, unweighted, rtol=1e-6)
    gls = sm_ei.bma([smf.gls("y ~ x", DATA, sigma=np.full(60, 100.0)).fit()])
    frame = gls.get_prediction(DATA[:2]).summary_frame()
    np.testing.assert_allclose(frame.iloc[:, :3], unweighted.iloc[:, :3], rtol=1e-6)
    assert frame["obs_ci_lower"].isna().all()


@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_prediction_limits_are_ordered_for_a_decreasing_link():
    fit = smf.glm("I(count + 1) ~ x", DATA, family=sm.families.Gamma()).fit()
    with np.errstate(divide="ignore"):
        expected = fit.get_prediction(DATA[:2]).summary_frame()[["mean_ci_lower", "mean_ci_upper"]]
    actual = sm_ei.bma([fit]).get_prediction(DATA[:2]).conf_int()
    np.testing.assert_allclose(actual, np.sort(expected), rtol=1e-5)
