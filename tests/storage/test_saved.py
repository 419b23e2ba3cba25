import datetime
import decimal
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.notices import expect_error
from tests.storage.make_fixtures import DATA, KINDS, collect_numbers
from tests.tiers import mark_slow_except

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
EDGE_CASE_DIRECTORY = Path(__file__).with_name("edge_case_fixtures")


def test_format_1_king_fit_loads_completely(overseas):
    fit = sm_ei.load(FIXTURE_DIRECTORY / "format_1_king.pkl")
    expected = pd.read_csv(FIXTURE_DIRECTORY / "format_1_king.csv", index_col=[0, 1, 2])
    np.testing.assert_allclose(fit.unit_estimates()[expected.columns], expected, atol=1e-4)
    pd.testing.assert_frame_equal(fit.draws(units=overseas.index), fit.draws(), atol=1e-9)
    np.testing.assert_allclose(fit.predict(overseas).dropna(), fit.predict())
    assert len(fit.model.audit) == 10 and "Converged" in str(fit.summary())


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=20, tz="Europe/Paris"),
        pd.date_range("2020", periods=20, freq="20D", tz="dateutil/Europe/London"),
        pd.date_range("2020", periods=20, tz="UTC"),
        pd.date_range("2020", periods=20, tz=datetime.timezone(datetime.timedelta(hours=-3.5))),
        pd.Index(pd.date_range("2020", periods=20).date),
        pd.Index([pd.Timestamp("2020"), pd.Timedelta(1), *map(decimal.Decimal, range(18))]),
        pd.timedelta_range(0, periods=20),
        pd.interval_range(0, 20),
        pd.period_range("2020", periods=20, freq="M"),
        pd.period_range("2000", periods=20, freq="Y"),
        pd.CategoricalIndex(list("ab") * 10),
        pd.MultiIndex.from_product([list("ab"), range(10)], names=["county", "precinct"]),
    ],
)
def test_save_preserves_every_index_type(index, tmp_path):
    fit = sm_ei.ei("t ~ x", sm_ei.simulate_2x2(20, rng=0).data.set_axis(index), "n").fit(draws=0)
    fit.save(tmp_path / "fit.pkl")
    pd.testing.assert_frame_equal(
        sm_ei.load(tmp_path / "fit.pkl").unit_estimates(), fit.unit_estimates()
    )


FIRST_FORMAT = (
    {"contextual": 4, "unfinished": 7}
    | dict.fromkeys(["iterative", "eipack", "screen", "regions", "transition", "seats"], 6)
    | dict.fromkeys(["forensics", "survey", "loyalty", "contests"], 8)
)
RELEASED_FORMATS = range(1, 9)
FILES = [
    (kind, version)
    for version in RELEASED_FORMATS
    for kind in KINDS
    if version >= FIRST_FORMAT.get(kind, 1)
]


QUICK_FILES = [
    (kind, version)
    for kind, version in FILES
    if kind in ("rxc", "boxcox") or version == FIRST_FORMAT.get(kind, 1)
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "version"), FILES)
def test_released_format_loads_with_the_same_numbers(kind, version):
    expected = json.loads((FIXTURE_DIRECTORY / f"format_{version}.json").read_text())[kind]
    results = sm_ei.load(FIXTURE_DIRECTORY / f"format_{version}_{kind}.pkl")
    actual = collect_numbers(results)
    if hasattr(results, "estimates"):
        # The second half is of two units, whose tables are drawn again and were never stored.
        (actual, actual_units), (expected, expected_units) = (
            np.reshape(x, (2, -1, 9)) for x in (actual, expected)
        )
        assert np.abs(actual_units - expected_units)[:, 0].max() < (
            0.06 if kind == "adjusted" else 0.03
        )
        assert np.abs(actual_units - expected_units)[:, 4].max() < (0.06 if version < 4 else 0.006)
        np.testing.assert_allclose(actual_units[:, 7:], expected_units[:, 7:], atol=1e-9)
    elif kind in ("boxcox", "subsets"):
        # Predictions were never stored, and now stop at the total. An average's could be infinite.
        capped = np.minimum(expected[-10:], np.repeat(DATA["n"].to_numpy()[:2], 5))
        finite, tolerance = np.isfinite(expected[-10:]), 0.005 if kind == "subsets" else 1e-6
        np.testing.assert_allclose(actual[-10:][finite], capped[finite], rtol=tolerance)
        actual, expected = actual[:-10], expected[:-10]
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(
        collect_numbers(pickle.loads(pickle.dumps(results))), collect_numbers(results), 1e-13
    )


@pytest.mark.parametrize("kind", KINDS)
def test_current_format_round_trips_each_kind(kind, tmp_path):
    results = KINDS[kind]()
    results.save(tmp_path / "fit.pkl")
    np.testing.assert_allclose(
        collect_numbers(sm_ei.load(tmp_path / "fit.pkl")), collect_numbers(results), 1e-9
    )


