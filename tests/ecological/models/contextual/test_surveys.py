"""``survey=`` against importance sampling with the exact likelihood, and against simulated truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import sm_ei
from tests.notices import expect_error, expect_warning

GROUPS, OUTCOMES = ["g1", "g2", "g3"], ["o1", "o2", "o3"]
FORMULA = "o1 + o2 + o3 ~ g1 + g2 + g3"


def simulate_cells(unit_count=60, seed=0):
    """Return counts by (unit, group, outcome). Part of the association is contextual."""
    rng = np.random.default_rng(seed)
    x = rng.dirichlet([4, 3, 2], unit_count)
    logits = np.log([[0.5, 0.2, 0.3], [0.2, 0.5, 0.3], [0.25, 0.15, 0.6]])
    context = x[:, :1] * [1.2, 0, 0] + rng.normal(0, 0.2, (unit_count, 3))
    return rng.multinomial(rng.multinomial(900, x), special.softmax(logits + context[:, None], 2))


def build_table(cells):
    table = pd.DataFrame(np.c_[cells.sum(axis=2), cells.sum(axis=1)], columns=GROUPS + OUTCOMES)
    return table.assign(n=900, z=np.sin(table.index), region=table.index % 3)


def build_poll(cells, size=3000):
    return pd.DataFrame(cells.sum(axis=0) * size / cells.sum(), GROUPS, OUTCOMES)


def get_rates(counts):
    return (counts / np.sum(counts, axis=1, keepdims=True)).ravel()


CELLS = simulate_cells()
DATA, POLL, TRUTH = build_table(CELLS), build_poll(CELLS), get_rates(CELLS.sum(axis=0))


def fit_with_survey(survey, formula=FORMULA, data=DATA, draws=400, **options):
    return sm_ei.ei(formula, data, "n", survey=survey, **options).fit(draws, 0)


def compute_widths(table):
    return (table["ci_upper"] - table["ci_lower"]).to_numpy()


@pytest.fixture(scope="module")
def alone():
    return fit_with_survey(None)


@pytest.fixture(scope="module")
def fit():
    return fit_with_survey(sm_ei.Survey(POLL, 1, 0.05))


@pytest.mark.parametrize("size", [150, 1200])
def test_posterior_matches_importance_sampling(size):
    counts = build_poll(CELLS, size).to_numpy().round()
    counts = np.array([counts[0], counts[1:].sum(axis=0)]) @ [[1, 0], [0, 1], [0, 1]]
    poll = pd.DataFrame(counts, ["g1", "rest"], ["o1", "rest"])
    table = fit_with_survey(
        sm_ei.Survey(poll, 1, 0.1, measure="counts"), "o1 ~ g1", draws=2000
    ).estimates()

    prior = fit_with_survey(None, "o1 ~ g1", draws=20_000, model="contextual").draws().to_numpy()
    biased = prior * np.exp(np.random.default_rng(0).normal(0, 0.1, prior.shape))
    biased = biased.reshape(-1, 2, 2) / biased.reshape(-1, 2, 2).sum(axis=2, keepdims=True)
    weights = special.softmax((counts * np.log(biased)).sum(axis=(1, 2)))
    mean = weights @ prior
    sd = np.sqrt(weights @ (prior - mean) ** 2)
    assert (np.abs(table["estimate"] - mean) < 0.25 * sd).all()
    np.testing.assert_allclose(table["std_err"], sd, rtol=0.15)


def test_poll_moves_estimates_to_truth_and_narrows_intervals(alone, fit):
    before, after = alone.estimates(), fit.estimates()
    assert np.abs(after["estimate"] - TRUTH).max() < 0.3 * np.abs(before["estimate"] - TRUTH).max()
    assert (compute_widths(after) < 0.6 * compute_widths(before)).all()
    assert after["ci_lower"].le(TRUTH).all() and after["ci_upper"].ge(TRUTH).all()


def test_uninformative_poll_changes_nothing(alone):
    table = fit_with_survey(sm_ei.Survey(POLL, design_effect=1e7)).estimates()
    np.testing.assert_allclose(table, alone.estimates(), atol=0.015)


def test_two_halves_equal_one_poll():
    whole = fit_with_survey(sm_ei.Survey(POLL, bias=0), draws=1000).estimates()
    halves = fit_with_survey([sm_ei.Survey(POLL / 2, bias=0)] * 2, draws=1000)
    np.testing.assert_allclose(halves.estimates(), whole, atol=0.01)
    assert halves.get_survey_check().index.names == ["survey_index", "group", "outcome"]


def test_order_of_rows_and_oversampling_do_not_matter(fit):
    reordered = fit_with_survey(sm_ei.Survey(POLL.iloc[::-1, ::-1], 1, 0.05)).estimates()
    np.testing.assert_allclose(reordered["estimate"], fit.estimates()["estimate"], atol=0.004)
    oversampled = fit_with_survey(sm_ei.Survey(POLL.mul([1, 1, 8], axis=0), 1, 0.05)).estimates()
    np.testing.assert_allclose(oversampled["estimate"], TRUTH, atol=0.025)


@pytest.mark.parametrize("columns", [["voters"], ["voters", "o3"]])
def test_voter_file_determines_turnout(columns):
    counts = build_poll(CELLS, CELLS.sum()).eval("voters = o1 + o2")[columns]
    turnout = fit_with_survey(sm_ei.Survey(counts, 0.01, 0), abstain="o3").turnout()
    np.testing.assert_allclose(turnout["estimate"], 1 - TRUTH[2::3], atol=0.004)
    assert compute_widths(turnout).max() < 0.03


def test_wrong_poll_does_not_discount_voter_file():
    counts = build_poll(CELLS, CELLS.sum()).eval("voters = o1 + o2")[["voters"]]
    surveys = [sm_ei.Survey(counts, 0.01, 0.02), sm_ei.Survey(POLL[["o1", "o2"]] * [8, 1])]
    with expect_warning("survey_conflict"):
        both = fit_with_survey(surveys, abstain="o3").turnout()
    alone = fit_with_survey(surveys[0], abstain="o3").turnout()
    assert (compute_widths(both) < 1.3 * compute_widths(alone)).all()


def test_exit_poll_of_some_groups_informs_their_votes():
    survey = sm_ei.Survey(POLL.loc[["g1", "g3"], ["o1", "o2"]], 1, 0.03)
    table = fit_with_survey(survey, abstain="o3").estimates(among="voters")
    np.testing.assert_allclose(table["estimate"], get_rates(CELLS.sum(axis=0)[:, :2]), atol=0.03)


def test_poll_of_some_units_sharpens_those_most():
    units = list(range(20))
    survey = sm_ei.Survey(build_poll(CELLS[units], 18_000), 1, 0, units)
    results = fit_with_survey(survey)
    inside, outside = results.estimates(units=units), results.estimates(units=range(20, 60))
    np.testing.assert_allclose(inside["estimate"], get_rates(CELLS[units].sum(axis=0)), atol=0.01)
    assert compute_widths(inside).mean() < 0.8 * compute_widths(outside).mean()


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.sampled_from([{}, {"abstain": "o3"}, {"regions": "region"}, {"zeros": [("g3", "o2")]}]),
    st.sampled_from(["", " | z"]),
    st.booleans(),
)
def test_every_draw_meets_every_margin(seed, options, covariates, is_partial):
    cells = simulate_cells(24, seed)
    if "zeros" in options:
        cells[:, 2] = cells[:, 2] @ [[1, 0, 0], [1, 0, 0], [0, 0, 1]]
    units = list(range(12 if is_partial else 24))
    survey = sm_ei.Survey(build_poll(cells[units]), units=units)
    results = fit_with_survey(survey, FORMULA + covariates, build_table(cells), **options)
    tables = (
        results.draws(counts=True, units=pd.Series(range(24))).to_numpy().reshape(-1, *cells.shape)
    )
    assert tables.min() >= 0 and ("zeros" not in options or not tables[..., 2, 1].any())
    for axis in (2, 3):
        assert np.abs(tables.sum(axis=axis) - cells.sum(axis=axis - 1)).max() < 1e-7
    np.testing.assert_allclose(
        tables.sum(axis=1).reshape(-1, 9), results.draws(counts=True), atol=1e-6
    )
    np.testing.assert_allclose(
        results.estimates()["estimate"], get_rates(cells.sum(axis=0)), atol=0.1
    )


@pytest.mark.slow
def test_strata_and_units_agree():
    cells = simulate_cells(3000)
    results = fit_with_survey(sm_ei.Survey(build_poll(cells), 1, 0.03), data=build_table(cells))
    table = results.estimates(counts=True)
    by_unit = results.unit_estimates(counts=True)["estimate"].groupby(["group", "outcome"]).sum()
    np.testing.assert_allclose(by_unit, table["estimate"], rtol=0.003)
    np.testing.assert_allclose(
        results.estimates()["estimate"], get_rates(cells.sum(axis=0)), atol=0.02
    )


def test_point_estimate_uses_poll(fit):
    point = fit.model.fit(0, 0).estimates()["estimate"]
    np.testing.assert_allclose(point, fit.estimates()["estimate"], atol=0.005)


def test_check_has_returns_alone(alone, fit):
    check = fit.get_survey_check()
    np.testing.assert_allclose(check["survey"], TRUTH)
    columns = ["estimate", "ci_lower", "ci_upper"]
    np.testing.assert_allclose(check[columns], alone.estimates()[columns], atol=0.005)
    assert not check["conflict"].any() and fit.survey_note in fit.summary().notices
    with expect_error("needs_survey"):
        alone.get_survey_check()


def test_wrong_poll_gets_conflict_notice(tmp_path):
    with expect_warning("survey_conflict"):
        results = fit_with_survey(sm_ei.Survey(POLL.set_axis(["g2", "g1", "g3"]).mul([1, 4, 1])))
    assert results.get_survey_check()["conflict"].any()
    assert "survey_conflict" in [notice.code for notice in results.summary().notices]
    page = sm_ei.report(results, tmp_path / "r.html").read_text("utf-8")
    assert ">Conflict<" in page and "design_effect=2 and bias=0.15" in page


def test_saved_fit_keeps_survey(fit):
    restored = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(restored.estimates(units=range(9)), fit.estimates(units=range(9)))
    pd.testing.assert_frame_equal(restored.model.fit(400, 0).estimates(), fit.estimates())
    restored.remove_data()
    pd.testing.assert_frame_equal(restored.get_survey_check(), fit.get_survey_check())


@pytest.mark.slow
def test_fit_many_and_bma_take_survey(alone, fit):
    survey = sm_ei.Survey(POLL, 1, 0.05)
    models = {z: sm_ei.ei(f"{FORMULA} | {z}", DATA, "n", survey=survey) for z in "1z"}
    fits = sm_ei.fit_many(models, rng=0, draws=400)
    pd.testing.assert_frame_equal(fits.get_survey_check().loc["z"], fits["z"].get_survey_check())
    average = sm_ei.bma(fits)
    np.testing.assert_allclose(
        average.estimates()["estimate"], fit.estimates()["estimate"], atol=0.01
    )
    assert average.survey_note in average.summary().notices
    with expect_error("different_data"):
        sm_ei.bma({"alone": alone, "survey": fit})


@pytest.mark.parametrize(
    ("counts", "code"),
    [
        (POLL.rename({"g1": "white"}), "survey_labels"),
        (POLL.assign(All=POLL.sum(axis=1)), "survey_labels"),
        (POLL.T, "survey_labels"),
        (POLL.rename({"g1": "g2"}), "survey_labels"),
        (POLL.rename(columns={"o3": "voters"}), "survey_labels"),
        (POLL - 200, "survey_values"),
        (POLL.where(POLL > 200), "survey_values"),
        (POLL.reset_index(), "survey_values"),
        (POLL.iloc[:1, :1], "survey_values"),
        (POLL[["o1", "o2"]].mul([1, 0, 1], axis=0), "survey_empty_group"),
        (POLL * 800, "survey_too_large"),
        (POLL.div(POLL.sum(axis=1), axis=0), "survey_percentages"),
        ((100 * POLL.div(POLL.sum(axis=1), axis=0)).round(), "survey_percentages"),
        ((100 * POLL / POLL.sum()).round(), "survey_percentages"),
        (POLL / 30, "survey_percentages"),
        (pd.DataFrame({"voters": [71, 68, 42]}, GROUPS), "survey_percentages"),
    ],
)
def test_invalid_table_is_refused(counts, code):
    with expect_error(code):
        sm_ei.ei(FORMULA, DATA, "n", abstain="o3", survey=sm_ei.Survey(counts))


def test_unusable_survey_is_refused():
    with pytest.raises(ValueError, match="survey="):
        sm_ei.ei(FORMULA, DATA, "n", model="rosen", survey=sm_ei.Survey(POLL))
    with expect_error("survey_impossible"):
        sm_ei.ei(FORMULA, DATA, "n", zeros=[("g3", "o2")], survey=sm_ei.Survey(POLL))
    with expect_error("too_many_surveys"):
        sm_ei.ei(FORMULA, DATA, "n", survey=[sm_ei.Survey(POLL / 5, units=[k]) for k in range(60)])
