"""Typed notices about the data or a fit, and the warnings that carry them."""

import contextlib
import os
import threading
import warnings
from collections.abc import Generator, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sm_ei.exceptions import DataWarning

# contextlib's decorators wrap some of this package's methods.
_INTERNAL_PREFIXES = f"{Path(__file__).parent}{os.sep}", contextlib.__file__.removesuffix(".py")


@dataclass(frozen=True)
class Notice:
    """One fact about the data or a fit. Every sm_ei warning has one, as ``warning.notice``.

    Attributes
    ----------
    code : str
        The kind of fact, such as ``"not_converged"``. Match on this, not on the message.
    message : str
        The fact in words, which may change between releases.
    fields : dict
        The values behind the message. ``"rows"`` lists each part of it that names rows by label.
    """

    code: str
    message: str
    fields: dict[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return self.message

    def add_prefix(self, prefix: str, **fields: Any) -> Notice:
        """Return a copy whose message starts with ``prefix``, such as a model's name."""
        return Notice(self.code, prefix + self.message, self.fields | fields)

    def remove_labels(self) -> Notice:
        """Return a copy that names no row."""
        message, fields = self.message, dict(self.fields)
        for row_names in fields.pop("rows", ()):
            message = message.replace(row_names, "unnamed rows")
        return replace(self, message=message, fields=fields)


type RecordedWarning = tuple[Notice, type[Warning]]
_RECORDED: ContextVar[list[RecordedWarning] | None] = ContextVar("recorded", default=None)


def warn(notice: Notice, category: type[Warning] = DataWarning) -> None:
    """Warn at the user's line, unless ``record_warnings`` is active in this thread."""
    if (recorded := _RECORDED.get()) is not None:
        recorded.append((notice, category))
        return
    warning = category(notice.message)
    vars(warning)["notice"] = notice
    warnings.warn(warning, skip_file_prefixes=_INTERNAL_PREFIXES)


@contextlib.contextmanager
def record_warnings() -> Generator[list[RecordedWarning]]:
    """Collect sm_ei's warnings, and in the main thread other libraries' too.

    ``catch_warnings`` is unsafe in other threads.
    """
    recorded: list[RecordedWarning] = []
    external: list[warnings.WarningMessage] = []
    with _RECORDED.set(recorded), contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            external = stack.enter_context(warnings.catch_warnings(record=True))
            warnings.simplefilter("always")
        yield recorded
    recorded += [(Notice("external", str(entry.message)), entry.category) for entry in external]


def warn_once_by_code(recorded: Iterable[RecordedWarning], hint: str = "") -> None:
    """Emit the first warning of each code, with a count of the others and then ``hint``."""
    by_code: dict[str, list[RecordedWarning]] = {}
    for warning in recorded:
        by_code.setdefault(warning[0].code, []).append(warning)
    for (first, category), *others in by_code.values():
        names = [name for notice, _ in others for name in notice.fields.get("models", [])]
        message, fields = first.message, dict(first.fields)
        if others:
            examples = f", as in {names[:5]}" if names else ""
            message += f" There are {len(others):,} more such cases{examples}.{hint}"
        if names:
            fields["models"] = [*fields.get("models", []), *names]
        warn(Notice(first.code, message, fields), category)
