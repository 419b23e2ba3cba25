"""The base class of the Box-Cox and binomial models, and its substitute after ``remove_data``."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sm_ei.arguments import PREDICT_KEYWORDS, check_keywords
from sm_ei.base.model import Description, Model, ModelWithoutData
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError, SavedResultError
from sm_ei.numerics import Array
from sm_ei.regression.problem import Problem
from sm_ei.regression.selection import Selection
from sm_ei.storage import Saveable, State
from sm_ei.storage.records import as_state, from_state


class RegressionModel(Model):
    """A model of a ``Problem``. ``_settings`` holds the keyword arguments of ``_set_up``."""

    problem: Problem
    _settings: State

    def _predict(self, params: Array, matrix: Array, total: Array | None) -> Array:
        raise NotImplementedError

    def _attach_problem(self, problem: Problem, extra_params: list[str], **settings: Any) -> None:
        self.problem, self._settings = problem, settings
        description = problem.describe(extra_params)
        self._attach(problem.rows, problem.response, problem.design.matrix, description)

    def predict(self, params: Any, exog: Any = None, total: Any = None, **options: Any) -> Array:
        """The predicted response at ``params``, for the fitted units or those of a table.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the fit had a total and did not
            name a column for it.
        **options
            ``transform=False`` takes ``exog`` as a design matrix. statsmodels' other keywords
            accept only their defaults.

        Returns
        -------
        ndarray
            By unit, in the response's own units.

        References
        ----------
        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> model.predict(model.fit().params, florida.loc[["Leon"]]).round().tolist()
        [345.0]
        """
        rows, matrix = read_prediction_rows(self, exog, total, **options)
        predicted = self._predict(self._validate_params(params), matrix, rows.total)
        return predicted if exog is None else rows.expand(predicted)

    def _build_predictor(self) -> Predictor | None:
        try:
            return self._create_predictor()
        except SavedResultError, DataError:  # a loaded formula that cannot be evaluated here
            return None

    def _create_predictor(self) -> Predictor:
        return Predictor(self.description, self.problem)

    def _fit_selection(
        self, terms: list[str], search: pd.DataFrame, method: str, fit_options: State
    ) -> Any:
        """Fit the same rows and settings with only ``terms``, and record the ``search`` for them."""
        model = self._copy_with(self.problem.with_terms(terms), **self._settings)
        return model.fit(**fit_options)._with_selection(
            Selection.from_search(terms, search, method)
        )

    def _get_state(self) -> State:
        return {"problem": self.problem.to_state(), "settings": self._settings}

    def _restore(self, state: State) -> None:
        self._set_up(Problem.from_state(state["problem"]), **state["settings"])


def read_prediction_rows(
    model: RegressionModel | Predictor,
    exog: Any,
    total: Any,
    transform: bool = True,
    **options: Any,
) -> tuple[Rows, Array]:
    """Return the rows of ``exog`` and their design matrix; by default, the fitted ones."""
    check_keywords(options, PREDICT_KEYWORDS)
    # Without data, only new rows can be read: a predictor's ``problem`` raises.
    problem = model.template if isinstance(model, Predictor) and exog is not None else model.problem
    if exog is None:
        if total is not None:
            raise ValueError("total= applies to new rows, so pass exog as well.")
        return problem.rows, problem.design.matrix
    return problem.read_new(exog, total) if transform else _read_design_matrix(problem, exog, total)


def _read_design_matrix(problem: Problem, exog: Any, total: Any) -> tuple[Rows, Array]:
    names, table = problem.design.names, pd.DataFrame(np.atleast_2d(exog))
    if isinstance(exog, pd.DataFrame):
        table = exog[names] if set(exog) == set(names) else exog
    if table.shape[1] != len(names):
        raise DataError(f"With transform=False, exog must have the columns {names}.")
    if problem.rows.total is not None and total is None:
        raise DataError("A design matrix holds no sizes, so pass total= with transform=False.")
    rows = problem.with_terms(["Intercept"]).read_new(table, total)[0]
    matrix = table.to_numpy(float)
    rows = rows.drop_rows(~np.isfinite(matrix[rows.positions]).all(axis=1), None)
    return rows, matrix[rows.positions]


class Predictor(Saveable, ModelWithoutData):
    """The part of a regression model that ``remove_data`` retains, which can read new rows."""

    def __init__(self, description: Description, problem: Problem) -> None:
        ModelWithoutData.__init__(self, description.remove_labels())
        # Not named ``problem``: callers would mistake its placeholder rows for data.
        self.template = replace(
            problem, response=np.empty(0), design=problem.design.copy_without_data()
        )

    def _build_predictor(self) -> Self:
        return self

    def _get_state(self) -> State:
        return {"description": as_state(self.description), "template": self.template.to_state()}

    def _restore(self, state: State) -> None:
        ModelWithoutData.__init__(self, from_state(Description, state["description"]))
        self.template = Problem.from_state(state["template"])
