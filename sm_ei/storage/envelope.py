"""The outermost dictionary of a file: the pickled contents and their SHA-256 digest."""

import hashlib

from sm_ei.exceptions import SavedResultError
from sm_ei.storage.migrations import State


def build_envelope(version: int, kind: str, content: bytes) -> State:
    """Wrap ``content``, repeating its format and kind so that older releases ask for an upgrade."""
    digest = hashlib.sha256(content).hexdigest()
    return {"format": version, "kind": kind, "digest": digest, "state": content}


def is_envelope(saved: State) -> bool:
    """Decide by structure, so that a corrupt version number cannot disable the digest check."""
    return "digest" in saved or not isinstance(saved.get("state"), dict)


def read_envelope(envelope: State) -> bytes:
    """Return the pickled contents after verifying their digest."""
    content, digest = envelope.get("state"), envelope.get("digest")
    if not isinstance(content, bytes) or hashlib.sha256(content).hexdigest() != digest:
        raise SavedResultError(
            "The saved result is damaged: its contents do not match their SHA-256 digest. Restore "
            "the file from a backup, or fit the model again.",
            code="digest_mismatch",
        )
    return content
