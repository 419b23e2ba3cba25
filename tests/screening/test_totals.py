import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.reporting.readers import read
from tests.screening.simulation import (
    NUMERIC_COLUMNS,
    fit_screen,
    list_flagged,
    simulate_election,
    simulate_partial_counts,
)


@pytest.mark.slow
def test_expected_total_exposes_partial_counts(tmp_path):
    data, errors = simulate_partial_counts(1)
    default, fit = fit_screen(data), fit_screen(data, expected_total="earlier")
    assert not list_flagged(default) and "expected_total=" in " ".join(default.summary().notes)
    assert (
        set(np.argsort(-np.abs(errors))[:3])
        <= set(list_flagged(fit))
        <= set(np.flatnonzero(errors))
    )
    table = fit.outlier_test().sort_index()
    assert table["total_unusual"][errors != 0].all() and table["total_unusual"].mean() < 0.08
    np.testing.assert_allclose(table["total_predicted"], data["earlier"], rtol=0.01)
    fit.save(tmp_path / "fit.pkl")
    loaded = sm_ei.load(tmp_path / "fit.pkl")
    for results in (loaded, loaded.model.fit()):
        pd.testing.assert_frame_equal(results.outlier_test(), fit.outlier_test())
    notes = " ".join(loaded.summary().notes)
    assert "Its total is " in notes and "An unusual total does not confirm a flag" in notes
    assert "check the covariates and any earlier election's figures" in notes


def test_summary_distinguishes_low_high_and_zero_totals(tmp_path):
    data = simulate_election(2, 200, size=11)
    data["earlier"] = data["n"] * np.random.default_rng(0).lognormal(0, 0.02, 200)
    data.loc[:2, ["n", "y"]] = data.loc[:2, ["n", "y"]].mul([0.1, 3, 0], axis=0).round()
    fit = fit_screen(data, expected_total="earlier")
    share, below, above = (
        next(note for note in fit.summary().notes if start in note)
        for start in ("Of the totals", "totals furthest below", "totals furthest above")
    )
    assert "chance" not in share and "within its limits may still be unfinished" in share
    assert ": Row 0, " in below and "unfinished" in below
    assert ": Row 1, " in above and "unfinished" not in above
    assert "they report no votes at all: Row 2." in " ".join(fit.summary().notes)
    page = read(sm_ei.report(fit, tmp_path / "r.html", labels={2: "Lee"})).text
    assert "they report no votes at all: Lee." in page.split("\nEstimates\n")[0]


@pytest.mark.slow
def test_expected_total_is_aligned_scale_free_and_audited():
    data = simulate_partial_counts(2)[0][:150]
    data.loc[[3, 4], "earlier"] = np.nan, 0
    fit = fit_screen(data, expected_total="earlier", missing="drop")
    audit = fit.model.audit
    assert audit["code"].to_dict() == {3: "missing_value", 4: "zero_expected_total"}
    assert audit["reason"].str.contains("earlier").all()
    other = fit_screen(data, expected_total=data["earlier"].sort_values() / 1e4, missing="drop")
    pd.testing.assert_frame_equal(other.outlier_test(), fit.outlier_test())
    with pytest.raises(sm_ei.DataError, match=r"'earlier'.*\b3\b"):
        fit_screen(data, expected_total="earlier", missing="raise")


@pytest.mark.slow
def test_expected_total_equal_to_total_changes_nothing():
    data = simulate_election(2, 80)
    fit = fit_screen(data, expected_total="n")
    pd.testing.assert_frame_equal(
        fit.outlier_test()[NUMERIC_COLUMNS], fit_screen(data).outlier_test()[NUMERIC_COLUMNS]
    )
    assert "Every total is about as expected. A total within" in " ".join(fit.summary().notes)
