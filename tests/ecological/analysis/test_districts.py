"""Performance against a direct weighted sum, and the percent needed against simulated truth."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import sm_ei
from sm_ei.ecological.analysis.electorate import Electorate
from sm_ei.ecological.analysis.percent_needed import compute_break_even
from tests.elections import simulate_election
from tests.notices import expect_warning

SIMULATION = simulate_election([[7, 1, 1], [2, 5, 2]], 0, turnout=(0.45, 0.6))
DATA = SIMULATION.data.assign(d=lambda t: t["b"] + t["c"])
ALL_UNITS = np.ones(len(DATA), bool)
QUARTILE_PLAN = pd.Series(pd.qcut(DATA["black"] / DATA["people"], 4, labels=False) + 1, name="seat")


def fit_contest(data=DATA, formula=SIMULATION.formula, **options):
    return sm_ei.ei(formula, data, "people", **{"abstain": "rest"} | options).fit(400, 0)


@pytest.fixture(scope="module")
def fits():
    formulas = {"mayor": SIMULATION.formula, "clerk": "d + a ~ black"}
    models = {
        name: sm_ei.ei(formula, DATA, "people", abstain="rest")
        for name, formula in formulas.items()
    }
    return sm_ei.fit_many(models, rng=0, draws=400)


def make_split_plan(seed, count=4):
    shares = np.random.default_rng(seed).dirichlet(np.full(count, 0.1), len(DATA))
    wide = pd.DataFrame(shares, DATA.index).rename_axis(index="unit", columns="district")
    return wide.stack().rename("share").reset_index()


def assert_weighted_sum(table, plan, data, candidates):
    for district, rows in plan.groupby("district"):
        sums = sum(
            share * data.loc[unit] for unit, share in zip(rows["unit"], rows["share"], strict=True)
        )
        votes, row = sums[candidates], table.loc[district]
        assert row["group_share"] == approx(sums["black"] / sums["people"])
        assert row["preferred_share"] == approx(votes["a"] / votes.sum())
        assert row["margin"] == approx((votes["a"] - votes.drop("a").max()) / votes.sum())
        assert (row["preferred"], row["winner"]) == ("a", votes.idxmax())
        assert row["won"] == (votes.idxmax() == "a")


@pytest.mark.slow
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 7))
def test_performance_matches_weighted_sum(fits, seed, count):
    table = fits.performance(plan := make_split_plan(seed, count), "black")
    assert table.index.names == ["district", "contest"]
    assert list(table)[:5] == ["group_share", "preferred", "preferred_share", "winner", "won"]
    assert_weighted_sum(table.xs("mayor", level="contest"), plan, DATA, ["a", "b", "c"])
    assert_weighted_sum(table.xs("clerk", level="contest"), plan, DATA, ["a", "d"])


def test_performance_stacks_several_plans(fits):
    table = fits.performance({"proposed": QUARTILE_PLAN, "enacted": make_split_plan(0)}, "black")
    assert table.index[:3].tolist() == [
        ("proposed", 1, "mayor"),
        ("proposed", 1, "clerk"),
        ("proposed", 2, "mayor"),
    ]
    single = fits.performance(QUARTILE_PLAN, "black")
    pd.testing.assert_frame_equal(table.xs("proposed"), single)
    pd.testing.assert_frame_equal(fits.performance(QUARTILE_PLAN.to_dict(), "black"), single)
    pd.testing.assert_frame_equal(
        fits["mayor"].performance(QUARTILE_PLAN, "black"), single.xs("mayor", level=1)
    )
    assert single.loc[4, "won"].all() and not single.loc[1, "won"].any()


@pytest.mark.slow
def test_performance_counts_dropped_and_rescaled_units():
    data = DATA.astype(float)
    data.loc[101, ["people", "black"]] = 0
    data.loc[102, "a"] = 2 * data.loc[102, "people"]
    for mismatch in ("drop", "rescale"):
        fit = fit_contest(data, mismatch=mismatch, missing="drop", measure="counts")
        fit.save(file := io.BytesIO())
        for results in (fit, sm_ei.load(io.BytesIO(file.getvalue()))):
            assert_weighted_sum(
                results.performance(make_split_plan(1), "black"),
                make_split_plan(1),
                data,
                ["a", "b", "c"],
            )
    votes = data.loc[101, ["a", "b", "c"]].sum()
    with pytest.warns(sm_ei.DataWarning, match=rf"row 101\b.* {votes:.0f} voters"):
        fit.performance(QUARTILE_PLAN.drop(101), "black")


def test_performance_warns_of_unknown_votes():
    fit = fit_contest(
        DATA.assign(b=DATA["b"].drop(QUARTILE_PLAN.idxmax())),
        subset=QUARTILE_PLAN > 1,
        missing="drop",
    )
    with pytest.warns(sm_ei.DataWarning, match=rf"row {QUARTILE_PLAN.idxmax()}\b"):
        table = fit.performance(QUARTILE_PLAN, "black")
    people = DATA.loc[QUARTILE_PLAN == 4, fit.model.rows.total_name]
    expected = 1 - people[QUARTILE_PLAN.idxmax()] / people.sum()
    assert table["coverage"].to_dict() == approx({2: 1, 3: 1, 4: expected})


def test_performance_handles_shares_and_ties():
    data = DATA.assign(people=DATA.eval("a + d"), black=SIMULATION.ballots[:, 0])
    data.loc[101, ["a", "people", "black"]] = 50, 100, 30
    shares = data.assign(a=data["a"] / data["people"])
    plan = QUARTILE_PLAN.mask(QUARTILE_PLAN.index == 101, 9)
    table = fit_contest(shares, "a ~ black", abstain=None).performance(plan, "black")
    sums = data.groupby(plan).sum()
    np.testing.assert_allclose(table["preferred_share"], sums["a"] / sums["people"])
    assert table.loc[[1, 4], "winner"].tolist() == ["rest", "a"]
    assert pd.isna(table.loc[9, "winner"]) and not table.loc[9, "won"]


def test_performance_takes_coalition_and_candidate(fits):
    data = DATA.assign(x=DATA["black"] // 3, y=DATA["black"] - DATA["black"] // 3)
    table = fit_contest(data, "a + b + c ~ x + y").performance(QUARTILE_PLAN, ["x", "y"])
    pd.testing.assert_frame_equal(
        table.iloc[:, :6], fits["mayor"].performance(QUARTILE_PLAN, "black").iloc[:, :6]
    )
    named = fits.performance(QUARTILE_PLAN, "black", candidate={"mayor": "b"}).loc[1]
    assert named["preferred"].tolist() == ["b", "a"]
    np.testing.assert_allclose(named["probability"], [0, 1], atol=0.002)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda fits: fits.performance(QUARTILE_PLAN, "latino"), "'latino'"),
        (lambda fits: fits.percent_needed(["black", "rest"]), "coalition"),
        (lambda fits: fits.percent_needed("black", candidate="rest"), "candidate.*'rest'"),
        (lambda fits: fits.expected_vote("black", [45]), "45"),
        (lambda fits: fits.estimates(units=QUARTILE_PLAN.to_dict()), "Series"),
        (lambda fits: fit_contest(formula="a ~ black").percent_needed("black"), "contest"),
    ],
)
def test_district_methods_name_invalid_arguments(fits, call, pattern):
    with pytest.raises(ValueError, match=pattern):
        call(fits)


def test_percent_needed_matches_two_candidate_formula(fits):
    rates = fits["clerk"].draws()
    group_lead, rest_lead = (rates[group, "a"] - rates[group, "d"] for group in ("black", "rest"))
    expected = np.quantile(rest_lead / (rest_lead - group_lead), [0.5, 0.025, 0.975])
    row = fits.percent_needed("black", units=ALL_UNITS).loc["clerk"]
    np.testing.assert_allclose(row.iloc[:3].astype(float), expected, atol=0.002)
    assert fits.percent_needed("black").loc["clerk", "estimate"] == approx(row["estimate"])
    votes = fits["clerk"].estimates(among="voters")["estimate"]
    assert [row["cohesion"], row["crossover"]] == approx([votes["black", "a"], votes["rest", "a"]])
    assert [row["turnout"], row["turnout_others"]] == approx(
        fits["clerk"].turnout()["estimate"].tolist()
    )
    shares = [row["estimate"], row["group_share"]]
    expected_votes = fits.expected_vote("black", shares, units=ALL_UNITS).loc["clerk"]
    assert expected_votes["wins"].iloc[0] == approx(0.5, abs=0.01)
    assert expected_votes["estimate"].tolist() == approx(
        [0.5, DATA["a"].sum() / DATA.eval("a + d").sum()], abs=0.003
    )


@pytest.mark.slow
def test_percent_needed_recovers_truth():
    for seed in range(10):
        simulation = simulate_election(
            [[7, 1, 1], [2, 5, 2]], seed, turnout=(0.45, 0.6), context=0.02 * seed
        )
        row, truth = (
            fit_contest(simulation.data).percent_needed("black", units=ALL_UNITS),
            simulation.break_even,
        )
        assert row["ci_lower"] < truth < row["ci_upper"] < row["ci_lower"] + 0.15
        assert row["estimate"] == approx(truth, abs=0.02)


def test_percent_needed_is_zero_or_infinite_without_break_even(fits):
    fit = fit_contest(
        simulate_election([[9, 1], [3, 1]], 0, turnout=(0.5, 0.5)).data, "a + b ~ black"
    )
    assert fit.percent_needed("black")[["estimate", "ci_upper", "none_needed"]].tolist() == [
        0,
        0,
        approx(1, abs=0.01),
    ]
    losing = fit.percent_needed("black", candidate="b")
    assert losing[["estimate", "ci_lower", "never_wins"]].tolist() == [
        np.inf,
        np.inf,
        approx(1, abs=0.01),
    ]
    plurality, majority = (fits["mayor"].percent_needed("black", majority=m) for m in (False, True))
    assert majority["estimate"] > plurality["estimate"] + 0.05


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
def test_break_even_matches_grid_search(seed, seats, majority):
    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, 2001)
    people, votes = np.array([3.0, 5.0]), rng.random((2, 5, 20))
    voters = rng.uniform(1, 2, (2, 20))
    actual = compute_break_even(
        Electorate(people, voters, votes, list("abcde"), [0], 0, seats), majority
    )
    weights = np.column_stack([grid, 1 - grid]) / people
    cast = np.tensordot(weights, votes, 1)
    wins = (cast[:, 1:] > cast[:, :1]).sum(axis=1) < seats
    wins &= (cast[:, 0] > weights @ voters / 2) | (not majority)
    np.testing.assert_allclose(
        actual, np.where(wins.any(axis=0), grid[wins.argmax(axis=0)], np.inf), atol=6e-4
    )


def test_performance_names_no_winner_where_unnamed_candidates_lead():
    voters = DATA.assign(people=DATA.eval("a + b + c"), black=DATA.eval("black / people"))
    results = fit_contest(voters, "a + c ~ black", abstain=None, kind="vote")
    votes = voters.groupby(QUARTILE_PLAN)[["a", "b", "c"]].sum()
    with expect_warning("winner_unnamed"):
        table = results.performance(QUARTILE_PLAN, "black")
    expected = votes.idxmax(axis=1)
    assert 0 < len(table) < 4 and table["winner"].to_dict() == expected[expected != "b"].to_dict()


def test_percent_needed_interval_allows_for_an_unnamed_rival():
    voters = DATA.assign(people=DATA.eval("a + b + c"), black=DATA.eval("black / people"))
    expected, needed = (
        fit_contest(voters, formula, abstain=None, kind="vote").percent_needed("black")
        for formula in ("a + b + c ~ black", "a + c ~ black")
    )
    assert needed["estimate"] < expected["ci_lower"]
    assert needed["ci_upper"] == approx(expected["ci_upper"], abs=0.02)
