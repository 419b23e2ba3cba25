"""Reading a formula and a table into a validated ecological ``Problem``.

``read_problem`` lists the steps. The modules for rolls, seats and zeros run only if their option
is given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from sm_ei.arguments import check_count, check_flag
from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.data.errors import build_mismatch_error
from sm_ei.data.frames import TableReader, build_table
from sm_ei.data.losses import CountedSide
from sm_ei.data.rows import NO_TOTAL, Rows
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.data.rolls import NO_ROLLS, TWO_ROLLS, Rolls
from sm_ei.ecological.data.seats import convert_marks, suggest_seats
from sm_ei.ecological.data.sides import (
    GROUPS,
    OUTCOMES,
    ROLES,
    Side,
    SideValues,
    is_pair,
    split_totals,
)
from sm_ei.ecological.data.surveys import read_surveys
from sm_ei.ecological.data.zeros import read_zeros, reconcile_zeros
from sm_ei.ecological.margins import Margins
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.spec import MAX_SEATS, REST, Cells, ModelSpec, Transition
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array


def read_problem(
    formula: str, data: Any, total: Any, *, regions: Any = None, survey: Any = None, **options: Any
) -> Problem:
    """Read ``outcomes ~ groups | covariates``. The arguments are those of :func:`sm_ei.ei`."""
    reader = _EcologicalReader(data, **options)
    totals = split_totals(total, reader.rolls)
    if reader.seats > 1 and (totals or is_pair(reader.abstain)):
        raise DataError("seats= takes one total, and one name in abstain=.")
    if total is None and not totals:
        raise DataError(f"{NO_TOTAL} {NO_ROLLS}" if reader.transition else NO_TOTAL)
    codes, covariates = _parse_formula(formula)

    row_total = totals[OUTCOMES] if totals else total
    rows = reader.read_rows(codes[GROUPS] + codes[OUTCOMES], covariates, row_total)
    rows, regions = reader.read_regions(regions, rows)
    rolls = None
    if totals:
        rolls = Rolls.read(reader.rolls == "explicit", totals, codes, reader.table, rows)
        rows = rolls.drop_incomplete_rows(rows, reader.missing)
        rows.require_any()
        if reader.rolls is None and reader.transition in (True, None):
            rolls = rolls.choose_default(rows)

    rows, named = _read_sides(reader, rolls, rows, codes)
    rows, sides, counts = _complete_sides(reader, rolls, rows, named)
    zeros = (
        () if reader.zeros is None else read_zeros(reader.zeros, *(side.names for side in sides))
    )
    if zeros and reader.seats > 1:
        raise DataError("zeros= cannot be used with seats=.")
    if zeros:
        rows, counts = reconcile_zeros(zeros, rows, counts, sides, reader.mismatch)
    if rows.changes:
        rows = _weigh_dropped_rows(reader, rolls, rows, sides)
    _reject_empty_categories(sides, counts)

    (groups, outcomes), spec = sides, reader.build_spec(sides, zeros, rolls, rows)
    margins = Margins(
        rows.sizes, counts[GROUPS], counts[OUTCOMES], groups.names, outcomes.names, spec
    )
    designs = _build_designs(covariates, rows, groups.names)
    regions = None if regions is None else regions[rows.positions].set_axis(rows.labels)
    problem = Problem(
        formula,
        rows,
        margins,
        groups,
        outcomes,
        designs,
        totals=rolls.default_totals if rolls else None,
        regions=regions,
        surveys=[] if survey is None else read_surveys(survey, margins, rows),
        first_roll=rolls.sizes[GROUPS, rows.positions] if rolls else None,
    )
    if problem.absorption and problem.absorption.has_proxy:
        warn(problem.absorption.notice)
    _warn_if_same_is_contradicted(problem)
    return problem


def _warn_if_same_is_contradicted(problem: Problem) -> None:
    """Warn of a pair in ``same`` whose shares are negatively correlated, by over two standard errors."""
    margins = problem.margins
    if not margins.spec.same:
        return
    shares = np.hstack([margins.group_shares, margins.outcome_shares])
    covariance = np.cov(shares.T, aweights=margins.total)
    for (group, outcome), pair in zip(margins.spec.same, problem.same_pairs, strict=True):
        column = margins.shape[0] + outcome
        error = np.sqrt(covariance[group, group] * covariance[column, column] / len(margins))
        if covariance[group, column] < -2 * error:
            message = (
                f"same= pairs {pair[0]!r} with {pair[1]!r}, but each is weak where the other is strong. "
                "Check that pair: it raises their estimated flow."
            )
            warn(Notice("same_contradicted", message, {"pair": pair}))


def read_arrays(
    endog: Any, exog: Any, total: Any, covariates: dict[str, Any], **options: Any
) -> Problem:
    """Read the array form. ``covariates`` has one entry for all the groups, or one for each."""
    table, terms = build_table(t=endog, x=exog, **covariates)
    parts = [terms["x"], *(terms.get(stem, "1") for stem in covariates)]
    formula = f"{terms['t']} ~ " + " | ".join(parts if len(terms) > 2 else parts[:1])
    return read_problem(formula, table, total, eval_env=-1, **options)


def _parse_formula(formula: str) -> tuple[list[list[str]], list[str]]:
    """Return the expressions of the groups and of the outcomes, and each list of covariates."""
    left, right = formulas.split_sides(formula, "dem ~ black")
    right, *covariates = formulas.split(right, "|")
    if not all(covariates):
        message = f"A | in {formula!r} has nothing after it. Write 1 for no covariates."
        raise DataError(message, code="empty_covariates")
    return [formulas.list_column_terms(right), formulas.list_column_terms(left)], covariates


@dataclass(kw_only=True)
class _EcologicalReader(TableReader):
    """A user's table, with also the options from which a ``ModelSpec`` is built."""

    kind: Literal["vote", "turnout"] | None = None
    abstain: Any = None
    transition: bool | None = None
    rolls: Literal["scale", "explicit"] | None = None
    seats: int = 1
    zeros: Any = None
    same: Any = None
    pooled: str | Sequence[str] = ()
    confounders: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag(self.confounders, "confounders")
        check_flag(self.transition, "transition", optional=True)
        self.seats = check_count(self.seats, "seats", 1, MAX_SEATS)
        if self.kind not in ("vote", "turnout", None):
            raise ValueError(f"kind must be 'vote', 'turnout' or None, not {self.kind!r}.")
        if self.rolls not in ("scale", "explicit", None):
            raise ValueError(f"rolls must be 'scale' or 'explicit', not {self.rolls!r}.")
        if isinstance(self.same, pd.Series):
            self.same = self.same.to_dict()
        if not isinstance(self.same, Mapping | None):
            raise ValueError(f"same must be a mapping of groups to outcomes, not {self.same!r}.")
        if is_pair(self.abstain) or self.same:
            if self.transition is not None and not self.transition:
                cause = "same= means" if self.same else "Two names in abstain= mean"
                raise ValueError(f"{cause} a transition, but transition=False.")
            self.transition = True

    def build_spec(
        self, sides: list[Side], zeros: Cells, rolls: Rolls | None, rows: Rows
    ) -> ModelSpec:
        """Check the names in the options against the sides, and fill in the defaults."""
        groups, outcomes = sides
        abstained, abstain = self._read_abstain(groups, outcomes)
        same = self._read_same(sides, zeros, abstained, abstain)
        transition = None
        if self.transition or (rolls and self.transition is None):
            is_scaled = rolls is not None and rolls.is_scaled(rows)
            transition = self._build_transition(sides, abstained, abstain, is_scaled)
        elif groups.added or outcomes.added:
            raise ValueError("rolls='explicit' is for a transition, but transition=False.")
        return ModelSpec(
            kind=self.kind or ("vote" if abstain or transition or self.seats > 1 else None),
            abstain=abstain,
            transition=transition,
            rolls=rolls.method if rolls else None,
            seats=self.seats,
            zeros=zeros,
            same=same,
            pooled=self._read_pooled(outcomes),
            confounders=bool(self.confounders),
            allocated_share=self.table.get_allocated_share(groups.columns + outcomes.columns),
        )

    def _build_transition(
        self, sides: list[Side], abstained: str | None, abstain: str | None, is_scaled: bool
    ) -> Transition:
        (groups, outcomes), same = sides, self.same or {}
        abstained = abstained or {outcome: group for group, outcome in same.items()}.get(abstain)
        # One name in abstain= leaves open which of the unpaired groups, if any, did not vote.
        is_undeclared = isinstance(self.abstain, str) and abstained is None
        has_unpaired_group = any(name not in (*same, groups.added) for name in groups.names)
        return Transition(
            abstained, groups.added, outcomes.added, is_scaled, is_undeclared and has_unpaired_group
        )

    def _read_abstain(self, groups: Side, outcomes: Side) -> tuple[str | None, str | None]:
        """Return the group that did not vote, if this is a transition, and the outcome of not voting."""
        if self.abstain is None:
            return None, None
        if is_pair(self.abstain):
            group, outcome = self.abstain
            group = None if group is None else _check_abstain(group, groups, "group")
            return group, _check_abstain(outcome, outcomes, "outcome")
        outcome = _check_abstain(self.abstain, outcomes, "outcome")
        return REST if outcome == REST and outcomes.has_rest and groups.has_rest else None, outcome

    def _read_same(
        self, sides: list[Side], zeros: Cells, abstained: str | None, abstain: str | None
    ) -> Cells:
        """Return the cells of ``same``. Not voting, if it is on both sides, is one more."""
        if not self.same:
            return ()
        (groups, outcomes), pairs = (side.names for side in sides), dict(self.same)
        if abstained and abstain not in pairs.values():
            pairs.setdefault(abstained, abstain)
        cells: dict[int, int] = {}
        for group, outcome in pairs.items():
            if group not in groups or outcome not in outcomes:
                raise DataError(
                    f"same= holds {group!r}: {outcome!r}. It maps a group, one of {groups}, to an "
                    f"outcome, one of {outcomes}.",
                    code="invalid_same",
                )
            cell = groups.index(group), outcomes.index(outcome)
            if cell in zeros:
                message = (
                    f"({group!r}, {outcome!r}) is in both same= and zeros=. Remove it from one."
                )
                raise DataError(message, code="invalid_same")
            cells[cell[0]] = cell[1]
        return tuple(sorted(cells.items()))

    def _read_pooled(self, outcomes: Side) -> tuple[str, ...]:
        """Return the outcomes that sum several choices: those in ``pooled``, and any implied rest."""
        names = [self.pooled] if isinstance(self.pooled, str) else list(self.pooled)
        for name in names:
            get_name_index(name, outcomes.names, "outcome")
        names += [REST] if outcomes.has_rest else []
        return tuple(name for name in outcomes.names if name in names)


