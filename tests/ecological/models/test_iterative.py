"""The iterative model against King's model of each cell."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sm_ei
from sm_ei.ecological.posterior import units
from tests.cases import make_clean_table
from tests.notices import expect_error, expect_warning

TABLE = make_clean_table(40)


def build_model(formula, data=TABLE, **options):
    return sm_ei.ei(formula, data, "n", model="iterative", **options)


@pytest.fixture(scope="module")
def fit():
    return build_model("t + u ~ a + b", abstain="rest").fit(400, 0)


def test_cell_matches_king_fit_against_rest(fit):
    data = TABLE.eval("c = n - a - b").eval("v = n - t - u")
    for group, outcome, formula in (
        ("a", "t", "t ~ a"),
        ("b", "u", "u ~ b"),
        ("rest", "rest", "v ~ c"),
    ):
        king = sm_ei.ei(formula, data, "n", model="king").fit(rng=1)
        cell_params = fit.params.filter(like=f"[{group}, {outcome}]")
        np.testing.assert_allclose(cell_params, king.params, atol=1e-4)
        actual, expected = fit.draws()[group, outcome], king.draws().iloc[:, 0]
        # Each tolerance is four times the Monte Carlo error.
        assert actual.mean() == approx(expected.mean(), abs=0.25 * expected.std())
        assert actual.std() == approx(expected.std(), rel=0.17)


@pytest.mark.slow
def test_2x2_table_matches_king_model():
    king, iterative = sm_ei.ei("t ~ a | z", TABLE, "n", model="king"), build_model("t ~ a | z")
    pd.testing.assert_frame_equal(iterative.fit(100, 3).estimates(), king.fit(100, 3).estimates())


@pytest.mark.parametrize("formula", ["t ~ a + b", "t + u ~ a"])
def test_side_of_two_needs_one_fit(formula):
    fitted = build_model(formula).fit(draws=0)
    level, expected = ("group", "a") if formula == "t ~ a + b" else ("outcome", "t")
    sums = fitted.estimates(counts=True)["estimate"].groupby(level=level).sum()
    assert len(fitted.params) == 15 and sums[expected] == approx(TABLE[expected].sum())


def test_rates_are_not_rescaled_and_summary_reports_sums(fit):
    table = fit.estimates()
    sums = table["estimate"].groupby(level="group").sum()
    assert 0.002 < (sums - 1).abs().max() < 0.2
    assert f"{sums['b']:.1%} for b" in " ".join(fit.summary().as_text().split())
    assert table.eval("bound_lower <= ci_lower < ci_upper <= bound_upper").all()
    np.testing.assert_allclose(table["adjusted"].groupby(level="group").sum(), 1)
    np.testing.assert_allclose(fit.draws(among="voters")["a"].sum(axis=1), 1)


@pytest.mark.slow
def test_estimates_ignore_row_and_column_order(fit):
    reordered = build_model("u + t ~ b + a", TABLE[::-1], abstain="rest").fit(400, 0).estimates()
    np.testing.assert_allclose(reordered.loc[fit.estimates().index], fit.estimates(), atol=1e-5)


@pytest.mark.slow
def test_saved_units_sum_to_totals_under_new_random_streams(fit, monkeypatch):
    saved = pickle.dumps(fit)
    before = fit.unit_estimates(counts=True)
    assert pickle.loads(saved).unit_estimates(counts=True).equals(before)
    make_generator = units.create_generator
    monkeypatch.setattr(
        units, "create_generator", lambda seed, *key: make_generator(seed + 1, *key)
    )
    loaded = pickle.loads(saved)
    by_region = loaded.draws(counts=True, units=TABLE["region"]).T
    summed = by_region.groupby(level=["group", "outcome"], sort=False).sum().T
    np.testing.assert_allclose(summed, fit.draws(counts=True), atol=1e-4)
    changes = (loaded.unit_estimates(counts=True) - before)["estimate"].abs() / before["std_err"]
    assert 0 < changes.mean() < 0.1


def test_likelihood_methods_are_rejected(fit):
    assert np.isnan([fit.llf, fit.aic, fit.log_marginal_likelihood]).all()
    assert fit.param_draws.shape[1] == 45 and fit.ess > 300
    with pytest.raises(ValueError, match="likelihood"):
        sm_ei.bma([fit])
    with pytest.raises(NotImplementedError, match="model='contextual'"):
        fit.predict()
    with expect_error("covariates_differ_by_group"):
        build_model("t ~ a + b | z | 1 | 1")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sm_ei.ConvergenceWarning")
def test_boundary_outcome_warns():
    data = TABLE.assign(w=(np.arange(40) % 3 == 0) * 2, t=TABLE["t"] - 2)
    with expect_warning("outcome_at_boundary") as notices:
        build_model("t + w ~ a", data, measure="counts").fit(draws=0)
    assert notices[0].fields == {"outcomes": ["w"]}


@pytest.mark.slow
def test_cell_without_mode_warns_and_is_not_sampled(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "south_carolina.csv", low_memory=False)
    data["others"] = data.eval("total_vap - white - black")
    model = sm_ei.ei("other_gov ~ others", data, "total_vap", model="iterative", measure="counts")
    with (
        expect_warning("outcome_at_boundary"),
        expect_warning("not_converged", sm_ei.ConvergenceWarning) as notices,
    ):
        assert len(model.fit(rng=0).param_draws.drop_duplicates()) == 1
    assert "(others, other_gov)" in notices[0].message
