"""A restricted unpickler, which builds data and runs no code from the file.

pickle itself builds only built-in containers and inert records of the calls that the file requests.
The values are constructed afterwards, so a file never sets the state of a real object.
"""

import io
import pickle
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

# The constructors that index labels need. None has a side effect.
_LABEL_CONSTRUCTORS = {
    "builtins": {"complex", "dict", "frozenset", "range", "set", "tuple"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "pandas": {"Interval"},
    "pandas._libs.interval": {"Interval"},
    "pandas._libs.tslibs.timedeltas": {"_timedelta_unpickle"},
    "pandas._libs.tslibs.timestamps": {"_unpickle_timestamp"},
}
_NEEDS_INIT = 0x08  # the one dtype flag that a pointer-free dtype (Unicode) has


class UnsafePickleError(pickle.UnpicklingError):
    """The pickle names something that could run code. The message is that name."""


@dataclass(eq=False, slots=True)
class _DeferredCall:
    """A global that the pickle names, with the arguments and the state that it gives it."""

    name: str
    constructor: Callable[..., object]
    arguments: tuple[object, ...] | None = None
    state: object = None

    def __call__(self, *arguments: object) -> _DeferredCall:
        return _DeferredCall(self.name, self.constructor, arguments)

    def __setstate__(self, state: object) -> None:
        self.state = state


def _build_dtype(code: str, *_: object, state: tuple[Any, ...]) -> np.dtype[Any]:
    """Of ``state``, only the byte order and the unit of time are used."""
    dtype = np.dtype(code)
    if dtype.kind not in "biufcmMSU":  # other kinds can hold pointers
        raise UnsafePickleError(f"an array of {dtype}")
    if any(state[2:5]) or state[7] & ~_NEEDS_INIT:
        raise UnsafePickleError(f"an array of {dtype} with fields or object flags")
    if dtype.kind in "mM":
        unit, multiple, *_unused = state[8][1]
        dtype = np.dtype(f"{dtype.kind}8[{multiple:d}{unit.decode()}]")
    return dtype.newbyteorder(state[1])


def _read_array(
    content: bytes,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    order: Literal["C", "F", "K"],
    axes: tuple[int, ...] | None = None,
) -> np.ndarray:
    array = np.frombuffer(content, dtype)
    array = (
        array.reshape(shape).transpose(axes) if order == "K" else array.reshape(shape, order=order)
    )
    return array.astype(array.dtype.newbyteorder("="))


def _build_array(*_: object, state: tuple[Any, ...]) -> np.ndarray:
    _version, shape, dtype, is_fortran, content = state
    return _read_array(content, dtype, shape, "F" if is_fortran else "C")


def _build_scalar(dtype: np.dtype[Any], content: bytes) -> object:
    return np.frombuffer(content, dtype)[0] if content else dtype.type()


_NUMPY_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "dtype": _build_dtype,
    "scalar": _build_scalar,
    "ndarray": lambda: None,  # only ever an argument of _reconstruct
    "_reconstruct": _build_array,
    "_frombuffer": _read_array,
}
_CONTAINERS = (list, tuple, set, frozenset)
_COMPOSITES = {*_CONTAINERS, dict, _DeferredCall}


def _evaluate(value: Any, memo: dict[int, object]) -> Any:
    """Evaluate the deferred calls in ``value``. ``memo`` preserves shared references."""
    if type(value) not in _COMPOSITES:
        return value
    if id(value) in memo:
        return memo[id(value)]
    result: object
    if isinstance(value, dict):
        result = {_evaluate(key, memo): _evaluate(item, memo) for key, item in value.items()}
    elif isinstance(value, _CONTAINERS):
        result = type(value)([_evaluate(item, memo) for item in value])
    elif value.arguments is None:
        if value.name != "ndarray":
            raise UnsafePickleError(value.name)
        result = None
    elif value.state is None:
        result = value.constructor(*_evaluate(value.arguments, memo))
    elif value.constructor in (_build_dtype, _build_array):
        state = _evaluate(value.state, memo)
        result = value.constructor(*_evaluate(value.arguments, memo), state=state)
    else:
        raise UnsafePickleError(f"the state of a {value.name}")
    memo[id(value)] = result
    return result


def loads_data(
    content: bytes, extra_globals: Mapping[tuple[str, str], Callable[..., object]]
) -> Any:
    """Unpickle built-ins, arrays and labels, allowing also ``extra_globals`` by (module, name)."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> _DeferredCall:
            if (module, name) in extra_globals:
                return _DeferredCall(name, extra_globals[module, name])
            if module.partition(".")[0] == "numpy" and name in _NUMPY_CONSTRUCTORS:
                return _DeferredCall(name, _NUMPY_CONSTRUCTORS[name])
            if name in _LABEL_CONSTRUCTORS.get(module, ()):
                return _DeferredCall(name, pkgutil.resolve_name(f"{module}:{name}"))
            raise UnsafePickleError(f"{module}.{name}")

    return _evaluate(Unpickler(io.BytesIO(content)).load(), {})
