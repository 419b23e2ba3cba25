"""Everything public has a full numpydoc docstring, and its example runs."""

import doctest
import inspect
import re
from functools import cached_property
from typing import NoReturn

import pytest

import sm_ei
from sm_ei.base.hypothesis import HypothesisTest
from sm_ei.base.model import Model
from sm_ei.base.prediction import Prediction
from sm_ei.base.summary import Summary
from sm_ei.regression.effects import Effects

# These have no method of their own to cite.
WITHOUT_REFERENCES = {
    *("save", "load", "remove_data", "report", "fit_many", "Fits", "from_formula"),
    *("Simulation", "HypothesisTest", "contests", "Contests", "build_plan", "allocate_votes"),
    *("loglike", "score", "hessian", "information", "cov_params"),
    *("wald_test_terms", "t_test_pairwise", "get_margeff", "Effects", "Effects.conf_int"),
    *("RegressionResults.first_difference", "EcologicalResults.first_difference"),
    *(
        "summary",
        "summary2",
        "Summary",
        "add_extra_txt",
        "as_text",
        "as_html",
        "as_latex",
        "as_csv",
    ),
    *("Prediction", "summary_frame", "Prediction.conf_int"),
}


def is_package_member(member):
    return getattr(member, "__module__", "").split(".")[0] == "sm_ei"


def list_subclasses(cls):
    return [
        cls,
        *(subclass for child in cls.__subclasses__() for subclass in list_subclasses(child)),
    ]


def list_public_members():
    """The functions and classes, and those that need only a summary, each by its full name."""
    members = [Prediction, HypothesisTest, Summary, Effects]
    for module in (sm_ei, sm_ei.diagnostics):
        members += [getattr(module, name) for name in module.__all__]
    members += [value for name, value in vars(sm_ei.datasets).items() if not name.startswith("_")]
    members += list_subclasses(sm_ei.Average)
    full, brief = {}, {}

    def add(table, member):
        if is_package_member(member):
            table[f"{member.__module__}.{member.__qualname__}"] = member

    for member in filter(is_package_member, members):
        if inspect.isclass(member) and issubclass(member, Exception):
            add(brief, member)
        elif inspect.isclass(member):
            add(full, member)
            for name in (name for name in dir(member) if not name.startswith("_")):
                value = inspect.getattr_static(member, name)
                if isinstance(value, property | cached_property):
                    add(brief, value.fget if isinstance(value, property) else value.func)
                elif inspect.isfunction(function := getattr(value, "__func__", value)):
                    refuses = function.__annotations__.get("return") is NoReturn
                    add(brief if refuses else full, function)
        elif inspect.isfunction(member):
            add(full, member)
    return full, brief


FULL, BRIEF = list_public_members()


def parse_sections(member):
    """Its own docstring's sections by heading, with what comes before them under ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(member.__doc__ or ""), flags=re.M)
    return dict(zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True))


def parse_entries(section):
    """Each name that a section lists, with its type."""
    heads = [line.partition(" : ") for line in section.splitlines() if not line.startswith(" ")]
    return {name: kind for names, _, kind in heads for name in names.split(", ") if name}


def list_parameters(member):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    signature_parameters = inspect.signature(member).parameters.values()
    return {stars.get(p.kind, "") + p.name for p in signature_parameters} - {"self", "cls"}


def test_discovery_reaches_every_kind_of_member():
    names = {name.rpartition(".")[2] for name in FULL}
    assert {"ei", "load", "load_florida_2000", "plot_units", "BICAverage", "as_csv"} <= names
    assert {"DataError", "resid", "weights"} <= {name.rpartition(".")[2] for name in BRIEF}


@pytest.mark.parametrize("name", BRIEF)
def test_docstring_has_a_summary(name):
    assert parse_sections(BRIEF[name])[""]


@pytest.mark.parametrize("name", FULL)
def test_docstring_has_every_section(name):
    member = FULL[name]
    sections, required = parse_sections(member), {"", "Examples"}
    if not {member.__name__, member.__qualname__} & WITHOUT_REFERENCES:
        required.add("References")
    built_by_users = True
    if inspect.isclass(member):
        is_prior = member.__name__.endswith("Prior")
        built_by_users = is_prior or issubclass(member, Model)
        required |= set() if is_prior else {"Attributes"}
    elif member.__annotations__["return"] not in (None, "None"):
        required.add("Returns")
    assert not {heading for heading in required if not sections.get(heading)}
    if built_by_users or "Parameters" in sections:
        listed = parse_entries(sections.get("Parameters", ""))
        assert set(listed) == list_parameters(member)
        assert not [
            parameter
            for parameter, kind in listed.items()
            if not (kind or parameter.startswith("*"))
        ]


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(FULL[name].__doc__ or "", {}, name, None, 0)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert attempted and not failed, "".join(report)
