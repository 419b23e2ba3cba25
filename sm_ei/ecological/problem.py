"""A validated ecological problem as arrays, and the units that it can predict."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.base.model import Description
from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.data.frames import read_new_rows
from sm_ei.data.labels import encode_values, restore_values
from sm_ei.data.regions import read_new_regions
from sm_ei.data.rows import Rows
from sm_ei.data.table import Table
from sm_ei.ecological.data.absorption import Absorption
from sm_ei.ecological.data.rolls import Rolls
from sm_ei.ecological.data.sides import GROUPS, OUTCOMES, Side, SideValues, split_totals
from sm_ei.ecological.data.surveys import SurveyData
from sm_ei.ecological.margins import Margins
from sm_ei.ecological.spec import Cells, ModelSpec
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.storage import State
from sm_ei.storage.records import as_state, from_state

# The fields of a ``Problem`` that are saved as they are. An older file lacks some.
_OPTIONAL_FIELDS = "totals", "ledger", "candidate_groups", "table_sizes", "first_roll"
_TRANSITION = (
    "The groups are taken to be an earlier vote or another contest. If they are not, pass "
    "transition=False."
)
CONFOUNDERS = Notice(
    "confounders",
    "With confounders=True, no covariate is taken to be a result of how the groups behave. If one is, "
    "as an earlier vote is, the groups look more alike than they are.",
)


@dataclass(frozen=True)
class Predictors:
    """Units to predict: their group shares, each group's design matrix, and any region indices."""

    rows: Rows
    shares: Array
    matrices: list[Array]
    regions: Array | None

    @property
    def covariates(self) -> Array:
        """Every group's, side by side."""
        return np.hstack([matrix[:, 1:] for matrix in self.matrices])


