"""The templates that hold the report's sentences."""

from collections import Counter
from importlib import resources

import jinja2
import pytest

from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting.wording import UnitNoun


@pytest.mark.parametrize("name", ["{{ 7*7 }}", "{% if x %}", "{# a #}", "<b>&amp;", "two  spaces"])
def test_prose_keeps_arguments_verbatim(name):
    assert Prose("notices").warning("fit_failed", [name]) == f"Could not be fitted: {name}."


def test_prose_rejects_missing_argument():
    with pytest.raises(jinja2.UndefinedError):
        Prose("voting/comparison").finding(5)


def test_templates_use_only_defined_names():
    """A misspelt name in a rare branch would otherwise raise only in a user's report."""
    environment = jinja2.Environment()
    paths = list(resources.files("sm_ei.reporting").rglob("*.jinja"))
    assert paths
    for path in paths:
        nodes = list(environment.parse(path.read_text("utf-8")).find_all(jinja2.nodes.Node))
        shared = {"loop", *(node.name for node in nodes if isinstance(node, jinja2.nodes.Macro))}
        shared.update(*(node.names for node in nodes if isinstance(node, jinja2.nodes.FromImport)))
        for macro in (node for node in nodes if isinstance(node, jinja2.nodes.Macro)):
            names = list(macro.find_all(jinja2.nodes.Name))
            defined = shared | {name.name for name in names if name.ctx != "load"}
            assert {name.name for name in names} <= defined, (path.name, macro.name)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"same": 2}, "the same candidate in both contests."),
        ({"unclear": 3}, "different candidates in none of the 3 contests. In 3 it is not clear."),
        (
            {"unclear": 1, "same": 2, "different": 3},
            "different candidates in 3 of the 6 contests, and the same one in 2. In 1 it is not clear.",
        ),
    ],
)
def test_agreement_lists_counts_in_order(counts, expected):
    assert (
        Prose("voting/tallies")
        .agreement("a", "b", Counter(counts), None)
        .endswith(f"clearly preferred {expected}")
    )


@pytest.mark.parametrize(
    ("win_count", "candidate_count", "expected"),
    [
        (0, 0, "no clearly preferred candidate."),
        (0, 1, "one clearly preferred candidate, who did not win in these parishes."),
        (0, 2, "2 clearly preferred candidates, of whom none won in these parishes."),
    ],
)
def test_wins_agrees_in_number(win_count, candidate_count, expected):
    results = Counter(won=win_count, lost=candidate_count - win_count)
    text = Prose("voting/tallies").wins("voters", results, UnitNoun("parish"))
    assert text == f"Voters had {expected}"
