"""The command, from its example files and from those files as people save them."""

import hashlib
import io
import re

import docx
import pandas as pd
import pytest

import sm_ei
from sm_ei.cli.advice import translate_advice
from sm_ei.cli.main import main
from sm_ei.ecological.table_results import TableResults
from tests.reporting.readers import read

CONFIG = "analysis.toml"


def replace_text(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), "utf-8")


@pytest.fixture(autouse=True)
def store_strings_without_pyarrow():
    """As after a plain install, which has no pyarrow."""
    with pd.option_context("mode.string_storage", "python"):
        yield


@pytest.fixture
def create_case(tmp_path, capsys):
    def create(analysis):
        assert main(["init", analysis, str(tmp_path)]) == 0
        capsys.readouterr()
        return tmp_path

    return create


@pytest.fixture
def check(tmp_path, capsys):
    """Return the printed ledger, or the error, which must be one line."""

    def run(expected_status=0):
        status = main(["check", str(tmp_path / CONFIG)])
        output, error = capsys.readouterr()
        assert status == expected_status, error
        assert len(error.splitlines()) == expected_status and "Error(" not in error
        assert not (tmp_path / "output").exists()
        return error or output

    return run


def test_run_polarization_matches_python_and_resumes(create_case, monkeypatch):
    case = create_case("polarization")
    replace_text(case / CONFIG, "# methods =", "methods =")
    assert main(["run", str(case / CONFIG)]) == 0
    returns, units = (pd.read_csv(case / name) for name in ("returns.csv", "precincts.csv"))
    expected = sm_ei.fit_many(sm_ei.contests(returns, units, ["black", "white"], "adults"), rng=1)
    pd.testing.assert_frame_equal(
        sm_ei.load(case / "output/fits.pkl").estimates(), expected.estimates()
    )
    first = read(case / "output/report.xlsx")
    assert hashlib.sha256((case / "returns.csv").read_bytes()).hexdigest() in first.text
    assert "The wins in each district" in first.tables

    def fail(*_arguments, **_options):
        raise AssertionError("computed again")

    monkeypatch.setattr(sm_ei.EcologicalInferenceContextual, "fit", fail)
    monkeypatch.setattr(TableResults, "compare_methods", fail)
    assert main(["run", str(case / CONFIG)]) == 0
    assert read(case / "output/report.xlsx").tables == first.tables


def test_run_transitions_merges_and_allocates_rows(create_case):
    case = create_case("transitions")
    table = pd.read_csv(case / "elections.csv")
    expected = table[["red20", "red24"]].sum() + 40
    old, new = table[:1].copy(), table[:1].assign(town="New")
    old[["red24", "blue24", "green24"]], new[["red20", "blue20", "green20", "roll"]] = None, None
    postal = pd.DataFrame(
        {**dict.fromkeys(table, 0), "town": "Postal", "red20": 40, "red24": 40}, [0]
    )
    pd.concat([old, table[1:], new, postal]).to_csv(case / "elections.csv", index=False)
    with (case / CONFIG).open("a") as file:
        file.write(
            '[[merge]]\nrows = {town = ["Town 1", "New"]}\n[[allocate]]\nrows = {town = "post*"}\n'
        )
    assert main(["run", str(case / CONFIG)]) == 0
    counts = sm_ei.load(case / "output/fit.pkl").table(counts=True)
    assert [counts.loc["red20", "total"], counts.loc["total", "red24"]] == expected.tolist()
    assert "[2, 122]" in read(case / "output/report.docx").text  # the merged rows
    assert (case / "output/flows.png").read_bytes().startswith(b"\x89PNG")


def test_run_screen_finds_planted_miscount(create_case):
    case = create_case("screen")
    assert main(["run", str(case / CONFIG)]) == 0
    assert sm_ei.load(case / "output/screen.pkl").outlier_test().index[0] == "Station 17"
    assert not sm_ei.load(case / "output/forensics.pkl").get_tests()["flagged"].any()
    assert any(
        "Station 17" in item.text for item in docx.Document(case / "output/report.docx").paragraphs
    )


def write_excel(table):
    buffer = io.BytesIO()
    table.to_excel(buffer, index=False)
    return buffer.getvalue()


