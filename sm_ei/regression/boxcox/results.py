"""The results of a size-scaled Box-Cox regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression.linear_model import RegressionResultsWrapper
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_alpha
from sm_ei.base.hypothesis import HypothesisTest
from sm_ei.base.results import get_inference_df
from sm_ei.base.statsmodels_adapters import Influence, fit_scaled_ols
from sm_ei.base.summary import Facts, FormattedNumber
from sm_ei.diagnostics.residuals import ResidualJacobian, Residuals
from sm_ei.numerics import Array
from sm_ei.regression.boxcox import evidence, plots
from sm_ei.regression.boxcox.influence import delete_units
from sm_ei.regression.boxcox.predictive import BoxCoxPredictive
from sm_ei.regression.boxcox.profile import MAX_LMBDA, check_lmbda
from sm_ei.regression.boxcox.transform import (
    MAX_LOG_RATE,
    LeastSquares,
    apply_boxcox,
    differentiate_boxcox,
    invert_boxcox,
)
from sm_ei.regression.effects import RateCurve
from sm_ei.regression.outliers.deletion import Deletion
from sm_ei.regression.results import RegressionRecord, RegressionResults
lazy from sm_ei.regression.boxcox.model import BoxCoxScaledOLS

type _Model = BoxCoxScaledOLS  # evaluated lazily, since the model's module imports this one

NO_MAXIMUM_MESSAGE = (
    f"The fit has NOT converged: the likelihood of lmbda has no maximum within ±{MAX_LMBDA:g} (or above "
    "0, if there are zeros). Give lmbda a value, such as 0.5 for counts."
)


@dataclass(frozen=True, kw_only=True)
class BoxCoxRecord(RegressionRecord):
    """``inner_*`` are on ``Transform``'s scale. ``unit`` converts its residuals to the public one."""

    inner_params: Array
    inner_covariance: Array
    inner_scale: float
    unit: float
    lmbda: float
    lmbda_interval: list[float] | None  # if λ was estimated
    constant: Array  # the combination of the columns that is 1, or zeros
    zeros: int


