"""A fit's surveys, beside the answer from the returns alone."""

from sm_ei.ecological.posterior.sums import WITH_INTERVAL
from sm_ei.ecological.table_results import TableResults
from sm_ei.reporting.document import Cell, Paragraph, Section, Table
from sm_ei.reporting.numbers import Estimate, format_count, format_integer_percent
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose

_PROSE = Prose("surveys")


def add_check(section: Section, results: TableResults, options: Options) -> None:
    check, labels = results.get_survey_check().reset_index(), options.labels
    abstain = results.posterior.totals.spec.abstain
    rows: list[list[Cell]] = []
    for row in check.to_dict("records"):
        name = f"{labels.get_group(row['group'])}: {labels.get_outcome(row['outcome'], abstain)}"
        if "survey_index" in row:
            name += f" (survey {row['survey_index'] + 1})"
        estimate = Estimate.from_values(format_integer_percent, *(row[x] for x in WITH_INTERVAL))
        survey = format_count(row["respondents"]), format_integer_percent(row["survey"])
        rows.append([name, *survey, estimate, "Conflict" if row["conflict"] else ""])
    has_conflict = bool(check["conflict"].any())
    finding = Paragraph(_PROSE.use(has_conflict), "warning" if has_conflict else "note")
    section.findings.insert(0, finding)
    header = ["Rate", "People surveyed", "Survey", "Returns alone", "Check"]
    table = Table("The survey beside the returns", header, rows, note=_PROSE.note())
    section.estimates.append(table)
