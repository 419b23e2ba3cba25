import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot

import sm_ei
from tests.notices import expect_error
from tests.screening.simulation import simulate_returns

CLEAN = simulate_returns(0, 1200)


def run_forensics(data, regions=None, **options):
    return sm_ei.run_forensics(data, "votes", "cast", "roll", regions, **options)


def copy_share(data, mask, share=0.622):
    return data.assign(votes=data["votes"].mask(mask, (share * data["cast"]).round()))


def list_flags(results, by_region=False):
    return results.get_tests(by_region).query("flagged").index.tolist()


def test_clean_table_has_no_flag():
    results = run_forensics(CLEAN, "region")
    tests = results.get_tests()
    assert list(tests) == ["statistic", "excess", "pvalue", "pvalue_adjusted", "flagged"]
    assert tests.index.names == ["test", "quantity"] and tests["pvalue"].count() == 6
    assert not list_flags(results) and not list_flags(results, True) and results.get_spikes().empty
    assert results.summary().notices[0].code == "no_pattern"


@pytest.mark.parametrize(("turnout", "share"), [(0.6, 0.45), (0.97, 0.02)])
def test_equal_rates_give_no_flag_in_large_table(turnout, share):
    data = simulate_returns(1, 20_000, turnout, share, sd=0)
    assert not list_flags(run_forensics(data, measure="counts"))


@pytest.mark.slow
def test_false_alarm_rate_is_within_alpha():
    tables = (simulate_returns(seed, 600, size=5.5 + seed % 3) for seed in range(150))
    flags = [run_forensics(data, "region").patterns.count_flags(0.2) > 0 for data in tables]
    assert 0 < np.mean(flags) <= 0.2


def test_rounded_shares_are_flagged_with_their_excess():
    rounded = ((100 * CLEAN["votes"] / CLEAN["cast"]).round() * CLEAN["cast"] / 100).round()
    results = run_forensics(CLEAN.assign(votes=CLEAN["votes"].mask(CLEAN.index < 300, rounded)))
    assert list_flags(results) == [("whole_percentages", "share")]
    # About a sixth of the 300 units had a whole percentage already, or are too small to test.
    assert results.get_tests()["excess"].max() == pytest.approx(240, abs=40)


