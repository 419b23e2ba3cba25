import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sm_ei
from tests.data.test_input_forms import TABLE
from tests.screening.simulation import (
    fit_screen,
    shift_logits,
    simulate_election,
    simulate_partial_counts,
    simulate_returns,
)


@pytest.mark.slow
@pytest.mark.parametrize("same_names", [pytest.param(False, marks=pytest.mark.slow), True])
def test_summary_counts_unit_flagged_twice_once(same_names):
    data = simulate_election(4, 1000)
    data = shift_logits(data, corrupted := data["n"].nlargest(7).index, 1.5)
    data = data.assign(z=data["n"] - data["y"]).set_axis(
        ["Lee"] * 1000 if same_names else data.index
    )
    summary = fit_screen(data, formula="y + z ~ x").summary()
    named = [note.split(":")[0] for note in summary.notes if "It is flagged for" in note]
    assert len(named) == 5 and any(note.startswith("And 2 more") for note in summary.notes)
    assert same_names or len(set(named) & {f"Row {unit}" for unit in corrupted}) == 5
    assert len(summary.tables[1].cells[1:]) == 2 * 7 + 3


@pytest.mark.slow
def test_summary_lists_near_misses_only():
    fit = fit_screen(simulate_partial_counts(1)[0])
    table, notes = fit.outlier_test(), " ".join(fit.summary().notes)
    assert f"worth checking: Row {table.index[0]}, " in notes and "not evidence of fraud" in notes
    (ax,) = fit.plot_funnel().axes
    marks = next(line for line in ax.lines if "worth checking" in line.get_label())
    np.testing.assert_allclose(marks.get_ydata()[:3], table["excess_points"].iloc[:3])
    assert "worth" not in " ".join(fit_screen(simulate_election(0, 500)).summary().notes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [int, float])
def test_numeric_labels_use_index_name(dtype):
    data = simulate_election(4, 60)
    data = shift_logits(data, [corrupted := data["n"].idxmax()], 2)
    fit = fit_screen(data.set_axis(pd.Index(data.index + 400, dtype, name="precinct")))
    name = f"precinct {corrupted + 400}"
    assert fit.summary().tables[1].cells[1][0] == name
    assert fit.plot_funnel().axes[0].texts[0].get_text() == name


@pytest.mark.slow
def test_summary_names_region_once():
    data = simulate_election(4, 120, regions=3).assign(
        region=lambda d: "R" + d["region"].astype(str)
    )
    data = shift_logits(data, [corrupted := data["n"].idxmax()], 2)
    region = data.loc[corrupted, "region"]
    for names, name in [("Lee", f"Lee ({region})"), ("Lee, " + data["region"], f"Lee, {region}")]:
        summary = fit_screen(data.assign(name=names).set_index("name"), "region").summary()
        assert summary.tables[1].cells[1][0] == name
        assert f"{name}: the count for y is" in " ".join(summary.notes)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.integers(0, 10**6),
    st.sampled_from([9, 30, 120]),
    st.sampled_from([-5, 0, 4]),
    st.sampled_from([3, 6, 11]),
    st.sampled_from([1, 4, 200]),
)
def test_limits_are_ordered_and_consistent_with_flags(seed, units, level, size, regions):
    data = simulate_election(seed, units, level=level, size=size, regions=regions, sd=0.3, df=2)
    data.loc[0, ["y", "n"]] = 30, 60
    table = fit_screen(data, "region").outlier_test()
    ordered = table.assign(zero=0)[["zero", "flag_lower", "predicted", "flag_upper", "total"]]
    assert (np.diff(ordered, axis=1) >= 0).all()
    assert (
        table["outlier"] != table["observed"].between(table["flag_lower"], table["flag_upper"])
    ).all()


@pytest.mark.slow
def test_screen_round_trips_in_batch(tmp_path):
    models = {
        name: sm_ei.Screen(f"{name} ~ np.log(income)", TABLE, "n", "region")
        for name in ["t + u", "a"]
    }
    sm_ei.fit_many(models, folder=tmp_path / "checkpoints")
    fits = sm_ei.fit_many(models, folder=tmp_path / "checkpoints")
    fits.save(tmp_path / "fits.pkl")
    for name, fit in sm_ei.load(tmp_path / "fits.pkl").items():
        pd.testing.assert_frame_equal(fit.outlier_test(), models[name].fit().outlier_test())
    assert "t + u: The units furthest" in fits.summary().as_text()
    with pytest.raises(sm_ei.DataError, match="outlier_test"):
        fits.estimates()
    with pytest.raises(sm_ei.DataError):
        fits.bma()


def test_outlier_test_returns_independent_copy():
    fit = sm_ei.screen("t ~ z", TABLE, "n")
    first = fit.outlier_test()
    expected = first.copy(deep=True)
    first.iloc[:, 1] = 0
    pd.testing.assert_frame_equal(fit.outlier_test(), expected)


def list_codes(results):
    return [notice.code for notice in results.summary().notices if notice.code != "note"]


def test_summary_states_detection_limit_first():
    fit = fit_screen(simulate_election(0, 60))
    summary, points = fit.summary(), fit.outlier_test()["detectable_points"].median()
    assert list_codes(fit) == ["detection_limit", "no_pattern", "checks_passed"]
    assert summary.tables[0].cells[0][1] == f"{points:.1f} points"
    assert f"{points:.1f} points" in summary.notes[0] and f"{points:.1f} points" in repr(fit)


@pytest.mark.parametrize("measure", ["counts", "shares"])
def test_screen_reports_pattern_without_flagged_unit(measure):
    data = simulate_returns(0, 400).rename(columns={"cast": "n"})
    data["y"] = data["votes"].mask(data.index < 40, (0.522 * data["n"]).round())
    data["y"] /= data["n"] if measure == "shares" else 1
    fit = sm_ei.screen("y ~ 1", data, "n")
    assert not fit.outlier_test()["outlier"].any()
    assert fit.get_pattern_tests().query("flagged").index.tolist() == [("spikes", "y")]
    assert list_codes(fit)[1] == "pattern" and "52.2%" in repr(fit)
    fit.remove_data()
    assert fit.summary().tables[0].cells[1][1] == "1" and "52.2%" in str(fit.summary())


def test_screen_tests_no_pattern_in_rounded_shares():
    data = simulate_returns(0, 400).eval("y = votes / cast").round(2)
    fit = sm_ei.screen("y ~ 1", data, "cast")
    assert fit.get_pattern_tests()["pvalue"].isna().all()
    assert list_codes(fit)[1] == "patterns_not_tested"


def test_notebook_repr_is_shorter_than_the_summary():
    florida = sm_ei.datasets.load_florida_2000()
    screen = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, "n")
    for results in (screen, sm_ei.run_forensics(florida, "bush", "n", "population")):
        assert results._repr_html_().count("<table") == 1 < len(results.summary().tables)
    assert "Palm Beach" in screen._repr_html_()
    screen.remove_data()
    assert "Palm Beach" not in screen._repr_html_() and "Counts flagged" in repr(screen)
