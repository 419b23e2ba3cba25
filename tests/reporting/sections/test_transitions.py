"""The report on voter transitions."""

import html
import re
import zipfile

import pandas as pd
import pytest

import sm_ei
from sm_ei.ecological.posterior import batches, units
from tests.reporting.readers import read

FIRST, SECOND = ["red1", "blue1", "home1"], ["red2", "blue2", "home2"]
RATES = pd.DataFrame([[0.7, 0.02, 0.28], [0.03, 0.9, 0.07], [0.2, 0.03, 0.77]], FIRST, SECOND)
FORMULA = "red2 + blue2 + home2 ~ red1 + blue1 + home1"
TOWNS = sm_ei.simulate_rxc(45, RATES, rng=0).data.assign(county=["North", "South", "West"] * 15)
CHANGED_ROLLS = TOWNS.assign(home1=TOWNS["home1"] + 9 * (TOWNS.index % 2), red2=TOWNS["red2"] + 4)


@pytest.fixture
def render_text(tmp_path):
    def render(results, **options):
        page = sm_ei.report(results, tmp_path / "report.html", **options).read_text("utf-8")
        return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page)).split())

    return render


def format_interval(draws):
    return "{:.0%} ({:.0%} to {:.0%})".format(draws.mean(), *draws.quantile([0.025, 0.975]))


@pytest.mark.slow
def test_findings_give_outflows_and_inflows(render_text):
    results = sm_ei.ei(FORMULA, TOWNS, "n", transition=True).fit(200, 0)
    page, counts = render_text(results, labels={"red1": "<Reds> $5"}), results.draws(counts=True)
    assert not re.search("(?i)polari|cohesion|preferred candidate", page)
    outflow = format_interval(results.draws()["red1", "red2"])
    assert f"<Reds> $5 ({TOWNS['red1'].sum():,} people): to red2, {outflow};" in page
    inflow = format_interval(counts["blue1", "blue2"] / TOWNS["blue2"].sum())
    assert f"blue2 ({TOWNS['blue2'].sum():,} people): from blue1, {inflow}" in page


def test_regions_get_findings_and_tables(render_text):
    results = sm_ei.ei(FORMULA, TOWNS, "n", transition=True, regions="county").fit(200, 0)
    page, draws = render_text(results, groups=["red1"]), results.draws(units=TOWNS["county"])
    regional = draws.xs(("red1", "red2"), axis=1, level=[1, 2])
    lowest = regional.mean().idxmin()
    assert f"red1 → red2: lowest in {lowest}, {format_interval(regional[lowest])};" in page
    people = TOWNS.groupby("county")["red1"].sum()
    assert f"West {people['West']:,} {format_interval(regional['West'])}" in page
    assert "red2: where they came from, by region" in page and "blue1: where they went" not in page


@pytest.mark.slow
def test_batched_regions_give_same_report(render_text, monkeypatch):
    towns = TOWNS.assign(county=[1.0, 2.0, 3.0] * 15)
    results = sm_ei.ei(FORMULA, towns, "n", transition=True, regions="county").fit(200, 0)
    expected = render_text(results)
    assert re.search(r"lowest in region \d, ", expected) and "Each region has its own" in expected
    monkeypatch.setattr(units, "_MAX_SUMMED_VALUES", 2 * results.posterior.totals.counts.size)
    monkeypatch.setattr(batches, "_BATCH_NUMBERS", units._MAX_SUMMED_VALUES)
    assert render_text(results) == expected


def test_methods_list_impossible_flows(render_text):
    towns = sm_ei.simulate_rxc(
        45, RATES.assign(red2=[0.7, 0, 0.2], home2=[0.28, 0.1, 0.77]), rng=0
    ).data
    results = sm_ei.ei(FORMULA, towns, "n", transition=True, zeros=[("blue1", "red2")]).fit(0)
    assert "taken to be impossible: blue1 → Reds." in render_text(results, labels={"red2": "Reds"})


@pytest.mark.slow
def test_tiny_share_lies_within_interval(render_text):
    towns = TOWNS.assign(red2=TOWNS["red2"] + (TOWNS.index < 9))
    page = render_text(sm_ei.ei(FORMULA, towns, rolls="explicit").fit(200, 0))
    assert "<1% (0% to <1%)" in page and "(0% to 0%)" not in page


@pytest.mark.slow
def test_methods_explain_rolls(render_text):
    results = sm_ei.ei(FORMULA, CHANGED_ROLLS, rolls="explicit", abstain=("home1", "home2")).fit(0)
    page = render_text(results)
    assert re.search(r"entered the roll 92 \S+ \S+ \S+ none", page)
    assert "net gain" in page and "rolls='explicit'" in page and "no intervals" in page
    assert "To left the roll" not in render_text(results, among="voters")


@pytest.mark.parametrize("suffix", ["xlsx", pytest.param("docx", marks=pytest.mark.slow)])
def test_docx_and_xlsx_take_several_results(suffix, tmp_path):
    fits = [
        sm_ei.ei(formula, TOWNS, "n", transition=True).fit(100, 0)
        for formula in (FORMULA, "blue2 ~ blue1")
    ]
    results = {"average": fits[0].bma([]), "adjusted": fits[1].adjusted()}
    with zipfile.ZipFile(sm_ei.report(results, tmp_path / f"report.{suffix}")) as parts:
        content = b"".join(map(parts.read, parts.namelist()))
    assert b"Where each outcome came from" in content


def test_transition_rejects_plan(render_text):
    with pytest.raises(sm_ei.DataError, match="transition=False"):
        render_text(sm_ei.ei(FORMULA, TOWNS, "n", transition=True).fit(0), plan=TOWNS["county"])


@pytest.mark.slow
def test_record_digest_depends_on_regions(render_text):
    relabelled = TOWNS.assign(county=TOWNS["county"].sort_values().to_numpy())
    options = {"regions": "county", "zeros": [("red1", "blue2")], "mismatch": "drop"}
    pages = [
        render_text(sm_ei.ei(FORMULA, table, "n", **options).fit(0))
        for table in (TOWNS, relabelled)
    ]
    assert "Regions 3, from county Impossible cells red1 and blue2" in pages[0]
    assert len({re.search("[0-9a-f]{64}", page)[0] for page in pages}) == 2


def test_workbook_lists_rows_whose_rolls_differ(tmp_path):
    results = sm_ei.ei(FORMULA, CHANGED_ROLLS, rolls="scale").fit(0, 0)
    book = read(sm_ei.report(results, tmp_path / "r.xlsx"))
    _, *rows = book.tables["Every row that was dropped or changed"]
    assert [row[:2] for row in rows] == [[str(label), "rescaled"] for label in CHANGED_ROLLS.index]
