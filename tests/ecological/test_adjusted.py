"""Whatever the model, the adjusted posterior is the contextual model's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sm_ei
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from tests.notices import expect_error, expect_warning

SMALL, LARGE = sm_ei.simulate_2x2(60, rng=0), sm_ei.simulate_rxc(40, rng=0)
MODELS = {"king": SMALL, "rosen": LARGE, "contextual": LARGE}


def fit_simulation(name, averaged, model=None):
    simulation = MODELS[name]
    fits = [
        sm_ei.ei(
            simulation.formula + z, simulation.data, "n", model=model or name, kind="vote"
        ).fit(200, 0)
        for z in (["", " | z"] if averaged else [""])
    ]
    return sm_ei.bma(fits, [1, 30], rng=0) if averaged else fits[0]


@pytest.fixture(
    scope="module",
    params=[
        *((name, False) for name in MODELS),
        ("king", True),
        *(pytest.param((name, True), marks=pytest.mark.slow) for name in ("rosen", "contextual")),
    ],
    ids=str,
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def fit(case):
    return fit_simulation(*case)


@pytest.mark.slow
def test_adjusted_is_the_contextual_fit_of_the_same_problem(case, fit):
    contextual = fit_simulation(*case, model="contextual")
    pd.testing.assert_frame_equal(fit.adjusted().draws(), contextual.draws())
    for table, expected in (
        (fit.estimates(units=range(20)), contextual.estimates(units=range(20))),
        (fit.unit_estimates(), contextual.unit_estimates()),
    ):
        np.testing.assert_allclose(table.filter(like="adjusted"), expected.iloc[:, [0, 2, 3]])


def test_adjusted_draws_meet_every_units_margins(fit):
    margins, adjusted = fit.posterior.problem.margins, fit.adjusted()
    draws = adjusted.draws(counts=True, units=pd.Series(range(len(margins))))
    tables = draws.to_numpy().reshape(-1, len(margins), *margins.shape)
    assert tables.min() >= 0
    assert np.abs(tables.sum(axis=3) - margins.groups).max() < 1e-8
    assert np.abs(tables.sum(axis=2) - margins.outcomes).max() < 1e-8
    summed = tables.sum(axis=1).reshape(len(tables), -1)
    np.testing.assert_allclose(summed, adjusted.draws(counts=True), atol=1e-7)
    means = fit.unit_estimates(counts=True)["adjusted"]
    np.testing.assert_allclose(means, tables.mean(axis=0).ravel(), atol=1e-8)


@pytest.mark.slow
def test_adjusted_columns_summarise_the_draws_and_survive_saving(fit):
    for options in ({}, {"units": range(20), "counts": True}):
        table, draws = fit.estimates(**options), fit.adjusted().draws(**options)
        expected = [draws.mean(), draws.quantile(0.025), draws.quantile(0.975)]
        np.testing.assert_allclose(table.filter(like="adjusted").T, expected)
        pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).estimates(**options), table)


def test_sensitivity_spans_the_neighbourhood_model_and_the_truth(case, fit):
    table, margins = fit.sensitivity(), fit.posterior.problem.margins
    neighbourhood = margins.groups.T @ margins.outcome_shares / margins.groups.sum(axis=0)[:, None]
    for column in ("estimate", "ci_lower", "ci_upper"):
        np.testing.assert_allclose(table.loc[0.0, column], neighbourhood.ravel(), atol=1e-4)
    np.testing.assert_allclose(table.loc[1.0, "estimate"], MODELS[case[0]].truth, atol=0.05)
    assert table.index.get_level_values("individual_share").max() > 1
    assert fit.plot_sensitivity().axes[0].lines[0].get_ydata()[0] == approx(
        neighbourhood[0, 0], 1e-3
    )


@pytest.mark.slow
def test_sensitivity_averaged_over_the_prior_is_the_posterior():
    fit = fit_simulation("contextual", False)
    shares = np.quantile(fit.posteriors.get_contextual().shares, (np.arange(40) + 0.5) / 40)
    table = fit.sensitivity(shares=shares).groupby(["group", "outcome"])
    estimates = fit.estimates()
    np.testing.assert_allclose(table["estimate"].mean(), estimates["estimate"], atol=0.002)
    variance = table["estimate"].var(ddof=0) + table["std_err"].agg(lambda sd: np.mean(sd**2))
    np.testing.assert_allclose(np.sqrt(variance), estimates["std_err"], rtol=0.07)


def test_sensitivity_by_strata_matches_all_units():
    simulation = sm_ei.simulate_rxc(1500, rng=0)
    fit = sm_ei.ei(simulation.formula, simulation.data, "n").fit(400, 0)
    stratified, unstratified = (
        fit.sensitivity(shares=[0, 0.5, 1], units=u) for u in (None, range(1500))
    )
    np.testing.assert_allclose(stratified, unstratified, atol=0.006)


@pytest.mark.slow
def test_tipping_point_is_where_the_interval_reaches_the_threshold(fit):
    def compute_gap(draws):
        return draws.iloc[:, 0] - draws.iloc[:, fit.posterior.totals.shape[1]]

    curve = fit.sensitivity(
        compute_gap, shares=[0, np.median(fit.posteriors.get_contextual().shares)]
    )
    threshold = curve["ci_lower"].mean()
    point = fit.tipping_point(compute_gap, threshold)
    at = fit.sensitivity(compute_gap, shares=point[["interval", "estimate"]])
    assert [at["ci_lower"].iloc[0], at["estimate"].iloc[1]] == approx([threshold] * 2, abs=0.004)
    assert point["estimate"] < point["interval"] < point["typical"]
    assert point["prior_probability"] == approx(
        np.mean(fit.posteriors.get_contextual().shares < point["interval"]), abs=0.005
    )
    never = fit.tipping_point(compute_gap, -1)
    assert never[["interval", "estimate"]].isna().all() and never["prior_probability"] == 0


def test_tipping_point_warns_without_a_conclusion():
    fit = fit_simulation("contextual", False)
    rate = fit.estimates()["adjusted"].iloc[0]
    with expect_warning("no_tipping_point"):
        point = fit.tipping_point(lambda draws: draws.iloc[:, 0], rate)
    assert np.isnan(point["interval"]) and point["value"] == approx(rate, abs=0.01)
    ax = fit.plot_sensitivity(lambda draws: draws.iloc[:, 0], rate).axes[0]
    assert len(ax.lines) == 2 and "includes" in ax.lines[1].get_label()


def test_tipping_point_takes_no_shares_argument():
    fit = fit_simulation("contextual", False)
    for method in (fit.tipping_point, fit.plot_sensitivity):
        with pytest.raises(TypeError, match="shares"):
            method(lambda draws: draws.iloc[:, 0], 0.4, shares=[1, 0.9])


def test_polarization_among_voters_works_after_remove_data():
    fit = sm_ei.ei("o1 + o2 ~ g1 + g2", LARGE.data, "n", abstain="rest").fit(200, 0)
    before = fit.polarization("g1", "g2")
    fit.remove_data()
    pd.testing.assert_frame_equal(fit.polarization("g1", "g2"), before)


def test_summary_leads_with_the_estimate(fit):
    header, first = fit.summary().tables[1].cells[:2]
    assert header[2] == "estimate"
    assert first[2] == f"{100 * fit.estimates()['estimate'].iloc[0]:.1f}"


def test_estimates_treat_unit_totals_as_weights_of_large_units():
    equal, large = (sm_ei.ei("t ~ x", SMALL.data, total).fit(200, 0) for total in (1, 1000))
    pd.testing.assert_frame_equal(equal.estimates(), large.estimates(), atol=1e-4)


def test_fit_of_a_named_model_includes_the_contextual_fit(monkeypatch):
    fit = fit_simulation("king", False)
    monkeypatch.delattr(ContextualEstimator, "estimate")
    for results in (fit, pickle.loads(pickle.dumps(fit))):
        assert results.estimates(units=range(5))["adjusted"].notna().all()
        assert results.sensitivity(shares=[0.5])["estimate"].notna().all()


@pytest.mark.parametrize("name", ["predict", "get_prediction", "params"])
def test_adjusted_says_where_a_member_of_the_fit_is(overseas_fit, name):
    adjusted = overseas_fit.adjusted()
    with expect_error("adjusted_lacks_member") as raised:
        getattr(adjusted, name)
    assert f"results.{name}" in str(raised.value) and not hasattr(adjusted, name)


def test_adjusted_raises_attribute_error_for_an_unknown_member(overseas_fit):
    with pytest.raises(AttributeError, match="'predcit'") as raised:
        _ = overseas_fit.adjusted().predcit
    assert not isinstance(raised.value, sm_ei.DataError)
