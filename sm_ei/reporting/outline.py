"""Assembles the sections of the results into the chapters of a report."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from string import ascii_uppercase

from sm_ei.base.average.results import Average
from sm_ei.base.results import Results
from sm_ei.batch.fits import Fits, validate_by_model
from sm_ei.ecological.data.absorption import ABSORPTION
from sm_ei.ecological.problem import CONFOUNDERS
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.reporting.document import Appendix, Block, Chapter, Document, Heading, Paragraph, Section
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import Reportable, get_fit
from sm_ei.reporting.sections import (
    averaging,
    forensics,
    ledger,
    notices,
    provenance,
    regression,
    screen,
    surveys,
    transitions,
)
from sm_ei.reporting.sections.voting import details
from sm_ei.reporting.sections.voting.contest_sets import ContestSet
from sm_ei.reporting.sections.voting.details import ContestSection
from sm_ei.reporting.sections.voting.groups import choose_common_groups
from sm_ei.reporting.sections.voting.overview import build_overview
from sm_ei.reporting.sections.voting.plans import list_plan_notices
from sm_ei.screening.forensics.problem import Forensics
from sm_ei.screening.forensics.results import ForensicsResults
from sm_ei.screening.results import ScreenResults

_PROSE = Prose("outline")
_WARNING_CODES = ABSORPTION, CONFOUNDERS.code
_CHAPTERS = {
    "findings": "Findings",
    "estimates": "Estimates",
    "plans": "Districts",
    "checks": "The model and its checks",
    "methods": "Methods",
    "provenance": "The data, and how to rerun this",
}


def build_document(
    results: Reportable | Mapping[Hashable, Reportable], title: str | None, options: Options
) -> Document:
    """A single result has the name "", and gets no heading."""
    fits: dict[Hashable, Reportable]
    fits = dict(results) if isinstance(results, Mapping) else {"": results}
    failures, labels = getattr(results, "failures", {}), options.labels
    _validate_results(fits, failures)
    for name in ("among", "majority"):
        validate_by_model(name, getattr(options, name), [*fits, *failures])
    rules = options.majority if isinstance(options.majority, Mapping) else {}
    if unknown := [name for name in rules if name not in (*fits, *failures)]:
        warn(Notice("unknown_contests", f"These keys of majority= name no result: {unknown}."))
    if options.groups is None:
        options = replace(options, groups=choose_common_groups(fits.values(), options.is_long))
    tested = [fit.model for fit in fits.values() if isinstance(fit, ForensicsResults)]
    sections = {name: _build_section(name, fit, tested, options) for name, fit in fits.items()}
    contests = ContestSet(
        part.contest for part in sections.values() if isinstance(part, ContestSection)
    )
    overview = build_overview(contests)
    if options.plan is not None and not overview.plans:
        message = "plan= needs an ecological fit of a contest among candidates."
        raise DataError(message, code="plan_needs_contest")
    fit_notices = notices.list_notices(fits, failures, getattr(results, "notices", []))
    notices.add_notices(overview, fits, fit_notices + list_plan_notices(contests), options)
    ledger.add_ledger(overview, fits, labels)
    seed = results.seed if isinstance(results, Fits) else None
    provenance.add_records(overview, fits, seed, options)
    labels.warn_unused(unit for fit in fits.values() for unit in _list_unit_names(fit))

    all_sections = [overview, *sections.values()]
    titles = {section.title for section in sections.values()}
    default_title = titles.pop() if len(titles) == 1 else "Analysis of election returns"
    tables = [table for section in all_sections for table in section.workbook]
    return Document(
        str(title or default_title),
        _merge_blocks(section.introduction for section in all_sections),
        _build_chapters(overview, sections, options),
        Chapter("Only in the workbook", tables),
    ).finalize()


def _build_chapters(
    overview: Section, sections: Mapping[Hashable, Section], options: Options
) -> list[Chapter]:
    """Return the body, and then the appendices of a long report."""
    body = {key: list(getattr(overview, key)) for key in _CHAPTERS}
    body["methods"] = _merge_blocks(part.methods for part in (overview, *sections.values()))
    appendices = list(overview.appendices)
    for name, section in sections.items():
        heading: list[Block] = [] if name == "" else [Heading(options.labels.get(name), 2)]
        for key in _CHAPTERS:
            if key == "methods" or not (blocks := getattr(section, key)):
                continue
            # The overview has the findings of contests.
            if key == "findings" and not (options.is_long and isinstance(section, ContestSection)):
                body[key] += [*heading, *blocks]
            else:
                appendices.append(Appendix(key, "Details of each result", [*heading, *blocks]))
        appendices += [
            replace(part, blocks=[*heading, *part.blocks]) for part in section.appendices
        ]
    by_title: dict[str, list[Block]] = {}
    for appendix in appendices:
        if appendix.chapter and not options.is_long:
            body[appendix.chapter] += appendix.blocks
        elif appendix.blocks:
            by_title.setdefault(appendix.title, []).extend(appendix.blocks)
    chapters = []
    for number, key in enumerate(filter(body.get, body), 1):
        starts_page = options.is_long and number == 2
        chapters.append(Chapter(f"{number}. {_CHAPTERS[key]}", body[key], starts_page))
    for letter, title in zip(ascii_uppercase, by_title, strict=False):
        chapters.append(Chapter(f"Appendix {letter}. {title}", by_title[title], starts_page=True))
    return chapters


def _validate_results(fits: Mapping[Hashable, object], failures: Mapping[Hashable, str]) -> None:
    if not fits:
        message = f"There is no result to report. {failures or ''}"
        raise DataError(message.strip(), code="no_results")
    for name, fit in fits.items():
        if not isinstance(fit, TableResults | Results | ScreenResults | ForensicsResults):
            kind = type(fit).__name__
            raise DataError(f"A report takes sm_ei's results, but {name or 'this'} is a {kind}.")


def _build_section(
    name: Hashable, results: Reportable, tested: list[Forensics], options: Options
) -> Section:
    among, majority = (
        value.get(name) if isinstance(value, Mapping) else value
        for value in (options.among, options.majority)
    )
    labels = options.labels.with_contest(name)
    options = replace(options, among=among, majority=bool(majority), labels=labels)
    try:
        if isinstance(results, TableResults):
            spec = results.posterior.totals.spec
            module = transitions if spec.transition and spec.seats == 1 else details
            section = module.build_section(results, options)
        elif isinstance(results, ScreenResults):
            section = screen.build_section(results, tested, options)
        elif isinstance(results, ForensicsResults):
            section = forensics.build_section(results, options)
        else:
            section = regression.build_section(results, options)
    except DataError as error:
        prefix = f"In {name!r}: " if name != "" else ""
        raise DataError(f"{prefix}{error}", code=error.code) from None
    fit = get_fit(results)
    if isinstance(results, TableResults) and results.survey_note:
        surveys.add_check(section, results, options)
    if isinstance(fit, Average):
        averaging.add_weights(section, fit)
    if isinstance(fit, Results):
        notes = (note for note in fit.description.notes if note.code in _WARNING_CODES)
        section.findings[:0] = [Paragraph(note.message, "warning") for note in notes]
    if not getattr(fit, "converged", True):
        section.findings.insert(0, Paragraph(_PROSE.not_converged(), "warning"))
    return section


def _list_unit_names(results: Reportable) -> Iterator[Hashable]:
    """Yield the labels of the fitted tables' rows, and the values of a MultiIndex's levels."""
    for rows in provenance.list_model_rows(results):
        yield from chain(rows.table_index, *getattr(rows.table_index, "levels", ()))


def _merge_blocks(block_lists: Iterable[list[Block]]) -> list[Block]:
    """Concatenate the lists, without the blocks that an earlier list has."""
    merged: list[Block] = []
    for blocks in block_lists:
        merged += [block for block in blocks if block not in merged]
    return merged
