"""A table as one 2×2 table for each cell, and the combination of King's fits of those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from sm_ei.ecological.margins import Margins
from sm_ei.ecological.models.backend import MIN_DRAWS, Backend
from sm_ei.ecological.models.king.backend import KingBackend
from sm_ei.ecological.models.king.iterative_tables import Cell, join_totals, join_unit_draws
from sm_ei.ecological.models.king.likelihood import has_excess_boundary_units, needs_censoring
from sm_ei.ecological.posterior.calibration import calibrate_draws
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import estimate_clustered_ess

_COMPLEMENT_NAME = "others"


def find_boundary_outcomes(margins: Margins) -> list[str]:
    """Return the outcomes whose share is 0 or 1 in too many units for King's model."""
    pairs = zip(margins.outcome_names, margins.outcome_shares.T, strict=True)
    return [name for name, shares in pairs if has_excess_boundary_units(shares, margins.total)]


@dataclass(frozen=True, kw_only=True)
class _CellMargins(Margins):
    """A cell's 2×2 margins. They keep the full table's order of units, so that the cells' draws align."""

    parent: Margins

    @cached_property
    def order(self) -> Array:
        return self.parent.order


class _CellBackend(KingBackend):
    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        """Skip sampling if the rates lie at a boundary with no mode: it takes a minute and still fails."""
        margins = self.problem.margins
        if draws and needs_censoring(margins.outcome_shares[:, 0], margins.total):
            point = super().estimate(0, seed)
            if point.problems:
                working = np.tile(self.parameterization.to_working(point.params), (MIN_DRAWS, 1))
                return replace(point, working=working)
        return super().estimate(draws, seed)


