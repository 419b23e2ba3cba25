import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, special, stats
from statsmodels.iolib.summary2 import summary_col

import sm_ei
from tests.notices import expect_error
from tests.simulations import simulate_binomial, simulate_boxcox

DATA = simulate_boxcox(np.random.default_rng(0), 40).assign(
    w=np.random.default_rng(1).normal(size=40)
)
SUBSETS = [
    " + ".join(terms) or "1" for size in range(4) for terms in itertools.combinations("xzw", size)
]


def fit_boxcox(terms, lmbda=0.5, data=DATA):
    return smf.boxcox_ols(f"y ~ {terms}", data, "n", lmbda, measure="counts").fit(rng=0)


def integrate_marginal_likelihood(data, lmbda, with_slope):
    """The likelihood summed over a grid of intercept, slope and log σ, times the stated prior."""
    weights, count = data["n"].to_numpy() ** lmbda, len(data)
    z = (
        weights
        * special.boxcox(data["y"] / data["n"], lmbda).to_numpy()
        / stats.gmean(data["y"]) ** (lmbda - 1)
    )
    one = weights / np.linalg.norm(weights)
    x = weights * data["x"].to_numpy()
    x -= one * (one @ x)
    x /= np.linalg.norm(x)
    spread = np.linalg.norm(z - one * (one @ z)) / np.sqrt(count)
    steps, log_steps = np.linspace(-14, 14, 141), np.linspace(-3, 2, 101)
    intercept, slope, sigma = np.meshgrid(
        one @ z + spread * steps,
        spread * steps if with_slope else [0.0],
        spread * np.exp(log_steps),
        sparse=True,
    )
    squares = z @ z - 2 * (intercept * (one @ z) + slope * (x @ z)) + intercept**2 + slope**2
    density = np.exp(-squares / (2 * sigma**2)) / sigma**count * spread * 0.2
    if with_slope:
        density = density * stats.cauchy.pdf(slope, scale=sigma * np.sqrt(count)) * spread * 0.2
    return density.sum()


def test_boxcox_weights_match_numerical_integration():
    data, cases = DATA[:12], [(0.5, False), (0.5, True), (0.0, True), (0.8, True)]
    expected = np.array([integrate_marginal_likelihood(data, *case) for case in cases])
    average = sm_ei.bma([fit_boxcox("x" if slope else "1", lmbda, data) for lmbda, slope in cases])
    np.testing.assert_allclose(average.weights, expected / expected.sum(), rtol=2e-3)


@pytest.mark.slow
def test_log_marginal_integrates_lmbda_over_its_prior():
    grid = np.arange(-1, 2, 0.02)
    fixed = [fit_boxcox("x + z", lmbda).log_marginal_likelihood for lmbda in grid]
    expected = special.logsumexp(fixed + stats.norm.logpdf(grid, 0.5), b=0.02)
    assert fit_boxcox("x + z", None).log_marginal_likelihood == approx(expected, abs=1e-3)


@pytest.mark.slow
def test_weights_are_invariant_to_units():
    def compute_weights(data):
        return sm_ei.bma(
            [fit_boxcox(terms, lmbda, data) for terms in SUBSETS[3:] for lmbda in (0, 0.5, None)]
        ).weights

    np.testing.assert_allclose(
        compute_weights(DATA.eval("y = y / 977").eval("x = 1e7 * x + 3")),
        compute_weights(DATA),
        atol=1e-6,
    )


@pytest.mark.parametrize("lmbda", [0.5, None])
def test_average_subsets_matches_fitting_each_subset(lmbda):
    by_subsets = smf.boxcox_ols("y ~ x + z + w", DATA, "n", lmbda).average_subsets()
    by_fits = sm_ei.bma({terms: fit_boxcox(terms, lmbda) for terms in SUBSETS})
    tolerance = 1e-6 if lmbda else 0.04
    np.testing.assert_allclose(by_subsets.weights[SUBSETS], by_fits.weights, atol=1e-4)
    np.testing.assert_allclose(
        by_subsets.params[by_fits.params.index], by_fits.params, rtol=tolerance, atol=tolerance / 10
    )
    frames = [
        pickle.loads(pickle.dumps(results)).get_prediction(DATA[:5]).summary_frame()
        for results in (by_subsets, by_fits)
    ]
    np.testing.assert_allclose(*frames, rtol=tolerance)
    tables = [results.compare(lambda draws: draws["x"], top=2) for results in (by_subsets, by_fits)]
    np.testing.assert_allclose(*(table["std_err"] for table in tables), rtol=0.06)
    difference = (tables[0] - tables[1])[["estimate", "ci_lower", "ci_upper"]]
    assert difference.abs().lt(0.25 * tables[1]["std_err"], axis=0).all(axis=None)


