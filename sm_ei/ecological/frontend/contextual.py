"""The contextual model and its results."""

from functools import cached_property
from typing import cast

import pandas as pd

from sm_ei.base.summarised import Contents
from sm_ei.base.summary import FormattedNumber
from sm_ei.ecological.frontend.logit_results import LogitResults
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.contextual.backend import ContextualBackend, ContextualRecord
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from sm_ei.ecological.models.contextual.prior import ContextualPrior
from sm_ei.exceptions import DataError


class EcologicalInferenceContextualResults(LogitResults):
    """A fitted :class:`EcologicalInferenceContextual`. Its own estimates are the adjusted ones.

    The diagnostics test the first outcome's residuals; ``for_outcome`` chooses another.

    Attributes
    ----------
    params : Series
        The ecological association at its posterior mode: each group's logits against the last
        outcome, the log standard deviation of each outcome's unit effect, then the covariates' effects.
    tested_outcome : str
        The outcome whose residuals the diagnostics test.

    References
    ----------
    Firebaugh, G. (1978). A rule for inferring individual-level relationships from aggregate data.
    *American Sociological Review* 43(4), 557–572.

    Freedman, D. A., Klein, S. P., Sacks, J., Smyth, C. A. and Everett, C. G. (1991). Ecological
    regression and voting rights. *Evaluation Review* 15(6), 673–711.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_rxc(40, rng=0)
    >>> table = sm_ei.ei(simulation.formula, simulation.data, total="n").fit(rng=0).estimates()
    >>> table["estimate"].equals(table["adjusted"])
    True
    """

    _is_adjusted = True
    _record_class = ContextualRecord
    method = "contextual"
    _title = "Contextual ecological inference"
    _parameter_note = (
        "The parameters describe how the outcomes move with the groups over the units, of which only "
        "a share is individual. Each logit is a group's log odds of an outcome against the last one, "
        "log_sd is the log standard deviation of a unit's effect on an outcome, and each alpha is a "
        "covariate's effect on a logit."
    )

    @property
    def region_spread(self) -> pd.Series:
        """Standard deviations between the ``regions``, in the ecological association.

        ``log_odds`` is that of one outcome against another, averaged over the groups.
        ``log_odds_ratio`` is that of the difference in it between two groups.
        """
        if not self.record.region_spread:
            raise DataError("region_spread needs a fit with two or more levels in regions=.")
        return pd.Series(self.record.region_spread, name="standard deviation")

    def _build_contents(self, alpha: float) -> Contents:
        contents = super()._build_contents(alpha)
        if spread := self.record.region_spread:
            contents.facts["No. regions"] = FormattedNumber(self.record.regions, ",.0f")
            contents.notes.append(
                "The logits are the means over the regions. Between those, log odds vary by "
                f"{spread['log_odds']:.2f} and log odds ratios by {spread['log_odds_ratio']:.2f}."
            )
        return contents


class EcologicalInferenceContextual(EcologicalModel):
    """Ecological inference that allows for aggregation bias, for any table up to 15×15.

    The margins show how the outcomes move with the groups from unit to unit. Only a share of that is
    due to the people themselves, and the rest to where they live. The margins cannot tell how large
    a share, so it has a prior that was fitted to real tables whose truth is known. Most users build
    the model with :func:`sm_ei.ei`.

    Parameters
    ----------
    endog, exog : array_like
        A column for each outcome and for each group, as counts or shares of ``total``.
    total : array_like or number
        Each unit's size. Totals that are all below 2 are taken as the weights of large units.
    covariates : array_like, optional
        Covariates for every group, with no constant.
    prior : ContextualPrior, optional
        By default, ``ContextualPrior()``.
    **options
        ``kind``, ``abstain``, ``regions``, ``zeros``, ``same``, ``survey``, ``missing``, ``mismatch``
        and ``measure``, as for :func:`sm_ei.ei`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    Firebaugh, G. (1978). A rule for inferring individual-level relationships from aggregate data.
    *American Sociological Review* 43(4), 557–572.

    Freedman, D. A., Klein, S. P., Sacks, J., Smyth, C. A. and Everett, C. G. (1991). Ecological
    regression and voting rights. *Evaluation Review* 15(6), 673–711.

    Greiner, D. J. and Quinn, K. M. (2009). R×C ecological inference: bounds, correlations,
    flexibility and transparency of assumptions. *Journal of the Royal Statistical Society A* 172(1),
    67–81.

    Examples
    --------
    >>> import sm_ei
    >>> data = sm_ei.simulate_rxc(40, rng=0).data
    >>> outcomes, groups = data[["o1", "o2", "o3"]], data[["g1", "g2", "g3"]]
    >>> sm_ei.EcologicalInferenceContextual(outcomes, groups, data["n"], kind="vote").nobs
    40
    """

    _results_class = EcologicalInferenceContextualResults
    _prior_class = ContextualPrior
    _backend_class = ContextualBackend

    @cached_property
    def contextual_estimator(self) -> ContextualEstimator:
        """The estimator of this model's own posterior, which is the adjusted one."""
        return cast(ContextualBackend, self.backend).estimator
