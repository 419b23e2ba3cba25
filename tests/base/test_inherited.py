"""Every public member that results inherit from statsmodels is correct, or raises with advice."""

import copy
import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.anova import anova_lm

import sm_ei
from tests.cases import MODELS, make_clean_table
from tests.notices import expect_error

TABLE = make_clean_table(40)
TERMS = "z + region"


def fit_model(name, terms=TERMS):
    model = MODELS[name].build(TABLE, terms)
    return model.fit(1, rng=0) if MODELS[name].ecological else model.fit(rng=0)


KINDS = {
    **{name: lambda name=name: fit_model(name) for name in MODELS},
    "clustered": lambda: get_fit("binomial, williams").get_robustcov_results(
        "cluster", use_t=True, groups=np.arange(40) // 4
    ),
    "ecological average": lambda: get_fit("king").bma(fit_model("king", "z")),
    "boxcox average": lambda: get_fit("boxcox").bma(fit_model("boxcox", "z")),
    "subsets": lambda: get_fit("boxcox, fixed").model.average_subsets(rng=0),
    "binomial average": lambda: get_fit("binomial, none").bma(
        fit_model("binomial, none", "region")
    ),
    "ols average": lambda: sm_ei.bma([smf.ols(f"t ~ {x}", TABLE).fit() for x in ("z", TERMS)]),
}


@cache
def get_fit(kind):
    return KINDS[kind]()


@pytest.fixture(params=KINDS)
def fit(request):
    return get_fit(request.param)


def is_average(fit):
    return isinstance(fit, sm_ei.Average)


def is_regression(fit):
    return hasattr(fit, "outlier_test")


def has_estimated_lmbda(fit):
    return is_regression(fit) and "lmbda" in fit.params


def get_reference_distribution(fit):
    return stats.t(fit.df_resid_inference) if fit.use_t else stats.norm()


def list_level_names(fit):
    return [name for name in fit.params.index if "region[" in name]


def compute_wald_statistic(fit, names, value=0.0):
    distance = fit.params[names] - value
    return distance @ np.linalg.solve(fit.cov_params().loc[names, names], distance)


def compute_mixture_cdf(fit, values):
    """Return the mixture's CDF just below and just above each parameter's value."""
    parts = fit.record.mixture
    errors = np.where(parts.errors > 0, parts.errors, 1e-30)
    return [
        parts.weights @ stats.t.cdf((values + offset - parts.params) / errors, parts.df[:, None])
        for offset in (-1e-9, 1e-9)
    ]


