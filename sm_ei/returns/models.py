"""Builds an ecological model from a contest's votes, and says how many of each row's it holds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data import formulas
from sm_ei.data.labels import format_rows
from sm_ei.data.measures import FULL_SCALE
from sm_ei.data.rows import ZERO_TOTAL, Change
from sm_ei.data.table import ALLOCATED
from sm_ei.ecological.data.choices import OTHER_CANDIDATES
from sm_ei.ecological.data.reading import read_problem
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.spec import REST
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.returns.allocation import compute_allocation_weights, sum_by_area
from sm_ei.returns.joining import Precincts
from sm_ei.returns.pools import MAX_UNMATCHED_SHARE, Pool
from sm_ei.returns.tally import Tally

NO_BALLOT = "No ballot"


class ContestTable:
    """A contest's votes after allocation, in a ``table`` of every unit and its unmatched precincts.

    ``positions`` locates those rows in ``precincts.index``. ``transfers`` has, for each kind of pool,
    its mask, each precinct's area, and the allocation weights.
    """

    def __init__(self, tally: Tally, precincts: Precincts, allocate: bool) -> None:
        self.tally, self.precincts = tally, precincts
        self.units = precincts.units.scale(tally.split_shares)
        self.transfers: list[tuple[Array, Array, Array]] = []
        ballots = np.zeros(len(tally.votes)) if tally.ballots is None else tally.ballots
        counts = np.column_stack([tally.votes, ballots])
        to_units = precincts.weights[tally.precincts].T
        counts = to_units @ (self._allocate_pools(counts) if allocate else counts)
        is_unit = np.arange(len(counts)) < len(self.units.frame)
        self.positions = np.flatnonzero(is_unit | (counts[:, :-1] > 0).any(axis=1))
        counts[to_units.sum(axis=1) == 0] = np.nan
        self.votes, self.ballots = counts[self.positions, :-1], counts[self.positions, -1]
        self.unit_votes = np.nansum(self.votes, axis=1)
        reserved = {*self.units.frame, REST, NO_BALLOT}
        self.outcomes = [f"{x} (candidate)" if x in reserved else x for x in tally.outcomes]
        self.table = self._build_table()
        self.sizes = self.table[self.units.total].to_numpy()

    def _allocate_pools(self, observed: Array) -> Array:
        """Return the counts by (precinct, outcome or ballots) with the pools moved, and record that."""
        tally, counts = self.tally, observed.copy()
        counties = self.precincts.counties[tally.precincts]
        for pool, areas in ((Pool.COUNTY, counties), (Pool.STATE, np.zeros_like(counties))):
            if (is_pool := tally.pools == pool).any():
                weights = compute_allocation_weights(observed, tally.pools == Pool.NONE, areas)
                is_pool &= sum_by_area(weights, areas).any(axis=1)
                counts += weights * sum_by_area(observed * is_pool[:, None], areas)
                counts[is_pool] = 0
                self.transfers.append((is_pool, areas, weights[:, :-1]))
        if self.transfers:  # allocated separately, the ballots may be too few for the marks
            votes = counts[:, :-1]
            minimum = np.fmax(votes.max(axis=1), votes.sum(axis=1) / tally.seats)
            counts[:, -1] = np.fmax(counts[:, -1], minimum)
        return counts

    def _build_table(self) -> pd.DataFrame:
        frame, total = self.units.frame, self.units.total
        index = frame.index
        people: dict[Any, Any] = {name: column.array for name, column in frame.items()}
        if extra_count := len(self.positions) - len(frame):
            # As units with no people, unmatched precincts stay on record, with their votes.
            index, indexer = (
                self.precincts.index[self.positions],
                np.r_[: len(frame), [-1] * extra_count],
            )
            people = {name: array.take(indexer, allow_fill=True) for name, array in people.items()}
            people[total] = np.pad(self.units.sizes, (0, extra_count))
        table = pd.DataFrame(dict(zip(self.outcomes, self.votes.T, strict=True)) | people, index)
        allocated = sum(self.tally.votes[is_pool].sum(axis=0) for is_pool, _, _ in self.transfers)
        if np.any(allocated):
            amounts = np.column_stack([allocated, np.nansum(self.tally.votes, axis=0)]).tolist()
            table.attrs[ALLOCATED] = dict(zip(self.outcomes, amounts, strict=True))
        return table

    def find_skip_reason(self) -> str | None:
        votes, sizes = self.unit_votes, self.sizes
        if (count := np.count_nonzero((votes > 0) & (sizes > 0))) < len(self.units.groups) + 2:
            return f"only {count} precincts"
        unmatched = votes[sizes == 0].sum()
        if not self.transfers:  # with allocate=False, the user has chosen to leave these out
            unmatched -= np.nansum(self.tally.votes[self.tally.pools != Pool.NONE])
        share = unmatched / votes.sum()
        if share > MAX_UNMATCHED_SHARE and self.units.options.get("missing") != "drop":
            reason = f"{share:.1%} of its votes are in no unit"
            advice = 'Match them, or pass missing="drop" to fit the rest.'
            warn(Notice("contest_unmatched", f"Skipped, since {reason}. {advice}"))
            return reason
        return None

    def require_counts(self) -> None:
        """Raise if the votes have nearly the same sum in units of every size, as percentages do."""
        sums = self.tally.votes.sum(axis=1)
        if len(sums := sums[sums > 0]) < 5 or self.units.options.get("measure") == "counts":
            return
        for measure, scale in FULL_SCALE.items():
            max_sum = scale * (1 + 0.005 * len(self.outcomes))
            is_constant = sums.max() <= max_sum and np.median(sums) > 0.8 * scale
            if is_constant and np.nanmax(self.sizes[self.unit_votes > 0]) > 1.5 * scale:
                raise DataError(
                    f"The votes come to about {scale:g} in every precinct, so they may be {measure}. "
                    'Give the counts of votes; or if these are counts, pass measure="counts".',
                    code="votes_not_counts",
                )

    def read_problem(self) -> Problem:
        self.require_counts()
        table, units, seats = self.table, self.units, self.tally.seats
        is_used = self.unit_votes > 0
        is_complete = ~np.isnan(self.votes).any(axis=1)
        for name in (*units.groups, units.total):
            is_complete &= table[name].notna().to_numpy()
        is_fitted = is_used & is_complete & (self.sizes > 0)
        outcomes, abstain = list(compress(self.outcomes, self.votes[is_fitted].any(axis=0))), REST
        if absent := [name for name in self.outcomes if name not in outcomes]:
            message = f"Left out {absent}, with votes only in precincts that cannot be fitted."
            warn(Notice("candidates_dropped", message))
        # A unit whose counts are all suppressed is listed as dropped.
        suppressed = self.tally.precincts[np.isnan(self.tally.votes).any(axis=1)]
        is_listed = np.isin(self.positions, self.precincts.weights[suppressed].indices)
        is_used |= is_listed & (self.sizes > 0)
        if seats > 1:
            # One ballot may mark several of the pooled candidates, which only the rest allows.
            outcomes = [name for name in outcomes if name != OTHER_CANDIDATES]
            table[NO_BALLOT] = self._count_non_voters(is_used)
            outcomes += [NO_BALLOT] * bool(table[NO_BALLOT][is_fitted].any())
            abstain = NO_BALLOT
        options = dict(units.options)
        if (is_complete | (self.sizes == 0))[is_used].all():  # other losses have their own limit
            options["missing"] = options.get("missing") or "drop"
        options |= {
            "measure": units.measures | dict.fromkeys(outcomes, "counts"),
            "subset": is_used,
        }
        options |= {"kind": "vote", "transition": False, "seats": seats, "eval_env": -1}
        options["pooled"] = [OTHER_CANDIDATES] if OTHER_CANDIDATES in outcomes else []
        sides = (" + ".join(map(formulas.quote, side)) for side in (outcomes, units.groups))
        formula = " ~ ".join(sides)
        try:
            problem = read_problem(formula, table, units.total, abstain=abstain, **options)
        except DataError as error:
            if error.code != "invalid_abstain":
                raise
            problem = read_problem(formula, table, units.total, **options)  # everyone voted
        spec = replace(problem.spec, stage=self.tally.facts["stage"])
        margins = replace(problem.margins, spec=spec)
        sizes = np.pad(self.precincts.units.sizes.astype(float), (0, len(table) - len(units.frame)))
        rows = replace(problem.rows, changes=tuple(self._explain_changes(problem)))
        return replace(problem, rows=rows, margins=margins, table_sizes=sizes)

    def compute_used_shares(self, problem: Problem) -> tuple[Array, Array]:
        """Return the shares of each cell of the tally that are fitted as observed, and as allocated."""
        cast, used = self.votes[problem.rows.positions], self._count_used_votes(problem)
        shares = np.divide(used, cast, out=np.ones(cast.shape), where=cast > 0)
        shares = np.where(shares > 1 - 1e-9, used.any(axis=0), shares)
        retained = np.zeros((len(self.precincts.index), len(self.outcomes)))
        retained[self.positions[problem.rows.positions]] = shares
        fitted = self.precincts.weights[self.tally.precincts] @ retained
        allocated = np.zeros_like(fitted)
        for is_pool, areas, weights in self.transfers:
            allocated[is_pool] = sum_by_area(weights * fitted, areas)[is_pool]
            fitted[is_pool] = 0
        return fitted, allocated

    def _explain_changes(self, problem: Problem) -> Iterator[Change]:
        """Yield the changes to the rows, with reasons that say what became of their votes."""
        for change in problem.rows.changes:
            if change.action == "dropped":
                yield from self._explain_drop(change)
            elif change.action == "rescaled" and change.reason.code == "exceeds_total":
                yield replace(change, reason=self._describe_rescaling(problem, change.reason))
            else:
                yield change

    def _explain_drop(self, change: Change) -> Iterator[Change]:
        """Separate the unmatched precincts from the dropped units, and warn of the units' votes."""
        if (is_unmatched := change.positions >= len(self.units.frame)).any():
            count = float(self.unit_votes[change.positions[is_unmatched]].sum())
            message = f"not in the table of units, with {count:,.0f} votes"
            yield change.part(is_unmatched, Notice("unmatched", message, {"votes": count}))
            change = change.part(~is_unmatched, ZERO_TOTAL)
        if len(change.positions):
            yield change
        if count := self.unit_votes[change.positions].sum():
            names = format_rows(self.table.index, change.positions)
            message = f"Dropped {names}, with {count:,.0f} votes: {change.reason}."
            warn(Notice("rows_dropped", message))

    def _describe_rescaling(self, problem: Problem, reason: Notice) -> Notice:
        """Add to ``reason`` the share of the votes that rescaling removed, and warn of it."""
        cast = self.votes[problem.rows.positions]
        share = float(1 - self._count_used_votes(problem).sum() / cast.sum())
        if self.tally.seats > 1 or share < 1e-6:
            return reason
        effect = f"removed {share:.1%} of the votes"
        message = f"Rescaling to {self.units.total!r} {effect}. See .ledger."
        warn(Notice("votes_rescaled", message, {"share": share}))
        return Notice(reason.code, f"{reason}, which {effect}", {"removed_share": share})

    def _count_used_votes(self, problem: Problem) -> Array:
        """Return the votes that ``problem`` holds, by (used row, outcome)."""
        margins = problem.margins
        marks = margins.outcomes * margins.marks(counts=True)
        frame = pd.DataFrame(marks, columns=margins.outcome_names)
        return frame.reindex(columns=self.outcomes, fill_value=0).to_numpy()

    def _count_non_voters(self, is_used: Array) -> Array:
        """Return each unit's total minus its ballots."""
        units, total = self.units, self.sizes
        ballots = self.table[units.ballots].to_numpy() if units.ballots else self.ballots
        exceeds_total = is_used & (ballots > total) & (total > 0)
        exceeds_total[self.tally.split_shares.index] = False  # both are estimates there
        if exceeds_total.any():
            row_names = format_rows(self.table.index, exceeds_total)
            message = f"There are more ballots than {units.total!r} in {row_names}."
            if units.options.get("mismatch", "raise") == "raise":
                advice = 'Check total=, then pass mismatch="rescale" or mismatch="drop".'
                raise DataError(f"{message} {advice}")
            message += " Everyone there is taken to have voted."
            warn(Notice("ballots_exceed_total", message))
        return np.where(total == 0, 0, np.maximum(total - ballots, 0))