class BoxCoxScaledOLSResults(RegressionResults[_Model, BoxCoxRecord]):
    """A fitted :class:`BoxCoxScaledOLS`.

    Attributes
    ----------
    params : Series
        The coefficients on the scale of boxcox(y/N, λ), then ``lmbda`` if it was estimated.
    lmbda : float
        The power, as given or estimated.
    scale : float
        The residual variance of N^λ boxcox(y/N, λ). That of y^λ is λ² times as large.

    References
    ----------
    Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
    Statistical Society B* 26(2), 211–252.

    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
    >>> results.params.round(2).to_dict()
    {'Intercept': -3.07, 'lpop': -0.1, 'lhisp': -0.12, 'lmbda': 0.15}
    """

    _record_class = BoxCoxRecord
    _title = "Box-Cox regression"

    def _set_up(self, model: _Model, record: BoxCoxRecord) -> None:
        super()._set_up(model, record)
        self.lmbda, self._is_lmbda_estimated = record.lmbda, record.lmbda_interval is not None
        self.scale = record.inner_scale * record.unit**2

    def lmbda_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile likelihood interval of λ, whether or not this fit estimated it.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        tuple of float
            The lower and upper limits. An open end is infinite, or 0 below if the response has
            zeros.

        References
        ----------
        Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
        Statistical Society B* 26(2), 211–252.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> [round(limit, 2) for limit in results.lmbda_conf_int()]
        [0.01, 0.3]
        """
        check_alpha(alpha)
        if self.record.lmbda_interval is not None and alpha == 0.05:
            lower, upper = self.record.lmbda_interval
            return lower, upper
        return self.model.profile.conf_int(alpha)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        """The log marginal likelihood of y itself, under the prior of :func:`sm_ei.bma`.

        Only differences between fits have meaning.
        """
        return self._compute_log_marginal(1.0)

    def _compute_log_marginal(self, scale: float) -> float:
        model = self.model
        if model.problem.design.constant is None:
            return np.nan
        grid = [(self.lmbda, 0.0)]
        if model.lmbda is None:
            grid = evidence.build_lmbda_grid(model.profile)
        size, terms = np.array([model.exog.shape[1]]), []
        for lmbda, log_prior in grid:
            fit = LeastSquares(model.transform, lmbda)
            terms.append(evidence.log_marginal(fit, np.array([fit.rss]), size, scale) + log_prior)
        return float(special.logsumexp(terms))

    def test_lmbda(self, value: float) -> HypothesisTest:
        """The likelihood-ratio test that λ is ``value``.

        Parameters
        ----------
        value : float
            The power under the null hypothesis.

        Returns
        -------
        HypothesisTest
            The ``statistic``, its ``pvalue``, and the ``method`` that computed the p-value.

        References
        ----------
        Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
        Statistical Society B* 26(2), 211–252.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> round(results.test_lmbda(0).pvalue, 2)
        0.04
        """
        check_lmbda(value, self.model.problem)
        profile = self.model.profile
        ratio = max(2 * (profile.loglike(profile.mle) - profile.loglike(float(value))), 0)
        pvalue = float(special.chdtrc(1, ratio))
        null, method = f"lmbda is {value:g}", "large-sample chi-squared"
        return HypothesisTest("Likelihood-ratio test", ratio, pvalue, 1, null, method)

    def plot_profile(self, alpha: float = 0.05, ax: Axes | None = None) -> Figure:
        """The profile log-likelihood of λ and its interval: Smith's figure 6 as a likelihood.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
        Statistical Society B* 26(2), 211–252.

        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.plot_profile().axes[0].get_ylabel()
        'Profile log-likelihood'
        """
        check_alpha(alpha)
        return plots.plot_profile(self.model.profile, self.model.lmbda, alpha, ax)

    @cached_property
    def _fit(self) -> LeastSquares:
        return LeastSquares(self.model.transform, self.lmbda)

    @cached_property
    def resid(self) -> pd.Series:
        """The residuals of N^λ boxcox(y/N, λ)."""
        return pd.Series(
            self._fit.residuals * self.record.unit, self.model.rows.labels, name="resid"
        )

    @cached_property
    def ols(self) -> RegressionResultsWrapper:
        """A statsmodels OLS result on the transformed data, for ``anova_lm`` and the like.

        It treats λ as known. Its ``llf`` is that of the transformed response, not of y.
        """
        model, data = self.model, self.model.transform
        weights = np.exp(self.lmbda * (data.log_sizes + data.log_size))
        response = weights * apply_boxcox(data.log_rates + data.log_rate, self.lmbda)
        return fit_scaled_ols(
            pd.Series(response, model.rows.labels, name=model.problem.name),
            weights,
            model.problem.design,
            cov_type=self.cov_type,
            cov_kwds=dict(self.record.cov_kwds),
            use_t=self.use_t,
        )

    def get_influence(self) -> Influence:
        """statsmodels' ``OLSInfluence`` for ``ols``: studentized residuals, DFFITS and the rest.

        Returns
        -------
        OLSInfluence
            It treats λ as known.

        References
        ----------
        Belsley, D. A., Kuh, E. and Welsch, R. E. (1980). *Regression Diagnostics*. Wiley.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
        >>> results.get_influence().summary_frame()["dffits"].idxmax()
        'Palm Beach'
        """
        return Influence(self.ols)

    def conf_int(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Each parameter's interval. An estimated λ's is its profile interval, unless errors are robust.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        **options
            statsmodels' ``cols`` raises an error. Select rows of the returned table instead.

        Returns
        -------
        DataFrame
            By parameter: the lower limit in column 0 and the upper in column 1.

        References
        ----------
        Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
        Statistical Society B* 26(2), 211–252.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.conf_int().loc["lmbda"].round(2).tolist()
        [0.01, 0.3]
        """
        table = super().conf_int(alpha, **options)
        if self._is_lmbda_estimated and self.cov_type == "nonrobust":
            table.iloc[-1] = self.lmbda_conf_int(alpha)
        return table

    @cached_property
    def tvalues(self) -> pd.Series:
        """The statistics behind ``pvalues``. With λ estimated they are not ``params / bse``.

        An error in λ rescales all the coefficients together, which dominates ``bse``. Rescaling does
        not affect whether a coefficient is 0, so a covariate's statistic omits that variance.
        """
        return pd.Series(np.ravel(self.t_test(np.eye(len(self.params))).tvalue), self.params.index)

    @property
    def term_pvalues(self) -> pd.Series:
        """The covariates' ``pvalues``: those of neither the intercept nor λ."""
        return self.pvalues.iloc[np.flatnonzero(self.record.constant == 0)]

    def _find_invariant_constraints(self, matrix: Array, values: Array) -> tuple[Array, Any]:
        if not self._is_lmbda_estimated:
            return super()._find_invariant_constraints(matrix, values)
        # Inner coefficients differ from the public ones by a factor and a shift along the constant.
        record, slopes = self.record, matrix[:, :-1]
        unshifted = np.abs(slopes @ record.constant) <= 1e-9 * np.abs(slopes) @ abs(record.constant)
        scale_free = unshifted & (values[:, 0] == 0) & (matrix[:, -1] == 0)
        inner = self._to_array_results(
            np.append(record.inner_params, self.lmbda), record.inner_covariance
        )
        return scale_free | ~slopes.any(axis=1), inner

    @property
    def _rate_curve(self) -> RateCurve:
        record, data = self.record, self.model.response_scale

        def compute_rates(params: Array, matrix: Array) -> tuple[Array, Array]:
            lmbda = params[-1] if self._is_lmbda_estimated else self.lmbda
            logs = data.to_log_rates(matrix @ params[: matrix.shape[1]], lmbda)
            # The rate is constant where it is clipped to 0 or to the total.
            is_clipped = (logs == -np.inf) | (data.bounded & (logs == MAX_LOG_RATE))
            with np.errstate(over="ignore", invalid="ignore"):
                slopes = np.exp((1 - lmbda) * logs + lmbda * data.log_rate)
                return np.exp(logs), np.where(is_clipped, 0, slopes)

        params = np.append(record.inner_params, [self.lmbda] if self._is_lmbda_estimated else [])
        return RateCurve(params, record.inner_covariance, get_inference_df(self), compute_rates)

    def _compute_limits(self, matrix: Array, total: Array | None, alpha: float) -> Array:
        data, record = self.model.response_scale, self.record
        estimates = self.lmbda, record.inner_params, record.inner_covariance, record.inner_scale
        log_sizes, df = data.compute_log_sizes(total, len(matrix)), get_inference_df(self)
        predictive = BoxCoxPredictive.from_params(data, *estimates, df, matrix, log_sizes)
        return predictive.compute_limits(alpha)

    def _delete_units(self, keep: Array) -> Deletion:
        return delete_units(self.model.transform, keep, self.lmbda, self._is_lmbda_estimated)

    @cached_property
    def _residuals(self) -> Residuals:
        fit, model, lmbda = self._fit, self.model, self.lmbda
        mean = model.exog @ fit.params
        # Smith's fitted values are those of y^λ, and at λ = 0 those of log(y/N).
        fitted = fit.weights * mean
        if abs(lmbda) > 1e-4:
            fitted += apply_boxcox(fit.data.log_sizes, lmbda)
        return Residuals(
            fit.residuals,
            fitted,
            fit.weights[:, None] * model.exog,
            fit.basis,
            model.rows.labels,
            model.rows.align_values,
            model.total,
            self.seed,
            fitted_unit=1.0,
            jacobian=self._compute_residual_jacobian(mean) if self._is_lmbda_estimated else None,
        )

    def _compute_residual_jacobian(self, mean: Array) -> ResidualJacobian:
        """Return each standardised residual's derivative in λ, by three-point Gauss-Hermite."""
        fit, sd = self._fit, np.sqrt(self.record.inner_scale)
        errors = np.sqrt(3) * np.array([[-1.0], [0.0], [1.0]])
        log_rates = np.clip(invert_boxcox(mean + errors * sd / fit.weights, self.lmbda), -40, 40)
        slopes = fit.weights * differentiate_boxcox(log_rates, self.lmbda) / sd
        low, middle, high = fit.data.log_sizes * errors + slopes
        shift, log_scale = (low + 4 * middle + high) / 6, (high - low) / (2 * np.sqrt(3))
        shift -= fit.basis @ (shift @ fit.basis)
        parts = shift, log_scale - log_scale.mean(), (low - 2 * middle + high) / 6
        return ResidualJacobian(parts[0][:, None], parts[1][:, None], parts[2][:, None])

    def _build_summary_entries(self) -> tuple[Facts, list[str]]:
        facts: Facts = {
            "Lambda": f"{self.lmbda:.4g} ({'estimated' if self._is_lmbda_estimated else 'fixed'})",
            "Residual variance": FormattedNumber(self.scale, ".4g"),
            "Covariance": self.cov_type,
        }
        notes = [] if self.converged else [NO_MAXIMUM_MESSAGE]
        notes += [
            "The coefficients are on the scale of boxcox(y/N, lambda), and predictions are medians "
            "of y. The log-likelihood is that of y itself, so it compares across powers."
        ]
        if self._is_lmbda_estimated:
            notes.append(
                "The standard errors allow for lambda having been estimated. They are large because an "
                "error in lambda rescales all the coefficients. A covariate's test is invariant to that "
                "scale, so its statistic is not coef / std err, and it can reject 0 although the "
                "interval contains 0."
            )
        if self.record.zeros:
            notes.append(
                f"The response is 0 in {self.record.zeros:,} units. Where zeros and small counts "
                "are common the errors cannot be normal, and overdispersed_binomial suits better."
            )
        return facts, notes