def test_format_6_fit_keeps_its_sensitivity_prior_when_resaved():
    def compute_sensitivity(fit):
        return fit.sensitivity(lambda draws: draws["a", "t"], shares=[0.5, 1])["estimate"]

    saved, released = (
        sm_ei.load(FIXTURE_DIRECTORY / "format_6_adjusted.pkl").results,
        [0.6082, 0.7084],
    )
    for fit in (saved, pickle.loads(pickle.dumps(saved))):
        np.testing.assert_allclose(compute_sensitivity(fit), released, atol=3e-4)
    assert np.abs(compute_sensitivity(saved.model.fit(1, 0)) - released).max() > 1e-3


def test_format_7_screen_with_dropped_rows_loads_completely():
    screen = sm_ei.load(EDGE_CASE_DIRECTORY / "format_7_screen.pkl")
    assert screen.model.audit["code"].to_dict() == {"Baker": "missing_value", "Union": "zero_total"}
    assert screen.screening.empty_units == ["Union"]
    assert screen.outlier_test()["pvalue"].iloc[:2].tolist() == pytest.approx(
        [0.002423, 0.057104], abs=1e-6
    )


@pytest.mark.parametrize("attribute", ["ols", "glm"])
def test_format_7_average_of_ols_or_glm_attributes_predicts(attribute):
    florida = sm_ei.datasets.load_florida_2000()
    models = {
        "ols": sm_ei.boxcox_ols("buchanan ~ lhisp", florida, "n", 0),
        "glm": sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, "n", "none"),
    }
    average = sm_ei.load(EDGE_CASE_DIRECTORY / f"format_7_{attribute}_average.pkl", trusted=True)
    np.testing.assert_allclose(
        average.predict(), getattr(models[attribute].fit(), attribute).predict()
    )


def test_format_2_adjustment_names_its_method():
    adjusted = sm_ei.load(FIXTURE_DIRECTORY / "format_2_adjusted.pkl")
    assert "sm_ei 0.2.0 (shift 0.2," in adjusted.adjustment
    assert "shift 0.08" in " ".join(adjusted.results.summary().notes)
    assert adjusted.results.model.fit(0).adjustment == "the contextual model"


@pytest.mark.parametrize("kind", ["rxc", "average"])
def test_format_1_predictions_agree_within_simulation_error(kind):
    expected = np.array(
        json.loads((FIXTURE_DIRECTORY / "format_1_predictions.json").read_text())[kind]
    )
    fit = pickle.loads(pickle.dumps(sm_ei.load(FIXTURE_DIRECTORY / f"format_1_{kind}.pkl")))
    actual = fit.get_prediction().summary_frame()[:6].to_numpy()
    np.testing.assert_allclose(actual[:, :3], expected[:, :3], rtol=1e-6)
    assert (0.12 * (expected[:, 4] - expected[:, 3]) > np.abs(actual - expected)[:, 3:].T).all()


@pytest.mark.parametrize(
    ("kind", "version"),
    mark_slow_except(
        [file for file in FILES if file[0] in ("rxc", "contextual", "average", "adjusted")],
        ("contextual", 7),
    ),
)
def test_unit_draws_match_stored_totals_under_another_generator(kind, version, monkeypatch):
    path = FIXTURE_DIRECTORY / f"format_{version}_{kind}.pkl"
    before = sm_ei.load(path)
    table, by_unit = before.estimates(), before.unit_estimates()
    monkeypatch.setattr(np.random, "SFC64", np.random.PCG64)
    fit = sm_ei.load(path)
    pd.testing.assert_frame_equal(fit.estimates(), table, check_exact=True)
    margins = fit.posterior.problem.margins
    for results in (fit, fit.adjusted()):
        draws = results.draws(counts=True, units=pd.Series(range(16), DATA.index)).to_numpy()
        tables = draws.reshape(-1, 16, *margins.shape)
        summed = tables.sum(axis=1).reshape(len(tables), -1)
        np.testing.assert_allclose(summed, results.draws(counts=True), atol=1e-5)
        assert np.abs(tables.sum(axis=3) - margins.groups).max() < 1e-6
        assert np.abs(tables.sum(axis=2) - margins.outcomes).max() < 1e-6
    recomputed = fit.unit_estimates()
    assert not recomputed.equals(by_unit)
    assert ((recomputed - by_unit)["estimate"].abs() < 0.25 * by_unit["std_err"]).all()
    assert (recomputed["std_err"] / by_unit["std_err"]).mean() == pytest.approx(1, abs=0.05)


