"""A report of several contests whose answers are evident from their simulated rates."""

import re

import docx
import numpy as np
import pandas as pd
import pytest

import sm_ei
from sm_ei.ecological.table_results import TableResults
from tests.notices import expect_error, expect_warning
from tests.reporting.readers import read

# By office: the candidates' shares of Black adults and of white adults. Birch leads only for Mayor, with 40%.
RATES = {
    "Governor": {"Ames": (0.02, 0.5), "Birch": (0.45, 0.05)},
    "Sheriff": {"Cole": (0.05, 0.1), "Dunn": (0.45, 0.45)},
    "Mayor": {
        "Ames": (0.02, 0.22),
        "Birch": (0.45, 0.08),
        "Eng": (0.02, 0.14),
        "Fox": (0.01, 0.09),
    },
    "Ward": {"Gray": (0.02, 0.5), "Hall": (0.45, 0.05)},
}
LABELS = {"black": "Black", "white": "White"}
OPTIONS = {"groups": ["black", "white"], "labels": LABELS, "methods": []}
TALLIES = "The preferred candidates of Black voters and of White voters"


@pytest.fixture(scope="module")
def units():
    black = np.round(1000 * np.linspace(0, 1, 60) ** 2)
    return pd.DataFrame(
        {"precinct": range(60), "adults": 1000, "black": black, "white": 1000 - black}
    )


@pytest.fixture(scope="module")
def returns(units):
    rng = np.random.default_rng(0)
    table = pd.concat(
        units[["precinct"]].assign(
            office=office, candidate=name, votes=rng.poisson(units[["black", "white"]] @ rates)
        )
        for office, candidates in RATES.items()
        for name, rates in candidates.items()
    )
    return table[(table["office"] != "Ward") | (table["precinct"] < 42)]


def fit_contests(returns, units, **options):
    candidates = {"Birch": "Black", "Ames": "White"}
    models = sm_ei.contests(
        returns, units, ["black", "white"], "adults", candidates=candidates, **options
    )
    return sm_ei.fit_many(models, rng=0, draws=400)


@pytest.fixture(scope="module")
def fits(returns, units):
    with expect_warning("units_not_in_returns"):
        return fit_contests(
            returns, pd.concat([units, units[:1].assign(precinct=99, adults=1, white=1)])
        )


