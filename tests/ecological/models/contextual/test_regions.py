"""Partial pooling over regions, against simulated truth."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import special

import sm_ei
from tests.intervals import compute_width_over_bounds
from tests.notices import expect_error

FORMULA = "o1 + o2 + o3 ~ g1 + g2 + g3"


def simulate_regions(spread, seed, sizes=(1, 6, 20, 40) * 6):
    """Return a table whose regions' log odds ratios vary by ``spread``, and each region's true rates."""
    rng, count = np.random.default_rng(seed), len(sizes)
    logits = np.log([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]])
    logits = logits + rng.normal(0, spread / 2, (count, 3, 3)) + rng.normal(0, 0.3, (count, 1, 3))
    regions = np.repeat(np.arange(count), sizes)
    n = rng.integers(300, 1500, len(regions))
    groups = rng.multinomial(n, rng.dirichlet([2, 2, 2], len(regions)))
    unit_logits = logits[regions] + rng.normal(0, 0.1, (len(regions), 1, 3))
    cells = rng.multinomial(groups, special.softmax(unit_logits, axis=2))
    data = pd.DataFrame(
        np.hstack([groups, cells.sum(axis=1)]), columns=["g1", "g2", "g3", "o1", "o2", "o3"]
    )
    truth = np.array([cells[regions == k].sum(axis=0) for k in range(count)])
    data = data.assign(n=n, county=[f"c{k:02}" for k in regions], z=rng.normal(size=len(n)))
    return data, (truth / truth.sum(axis=2, keepdims=True)).ravel()


def fit_model(data, formula=FORMULA, draws=1, **options):
    return sm_ei.ei(formula, data, "n", kind="vote", **options).fit(draws, 0)


DATA, TRUTH = simulate_regions(1.0, 0)
FIT = fit_model(DATA, regions="county")


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 0.5, 1.5])
def test_region_spread_is_recovered_and_intervals_cover(spread):
    data, truth = simulate_regions(spread, 1)
    fit = fit_model(data, regions="county")
    assert fit.converged
    assert fit.region_spread["log_odds_ratio"] == approx(spread, abs=0.12, rel=0.25)
    assert fit.region_spread["log_odds"] == approx(np.sqrt(0.18 + spread**2 / 6), rel=0.25)
    table = fit.estimates(units=data["county"])
    assert np.mean((table["ci_lower"] <= truth) & (truth <= table["ci_upper"])) > 0.93
    assert compute_width_over_bounds(table) < 0.63


@pytest.mark.slow
def test_partial_pooling_beats_complete_and_no_pooling():
    def compute_error(estimates):
        return np.abs(estimates.to_numpy() - TRUTH).reshape(24, 9)[large].mean()

    large = (DATA.groupby("county").size() >= 6).to_numpy()
    pooled, common = (
        fit.estimates(units=DATA["county"])["estimate"] for fit in (FIT, fit_model(DATA))
    )
    separate = pooled.copy()
    for name, county in DATA.groupby("county"):
        if len(county) >= 6:
            separate[name] = fit_model(county, draws=0).estimates()["estimate"].to_numpy()
    assert compute_error(pooled) < 0.95 * min(compute_error(common), compute_error(separate))


def test_regions_sum_to_total_in_every_draw():
    parts = FIT.draws(counts=True, units=DATA["county"]).to_numpy().reshape(-1, 24, 9)
    np.testing.assert_allclose(parts.sum(axis=1), FIT.draws(counts=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"data": DATA[::-1], "regions": "county"},
        {"data": DATA, "regions": DATA["county"][::-1]},
        {"data": DATA, "regions": (100 - DATA["county"].str[1:].astype(int)).to_numpy()},
        {"data": DATA.astype({"county": "category"}), "regions": "county"},
        {"data": pl.from_pandas(DATA), "regions": pl.Series(DATA["county"].tolist())},
        {"data": DATA.set_index("county", drop=False), "regions": "county"},
    ],
)
def test_estimates_ignore_type_and_labels_of_regions(options):
    pd.testing.assert_frame_equal(fit_model(**options).estimates(), FIT.estimates())


def test_missing_region_is_audited_and_variant_spelling_is_rejected():
    data = DATA.copy()
    data.loc[[3, 9], "county"] = [None, " "]
    assert sm_ei.ei(FORMULA, data, "n", regions="county").audit.index.tolist() == [3, 9]
    with pytest.raises(sm_ei.DataError, match=r"'county'.*3, 9"):
        sm_ei.ei(FORMULA, data, "n", regions="county", missing="raise")
    data.loc[3, "county"] = "C01 "
    with pytest.raises(sm_ei.DataError, match="C01"):
        sm_ei.ei(FORMULA, data, "n", regions="county")


def test_one_region_or_one_per_unit_matches_no_regions():
    data = simulate_regions(0, 2, [80])[0]
    no_regions = fit_model(data).estimates()
    pd.testing.assert_frame_equal(fit_model(data, regions="county").estimates(), no_regions)
    per_unit = fit_model(data, regions=np.arange(80)).estimates()
    np.testing.assert_allclose(per_unit["estimate"], no_regions["estimate"], atol=0.03)


def test_marginal_likelihood_favours_regions_only_if_they_differ():
    shuffled = np.random.default_rng(0).permutation(DATA["county"])
    no_regions, placebo = fit_model(DATA), fit_model(DATA, regions=shuffled)
    assert FIT.log_marginal_likelihood > no_regions.log_marginal_likelihood + 100
    assert placebo.log_marginal_likelihood < no_regions.log_marginal_likelihood + 1
    average = sm_ei.bma([FIT, no_regions])
    assert average.weights.iloc[0] == approx(1)
    assert FIT.llf == approx(FIT.model.loglike(FIT.params)) and FIT.aic < no_regions.aic


@pytest.mark.slow
def test_predictions_and_residuals_use_unit_region():
    fit = fit_model(DATA, f"{FORMULA} | z", regions="county")
    observed = DATA[["o1", "o2", "o3"]].div(DATA["n"], axis=0)
    regional_sd, common_sd = (
        (results.fittedvalues - observed).std().mean() for results in (fit, fit_model(DATA))
    )
    assert regional_sd < 0.5 * common_sd and fit.resid.std().between(0.8, 1.2).all()
    pd.testing.assert_frame_equal(fit.predict(DATA[::-7]), fit.fittedvalues[::-7])
    with pytest.raises(sm_ei.DataError, match="'Atlantis'"):
        fit.predict(DATA.assign(county="Atlantis"))
    with pytest.raises(sm_ei.DataError, match="'county'"):
        fit.predict(DATA.drop(columns="county"))


def test_saved_fit_keeps_regions():
    FIT.save(file := io.BytesIO())
    loaded = sm_ei.load(io.BytesIO(file.getvalue()))
    pd.testing.assert_series_equal(loaded.region_spread, FIT.region_spread)
    pd.testing.assert_frame_equal(*(fit.estimates(units=DATA["county"]) for fit in (loaded, FIT)))
    assert "No. regions" in str(loaded.summary())


def test_regions_select_contextual_model_for_2x2():
    assert type(fit_model(DATA, "o1 ~ g1", regions="county").model).__name__.endswith("Contextual")
    with pytest.raises(ValueError, match="regions="):
        sm_ei.ei("o1 ~ g1", DATA, "n", regions="county", model="king")


def test_region_count_is_limited():
    simulation = sm_ei.simulate_rxc(400, 0.5 * np.eye(15) + 0.5 / 15, rng=0)
    with expect_error("too_many_regions") as raised:
        sm_ei.ei(simulation.formula, simulation.data, "n", regions=np.arange(400))
    raised.match("400.*118")


@pytest.mark.slow
def test_region_spread_is_stable_under_rounding(external_data_directory):
    data = pd.read_csv(
        external_data_directory / "working" / "france_2017_communes.csv.gz", low_memory=False
    )
    data = data[data["dept"].isin(["090", "02A", "092"])]
    sides = {"n2": list(data.columns[14:18]), "n1": list(data.columns[4:13])}
    percent = data.assign(
        **{name: (100 * data[name] / data[n]).round(2) for n in sides for name in sides[n]}
    )
    formula = " ~ ".join(map(" + ".join, sides.values()))
    fits = [
        sm_ei.ei(formula, table, ("n1", "n2"), regions="dept").fit(0) for table in (data, percent)
    ]
    np.testing.assert_allclose(*(fit.region_spread for fit in fits), rtol=0.02)
    np.testing.assert_allclose(*(fit.estimates()["estimate"] for fit in fits), atol=0.003)


def test_prediction_is_nan_without_region():
    new_data = DATA[:4].assign(county=["c00", None, " ", "c01"])
    assert FIT.predict(new_data).isna().all(axis=1).tolist() == [False, True, True, False]
    pd.testing.assert_frame_equal(FIT.predict(new_data).dropna(), FIT.fittedvalues.loc[[0, 3]])
    limits = FIT.get_prediction(new_data).summary_frame().xs("o1", level="outcome")
    assert limits.isna().any(axis=1).tolist() == [False, True, True, False]
