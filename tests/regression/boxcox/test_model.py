import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats
from statsmodels.iolib.summary2 import summary_col

import sm_ei
from tests.cases import make_clean_table
from tests.notices import expect_error, expect_warning
from tests.simulations import simulate_boxcox

DATA = simulate_boxcox(np.random.default_rng(0))
FORMULA = "y ~ x + z"


def fit_reference(lmbda, data=DATA, **options):
    scale = data["n"] ** lmbda
    design = sm.add_constant(data[["x", "z"]]).mul(scale, axis=0)
    return sm.OLS(scale * special.boxcox(data["y"] / data["n"], lmbda), design).fit(**options)


@pytest.mark.slow
@given(st.floats(-1.5, 2))
def test_fit_at_fixed_lmbda_matches_ols_with_jacobian(lmbda):
    fit, reference = smf.boxcox_ols(FORMULA, DATA, "n", lmbda).fit(), fit_reference(lmbda)
    np.testing.assert_allclose(
        [fit.params, fit.bse, fit.pvalues],
        [reference.params, reference.bse, reference.pvalues],
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        fit.resid, reference.resid, rtol=1e-5, atol=1e-8 * reference.resid.std()
    )
    assert fit.llf == approx(reference.llf + (lmbda - 1) * np.log(DATA["y"]).sum())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("HC0", None),
        ("HC1", None),
        ("HC2", None),
        ("HC3", None),
        ("cluster", {"groups": np.arange(60) % 7}),
        ("HAC", {"maxlags": 3}),
    ],
)
@pytest.mark.parametrize("use_t", [None, True, False])
def test_robust_covariances_match_statsmodels(kind, options, use_t):
    fit = smf.boxcox_ols(FORMULA, DATA, "n", 0.5).fit(kind, options, use_t)
    reference = fit_reference(0.5, cov_type=kind, cov_kwds=options, use_t=use_t is not False)
    np.testing.assert_allclose(fit.conf_int(), reference.conf_int())
    np.testing.assert_allclose([fit.pvalues, fit.ols.pvalues], [reference.pvalues] * 2)


@pytest.mark.slow
def test_default_robust_intervals_cover_with_few_units_or_clusters():
    """HC1 covers under 90% with 10 units, and so does a normal interval with five clusters."""
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(400):
        small, large = (
            smf.boxcox_ols(FORMULA, simulate_boxcox(rng, count), "n", 0.5, measure="counts")
            for count in (10, 40)
        )
        robust = small.fit().get_robustcov_results()
        clustered = large.fit("cluster", {"groups": np.arange(40) % 5})
        is_covered.append([np.prod(f.conf_int().loc["x"] - 0.02) < 0 for f in (robust, clustered)])
    robust_coverage, clustered_coverage = np.mean(is_covered, axis=0)
    assert robust_coverage > 0.93 and clustered_coverage > 0.89


def test_get_robustcov_results_defaults_to_hc3_and_keeps_an_explicit_use_t():
    model = smf.boxcox_ols(FORMULA, DATA, "n", 0.5)
    expected = fit_reference(0.5, cov_type="HC3", use_t=True)
    np.testing.assert_allclose(model.fit().get_robustcov_results().conf_int(), expected.conf_int())
    assert not model.fit(use_t=False).get_robustcov_results().use_t


def test_covariance_with_estimated_lmbda_matches_inverse_hessian():
    model = smf.boxcox_ols(FORMULA, simulate_boxcox(np.random.default_rng(1), 3000), "n")
    fit = model.fit()
    np.testing.assert_allclose(
        fit.cov_params(), np.linalg.inv(-model.hessian(fit.params)), rtol=0.01
    )
    np.testing.assert_allclose(fit.get_robustcov_results("HC0").bse, fit.bse, rtol=0.1)
    assert fit.params.index[-1] == "lmbda" and abs(fit.lmbda - 0.5) < 3 * fit.bse["lmbda"]


