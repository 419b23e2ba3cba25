"""Crosswalks between the returns' precincts and the units, and plans from blocks."""

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.notices import expect_error, expect_warning
from tests.returns.tables import CLEAN, UNITS, VOTES, WIDE, get_outcomes, read

VTDS = UNITS.assign(vtd="V" + UNITS["precinct"].astype(str))
CROSSWALK = VTDS[["precinct", "vtd"]]
VTDS = VTDS.drop(columns="precinct")
# Precinct 101 covers V101 and part of V102.
OVERLAP = pd.concat(
    [CROSSWALK, pd.DataFrame({"precinct": [101], "vtd": "V102"})], ignore_index=True
)


@pytest.mark.parametrize("scale", ["counts", "shares"])
def test_crosswalk_without_shares_sums_common_areas(scale):
    units = VTDS.assign(black=VTDS["black"] / (VTDS["people"] if scale == "shares" else 1))
    contests = read(CLEAN, units, on="vtd", crosswalk=OVERLAP)
    model = contests["Mayor"]
    assert model.nobs == 23 and contests.areas["V102"] == "V101 + V102"
    assert get_outcomes(model).loc["V101 + V102", list(VOTES)].tolist() == pytest.approx(
        VOTES[:2].sum().tolist()
    )
    assert model.problem.margins.groups[0, 0] == pytest.approx(WIDE["black"][:2].sum())


def test_crosswalk_shares_divide_votes_and_list_the_remainder():
    shares = np.r_[0.8, np.ones(23), 0.1]
    with expect_warning("precincts_not_in_units"):
        contests = read(CLEAN, VTDS, on="vtd", crosswalk=OVERLAP.assign(share=shares))
    expected = [0.8 * VOTES.iloc[0], VOTES.iloc[1] + 0.1 * VOTES.iloc[0]]
    np.testing.assert_allclose(get_outcomes(contests["Mayor"])[list(VOTES)][:2], expected)
    assert contests.ledger["excluded"].sum() == pytest.approx(0.1 * VOTES.iloc[0].sum())


def test_invalid_crosswalk_raises():
    with expect_error("crosswalk_shares_exceed_one"):
        read(CLEAN, VTDS, on="vtd", crosswalk=OVERLAP.assign(share=1))
    with expect_error("crosswalk_columns"):
        read(CLEAN, VTDS, on="vtd", crosswalk=CROSSWALK.rename(columns={"precinct": "pct"}))


def test_build_plan_divides_units_by_people():
    blocks = pd.DataFrame(
        {
            "county": "Lake",
            "vtd": list("AAABBC"),
            "ward": [1, 1, 2, 1, 2, None],
            "adults": [5, 10, 5, 0, 0, 0],
        }
    )
    plan = sm_ei.build_plan(blocks, unit=["county", "vtd"], district="ward", weight="adults")
    assert plan[["unit", "district", "share"]].to_numpy().tolist() == [
        [("Lake", "A"), 1, 0.75],
        [("Lake", "A"), 2, 0.25],
        [("Lake", "B"), 1, 0.5],
        [("Lake", "B"), 2, 0.5],
    ]
    with expect_error("unassigned_blocks"):
        sm_ei.build_plan(blocks.assign(adults=1), unit="vtd", district="ward", weight="adults")


@pytest.mark.slow
def test_plan_from_blocks_gives_district_votes():
    blocks = pd.concat([UNITS.assign(ward="East", adults=1), UNITS.assign(ward="West", adults=3)])
    plan = sm_ei.build_plan(blocks, unit="precinct", district="ward", weight="adults")
    counts = read(CLEAN)["Mayor"].fit(100, 0).estimates(counts=True, units=plan)["estimate"]
    assert counts["West"].xs("=Cy", level="outcome").sum() == pytest.approx(
        0.75 * VOTES["=Cy"].sum()
    )
