"""The data, settings and seeds that are needed to reproduce a result."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from sm_ei.base.average.results import Average
from sm_ei.base.results import Results
from sm_ei.data.digest import compute_digest
from sm_ei.data.labels import encode_values
from sm_ei.data.rows import Rows
from sm_ei.ecological.results import EcologicalResults
from sm_ei.ecological.table_results import TableResults
from sm_ei.reporting.document import Heading, Paragraph, Section, Table
from sm_ei.reporting.options import Labels, Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import Reportable, get_fit
from sm_ei.screening.forensics.results import ForensicsResults
from sm_ei.screening.results import ScreenResults
from sm_ei.storage.version import get_software_versions

_PROSE = Prose("provenance")
_DIGEST = "SHA-256 of the data used"

type _Record = dict[str, object]


def add_records(
    section: Section, fits: Mapping[Hashable, Reportable], seed: int | None, options: Options
) -> None:
    """Add the facts that all fits share, and then each fit's own. ``seed`` is that of a batch."""
    labels = options.labels
    records = {name: _build_record(fit, labels.with_contest(name)) for name, fit in fits.items()}
    counts = Counter(fact for record in records.values() for fact in record.items())
    shared = [fact for fact, count in counts.items() if count == len(records)]
    specific = [
        [labels.get(name), *fact]
        for name in fits
        for fact in records[name].items()
        if fact not in shared
    ]
    if specific:
        digests = [record[_DIGEST] for record in records.values()]
        shared.append(("SHA-256 of all the fits' data", compute_digest(digests)))
    rerun = _PROSE.rerun(seed, get_software_versions(), bool(specific) and options.is_long)
    title = "What the fits have in common" if len(fits) > 1 else "The record of the fit"
    section.provenance += [Heading("The record", 2), Paragraph(rerun), Table(title, [], shared)]
    if specific:
        table = Table("The record of each fit", ["Result", "Setting", "Value"], specific, 2)
        (section.workbook if options.is_long else section.provenance).append(table)


def _list_components(results: Reportable) -> list[object]:
    """Return the members of an average, which are fits or a model of subsets, or else the fit."""
    fit = get_fit(results)
    return getattr(fit.model, "fits", [fit])


def _list_models(results: Reportable) -> list[object]:
    return [getattr(component, "model", component) for component in _list_components(results)]


def list_model_rows(results: Reportable) -> list[Rows]:
    """Return the ``rows`` of each model, except those built from arrays."""
    candidates = (getattr(model, "rows", None) for model in _list_models(results))
    return [rows for rows in candidates if rows is not None]


def _join_unique(values: Iterable[object], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(map(str, values)))


def _build_record(results: Reportable, labels: Labels) -> dict[str, str]:
    """Return each setting as text. One that does not apply to ``results`` is left out."""
    fit, components, models = get_fit(results), _list_components(results), _list_models(results)
    ecological_fits = [item for item in components if isinstance(item, EcologicalResults)]
    record: _Record = {
        "Formula": _join_unique(getattr(model, "formula", "arrays") for model in models),
        "Model": _join_unique((type(model).__name__ for model in models), ", "),
        **_describe_columns(list_model_rows(results), labels),
        "Prior": _join_unique(item.record.prior for item in ecological_fits),
        "Effective draws asked for": _join_unique(item.record.draws for item in ecological_fits),
    }
    if isinstance(results, TableResults):
        record |= _describe_ecological_settings(results)
    elif isinstance(results, ScreenResults):
        record |= _describe_screen_settings(results)
    elif isinstance(results, ForensicsResults):
        record["Regions"] = _PROSE.regions(results.model.regions)
    if isinstance(fit, Average):
        prior = fit.models["prior"]
        weights = ", ".join(prior[:50].map("{:.3g}".format))
        record["Prior model weights"] = "equal" if prior.nunique() == 1 else weights
        record["Seeds of the fits"] = ", ".join(str(item.seed) for item in ecological_fits)
    versions = (getattr(item, "versions", None) for item in (fit, *components))
    record["Fitted with"] = _join_unique(map(_PROSE.software, filter(None, versions)))
    if isinstance(fit, Results):  # a screen uses no random numbers
        record["Seed"] = str(fit.seed)
    record[_DIGEST] = compute_digest(_list_digest_inputs(results))
    return {name: str(value) for name, value in record.items() if value}