def test_average_subsets_recovers_true_terms_and_lmbda():
    rng = np.random.default_rng(0)
    data = simulate_boxcox(rng, 3000).assign(w=rng.normal(size=3000))
    average = smf.boxcox_ols("y ~ x + z + w", data, "n").average_subsets()
    assert average.weights["x + z"] > 0.9 and average.params["lmbda"] == approx(0.5, abs=0.04)
    even_log_odds, sparse_log_odds = (
        special.logit(results.inclusion_probabilities["w"])
        for results in (average, average.with_prior(0.2))
    )
    assert sparse_log_odds - even_log_odds == approx(special.logit(0.2))


def test_intervals_are_mixture_quantiles():
    fits = [smf.ols(formula, DATA).fit() for formula in ("y ~ n", "y ~ n + x")]
    average = sm_ei.bma(fits, prior=np.exp([(fit.bic - fits[0].bic) / 2 for fit in fits]))
    new = DATA[:1].assign(x=3.0)
    parts = [fit.get_prediction(new) for fit in fits]

    def compute_cdf(value):
        return np.mean(
            [stats.t.cdf(value, part.df, part.predicted_mean[0], part.se_obs[0]) for part in parts]
        )

    expected = [
        optimize.brentq(lambda value, p=p: compute_cdf(value) - p, -1e4, 1e4)
        for p in (0.025, 0.975)
    ]
    assert average.get_prediction(new).conf_int(obs=True).iloc[0].tolist() == approx(
        expected, abs=0.005 * parts[0].se_obs[0]
    )
    assert average.conf_int().loc["x"].tolist() == approx(
        [0, fits[1].conf_int(0.1).loc["x", 1]], rel=1e-3
    )


@pytest.mark.slow
def test_prediction_intervals_have_nominal_coverage():
    rng, hits = np.random.default_rng(0), []
    for _ in range(40):
        data = simulate_boxcox(rng, 90).assign(w=rng.normal(size=90))
        frame = (
            smf.boxcox_ols("y ~ x + z + w", data[:40], "n")
            .average_subsets()
            .get_prediction(data[40:])
            .summary_frame()
        )
        hits.append(data["y"][40:].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean())
    assert np.mean(hits) == approx(0.95, abs=0.025)


BINARY_DATA = DATA.assign(high=(DATA["y"] / DATA["n"] > 0.01).astype(float))
STATSMODELS_FITTERS = {
    "ols": lambda formula: smf.ols(formula, BINARY_DATA).fit(),
    "logit": lambda formula: smf.logit(formula, BINARY_DATA).fit(disp=0),
    "glm": lambda formula: smf.glm(formula, BINARY_DATA, family=sm.families.Binomial()).fit(),
}


