"""Atomic file writes."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

FileName = str | os.PathLike[str]


def check_parent_directory(path: FileName) -> None:
    if not (directory := Path(path).resolve().parent).is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {directory}.")


def write_atomically(path: FileName, content: bytes) -> None:
    """Replace ``path`` atomically, keeping the owner and permissions of an existing file."""
    check_parent_directory(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            if target.exists():
                # chown may need privileges, and does not exist on Windows.
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(temporary, -1, target.stat().st_gid)
                    os.chown(temporary, target.stat().st_uid, -1)
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
