"""The progress bar. Its delays are set to 0, so nothing is timed."""

import io
import sys
import threading

import pytest
from tqdm import tqdm

import sm_ei
from sm_ei.numerics import progress
from sm_ei.numerics.blocks import map_blocks, split_into_blocks

DATA = sm_ei.simulate_rxc(30, rng=0).data


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def bars(monkeypatch):
    """The bars that have been created."""
    created = []

    def create_bar(**options):
        created.append(tqdm(**options))
        return created[-1]

    create_bar.format_interval = tqdm.format_interval
    monkeypatch.setattr(progress, "tqdm", create_bar)
    for name in ("_DELAY", "_REFRESH_INTERVAL", "_MIN_LOOP_DURATION"):
        monkeypatch.setattr(progress, name, 0)
    return created


def attach_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def build_model():
    return sm_ei.ei("o1 ~ g1", DATA, "n")


def test_bar_counts_outermost_loop_and_is_cleared(bars, monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with progress.show_progress("work"):
        list(
            map_blocks(
                lambda _: list(map_blocks(str, split_into_blocks(5, 1, 1))),
                split_into_blocks(3, 1, 1),
            )
        )
    output = terminal.getvalue()
    assert "work: working" in output and all(f"{count}/3" in output for count in range(3))
    assert "left in this step" in output and "/5" not in output and "\n" not in output
    assert not output.split("\r")[-2].strip()


@pytest.mark.slow
def test_nested_calls_share_one_bar(bars, monkeypatch, tmp_path):
    attach_terminal(monkeypatch)
    fits = sm_ei.fit_many({"a": build_model(), "b": build_model()}, draws=0)
    sm_ei.report(fits, tmp_path / "report.html")
    build_model().fit(0)
    assert [bar.desc for bar in bars] == ["fit_many", "report", "fit"]


def test_bar_is_hidden_before_delay(bars, monkeypatch):
    terminal = attach_terminal(monkeypatch)
    monkeypatch.setattr(progress, "_DELAY", 3600)
    build_model().fit(0)
    assert bars and not terminal.getvalue()


def test_bar_is_absent_when_not_interactive_or_disabled(bars, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sm_ei.fit_many([build_model()], draws=0)
    build_model().fit(0)
    attach_terminal(monkeypatch)
    sm_ei.fit_many([build_model()], draws=0, progress=False)
    worker = threading.Thread(target=build_model().fit, args=(0,))
    worker.start()
    worker.join()
    assert not bars


def test_bar_is_closed_after_error(bars, monkeypatch):
    attach_terminal(monkeypatch)
    for _ in range(2):
        with pytest.raises(ValueError, match="draws"):
            build_model().fit(-1)
    assert [(bar.desc, bar.disable) for bar in bars] == [("fit", True)] * 2