def _describe_columns(model_rows: list[Rows], labels: Labels) -> _Record:
    if not model_rows:
        return {}
    first, names = model_rows[0], dict.fromkeys(name for rows in model_rows for name in rows.frame)
    total_name = "given as an array" if first.total_name is None else first.total_name
    aliases = (f"{name} = {labels.get(name)}" for name in names if labels.get(name) != name)
    return {
        "Total": "none" if first.total is None else total_name,
        "Columns used": ", ".join(map(str, names)),
        "Their names here": "; ".join(aliases),
    }


def _describe_ecological_settings(results: TableResults) -> _Record:
    problem = results.posterior.problem
    spec, abstained = problem.spec, problem.spec.transition and problem.spec.transition.abstained
    record: _Record = {
        "Aggregation bias": _PROSE.bias(results.reported.is_calibrated, results.adjustment),
        "Kind of outcome": spec.kind or "not given",
        "Did not vote": f"{abstained} and {spec.abstain}" if abstained else spec.abstain,
        "Stage": spec.stage,
        "Votes allocated": spec.allocated_share and f"{spec.allocated_share:.1%}",
        "Seats": spec.seats if spec.seats > 1 else None,
        "Groups": spec.transition and "an earlier vote or another contest",
        "Regions": _PROSE.regions(problem.regions),
        "Impossible cells": "; ".join(map(" and ".join, problem.impossible)),
        "The same on both sides": "; ".join(map(" and ".join, problem.same_pairs)),
    }
    for number, survey in enumerate(problem.surveys, 1):
        record[f"Survey {number}"] = _PROSE.survey(survey)
    if spec.rolls:
        totals = ["a sum" if name is None else str(name) for name in problem.totals or ["arrays"]]
        record["Total"] = f"{' and '.join(totals)}, with rolls={spec.rolls!r}"
    return record


def _describe_screen_settings(fit: ScreenResults) -> _Record:
    problem = fit.model.problem
    record: _Record = {
        "Link": ", ".join("logit" if is_bounded else "log" for is_bounded in problem.bounded),
        "Splines": "where a straight line misfits" if fit.model.smooth else "none",
        "Fewest degrees of freedom": f"{fit.model.min_df:g}",
        "Regions": _PROSE.regions(problem.regions),
    }
    if problem.regions is not None:
        record["SHA-256 of the regions"] = compute_digest(problem.regions.tolist())
    if problem.expected_total is not None:
        record["SHA-256 of the expected totals"] = compute_digest(problem.expected_total)
    return record


def _list_digest_inputs(results: Reportable) -> list[object]:
    """Return the data that determine the result. Their order is part of the digest."""
    inputs: list[object] = []
    if model_rows := list_model_rows(results):
        states = {key: encode_values(x) for rows in model_rows for key, x in rows.frame.items()}
        values = {name: state.get("values", state) for name, state in states.items()}
        inputs += [values, model_rows[0].total, model_rows[0].labels.tolist()]
    else:
        models = _list_models(results)
        inputs += [[getattr(model, name, None) for name in ("endog", "exog")] for model in models]
    if isinstance(results, ForensicsResults) and results.model.regions is not None:
        inputs.append(results.model.regions.tolist())
    if isinstance(results, TableResults):
        problem = results.posterior.problem
        if problem.regions is not None:
            inputs.append(problem.regions.tolist())
        inputs += [survey.numbers for survey in problem.surveys]
        if problem.spec.rolls:
            inputs.append(problem.margins.groups)  # they depend on the first roll
    return inputs
