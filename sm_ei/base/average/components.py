"""The parts of an average: its fits, their weights, and the mixture of their coefficients."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self, cast

import numpy as np
import pandas as pd

from sm_ei.base import compat
from sm_ei.base.model import (
    ANOVA_ADVICE,
    Description,
    Model,
    ModelNames,
    ModelWithoutData,
    merge_terms,
)
from sm_ei.base.results import Fit, Record, Results, get_inference_df
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError, SavedResultError, UnavailableError
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import allocate_counts, normalise
from sm_ei.storage import Saveable, State, restore, serialize
from sm_ei.storage.records import as_state, from_state
from sm_ei.storage.user_objects import UserObject

type ModelPrior = Sequence[float] | Array | Mapping[Any, float] | pd.Series | float | None
"""The prior weights of the models, or for an average of subsets each term's probability."""

type Estimates = tuple[Sequence[str], Any, Array, float]
"""The parameter names, values, covariance and degrees of freedom of one fit."""


class Components[FitT: Fit | Model = Fit](Saveable, ModelNames):
    """The ``model`` of an average: its fits, or for an average of subsets the full model."""

    def __init__(self, description: Description, fits: Sequence[FitT]) -> None:
        ModelNames.__init__(self, description)
        self.fits = fits

    @property
    def endog(self) -> NoReturn:
        message = f"An average has no endog or exog; each of its fits has. {ANOVA_ADVICE}"
        raise UnavailableError(message, code="not_least_squares")

    exog = endog

    @property
    def predictors(self) -> Sequence[Any]:
        """What computes each component's predictions; ``AveragePredictor`` has stand-ins here."""
        return self.fits

    def _build_predictor(self) -> AveragePredictor | None:
        predictors = []
        for fit in self.fits:
            model = fit if isinstance(fit, Model) else fit.model  # a model in an average of subsets
            if (predictor := model._build_predictor()) is None:
                return None
            is_fit = isinstance(fit, Results)
            predictors.append(fit._copy_with_predictor(predictor) if is_fit else predictor)
        return AveragePredictor(self.description.remove_labels(), predictors)

    def _get_state(self) -> State:
        fits = [serialize(cast(Saveable, fit)) for fit in self.fits]
        return {"description": as_state(self.description), "fits": fits}

    def _restore(self, state: State) -> None:
        description = from_state(Description, state["description"])
        fits = list(map(restore, state["fits"]))
        terms = description.terms or collect_terms(fits)  # formats 1 to 4 did not store them
        Components.__init__(self, replace(description, terms=terms), fits)


class AveragePredictor(Saveable, ModelWithoutData):
    """Replaces the ``Components`` of an average of regressions after ``remove_data``."""

    def __init__(self, description: Description, predictors: Sequence[Saveable]) -> None:
        ModelWithoutData.__init__(self, description)
        self.predictors = predictors

    def _build_predictor(self) -> AveragePredictor:
        return self

    def _get_state(self) -> State:
        predictors = list(map(serialize, self.predictors))
        return {"description": as_state(self.description), "predictors": predictors}

    def _restore(self, state: State) -> None:
        predictors = list(map(restore, state["predictors"]))
        AveragePredictor.__init__(self, from_state(Description, state["description"]), predictors)


class StatsmodelsComponents(Components):
    """statsmodels results. Their pickles run code and depend on its version, so they load lazily."""

    _pickled: UserObject | None = None  # the fits as a file stored them

    @cached_property
    def fits(self) -> Sequence[Fit]:  # type: ignore[override]
        assert self._pickled  # the constructor sets this attribute directly
        try:
            return self._pickled.open(
                "the statsmodels fits inside this average", compat.load_pickle
            )
        except SavedResultError as error:
            raise SavedResultError(
                f"{error} The weights and coefficients do not need them.", code=error.code
            ) from error.__cause__

    def _build_predictor(self) -> None:
        """Return None: a statsmodels fit needs its table, with labels, to rebuild its formula."""

    def _get_state(self) -> State:
        fits = self._pickled or UserObject.from_value(self.fits)
        return {"description": as_state(self.description), "fits": as_state(fits)}

    def _restore(self, state: State) -> None:
        ModelNames.__init__(self, from_state(Description, state["description"]))
        self._pickled = UserObject.from_state(state["fits"])


@dataclass(frozen=True)
class ModelWeights:
    """Each model's posterior weight and its inputs, and each term's inclusion probability."""

    names: list[Any]
    weight: Array
    weight_error: Array
    prior: Array
    log_marginal_likelihood: Array
    inclusion: dict[str, float]


@dataclass(frozen=True)
class Coefficients:
    """A mixture of t distributions, by (component, parameter). An absent parameter is 0."""

    weights: Array
    params: Array
    covariances: Array
    df: Array

    @property
    def errors(self) -> Array:
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))

    def draw(self, draw_count: int, rng: np.random.Generator) -> Array:
        """Draw parameters, by (draw, parameter), allotting the draws in proportion to the weights."""
        counts = allocate_counts(self.weights, draw_count)
        components = rng.permutation(np.repeat(np.arange(len(self.df)), counts))
        distinct, inverse = np.unique(components, return_inverse=True)
        # Factorize the correlations, whose eigenvalues do not depend on the parameters' units.
        errors = self.errors[distinct]
        scale = np.where(errors > 0, errors, 1)
        correlations = self.covariances[distinct] / scale[:, :, None] / scale[:, None, :]
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        roots = errors[:, :, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None, :]
        normals = rng.standard_normal((draw_count, self.params.shape[1]))
        noise = np.einsum("dij,dj->di", roots[inverse], normals)
        df = self.df[components]
        return self.params[components] + noise * np.sqrt(df / rng.chisquare(df))[:, None]


