"""The base class of the ecological models' results."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from sm_ei.arguments import PREDICT_KEYWORDS, check_flags, check_keywords
from sm_ei.base.changes import Change, check_change
from sm_ei.base.draws import Quantity, tabulate_statistics
from sm_ei.base.model import Description
from sm_ei.base.summarised import Contents
from sm_ei.base.summary import Facts, FormattedNumber, Table
from sm_ei.data.rows import Rows
from sm_ei.diagnostics.residuals import Residuals
from sm_ei.diagnostics.suite import DiagnosedResults
from sm_ei.ecological.analysis.differences import compute_count_shifts, compute_differences
from sm_ei.ecological.models.backend import Backend
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from sm_ei.ecological.models.contextual.prior import ContextualPrior
from sm_ei.ecological.models.contextual.survey_check import SurveyCheck
from sm_ei.ecological.posterior.table import ContextualPosterior, TablePosterior
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.ecological.prediction import PredictionMixin, Predictive
from sm_ei.ecological.problem import Predictors, Problem
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import ConvergenceWarning, DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.numerics.progress import with_progress
from sm_ei.storage import State
from sm_ei.storage.records import as_state, from_state


class BackendProvider(Protocol):
    """An ecological model as its results see it. After ``remove_data``, both members raise."""

    problem: Problem

    @property
    def backend(self) -> Backend: ...


def add_contextual_fit(
    record: EcologicalRecord, estimator: ContextualEstimator
) -> EcologicalRecord:
    """Return ``record`` with the contextual model's fit, from the same ``draws`` and seed."""
    contextual = estimator.estimate(record.draws, record.seed)
    warn_unless_converged(contextual.problems, "For the contextual model: ")
    return replace(record, contextual=contextual, contextual_prior=as_state(estimator.prior))


