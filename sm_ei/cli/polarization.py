"""A voting-rights case: long returns, each precinct's people, and any district plans."""

from typing import Any

import pandas as pd

import sm_ei
from sm_ei.arguments import check_alpha
from sm_ei.cli.advice import translate_advice
from sm_ei.cli.files import FILE, InputFile, match_names
from sm_ei.cli.output import Output, Run
from sm_ei.cli.plans import read_plans
from sm_ei.cli.settings import (
    DATA_OPTIONS,
    MODELS,
    NAMES,
    NUMBER,
    Schema,
    Settings,
    suggest_name,
    to_names,
)
from sm_ei.data.table import Table
from sm_ei.ecological.analysis.performance import check_min_coverage
from sm_ei.ecological.models.classical import build_empty_sums
from sm_ei.ecological.posterior.coalitions import read_groups
from sm_ei.reporting.options import Labels
from sm_ei.reporting.other_estimates import read_other_estimates
from sm_ei.reporting.sections.voting.wording import Wording
from sm_ei.returns import vocabulary
from sm_ei.returns.reading import SUPPRESSED, find_column

SCHEMA: Schema = {
    **dict.fromkeys(["returns", "units", "crosswalk", "candidates"], FILE),
    "contests": {
        "groups": NAMES,
        "total": str,
        "on": (str, list, dict),
        "offices": NAMES,
        "model": MODELS,
        "primary": (bool, dict),
        "seats": (int, dict),
        "ballots": str,
        "regions": str,
        "roles": dict,
        "aliases": dict,
        "allocate": bool,
        **DATA_OPTIONS,
    },
    "blocks": {**FILE, "block": str, "unit": NAMES, "weight": str, "groups": NAMES},
    "plans": [{**FILE, "name": str, "district": str, "block": str, "unit": NAMES, "share": str}],
    "other_estimates": [{**FILE, "name": str}],
    "report": {
        "title": str,
        "groups": NAMES,
        "alpha": float,
        "methods": list,
        "majority": (bool, dict),
        "min_coverage": NUMBER,
    },
}
_METHODS = (*MODELS, "goodman", "homogeneous")
_RETURNS_TEXT = "county", "precinct", "office", "district", "party", "candidate"


def prepare(settings: Settings, output: Output) -> Run:
    contests = _read_contests(settings)
    options = _read_report_options(settings.get_table("report"), contests, Labels(output.labels))
    if "plans" in settings:
        options["plan"] = read_plans(settings, contests)
    tables = settings.get("other_estimates", [])
    options["other_estimates"] = {item["name"]: _read_estimates(item, contests) for item in tables}
    for name in ("audit", "unmatched", "ledger"):
        if len(frame := getattr(contests, name)):
            print(f"\n{name.capitalize()}\n{frame.to_string(float_format='{:,.0f}'.format)}")
    for name, reason in contests.skipped.items():
        print(f"Skipped {name}: {translate_advice(reason)}")

    def run() -> None:
        output.save(fits := output.fit_models(contests), "fits")
        output.write_report(fits, **options)

    return run


def _read_contests(settings: Settings) -> sm_ei.Contests:
    options = settings["contests"]
    returns, units = InputFile(settings["returns"]), InputFile(settings["units"])
    units.require_setting(options, "groups", is_number=True)
    units.require_setting(options, "total", is_number=True)
    units.require_setting(options, "ballots", is_number=True, is_optional=True)
    units.require_setting(options, "regions", is_optional=True)
    on, setting = options["on"], options.describe("on")
    unit_keys = units.require(list(on.values()) if isinstance(on, dict) else on, setting)
    keys = list(on) if isinstance(on, dict) else unit_keys
    files = {"returns": returns, "units": units}
    if "crosswalk" in settings:
        crosswalk = files["crosswalk"] = InputFile(settings["crosswalk"])
        crosswalk.require(unit_keys, setting)
        if crosswalk.find("share"):
            crosswalk.require("share", "[crosswalk]", is_number=True)
        keys = [name for name in crosswalk.frame if returns.find(name)]
    if "candidates" in settings:
        files["candidates"] = InputFile(settings["candidates"])
        files["candidates"].require(["candidate", "group"], "[candidates]")
    _convert_returns(returns, returns.require(keys, setting))
    frames: dict[str, Any] = {name: file.build_frame() for name, file in files.items()}
    with options.explain_errors(*files.values()):
        return sm_ei.contests(**frames, **options)


def _convert_returns(returns: InputFile, keys: list[str]) -> None:
    """Convert the votes, and any other column of numbers, since it may be a vote mode."""
    table = Table(returns.build_frame())
    for name in ("office", "candidate"):
        returns.require(find_column(table, name) or name, "[returns]")
    texts = [find_column(table, name) for name in (*_RETURNS_TEXT, *vocabulary.ELECTION_COLUMNS)]
    votes = find_column(table, "votes")
    for name in table.names:
        is_unknown = votes is None and name not in (*keys, *texts)
        may_be_mode = is_unknown or vocabulary.is_match(name, vocabulary.MODE)
        if name == votes or (may_be_mode and returns.is_numeric(name)):
            returns.convert_numbers(name, [SUPPRESSED])


def _read_estimates(settings: Settings, contests: sm_ei.Contests) -> pd.DataFrame:
    file, setting = InputFile(settings), "[[other_estimates]]"
    file.require(["contest", "group", "outcome"], setting)
    limits = [name for name in ("ci_lower", "ci_upper") if file.find(name)]
    file.require(["estimate", *limits], setting, is_number=True)
    frame = file.build_frame()
    with settings.explain_errors(file):
        read_other_estimates(frame, contests)
    return frame


def _read_report_options(
    report: Settings, contests: sm_ei.Contests, labels: Labels
) -> dict[str, Any]:
    """Check what can be checked before the fits, and expand the patterns of ``majority``."""
    with report.explain_errors():
        check_alpha(report.get("alpha", 0.05))
        check_min_coverage(report.get("min_coverage", 1))
        for name, model in contests.items():
            sums = build_empty_sums(model.problem.margins)
            members = read_groups(report.get("groups", sums.group_names), sums.group_names)
            Wording(labels.with_contest(name), sums, sums, True, members)  # rejects duplicates
    for name in to_names(report.get("methods", [])):
        if name not in _METHODS:
            raise report.build_error("methods", f"has {name!r}. {suggest_name(name, _METHODS)}")
    if not isinstance(rules := report.get("majority"), dict):
        return {}
    majority: dict[str, Any] = {}
    for pattern, value in rules.items():
        names = match_names(contests, pattern, "the contests' names", report.describe("majority"))
        majority |= dict.fromkeys(names, value)
    return {"majority": majority}
