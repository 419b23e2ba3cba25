import numpy as np
import pandas as pd
import pytest
from scipy import special

import sm_ei
from tests.screening.simulation import (
    fit_screen,
    list_flagged,
    shift_logits,
    simulate_election,
    simulate_returns,
)

FLORIDA = sm_ei.datasets.load_florida_2000()
TERMS = "lpop + whit + lhisp + o65 + hsed + coll + inco"


@pytest.mark.slow
def test_screen_ranks_palm_beach_first_among_outcomes():
    fit = sm_ei.screen(f"nader + buchanan + browne ~ {TERMS}", FLORIDA, "n")
    table = fit.outlier_test()
    assert list_flagged(fit) == [table.index[0]] == [("Palm Beach", "buchanan")]
    assert table["pvalue"].is_monotonic_increasing and len(table) == 3 * 67
    first = table.iloc[0]
    assert first["pvalue_adjusted"] == pytest.approx(3 * 67 * first["pvalue"])
    assert first["excess"] == pytest.approx(3030, abs=100)
    assert first["excess_points"] == pytest.approx(100 * first["excess"] / 428_879)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("units", "runs", "options"),
    [
        (25, 40, {"df": 3}),
        (600, 30, {"sd": 0}),
        (600, 30, {"df": 4, "regions": 30}),
        (600, 30, {"level": -9, "size": 7, "sd": 0.4}),
    ],
    ids=["few units", "binomial", "heavy tails", "a rare outcome"],
)
def test_screen_controls_false_positives_and_coverage(units, runs, options):
    fits = (fit_screen(simulate_election(seed, units, **options), "region") for seed in range(runs))
    pvalues = np.array([fit.screening.outcomes["y"].pvalue for fit in fits])
    assert np.mean(pvalues.min(axis=1) * units < 0.05) <= 0.1
    assert (0.005 if "level" in options else 0.025) < np.mean(pvalues < 0.05) < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(("df", "low", "high"), [(3, 2.3, 3.6), (6, 4, 9), (None, 9, np.inf)])
def test_screen_estimates_tail_df(df, low, high):
    assert low < fit_screen(simulate_election(0, 5000, df=df, sd=0.1)).tail_df["y"] < high


@pytest.mark.slow
def test_screen_estimates_tail_df_from_mostly_zero_counts():
    tables = (simulate_election(seed, 3000, level=-9.5, size=7, sd=0.5, df=3) for seed in range(3))
    assert all(2.2 < fit_screen(data).tail_df["y"] < 3.6 for data in tables)


@pytest.mark.slow
def test_screen_predicts_median_rate_of_rare_outcome():
    data = simulate_election(0, 6000, level=-8.5, size=7, sd=0.7)
    (record,) = fit_screen(data)._record.records
    # The logit of the mean rate is 0.25 higher.
    assert np.mean(record.logit - data["logit"]) == pytest.approx(0, abs=0.1)


@pytest.mark.slow
def test_screen_estimates_variance_by_size_and_region():
    data = simulate_election(0, 2000, regions=20, sd=0)
    sd = 0.03 * np.where(data["region"] < 5, 3, 1)
    data = shift_logits(data, data.index, sd * np.random.default_rng(1).normal(size=2000))
    table = fit_screen(data, "region").outlier_test().sort_index()
    rate = table["predicted"] / data["n"]
    width = special.logit(table["obs_ci_upper"] / data["n"]) - special.logit(rate)
    ratio = width / (1.96 * np.sqrt(sd**2 + 1 / (data["n"] * rate * (1 - rate))))
    medians = ratio.groupby([data["region"] < 5, data["n"] > 8000]).median()
    assert medians.between(0.85, 1.2).all()


@pytest.mark.slow
@pytest.mark.parametrize(("units", "error_count"), [(60, 3), (1000, 15)])
def test_screen_resists_masking(units, error_count):
    data = simulate_election(4, units)
    corrupted = data["n"].nlargest(error_count).index
    assert set(list_flagged(fit_screen(shift_logits(data, corrupted, 1.5)))) == set(corrupted)


