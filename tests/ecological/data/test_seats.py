"""At-large contests, against simulated ballots and a linear program."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize

import sm_ei
from sm_ei.ecological.posterior.calibration import calibrate_draws
from tests.elections import simulate_election
from tests.intervals import compute_width_over_bounds
from tests.notices import expect_error

FULL_BALLOTS = simulate_election([[6, 3, 1, 1], [1, 1, 4, 3]], 0, seats=2)
UNANIMOUS = simulate_election([[90, 40, 1, 1], [1, 1, 20, 20]], 1, seats=2, units=30)
BULLET = simulate_election([[30, 1, 1, 1, 1], [1, 3, 4, 3, 2]], 2, seats=3, bullet=(0.7, 0.15))
TURNOUT = simulate_election(
    [[40, 3, 1, 1], [1, 1, 3, 3]], 3, seats=2, bullet=(0.4, 0.1), turnout=(0.45, 0.6)
)
SIMULATIONS = {
    "full ballots": FULL_BALLOTS,
    "unanimous": UNANIMOUS,
    "bullet": BULLET,
    "turnout": TURNOUT,
}


def build_model(simulation, data=None, **options):
    has_abstain = simulation is TURNOUT
    options = {
        "seats": 3 if simulation is BULLET else 2,
        "abstain": "absent" if has_abstain else None,
    } | options
    data = simulation.data if data is None else data
    return sm_ei.ei(
        f"absent + {simulation.formula}" if has_abstain else simulation.formula,
        data,
        "people",
        **options,
    )


@pytest.fixture(scope="module")
def fits():
    return {name: build_model(simulation).fit(400, 0) for name, simulation in SIMULATIONS.items()}


def select_candidates(table, simulation):
    return table[table.index.isin(simulation.candidates, "outcome")]


@pytest.mark.slow
@pytest.mark.parametrize("name", SIMULATIONS)
def test_seats_fit_recovers_ballot_shares(fits, name):
    simulation, fit = SIMULATIONS[name], fits[name]
    table = select_candidates(
        fit.estimates(among="voters" if simulation is TURNOUT else None), simulation
    )
    truth = pd.Series(simulation.rates.ravel(), table.index)
    assert (table["estimate"] - truth).abs().mean() < 0.04
    assert truth.between(table["ci_lower"], table["ci_upper"]).all()
    assert compute_width_over_bounds(table) < 0.38
    assert truth.between(table["bound_lower"], table["bound_upper"]).all()
    counts = select_candidates(fit.estimates(counts=True), simulation)["estimate"]
    np.testing.assert_allclose(counts.groupby("outcome").sum(), simulation.votes.sum(axis=(0, 1)))
    shares = (
        select_candidates(fit.estimates(among="named"), simulation)["estimate"]
        .groupby("group")
        .sum()
    )
    np.testing.assert_allclose(shares, 2 if simulation in (FULL_BALLOTS, UNANIMOUS) else 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", SIMULATIONS)
@pytest.mark.parametrize("kind", ["contextual", "rosen"])
def test_seats_draws_are_feasible_ballots(name, kind):
    simulation = SIMULATIONS[name]
    fit = build_model(simulation, model=kind).fit(100, 0)
    draws = fit.draws(counts=True, units=simulation.data.index.to_series()).T
    votes = select_candidates(draws, simulation).to_numpy().reshape(*simulation.votes.shape, -1)
    ballots = simulation.people[..., None] + 0.0
    if simulation is TURNOUT:
        ballots = ballots - draws.xs("absent", level="outcome").to_numpy().reshape(
            *simulation.people.shape, -1
        )
    assert votes.min() >= 0 and (votes.max(axis=2) <= ballots + 1e-6).all()
    assert (votes.sum(axis=2) <= fit.posterior.totals.spec.seats * ballots + 1e-6).all()
    assert np.abs(votes.sum(axis=1) - simulation.votes.sum(axis=1)[..., None]).max() < 1e-6


@pytest.mark.slow
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 3), st.sampled_from([0, 0.3]))
def test_seat_bounds_match_linear_program(seed, seats, bullet):
    appeal = np.random.default_rng(seed).lognormal(0, 1.5, (2, 4))
    simulation = simulate_election(appeal, seed, 8, seats, (0.9, 0.8), (bullet, bullet))
    fit = sm_ei.ei(
        "absent + " + simulation.formula,
        simulation.data,
        "people",
        seats=seats,
        abstain="absent",
        measure="counts",
    ).fit(0)
    actual = select_candidates(fit.unit_estimates(counts=True), simulation).xs(
        "black", level="group"
    )
    for unit, row in simulation.data[:3].iterrows():
        # The unknowns are the first group's ballots and its votes for each candidate.
        votes, cast = row[simulation.candidates].to_numpy(), row["people"] - row["absent"]
        constraints = np.vstack([np.column_stack([-np.ones(4), np.eye(4)]), [-seats, 1, 1, 1, 1]])
        limits = np.concatenate([np.zeros(5), cast - votes, [seats * cast - votes.sum()]])
        ranges = [(max(cast - row["white"], 0), min(row["black"], cast)), *((0, v) for v in votes)]
        for index, name in enumerate(simulation.candidates):
            ends = [
                sign
                * optimize.linprog(
                    sign * np.eye(5)[index + 1],
                    np.vstack([constraints, -constraints]),
                    limits,
                    bounds=ranges,
                ).fun
                for sign in (1, -1)
            ]
            assert actual.loc[(unit, name), ["bound_lower", "bound_upper"]].tolist() == approx(
                ends, abs=1e-6
            )


@pytest.mark.slow
def test_seats_top_choices_and_polarization_match_draws(fits):
    fit, draws = fits["full ballots"], fits["full ballots"].draws()
    top = fit.top_choices()
    for group in ("black", "rest"):
        np.testing.assert_allclose(
            top.loc[group], (draws[group].rank(axis=1, ascending=False) <= 2).mean()
        )
    assert top.round().to_numpy().tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    table = fit.polarization("black", "rest")
    np.testing.assert_allclose(table["top_b"], top.loc["rest"])
    np.testing.assert_allclose(table["gap"], (draws["black"] - draws["rest"]).mean())
    assert table.loc["a", ["choice_a", "choice_b"]].tolist() == ["a", "c"]
    assert table.loc["d", "verdict"] == "higher among rest; a top choice of rest"


@pytest.mark.slow
def test_performance_elects_as_many_as_there_are_seats(fits):
    data = TURNOUT.data
    plan = (data["black"] / data["people"] > 0.2).map({True: "east", False: "west"})
    table, sums = fits["turnout"].performance(plan, "black"), data.groupby(plan).sum()
    np.testing.assert_allclose(table["preferred_share"], sums.eval("a / (people - absent)"))
    for district, votes in sums[TURNOUT.candidates].iterrows():
        assert table.loc[district, "winner"] == ", ".join(votes.nlargest(2).index)
    assert table["won"].tolist() == [True, False]


@pytest.mark.slow
def test_seats_predictions_and_plots_use_ballot_shares(fits):
    fit, observed = fits["bullet"], BULLET.data["a"] / BULLET.data["people"]
    assert (fit.predict()["a"] - observed).abs().mean() < 0.04
    limits = fit.get_prediction().summary_frame(0.3).xs("a", level="outcome")
    inside = observed.between(limits["obs_ci_lower"], limits["obs_ci_upper"])
    assert 0.65 < inside.mean() < 0.9
    assert "shares of ballots" in str(fit.summary())
    curve = fit.plot_density(outcome="a").axes[0].lines[0]
    assert curve.get_xdata()[curve.get_ydata().argmax()] == approx(BULLET.rates[0, 0], abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bullet", "turnout"])
def test_seats_comparison_uses_ballot_shares(fits, name):
    simulation = SIMULATIONS[name]
    table = fits[name].compare_methods(draws=0).xs("estimate", axis=1, level="statistic")
    table = table.loc[simulation.candidates]
    for group, truth in zip(["black", "rest"], simulation.rates, strict=True):
        assert (table[group].sub(truth, axis=0).abs().mean() < 0.06).all()
    np.testing.assert_allclose(
        table["all", "actual"], simulation.votes.sum(axis=(0, 1)) / simulation.ballots.sum()
    )


@pytest.mark.slow
@pytest.mark.parametrize("counts", [False, True])
def test_seats_classical_estimates_match_single_candidate_fits(fits, counts):
    for method in (sm_ei.goodman, sm_ei.homogeneous_units):
        actual = method(BULLET.formula, BULLET.data, "people", counts=counts, seats=3)
        single = method("a ~ black", BULLET.data, "people", counts=counts)
        np.testing.assert_allclose(
            *(variant.xs("a", level=1).iloc[:, :4] for variant in (actual, single))
        )
    bounds, expected = (
        sm_ei.bounds(BULLET.formula, BULLET.data, "people", counts, seats=3),
        fits["bullet"].estimates(counts=counts),
    )
    np.testing.assert_allclose(bounds, expected[list(bounds)])
    wide = fits["bullet"].table(counts).iloc[:-1, :-1]
    np.testing.assert_allclose(wide.to_numpy().ravel(), expected["estimate"], rtol=0.05, atol=0.005)


@pytest.mark.slow
def test_seats_results_survive_saving(fits):
    fits["turnout"].save(file := io.BytesIO())
    copy = sm_ei.load(io.BytesIO(file.getvalue()))
    for query in (lambda fit: fit.estimates(units=[101, 102]), lambda fit: fit.top_choices()):
        pd.testing.assert_frame_equal(query(copy), query(fits["turnout"]))


@pytest.mark.filterwarnings("ignore:The units. tables miss")  # slow to converge at the limit
@pytest.mark.slow
def test_seats_redrawn_units_match_saved_totals():
    posterior = build_model(BULLET, BULLET.data[:12]).fit(1, 0).posterior
    draws, saved = posterior.unit_draws, posterior.totals
    other = replace(draws, sampler=replace(draws.sampler, seed=1))
    before, after = (
        np.abs(variant.totals().counts - saved.counts).max(axis=(0, 1, 2))
        for variant in (other, calibrate_draws(other, saved))
    )
    assert np.median(before) > 10 and np.median(after) < 0.01 and after.max() < 2


def test_seats_accepts_shares_and_percentages():
    expected = build_model(BULLET).fit(0).estimates()
    for unit_sum in (1, 100):
        shares = {
            name: BULLET.data[name] / BULLET.data["people"] * unit_sum for name in BULLET.candidates
        }
        actual = build_model(
            BULLET, BULLET.data.assign(**shares), measure={"a": "percent"} if unit_sum > 1 else None
        )
        pd.testing.assert_frame_equal(actual.fit(0).estimates(), expected, atol=1e-6)


def test_seats_is_suggested_when_votes_exceed_total():
    with pytest.raises(sm_ei.DataError, match="seats=3") as error:
        build_model(BULLET, seats=1)
    assert '"rescale"' not in str(error.value)
    with pytest.warns(sm_ei.DataWarning, match="seats=2"):
        build_model(FULL_BALLOTS, seats=1, mismatch="rescale")


def test_seats_applies_mismatch_to_excess_votes():
    data = BULLET.data.copy()
    data.loc[104, BULLET.candidates] = [data.loc[104, "people"] + 50, 5, 5, 5, 5]
    with pytest.raises(sm_ei.DataError, match=r"row 104 .*seats="):
        build_model(BULLET, data)
    assert build_model(BULLET, data, mismatch="drop").audit["action"].to_dict() == {104: "dropped"}
    rescaled = build_model(BULLET, data, mismatch="rescale")
    assert rescaled.audit["action"].to_dict() == {104: "rescaled"}
    np.testing.assert_allclose(rescaled.fit(100, 0).draws(units=[104]).xs("a", axis=1, level=1), 1)


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda: build_model(BULLET, seats=2), "marks_exceed_ballots"),
        (lambda: build_model(BULLET, abstain="rest"), "invalid_abstain"),
        (lambda: build_model(FULL_BALLOTS, seats=4), "too_few_candidates"),
        (
            lambda: build_model(
                FULL_BALLOTS, FULL_BALLOTS.data.assign(people=2 * FULL_BALLOTS.data["people"])
            ),
            "total_counts_marks",
        ),
    ],
)
def test_seats_rejects_invalid_input(build, code):
    with expect_error(code):
        build()


def test_fractional_seats_is_rejected():
    with pytest.raises(ValueError, match=r"seats .*1\.5"):
        build_model(BULLET, seats=1.5)


def test_seats_prediction_intervals_cover_small_units():
    simulation = simulate_election([[8, 2, 1, 1, 1], [1, 3, 4, 3, 2]], 0, seats=3, size=100)
    fit = build_model(simulation, seats=3, measure="counts").fit(200, 0)
    limits = fit.get_prediction().summary_frame(0.3)
    observed = (simulation.votes.sum(axis=1) / simulation.people.sum(axis=1, keepdims=True)).ravel()
    inside = (limits["obs_ci_lower"] <= observed) & (observed <= limits["obs_ci_upper"])
    assert 0.65 < inside.mean() < 0.85 and fit.resid.std().mean() > 0.75
