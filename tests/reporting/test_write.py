"""``report`` on each kind of result."""

import re

import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot

import sm_ei
from tests.reporting.readers import Page, read
from tests.storage.make_fixtures import KINDS

FLORIDA = sm_ei.datasets.load_florida_2000()
QUICK_KINDS = ("contextual", "subsets")


@pytest.mark.parametrize(
    "kind",
    [kind if kind in QUICK_KINDS else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS],
)
def test_html_is_self_contained_for_every_result(kind, tmp_path):
    results = KINDS[kind]()
    page = Page(sm_ei.report(results, tmp_path / "report.html"))
    assert page.sources and all(source.startswith("data:image/png") for source in page.sources)
    assert re.search("[0-9a-f]{64}", page.text) and f"sm_ei {sm_ei.__version__}" in page.text
    assert not pyplot.get_fignums() and "<table" in results._repr_html_()


@pytest.mark.slow
def test_findings_give_estimates(overseas_fit, tmp_path):
    text = Page(sm_ei.report(overseas_fit, tmp_path / "r.html")).text
    row = overseas_fit.estimates().iloc[0]
    rate = "{:.0%} ({:.0%} to {:.0%})".format(*row[["estimate", "ci_lower", "ci_upper"]])
    assert f"In the group invalid, the rate of gore was {rate}." in text
    assert "between the group invalid and other groups is not clear" in text
    assert (
        "candidate" not in text
        and "Places with a total of 0: 10 rows" in text
        and "Gilchrist" in text
    )
    assert "King's model" in text and "iterated" not in text


@pytest.mark.slow
def test_workbook_omits_summary_rates_and_answer_note(overseas_fit, tmp_path):
    text = read(sm_ei.report(overseas_fit, tmp_path / "r.xlsx", methods=[])).text
    summary = overseas_fit.summary()
    assert [table.title in text for table in summary.tables] == [True, False, True]
    assert [notice.code for notice in summary.notices if notice.message not in text] == ["answer"]


def test_among_mapping_must_name_a_model(overseas_fit, tmp_path):
    fits = sm_ei.Fits({"a": overseas_fit}, {}, 0)
    with pytest.raises(sm_ei.DataError, match=r"among=.*\['a'\]"):
        sm_ei.report(fits, tmp_path / "r.html", among={"b": "all"})
    with pytest.raises(sm_ei.DataError, match=r"among=.*\['a'\]"):
        fits.estimates(among={"b": "all"})


@pytest.mark.slow
def test_digest_depends_only_on_data(overseas, tmp_path):
    def render_page(data):
        return sm_ei.report(
            {"a": smf.ei("gore ~ invalid", data, "ballots").fit(0, 0)}, tmp_path / "r.html"
        ).read_text("utf-8")

    first, changed = (
        render_page(overseas),
        render_page(overseas.assign(gore=overseas["gore"] + (overseas.index == "Duval"))),
    )
    assert render_page(overseas.convert_dtypes()) == first
    assert re.search(">[0-9a-f]{64}<", first)[0] != re.search(">[0-9a-f]{64}<", changed)[0]


@pytest.mark.slow
def test_html_escapes_labels(overseas, tmp_path):
    markup = "<script>{{7*7}}</script>"
    data = overseas.rename(columns={"gore": markup}).rename({"Glades": "<iframe>"})
    fits = sm_ei.fit_many(
        {"<b>": smf.ei(f'Q("{markup}") ~ invalid', data, "ballots")}, draws=100, rng=0
    )
    page = Page(sm_ei.report(fits, tmp_path / "r.html", title="<i>"))
    assert not {"script", "iframe", "b", "i"} & page.tags and markup in page.text


def test_failed_report_keeps_existing_file(overseas_fit, tmp_path):
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(ValueError, match="'valid'"):
        sm_ei.report(overseas_fit, tmp_path / "r.html", groups=["valid"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_fits_combine_polarization_and_estimates():
    simulation = sm_ei.simulate_rxc(40, rng=0)
    fits = sm_ei.fit_many(
        {
            "a": smf.ei("o1 + o2 ~ g1", simulation.data, "n"),
            "b": smf.ei("o2 + o3 ~ g1", simulation.data, "n"),
        },
        draws=100,
        rng=0,
    )
    assert list(fits.polarization("g1", "rest", among="named").index) == [
        ("a", "o1"),
        ("a", "o2"),
        ("b", "o2"),
        ("b", "o3"),
    ]
    points = fits.plot_estimates(among={"a": ["o1", "o2"]}).axes[0].lines[0].get_xdata()
    assert list(points) == [
        *fits["a"].estimates(among="named").loc["g1", "adjusted"],
        *fits["b"].estimates().loc["g1", "adjusted"],
    ]


def test_report_works_after_remove_data(tmp_path):
    fit = sm_ei.boxcox_ols("buchanan ~ lhisp", sm_ei.datasets.load_florida_2000(), "n").fit()
    fit.remove_data()
    sm_ei.report(fit, tmp_path / "report.html")
    assert "lhisp" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("missing_count", "is_mentioned"), [pytest.param(3, False, marks=pytest.mark.slow), (10, True)]
)
def test_findings_mention_many_dropped_rows(tmp_path, missing_count, is_mentioned):
    data = FLORIDA.assign(lpop=FLORIDA["lpop"].iloc[missing_count:])
    fits = {
        name: sm_ei.screen(f"{name} ~ lpop", data, "n", missing="drop")
        for name in ("nader", "browne")
    }
    page = sm_ei.report(fits, tmp_path / "r.html").read_text("utf-8")
    opening = page.split("Findings</h2>")[1].split("<h")[0]
    assert ("Of the rows, 15% in both analyses were dropped" in opening) == is_mentioned
    assert (
        "were dropped" in opening
    ) == is_mentioned and f"missing value in lpop: {missing_count} rows" in page
