"""The release number, and the versions of the software that computes a result."""

import platform
from importlib import import_module

VERSION = "0.7.0"
_LIBRARIES = ("statsmodels", "numpy", "scipy", "pandas", "patsy")


def get_software_versions() -> dict[str, str]:
    libraries = {name: import_module(name).__version__ for name in _LIBRARIES}
    return {"sm_ei": VERSION, **libraries, "Python": platform.python_version()}
