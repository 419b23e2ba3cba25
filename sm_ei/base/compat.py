"""Reading statsmodels' own results, whose conventions differ from model to model."""

import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.discrete.discrete_model import CountModel, DiscreteModel
from statsmodels.genmod import families
from statsmodels.genmod.generalized_estimating_equations import GEE
from statsmodels.regression.linear_model import GLS, WLS, RegressionModel

from sm_ei.base.model import Model, get_row_labels
from sm_ei.base.prediction import LIMITS, Prediction
from sm_ei.base.results import Fit
from sm_ei.data.labels import align
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.storage.moved_modules import RedirectingUnpickler

_COUNT_FAMILIES = (families.Binomial, families.Poisson, families.NegativeBinomial)

type _SummaryFrame = Callable[..., pd.DataFrame]  # the method of a statsmodels prediction


def load_pickle(content: bytes) -> Any:
    """Unpickle from this module, whose ``np`` statsmodels finds when it re-evaluates formulas."""
    return RedirectingUnpickler(io.BytesIO(content)).load()


def is_discrete(fit: Fit) -> bool:
    """Whether the likelihood is a probability rather than a density."""
    family = getattr(fit.model, "family", None)
    return isinstance(fit.model, DiscreteModel) or isinstance(family, _COUNT_FAMILIES)


def has_likelihood(fit: Fit) -> bool:
    try:
        is_finite = np.ndim(fit.params) == 1 and np.isfinite([fit.llf, fit.aic]).all()
    except AttributeError, NotImplementedError, TypeError:
        return False
    # The llf of estimating equations or of a penalized fit is not the maximum of a likelihood.
    is_maximum = not (isinstance(fit.model, GEE) or hasattr(fit, "nnz_params"))
    return bool(is_finite) and is_maximum and not (is_discrete(fit) and fit.scale != 1)


def has_converged(fit: Fit) -> bool:
    optimizer_output = getattr(fit, "mle_retvals", None) or {}
    return bool(getattr(fit, "converged", True) and optimizer_output.get("converged", True))


def compute_row_weights(fit: Fit) -> Array:
    """Return each row's multiplicity. Variance weights count only for a discrete response."""
    names = ["n_trials", "freq_weights"]
    if is_discrete(fit):
        names.append("var_weights")
    return np.ones(len(fit.model.endog)) * math.prod(getattr(fit.model, name, 1) for name in names)


def compute_bic_log_marginal(fit: Fit) -> float:
    """Return −BIC / 2, counting each row as often as its frequency weight."""
    # From AIC, since a GLM's bic may be based on the deviance.
    parameter_count = fit.aic / 2 + fit.llf
    observation_count = fit.nobs * np.mean(getattr(fit.model, "freq_weights", 1))
    return fit.llf - parameter_count * np.log(observation_count) / 2


def _get_link_name(fit: Fit) -> str:
    model = fit.model
    if isinstance(model, RegressionModel | CountModel):
        return "identity" if isinstance(model, RegressionModel) else "log"
    link = getattr(getattr(model, "family", model), "link", None)
    return type(link or model).__name__.lower()


def list_covariate_names(fits: Sequence[Fit]) -> list[list[str]]:
    return align_column_names(
        zip(fit.model.data.xnames, fit.model.exog.T, strict=False) for fit in fits
    )


def align_column_names(designs: Iterable[Iterable[tuple[Any, Array]]]) -> list[list[str]]:
    """Rename each design's (name, values) columns, so that a name means one column in all designs.

    Arrays have generated names (x1, x2, … or z1, z2, …), so those are matched by their values.
    """
    columns: dict[str, Array] = {}

    def resolve_name(name: str, values: Array) -> str:
        is_generated = re.fullmatch(r"[xz]\d+", name)
        candidates = [other for other in columns if is_generated or other.rstrip("'") == name]
        for other in sorted(candidates, key=lambda other: other != name):
            if np.allclose(values, columns[other], 1e-7, 1e-9 * np.abs(values).max()):
                return other
        while name in columns:
            name += "'"
        columns[name] = values
        return name

    return [[resolve_name(str(name), values) for name, values in design] for design in designs]


def list_parameter_names(fits: Sequence[Fit], covariates: list[list[str]]) -> list[list[str]]:
    """List each fit's covariates and extra parameters, with the link as a suffix if links differ."""
    links = [_get_link_name(fit) for fit in fits]
    return [
        [
            f"{name} [{link}]" if len(set(links)) > 1 else name
            for name in [*names, *map(str, fit.model.data.param_names[len(names) :])]
        ]
        for fit, names, link in zip(fits, covariates, links, strict=True)
    ]


