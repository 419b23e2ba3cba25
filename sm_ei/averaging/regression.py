"""The average of regressions: Box-Cox fits by marginal likelihood, and any others by BIC."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from sm_ei.base import compat
from sm_ei.base.average.components import (
    Components,
    Estimates,
    ModelPrior,
    Renaming,
    StatsmodelsComponents,
    build_mixture,
    collect_terms,
    compute_model_weights,
    read_estimates,
)
from sm_ei.base.model import Description, merge_terms
from sm_ei.base.results import Fit, get_inference_df
from sm_ei.notices import Notice
from sm_ei.regression.average import (
    COMMON_SCALE,
    MARGINAL_LIKELIHOOD_NOTE,
    RegressionAverage,
    RegressionAverageRecord,
)
from sm_ei.regression.boxcox.results import BoxCoxScaledOLSResults
from sm_ei.regression.selection import format_term_labels
from sm_ei.storage import Saveable

_CONSTANT_TERMS = ("Intercept", "const")


class BoxCoxAverage(RegressionAverage[BoxCoxScaledOLSResults]):
    """An average of Box-Cox fits, which may differ in their terms and in λ.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Zellner, A. and Siow, A. (1980). Posterior odds ratios for selected regression hypotheses. In
    *Bayesian Statistics*, 585–603. Valencia University Press.

    Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
    Statistical Society B* 26(2), 211–252.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> models = [sm_ei.boxcox_ols("buchanan ~ lhisp", florida, "n", power) for power in (0, 0.5)]
    >>> sm_ei.bma([model.fit() for model in models]).weights.round(2).tolist()
    [0.36, 0.64]
    """

    _method_note = MARGINAL_LIKELIHOOD_NOTE

    @classmethod
    def _create(
        cls,
        fits: Mapping[Any, BoxCoxScaledOLSResults],
        prior: ModelPrior,
        seed: int,
        notes: Sequence[Notice],
        scale: float = 1.0,
    ) -> Self:
        members = list(fits.values())
        log_marginals = np.array([fit.log_marginal_likelihood for fit in members])
        if scale != 1:
            log_marginals = np.array([fit._compute_log_marginal(scale) for fit in members])
        has_one_lmbda = {fit.model.lmbda for fit in members} == {members[0].lmbda}
        notes = notes if has_one_lmbda else [*notes, COMMON_SCALE]
        renamings = Renaming.from_designs([fit.model.problem.design] for fit in members)
        terms, estimates = [], []
        for fit, rename in zip(members, renamings, strict=True):
            terms.append(rename(format_term_labels(fit.model.problem.design.terms)))
            if has_one_lmbda:
                estimates.append(read_estimates(fit, rename(fit.description.param_names)))
            else:
                estimates.append(_convert_to_common_scale(fit, rename))
        models = compute_model_weights(list(fits), log_marginals, prior, terms)
        names, mixture = build_mixture(models.weight, estimates)
        record = RegressionAverageRecord.from_mixture(mixture, models, seed, prior_scale=scale)
        first = members[0].description
        description = replace(
            first,
            formula=first.endog_name,
            param_names=names,
            terms=collect_terms(members, renamings),
            notes=[*notes, *first.notes],
        )
        return cls(Components(description, members), record)

    def _reweight(self, prior: ModelPrior, scale: float) -> Self:
        scale *= self.record.prior_scale
        return self._create(self.results, prior, self.seed, self._failure_notices, scale)


class BICAverage(RegressionAverage):
    """An average of likelihood fits, such as statsmodels' OLS, GLM and Logit.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Schwarz, G. (1978). Estimating the dimension of a model. *Annals of Statistics* 6(2), 461–464.

    Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
    averaging: a tutorial. *Statistical Science* 14(4), 382–417.

    Examples
    --------
    >>> import sm_ei
    >>> import statsmodels.formula.api as smf
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> fits = [smf.ols(f, florida).fit() for f in ["pnade ~ coll", "pnade ~ coll + o65"]]
    >>> sm_ei.bma(fits).weights.round(2).tolist()
    [0.0, 1.0]
    """

    _method_note: ClassVar[str] = (
        "The weights come from BIC, a large-sample approximation to the marginal likelihood."
    )

    @classmethod
    def _create(
        cls, fits: Mapping[Any, Fit], prior: ModelPrior, seed: int, notes: Sequence[Notice]
    ) -> Self:
        members = list(fits.values())
        covariates = compat.list_covariate_names(members)
        parameters = compat.list_parameter_names(members, covariates)
        term_columns = list(map(compat.locate_terms, members, covariates, strict=True))
        terms = [[term for term in names if term not in _CONSTANT_TERMS] for names in term_columns]
        log_marginals = np.array([compat.compute_bic_log_marginal(fit) for fit in members])
        models = compute_model_weights(list(fits), log_marginals, prior, terms)
        estimates = list(map(read_estimates, members, parameters, strict=True))
        names, mixture = build_mixture(models.weight, estimates)
        record = RegressionAverageRecord.from_mixture(mixture, models, seed, "BIC")
        parameters_by_term = merge_terms(
            {term: [fit_names[index] for index in indices] for term, indices in columns.items()}
            for fit_names, columns in zip(parameters, term_columns, strict=True)
        )
        response, nobs = str(members[0].model.endog_names), int(members[0].nobs)
        k_constant = max(int(fit.model.k_constant) for fit in members)
        description = Description(
            response, response, names, nobs, list(notes), parameters_by_term, k_constant
        )
        is_saveable = all(isinstance(fit, Saveable) for fit in members)
        components_class = Components if is_saveable else StatsmodelsComponents
        return cls(components_class(description, members), record)

    def _reweight(self, prior: ModelPrior, scale: float) -> Self:
        if scale != 1:
            raise ValueError(
                "BIC has no prior on the coefficients to scale. Pass scales=() or only prior=."
            )
        return self._create(self.results, prior, self.seed, self._failure_notices)


def _convert_to_common_scale(fit: BoxCoxScaledOLSResults, rename: Renaming) -> Estimates:
    """Return the estimates on the scale that ``COMMON_SCALE`` describes, with λ as the last."""
    design, record = fit.model.problem.design, fit.record
    assert design.constant is not None  # bma refuses a fit with no intercept
    coefficients = record.inner_params + fit.model.transform.log_rate * design.constant
    params = np.append(coefficients, fit.lmbda)
    covariance = np.pad(record.inner_covariance, (0, len(params) - len(record.inner_covariance)))
    return rename([*design.names, "lmbda"]), params, covariance, get_inference_df(fit)
