"""The predictive distribution of a unit's outcome shares under a multinomial logit model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from sm_ei.ecological.models.logits import LogitLayout, LogitParameters
from sm_ei.ecological.problem import Predictors
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.counts import Counts
from sm_ei.numerics.monte_carlo import draw_unit_gamma, summarise

# A share's variance is averaged over this many vectors.
_VARIANCE_DRAWS = 32
# One beta fits a share if the variance of its mean over the vectors, and the standard deviation of its
# variance, are both under this fraction of its variance.
_CLOSED_FORM_TOLERANCE = 0.2


@dataclass(frozen=True)
class LogitPredictive:
    """Each share is a beta with the moments that a subclass gives, rounded to whole people.

    The fields are in sorted order. The methods return the outcomes in the formula's order.
    """

    layout: LogitLayout
    working: Array  # a working vector in each row
    people: Array  # (group, unit)
    covariates: Array  # (unit, column)

    @classmethod
    def from_predictors(
        cls, layout: LogitLayout, working: Array, units: Predictors, scale: float = 1, **fields: Any
    ) -> Self:
        """``scale`` multiplies the units' totals, and ``fields`` are those that a subclass adds."""
        total = 1 if units.rows.total is None else scale * units.rows.total[:, None]
        people = (units.shares * total).T[layout.group_order]
        return cls(layout, working, people, layout.standardise(units.covariates), **fields)

    def compute_moments(self, units: slice | Array = slice(None)) -> tuple[Array, Array]:
        """Return the mean and variance of each outcome's share, by (unit, outcome, vector)."""
        raise NotImplementedError

    def get_offsets(self, units: slice | Array) -> Array | None:
        """Return the ``offsets`` of ``LogitLayout.compute_rates``, in the dtype of ``working``."""
        return None

    def draw_random_effects(self, rng: np.random.Generator, jointly: bool = False) -> Self:
        """Return a copy with any regions' effects drawn from their posterior, not held at its mode.

        By default each vector has one draw for all regions, which is valid for one unit at a time.
        With ``jointly``, each region has one draw for all vectors.
        """
        return self

    def compute_rates(self, units: slice | Array) -> Array:
        """Return rates by (group, outcome, unit or 1, vector), in the dtype of ``working``."""
        layout, dtype = self.layout, self.working.dtype
        parameters = LogitParameters(*(part.astype(dtype) for part in layout.split(self.working)))
        covariates = np.asarray(self.covariates[units], dtype)
        rates = layout.compute_rates(parameters, covariates, self.get_offsets(units))
        return rates[:, layout.outcome_ranks]

    def compute_mean_shares(self) -> Array:
        return self.compute_moments()[0][..., 0]

    def compute_expected_table(self, people: Array) -> Array:
        sorted_people = people.T[self.layout.group_order]
        tables = [
            (self.compute_rates(units) * sorted_people[:, None, units, None]).sum(axis=2)
            for units in split_into_blocks(len(people), self.working.size)
        ]
        return np.sum(tables, axis=0)[self.layout.group_ranks]

    def draw(self, units: slice | Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the expected share and a draw of the share, by (unit and outcome, vector)."""
        mean, variance = self.draw_random_effects(rng).compute_moments(units)
        total = self.people[:, units].sum(axis=0)[:, None, None]
        concentration = _compute_beta_concentration(mean, variance).astype(np.float32)
        gammas = np.array([mean, 1 - mean], np.float32)
        gammas *= draw_unit_gamma(gammas * concentration, rng)
        shares = _round_to_people(gammas[0] / (gammas[0] + gammas[1]), total)
        return mean.reshape(-1, len(self.working)), shares.reshape(-1, len(self.working))

    def compute_closed_form_limits(
        self, units: slice, alpha: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the limits from one beta for each share, and a mask of the units where they are valid.

        They are valid where a unit's noise outweighs the parameters' error. For 35,000 units of 9×4
        they take 3 s, and simulation takes 20 s.
        """
        total = self.people[:, units].sum(axis=0)
        x = (self.people[:, units] / total).astype(np.float32)
        single_precision = replace(self, working=self.working.astype(np.float32))
        rates = single_precision.draw_random_effects(rng).compute_rates(units)
        if rates.shape[2] == 1:
            means = np.tensordot(x, rates[:, :, 0], (0, 0))
        else:
            means = np.einsum("ru,rcum->ucm", x, rates)
        means = means.reshape(-1, len(self.working))
        mean, sd, *mean_limits = summarise(means, alpha).astype(float)

        subsample = replace(self, working=self.working[:_VARIANCE_DRAWS])
        variances = subsample.compute_moments(units)[1].reshape(len(mean), -1)
        variance = variances.mean(axis=1)
        is_valid = np.maximum(sd**2, variances.std(axis=1)) < _CLOSED_FORM_TOLERANCE * variance
        is_valid &= mean < 1 - 1e-4  # nearer to 1, single precision cannot resolve 1 − mean

        size = _compute_beta_concentration(mean, variance + sd**2)
        shares = special.betaincinv(mean * size, (1 - mean) * size, [[alpha / 2], [1 - alpha / 2]])
        share_limits = _round_to_people(shares, np.repeat(total, self.layout.shape[1]))
        limits = np.vstack([np.minimum(mean_limits, 1), share_limits])
        return limits, is_valid.reshape(len(total), -1).all(axis=1)

    def compute_residuals(self, observed: Array, outcome: int, uniform: Array | float) -> Array:
        """Return one outcome's beta-binomial quantile residuals at the first vector.

        ``observed`` holds the shares by (unit, outcome).
        """
        total = self.people.sum(axis=0)
        counts = np.minimum(observed[:, outcome] * total, total)
        mean, variance = (moment[:, outcome, 0] for moment in self.compute_moments())
        dispersion = variance * total / (mean * (1 - mean))
        correlation = np.clip((dispersion - 1) / np.maximum(total - 1, 1e-9), 0, 1)
        residuals = Counts(total, mean, correlation, 0 * total).residual(counts, uniform)
        # Groups with different rates can make a count vary less than any beta-binomial does.
        return residuals / np.sqrt(np.minimum(dispersion, 1))


def _compute_beta_concentration(mean: Array, variance: Array) -> Array:
    return np.maximum(mean * (1 - mean) / variance - 1, 1e-3)


def _round_to_people(shares: Array, total: Array) -> Array:
    return np.minimum(np.rint(shares * total) / total, 1)
