"""King's model and its results."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import MODEL_KEYWORDS, drop_ignorable_keywords
from sm_ei.diagnostics.residuals import ResidualJacobian, Residuals
from sm_ei.ecological.data.reading import read_arrays
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.king import residuals
from sm_ei.ecological.models.king.backend import KingBackend
from sm_ei.ecological.models.king.parameters import build_central_distribution
from sm_ei.ecological.models.king.posterior import KingPrior
from sm_ei.ecological.results import EcologicalResults
from sm_ei.numerics import Array
from sm_ei.numerics.normal import SquareNormal


class EcologicalInferenceResults(EcologicalResults):
    """A fitted :class:`EcologicalInference`.

    Attributes
    ----------
    params : Series
        The posterior mode: King's φ1 to φ5, then the group's α, then the rest's.
    model : EcologicalInference
        The model that was fitted.
    nobs : int
        The number of units used.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
    >>> results.converged, list(results.params.index)
    (True, ['phi1', 'phi2', 'phi3', 'phi4', 'phi5'])
    """

    method = "king"
    _title = "King's ecological inference"
    _parameter_note = (
        "phi1 and phi2 set the two groups' untruncated means, phi3 and phi4 are their log standard "
        "deviations, phi5 is the atanh of their correlation, and each alpha is a covariate's "
        "effect on an untruncated mean."
    )

    @cached_property
    def resid(self) -> pd.Series:
        """Quantile residuals at the mode: standard normal if the model is right."""
        model, density = self.model, self.model.backend.density
        values = residuals.compute_quantile_residuals(self._mode, density.lines, density.total)
        values = model.problem.margins.to_table_order(values)
        return pd.Series(values, model.rows.labels, name="resid")

    @cached_property
    def _residuals(self) -> Residuals:
        model, units = self.model, self._predictive_at_mode
        predictors = units.x, units.covariates, units.group
        mean = units.compute_mean_shares()
        shapes = residuals.differentiate_residuals(self._mode, *predictors)
        return Residuals(
            self.resid.to_numpy(),
            mean,
            np.column_stack([np.ones(len(mean)), *predictors[:2]]),
            np.empty((len(mean), 0)),
            model.rows.labels,
            model.rows.align_values,
            model.total,
            self.seed,
            jacobian=ResidualJacobian(shapes[0], shapes[1], shapes[2], prior_precision=2.0),
        )

    def _get_rate_mixture(self) -> list[tuple[float, SquareNormal]]:
        return [(1.0, build_central_distribution(np.atleast_2d(self._mode)))]


class EcologicalInference(EcologicalModel):
    """King's (1997) model for a 2×2 table, with covariates as in Imai and King.

    Each unit's rates in the group and in the rest follow a bivariate normal truncated to the unit
    square, whose means are linear in the covariates. Most users build it with :func:`sm_ei.ei`.

    Parameters
    ----------
    endog, exog : array_like
        The outcome T and the group X in each unit, as counts or shares of ``total``.
    total : array_like or number
        Each unit's size.
    covariates : array_like, optional
        Covariates for both groups, with no constant.
    group_covariates, rest_covariates : array_like, optional
        Covariates for each group in turn, in place of ``covariates``.
    prior : KingPrior, optional
        By default, ``KingPrior()``.
    **options
        ``kind``, ``abstain``, ``missing``, ``mismatch`` and ``measure``, as for :func:`sm_ei.ei`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> model = sm_ei.EcologicalInference(overseas["gore"], overseas["invalid"], overseas["ballots"])
    >>> model.exog_names
    ['phi1', 'phi2', 'phi3', 'phi4', 'phi5']
    """

    _results_class = EcologicalInferenceResults
    _prior_class = KingPrior
    _backend_class = KingBackend

    def __init__(
        self,
        endog: Any,
        exog: Any,
        total: Any = None,
        *,
        covariates: Any = None,
        group_covariates: Any = None,
        rest_covariates: Any = None,
        prior: KingPrior | None = None,
        **options: Any,
    ) -> None:
        separate = {"zb": group_covariates, "zw": rest_covariates}
        if covariates is not None and any(value is not None for value in separate.values()):
            raise ValueError("Pass covariates, or group_covariates and rest_covariates, not both.")
        options = drop_ignorable_keywords(options, MODEL_KEYWORDS)
        covariate_sets = separate if covariates is None else {"z": covariates}
        self._set_up(read_arrays(endog, exog, total, covariate_sets, **options), prior)

    def _get_endog_and_exog(self) -> tuple[Array, Array]:
        return self.problem.margins.outcome_shares[:, 0], self.problem.margins.group_shares[:, :1]
