"""The base class of every model's results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
from patsy import PatsyError
from patsy.design_info import DesignInfo
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from sm_ei.arguments import INTERVALS_KEYWORDS, check_alpha, check_flags, check_keywords
from sm_ei.base.data_removal import DataRemovable
from sm_ei.base.model import ANOVA_ADVICE, Description, Model, ModelNames, ModelWithoutData
from sm_ei.base.summarised import Summarised
from sm_ei.base.summary import format_numbers
from sm_ei.exceptions import DataError, UnavailableError
from sm_ei.numerics import Array
from sm_ei.storage import Saveable, State, restore, serialize
from sm_ei.storage.records import as_state, from_state
from sm_ei.storage.version import get_software_versions
lazy from sm_ei.averaging.combine import Average, average_with


@dataclass(frozen=True, kw_only=True)
class Record:
    """The output of a fit, as built-ins and arrays. ``storage.records`` saves every field."""

    seed: int
    params: Array = field(default_factory=lambda: np.empty(0))
    covariance: Array = field(default_factory=lambda: np.empty((0, 0)))
    llf: float = np.nan
    versions: dict[str, str] = field(default_factory=get_software_versions)


type Fit = Results | ResultsWrapper
"""An sm_ei result or a statsmodels result."""


def get_inference_df(fit: Fit) -> float:
    """Return the degrees of freedom of a fit's tests: by cluster if clustered, infinite for z."""
    return getattr(fit, "df_resid_inference", fit.df_resid) if fit.use_t else np.inf