def test_screen_flags_outliers_that_mask_each_other():
    inflated = ["Baker", "Brevard", "Bay"]
    data = FLORIDA.assign(
        buchanan=FLORIDA["buchanan"] * np.where(FLORIDA.index.isin(inflated), 8, 1)
    )
    fit = sm_ei.screen("buchanan ~ whit + lhisp + o65 + hsed + inco + pbrow", data, "n")
    assert set(list_flagged(fit)) == {*inflated, "Palm Beach"}


def test_size_does_not_absorb_added_ballots():
    rng, added = np.random.default_rng(0), np.repeat([400, 0], [10, 290])
    cast = rng.binomial(1500, special.expit(rng.normal(0, 0.2, 300)))
    votes = rng.binomial(cast, special.expit(rng.normal(-0.7, 0.15, 300)))
    fit = fit_screen(pd.DataFrame({"n": cast + added, "y": votes + added}), formula="y ~ 1")
    table = fit.outlier_test()
    assert set(table.index[:10]) == set(range(10))
    np.testing.assert_allclose(table["predicted"] / table["total"], special.expit(-0.7), atol=0.02)


def test_size_gets_no_spline_beside_the_roll():
    data = simulate_returns(0, 500, turnout=0.5, sd=0.2)
    added = (data.index < 50) * ((data["roll"] - data["cast"]) * 0.8).round()
    data = data.assign(n=data["cast"] + added, y=data["votes"] + added)
    assert fit_screen(data, formula="y ~ np.log(roll)").smoothed == {"y": []}


def test_size_gets_spline_where_totals_vary_widely():
    assert sm_ei.screen("buchanan ~ 1", FLORIDA, "n").smoothed == {"buchanan": ["log(total)"]}


def test_constant_prediction_is_no_variance_feature():
    """Without covariates, a leave-one-out prediction varies only with the unit's own residual."""
    (record,) = fit_screen(simulate_election(0, 200), formula="y ~ 1")._record.records
    assert np.abs(record.units.features[:, -1]).max() < 0.05


@pytest.mark.slow
def test_min_df_exposes_largest_of_many_errors(tmp_path):
    data = simulate_election(3, 1500, size=11)
    errors = 0.15 * np.random.default_rng(0).standard_t(3, 1500) * (data.index % 6 == 0)
    data = shift_logits(data, data.index, errors)
    default, floored = fit_screen(data), fit_screen(data, min_df=8)
    assert default.tail_df["y"] < 4 and floored.tail_df["y"] == pytest.approx(8)
    assert not list_flagged(default)
    assert np.abs(errors).argmax() in list_flagged(floored) and all(errors[list_flagged(floored)])
    floored.save(tmp_path / "fit.pkl")
    loaded = sm_ei.load(tmp_path / "fit.pkl")
    pd.testing.assert_frame_equal(loaded.outlier_test(), floored.outlier_test())
    assert "take these as leads" in " ".join(loaded.summary().notes)


def test_min_df_does_not_cap_light_tails():
    assert fit_screen(simulate_election(0, 3000, sd=0.1), min_df=5).tail_df["y"] > 8


@pytest.mark.slow
def test_fdr_adjustment_flags_more_than_holm():
    data = simulate_election(5, 1000)
    corrupted = data["n"].nlargest(12).index
    fit = fit_screen(
        shift_logits(data, corrupted, np.where(data.index.isin(corrupted[:6]), 2, 0.36))
    )
    assert (
        set(corrupted[:6])
        <= set(list_flagged(fit))
        < set(list_flagged(fit, method="fdr_bh"))
        <= set(corrupted)
    )


@pytest.mark.slow
def test_regions_increase_power():
    data = simulate_election(6, 600, regions=20, between=0.5)
    data = shift_logits(data, [corrupted := data["n"].idxmax()], 0.7)
    assert list_flagged(fit_screen(data, "region")) == [corrupted] and not list_flagged(
        fit_screen(data)
    )


@pytest.mark.slow
def test_isolated_units_are_not_flagged_for_region_effect():
    data = simulate_election(7, 300, regions=10, size=11)
    data.loc[[0, 1, 2, 3], "region"] = [50, 51, 51, 52]
    data = shift_logits(shift_logits(shift_logits(data, [0], 0.9), [1], 0.9), [3], 12)
    fit = fit_screen(data, "region")
    assert list_flagged(fit) == [3] and "fewer than 3 (4 in all)" in " ".join(fit.summary().notes)


