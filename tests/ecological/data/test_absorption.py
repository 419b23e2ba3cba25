"""Covariates that take over the groups' association are reported."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import sm_ei
from sm_ei.ecological.data.absorption import ABSORPTION
from tests.notices import expect_warning

NOTE = "The covariates take over"
DATA = sm_ei.simulate_2x2(200, (0.85, 0.3), rng=0).data
NOISE = np.random.default_rng(0).normal(size=(2, 200))
DATA["earlier"], DATA["long_ago"] = DATA["t"].to_numpy() + [[0.02], [0.08]] * NOISE


def get_summary_text(results):
    return " ".join(str(results.summary()).split())


@pytest.mark.slow
def test_absorption_appears_in_warning_summary_and_report(tmp_path):
    with expect_warning(ABSORPTION):
        model = sm_ei.ei("t ~ x | earlier", DATA, "n", model="contextual")
    baseline = sm_ei.ei("t ~ x", DATA, "n", model="contextual").fit(400, 0)
    fit = model.fit(400, 0)
    average = sm_ei.bma({"baseline": baseline, "earlier": fit})
    assert NOTE in get_summary_text(fit) and NOTE not in get_summary_text(baseline)
    assert "so of 'earlier', which has 100% of the weight" in get_summary_text(average)
    for results in (fit, average):
        page = sm_ei.report(results, tmp_path / "report.html", methods=[]).read_text()
        assert page.index(NOTE) < page.index("Estimates</h2")


def get_gap(results, groups=("x", "rest"), outcome="t"):
    return results.polarization(*groups).loc[outcome, ["gap", "ci_lower", "ci_upper"]].astype(float)


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "contextual"])
def test_default_interval_spans_the_fits_with_and_without_a_mediator(model):
    def fit(formula, **options):
        return sm_ei.ei(formula, DATA, "n", kind="vote", model=model, **options).fit(400, 0)

    baseline, conditional = fit("t ~ x"), fit("t ~ x | long_ago", confounders=True)
    with warnings.catch_warnings(action="ignore", category=sm_ei.DataWarning):
        default = fit("t ~ x | long_ago")
    assert get_gap(conditional)["ci_upper"] < get_gap(baseline)["gap"]
    for results in (conditional, sm_ei.bma([baseline, conditional])):
        assert "confounders" in [note.code for note in results.description.notes]
    for results in (default, sm_ei.bma([baseline, default])):
        _, lower, upper = get_gap(results)
        assert lower < get_gap(conditional)["gap"] and upper > get_gap(baseline)["gap"]


@pytest.mark.slow
def test_mixed_unit_draws_add_up_to_the_totals_and_to_the_point_estimate():
    with expect_warning(ABSORPTION):
        model = sm_ei.ei("t ~ x | earlier", DATA, "n")
    results = model.fit(400, 0)
    halves = [results.draws(counts=True, units=mask) for mask in (DATA.x < 0.5, DATA.x >= 0.5)]
    np.testing.assert_allclose(sum(halves), results.draws(counts=True), rtol=1e-6)
    point = model.fit(0).estimates()["estimate"]
    np.testing.assert_allclose(point, results.estimates()["estimate"], atol=0.02)


@pytest.mark.slow
def test_south_carolina_gap_survives_an_earlier_vote(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "south_carolina.csv")
    data["earlier"] = data["D_whittenburg"] / data["total_sos"].clip(lower=1)
    formula = "D_smith + R_mcmaster ~ black + white | earlier"
    model = sm_ei.ei(formula, data, "total_vap", abstain="rest", mismatch="rescale")
    _, lower, upper = get_gap(model.fit(rng=0), ("black", "white"), "D_smith")
    assert lower < 0.17 and upper > 0.68


def test_absorption_matches_goodman_slopes():
    absorption = sm_ei.ei("t ~ x | long_ago", DATA, "n").problem.absorption
    marginal, conditional = (
        smf.wls(f"t ~ x{z}", DATA, weights=DATA["n"]).fit() for z in ("", " + long_ago")
    )
    assert absorption.slope_reduction == pytest.approx(
        1 - conditional.params["x"] / marginal.params["x"]
    )
    assert absorption.explained == pytest.approx(1 - conditional.ssr / marginal.ssr)


@pytest.mark.parametrize("covariates", ["z", "x", "x + z | 1", "I(1e9 * z)"])
def test_absorption_ignores_other_covariates(covariates):
    assert sm_ei.ei(f"t ~ x | {covariates}", DATA, "n").problem.absorption is None


def test_absorption_flags_last_election_but_not_income_in_real_counties(
    external_data_directory,
):
    data = pd.read_csv(external_data_directory / "working" / "us_counties.csv")
    data = data[data["state"].isin(["Georgia", "Alabama", "Mississippi"])]
    with expect_warning(ABSORPTION) as notices:
        sm_ei.ei("dem20 ~ black | I(clinton16 / n16)", data, "n20")
    assert notices[0].fields["slope_reduction"] >= 0.95
    assert sm_ei.ei("dem20 ~ black | linc + rural", data, "n20").problem.absorption is None
