"""The return type of ``get_prediction``."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha, check_flags
from sm_ei.data.rows import Rows
from sm_ei.numerics import Array
from sm_ei.numerics.progress import with_progress

LIMITS = ["ci_lower", "ci_upper", "obs_ci_lower", "obs_ci_upper"]


class Prediction:
    """Predictions with their intervals. A row that could not be used is NaN.

    Attributes
    ----------
    predicted, predicted_mean : Series
        The predictions, under either name.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
    >>> results.get_prediction(florida.loc[["Leon"]]).predicted.round().to_dict()
    {'Leon': 345.0}
    """

    def __init__(self, predicted: pd.Series, limits: Callable[[float], Array]) -> None:
        self.predicted = self.predicted_mean = predicted.rename("predicted")
        self._limits = limits

    @classmethod
    def _from_rows(
        cls, rows: Rows, predicted: Array, limits: Callable[[float], Array], is_fitted: bool
    ) -> Prediction:
        """Build from values for the fitted rows, or else for the usable rows of a new table."""
        if is_fitted:
            return cls(pd.Series(predicted, rows.labels), limits)
        series = pd.Series(rows.expand(predicted), rows.table_index)
        return cls(
            series, lambda alpha: rows.expand(limits(alpha) if len(rows) else np.empty((0, 4)))
        )

    @with_progress
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions with both intervals.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        DataFrame
            ``predicted``, its interval ``ci_*``, and ``obs_ci_*`` for a new observation.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> list(results.get_prediction().summary_frame())
        ['predicted', 'ci_lower', 'ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        check_alpha(alpha)
        frame = pd.DataFrame(self._limits(alpha), self.predicted.index, LIMITS)
        frame.insert(0, "predicted", self.predicted.to_numpy())
        return frame

    @with_progress
    @check_flags
    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """The interval of the prediction, or with ``obs`` of a new observation.

        Parameters
        ----------
        obs : bool
            Give the interval of a new observation.
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        DataFrame
            The columns ``ci_*`` of ``summary_frame``, or ``obs_ci_*``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.get_prediction().conf_int(obs=True).loc["Leon"].round().tolist()
        [178.0, 630.0]
        """
        return self.summary_frame(alpha)[LIMITS[2:] if obs else LIMITS[:2]]

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _repr_html_(self) -> str | None:
        return self.summary_frame()._repr_html_()