def test_fit_without_total_or_terms_matches_scipy_boxcox():
    fit = smf.boxcox_ols("y ~ 1", DATA).fit()
    _, lmbda, interval = stats.boxcox(DATA["y"], alpha=0.05)
    assert (fit.lmbda, *fit.lmbda_conf_int()) == approx((lmbda, *interval), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("total", ["n", None])
@pytest.mark.parametrize("small_lmbda", [-1e-9, 1e-9, 1e-6])
def test_results_are_continuous_at_lmbda_zero(small_lmbda, total):
    def collect_statistics(lmbda):
        fit = smf.boxcox_ols(FORMULA, DATA, total, lmbda).fit(rng=0)
        tests = [fit.het_godfrey().statistic, fit.het_wetherill().statistic]
        return [
            fit.llf,
            *fit.params,
            *fit.bse,
            *tests,
            *fit.get_prediction().summary_frame().iloc[0],
            *fit.outlier_test().iloc[0, :-1],
        ]

    assert collect_statistics(small_lmbda) == approx(collect_statistics(0), rel=1e-3)


@pytest.mark.parametrize("factor", [1e-6, 1e9])
def test_results_are_invariant_to_rescaling(factor):
    def collect_statistics(data):
        fit = smf.boxcox_ols(FORMULA, data, "n", measure="counts").fit(rng=0)
        return [
            fit.lmbda,
            *fit.diagnostics(99)["statistic"],
            *fit.outlier_test(errors="model")["student_resid"],
            *fit.predict() / data["y"],
        ]

    assert collect_statistics(DATA.assign(x=DATA["x"] * factor, y=DATA["y"] * factor)) == approx(
        collect_statistics(DATA), rel=1e-5
    )


def test_fit_accepts_zero_counts_only_for_positive_lmbda():
    rng = np.random.default_rng(0)
    data = simulate_boxcox(rng, 2000, lambda table: rng.normal(0, 4, len(table)))
    data["y"] = data["y"].round()
    assert (data["y"] == 0).sum() > 5
    fit = smf.boxcox_ols(FORMULA, data, "n").fit()
    assert fit.lmbda == approx(0.5, abs=0.05) and np.isfinite(fit.llf)
    assert fit.get_prediction().summary_frame()["obs_ci_lower"].min() == 0
    with expect_error("zero_response") as raised:
        smf.boxcox_ols(FORMULA, data, "n", lmbda=0)
    raised.match(rf"'y'.* {data.index[data['y'] == 0][0]}, ")


def test_influence_matches_statsmodels():
    actual, expected = (
        smf.boxcox_ols(FORMULA, DATA, "n", 0.3).fit().get_influence(),
        fit_reference(0.3).get_influence(),
    )
    np.testing.assert_allclose(actual.summary_frame(), expected.summary_frame(), rtol=1e-6)
    np.testing.assert_allclose(actual.cov_ratio, expected.cov_ratio)


@pytest.mark.slow
@pytest.mark.parametrize("lmbda", [0.5, None])
def test_prediction_intervals_have_nominal_coverage(lmbda):
    rng, coverage = np.random.default_rng(0), []
    for _ in range(150):
        data = simulate_boxcox(rng, 80)
        frame = (
            smf.boxcox_ols(FORMULA, data[:40], "n", lmbda)
            .fit()
            .get_prediction(data[40:])
            .summary_frame()
        )
        coverage.append(data["y"][40:].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean())
    assert np.mean(coverage) == approx(0.95, abs=0.015)


def test_fit_warns_when_lmbda_has_no_maximum():
    data = pd.DataFrame({"y": 1000 - np.random.default_rng(0).exponential(1, 50) ** 2})
    with expect_warning("not_converged", sm_ei.ConvergenceWarning):
        assert not smf.boxcox_ols("y ~ 1", data).fit().converged


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_ols_f_test_excludes_scaled_intercept(cov_type):
    ols = smf.boxcox_ols(FORMULA, DATA, "n", 0.5).fit(cov_type).ols
    assert ols.fvalue == approx(float(fit_reference(0.5, cov_type=cov_type).f_test("x, z").fvalue))
    null_fit = smf.boxcox_ols("y ~ 1", DATA, "n", 0.5).fit().ols
    with pytest.raises(sm_ei.DataError, match=r"results\.predict"):
        ols.predict(DATA[["n", "x", "z"]])
    assert ols.rsquared == approx(1 - ols.ssr / null_fit.ssr) and "R-squared" in str(ols.summary())


def test_ols_handles_badly_scaled_covariates():
    florida, formula = sm_ei.datasets.load_florida_2000(), "buchanan ~ n + I(n**2) + I(n**3)"
    fit = smf.boxcox_ols(formula, florida, "n", 0.5).fit()
    np.testing.assert_allclose([fit.ols.params, fit.ols.bse], [fit.params, fit.bse], rtol=1e-6)
    assert fit.get_influence().hat_matrix_diag.sum() == approx(4)
    with warnings.catch_warnings(), pytest.raises(sm_ei.DataError, match="GLM"):
        warnings.simplefilter("ignore")
        _ = smf.overdispersed_binomial(formula, florida, "n").fit().glm


def test_term_tests_match_likelihood_ratio_with_estimated_lmbda():
    florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    terms = ["whit", "lhisp", "o65", "hsed", "inco", "pbrow"]

    def fit(subset):
        return smf.boxcox_ols("buchanan ~ " + " + ".join(subset), florida, "n").fit()

    full_fit = fit(terms)
    ratios = [2 * (full_fit.llf - fit([t for t in terms if t != term]).llf) for term in terms]
    np.testing.assert_allclose(stats.norm.isf(full_fit.term_pvalues / 2), np.sqrt(ratios), rtol=0.2)
    assert full_fit.pvalues[terms].equals(full_fit.term_pvalues)
    np.testing.assert_allclose(
        2 * stats.t.sf(full_fit.tvalues.abs(), full_fit.df_resid), full_fit.pvalues
    )
    np.testing.assert_allclose(
        full_fit.wald_test_terms().table["pvalue"][terms], full_fit.term_pvalues
    )
    joint = 2 * (full_fit.llf - fit(terms[:-2]).llf)
    assert full_fit.wald_test("inco, pbrow", use_f=False).statistic == approx(joint, rel=0.2)
    assert full_fit.pvalues["lhisp"] < 0.01 and f"{full_fit.params['lhisp']:.4f}***" in str(
        summary_col([full_fit], stars=True)
    )
    assert f"{full_fit.tvalues['lhisp']:.3f}" in str(full_fit.summary())
    # Any other value of a coefficient does depend on the scale.
    expected = (full_fit.params["lhisp"] - 0.1) / full_fit.bse["lhisp"]
    assert full_fit.t_test("lhisp = 0.1").tvalue.item() == approx(expected)


def test_pairwise_tests_do_not_depend_on_intercept():
    table = make_clean_table()
    fits = [smf.boxcox_ols(f"t ~ {intercept} + region", table, "n").fit() for intercept in (1, 0)]
    pairs = [fit.t_test_pairwise("region").result_frame["t"] for fit in fits]
    np.testing.assert_allclose(*pairs, rtol=1e-5)
    np.testing.assert_allclose(pairs[0][:2], fits[0].tvalues[1:3])


def test_cov_params_accepts_scale():
    fit = smf.boxcox_ols(FORMULA, DATA, "n", 0.5).fit()
    np.testing.assert_allclose(fit.cov_params(scale=3.0), fit_reference(0.5).cov_params(scale=3.0))
    assert fit.cov_params(column="x") == approx(fit.bse["x"] ** 2)
    covariance = fit_reference(0.5).cov_params(scale=fit_reference(0.5).ssr / len(DATA))
    np.testing.assert_allclose(fit.model.information(fit.params), np.linalg.inv(covariance), 1e-5)


def test_array_constructor_accepts_intercept_in_any_column():
    exog = DATA[["x", "z"]].assign(Intercept=1)
    fit = sm_ei.BoxCoxScaledOLS(DATA["y"], exog, DATA["n"], 0.5).fit()
    np.testing.assert_allclose(fit.params, fit_reference(0.5).params[["x", "z", "const"]])


@pytest.mark.parametrize("offset", [0, 50, 100, 1e5])
def test_fit_is_accurate_for_offset_covariate(offset):
    data = simulate_boxcox(np.random.default_rng(0), 5000)
    fit = smf.boxcox_ols(FORMULA, data.assign(x=data["x"] + offset), lmbda=1).fit()
    centred = smf.ols(FORMULA, data).fit()
    np.testing.assert_allclose(
        [fit.params[1:], fit.bse[1:]], [centred.params[1:], centred.bse[1:]], rtol=1e-9
    )
