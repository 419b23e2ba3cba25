"""Covariates that absorb the groups' association with the outcomes.

Given a covariate that the groups' own behaviour produces, such as an earlier vote, the groups look
alike whether or not they are. The totals cannot tell that from a covariate that removes bias.
"""

from dataclasses import dataclass

import numpy as np

from sm_ei.ecological.margins import Margins
from sm_ei.notices import Notice
from sm_ei.numerics import Array

ABSORPTION = "covariates_absorb_groups"
# The groups must explain this share of the outcomes' variance, and this many times what chance would.
_MIN_EXPLAINED, _MIN_CHANCE_RATIO = 0.1, 10
# Covariates that explain this share of what the groups leave are nearly the outcomes themselves.
_PROXY_THRESHOLD = 2 / 3


@dataclass(frozen=True)
class Absorption:
    """A comparison of Goodman's regression, weighted by the totals, with and without the covariates."""

    slope_reduction: float  # as a share of the groups' slopes
    explained: float  # the share of the residual variance that the covariates explain

    @classmethod
    def from_margins(cls, margins: Margins, covariates: Array) -> Absorption | None:
        """Return None unless the covariates reduce a clear association by over half.

        Residualizing on the groups gives both regressions (Frisch-Waugh-Lovell).
        """
        weights = margins.total / margins.total.sum()
        x, t, z = (
            (values - weights @ values) * np.sqrt(weights)[:, None]
            for values in (margins.group_shares[:, :-1], margins.outcome_shares, covariates)
        )
        z /= np.linalg.norm(z, axis=0).clip(1e-300)
        t_fitted, z_fitted = (x @ _fit_slopes(x, values) for values in (t, z))
        association, chance = (t_fitted**2).sum(), x.shape[1] * (weights @ weights)
        if association <= max(_MIN_EXPLAINED, _MIN_CHANCE_RATIO * chance) * (t**2).sum():
            return None
        # A group's own share as a covariate has no residual, so its slope is not identified.
        is_distinct = np.linalg.norm(z - z_fitted, axis=0) > 1e-3
        z_residuals, t_residuals = (z - z_fitted)[:, is_distinct], t - t_fitted
        slopes = _fit_slopes(z_residuals, t_residuals)
        slope_reduction = (z_fitted[:, is_distinct] @ slopes * t_fitted).sum() / association
        explained = ((z_residuals @ slopes) ** 2).sum() / max((t_residuals**2).sum(), 1e-300)
        return cls(float(slope_reduction), float(explained)) if slope_reduction > 0.5 else None

    @property
    def has_proxy(self) -> bool:
        return self.explained > _PROXY_THRESHOLD

    @property
    def notice(self) -> Notice:
        reduction = self.slope_reduction
        amount = f"about {reduction:.0%}" if reduction < 0.95 else "all or nearly all"
        message = (
            f"The covariates take over {amount} of the groups' association with the outcomes. If "
            "one of them is itself a result of how the groups behave, as an earlier vote is, it makes "
            "them look more alike than they are. Totals cannot tell, so the calibrated estimates lie "
            "midway between the fits with and without the covariates, and their intervals span both. "
            "King's, Rosen's and the iterative model give only the first. Leave such a covariate out, "
            "or pass confounders=True if there is none."
        )
        return Notice(ABSORPTION, message, vars(self))


def _fit_slopes(predictors: Array, values: Array) -> Array:
    return np.linalg.lstsq(predictors, values, rcond=1e-8)[0]
