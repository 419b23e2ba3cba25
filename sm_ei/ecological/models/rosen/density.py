"""The log posterior density of Rosen's model, and its mode."""

from dataclasses import dataclass

import numpy as np

from sm_ei.ecological.models.backend import SEARCH_UNITS
from sm_ei.ecological.models.rosen.likelihood import Likelihood
from sm_ei.ecological.models.rosen.prior import GammaPrior, TablePrior
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import select_midpoints
from sm_ei.numerics.optimize import Mode, maximize


@dataclass
class LogPosterior:
    """The unnormalised log density of batches of working vectors."""

    likelihood: Likelihood
    prior: TablePrior | GammaPrior

    def __call__(self, working: Array) -> Array:
        with np.errstate(all="ignore"):  # extreme proposals overflow
            value = self.likelihood(working) + self.prior.evaluate(working)[0]
        return np.where(np.isfinite(value), value, -np.inf)

    def with_gradient(self, working: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient = self.likelihood.with_score(working)
            log_prior, prior_gradient = self.prior.evaluate(working)
        return value + log_prior, gradient + prior_gradient

    def find_mode(self) -> Mode:
        """Maximise from the initial rates, or for many units from the mode of a subsample.

        Each Newton step costs a gradient for each parameter, so most steps should use few units.
        """
        likelihood, layout = self.likelihood, self.likelihood.layout
        if (stride := len(likelihood) // SEARCH_UNITS) >= 2:
            subsample = likelihood.take(select_midpoints(stride))
            start = LogPosterior(subsample, self.prior).find_mode().point[None]
        else:
            rates, logit_theta = self.prior.choose_start(likelihood.initial_rates)
            slopes = np.zeros((len(layout.slope_groups), rates.shape[1], 1))
            dispersions = np.full((len(rates), 1), logit_theta)
            start = layout.join(np.log(rates)[..., None], dispersions, slopes)
        return maximize(self.with_gradient, self, start)[0]
