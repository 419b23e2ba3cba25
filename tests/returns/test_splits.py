"""A precinct that votes in two districts of an office has its people divided between them."""

import numpy as np
import pytest

import sm_ei
from tests.notices import expect_error, expect_warning
from tests.returns.tables import CAST, CLEAN, UNITS, VOTES, WIDE, read, stack, to_long


def build_districts(office="House"):
    """Return two districts that have a third and two thirds of the voters of one precinct."""
    north, south = VOTES[:12].astype(float), VOTES[11:].add_suffix(" Jr").astype(float)
    north.iloc[-1] /= 3
    south.iloc[0] *= 2 / 3
    return stack(to_long(north, office, district=4), to_long(south, office, district=5))


@pytest.mark.parametrize("has_other_office", [True, False])
@pytest.mark.parametrize("are_shares", [True, False])
def test_split_precinct_keeps_its_turnout_and_composition(has_other_office, are_shares):
    returns = stack(CLEAN, build_districts()) if has_other_office else build_districts()
    units = UNITS.assign(black=UNITS["black"] / UNITS["people"]) if are_shares else UNITS
    with expect_warning("split_precincts_divided"):
        models = read(returns, units)
    for name, rows, position, share in (
        ("House 4", slice(12), -1, 1 / 3),
        ("House 5", slice(11, None), 0, 2 / 3),
    ):
        margins = models[name].problem.margins
        expected = WIDE[["people", "black"]][rows].to_numpy(float, copy=True)
        expected[position] *= share
        np.testing.assert_allclose(margins.total, expected[:, 0])
        np.testing.assert_allclose(margins.groups[:, 0], expected[:, 1])
        turnout = 1 - margins.outcomes[:, -1] / margins.total
        np.testing.assert_allclose(turnout, (CAST / WIDE["people"])[rows])


@pytest.mark.filterwarnings("ignore::sm_ei.DataWarning")
def test_district_with_two_seats_gets_only_its_part_of_the_ballots():
    """Each voter marks 1.5 candidates. A quarter as many again vote early, in one pool for the county."""
    districts = build_districts()
    voters = districts.groupby(["district", "precinct"])["votes"].transform("sum")
    districts["votes"] = (districts["votes"] + voters * 2 / 3) / 2
    returns = stack(CLEAN, districts)
    keys = ["county", "office", "district", "candidate", "party"]
    early = returns.groupby(keys, dropna=False, as_index=False)["votes"].sum()
    returns = stack(returns, early.assign(precinct="Early Voting", votes=early["votes"] / 4))
    models = read(returns, UNITS.assign(people=2 * UNITS["people"]), seats={"House": 2})
    table = models.tables["House 4"][:12]
    expected = 1.25 * (CAST[:11].sum() + CAST.iloc[11] / 3)
    assert (table["people"] - table["No ballot"]).sum() == pytest.approx(expected, rel=1e-3)


def test_at_large_seat_takes_no_people_from_districts():
    wards = [
        to_long(VOTES[:12], "Council", district=1),
        to_long(VOTES[12:].add_suffix(" Jr"), "Council", district=2),
    ]
    models = read(stack(to_long(VOTES.add_suffix(" Sr"), "Council"), *wards))
    assert models["Council"].problem.margins.total.tolist() == WIDE["people"].tolist()
    assert models["Council 1"].problem.margins.total.tolist() == WIDE["people"][:12].tolist()


def test_percentages_are_rejected_when_crosswalk_merges_units():
    crosswalk = UNITS[["precinct"]].assign(vtd=UNITS["precinct"])
    crosswalk = stack(crosswalk, crosswalk[:1].assign(vtd=0))
    units = stack(UNITS, UNITS[:1].assign(precinct=0)).rename(columns={"precinct": "vtd"})
    returns = to_long(100 * VOTES.div(CAST, axis=0))
    with expect_error("votes_not_counts"):
        sm_ei.contests(returns, units, "black", "people", "vtd", crosswalk=crosswalk)
