"""Every example runs, and every code block of the manual prints the output that its page shows."""

import re
import subprocess
import sys

import numpy as np
import pytest

from docs.update_outputs import CODE_BLOCK, ROOT, find_image_sources, find_pages, run_page

NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.(\d+))?(?:e([-+]\d+))?")
UNEXPECTED_WARNING = re.compile(
    r"(Runtime|Convergence|FitFailed|Future|Deprecation|Pandas\d)Warning"
)


def parse_figures(pattern, text):
    return np.array(re.search(pattern, text).groups(), float)


def parse_number(match):
    return float(match[0].replace(",", ""))


def extract_words(text):
    """Return the tokens of ``text`` without its numbers or table rules, whose widths can vary."""
    return re.sub(r"[-=]{3,}", "", NUMBER.sub(" # ", text)).split()


def assert_output_matches(actual, expected):
    """Require the same words, and numbers within 5% or 3 units of the last decimal place.

    Simulated numbers can differ on another processor.
    """
    message = f"Run 'make docs-outputs' if this new output is correct:\n{actual}"
    assert extract_words(actual) == extract_words(expected), message
    for number, shown in zip(NUMBER.finditer(actual), NUMBER.finditer(expected), strict=True):
        decimals, exponent = shown.groups()
        tolerance = 3.001 * 10.0 ** (int(exponent or 0) - len(decimals)) if decimals else 0
        assert parse_number(number) == pytest.approx(
            parse_number(shown), rel=0.05, abs=tolerance
        ), message


def run_script(script, working_directory):
    process = subprocess.run(
        [sys.executable, script], cwd=working_directory, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    assert not UNEXPECTED_WARNING.search(process.stderr), process.stderr
    return process.stdout


@pytest.fixture(autouse=True)
def headless_backend(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")


def test_output_comparison_accepts_simulation_error():
    assert_output_matches("black  0.04  1,290\n-----", "black 0.02 1,284\n----")


@pytest.mark.parametrize(
    "actual", ["white 0.87 12", "black 0.78 12", "black 0.87 13", "black 0.87"]
)
def test_output_comparison_rejects_other_output(actual):
    with pytest.raises(AssertionError):
        assert_output_matches(actual, "black 0.87 12")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.name == "README.md" else pytest.mark.slow, id=page.name)
        for page in find_pages()
    ],
)
def test_page_shows_its_output(page, tmp_path):
    blocks = CODE_BLOCK.finditer(page.read_text("utf-8"))
    for block, output in zip(blocks, run_page(page, tmp_path), strict=True):
        assert not UNEXPECTED_WARNING.search(output), output
        assert not re.search(r"\[\d+ rows x \d+ columns\]", output), "pandas truncated a table"
        assert_output_matches(output, block["output"] or "")
    for image_path in find_image_sources(page, tmp_path):
        assert image_path.is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example_runs(example, tmp_path):
    output = run_script(example, tmp_path)
    if example.name == "florida_overseas.py":
        assert "between -126 and 936" in output
        page_text = (ROOT / "docs" / "differences.md").read_text("utf-8")
        quoted = parse_figures(
            r"is (\d+) votes, with a 95% interval of (\d+) to (\d+), on", page_text
        )
        actual = parse_figures(r"Estimate: (\d+), with 95% interval \((\d+), (\d+)\)", output)
        # Between seeds the mean has a standard deviation of 1.2 votes, and each limit of 2.3.
        assert (np.abs(actual - quoted) <= [5, 10, 10]).all(), actual
        assert parse_figures(r"Gore won: ([\d.]+)%", output) < 0.3