class Results[ModelT: Model | ModelNames = Any, RecordT: Record = Any](  # ty: ignore[incompatible-method-override]
    DataRemovable, Summarised, LikelihoodModelResults
):
    """Labelled parameters and their tests. Unlike statsmodels' results, these need no wrapper."""

    _record_class: ClassVar[type[Record]]
    model: ModelT
    record: RecordT

    def __init__(self, model: ModelT, record: RecordT) -> None:
        self._set_up(model, record)

    def _set_up(self, model: ModelT, record: RecordT) -> None:
        self.record, self.description = record, model.description
        names = self.description.param_names
        # statsmodels' constructor is skipped: it would set normalized_cov_params and call initialize.
        self.model, self.params = model, pd.Series(record.params, names, copy=True)
        self.scale, self.use_t = 1.0, False
        self.nobs, self.k_constant = self.description.nobs, self.description.k_constant
        self.df_model, self.df_resid = len(names) - self.k_constant, self.nobs - len(names)
        self.df_resid_inference = self.df_resid

    def initialize(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported: a result's model and parameters cannot be replaced."""
        raise NotImplementedError(
            "A result keeps the model and the parameters of its fit. For other parameters use "
            "model.predict(params) or model.loglike(params)."
        )

    def get_margeff(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported: marginal effects are defined only for a single regression."""
        raise NotImplementedError(
            "Only a single regression has marginal effects. For an ecological fit or average use "
            "first_difference(); for an average of regressions, predict() a changed table."
        )

    @property
    def ssr(self) -> NoReturn:
        """Not supported, since ``anova_lm`` would misuse it. A Box-Cox fit has ``ols.ssr``."""
        raise UnavailableError(ANOVA_ADVICE, code="not_least_squares")

    @property
    def normalized_cov_params(self) -> pd.DataFrame:  # ty: ignore[incompatible-property-override]
        """As in statsmodels, the covariance over ``scale``, and never the robust one."""
        return pd.DataFrame(
            self._model_covariance / self.scale, self.params.index, self.params.index
        )

    @property
    def _model_covariance(self) -> Array:
        return self.record.covariance

    @property
    def llf(self) -> float:  # ty: ignore[incompatible-property-override]
        """The log-likelihood at ``params``. NaN for a quasi-likelihood fit or an average."""
        return self.record.llf

    @property
    def seed(self) -> int:
        """The seed of the fit. ``fit(rng=seed)`` reproduces every simulated number."""
        return self.record.seed

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the software that made this result, which saving does not change."""
        return dict(self.record.versions)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * len(self.params)

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return -2 * self.llf + float(np.log(self.nobs)) * len(self.params)

    @cached_property
    def bse(self) -> pd.Series:
        """The parameters' standard errors."""
        return pd.Series(np.sqrt(np.diag(self.record.covariance)), self.params.index)

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each parameter being zero."""
        return pd.Series(np.ravel(self.t_test(np.eye(len(self.params))).pvalue), self.params.index)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The parameters' covariance. Takes the arguments that statsmodels' method does.

        Parameters
        ----------
        r_matrix : array_like, optional
            Give the covariance of these linear combinations, one a row.
        column : str, int or list, optional
            Give only these parameters', by name or position.
        scale : float, optional
            Use this scale in place of the fit's.
        cov_p, other : array_like, optional
            As in statsmodels.

        Returns
        -------
        DataFrame or ndarray
            Labelled, unless ``r_matrix`` or ``column`` is given.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> list(results.cov_params())
        ['Intercept', 'lpop', 'lhisp', 'lmbda']
        """
        names = self.params.index
        if column is not None and np.asarray(column).dtype.kind in "UO":
            column = pd.Series(range(len(names)), names)[column]
        # The covariance already holds this fit's scale, which another replaces.
        factor = 1.0 if scale is None else scale / self.scale
        covariance = self._to_array_results().cov_params(r_matrix, column, factor, cov_p, other)
        is_complete = r_matrix is None and column is None
        return pd.DataFrame(covariance, names, names, copy=True) if is_complete else covariance

    def conf_int(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Each parameter's interval, from its standard error.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        **options
            statsmodels' ``cols`` raises an error. Select rows of the returned table instead.

        Returns
        -------
        DataFrame
            By parameter: the lower limit in column 0 and the upper in column 1.

        References
        ----------
        Wald, A. (1943). Tests of statistical hypotheses concerning several parameters when the
        number of observations is large. *Transactions of the American Mathematical Society* 54(3),
        426–482.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.conf_int().loc["lhisp"].round(2).tolist()
        [-0.67, -0.3]
        """
        check_keywords(options, INTERVALS_KEYWORDS)
        check_alpha(alpha)
        return pd.DataFrame(super().conf_int(alpha), self.params.index)

    @check_flags
    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test each linear constraint, given as in statsmodels.

        If a Box-Cox λ is estimated, its error rescales all the coefficients together. A constraint
        that rescaling does not affect, such as ``x = 0`` or ``x = z``, is tested without that part of
        the variance, unless ``cov_p`` is given.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            The constraints: text such as ``"x = 0"``, a matrix R for Rβ = 0, or (R, q) for Rβ = q.
        cov_p : array_like, optional
            A covariance to use in place of the fit's.
        use_t : bool, optional
            Use Student's t, not the normal. By default, as the fit does.

        Returns
        -------
        ContrastResults
            statsmodels' own, with a row for each constraint.

        References
        ----------
        Wald, A. (1943). Tests of statistical hypotheses concerning several parameters when the
        number of observations is large. *Transactions of the American Mathematical Society* 54(3),
        426–482.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.t_test("lhisp = -0.5").pvalue.round(2).item()
        0.84
        """
        constraints = self._parse_constraints(r_matrix)
        test = self._to_array_results().t_test(constraints, cov_p=cov_p, use_t=use_t)
        is_invariant, reparameterized = self._find_invariant_constraints(*constraints)
        if cov_p is None and reparameterized is not None and is_invariant.any():
            invariant_test = reparameterized.t_test(constraints, use_t=use_t)
            for name in ("tvalue", "statistic", "pvalue"):
                values = getattr(test, name)
                mask = is_invariant.reshape(values.shape)
                setattr(test, name, np.where(mask, getattr(invariant_test, name), values))
        return test

    def _find_invariant_constraints(self, matrix: Array, values: Array) -> tuple[Array, Any]:
        """Return a mask of the constraints that can be tested on a more nearly normal scale.

        The second value is the ``LikelihoodModelResults`` on that scale, or None.
        """
        return np.zeros(len(matrix), bool), None

    @check_flags
    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool | None = True,
    ) -> ContrastResults:
        """Test linear constraints jointly, given as in statsmodels.

        If a Box-Cox λ is estimated, scale-invariant constraints are tested as in ``t_test``.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            The constraints: text such as ``"x = 0"``, a matrix R for Rβ = 0, or (R, q) for Rβ = q.
        cov_p : array_like, optional
            A covariance to use in place of the fit's.
        invcov : array_like, optional
            The inverse of the constraints' covariance, if it is already known.
        use_f : bool, optional
            Use the F distribution, not χ². By default, if the fit uses Student's t.
        df_constraints : int, optional
            The number of constraints. By default, their rank.
        scalar : bool
            Give the statistic as a number, not a matrix.

        Returns
        -------
        ContrastResults
            statsmodels' own, with one ``statistic`` and ``pvalue``.

        References
        ----------
        Wald, A. (1943). Tests of statistical hypotheses concerning several parameters when the
        number of observations is large. *Transactions of the American Mathematical Society* 54(3),
        426–482.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
        >>> bool(results.wald_test("lpop = 0, lhisp = 0").pvalue < 0.001)
        True
        """
        matrix, values = self._parse_constraints(r_matrix)
        is_invariant, reparameterized = self._find_invariant_constraints(matrix, values)
        results = (
            reparameterized
            if is_invariant.all() and cov_p is None and invcov is None
            else self._to_array_results()
        )
        if invcov is None:
            # Standardize the constraints, so that their numerical rank is independent of units.
            scale = np.sqrt(np.diag(results.cov_params(matrix, cov_p=cov_p)))[:, None]
            matrix, values = (array / np.where(scale > 0, scale, 1) for array in (matrix, values))
        return results.wald_test(
            (matrix, values), cov_p, invcov, use_f, df_constraints, scalar is not False
        )

    @check_flags
    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool | None = True,
    ) -> WaldTestResults:
        """``wald_test`` of each whole term, such as all the levels of a category.

        An ecological fit's term is tested in all its groups and outcomes at once.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one parameter.
        extra_constraints : list of (str, constraints), optional
            Further tests, each a name and what ``wald_test`` takes.
        combine_terms : list of str, optional
            For each, also test together all the terms whose names contain it.
        scalar : bool
            Give each statistic as a number, not a matrix.

        Returns
        -------
        WaldTestResults
            statsmodels' own. Its ``table`` has a row for each test.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ bs(lpop, 3)", florida, "n").fit()
        >>> results.wald_test_terms().table["df_constraint"].to_dict()
        {'Intercept': 1, 'bs(lpop, 3)': 3}
        """
        if (terms := self.description.terms) is None:
            raise DataError(
                "This result was saved by a release that did not record its terms. Fit it again, "
                "or name a term's parameters in wald_test.",
                code="terms_not_saved",
            )
        groups = [item for item in terms.items() if len(item[1]) > 1 or not skip_single]
        for substring in combine_terms or []:
            combined = [name for term in terms if substring in term for name in terms[term]]
            if not combined:
                raise ValueError(
                    f"combine_terms has {substring!r}, which no term of {list(terms)} has."
                )
            groups.append((substring, combined))
        identity, locate = np.eye(len(self.params)), self.params.index.get_indexer
        constraints = [(term, identity[locate(names)]) for term, names in groups]
        constraints += extra_constraints or []
        tests = [self.wald_test(constraint, scalar=scalar) for _, constraint in constraints]
        df_attribute = "df_num" if self.use_t else "df_denom"  # where F and χ² tests store it
        table = pd.DataFrame(
            [(test.statistic, test.pvalue, int(getattr(test, df_attribute))) for test in tests],
            [term for term, _ in constraints],
            ["statistic", "pvalue", "df_constraint"],
        ).astype({"pvalue": float})
        if self.use_t:
            table["df_denom"] = self.df_resid_inference
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)

    def t_test_pairwise(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported. Pass each contrast to ``t_test``.

        Parameters
        ----------
        *_, **__
            Ignored.

        Raises
        ------
        NotImplementedError
            Always.
        """
        raise NotImplementedError(
            f"Only a single regression compares levels in pairs. Name each contrast in t_test. "
            f"The parameters are {list(self.params.index)}."
        )

    def _parse_constraints(self, constraints: Any) -> tuple[Array, Array]:
        # Always with patsy, since formulaic cannot parse names such as alpha[group, z].
        names = list(self.params.index)
        try:
            parsed = DesignInfo(names).linear_constraint(constraints)
        except PatsyError as error:
            raise ValueError(f"{error}\nThe parameters are {names}.") from None
        return parsed.coefs, parsed.constants

    def _to_array_results(
        self, params: Array | None = None, covariance: Array | None = None
    ) -> LikelihoodModelResults:
        """Return statsmodels' unlabelled results, which implement the tests."""
        results = LikelihoodModelResults(
            ModelWithoutData(self.description),
            self.params.to_numpy() if params is None else params,
            self.record.covariance if covariance is None else covariance,
            use_t=self.use_t,
        )
        vars(results)["df_resid"] = self.df_resid_inference
        return results

    def _format_parameter_table(self, alpha: float) -> pd.DataFrame:
        letter, interval = "t" if self.use_t else "z", self.conf_int(alpha)
        return pd.DataFrame(
            {
                "coef": format_numbers(self.params),
                "std err": format_numbers(self.bse),
                letter: format_numbers(self.tvalues, ".3f"),
                f"P>|{letter}|": format_numbers(self.pvalues, ".3f"),
                f"[{alpha / 2:g}": format_numbers(interval[0]),
                f"{1 - alpha / 2:g}]": format_numbers(interval[1]),
            }
        )

    def bma(
        self, others: Fit | Iterable[Fit] | Mapping[Any, Fit], prior: Any = None, **options: Any
    ) -> Average[Any]:
        """The :func:`sm_ei.bma` of this fit and one or more others.

        Parameters
        ----------
        others : fit, list or mapping
            The other fits, of the same data.
        prior : sequence or mapping, optional
            The models' prior weights, this fit's first. By default they are equal.
        **options
            ``method`` and ``rng``, as for :func:`sm_ei.bma`.

        Returns
        -------
        Average
            Of all the fits.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
        >>> other = sm_ei.boxcox_ols("buchanan ~ lhisp", florida, total="n", lmbda=0.5).fit()
        >>> results.bma(other).weights.round(2).tolist()
        [1.0, 0.0]
        """
        return average_with(self, others, prior, **options)

    def _copy_without_data(self) -> Self:
        return self._copy_with_predictor(self.model._build_predictor())

    def _copy_with_predictor(self, predictor: Saveable | None) -> Self:
        """Return a copy with ``predictor`` as its model, and no row labels in its notes."""
        saved = serialize(self)
        changes = {
            "model": None if predictor is None else serialize(predictor),
            "description": as_state(self.description.remove_labels()),
        }
        return restore(saved | {"state": saved["state"] | changes})

    def _get_state(self) -> State:
        return {
            "model": serialize(self.model) if isinstance(self.model, Saveable) else None,
            "description": as_state(self.description),
            "record": as_state(self.record),
        }

    def _restore(self, state: State, **stored: Any) -> None:
        description = from_state(Description, state["description"])
        model: Any = restore(state["model"]) if state["model"] else ModelWithoutData(description)
        if description.terms is None:  # formats 1 to 4 did not store them
            rebuilt = model.description
            description = replace(description, terms=rebuilt.terms, k_constant=rebuilt.k_constant)
        model.description = description
        record: Any = from_state(self._record_class, state["record"])
        self._set_up(model, record, **stored)
