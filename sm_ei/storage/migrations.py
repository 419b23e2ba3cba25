"""Migration of saved dictionaries from earlier formats to the current one."""

import re
from typing import Any

import numpy as np

from sm_ei.exceptions import SavedResultError
from sm_ei.storage.text_notices import parse_note, parse_reason

FORMAT_VERSION = 8

State = dict[str, Any]

_RELEASES = {1: "0.1.0", 2: "0.2.0", 3: "0.2.0"}
_SPEC_KEYS = "abstain", "transition", "seats"
# The prior behind other models' adjusted columns, which formats 4 to 6 did not store.
_PRIOR_OF_FORMAT_6 = {
    "share": 0.92,
    "other_share": 0.4,
    "share_scale": 0.4,
    "concentration": 1.0,
    "discount": 0.15,
    "alpha_scale": 0.25,
    "spillover": 0.45,
}
_NEW_IN_FORMAT_6 = {"other_share": 0.0, "spillover": 0.0}
_NEW_IN_FORMAT_7 = {"goodman_weight": 0.0, "resolution": 0.0}
_PRIOR_OF_FORMAT_4 = _PRIOR_OF_FORMAT_6 | {"discount": 0.3} | _NEW_IN_FORMAT_6
# The format that added some fields, the kind and the part of the state that hold them, and the values
# that earlier formats imply.
_ADDED_FIELDS: list[tuple[int, str, str, State]] = [
    (2, "rxc model", "prior", {"even_spread": np.inf}),
    (2, "box-cox results", "record", {"constant_columns": ["Intercept", "const"]}),
    (2, "binomial results", "record", {"grows_with_size": False}),
    (3, "king results", "record", {"draws": 1000, "density_of": "shares"}),
    (3, "rxc results", "record", {"draws": 1000, "density_of": "counts"}),
    (5, "binomial results", "record", {"cov_type": "nonrobust", "cov_kwds": {}, "use_t": False}),
    (6, "rxc model", "prior", {"floor": 0.0, "gamma": None}),
    (6, "contextual model", "prior", _NEW_IN_FORMAT_6),
    (7, "contextual model", "prior", _NEW_IN_FORMAT_7),
]
_RENAMED_IN_FORMAT_3 = {
    "theta": "working",
    "sums": "totals",
    "group_spread": "between_share",
    "parts": "mixture",
    "scale": "prior_scale",
}


def migrate(saved: State) -> tuple[str, State]:
    """Return the kind and the state in the current format. Nested objects migrate when restored."""
    version, kind, state = saved["format"], saved["kind"], saved["state"]
    if version > FORMAT_VERSION:
        raise SavedResultError(
            f"This {kind!r} was saved in format {version} by a newer sm_ei; this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade sm_ei to open it.",
            code="newer_format",
        )
    if version == FORMAT_VERSION:
        return kind, state
    kind, state = "ecological average" if kind == "2x2 average" else kind, _copy_dicts(state)
    for first_version, owner, part, fields in _ADDED_FIELDS:
        if version < first_version and kind == owner:
            state[part] = fields | state[part]
    if version < 3:
        _upgrade_to_format_3(kind, state, _RELEASES[version])
    if "sides" in state.get("problem", {}):
        _upgrade_ecological_model(state, version)
    if kind == "contextual model":
        state["prior"] = _upgrade_prior(state["prior"], state["problem"])
    if "adjusted" in state:
        _upgrade_adjusted(state, version)
    if "record" in state:
        _upgrade_results(kind, state, version)
    if kind == "screen model":
        state["problem"] = state.pop("screen")
    if kind == "screen results":
        state |= {"totals": state.get("totals"), "aggregates": None}
    if description := state.get("description"):
        description["notes"] = [parse_note(note) for note in description["notes"]]
    if rows := state.get("problem", {}).get("rows"):
        rows["changes"] = [old | {"reason": parse_reason(old["reason"])} for old in rows["changes"]]
    return kind, state


def _copy_dicts(value: Any) -> Any:
    """Copy nested dictionaries, so that an upgrade in place changes none that is shared."""
    is_dict = isinstance(value, dict)
    return {key: _copy_dicts(item) for key, item in value.items()} if is_dict else value


def _upgrade_to_format_3(kind: str, state: State, release: str) -> None:
    if "problem" in state:
        rows = state["problem"]["rows"]
        values = {name: _wrap_user_pickle(content) for name, content in rows["scope"].items()}
        rows["scope"] = {"values": values, "trusted": True}
    elif kind == "statsmodels components":
        state["fits"] = _wrap_user_pickle(state["fits"])
    elif kind == "adjusted results":
        totals = state["results"]["state"]["record"]["sums"]
        state["adjusted"] = _rebuild_adjusted_draws(totals, state.pop("bias"))
    elif record := state.get("record"):
        record["versions"] = {"sm_ei": release}
        for obsolete_key in ("recipe", "tail_shape"):
            record.pop(obsolete_key, None)
        if "sums" in record:
            bias = record.pop("bias", None)  # the first files of format 1 had no adjusted columns
            state["adjusted"] = bias and _rebuild_adjusted_draws(record["sums"], bias)
        if "models" in record:
            record["models"] |= {key: record.pop(key) for key in ("names", "inclusion")}
        state["record"] = {_RENAMED_IN_FORMAT_3.get(key, key): record[key] for key in record}