def _check_abstain(name: Any, side: Side, role: str) -> str:
    names = replace(side, added=None).names
    if not (isinstance(name, str) and name in names):
        raise DataError(
            f"abstain= must name the {role} that means not voting, one of {names}, not "
            f"{name!r}. There is a 'rest' only if the {role}s leave part of total=.",
            code="invalid_abstain",
        )
    return name


def _read_sides(
    reader: _EcologicalReader, rolls: Rolls | None, rows: Rows, codes: list[list[str]]
) -> tuple[Rows, list[SideValues]]:
    """Read both sides' columns, and apply ``seats`` and ``mismatch``, which may drop rows."""
    sides, positions = [], rows.positions
    for index, side_codes in enumerate(codes):
        side_rows = rolls.with_side_total(rows, index) if rolls else rows
        values, measure = reader.read_side(side_codes, side_rows)
        sides.append(SideValues(Side(side_codes, measure), values, side_rows.sizes))

    if reader.seats > 1:
        rows, ballots = convert_marks(reader, rows, sides[OUTCOMES], reader.seats, reader.abstain)
        groups = sides[GROUPS].select(np.isin(positions, rows.positions))
        sides = [groups, SideValues(sides[OUTCOMES].side, ballots, rows.sizes)]
    elif sides[OUTCOMES].is_excess.any():
        suggest_seats(sides[OUTCOMES], rows, reader.mismatch)

    # ``complete_counts`` rescales any row that still exceeds its total after this loop.
    for index in (GROUPS, OUTCOMES):
        side, is_excess = sides[index].side, sides[index].is_excess
        rows = rolls.with_side_total(rows, index) if rolls else rows
        if reader.should_reject(is_excess):
            excess, advice = sides[index].excess, "" if rolls else TWO_ROLLS
            raise build_mismatch_error(side.columns, side.measure, rows, is_excess, excess, advice)
        if reader.mismatch == "drop":
            reason = Notice("exceeds_total", f"{' + '.join(side.columns)} exceeded the total")
            rows = rows.drop_rows(is_excess, reason)
            sides = [values.select(~is_excess) for values in sides]
    return rows, sides


