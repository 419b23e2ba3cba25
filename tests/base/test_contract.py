"""The contract of every model, under each of statsmodels' formula engines."""

import io
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from statsmodels.base.model import LikelihoodModel, LikelihoodModelResults
from statsmodels.graphics.regressionplots import plot_regress_exog
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats.anova import anova_lm
from statsmodels.tools.numdiff import approx_fprime

import sm_ei
from tests.cases import ALL_MODELS, MODELS, make_clean_table
from tests.tiers import mark_slow_except

ENGINES = [pytest.param("patsy", marks=pytest.mark.slow), "formulaic"]
TABLE = make_clean_table()
with_likelihood = pytest.mark.parametrize("case", MODELS, indirect=True, scope="module")


@pytest.fixture(params=ENGINES, autouse=True)
def engine(request, monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)


@pytest.fixture(params=ALL_MODELS, scope="module")
def case(request):
    return ALL_MODELS[request.param]


@pytest.fixture(scope="module")
def fit(case):
    return case.fit(case.build(TABLE, "z + np.log(income)"))


def test_model_subclasses_statsmodels_and_labels_results(fit):
    assert isinstance(fit.model, LikelihoodModel) and isinstance(fit, LikelihoodModelResults)
    names = list(fit.params.index)
    assert fit.model.exog_names == names == list(fit.cov_params().columns) == list(fit.bse.index)
    np.testing.assert_allclose(fit.bse**2, np.diag(fit.cov_params()))
    assert (fit.conf_int()[0] < fit.params).all() and (
        fit.conf_int(0.5)[1] < fit.conf_int()[1]
    ).all()
    assert fit.nobs == len(TABLE)


@with_likelihood
def test_likelihood_score_and_hessian_agree(fit):
    model, params = fit.model, fit.params.to_numpy()
    assert model.loglikeobs(params).sum() == pytest.approx(model.loglike(params))
    if getattr(model, "dispersion", "none") == "none":
        assert model.loglike(params) == pytest.approx(fit.llf, abs=1e-5)
        assert fit.aic == pytest.approx(-2 * fit.llf + 2 * len(params))
        assert fit.bic == pytest.approx(-2 * fit.llf + len(params) * np.log(len(TABLE)))
    else:
        assert np.isnan([fit.llf, fit.aic, fit.bic]).all() and "no likelihood" in str(fit.summary())
    scale, point = fit.bse.to_numpy(), params + 0.05 * fit.bse.to_numpy()
    step = np.zeros(len(params))
    score = approx_fprime(step, lambda s: model.loglike(point + s * scale), 1e-5, centered=True)
    np.testing.assert_allclose(model.score(point) * scale, score, rtol=1e-3, atol=1e-3)
    hessian = approx_fprime(
        step, lambda s: model.score(point + s * scale) * scale, 1e-4, centered=True
    )
    np.testing.assert_allclose(
        model.hessian(point) * np.outer(scale, scale), hessian, rtol=1e-2, atol=1e-2
    )


def test_constraints_accept_parameter_names(fit):
    name, other = [name for name in fit.params.index if "z" in name or "income" in name][:2]
    test = fit.t_test(f"{name} = 0.1")
    assert test.tvalue.item() == pytest.approx((fit.params[name] - 0.1) / fit.bse[name])
    distance = fit.params[[name, other]] - 0.1
    expected = distance @ np.linalg.solve(
        fit.cov_params().loc[distance.index, distance.index], distance
    )
    assert fit.wald_test(f"{name} = 0.1, {other} = 0.1", use_f=False).statistic == pytest.approx(
        expected
    )
    assert fit.f_test([f"{name} = 0.1", f"{other} = 0.1"]).statistic == pytest.approx(expected / 2)


@pytest.mark.slow
def test_wald_test_is_invariant_to_covariate_units(case):
    def compute_statistic(covariates):
        fitted = case.fit(case.build(TABLE, covariates), 0)
        return fitted.wald_test(
            [f"{n} = 0" for n in fitted.params.index if "z" in n or "income" in n]
        ).statistic

    assert compute_statistic("z + I(income * 1e6)") == pytest.approx(
        compute_statistic("z + I(income / 1e4)"), rel=1e-3
    )