# Saveable.load replaces statsmodels' load, and has another signature.
class EcologicalResults(TableResults, PredictionMixin, DiagnosedResults):  # ty: ignore[incompatible-method-override]
    """A fitted ecological model."""

    description: Description
    _record_class = EcologicalRecord
    _title: ClassVar[str] = "Ecological inference"
    _parameter_note: ClassVar[str] = ""

    def _set_up(
        self,
        model: BackendProvider,
        record: EcologicalRecord,
        adjusted: State | None = None,
        is_loaded: bool = False,
    ) -> None:
        super()._set_up(model, record)
        self._answer, self._stored = record.answer, adjusted

        def build_unit_draws() -> UnitDraws:
            if is_loaded:
                return model.backend.restore_unit_draws(record)
            return model.backend.build_unit_draws(record.working, record.params, record.seed)

        self._model_posterior = TablePosterior(
            record.totals, lambda: model.problem, build_unit_draws
        )

    @cached_property
    def _contextual(self) -> ContextualPosterior:
        estimator, record = self.model.contextual_estimator, self.record
        if not (self._is_adjusted or record.contextual):  # formats 1 to 3 predate that model
            record = add_contextual_fit(record, estimator)
        if record.contextual_prior not in (None, as_state(estimator.prior)):
            estimator = replace(
                estimator, prior=from_state(ContextualPrior, record.contextual_prior)
            )
        return estimator.posterior(record.contextual or record)

    def _restore(self, state: State, **stored: Any) -> None:
        super()._restore(state, adjusted=state["adjusted"], is_loaded=True, **stored)

    @property
    def _survey_check(self) -> SurveyCheck | None:
        return self.record.survey_check

    @property
    def _backend_and_record(self) -> tuple[Backend, EcologicalRecord]:
        return self.model.backend, self.record

    @property
    def _mode(self) -> Array:
        """The working parameters at the posterior mode."""
        return self.model.backend.parameterization.to_working(self.record.params)

    @cached_property
    def _predictive_at_mode(self) -> Any:
        """The backend's own ``Predictive`` of the fitted units."""
        units = self.model.problem.predictors()
        return self.model.backend.build_predictive(self._mode[None], units, self.seed)

    @property
    def _primary_record(self) -> EcologicalRecord:
        """The record of ``posterior``."""
        contextual = self.record.contextual
        return contextual if contextual and self.is_calibrated else self.record

    @property
    def _convergence_problems(self) -> list[str]:
        return list(dict.fromkeys([*self.record.problems, *self._primary_record.problems]))

    @property
    def ess(self) -> float:
        """The effective number of draws: the least over the aggregate rates, or all if independent."""
        return self._primary_record.ess

    @property
    def converged(self) -> bool:
        """Whether the mode and the sampler passed their checks. The summary says what failed."""
        return not self._convergence_problems

    @property
    def log_marginal_likelihood(self) -> float:
        """The log marginal likelihood, by sampling. NaN with ``draws=0`` or an improper prior."""
        return self.record.log_marginal

    @property
    def log_marginal_likelihood_error(self) -> float:
        """The Monte Carlo standard error of ``log_marginal_likelihood``."""
        return self.record.log_marginal_error

    @property
    def log_marginal_likelihood_laplace(self) -> float:
        """The log marginal likelihood by Laplace's approximation, equation 14 of Imai and King."""
        return self.record.log_marginal_laplace

    @cached_property
    def param_draws(self) -> pd.DataFrame:
        """Posterior draws of the parameters. For a named model, row k goes with row k of ``draws()``."""
        self.posterior.require_draws()
        values = self.model.backend.parameterization.to_params(self.record.working)
        return pd.DataFrame(values, columns=self.params.index).rename_axis("draw")

    @property
    def _residuals(self) -> Residuals:
        raise DataError("This model has no residuals to test.")

    @property
    def _covariates(self) -> dict[str, Array]:
        return self.model.problem.covariates

    def _build_predictive(
        self, exog: Any, total: Any, draw_count: int | None = None
    ) -> tuple[Rows, Predictive]:
        self.posterior.require_draws()
        backend, working = self.model.backend, self.record.working[:draw_count]
        units = self.model.problem.predictors(exog, total, backend.predicts_counts)
        return units.rows, backend.build_predictive(working, units, self.seed)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The expected outcome shares of the fitted units."""
        return self.predict()

    def predict(
        self, exog: Any = None, total: Any = None, **options: Any
    ) -> pd.Series | pd.DataFrame:
        """The expected outcome shares at the mode, given the groups' shares and the covariates.

        These describe places. For a unit of one group alone they are not that group's estimated rates,
        since they include the effect of living there.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the groups are counts and the
            fit did not name a column for it.
        **options
            statsmodels' other keywords: their defaults are accepted, and the rest say what to use.

        Returns
        -------
        Series or DataFrame
            By unit: the first outcome's share under King's model, and otherwise a column for each.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(draws=0)
        >>> results.predict(overseas.loc[["Escambia"]]).round(2).to_dict()
        {'Escambia': 0.39}
        """
        check_keywords(options, PREDICT_KEYWORDS)
        rows, shares = self.model.backend.predict_shares(self.params.to_numpy(), exog, total)
        index = rows.labels if exog is None else rows.table_index
        names = self.record.totals.outcome_names
        if shares.ndim == 1:
            return pd.Series(shares, index, name=names[0])
        return pd.DataFrame(shares, index, names)

    @with_progress
    @check_flags
    def first_difference(
        self, quantity: Quantity, change: Change, alpha: float = 0.05, counts: bool = False
    ) -> pd.DataFrame:
        """How a quantity moves when covariates rise in every unit.

        Each draw's rates move by the change in the model's expected rates. The groups keep their
        sizes, and the outcomes' totals are free to move.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        change : mapping or float
            Amounts by the name of a column or a term, or one amount for every term.
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Pass ``quantity`` numbers of people, not rates.

        Returns
        -------
        DataFrame
            One row: the change's ``estimate``, ``std_err`` and interval ``ci_*``.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid | ballots", overseas, total="ballots").fit(rng=0)
        >>> results.first_difference(lambda d: d["invalid", "gore"], {"ballots": 10}).shape
        (1, 4)
        """
        check_change(change, self.model.problem.designs)
        values = self._draw_differences(quantity, change, counts)
        return tabulate_statistics({self.description.formula: values}, alpha, "model")

    def _draw_differences(self, quantity: Quantity, change: Change, counts: bool) -> Array:
        """Return the first difference of ``quantity`` in each of the fitted model's draws."""
        self.posterior.require_draws()

        def predict_table(working: Array, units: Predictors, people: Array) -> Array:
            predictive = self.model.backend.build_predictive(working, units, self.seed)
            return predictive.compute_expected_table(people)

        problem, record = self.model.problem, self.record
        shifts = compute_count_shifts(problem, record.working, predict_table, change)
        return compute_differences(record.totals, shifts, quantity, counts)

    def _build_contents(self, alpha: float) -> Contents:
        record = self.record
        facts: Facts = {
            "No. units": FormattedNumber(self.nobs, ",.0f"),
            "No. people": FormattedNumber(record.totals.sizes.sum(), ",.0f"),
            "Converged": "yes" if self.converged else "NO",
            "Seed": str(self.seed),
        }
        if np.isfinite(self.llf):
            facts["Log-likelihood"] = FormattedNumber(self.llf, ".3f")
        if np.isfinite(record.log_marginal_error):
            value, error = FormattedNumber(record.log_marginal, ".2f"), record.log_marginal_error
            facts["Log marginal lik."] = f"{value} ± {error:.2f}" if error else value
        if np.isfinite(record.log_marginal_laplace) and record.log_marginal_error != 0:
            facts["By Laplace"] = FormattedNumber(record.log_marginal_laplace, ".2f")
        if np.isfinite(self.ess):
            facts["Effective draws"] = FormattedNumber(self.ess, ",.0f")
        tables, notes = self._format_rate_tables(alpha, record.between_share)
        notes.insert(0, self._describe_convergence())
        table = None
        if len(self.params):
            table = Table.from_frame(
                "Parameters at the posterior mode", self._format_parameter_table(alpha)
            )
            tables.append(table)
            notes.append(
                f"{self._parameter_note} Their errors come from the curvature at the mode. "
                f"Prior: {record.prior}."
            )
        title = f"{self._title}: {self.description.formula}"
        return Contents(title, facts, tables, [*notes, *map(str, self.description.notes)], table)

    def _describe_convergence(self) -> str:
        if not self.converged:
            return describe_nonconvergence(self._convergence_problems)
        if not len(self.params):
            return "This model has no parameters to estimate."
        if self.record.totals.size == 1:
            return "The mode was found. With draws=0 these are estimates at the mode, with no intervals."
        return (
            f"The fit converged: the mode was found, and the rates rest on {self.ess:,.0f} "
            "effective draws."
        )


def describe_nonconvergence(problems: list[str]) -> str:
    return (
        f"The fit has NOT converged: {'; '.join(problems)}. Do not rely on its estimates or "
        "intervals; the bounds still hold. Increase draws=, which lets the sampler run longer. "
        "If that fails too, pool rare categories, use fewer covariates, and check for outliers."
    )


def warn_unless_converged(problems: list[str], prefix: str = "") -> None:
    if problems:
        notice = Notice("not_converged", prefix + describe_nonconvergence(problems))
        warn(notice, ConvergenceWarning)