def test_save_stores_coefficient_draws_of_an_average(monkeypatch):
    average = KINDS["subsets"]()
    content, draws = pickle.dumps(average), average.draws()
    monkeypatch.setattr(np.random, "SFC64", np.random.PCG64)
    pd.testing.assert_frame_equal(pickle.loads(content).draws(), draws, check_exact=True)


@pytest.mark.slow
def test_report_lists_the_versions_of_the_fit(overseas_fit, tmp_path, monkeypatch):
    overseas_fit.save(tmp_path / "fit.pkl")
    numpy_version = f"numpy {np.__version__}"
    monkeypatch.setattr(np, "__version__", "9.9.9")
    page = sm_ei.report(sm_ei.load(tmp_path / "fit.pkl"), tmp_path / "r.html").read_text("utf-8")
    assert re.search(rf"Fitted with</th>\s*<td[^>]*>[^<]*{numpy_version}", page)
    assert re.search("written with [^<]*numpy 9.9.9", page)
    old = pickle.loads(pickle.dumps(sm_ei.load(FIXTURE_DIRECTORY / "format_2_boxcox.pkl")))
    page = sm_ei.report(old, tmp_path / "r.html").read_text("utf-8")
    assert re.search(r"Fitted with</th>\s*<td[^>]*>sm_ei 0.2.0, which did not record", page)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [384, 436])
def test_overwriting_preserves_permissions(overseas_fit, tmp_path, mode):
    path = tmp_path / "out.html"
    path.touch()
    path.chmod(mode)
    for write in (overseas_fit.save, lambda path: sm_ei.report(overseas_fit, path)):
        write(path)
        assert path.stat().st_mode & 0o777 == mode and path.stat().st_size


def test_save_keeps_the_versions_of_the_fit(overseas_fit, monkeypatch):
    content, numpy_version = pickle.dumps(overseas_fit), np.__version__
    monkeypatch.setattr(np, "__version__", "9.9.9")
    assert pickle.loads(content).versions["numpy"] == numpy_version


def test_format_1_model_keeps_its_prior():
    fit = sm_ei.load(FIXTURE_DIRECTORY / "format_1_rxc.pkl")
    recomputed = fit.model.fit(draws=0)
    np.testing.assert_allclose(recomputed.params, fit.params, atol=1e-6)
    assert recomputed.log_marginal_likelihood_laplace == pytest.approx(
        fit.log_marginal_likelihood_laplace
    )


def test_save_keeps_the_tested_outcome():
    fit = KINDS["contextual"]().for_outcome("u")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).diagnostics(), fit.diagnostics())


def test_load_rejects_a_truncated_file(overseas_fit, tmp_path):
    path = tmp_path / "fit.pkl"
    path.write_bytes(pickle.dumps(overseas_fit)[:5000])
    with expect_error("corrupt_file", sm_ei.SavedResultError):
        sm_ei.load(path)


def test_load_rejects_a_newer_format(overseas_fit, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sm_ei.storage.objects, "FORMAT_VERSION", 99)
        overseas_fit.save(tmp_path / "fit.pkl")
    with expect_error("newer_format", sm_ei.SavedResultError):
        sm_ei.load(tmp_path / "fit.pkl")


def test_failed_save_keeps_the_existing_file(overseas_fit, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("the disk is full")

    (tmp_path / "fit.pkl").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="full"):
        overseas_fit.save(tmp_path / "fit.pkl")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["subsets", "average"])
def test_pickle_load_works_without_importing_sm_ei(kind):
    path = str(FIXTURE_DIRECTORY / f"format_1_{kind}.pkl")
    code = f"import pickle; pickle.load(open({path!r}, 'rb')).summary()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kind", ["boxcox", "binomial", "boxcox_average", "subsets", "average"])
def test_format_1_terms_are_recovered_from_the_model(kind):
    old, new = (
        sm_ei.load(FIXTURE_DIRECTORY / f"format_{version}_{kind}.pkl") for version in (1, 5)
    )
    old.remove_data()
    assert (
        old.wald_test_terms()
        .table["df_constraint"]
        .equals(new.wald_test_terms().table["df_constraint"])
    )


def test_wald_test_terms_raises_if_terms_were_not_saved():
    with expect_error("terms_not_saved"):
        sm_ei.load(FIXTURE_DIRECTORY / "format_4_bic_average.pkl").wald_test_terms()


@pytest.mark.slow
def test_pickle_without_bytecode_loads_under_another_python():
    """Python 3.11 saved this average's statsmodels fits."""
    saved = sm_ei.load(FIXTURE_DIRECTORY / "format_6_bic_average.pkl", trusted=True)
    actual, expected = (
        fit.get_prediction(DATA[:2]).summary_frame() for fit in (saved, KINDS["bic_average"]())
    )
    np.testing.assert_allclose(actual, expected)