@with_likelihood
def test_diagnostics_are_reproducible_and_labelled(fit):
    assert fit.resid.index.equals(TABLE.index)
    table = fit.diagnostics(simulations=99)
    pd.testing.assert_frame_equal(table, fit.diagnostics(simulations=99))
    assert len(table) == 7 and table["pvalue"].between(0.01, 1).all()
    assert set(fit.envelope(simulations=99).index) == set(TABLE.index)


@pytest.mark.slow
def test_ols_adapter_works_with_statsmodels_tools():
    formula, data = "t ~ z + region + z:region", TABLE.assign(t=2 * (TABLE["t"] ** 0.5 - 1))
    boxcox_fit, ols_fit = (
        smf.boxcox_ols(formula, TABLE, lmbda=0.5).fit(),
        smf.ols(formula, data).fit(),
    )
    for kind in (2, 3):
        table = anova_lm(boxcox_fit.ols, typ=kind)
        np.testing.assert_allclose(table.sort_index(), anova_lm(ols_fit, typ=kind).sort_index())
    assert anova_lm(boxcox_fit.ols)["sum_sq"].sum() == pytest.approx(ols_fit.centered_tss)
    assert len(plot_regress_exog(boxcox_fit.ols, "z").axes) == 4
    np.testing.assert_allclose(
        boxcox_fit.get_influence().dffits[0], ols_fit.get_influence().dffits[0]
    )


@pytest.mark.slow
def test_summaries_list_every_parameter(fit):
    text = str(summary_col([fit, fit]))
    assert all(name in text and name in fit.summary().as_text() for name in fit.params.index)
    assert f"{fit.params.iloc[0]:.4f}" in text


def test_summary_escapes_labels_in_every_format(case):
    special_name = "=<b>&_$x$"
    data = TABLE.rename(columns={"t": special_name, "z": "@z%"}).rename({"p0": "<script>"})
    data.iloc[0, :5] = 0
    summary = case.fit(case.build(data, 'Q("@z%")', rename={"t": f'Q("{special_name}")'})).summary()
    assert special_name in summary.as_text()
    assert "<b>" not in summary.as_html() and "<script>" not in summary.as_html()
    assert r"\&\_\$x\$" in summary.as_latex() and r"z\%" in summary.as_latex()
    cells = pd.read_csv(io.StringIO(summary.as_csv()), names=range(20), dtype=str).stack().dropna()
    assert not cells.str.match("[=@]").any()


@pytest.mark.slow
def test_array_constructor_matches_formula(case):
    by_formula, by_arrays = case.fit(case.build(TABLE), 0), case.fit(case.from_arrays(TABLE), 0)
    np.testing.assert_allclose(by_arrays.params, by_formula.params, atol=1e-6)
    if case in MODELS.values():
        new = by_arrays.predict(TABLE[:3], total=TABLE["n"][:3])
        np.testing.assert_allclose(new, by_formula.predict(TABLE[:3]), rtol=1e-5)


@pytest.mark.parametrize(
    "form", mark_slow_except(["mask", "reordered mask", "labels"], "reordered mask")
)
def test_subset_applies_to_every_column(case, form):
    mask = TABLE["z"] > -0.8
    subset = {"mask": mask.to_numpy(), "reordered mask": mask[::-1], "labels": TABLE.index[mask]}[
        form
    ]
    model = case.build(TABLE, "center(z)", total=TABLE["n"], subset=subset)
    np.testing.assert_allclose(
        case.numbers(model), case.numbers(case.build(TABLE[mask], "center(z)"))
    )