# By name: the file's content, and any setting that it needs with the key that the error must name.
VARIANTS = {
    "byte_order_mark": (lambda table: table.to_csv(index=False).encode("utf-8-sig"), None, None),
    "windows_line_ends": (
        lambda table: table.to_csv(index=False, lineterminator="\r\n").encode(),
        None,
        None,
    ),
    "empty_rows": (
        lambda table: table.to_csv(index=False).replace("\n", "\n\n,,,\n", 9).encode(),
        None,
        None,
    ),
    "upper_case": (
        lambda table: table.rename(columns=str.upper).to_csv(index=False).encode(),
        None,
        None,
    ),
    "title_row": (
        lambda table: b"Returns\n" + table.to_csv(index=False).encode(),
        "header_row = 2",
        "header_row",
    ),
    "padded_title_row": (
        lambda table: b"Returns,,,\n" + table.to_csv(index=False).encode(),
        "header_row = 2",
        "header_row",
    ),
    "semicolons": (
        lambda table: table.to_csv(index=False, sep=";").encode(),
        'separator = ";"',
        "separator",
    ),
    "decimal_commas": (
        lambda table: (
            table.astype({"votes": float}).to_csv(index=False, sep=";", decimal=",").encode()
        ),
        'separator = ";"\ndecimal = ","',
        "separator",
    ),
    "windows_encoding": (
        lambda table: table.assign(note="é").to_csv(index=False).encode("cp1252"),
        'encoding = "cp1252"',
        "encoding",
    ),
}


@pytest.mark.parametrize(("write", "setting", "key"), VARIANTS.values(), ids=VARIANTS)
def test_check_variant_gives_same_ledger_or_names_setting(create_case, check, write, setting, key):
    case = create_case("polarization")
    expected = check()
    (case / "returns.csv").write_bytes(write(pd.read_csv(case / "returns.csv")))
    if setting:
        error = check(1)
        assert key in error
        assert "returns.csv" in error
        replace_text(case / CONFIG, "[returns]\n", f"[returns]\n{setting}\n")
    assert check() == expected


def test_check_excel_gives_same_ledger(create_case, check):
    case = create_case("polarization")
    expected = check()
    (case / "returns.xlsx").write_bytes(write_excel(pd.read_csv(case / "returns.csv")))
    replace_text(case / CONFIG, "returns.csv", "returns.xlsx")
    assert check() == expected.replace("returns.csv", "returns.xlsx")


@pytest.mark.parametrize("mark", [".", ","])
def test_check_thousands_mark_is_never_read_as_decimal(create_case, check, mark):
    case = create_case("polarization")
    expected, units = check(), pd.read_csv(case / "precincts.csv")
    assert units["adults"].max() > 1000
    units["adults"] = units["adults"].map("{:,}".format).str.replace(",", mark)
    units.to_csv(case / "precincts.csv", index=False)
    assert all(word in check(1) for word in ("precincts.csv", "'adults'", "thousands"))
    decimal = "," if mark == "." else "."
    replace_text(
        case / CONFIG, "[units]\n", f'[units]\nthousands = "{mark}"\ndecimal = "{decimal}"\n'
    )
    assert check() == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("total =", "totl =", ["'totl'", "'total'"]),
        ('"adults"', '"adult"', ["precincts.csv", "'adult'", "total under [contests]", "'adults'"]),
        ("seed = 1", "", ["seed"]),
        ("seed = 1", 'seed = "1"', ["seed", "whole number"]),
        ("seed = 1", "seed = ", ["analysis.toml", "line 4"]),
        ('"returns.csv"', '"absent.csv"', ["absent.csv", "file under [returns]"]),
        ('"polarization"', '"polarisation"', ['"polarization"']),
        ("# min_coverage = 0.9", "min_coverage = 90", ["min_coverage", "90"]),
        ('black = "Black"', "majority = true", ["majority", "[labels]"]),
        ('white = "White"', 'white = "Black"', ["'white'", "'black'", "'Black'", "[labels]"]),
        ('white = "White"', 'Cole = "Dunn"', ["'Cole'", "'Dunn'", "[labels]"]),
        ('name = "Proposed"', 'name = "Enacted"', ["'Enacted'", "name under [[plans]]"]),
        ("# keep = ", "keep = ", ["'U.S. *'", "returns.csv", "'office'"]),
        ('# methods = ["contextual"', 'methods = ["contextal"', ["'contextual'"]),
        (
            'district = "enacted"',
            'district = "ward"',
            ["plans.csv", "'ward'", "district under [[plans]]"],
        ),
    ],
)
def test_check_bad_setting_is_named(create_case, check, old, new, expected):
    replace_text(create_case("polarization") / CONFIG, old, new)
    error = check(1)
    assert [text for text in expected if text not in error] == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('# focus = "Red"', 'focus = "Rde"', ["focus under [[charts]]", "'Rde'", "mean 'Red'"]),
        ('blue24 = "Blue"', 'blue24 = "Red"', ["'Red'", "[labels]"]),
        (
            '# labels = { rest = "Non-voters" }',
            'labels = { rest = "Red" }',
            ["[[charts]]", "'Red'"],
        ),
        ('"#D7263D"', '"reddish"', ["[report]", "'reddish'"]),
    ],
)
def test_check_bad_chart_setting_is_named(create_case, check, old, new, expected):
    replace_text(create_case("transitions") / CONFIG, old, new)
    error = check(1)
    assert [text for text in expected if text not in error] == []