@dataclass(frozen=True, kw_only=True)
class AverageRecord(Record):
    """``between`` is the part of each coefficient's variance that lies between the models."""

    method: str
    models: ModelWeights
    mixture: Coefficients
    between: Array

    @classmethod
    def from_mixture(
        cls,
        mixture: Coefficients,
        models: ModelWeights,
        seed: int,
        method: str = "marginal likelihood",
        **fields: Any,
    ) -> Self:
        """Take the coefficients' moments from ``mixture``. ``fields`` are those of a subclass."""
        mean = mixture.weights @ mixture.params
        between = ((mixture.params - mean).T * mixture.weights) @ (mixture.params - mean)
        covariance = np.tensordot(mixture.weights, mixture.covariances, 1) + between
        fields |= {"params": mean, "covariance": covariance, "between": np.diag(between).copy()}
        return cls(seed=seed, method=method, models=models, mixture=mixture, **fields)


@dataclass(frozen=True)
class Renaming:
    """New names for a fit's columns, so that one name means one column in all the fits."""

    columns: dict[str, str]

    @classmethod
    def from_designs(cls, designs_by_fit: Iterable[Sequence[Design]]) -> list[Renaming]:
        """Build one renaming for each fit, from that fit's designs."""
        columns_by_fit = [
            {name: values for design in designs for name, values in design.columns.items()}
            for designs in designs_by_fit
        ]
        new_names = compat.align_column_names(columns.items() for columns in columns_by_fit)
        return [
            cls({old: new for old, new in zip(columns, names, strict=True) if old != new})
            for columns, names in zip(columns_by_fit, new_names, strict=True)
        ]

    def __call__(self, labels: Iterable[str]) -> list[str]:
        """Rename terms or parameters that are a column's name or end in it, as alpha[group, z] does."""
        return list(map(self._rename_label, labels))

    def _rename_label(self, label: str) -> str:
        for old, new in self.columns.items():
            if label.endswith(f", {old}]"):
                return f"{label.removesuffix(f'{old}]')}{new}]"
        return self.columns.get(label, label)


def collect_terms(
    fits: Sequence[Results], renamings: Sequence[Renaming] | None = None
) -> dict[str, list[str]] | None:
    """Map each term of the fits to its parameters in any of them. None if a fit has no terms."""
    terms_by_fit = []
    for fit, rename in zip(fits, renamings or [Renaming({})] * len(fits), strict=True):
        if (terms := fit.description.terms) is None:
            return None
        terms_by_fit.append(dict(zip(rename(terms), map(rename, terms.values()), strict=True)))
    return merge_terms(terms_by_fit)


def read_estimates(fit: Fit, names: Sequence[str]) -> Estimates:
    return names, np.asarray(fit.params), np.asarray(fit.cov_params()), get_inference_df(fit)


def build_mixture(weights: Array, estimates: Sequence[Estimates]) -> tuple[list[str], Coefficients]:
    """Return the union of the fits' parameter names, and the mixture of their estimates."""
    names = list(dict.fromkeys(name for fit_names, *_ in estimates for name in fit_names))
    params = np.zeros((len(estimates), len(names)))
    covariances = np.zeros((len(estimates), len(names), len(names)))
    for component, (fit_names, values, covariance, _) in enumerate(estimates):
        indices = [names.index(name) for name in fit_names]
        params[component, indices] = values
        covariances[component][np.ix_(indices, indices)] = covariance
    df = np.array([min(fit_df, 1e9) for *_, fit_df in estimates])
    return names, Coefficients(weights, params, covariances, df)


def compute_model_weights(
    names: Sequence[Any],
    log_marginals: Array,
    prior: ModelPrior,
    terms: Sequence[Iterable[str]],
    errors: Array | float = 0.0,
) -> ModelWeights:
    """Compute posterior weights from log marginal likelihoods with Monte Carlo ``errors``."""
    prior_weights = _read_prior(prior, names)
    with np.errstate(divide="ignore"):
        weights = normalise(log_marginals + np.log(prior_weights))
    inclusion: dict[str, float] = {}
    for weight, model_terms in zip(weights.tolist(), terms, strict=True):
        for term in model_terms:
            inclusion[term] = min(inclusion.get(term, 0) + weight, 1.0)
    # The delta method, for independent errors in the log marginal likelihoods.
    variances = (weights * errors) ** 2
    remaining_variance = np.maximum(variances.sum() - variances, 0)
    weight_errors = weights * np.sqrt(((1 - weights) * errors) ** 2 + remaining_variance)
    prior_weights = prior_weights / prior_weights.sum()
    return ModelWeights(
        list(names), weights, weight_errors, prior_weights, log_marginals, inclusion
    )


def _read_prior(prior: Any, names: Sequence[Any]) -> Array:
    """Validate ``prior``, and return it as unnormalized weights in the order of ``names``."""
    if prior is None:
        return np.ones(len(names))
    if isinstance(prior, Mapping | pd.Series):
        if set(prior.keys()) != set(names):
            raise DataError(f"prior must have an entry for each of {list(names)} and no others.")
        prior = [prior[name] for name in names]
    weights = np.asarray(prior, float)
    is_valid = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
    if weights.shape != (len(names),) or not is_valid:
        raise DataError(f"prior must be {len(names)} weights, none negative and not all 0.")
    return weights
