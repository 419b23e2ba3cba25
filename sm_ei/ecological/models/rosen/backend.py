"""The backend of Rosen's model, for any number of groups and outcomes."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

from scipy import special

from sm_ei.ecological.models.backend import Backend, sample_posterior, with_mode
from sm_ei.ecological.models.coreset import CoresetSampler
from sm_ei.ecological.models.logit_predictive import LogitPredictive
from sm_ei.ecological.models.logits import LogitLayout, build_param_names
from sm_ei.ecological.models.rosen.density import LogPosterior
from sm_ei.ecological.models.rosen.likelihood import Likelihood, SaddlepointLikelihood
from sm_ei.ecological.models.rosen.moments import Moments
from sm_ei.ecological.models.rosen.prior import GammaPrior, TablePrior
from sm_ei.ecological.models.rosen.sampler import create_sampler
from sm_ei.ecological.models.rosen.unit_tables import SaddlepointTableSampler, UnitTableSampler
from sm_ei.ecological.posterior.units import MAX_SUMMED_CELLS
from sm_ei.ecological.problem import Predictors
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_MAX_CORESET_SHARE = 1 / 4


class RosenBackend(Backend):
    density_of = "counts"

    def list_param_names(self) -> list[str]:
        margins = self.problem.margins
        dispersion_names = [f"logit_theta[{name}]" for name in margins.group_names]
        names = build_param_names(self.problem, dispersion_names)
        if margins.total.max() < 2:
            raise DataError(
                "This model counts people, but no total is above 1. Give each unit's size as total=."
            )
        if self.prior.gamma and self.problem.coefficients:
            raise DataError(
                "RxCPrior.eipack() takes no covariates, since eiPack's prior with covariates is a "
                "different, improper one. Remove the terms after | or use the default prior.",
                code="covariates_not_supported",
            )
        return names

    @cached_property
    def parameterization(self) -> LogitLayout:
        return LogitLayout.from_problem(self.problem)

    @cached_property
    def density(self) -> LogPosterior:
        margins, layout = self.problem.margins, self.parameterization
        covariates = layout.standardise(self.problem.predictors().covariates)[margins.order]
        people = margins.ordered.groups.T[layout.group_order]
        counts = margins.ordered.outcomes.T[layout.outcome_order]
        if self.prior.gamma:
            likelihood: Likelihood = SaddlepointLikelihood(layout, people, counts, covariates)
            return LogPosterior(likelihood, GammaPrior(layout, len(margins), *self.prior.gamma))
        likelihood = Likelihood(layout, people, counts, covariates)
        prior = TablePrior.from_margins(self.prior, margins, layout, likelihood.initial_theta)
        return LogPosterior(likelihood, prior)

    @property
    def likelihood(self) -> Likelihood:
        return self.density.likelihood

    @property
    def max_summed_units(self) -> float:
        """A saddlepoint's draw costs about five times as much."""
        return (
            MAX_SUMMED_CELLS
            / math.prod(self.problem.margins.shape)
            / (5 if self.prior.gamma else 1)
        )

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        modes = [self.density.find_mode()]
        sampler_factory = partial(CoresetSampler, create_sampler, self.density, _MAX_CORESET_SHARE)
        record = sample_posterior(self, sampler_factory, modes, draws, seed)
        return with_mode(record, self, modes[0])

    def build_unit_sampler(self, working: Array, expected: bool) -> UnitTableSampler:
        sampler = SaddlepointTableSampler if self.prior.gamma else UnitTableSampler
        return sampler(self.likelihood, self.parameterization.split(working), expected)

    def build_predictive(self, working: Array, units: Predictors, seed: int) -> RosenPredictive:
        layout, clustering = self.parameterization, self.likelihood.clustering
        return RosenPredictive.from_predictors(layout, working, units, clustering=clustering)


@dataclass(frozen=True)
class RosenPredictive(LogitPredictive):
    clustering: Array

    def compute_moments(self, units: slice | Array = slice(None)) -> tuple[Array, Array]:
        people, clustering = self.people[:, units], self.clustering[self.layout.outcome_ranks]
        theta = special.expit(self.layout.split(self.working).dispersions)
        moments = Moments(people, self.compute_rates(units), theta, clustering)
        total = people.sum(axis=0)[:, None]
        mean, variance = moments.mean / total, moments.compute_variance() / total**2
        return mean.swapaxes(0, 1), variance.swapaxes(0, 1)
