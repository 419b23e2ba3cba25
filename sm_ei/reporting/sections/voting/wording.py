"""The terms for a contest's units, groups and outcomes. Only a vote has voters and candidates."""

import re
from dataclasses import dataclass

import pandas as pd

from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.posterior.coalitions import Members
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.exceptions import DataError
from sm_ei.reporting.options import Labels
from sm_ei.reporting.prose import format_list

_AREA_TYPES = (
    "precinct|ward|county|parish|town|township|city|municipality|commune|constituency|tract|"
    "block group|block|polling station|polling place|state"
)


@dataclass(frozen=True)
class UnitNoun:
    """The noun for one row of the data, such as "precinct"."""

    singular: str = "unit"

    @classmethod
    def from_index(cls, index: pd.Index, is_vote: bool) -> UnitNoun:
        """Use the type of area in the index's name, or else "precinct" for a vote."""
        name = re.sub(r"[\W_]+", " ", str(index.names[-1])).lower()
        match = re.fullmatch(rf"({_AREA_TYPES}) ?(id|name|code|fips)?", name)
        return cls(match[1] if match else "precinct" if is_vote else "unit")

    def __str__(self) -> str:
        return self.singular

    @property
    def plural(self) -> str:
        stem = re.sub(r"(s|x|ch|sh)$", r"\1e", self.singular)
        return re.sub(r"(?<=[^aeiou])y$", "ie", stem) + "s"

    @property
    def article(self) -> str:
        return "an" if re.match(r"(?!uni)[aeiou]", self.singular, re.IGNORECASE) else "a"

    def substitute(self, text: str) -> str:
        """Replace "unit" in text from another package, which must contain no user's label."""
        text = re.sub(r"\b([Aa]) (?=unit\b)", rf"\g<1>{self.article[1:]} ", text)
        return re.sub(r"\bunit(s?)\b", lambda match: self.plural if match[1] else str(self), text)


class Wording:
    """``selected`` is ``totals`` with only the outcomes that the rates are shares of."""

    def __init__(
        self,
        labels: Labels,
        totals: AggregateDraws,
        selected: AggregateDraws,
        is_vote: bool,
        members: Members,
    ) -> None:
        self._labels, self._abstain, self._members = labels, totals.spec.abstain, members
        self._selected, self._seats = selected.outcome_names, totals.spec.seats
        self._excluded = [name for name in totals.outcome_names if name not in self._selected]
        self.is_vote = is_vote
        self.is_turnout = bool(totals.spec.abstain) and len(totals.outcome_names) == 2
        for names, format_name in (
            (totals.group_names, self.format_group),
            (totals.outcome_names, self.format_outcome),
        ):
            name_by_label: dict[str, str] = {}
            for name in names:
                label = format_name(name)
                if name_by_label.setdefault(label, name) != name:
                    raise DataError(
                        f"{name_by_label[label]!r} and {name!r} would both be shown as {label!r}. "
                        "Give them different values in labels=.",
                        code="duplicate_label",
                    )

    def format_group(self, name: str) -> str:
        if len(members := self._members.get(name, [])) > 1:
            return self._labels.find(name) or format_list(list(map(self.format_group, members)))
        return self._labels.get_group(name)

    def format_outcome(self, name: str) -> str:
        if name == REST and self._seats > 1:
            return "unused or other marks"
        return self._labels.get_outcome(name, self._abstain)

    def format_candidate(self, name: str, is_uncertain: bool, marker: str = "") -> str:
        """Return a preferred candidate's name, marked if the preference is not clear."""
        return self.format_outcome(name) + marker + (" (not clear)" if is_uncertain else "")

    def format_row_label(self, outcome: str) -> str:
        return "Turnout" if self._is_turnout_outcome(outcome) else self.format_outcome(outcome)

    def format_people(self, group: str) -> str:
        """Return, for example, "Black voters". A plural label, such as "Latinos", is unchanged."""
        label = self.format_group(group)
        if re.search(r"(?<![su])s$|people$", label):
            return label
        return f"{label} voters" if self.is_vote else f"the group {label}"

    def format_among(self, group: str) -> str:
        return f"{'among' if self.is_vote else 'in'} {self.format_people(group)}"

    def format_measure(self, outcome: str) -> str:
        if self._is_turnout_outcome(outcome):
            return "turnout"
        return f"{'support for' if self.is_vote else 'the rate of'} {self.format_outcome(outcome)}"

    def _is_turnout_outcome(self, outcome: str) -> bool:
        return self.is_turnout and outcome != self._abstain

    @property
    def choice(self) -> str:
        return "preferred candidate" if self.is_vote else "most common outcome"

    @property
    def base_is_voters(self) -> bool:
        """Whether the rates are shares of all of a group's voters."""
        if self._excluded:
            return self._excluded == [self._abstain]
        return self.is_vote and not self._abstain

    @property
    def base_is_subset(self) -> bool:
        """Whether the rates exclude an outcome other than abstention."""
        return bool(self._excluded) and not self.base_is_voters

    @property
    def base(self) -> str:
        """What a group's rates are shares of."""
        if not self.base_is_subset:
            return "voters" if self.base_is_voters else "members"
        names = format_list([self.format_outcome(name) for name in self._selected], "or")
        if self._seats > 1:
            return f"marks for {names}"
        return f"voters for {names}" if self.is_vote else f"members with {names}"
