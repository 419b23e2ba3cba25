"""No boolean option takes a value that is merely truthy."""

import annotationlib
import inspect

import numpy as np
import pytest

import sm_ei
from sm_ei.averaging.ecological import EcologicalAverage
from sm_ei.base.prediction import Prediction
from tests.cases import make_clean_table

NOT_BOOLEAN = [{"2020-03-03": False}, "no", [False], 2]


def list_flags():
    """Yield each public function with the name of a parameter that is boolean by default or by type."""
    members = [*(getattr(sm_ei, name) for name in sm_ei.__all__), EcologicalAverage, Prediction]
    functions = {member for member in members if inspect.isfunction(member)}
    for cls in filter(inspect.isclass, members):
        functions |= {
            function
            for name, function in inspect.getmembers(cls, inspect.isfunction)
            if not name.startswith("_") and function.__module__.startswith("sm_ei")
        }
    for function in sorted(functions, key=lambda function: function.__qualname__):
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        for name, parameter in signature.parameters.items():
            if isinstance(parameter.default, bool) or "bool" in str(parameter.annotation):
                required = [p for p in signature.parameters.values() if p.default is p.empty]
                count = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in required)
                yield pytest.param(function, count, name, id=f"{function.__qualname__}-{name}")


@pytest.mark.parametrize(("function", "argument_count", "name"), list(list_flags()))
def test_public_flag_refuses_other_types(function, argument_count, name):
    is_by_model = function is sm_ei.report
    for value in [{"mayor": "no"}, *NOT_BOOLEAN[1:]] if is_by_model else NOT_BOOLEAN:
        with pytest.raises(ValueError, match=rf"^{name}\b"):
            function(*[None] * argument_count, **{name: value})


@pytest.mark.parametrize("name", ["transition", "confounders", "check_totals"])
def test_array_form_refuses_other_types(name):
    data = make_clean_table()
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        sm_ei.EcologicalInference(data["t"], data["a"], data["n"], **{name: "no"})


def test_flag_is_checked_by_position_and_may_be_a_numpy_boolean(overseas_fit):
    with pytest.raises(ValueError, match=r"^counts\b"):
        overseas_fit.estimates(0.05, "no")
    assert overseas_fit.draws(np.True_).equals(overseas_fit.draws(counts=True))