def test_rounded_ballots_are_flagged_by_last_digit():
    cast = CLEAN["cast"].mask(CLEAN.index < 150, CLEAN["cast"] // 10 * 10)
    results = run_forensics(CLEAN.assign(cast=cast))
    assert list_flags(results) == [("last_digits", "turnout")]
    assert "last digit 0" in repr(results)


def test_copied_share_is_located_and_counted():
    data = copy_share(CLEAN, (CLEAN["region"] == "east") & (CLEAN.index < 200))
    results = run_forensics(data, "region")
    assert list_flags(results, True) == [("east", "spikes", "share")]
    (spike,) = results.get_spikes().itertuples()
    assert (spike.quantity, spike.percent) == ("share", 62.2) and spike.expected < 5
    assert spike.observed == ((100 * data["votes"] / data["cast"]).round(1) == 62.2).sum()
    assert results.get_spikes(by_region=True)["region"].tolist() == ["east"]
    assert results.summary().notices[0].code == "pattern" and "east" in repr(results)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_tests_depend_on_neither_row_order_nor_other_regions(seed):
    data = simulate_returns(seed, 200)
    results = run_forensics(data.sample(frac=1, random_state=seed), "region", rng=seed)
    columns, regional = ["statistic", "excess", "pvalue"], results.get_tests(by_region=True)
    pd.testing.assert_frame_equal(
        results.get_tests()[columns], run_forensics(data).get_tests()[columns]
    )
    expected = run_forensics(data.query("region == 'south'")).get_tests()
    pd.testing.assert_frame_equal(regional.loc["south"][columns], expected[columns])


@pytest.mark.parametrize(
    ("regions", "multipliers"), [(None, [6]), (["a"] * 1200, [6, 6]), ("region", [12, 48])]
)
def test_adjustment_shares_alpha_among_all_tests(regions, multipliers):
    results = run_forensics(copy_share(CLEAN, CLEAN.index < 100), regions)
    for by_region, multiplier in zip([False, True], multipliers, strict=False):
        tests = results.get_tests(by_region)
        np.testing.assert_allclose(
            tests["pvalue_adjusted"], (multiplier * tests["pvalue"]).clip(0, 1)
        )


def test_small_units_are_reported_as_untested():
    results = run_forensics(simulate_returns(0, 50, size=2.5), "region", measure="counts")
    assert results.get_tests()["pvalue"].isna().all() and not list_flags(results)
    assert results.summary().notices[0].code == "patterns_not_tested"
    assert not results.plot_histogram("share").axes[0].texts


@pytest.mark.parametrize("region", [None, "north"])
def test_histogram_exceeds_band_exactly_at_named_spikes(region):
    data = copy_share(copy_share(CLEAN, CLEAN.index < 120), CLEAN.index >= 1080, 0.3)
    results = run_forensics(data, "region")
    ax = pyplot.figure().add_subplot()
    assert results.plot_histogram(ax=ax, region=region) is ax.figure
    spikes = results.get_spikes(bool(region))
    percents = sorted(spikes.query("region == @region")["percent"] if region else spikes["percent"])
    assert {30.0, 62.2} <= set(percents)
    assert sorted(text.get_text() for text in ax.texts) == [f"{value:.1f}%" for value in percents]
    band, (percent, observed) = ax.collections[0].get_paths()[0], ax.lines[0].get_data()
    is_inside = band.contains_points(np.column_stack([percent, observed - 0.5]))
    assert percent[(observed > 0) & ~is_inside].tolist() == percents


def test_fingerprint_counts_each_unit_at_its_rates():
    results = run_forensics(CLEAN, "region")
    density = results.plot_fingerprint().axes[0].collections[0].get_array().filled(0)
    assert density.sum() == 1200
    means = [density.sum(axis=axis) @ np.arange(101) / 120_000 for axis in (0, 1)]
    assert means == pytest.approx(
        [CLEAN.eval(rate).mean() for rate in ("cast / roll", "votes / cast")], abs=1e-3
    )
    assert results.plot_fingerprint(region="west").axes[0].collections[0].get_array().sum() == 300
    with expect_error("unknown_region"):
        results.plot_fingerprint(region="centre")
    with expect_error("no_regions"):
        run_forensics(CLEAN).get_tests(by_region=True)


@pytest.mark.parametrize("remove_data", [False, True])
def test_results_round_trip(remove_data):
    results = run_forensics(copy_share(CLEAN, CLEAN.index < 100), "region")
    results.save(file := io.BytesIO(), remove_data=remove_data)
    loaded = sm_ei.load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.get_tests(True), results.get_tests(True))
    pd.testing.assert_frame_equal(loaded.get_spikes(), results.get_spikes())
    assert str(loaded.summary()) == str(results.summary())
    if remove_data:
        with pytest.raises(sm_ei.DataError, match="remove_data"):
            loaded.plot_histogram()
    else:
        np.testing.assert_array_equal(loaded.model.counts, results.model.counts)


@pytest.mark.slow
def test_real_elections_get_their_known_verdicts(external_data_directory):
    def read_table(name):
        data = pd.read_csv(external_data_directory / "working" / name)
        return data.rename(columns={"winner": "votes", "FPO24": "votes", "roll24": "roll"})

    russia = run_forensics(read_table("russia_2011.csv.gz"), "region")
    assert ("whole_percentages", "share") in list_flags(russia)
    assert ("Город Москва", "whole_percentages", "share") in list_flags(russia, True)
    spikes = run_forensics(read_table("saratov_2016.csv")).get_spikes()
    assert spikes[["quantity", "percent"]].to_numpy().tolist() == [
        ["turnout", 64.3],
        ["share", 62.2],
    ]
    austria = read_table("austria_2019_2024.csv").query("level == 'gemeinde'")
    austria["cast"] = austria["votes"] + austria.filter(regex="24$").sum(axis=1)
    assert not run_forensics(austria, "land").patterns.count_flags(0.05)
