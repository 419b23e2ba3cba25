"""The results of an overdispersed binomial regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import special
lazy from statsmodels.genmod.generalized_linear_model import GLMResultsWrapper

from sm_ei.base.results import get_inference_df
from sm_ei.base.statsmodels_adapters import fit_binomial_glm
from sm_ei.base.summary import Facts, FormattedNumber
from sm_ei.diagnostics.residuals import ResidualJacobian, Residuals
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.regression.binomial.estimation import BinomialFit, to_rate
from sm_ei.regression.binomial.predictive import BinomialPredictive, delete_units
from sm_ei.regression.effects import RateCurve
from sm_ei.regression.outliers.deletion import Deletion
from sm_ei.regression.results import RegressionRecord, RegressionResults
lazy from sm_ei.regression.binomial.model import OverdispersedBinomial

type _Model = OverdispersedBinomial  # evaluated lazily, since the model's module imports this one

SEPARATION_MESSAGE = (
    "The fit has NOT converged: some units' rates run to 0 or 1, as when the response is 0 in a "
    "whole category. Pool such categories or drop the term."
)


@dataclass(frozen=True, kw_only=True)
class BinomialRecord(RegressionRecord):
    kind: str
    dispersion: float
    held: float | None
    grows_with_size: bool
    pearson: float
    deviance: float


class OverdispersedBinomialResults(RegressionResults[_Model, BinomialRecord]):
    """A fitted :class:`OverdispersedBinomial`.

    Attributes
    ----------
    params : Series
        The coefficients on the logit scale.
    dispersion : float
        φ, or Williams' ψ; 1 for ``dispersion="none"``.
    llf, aic, bic : float
        NaN unless ``dispersion="none"``: a quasi-likelihood fit has no likelihood.
    deviance, pearson_chi2 : float
        Against the plain binomial.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman and
    Hall.

    Williams, D. A. (1982). Extra-binomial variation in logistic linear models. *Applied Statistics*
    31(2), 144–148.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
    >>> results.params.round(2).to_dict()
    {'Intercept': -7.01, 'lhisp': -0.48}
    """

    _record_class = BinomialRecord
    _title = "Binomial regression"
    _always_counts = True

    def _set_up(self, model: _Model, record: BinomialRecord) -> None:
        super()._set_up(model, record)
        self.dispersion = record.dispersion
        self.deviance, self.pearson_chi2 = record.deviance, record.pearson
        self.scale = 1.0 if record.kind == "williams" else self.dispersion

    @cached_property
    def _fit(self) -> BinomialFit:
        model, kind, params = self.model, self.record.kind, self.params.to_numpy()
        return BinomialFit(model.endog, model.total, model.exog, kind, params, self.dispersion)

    def get_influence(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported: statsmodels' measures assume normal residuals, which small counts lack."""
        raise NotImplementedError(
            "Use outlier_test() or envelope(kind='dffits'), which allow for small counts, or "
            "glm.get_influence() for statsmodels' own measures."
        )

    @cached_property
    def glm(self) -> GLMResultsWrapper:
        """The statsmodels GLM result with these estimates. Its ``llf`` is not a likelihood of the counts."""
        model = self.model
        shares = pd.Series(model.endog / model.total, model.rows.labels, name=model.problem.name)
        weights = model.total / self._fit.inflation * self.scale
        return fit_binomial_glm(shares, weights, model.problem.design, self)

    @cached_property
    def resid(self) -> pd.Series:
        """Quantile residuals, from the middle of each count's step in its distribution function."""
        return pd.Series(
            self._compute_quantile_residuals(0.5), self.model.rows.labels, name="resid"
        )

    def _compute_quantile_residuals(self, uniform: Array | float) -> Array:
        model = self.model
        predictive = BinomialPredictive.from_fit(self._fit, model.exog, model.total)
        predictive = replace(predictive, logit_variance=np.zeros(self.nobs))
        return predictive.counts.residual(model.endog, uniform)

    def _compute_limits(self, matrix: Array, total: Array | None, alpha: float) -> Array:
        assert total is not None
        predictive = BinomialPredictive.from_fit(self._fit, matrix, total, self.record.covariance)
        return replace(predictive, logit_df=get_inference_df(self)).compute_limits(alpha)

    @property
    def _rate_curve(self) -> RateCurve:
        def compute_rates(params: Array, matrix: Array) -> tuple[Array, Array]:
            rates = to_rate(matrix @ params)
            return rates, rates * (1 - rates)

        record = self.record
        return RateCurve(record.params, record.covariance, get_inference_df(self), compute_rates)

    @property
    def _default_use_t(self) -> bool:
        return self.model._estimates_variance(self.record.held, self.cov_type)

    def _refit(self, **options: Any) -> Self:
        return super()._refit(scale=self.record.held, **options)

    def _delete_units(self, keep: Array) -> Deletion:
        return delete_units(self._fit, keep, self.record.held, self.use_t)

    @cached_property
    def _residuals(self) -> Residuals:
        model, fit, jacobian = self.model, self._fit, None
        is_psi_estimated = fit.kind == "williams" and self.record.held is None
        if is_psi_estimated and fit.dispersion > 0 and np.ptp(model.total) > 0:
            log_scale = ((1 - 1 / fit.inflation) / 2)[:, None]
            zeros = np.zeros_like(log_scale)
            jacobian = ResidualJacobian(zeros, log_scale, zeros)
        # Randomised within each count's step, so that small counts give normal residuals too.
        uniform = create_generator(self.seed, Stream.RESIDUALS).random(self.nobs).clip(1e-12)
        residuals = self._compute_quantile_residuals(uniform)
        # The simulated residuals are orthogonal to the design. Fitting does not make the randomised
        # part orthogonal, and without this projection small counts fail the tests too often.
        return Residuals(
            residuals - fit.basis @ (residuals @ fit.basis),
            fit.total * fit.rate,
            model.exog,
            fit.basis,
            model.rows.labels,
            model.rows.align_values,
            model.total,
            self.seed,
            jacobian=jacobian,
        )

    def _build_summary_entries(self) -> tuple[Facts, list[str]]:
        kind, ratio = self.record.kind, self.pearson_chi2 / self.df_resid
        symbol = "psi" if kind == "williams" else "phi"
        facts: Facts = {
            "Dispersion": kind if self.record.held is None else f"{kind} (held)",
            symbol: FormattedNumber(self.dispersion, ".5g"),
            "Pearson / df": FormattedNumber(ratio, ".4g"),
            "Deviance / df": FormattedNumber(self.deviance / self.df_resid, ".4g"),
        }
        understated = "these errors and intervals"
        if self.cov_type != "nonrobust":
            facts["Covariance"], understated = self.cov_type, "the prediction intervals"
        notes = [] if self.converged else [SEPARATION_MESSAGE]
        notes.append("The coefficients are on the logit scale.")
        if kind != "none":
            notes.append("This is a quasi-likelihood fit. It has no likelihood, AIC or BIC.")
        elif special.chdtrc(self.df_resid, self.pearson_chi2) < 0.01:
            notes.append(
                f"The counts vary {ratio:.1f} times as much as the binomial allows, so {understated} "
                "are too small. Choose a dispersion."
            )
        if self.record.grows_with_size:
            notes.append(
                f"Large units vary more than one phi allows, so {understated} are too small. "
                'Use dispersion="williams".'
            )
        return facts, notes
