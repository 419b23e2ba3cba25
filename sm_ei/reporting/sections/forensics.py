"""The section on election forensics, and the passages on patterns that a screen's section shares."""

from dataclasses import replace

from sm_ei.regression.outliers.table import format_value
from sm_ei.reporting.document import Block, Bullets, Paragraph, Picture, Section, Table
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.screening.forensics import wording
from sm_ei.screening.forensics.patterns import Patterns
from sm_ei.screening.forensics.results import ForensicsResults

_PROSE = Prose("forensics")


def build_section(fit: ForensicsResults, options: Options) -> Section:
    section, alpha = Section("Election forensics"), options.alpha
    definitions = _PROSE.definitions(*map(options.labels.get, fit.model.names))
    section.findings += [
        Paragraph(definitions),
        *describe_patterns(fit.patterns, options),
        Paragraph(wording.LIMITS),
    ]
    section.estimates += _tabulate_tests(fit.patterns, options)
    for name in fit.model.quantities:
        figure = fit.plot_histogram(name, alpha=alpha)
        section.estimates.append(Picture.from_figure(figure, _PROSE.histogram_caption(name)))
    figure = fit.plot_fingerprint()
    section.estimates.append(Picture.from_figure(figure, _PROSE.fingerprint_caption()))
    section.methods += describe_pattern_tests()
    section.checks.append(Bullets([*map(str, wording.describe_units(fit.model))], "note"))
    return section


def describe_patterns(patterns: Patterns, options: Options) -> list[Block]:
    """Return the verdict, as a warning if there are patterns, and then those patterns."""
    notes = wording.describe_findings(patterns, options.alpha, options.labels.get_unit)
    verdict, *details = map(str, notes)
    return [Paragraph(verdict, "warning"), Bullets(details)] if details else [Paragraph(verdict)]


def describe_pattern_tests() -> list[Block]:
    return [Paragraph(_PROSE.method()), Paragraph(_PROSE.adjustment())]


def _tabulate_tests(patterns: Patterns, options: Options) -> list[Table]:
    """Return the whole table's tests, and the regions' flagged tests if there are any."""
    tests = patterns.select_tests(False, options.alpha)
    tables = [wording.tabulate_tests("Tests of the whole table", tests)]
    if patterns.regions is not None and patterns.has_several_regions:
        tests = patterns.select_tests(True, options.alpha).query("flagged")
        labels = map(options.labels.get_unit, patterns.regions[tests["region"]])
        if len(tests := tests.assign(region=[*map(format_value, labels)])):
            title = "The flagged tests of the regions"
            tables.append(wording.tabulate_tests(title, tests, ["region", "quantity"]))
    return [replace(Table.from_summary(table), note=_PROSE.tests_note()) for table in tables]
