"""Smith's (2002) analysis of Buchanan's vote, with the paper's misprints corrected."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import sm_ei

FLORIDA = sm_ei.datasets.load_florida_2000()
WITHOUT_PALM_BEACH, PALM_BEACH = FLORIDA.drop("Palm Beach"), FLORIDA.loc[["Palm Beach"]]
ALL_TERMS = "lpop whit lblac lhisp o65 hsed coll inco pbush pbrow pnade"
ROOT_TERMS, LOG_TERMS = "whit lhisp o65 hsed inco pbrow", "lpop lhisp hsed inco pbush"
BACKWARD_TERMS = "lhisp hsed inco pbush"


def build_formula(terms):
    return "buchanan ~ " + " + ".join(terms.split())


def build_boxcox(terms, lmbda, data=WITHOUT_PALM_BEACH):
    return smf.boxcox_ols(build_formula(terms), data, total="n", lmbda=lmbda)


def build_binomial(terms, dispersion):
    return smf.overdispersed_binomial(
        build_formula(terms), WITHOUT_PALM_BEACH, total="n", dispersion=dispersion
    )


def predict_palm_beach(fit, interval):
    row = fit.get_prediction(PALM_BEACH).summary_frame().iloc[0]
    return [row["predicted"], row[f"{interval}_lower"], row[f"{interval}_upper"]]


@pytest.mark.parametrize(
    ("method", "lmbda", "terms", "white", "wetherill", "godfrey"),
    [
        (
            "cp",
            1,
            "lpop whit lhisp o65 hsed coll pbush pnade",
            (43.52, 45, 65.40),
            (2.95, 0.035, 0.26),
            (0.269, 0.003),
        ),
        (
            "backward",
            1,
            "lpop whit lhisp o65 hsed pbush pnade",
            (47.81, 36, 63.97),
            (4.49, 0.011, 0.08),
            (0.328, 0.001),
        ),
        ("cp", 0.5, ROOT_TERMS, (23.02, 28, 31.39), (1.70, 0.17, 0.25), (0.031, 0.27)),
        ("backward", 0.5, ROOT_TERMS, (23.02, 28, 31.39), (1.70, 0.17, 0.25), (0.031, 0.27)),
        ("cp", 0, LOG_TERMS, (18.22, 20, 30.28), (5.42, 0.019, 0.019), (0.277, 0.0)),
        ("backward", 0, BACKWARD_TERMS, (13.12, 14, 13.13), (3.18, 0.07, 0.08), (0.233, 0.0)),
    ],
)
def test_selection_and_heteroskedasticity_match_tables_6_to_8(
    method, lmbda, terms, white, wetherill, godfrey
):
    fit = build_boxcox(ALL_TERMS, lmbda).select(method, rng=0)
    assert fit.selected == terms.split()
    sas = fit.het_white("sas")
    assert (sas.statistic, sas.df, fit.het_white().statistic) == approx(white, abs=0.006)
    noise, default = (fit.het_wetherill(null, simulations=20_000) for null in ("noise", "fit"))
    assert noise.statistic == approx(wetherill[0], abs=0.006)
    assert (noise.pvalue, default.pvalue) == approx(wetherill[1:], rel=0.1, abs=0.006)
    test = fit.het_godfrey(simulations=20_000)
    assert test.statistic == approx(godfrey[0], abs=0.0006) and test.pvalue == approx(
        godfrey[1], rel=0.05, abs=0.002
    )


@pytest.mark.parametrize(
    ("terms", "lmbda", "expected"),
    [
        (ROOT_TERMS, 0.5, (371.3, 219.0, 563.6)),
        (LOG_TERMS, 0, (363.6, 179.8, 735.0)),
        (BACKWARD_TERMS, 0, (371.5, 182.0, 758.0)),
    ],
)
def test_boxcox_predictions_match_table_9(terms, lmbda, expected):
    assert predict_palm_beach(build_boxcox(terms, lmbda).fit(), "obs_ci") == approx(
        expected, abs=0.06
    )


def test_lmbda_estimate_matches_paper():
    fixed, free = build_boxcox(ROOT_TERMS, 0.5).fit(), build_boxcox(ROOT_TERMS, None).fit()
    assert fixed.scale / 4 == approx(2.421, abs=6e-4) and fixed.llf == approx(-323.1585, abs=1e-4)
    assert (free.lmbda, *free.lmbda_conf_int(), free.llf) == approx(
        (0.3759, 0.2212, 0.5270, -321.8597), abs=1e-4
    )
    assert fixed.lmbda_conf_int() == approx(free.lmbda_conf_int())
    assert free.test_lmbda(0.5).statistic == approx(2 * (323.1585 - 321.8597), abs=1e-3)


@pytest.mark.parametrize(("lmbda", "expected"), [(1, 127_298), (0.5, 69_179), (0, 83_216)])
def test_normalised_residual_sums_match_paper(lmbda, expected):
    fit = build_boxcox(ALL_TERMS, lmbda).select("cp")
    mean = np.exp(np.log(WITHOUT_PALM_BEACH["buchanan"]).mean())
    assert (fit.resid**2).sum() * mean ** (2 - 2 * lmbda) == approx(expected, abs=1)


def test_outlier_test_matches_paper():
    root, log = (
        build_boxcox(*model, FLORIDA).fit().outlier_test(errors="model")
        for model in ((ROOT_TERMS, 0.5), (LOG_TERMS, 0))
    )
    row = root.loc["Palm Beach"]
    assert (row["student_resid"], log.loc["Palm Beach", "student_resid"]) == approx(
        (17.50, 6.36), abs=0.006
    )
    assert row[["predicted", "obs_ci_lower", "obs_ci_upper", "excess"]].tolist() == approx(
        [371.3, 219, 563.6, 3035.7], abs=0.06
    )
    assert 4e-25 < row["pvalue"] < 6e-25 and list(root.index[root["outlier"]]) == ["Palm Beach"]


def test_normality_tests_match_paper():
    pvalues = build_boxcox(ROOT_TERMS, 0.5, FLORIDA).fit().normality_tests(5000, rng=0)["pvalue"]
    assert pvalues.tolist() == approx([0, 0.03, 0.01, 0], abs=0.011)
    assert (build_boxcox(ROOT_TERMS, 0.5).fit().normality_tests(rng=0)["pvalue"] > 0.3).all()


@pytest.mark.parametrize(
    ("kind", "dispersion", "interval", "prediction"),
    [
        ("none", 1, (348.9, 411.7), (331, 430)),
        ("deviance", 9.6932, (292.9, 490.4), (237, 547)),
        ("pearson", 9.7336, (292.8, 490.6), (237, 547)),
    ],
)
def test_binomial_predictions_match_table_10(kind, dispersion, interval, prediction):
    fit = build_binomial(ALL_TERMS.replace("lblac", ""), kind).fit(use_t=False)
    assert fit.dispersion == approx(dispersion, abs=1e-4)
    assert predict_palm_beach(fit, "ci") == approx((379.0, *interval), abs=0.06)
    assert predict_palm_beach(fit, "obs_ci")[1:] == approx(prediction, abs=1)


def test_williams_fit_matches_paper():
    psi = build_binomial(ALL_TERMS, "williams").fit().dispersion
    selected_fit = build_binomial(ALL_TERMS, "williams").select(use_t=False)
    assert psi == approx(0.0004517, abs=1e-7) and selected_fit.selected == BACKWARD_TERMS.split()
    assert predict_palm_beach(
        build_binomial(BACKWARD_TERMS, "williams").fit(scale=psi), "ci"
    ) == approx((344.5, 211.1, 561.9), abs=0.06)
    assert selected_fit.dispersion == approx(0.000472, abs=1e-6)
    assert predict_palm_beach(selected_fit, "ci") == approx((344.4, 209.0, 567.5), abs=0.06)


def test_backward_selection_matches_paper():
    assert (
        build_binomial(ALL_TERMS, "none").select().selected
        == ALL_TERMS.replace("lblac", "").split()
    )
    assert build_binomial(ALL_TERMS, "pearson").select(use_t=False).selected == [
        *BACKWARD_TERMS.split(),
        "pnade",
    ]


@pytest.mark.parametrize(
    ("name", "model", "lmbda"),
    [
        ("poisons", "time ~ C(poison) + treat", -0.7502),
        ("wool", "cycles ~ len + amp + load", -0.0591),
        ("trees", "Volume ~ Girth + Height", 0.3066),
    ],
)
def test_boxcox_matches_classic_datasets(name, model, lmbda, external_data_directory):
    assert smf.boxcox_ols(
        model, pd.read_csv(external_data_directory / "regression" / f"{name}.csv")
    ).fit().lmbda == approx(lmbda, abs=1e-4)


def test_williams_fit_matches_orobanche(external_data_directory):
    data = pd.read_csv(external_data_directory / "regression" / "orobanche.csv")
    fit = smf.overdispersed_binomial("germinated ~ host * variety", data, "seeds", "williams").fit()
    assert fit.dispersion == approx(0.024938, abs=1e-6)