def _upgrade_ecological_model(state: State, version: int) -> None:
    """Format 8 has a ``spec`` of what earlier formats implied, or read from the columns' names."""
    problem, sides = state["problem"], state["problem"]["sides"]
    groups, outcomes = (
        [re.sub(r"^Q\(.(.*).\)$", r"\1", code) for code in side["codes"]] for side in sides
    )
    spec = {key: problem.pop(key) for key in (*_SPEC_KEYS, "kind") if key in problem}
    if version < 6:
        spec["transition"] = _infer_transition(groups, spec.get("abstain"))
    spec["rolls"], problem["totals"] = problem.pop("rolls", [None, None])
    spec["pooled"] = _list_pooled([*outcomes, "rest"] if sides[1]["has_rest"] else outcomes)
    spec |= {"zeros": tuple(problem.pop("zeros", ())), "confounders": True}
    problem |= {"spec": spec, "regions": problem.get("regions"), "ties_by_name": True}
    state["answer"] = "split"


def _upgrade_adjusted(state: State, version: int) -> None:
    """Upgrade the adjusted draws of an ecological result, which are None if it has none."""
    adjusted = state["adjusted"]
    if version < 4 and adjusted:
        constants = adjusted.pop("bias")["adjustment"]["constants"]
        listing = ", ".join(f"{name} {value:g}" for name, value in constants.items() if value)
        method = f"the prior on bias of sm_ei {_RELEASES[version]} ({listing})"
        adjusted |= {"method": method, "record": None}
    elif version < 4 and state["model"] is None:  # no draws, and no data to compute them
        counts = np.full_like(state["record"]["totals"]["counts"], np.nan)
        method = "a method that this file predates"
        state["adjusted"] = {"counts": counts, "method": method, "record": None}
    elif adjusted and adjusted["record"]:
        record = state["record"]
        record["contextual"] = adjusted.pop("record")
        _add_spec(record["contextual"]["totals"])
        prior = adjusted.pop("prior", None)
        if version < 7:
            prior = (_PRIOR_OF_FORMAT_6 if version == 6 else _PRIOR_OF_FORMAT_4) | _NEW_IN_FORMAT_7
        if prior and state["model"]:
            record["contextual_prior"] = _upgrade_prior(prior, state["model"]["state"]["problem"])


def _upgrade_prior(prior: State, problem: State) -> State:
    """Keep what rebuilds a contextual fit's units: its stored draws already hold the rest of its prior.

    Up to format 7, N units in a region were tempered by 1 / (1 + discount √N), and turnout was not shrunk.
    """
    unit_count, outcome_count = problem["counts"][1].shape
    spec, regions = problem.get("spec", problem), problem.get("regions")
    region_size = unit_count / (
        len(set(regions.get("codes", regions.get("values")))) if regions else 1
    )
    is_turnout = spec.get("kind") == "turnout"
    if spec.get("abstain") and not spec.get("transition"):
        is_turnout |= outcome_count == 2
    calibration = {
        name: prior[name] for name in ("concentration", "goodman_weight", "resolution")
    } | {
        "effective_units": region_size**0.5 / max(prior["discount"], 1e-9),
        "log_odds_shrinkage": 0.0 if is_turnout else prior["spillover"],
    }
    names = "share", "other_share", "share_scale", "alpha_scale"
    return {name: prior[name] for name in names} | {"calibration": calibration}


def _upgrade_results(kind: str, state: State, version: int) -> None:
    """Descriptions gained ``terms`` in format 5. Restoring reads them from the model, if it was kept."""
    record = state["record"]
    if version < 5 and kind == "box-cox results":
        names = state["description"]["param_names"][: len(record["inner_params"])]
        record["constant"] = np.isin(names, record.pop("constant_columns")).astype(float)
    if version < 6 and kind in ("rxc results", "contextual results"):
        state["tested"] = 0
    if totals := record.get("totals"):
        if version < 6:
            totals["transition"] = _infer_transition(totals["group_names"], totals.get("abstain"))
        _add_spec(totals)
        record["answer"] = "split"
    if kind == "ecological average":
        record["model_method"] = "contextual" if record.get("is_adjusted") else "custom"


def _add_spec(totals: State) -> None:
    spec = {key: totals.pop(key) for key in _SPEC_KEYS if key in totals}
    totals["spec"] = spec | {"pooled": _list_pooled(totals["outcome_names"])}


def _list_pooled(outcome_names: list[str]) -> tuple[str, ...]:
    return tuple(name for name in outcome_names if name in ("rest", "Other candidates"))


def _infer_transition(groups: list[str], abstain: str | None) -> State | None:
    """Up to format 5, a group named like ``abstain`` except for digits marked a transition."""
    abstain_stem, *group_stems = (
        re.sub(r"[\W\d_]", "", name).casefold() for name in (abstain or "", *groups)
    )
    if abstain_stem in ("", "rest") or abstain_stem not in group_stems:
        return None
    return {"abstained": groups[group_stems.index(abstain_stem)]}


def _wrap_user_pickle(content: bytes) -> State:
    return {"content": content, "python": None, "trusted": True}


def _rebuild_adjusted_draws(totals: State, bias: State) -> State:
    """Formats 1 and 2 stored adjusted draws as weights on the model's draws and anchor tables."""
    adjustment, anchors, draws = bias["adjustment"], bias["anchors"], totals["counts"]
    shift, scatter = adjustment["shift"], adjustment["scatter"]
    weights = np.zeros((anchors.shape[-1], len(shift)))
    weights[0] = shift * (1 - scatter)
    weights[adjustment["toward"], np.arange(len(shift))] = scatter
    if draws.shape[-1] == 1:
        weights = weights.mean(axis=1, keepdims=True)
    counts = draws * (1 - weights.sum(axis=0)) + anchors @ weights
    return {"counts": np.clip(counts, *totals["count_bounds"][..., None]), "bias": bias}
