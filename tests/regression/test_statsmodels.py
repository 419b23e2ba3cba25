"""Robust errors, effects, and ``ols`` and ``fit_glm``, against statsmodels' own fits."""

import io
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import sm_ei
from tests.cases import make_clean_table

TABLE = make_clean_table().assign(
    county=np.arange(60) // 5,
    flag=np.arange(60) % 2,
    k=np.arange(60) % 7,
    share=lambda d: d.t / d.n,
)
ENGINES = ["patsy", "formulaic"] if hasattr(statsmodels.formula, "options") else ["patsy"]


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    if len(ENGINES) > 1:
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)


def fit_binomial(terms="region + z", kind="pearson", **options):
    return smf.overdispersed_binomial(f"t ~ {terms}", TABLE, "n", kind).fit(**options)


def fit_glm(fit, terms="region + z", **options):
    williams = fit.model.dispersion == "williams"
    weights = TABLE["n"] / (1 + (TABLE["n"] - 1) * fit.dispersion * williams)
    model = smf.glm(f"share ~ {terms}", TABLE, family=sm.families.Binomial(), var_weights=weights)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that cov_type is untested with var_weights
        scale = "X2" if fit.model.dispersion == "pearson" else None
        return model.fit(scale=scale, tol=1e-13, **options)


@pytest.mark.parametrize("kind", ["none", "pearson", "williams"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_type": "HC0"},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
        {"cov_type": "cluster", "cov_kwds": {"groups": TABLE["county"]}},
        {"cov_type": "cluster", "cov_kwds": {"groups": TABLE["county"]}, "use_t": True},
    ],
)
def test_binomial_covariance_matches_glm(kind, options):
    fit = fit_binomial(kind=kind, **options)
    reference = fit_glm(fit, **options | {"use_t": fit.use_t})
    for actual in (fit, fit.glm):
        assert_allclose(actual.cov_params(), reference.cov_params(), rtol=1e-5)
        assert_allclose(actual.pvalues, reference.pvalues, atol=1e-6)
        assert_allclose(actual.conf_int(), reference.conf_int(), atol=1e-6)
        assert_allclose(
            actual.wald_test_terms(scalar=True).table,
            reference.wald_test_terms(scalar=True).table.astype(float),
            1e-4,
        )
    assert_allclose(fit.normalized_cov_params, fit_glm(fit).normalized_cov_params, rtol=1e-5)
    if not fit.use_t:
        limits = fit.get_prediction().conf_int().div(TABLE["n"], axis=0)
        assert_allclose(limits, reference.get_prediction().conf_int(), rtol=1e-5)
        assert_allclose(limits, fit.glm.get_prediction().conf_int(), rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["HC1", "HC2", "HC3"])
def test_hc_corrections_match_working_regression(cov_type):
    fit = fit_binomial(kind="williams", cov_type=cov_type)
    reference = fit_glm(fit)
    weights = reference.model.var_weights * reference.mu * (1 - reference.mu)
    working = sm.WLS(reference.resid_working, reference.model.exog, weights).fit(cov_type=cov_type)
    assert_allclose([fit.bse, fit.glm.bse], [working.bse] * 2, rtol=1e-5)


def test_robust_results_align_groups_and_keep_selection():
    data = TABLE.assign(z=TABLE["z"].drop("p3"))
    selected_fit = smf.overdispersed_binomial(
        "t ~ z", data, "n", "williams", missing="drop"
    ).select(scale=0.01)
    robust = selected_fit.get_robustcov_results("cluster", groups=TABLE["county"][::-1])
    expected = selected_fit.model.fit(
        0.01, cov_type="cluster", cov_kwds={"groups": TABLE["county"].drop("p3").to_numpy()}
    )
    assert_allclose(robust.bse, expected.bse)
    assert (
        robust.selected == ["z"]
        and robust.dispersion == 0.01
        and "cluster" in str(robust.summary())
    )


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("terms", ["z", "0 + z"])
def test_normalized_covariance_and_constant_match_ols(cov_type, terms):
    actual = smf.boxcox_ols(f"t ~ {terms}", TABLE, lmbda=1).fit(cov_type)
    reference = smf.ols(f"I(t - 1) ~ {terms}", TABLE).fit(cov_type=cov_type)
    for name in ("normalized_cov_params", "scale", "k_constant", "df_model", "df_resid"):
        assert_allclose(getattr(actual, name), getattr(reference, name))


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["ols", "glm"])
@pytest.mark.parametrize("term", ["region", "C(flag)", "C(region, Sum)"])
def test_ols_and_glm_match_formula_fits(attribute, term):
    terms = f"{term} + np.log(income)"
    if attribute == "ols":
        actual = smf.boxcox_ols(f"t ~ {terms}", TABLE, lmbda=1).fit().ols
        reference = smf.ols(f"I(t - 1) ~ {terms}", TABLE).fit()
    else:
        actual, reference = fit_binomial(terms).glm, fit_glm(fit_binomial(terms), terms, use_t=True)
    pairs, tests = (
        reference.t_test_pairwise(term).result_frame,
        reference.wald_test_terms(scalar=True),
    )
    actual.save(file := io.BytesIO())
    for results in (actual, sm.load(io.BytesIO(file.getvalue()))):
        actual_pairs = results.t_test_pairwise(term).result_frame
        assert actual_pairs.index.equals(pairs.index) and actual_pairs.columns.equals(pairs.columns)
        assert_allclose(actual_pairs.astype(float), pairs.astype(float), atol=1e-5)
        assert_allclose(
            results.wald_test_terms(scalar=True).pvalues.astype(float),
            tests.pvalues.astype(float),
            atol=1e-5,
        )
        assert str(results.summary()) and str(results.summary2())
        with pytest.raises(sm_ei.DataError, match=r"results\.predict"):
            results.predict(TABLE[["z", "income"]])


