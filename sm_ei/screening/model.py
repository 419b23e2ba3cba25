"""The unfitted screen."""

from functools import cached_property, partial
from numbers import Real
from typing import Any

import pandas as pd

from sm_ei.arguments import check_flags
from sm_ei.numerics.blocks import serial_blas
from sm_ei.numerics.progress import with_progress
from sm_ei.regression.outliers.errors import MIN_DF
from sm_ei.regression.outliers.robust import fit_robustly
from sm_ei.regression.outliers.screening import Totals
from sm_ei.screening.problem import ScreenProblem, read_screen
from sm_ei.screening.results import OutcomeRecord, ScreenRecord, ScreenResults
from sm_ei.storage import Saveable, State
from sm_ei.storage.version import get_software_versions


class Screen(Saveable):
    """A screen that is not yet fitted, as :func:`sm_ei.fit_many` takes it.

    :func:`sm_ei.screen` builds one and fits it.

    Parameters
    ----------
    formula : str
        ``outcome ~ terms`` or ``dem + rep ~ terms``.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number
        Each unit's size.
    regions : str or array_like, optional
        Each unit's state, county or the like.
    expected_total : str or array_like, optional
        Values roughly proportional to the units' complete totals; see :func:`sm_ei.screen`.
    smooth : bool
        Add a spline in each covariate whose linear term fits poorly.
    link : {"logit", "log"}, optional
        The scale; see :func:`sm_ei.screen`.
    min_df : float
        The minimum degrees of freedom of the errors' t distribution; see :func:`sm_ei.screen`.
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch`` and ``measure``, as for :func:`sm_ei.ei`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling using
    the t distribution. *Journal of the American Statistical Association* 84(408), 881–896.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> models = {who: sm_ei.Screen(f"{who} ~ lpop", florida, "n") for who in ["nader", "browne"]}
    >>> list(sm_ei.fit_many(models, progress=False))
    ['nader', 'browne']
    """

    @check_flags
    def __init__(
        self,
        formula: str,
        data: Any,
        total: Any = None,
        regions: Any = None,
        *,
        expected_total: Any = None,
        smooth: bool = True,
        link: str | None = None,
        min_df: float = MIN_DF,
        **options: Any,
    ) -> None:
        if not (isinstance(min_df, Real) and MIN_DF <= float(min_df) <= 100):
            raise ValueError(f"min_df must be a number from {MIN_DF:g} to 100, not {min_df!r}.")
        problem = read_screen(formula, data, total, regions, link, expected_total, **options)
        self._set_up(problem, bool(smooth), float(min_df))

    def _set_up(self, problem: ScreenProblem, smooth: bool, min_df: float) -> None:
        self.problem, self.smooth, self.min_df, self.rows = problem, smooth, min_df, problem.rows
        self.formula, self.nobs, self.total = problem.formula, len(self.rows), self.rows.total

    @cached_property
    def audit(self) -> pd.DataFrame:
        """The rows that were dropped or rescaled, by label, with ``action`` and ``reason``."""
        return self.rows.audit()

    @with_progress
    @serial_blas
    def fit(self) -> ScreenResults:
        """Fit each outcome robustly, and predict each unit from the others. Nothing is random.

        Returns
        -------
        ScreenResults
            The fitted screen.

        References
        ----------
        Breslow, N. E. and Clayton, D. G. (1993). Approximate inference in generalized linear mixed
        models. *Journal of the American Statistical Association* 88(421), 9–25.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> sm_ei.Screen("nader ~ lpop + coll", florida, total="n").fit().nobs
        67
        """
        problem, totals = self.problem, None
        fit = partial(
            fit_robustly, design=problem.design, regions=problem.region_codes, smooth=self.smooth
        )
        if problem.expected_total is not None:
            predictive = fit(problem.get_total_logits()).predictive
            totals = Totals(predictive.predicted, predictive.pvalue)
        unreliable = totals.unusual if totals else None
        records = []
        for index in range(len(problem.names)):
            outcome = fit(problem.get_logits(index), min_df=self.min_df, unreliable=unreliable)
            records.append(OutcomeRecord.from_fit(outcome))
        return ScreenResults(self, ScreenRecord(records, get_software_versions(), totals))

    def _get_state(self) -> State:
        return {"problem": self.problem.to_state(), "smooth": self.smooth, "min_df": self.min_df}

    def _restore(self, state: State) -> None:
        self._set_up(ScreenProblem.from_state(state["problem"]), state["smooth"], state["min_df"])
