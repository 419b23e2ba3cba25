"""The saved format: one versioned dictionary of built-ins and numpy arrays.

Files name ``sm_ei.saved.restore``, so that name must never move.
"""

from sm_ei.storage.files import FileName, write_atomically
from sm_ei.storage.migrations import FORMAT_VERSION, State
from sm_ei.storage.objects import Saveable, load, restore, serialize

__all__ = [
    "FORMAT_VERSION",
    "FileName",
    "Saveable",
    "State",
    "load",
    "restore",
    "serialize",
    "write_atomically",
]

restore.__module__ = "sm_ei.saved"  # which is what pickle writes
