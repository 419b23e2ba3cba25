"""The user's answers about labels, and the questions that the returns leave open."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.returns.vocabulary import Role, build_name_key

_MAX_LISTED = 12
# Contests with open questions are skipped if they are at most this share of all contests. A
# question about a village's trustee then does not stop a state's file.
_MAX_SKIPPED_SHARE = 0.1


class Question(NamedTuple):
    """``scope`` is a column of the rows and its value there, or None for the whole file."""

    code: str
    subject: Any
    message: str
    scope: tuple[str, str] | None


class Questions:
    """``roles`` and ``aliases`` are keyed by ``build_name_key``."""

    def __init__(self, roles: Mapping[Any, str] | None, aliases: Mapping[Any, Any] | None) -> None:
        allowed = [role.value for role in Role if role != Role.BALLOTS]
        if not all(isinstance(answers, Mapping | None) for answers in (roles, aliases)):
            raise ValueError("roles and aliases must be mappings from the returns' labels.")
        roles, aliases = roles or {}, aliases or {}
        if invalid := {label: role for label, role in roles.items() if role not in allowed}:
            raise ValueError(f"Each value of roles must be one of {allowed}, not {invalid}.")
        self.roles = {build_name_key(label): Role(role) for label, role in roles.items()}
        self.aliases = {build_name_key(label): name for label, name in aliases.items()}
        self.answered_labels, self.pending = [*roles, *aliases], list[Question]()

    def get_role(self, label: Any) -> Role | None:
        return self.roles.get(build_name_key(label)) if self.roles else None

    def get_alias(self, label: Any) -> Any:
        return self.aliases.get(build_name_key(label), label) if self.aliases else label

    def check_answers(self, labels: Iterable[Any]) -> None:
        """Raise if an answer is about none of ``labels``, as a misspelt one is."""
        if not self.answered_labels:
            return
        keys = set(map(build_name_key, [*labels, *self.aliases.values()]))
        if unknown := [name for name in self.answered_labels if build_name_key(name) not in keys]:
            raise DataError(
                f"roles= or aliases= names {unknown}, which the returns have as no candidate, "
                "office, mode or precinct.",
                code="unknown_label",
            )

    def add(
        self, code: str, subject: Any, message: str, scope: tuple[str, str] | None = None
    ) -> None:
        self.pending.append(Question(code, subject, message, scope))

    def resolve_pending(self, rows: pd.DataFrame, can_skip: bool) -> dict[str, str]:
        """Return the question of each contest to skip, or raise one error with every question."""
        if not self.pending:
            return {}
        races = rows[["race", "contest"]].drop_duplicates()
        skipped: dict[str, str] = {}
        for question in self.pending:
            column, name = question.scope or ("contest", None)
            for contest in races.loc[races[column] == name, "contest"]:
                skipped.setdefault(contest, question.message)
        share = len(skipped) / max(races["contest"].nunique(), 1)
        if can_skip and share <= _MAX_SKIPPED_SHARE and all(q.scope for q in self.pending):
            message = (
                f"Skipped {len(skipped):,} contests, which leave questions "
                f"open. See .skipped for each. The first: {self.pending[0].message}"
            )
            warn(Notice("questions_open", message, {"models": list(skipped)}))
            return skipped
        # One answer may settle several contests.
        distinct = {(q.code, q.subject): q.message for q in reversed(self.pending)}
        lines = list(dict.fromkeys(distinct[q.code, q.subject] for q in self.pending))
        if len(lines) > 1:
            omitted = f"; these are the first {_MAX_LISTED}" * (len(lines) > _MAX_LISTED)
            heading = f"The returns leave {len(lines)} questions{omitted}."
            lines = [f"{heading} To read fewer offices, pass offices=.", *lines[:_MAX_LISTED]]
        raise DataError("\n- ".join(lines), code=self.pending[0].code)
