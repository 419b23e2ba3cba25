"""Rows are grouped into contests by election, stage, office and county."""

import datetime

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.notices import expect_error, expect_warning
from tests.returns.tables import CLEAN, UNITS, VOTES, assert_votes, read, stack, to_long

PARTIES = {"Ana Peña": "DEM", "B. O'Neil": "REP", "=Cy": "DEM", "Dee": "REP"}
FIELD = to_long(
    VOTES.assign(Dee=VOTES["=Cy"] // 2), party=lambda rows: rows["candidate"].map(PARTIES)
)
YEAR = stack(FIELD.assign(date="2020-07-11"), FIELD.assign(date="2020-11-03"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    ["2020-07-11", pd.Timestamp("2020-07-11"), datetime.date(2020, 7, 11), "Mayor 2020-07-11"],
)
def test_primary_is_named_by_date_or_contest(key):
    info = read(
        YEAR.astype({"date": "datetime64[s]"}), primary={key: True, "Mayor 2020-11-03": False}
    ).info
    assert info["stage"].to_dict() == {
        "Mayor 2020-07-11 (DEM)": "primary",
        "Mayor 2020-07-11 (REP)": "primary",
        "Mayor 2020-11-03": "general",
    }
    assert info["date"].tolist() == ["2020-07-11"] * 2 + ["2020-11-03"]


def test_spellings_of_a_date_or_party_do_not_split_a_contest():
    is_north = CLEAN["precinct"] < 110
    returns = CLEAN.assign(
        date=np.where(is_north, "2020-11-03 20:15", "11/3/2020"),
        party=np.where(is_north, "DEM", "Democratic"),
    )
    (model,) = read(returns, primary=True).values()
    assert_votes(model)


def test_unit_absent_from_one_election_warns():
    returns = stack(CLEAN.assign(year=2020), CLEAN.assign(year=2016).query("precinct > 102"))
    with expect_warning("units_not_in_election"):
        read(returns)


def test_primary_mapping_is_checked():
    with expect_error("primary_ambiguous"):
        read(YEAR)
    with expect_error("unknown_label"):
        read(YEAR, primary={"2020-07-12": True})
    with pytest.raises(ValueError, match="True or False"):
        read(YEAR, primary={"2020-07-11": "no"})
    with expect_warning("primary_not_named"):
        read(YEAR, primary={"2020-07-11": True})


@pytest.mark.slow
def test_stage_column_settles_primaries_except_in_open_states():
    returns = stack(FIELD.assign(stage="PRI"), FIELD.assign(stage="GEN"))
    assert list(read(returns)) == ["Mayor PRI (DEM)", "Mayor PRI (REP)", "Mayor GEN"]
    with expect_error("primary_ambiguous"):
        read(returns.assign(state_po="WA"))


@pytest.mark.slow
def test_county_office_is_a_contest_for_each_county():
    north, south = VOTES[:12], VOTES[12:].set_axis(["Di Fox", "Ed Roe", "Flo Tan"], axis=1)
    contests = read(stack(to_long(north, "Sheriff"), to_long(south, "Sheriff", county="Bay")))
    assert list(contests) == ["Sheriff (Lake)", "Sheriff (Bay)"]
    assert_votes(contests["Sheriff (Lake)"], north.reindex(north.index))


def test_counties_that_spell_names_differently_get_a_question():
    south = VOTES[12:].set_axis(["Peña, Ana", "O'Neil, B.", "Cy Young"], axis=1)
    with expect_error("similar_candidates"):
        read(stack(to_long(VOTES[:12]), to_long(south, county="Bay")))


@pytest.mark.slow
def test_same_candidates_in_same_precincts_are_two_contests():
    assert len(read(stack(CLEAN, to_long(VOTES - 1, "Mayor, unexpired term")))) == 2


@pytest.mark.slow
def test_parties_as_candidates_of_every_office_raise_no_question():
    returns = stack(*(to_long(VOTES + k, f"Office {k}") for k in range(3))).drop(columns="party")
    assert len(read(returns)) == 3


def test_candidates_groups_are_joined():
    table = pd.DataFrame({"candidate": ["ANA PEÑA", "Nobody"], "group": ["black", "white"]})
    with expect_warning("unknown_candidates"):
        contests = read(CLEAN, candidates=table)
    assert contests.info.loc["Mayor", "candidate_groups"] == ("black",)
    assert contests.candidates.loc[("Mayor", "Ana Peña")].tolist() == [
        "DEM",
        "black",
        VOTES["Ana Peña"].sum(),
    ]


@pytest.mark.slow
def test_report_sums_the_smallest_labels_of_a_long_ledger(tmp_path):
    write_ins = to_long(VOTES[["=Cy"]][:1] * 0 + 1, party=None, writein=True)
    returns = stack(CLEAN, *(write_ins.assign(candidate=f"Name {k}") for k in range(40)))
    fit = read(returns)["Mayor"].fit(0)
    assert "13 other labels" in sm_ei.report(fit, tmp_path / "r.html", methods=[]).read_text(
        "utf-8"
    )


def test_report_tallies_each_stage_apart_and_prints_the_ledger(tmp_path):
    dates = ["2018-07-11", "2020-07-11", "2018-11-03", "2020-11-03"]
    returns = stack(*(CLEAN.assign(date=date, party="DEM") for date in dates))
    fits = sm_ei.fit_many(read(returns, primary=dict.fromkeys(dates[:2], True)), draws=100, rng=0)
    fits.save(tmp_path / "fits")
    plan = pd.Series(1, UNITS["precinct"])
    page = sm_ei.report(
        sm_ei.load(tmp_path / "fits"), tmp_path / "r.html", methods=[], plan=plan
    ).read_text("utf-8")
    for stage in ("Primary", "General"):
        assert (
            f"{stage} elections: the preferred candidates of" in page
            and f"{stage} elections: the wins in each district" in page
        )
    assert page.count("both contests") >= 2 and page.count("ledger of the returns") == 1
