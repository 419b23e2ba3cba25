"""Each method's assumptions, source, and error on real tables whose true answer is known."""

from sm_ei.reporting.document import Block, Heading, Paragraph
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.sections.error_rates import describe_error_rates
from sm_ei.reporting.sections.voting.contest import REPORTED_METHODS
from sm_ei.reporting.sections.voting.contest_sets import ContestSet

_PROSE = Prose("voting/methods")


def format_method_title(method: str, contests: ContestSet) -> str:
    return contests.unit.substitute(REPORTED_METHODS[method].title)


def describe_methods(contests: ContestSet) -> list[Block]:
    names = [*(contest.method for contest in contests), "contextual"]
    names += [name for contest in contests for name in contest.compared_methods.values()]
    titles = {key: format_method_title(key, contests) for key in names if key in REPORTED_METHODS}
    blocks: list[Block] = [
        Paragraph(contest.add_name(_PROSE.old_adjustment(contest.results.adjustment)), "warning")
        for contest in contests
        if contest.results.legacy_adjustment
    ]
    if "custom" in names:
        blocks.append(Paragraph(_PROSE.custom_model(), "warning"))
    for name, title in titles.items():
        contest_names = [contest.name for contest in contests if contest.method == name]
        citation = REPORTED_METHODS[name].citation
        text = _PROSE.description(name, citation, contest_names, len(contests), contests.unit)
        blocks += [Heading(title, 2), Paragraph(text)]
    return blocks + describe_error_rates((contest.spec for contest in contests), titles)