def _complete_sides(
    reader: _EcologicalReader, rolls: Rolls | None, rows: Rows, named: list[SideValues]
) -> tuple[Rows, list[Side], list[Array]]:
    """Add the implied categories, and return each side with counts that sum to the units' totals."""
    sides = [replace(values.side, has_rest=values.needs_rest()) for values in named]
    if reader.seats > 1 and REST in sides[OUTCOMES].columns:
        raise DataError(
            f"With seats=, {REST!r} is the name of the unused marks. Rename that column."
        )
    if any(side.names.count(REST) > 1 for side in sides):
        raise DataError(
            f"The columns do not sum to the total, and the name {REST!r} is reserved for the "
            f"remainder. Rename the column {REST!r}."
        )
    sides, counts = rolls.add_categories(sides, rows) if rolls else sides, []
    for index, side in enumerate(sides):
        side_counts, rows = named[index].complete_counts(rows, side.has_rest)
        if rolls:
            side_counts, rows = rolls.to_common_total(side, index, side_counts, rows)
        counts.append(side_counts)
    return rolls.record_differences(rows) if rolls else rows, sides, counts


def _weigh_dropped_rows(
    reader: _EcologicalReader, rolls: Rolls | None, rows: Rows, sides: list[Side]
) -> Rows:
    counted_sides = []
    for index, (side, role) in enumerate(zip(sides, ROLES, strict=True)):
        # With several seats the outcomes' rest is unused marks, not what they leave of the total.
        has_rest = side.has_rest and (index == GROUPS or reader.seats == 1)
        rest_label = f"the {role} {REST!r}" if has_rest else None
        sizes = rolls.sizes[index] if rolls else None
        counted_sides.append(
            CountedSide(side.codes, side.measure, rest_label, sizes, f"the named {role}s")
        )
    return reader.weigh_dropped_rows(rows, counted_sides)