@pytest.mark.slow
def test_missing_value_in_stateful_transform_drops_one_row(case):
    data = TABLE.assign(z=TABLE["z"].mask(TABLE.index == "p3"))
    model = case.build(data, "center(z)", missing="drop")
    assert list(model.audit.index) == ["p3"]
    np.testing.assert_allclose(
        case.numbers(model), case.numbers(case.build(TABLE.drop("p3"), "center(z)"))
    )


@pytest.mark.slow
@with_likelihood
def test_formula_captures_caller_variables_once(case):
    k, extra = 2.0, TABLE["z"][::-1]  # noqa: F841
    fitted = case.fit(
        case.verb(case.template.format("I(np.log(income) * k) + extra"), TABLE, total="n"), 0
    )
    k = 100.0  # noqa: F841
    reference = case.fit(case.build(TABLE, "np.log(income) + z"), 0)
    for results in (fitted, pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(
            results.predict(TABLE.assign(extra=TABLE["z"])), reference.predict(), rtol=1e-4
        )


@pytest.mark.slow
@with_likelihood
def test_predict_aligns_rows_with_duplicate_labels(case, fit):
    new = TABLE.iloc[[0, 1, 2]].set_axis(["duplicate", "duplicate", "other"])
    new = new.assign(z=[np.nan, *new["z"].iloc[1:]])
    predicted = fit.predict(new)
    assert predicted.index.equals(new.index) and np.isnan(predicted.to_numpy()[0]).all()
    np.testing.assert_allclose(predicted.iloc[1:], fit.predict().iloc[1:3])
    frame = fit.get_prediction(new).summary_frame()
    per_row = len(frame) // 3
    assert frame.iloc[:per_row].isna().all(axis=None)
    assert frame.iloc[per_row:].eval("obs_ci_lower < ci_lower < ci_upper < obs_ci_upper").all()


@pytest.mark.slow
@with_likelihood
def test_predict_handles_categorical_levels(case):
    fitted = case.fit(case.build(TABLE, "region"), 0)
    west = TABLE[TABLE["region"] == "west"].convert_dtypes()
    np.testing.assert_allclose(fitted.predict(west), fitted.predict().loc[west.index])
    with pytest.raises(ValueError, match=r"'region'.*'east'"):
        fitted.predict(TABLE.assign(region="east"))


@pytest.mark.slow
@pytest.mark.parametrize("case", MODELS, indirect=True, scope="module")
@pytest.mark.parametrize("engine", ["formulaic"], indirect=True)  # the default in the subprocess
def test_saved_fit_loads_in_a_new_process(case, tmp_path):
    squash = lambda values: np.tanh(values)  # noqa: E731
    fitted = case.fit(
        case.build(TABLE, "squash(z) + np.log(income)", eval_env={"squash": squash, "np": np})
    )
    fitted.save(tmp_path / "fit.pkl")
    TABLE.to_csv(tmp_path / "new.csv")
    code = (
        "import pickle, pandas; r = pickle.load(open('fit.pkl', 'rb')); print(r.summary());"
        "print(round(r.predict(pandas.read_csv('new.csv')).to_numpy().sum(), 6))"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert process.stdout == f"{fitted.summary()}\n{round(fitted.predict().to_numpy().sum(), 6)}\n"


def test_pickle_references_only_restore_and_numpy(fit):
    content = pickle.dumps(fit, protocol=3)
    globals_used = {
        argument for op, argument, _ in pickletools.genops(content) if op.name == "GLOBAL"
    }
    assert {name for name in globals_used if not name.startswith("numpy")} == {
        "sm_ei.saved restore"
    }


@pytest.mark.slow
def test_summary_survives_remove_data(fit, tmp_path):
    fit.save(tmp_path / "small.pkl", remove_data=True)
    copy = pickle.loads(pickle.dumps(fit))
    copy.remove_data()
    for stripped in (copy, type(fit).load(tmp_path / "small.pkl")):
        assert stripped.summary().as_text() == fit.summary().as_text()
        np.testing.assert_equal(stripped.aic, fit.aic)
        with pytest.raises(sm_ei.DataError, match="remove_data"):
            stripped.predict()
