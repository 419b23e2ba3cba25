"""Voter transitions: one wide table with two elections, and any flow charts."""

import io
from pathlib import Path
from typing import Any

import pandas as pd

import sm_ei
from sm_ei.base.plotting import isolate_figures
from sm_ei.cli.advice import translate_advice
from sm_ei.cli.files import FILE, InputFile
from sm_ei.cli.output import Output, Run
from sm_ei.cli.settings import (
    DATA_OPTIONS,
    MODELS,
    NAMES,
    NUMBER,
    Schema,
    Settings,
    read_labels,
    suggest_name,
    to_names,
)
from sm_ei.data import formulas
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.classical import build_empty_sums
from sm_ei.ecological.plots.flow_options import FlowOptions, list_invalid_ballots
from sm_ei.ecological.plots.styles import build_side_colours, build_side_labels
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.reporting.options import Labels
from sm_ei.reporting.sections.transitions import build_flow_labels
from sm_ei.storage import write_atomically

SCHEMA: Schema = {
    "data": {**FILE, "unit": NAMES},
    "merge": [{"rows": dict}],
    "allocate": [{"rows": dict, "by": NAMES}],
    "transition": {
        "blank_is_zero": bool,
        "first": list,
        "second": list,
        "total": NAMES,
        "rolls": ("scale", "explicit"),
        "same": dict,
        "zeros": list,
        "abstain": NAMES,
        "regions": str,
        "model": MODELS,
        **DATA_OPTIONS,
    },
    "report": {"title": str, "groups": NAMES, "alpha": float, "colors": dict},
    "charts": [
        {
            "file": str,
            "title": str,
            "sides": list,
            "note": str,
            "number_format": str,
            "counts": bool,
            "valid_shares": bool,
            "invalid": NAMES,
            "min_share": NUMBER,
            "focus": NAMES,
            "labels": dict,
            "colors": dict,
        }
    ],
}
_CHART_SUFFIXES = [".png", ".svg", ".pdf"]
_CHART_DPI = 300


def prepare(settings: Settings, output: Output) -> Run:
    model, report = _build_model(settings), settings.get_table("report")
    margins = model.problem.margins
    for title, names, counts in (
        ("First", margins.group_names, margins.groups),
        ("Second", margins.outcome_names, margins.outcomes),
    ):
        totals = map("{} {:,.0f}".format, names, counts.sum(axis=0), strict=True)
        print(f"{title} election, as fitted: {'; '.join(totals)}")
    for notice in model.description.notes:
        print(f"Note: {translate_advice(notice)}")
    sums, colors = build_empty_sums(margins), report.get("colors", {})
    with report.explain_errors():
        labels = build_side_labels(sums, build_flow_labels(sums, Labels(output.labels)))
        build_side_colours(sums, labels, colors)
    charts = [
        (chart, _read_chart(chart, sums, output.labels, colors))
        for chart in settings.get("charts", [])
    ]

    def run() -> None:
        (results,) = output.fit_models({"transition": model}).values()
        output.save(results, "fit")
        for chart, options in charts:
            path, buffer = output.directory / chart["file"], io.BytesIO()
            with chart.explain_errors(), isolate_figures():
                figure = results.plot_flows(**options)
                figure.savefig(buffer, format=path.suffix[1:], dpi=_CHART_DPI)
            write_atomically(path, buffer.getvalue())
            print(f"Wrote {path}")
        output.write_report(results)

    return run


def _build_model(settings: Settings) -> EcologicalModel:
    options, file = settings["transition"], InputFile(settings["data"])
    frame = _read_votes(settings, file)
    first, second, total = (to_names(options[key]) for key in ("first", "second", "total"))
    formula = " ~ ".join(" + ".join(map(formulas.quote, side)) for side in (second, first))
    keywords = options.omit("first", "second", "blank_is_zero")
    keywords["total"] = total[0] if len(total) == 1 else tuple(total)
    if isinstance(abstain := options.get("abstain", ["rest", "rest"]), list):
        keywords["abstain"] = tuple(abstain) or None
    with options.explain_errors(file):
        return sm_ei.ei(formula, frame, transition=True, eval_env=-1, **keywords)


def _read_votes(settings: Settings, file: InputFile) -> pd.DataFrame:
    """Return the table after ``merge``, ``blank_is_zero`` and ``allocate``, in that order."""
    options, pools = settings["transition"], settings.get("allocate", [])
    # Rows are matched by their text, so before any column is converted to numbers.
    merge_masks, pool_masks = (
        [file.match_rows(table["rows"], table.describe("rows")) for table in tables]
        for tables in (settings.get("merge", []), pools)
    )
    votes = file.require_setting(options, "first", is_number=True)
    votes += file.require_setting(options, "second", is_number=True)
    amounts = list(dict.fromkeys(votes + file.require_setting(options, "total", is_number=True)))
    for table, key in [(options, "regions"), *((pool, "by") for pool in pools)]:
        file.require_setting(table, key, is_optional=True)
    unit = file.require_setting(file.settings, "unit", is_optional=True)
    frame = file.build_frame()
    for mask in merge_masks:  # the first of the rows gets their sums
        rows = frame.index.intersection(mask.index[mask])
        frame.loc[rows[:1], amounts] = frame.loc[rows, amounts].sum(min_count=1).to_numpy()
        frame = frame.drop(rows[1:])
        settings.notes.append(f"The rows {rows.tolist()} of {file} were summed to one.")
    if options.get("blank_is_zero"):
        frame = frame.fillna(dict.fromkeys(votes, 0))
        settings.notes.append("A blank count of votes was read as 0.")
    for pool, mask in zip(pools, pool_masks, strict=True):
        with pool.explain_errors(file):
            frame = sm_ei.allocate_votes(frame, votes, mask[frame.index], pool.get("by"))
    return frame.set_index(unit, drop=False) if unit else frame


def _read_chart(
    chart: Settings, sums: AggregateDraws, labels: dict[Any, str], colors: dict[str, Any]
) -> dict[str, Any]:
    """Return the checked arguments of ``plot_flows``. A chart adds to the report's labels and colours."""
    path = Path(chart["file"])
    if path.suffix not in _CHART_SUFFIXES or path.name != chart["file"]:
        raise chart.build_error("file", f"must be a name that ends in one of {_CHART_SUFFIXES}.")
    labels, colors = labels | read_labels(chart), colors | chart.get("colors", {})
    options = chart.omit("file", "labels", "colors")
    with chart.explain_errors():
        list_invalid_ballots(sums, FlowOptions(**options))
        texts = build_side_labels(sums, labels)
        build_side_colours(sums, texts, colors)
    known = [*texts[0], *texts[1], *sums.group_names, *sums.outcome_names]
    for name in to_names(chart.get("focus", [])):
        if name not in known:
            raise chart.build_error("focus", f"has {name!r}. {suggest_name(name, known)}")
    return options | {"labels": labels, "colors": colors}
