"""Each row's role comes from arithmetic before labels, and what neither settles is a question."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.notices import expect_error, expect_warning
from tests.returns.tables import (
    BY_MODE,
    CAST,
    CLEAN,
    EARLY,
    LATE,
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

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text("utf-8"))
QUESTIONS = {
    "candidate_rows_absent": "candidate_rows_absent",
    "seat_column_ignored": "ballots_unknown",
}
# Labels that no pattern knows.
RELABELLED = {
    "State Ballots": "Stimmzettel",
    "UNSPECIFIED": "Q7",
    "NOT QUALIFIED": "Sonstige",
    "VOTING STATISTICS": "Beteiligung",
    "Number Voting": "Wähler",
    "Election Day Registrants": "Nachträge",
    "US Senate": "Senator in Congress",
    "Under Vote Count": "No Selection",
}
NOISE = pd.Series(np.random.default_rng(0).integers(1, 12, len(WIDE)), WIDE.index)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [{}, RELABELLED], ids=["original", "relabelled"])
@pytest.mark.parametrize("name", EXPECTED)
def test_case_gives_expected_votes_or_question(name, labels):
    returns, units = (pd.read_csv(CASES / f"{stem}.csv") for stem in (name, "units"))
    arguments = returns.replace(labels), units, ["black", "white"], "vap"
    if name in QUESTIONS:
        with expect_error(QUESTIONS[name]):
            sm_ei.contests(*arguments)
        return
    contests = sm_ei.contests(*arguments)
    (model,) = contests.values()
    assert get_outcomes(model).drop(columns="rest").sum().to_dict() == pytest.approx(
        EXPECTED[name]["votes"]
    )
    assert contests.ledger["votes"].sum() == pd.to_numeric(returns["votes"], errors="coerce").sum()
    assert contests.ledger["fitted"].sum() == sum(EXPECTED[name]["votes"].values())


def test_ledger_has_one_line_for_each_label():
    returns = stack(
        BY_MODE, CLEAN.assign(mode="Q7"), make_rows("Blanks", 4), make_rows("Write-in", 2)
    )
    ledger = read(returns).ledger.loc["Mayor"]
    count = VOTES["=Cy"].sum()
    assert ledger.loc["=Cy", :"excluded"].tolist() == ["candidate", 2 * count, count, 0, count]
    assert ledger.loc["Blanks", :"excluded"].tolist() == ["undervote", 96, 0, 0, 96]
    assert ledger.loc["Write-in"].tolist() == ["write_in", 48, 48, 0, 0, ""]
    assert len(ledger) == 5


def test_ballots_are_found_without_parties():
    returns = stack(CLEAN, make_rows("Stimmzettel", CAST + NOISE // 3)).drop(columns="party")
    contests = read(returns)
    assert_votes(contests["Mayor"])
    assert contests.ledger.loc[("Mayor", "Stimmzettel"), "role"] == "total"


@pytest.mark.slow
def test_landslide_winner_and_dominant_mode_are_not_totals():
    votes = VOTES.assign(Dee=CAST + 20 * NOISE)
    units = UNITS.assign(people=UNITS["people"] + 1000)
    late = np.random.default_rng(0).binomial(to_long(votes)["votes"], 0.7)
    returns = to_long(votes).drop(columns="party")
    returns = stack(
        returns.assign(mode="P", votes=late),
        returns.assign(mode="Q", votes=returns["votes"] - late),
    )
    pd.testing.assert_series_equal(
        get_outcomes(read(returns, units)["Mayor"])[list(votes)].sum(), votes.sum().astype(float)
    )


@pytest.mark.parametrize(
    ("returns", "code", "answer"),
    [
        (
            stack(CLEAN, make_rows("Leer", 3 * NOISE)),
            "role_ambiguous",
            {"roles": {"leer": "undervote"}},
        ),
        (
            stack(CLEAN, make_rows("Ed Roe", VOTES["=Cy"], party="LIB")),
            "role_ambiguous",
            {"roles": {"Ed Roe": "ignore"}},
        ),
        (
            stack(
                CLEAN.assign(votes=LATE),
                CLEAN.assign(votes=EARLY, candidate=CLEAN["candidate"] + " (VBM)"),
            )
            .query("candidate != '=Cy (VBM)'")
            .pipe(
                lambda rows: rows.assign(
                    votes=rows["votes"].mask(rows["candidate"] == "=Cy", CLEAN["votes"])
                )
            ),
            "similar_candidates",
            {"aliases": {"Ana Peña (VBM)": "Ana Peña", "B. O'Neil (VBM)": "B. O'Neil"}},
        ),
        (
            stack(CLEAN.assign(mode="Unspecified"), CLEAN.assign(mode="Mail", votes=EARLY)),
            "mode_ambiguous",
            {"roles": {"Unspecified": "total"}},
        ),
    ],
)
def test_question_is_settled_by_its_answer(returns, code, answer):
    with expect_error(code):
        read(returns)
    assert_votes(read(returns, **answer)["Mayor"])


@pytest.mark.slow
def test_statistic_name_with_winning_share_is_a_question():
    returns = CLEAN.replace({"Ana Peña": "Blank"}).drop(columns="party")
    with expect_error("role_ambiguous"):
        read(returns)
    assert_votes(
        read(returns, roles={"Blank": "candidate"})["Mayor"],
        VOTES.rename(columns={"Ana Peña": "Blank"}),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Bill Register", "Tom Blank", "Ann Cast"])
@pytest.mark.parametrize("party", ["LIB", None])
def test_surname_does_not_remove_a_candidate(name, party):
    returns = CLEAN.replace({"=Cy": name, "LIB": party})
    other_office = to_long(VOTES.add_suffix(" Jr")[["Ana Peña Jr", "=Cy Jr"]], "Clerk", party="DEM")
    assert_votes(
        read(stack(returns, other_office), seats=1)["Mayor"], VOTES.rename(columns={"=Cy": name})
    )


def test_party_in_label_does_not_split_a_candidate():
    lines = stack(CLEAN.assign(votes=LATE), CLEAN.assign(votes=EARLY, party="WFP"))
    assert_votes(
        read(lines.assign(candidate=lines["candidate"] + " (" + lines["party"] + ")"))["Mayor"]
    )


@pytest.mark.parametrize("label", ["Machine", "Rejected"])
def test_label_that_follows_the_votes_is_a_question(label):
    with expect_error("role_ambiguous"):
        read(stack(CLEAN, make_rows(label, (0.8 * CAST).round())))


def test_absent_rows_are_zeros_dropped_or_asked():
    returns = CLEAN.drop([0, 1, 2])
    with expect_error("candidate_rows_absent"):
        read(returns)
    expected = VOTES.copy()
    expected.iloc[:3, 0] = 0
    assert_votes(read(returns, roles={"Ana Peña": "candidate"})["Mayor"], expected)
    with expect_warning("rows_dropped"):
        assert read(returns, missing="drop")["Mayor"].nobs == 21


@pytest.mark.slow
def test_question_about_few_contests_skips_only_those():
    offices = [to_long(VOTES.add_suffix(f" {k}"), f"Office {k}") for k in range(10)]
    returns = stack(*offices, CLEAN.drop([0, 1, 2]))
    with expect_warning("questions_open"):
        contests = read(returns)
    assert len(contests) == 10 and list(contests.skipped) == ["Mayor"]
    assert contests.ledger.loc["Mayor", "fitted"].sum() == 0
    with expect_error("candidate_rows_absent"):
        read(returns, offices=["Mayor", *(f"Office {k}" for k in range(10))])


def test_invalid_answers_raise():
    with expect_error("unknown_label"):
        read(CLEAN, roles={"Anna": "candidate"})
    with pytest.raises(ValueError, match="undervote"):
        read(CLEAN, roles={"=Cy": "blank"})


@pytest.mark.slow
def test_thousands_separators_among_integers_are_read():
    votes = VOTES.copy()
    votes.iloc[0, 0] = 1234
    returns = to_long(votes.map("{:,}".format))
    model = read(returns, UNITS.assign(people=UNITS["people"] + 2000))["Mayor"]
    assert get_outcomes(model)["Ana Peña"].sum() == pytest.approx(votes["Ana Peña"].sum())


def test_marks_per_ballot_give_seats():
    ballots = CAST - VOTES.min(axis=1)
    unused = make_rows("Under Vote Count", 2 * ballots - CAST)
    contests = read(stack(CLEAN, unused, make_rows("Stimmzettel", ballots)))
    assert contests["Mayor"].seats == contests.info.loc["Mayor", "seats"] == 2
    assert get_outcomes(contests["Mayor"])["No ballot"].tolist() == pytest.approx(
        (WIDE["people"] - ballots).tolist()
    )
