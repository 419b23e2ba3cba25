"""A directory of finished fits, each named by a digest of all the inputs that determine it."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

import pandas as pd

from sm_ei.base.results import Results
from sm_ei.data.digest import compute_digest
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import SavedResultError
from sm_ei.notices import Notice, warn
from sm_ei.storage import Saveable, load, serialize, write_atomically
from sm_ei.storage.version import VERSION


def restore_seed(directory: Path, default_seed: int) -> int:
    """Return the seed of an earlier run without ``rng``, or store and return ``default_seed``."""
    path = directory / "seed.txt"
    if not path.exists():
        write_atomically(path, _format_seed(str(default_seed).encode()))
    content = path.read_bytes().strip()
    digits = content.rpartition(b"=")[2]
    # Bare digits are a seed file of release 0.6.0 or earlier.
    if not digits.isdigit() or content not in (_format_seed(digits), digits):
        raise SavedResultError(
            f"{path} is damaged, so the seed of the earlier run is unknown. Pass that run's "
            "fits.seed as rng=, or delete the file to fit every model again with a new seed.",
            code="corrupt_seed_file",
        )
    return int(digits)


def locate_checkpoint(directory: Path, model: object, seed: int, options: object) -> Path | None:
    """Return the checkpoint's path, or None for a foreign or subclassed model.

    A fit is reused only for the same release, data, model, options and seed. The code of
    a foreign model can change without changing the digest.
    """
    if not isinstance(model, Saveable) or "extension" in (saved := serialize(model)):
        return None
    return directory / f"{compute_digest([VERSION, saved, seed, options])[:32]}.pkl"


def read_checkpoint(path: Path | None, model: object) -> Results | None:
    """Return the saved fit of ``model``, or None if there is none. Warn if it is corrupt."""
    if not (path and path.exists()):
        return None
    try:
        results = load(path)
    except SavedResultError as error:
        message = f"The checkpoint {path} cannot be used, so the model is refitted. {error}"
        warn(Notice("checkpoint_damaged", message))
        return None
    results.model = model  # unlike the loaded model, it may call the user's functions
    return results


def compare_with_checkpoint(
    fit: TableResults, arguments: dict[str, Any], directory: Path | None
) -> pd.DataFrame:
    """Return ``fit.compare_methods(**arguments)``, from ``directory`` if an intact copy is there."""
    path = directory and locate_checkpoint(directory, fit, fit.seed, arguments)
    if path is None:
        return fit.compare_methods(**arguments)
    path = path.with_suffix(".json")
    with contextlib.suppress(OSError, ValueError):  # a missing or damaged copy is computed again
        digest, content = json.loads(path.read_bytes())
        if digest == compute_digest(content):
            return pd.DataFrame.from_dict(content, "tight")
    table = fit.compare_methods(**arguments)
    content = json.loads(json.dumps(table.to_dict("tight")))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps([compute_digest(content), content]).encode())
    return table


def _format_seed(digits: bytes) -> bytes:
    return b"sha256=%s seed=%s" % (hashlib.sha256(digits).hexdigest().encode(), digits)
