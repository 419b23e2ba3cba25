"""Saved files name ``sm_ei.saved.restore``, so this import path must never change."""

from sm_ei.storage import restore

__all__ = ["restore"]