def locate_terms(fit: Fit, covariates: list[str]) -> dict[str, list[int]]:
    """Return the column indices of each formula term, or without a formula of each covariate."""
    data = fit.model.data
    # By name, since some models drop the formula's intercept from their columns.
    index_by_name = {name: index for index, name in enumerate(data.xnames)}
    if isinstance(fit.model, Model):
        aligned_names = dict(zip(data.xnames, covariates, strict=False))
        return {
            aligned_names.get(term, term): [index_by_name[name] for name in names]
            for term, names in (fit.model.description.terms or {}).items()
        }
    specification = getattr(data, "model_spec", None)
    if not specification:
        return {name: [index] for index, name in enumerate(covariates)}
    columns = {}
    for term, term_slice in specification.term_slices.items():
        label = term.name() if hasattr(term, "name") else str(term)
        names = specification.column_names[term_slice]
        if indices := [index_by_name[name] for name in names if name in index_by_name]:
            columns["Intercept" if label == "1" else label] = indices
    return columns


def convert_prediction(fit: ResultsWrapper, exog: Any, total: Any) -> Prediction:
    """Return statsmodels' prediction as a ``Prediction``, with NaN for intervals that it lacks.

    ``total`` is the exposure of new rows, for a model that has one.
    """
    model = fit.model
    if not hasattr(fit, "get_prediction"):
        raise DataError(
            f"statsmodels gives no prediction intervals for {type(model).__name__} to average."
        )
    if exog is None:
        labels, is_complete = get_row_labels(fit), np.ones(len(model.endog), bool)
        summary_frame = _predict_fitted_rows(fit)
    else:
        table = pd.DataFrame(exog)
        labels, (summary_frame, is_complete) = table.index, _predict_new_rows(fit, table, total)

    def build_frame(alpha: float) -> pd.DataFrame:
        with np.errstate(over="ignore", divide="ignore"):  # the inverse link at an extreme limit
            frame = summary_frame(alpha=alpha)
        return (
            frame.rename(columns=lambda name: name.removeprefix("mean_"))
            .rename(columns={"mean": "predicted"})
            .set_axis(np.flatnonzero(is_complete))
            .reindex(range(len(is_complete)))
        )

    # With unequal weights a new row's variance is unknown, and GLS's intervals ignore its sigma.
    has_unequal_weights = exog is not None and isinstance(model, WLS) and np.ptp(model.weights)
    valid_limits = LIMITS[:2] if has_unequal_weights or isinstance(model, GLS) else LIMITS

    def compute_limits(alpha: float) -> Array:
        limits = build_frame(alpha).filter(valid_limits).reindex(columns=LIMITS).to_numpy()
        return np.sort(limits.reshape(-1, 2, 2)).reshape(-1, 4)  # a link may be decreasing

    return Prediction(pd.Series(build_frame(0.05)["predicted"].to_numpy(), labels), compute_limits)


def _predict_fitted_rows(fit: ResultsWrapper) -> _SummaryFrame:
    # get_prediction ignores the model's offset and exposure unless they are passed again.
    offset, log_exposure = (getattr(fit.model, name, None) for name in ("offset", "exposure"))
    options = {} if offset is None else {"offset": offset}
    if log_exposure is not None:
        options["exposure"] = np.exp(log_exposure)
    if not options:
        return fit.get_prediction().summary_frame
    return fit.get_prediction(fit.model.exog, transform=False, **options).summary_frame


def _predict_new_rows(
    fit: ResultsWrapper, table: pd.DataFrame, total: Any
) -> tuple[_SummaryFrame, Array]:
    """Predict the complete rows of ``table``, and return also a mask of those rows."""
    model = fit.model
    offset, log_exposure = (getattr(model, name, None) for name in ("offset", "exposure"))
    if offset is not None or (log_exposure is None) != (total is None):
        raise DataError(
            "For new rows, pass total= if and only if the fits have an exposure. Fits with an "
            "offset cannot predict new rows here."
        )
    if total is not None:
        total = align(table[total] if isinstance(total, str) else total, table.index, "total=")
    table = table.reset_index(drop=True)
    if not hasattr(model, "formula") and set(model.exog_names) <= set(table):
        table = table[model.exog_names]
    # get_prediction may drop incomplete rows without reporting which.
    is_complete = pd.Series(fit.predict(table)).reindex(table.index).notna().to_numpy()
    options = {} if total is None else {"exposure": total.to_numpy(float)[is_complete]}
    if isinstance(model, WLS):
        options["weights"] = np.max(model.weights)
    return fit.get_prediction(table[is_complete], **options).summary_frame, is_complete
