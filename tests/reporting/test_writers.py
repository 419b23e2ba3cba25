"""The three formats have the same content, and users' text stays text in each."""

import io
import re
import zipfile

import lxml.etree
import lxml.html
import matplotlib.style
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import RendererAgg

import sm_ei
from sm_ei.base.plotting import escape_unprintable
from sm_ei.reporting import numbers
from sm_ei.reporting.document import Bullets, Chapter, Document, Heading, Paragraph, Table
from sm_ei.reporting.writers import docx, html, xlsx
from tests.reporting.readers import read

WRITERS = {".html": html, ".docx": docx, ".xlsx": xlsx}
SUFFIX_SWEEP = [
    ".html",
    *(pytest.param(name, marks=pytest.mark.slow) for name in (".docx", ".xlsx")),
]
MARKUP_LABELS = {
    "mayor": "=1+1",
    "g1": "<b>g</b>",
    "g2": r"$\frac{a$",
    "o1": "{{7*7}}&lt;",
    "o2": "_x0041_\x07\x00",
    "o3": r"@a\$b$ 5%",
    "unit": r"$\1<u>$",
}


@pytest.fixture(scope="module")
def fits():
    data = sm_ei.simulate_rxc(30, rng=0).data
    model = sm_ei.ei("o1 + o2 + o3 ~ g1 + g2", data, "n", kind="vote")
    return sm_ei.fit_many({"mayor": model}, draws=100, rng=0, progress=False)


@pytest.fixture
def drawn_texts(monkeypatch):
    """Each string drawn in a figure, and whether it was parsed as mathtext."""
    texts, draw = [], RendererAgg.draw_text

    def record_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
        texts.append((s, ismath))
        draw(self, gc, x, y, s, prop, angle, ismath, mtext)

    monkeypatch.setattr(RendererAgg, "draw_text", record_text)
    return texts


def write_blocks(directory, suffix, *blocks, title="Title"):
    path = directory / f"r{suffix}"
    path.write_bytes(
        WRITERS[suffix].render(
            Document(title, [], [Chapter("Tables", blocks)], Chapter("", [])).finalize()
        )
    )
    return path


@pytest.mark.slow
def test_writers_give_same_content(fits, tmp_path):
    page, file, book = (
        read(sm_ei.report(fits, tmp_path / f"r{suffix}", methods="goodman")) for suffix in WRITERS
    )
    assert page.tables == file.tables and list(page.tables) == list(book.tables)[: len(page.tables)]
    assert page.picture_count == file.picture_count == book.picture_count == 3
    sentences = [line for line in page.text.splitlines() if line.endswith(".")]
    assert len(sentences) > 20
    assert all(line in file.text and line in book.text for line in sentences)
    header, *rows = book.tables["Each group's estimated rates"]
    column = header.index("g2")
    expected = fits["mayor"].estimates().loc["g2"].filter(like="adjusted")
    assert header[column : column + 3] == ["g2", "g2, lower", "g2, upper"]
    np.testing.assert_allclose([row[column : column + 3] for row in rows[:3]], expected, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", WRITERS)
def test_labels_stay_text_in_prose_tables_and_pictures(fits, tmp_path, drawn_texts, suffix):
    with matplotlib.rc_context({"text.usetex": True}):
        plan = {"=A2": pd.Series(["<i>1", "@2"] * 15)}
        path = sm_ei.report(
            fits, tmp_path / f"r{suffix}", "=A1", labels=MARKUP_LABELS, plan=plan, methods=[]
        )
    report, expected = (
        read(path),
        {name: escape_unprintable(label) for name, label in MARKUP_LABELS.items()},
    )
    if suffix == ".xlsx":  # openpyxl reads Excel's escape of "_x" wrongly, so see the XML
        assert b"_x005F_x0041_" in zipfile.ZipFile(path).read("xl/sharedStrings.xml")
        del expected["o2"]
    assert all(label in report.text for label in [*expected.values(), "=A1", "=A2", "<i>1", "@2"])
    assert not any(ismath for _, ismath in drawn_texts)
    in_pictures = "\n".join(text for text, _ in drawn_texts)
    assert all(expected[name] in in_pictures for name in ("mayor", "g1", "g2"))
    body = report.text.split("The data, and how to rerun this")[0]
    assert not re.search(r"\b(mayor|g1|g2|o1|o2|o3|rest)\b(?! on| mostly)", body + in_pictures)


@pytest.mark.parametrize(
    "name",
    [
        MARKUP_LABELS["g2"],
        *(pytest.param(MARKUP_LABELS[key], marks=pytest.mark.slow) for key in ("o2", "o3")),
    ],
)
def test_column_names_stay_text_in_pictures(overseas, tmp_path, drawn_texts, name):
    data = overseas.rename(columns={"gore": name})
    fit = sm_ei.ei(f"Q({name!r}) ~ invalid", data, "ballots", measure="counts").fit(50, rng=0)
    assert escape_unprintable(name) in read(sm_ei.report(fit, tmp_path / "r.docx", methods=[])).text
    assert sum(escape_unprintable(name) in text for text, _ in drawn_texts) >= 5
    assert not any(ismath for _, ismath in drawn_texts)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIX_SWEEP)
