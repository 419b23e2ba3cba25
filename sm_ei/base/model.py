"""The base class of every model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel, LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper

from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError, UnavailableError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.storage import Saveable

WITHOUT_DATA = "This needs the units' data, which remove_data() deleted. Fit again."
ANOVA_ADVICE = (
    "statsmodels' tools for least squares, such as anova_lm, do not apply to this result. Test "
    "its terms with wald_test_terms(), or give the tool a Box-Cox fit's results.ols."
)


@dataclass(frozen=True)
class Description:
    """The model metadata that a summary shows, which ``remove_data`` keeps.

    ``terms`` gives each term's parameters. It is None if a file of format 4 or earlier lacks it.
    """

    formula: str
    endog_name: str
    param_names: list[str]
    nobs: int
    notes: list[Notice]
    terms: dict[str, list[str]] | None = None
    k_constant: int = 1

    def remove_labels(self) -> Description:
        """Return a copy whose notes contain no row labels."""
        return replace(self, notes=[notice.remove_labels() for notice in self.notes])


def get_row_labels(fit: LikelihoodModelResults | ResultsWrapper) -> pd.Index:
    """Return the row labels of a statsmodels fit, or positions if it was given arrays."""
    labels = fit.model.data.row_labels
    return pd.RangeIndex(len(fit.model.endog)) if labels is None else labels


def group_names_by_term(design: Design) -> dict[str, list[str]]:
    """Return the column names of each term of ``design``."""
    return {
        formulas.unquote(term): design.names[slice(*span)] for term, span in design.terms.items()
    }


def merge_terms(mappings: Iterable[Mapping[str, list[str]]]) -> dict[str, list[str]]:
    """Map each term to the union of its parameter names in ``mappings``."""
    merged: dict[str, list[str]] = {}
    for mapping in mappings:
        for term, names in mapping.items():
            merged[term] = list(dict.fromkeys([*merged.get(term, []), *names]))
    return merged


class _UnavailableSpecification:
    """A ``model_spec`` that makes least-squares tools, such as ``anova_lm``, raise with advice."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UnavailableError(ANOVA_ADVICE, code="not_least_squares")


class Model(Saveable, LikelihoodModel):
    """A statsmodels ``LikelihoodModel`` whose data came through ``frames.read_rows``."""

    @classmethod
    def _create(cls, *arguments: Any, **options: Any) -> Self:
        """Create a model from the arguments of ``_set_up``, without reading the data again."""
        model = cls.__new__(cls)
        model._set_up(*arguments, **options)
        return model

    def _attach(self, rows: Rows, endog: Array, exog: Array, description: Description) -> None:
        LikelihoodModel.__init__(self, endog, exog, hasconst=False)
        self.rows, self.description = rows, description
        self.formula, self.nobs, self.total = description.formula, len(rows), rows.total
        self.data.ynames = description.endog_name
        self.data.xnames = self.data.param_names = description.param_names
        self.data.model_spec = _UnavailableSpecification()
        self.k_constant = description.k_constant
        self.df_model = len(description.param_names) - self.k_constant
        self.df_resid = self.nobs - len(description.param_names)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.nobs:,} units, ready to fit: {self.formula}>"

    def _build_predictor(self) -> Saveable | None:
        """Return the object that predicts new rows after ``remove_data``, or None."""
        return None

    @cached_property
    def audit(self) -> pd.DataFrame:
        """The rows that were dropped or rescaled, by label, with ``action``, ``reason`` and its ``code``."""
        return self.rows.audit()

    def loglikeobs(self, params: Any) -> Array:
        """Each unit's log-likelihood."""
        raise NotImplementedError

    def loglike(self, params: Any) -> float:
        """The log-likelihood.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        float
            The sum of ``loglikeobs``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> round(model.loglike(model.fit().params), 1)
        -341.4
        """
        return float(self.loglikeobs(params).sum())

    def information(self, params: Any) -> Array:
        """The observed information: minus ``hessian``.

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
        >>> model.information(model.fit().params).shape
        (4, 4)
        """
        return -self.hessian(params)

    def _validate_params(self, params: Any) -> Array:
        vector, names = np.asarray(params, float), self.description.param_names
        if vector.shape != (len(names),):
            raise ValueError(f"params must hold {len(names)} numbers, for {names}.")
        return vector


class ModelNames:
    """The attributes of a model that statsmodels' tests and summary tables read."""

    total = None

    def __init__(self, description: Description) -> None:
        self.description, self.formula = description, description.formula
        self.endog_names, self.exog_names = description.endog_name, description.param_names
        self.data = SimpleNamespace(param_names=self.exog_names, cov_names=self.exog_names)

    def _build_predictor(self) -> Saveable | None:
        return None


class ModelWithoutData(ModelNames):
    """Replaces a model after ``remove_data``. Reading a data attribute raises."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UnavailableError(WITHOUT_DATA)


def require_rows(rows: Rows, min_count: int, reason: str) -> None:
    if len(rows) < min_count:
        message = f"The model needs at least {min_count} rows ({reason}) but has {len(rows)}."
        raise DataError(" ".join([message, *rows.notes(), "Add rows or use fewer terms."]))
