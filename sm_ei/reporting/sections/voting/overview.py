"""The blocks that span the contests, at the start of each chapter."""

from itertools import batched

from sm_ei.ecological.summary import find_uniform_groups
from sm_ei.notices import Notice, warn
from sm_ei.reporting.document import Appendix, Bullets, Heading, Paragraph, Section
from sm_ei.reporting.page import paginate
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.voting import choices, comparison, plans, plots, rates, tallies
from sm_ei.reporting.sections.voting.contest import REPORTED_METHODS, Contest
from sm_ei.reporting.sections.voting.contest_sets import ContestSet
from sm_ei.reporting.sections.voting.methods import describe_methods
from sm_ei.reporting.sections.voting.percent_needed import add_percent_needed
from sm_ei.reporting.sections.voting.residuals import add_residual_tests
from sm_ei.reporting.sections.voting.sensitivity import add_sensitivity

_PROSE = Prose("voting/overview")
_MAX_PLOT_CONTESTS, _MAX_PANELS = 20, 12
_MIN_DROPPED_SHARE = 0.0005  # a smaller share would be shown as 0.0%


def build_overview(contests: ContestSet) -> Section:
    overview = Section("")
    if not contests:
        return overview
    _warn_of_unmatched_groups(contests)
    unit_counts = [len(contest.problem.rows) for contest in contests]
    introduction = _PROSE.introduction(contests, unit_counts, contests.unit)
    overview.introduction.append(Paragraph(introduction))
    sentences = [*_describe_source(contests), *tallies.list_findings(contests)]
    sentences += _add_districts(overview, contests)
    sentences += comparison.add_comparison(overview, contests)
    if sentences := sentences + _list_caveats(contests):
        overview.findings.append(Bullets(sentences))
    _add_estimates(overview, contests)
    overview.methods += describe_methods(contests)
    rates.add_bounds(overview, contests)
    add_sensitivity(overview, contests.select(_has_valid_draws))
    add_residual_tests(overview, contests)
    return overview


def _has_valid_draws(contest: Contest) -> bool:
    return contest.has_draws and contest.fit.converged


def _add_estimates(overview: Section, contests: ContestSet) -> None:
    """Page one has the tallies of a long report, and each group's choices in a short one."""
    is_long = contests.options.is_long
    if is_long:
        tables = tallies.tabulate_tallies(contests)
        overview.findings += tables[:1]
        overview.estimates += tables[1:]
    for subset in contests.split_by_stage():
        if is_long and subset.stage:
            overview.estimates.append(Heading(subset.stage.capitalize(), 2))
        (overview.estimates if is_long else overview.findings).extend(
            choices.tabulate_choices(subset)
        )
        converged = subset.select(lambda contest: contest.fit.converged)
        overview.estimates += map(plots.plot_support, paginate(converged, _MAX_PLOT_CONTESTS))
    pictures = [plots.plot_returns(page) for page in batched(contests, _MAX_PANELS, strict=False)]
    overview.appendices[:0] = [
        Appendix("estimates", "The estimates in each contest", rates.tabulate_rates(contests)),
        Appendix("estimates", "The returns in each contest", pictures),
    ]


def _add_districts(overview: Section, contests: ContestSet) -> list[str]:
    """Fill the chapter on districts, and return its findings."""
    sentences = []
    with_preference = contests.select(lambda contest: contest.preferred)
    for same_group in with_preference.group_by(lambda contest: contest.groups[0]).values():
        if contests.options.plan is not None:
            sentences += plans.add_performance(overview, same_group)
        for subset in same_group.split_by_stage():
            if usable := subset.select(_has_valid_draws):
                add_percent_needed(overview, usable)
    return sentences


def _describe_source(contests: ContestSet) -> list[str]:
    names = dict.fromkeys(contest.method for contest in contests)
    if "contextual" in names or not names.keys() <= REPORTED_METHODS.keys():
        return []
    return [_PROSE.source([REPORTED_METHODS[name].title for name in names])]


def _warn_of_unmatched_groups(contests: ContestSet) -> None:
    groups = {group for contest in contests for group in contest.candidate_groups.values()}
    if groups and not any(contest.group_candidates for contest in contests):
        message = (
            f"No candidate is in the group {contests[0].groups[0]!r}, so no contests are set apart. "
            f"candidates= has the groups {sorted(groups)}: use that name, or its label."
        )
        warn(Notice("no_group_candidates", message))


def _list_caveats(contests: ContestSet) -> list[str]:
    sentences = [
        _PROSE.low_variation(contest.wording.format_people(group), contest.unit)
        for contest in contests
        for margins in (contest.pooled_margins, contest.problem.margins)
        for group in find_uniform_groups(margins.group_names, margins.between_share)
        if group in contest.groups_and_members
    ]
    shares = [contest.actual.dropped_share for contest in contests]
    if shares := [share for share in shares if share >= _MIN_DROPPED_SHARE]:
        is_vote = all(contest.is_vote for contest in contests)
        sentences.append(_PROSE.dropped_units(shares, is_vote, contests.unit, len(contests)))
    return list(dict.fromkeys(sentences))
