"""Reads each contest's problem, and records in the rows and the audit where every vote went."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.ecological.data.choices import OTHER_CANDIDATES
from sm_ei.ecological.problem import Problem
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, record_warnings, warn
from sm_ei.returns import pools, vocabulary
from sm_ei.returns.categoricals import mask_values
from sm_ei.returns.joining import Precincts
from sm_ei.returns.ledger import Audit, Reason, exclude_rows, mask_active
from sm_ei.returns.models import ContestTable
from sm_ei.returns.tally import WRITE_INS, Tally
from sm_ei.returns.vocabulary import Role


@contextmanager
def _prefix_messages(contest: str) -> Generator[None]:
    try:
        with record_warnings() as warnings:
            yield
    except DataError as error:
        raise DataError(f"In {contest!r}: {error}", code=error.code) from None
    for notice, category in warnings:
        warn(notice.add_prefix(f"In {contest!r}: ", models=[contest]), category)


def read_problems(
    rows: pd.DataFrame,
    tallies: list[Tally],
    skipped: dict[str, str],
    precincts: Precincts,
    allocate: bool,
) -> tuple[dict[Any, Problem], dict[str, pd.DataFrame]]:
    """Return the problems and their tables, and add the contests that have none to ``skipped``.

    Add to ``rows`` their ``fitted``, ``allocated`` and ``excluded`` votes.
    """
    problems, tables = {}, {}
    shares, is_unused_mark = np.zeros((2, len(rows))), np.zeros(len(rows), bool)
    for tally in tallies:
        if tally.name in skipped:
            continue
        if not tally.is_contested:
            skipped[tally.name] = "uncontested" if tally.candidates else "no candidates"
            continue
        with _prefix_messages(tally.name):
            contest = ContestTable(tally, precincts, allocate)
            if reason := contest.find_skip_reason():
                skipped[tally.name] = reason
                continue
            problem = problems[tally.name] = contest.read_problem()
        tables[tally.name] = contest.table
        fitted, allocated = contest.compute_used_shares(problem)
        shares[:, tally.vote_rows] = fitted[tally.cells], allocated[tally.cells]
        if tally.seats > 1:
            is_pooled = np.array(tally.outcomes) == OTHER_CANDIDATES
            is_unused_mark[tally.vote_rows] = is_pooled[tally.cells[1]]
    if not problems:
        message = f"The returns hold no contest that can be fitted: {skipped}"
        raise DataError(message, code="no_contests")
    shares[np.abs(shares - 1) < 1e-9] = 1
    rows["fitted"], rows["allocated"] = shares * (votes := rows["votes"].fillna(0).to_numpy())
    rows["excluded"] = votes * (1 - shares.sum(axis=0))
    is_pool = (rows["pool"] != pools.Pool.NONE).to_numpy()
    is_unmatched = precincts.unmatched_shares > 0
    for selection, reason in (
        (rows["role"] == Role.UNDERVOTE, Reason.NO_VOTE),
        (~mask_values(rows["role"], *vocabulary.VOTE_ROLES), Reason.NOT_CANDIDATE),
        (rows["contest"].isin(list(skipped)), Reason.SKIPPED),
        (is_unused_mark, Reason.UNUSED_MARKS),
        ((rows["excluded"] > 0) & (is_pool | is_unmatched[rows["precinct"]]), Reason.UNMATCHED),
        (rows["excluded"] > 0, Reason.DROPPED),
    ):
        exclude_rows(rows, selection, reason)
    _warn_of_pools(rows, precincts, allocate)
    return problems, tables


def _warn_of_pools(rows: pd.DataFrame, precincts: Precincts, allocate: bool) -> None:
    is_used = mask_active(rows) | rows["reason"].isin([Reason.UNMATCHED, Reason.DROPPED])
    used = rows[is_used]
    pooled = used[(used["pool"] != pools.Pool.NONE) & (used["votes"] > 0)]
    if not len(pooled):
        return
    shares = pooled.groupby("contest")["votes"].sum() / used.groupby("contest")["votes"].sum()
    votes = pools.count_precinct_votes(pooled, len(precincts.labels))
    action = "are shared among the precincts of their county" if allocate else "are left out"
    message = (
        f"The votes of {pools.format_largest(precincts.labels, votes, 'votes')} belong to no unit, and "
        f"{action}. They are up to {shares.max():.1%} of a contest ({shares.idxmax()!r}). See .ledger."
    )
    code = "votes_allocated" if allocate else "pools_excluded"
    warn(Notice(code, message, {"votes": float(pooled["votes"].sum())}))


def record_sums(rows: pd.DataFrame, audit: Audit) -> None:
    """Record the rows that are summed."""
    active = rows[mask_active(rows) & (rows["votes"] > 0)]
    write_ins = active[active["role"] == Role.WRITE_IN]
    audit.add_rows(write_ins, "candidate", f"counted as {WRITE_INS!r}")
    cast = active[active["role"] == Role.CANDIDATE]
    for column, keys, item, action in (
        ("party", ["contest", "candidate"], "candidate", "summed: party lines"),
        ("label", ["contest", "candidate"], "label", "summed: names of one candidate"),
        ("mode", ["contest"], "mode", "summed: a vote mode"),
    ):
        audit.add_rows(cast[cast.groupby(keys)[column].transform("nunique") > 1], item, action)
