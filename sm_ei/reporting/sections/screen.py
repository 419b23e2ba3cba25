"""The section on a screen, or on a regression's outlier test."""

import numpy as np

from sm_ei.regression.outliers import plots
from sm_ei.regression.outliers.checks import SHARES
from sm_ei.regression.outliers.screening import Screening
from sm_ei.reporting.document import Bullets, Paragraph, Picture, Section, Table
from sm_ei.reporting.numbers import (
    Estimate,
    Number,
    add_sign,
    format_amount,
    format_count,
    format_percent,
    format_points,
)
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.forensics import describe_pattern_tests, describe_patterns
from sm_ei.screening import wording
from sm_ei.screening.forensics.problem import Forensics
from sm_ei.screening.results import ScreenResults

_PROSE = Prose("screen")
# With more units than this, a plot of counts against predictions is a single line.
_MAX_SCATTER_UNITS = 100


def build_section(fit: ScreenResults, forensics: list[Forensics], options: Options) -> Section:
    """The tests of patterns are left to any of ``forensics`` that makes them on the same counts."""
    section = Section("A screen of election returns")
    add_screening(section, fit.screening, options, prefer_funnel=True)
    if not any(_has_same_counts(fit, problem) for problem in forensics):
        section.findings[1:1] = describe_patterns(fit.patterns, options)
        section.methods += describe_pattern_tests()
    return section


def _has_same_counts(fit: ScreenResults, forensics: Forensics) -> bool:
    problem = fit.model.problem
    counts = np.vstack([problem.counts.T, problem.rows.sizes])
    return np.array_equal(counts, forensics.quantities["share"]) and np.array_equal(
        np.asarray(problem.regions), np.asarray(forensics.regions)
    )


def add_screening(
    section: Section, screening: Screening, options: Options, prefer_funnel: bool = False
) -> None:
    """State the detection limit, the fit and the expected false flags before naming any unit."""
    screening, alpha = screening.with_labels(options.labels.get_unit), options.alpha
    fit = wording.describe_fit(screening)
    section.findings += [
        Paragraph(wording.describe_detection_limit(screening, alpha).message),
        Paragraph(fit.message, "warning" if fit.code == "misfit" else "body"),
        Paragraph(wording.describe_chance(screening, alpha)),
        Bullets(wording.describe_findings(screening, alpha)),
    ]
    section.estimates += _plot_units(screening, alpha, prefer_funnel)
    section.estimates.append(_tabulate_outliers(screening, options))
    section.methods += [Paragraph(_PROSE.method()), Paragraph(_PROSE.error_model())]
    section.checks.append(_tabulate_checks(screening))
    if screening.notes:
        section.checks.append(Bullets(screening.notes, "note"))


def _tabulate_checks(screening: Screening) -> Table:
    frame = screening.checks[["units"]].map(format_count)
    for name in SHARES:
        frame[name.replace("_", " ") + "%"] = screening.checks[name].map(format_percent)
    frame["check"] = np.where(screening.checks["passed"], "passed", "FAILED")
    return Table.from_frame("The shares of units beyond their limits", frame, _PROSE.checks_note())


def _tabulate_outliers(screening: Screening, options: Options) -> Table:
    title, units = wording.select_leading_rows(screening, options.alpha)
    frame = units[["outcome"] if len(screening.outcomes) > 1 else []].copy()
    predictions = units[["predicted", "obs_ci_lower", "obs_ci_upper"]].to_numpy()
    are_counts = (units["observed"] % 1 == 0).all() and units["predicted"].median() >= 10
    formatter = format_count if are_counts else format_amount
    frame["observed"] = units["observed"].map(formatter)
    frame["predicted"] = [Estimate.from_values(formatter, *row) for row in predictions]
    frame["excess"] = [add_sign(formatter(excess)) for excess in units["excess"]]
    if "total" in units:
        decimals = 1 if units["excess_points"].abs().median() >= 1 else 2
        frame["in points"] = (units["excess_points"] / 100).map(format_points, decimals=decimals)
    frame["adjusted p-value"] = [
        Number(value, wording.format_pvalue(value), "General") for value in units["pvalue_adjusted"]
    ]
    frame["flagged"] = np.where(units["outlier"], "yes", "no")
    return Table.from_frame(title, frame, _PROSE.units_note(options.level))


def _plot_units(screening: Screening, alpha: float, prefer_funnel: bool) -> list[Picture]:
    use_funnel = prefer_funnel or len(screening.labels) > _MAX_SCATTER_UNITS
    if screening.total is None or not use_funnel:
        (name,) = screening.outcomes
        figure = plots.plot_against_predictions(screening.rank_rows(alpha).table, name, alpha, None)
        return [Picture.from_figure(figure, _PROSE.scatter_caption())]
    figures = {x: plots.plot_funnels(screening, x, alpha, None, None) for x in screening.outcomes}
    return [Picture.from_figure(figures[name], _PROSE.funnel_caption(name)) for name in figures]
