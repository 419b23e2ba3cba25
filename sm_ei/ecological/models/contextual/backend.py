"""The backend of the contextual model, when that is the fitted model and not an adjustment."""

from dataclasses import dataclass, replace
from functools import cached_property

from sm_ei.ecological.models.backend import Backend, with_mode
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from sm_ei.ecological.models.contextual.predictive import ContextualPredictive, WorkingLikelihood
from sm_ei.ecological.models.logits import LogitLayout, build_param_names
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.ecological.problem import Predictors
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# Each region has a few square matrices of the parameters. With this many elements in all, a fit takes 1 GB.
_MAX_REGION_ELEMENTS = 6_000_000


@dataclass(frozen=True, kw_only=True)
class ContextualRecord(EcologicalRecord):
    regions: int = 0  # their number, or 0 with fewer than two
    region_spread: dict[str, float] | None = None


class ContextualBackend(Backend):
    density_of = "smoothed shares"

    def list_param_names(self) -> list[str]:
        dispersion_names = [f"log_sd[{name}]" for name in self.problem.margins.outcome_names]
        names = build_param_names(self.problem, dispersion_names)
        limit = _MAX_REGION_ELEMENTS // len(names) ** 2
        if self.problem.regions is not None and (count := self.problem.regions.nunique()) > limit:
            raise DataError(
                f"There are {count:,} regions, and with {len(names)} parameters the limit is {limit:,}. "
                "Use larger regions, or pool the smallest groups or outcomes.",
                code="too_many_regions",
            )
        return names

    @cached_property
    def estimator(self) -> ContextualEstimator:
        return ContextualEstimator(self.problem, self.prior)

    @property
    def parameterization(self) -> LogitLayout:
        return self.estimator.association.layout

    @cached_property
    def likelihood(self) -> WorkingLikelihood:
        return WorkingLikelihood.from_association(self.estimator.association)

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        association = self.estimator.association
        mode, components = association.full_fit.mode, association.full_fit.density.components
        record = ContextualRecord(
            **vars(self.estimator.estimate(draws, seed, with_parameters=True))
        )
        if draws:
            record = replace(record, log_marginal=mode.log_mass, log_marginal_error=0.0)
        if components:
            spread = {
                "log_odds": 2**0.5 * components.level_sd,
                "log_odds_ratio": 2 * components.association_sd,
            }
            region_count = int(association.regions.max()) + 1
            record = replace(record, regions=region_count, region_spread=spread)
        return with_mode(record, self, mode)

    def build_unit_draws(self, working: Array | None, params: Array, seed: int) -> UnitDraws:
        return self.estimator.build_unit_draws(self.estimator.unpack_latent(working), seed)

    def build_predictive(
        self, working: Array, units: Predictors, seed: int
    ) -> ContextualPredictive:
        association, offsets = self.estimator.association, self.likelihood.offsets
        predictive = ContextualPredictive.from_predictors(
            association.layout, working, units, association.trial_scale, offsets=offsets
        )
        if not association.has_regions:
            return predictive
        regions = association.locate_regions(units)
        return replace(predictive, regions=regions, maximum=association.full_fit.maximum)