def test_check_advice_is_a_setting_that_answers_the_question(create_case, check):
    case = create_case("polarization")
    returns = pd.read_csv(case / "returns.csv")
    is_variant = (returns["candidate"] == "Birch") & (returns.index % 4 == 0)
    returns.loc[is_variant, "candidate"] = "Zoë O'Birch"
    returns.to_csv(case / "returns.csv", index=False)
    setting = re.search(r"Set (aliases = \{.*?\})", check(1))[1]
    assert setting == """aliases = { "Zoë O'Birch" = "Birch" }"""
    replace_text(case / CONFIG, "[contests]\n", f"[contests]\n{setting}\n")
    assert "summed: names of one candidate" in check()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass primary=True, or pass seats=.", "Set primary = true, or set seats."),
        ("pass on=['county', 'precinct'].", 'set on = ["county", "precinct"].'),
        ("aliases={7: ...}, or pass crosswalk=.", 'aliases = { "7" = "..." }, or set [crosswalk].'),
        ("the units' 'A special=True'", "the units' 'A special=True'"),
        ("seats={'A special=True': 2}", 'seats = { "A special=True" = 2 }'),
    ],
)
def test_translate_advice_gives_toml_and_keeps_labels(message, expected):
    assert translate_advice(message) == expected


@pytest.mark.parametrize(
    "term",
    [
        "I(open('{}', 'w').write('x') + roll)",
        "I(__import__('pathlib').Path('{}').touch())",
        "I(roll.to_csv('{}'))",
        "I(np.save('{}', roll))",
    ],
)
@pytest.mark.parametrize("template", ["red ~ {}", "{} ~ roll"])
def test_check_formula_runs_no_code(create_case, check, term, template):
    case = create_case("screen")
    formula = template.format(term.format(case / "marker.npy"))
    replace_text(case / CONFIG, "red ~ logit(red_share_before)", formula)
    assert "[screen]" in check(1)
    assert not (case / "marker.npy").exists()


def test_check_plan_by_block_matches_padded_blocks(create_case, check):
    case = create_case("polarization")
    blocks = pd.read_csv(case / "precincts.csv").rename_axis("block").reset_index()
    blocks.to_csv(case / "blocks.csv", index=False)
    plan = pd.DataFrame(
        {"block": blocks["block"].map("{:04}".format), "district": blocks["block"] % 2}
    )
    plan[1:].to_csv(case / "by_block.csv", index=False)
    with (case / CONFIG).open("a") as file:
        file.write(
            '[blocks]\nfile = "blocks.csv"\nblock = "block"\nunit = "precinct"\nweight = "adults"\n'
        )
        file.write(
            '[[plans]]\nname = "B"\nfile = "by_block.csv"\nblock = "block"\ndistrict = "district"\n'
        )
    assert "by_block.csv" in check(1)  # one block has no district
    plan[::-1].to_csv(case / "by_block.csv", index=False)
    assert "Notice" not in check()


def test_init_overwrites_nothing(create_case):
    case = create_case("screen")
    (case / CONFIG).write_text("mine")
    assert main(["init", "transitions", str(case)]) == 1
    assert (case / CONFIG).read_text() == "mine"
    assert not (case / "elections.csv").exists()
