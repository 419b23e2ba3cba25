"""The base class of the Box-Cox and binomial results."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_alpha, check_flags
from sm_ei.base.changes import Change, check_change, compute_shifted_matrix
from sm_ei.base.prediction import Prediction
from sm_ei.base.results import Record
from sm_ei.base.summarised import Contents
from sm_ei.base.summary import Facts, FormattedNumber, Table
from sm_ei.base.terms import TermSpecification
from sm_ei.diagnostics.suite import DiagnosedResults
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import serial_blas
from sm_ei.numerics.progress import with_progress
from sm_ei.regression.effects import Effects, RateCurve, compute_marginal_effects
from sm_ei.regression.model import RegressionModel, read_prediction_rows
from sm_ei.regression.outliers import plots
from sm_ei.regression.outliers.deletion import Deletion, compute_model_tests
from sm_ei.regression.outliers.learned import compute_learned_tests
from sm_ei.regression.outliers.screening import Screening
from sm_ei.regression.outliers.table import read_labels, resolve_method, select_rows
from sm_ei.regression.selection import Selection


@dataclass(frozen=True, kw_only=True)
class RegressionRecord(Record):
    converged: bool
    cov_type: str
    cov_kwds: dict[str, Any]
    use_t: bool
    selection: Selection | None = None


class RegressionResults[M: RegressionModel, R: RegressionRecord](DiagnosedResults):
    """A fitted regression."""

    model: M  # after remove_data a Predictor, which raises for what needs the data
    record: R
    _title: ClassVar[str]
    _always_counts: ClassVar[bool] = False

    def _set_up(self, model: M, record: R) -> None:
        super()._set_up(model, record)
        self.converged, self.cov_type, self.use_t = record.converged, record.cov_type, record.use_t
        self.cov_kwds = deepcopy(record.cov_kwds)
        if "groups" in record.cov_kwds:
            self.df_resid_inference = int(record.cov_kwds["groups"].max())

    def _with_selection(self, selection: Selection | None) -> Self:
        return self._copy_with(self.model, replace(self.record, selection=selection))

    @property
    def _model_covariance(self) -> Array:
        return (self if self.cov_type == "nonrobust" else self._refit()).record.covariance

    def _compute_limits(self, matrix: Array, total: Array | None, alpha: float) -> Array:
        """Return the lower and upper confidence and prediction limits, as four columns."""
        raise NotImplementedError

    def _delete_units(self, keep: Array) -> Deletion:
        """Predict each unit from the ``keep`` units other than itself."""
        raise NotImplementedError

    def _build_summary_entries(self) -> tuple[Facts, list[str]]:
        """Return the summary's model-specific facts and notes."""
        raise NotImplementedError

    @property
    def selected(self) -> list[str]:
        """The terms that ``select`` chose, without the intercept."""
        return list(self._selection.terms)

    @property
    def selection(self) -> pd.DataFrame:
        """The search that ``select`` made: the best subsets, or the steps of the elimination."""
        name, labels = self._selection.index
        return pd.DataFrame(self._selection.table, pd.Index(labels, name=name))

    @property
    def _selection(self) -> Selection:
        if self.record.selection is None:
            raise AttributeError("Only the result of model.select() has a selection.")
        return self.record.selection

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted units' predictions, in the response's units."""
        return self.predict()

    def predict(self, exog: Any = None, total: Any = None, **options: Any) -> pd.Series:
        """The predicted response, for the fitted units or for a table like the fitted one.

        Parameters
        ----------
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
        Series
            By unit: the median for a Box-Cox fit, and the expected count for a binomial one.

        References
        ----------
        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.predict(sm_ei.datasets.load_florida_2000().loc[["Palm Beach"]]).round().to_dict()
        {'Palm Beach': 700.0}
        """
        return self.get_prediction(exog, total, **options).predicted

    def get_prediction(self, exog: Any = None, total: Any = None, **options: Any) -> Prediction:
        """As ``predict``, with confidence and prediction intervals.

        Parameters
        ----------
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
        Prediction
            Its ``summary_frame()`` has the confidence and prediction intervals.

        References
        ----------
        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> palm_beach = sm_ei.datasets.load_florida_2000().loc[["Palm Beach"]]
        >>> results.get_prediction(palm_beach).conf_int(obs=True).round().values.tolist()
        [[381.0, 1224.0]]
        """
        rows, matrix = read_prediction_rows(self.model, exog, total, **options)
        curve = self._rate_curve
        predicted = rows.sizes * curve.evaluate(curve.params, matrix)[0]
        compute_limits = partial(self._compute_limits, matrix, rows.total)
        return Prediction._from_rows(rows, predicted, compute_limits, exog is None)

    @check_flags
    def get_robustcov_results(
        self, cov_type: str = "HC3", use_t: bool | None = None, **cov_kwds: Any
    ) -> Self:
        """The same fit with another covariance; see the model's ``fit``.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            The parameters' covariance. With few units, every robust one but HC3 is too small.
        use_t : bool, optional
            As for ``fit``. If this fit overrode that default, the new one does too.
        **cov_kwds
            ``groups`` for ``"cluster"``, ``maxlags`` for ``"HAC"``, and ``use_correction``.

        Returns
        -------
        results
            A new fit, with the same ``params``.

        References
        ----------
        MacKinnon, J. G. and White, H. (1985). Some heteroskedasticity-consistent covariance matrix
        estimators with improved finite sample properties. *Journal of Econometrics* 29(3), 305–325.

        Liang, K.-Y. and Zeger, S. L. (1986). Longitudinal data analysis using generalized linear
        models. *Biometrika* 73(1), 13–22.

        Newey, W. K. and West, K. D. (1987). A simple, positive semi-definite, heteroskedasticity
        and autocorrelation consistent covariance matrix. *Econometrica* 55(3), 703–708.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.get_robustcov_results().cov_type
        'HC3'
        """
        if use_t is None and self.use_t != self._default_use_t:
            use_t = self.use_t
        fit = self._refit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)
        return fit._with_selection(self.record.selection)

    @property
    def _default_use_t(self) -> bool:
        """What ``use_t`` would be if this fit had not been given it."""
        return True

    def _refit(self, **options: Any) -> Self:
        return self.model.fit(rng=self.seed, **options)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> Any:
        """Compare each pair of a categorical term's levels, allowing for the number of pairs.

        Parameters
        ----------
        term_name : str
            The term, as in the formula.
        method : str or list of str
            The correction, as for statsmodels' ``multipletests``; by default Holm-Šidák.
        alpha : float
            The level of the tests.
        factor_labels : list of str, optional
            Names for the levels.

        Returns
        -------
        MultiCompResult
            statsmodels' own. Its ``result_frame`` has a row for each pair.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> florida["size"] = (florida["n"] > 20_000).map({True: "large", False: "small"})
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ size", florida, total="n").fit()
        >>> list(results.t_test_pairwise("size").result_frame.index)
        ['small-large']
        """
        terms = TermSpecification(self.model.problem.design)
        return terms.compare_levels(self, term_name, method, alpha, factor_labels)

    @property
    def _rate_curve(self) -> RateCurve:
        raise NotImplementedError

    @check_flags
    def get_margeff(  # type: ignore[override]
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[str | int, float] | None = None,
        dummy: bool = False,
        count: bool = False,
    ) -> Effects:
        """Each covariate's effect on the predicted rate: the response over the total, if any.

        As in statsmodels, each column of the design moves alone and every unit counts equally. To
        move a variable through all its terms, or to weigh units by size, use ``first_difference``.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Average the units' effects, or take the effect at that value of the covariates.
        method : {"dydx", "eyex", "dyex", "eydx"}
            The derivative, with an ``e`` for each side that is in logs.
        atexog : mapping, optional
            Values at which to hold columns of the design, by name or position.
        dummy : bool
            For a column of 0 and 1, give the change from 0 to 1. A category's level is compared with
            the reference level, where statsmodels would leave its other levels as they are.
        count : bool
            For any other column of whole numbers, give half the change from one less to one more.

        Returns
        -------
        Effects
            With ``margeff``, ``margeff_se``, ``summary_frame()`` and ``summary()``. The errors are
            by the delta method, and allow for ``cov_type`` and for an estimated λ.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.get_margeff(method="eydx").margeff.round(2).tolist()
        [-0.48]
        """
        design = self.model.problem.design
        return compute_marginal_effects(self._rate_curve, design, at, method, atexog, dummy, count)

    @check_flags
    def first_difference(
        self, change: Change, alpha: float = 0.05, counts: bool = False
    ) -> pd.DataFrame:
        """The change in the overall predicted rate when covariates increase in every unit.

        That rate is the sum of ``predict`` over the sum of the totals, or without totals the mean of
        ``predict``. A Box-Cox fit's predictions are medians.

        Parameters
        ----------
        change : mapping or float
            Amounts by the name of a column or a term, or one amount for every term. A column of the
            table moves every term that uses it.
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Give the change in the sum of the predictions, not in the rate.

        Returns
        -------
        DataFrame
            One row: the change's ``estimate``, and by the delta method its ``std_err`` and ``ci_*``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> list(results.first_difference({"lhisp": 0.1}, counts=True))
        ['estimate', 'std_err', 'ci_lower', 'ci_upper']
        """
        model, design = self.model, self.model.problem.design
        check_change(change, [design])
        curve, changed_matrix = self._rate_curve, compute_shifted_matrix(design, change)
        sizes = model.rows.sizes
        weights = (sizes if counts else sizes / sizes.sum())[None]

        def compute_difference(params: Array) -> Array:
            changed_rates = curve.evaluate(params, changed_matrix)[0]
            return weights @ (changed_rates - curve.evaluate(params, design.matrix)[0])

        effect = curve.apply_delta_method(compute_difference, [model.formula], "estimate")
        return pd.DataFrame(
            np.column_stack([effect.margeff, effect.margeff_se, effect.conf_int(alpha)]),
            pd.Index(effect.names, name="model"),
            ["estimate", "std_err", "ci_lower", "ci_upper"],
        )

    @cached_property
    def screening(self) -> Screening:
        """The tests of the units, from which the table, the plots and the report are all made."""
        return self._build_screening(cleaned=True)

    @serial_blas
    def _build_screening(self, cleaned: bool, model_alpha: float | None = None) -> Screening:
        """Test the units under the learned errors or, given ``model_alpha``, under the model's."""
        problem, delete, param_count = self.model.problem, self._delete_units, len(self.params)
        if self.df_resid < 3:
            raise DataError(
                f"Leaving units out needs at least {param_count + 3} rows, and there are {self.nobs}.",
                code="too_few_rows",
            )
        with np.errstate(invalid="ignore", divide="ignore"):  # untestable units are NaN
            if model_alpha is None:
                tests, notes = compute_learned_tests(delete, problem, self._always_counts, cleaned)
            else:
                tests = compute_model_tests(delete, problem, param_count, model_alpha, cleaned)
                notes = []
        return Screening({problem.name: tests}, problem.rows.labels, "bonferroni", notes)

    @with_progress
    @check_flags
    def outlier_test(
        self,
        method: str = "bonferroni",
        alpha: float = 0.05,
        labels: ArrayLike | None = None,
        order: bool = False,
        cutoff: float | None = None,
        *,
        cleaned: bool = True,
        errors: str = "learned",
    ) -> pd.DataFrame:
        """Test each unit against its prediction from the other units.

        The errors' variance by unit size and their tail weight are estimated from the residuals, as
        in :func:`sm_ei.screen`. For counts, a robust fit of the same terms replaces this regression's
        predictions if it is clearly more accurate or flags different units, so that a misspecified
        model causes no false flags. If the units lie in states or counties, add those as a
        categorical term: each level then gets its own variance, which increases the test's power.

        Parameters
        ----------
        method : str
            The adjustment for the number of tests: ``"bonferroni"``, ``"sidak"``, ``"holm"``,
            ``"holm-sidak"``, ``"simes-hochberg"``, ``"hommel"``, ``"fdr_bh"`` or ``"fdr_by"``, or
            statsmodels' abbreviation of one, such as ``"bonf"``. With the last two, ``alpha`` is
            the false discovery rate.
        alpha : float
            The familywise error rate. The intervals have level 1 − alpha.
        labels : array_like, optional
            A label for each unit, in place of the table's. A Series is matched by its index.
        order : bool
            Sort by the absolute ``student_resid``, largest first, not in the table's order.
        cutoff : float, optional
            Keep only the rows whose ``pvalue_adjusted`` is below this.
        cleaned : bool
            Leave the outliers out of the other units' predictions.
        errors : {"learned", "model"}
            ``"model"`` assumes this regression's own predictions and errors, as Smith does.
            On more than a few dozen real units it flags many that are ordinary.

        Returns
        -------
        DataFrame
            By unit: ``observed``, ``predicted`` with its prediction interval
            ``obs_ci_*``, the ``excess`` of the first over the second, the studentized residual
            ``student_resid``, the two-sided ``pvalue``, ``pvalue_adjusted`` and ``outlier``. A unit
            that the others cannot predict, such as the only one of its category, is NaN.

        References
        ----------
        Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling
        using the t distribution. *Journal of the American Statistical Association* 84(408), 881–896.

        Rosner, B. (1983). Percentage points for a generalized ESD many-outlier procedure.
        *Technometrics* 25(2), 165–172.

        Cook, R. D. and Weisberg, S. (1982). *Residuals and Influence in Regression*. Chapman and
        Hall.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
        >>> results.outlier_test()["student_resid"].idxmax()
        'Palm Beach'
        """
        method = resolve_method(method)
        check_alpha(alpha)
        if errors == "learned":
            screening = self.screening if cleaned else self._build_screening(cleaned)
        elif errors == "model":
            screening = self._build_screening(cleaned, model_alpha=alpha)
        else:
            raise ValueError(f"errors must be 'learned' or 'model', not {errors!r}.")
        with np.errstate(invalid="ignore", divide="ignore"):  # untestable units are NaN
            table = screening.tabulate_tests(alpha, method)
        return select_rows(table.set_axis(read_labels(labels, self.model.rows)), order, cutoff)

    @with_progress
    def plot_funnel(
        self, alpha: float = 0.05, ax: Axes | None = None, *, method: str = "bonferroni"
    ) -> Figure:
        """Each unit's excess in points against its size, with the limits and the outliers named.

        Parameters
        ----------
        alpha : float
            As for ``outlier_test``.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        method : str
            As for ``outlier_test``.

        Returns
        -------
        Figure
            The curves are the typical limits at each size. Each unit is tested against its own.

        References
        ----------
        Spiegelhalter, D. J. (2005). Funnel plots for comparing institutional performance.
        *Statistics in Medicine* 24(8), 1185–1202.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp + inco", florida, total="n").fit(rng=0)
        >>> results.plot_funnel().axes[0].get_ylabel()
        'buchanan: points above prediction'
        """
        return plots.plot_funnels(self.screening, None, alpha, method, ax)

    @with_progress
    def plot_outliers(self, alpha: float = 0.05, ax: Axes | None = None) -> Figure:
        """Each unit's count against its prediction from the others, with the outliers named.

        With hundreds of units, ``plot_funnel`` shows more.

        Parameters
        ----------
        alpha : float
            As for ``outlier_test``.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Rosner, B. (1983). Percentage points for a generalized ESD many-outlier procedure.
        *Technometrics* 25(2), 165–172.

        Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
        *Statistical Science* 17(4), 441–457.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
        >>> results.plot_outliers().axes[0].get_ylabel()
        'Observed buchanan'
        """
        table = self.outlier_test(alpha=alpha)
        return plots.plot_against_predictions(table, self.description.endog_name, alpha, ax)

    def _build_contents(self, alpha: float) -> Contents:
        facts, notes = self._build_summary_entries()
        facts = {
            "No. units": FormattedNumber(self.nobs, ",.0f"),
            "Residual df": FormattedNumber(self.df_resid, ",.0f"),
            **facts,
        }
        if np.isfinite(self.llf):
            facts |= {
                "Log-likelihood": FormattedNumber(self.llf, ".3f"),
                "AIC": FormattedNumber(self.aic, ".2f"),
                "BIC": FormattedNumber(self.bic, ".2f"),
            }
        if self.record.selection:
            notes.append(
                f"The terms were chosen from the data by {self._selection.method}. The errors "
                "and intervals do not allow for that."
            )
        table = Table.from_frame("Coefficients", self._format_parameter_table(alpha))
        title = f"{self._title}: {self.description.formula}"
        return Contents(title, facts, [table], [*notes, *map(str, self.description.notes)], table)