def test_robust_ols_keeps_scaled_intercept(engine):
    model = smf.boxcox_ols("t ~ region + z", TABLE, "n", 0.5)
    ols, expected = model.fit().ols, model.fit("HC3", use_t=True)
    ols.save(file := io.BytesIO())
    for results in (ols, sm.load(io.BytesIO(file.getvalue()))):
        robust = results.get_robustcov_results("HC3")
        assert f"{ols.rsquared:.3f}" in str(robust.summary())
        assert_allclose(
            robust.t_test_pairwise("region").result_frame.astype(float),
            expected.t_test_pairwise("region").result_frame.astype(float),
        )
        assert_allclose(
            sm.stats.anova_lm(results, typ=2)["F"][:2], model.fit().wald_test_terms().statistic[1:]
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"at": "mean", "method": "eyex"},
        {"at": "median", "method": "dyex"},
        {"at": "zero", "method": "eydx"},
        {"atexog": {1: 0.5}},
        {"dummy": True, "count": True},
    ],
)
def test_marginal_effects_match_glm(options):
    terms = "z + flag + k"
    fit = fit_binomial(terms, cov_type="HC0", use_t=False)  # statsmodels' effects always use z
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the units count equally
        reference = fit_glm(fit, terms, cov_type="HC0").get_margeff(**options)
    assert_allclose(
        fit.get_margeff(**options).summary_frame(), reference.summary_frame(), 1e-4, 1e-9
    )


def test_dummy_effect_uses_reference_level():
    fit = fit_binomial()
    west, north = (fit.predict(TABLE.assign(region=x)) / TABLE["n"] for x in ("west", "north"))
    assert_allclose(fit.get_margeff(dummy=True).margeff[1], (west - north).mean())


@pytest.mark.parametrize(
    "build",
    [
        lambda formula: smf.boxcox_ols(formula, TABLE, "n"),
        lambda formula: smf.boxcox_ols(formula, TABLE, "n", 0),
        lambda formula: smf.boxcox_ols(formula, TABLE, lmbda=0.5),
        lambda formula: smf.overdispersed_binomial(formula, TABLE, "n", "williams"),
    ],
)
def test_effects_match_differences_of_predictions(build):
    model = build("t ~ z + np.log(income) + z:k")
    fit, sizes = model.fit(cov_type="HC1"), np.ones(60) if model.total is None else model.total

    def compute_change(params, **columns):
        return model.predict(params, TABLE.assign(**columns)) - model.predict(params)

    def apply_delta_method(function):
        slope = approx_fprime(
            0 * fit.params.to_numpy(),
            lambda x: function(fit.params + x * fit.bse),
            1e-4,
            centered=True,
        )
        slope = slope.ravel() / fit.bse
        return function(fit.params), np.sqrt(slope @ fit.cov_params() @ slope)

    expected = apply_delta_method(lambda params: compute_change(params, z=TABLE["z"] + 1).sum())
    assert_allclose(fit.first_difference({"z": 1}, counts=True).iloc[0, :2], expected, rtol=1e-3)
    assert_allclose(fit.first_difference({"z": 1}).iloc[0, :2] * sizes.sum(), expected, rtol=1e-3)
    increased_income = TABLE["income"] * np.exp(1e-4)
    expected = apply_delta_method(
        lambda params: (compute_change(params, income=increased_income) / sizes).mean() / 1e-4
    )
    effects = fit.get_margeff().summary_frame()
    assert_allclose(effects.loc["np.log(income)"][:2], expected, rtol=1e-3)
    with pytest.raises(sm_ei.DataError, match="'income'"):
        fit.first_difference({"region": 1})
