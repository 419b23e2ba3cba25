"""The arguments of ``report``, as the sections read them."""

import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from sm_ei.ecological.analysis.performance import MIN_COVERAGE
from sm_ei.ecological.data.sides import REST
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn

_KEY_REPR = reprlib.Repr(maxlist=5, maxstring=100)


@dataclass(frozen=True)
class Labels:
    """The display name of each contest, group, outcome, column or unit.

    Within a ``contest``, the key (contest, name) takes precedence over the name. ``requested_keys``
    collects the keys that the report has looked up, and is shared between contests.
    """

    mapping: Mapping[Hashable, object]
    contest: Hashable = ""
    requested_keys: set[Hashable] = field(default_factory=set)

    @classmethod
    def from_argument(cls, labels: Any) -> Labels:
        if not (labels is None or isinstance(labels, Mapping | pd.Series)):
            raise DataError(
                "labels= takes a mapping from the names in the data to the names to show, not a "
                f"{type(labels).__name__}.",
                code="labels_not_mapping",
            )
        pairs = [] if labels is None else list(labels.items())
        if nested := [name for name, label in pairs if not pd.api.types.is_scalar(label)]:
            raise DataError(
                f"labels[{nested[0]!r}] is not text. For a name within one contest, use the key "
                "(contest, name).",
                code="label_not_text",
            )
        return cls({name: label for name, label in pairs if pd.notna(label)})

    def with_contest(self, contest: Hashable) -> Labels:
        return replace(self, contest=contest)

    @property
    def contest_label(self) -> str:
        return self.with_contest("").get(self.contest)

    def find(self, *keys: Hashable) -> str | None:
        """Return the label of the first key that has one."""
        self.requested_keys.update(keys)
        return next((str(self.mapping[key]) for key in keys if key in self.mapping), None)

    def get(self, name: Hashable) -> str:
        default = ", ".join(map(self.get, name)) if isinstance(name, tuple) else str(name)
        return self.find((self.contest, name), name) or default

    def get_unit(self, name: Hashable) -> Hashable:
        """A unit without a label keeps its index value, which may be a row number."""
        return self.find(name) or name

    def get_group(self, name: str) -> str:
        if name != REST:
            return self.get(name)
        return self.find(("group", REST), REST) or "other groups"

    def get_outcome(self, name: str, abstain: str | None = None) -> str:
        if name != REST:
            return self.get(name)
        default = "did not vote" if name == abstain else "other outcomes"
        return self.find((self.contest, REST), ("outcome", REST)) or default

    def warn_unused(self, units: Iterable[Hashable]) -> None:
        """Warn of keys that were never looked up, except ``units``, of which a report names few."""
        used = self.requested_keys.union(units)
        unused = [key for key in self.mapping if key not in used]
        if unused:
            message = f"These keys of labels= name nothing in the report: {_KEY_REPR.repr(unused)}."
            warn(Notice("unused_labels", message, {"keys": unused}))


@dataclass(frozen=True)
class Options:
    """``brief`` is set for a result in a mapping, which gets fewer plots.

    A report that ``is_long`` sums up its results in the body, and has their details in appendices.
    """

    alpha: float
    labels: Labels
    groups: Sequence[str | list[str]] | None
    among: Any
    brief: bool
    is_long: bool = False
    methods: Sequence[str] | None = None
    plan: Any = None
    colors: Mapping[str, Any] | None = None
    majority: bool | Mapping[Hashable, bool] = False
    min_coverage: float = MIN_COVERAGE
    candidates: Mapping[str, str] = field(default_factory=dict)
    other_estimates: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    checkpoint_directory: Path | None = None

    @property
    def level(self) -> str:
        """The intervals' level as text, such as "95%"."""
        return f"{100 * (1 - self.alpha):g}%"
