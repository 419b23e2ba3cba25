"""Step 6: units' tables whose sums are the draws of ``survey_update``.

Every unit in a part of ``partition_units`` has its cells multiplied by the same factors before raking,
which is the change of least relative entropy. The mean tables get theirs by Newton's method, and then
each draw by a few steps with that last Jacobian.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sm_ei.ecological.data.surveys import SurveyData, partition_units
from sm_ei.ecological.models.contextual.endpoint_rates import rake_rates
from sm_ei.ecological.models.contextual.survey_update import update_draws
from sm_ei.ecological.models.contextual.unit_tables import MeanTables, Tilt, UnitTableSampler
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.numerics.raking import differentiate_raked_sums

_MEAN_STEPS, _DRAW_STEPS, _MAX_STEP = 12, 3, 3


def sum_by_part(draws: UnitDraws, surveys: list[SurveyData]) -> AggregateDraws:
    parts = partition_units(surveys)
    return draws.sum_by_set(
        sparse.csr_array((np.ones(len(parts)), (parts, range(len(parts))))), None
    )


def apply_surveys(
    sampler: UnitTableSampler,
    build_draws: Callable[[UnitTableSampler], UnitDraws],
    surveys: list[SurveyData],
) -> UnitTableSampler:
    """Return the sampler of the posterior given ``surveys``, from that of the returns alone."""
    draws, endpoints = build_draws(sampler), sampler.mean.endpoints
    prior, layout = sum_by_part(draws, surveys), endpoints.layout
    targets = update_draws(
        prior, np.zeros((0, prior.size)), surveys, create_generator(sampler.seed, Stream.SURVEYS)
    )[0]

    def sort_cells(counts: Array) -> Array:
        return layout.sort_cells(np.moveaxis(counts, 0, 2))

    targets, parts = sort_cells(targets), partition_units(surveys)[draws.margins.order]
    lower, upper = (sort_cells(bound)[..., None] for bound in prior.count_bounds)
    logits = _BoundedLogits(lower, upper, 0.5 if endpoints.has_integer_margins else 0)
    members = np.equal.outer(parts, range(len(prior.counts)))

    tables = sampler.mean.tables
    for _ in range(_MEAN_STEPS):
        step = logits.find_step(
            tables, parts, (tables @ members)[..., None], targets.mean(axis=3, keepdims=True)
        )
        tables = rake_rates(
            tables * np.exp(step[:, :, parts, 0]),
            endpoints.people,
            endpoints.counts,
            endpoints.support,
        )
        if np.abs(step).max() < 1e-3:
            break

    means = (tables @ members)[..., None]
    # Where the margins cannot reach the mean target, the draws keep their spread about the nearest.
    targets = logits.recentre(targets, means)
    log_factors = logits.find_step(tables, parts, means, targets)
    sampler = replace(sampler, mean=MeanTables(endpoints, tables))
    for _ in range(_DRAW_STEPS):
        sums = sum_by_part(
            build_draws(replace(sampler, tilt=Tilt.from_logs(parts, log_factors))), surveys
        )
        log_factors += logits.find_step(tables, parts, sort_cells(sums.counts), targets)
    return replace(sampler, tilt=Tilt.from_logs(parts, log_factors))


@dataclass(frozen=True)
class _BoundedLogits:
    """The logit of each cell between its bounds. Counts are by (group, outcome, part, draw)."""

    lower: Array
    upper: Array
    continuity_correction: float

    def _split(self, counts: Array) -> tuple[Array, Array]:
        floor = self.continuity_correction + 1e-4 * (self.upper - self.lower) + 1e-12
        return (counts - self.lower).clip(0) + floor, (self.upper - counts).clip(0) + floor

    def recentre(self, counts: Array, means: Array) -> Array:
        (above, below), (new_above, new_below) = (
            self._split(counts.mean(axis=3, keepdims=True)),
            self._split(means),
        )
        first, second = (
            (counts - self.lower) * new_above / above,
            (self.upper - counts) * new_below / below,
        )
        return self.lower + (self.upper - self.lower) * first / (first + second + 1e-300)

    def find_step(self, tables: Array, parts: Array, counts: Array, targets: Array) -> Array:
        """Return the log factors that move ``counts`` nearest to ``targets``, linearised at ``tables``."""
        (group_count, outcome_count, part_count, _), steps = targets.shape, np.zeros(targets.shape)
        gaps = np.log(np.divide(*self._split(targets)) / np.divide(*self._split(counts))).clip(
            -_MAX_STEP, _MAX_STEP
        )
        # The last row and column follow from the margins.
        completion = np.kron(
            *(np.vstack([np.eye(n - 1), -np.ones(n - 1)]) for n in targets.shape[:2])
        )
        sums = (tables @ np.equal.outer(parts, range(part_count)))[..., None]
        slopes = np.add(*(1 / side for side in self._split(sums))) * (self.upper > self.lower)
        for part in range(part_count):
            jacobian = completion @ differentiate_raked_sums(tables[:, :, parts == part, None])[0]
            normal = jacobian.T * slopes[:, :, part].ravel() @ jacobian
            normal += np.diag(1e-4 * np.diag(normal) + 1e-9 * sums[:, :, part].sum())
            step = np.linalg.solve(normal, jacobian.T @ gaps[:, :, part].reshape(len(jacobian), -1))
            steps[:-1, :-1, part] = step.reshape(group_count - 1, outcome_count - 1, -1)
        steps -= steps.mean(axis=0)
        steps -= steps.mean(axis=1, keepdims=True)
        return steps / np.maximum(np.abs(steps).max(axis=(0, 1)) / _MAX_STEP, 1)