def test_two_unit_category_is_untestable():
    data = simulate_election(8, 200).assign(pair=lambda d: d.index < 2)
    fit = fit_screen(shift_logits(data, [0], 2), formula="y ~ x + pair")
    assert not list_flagged(fit) and set(fit.outlier_test().index[-2:]) == {0, 1}
    assert "cannot predict them: Row 0; Row 1" in " ".join(fit.summary().notes)


@pytest.mark.slow
def test_screen_adds_spline_only_for_nonlinear_covariate():
    data = simulate_election(9, 800)
    assert fit_screen(data).smoothed == {"y": []}
    data = shift_logits(data, data.index, 0.25 * data["x"] ** 2)
    data = shift_logits(data, [corrupted := data["n"].idxmax()], 0.8)
    fit, straight = fit_screen(data), fit_screen(data, smooth=False)
    assert fit.smoothed == {"y": ["x"]} and list_flagged(fit) == [corrupted]
    assert fit.diagnostics()["passed"].all() and not straight.diagnostics()["passed"].all()
    assert "misfit" in [notice.code for notice in straight.summary().notices]


@pytest.mark.slow
def test_detectable_size_has_stated_power():
    data = simulate_election(10, 150)
    table = fit_screen(data).outlier_test().sort_index()
    units = data.index[data["x"].abs() < 0.7][:8]

    def measure_power(share):
        shifted_counts = (
            data["y"] + (share * table["detectable"]).round() * (data.index == unit)
            for unit in units
        )
        return np.mean(
            [
                list_flagged(fit_screen(data.assign(y=y))) == [u]
                for y, u in zip(shifted_counts, units, strict=True)
            ]
        )

    assert measure_power(1) >= 0.75 and measure_power(0.4) == 0


def test_log_link_allows_counts_above_total():
    rng, data = np.random.default_rng(0), simulate_election(13, 60)
    data["y"] = (data["n"] * (0.999 + 0.002 * rng.normal(size=60))).round()
    data.loc[corrupted := data["n"].idxmax(), "y"] *= 0.965
    fit = fit_screen(data)
    assert list_flagged(fit) == [corrupted] and "may exceed" in " ".join(fit.summary().notes)
    assert fit.outlier_test()["excess_points"].iloc[0] == pytest.approx(-3.5, abs=0.5)
    with pytest.raises(sm_ei.DataError, match='link="log"'):
        fit_screen(data.eval("y = 2 * y"))
    assert list_flagged(fit_screen(data.eval("y = 2 * y"), link="log")) == [corrupted]


def test_constant_share_has_no_flags():
    data = simulate_election(14, 50).assign(n=lambda d: 2 * d["n"], y=lambda d: d["n"] / 2)
    assert not list_flagged(fit_screen(data))


@pytest.mark.slow
def test_screen_flags_known_errors_in_real_counties(external_data_directory):
    senate = pd.read_csv(
        external_data_directory / "working/florida_2018_counties.csv", index_col="county"
    )
    assert list_flagged(sm_ei.screen("sen ~ 1", senate, "gov")) == ["Broward"]
    us = pd.read_csv(external_data_directory / "working/us_counties.csv", index_col="name")
    terms = "special.logit(trump16 / n16) + black + hisp + o65 + nocoll + rural + linc"
    certified = list_flagged(sm_ei.screen(f"gop20 ~ {terms}", us, "n20", "state"))
    errors_in_2016 = {"Jackson, Missouri", "Gila, Arizona", "Graham, Arizona", "Greenlee, Arizona"}
    assert certified and set(certified) <= errors_in_2016
    leading = sm_ei.screen(f"gop20prov ~ {terms}", us, "n20prov", "state").outlier_test().index[:10]
    assert {"Wayne, Ohio", "Richland, Illinois"} <= set(leading)
    floored = list_flagged(sm_ei.screen(f"gop20prov ~ {terms}", us, "n20prov", "state", min_df=8))
    largest_errors = {"Wayne, Ohio", "Richland, Illinois", "Hancock, Illinois"}
    assert largest_errors <= set(floored) <= largest_errors | errors_in_2016
    fit = sm_ei.screen(f"gop20prov ~ {terms}", us, "n20prov", "state", expected_total="n16")
    assert (
        {"Richland, Illinois", "Hancock, Illinois"}
        <= set(list_flagged(fit))
        <= largest_errors | errors_in_2016
    )
