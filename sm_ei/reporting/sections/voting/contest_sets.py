"""Several contests together: their subsets, their common words, and a table with rows for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from sm_ei.reporting.document import Cell, Table
from sm_ei.reporting.options import Options
from sm_ei.reporting.prose import capitalize_first
from sm_ei.reporting.sections.voting.contest import Contest
from sm_ei.reporting.sections.voting.wording import UnitNoun

CHECKS_APPENDIX = "The checks of each contest"


class ContestSet(list[Contest]):
    """``stage`` is a phrase such as "primary elections", if the set is one stage among several."""

    def __init__(self, contests: Iterable[Contest] = (), stage: str = "") -> None:
        super().__init__(contests)
        self.stage = stage

    @property
    def options(self) -> Options:
        """The first contest's options. Only ``among``, ``majority`` and ``labels`` differ."""
        return self[0].options

    @property
    def unit(self) -> UnitNoun:
        """The contests' common noun for a unit, or "unit" if they differ."""
        nouns = {contest.unit for contest in self}
        return nouns.pop() if len(nouns) == 1 else UnitNoun()

    def select(self, predicate: Callable[[Contest], object]) -> ContestSet:
        return ContestSet(filter(predicate, self), self.stage)

    def group_by[K](self, get_key: Callable[[Contest], K]) -> dict[K, ContestSet]:
        subsets: dict[K, ContestSet] = {}
        for contest in self:
            subsets.setdefault(get_key(contest), ContestSet(stage=self.stage)).append(contest)
        return subsets

    def split_by_stage(self) -> list[ContestSet]:
        stages = self.group_by(lambda contest: f"{contest.spec.stage or 'other'} elections")
        return [ContestSet(stages[name], name if len(stages) > 1 else "") for name in stages]

    def add_stage(self, text: str) -> str:
        """Prefix a title or a sentence with the stage."""
        return capitalize_first(f"{self.stage}: {text}" if self.stage else text)


def tabulate_contests(
    title: str,
    header: list[str],
    rows: Mapping[Contest, Sequence[Sequence[Cell]]],
    note: str = "",
    stub_count: int = 1,
) -> Table:
    """Return a table with a first column of the contests' names, if they have any."""
    if not any(contest.name for contest in rows):
        return Table(
            title, header, [row for part in rows.values() for row in part], stub_count, note
        )
    named_rows = [[contest.row_label, *row] for contest, part in rows.items() for row in part]
    stub = "Contest" if all(contest.is_vote for contest in rows) else "Analysis"
    return Table(title, [stub, *header], named_rows, stub_count + 1, note)