class MemberChecks:
    """One check for each member. The models' own tests compare params and cov_params with other code."""

    def check_bse(fit):
        assert_allclose(fit.bse**2, np.diag(fit.cov_params()))

    def check_cov_params(fit):
        covariance, names = fit.cov_params(), list_level_names(fit)
        assert_allclose(fit.cov_params(column=names), covariance.loc[names, names])
        assert_allclose(fit.cov_params(np.ones(len(covariance))), covariance.to_numpy().sum())
        assert_allclose(fit.cov_params(scale=2 * fit.scale), 2 * covariance)

    def check_normalized_cov_params(fit):
        robust = getattr(fit, "cov_type", "nonrobust") != "nonrobust"
        classical = fit.model.fit() if robust else fit
        assert_allclose(fit.normalized_cov_params * fit.scale, classical.cov_params())

    def check_tvalues(fit):
        names = ["Intercept", "lmbda"] if has_estimated_lmbda(fit) else fit.params.index
        assert_allclose(fit.tvalues[names], (fit.params / fit.bse)[names])
        if has_estimated_lmbda(fit):  # the invariant scale is insensitive to λ's error
            fixed_lmbda_fit = smf.boxcox_ols(fit.model.formula, TABLE, "n", fit.lmbda).fit()
            assert_allclose(fit.tvalues[1:-1], fixed_lmbda_fit.tvalues[1:], rtol=0.1, atol=0.1)

    def check_pvalues(fit):
        expected = 2 * get_reference_distribution(fit).sf(fit.tvalues.abs())
        if is_average(fit):
            cdf_left_limit, cdf = compute_mixture_cdf(fit, 0)
            expected = np.minimum(2 * np.minimum(cdf, 1 - cdf_left_limit), 1)
        assert_allclose(fit.pvalues, expected, atol=1e-4 if is_average(fit) else 0)

    def check_use_t(fit):
        assert hasattr(fit.wald_test(np.eye(len(fit.params))[0]), "fvalue") == fit.use_t

    def check_conf_int(fit):
        table = fit.conf_int(0.1, cols=None)
        if is_average(fit):
            for end, level in enumerate([0.05, 0.95]):
                cdf_left_limit, cdf = compute_mixture_cdf(fit, table[end].to_numpy())
                assert (cdf_left_limit < level + 0.005).all() and (cdf > level - 0.005).all()
            return
        if has_estimated_lmbda(fit):
            assert_allclose([fit.test_lmbda(x).pvalue for x in table.loc["lmbda"]], 0.1, 1e-4)
            table = table.drop("lmbda")
        for end, level in enumerate([0.05, 0.95]):
            expected = fit.params + get_reference_distribution(fit).ppf(level) * fit.bse
            assert_allclose(table[end], expected[table.index])

    def check_t_test(fit):
        name = list_level_names(fit)[0]
        tvalue = (fit.params[name] - 0.1) / fit.bse[name]
        test = fit.t_test(f"{name} = 0.1")
        assert_allclose(test.tvalue.item(), tvalue)
        assert_allclose(test.pvalue, 2 * get_reference_distribution(fit).sf(abs(tvalue)))
        assert_allclose(fit.t_test(f"{name} = 0").tvalue.item(), fit.tvalues[name])

    def check_wald_test(fit):
        test = fit.wald_test([f"{name} = 0.1" for name in list_level_names(fit)], use_f=False)
        assert_allclose(test.statistic, compute_wald_statistic(fit, list_level_names(fit), 0.1))
        assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, len(list_level_names(fit))))

    def check_f_test(fit):
        test, size = (
            fit.f_test([f"{name} = 0.1" for name in list_level_names(fit)]),
            len(list_level_names(fit)),
        )
        assert_allclose(test.fvalue, compute_wald_statistic(fit, list_level_names(fit), 0.1) / size)
        assert_allclose(test.pvalue, stats.f.sf(test.fvalue, size, fit.df_resid_inference))

    def check_wald_test_terms(fit):
        names = list_level_names(fit)
        row = fit.wald_test_terms().table.loc["region"]
        assert row["df_constraint"] == len(names) > 1
        expected = fit.wald_test(names).statistic
        if not has_estimated_lmbda(fit):
            assert_allclose(
                expected, compute_wald_statistic(fit, names) / (len(names) if fit.use_t else 1)
            )
        assert_allclose(row["statistic"], expected)
        test = fit.wald_test_terms(True, [("mine", names)], ["reg"])
        assert_allclose(test.table.loc[["region", "reg", "mine"], "statistic"], expected)
        assert "Intercept" not in str(test)

    def check_t_test_pairwise(fit):
        if not is_regression(fit):
            with pytest.raises(NotImplementedError, match="t_test"):
                fit.t_test_pairwise("region")
            return
        south, west = list_level_names(fit)
        expected = fit.t_test([south, west, f"{west} - {south}"])
        frame = fit.t_test_pairwise("region", method="bonferroni").result_frame
        assert list(frame.index) == ["south-north", "west-north", "west-south"]
        assert_allclose(frame["coef"], expected.effect)
        assert_allclose(frame["pvalue-bonferroni"], np.minimum(3 * expected.pvalue, 1))

    def check_llf(fit):
        if is_average(fit) or getattr(fit.model, "dispersion", "none") != "none":
            assert (
                np.isnan(fit.llf) and "quasi-likelihood fit or an average" in type(fit).llf.__doc__
            )
        else:
            assert_allclose(fit.llf, fit.model.loglike(fit.params), atol=1e-5)

    def check_predict(fit):
        new = fit.predict(TABLE[:3], transform=True)
        assert_allclose(new, fit.predict()[:3], rtol=1e-3)
        if not is_average(fit):
            assert_allclose(new, fit.model.predict(fit.params, TABLE[:3], which="mean"))
        elif hasattr(fit, "results"):
            parts = [
                fit.weights[k] * member.predict(TABLE[:3]) for k, member in fit.results.items()
            ]
            assert_allclose(new, sum(parts))

    def check_summary(fit):
        names = [f"name{k}" for k in range(len(fit.params))]
        for method in (fit.summary, fit.summary2):
            text = str(method(yname="<Y>", xname=names, title="Mine", alpha=0.1))
            assert all(word in text for word in ["<Y>", "Mine", "0.95]", *names])
            assert f"{fit.params.iloc[0]:.4f}" in text
            assert "<Y>" not in method(yname="<Y>").as_html()
        expected = pd.concat(
            [fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()], axis=1
        )
        assert_allclose(fit.summary2().tables[1], expected)
        with pytest.raises(ValueError, match="xname"):
            fit.summary(xname=["one"])
        with pytest.raises(ValueError, match="yname='Y'"):
            fit.summary("Y")

    def check_initialize(fit):
        with pytest.raises(NotImplementedError, match=r"model\.predict"):
            fit.initialize(fit.model, 0 * fit.params)

    def check_save(fit):
        for remove_data in (False, True):
            fit.save(file := io.BytesIO(), remove_data=remove_data)
            assert_same_inference(sm.load(io.BytesIO(file.getvalue())), fit)

    def check_load(fit):
        fit.save(file := io.BytesIO())
        assert_same_inference(type(fit).load(io.BytesIO(file.getvalue())), fit)

    def check_remove_data(fit):
        stripped = copy.copy(fit)
        stripped.remove_data()
        assert_same_inference(stripped, fit)
        with pytest.raises(sm_ei.DataError, match="remove_data"):
            stripped.predict()


