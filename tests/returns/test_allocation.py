"""Votes that belong to no precinct are allocated, and told apart from totals and failed joins."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from tests.notices import expect_error, expect_warning
from tests.returns.tables import (
    CLEAN,
    SUMS,
    UNITS,
    VOTES,
    WIDE,
    assert_votes,
    get_outcomes,
    read,
    stack,
)

POOL = SUMS.assign(precinct="Zentrale", votes=[90, 700, 310])
POOLED = POOL.set_index("candidate")["votes"]
TABLE = pd.DataFrame(
    {"area": list("nnnsssx"), "red": [30, 10, 20, 5, 0, 7, 72], "blue": [0, 0, 8, 1, 3, 0, 12]},
    list("ABpCDqr"),
)


def test_pool_follows_each_candidates_votes(tmp_path):
    with expect_warning("votes_allocated"):
        contests = read(stack(CLEAN, POOL))
    assert_votes(contests["Mayor"], VOTES * (1 + POOLED / VOTES.sum()))
    assert contests.ledger.loc["Mayor", "allocated"].to_dict() == pytest.approx(POOLED.to_dict())
    share = 1100 / (1100 + VOTES.sum().sum())
    fit = contests["Mayor"].fit(100, 0)
    (note,) = (note for note in fit.description.notes if note.code == "votes_allocated")
    assert (
        note.fields["share"]
        == pytest.approx(share)
        == contests.info.loc["Mayor", "allocated_share"]
    )
    page = sm_ei.report(fit, tmp_path / "r.html", methods=[]).read_text("utf-8")
    for text in (page, str(fit.summary())):
        assert f"{share:.1%} of the votes" in " ".join(text.split()) and " certain" not in text


def test_allocate_false_leaves_pool_out():
    with expect_warning("pools_excluded"):
        contests = read(stack(CLEAN, POOL), allocate=False)
    assert_votes(contests["Mayor"])
    assert contests.ledger.loc["Mayor", "excluded"].to_dict() == POOLED.to_dict()


@pytest.mark.slow
def test_unit_without_people_is_a_pool():
    units = stack(UNITS, pd.DataFrame({"precinct": ["Zentrale"], "black": 0, "people": 0}))
    with expect_warning("votes_allocated"):
        contests = read(stack(CLEAN, POOL), units)
    assert contests.ledger["excluded"].sum() == 0


@pytest.mark.slow
def test_pool_is_not_moved_to_units_of_another_county():
    other = stack(CLEAN.assign(votes=CLEAN["votes"] // 3), POOL.assign(precinct="Absentee")).assign(
        county="Bay"
    )
    with expect_warning("precincts_not_in_units"):
        contests = read(stack(CLEAN, other), UNITS.assign(county="Lake"), missing="drop")
    np.testing.assert_allclose(get_outcomes(contests["Mayor"])[list(VOTES)], VOTES)


@pytest.mark.slow
def test_precincts_that_units_lack_are_not_pools():
    with expect_error("failed_join"):
        read(CLEAN, UNITS[:20])
    smallest = VOTES.sum(axis=1).idxmin()
    with expect_warning("precincts_not_in_units"):
        contests = read(CLEAN, UNITS[UNITS["precinct"] != smallest])
    assert_votes(contests["Mayor"], VOTES.drop(smallest))


def test_failed_join_is_settled_by_alias_or_role():
    returns = CLEAN.assign(precinct=CLEAN["precinct"].replace({101: "Hall", 102: "Mill"}))
    with expect_error("failed_join"):
        read(returns)
    assert_votes(read(returns, aliases={"Hall": 101, "Mill": 102})["Mayor"])
    with expect_warning("votes_allocated"):
        assert read(returns, roles={"Hall": "pool", "Mill": "pool"}).ledger["excluded"].sum() == 0


@pytest.mark.slow
def test_subtotals_of_adjacent_precincts_are_not_pools():
    towns = [CLEAN[CLEAN["precinct"].isin(WIDE.index[k : k + 12])] for k in (0, 12)]
    keys = ["county", "office", "candidate", "party"]
    sums = [town.groupby(keys, as_index=False)["votes"].sum() for town in towns]
    returns = stack(
        towns[0], sums[0].assign(precinct="Oak"), towns[1], sums[1].assign(precinct="Elm")
    )
    assert_votes(read(returns)["Mayor"])


@pytest.mark.slow
def test_totals_of_scattered_precincts_or_pools_are_not_pools():
    keys = ["county", "office", "candidate", "party"]
    districts = CLEAN.assign(precinct=np.where(CLEAN["precinct"] % 3, "Oak", "Elm"))
    subtotals = districts.groupby([*keys, "precinct"], as_index=False)["votes"].sum()
    for totals in (subtotals, SUMS.assign(precinct="Countywide")):
        assert_votes(read(stack(CLEAN, totals).sample(frac=1, random_state=0))["Mayor"])
    pools = (POOL.assign(precinct=name) for name in ("Early", "Mail"))
    returns = stack(CLEAN, *pools, POOL.assign(votes=2 * POOL["votes"])).sample(
        frac=1, random_state=0
    )
    with expect_warning("votes_allocated"):
        assert read(returns).ledger["allocated"].sum() == pytest.approx(2 * POOLED.sum())


def test_rescaled_votes_are_excluded_and_reported(tmp_path):
    units = UNITS.assign(
        people=UNITS["people"].mask(UNITS.index == 0, 150),
        black=UNITS["black"].mask(UNITS.index == 0, 50),
    )
    with expect_warning("votes_rescaled"):
        contests = read(CLEAN, units, mismatch="rescale")
    removed = VOTES.iloc[0].sum() - 150
    assert contests.ledger["excluded"].sum() == pytest.approx(removed)
    page = sm_ei.report(contests["Mayor"].fit(100, 0), tmp_path / "r.html", methods=[]).read_text(
        "utf-8"
    )
    assert f"removed {removed / VOTES.sum().sum():.1%} of the votes" in " ".join(page.split())


@pytest.mark.parametrize("excess", [15, 200])
def test_inexact_total_is_a_question(excess):
    returns = stack(CLEAN, SUMS.assign(precinct="Summe", votes=SUMS["votes"] + excess))
    with expect_error("precinct_ambiguous"):
        read(returns)
    assert_votes(read(returns, roles={"Summe": "total"})["Mayor"])


def test_allocate_votes_works_level_by_level():
    by_area = sm_ei.allocate_votes(TABLE, ["red", "blue"], pooled=["p", "q"], by="area")
    # Blue has no votes in area n, so its pooled votes follow red's.
    assert by_area[["red", "blue"]].to_numpy().tolist() == [
        [45, 6],
        [15, 2],
        [12, 1],
        [0, 3],
        [72, 12],
    ]
    result = sm_ei.allocate_votes(by_area, ["red", "blue"], pooled=by_area["area"] == "x")
    pd.testing.assert_frame_equal(result[["red", "blue"]], 2 * by_area[["red", "blue"]][:4])
    with expect_error("no_recipients"):
        sm_ei.allocate_votes(TABLE, ["red", "blue"], pooled=["p", "r"], by="area")


def test_model_of_allocated_table_reports_share():
    table = pd.concat([WIDE, pd.DataFrame({"a": [500], "b": 100, "people": 0}, ["Postal"])])
    allocated = sm_ei.allocate_votes(table, ["a", "b"], pooled=["Postal"])
    model = sm_ei.ei("a + b ~ black", allocated, "people", abstain="rest")
    assert model.problem.spec.allocated_share == pytest.approx(600 / table[["a", "b"]].sum().sum())


@pytest.mark.slow
@given(st.integers(0, 10**6))
def test_allocate_votes_matches_loop_over_pools(seed):
    rng = np.random.default_rng(seed)
    columns = {"area": np.arange(20) % 3, "pool": (np.arange(20) > 5) & (rng.random(20) < 0.3)}
    table = pd.DataFrame(columns | {name: rng.integers(1, 99, 20) for name in "ab"})
    expected = table[~table["pool"]].astype({"a": float, "b": float})
    for row in table[table["pool"]].itertuples():
        peers = table.loc[~table["pool"] & (table["area"] == row.area), ["a", "b"]]
        expected.loc[peers.index, ["a", "b"]] += peers / peers.sum() * [row.a, row.b]
    actual = sm_ei.allocate_votes(pl.DataFrame(table.to_dict("list")), ["a", "b"], "pool", "area")
    pd.testing.assert_frame_equal(actual, expected)


def test_allocated_share_widens_calibrated_intervals_as_a_wider_prior_does():
    data = sm_ei.simulate_2x2(200, rng=0).data
    data["votes"], data["group"] = (np.rint(data[name] * data["n"]) for name in "tx")
    data["county"] = "Lake"
    # Halving the votes and pooling the other half gives back the same table.
    pooled = pd.concat([data.assign(votes=data["votes"] / 2), data[:1]], ignore_index=True)
    pooled.loc[200, ["votes", "group", "n"]] = data["votes"].sum() / 2, 0, 0
    allocated = sm_ei.allocate_votes(pooled, ["votes"], pooled=pooled.index == 200, by="county")

    def get_errors(table, scale):
        default = sm_ei.ContextualPrior()
        scales = {
            name: scale * getattr(default, name) for name in ("share_scale", "confounding_scale")
        }
        model = sm_ei.ei("votes ~ group", table, "n", prior=sm_ei.ContextualPrior(**scales))
        return model.fit(rng=0).estimates()["std_err"]

    np.testing.assert_allclose(get_errors(allocated, 1), get_errors(data, 2**0.5), rtol=0.02)
    assert (get_errors(allocated, 1) > 1.1 * get_errors(data, 1)).all()
