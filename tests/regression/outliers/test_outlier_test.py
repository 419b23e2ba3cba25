import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import special

import sm_ei
from tests.notices import expect_error
from tests.simulations import simulate_binomial, simulate_boxcox, simulate_logit_counts

FLORIDA = sm_ei.datasets.load_florida_2000()
FORMULA = "buchanan ~ whit + lhisp + o65 + hsed + inco + pbrow"
MODELS = {
    "root": lambda data, formula=FORMULA: smf.boxcox_ols(formula, data, "n", 0.5),
    "estimated": lambda data, formula=FORMULA: smf.boxcox_ols(formula, data, "n"),
    "pearson": lambda data, formula=FORMULA: smf.overdispersed_binomial(
        formula, data, "n", "pearson"
    ),
    "williams": lambda data, formula=FORMULA: smf.overdispersed_binomial(
        formula, data, "n", "williams"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tolerance"), [("root", 1e-8), ("pearson", 0.01), ("williams", 0.02)]
)
def test_outlier_test_rows_match_leave_one_out_refits(name, tolerance):
    data = FLORIDA.drop("Palm Beach")
    table = MODELS[name](data).fit().outlier_test(errors="model")
    for county in [*data.index[::9], "Miami-Dade"]:
        refit = (
            MODELS[name](data.drop(county)).fit().get_prediction(data.loc[[county]]).summary_frame()
        )
        columns = ["predicted", "obs_ci_lower", "obs_ci_upper"]
        np.testing.assert_allclose(
            table.loc[county, columns].astype(float),
            refit[columns].iloc[0],
            rtol=tolerance,
            atol=100 * tolerance,
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("errors", ["learned", "model"])
def test_outlier_test_flags_only_palm_beach(name, errors):
    table = MODELS[name](FLORIDA).fit().outlier_test(errors=errors)
    assert list(table.index[table["outlier"]]) == ["Palm Beach"]
    assert table.loc["Palm Beach", "excess"] == pytest.approx(3030, abs=100)


def test_cleaned_rows_match_fit_without_outlier():
    cleaned = MODELS["root"](FLORIDA).fit().outlier_test(errors="model").drop("Palm Beach")
    np.testing.assert_allclose(
        cleaned.iloc[:, :7],
        MODELS["root"](FLORIDA.drop("Palm Beach")).fit().outlier_test(errors="model").iloc[:, :7],
    )


def test_uncleaned_rows_match_statsmodels():
    fit = MODELS["root"](FLORIDA).fit()
    actual, expected = fit.outlier_test(cleaned=False, errors="model"), fit.ols.outlier_test()
    np.testing.assert_allclose(
        actual[["student_resid", "pvalue", "pvalue_adjusted"]], expected, 1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["root", "estimated", "pearson"])
@pytest.mark.parametrize(
    "corrupted", [["Broward", "Duval"], ["Leon", "Marion"], ["Broward", "Miami-Dade"]]
)
def test_outlier_search_resists_masking(name, corrupted):
    data = FLORIDA.assign(buchanan=FLORIDA["buchanan"] + 1500 * FLORIDA.index.isin(corrupted))
    table = MODELS[name](data).fit().outlier_test(errors="model")
    assert set(table.index[table["outlier"]]) == {*corrupted, "Palm Beach"}
    np.testing.assert_allclose(table.loc[corrupted, "excess"], 1500, rtol=0.35)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run_count"), [("root", 300), ("estimated", 150), ("pearson", 40)]
)
def test_outlier_test_controls_false_positives(name, run_count):
    rng = np.random.default_rng(0)
    tables = (
        simulate_binomial(rng, name) if name == "pearson" else simulate_boxcox(rng)
        for _ in range(run_count)
    )
    has_flags = [
        MODELS[name](data, "y ~ x + z").fit().outlier_test(errors="model")["outlier"].any()
        for data in tables
    ]
    assert np.mean(has_flags) < 0.05 + 2 * np.sqrt(0.05 / run_count)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("errors", ["learned", "model"])
def test_singleton_category_is_untestable(name, errors):
    data = FLORIDA.assign(capital=FLORIDA.index == "Leon")
    table = MODELS[name](data, FORMULA + " + capital").fit().outlier_test(errors=errors)
    assert (
        list(table.index[table["pvalue"].isna()]) == ["Leon"] and table.loc["Palm Beach", "outlier"]
    )


BUILDERS = [smf.boxcox_ols, smf.overdispersed_binomial]


def test_learned_errors_keep_accurate_regression_predictions():
    row = MODELS["root"](FLORIDA).fit().outlier_test().loc["Palm Beach"]
    assert row[["predicted", "student_resid"]].tolist() == pytest.approx([371.3, 17.5], abs=0.06)
    assert 1e-6 < row["pvalue"] < 0.05 / 67  # not Smith's 5e-25: 66 counties cannot support that


@pytest.mark.slow
@pytest.mark.parametrize("build_model", BUILDERS)
def test_learned_errors_remove_false_flags_of_heavy_tails(build_model):
    fit = build_model(
        "y ~ x", simulate_logit_counts(np.random.default_rng(1), 1500, df=4), "n"
    ).fit()
    assert fit.outlier_test(errors="model")["outlier"].sum() >= 3
    assert not fit.outlier_test()["outlier"].any()


@pytest.mark.slow
@pytest.mark.parametrize("build_model", BUILDERS)
def test_outlier_is_flagged_and_excluded_from_predictions(build_model):
    data = simulate_logit_counts(np.random.default_rng(2), 40)
    corrupted = data["n"].idxmax()
    data.loc[corrupted, "y"] //= 4
    table = build_model("y ~ x", data, "n").fit().outlier_test()
    assert list(table.index[table["outlier"]]) == [corrupted]
    reduced = build_model("y ~ x", data.drop(corrupted), "n").fit().outlier_test()
    np.testing.assert_allclose(table["predicted"].drop(corrupted), reduced["predicted"], rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("term", ["C(region)", "C(region, Sum)"])
def test_categorical_term_gets_separate_variances(term):
    rng = np.random.default_rng(0)
    data = simulate_logit_counts(rng, 1000, size=11, regions=25)
    sd = np.where(data["region"] < 2, 0.4, 0.04)
    corrupted = data.query("region > 1")["n"].idxmax()
    logits = data["logit"] + sd * rng.normal(size=1000) + 0.7 * (data.index == corrupted)
    data["y"] = rng.binomial(data["n"].astype(int), special.expit(logits))
    table = smf.overdispersed_binomial(f"y ~ x + {term}", data, "n").fit().outlier_test()
    assert list(table.index[table["outlier"]]) == [corrupted]


@pytest.mark.slow
def test_regressions_and_screen_flag_same_units():
    data = simulate_logit_counts(np.random.default_rng(5), 600, df=4, regions=10, between=0.05)
    data.loc[data["n"].nlargest(4).index, "y"] //= [2, 5, 20, 100]
    fits = [
        sm_ei.screen("y ~ x", data, "n"),
        *(build_model("y ~ x", data, "n").fit() for build_model in BUILDERS),
    ]
    screen, boxcox, binomial = (set(fit.outlier_test().query("outlier").index) for fit in fits)
    assert screen and screen == boxcox == binomial


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["learned", "model"])
@pytest.mark.parametrize("cleaned", [True, False])
def test_outlier_test_adjusts_every_pvalue(errors, cleaned):
    table = MODELS["root"](FLORIDA).fit().outlier_test(cleaned=cleaned, errors=errors)
    np.testing.assert_allclose(table["pvalue_adjusted"], np.minimum(67 * table["pvalue"], 1))


@pytest.mark.parametrize("plot", ["plot_outliers", "plot_funnel"])
def test_plots_label_outliers(plot):
    figure = getattr(MODELS["williams"](FLORIDA).fit(), plot)()
    assert [text.get_text() for text in figure.axes[0].texts] == ["Palm Beach"]


def test_learned_errors_apply_to_continuous_response():
    rng = np.random.default_rng(0)
    data = simulate_boxcox(rng, 600, lambda table: 0.5 * rng.standard_t(4, len(table)))
    data = data.assign(y=data["y"] / data["n"] * 7.5 * np.where(data.index == 5, 30, 1))
    fit = smf.boxcox_ols("y ~ x + z", data, lmbda=0.5).fit()
    table = fit.outlier_test()
    assert list(table.index[table["outlier"]]) == [5]
    assert fit.outlier_test(errors="model")["outlier"].sum() > 3
    outside = ~table["observed"].between(table["obs_ci_lower"], table["obs_ci_upper"])
    assert (outside == (table["pvalue"] < 0.05)).all() and 0.03 < outside.mean() < 0.07
    with expect_error("total_required"):
        fit.plot_funnel()


def collect_predictions(build_model, data):
    model = build_model("y ~ x", data, "n", measure="counts")
    fit = model.fit()
    frames = [fit.get_prediction().summary_frame()]
    if isinstance(model, sm_ei.BoxCoxScaledOLS):
        frames.append(model.average_subsets().get_prediction().summary_frame())
        other = build_model("y ~ x", data, "n", 0.4, measure="counts").fit()
        frames.append(fit.bma(other).get_prediction().summary_frame())
    tests = (fit.outlier_test(errors=errors) for errors in ("learned", "model"))
    return frames + [table[["predicted", "obs_ci_lower", "obs_ci_upper"]] for table in tests]


@pytest.mark.slow
@pytest.mark.parametrize("build_model", BUILDERS)
@pytest.mark.parametrize("level", [2.5, -9.5])
def test_count_intervals_are_bounded_and_nondegenerate(build_model, level):
    data = simulate_logit_counts(np.random.default_rng(3), 150, level=level, size=7)
    for frame in collect_predictions(build_model, data):
        assert frame.le(data["n"], axis=0).all(axis=None) and (frame >= 0).all(axis=None)
        assert (frame["obs_ci_upper"] > 0.99).all()
        assert (frame["obs_ci_lower"] < data["n"] - 0.99).all()


def test_predict_does_not_cap_unbounded_response():
    data = simulate_logit_counts(np.random.default_rng(3), 50).eval("y = 3 * y")
    assert (smf.boxcox_ols("y ~ x", data, "n").fit().predict() > data["n"]).any()


def test_dispersion_defaults_to_williams():
    assert smf.overdispersed_binomial(FORMULA, FLORIDA, "n").dispersion == "williams"


def test_outlier_test_rejects_unknown_options():
    fit = MODELS["root"](FLORIDA).fit()
    with pytest.raises(ValueError, match="errors"):
        fit.outlier_test(errors="normal")
    with pytest.raises(ValueError, match="fdr_bh"):
        fit.outlier_test(method="fdr")