def assert_same_inference(other, fit):
    pd.testing.assert_frame_equal(other.wald_test_terms().table, fit.wald_test_terms().table)
    pd.testing.assert_series_equal(other.pvalues, fit.pvalues)
    pd.testing.assert_frame_equal(other.cov_params(), fit.cov_params())


@pytest.mark.parametrize("member", [name for name in dir(LikelihoodModelResults) if name[0] != "_"])
def test_inherited_member(fit, member):
    getattr(MemberChecks, f"check_{member}")(fit)


def test_anova_lm_raises_with_advice(fit):
    for arguments, kind in [([fit], 1), ([fit], 2), ([fit], 3), ([fit, fit], 1)]:
        with expect_error("not_least_squares"):
            anova_lm(*arguments, typ=kind)


def test_predict_rejects_unsupported_keywords(fit):
    for method in (fit.predict, fit.get_prediction):
        with pytest.raises(ValueError, match=r"exposure=.*total="):
            method(TABLE, exposure=TABLE["n"])
        with pytest.raises(TypeError, match="'totl'"):
            method(TABLE, totl="n")
    if not is_regression(fit):
        with pytest.raises(NotImplementedError, match="first_difference"):
            fit.get_margeff()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_model_and_fit_check_statsmodels_keywords(name):
    case = MODELS[name]
    model, fit_options = case.build(TABLE, hasconst=True), {"draws": 0} if case.ecological else {}
    with_keywords = model.fit(
        disp=0, full_output=True, cov_type="nonrobust", start_params=None, **fit_options
    )
    assert with_keywords.params.equals(model.fit(**fit_options).params)
    for build in (case.verb, type(model).from_formula):
        with pytest.raises(ValueError, match=r"weights=.*total="):
            build(model.formula, TABLE, "n", weights=TABLE["n"])
    for options, advice in [({"maxiter": 0}, "converged"), ({"weights": TABLE["n"]}, "total=")]:
        with pytest.raises(ValueError, match=advice):
            model.fit(**options)
    if case.ecological:
        with pytest.raises(ValueError, match="cov_type="):
            model.fit(cov_type="HC1")


@pytest.mark.parametrize("kind", ["boxcox", "binomial, williams", "subsets"])
def test_predict_accepts_a_design_matrix(kind):
    fit, matrix = get_fit(kind), get_fit("boxcox").model.exog[:4].copy()
    matrix[1, 1] = np.nan
    expected = fit.get_prediction(TABLE[:4].assign(z=TABLE["z"].drop("p1"))).summary_frame()
    actual = fit.get_prediction(matrix, TABLE["n"].to_numpy()[:4], transform=False).summary_frame()
    assert_allclose(actual, expected)
    with pytest.raises(ValueError, match="pass total="):
        fit.predict(matrix, transform=False)


def test_first_difference_matches_row_of_average():
    average = get_fit("ecological average")
    arguments = (lambda draws: draws["a", "t"], {"z": 0.5})
    actual = average.results["t ~ a | z"].first_difference(*arguments)
    assert_allclose(actual, average.first_difference(*arguments).loc[actual.index, actual.columns])


@pytest.mark.parametrize("kind", ["king", "rxc", "contextual"])
def test_first_difference_matches_change_in_predictions(kind):
    fit = get_fit("ecological average").results["t ~ a | z"] if kind == "king" else get_fit(kind)
    change = pd.DataFrame(fit.predict(TABLE.assign(z=TABLE["z"] + 1)) - fit.predict())["t"]
    actual = fit.first_difference(
        lambda draws: draws.xs("t", axis=1, level=1).sum(axis=1), {"z": 1}, counts=True
    ).iloc[0]
    assert actual["estimate"] == pytest.approx(change @ TABLE["n"], abs=0.25 * actual["std_err"])
    assert actual["std_err"] < actual["estimate"]
