"""The posteriors that results hold, and mixtures of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ei.arguments import check_alpha
from sm_ei.base.draws import STATISTICS
from sm_ei.ecological.data.choices import read_unit_mask, read_unit_sets
from sm_ei.ecological.margins import build_cell_index, build_unit_index
from sm_ei.ecological.posterior.sums import BOUNDS, AggregateDraws, add_all, make_aggregator
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.ecological.problem import Problem
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.numerics.monte_carlo import allocate_counts

# The posterior that a result reports: the contextual model's, or that of the model the user named.
# "split" is for files of formats 1 to 7. Their estimates and draws are the fitted model's, and
# their verdicts, plots and reports are the contextual model's.
type Answer = Literal["calibrated", "model", "split"]

_MODEL_LABELS = {"king": "King's", "rosen": "Rosen's", "iterative": "iterative"}


@dataclass(frozen=True)
class TablePosterior:
    """A posterior over the units' tables.

    ``totals`` are the stored draws summed over all units. The two callables need the units' data,
    and raise after ``remove_data``. ``units`` and ``among`` are as in ``results.estimates``.
    """

    totals: AggregateDraws
    get_problem: Callable[[], Problem]
    get_unit_draws: Callable[[], UnitDraws]

    @property
    def problem(self) -> Problem:
        return self.get_problem()

    @cached_property
    def unit_draws(self) -> UnitDraws:
        return self.get_unit_draws()

    def require_draws(self) -> None:
        if self.totals.size == 1:
            raise ValueError(
                "This needs posterior draws, but the fit had draws=0. Fit again with draws > 0."
            )

    def sums(self, units: Any = None, among: Any = None) -> AggregateDraws:
        """Sum the draws over ``units``, and keep the outcomes in ``among``."""
        if units is None:
            return self.select_outcomes(self.totals, units, among)
        sets = read_unit_sets(units, self.problem.rows)
        return self.select_outcomes(self.unit_draws.sum_by_set(*sets), sets, among)

    def select_outcomes(self, sums: AggregateDraws, units: Any, among: Any) -> AggregateDraws:
        """Keep the outcomes in ``among``, with their bounds, of ``sums`` that are over ``units``."""
        if among is None:
            return sums
        sets = None if units is None else read_unit_sets(units, self.problem.rows)
        aggregate = add_all if sets is None else make_aggregator(sets.weights)
        return sums.among(sums.locate_outcomes(among), self.problem.margins, aggregate)

    def summarise_units(
        self, alpha: float, counts: bool = False, units: Any = None, among: Any = None
    ) -> pd.DataFrame:
        """Return the columns ``STATISTICS`` and ``BOUNDS``, by (unit, group, outcome)."""
        check_alpha(alpha)
        margins, rows = self.problem.margins, self.problem.rows
        mask, outcomes = read_unit_mask(units, rows), margins.outcome_names
        indices = None if among is None else self.totals.locate_outcomes(among)
        if indices is not None:
            outcomes = [outcomes[index] for index in indices]

        def summarise_block(block: slice, interior: Array) -> tuple[slice, Array]:
            block_margins = margins.ordered.take(block)
            # The identity as the aggregator makes each unit its own set.
            sums = AggregateDraws.from_interior(interior, block_margins, np.asarray)
            if indices is not None:
                sums = sums.among(indices, block_margins, np.asarray)
            return block, np.vstack([sums.summarise(alpha, counts), sums.bounds(counts)])

        columns, cell_count = [*STATISTICS, *BOUNDS], margins.shape[0] * len(outcomes)
        values = np.empty((len(columns), len(rows), cell_count))
        unit_draws = self.unit_draws.limit_draws(int(mask.sum()))
        for block, statistics in unit_draws.map(summarise_block, mask):
            values[:, margins.order[block]] = statistics.reshape(len(columns), -1, cell_count)
        index = build_cell_index(margins.group_names, outcomes, build_unit_index(rows.labels[mask]))
        return pd.DataFrame(values[:, mask].reshape(len(columns), -1).T, index, columns)


@dataclass(frozen=True)
class ContextualPosterior:
    """The contextual model's posterior, with what a sensitivity analysis and an average need."""

    posterior: TablePosterior
    shares: Array  # each draw's individual share
    # Maps (individual share, units, a limit on the draws or None) to the draws at that fixed share.
    sums_at: Callable[[float, Any, int | None], AggregateDraws]
    log_marginal: Callable[[], float] = lambda: np.nan


