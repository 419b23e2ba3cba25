"""Covariates' effects on a regression's rate, with errors by the delta method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.arguments import check_alpha
from sm_ei.base.changes import find_varying_columns
from sm_ei.base.summary import Summary, Table, format_numbers
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.regression.intervals import compute_critical_value

_AT = ("overall", "mean", "median", "zero")
_LABELS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


@dataclass(frozen=True)
class RateCurve:
    """A fit's rate as a function of ``params``, which begin with the design's coefficients.

    ``evaluate(params, matrix)`` returns each row's rate, and its derivative with respect to the
    linear predictor.
    """

    params: Array
    covariance: Array
    df: float
    evaluate: Callable[[Array, Array], tuple[Array, Array]]

    def apply_delta_method(
        self, function: Callable[[Array], Array], names: list[str], label: str
    ) -> Effects:
        """Return ``function(params)`` with its covariance, by central differences."""
        params, steps = self.params, 1e-4 * np.sqrt(np.diag(self.covariance)).clip(1e-100)
        with np.errstate(divide="ignore", invalid="ignore"):
            changes = [function(params + step) - function(params - step) for step in np.diag(steps)]
            jacobian, values = np.transpose(changes) / (2 * steps), function(params)
        if not np.isfinite(jacobian).all():
            raise DataError(
                "The effect is undefined, because the model's rate is 0 or infinite at some of "
                "these covariate values. Choose values nearer to the fitted ones."
            )
        return Effects(values, jacobian @ self.covariance @ jacobian.T, names, label, self.df)


class Effects:
    """What ``get_margeff`` returns, with the members of statsmodels' own.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : ndarray
        The effects, their standard errors and their tests, in the order of ``names``.
    margeff_cov : ndarray
        The effects' covariance.
    names : list of str
        The covariates' columns.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
    >>> results.get_margeff().names
    ['lhisp']
    """

    def __init__(
        self, values: Array, covariance: Array, names: list[str], label: str, df: float
    ) -> None:
        self.margeff, self.margeff_cov, self.names = values, covariance, names
        self._label, self._df = label, df
        self.margeff_se = np.sqrt(np.diag(covariance))
        self.tvalues = values / np.where(self.margeff_se > 0, self.margeff_se, np.nan)
        self.pvalues = 2 * special.stdtr(self._df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Each effect's interval.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        ndarray
            A row for each effect: the lower limit, then the upper.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.get_margeff().conf_int().shape
        (1, 2)
        """
        check_alpha(alpha)
        half_width = compute_critical_value(self._df, alpha) * self.margeff_se
        return np.column_stack([self.margeff - half_width, self.margeff + half_width])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with their errors, tests and intervals.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        DataFrame
            A row for each effect.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> list(results.get_margeff().summary_frame())
        ['dy/dx', 'Std. Err.', 't', 'Pr(>|t|)', 'Conf. Int. Low', 'Conf. Int. Hi.']
        """
        statistic = "t" if np.isfinite(self._df) else "z"
        tests = [self.margeff, self.margeff_se, self.tvalues, self.pvalues]
        columns = [self._label, "Std. Err.", statistic, f"Pr(>|{statistic}|)"]
        columns += ["Conf. Int. Low", "Conf. Int. Hi."]
        return pd.DataFrame(np.column_stack([*tests, self.conf_int(alpha)]), self.names, columns)

    def summary(self, alpha: float = 0.05) -> Summary:
        """``summary_frame`` as a table to print.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        Summary
            It prints as text and converts to HTML, LaTeX or CSV.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.get_margeff().summary().tables[0].title
        'Marginal effects'
        """
        cells = self.summary_frame(alpha).apply(format_numbers)
        note = "y is the predicted response over the unit's total, if the model has totals."
        return Summary([Table.from_frame("Marginal effects", cells)], [note])


def compute_marginal_effects(
    curve: RateCurve,
    design: Design,
    at: str,
    method: str,
    atexog: Mapping[Any, float] | None,
    dummy: bool,
    count: bool,
) -> Effects:
    """Compute ``get_margeff``, whose arguments are those after ``design``."""
    if method not in _LABELS:
        raise ValueError(f"method must be one of {list(_LABELS)}, not {method!r}.")
    if (dummy or count) and method.endswith("ex"):
        raise ValueError("A discrete change has no elasticity. Use method='dydx' or 'eydx'.")
    if not (columns := np.flatnonzero(find_varying_columns(design)).tolist()):
        raise DataError("The model has no covariates but those that make up its constant.")
    matrix = _build_evaluation_points(design, at, atexog)
    discrete = _find_discrete_columns(design, dummy, count)
    link = np.log if method.startswith("ey") else np.asarray

    def compute_effects(params: Array) -> Array:
        rate, slope = curve.evaluate(params, matrix)
        slope = slope / rate if method.startswith("ey") else slope
        weights = matrix if method.endswith("ex") else np.ones((len(matrix), 1))
        effects = params[: matrix.shape[1]] * (slope @ weights) / len(matrix)
        for column, category in discrete.items():
            low, high = matrix.copy(), matrix.copy()
            if category is None:
                low[:, column], high[:, column] = matrix[:, column] - 1, matrix[:, column] + 1
            else:
                low[:, category] = high[:, category] = 0
                high[:, column] = 1
            low_rate, high_rate = curve.evaluate(params, low)[0], curve.evaluate(params, high)[0]
            difference = link(high_rate) - link(low_rate)
            effects[column] = difference.mean() / (high[0, column] - low[0, column])
        return effects[columns]

    names = [design.names[column] for column in columns]
    return curve.apply_delta_method(compute_effects, names, _LABELS[method])


def _build_evaluation_points(design: Design, at: str, atexog: Mapping[Any, float] | None) -> Array:
    if at not in _AT:
        raise ValueError(f"at must be one of {list(_AT)}, not {at!r}.")
    matrix = design.matrix.copy()
    if at != "overall":
        matrix = np.median(matrix, axis=0)[None] if at == "median" else matrix.mean(axis=0)[None]
    if at == "zero":
        matrix[:, find_varying_columns(design)] = 0
    indices = {key: index for index, name in enumerate(design.names) for key in (index, name)}
    if not (atexog is None or (isinstance(atexog, Mapping) and set(atexog) <= set(indices))):
        raise DataError(f"atexog must map some of {design.names}, or their positions, to values.")
    for key, value in (atexog or {}).items():
        matrix[:, indices[key]] = value
    return matrix


def _find_discrete_columns(design: Design, dummy: bool, count: bool) -> dict[int, slice | None]:
    """Map each dummy column to its category's columns, and each count column to None."""
    discrete: dict[int, slice | None] = {}
    for start, stop in design.terms.values():
        term = design.matrix[:, start:stop]
        is_exclusive = np.isin(term, (0, 1)).all() and term.sum(axis=1).max() <= 1
        for column in (np.flatnonzero(find_varying_columns(design)[start:stop]) + start).tolist():
            is_binary = np.isin(design.matrix[:, column], (0, 1)).all()
            if dummy and is_binary:
                discrete[column] = slice(start, stop) if is_exclusive else slice(column, column + 1)
            elif count and not is_binary and not (design.matrix[:, column] % 1).any():
                discrete[column] = None
    return discrete