@dataclass(frozen=True)
class Problem:
    """The margins, and a design for each group. Every design's first column is the intercept.

    If each side had its own total, ``totals`` is the default pair for a new table, and ``first_roll``
    is the groups' total in each unit. ``regions`` has the labels of ``rows``. A contest that was read
    from returns has the columns of its ``ledger``, the known ``candidate_groups``, and ``table_sizes``:
    the total of every unit, in the contest or not.
    """

    formula: str
    rows: Rows
    margins: Margins
    groups: Side
    outcomes: Side
    designs: list[Design]
    totals: list[Any] | None = None
    regions: pd.Series | None = None
    ledger: dict[str, list[Any]] | None = None
    surveys: list[SurveyData] = field(default_factory=list)
    candidate_groups: dict[str, str] = field(default_factory=dict)
    table_sizes: Array | None = None
    first_roll: Array | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.margins.spec

    @property
    def impossible(self) -> list[tuple[str, str]]:
        """The (group, outcome) cells in ``zeros=``."""
        return self._name_cells(self.spec.zeros)

    @property
    def same_pairs(self) -> list[tuple[str, str]]:
        """The (group, outcome) cells in ``same=``."""
        return self._name_cells(self.spec.same)

    def _name_cells(self, cells: Cells) -> list[tuple[str, str]]:
        return [(self.groups.names[row], self.outcomes.names[column]) for row, column in cells]

    @property
    def needs_contextual_model(self) -> bool:
        return bool(self.spec.zeros or self.surveys) or self.regions is not None

    def drop_contextual_options(self) -> Problem:
        """Return the problem without the options that only the contextual model uses."""
        margins = replace(self.margins, spec=replace(self.spec, zeros=(), same=()))
        return replace(self, margins=margins, regions=None, surveys=[])

    @property
    def has_ambiguous_covariates(self) -> bool:
        """Whether there are covariates that could be either confounders or mediators."""
        return bool(self.coefficients) and not self.spec.confounders

    def drop_covariates(self) -> Problem:
        """Return the problem with only an intercept for each group."""
        return replace(self, designs=[Design.build("1", self.rows)] * len(self.designs))

    @property
    def covariates(self) -> dict[str, Array]:
        """The distinct covariates of all groups, by name."""
        return {name: self.designs[index].columns[name] for index, name in self.coefficients}

    @cached_property
    def absorption(self) -> Absorption | None:
        if not self.has_ambiguous_covariates:
            return None
        return Absorption.from_margins(self.margins, np.array([*self.covariates.values()]).T)

    def describe(self, param_names: list[str]) -> Description:
        outcomes, groups = (" + ".join(side.columns) for side in (self.outcomes, self.groups))
        reading = (
            f"Read {outcomes} as {self.outcomes.measure} and {groups} as {self.groups.measure}."
        )
        notes = [Notice("measure", reading)]
        notes += [Notice("transition", _TRANSITION)] if self.spec.transition else []
        notes += self.rows.list_notices()
        if share := self.spec.allocated_share:
            message = (
                f"{share:.1%} of the votes were reported for no unit, and were allocated in proportion to "
                "each candidate's other votes. The calibrated intervals are wider for that. The bounds "
                "treat those votes as observed."
            )
            notes.append(Notice("votes_allocated", message, {"share": share}))
        notes += [self.absorption.notice] if self.absorption else []
        notes += [CONFOUNDERS] if self.spec.confounders and self.coefficients else []
        if (seats := self.spec.seats) > 1:
            message = (
                f"Each voter may mark {seats} candidates, so their rates are shares of ballots and can sum "
                f"to {seats}. Any 'rest' is the share of the marks that went unused or to other candidates."
            )
            notes.append(Notice("seats", message))
        if self.impossible:
            cells = "; ".join(f"{group} and {outcome}" for group, outcome in self.impossible)
            message = "These cells are taken to be impossible, and their parameters have no effect"
            notes.append(Notice("zeros", f"{message}: {cells}."))
        if self.same_pairs:
            cells = "; ".join(map(" and ".join, self.same_pairs))
            message = f"The contextual model expects loyalty in these cells: {cells}."
            notes.append(Notice("same", message))
        return Description(self.formula, outcomes, param_names, len(self.rows), notes)

    @property
    def coefficients(self) -> list[tuple[int, str]]:
        """The group's position and the covariate's name, for each of ``Predictors.covariates``."""
        return [
            (index, name) for index, design in enumerate(self.designs) for name in design.names[1:]
        ]

    @property
    def terms(self) -> list[str]:
        terms = (formulas.unquote(term) for design in self.designs for term in design.terms)
        return [term for term in dict.fromkeys(terms) if term != "Intercept"]

    def predictors(
        self, data: Any = None, total: Any = None, needs_total: bool = False
    ) -> Predictors:
        """Return the predictors of the units in a new table, or by default of the fitted ones."""
        if data is None and total is not None:
            raise ValueError("total= goes with new rows: pass the table as well.")
        if data is None:
            matrices = [design.matrix for design in self.designs]
            codes = None if self.regions is None else self.regions.factorize()[0]
            return Predictors(self.rows, self.margins.group_shares, matrices, codes)
        rows, rolls = self._read_new_rows(data, total, needs_total)
        codes = None
        if self.regions is not None:
            rows, codes = read_new_regions(self.regions, Table(data), rows)
        groups = SideValues(self.groups, rows.read_amounts(self.groups.codes), rows.sizes)
        self._check_new_values(groups, rows)
        counts, rows = groups.complete_counts(rows, self.groups.has_rest)
        if rolls:
            counts, rows = rolls.to_common_total(self.groups, GROUPS, counts, rows)
        matrices = [design.apply(rows) for design in self.designs]
        return Predictors(rows, counts / rows.sizes[:, None], matrices, codes)

    def _check_new_values(self, groups: SideValues, rows: Rows) -> None:
        """Raise if the groups of new rows seem to have another measure than the fitted ones."""
        values, columns, measure = groups.values, self.groups.columns, self.groups.measure
        if measure != "shares" and (values % 1).any() and values.sum(axis=1).max() <= 1:
            fitted_sums = self.rows.read_amounts(self.groups.codes).sum(axis=1)
            if np.mean((fitted_sums > 0) & (fitted_sums < 1)) < 0.05:
                raise DataError(
                    f"{columns} look like shares in the new rows, but were fitted as {measure}. Give "
                    f"them as {measure} here too."
                )
        fit_had_excess = any(change.reason.code == "exceeds_total" for change in self.rows.changes)
        if groups.is_excess.any() and not fit_had_excess:
            raise DataError(
                f"{columns} exceed the whole unit in {rows.name(groups.is_excess)}. Give them as "
                f"{measure}, as in the fitted table."
            )

    def _read_new_rows(self, data: Any, total: Any, needs_total: bool) -> tuple[Rows, Rolls | None]:
        """Read rows with the groups' total. After a fit with two totals, one means unchanged rolls."""
        covariates = [design.formula for design in self.designs]
        if self.spec.rolls is None:
            if needs_total or self.groups.measure == "counts":
                total = self.rows.resolve_new_total(total)
            rows = read_new_rows(data, self.rows, self.groups.codes, covariates, total)
            return replace(rows, total=rows.sizes), None
        totals = self.totals if total is None else split_totals(total, None) or [total] * 2
        if totals is None:
            raise DataError("The fit was given a total as an array, so pass total= here too.")
        if (
            total is None
            and isinstance(totals[OUTCOMES], str)
            and totals[OUTCOMES] not in Table(data).names
        ):
            raise DataError(
                f"The new rows have no column {totals[OUTCOMES]!r}. If the roll does not change, name the "
                "groups' total alone in total=."
            )
        codes = [self.groups.codes, self.outcomes.codes]
        amounts = codes[GROUPS] + (codes[OUTCOMES] if totals[OUTCOMES] is None else [])
        rows = read_new_rows(data, self.rows, amounts, covariates, totals[OUTCOMES])
        rolls = Rolls.read(self.spec.rolls == "explicit", totals, codes, Table(data), rows)
        return rolls.with_side_total(rolls.drop_incomplete_rows(rows, "drop"), GROUPS), rolls

    def to_state(self) -> State:
        return {
            "formula": self.formula,
            "rows": self.rows.to_state(),
            "counts": [self.margins.groups, self.margins.outcomes],
            "sides": [vars(self.groups), vars(self.outcomes)],
            "designs": [design.to_state() for design in self.designs],
            "spec": as_state(self.spec),
            "regions": None if self.regions is None else encode_values(self.regions),
            "surveys": [as_state(survey) for survey in self.surveys],
            "ties_by_name": self.margins.ties_by_name,
        } | {name: getattr(self, name) for name in _OPTIONAL_FIELDS}

    @classmethod
    def from_state(cls, state: State) -> Problem:
        rows = Rows.from_state(state["rows"])
        groups, outcomes = (Side(**side) for side in state["sides"])
        by_group, by_outcome = state["counts"]
        names = groups.names, outcomes.names
        spec = from_state(ModelSpec, state["spec"])
        margins = Margins(rows.sizes, by_group, by_outcome, *names, spec, state["ties_by_name"])
        designs = [Design.from_state(design, rows) for design in state["designs"]]
        regions = state["regions"] and pd.Series(restore_values(state["regions"]), rows.labels)
        surveys = [SurveyData(**survey) for survey in state.get("surveys", [])]
        optional = {name: state[name] for name in _OPTIONAL_FIELDS if name in state}
        optional |= {"regions": regions, "surveys": surveys}
        return cls(state["formula"], rows, margins, groups, outcomes, designs, **optional)
