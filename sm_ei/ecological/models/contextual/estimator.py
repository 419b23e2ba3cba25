"""The steps of a contextual fit in order, and step 7: the mixture with and without covariates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from sm_ei.ecological.analysis.sensitivity import GREATEST_SHARE
from sm_ei.ecological.data.choices import read_unit_sets
from sm_ei.ecological.data.surveys import SurveyData
from sm_ei.ecological.models.backend import MIN_DRAWS, NO_MODE
from sm_ei.ecological.models.contextual.association import Association
from sm_ei.ecological.models.contextual.endpoint_rates import Contrasts, EndpointRates
from sm_ei.ecological.models.contextual.latent import LatentDraws, SobolVariates
from sm_ei.ecological.models.contextual.prior import ContextualPrior
from sm_ei.ecological.models.contextual.strata import StratifiedDraws
from sm_ei.ecological.models.contextual.survey_check import check_surveys, describe_check
from sm_ei.ecological.models.contextual.survey_tables import apply_surveys, sum_by_part
from sm_ei.ecological.models.contextual.survey_update import update_draws
from sm_ei.ecological.models.contextual.unit_tables import MeanTables, UnitTableSampler
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import ContextualPosterior, TablePosterior, mix_unit_draws
from sm_ei.ecological.posterior.units import MAX_SUMMED_CELLS, UnitDraws
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.notices import warn
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator, serial_blas

_BLOCK_ELEMENTS = 2**17
# With fewer cells over all its units, a table larger than 2×2 gets a multiple of the requested draws.
_SMALL_TABLE_CELLS, _MAX_DRAW_MULTIPLE = 2000, 8
# A sensitivity analysis makes many sums, so they are drawn by strata from this many cells.
_MAX_SENSITIVITY_CELLS = 2400
# A 3×3 table gets this many strata. A smaller one has fewer margins to stratify, and needs no more.
_MAX_STRATA = 1400
# The mixture's two fits alternate in runs of this length, each a balanced part of the Sobol sequence.
_MIXTURE_RUN_LENGTH = 16


@dataclass(frozen=True)
class ContextualEstimator:
    """The contextual fit of a problem, as a model of its own or as another model's adjustment.

    A covariate that is a confounder must be conditioned on. A mediator, such as an earlier vote, must
    not be, since it absorbs the groups' differences. The margins have the same distribution either
    way, so half of the draws ignore the covariates, unless those are declared to be confounders.
    """

    problem: Problem
    prior: ContextualPrior

    @serial_blas
    def estimate(self, draws: int, seed: int, with_parameters: bool = False) -> EcologicalRecord:
        """Fit the tables. ``working`` has the latent draws, after those of the full fit if requested."""
        latent = working = None
        if draws:
            variates = self.draw_variates(draws, seed)
            latent = self._build_latent(variates, draws, seed)
            working = latent.pack(self._draw_parameters(variates) if with_parameters else None)
        modes = [estimator.association.tempered_fit.mode for estimator in self._parts]
        record = EcologicalRecord(
            seed=seed,
            totals=self.build_unit_draws(latent, seed).totals(),
            working=working,
            ess=np.nan if latent is None else len(latent),
            problems=[] if all(mode.converged for mode in modes) else [NO_MODE],
        )
        return self._check_surveys(record, latent) if self.problem.surveys else record

    @cached_property
    def association(self) -> Association:
        """Steps 1 and 2: the regression of outcomes on groups, in full and tempered."""
        return Association(self.problem, self.prior)

    @cached_property
    def contrasts(self) -> Contrasts:
        """The priors of the individual share and of the confounding."""
        return Contrasts.from_problem(self.problem, self.prior, self.association)

    @cached_property
    def endpoints(self) -> EndpointRates:
        """Step 3: each unit's neighbourhood and classical rates."""
        return EndpointRates.from_association(self.association, self.contrasts, self.prior)

    @cached_property
    def _unconditional(self) -> ContextualEstimator | None:
        """The estimator without the covariates, if they may be mediators."""
        if not self.problem.has_ambiguous_covariates:
            return None
        return ContextualEstimator(self.problem.drop_covariates(), self.prior)

    @property
    def _parts(self) -> list[ContextualEstimator]:
        return [self, self._unconditional] if self._unconditional else [self]

    def draw_variates(self, draws: int, seed: int) -> SobolVariates:
        """Draw at least ``draws`` variates, and more for few units, whose wide intervals need them."""
        margins = self.problem.margins
        # Nearly empty categories do not count, so that adding one leaves the same draws.
        cells = math.prod(
            max((side.sum(axis=0) > margins.total.sum() / 200).sum(), 2)
            for side in (margins.groups, margins.outcomes)
        )
        max_multiple = _MAX_DRAW_MULTIPLE if cells > 4 else 1
        multiple = int(np.clip(_SMALL_TABLE_CELLS // (len(margins) * cells), 1, max_multiple))
        size = max(draws, MIN_DRAWS, multiple * min(draws, 1000))
        return SobolVariates.draw(
            self.association.layout, size, create_generator(seed, Stream.CONTEXT)
        )

    def _draw_parameters(self, variates: SobolVariates) -> Array:
        """Draw working vectors about the full fit's mode, from the same variates as the tables."""
        mode = self.association.full_fit.mode
        factors, *errors = variates.compute_parameter_errors(mode)
        return mode.point + self.association.layout.join(np.log(factors), *errors)

    def _draw_latent(self, draws: int, seed: int) -> LatentDraws:
        return self._build_latent(self.draw_variates(draws, seed), draws, seed)

    def _build_latent(self, variates: SobolVariates, draws: int, seed: int) -> LatentDraws:
        """Step 4: the individual share and the shared errors, for both parts of the mixture."""
        latent = LatentDraws.from_variates(variates, self.association, self.endpoints)
        if not self._unconditional:
            return latent
        unconditional = self._unconditional._draw_latent(draws, seed)
        return latent.replace_draws(_mark_unconditional(len(latent)), unconditional)

    def unpack_latent(self, working: Array | None) -> LatentDraws | None:
        if working is None:
            return None
        return LatentDraws.unpack(working, self.association.layout, self.contrasts)

    def build_unit_draws(
        self, latent: LatentDraws | None, seed: int, fixed_share: float | None = None
    ) -> UnitDraws:
        """Steps 5 to 7: rake each unit's tables, given any surveys, for both parts of the mixture.

        Without ``latent``, each unit has its mean table. ``fixed_share`` conditions on that individual share.
        """
        if latent is None:
            means = [part._compute_mean_tables(seed, fixed_share) for part in self._parts]
            return UnitDraws(
                self.problem.margins, MeanTables(self.endpoints, np.mean(means, axis=0)), seed
            )
        return self._mix_draws(latent, seed, fixed_share, self.problem.surveys)

    def _mix_draws(
        self, latent: LatentDraws, seed: int, fixed_share: float | None, surveys: list[SurveyData]
    ) -> UnitDraws:
        if not self._unconditional:
            return self._build_draws(self._build_sampler(latent, seed, fixed_share, surveys))
        mask = _mark_unconditional(len(latent))
        latents = latent.select(~mask), latent.select(mask).drop_slopes()
        parts = [
            self._build_draws(part._build_sampler(draws, seed, fixed_share, surveys))
            for part, draws in zip(self._parts, latents, strict=True)
        ]
        draw_order = np.argsort(np.argsort(mask, kind="stable"))
        return mix_unit_draws([(part, part.sampler.size) for part in parts], draw_order)

    def _compute_mean_tables(self, seed: int, fixed_share: float | None) -> Array:
        if not self.problem.surveys:
            return self.endpoints.compute_mean_tables(
                _fix_share(self.contrasts.mean_shares, fixed_share)
            )
        latent = LatentDraws.from_variates(
            self.draw_variates(0, seed), self.association, self.endpoints
        )
        return self._build_sampler(latent, seed, fixed_share, self.problem.surveys).mean.tables

    def _build_sampler(
        self, latent: LatentDraws, seed: int, fixed_share: float | None, surveys: list[SurveyData]
    ) -> UnitTableSampler:
        # The draws' mean and not the prior's, so that a saved result needs only its draws.
        shares = _fix_share(latent.individual_shares.mean(axis=1, dtype=float), fixed_share)
        mean = MeanTables(self.endpoints, self.endpoints.compute_mean_tables(shares))
        sampler = UnitTableSampler(
            mean, latent, seed, self.association.estimation_error[1], fixed_share
        )
        return apply_surveys(sampler, self._build_draws, surveys) if surveys else sampler

    def _check_surveys(
        self, record: EcologicalRecord, latent: LatentDraws | None
    ) -> EcologicalRecord:
        """Add the comparison with the returns alone, and the individual share given the surveys."""
        surveys, seed = self.problem.surveys, record.seed
        latent = latent or self._draw_latent(0, seed)
        prior = sum_by_part(self._mix_draws(latent, seed, None, surveys=[]), surveys)
        rng = create_generator(seed, Stream.SURVEYS, 0)
        check = check_surveys(prior, surveys, rng)
        if any(check["conflict"]):
            warn(describe_check(check))
        logits = special.logit((latent.individual_shares[:1] / GREATEST_SHARE).clip(1e-6, 1 - 1e-6))
        shares = GREATEST_SHARE * special.expit(update_draws(prior, logits, surveys, rng)[1][0])
        return replace(record, survey_check=check, survey_shares=shares)

    def _build_draws(self, sampler: UnitTableSampler) -> UnitDraws:
        margins, seed, fixed_share = self.problem.margins, sampler.seed, sampler.fixed_share
        max_cells = MAX_SUMMED_CELLS if fixed_share is None else _MAX_SENSITIVITY_CELLS
        max_units = max_cells // math.prod(margins.shape)
        if len(margins) <= max_units or margins.spec.seats > 1:
            return UnitDraws(margins, sampler, seed, _BLOCK_ELEMENTS)
        return StratifiedDraws(
            margins, sampler, seed, _BLOCK_ELEMENTS, min(max_units // 2, _MAX_STRATA)
        )

    def posterior(self, record: EcologicalRecord) -> ContextualPosterior:
        """Return the posterior of a record that ``estimate`` made, now or in a saved file."""
        latent, seed = self.unpack_latent(record.working), record.seed

        def sum_at_share(share: float, units: Any, max_draws: int | None) -> AggregateDraws:
            selected = latent
            if latent is not None and max_draws:
                selected = latent.take_first(max_draws)
            draws = self.build_unit_draws(selected, seed, share)
            if units is None:
                return draws.totals()
            return draws.sum_by_set(*read_unit_sets(units, self.problem.rows))

        shares = np.full(1, np.nan) if latent is None else latent.individual_shares[0].astype(float)
        return ContextualPosterior(
            TablePosterior(
                record.totals, lambda: self.problem, lambda: self.build_unit_draws(latent, seed)
            ),
            shares if record.survey_shares is None else record.survey_shares,
            sum_at_share,
            lambda: self.association.full_fit.mode.log_mass,
        )


def _fix_share(shares: Array, fixed_share: float | None) -> Array:
    """Replace the first contrast's individual share, unless ``fixed_share`` is None."""
    return shares if fixed_share is None else np.append(fixed_share, shares[1:])


def _mark_unconditional(draw_count: int) -> Array:
    """Return a mask of the draws that ignore the covariates."""
    return np.arange(draw_count) // _MIXTURE_RUN_LENGTH % 2 == 1
