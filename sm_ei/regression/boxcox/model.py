"""Smith's (2002) size-scaled Box-Cox regression."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from sm_ei.arguments import FIT_KEYWORDS, check_flags, check_keywords
from sm_ei.base.model import Description
from sm_ei.exceptions import ConvergenceWarning, DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed, serial_blas
from sm_ei.numerics.optimize import estimate_hessian
from sm_ei.numerics.progress import with_progress
from sm_ei.regression import selection
from sm_ei.regression.boxcox import search
from sm_ei.regression.boxcox.average import SubsetAverage, average_subsets
from sm_ei.regression.boxcox.covariance import (
    compute_classical_covariance,
    compute_robust_covariance,
)
from sm_ei.regression.boxcox.profile import Profile, check_lmbda
from sm_ei.regression.boxcox.results import NO_MAXIMUM_MESSAGE, BoxCoxRecord, BoxCoxScaledOLSResults
from sm_ei.regression.boxcox.transform import (
    LeastSquares,
    ResponseScale,
    Transform,
    apply_boxcox,
    differentiate_boxcox,
)
from sm_ei.regression.covariance import read_covariance_options
from sm_ei.regression.model import Predictor, RegressionModel
from sm_ei.regression.problem import Problem, read_arrays, read_problem
from sm_ei.storage import State

_METHODS = {"cp": "Mallows' Cp", "aic": "AIC", "bic": "BIC", "backward": "backward elimination"}


class BoxCoxScaledOLS(RegressionModel):
    """Regression of N^λ boxcox(y/N, λ) on N^λ x, with errors of constant variance.

    For λ > 0 that is the regression of y^λ on N^λ x, and at λ = 0 that of log(y/N) on x. Most
    users build it with :func:`sm_ei.boxcox_ols`.

    Parameters
    ----------
    endog : array_like
        The response y, none negative.
    exog : array_like
        The covariates x, with a constant column for an intercept.
    total : array_like or number, optional
        Each unit's size N. Without it this is plain Box-Cox regression.
    lmbda : float, optional
        The power. By default it is estimated.
    **options
        ``missing`` and ``measure``, as for :func:`sm_ei.boxcox_ols`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
    Statistical Society B* 26(2), 211–252.

    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> exog = florida[["lhisp"]].assign(const=1)
    >>> sm_ei.BoxCoxScaledOLS(florida["buchanan"], exog, florida["n"]).exog_names
    ['lhisp', 'const', 'lmbda']
    """

    def __init__(
        self, endog: Any, exog: Any, total: Any = None, lmbda: float | None = None, **options: Any
    ) -> None:
        self._set_up(read_arrays(endog, exog, total, **options), lmbda=lmbda)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, total: Any = None, lmbda: float | None = None, **options: Any
    ) -> Self:
        """Build the model from a formula and a table.

        Parameters
        ----------
        formula : str
            ``response ~ terms``, as for ``smf.ols``.
        data : DataFrame
            One row for each unit; pandas, polars or Arrow.
        total : str, array_like or number, optional
            Each unit's size N. Without it this is plain Box-Cox regression.
        lmbda : float, optional
            The power. By default it is estimated.
        **options
            As for :func:`sm_ei.boxcox_ols`.

        Returns
        -------
        BoxCoxScaledOLS
            The model, ready to ``fit`` or ``select``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> sm_ei.BoxCoxScaledOLS.from_formula("buchanan ~ lhisp", florida, "n").exog_names
        ['Intercept', 'lhisp', 'lmbda']
        """
        return cls._create(read_problem(formula, data, total, **options), lmbda=lmbda)

    def _set_up(self, problem: Problem, **settings: Any) -> None:
        lmbda = settings["lmbda"]
        if lmbda is not None:
            check_lmbda(lmbda, problem)
        self.lmbda = None if lmbda is None else float(lmbda)
        self._attach_problem(problem, ["lmbda"] if lmbda is None else [], lmbda=self.lmbda)

    @cached_property
    def transform(self) -> Transform:
        """The response and the design on the inner scale, at any λ."""
        has_constant = self.problem.design.constant is not None
        return Transform.from_arrays(self.endog, self.total, self.exog, has_constant)

    @property
    def response_scale(self) -> ResponseScale:
        """The part of ``transform`` that ``remove_data`` retains."""
        return self.transform

    def _create_predictor(self) -> BoxCoxPredictor:
        return BoxCoxPredictor(self.description, self.problem, self.transform)

    @cached_property
    def profile(self) -> Profile:
        """The profile log-likelihood of λ."""
        if np.ptp(self.transform.log_rates) < 1e-12:
            raise DataError(
                f"{self.problem.name!r} has the same rate in every row, so lmbda cannot be estimated."
            )
        return Profile(self.transform)

    @property
    def _constant(self) -> Array:
        constant = self.problem.design.constant
        return np.zeros(self.exog.shape[1]) if constant is None else constant

    def _fit_least_squares(self) -> LeastSquares:
        lmbda = self.profile.mle if self.lmbda is None else self.lmbda
        return LeastSquares(self.transform, lmbda)

    def _to_public_params(self, inner: Array, lmbda: float) -> tuple[Array, Array]:
        """Return the public parameters for ``inner`` coefficients, and the Jacobian in (inner, λ)."""
        log_rate, constant = np.array(self.transform.log_rate), self._constant
        factor = np.exp(lmbda * log_rate)
        params = factor * inner + apply_boxcox(log_rate, lmbda) * constant
        jacobian = factor * np.eye(len(self.description.param_names))
        if self.lmbda is None:
            params = np.append(params, lmbda)
            slopes = factor * log_rate * inner + differentiate_boxcox(log_rate, lmbda) * constant
            jacobian[:, -1] = np.append(slopes, 1)
        return params, jacobian

    def _to_inner_params(self, params: Any) -> tuple[Array, float]:
        """Return the inner coefficients and λ for public ``params``."""
        params, size = self._validate_params(params), self.exog.shape[1]
        lmbda = float(params[-1]) if self.lmbda is None else self.lmbda
        check_lmbda(lmbda, self.problem)
        shift, jacobian = self._to_public_params(np.zeros(size), lmbda)
        return (params - shift)[:size] / jacobian[0, 0], lmbda

    def _compute_residuals(self, inner: Array, lmbda: float) -> tuple[Array, Array]:
        """Return the residuals on the inner scale, and the weights N^λ."""
        weights = np.exp(lmbda * self.transform.log_sizes)
        transformed = apply_boxcox(self.transform.log_rates, lmbda)
        return weights * (transformed - self.exog @ inner), weights

    def loglikeobs(self, params: Any) -> Array:
        """Each unit's log density of y itself, with the variance profiled out at ``params``.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        ndarray
            A value for each unit used, in the table's order.

        References
        ----------
        Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
        Statistical Society B* 26(2), 211–252.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> model.loglikeobs(model.fit().params).shape
        (66,)
        """
        inner, lmbda = self._to_inner_params(params)
        squares = self._compute_residuals(inner, lmbda)[0] ** 2
        normal = -(np.log(2 * np.pi * squares.mean()) + squares / squares.mean()) / 2
        return normal + self.transform.log_jacobian(lmbda)

    def score(self, params: Any) -> Array:
        """The gradient of ``loglike``.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        ndarray
            A derivative for each parameter.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> bool(abs(model.score(model.fit().params)).max() < 1e-3)
        True
        """
        (inner, lmbda), data = self._to_inner_params(params), self.transform
        residuals, weights = self._compute_residuals(inner, lmbda)
        weighted_residuals = residuals / np.mean(residuals**2)
        gradient = (weighted_residuals * weights) @ self.exog
        if self.lmbda is None:
            slopes = data.differentiate_residuals(residuals, weights, lmbda)
            score = data.differentiate_log_jacobian(lmbda).sum() - weighted_residuals @ slopes
            gradient = np.append(gradient, score)
        return np.linalg.solve(self._to_public_params(inner, lmbda)[1].T, gradient)

    def hessian(self, params: Any) -> Array:
        """The Hessian of ``loglike``, by central differences of ``score``.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        ndarray
            A row and a column for each parameter.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> model.hessian(model.fit().params).shape
        (4, 4)
        """
        inner, lmbda = self._to_inner_params(params)
        residuals, weights = self._compute_residuals(inner, lmbda)
        factor = self._to_public_params(inner, lmbda)[1][0, 0]
        scales = np.sqrt(residuals @ residuals / (weights**2 @ self.exog**2)) * factor
        if self.lmbda is None:
            scales = np.append(scales, 0.01)
        return estimate_hessian(self.score, self._validate_params(params), 1e-5 * scales)

    def _predict(self, params: Array, matrix: Array, total: Array | None) -> Array:
        (inner, lmbda), data = self._to_inner_params(params), self.transform
        return data.to_response(matrix @ inner, data.compute_log_sizes(total, len(matrix)), lmbda)

    @with_progress
    @serial_blas
    @check_flags
    def fit(
        self,
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        rng: Any = None,
        **options: Any,
    ) -> BoxCoxScaledOLSResults:
        """Fit by least squares, at the given λ or at the one of greatest likelihood.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            The parameters' covariance, as in statsmodels.
        cov_kwds : dict, optional
            ``groups`` for ``"cluster"``, ``maxlags`` for ``"HAC"``, and ``use_correction``.
        use_t : bool, optional
            Use Student's t and F, as by default. statsmodels' default for a robust covariance is
            False, whose intervals are too narrow with few units or clusters.
        rng : int or numpy Generator, optional
            The seed of the diagnostics' simulations. The fit itself has no randomness.
        **options
            statsmodels' other keywords. ``disp`` is ignored, and the rest raise an error with a
            remedy.

        Returns
        -------
        BoxCoxScaledOLSResults
            The fit.

        Warns
        -----
        ConvergenceWarning
            If λ is estimated and its likelihood has no maximum.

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
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> round(model.fit().lmbda, 2)
        0.15
        """
        check_keywords(options, FIT_KEYWORDS)
        cov_type, cov_kwds = read_covariance_options(cov_type, cov_kwds, self.rows)
        fit, is_estimated = self._fit_least_squares(), self.lmbda is None
        variance = self.profile.variance if is_estimated else None
        if cov_type == "nonrobust":
            inner_covariance = compute_classical_covariance(fit, self.df_resid, variance)
        else:
            inner_covariance = compute_robust_covariance(fit, variance, cov_type, cov_kwds)
        params, jacobian = self._to_public_params(fit.params, fit.lmbda)
        converged = not is_estimated or self.profile.is_interior
        if not converged:
            warn(Notice("not_converged", NO_MAXIMUM_MESSAGE), ConvergenceWarning)
        data = self.transform
        record = BoxCoxRecord(
            params=params,
            covariance=jacobian @ inner_covariance @ jacobian.T,
            llf=fit.loglike,
            inner_params=fit.params,
            inner_covariance=inner_covariance,
            inner_scale=fit.rss / self.df_resid,
            unit=float(np.exp(fit.lmbda * (data.log_size + data.log_rate))),
            lmbda=fit.lmbda,
            lmbda_interval=list(self.profile.conf_int(0.05)) if is_estimated else None,
            converged=converged,
            constant=self._constant,
            zeros=int(data.zeros.sum()),
            cov_type=cov_type,
            cov_kwds=cov_kwds,
            use_t=use_t is None or bool(use_t),
            seed=as_seed(rng),
        )
        return BoxCoxScaledOLSResults(self, record)

    @with_progress
    def select(
        self,
        method: str = "cp",
        alpha: float = 0.05,
        keep: str | Sequence[str] | None = None,
        **fit_options: Any,
    ) -> BoxCoxScaledOLSResults:
        """The fit of the chosen terms, with ``selected`` and the search in ``selection``.

        A categorical term goes in or out whole, and an interaction only with its parts. If λ is
        estimated, the search holds it at its estimate for all the terms, and the chosen terms then
        get their own. ``cov_type`` applies to that last fit, not to the search.

        Parameters
        ----------
        method : {"cp", "aic", "bic", "backward"}
            The first three search every subset of up to 30 terms exactly.
        alpha : float
            Backward elimination drops terms whose F test has a larger p-value.
        keep : str or list of str, optional
            Terms that must stay.
        **fit_options
            For ``fit``.

        Returns
        -------
        BoxCoxScaledOLSResults
            The fit of the chosen terms. Its errors do not allow for the search.

        References
        ----------
        Mallows, C. L. (1973). Some comments on Cp. *Technometrics* 15(4), 661–675.

        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp + o65", florida, total="n", lmbda=0.5)
        >>> model.select("bic").selected
        ['lpop', 'lhisp']
        """
        if method not in _METHODS:
            raise ValueError(f"method must be one of {list(_METHODS)}, not {method!r}.")
        design = self.problem.design
        free, fit = selection.find_free_terms(design, keep), self._fit_least_squares()
        if method == "backward":
            terms, table = search.search_backward(fit, design, free, alpha)
        else:
            terms, table = search.search_subsets(fit, design, free, method, self.lmbda is None)
        return self._fit_selection(terms, table, _METHODS[method], fit_options)

    @with_progress
    def average_subsets(
        self, prior: float = 0.5, keep: str | Sequence[str] | None = None, rng: Any = None
    ) -> SubsetAverage:
        """The :func:`sm_ei.bma` of every subset of up to 16 terms, and of λ if that is estimated.

        Parameters
        ----------
        prior : float
            Each term's prior probability of being in the model.
        keep : str or list of str, optional
            Terms that are in every model.
        rng : int or numpy Generator, optional
            The seed of the average's ``draws``. Nothing else in it is random.

        Returns
        -------
        SubsetAverage
            The average, with a weight for each subset.

        References
        ----------
        Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
        regression models. *Journal of the American Statistical Association* 92(437), 179–191.

        Zellner, A. and Siow, A. (1980). Posterior odds ratios for selected regression hypotheses.
        In *Bayesian Statistics*, 585–603. Valencia University Press.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> model.average_subsets().inclusion_probabilities.round(2).to_dict()
        {'lpop': 1.0, 'lhisp': 1.0}
        """
        return average_subsets(self, prior, keep, as_seed(rng))


class BoxCoxPredictor(Predictor):
    """What ``remove_data`` retains of the model, with the constants of the inner scale."""

    def __init__(self, description: Description, problem: Problem, scale: ResponseScale) -> None:
        super().__init__(description, problem)
        self.response_scale = ResponseScale(
            scale.log_size, scale.log_rate, scale.bounded, scale.is_countable
        )

    def _get_state(self) -> State:
        return super()._get_state() | {"scale": vars(self.response_scale)}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.response_scale = ResponseScale(**state["scale"])