@given(text=st.text(st.characters(exclude_characters="_"), min_size=1))
@example(text="<r><t>x</t></r>")
@example(text="<r>&</r>")
@example(text="{=SUM(A1)}")
@example(text="https://example.com")
@example(text="007")
@example(text="a\ud800\u202e\r\nb")
def test_writers_round_trip_any_text(tmp_path_factory, suffix, text):
    table = Table(text, [text, "b"], [[text, text]], note=text)
    blocks = Heading(text), Paragraph(text), Bullets([text]), table
    path = write_blocks(tmp_path_factory.getbasetemp(), suffix, *blocks, title=text)
    (rows,) = read(path).tables.values() if text.strip() else [[[], [escape_unprintable(text)] * 2]]
    assert rows[1] == [escape_unprintable(text)] * 2
    if suffix == ".html":
        assert not lxml.html.parse(path).xpath(
            "(//td/* | //th/*)[not(self::wbr)] | //p/* | //li/* | //h1/*"
        )
    else:
        with zipfile.ZipFile(path) as archive:
            parts = [archive.read(name) for name in archive.namelist() if name.endswith(".xml")]
        assert all(lxml.etree.fromstring(part) is not None for part in parts)


@pytest.mark.slow
def test_long_names_break_at_underscores(fits, tmp_path, drawn_texts):
    path = sm_ei.report(fits, tmp_path / "r.html", labels={"g1": "pct_non_asian_vote"}, methods=[])
    assert "pct_<wbr>non_<wbr>asian_<wbr>vote</th>" in path.read_text("utf-8")
    assert {"pct_non_asian_", "vote"} <= {text for text, _ in drawn_texts}


@pytest.mark.parametrize(("columns", "crowded"), [(4, False), (9, True)])
def test_html_shrinks_only_wide_tables(tmp_path, columns, crowded):
    cell = numbers.Estimate.from_values(numbers.format_percent, 0.4, 0.3, 0.5)
    table = Table("T", ["", *["pct_non_asian_vote"] * columns], [["a" * 30, *[cell] * columns]])
    page = write_blocks(tmp_path, ".html", table).read_text("utf-8")
    assert ('class="crowded" style="--scale:0.' in page) == crowded and "a<wbr>a" in page


def test_printable_escapes_control_characters():
    assert escape_unprintable("a\r\nb\x07\u202e") == r"a b\x07\u202e"
    assert escape_unprintable("Peña 李 می‌خواهم") == "Peña 李 می‌خواهم"


def test_format_points_omits_sign_of_rounded_zero():
    texts = [numbers.format_points(value).text for value in (0.004, -0.004, 0.006, -0.02, np.nan)]
    assert texts == ["0", "0", "+1", "−2", ""]


def test_split_columns_repeats_leading_columns():
    parts = Table("T", list("abcde"), [list("vwxyz")]).split_columns(2, 2)
    assert [(part.title, "".join(part.header), "".join(part.rows[0])) for part in parts] == [
        ("T (1 of 2)", "abc", "vwx"),
        ("T (2 of 2)", "abde", "vwyz"),
    ]


def test_format_probability_rounds_down():
    texts = [
        numbers.format_probability(value).text for value in (0.001, 0.57, 0.946, 0.95, 1, np.nan)
    ]
    assert texts == ["under 1%", "57%", "94%", "95%", "over 99%", ""]


def test_xlsx_keeps_long_text_and_non_finite_numbers(tmp_path):
    words = [f"unit{k}" for k in range(6000)]  # more than one cell holds
    cells = [
        numbers.format_count(np.nan),
        numbers.format_amount(np.inf),
        numbers.format_probability(1),
    ]
    table = Table("Odd", ["", "a", "b", "c"], [["x", *cells]])
    path = write_blocks(tmp_path, ".xlsx", Paragraph(" ".join(words)), table)
    assert re.findall(r"unit\d+", read(path).text) == words
    assert read(path).tables["Odd"][1] == ["x", None, "inf", 1]
    assert openpyxl.load_workbook(path)["Table 1"]["A3"].quotePrefix


def test_xlsx_stores_summary_values_as_numbers(overseas_fit, tmp_path):
    tables = map(Table.from_summary, overseas_fit.summary().tables)
    _, *rows = read(write_blocks(tmp_path, ".xlsx", *tables)).tables[
        "Parameters at the posterior mode"
    ]
    np.testing.assert_allclose([row[1] for row in rows], overseas_fit.params, rtol=1e-12)


@pytest.mark.parametrize("name", ["r.pdf", "r.doc", "r.xls", "r", "r.html.txt"])
def test_report_rejects_unknown_suffix_first(tmp_path, name):
    with pytest.raises(ValueError, match=r"\.html.*\.docx.*\.xlsx"):
        sm_ei.report("not even a result", tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_report_rejects_missing_directory_first(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        sm_ei.report("not even a result", tmp_path / "absent" / "r.DOCX")


USER_RC_PARAMS = {
    "text.usetex": True,
    "text.parse_math": False,
    "font.family": "serif",
    "font.size": 22,
    "figure.dpi": 37,
    "savefig.bbox": "tight",
    "savefig.transparent": True,
    "axes.grid": True,
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIX_SWEEP)
def test_report_ignores_and_preserves_rc_params(fits, tmp_path, suffix):
    def render_pictures():
        content = sm_ei.report(fits, tmp_path / f"r{suffix}", methods=[]).read_bytes()
        if suffix == ".html":
            return re.findall(rb"data:image/png;base64,[^\"]+", content)
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return [archive.read(name) for name in archive.namelist() if name.endswith(".png")]

    expected = render_pictures()
    with matplotlib.style.context(["dark_background", USER_RC_PARAMS]):
        rc_params = matplotlib.rcParams.copy()
        assert expected and render_pictures() == expected
        assert matplotlib.rcParams == rc_params


@pytest.mark.slow
def test_report_creates_no_pyplot_figure(fits, tmp_path, monkeypatch):
    """So neither the user's backend nor interactive mode affects it."""
    monkeypatch.delattr("matplotlib.pyplot.figure")
    page = sm_ei.report(fits, tmp_path / "r.html", methods=[]).read_text("utf-8")
    assert "data:image/png" in page
