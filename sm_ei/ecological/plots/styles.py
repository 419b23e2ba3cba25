"""The labels and colours of groups and outcomes in tables and plots."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from matplotlib.colors import is_color_like, to_rgb

from sm_ei.base.plotting import GREY, PALETTE
from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.spec import Transition
from sm_ei.exceptions import DataError

Colour = tuple[float, float, float]

# Greys are reserved for categories that are not parties.
_PARTY_COLOURS = [colour for colour in PALETTE if colour != GREY]
_PARTY_COLOURS += ["#882255", "#999933", "#332288", "#44AA99", "#EE6677", "#225522", "#DDCC77"]
_ABSTAIN_COLOUR, _OFF_ROLL_COLOUR = "#B4B4B4", "#555555"


def build_side_labels(sums: AggregateDraws, labels: Any) -> list[list[str]]:
    """Return the groups' labels and the outcomes'. A key such as ("outcome", "rest") is for one side."""
    transition, sides = sums.spec.transition or Transition(), []
    for side, names, abstain, roll_labels in (
        ("group", sums.group_names, transition.abstained, {transition.entered: "entered the roll"}),
        ("outcome", sums.outcome_names, sums.spec.abstain, {transition.left: "left the roll"}),
    ):
        lookup: dict[Any, Any] = roll_labels | {REST: "did not vote" if abstain == REST else REST}
        lookup |= _read_mapping(labels, "labels", [*names, *((side, name) for name in names)])
        texts = [str(lookup.get((side, name), lookup.get(name, name))) for name in names]
        if duplicates := [text for text in texts if texts.count(text) > 1]:
            message = f"Two {side}s would be shown as {duplicates[0]!r}. Rename one in labels=."
            raise DataError(message, code="duplicate_labels")
        sides.append(texts)
    return sides


def build_side_colours(
    sums: AggregateDraws, labels: list[list[str]], colors: Any
) -> list[list[Colour]]:
    """Return the groups' colours and the outcomes'. A party that is on both sides has one colour."""
    keys = [*sums.group_names, *sums.outcome_names, *labels[0], *labels[1]]
    lookup = _read_mapping(colors, "colors", keys)
    for name, colour in lookup.items():
        if not is_color_like(colour):
            raise DataError(f"colors[{name!r}] is {colour!r}, which is not a matplotlib colour.")

    def get_user_colours(names: list[str], texts: list[str]) -> dict[str, Any]:
        pairs = zip(names, texts, strict=True)
        return {name: lookup.get(name, lookup.get(text)) for name, text in pairs}

    groups = get_user_colours(sums.group_names, labels[0])
    outcomes = get_user_colours(sums.outcome_names, labels[1])
    group_by_outcome = _match_parties(sums, labels)
    for outcome, group in group_by_outcome.items():
        if groups[group] is None:
            groups[group] = outcomes[outcome]
    transition = sums.spec.transition or Transition()
    greys = {REST: GREY, transition.abstained: _ABSTAIN_COLOUR, sums.spec.abstain: _ABSTAIN_COLOUR}
    greys |= {transition.entered: _OFF_ROLL_COLOUR, transition.left: _OFF_ROLL_COLOUR}
    palette = itertools.cycle(_PARTY_COLOURS)
    for side, matches in ((groups, {}), (outcomes, group_by_outcome)):
        for name in [name for name, colour in side.items() if colour is None]:
            default = groups[matches[name]] if name in matches else greys.get(name)
            side[name] = next(palette) if default is None else default
    return [[to_rgb(colour) for colour in side.values()] for side in (groups, outcomes)]


def _match_parties(sums: AggregateDraws, labels: list[list[str]]) -> dict[str, str]:
    """In a transition, map each outcome to the group with the same label, or else the same stem."""
    if sums.spec.transition is None:
        return {}
    matches = _match_by_stem(sums.group_names, sums.outcome_names)
    if sums.spec.transition.abstained and sums.spec.abstain in sums.outcome_names:
        matches[sums.spec.abstain] = sums.spec.transition.abstained
    for name, label in zip(sums.outcome_names, labels[1], strict=True):
        if label in labels[0] and label != REST:
            matches[name] = sums.group_names[labels[0].index(label)]
    return matches


def _match_by_stem(groups: list[str], outcomes: list[str]) -> dict[str, str]:
    """Map each outcome to the only group with its name, ignoring digits, case and punctuation."""
    group_stems, outcome_stems = (
        [re.sub(r"[\W\d_]", "", name).casefold() for name in side] for side in (groups, outcomes)
    )
    return {
        name: groups[group_stems.index(stem)]
        for name, stem in zip(outcomes, outcome_stems, strict=True)
        if stem not in ("", REST) and group_stems.count(stem) == outcome_stems.count(stem) == 1
    }


def _read_mapping(mapping: Any, argument: str, keys: list[Any]) -> dict[Any, Any]:
    """Return the non-missing entries for ``keys``. Others are ignored, so one mapping can be reused."""
    if not isinstance(mapping, Mapping | pd.Series | None):
        raise DataError(
            f"{argument}= must map names such as {keys[0]!r} to {argument}, not {mapping!r}."
        )
    pairs = [] if mapping is None else mapping.items()
    return {key: value for key, value in pairs if key in keys and pd.isna(value) is not True}
