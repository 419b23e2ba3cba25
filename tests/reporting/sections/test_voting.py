"""The report on how groups voted, against simulated truth and the results' own tables."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes

import sm_ei
from sm_ei.ecological.analysis.error_rates import METHODS, read_error_rates
from sm_ei.ecological.table_results import TableResults
from tests.elections import simulate_election
from tests.notices import expect_error, expect_warning
from tests.reporting.readers import read

GROUPS, OUTCOMES = ["white", "black", "other"], ["rep", "dem", "absent"]
RATES = {
    "governor": [[0.48, 0.08, 0.44], [0.03, 0.42, 0.55], [0.15, 0.15, 0.70]],
    "sheriff": [[0.10, 0.45, 0.45], [0.03, 0.37, 0.60], [0.15, 0.15, 0.70]],
}
LABELS = {
    "governor": "Governor",
    "black": "Black",
    "white": "White",
    "dem": "Democrat",
    ("governor", "dem"): "Birch",
    ("governor", "rep"): "Ames",
}


@pytest.fixture(scope="module")
def simulations():
    return {
        name: sm_ei.simulate_rxc(
            80, pd.DataFrame(rates, GROUPS, OUTCOMES), mixing=[1.5, 0.8, 0.3], rng=0
        )
        for name, rates in RATES.items()
    }


@pytest.fixture(scope="module")
def fits(simulations):
    models = {
        name: sm_ei.ei("rep + dem ~ white + black", simulation.data, "n", abstain="rest")
        for name, simulation in simulations.items()
    }
    return sm_ei.fit_many(models, draws=200, rng=0, progress=False)


@pytest.fixture(scope="module")
def book(fits, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "r.xlsx"
    return read(
        sm_ei.report(fits, path, labels=LABELS, methods=["contextual", "goodman", "homogeneous"])
    )


def read_table(book, title, stub_count=2):
    header, *rows = book.tables[title]
    rows = [row for row in rows if any(cell is not None for cell in row[1:])]  # not the note
    return pd.DataFrame(rows, columns=[name or "" for name in header]).set_index(
        [name or "" for name in header[:stub_count]]
    )


def render_text(results, tmp_path, **options):
    return read(sm_ei.report(results, tmp_path / "r.html", **{"methods": []} | options)).text


@pytest.mark.slow
def test_opening_table_recovers_truth(book, simulations, fits):
    assert next(iter(book.tables)) == "Each group's preferred candidate"
    table = read_table(book, "Each group's preferred candidate")
    assert list(table.loc["Governor"].index) == ["Black", "White", "other groups"]
    preferred = table["Preferred candidate"].drop("other groups", level=1)
    assert list(preferred) == ["Birch", "Ames", "Democrat", "Democrat"]
    assert list(table["Result"].drop("other groups", level=1)) == ["lost", "won", "won", "won"]
    votes = simulations["governor"].truth.unstack()[["rep", "dem"]]
    truth = votes["dem"] / votes.sum(axis=1)
    black, white = table.loc["Governor", "Black"], table.loc["Governor", "White"]
    assert black["Cohesion, lower"] < truth["black"] < black["Cohesion, upper"]
    assert white["Cohesion, lower"] < 1 - truth["white"] < white["Cohesion, upper"]
    assert white["Crossover, lower"] < truth["white"] < white["Crossover, upper"]
    for row, name in ((black, "Cohesion"), (white, "Cohesion"), (white, "Crossover")):
        assert row[f"{name}, upper"] - row[f"{name}, lower"] < 0.3  # the bounds are over 0.6 apart
    assert 100 * (black["Cohesion"] - white["Crossover"]) == pytest.approx(white["Gap with Black"])
    gap = white.filter(like="Gap with Black").to_numpy(float) / 100
    assert gap[1] < truth["black"] - truth["white"] < gap[2] < gap[1] + 0.4
    expected = fits["governor"].polarization("black", "white").loc["dem"].filter(like="adjusted")
    np.testing.assert_allclose(gap, expected.astype(float))


@pytest.mark.slow
def test_findings_count_contests_without_legal_conclusion(book):
    assert "different candidates in 1 of the 2 contests, and the same one in 1." in book.text
    assert "had 2 clearly preferred candidates, of whom 1 won in these precincts." in book.text
    assert "Support for Birch was higher among Black voters than among White voters" in book.text
    assert not re.search("polarized|dilut|violat|Gingles|named outcomes", book.text)


@pytest.mark.slow
def test_rate_table_gives_turnout_and_actual_vote(book, fits, simulations):
    table, data = (
        read_table(book, "Each group's estimated rates").loc["Governor"],
        simulations["governor"].data,
    )
    assert list(table.index) == ["Ames", "Birch", "Turnout"]
    votes = data[["rep", "dem"]].sum()
    np.testing.assert_allclose(
        table["All (actual)"], [*votes / votes.sum(), votes.sum() / data["n"].sum()]
    )
    assert table.loc["Turnout", "Black"] == pytest.approx(
        fits["governor"].turnout().loc["black", "adjusted"]
    )


@pytest.mark.slow
def test_comparison_matches_goodman(book, simulations):
    table = read_table(book, "The estimates of each method", 3).xs("Governor")
    expected = sm_ei.goodman(
        "rep + dem ~ white + black",
        simulations["governor"].data,
        "n",
        abstain="rest",
        among="voters",
    )
    assert table.loc[("White", "Birch"), "Goodman's regression"] == pytest.approx(
        expected.loc[("white", "dem"), "estimate"]
    )
    missing = table.loc["other groups"]
    assert missing["Homogeneous precincts"].isna().all()
    assert (
        f"{missing['Homogeneous precincts, note'].iloc[0]} No precinct is at least 90%" in book.text
    )


@pytest.mark.slow
def test_methods_give_citations_and_errors(book):
    table = read_table(book, "Each method's error where the truth is known")
    for name in ("contextual", "goodman", "homogeneous"):
        method = METHODS[name]
        assert method.citation in book.text
        title = method.title.replace("units", "precincts")
        for family in ("Race by party", "Turnout of adults or citizens"):
            expected = read_error_rates().loc[(family, name), "error"]
            assert table.loc[(family, title), "Mean error, in points"] == expected
    assert "Two elections" not in book.text and "Census traits" not in book.text
    assert "Rosen" not in book.text


@pytest.mark.slow
def test_sensitivity_table_matches_results(book, fits):
    table = read_table(book, "The gap at each individual share")
    for name, label in (("governor", "Governor"), ("sheriff", "sheriff")):
        expected = fits[name].sensitivity(
            lambda draws: draws["black", "dem"] - draws["white", "dem"],
            shares=[0.5],
            among="voters",
        )
        reported = table.loc[(label, "White")].filter(like="Share 0.5").to_numpy(float)
        np.testing.assert_allclose(reported, 100 * expected.drop(columns="std_err").iloc[0])


@pytest.mark.slow
def test_sensitivity_states_where_preferences_hold(book, fits):
    governor, sheriff = (
        next(line for line in book.text.splitlines() if f"{name}: the gap between" in line)
        for name in ("Governor", "sheriff")
    )
    assert sheriff.endswith("Both groups' preferences hold clearly at every share shown.")
    support = (
        fits["governor"].sensitivity(shares=[0], among="voters").loc[0].xs("dem", level="outcome")
    )
    holds = support.loc["black", "ci_lower"] > 0.5 > support.loc["white", "ci_upper"]
    assert governor.endswith("every share shown.") == holds


@pytest.mark.slow
def test_residual_tests_use_preferred_candidate(book, fits):
    reported, fit = (
        read_table(book, "The p-values of the tests").loc["Governor", "Birch"],
        fits["governor"],
    )
    np.testing.assert_allclose(reported, fit.for_outcome("dem").diagnostics()["pvalue"])
    assert not np.allclose(reported, fit.diagnostics()["pvalue"])
    assert "A failed test does not mean that the estimates are wrong" in book.text


@pytest.mark.slow
def test_polarization_is_computed_once(fits, tmp_path, monkeypatch):
    calls, method = [], TableResults.polarization

    def record_call(self, *groups, **options):
        calls.append(groups[:2])
        return method(self, *groups, **options)

    monkeypatch.setattr(TableResults, "polarization", record_call)
    render_text(fits["governor"], tmp_path, groups="white")
    assert calls == [(["white"], ["black"]), (["white"], ["rest"])]


@pytest.mark.slow
def test_scatter_plots_actual_returns(fits, simulations, tmp_path, monkeypatch):
    points, scatter, data = [], Axes.scatter, simulations["governor"].data
    monkeypatch.setattr(Axes, "scatter", lambda *a, **k: points.append(a[1:3]) or scatter(*a, **k))
    render_text({"a": fits["governor"]}, tmp_path)
    expected = np.array([data["black"] / data["n"], data["dem"] / (data["dem"] + data["rep"])])
    np.testing.assert_allclose(points[0], expected[:, np.argsort(expected[0], kind="stable")])


@pytest.mark.slow
def test_close_choice_is_not_clear(fits, tmp_path):
    text = render_text({"a": fits["governor"]}, tmp_path, groups=["rest", "white"])
    assert "The preferred candidate among other groups is not clear." in text


@pytest.mark.slow
def test_rare_outcome_keeps_decimals(tmp_path):
    rates = pd.DataFrame([[0.004, 0.996], [0.001, 0.999]], ["a", "b"], ["spoilt", "valid"])
    data = sm_ei.simulate_rxc(40, rates, rng=0).data
    fit = sm_ei.ei("spoilt ~ a", data, "n", model="contextual", measure="counts").fit(100, rng=0)
    assert f"the rate of spoilt was {fit.estimates()['adjusted'].iloc[0]:.1%}" in render_text(
        {"": fit}, tmp_path
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options", "phrase"),
    [
        ("absent ~ black", {"abstain": "absent"}, "Among black voters, turnout was 4"),
        ("rep + dem ~ black", {"kind": "vote"}, "Voted for one of these"),
        ("rep + dem ~ black", {"kind": "vote"}, "went to rep (of those named)."),
        ("rep + dem + absent ~ black", {}, "The most common outcome in the group black"),
    ],
)
def test_wording_matches_outcome_kind(simulations, tmp_path, formula, options, phrase):
    fit = sm_ei.ei(formula, simulations["governor"].data, "n", model="contextual", **options).fit(
        50, rng=0
    )
    assert phrase in render_text({"a": fit}, tmp_path)


@pytest.mark.slow
def test_unconverged_fit_is_marked_and_not_counted(fits, tmp_path, monkeypatch):
    unconverged = fits["sheriff"]
    monkeypatch.setattr(
        type(unconverged), "converged", property(lambda self: self is not unconverged)
    )
    text = render_text(fits, tmp_path)
    assert "sheriff (NOT converged)" in text and "Do not rely on its estimates" in text
    assert "clearly preferred" not in text.split("Estimates")[0]


def test_labels_apply_to_units(overseas, tmp_path):
    fit = sm_ei.ei("gore ~ invalid", overseas, "ballots").fit(0)
    text = render_text(
        {"a": fit}, tmp_path, labels=pd.Series(overseas.index + " County", overseas.index)
    )
    assert "Gilchrist County" in text and "Glades County" in text and "no intervals" in text


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (["Black"], "labels_not_mapping"),
        ({"governor": {"dem": "Birch"}}, "label_not_text"),
        ({"dem": "A", "rep": "A"}, "duplicate_label"),
    ],
)
def test_report_rejects_invalid_labels(fits, tmp_path, labels, code):
    with expect_error(code):
        render_text(fits, tmp_path, labels=labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"labels": {"dem": "A", "rep": "A"}}, "'rep'.*'dem'.*'A'"),
        ({"groups": ["black", "black"]}, "'governor'.*group"),
        ({"groups": [["black", "rest"], "black"]}, "'governor'.*group"),
        ({"groups": [["black", "rest", "white"]]}, "'governor'.*coalition"),
        ({"groups": ["blak"]}, "'governor'.*'blak'"),
        ({"plan": [1, 2], "methods": ["never reached"]}, "'governor'.*plan"),
        ({"methods": ["king's"]}, "methods"),
    ],
)
def test_report_names_invalid_options(fits, tmp_path, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        render_text(fits, tmp_path, **options)


def test_report_rejects_empty_mapping(tmp_path):
    with expect_error("no_results"):
        render_text({}, tmp_path)


@pytest.fixture(scope="module")
def plans(simulations):
    data = simulations["governor"].data
    rank = (data["black"] / data["n"]).rank().astype(int) - 1
    halves = pd.DataFrame({"unit": data.index.repeat(2), "district": ["A", "B"] * 80, "share": 0.5})
    return {"Split": halves, "Sorted": rank // 20 + 1}


def test_plans_match_direct_sum(fits, simulations, plans, tmp_path):
    path = sm_ei.report(fits, tmp_path / "r.xlsx", labels=LABELS, plan=plans, methods=[])
    book = read(path)
    votes = simulations["governor"].data.groupby(plans["Sorted"])[["dem", "rep"]].sum()
    table = read_table(book, 'Under the plan "Sorted": each contest in each district').xs(
        "Governor", level=1
    )
    np.testing.assert_allclose(table["Vote"], votes["dem"] / votes.sum(axis=1))
    assert list(table["Result"] == "won") == list(votes["dem"] > votes["rep"]) == [0, 0, 0, 1]
    assert list(read_table(book, "The wins in each district").loc["Sorted", "Won"]) == [1, 1, 1, 2]
    compared = read_table(book, "The plans compared", 1)
    assert compared["Mean districts won"].to_dict() == {"Split": 1, "Sorted": 2.5}
    assert compared["Won most contests there"].to_dict() == {"Split": 0, "Sorted": 1}
    needed = read_table(book, "The share needed to win")["Share needed"]
    np.testing.assert_allclose(needed, fits.percent_needed("black")["estimate"])


def test_contest_with_two_seats_counts_once_in_plan_comparison(tmp_path):
    simulation = simulate_election([[8, 6, 1, 1], [1, 1, 8, 6]], 0, units=50, seats=2)
    model = sm_ei.ei(simulation.formula, simulation.data, "people", kind="vote", seats=2)
    fits = dict.fromkeys(["Council", "Board"], model.fit(100, rng=0))
    plan = pd.Series(np.arange(50) % 2, simulation.data.index)
    book = read(sm_ei.report(fits, tmp_path / "r.xlsx", plan=plan, methods=[]))
    assert list(read_table(book, "The wins in each district", 1)["Counted"]) == [4, 4]
    assert list(read_table(book, "The plans compared", 1)["Contests in common"]) == [2]
    votes = simulation.data.groupby(plan)[fits["Council"].posterior.totals.candidates].sum()
    preferred = (
        read_table(book, "Each group's preferred candidate").loc["Council (2 seats)"].iloc[:2, 0]
    )
    wins = (votes.rank(axis=1, ascending=False) <= 2)[preferred].sum()
    assert list(read_table(book, "The plans compared", 1)["Mean districts won"]) == [wins.mean()]
    assert book.text.count("the mean is of the districts that one such candidate won") == 2


def test_tie_for_last_seat_leaves_first_candidate_winner(tmp_path):
    black = np.linspace(0, 1000, 41)
    white = 1000 - black
    data = pd.DataFrame({"black": black, "ames": 0.9 * black + 0.5 * white})
    data = data.assign(birch=0.6 * black + 0.2 * white, cole=0.2 * black + 0.6 * white)
    model = sm_ei.ei("ames + birch + cole ~ black", data, 1000, seats=2, measure="counts")
    book = read(sm_ei.report(model.fit(100, rng=0), tmp_path / "r.xlsx", methods=[]))
    table = read_table(book, "Each group's preferred candidate", 1)
    names = table["Preferred candidate"].str.removesuffix(" (not clear)")
    assert dict(zip(names, table["Result"], strict=True)) == {
        "ames": "won",
        "birch": "tied",
        "cole": "tied",
    }
    assert "went to ames. The last seat was tied." in book.text


@pytest.mark.slow
def test_plan_warnings_appear_in_report(fits, plans, tmp_path):
    with pytest.warns(sm_ei.DataWarning, match="rows 0, 1") as caught:
        text = render_text(fits, tmp_path, plan=plans["Sorted"][2:])
    assert len(caught) == 1 and "that a plan puts in no district" in text


@pytest.mark.slow
def test_findings_state_partial_coverage(simulations, plans, tmp_path):
    data, plan = simulations["governor"].data, plans["Sorted"]
    voted = (plan > 1) | (data.index == plan.idxmin())
    fit = sm_ei.ei("rep + dem ~ black", data, "n", abstain="rest", subset=voted).fit(100, 0)
    text = render_text(fit, tmp_path, groups="black", plan=plan)
    assert "was not on enough ballots to count in district 1." in text
    assert "enough ballots" not in render_text(
        fit, tmp_path, groups="black", plan=plan, min_coverage=0
    )


@pytest.mark.slow
def test_unclear_preference_counts_no_wins(fits, plans, tmp_path):
    text = render_text({"a": fits["governor"]}, tmp_path, groups="rest", plan=[plans["Sorted"]])
    assert 'No wins are counted under the plan "1"' in text


@pytest.mark.slow
def test_plan_requires_contest(simulations, plans, tmp_path):
    fit = sm_ei.ei("absent ~ black", simulations["governor"].data, "n", kind="turnout").fit(0)
    with expect_error("plan_needs_contest"):
        render_text({"a": fit}, tmp_path, plan=plans["Sorted"])


@pytest.mark.slow
def test_winner_includes_dropped_unit(simulations, tmp_path):
    data = simulations["governor"].data.copy()
    data.loc[len(data), ["n", "black", "rep", "dem"]] = [0, 0, 0, data["rep"].sum()]
    fit = sm_ei.ei("rep + dem ~ black", data, "n", abstain="rest", missing="drop").fit(0)
    text = render_text({"a": fit}, tmp_path)
    dropped_share = data["dem"].iloc[-1] / data[["rep", "dem"]].sum().sum()
    assert "The most votes in these precincts went to dem." in text
    assert f"The estimates leave out precincts with {dropped_share:.1%} of the votes" in text


@pytest.mark.slow
def test_actual_turnout_excludes_units_without_people(simulations, tmp_path):
    data = simulations["governor"].data.copy()
    turnout = data.eval("rep + dem").sum() / data["n"].sum()
    data.loc[len(data), ["n", "black", "rep", "dem"]] = [0, 0, 0, data["rep"].sum()]
    fit = sm_ei.ei("rep + dem ~ black", data, "n", abstain="rest", missing="drop").fit(0)
    book = read(sm_ei.report({"a": fit}, tmp_path / "r.xlsx", methods=[]))
    reported = (
        read_table(book, "Each group's estimated rates").loc["a"].loc["Turnout", "All (actual)"]
    )
    compared = fit.compare_methods("goodman").loc["turnout", ("all", "actual", "estimate")]
    assert [reported, compared] == pytest.approx([turnout] * 2)


@pytest.mark.slow
def test_actual_vote_includes_rows_without_total(simulations, tmp_path):
    data = simulations["governor"].data.assign(n=lambda table: table["n"][1:])
    counts = np.array([data["rep"].sum(), data["dem"].sum(), data["absent"][1:].sum()])
    fit = sm_ei.ei("rep + dem ~ black", data, "n", abstain="rest", missing="drop").fit(0)
    book = read(sm_ei.report(fit, tmp_path / "r.xlsx", among="all", methods=[]))
    reported = read_table(book, "Each group's estimated rates", 1)["All (actual)"]
    compared = fit.compare_methods("goodman", among="all")["all", "actual", "estimate"]
    np.testing.assert_allclose([reported[:3], compared[:3]], [counts / counts.sum()] * 2)


@pytest.mark.slow
def test_several_seats_give_shares_of_ballots(tmp_path):
    simulation = simulate_election(
        [[8, 4, 1, 1], [1, 1, 6, 4]], 0, units=50, seats=2, bullet=(0.3, 0)
    )
    fit = sm_ei.ei(simulation.formula, simulation.data, "people", kind="vote", seats=2).fit(
        100, rng=0
    )
    book = read(
        sm_ei.report({"Council": fit}, tmp_path / "r.xlsx", methods=["contextual", "goodman"])
    )
    table = read_table(book, "Each group's preferred candidate").loc["Council (2 seats)"]
    assert list(table["Preferred candidate"]) == ["a", "b", "c", "d"]
    truth = simulation.rates[[0, 0, 1, 1], [0, 1, 2, 3]]
    assert (table["Cohesion, lower"] < truth).all() and (truth < table["Cohesion, upper"]).all()
    assert (table["Cohesion, upper"] - table["Cohesion, lower"] < 0.25).all()
    actual = simulation.votes.sum(axis=(0, 1)) / simulation.ballots.sum()
    winners = table.loc[table["Result"] == "won", "Preferred candidate"]
    assert set(winners) == {"abcd"[k] for k in np.argsort(-actual)[:2]}
    methods = read_table(book, "The estimates of each method", 3).droplevel(0).xs("black")[:4]
    np.testing.assert_allclose(methods["All (actual)"], actual)
    for method in ("The contextual model", "Goodman's regression"):
        np.testing.assert_allclose(methods[method], simulation.rates[0], atol=0.08)


@pytest.mark.parametrize(
    ("index", "labels", "singular", "plural"),
    [
        pytest.param(None, {}, "A precinct", "precincts", marks=pytest.mark.slow),
        pytest.param("County_FIPS", {}, "A county", "counties", marks=pytest.mark.slow),
        ("county", {"unit": "election district"}, "An election district", "election districts"),
    ],
)
def test_unit_noun_follows_index_or_label(
    simulations, plans, tmp_path, index, labels, singular, plural
):
    data = simulations["governor"].data.rename_axis(index)
    fit = sm_ei.ei("rep + dem ~ black", data, "n", abstain="rest").fit(50, rng=0)
    labels = labels | {"dem": "A unit party"}
    text = render_text({"a": fit}, tmp_path, labels=labels, plan=plans, methods=["homogeneous"])
    assert (
        f"the totals of 80 {plural}. {singular} here is" in text and f"Homogeneous {plural}" in text
    )
    assert "was A unit party, with" in text and not re.search(r"\bunits?\b(?! party)", text)


@pytest.mark.slow
def test_unused_labels_are_named_in_warning(fits, tmp_path):
    labels = LABELS | {"blak": "Black", ("Sherif", "dem"): "Dunn", 79: "a unit", 80: "no unit"}
    with expect_warning("unused_labels") as notices:
        render_text(fits, tmp_path, labels={key: labels[key] for key in labels if key != "black"})
    (notice,) = notices
    assert notice.fields["keys"] == ["blak", ("Sherif", "dem"), 80]
    assert "['blak', ('Sherif', 'dem'), 80]" in notice.message


def test_coalition_is_reported_as_group(tmp_path):
    names = ["white", "black", "latino"]
    rates = [[0.48, 0.08, 0.44], [0.03, 0.42, 0.55], [0.05, 0.25, 0.70]]
    simulation = sm_ei.simulate_rxc(
        100, pd.DataFrame(rates, names, OUTCOMES), mixing=[1.2, 0.6, 0.6], rng=0
    )
    data = simulation.data.eval("both = black + latino")
    fit = sm_ei.ei("rep + dem ~ white + black + latino", data, "n", abstain="rest").fit(200, rng=0)
    plan = pd.qcut(data["both"] / data["n"], 2, labels=False)
    options = {"groups": [["black", "latino"]], "plan": plan, "methods": ["contextual", "goodman"]}
    book = read(sm_ei.report({"a": fit, "b": fit}, tmp_path / "r.xlsx", **options))
    table, name = read_table(book, "Each group's preferred candidate").loc["a"], "black and latino"
    assert list(table.index) == [name, "of whom black", "of whom latino", "white"]
    assert "lack voters and latino voters clearly preferred the same candidate in both" in book.text

    counts = fit.draws(counts=True)
    both = counts["black"] + counts["latino"]
    support = both["dem"] / (both["dem"] + both["rep"])
    reported = table.loc[name].filter(like="Cohesion").to_numpy(float)
    np.testing.assert_allclose(reported, [support.mean(), *support.quantile([0.025, 0.975])])
    votes = simulation.truth.unstack().mul(data[names].sum(), axis=0).loc[names[1:]].sum()
    assert (
        reported[1]
        < votes["dem"] / (votes["dem"] + votes["rep"])
        < reported[2]
        < reported[1] + 0.25
    )
    gap = support - fit.draws(among="voters")["white", "dem"]
    assert table.loc["white", f"Gap with {name}"] == pytest.approx(100 * gap.mean())
    assert read_table(book, "Each group's estimated rates").loc["a"].loc[
        "Turnout", name
    ] == pytest.approx(1 - both["rest"].mean() / data["both"].sum())

    merged = sm_ei.goodman("rep + dem ~ white + both", data, "n", abstain="rest", among="voters")
    merged, methods = (
        merged.loc["both", "dem"],
        read_table(book, "The estimates of each method", 3).xs("a"),
    )
    assert methods.loc[(name, "dem"), "Goodman's regression"] == pytest.approx(merged["estimate"])
    assert methods.loc[(name, "dem"), "The contextual model"] == pytest.approx(reported[0])
    bounds = read_table(book, "The bounds on each group's rate").loc["a", name][
        ["At least", "At most"]
    ]
    np.testing.assert_allclose(bounds.astype(float), merged[["bound_lower", "bound_upper"]])
    sums = data.groupby(plan).sum()
    wins = read_table(book, "The wins in each district", 1)
    np.testing.assert_allclose(wins[f"{name} share"], sums["both"] / sums["n"])
