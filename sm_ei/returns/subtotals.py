"""Finds the vote modes and party lines that are totals of the others, whatever they are called."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.returns import arithmetic, vocabulary
from sm_ei.returns.categoricals import mask_values, number_groups
from sm_ei.returns.ledger import Reason, exclude_rows, mask_active
from sm_ei.returns.questions import Questions
from sm_ei.returns.vocabulary import Role, is_match

# The listed modes must hold this share of an inexact total. A real mode with twice the votes of the
# others together is common, and is seldom below them.
_MIN_LISTED_SHARE = 0.65
_VAGUE_MODE = r"|unspecified|not specified|unknown|none|combined"


def exclude_subtotals(rows: pd.DataFrame, questions: Questions) -> None:
    """Count each vote once. A total is kept in place of its parts, unless it is 0."""
    keys = ["precinct", "election", "special", "office", "district", "candidate"]
    for column, within, reason in (("mode", ["party"], Reason.MODE), ("party", [], Reason.PARTY)):
        if rows[column].nunique() < 2:
            continue
        cell_ids = number_groups(rows[keys + within])
        is_active = mask_active(rows) | (rows["reason"] == Reason.NOT_CONTEST)
        is_shared = is_active & (np.bincount(cell_ids, is_active)[cell_ids] > 1)
        shared = rows[is_shared].assign(cell=cell_ids[is_shared])
        # Each county has its own labels, but may have too few rows to test them.
        is_redundant = np.zeros(len(rows), bool)
        is_redundant[_find_redundant_rows(shared, column, questions, is_final=False)] = True
        for _, county_rows in shared[~is_redundant[shared.index]].groupby("county"):
            is_redundant[_find_redundant_rows(county_rows, column, questions, is_final=True)] = True
        exclude_rows(rows, is_redundant, reason)
        rows.loc[is_redundant & (rows["role"] == Role.BALLOTS), "role"] = Role.TOTAL


def _find_redundant_rows(
    rows: pd.DataFrame, column: str, questions: Questions, is_final: bool
) -> Array:
    """Return the indices of the rows that others include. Ask questions only if ``is_final``."""
    cells, (codes, labels) = rows["cell"].factorize()[0], rows[column].factorize()
    # Registration and percentages follow no arithmetic.
    is_mark = mask_values(rows["role"], *vocabulary.MARK_ROLES) & mask_active(rows)
    votes = arithmetic.tabulate_counts(cells, codes, rows["votes"].to_numpy())
    is_tested = arithmetic.tabulate_counts(cells, codes, is_mark) > 0
    is_redundant = np.zeros(votes.shape, bool)
    for index, parts in _iter_totals(votes, is_tested, list(labels), column, questions, is_final):
        total, sums = votes[:, index], votes @ parts
        if excess := (sums - total)[is_tested[:, index] & (total > 0)].clip(0).sum():
            message = (
                f"The rows by {column} exceed their total {labels[index]!r} by {excess:,.0f} votes. "
                "The total is used."
            )
            warn(Notice("modes_exceed_total", message, {"column": column}))
        is_redundant[:, parts] |= (total > 0)[:, None]
        is_redundant[:, index] |= (total == 0) & (sums > 0)
        votes[is_redundant] = 0
    return rows.index.to_numpy()[is_redundant[cells, codes]]


def _iter_totals(
    votes: Array,
    is_tested: Array,
    labels: list[str],
    column: str,
    questions: Questions,
    is_final: bool,
) -> Iterator[tuple[int, Array]]:
    """Yield each total's column with a mask of its parts. The caller sets the parts to 0."""
    means = votes.sum(axis=0) / np.maximum(np.count_nonzero(votes, axis=0), 1)
    for index in np.argsort(means, kind="stable").tolist():
        label, is_other = labels[index], np.arange(len(labels)) != index
        role = questions.get_role(label) if column == "mode" else None
        if role == Role.TOTAL or (role is None and is_match(label, vocabulary.TOTAL)):
            yield index, is_other
            continue
        tested = votes[is_tested[:, index] & (is_tested @ is_other)]
        total, columns = tested[:, index], tested * is_other
        if role is not None or not columns.any() or not total.any():
            continue
        if (parts := arithmetic.find_parts(total, columns, [is_other])) is not None:
            # Two named modes with equal votes are a coincidence of made-up data, not a total.
            if parts.sum() > 1 or not is_match(label, vocabulary.MODE):
                yield index, parts
        elif column == "mode" and not is_match(label, vocabulary.MODE):
            sums = columns.sum(axis=1)
            is_close = arithmetic.is_upper_bound(total, sums, _MIN_LISTED_SHARE)
            names = [labels[k] for k in np.flatnonzero(columns.any(axis=0))]
            if is_close and arithmetic.has_too_few_shortfalls(total, sums):
                yield index, is_other
            elif is_final and (total >= sums).all() and (is_close or is_match(label, _VAGUE_MODE)):
                questions.add(
                    "mode_ambiguous",
                    label,
                    f"The mode {label!r} ({total.sum():,.0f} votes) is never below the sum of {names} "
                    f"({sums.sum():,.0f}). If it includes them, pass roles={{{label!r}: 'total'}}; if it "
                    f"is to be added to them, roles={{{label!r}: 'candidate'}}.",
                )