@pytest.fixture(scope="module")
def plan(units):
    return pd.Series(units["precinct"] // 20 + 1).reindex([*range(60), 99], fill_value=1)


def get_rows(report, title):
    return {row[0]: row[1:] for row in report.tables[title][1:] if row[1] is not None}


@pytest.mark.parametrize(
    ("majority", "expected_wins"), [(False, 2), (True, 1), ({"Governor": True}, 2)]
)
def test_tallies_follow_majority_rule_and_candidates(fits, tmp_path, majority, expected_wins):
    report = read(sm_ei.report(fits, tmp_path / "r.xlsx", majority=majority, **OPTIONS))
    assert next(iter(report.tables)) == TALLIES
    rows = get_rows(report, TALLIES)
    assert rows["All contests"][:4] == [4, 3, 1, 0] and rows["All contests"][-1] == expected_wins
    assert rows["– with a candidate of the group"][:4] == [2, 2, 0, 0]


def test_misspelt_contest_in_majority_is_named(fits, tmp_path):
    majority = {"Mayor": True, "Governr": True}
    with expect_warning("unknown_contests") as notices:
        sm_ei.report({"Mayor": fits["Mayor"]}, tmp_path / "r.html", majority=majority, **OPTIONS)
    assert "['Governr']" in notices[0].message


def test_performance_needs_coverage_and_majority(fits, returns, plan):
    with expect_warning("districts_not_covered"):
        ward = fits["Ward"].performance(plan[:40].reindex(plan.index, fill_value=3), "black")
    assert list(ward.index) == [1, 2]
    with expect_warning("district_votes_missing"):
        coverage = fits["Ward"].performance(plan, "black", min_coverage=0)["coverage"]
    np.testing.assert_allclose(coverage, [20_000 / 20_001, 1, 0.1])
    votes = returns[returns["office"] == "Mayor"].groupby("candidate")["votes"].sum()
    assert votes.idxmax() == "Birch" and votes.max() < votes.sum() / 2
    for majority, expected in ((False, ["Birch", True]), (True, [None, False])):
        with expect_warning("district_votes_missing"):
            table = fits["Mayor"].performance(plan * 0, "black", majority=majority)
        assert table.loc[0, ["winner", "won"]].tolist() == expected


def test_word_report_has_contents_appendices_and_notices(fits, plan, tmp_path):
    fits.save(tmp_path / "fits")
    paths = [tmp_path / "r.docx", tmp_path / "r.xlsx"]
    sm_ei.report(sm_ei.load(tmp_path / "fits"), paths, plan=plan, **OPTIONS)
    page, book = map(read, paths)
    counted = {name: row[1] for name, row in get_rows(book, "The wins in each district").items()}
    assert counted == {"1": 4, "2": 4, "3": 3}
    assert "no returns in any election" in page.text and "Every notice" not in page.tables
    assert (
        list(book.tables)[: len(page.tables)] == list(page.tables) and "Every notice" in book.tables
    )
    paragraphs = docx.Document(paths[0]).paragraphs
    headings, entries = (
        [item.text.strip() for item in paragraphs if item.style.name == style]
        for style in ("Heading 1", "Contents")
    )
    assert (
        headings == entries and headings[0] == "1. Findings" and headings[-1].endswith("The ledger")
    )
    # White voters' first choice for mayor is clear with about 42%.
    mayor = [
        row
        for row in page.tables["Each group's preferred candidate"]
        if row[2] == "Ames" and "†" in row[4]
    ]
    assert len(mayor) == 1 and "† A choice can be clear" in page.text


def test_other_estimates_get_separate_column(fits, tmp_path):
    estimates = pd.DataFrame(
        {
            "contest": "Mayor",
            "group": ["Black", "white"],
            "outcome": ["Birch", "Fox"],
            "estimate": [71, 12],
        }
    )
    book = read(
        sm_ei.report(
            fits, tmp_path / "r.xlsx", other_estimates={"Defendants": estimates}, **OPTIONS
        )
    )
    for title, expected in (
        ("Each group's preferred candidate", [0.71]),
        ("The estimates of each method", [0.71, 0.12]),
    ):
        header, *rows = book.tables[title]
        assert [
            row[header.index("Defendants")] for row in rows if row[header.index("Defendants")]
        ] == expected
    with expect_error("invalid_other_estimates"):
        sm_ei.report(
            fits,
            tmp_path / "r.xlsx",
            other_estimates=estimates.assign(estimate=[0.71, 12]),
            **OPTIONS,
        )
    for column in ("contest", "group", "outcome"):
        with expect_error("invalid_other_estimates"):
            sm_ei.report(
                fits,
                tmp_path / "r.xlsx",
                other_estimates=estimates.assign(**{column: "x"}),
                **OPTIONS,
            )


@pytest.mark.slow
def test_named_model_leads_with_calibrated_check(returns, units, tmp_path):
    fits = fit_contests(returns[returns["office"] == "Governor"], units, model="rosen")
    header, black, *_ = read(sm_ei.report(fits, tmp_path / "r.xlsx", **OPTIONS)).tables[
        "Each group's preferred candidate"
    ]
    expected = (
        fits["Governor"].estimates(among="voters").loc[("black", "Birch"), ["estimate", "adjusted"]]
    )
    np.testing.assert_allclose(
        [black[header.index(name)] for name in ("Cohesion", "Check")], expected
    )


@pytest.mark.slow
def test_compare_methods_pools_other_candidates(fits, returns, units):
    mayor = returns[returns["office"] == "Mayor"].replace({"candidate": {"Fox": "Eng"}})
    pooled = mayor.groupby(["precinct", "office", "candidate"], as_index=False).sum()
    (expected,) = sm_ei.fit_many(
        sm_ei.contests(pooled, units, ["black", "white"], "adults"), rng=0
    ).values()
    methods, rows = ["rosen", "iterative", "goodman"], ["Birch", "Ames", "turnout"]
    actual = fits["Mayor"].compare_methods(methods, candidates=rows[:2], groups=["black", "white"])
    assert list(actual.index) == rows
    actual, expected = (
        table.xs("estimate", axis=1, level=2).loc[rows]
        for table in (actual, expected.compare_methods(methods))
    )
    np.testing.assert_allclose(actual, expected, atol=0.005)


def test_coalition_members_get_rows_for_other_estimates(returns, units, tmp_path):
    fits = fit_contests(returns[returns["office"] == "Governor"], units.assign(adults=1050))
    estimates = pd.DataFrame(
        {"group": "black", "outcome": ["Birch", "turnout"], "estimate": [71, 44]}
    )
    options = {"groups": [["black", "rest"], "white"], "methods": ["contextual", "goodman"]}
    book = read(
        sm_ei.report(fits["Governor"], tmp_path / "r.xlsx", other_estimates=estimates, **options)
    )
    header, *rows = book.tables["The estimates of each method"]
    columns = ["The contextual model", "Goodman's regression", "Other estimate"]
    actual = {
        row[1]: [row[header.index(name)] for name in columns]
        for row in rows
        if row[0] == "of whom black"
    }
    support = fits["Governor"].estimates(among="voters").loc[("black", "Birch"), "estimate"]
    turnout = fits["Governor"].turnout().loc["black", "estimate"]
    assert actual == {
        "Birch": [pytest.approx(support), None, 0.71],
        "Turnout": [pytest.approx(turnout), None, 0.44],
    }


def test_method_footnote_uses_labels(fits, tmp_path, monkeypatch):
    compare_methods = TableResults.compare_methods

    def add_note(self, **options):
        table = compare_methods(self, **options)
        table["black", "goodman", "note"] = "For (white, Birch) and (white, Eng) a unit fails."
        return table

    monkeypatch.setattr(TableResults, "compare_methods", add_note)
    labels = {"white": "One unit", "Birch": "B. Birch"}
    path = sm_ei.report(fits["Mayor"], tmp_path / "r.html", labels=labels, methods=["goodman"])
    expected = "For (One unit, B. Birch) and (One unit, the other candidates) a precinct fails."
    assert expected in read(path).text


@pytest.mark.parametrize(
    ("average_count", "expected"),
    [(0, ["These intervals"]), (1, ["In 3 of the analyses, the intervals"]), (4, [])],
)
def test_sensitivity_note_counts_fits_with_fewer_draws(tmp_path, average_count, expected):
    data = sm_ei.simulate_2x2(40, rng=0).data
    fit, other = (sm_ei.ei(f"t ~ x | {z}", data, "n").fit(400, rng=0) for z in "1z")
    results = [sm_ei.bma([fit, other], rng=0)] * average_count + [fit] * (4 - average_count)
    path = sm_ei.report(dict(zip("ABCD", results, strict=True)), tmp_path / "r.html", methods=[])
    assert re.findall(r"\. ([^.]*) rest on 256 draws", read(path).text) == expected


def test_repr_gives_answer_in_few_lines(fits):
    estimate = 100 * fits["Mayor"].estimates(among="voters").loc[("black", "Birch"), "estimate"]
    for results in (fits, fits["Mayor"], fits["Mayor"].adjusted()):
        assert (
            f"Birch {estimate:.0f} (" in repr(results)
            and f"Birch {estimate:.0f} (" in results._repr_html_()
        )
        assert len(repr(results).splitlines()) < 16


def test_save_without_data_keeps_notices_without_labels(returns, units, tmp_path):
    units = pd.concat([units, units[:1].assign(precinct="Oak Hill")])
    with expect_warning("units_not_in_returns"):
        fits = fit_contests(returns[returns["office"] == "Governor"], units)
    fits.save(tmp_path / "fits", remove_data=True)
    (notice,) = sm_ei.load(tmp_path / "fits").notices
    assert notice.code == "units_not_in_returns"
    assert notice.fields["share"] == pytest.approx(1 / 61)
    assert "Oak Hill" in fits.notices[0].message
    assert b"Oak Hill" not in (tmp_path / "fits").read_bytes()


def test_plan_from_blocks_gives_exact_group_shares(fits, units):
    # Each precinct's Black adults are all in district 1, which prorating cannot know.
    blocks = pd.concat(
        [
            units.assign(adults=units["black"], district=1),
            units.assign(adults=units["white"], black=0, district=2),
        ]
    )
    plan = sm_ei.build_plan(blocks, "precinct", "district", "adults", groups=["black"])
    assert fits["Governor"].performance(plan, "black")["group_share"].tolist() == [1, 0]
    assert (
        fits["Governor"].performance(plan.drop(columns="black"), "black")["group_share"].max() < 0.7
    )


def test_default_first_group_is_minority_over_all_contests(returns, units, tmp_path):
    # In Ward's precincts white adults are the minority.
    returns = returns.assign(
        precinct=returns["precinct"].where(returns["office"] != "Ward", 59 - returns["precinct"])
    )
    returns = returns[(returns["office"] != "Ward") | (returns["precinct"] >= 35)]
    fits = fit_contests(returns, units.assign(adults=1050))
    sizes = fits["Ward"].table(counts=True)["total"]
    assert sizes["black"] > sizes["white"]
    book = read(sm_ei.report(fits, tmp_path / "r.xlsx", labels=LABELS, methods=[]))
    groups = [row[1] for row in book.tables["Each group's preferred candidate"][1:] if row[1]]
    assert groups == ["Black", "White"] * 4
