"""Finds the precincts that are totals of others, which must not be counted or allocated."""

import numpy as np
import pandas as pd

from sm_ei.numerics import Array
from sm_ei.returns import vocabulary
from sm_ei.returns.categoricals import mask_values, number_groups
from sm_ei.returns.joining import Precincts
from sm_ei.returns.ledger import Reason, exclude_rows, mask_active
from sm_ei.returns.questions import Questions
from sm_ei.returns.vocabulary import Role, match_labels

# The relative errors of a total: to be sure of it, to ask, and given a total's name or no shortfall.
_EXACT_ERROR, _SUSPECT_ERROR, _LOOSE_ERROR = 0.002, 0.02, 0.25
# Fewer votes can match a sum by chance.
_MIN_VOTES = 20


def exclude_precinct_totals(rows: pd.DataFrame, precincts: Precincts, questions: Questions) -> None:
    """Exclude the totals and the precincts that the user ignores, and add ``is_precinct_total``."""
    names, count = precincts.names, len(precincts.labels)
    answers = np.array([questions.get_role(name) for name in names], object)
    is_mode_name = match_labels(names, vocabulary.POOLED_MODE)
    is_total_name = match_labels(names, vocabulary.TOTAL)
    codes, is_open = rows["precinct"].to_numpy(), pd.isna(answers) & ~precincts.is_matched
    exclude_rows(rows, (answers == Role.IGNORE)[codes], Reason.IGNORED_PRECINCT)
    is_total = ((answers == Role.TOTAL) | (is_total_name & ~is_mode_name & is_open))[codes]
    is_suspect = is_open | (is_total_name & pd.isna(answers))
    candidates = rows[mask_active(rows) & mask_values(rows["role"], Role.CANDIDATE) & ~is_total]
    for election, election_rows in candidates.groupby("election") if is_suspect.any() else []:
        parts = _Parts(election_rows, count)
        errors, excesses = parts.measure_errors(is_suspect, is_mode_name)
        limits = np.where(is_total_name & ~is_mode_name, _LOOSE_ERROR, _EXACT_ERROR)
        is_sum = is_suspect & (errors < limits) & (is_total_name | ~is_mode_name)
        is_sum |= parts.mask_pool_totals(is_open & ~is_sum)
        is_total |= is_sum[codes] & (rows["election"] == election).to_numpy()
        is_close = (errors < _SUSPECT_ERROR) | (excesses < _LOOSE_ERROR)
        is_unclear = is_open & ~is_sum & np.where(is_mode_name, is_total_name, is_close)
        for index in np.flatnonzero(is_unclear & (parts.sizes > 0)):
            name = names[index]
            message = (
                f"The precinct {precincts.labels[index]!r} ({parts.sizes[index]:,.0f} votes) may be a total "
                f"of other rows. Pass roles={{{name!r}: 'total'}}, or 'pool' to allocate its votes."
            )
            questions.add("precinct_ambiguous", name, message)
    exclude_rows(rows, is_total, Reason.PRECINCT_TOTAL)
    rows["is_precinct_total"] = is_total


class _Parts:
    """One election's votes by precinct and cell. A cell is a candidate in a race."""

    def __init__(self, rows: pd.DataFrame, count: int) -> None:
        rows = rows.assign(cell=number_groups(rows[["race", "candidate"]]))
        self.table = rows.groupby(["precinct", "county", "cell"], as_index=False)["votes"].sum()
        self.precincts, self.votes = self.table["precinct"].to_numpy(), self.table["votes"]
        self.sizes = np.bincount(self.precincts, self.votes, count)

    def measure_errors(self, is_suspect: Array, is_mode: Array) -> tuple[Array, Array]:
        """Return each precinct's least relative error as a total; and that if it has no shortfall."""
        errors = np.where(self._mask_adjacent_sums() & is_suspect, 0, np.inf)
        excesses = np.full(len(errors), np.inf)
        is_unnamed = is_suspect & ~is_mode
        for keys in (["county", "cell"], ["cell"]):
            # A total may include the pools or leave them out.
            is_counted = ~is_suspect | (errors >= _EXACT_ERROR)
            for is_part in (~is_suspect, is_counted):
                sums = self._sum_votes(is_part, keys) - self.votes * is_part[self.precincts]
                differences = self._compare_sums(self.votes, sums)
                errors = np.minimum(errors, differences)
                has_shortfall = np.bincount(self.precincts, self.votes < sums, len(errors)) > 0
                excesses = np.minimum(excesses, np.where(has_shortfall, np.inf, differences))
            # Subtotals of scattered precincts add up to the total together.
            is_subtotal = is_unnamed & (errors >= _EXACT_ERROR)
            subtotals = self._sum_votes(is_subtotal, keys)
            for is_part in (~is_suspect, ~is_unnamed):
                differences = self._compare_sums(subtotals, self._sum_votes(is_part, keys))
                errors[is_subtotal & (differences < _EXACT_ERROR)] = 0
        return errors, excesses

    def mask_pool_totals(self, is_pool: Array) -> Array:
        """Mask the precincts in ``is_pool`` that sum the two or more others in their county."""
        sums = self._sum_votes(is_pool, ["county", "cell"]) - self.votes
        pools = self.table["precinct"].where(is_pool[self.precincts]).groupby(self.table["county"])
        is_exact = self._compare_sums(self.votes, sums) < _EXACT_ERROR
        # Two equal pools would each be the other's total.
        has_parts = np.bincount(self.precincts, pools.transform("nunique") > 2, len(is_pool)) > 0
        return is_pool & is_exact & has_parts

    def _sum_votes(self, is_part: Array, keys: list[str]) -> pd.Series:
        counted = self.votes * is_part[self.precincts]
        return counted.groupby([self.table[key] for key in keys]).transform("sum")

    def _compare_sums(self, totals: pd.Series, sums: pd.Series) -> Array:
        """Return the summed absolute differences of each precinct's cells, relative to ``totals``."""
        differences, sizes = (
            np.bincount(self.precincts, x, len(self.sizes)) for x in ((totals - sums).abs(), totals)
        )
        return np.where(sizes >= _MIN_VOTES, differences / np.maximum(sizes, 1), np.inf)

    def _mask_adjacent_sums(self) -> Array:
        """Mask the precincts that sum a run of those just before or after them in the file."""
        # A random combination of the candidates' votes matches only if each candidate's do.
        cells = self.table["cell"].to_numpy()
        coefficients = np.random.default_rng(0).integers(1, 2**20, cells.max() + 1)
        hashes = np.zeros(len(self.sizes), np.int64)
        votes = np.rint(self.votes).to_numpy(np.int64)
        np.add.at(hashes, self.precincts, votes * coefficients[cells])
        starts = np.cumsum(hashes) - hashes
        is_run = np.isin(starts - hashes, starts) | np.isin(starts + 2 * hashes, starts + hashes)
        return is_run & (self.sizes >= _MIN_VOTES)
