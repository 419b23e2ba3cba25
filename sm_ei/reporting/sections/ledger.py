"""The ledger of the returns, which accounts for every vote in the user's file."""

from collections.abc import Hashable, Mapping

import pandas as pd

from sm_ei.ecological.table_results import TableResults
from sm_ei.reporting.document import Appendix, Heading, Paragraph, Section, Table
from sm_ei.reporting.numbers import format_count
from sm_ei.reporting.options import Labels
from sm_ei.reporting.prose import Prose
from sm_ei.reporting.results import Reportable

_PROSE = Prose("ledger")
_MAX_LABELS = 30  # in a contest, since a file may name thousands of write-ins
_AMOUNTS = {
    "votes": "In the file",
    "fitted": "Fitted",
    "allocated": "Allocated",
    "excluded": "Left out",
}


def add_ledger(section: Section, fits: Mapping[Hashable, Reportable], labels: Labels) -> None:
    ledgers = [
        _read_ledger(ledger, labels.with_contest(name))
        for name, fit in fits.items()
        if isinstance(fit, TableResults) and (ledger := fit.posterior.problem.ledger)
    ]
    if not ledgers:
        return
    table = pd.concat(ledgers).set_index(["Contest", "Label"])
    totals = [format_count(total) for total in table[list(_AMOUNTS)].sum()]
    section.provenance += [Heading("The ledger", 2), Paragraph(_PROSE.introduction(*totals))]
    title = "The ledger of the returns"
    if len(ledgers) == 1:
        section.provenance.append(_tabulate(title, table.droplevel("Contest")))
        return
    sums = table.groupby("Contest", sort=False)[list(_AMOUNTS)].sum()
    tables = [_tabulate("The ledger of each contest", sums), _tabulate(title, table)]
    section.appendices.append(Appendix("provenance", "The ledger", tables))


def _read_ledger(ledger: dict[str, list], labels: Labels) -> pd.DataFrame:
    frame = pd.DataFrame(ledger).set_index("label").rename(labels.get)
    if len(smallest := frame.iloc[_MAX_LABELS:]) > 1:
        texts = {
            name: "; ".join(filter(None, smallest[name].unique())) for name in ("role", "reason")
        }
        frame = frame.iloc[:_MAX_LABELS].copy()
        frame.loc[f"{len(smallest):,} other labels"] = {**smallest.sum(numeric_only=True), **texts}
    frame["role"] = frame["role"].str.replace("_", "-")
    return frame.reset_index(names="Label").assign(Contest=labels.contest_label)


def _tabulate(title: str, frame: pd.DataFrame) -> Table:
    frame = frame.assign(**{name: frame[name].map(format_count) for name in _AMOUNTS})
    headings = _AMOUNTS | {"role": "Role", "reason": "Why left out"}
    return Table.from_frame(title, frame.rename(columns=headings))
