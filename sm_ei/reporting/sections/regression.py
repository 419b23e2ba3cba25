"""The section on a regression, or on an average of regressions."""

from sm_ei.base.results import Results
from sm_ei.exceptions import DataError
from sm_ei.regression.results import RegressionResults
from sm_ei.reporting.document import Paragraph, Picture, Section
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.checks import build_residual_tests, build_summary
from sm_ei.reporting.sections.screen import add_screening

_PROSE = Prose("regression")


def build_section(fit: Results, options: Options) -> Section:
    section = Section("Analysis of election returns")
    section.introduction.append(Paragraph(_PROSE.introduction(options.level)))
    checks = build_summary(fit, options)
    if isinstance(fit, RegressionResults):
        tables, verdict = build_residual_tests(fit)
        checks += [*tables, verdict]
        _add_outliers(section, fit, verdict.text, options)
    section.checks += checks
    return section


def _add_outliers(section: Section, fit: RegressionResults, verdict: str, options: Options) -> None:
    try:
        screening = fit.screening
    except DataError as error:
        section.findings.append(Paragraph(_PROSE.not_screened(error)))
        return
    add_screening(section, screening, options)
    section.findings.insert(2, Paragraph(_PROSE.residual_check(verdict, screening.notes)))
    if not options.brief:
        figure = fit.plot_diagnostics()
        section.checks.append(Picture.from_figure(figure, _PROSE.diagnostics_caption()))
