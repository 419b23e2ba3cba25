"""The section under the name of one contest. The ``overview`` has what spans the contests."""

from dataclasses import dataclass, field
from functools import partial

from sm_ei.ecological.table_results import TableResults
from sm_ei.reporting.document import Bullets, Section
from sm_ei.reporting.numbers import Estimate, format_decimal, format_integer_percent
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.checks import tabulate_summary
from sm_ei.reporting.sections.voting import plots
from sm_ei.reporting.sections.voting.contest import Contest

_PROSE = Prose("voting/details")


@dataclass
class ContestSection(Section):
    contest: Contest = field(kw_only=True)


def build_section(results: TableResults, options: Options) -> ContestSection:
    contest = Contest(results, options)
    title = "How groups voted" if contest.is_vote else "Each group's rates"
    section = ContestSection(f"{title}: an ecological inference", contest=contest)
    if not options.is_long:
        chapter = section.estimates if options.brief else section.findings
        chapter.append(Bullets(_list_findings(contest)))
    if not options.brief:
        section.estimates += plots.plot_tomography(contest)
        section.checks += plots.plot_model_fit(contest)
    if not (options.brief and contest.fit.converged):
        section.workbook += tabulate_summary(contest.fit, options.alpha)
    return section


def _list_findings(contest: Contest) -> list[str]:
    """State each group's choice and turnout, the first group's gaps, and the winner."""
    sentences = [_describe_group(contest, group) for group in contest.groups_and_members]
    sentences += [_describe_contrast(contest, other) for other in contest.groups[1:]]
    if contest.choices and contest.is_vote:
        sentences.append(_PROSE.winners(contest))
    return sentences


def _describe_group(contest: Contest, group: str) -> str:
    choices = contest.choices.get(group, [])
    sentences = [_PROSE.preference(contest, group, choice) for choice in choices]
    sentences = sentences or [_PROSE.rate(contest, group)]
    if contest.spec.abstain and contest.participation is not None:
        values = contest.participation[group]
        sentences.append(_PROSE.turnout(Estimate.from_values(format_integer_percent, *values)))
    return " ".join(sentences)


def _describe_contrast(contest: Contest, other: str) -> str:
    """State the gap, and then the first choices. Each finding has its own probability."""
    first, gap = contest.groups[0], contest.format_gap(other)
    if not contest.has_draws:
        return _PROSE.unclear_gap(contest, other, gap)
    row = contest.polarization[first, other]
    if gap.lower.value <= 0 <= gap.upper.value:
        text = _PROSE.unclear_gap(contest, other, gap)
    else:
        is_higher = gap.point.value > 0
        probability = row["higher_a"] if is_higher else 1 - row["higher_a"]
        limits = sorted([abs(gap.lower.value), abs(gap.upper.value)])
        formatter = partial(format_decimal, decimals=contest.decimals)
        size = Estimate.from_values(formatter, abs(gap.point.value), *limits)
        text = _PROSE.clear_gap(contest, other, is_higher, probability, size)
    if contest.choices and row["polarized"] > contest.options.alpha:
        choices = [(first, row["choice_a"]), (other, row["choice_b"])]
        text += " " + _PROSE.split(contest.wording, choices, row["polarized"], contest.spec.seats)
    return text
