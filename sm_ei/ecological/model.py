"""The base class of the ecological models: construction, ``fit``, and the likelihood methods."""

import math
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sm_ei.arguments import (
    FIT_KEYWORDS,
    MODEL_KEYWORDS,
    PREDICT_KEYWORDS,
    check_count,
    check_keywords,
    drop_ignorable_keywords,
)
from sm_ei.base.model import Model, group_names_by_term, merge_terms
from sm_ei.ecological.data.reading import read_arrays, read_problem
from sm_ei.ecological.models.backend import MAX_DRAWS, Backend
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from sm_ei.ecological.models.contextual.prior import ContextualPrior
from sm_ei.ecological.posterior.table import Answer
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.results import EcologicalResults, add_contextual_fit, warn_unless_converged
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed, serial_blas
from sm_ei.numerics.optimize import estimate_hessian
from sm_ei.numerics.progress import with_progress
from sm_ei.storage import State
from sm_ei.storage.records import as_state, from_state

# The limit on draws times cells, at which a fit takes about 1 GB.
_MAX_DRAWN_CELLS = 6_000_000


class EcologicalModel(Model):
    """The base class of a model of a ``Problem``.

    A subclass names its ``Backend``, and is then usable as ``sm_ei.ei(..., model=Subclass)``.
    """

    _results_class: ClassVar[type[EcologicalResults]] = EcologicalResults
    _prior_class: ClassVar[Any] = type(None)  # a dataclass whose fields all have defaults
    _backend_class: ClassVar[type[Backend]] = Backend

    def __init__(
        self,
        endog: Any,
        exog: Any,
        total: Any = None,
        *,
        covariates: Any = None,
        prior: Any = None,
        **options: Any,
    ) -> None:
        options = drop_ignorable_keywords(options, MODEL_KEYWORDS)
        self._set_up(read_arrays(endog, exog, total, {"z": covariates}, **options), prior)

    @classmethod
    def from_formula(  # ty: ignore[incompatible-method-override]
        cls, formula: str, data: Any, total: Any = None, *, prior: Any = None, **options: Any
    ) -> Self:
        """Build the model from a formula and a table.

        Parameters
        ----------
        formula : str
            ``outcomes ~ groups``, with any covariates after a bar, as for :func:`sm_ei.ei`.
        data : DataFrame
            One row for each unit; pandas, polars or Arrow.
        total : str, array_like or number
            Each unit's size.
        prior : KingPrior or RxCPrior, optional
            By default, the model's own.
        **options
            ``subset``, ``missing``, ``eval_env``, ``mismatch`` and ``measure``, as for
            :func:`sm_ei.ei`.

        Returns
        -------
        EcologicalModel
            A model of this class, ready to ``fit``.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> sm_ei.EcologicalInference.from_formula("gore ~ invalid", overseas, "ballots").nobs
        57
        """
        options = drop_ignorable_keywords(options, MODEL_KEYWORDS)
        return cls._create(read_problem(formula, data, total, **options), prior)

    def _set_up(self, problem: Problem, prior: Any, answer: Answer = "model") -> None:
        if problem.needs_contextual_model and not self._results_class._is_adjusted:
            raise ValueError(
                f"{type(self).__name__} takes no regions=, zeros= or survey=. Use model='contextual'."
            )
        if not isinstance(prior, self._prior_class | None):
            takes_prior = self._prior_class is not type(None)
            expected = f"a {self._prior_class.__name__}" if takes_prior else "no prior"
            raise ValueError(f"{type(self).__name__} takes {expected}, not {prior!r}.")
        self.prior, self._answer = prior or self._prior_class(), answer
        self.problem, names = problem, self._backend_class(problem, self.prior).list_param_names()
        description = replace(problem.describe(names), terms=_group_params_by_term(problem, names))
        self._attach(problem.rows, *self._get_endog_and_exog(), description)

    @property
    def seats(self) -> int:
        """The number of candidates that each voter may mark."""
        return self.problem.spec.seats

    @cached_property
    def backend(self) -> Backend:
        """The model's computations. It is built at first use, so a subclass may still set ``prior``."""
        return self._backend_class(self.problem, self.prior)

    @cached_property
    def contextual_estimator(self) -> ContextualEstimator:
        """The estimator of the adjusted posterior."""
        return ContextualEstimator(self.problem, ContextualPrior())

    def _get_endog_and_exog(self) -> tuple[Array, Array]:
        """Return statsmodels' ``endog`` and ``exog``."""
        return self.problem.margins.outcome_shares, self.problem.margins.group_shares

    @with_progress
    @serial_blas
    def fit(self, draws: int = 1000, rng: Any = None, **options: Any) -> EcologicalResults:
        """Find the posterior's mode and draw from it.

        Every fit also fits the contextual model, which gives its ``adjusted`` columns.

        Parameters
        ----------
        draws : int
            The least effective number of draws wanted for every aggregate rate, up to 100,000, or
            6 million over the table's cells. 0 finds the mode only.
        rng : int or numpy Generator, optional
            The seed. Without one, a seed is drawn and kept as ``results.seed``.
        **options
            statsmodels' other keywords. ``disp`` changes nothing, and the rest say what to use.

        Returns
        -------
        EcologicalInferenceResults or EcologicalInferenceRxCResults
            The mode, and the draws of the table.

        Warns
        -----
        ConvergenceWarning
            If the mode or the sampler fails its checks.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference
        for ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> model = sm_ei.ei("gore ~ invalid", overseas, total="ballots")
        >>> model.fit(draws=500, rng=0).converged
        True
        """
        check_keywords(options, FIT_KEYWORDS)
        max_draws = min(MAX_DRAWS, _MAX_DRAWN_CELLS // math.prod(self.problem.margins.shape))
        draws = check_count(draws, "draws", 0, max_draws)
        record = self.backend.diagnose_fit(self.backend.estimate(draws, as_seed(rng)))
        if (draws and record.working is None) or len(record.params) != len(
            self.backend.list_param_names()
        ):
            raise TypeError(
                "Backend.estimate must set working, and params for each parameter name."
            )
        warn_unless_converged(record.problems)
        record = replace(
            record,
            density_of=self.backend.density_of,
            draws=draws,
            prior=str(self.prior),
            answer=self._answer,
            between_share=self.problem.margins.between_share.tolist(),
        )
        if not self._results_class._is_adjusted:
            record = add_contextual_fit(record, self.contextual_estimator)
        return self._results_class(self, record)

    def _to_working(self, params: Any) -> Array:
        return self.backend.parameterization.to_working(self._validate_params(params))

    def _compute_jacobian(self, params: Any) -> Array:
        return self.backend.parameterization.compute_jacobian(self._validate_params(params))

    def loglikeobs(self, params: Any) -> Array:
        """Each unit's log-likelihood, with all its constants.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        ndarray
            A value for each unit used, in the table's order.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference
        for ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> model = sm_ei.ei("gore ~ invalid", overseas, total="ballots")
        >>> model.loglikeobs([0, 0, -2, -2, 0]).shape
        (57,)
        """
        values = self.backend.likelihood.evaluate_terms(self._to_working(params)[None])[:, 0]
        return self.problem.margins.to_table_order(values)

    def score(self, params: Any) -> Array:
        """The gradient of ``loglike``, in closed form.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.

        Returns
        -------
        ndarray
            A derivative for each parameter.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> model = sm_ei.ei("gore ~ invalid", overseas, total="ballots")
        >>> model.score([0, 0, -2, -2, 0]).shape
        (5,)
        """
        gradient = self.backend.likelihood.with_score(self._to_working(params)[None])[1][0]
        return gradient @ self._compute_jacobian(params)

    def hessian(self, params: Any) -> Array:
        """The Hessian of ``loglike``, by central differences of ``score``.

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
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> model = sm_ei.ei("gore ~ invalid", overseas, total="ballots")
        >>> model.hessian([0, 0, -2, -2, 0]).shape
        (5, 5)
        """
        steps = 1e-5 / np.abs(self._compute_jacobian(params)).max(axis=0)
        return estimate_hessian(self.score, self._validate_params(params), steps)

    def predict(self, params: Any, exog: Any = None, total: Any = None, **options: Any) -> Array:
        """The expected outcome shares at ``params``, for the fitted units or those of a table.

        Parameters
        ----------
        params : array_like
            The parameters, in the order of ``results.params``.
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the groups are counts and the
            fit did not name a column for it.
        **options
            statsmodels' other keywords: their defaults are accepted, and the rest say what to use.

        Returns
        -------
        ndarray
            By unit for King's model, which predicts the first outcome; otherwise by (unit,
            outcome).

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> model = sm_ei.ei("gore ~ invalid", overseas, total="ballots")
        >>> model.predict([0, 0, -2, -2, 0], overseas.loc[["Escambia"]]).round(2).tolist()
        [0.5]
        """
        check_keywords(options, PREDICT_KEYWORDS)
        return self.backend.predict_shares(self._validate_params(params), exog, total)[1]

    def _get_user_attributes(self) -> State:
        attributes = super()._get_user_attributes()
        has_prior_subclass = type(self.prior) is not self._prior_class
        return attributes | {"prior": self.prior} if has_prior_subclass else attributes

    def _get_state(self) -> State:
        names = [field.name for field in fields(self._prior_class)] if self.prior else []
        state = as_state(self.prior) if self.prior else {}
        prior = {name: state[name] for name in names}
        return {"problem": self.problem.to_state(), "prior": prior, "answer": self._answer}

    def _restore(self, state: State) -> None:
        prior = (
            None
            if self._prior_class is type(None)
            else from_state(self._prior_class, state["prior"])
        )
        self._set_up(Problem.from_state(state["problem"]), prior, state["answer"])


def copy_with_prior(model: EcologicalModel, prior: Any) -> EcologicalModel:
    """Return a model of the same class and problem under ``prior``."""
    return model._copy_with(model.problem, prior, model._answer)


def _group_params_by_term(problem: Problem, names: list[str]) -> dict[str, list[str]]:
    """Map each covariate term to its alphas in all cells, and each other parameter to itself."""
    alphas = [name for name in names if name.startswith("alpha[")]
    column_terms = [
        term
        for design in problem.designs
        for term, columns in group_names_by_term(design).items()
        for _ in columns
        if term != "Intercept"
    ]
    alpha_terms = np.repeat(column_terms, len(alphas) // max(len(column_terms), 1))
    term_by_name = dict(zip(alphas, alpha_terms, strict=False))
    return merge_terms({str(term_by_name.get(name, name)): [name]} for name in names)
