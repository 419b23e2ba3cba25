"""The functions that an untrusted formula may call. None does input or output, or evaluates text."""

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from scipy import special

_CONTRASTS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
_TRANSFORMS = ("C", "I", "bs", "cc", "center", "cr", "scale", "standardize", "te")
_REDUCTIONS = ("max", "mean", "median", "min", "quantile", "std", "sum", "var")

BUILTINS: dict[str, Callable[..., Any]] = {
    **{name: getattr(patsy.builtins, name) for name in (*_CONTRASTS, *_TRANSFORMS)},
    **{"abs": abs, "len": len, "max": max, "min": min, "pow": pow, "round": round, "sum": sum},
    **{"bool": bool, "float": float, "int": int, "range": range, "str": str},
}
# Of a Series or an array.
METHODS = {
    *_REDUCTIONS,
    *("abs", "add", "astype", "between", "clip", "divide", "fillna", "isin", "mod", "multiply"),
    *("pow", "rank", "round", "subtract", "where"),
}


def _get_ufuncs(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return {name: member for name, member in vars(module).items() if isinstance(member, np.ufunc)}


_NUMPY_FUNCTIONS = (*_REDUCTIONS, "array", "asarray", "clip", "digitize", "isin", "round", "where")
_MODULE_FUNCTIONS: dict[ModuleType, dict[str, Callable[..., Any]]] = {
    np: _get_ufuncs(np) | {name: getattr(np, name) for name in _NUMPY_FUNCTIONS},
    special: _get_ufuncs(special),
    math: {name: getattr(math, name) for name in _get_ufuncs(np) if hasattr(math, name)},
    pd: {"cut": pd.cut},
}
# str is only an argument, as in astype(str): called with an encoding, it imports a codec.
_FUNCTION_IDS = {
    id(function) for table in (BUILTINS, *_MODULE_FUNCTIONS.values()) for function in table.values()
} - {id(str)}
_CLASS_IDS = {id(BUILTINS[name]) for name in (*_CONTRASTS, "bool", "float", "int", "str")}
_CONSTANTS = {"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi}


def get_module_functions(value: object) -> Mapping[str, Callable[..., Any]]:
    """Empty unless ``value`` is an allowed module."""
    return _MODULE_FUNCTIONS.get(value, {}) if isinstance(value, ModuleType) else {}


def get_module_constants(value: object) -> Mapping[str, float]:
    return _CONSTANTS if value is np or value is math else {}


def is_allowed_function(value: object) -> bool:
    return id(value) in _FUNCTION_IDS


def is_allowed_argument(value: object) -> bool:
    """Data, or a class as in ``C(x, Sum)`` and ``x.astype(float)``."""
    return id(value) in _CLASS_IDS or not (callable(value) or isinstance(value, ModuleType))


def call_method(name: str, receiver: object, /, *args: object, **kwargs: object) -> Any:
    if not isinstance(receiver, pd.Series | pd.Categorical | np.ndarray | np.number):
        raise TypeError(f"{name}() needs a column or an array, not a {type(receiver).__name__}.")
    return getattr(receiver, name)(*args, **kwargs)
