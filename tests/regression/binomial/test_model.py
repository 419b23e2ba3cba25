import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats

import sm_ei
from sm_ei.numerics.counts import Counts
from tests.notices import expect_warning
from tests.simulations import simulate_binomial

FORMULA = "y ~ x + z"


def test_fit_without_dispersion_matches_binomial_glm():
    data = simulate_binomial(np.random.default_rng(0), "none")
    fit = smf.overdispersed_binomial(FORMULA, data, "n", "none").fit()
    glm = smf.glm("y + I(n - y) ~ x + z", data, family=sm.families.Binomial()).fit()
    np.testing.assert_allclose([fit.params, fit.bse], [glm.params, glm.bse], rtol=1e-5)
    assert (fit.llf, fit.aic, fit.deviance) == approx((glm.llf, glm.aic, glm.deviance))
    scaled = smf.overdispersed_binomial(FORMULA, data, "n", "pearson").fit()
    assert scaled.dispersion == approx(glm.pearson_chi2 / glm.df_resid)
    np.testing.assert_allclose(scaled.glm.bse, scaled.bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("total", "rate", "correlation"),
    [(30, 0.4, 0.1), (500, 0.004, 0.002), (20_000, 0.01, 0.0005), (80, 0.9, 0), (5000, 0.0005, 0)],
)
def test_saddlepoint_tails_and_quantiles_match_exact_sums(total, rate, correlation):
    size = 1 / max(correlation, 1e-9) - 1
    exact = (
        stats.betabinom(total, rate * size, (1 - rate) * size)
        if correlation
        else stats.binom(total, rate)
    )
    mass = exact.pmf(np.arange(total + 1))
    below, above = np.cumsum(mass)[:-1], np.cumsum(mass[::-1])[-2::-1]
    counts = np.flatnonzero(np.minimum(below, above) > 1e-12)
    scores = np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))[counts]
    distribution = Counts(
        *(np.full(len(counts), float(value)) for value in (total, rate, correlation, 0))
    )
    np.testing.assert_allclose(distribution.compute_normal_score(counts), scores, atol=0.03)
    for probability in (0.025, 0.975):
        assert distribution.quantile(special.ndtri(probability))[0] == np.searchsorted(
            below, probability
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "williams",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("none", "pearson", "deviance")),
    ],
)
def test_prediction_intervals_have_nominal_coverage(kind):
    rng, coverage = np.random.default_rng(0), []
    for _ in range(60):
        data = simulate_binomial(rng, kind, 150)
        frame = (
            smf.overdispersed_binomial(FORMULA, data[:50], "n", kind)
            .fit()
            .get_prediction(data[50:])
            .summary_frame()
        )
        coverage.append(data["y"][50:].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean())
    assert np.mean(coverage) == approx(0.95, abs=0.017)


def test_fit_warns_of_all_zero_category():
    data = simulate_binomial(np.random.default_rng(0), "none").assign(rare=lambda d: d.index < 3)
    with expect_warning("not_converged", sm_ei.ConvergenceWarning):
        fit = smf.overdispersed_binomial(
            "y ~ rare", data.assign(y=data["y"] * ~data["rare"]), "n"
        ).fit()
    assert not fit.converged


def test_fit_reports_separation_only_for_unidentified_coefficients():
    rng = np.random.default_rng(0)
    data = simulate_binomial(rng, "none", 200)
    steep = data.assign(y=rng.binomial(data["n"].astype(int), special.expit(14 * data["x"])))
    assert smf.overdispersed_binomial("y ~ x", steep, "n").fit().converged
    for counts in (data["y"] * (data["x"] > 0), data["n"] * (data["x"] > 0)):
        with expect_warning("not_converged", sm_ei.ConvergenceWarning):
            smf.overdispersed_binomial("y ~ I(x > 0)", data.assign(y=counts), "n").fit()


@pytest.mark.parametrize("true_kind", ["williams", "pearson"])
def test_summary_recommends_williams_when_phi_misfits(true_kind):
    data = simulate_binomial(np.random.default_rng(0), true_kind, 300)
    notes = smf.overdispersed_binomial(FORMULA, data, "n", "pearson").fit().summary().notes
    assert any("williams" in note for note in notes) == (true_kind == "williams")


def simulate_small_table(rng, kind, unit_count):
    """Beta-binomial counts in units of unequal size. ``z`` has no effect."""
    x, z = rng.normal(size=(2, unit_count))
    total, rate = np.ceil(rng.lognormal(8, 0.7, unit_count)), special.expit(0.4 * x - 1)
    precision = 1 / (0.01 if kind == "williams" else 9 / (total - 1)) - 1
    y = rng.binomial(total.astype(int), rng.beta(rate * precision, (1 - rate) * precision))
    return pd.DataFrame({"y": y, "x": x, "z": z, "n": total, "rate": rate})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["williams", "pearson", "deviance"])
def test_default_intervals_cover_with_five_units(kind):
    """Normal intervals cover 81% with these two degrees of freedom."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(120):
        table = simulate_small_table(rng, kind, 25)
        data, new = table[:5], table[5:]
        model = smf.overdispersed_binomial(FORMULA, data, "n", kind, measure="counts")
        fit = model.fit()
        frame = fit.get_prediction(new).summary_frame()
        effect = 0.4 * (data["rate"] * (1 - data["rate"])).mean()
        scores.append(
            [
                np.prod(fit.conf_int().loc["x"] - 0.4) < 0,
                np.prod(fit.get_robustcov_results().conf_int().loc["x"] - 0.4) < 0,
                np.prod(fit.get_margeff().conf_int()[0] - effect) < 0,
                fit.wald_test("x = 0.4, z = 0").pvalue > 0.05,
                "z" not in model.select(keep="x").selected,
                (new["n"] * new["rate"]).between(frame["ci_lower"], frame["ci_upper"]).mean(),
                new["y"].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean(),
            ]
        )
    assert np.mean(scores, axis=0).min() > 0.9


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("williams", {}, "t"),
        ("pearson", {}, "t"),
        ("none", {}, "z"),
        ("pearson", {"scale": 9.0}, "z"),
        ("none", {"cov_type": "HC3"}, "t"),
        ("williams", {"use_t": False}, "z"),
    ],
)
def test_fit_uses_t_where_the_variance_is_estimated(kind, options, expected):
    data = simulate_small_table(np.random.default_rng(0), kind, 8)
    fit = smf.overdispersed_binomial(FORMULA, data, "n", kind).fit(**options)
    distribution = stats.t(5) if expected == "t" else stats.norm()
    np.testing.assert_allclose(fit.conf_int()[1], fit.params + distribution.ppf(0.975) * fit.bse)
    assert f"P>|{expected}|" in str(fit.summary())
    assert fit.get_robustcov_results().use_t == options.get("use_t", True)


def test_fit_rejects_a_use_t_that_is_not_boolean():
    data = simulate_small_table(np.random.default_rng(0), "williams", 8)
    with pytest.raises(ValueError, match="use_t"):
        smf.overdispersed_binomial(FORMULA, data, "n").fit(use_t="no")
