"""Long returns, in the forms that election offices publish, give the models of the clean wide table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sm_ei
from tests.elections import simulate_election
from tests.notices import expect_error, expect_warning
from tests.returns.tables import (
    BY_MODE,
    CAST,
    CLEAN,
    EARLY,
    LATE,
    LINES,
    NAMES,
    SUMS,
    UNITS,
    VOTES,
    WIDE,
    assert_votes,
    get_outcomes,
    make_rows,
    read,
    stack,
    to_long,
)


@pytest.mark.slow
def test_contests_fit_matches_wide_table():
    actual = sm_ei.fit_many(read(CLEAN), draws=0)["Mayor"].estimates()
    expected = sm_ei.ei("a + b + c ~ black", WIDE, "people", abstain="rest").fit(0).estimates()
    pd.testing.assert_frame_equal(actual, expected.rename(NAMES), check_like=True, atol=1e-6)


EQUIVALENT_LAYOUTS = {
    "modes as rows": (BY_MODE, "a vote mode"),
    "a total beside modes": (stack(BY_MODE, CLEAN.assign(mode="TOTAL")), "counted in a total"),
    "an empty total beside modes": (
        stack(BY_MODE, CLEAN.assign(mode="Total", votes=0)),
        "a vote mode",
    ),
    "modes in some precincts": (
        stack(
            BY_MODE.query("precinct < 110"), CLEAN.query("precinct >= 110").assign(mode="Total")
        ).rename(columns={"mode": "vote_type"}),
        "a vote mode",
    ),
    "modes as columns": (CLEAN.assign(early_voting=EARLY, election_day=LATE), "not added"),
    "only modes as columns": (
        CLEAN.drop(columns="votes").assign(
            advanced_votes=EARLY, election_day_votes=LATE, mail=np.nan
        ),
        "summed",
    ),
    "party lines": (LINES, "party lines"),
    "a total beside party lines": (stack(LINES, CLEAN.assign(party="Total")), "counted in a total"),
    "undervotes and overvotes": (
        stack(
            CLEAN,
            make_rows("UnderVotes", 9),
            make_rows("Over Votes:", 1),
            make_rows("Blank/Void", 2),
        ),
        "no vote",
    ),
    "totals as candidates": (
        stack(CLEAN, make_rows("Total Votes Cast", CAST), make_rows("Registered Voters", 5000)),
        "not a candidate",
    ),
    "a total by another name": (
        stack(CLEAN, make_rows("Gesamt", CAST + 4), make_rows("Blanks", 4)),
        "not a candidate",
    ),
    "totals as offices": (
        stack(
            CLEAN,
            make_rows(None, CAST + 5, office="Ballots Cast"),
            make_rows(None, 5000, office="Registered Voters"),
            to_long(VOTES, "Straight Party"),
        ),
        "not a contest",
    ),
    "a county's total": (stack(CLEAN, SUMS.assign(precinct="County Totals")), "total of precincts"),
    "a total with no name": (stack(CLEAN, SUMS), "total of precincts"),
    "a candidate with no votes": (
        stack(CLEAN, make_rows("Dee", 0), make_rows("Write-ins", 0)),
        None,
    ),
    "an office reported by district": (CLEAN.assign(district=CLEAN["precinct"] % 2 + 1), "joined"),
    "the word precinct": (
        CLEAN.assign(precinct=CLEAN["precinct"].map("Precinct #{}".format)),
        "matched",
    ),
    "padded precincts": (CLEAN.assign(precinct=CLEAN["precinct"].map("{:05d} ".format)), None),
    "spellings of a name": (
        CLEAN.assign(candidate=CLEAN["candidate"].mask(CLEAN.index < 3, "ANA  PEN\u0303A")),
        None,
    ),
    "capital headers": (CLEAN.rename(columns=str.title), None),
    "categories": (
        CLEAN.astype({"candidate": "category", "precinct": "category", "votes": "Int32"}),
        None,
    ),
    "polars": (pl.DataFrame(CLEAN.to_dict("list")), None),
    "the fewest columns": (CLEAN[["precinct", "office", "candidate", "votes"]], None),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", EQUIVALENT_LAYOUTS)
def test_contests_reads_each_layout(form):
    returns, action = EQUIVALENT_LAYOUTS[form]
    models = read(returns)
    assert list(models) == ["Mayor"] and not len(models.unmatched)
    assert_votes(models["Mayor"])
    assert not action or models.audit["action"].str.contains(action).any()


@pytest.mark.slow
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_contests_ignores_split_and_order(seed):
    rng = np.random.default_rng(seed)
    parts = rng.multinomial(CLEAN["votes"], rng.dirichlet([0.3] * 4)).T
    kinds = [(mode, line) for mode in ("mail", "polls") for line in ("", "2")]
    pieces = (
        CLEAN.assign(votes=votes, mode=mode, party=CLEAN["party"] + line)
        for votes, (mode, line) in zip(parts, kinds, strict=True)
    )
    returns = stack(*pieces).query("votes > 0").sample(frac=1, random_state=seed)
    assert_votes(read(returns, UNITS.sample(frac=1, random_state=seed))["Mayor"])


@pytest.mark.slow
def test_write_ins_form_one_outcome():
    expected = VOTES.assign(**{"Write-ins": 5})
    assert_votes(
        read(stack(CLEAN, make_rows("WriteinVotes", 3), make_rows("Scattering", 2)))["Mayor"],
        expected,
    )
    parts = (
        make_rows("Write-In Totals", 5),
        make_rows("Write-In: Dee", 3),
        make_rows("Not Assigned", 2),
    )
    assert_votes(read(stack(CLEAN, *parts))["Mayor"], expected)


@pytest.mark.slow
def test_contests_splits_districts_and_skips_uncontested():
    north, south = VOTES[:12], VOTES[11:22].add_suffix(" Jr")
    returns = stack(
        CLEAN,
        to_long(north.reindex(VOTES.index, fill_value=0), "House", district=4),
        to_long(south, "House", district=5),
        to_long(VOTES[22:].add_suffix(" III"), "House", district=6),
        make_rows("Dee", CAST, office="Clerk"),
        make_rows("Write-in", 3, office="Clerk"),
    )
    with expect_warning("split_precincts") as notices:
        models, selected = read(returns), read(returns, offices="house")
    assert "['House 4', 'House 5']" in notices[0].message
    assert list(models) == ["Mayor", "House 4", "House 5"]
    assert models.skipped == {"House 6": "only 2 precincts", "Clerk": "uncontested"}
    assert_votes(models["House 4"], north)
    assert_votes(models["House 5"], south)
    assert (
        models.audit.loc[models.audit["action"].str.contains("split"), "item"].tolist()
        == ["112"] * 2
    )
    assert list(selected) == ["House 4", "House 5"]


@pytest.mark.slow
def test_primary_splits_contest_by_party():
    votes = VOTES.assign(Dee=7)
    returns = to_long(
        votes, party=lambda t: np.where(t["candidate"].isin(list(votes)[:2]), "DEM", "REP")
    )
    with expect_error("primary_ambiguous"):
        read(returns)
    assert_votes(read(returns, primary=False)["Mayor"], votes)
    marked = stack(
        returns, make_rows("Undervotes", 1, party="DEM"), make_rows("Undervotes", 1, party="REP")
    )
    for models in (read(stack(returns, make_rows("Write-ins", 1)), primary=True), read(marked)):
        assert list(models) == ["Mayor (DEM)", "Mayor (REP)"]
        assert_votes(models["Mayor (REP)"], votes[["=Cy", "Dee"]])


@pytest.mark.slow
def test_contests_separates_elections_and_counties():
    models = read(stack(CLEAN.assign(year=2016), to_long(VOTES // 2, year=2020)))
    assert_votes(models["Mayor 2020"], VOTES // 2)
    returns = stack(CLEAN, to_long(VOTES // 2, county="Bay"), SUMS.assign(precinct="Total"))
    units = stack(
        UNITS.assign(county="LAKE"), UNITS.assign(county="Bay County", people=UNITS["people"] + 1)
    )
    actual = get_outcomes(read(returns, units)["Mayor"])
    np.testing.assert_array_equal(actual.loc["Bay County", list(VOTES)], VOTES // 2)
    with pytest.raises(sm_ei.DataError, match=r"on=\['county', 'precinct'\]"):
        read(returns, UNITS)
    with pytest.warns(sm_ei.DataWarning, match=r"\('Bay', 1"):
        assert read(returns, units[:24], missing="drop")["Mayor"].nobs == 24


@pytest.mark.slow
def test_units_match_by_index_or_mapping():
    assert_votes(read(CLEAN, WIDE)["Mayor"])
    assert_votes(
        read(
            CLEAN, UNITS.rename(columns={"precinct": "precinct_id"}), on={"precinct": "precinct_id"}
        )["Mayor"],
        VOTES.rename_axis("precinct_id"),
    )


@pytest.mark.slow
def test_unmatched_precincts_are_listed_with_votes():
    returns = CLEAN.assign(precinct=CLEAN["precinct"].replace({101: "101x", 102: None}))
    with expect_error("failed_join"):
        read(returns)
    with pytest.warns(sm_ei.DataWarning) as caught:
        models = read(returns, missing="drop")
    lacks_units, lacks_returns = (str(entry.message) for entry in caught)
    assert (
        f"'101x' ({CAST[101]} votes)" in lacks_units
        and f"'(no name)' ({CAST[102]} votes)" in lacks_units
    )
    assert f"101 ({WIDE.loc[101, 'people']} people)" in lacks_returns
    assert models.unmatched.loc["101x", ["only_in", "votes", "nearest"]].tolist() == [
        "returns",
        CAST[101],
        101,
    ]
    fit = models["Mayor"].fit(100, 0)
    (change,) = fit.model.rows.changes
    assert (change.reason.code, change.reason.fields["votes"]) == (
        "unmatched",
        CAST[[101, 102]].sum(),
    )
    assert any(change.reason.message in note.message for note in fit.description.notes)
    plan = pd.Series(1, [*WIDE.index[2:], "101x", "(no name)"])
    assert fit.performance(plan, "black").loc[1, "preferred_share"] == pytest.approx(
        VOTES["Ana Peña"].sum() / CAST.sum()
    )


@pytest.mark.slow
def test_dropped_units_warn_with_votes():
    with pytest.warns(sm_ei.DataWarning, match="'Mayor'.*row 101.*Ana Peña"):
        assert read(CLEAN.assign(votes=CLEAN["votes"][1:]), missing="drop")["Mayor"].nobs == 23
    with pytest.warns(sm_ei.DataWarning, match=f"row 101.* {CAST[101]} votes.*people"):
        read(CLEAN, UNITS.assign(people=UNITS["people"].mask(UNITS.index == 0)), missing="drop")


@pytest.mark.slow
def test_modes_exceeding_total_warn():
    with expect_warning("modes_exceed_total") as column_notices:
        by_column = read(CLEAN.assign(votes=LATE, absentee=EARLY, election_day=LATE))
    with expect_warning("modes_exceed_total") as row_notices:
        by_row = read(stack(BY_MODE, CLEAN.assign(mode="Total", votes=LATE)))
    assert column_notices[0].fields == {"votes": EARLY.sum()}
    assert row_notices[0].fields == {"column": "mode"}
    for models in (by_column, by_row):
        assert_votes(models["Mayor"], VOTES - VOTES // 3)


@pytest.mark.slow
def test_minor_candidates_are_pooled_and_reserved_names_changed():
    votes = pd.DataFrame({f"C{k}": VOTES["=Cy"] // 8 + 16 - k for k in range(16)}).assign(
        black=VOTES["Ana Peña"] // 4 + 20
    )
    actual = get_outcomes(read(to_long(votes), UNITS.assign(people=UNITS["people"] + 300))["Mayor"])
    assert (
        len(actual.columns) == 14
        and actual["black (candidate)"].tolist() == votes["black"].tolist()
    )
    assert actual["Other candidates"].tolist() == votes.loc[:, "C11":"C15"].sum(axis=1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seats", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_pooled_candidates_never_win(seats, tmp_path):
    simulation = simulate_election([[3] + [1] * 17, [1, 3] + [1] * 16], 0, 24, seats, (0.5, 0.5))
    votes = pd.DataFrame(simulation.votes.sum(axis=1), WIDE.index).add_prefix("C")
    units = simulation.data.rename_axis("precinct").eval("cast = people - absent")
    assert votes.sum().nsmallest(6).sum() > votes.sum().max()
    fit = read(to_long(votes), units, seats=seats, ballots="cast")["Mayor"].fit(100, 0)
    row = fit.performance(pd.Series(1, WIDE.index), "black").loc[1]
    winners = votes.sum().nlargest(seats).index
    assert (row["preferred"], row["winner"]) == ("C0", ", ".join(winners))
    assert row["preferred_share"] == pytest.approx(votes["C0"].sum() / units["cast"].sum())
    assert fit.top_choices(1).idxmax(axis=1).tolist() == ["C0", "C1"]
    assert ("Other candidates" in fit.estimates(among="named").loc["black"].index) == (seats == 1)
    page = sm_ei.report(fit, tmp_path / "r.html", methods=[]).read_text("utf-8")
    assert f"The most votes in these precincts went to {winners[0]}" in page


@pytest.mark.slow
def test_total_of_votes_has_no_abstainers():
    model = read(
        CLEAN, UNITS.assign(people=CAST.to_numpy(), black=CAST.to_numpy() // (2 + UNITS.index % 3))
    )["Mayor"]
    assert model.problem.spec.abstain is None and len(get_outcomes(model).columns) == 3


@pytest.mark.slow
def test_at_large_contest_counts_ballots():
    wide = simulate_election(
        [[9, 3, 1], [1, 2, 3]], 0, 24, 2, (0.3, 0.3), (0.2, 0.2)
    ).data.rename_axis("precinct")
    council, cast = to_long(wide[["a", "b", "c"]], "Council"), wide["people"] - wide["absent"]
    counted = stack(council, make_rows(None, cast, office="Ballots Cast"))
    unused = make_rows("Under Votes", 2 * cast - wide.eval("a + b + c"), office="Council")
    expected = sm_ei.ei("a + b + c + absent ~ black", wide, "people", seats=2, abstain="absent")
    for models in (
        read(counted, wide, seats={"Council": 2}),
        read(stack(council, unused).assign(office="Council (Vote for Two)"), wide),
        read(council, wide.assign(cast=cast), seats=2, ballots="cast"),
    ):
        (model,) = models.values()
        pd.testing.assert_frame_equal(
            get_outcomes(model).rename(columns={"No ballot": "absent"}),
            get_outcomes(expected),
            check_like=True,
            check_index_type=False,
        )
    with pytest.raises(sm_ei.DataError, match="ballots="):
        read(council, wide, seats=2)
    with expect_error("votes_exceed_ballots"):
        read(counted, wide)
    with expect_warning("seats_suspected") as notices:
        read(stack(council, make_rows("x", cast // 2), make_rows("y", cast // 3 + 20)), wide)
    assert "'Council'" in notices[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("returns", "options", "code"),
    [
        (BY_MODE.rename(columns={"mode": "how"}), {}, "duplicate_returns"),
        (
            CLEAN.assign(
                candidate=CLEAN["candidate"].mask(CLEAN.index < 9, "Ana M. Peña"), party=None
            ),
            {},
            "similar_candidates",
        ),
        (CLEAN.rename(columns={"votes": "count"}), {}, "no_votes_column"),
        (CLEAN.assign(precinct=CLEAN["precinct"] + 500), {}, "no_matching_precincts"),
        (CLEAN, {"units": stack(UNITS, UNITS[:1])}, "duplicate_units"),
        (CLEAN[:24], {}, "no_contests"),
        (CLEAN[:0], {}, "no_returns"),
    ],
)
def test_contests_rejects_invalid_tables(returns, options, code):
    with expect_error(code):
        read(returns, **options)


@pytest.mark.parametrize(
    ("returns", "options", "pattern"),
    [
        (stack(CLEAN, CLEAN[:1]), {}, "2 rows.*'Ana Peña'.*101"),
        (BY_MODE.rename(columns={"mode": "how"}), {}, "'mode'"),
        (
            CLEAN.assign(votes=CLEAN["votes"].astype(str).mask(CLEAN.index == 3, "n/a")),
            {},
            r"na_values=\['n/a'\]",
        ),
        (CLEAN.assign(votes=-CLEAN["votes"]), {}, "negative"),
        (CLEAN.assign(votes=3 * CLEAN["votes"]), {}, "'Mayor'.*total"),
        (CLEAN.rename(columns={"office": "offices"}), {}, "offices"),
        (CLEAN, {"units": stack(UNITS, UNITS[:1])}, "row 101"),
        (CLEAN, {"on": "ward"}, "'ward'"),
        (CLEAN, {"offices": "Sheriff"}, r"'Sheriff'.*\['Mayor'\]"),
        (CLEAN, {"seats": {"Council": 2}}, "seats=.*'Council'"),
    ],
)
def test_contests_names_invalid_input(returns, options, pattern):
    with pytest.raises(sm_ei.DataError, match=pattern):
        read(returns, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "digits"), [(100, 0), (100, 1), (1, 3)])
@pytest.mark.parametrize("candidate_count", [2, 3])
def test_contests_rejects_percentages(scale, digits, candidate_count):
    minor = VOTES.assign(**{"=Cy": VOTES["=Cy"] // 3})
    returns = to_long(
        (scale * minor.div(minor.sum(axis=1), axis=0)).round(digits).iloc[:, :candidate_count]
    )
    with pytest.raises(sm_ei.DataError, match=f" {scale} .*measure="):
        sm_ei.contests(returns, UNITS, groups=["black"], total="people")
    actual = sm_ei.contests(returns, UNITS, groups=["black"], total="people", measure="counts")
    assert actual.tables["Mayor"]["Ana Peña"].max() <= scale
