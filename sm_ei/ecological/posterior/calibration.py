"""Calibration of the units' draws to the totals of a saved result.

A file stores the draws summed over all units. The units' own draws are generated again, by a sampler
and random streams that may have changed. If they then sum to other totals, each draw's odds ratios
are multiplied by the same factors in every unit. That change has the least relative entropy.
"""

from dataclasses import dataclass, replace

import numpy as np

from sm_ei.ecological.margins import complete_by_cell
from sm_ei.ecological.posterior.seats import project_onto_seats
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.exceptions import ConvergenceWarning
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.raking import close, damp_step, differentiate_raked_sums, rake_exactly

_MAX_NEWTON_STEPS = 60
# A stored total may lie at a bound, which the projection onto seats approaches slowly.
_SEAT_ITERATIONS = 200
# This fraction of its upper bound is added to each cell, since scaling cannot move a cell from 0.
_CELL_FLOOR = 1e-6


@dataclass(frozen=True)
class _TiltedSampler:
    """``draws`` with ``tilt``, which is by (cell, draw), added to their log odds ratios."""

    draws: UnitDraws
    tilt: Array

    @property
    def size(self) -> int:
        return self.draws.sampler.size

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        return np.moveaxis(self._tilt_tables(units)[:-1, :-1], 2, 0)

    def compute_sums_and_jacobian(self) -> tuple[Array, Array]:
        """Return the interior cells summed over the units, and their Jacobian in ``tilt``."""
        sums, jacobian = np.zeros(self.tilt.shape), np.zeros((self.size, 1, 1))
        for units in self.draws.blocks:  # serially, since each block's Jacobian can be large
            tables = self._tilt_tables(units)
            sums += tables[:-1, :-1].sum(axis=2).reshape(sums.shape)
            jacobian = jacobian + differentiate_raked_sums(tables)
        return sums, jacobian

    def _tilt_tables(self, units: slice) -> Array:
        """Return complete tables by (group, outcome, unit, draw)."""
        interior, margins = self.draws.between(units), self.draws.margins.ordered.take(units)
        side_sums = margins.groups.T[..., None], margins.outcomes.T[..., None]
        tables = complete_by_cell(interior, margins)
        tables += _CELL_FLOOR * np.moveaxis(margins.bounds()[1], 0, 2)[..., None]
        tables[:-1, :-1] *= np.exp(self.tilt).reshape(*interior.shape[1:3], 1, -1)
        tables = rake_exactly(tables, *side_sums)
        close(tables, *side_sums)
        if margins.spec.seats > 1:
            interior = project_onto_seats(
                np.moveaxis(tables[:-1, :-1], 2, 0), margins, _SEAT_ITERATIONS
            )
            return complete_by_cell(interior, margins)
        return tables


def calibrate_draws(draws: UnitDraws, totals: AggregateDraws) -> UnitDraws:
    """Return ``draws`` if they sum to ``totals``, and otherwise the nearest draws that do."""
    tolerance = 1e-7 + 1e-11 * totals.sizes.sum()
    if np.abs(draws.totals().counts - totals.counts).max() <= tolerance:
        return draws
    target = totals.counts[0, :-1, :-1].reshape(-1, totals.size)
    sampler = _TiltedSampler(draws, np.zeros(target.shape))
    for _ in range(_MAX_NEWTON_STEPS):
        sums, jacobian = sampler.compute_sums_and_jacobian()
        if (max_error := np.abs(target - sums).max()) <= tolerance:
            break
        jacobian += tolerance * np.eye(len(target))  # singular if the margins fix a cell
        step = np.linalg.solve(jacobian, (target - sums).T[..., None])[..., 0].T
        sampler = replace(sampler, tilt=sampler.tilt + damp_step(step))
    if not max_error < 0.01:
        message = (
            f"The units' tables miss this result's stored totals by up to {max_error:.3g} people. "
            "Estimates over all units are unaffected. For estimates by unit, fit the model again."
        )
        warn(Notice("stored_totals_missed", message), ConvergenceWarning)
    return UnitDraws(draws.margins, sampler, draws.seed, draws.block_numbers)
