"""A regression as a statsmodels OLS or GLM result that knows the terms of its design."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData
from statsmodels.base.model import LikelihoodModel, LikelihoodModelResults
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper
from statsmodels.regression.linear_model import OLS, OLSResults, RegressionResultsWrapper
from statsmodels.stats.contrast import MultiCompResult
from statsmodels.stats.outliers_influence import OLSInfluence

from sm_ei.base.compat import has_converged
from sm_ei.base.results import Results
from sm_ei.base.terms import TermSpecification
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


class _DesignData(PandasData):
    """The ``data`` of a statsmodels model, with the terms of the design."""

    def __init__(self, model: LikelihoodModel, design: Design) -> None:
        super().__init__(
            model.data.orig_endog, model.data.orig_exog, hasconst=bool(model.data.k_constant)
        )
        self.terms = TermSpecification(design)

    @property
    def model_spec(self) -> TermSpecification:
        """A property, since unpickling rebuilds an attribute of this name from a formula."""
        return self.terms


class _DesignResults(LikelihoodModelResults):
    """Overrides the methods that need a formula, for a model with ``_DesignData``."""

    def predict(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_design_matrix(exog)
        return super().predict(exog, *args, **kwargs)

    def get_prediction(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_design_matrix(exog)
        # OLSResults and GLMResults define it, but their common base class does not.
        return super().get_prediction(exog, *args, **kwargs)  # ty: ignore[missing-attribute]

    def _check_design_matrix(self, exog: Any) -> None:
        if isinstance(exog, pd.DataFrame) and list(exog) != self.model.exog_names:
            raise DataError(
                "results.ols and results.glm take only their design matrix, not a data table. For "
                "new rows use results.predict or results.get_prediction."
            )

    def t_test_pairwise(
        self,
        term_name: str,
        method: str = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> MultiCompResult:
        return self.model.data.terms.compare_levels(self, term_name, method, alpha, factor_labels)


def fit_scaled_ols(
    response: pd.Series, weights: Array, design: Design, **covariance: Any
) -> RegressionResultsWrapper:
    """Regress ``response`` on the rows of the design multiplied by ``weights``."""
    matrix = pd.DataFrame(weights[:, None] * design.matrix, response.index, design.names)
    model = OLS(response, matrix, hasconst=False)
    model.data = _DesignData(model, design)
    vars(model)["intercept_column"] = weights
    model._data_attr.append("intercept_column")  # for remove_data
    if design.constant is not None:  # OLS does not detect a scaled intercept
        model.k_constant = model.data.k_constant = 1
        model.data.const_idx = 0 if design.has_intercept else None
    # The pseudo-inverse in OLS.fit drops columns of small scale, so normalize the columns first.
    norms = np.linalg.norm(model.exog, axis=0)
    inverse = model.pinv_wexog = np.linalg.pinv(model.exog / norms) / norms[:, None]
    model.normalized_cov_params, model.rank = inverse @ inverse.T, len(norms)
    params = inverse @ model.endog
    return RegressionResultsWrapper(
        _ScaledResults(model, params, model.normalized_cov_params, **covariance)
    )


class _ScaledResults(_DesignResults, OLSResults):
    """R² and the F test compare the fit with that of the scaled intercept alone."""

    @cached_property
    def centered_tss(self) -> float:
        response, column = self.model.endog, self.model.intercept_column
        return float(((response - column * (column @ response) / (column @ column)) ** 2).sum())


class Influence(OLSInfluence):
    """statsmodels' influence measures, without refitting once for each unit."""

    @property
    def _deleted_residuals(self) -> Array:
        return np.asarray(self.results.resid) / (1 - self.hat_matrix_diag)

    @cached_property
    def sigma2_not_obsi(self) -> Array:
        """The residual variance with each unit left out."""
        ssr_reduction = np.asarray(self.results.resid) * self._deleted_residuals
        return (self.results.ssr - ssr_reduction) / (self.results.df_resid - 1)

    @property
    def params_not_obsi(self) -> Array:
        """The coefficients with each unit left out."""
        return (
            np.asarray(self.results.params)
            - (self.results.model.pinv_wexog * self._deleted_residuals).T
        )

    @property
    def det_cov_params_not_obsi(self) -> Array:
        """The determinant of their covariance with each unit left out."""
        determinant = np.linalg.det(self.results.normalized_cov_params)
        return determinant * self.sigma2_not_obsi**self.k_vars / (1 - self.hat_matrix_diag)


def fit_binomial_glm(
    shares: pd.Series, weights: Array, design: Design, fit: Results
) -> GLMResultsWrapper:
    """Fit the GLM that reproduces ``fit``, with the same scale and covariance."""
    # Proportions with weights: with two columns of counts, GLM's dispersion is far too small.
    matrix = pd.DataFrame(design.matrix, shares.index, design.names)
    model = GLM(shares, matrix, Binomial(), var_weights=weights, hasconst=bool(fit.k_constant))
    model.data = _DesignData(model, design)
    irls = model.fit(fit.params.to_numpy(), scale=fit.scale)._results
    if has_converged(fit) and (np.abs(irls.params - fit.params) > 1e-3 * fit.bse).any():
        raise DataError(
            "statsmodels' GLM cannot repeat this fit, because the covariates' scales differ too "
            "much. Divide the largest by a constant."
        )
    # A float scale: GLM.fit stores an array, which get_prediction would divide in place.
    results = _BinomialResults(
        model, irls.params, irls.normalized_cov_params, float(fit.scale), use_t=fit.use_t
    )
    for name in ("method", "mle_settings", "fit_history", "converged"):
        setattr(results, name, getattr(irls, name))
    if fit.cov_type != "nonrobust":  # GLM computes HC0 for each of HC1 to HC3
        results.cov_type, results.cov_params_default = fit.cov_type, fit.cov_params().to_numpy()
        results.cov_kwds = fit.cov_kwds | {"description": f"Standard Errors are {fit.cov_type}."}
        results.df_resid_inference = fit.df_resid_inference
    return GLMResultsWrapper(results)


class _BinomialResults(_DesignResults, GLMResults):
    """GLM results whose terms come from a design instead of a formula."""

    cov_params_default: Array
    df_resid_inference: float
