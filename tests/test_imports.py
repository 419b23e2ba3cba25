"""Imports and annotations are evaluated only when they are used."""

import importlib
import inspect
import pkgutil
import subprocess
import sys

import pytest
import statsmodels.formula.api as smf

import sm_ei

PROGRAM = """
import sys
import sm_ei
assert "sm_ei.ecological" not in sys.modules
sm_ei.ei("gore ~ invalid", sm_ei.datasets.load_florida_overseas(), "ballots").fit(0).summary()
sm_ei.screen("buchanan ~ 1", sm_ei.datasets.load_florida_2000(), "n").summary()
print([name for name in ("matplotlib", "jinja2", "docx", "tqdm") if name in sys.modules])
"""


@pytest.mark.slow
def test_fit_and_summary_import_no_plotting_library():
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    assert process.stdout == "[]\n"


def test_every_annotation_can_be_evaluated():
    """``help`` needs that, and a class's own member can hide the name of a type."""
    for module_info in pkgutil.walk_packages(sm_ei.__path__, "sm_ei."):
        members = list(vars(importlib.import_module(module_info.name)).values())
        for cls in [member for member in members if isinstance(member, type)]:
            members += vars(cls).values()
        for member in members:
            for name in ("fget", "func", "__func__"):
                member = getattr(member, name, member)
            if inspect.isfunction(member) and member.__module__ == module_info.name:
                assert "return" in inspect.get_annotations(member) or member.__name__[0] in "_<"


def test_formula_star_import_includes_every_statsmodels_function():
    namespace = {}
    exec("from sm_ei.formula import *", namespace)
    del namespace["__builtins__"]
    expected_names = [*smf.__all__, "ei", "boxcox_ols", "overdispersed_binomial"]
    assert namespace == {name: getattr(smf, name) for name in expected_names}