@dataclass(frozen=True)
class IterativeBackend(Backend):
    """King's models of a problem's cells. Those of omitted outcomes and groups are NaN.

    ``params`` and working vectors are the concatenation of the models'.
    """

    omitted: Sequence[str] = ()
    omitted_groups: Sequence[str] = ()

    @cached_property
    def models(self) -> dict[Cell, KingBackend]:
        margins, designs = self.problem.margins, self.problem.designs
        if len(designs) > 2 and len({design.formula for design in designs}) > 1:
            raise DataError(
                "The iterative model pools all the groups but one, so they must share one list of "
                "covariates.",
                code="covariates_differ_by_group",
            )
        # On a side of two, the second category is the first's complement, and needs no fit.
        groups, outcomes = (range(size if size > 2 else 1) for size in margins.shape)
        return {
            (group, outcome): _CellBackend(self._collapse_problem(group, outcome), self.prior)
            for group in groups
            for outcome in outcomes
            if margins.outcome_names[outcome] not in self.omitted
            and (len(groups) == 1 or margins.group_names[group] not in self.omitted_groups)
        }

    def _collapse_problem(self, group: int, outcome: int) -> Problem:
        margins = self.problem.margins

        def pool_complement(counts: Array, names: list[str], k: int) -> tuple[Array, list[str]]:
            pair = np.column_stack([counts[:, k], np.delete(counts, k, axis=1).sum(axis=1)])
            return pair, names if len(names) == 2 else [names[k], _COMPLEMENT_NAME]

        groups, group_names = pool_complement(margins.groups, margins.group_names, group)
        outcomes, names = pool_complement(margins.outcomes, margins.outcome_names, outcome)
        marks = margins.marks()[outcome]
        if marks > 1:  # the ballots with a mark for it, and the others
            marked = np.minimum(marks * outcomes[:, 0], margins.total)
            outcomes = np.column_stack([marked, margins.total - marked])
        collapsed = _CellMargins(
            margins.total, groups, outcomes, group_names, names, parent=margins
        )
        return replace(self.problem, margins=collapsed, designs=self.problem.designs[:2])

    def _format_label(self, cell: Cell) -> str:
        margins = self.problem.margins
        return f"{margins.group_names[cell[0]]}, {margins.outcome_names[cell[1]]}"

    def list_param_names(self) -> list[str]:
        """King's, with the cell first in the brackets: ``phi1[g, o]`` and ``alpha[g, o, g, z]``."""
        names = []
        for cell, model in self.models.items():
            for name in model.list_param_names():
                stem, _, indices = name.partition("[")
                suffix = f", {indices}" if indices else "]"
                names.append(f"{stem}[{self._format_label(cell)}{suffix}")
        return names

    def _split(self, vectors: Array) -> list[tuple[KingBackend, Array]]:
        parts = np.split(vectors, len(self.models), axis=-1)
        return list(zip(self.models.values(), parts, strict=True))

    @property
    def parameterization(self) -> IterativeBackend:
        return self

    def to_working(self, params: Array) -> Array:
        return np.hstack([m.parameterization.to_working(p) for m, p in self._split(params)])

    def to_params(self, working: Array) -> Array:
        return np.hstack([m.parameterization.to_params(w) for m, w in self._split(working)])

    def compute_jacobian(self, params: Array) -> Array:
        return linalg.block_diag(
            *(m.parameterization.compute_jacobian(p) for m, p in self._split(params))
        )

    def _derive_seeds(self, seed: int) -> list[int]:
        """Return a seed for each cell, whatever the order of the formula's columns. A 2×2 keeps ``seed``."""
        margins = self.problem.margins
        if margins.shape == (2, 2):
            return [seed]
        groups, outcomes = np.argsort(margins.group_order), np.argsort(margins.outcome_order)
        streams = (np.random.SeedSequence([seed, groups[r], outcomes[c]]) for r, c in self.models)
        return [int(stream.generate_state(1)[0]) for stream in streams]

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        self.list_param_names()  # raises if King's model cannot fit a cell
        records = {
            cell: self.models[cell].estimate(draws, cell_seed)
            for cell, cell_seed in zip(self.models, self._derive_seeds(seed), strict=True)
        }
        params = np.hstack([record.params for record in records.values()])
        working, ess = None, np.nan
        samples = [record.working for record in records.values() if record.working is not None]
        if samples:  # a difficult cell has more draws, and the other cells' draws are then repeated
            size = max(map(len, samples))
            working = np.hstack([np.resize(sample, (size, sample.shape[1])) for sample in samples])
        cell_totals = {cell: record.totals for cell, record in records.items()}
        for cell, cell_draws in self._build_cell_draws(working, params, seed).items():
            if cell_totals[cell].size != cell_draws.sampler.size:
                cell_totals[cell] = cell_draws.totals()
        totals = join_totals(self.problem.margins, cell_totals)
        if working is not None:
            clusters = (np.unique(w[:, 0], return_inverse=True)[1] for _, w in self._split(working))
            ess = min(
                estimate_clustered_ess(totals.counts[0, *cell, :, None], cell_clusters)
                for cell, cell_clusters in zip(self.models, clusters, strict=True)
            )
        return EcologicalRecord(
            seed=seed,
            totals=totals,
            working=working,
            params=params,
            covariance=linalg.block_diag(*(record.covariance for record in records.values())),
            ess=ess,
            problems=[
                f"for ({self._format_label(cell)}) {problem}"
                for cell, record in records.items()
                for problem in record.problems
            ],
        )

    def diagnose_fit(self, record: EcologicalRecord) -> EcologicalRecord:
        if outcomes := find_boundary_outcomes(self.problem.margins):
            message = (
                f"King's own intervals for {outcomes} are likely to be too narrow: in over a quarter "
                "of the units no one or everyone has the outcome. Rely on the adjusted columns, or "
                "pool rare outcomes."
            )
            warn(Notice("outcome_at_boundary", message, {"outcomes": outcomes}))
        return record

    def build_unit_draws(self, working: Array | None, params: Array, seed: int) -> UnitDraws:
        return join_unit_draws(self.problem.margins, self._build_cell_draws(working, params, seed))

    def restore_unit_draws(self, record: EcologicalRecord) -> UnitDraws:
        """Calibrate each cell separately, since the joined tables need not meet their margins."""
        counts = record.totals.counts * self.problem.margins.marks()[:, None]
        cell_draws = self._build_cell_draws(record.working, record.params, record.seed)
        for cell, draws in cell_draws.items():
            stored = AggregateDraws.from_interior(counts[:, *cell, None, None], draws.margins)
            cell_draws[cell] = calibrate_draws(draws, stored)
        return join_unit_draws(self.problem.margins, cell_draws)

    def _build_cell_draws(
        self, working: Array | None, params: Array, seed: int
    ) -> dict[Cell, UnitDraws]:
        parts, seeds = self._split(params if working is None else working), self._derive_seeds(seed)
        return {
            cell: model.build_unit_draws(None if working is None else vectors, vectors, cell_seed)
            for cell, (model, vectors), cell_seed in zip(self.models, parts, seeds, strict=True)
        }
