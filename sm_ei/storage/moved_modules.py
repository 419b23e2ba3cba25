"""Unpickling a user's object that refers to sm_ei by the module paths of an earlier release."""

import importlib
import io
import pickle
from contextlib import suppress
from typing import Any

# A module or package of release 0.6.0 or earlier, and its current path.
_MOVED_MODULES = {
    "sm_ei.base.glm": "sm_ei.base.statsmodels_adapters",
    "sm_ei.base.ols": "sm_ei.base.statsmodels_adapters",
    "sm_ei.base.twins": "sm_ei.base.statsmodels_adapters",
    "sm_ei.diagnostics.battery": "sm_ei.diagnostics.suite",
    "sm_ei.regression.screen": "sm_ei.screening",
    "sm_ei.saved": "sm_ei.storage",
    "sm_ei.tables": "sm_ei.data",
    "sm_ei.workflow.batch": "sm_ei.batch.fits",
    "sm_ei.workflow.reporting": "sm_ei.reporting",
    "sm_ei.workflow.returns": "sm_ei.returns",
}
# The classes behind a regression's ``ols`` and ``glm``, which an average may hold.
_RENAMED_CLASSES = {
    ("sm_ei.base.glm", "_Results"): "_BinomialResults",
    ("sm_ei.base.twins", "_Data"): "_DesignData",
}


def load_user_pickle(content: bytes) -> Any:
    """Unpickle trusted ``content`` as ``pickle.loads`` does, following moved modules."""
    return RedirectingUnpickler(io.BytesIO(content)).load()


def _resolve_module(module: str) -> str:
    for old_path, new_path in _MOVED_MODULES.items():
        if f"{module}.".startswith(f"{old_path}."):
            return new_path + module.removeprefix(old_path)
    return module


class RedirectingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":  # a pickled module
            return lambda path: importlib.import_module(_resolve_module(path))
        if module.startswith("sm_ei."):
            name = _RENAMED_CLASSES.get((module, name), name)
            # The top-level package exports each public name, wherever it is now defined.
            for candidate in (_resolve_module(module), "sm_ei"):
                with suppress(ImportError, AttributeError):
                    return super().find_class(candidate, name)
        return super().find_class(module, name)
