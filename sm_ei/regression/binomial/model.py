"""Logistic regression with overdispersion, as in section 6 of Smith (2002)."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from sm_ei.arguments import FIT_KEYWORDS, check_flags, check_keywords
from sm_ei.data.rows import NO_TOTAL
from sm_ei.exceptions import ConvergenceWarning, DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed
from sm_ei.numerics.progress import with_progress
from sm_ei.regression import selection
from sm_ei.regression.binomial.estimation import DISPERSION_KINDS, fit_binomial, to_rate
from sm_ei.regression.binomial.results import (
    SEPARATION_MESSAGE,
    BinomialRecord,
    OverdispersedBinomialResults,
)
from sm_ei.regression.covariance import compute_sandwich, read_covariance_options
from sm_ei.regression.model import RegressionModel
from sm_ei.regression.problem import Problem, read_arrays, read_problem, require_variation


class OverdispersedBinomial(RegressionModel):
    """Logistic regression of counts whose variance may exceed the binomial's.

    Most users build it with :func:`sm_ei.overdispersed_binomial`. ``loglike``, ``score`` and
    ``hessian`` are those of the plain binomial, whatever the dispersion.

    Parameters
    ----------
    endog : array_like
        The counts, or shares of ``total``.
    exog : array_like
        The covariates, with a constant column for an intercept.
    total : array_like or number
        Each unit's size.
    dispersion : {"williams", "pearson", "deviance", "none"}
        How the variance exceeds the binomial's; see :func:`sm_ei.overdispersed_binomial`.
    **options
        ``missing``, ``mismatch`` and ``measure``, as for :func:`sm_ei.ei`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Williams, D. A. (1982). Extra-binomial variation in logistic linear models. *Applied Statistics*
    31(2), 144–148.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> exog = florida[["lhisp"]].assign(const=1)
    >>> sm_ei.OverdispersedBinomial(florida["buchanan"], exog, florida["n"]).exog_names
    ['lhisp', 'const']
    """

    total: Array

    def __init__(
        self, endog: Any, exog: Any, total: Any = None, dispersion: str = "williams", **options: Any
    ) -> None:
        problem = read_arrays(endog, exog, total, **{"mismatch": "raise", **options})
        self._set_up(problem, dispersion=dispersion)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        total: Any = None,
        dispersion: str = "williams",
        **options: Any,
    ) -> Self:
        """Build the model from a formula and a table.

        Parameters
        ----------
        formula : str
            ``response ~ terms``, where the response holds counts or shares of ``total``.
        data : DataFrame
            One row for each unit; pandas, polars or Arrow.
        total : str, array_like or number
            Each unit's size.
        dispersion : {"williams", "pearson", "deviance", "none"}
            How the variance exceeds the binomial's; see :func:`sm_ei.overdispersed_binomial`.
        **options
            ``subset``, ``missing``, ``eval_env``, ``mismatch`` and ``measure``, as for
            :func:`sm_ei.ei`.

        Returns
        -------
        OverdispersedBinomial
            The model, ready to ``fit`` or ``select``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> sm_ei.OverdispersedBinomial.from_formula("buchanan ~ lhisp", florida, "n").exog_names
        ['Intercept', 'lhisp']
        """
        problem = read_problem(formula, data, total, **{"mismatch": "raise", **options})
        return cls._create(problem, dispersion=dispersion)

    def _set_up(self, problem: Problem, **settings: Any) -> None:
        self.dispersion = settings["dispersion"]
        if self.dispersion not in DISPERSION_KINDS:
            raise ValueError(
                f"dispersion must be one of {list(DISPERSION_KINDS)}, not {self.dispersion!r}."
            )
        if problem.rows.total is None:
            raise DataError(NO_TOTAL)
        require_variation(problem.response, problem.name, problem.rows)
        self._attach_problem(problem, [], **settings)

    def loglikeobs(self, params: Any) -> Array:
        """Each unit's binomial log probability.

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
        McCullagh, P. and Nelder, J. A. (1989). *Generalized Linear Models*, 2nd edition. Chapman
        and Hall.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n")
        >>> model.loglikeobs([-7, -0.5]).shape
        (66,)
        """
        logits, failures = self.exog @ self._validate_params(params), self.total - self.endog
        log_choose = -np.log1p(self.total) - special.betaln(self.endog + 1, failures + 1)
        log_p, log_q = special.log_expit(logits), special.log_expit(-logits)
        return log_choose + self.endog * log_p + failures * log_q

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
        >>> model = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n")
        >>> model.score([-7, -0.5]).shape
        (2,)
        """
        return (self.endog - self.predict(params)) @ self.exog

    def hessian(self, params: Any) -> Array:
        """The Hessian of ``loglike``.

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
        >>> model = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n")
        >>> model.hessian([-7, -0.5]).shape
        (2, 2)
        """
        expected = self.predict(params)
        return -(self.exog.T * (expected * (1 - expected / self.total))) @ self.exog

    def _predict(self, params: Array, matrix: Array, total: Array | None) -> Array:
        assert total is not None
        return total * to_rate(matrix @ params)

    @with_progress
    @check_flags
    def fit(
        self,
        scale: float | None = None,
        rng: Any = None,
        *,
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        **options: Any,
    ) -> OverdispersedBinomialResults:
        """Fit by quasi-likelihood, or by likelihood if there is no dispersion.

        Parameters
        ----------
        scale : float, optional
            Hold the dispersion (φ, or Williams' ψ) at this value rather than estimate it.
        rng : int or numpy Generator, optional
            The seed of the diagnostics' simulations. The fit itself has no randomness.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            The coefficients' covariance. HC1 to HC3 make their small-sample corrections, which
            statsmodels' GLM leaves out. With few units, all robust ones but HC3 are too small.
        cov_kwds : dict, optional
            ``groups`` for ``"cluster"``, ``maxlags`` for ``"HAC"``, and ``use_correction``.
        use_t : bool, optional
            Use Student's t and F, not the normal and χ². By default they are used whenever the
            variance is estimated: unless the covariance is nonrobust and the dispersion is
            ``"none"`` or held by ``scale``. Smith's table 10 has ``use_t=False``.
        **options
            statsmodels' other keywords. ``disp`` is ignored, and the rest raise an error with a
            remedy.

        Returns
        -------
        OverdispersedBinomialResults
            The fit.

        Warns
        -----
        ConvergenceWarning
            If some units' rates run to 0 or 1.

        References
        ----------
        Wedderburn, R. W. M. (1974). Quasi-likelihood functions, generalized linear models, and the
        Gauss-Newton method. *Biometrika* 61(3), 439–447.

        Williams, D. A. (1982). Extra-binomial variation in logistic linear models. *Applied
        Statistics* 31(2), 144–148.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n")
        >>> round(model.fit().dispersion, 4)
        0.0014
        """
        check_keywords(options, FIT_KEYWORDS)
        kind = self.dispersion
        max_scale = {"none": -1.0, "williams": 1.0}.get(kind, np.inf)
        if not (scale is None or (isinstance(scale, Real) and 0 < float(scale) < max_scale)):
            raise ValueError(
                f"scale={scale!r} is out of range for dispersion={kind!r}. "
                "To reuse another fit's value, pass its .dispersion. For statsmodels' 'X2' or 'dev', build "
                "the model with dispersion='pearson' or 'deviance'."
            )
        cov_type, cov_kwds = read_covariance_options(cov_type, cov_kwds, self.rows)
        fit = fit_binomial(self.endog, self.total, self.exog, kind, scale)
        covariance = fit.covariance
        if cov_type != "nonrobust":
            covariance = compute_sandwich(fit.influence, fit.basis, cov_type, cov_kwds)
        if not fit.converged:
            warn(Notice("not_converged", SEPARATION_MESSAGE), ConvergenceWarning)
        record = BinomialRecord(
            params=fit.params,
            covariance=covariance,
            cov_type=cov_type,
            cov_kwds=cov_kwds,
            use_t=self._estimates_variance(scale, cov_type) if use_t is None else bool(use_t),
            llf=self.loglike(fit.params) if kind == "none" else np.nan,
            kind=kind,
            dispersion=float(fit.dispersion),
            held=None if scale is None else float(scale),
            converged=bool(fit.converged),
            grows_with_size=kind in ("pearson", "deviance") and fit.grows_with_size,
            pearson=float(fit.pearson.sum()),
            deviance=float(fit.deviance.sum()),
            seed=as_seed(rng),
        )
        return OverdispersedBinomialResults(self, record)

    def _estimates_variance(self, scale: float | None, cov_type: str = "nonrobust") -> bool:
        """Whether the covariance depends on the residuals, which is the default of ``use_t``."""
        return cov_type != "nonrobust" or (self.dispersion != "none" and scale is None)

    @with_progress
    def select(
        self,
        method: str = "backward",
        alpha: float = 0.05,
        keep: str | Sequence[str] | None = None,
        **fit_options: Any,
    ) -> OverdispersedBinomialResults:
        """The fit of the terms left by backward elimination, with ``selected`` and ``selection``.

        The tests hold the dispersion at its estimate for all the terms, so they are F tests on that
        fit's residual degrees of freedom, or χ² tests as ``use_t`` says. The chosen terms then get
        their own dispersion. ``cov_type`` applies to that last fit, not to the search.

        Parameters
        ----------
        method : {"backward"}
            The only search that this model has.
        alpha : float
            Terms whose test has a larger p-value are dropped, one at a time.
        keep : str or list of str, optional
            Terms that must stay.
        **fit_options
            For ``fit``.

        Returns
        -------
        OverdispersedBinomialResults
            The fit of the chosen terms. Its errors do not allow for the search.

        References
        ----------
        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.overdispersed_binomial("buchanan ~ lpop + lhisp + o65", florida, total="n")
        >>> model.select().selected
        ['lpop', 'lhisp']
        """
        if method != "backward":
            raise ValueError(f"This model selects by method='backward' only, not {method!r}.")
        free = selection.find_free_terms(self.problem.design, keep)
        scale = fit_options.get("scale")
        full = fit_binomial(self.endog, self.total, self.exog, self.dispersion, scale)
        if (use_t := fit_options.get("use_t")) is None:
            use_t = self._estimates_variance(scale)

        def refit(columns: list[int]) -> tuple[Array, Array, float]:
            matrix = self.exog[:, columns]
            fit = fit_binomial(self.endog, self.total, matrix, self.dispersion, full.dispersion)
            return fit.params, fit.covariance, full.df if use_t else np.inf

        terms, steps = selection.eliminate_backward(self.problem.design, free, refit, alpha)
        return self._fit_selection(terms, steps, "backward elimination", fit_options)
