"""The tables that describe each contest and each candidate."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.returns.questions import Questions
from sm_ei.returns.tally import Tally
from sm_ei.returns.vocabulary import build_name_key


def tabulate_candidates(rows: pd.DataFrame, candidates: Any, questions: Questions) -> pd.DataFrame:
    """Return the party, group and votes of each (contest, candidate) in ``rows``."""
    keys = ["contest", "candidate"]
    lines = rows.groupby([*keys, "party"], sort=False)["votes"].sum().reset_index()
    lines = lines.astype(dict.fromkeys([*keys, "party"], str))
    by_candidate = lines.sort_values("votes", ascending=False, kind="stable").groupby(keys)
    table = by_candidate.agg(party=("party", "first"), votes=("votes", "sum"))
    groups = _read_groups(candidates, questions)
    name_keys = list(map(build_name_key, table.index.get_level_values("candidate")))
    table.insert(1, "group", [groups.get(key, (None, None))[1] for key in name_keys])
    if unknown := [groups[key][0] for key in groups.keys() - set(name_keys)]:
        message = f"candidates= names {len(unknown):,} who are in no contest, such as {sorted(unknown)[:5]}."
        warn(Notice("unknown_candidates", f"{message} Spell each name as in the ledger."))
    return table.sort_values(["contest", "votes"], ascending=[True, False])


def group_candidates(table: pd.DataFrame) -> dict[Any, dict[str, str]]:
    """Return the known groups in ``tabulate_candidates``, by contest and then by candidate."""
    by_contest = table["group"].dropna().astype(str).groupby("contest")
    return {name: groups.droplevel("contest").to_dict() for name, groups in by_contest}


def _read_groups(candidates: Any, questions: Questions) -> dict[str, tuple[str, Any]]:
    """Map the key of each candidate's name to that name and the candidate's group."""
    if candidates is None:
        return {}
    if isinstance(candidates, Mapping | pd.Series):
        pairs = list(candidates.items())
    else:
        table = Table(candidates)
        is_indexed = "candidate" not in table.names and table.index.name == "candidate"
        names = table.index if is_indexed else table.column("candidate")
        pairs = list(zip(names, table.column("group"), strict=True))
    groups: dict[str, tuple[str, Any]] = {}
    for name, group in (pair for pair in pairs if not pd.isna(pair[1])):
        other = groups.setdefault(build_name_key(questions.get_alias(name)), (str(name), group))[1]
        if other != group:
            message = f"candidates= gives {name!r} both {other!r} and {group!r}. Give each name one group."
            raise DataError(message, code="conflicting_groups")
    return groups


def tabulate_contests(tallies: list[Tally], candidates: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([tally.name for tally in tallies], name="contest")
    columns = ["date", "office", "district", "stage"]
    table = pd.DataFrame([tally.facts for tally in tallies], names, columns)
    table["seats"] = [tally.seats for tally in tallies]
    groups = candidates["group"].dropna().groupby("contest").unique().map(tuple).to_dict()
    table["candidate_groups"] = [groups.get(name, ()) for name in names]
    return table
