"""First differences: the change in a quantity when covariates increase in every unit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sm_ei.base.changes import Change, compute_shifted_matrix
from sm_ei.base.draws import Quantity, evaluate_quantity
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.problem import Predictors, Problem
from sm_ei.numerics import Array

# Maps (working draws, units, people by unit and group) to expected counts by (group, outcome, draw).
type TablePredictor = Callable[[Array, Predictors, Array], Array]

_STRATA, _EXACT_DRAWS = 80, 20


def compute_differences(
    totals: AggregateDraws, shifts: Array, quantity: Quantity, counts: bool
) -> Array:
    """Return each draw's change in ``quantity`` when ``shifts`` are added to its table."""
    shifted = replace(totals, counts=np.clip(totals.counts + shifts, 0, totals.sizes))
    before = evaluate_quantity(quantity, totals.to_frame(counts))
    return evaluate_quantity(quantity, shifted.to_frame(counts)) - before


def compute_count_shifts(
    problem: Problem, working: Array, predict_table: TablePredictor, change: Change
) -> Array:
    """Return the change in the expected table, by (group, outcome, draw).

    With over ``_STRATA`` units, every draw is evaluated on one unit of each stratum, and only
    ``_EXACT_DRAWS`` on all units. For 35,000 units and 1,000 draws, that is 45 times fewer
    evaluations.
    """

    def compute_shift(before: Predictors, after: Predictors, people: Array, draws: Array) -> Array:
        return predict_table(draws, after, people) - predict_table(draws, before, people)

    matrices = [compute_shifted_matrix(design, change) for design in problem.designs]
    units = problem.predictors()
    population = units, replace(units, matrices=matrices), problem.margins.groups
    if len(problem.margins) <= _STRATA:
        return compute_shift(*population, working)
    approximate = compute_shift(*_sample_strata(*population, problem.margins.order), working)
    subsample = slice(None, None, -(-len(working) // _EXACT_DRAWS))
    exact = compute_shift(*population, working[subsample])
    # A regression estimator. One slope for all the cells preserves each group's size.
    approximate -= approximate[..., subsample].mean(axis=2, keepdims=True)
    regressor = approximate[..., subsample]
    slope = (regressor * exact).sum() / ((regressor**2).sum() or 1)
    return exact.mean(axis=2, keepdims=True) + slope * approximate


def _sample_strata(
    units: Predictors, changed: Predictors, people: Array, order: Array
) -> tuple[Predictors, Predictors, Array]:
    """Return each stratum's median unit, with the stratum's mean change and all its people."""
    covariates = units.covariates[order]
    sort_key = (covariates / covariates.std(axis=0)).sum(axis=1)
    strata = np.array_split(order[np.argsort(sort_key, kind="stable")], _STRATA)
    strata.sort(key=lambda members: members[len(members) // 2])  # into the order of the rows
    medians = [members[len(members) // 2] for members in strata]

    def sum_by_stratum(values: Array) -> Array:
        return np.array([values[members].sum(axis=0) for members in strata])

    sizes, sample_matrices = sum_by_stratum(people), []
    for group, (before, after) in enumerate(zip(units.matrices, changed.matrices, strict=True)):
        total_change = sum_by_stratum(people[:, [group]] * (after - before))
        sample_matrices.append(before[medians] + total_change / sizes[:, [group]].clip(1e-300))
    sample = Predictors(
        units.rows.drop_rows(~np.isin(np.arange(len(people)), medians), None),
        units.shares[medians],
        [matrix[medians] for matrix in units.matrices],
        None if units.regions is None else units.regions[medians],
    )
    return sample, replace(sample, matrices=sample_matrices), sizes
