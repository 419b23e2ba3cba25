"""Users' objects in a saved result. Each is pickled separately, and loaded if safe or trusted."""

import importlib
import pickletools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from sm_ei.exceptions import SavedResultError
from sm_ei.storage.migrations import State
from sm_ei.storage.moved_modules import load_user_pickle
from sm_ei.storage.records import from_state
from sm_ei.storage.unpickling import UnsafePickleError, loads_data

# The ``trusted`` argument of the active ``load``, or None under ``pickle.load``.
TRUST: ContextVar[bool | None] = ContextVar("trust", default=None)
TRUST_ADVICE = "If you trust whoever wrote the file, open it with sm_ei.load(path, trusted=True)."
_SAFE_MODULES = ("math", "numpy", "pandas", "scipy.special")


def is_trusted(was_trusted: bool) -> bool:
    """Apply the ``trusted`` of an active ``load``. A copy or a worker keeps ``was_trusted``."""
    trust = TRUST.get()
    return was_trusted if trust is None else trust


def _get_python_version() -> str:
    return "{}.{}".format(*sys.version_info)


@dataclass(frozen=True)
class UserObject:
    """A pickle, and the ``python`` version that wrote it (None in formats 1 and 2)."""

    content: bytes
    python: str | None
    trusted: bool = True

    @classmethod
    def from_value(cls, value: object) -> UserObject:
        return cls(cloudpickle.dumps(value, 4), _get_python_version())

    @classmethod
    def from_state(cls, state: State) -> UserObject:
        return from_state(cls, state | {"trusted": is_trusted(state["trusted"])})

    @property
    def _has_bytecode(self) -> bool:
        return b"CodeType" in self.content

    @property
    def has_unknown_bytecode(self) -> bool:
        return self.python is None and self._has_bytecode

    def open(self, description: str, loads: Callable[[bytes], Any] = load_user_pickle) -> Any:
        """Unpickle the object. An error refers to it by ``description``."""
        try:
            return loads_data(self.content, {})
        except UnsafePickleError, RecursionError:  # the latter for self-referential data
            if (member := self._find_library_member()) is not None:
                return member
        if not self.trusted:
            raise SavedResultError(
                f"Opening {description} would run code from the file. {TRUST_ADVICE}",
                code="untrusted_code",
            )
        # Bytecode of another Python version crashes the interpreter.
        if self._has_bytecode and self.python not in (None, _get_python_version()):
            raise SavedResultError(
                f"Only Python {self.python}, which saved it, can open {description}. This is "
                f"{_get_python_version()}.",
                code="python_version_mismatch",
            )
        try:
            return loads(self.content)
        except Exception as error:
            raise SavedResultError(f"Cannot open {description} here ({error}).") from error

    def _find_library_member(self) -> Any:
        """Return the safe module or ufunc, such as ``np`` or ``log``, that the pickle only names."""
        match [text for _, text, _ in pickletools.genops(self.content) if isinstance(text, str)]:
            case [_, "subimport", module] if module in _SAFE_MODULES:
                return importlib.import_module(module)
            case [module, name]:
                for library in ("numpy", "scipy.special"):
                    member = vars(importlib.import_module(library)).get(name)
                    if f"{module}.".startswith(f"{library}.") and isinstance(member, np.ufunc):
                        return member
        return None
