"""The caller's names that a formula uses, captured so that it means the same in any process."""

import builtins
import copy
import pickle
import subprocess
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

import pandas as pd
import patsy.builtins
from patsy.eval import EvalEnvironment

from sm_ei.data.columns import Column, to_column
from sm_ei.data.containers import is_series
from sm_ei.data.formulas import Names
from sm_ei.data.interpreter import Interpreter, UnsupportedSyntaxError
from sm_ei.data.labels import align
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError, SavedResultError
from sm_ei.storage import State
from sm_ei.storage.user_objects import TRUST_ADVICE, UserObject, is_trusted

PATSY_NAMES = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
_INTERNAL_PACKAGES = ("sm_ei", "contextlib")  # contextlib's decorators wrap some methods
_EVALUATION_NOTE = "Only what evaluates the formula again, such as predicting new rows, needs it."
_CHECK_SCRIPT = """
import pickle, sys, patsy.builtins
contents, expressions, frame = pickle.load(sys.stdin.buffer)
values = {name: pickle.loads(content) for name, content in contents.items()}
for code in expressions:
    patsy.EvalEnvironment([dict(frame.items()), values, vars(patsy.builtins)]).eval(code)
"""


class UntrustedNamespace(dict[str, Any]):
    """As ``eval_env``, it makes a formula be interpreted and never run, like one from a saved file."""


def get_namespace(eval_env: Any) -> Mapping[str, Any]:
    """Return the names that a formula may use. ``eval_env`` means what it does in statsmodels."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if hasattr(eval_env, "namespace"):
        return eval_env.namespace
    if eval_env == -1:
        return {}
    if eval_env is not None and not (isinstance(eval_env, int) and eval_env >= 0):
        raise ValueError(
            f"eval_env must be a depth, a mapping or a patsy EvalEnvironment, not {eval_env!r}."
        )
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _INTERNAL_PACKAGES:
        frame = frame.f_back
    # statsmodels documents depth 0 as the caller but gives it for depth 1, so search both frames.
    inner_frame = frame
    for _ in range(eval_env or 0):
        inner_frame, frame = frame, frame.f_back or frame
    return ChainMap(inner_frame.f_locals, inner_frame.f_globals, frame.f_locals, frame.f_globals)


@dataclass(frozen=True)
class Scope:
    """Values by name. Saved ones stay pickled until needed, so a broken one cannot block loading.

    A formula is code too. One from a file that is not ``trusted`` is interpreted, never run.
    """

    live: Mapping[str, Any]
    saved: Mapping[str, UserObject] = field(default_factory=dict)
    trusted: bool = True
    is_new: bool = False  # it was not loaded from a saved result

    @classmethod
    def from_values(cls, values: Mapping[str, Any], trusted: bool = True) -> Scope:
        """Copy the data among ``values``, so that the caller's later edits do not change the fit."""
        copies = {
            name: copy.copy(value)
            for name, value in values.items()
            if not (callable(value) or isinstance(value, ModuleType))
        }
        return cls({**values, **copies}, trusted=trusted, is_new=True)

    def build_environment(
        self, expressions: Sequence[str], frame: pd.DataFrame
    ) -> EvalEnvironment | Interpreter:
        """Return an evaluator of these expressions on the columns of ``frame``."""
        if self.trusted:
            if any(value.has_unknown_bytecode for value in self.saved.values()):
                self._check_in_subprocess(expressions, frame)
            return EvalEnvironment([self._values, PATSY_NAMES])
        interpreter = Interpreter(set(frame), self._values)
        for code in expressions:
            try:
                interpreter.translate(code)
            except UnsupportedSyntaxError as error:
                if self.is_new:
                    message = f"The formula has {str(error)!r}, which is not an allowed operation."
                    raise DataError(message, code="unsupported_syntax") from None
                raise SavedResultError(
                    f"The saved formula has {str(error)!r}, which is not among the operations "
                    f"allowed in an untrusted file. {TRUST_ADVICE} {_EVALUATION_NOTE}"
                ) from None
        return interpreter

    def get_value(self, name: str) -> Any:
        return self._values[name]

    def select_names(self, names: Collection[str], added: Mapping[str, Any]) -> Scope:
        """Return a scope with only ``names`` and the ``added`` values, and the same trust."""
        live = {name: value for name, value in self.live.items() if name in names}
        saved = {name: value for name, value in self.saved.items() if name in names}
        return Scope({**live, **added}, saved, self.trusted, self.is_new)

    @cached_property
    def _values(self) -> dict[str, Any]:
        try:
            loaded = {
                name: saved_value.open(f"the formula's {name!r}")
                for name, saved_value in self.saved.items()
            }
        except SavedResultError as error:
            raise SavedResultError(f"{error} {_EVALUATION_NOTE}") from error.__cause__
        return {**self.live, **loaded}

    def _check_in_subprocess(self, expressions: Sequence[str], frame: pd.DataFrame) -> None:
        """Evaluate in a subprocess first, since another Python's bytecode can crash the interpreter."""
        contents = {name: saved_value.content for name, saved_value in self.saved.items()}
        payload = pickle.dumps((contents, list(expressions), frame[:100]))
        process = subprocess.run(
            [sys.executable, "-c", _CHECK_SCRIPT], input=payload, capture_output=True
        )
        if process.returncode:
            raise SavedResultError(
                "A function in the saved formula does not run here. Open the file under the Python "
                f"that saved it. {_EVALUATION_NOTE}"
            )

    def to_state(self) -> State:
        objects = {name: UserObject.from_value(value) for name, value in self.live.items()}
        values = {
            name: vars(saved_value) for name, saved_value in {**self.saved, **objects}.items()
        }
        return {"values": values, "trusted": self.trusted}

    @classmethod
    def from_state(cls, state: State) -> Scope:
        saved = {
            name: UserObject.from_state(saved_value)
            for name, saved_value in state["values"].items()
        }
        return cls({}, saved, is_trusted(state["trusted"]))


def resolve_names(
    names: Names, table: Table, namespace: Mapping[str, Any]
) -> tuple[dict[str, Column], Scope]:
    """Split names into columns, which include the caller's per-row vectors, and other values."""
    columns, values = {}, {}
    for name in names.in_order:
        if name in table.names:
            if name not in names.bare | names.computed | names.categories:  # it is only called
                raise DataError(
                    f"The column {name!r} hides the function of that name. Rename the column."
                )
            columns[name] = table.get_values(name)
        elif name not in namespace:
            if name in names.bare or not (name in PATSY_NAMES or hasattr(builtins, name)):
                raise table.build_unknown_column_error(name)
        elif _is_per_row(name, value := namespace[name], names, len(table.index)):
            columns[name] = to_column(align(value, table.index, repr(name)))
        elif name in names.bare or (name in names.categories and isinstance(value, ModuleType)):
            raise table.build_unknown_column_error(name)
        else:
            values[name] = value
    return columns, Scope.from_values(values, not isinstance(namespace, UntrustedNamespace))


def _is_per_row(name: str, value: Any, names: Names, row_count: int) -> bool:
    """Whether a value from the caller's namespace is a vector with one entry for each row."""
    if isinstance(value, pd.Series) and (name in names.bare or name not in names.computed):
        return True
    is_vector = isinstance(value, list) or is_series(value)
    shape = (len(value),) if is_vector else getattr(value, "shape", ())
    is_per_row = isinstance(shape, tuple) and shape[:1] == (row_count,)
    if is_per_row and len(shape) > 1:
        raise DataError(
            f"{name!r} is a table of its own, whose rows cannot be aligned with the data. Add its "
            "columns to the data and name them in the formula."
        )
    return is_per_row
