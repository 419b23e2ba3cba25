"""The base class of averages of regressions: draws of the coefficients, and predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sm_ei.arguments import PREDICT_KEYWORDS, check_keywords
from sm_ei.base import compat
from sm_ei.base.average.components import (
    AverageRecord,
    Coefficients,
    Components,
)
from sm_ei.base.average.results import Average
from sm_ei.base.model import Model
from sm_ei.base.prediction import Prediction
from sm_ei.base.results import Fit, Record
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.numerics.progress import with_progress
from sm_ei.numerics.quantiles import compute_mixture_interval
from sm_ei.regression.results import RegressionResults
from sm_ei.storage import State

_DRAW_COUNT = 4000
_NEGLIGIBLE_WEIGHT = 1e-9
MARGINAL_LIKELIHOOD_NOTE = (
    "The weights come from the response's marginal likelihoods under the Zellner-Siow prior."
)
COMMON_SCALE = Notice(
    "common_scale",
    "The models differ in lambda, so their coefficients are put on one scale: the effect on the log "
    "rate, for a unit at the typical (geometric mean) rate.",
)


def mix_limits(weights: Array, compute_limits: Callable[[float], Array], alpha: float) -> Array:
    """Return a mixture's prediction limits, from its components' by (component, row, limit)."""

    def compute_intervals(level: float) -> Array:
        return np.moveaxis(compute_limits(level).reshape(len(weights), -1, 2), 2, 0)

    return compute_mixture_interval(weights, compute_intervals, alpha).T.reshape(-1, 4)


@dataclass(frozen=True, kw_only=True)
class RegressionAverageRecord(AverageRecord):
    """``prior_scale`` multiplies the scale of the coefficients' prior."""

    prior_scale: float = 1.0


class RegressionAverage[FitT: Fit | Model = Fit, RecordT: RegressionAverageRecord = Any](
    Average[FitT, RecordT]
):
    """An average of regressions, with predictions in the response's own units.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
    regression models. *Journal of the American Statistical Association* 92(437), 179–191.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> formulas = ["buchanan ~ lhisp", "buchanan ~ lhisp + lpop"]
    >>> fits = [sm_ei.boxcox_ols(f, florida, total="n", lmbda=0.5).fit() for f in formulas]
    >>> list(sm_ei.bma(fits).params.index)
    ['Intercept', 'lhisp', 'lpop']
    """

    _record_class: ClassVar[type[Record]] = RegressionAverageRecord

    def _set_up(self, model: Components[FitT], record: RecordT, draws: Array | None = None) -> None:
        super()._set_up(model, record)
        self._stored_draws = draws

    def _get_state(self) -> State:
        return super()._get_state() | {"draws": self.draws().to_numpy()}

    def _restore(self, state: State, **stored: Any) -> None:
        super()._restore(state, draws=state.get("draws"))

    def draws(self) -> pd.DataFrame:
        """Draws of the coefficients from the mixture, one a row.

        Returns
        -------
        DataFrame
            4,000 rows, with a column for each of ``params``.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.draws().shape
        (4000, 3)
        """
        return self._tabulate_draws(self.record.mixture, self._stored_draws)

    def _draw_from_model(self, name: Any, **options: Any) -> pd.DataFrame:
        return self._tabulate_draws(self._select_model(self.record.models.names.index(name)))

    def _select_model(self, index: int) -> Coefficients:
        """Return the distribution of the coefficients under one model."""
        mixture = self.record.mixture
        return replace(mixture, weights=(np.arange(len(mixture.df)) == index).astype(float))

    def _tabulate_draws(self, mixture: Coefficients, draws: Array | None = None) -> pd.DataFrame:
        """Label stored ``draws``, or else new draws from ``mixture``."""
        if draws is None:
            draws = mixture.draw(_DRAW_COUNT, create_generator(self.seed, Stream.MIXTURE))
        return pd.DataFrame(draws, columns=self.params.index, copy=True).rename_axis("draw")

    @with_progress
    def get_prediction(self, exog: Any = None, total: Any = None, **options: Any) -> Prediction:
        """The models' predictions, averaged, with the intervals of their mixture.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the fit had a total and did not
            name a column for it.
        **options
            statsmodels' other keywords. Any value but the default raises an error with a remedy.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has the confidence and prediction intervals.

        References
        ----------
        Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
        regression models. *Journal of the American Statistical Association* 92(437), 179–191.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> formulas = ["buchanan ~ lhisp", "buchanan ~ lhisp + lpop"]
        >>> fits = [sm_ei.boxcox_ols(f, florida, total="n", lmbda=0.5).fit() for f in formulas]
        >>> sm_ei.bma(fits).get_prediction().conf_int(obs=True).loc["Leon"].round().tolist()
        [193.0, 534.0]
        """
        check_keywords(options, PREDICT_KEYWORDS)
        predictions = [
            fit.get_prediction(exog, total)
            if isinstance(fit, RegressionResults)
            else compat.convert_prediction(fit, exog, total)
            for fit in self.model.predictors
        ]
        weights = self.weights.to_numpy()
        mean = weights @ [prediction.predicted.to_numpy() for prediction in predictions]
        indices = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)

        def compute_limits(alpha: float) -> Array:
            return np.array([predictions[index]._limits(alpha) for index in indices])

        predicted = pd.Series(mean, predictions[0].predicted.index)
        return Prediction(predicted, partial(mix_limits, weights[indices], compute_limits))

    def predict(self, exog: Any = None, total: Any = None, **options: Any) -> pd.Series:
        """The models' predictions, averaged.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the fit had a total and did not
            name a column for it.
        **options
            As for ``get_prediction``.

        Returns
        -------
        Series
            By unit, in the response's own units.

        References
        ----------
        Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
        regression models. *Journal of the American Statistical Association* 92(437), 179–191.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.predict(florida.loc[["Leon"]]).round().to_dict()
        {'Leon': 343.0}
        """
        return self.get_prediction(exog, total, **options).predicted