def _reject_empty_categories(sides: list[Side], counts: list[Array]) -> None:
    for side, side_counts, role in zip(sides, counts, ROLES, strict=True):
        for name, column in zip(side.names, side_counts.T, strict=True):
            if column.any():
                continue
            is_named = name in side.columns
            cause = f"{name!r} is 0" if is_named else f"{side.columns[0]!r} is the whole total"
            raise DataError(
                f"The {role} {name!r} is empty: {cause} in every row in use. Remove it from the "
                "formula, or check total=.",
                code="empty_category",
            )


def _build_designs(covariates: list[str], rows: Rows, group_names: list[str]) -> list[Design]:
    """Return a design for each group. Groups with the same covariates share one."""
    if len(covariates) <= 1:
        covariates = (covariates or ["1"]) * len(group_names)
    if len(covariates) != len(group_names):
        raise DataError(
            f"The formula has {len(covariates)} lists of covariates. Give one for all the groups, "
            f"or one for each of {group_names}; 1 stands for none.",
            code="covariate_list_count",
        )
    designs = {terms: Design.build(terms, rows) for terms in dict.fromkeys(covariates)}
    for terms, design in designs.items():
        if "Intercept" not in design.terms:
            message = f"Each group keeps its own mean, so remove the 0 or -1 from {terms!r}."
            raise DataError(message, code="no_intercept")
        design.require_full_rank()
    return [designs[terms] for terms in covariates]
