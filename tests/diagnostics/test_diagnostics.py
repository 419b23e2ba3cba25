import itertools

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats
from statsmodels.stats import diagnostic

import sm_ei
from sm_ei import diagnostics
from tests.simulations import NULL_FITS, simulate_boxcox

FORMULA = "y ~ x + z"
DATA = simulate_boxcox(np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("name", NULL_FITS)
def test_diagnostics_reject_true_models_at_the_nominal_rate(name):
    rng, rejected, outside = np.random.default_rng(0), [], []
    for _ in range(300):
        fit = NULL_FITS[name](rng)[0]
        rejected.append(fit.diagnostics(simulations=99)["pvalue"] <= 0.05)
        outside.append(
            [fit.envelope(kind, 99)["outside"].mean() for kind in ("studentized", "dffits")]
        )
    rates = np.mean(rejected, axis=0)
    assert rates == approx(0.05, abs=0.046) and rates.mean() == approx(0.05, abs=0.022)
    assert np.mean(outside, axis=0) == approx(0.1, abs=0.025)


@pytest.mark.slow
def test_normality_tests_keep_their_level_on_small_counts():
    """Without projecting the randomised residuals, two of the tests reject 10% of these."""
    rng = np.random.default_rng(0)
    fits = (NULL_FITS["small counts"](rng)[0] for _ in range(800))
    rates = np.mean([fit.normality_tests(99)["pvalue"] <= 0.05 for fit in fits], axis=0)
    assert rates == approx(0.05, abs=0.022)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "errors"),
    [
        (
            ["White", "Godfrey", "Wetherill"],
            lambda rng, data: rng.normal(size=len(data)) * (data["n"] / 15_000) ** 0.35,
        ),
        (
            ["Looney-Gulledge", "Kolmogorov-Smirnov", "Cramér-von Mises", "Anderson-Darling"],
            lambda rng, data: rng.exponential(size=len(data)) - 1,
        ),
    ],
)
def test_diagnostics_have_power_against_their_alternatives(tests, errors):
    rng = np.random.default_rng(0)
    fits = (
        smf.boxcox_ols(
            FORMULA, simulate_boxcox(rng, 100, lambda data: errors(rng, data)), "n", 0.5
        ).fit(rng=0)
        for _ in range(30)
    )
    assert (
        np.mean([fit.diagnostics(99).loc[tests, "pvalue"] <= 0.05 for fit in fits], axis=0).min()
        > 0.6
    )


@pytest.mark.parametrize("name", NULL_FITS)
def test_diagnostics_give_valid_pvalues_for_each_model(name):
    fit = NULL_FITS[name](np.random.default_rng(0))[0]
    assert fit.diagnostics(simulations=99)["pvalue"].between(0.01, 1).all()


def test_white_and_godfrey_match_statsmodels():
    fit = smf.ols(FORMULA, DATA).fit()
    actual = diagnostics.het_white(fit, simulations=0)
    assert (actual.statistic, actual.pvalue) == approx(
        diagnostic.het_white(fit.resid, fit.model.exog)[:2]
    )
    actual = diagnostics.het_godfrey(fit, DATA[["n", "x"]][::-1], simulations=0)
    expected = diagnostic.het_breuschpagan(
        fit.resid, sm.add_constant(DATA[["n", "x"]]), robust=False
    )
    assert (actual.statistic, actual.pvalue) == approx(expected[:2])


def test_white_df_counts_rank_not_columns():
    assert diagnostics.het_white(smf.ols("y ~ x + I(z > 0)", DATA).fit()).df == 4


def test_normality_statistics_match_scipy():
    fit = smf.ols(FORMULA, DATA).fit()
    studentized = fit.get_influence().resid_studentized_external
    actual = diagnostics.normality_tests(fit, rng=0)["statistic"]
    expected = [
        stats.kstest(studentized, "norm").statistic,
        stats.cramervonmises(studentized, "norm").statistic,
    ]
    assert actual.iloc[1:3].tolist() == approx(expected, rel=1e-4)
    blom = stats.norm.ppf((stats.rankdata(studentized) - 3 / 8) / (len(studentized) + 1 / 4))
    assert actual.iloc[0] == approx(stats.pearsonr(studentized, blom).statistic)
    standard = {"loc": 0, "scale": 1}
    test = stats.goodness_of_fit(
        stats.norm, studentized, known_params=standard, n_mc_samples=1, rng=0
    )
    assert actual["Anderson-Darling"] == approx(test.statistic, rel=1e-3)


def test_envelope_matches_statsmodels_influence_measures():
    fit = smf.ols(FORMULA, DATA).fit()
    expected = fit.get_influence().summary_frame()
    for kind, column in (("studentized", "student_resid"), ("dffits", "dffits")):
        actual = diagnostics.envelope(fit, kind, 19, rng=0)["observed"]
        np.testing.assert_allclose(actual.sort_index(), expected[column].abs())


def test_envelope_uses_weighted_residuals_for_wls():
    fit = smf.wls("I(np.sqrt(y / n)) ~ x + z", DATA, weights=DATA["n"]).fit()
    boxcox_fit = smf.boxcox_ols(FORMULA, DATA, "n", 0.5).fit()
    np.testing.assert_allclose(
        diagnostics.envelope(fit, rng=0).astype(float), boxcox_fit.envelope(rng=0).astype(float)
    )


def test_envelope_median_approaches_half_normal_quantiles():
    table = (
        smf.boxcox_ols(FORMULA, simulate_boxcox(np.random.default_rng(0), 6000), "n", 0.5)
        .fit()
        .envelope(simulations=200, rng=0)
    )
    assert np.abs(table["median"] - table["quantile"])[:-10].max() < 0.03


def test_het_white_rejects_glm_results():
    with pytest.raises(ValueError, match="GLMResults"):
        diagnostics.het_white(smf.glm(FORMULA, DATA).fit())


@pytest.mark.parametrize(
    "plot",
    [
        "plot_halfnormal",
        "plot_influence",
        "plot_scale_location",
        "plot_outliers",
        "plot_diagnostics",
    ],
)
def test_plots_label_palm_beach(plot):
    florida = sm_ei.datasets.load_florida_2000()
    fit = smf.boxcox_ols(
        "buchanan ~ whit + lhisp + o65 + hsed + inco + pbrow", florida, "n", 0.5
    ).fit(rng=0)
    assert "Palm Beach" in [text.get_text() for text in getattr(fit, plot)().axes[0].texts]


@pytest.mark.slow
def test_plot_diagnostics_truncates_long_labels_and_avoids_overlap():
    data = DATA.assign(y=DATA["y"].mask(DATA.index < 3, 6 * DATA["y"]))
    data = data.rename(lambda index: f"{index} {'precinct ' * 20}")
    figure = smf.boxcox_ols(FORMULA, data, "n", 0.5).fit(rng=0).plot_diagnostics(99)
    figure.canvas.draw()
    for ax in figure.axes[:4]:
        assert {"0", "2"} <= {text.get_text().split()[0] for text in ax.texts}
        boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
        assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_profile_plot_peaks_at_the_estimate():
    fit = smf.boxcox_ols(FORMULA, DATA, "n").fit()
    grid, log_likelihoods = fit.plot_profile().axes[0].lines[0].get_data()
    assert (grid[log_likelihoods.argmax()], log_likelihoods.max()) == approx(
        (fit.lmbda, fit.llf), abs=0.01
    )