def fit_statsmodels(kind):
    return [STATSMODELS_FITTERS[kind](f"high ~ {x}") for x in ("x", "x + z", "x + np.exp(w)")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", STATSMODELS_FITTERS)
def test_bma_weights_statsmodels_fits_by_bic(kind):
    fits = fit_statsmodels(kind)
    average = sm_ei.bma(fits)
    weights = special.softmax(
        [results.llf - len(results.params) * np.log(40) / 2 for results in fits]
    )
    np.testing.assert_allclose(average.weights, weights)
    assert average.inclusion_probabilities[["x", "z"]].tolist() == approx([1, weights[1]])
    assert average.params["z"] == approx(weights[1] * fits[1].params["z"]) and "np.exp(w)" in str(
        summary_col([average])
    )
    new = BINARY_DATA[:3].assign(z=[0, np.nan, 1])
    frame = average.get_prediction(new).summary_frame()
    np.testing.assert_allclose(
        frame["predicted"], weights @ [results.predict(new) for results in fits]
    )
    assert frame.drop(1).eval("ci_lower < predicted < ci_upper").all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", STATSMODELS_FITTERS)
def test_statsmodels_average_predicts_in_a_new_process(kind, tmp_path):
    average = sm_ei.bma(fit_statsmodels(kind))
    average.save(tmp_path / "a.pkl")
    code = "import sm_ei; print(sm_ei.load('a.pkl', trusted=True).predict().sum())"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert float(process.stdout) == approx(average.predict().sum())


@pytest.mark.parametrize(
    "fit_formula",
    [
        lambda *a, **k: smf.glm(*a, family=sm.families.Poisson(), **k).fit(),
        lambda *a, **k: smf.poisson(*a, **k).fit(disp=0),
    ],
)
def test_predict_uses_exposure_and_offset(fit_formula):
    data = simulate_binomial(np.random.default_rng(0), "none")
    exposed, offset = (
        fit_formula("y ~ x", data, exposure=data["n"]),
        fit_formula("y ~ x", data, offset=np.log(data["n"])),
    )
    for predicted in (
        sm_ei.bma([exposed]).predict(),
        sm_ei.bma([offset]).predict(),
        sm_ei.bma([exposed]).predict(data, total="n"),
    ):
        np.testing.assert_allclose(predicted, exposed.predict(), rtol=1e-6)
    for fit in (exposed, offset):
        with pytest.raises(sm_ei.DataError, match="exposure"):
            sm_ei.bma([fit]).predict(data)


def test_weighted_fit_has_no_prediction_interval_for_new_rows():
    frame = (
        sm_ei.bma([smf.wls("y ~ n", DATA, weights=1 / DATA["n"]).fit()])
        .get_prediction(DATA)
        .summary_frame()
    )
    assert frame["ci_lower"].notna().all() and frame["obs_ci_lower"].isna().all()


def test_bma_rejects_incomparable_fits():
    counts = simulate_binomial(np.random.default_rng(0), "pearson")
    ols = smf.ols("y ~ x", DATA).fit()
    incomplete = DATA.assign(z=DATA["z"].mask(DATA.index == 3))
    quasi_poisson = smf.glm("y ~ x", counts, family=sm.families.Poisson()).fit(scale="X2")
    cases = [
        ("different_data", "responses", [ols, smf.ols("np.log(y) ~ x", DATA).fit()]),
        ("different_rows", "dropna", [smf.ols(f, incomplete).fit() for f in ("y ~ x", "y ~ z")]),
        ("different_likelihoods", "Box-Cox", [ols, fit_boxcox("x")]),
        (
            "different_data",
            "totals",
            [fit_boxcox("x"), smf.boxcox_ols("y ~ x", DATA, lmbda=0.5).fit()],
        ),
        ("no_marginal_likelihood", "intercept", [fit_boxcox("0 + x")]),
        (
            "no_marginal_likelihood",
            "quasi",
            [smf.overdispersed_binomial("y ~ x", counts, "n").fit()],
        ),
        ("no_marginal_likelihood", "quasi", [quasi_poisson]),
        ("not_a_fit", "OLS", [smf.ols("y ~ x", DATA)]),
    ]
    for code, subject, fits in cases:
        with expect_error(code) as raised:
            sm_ei.bma(fits)
        raised.match(subject)


def test_average_subsets_limits_the_number_of_terms():
    wide = pd.DataFrame(np.random.default_rng(0).lognormal(size=(40, 18))).add_prefix("v")
    with pytest.raises(sm_ei.DataError, match=r"16.*keep="):
        smf.boxcox_ols("v0 ~ " + " + ".join(wide.columns[1:]), wide).average_subsets()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (sm_ei.BoxCoxScaledOLS, {"lmbda": 0.5}),
        (sm_ei.BoxCoxScaledOLS, {}),
        (sm_ei.OverdispersedBinomial, {"dispersion": "none"}),
    ],
)
def test_bma_of_arrays_matches_named_columns(model, options):
    data, columns = DATA.assign(one=1.0), [["one", "x", "z"], ["one", "x", "w"], ["one", "z", "x"]]
    named, unnamed = (
        sm_ei.bma(
            [model(data["y"], form(data[names]), data["n"], **options).fit() for names in columns]
        )
        for form in (pd.DataFrame, np.array)
    )
    np.testing.assert_allclose(unnamed.params, named.params)
    np.testing.assert_allclose(unnamed.inclusion_probabilities, named.inclusion_probabilities)
    np.testing.assert_allclose(
        unnamed.wald_test_terms().statistic, named.wald_test_terms().statistic
    )


def test_subset_prediction_does_not_depend_on_the_other_rows():
    florida = sm_ei.datasets.load_florida_2000()
    formula = "buchanan ~ lpop + whit + lblac + lhisp + o65 + hsed + coll + inco"
    average = smf.boxcox_ols(formula, florida.drop("Palm Beach"), "n").average_subsets(rng=0)
    expected = average.get_prediction(florida.loc[["Palm Beach"]]).summary_frame()
    actual = average.get_prediction(florida.loc[["Leon"] * 35 + ["Palm Beach"]]).summary_frame()
    np.testing.assert_allclose(actual[-1:], expected, rtol=1e-9)
    many_rows = florida.loc[["Palm Beach"] * 1000]
    np.testing.assert_allclose(average.predict(many_rows), expected["predicted"].item(), rtol=1e-9)