@dataclass(frozen=True)
class PosteriorPair:
    """A result's two posteriors, and the rule for which one each output uses.

    For the contextual model, ``model`` and ``adjusted`` are the same object. ``adjusted`` is the
    posterior of ``get_contextual()``, except that a saved result has its stored draws.
    """

    model: TablePosterior
    adjusted: TablePosterior
    get_contextual: Callable[[], ContextualPosterior]
    answer: Answer
    method: str

    @property
    def primary(self) -> TablePosterior:
        """The posterior of ``estimate``, ``ci_*`` and ``draws()``."""
        return self.adjusted if self.answer == "calibrated" else self.model

    @property
    def reported(self) -> TablePosterior:
        """The posterior of verdicts, plots and reports: ``primary``, unless the answer is "split"."""
        return self.model if self.answer == "model" else self.adjusted

    @property
    def reports_adjusted(self) -> bool:
        return self.reported is self.adjusted

    @property
    def meets_margins(self) -> bool:
        """Whether every reported table sums to its margins. Separately fitted cells need not."""
        has_separate_cells = self.method == "iterative" and self.model.totals.shape != (2, 2)
        return self.reports_adjusted or not has_separate_cells

    @property
    def by_label(self) -> dict[str, TablePosterior]:
        """The reported posterior and then any other, by their labels in summaries and legends."""
        posteriors = {"calibrated": self.adjusted}
        if self.model is self.adjusted:
            return posteriors
        model = {_MODEL_LABELS.get(self.method, "the model's"): self.model}
        return posteriors | model if self.reports_adjusted else model | posteriors

    def sum_primary_and_adjusted(
        self, units: Any, among: Any = None
    ) -> tuple[AggregateDraws, AggregateDraws]:
        sums = self.primary.sums(units, among)
        return sums, sums if self.primary is self.adjusted else self.adjusted.sums(units, among)

    def sum_by_label(self, units: Any = None, among: Any = None) -> dict[str, AggregateDraws]:
        return {label: posterior.sums(units, among) for label, posterior in self.by_label.items()}

    def sum_at_share(
        self, share: float, units: Any, among: Any, max_draws: int | None = None
    ) -> AggregateDraws:
        """Return the contextual model's draws with its individual share fixed at ``share``."""
        sums = self.get_contextual().sums_at(share, units, max_draws)
        return self.primary.select_outcomes(sums, units, among)


@dataclass(frozen=True)
class Mixture:
    """A mixture that concatenates each component's first ``counts`` draws, and permutes them."""

    counts: Array
    shuffle: Array

    @classmethod
    def from_weights(cls, weights: Array, sizes: Array, seed: int) -> Mixture:
        """Take as many draws as ``sizes`` allow without repeats, up to 3 times the largest size."""
        draw_count = int(min(3 * sizes.max(), 1 / (weights / sizes).max() + 1e-9))
        counts = allocate_counts(weights, draw_count)
        return cls(counts, create_generator(seed, Stream.MIXTURE).permutation(counts.sum()))

    def mix_arrays(self, components: Sequence[Array]) -> Array:
        pairs = zip(components, self.counts, strict=True)
        draws = np.concatenate([values[..., :count] for values, count in pairs], axis=-1)
        return draws.take(self.shuffle, axis=-1)

    def mix_sums(self, components: Sequence[AggregateDraws]) -> AggregateDraws:
        return replace(components[0], counts=self.mix_arrays([sums.counts for sums in components]))

    def mix_units(self, posteriors: Sequence[TablePosterior]) -> UnitDraws:
        pairs = zip(posteriors, self.counts, strict=True)
        components = [(posterior.unit_draws, int(count)) for posterior, count in pairs if count]
        return mix_unit_draws(components, self.shuffle)

    def mix_contextual(self, components: Sequence[ContextualPosterior]) -> ContextualPosterior:
        posteriors = [component.posterior for component in components]
        totals = self.mix_sums([posterior.totals for posterior in posteriors])
        sampled = np.flatnonzero(self.counts)

        def sum_at_share(share: float, units: Any, _max_draws: int | None) -> AggregateDraws:
            """The mixture indexes all of each component's draws."""
            sums = [components[index].sums_at(share, units, None) for index in sampled.tolist()]
            return replace(self, counts=self.counts[sampled]).mix_sums(sums)

        return ContextualPosterior(
            TablePosterior(totals, posteriors[0].get_problem, lambda: self.mix_units(posteriors)),
            self.mix_arrays([component.shares for component in components]),
            sum_at_share,
        )


def mix_unit_draws(components: list[tuple[UnitDraws, int]], shuffle: Array) -> UnitDraws:
    """Concatenate the given number of each component's first draws, and index them by ``shuffle``."""
    unit_draws, counts = zip(*components, strict=True)
    sampler = _MixtureSampler(unit_draws, Mixture(np.array(counts), shuffle))
    return _MixtureDraws(unit_draws[0].margins, sampler, 0, 2**20)


@dataclass(frozen=True)
class _MixtureSampler:
    components: Sequence[UnitDraws]
    mixture: Mixture

    @property
    def size(self) -> int:
        return len(self.mixture.shuffle)

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        pairs = zip(self.components, self.mixture.counts, strict=True)
        interiors = [draws.between(units, draw_count=count) for draws, count in pairs]
        return np.concatenate(interiors, axis=-1)[..., self.mixture.shuffle]


@dataclass(frozen=True)
class _MixtureDraws(UnitDraws):
    """Mixes the components' sums, since a stratified component sums without drawing every unit."""

    sampler: _MixtureSampler

    def limit_draws(self, unit_count: int) -> UnitDraws:
        components = [draws.limit_draws(unit_count) for draws in self.sampler.components]
        pairs = zip(components, self.sampler.components, strict=True)
        share = min(limited.sampler.size / draws.sampler.size for limited, draws in pairs)
        if share == 1:
            return self
        counts = np.ceil(share * self.sampler.mixture.counts - 1e-9).astype(int)
        return mix_unit_draws(list(zip(components, counts, strict=True)), np.arange(counts.sum()))

    def totals(self) -> AggregateDraws:
        return self.sampler.mixture.mix_sums([draws.totals() for draws in self.sampler.components])

    def sum_by_set(self, weights: sparse.csr_array, levels: pd.Index | None) -> AggregateDraws:
        sums = [draws.sum_by_set(weights, levels) for draws in self.sampler.components]
        return self.sampler.mixture.mix_sums(sums)
