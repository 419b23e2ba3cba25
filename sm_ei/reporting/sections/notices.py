"""What was found in the data and what was done about it: one table, with its rows in the workbook."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from sm_ei.base.results import Results
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.absorption import ABSORPTION
from sm_ei.ecological.table_results import TableResults
from sm_ei.notices import Notice
from sm_ei.reporting.document import Bullets, Heading, Paragraph, Section, Table
from sm_ei.reporting.options import Labels, Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import Reportable, get_fit
from sm_ei.reporting.sections.provenance import list_model_rows

_PROSE = Prose("notices")
# The fits' own rows and ledgers tell of these, so the notices of ``contests`` would repeat them.
_REPEATED_CODES = {
    *("votes_allocated", "votes_rescaled", "rows_dropped"),
    *("precincts_not_in_units", "contest_unmatched", "questions_open"),
}
_MAX_PAGE_ROWS = 30
_MAJOR_DROPPED_SHARE = 0.05  # of the rows; above it, the findings mention them


def add_fields(notice: Notice, **fields: object) -> Notice:
    return replace(notice, fields=notice.fields | fields)


def list_notices(
    fits: Mapping[Hashable, Reportable],
    failures: Mapping[Hashable, str],
    batch_notices: list[Notice],
) -> list[Notice]:
    """Each notice names its results in the field ``models``. A row change has ``action`` and ``count``."""
    notices = [Notice("fit_failed", error, {"models": [name]}) for name, error in failures.items()]
    for name, fit in fits.items():
        notices += [add_fields(notice, models=[name]) for notice in _list_fit_notices(fit)]
    return notices + [notice for notice in batch_notices if notice.code not in _REPEATED_CODES]


def add_notices(
    section: Section, fits: Mapping[Hashable, Reportable], notices: list[Notice], options: Options
) -> None:
    rows_by_name = {name: rows for name in fits for rows in list_model_rows(fits[name])[:1]}
    row_counts = [
        (len(x.table_index), len(x), _count_dropped_rows(x)) for x in rows_by_name.values()
    ]
    for code in ("fit_failed", "not_converged", "survey_conflict", ABSORPTION):
        cases = [notice for notice in notices if notice.code == code]
        if cases and (code == "fit_failed" or options.is_long):
            text = _PROSE.warning(code, _list_names(cases, options.labels))
            section.findings.insert(0, Paragraph(text, "warning"))
    allocated = [notice.fields["share"] for notice in notices if notice.code == "allocated"]
    removed = [share for notice in notices if (share := notice.fields.get("removed_share"))]
    dropped = [count / (count + used) for _, used, count in row_counts]
    dropped = [share for share in dropped if share > _MAJOR_DROPPED_SHARE]
    if text := _PROSE.finding(allocated, removed, dropped, len(fits)):
        section.findings.append(Paragraph(text))

    if options.notes:
        section.provenance.append(Heading("How the data were prepared", 2))
        section.provenance.append(Bullets(options.notes, "note"))
    section.provenance.append(Heading("Notices", 2))
    section.provenance.append(Paragraph(_PROSE.introduction(row_counts, bool(notices))))
    if not notices:
        return
    # Two rolls differ in nearly every row, so a page lists only the other changes.
    changes, page_changes = (
        _list_changes(rows_by_name, options, x) for x in (None, "rolls_differ")
    )
    if len(page_changes) > _MAX_PAGE_ROWS:
        page_changes = []
    is_complete = len(page_changes) == len(changes)
    section.provenance.append(_tabulate_kinds(notices, len(fits), options, is_complete))
    header = ["Row", "Action", "Reason"]
    header, stub_count = (["Result", *header], 2) if options.brief else (header, 1)
    if page_changes:
        title = "The rows that were dropped or changed"
        section.provenance.append(Table(title, header, page_changes, stub_count))
    if not is_complete:
        title = "Every row that was dropped or changed"
        section.workbook.append(Table(title, header, changes, stub_count))
    messages = [["; ".join(_list_names([x], options.labels)), x.code, x.message] for x in notices]
    section.workbook.append(Table("Every notice", ["Where", "Code", "Message"], messages))


def _list_names(notices: list[Notice], labels: Labels) -> list[str]:
    names = (name for notice in notices for name in notice.fields.get("models", ()))
    return [labels.get(name) for name in dict.fromkeys(names) if name != ""]


def _tabulate_kinds(
    notices: list[Notice], fit_count: int, options: Options, are_rows_listed: bool
) -> Table:
    by_kind, rows = defaultdict(list), []
    for notice in notices:
        by_kind[notice.fields.get("action", ""), notice.code].append(notice)
    for (action, code), cases in by_kind.items():
        columns = dict.fromkeys(notice.fields.get("column") for notice in cases)
        cause = _PROSE.found(code, cases, [options.labels.get(name) for name in columns if name])
        where = _PROSE.where(code, _list_names(cases, options.labels), fit_count)
        rows.append([cause, _PROSE.done(action, code), where])
    table = [["What was found", "What was done", "Where"], *rows]
    header, *rows = table if options.brief else [row[:-1] for row in table]
    return Table("The notices", header, rows, note=_PROSE.note(are_rows_listed))


def _list_fit_notices(results: Reportable) -> Iterator[Notice]:
    fit = get_fit(results)
    if not getattr(fit, "converged", True):
        yield Notice("not_converged", "The fit has NOT converged.")
    if isinstance(results, TableResults):
        if share := results.posterior.totals.spec.allocated_share:
            yield Notice("allocated", f"{share:.1%} of the votes were allocated.", {"share": share})
        if (survey_note := results.survey_note) and survey_note.code == "survey_conflict":
            yield survey_note
    if isinstance(fit, Results):
        yield from (note for note in fit.description.notes if note.code == ABSORPTION)
    for rows in list_model_rows(results)[:1]:
        for change in rows.changes:
            yield add_fields(change.reason, action=change.action, count=len(change.positions))


def _count_dropped_rows(rows: Rows) -> int:
    return sum(len(change.positions) for change in rows.changes if change.action == "dropped")


def _list_changes(
    rows_by_name: Mapping[Hashable, Rows], options: Options, omitted_code: str | None
) -> list[list[str]]:
    """Return the cells of each changed row, after its result's name if there are several results."""
    get_label, start = options.labels.get, 0 if options.brief else 1
    return [
        [get_label(name), get_label(unit), change.action, change.reason.message][start:]
        for name, rows in rows_by_name.items()
        for change in rows.changes
        if change.reason.code != omitted_code
        for unit in rows.table_index[change.positions]
    ]
