"""The average of ecological fits. Its draws are a mixture of theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sm_ei.arguments import PREDICT_KEYWORDS, check_flags, check_keywords
from sm_ei.base.average.components import (
    AverageRecord,
    Components,
    Renaming,
    build_mixture,
    collect_terms,
    compute_model_weights,
    read_estimates,
)
from sm_ei.base.average.results import AVERAGE, Average
from sm_ei.base.changes import Change, check_change
from sm_ei.base.draws import Quantity
from sm_ei.base.summary import Note, Table
from sm_ei.data import formulas
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.absorption import ABSORPTION
from sm_ei.ecological.margins import divide
from sm_ei.ecological.model import copy_with_prior
from sm_ei.ecological.models.contextual.survey_check import SurveyCheck
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import Answer, ContextualPosterior, Mixture, TablePosterior
from sm_ei.ecological.prediction import PredictionMixin, PredictiveSampler
from sm_ei.ecological.problem import CONFOUNDERS
from sm_ei.ecological.results import EcologicalResults
from sm_ei.ecological.table_results import TableResults
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import allocate_counts, normalise
from sm_ei.numerics.normal import SquareNormal
from sm_ei.numerics.progress import with_progress
from sm_ei.storage import State

# A model with at least this weight can change the average's interval.
_MIN_NOTABLE_WEIGHT = 0.05


@dataclass(frozen=True, kw_only=True)
class EcologicalAverageRecord(AverageRecord):
    """``counts`` and ``shuffle`` are the fields of the draws' ``Mixture``."""

    totals: AggregateDraws
    counts: Array
    shuffle: Array
    ess: float
    between_rates: Array  # the share of each rate's variance that lies between the models
    between_share: list[float]
    is_adjusted: bool = False
    answer: Answer
    model_method: str
    survey_check: SurveyCheck | None = None  # of the model with the most weight


@dataclass(frozen=True)
class _MixturePredictive:
    """Each fit's predictive sampler, with its indices of the rows that every fit can predict."""

    components: Sequence[tuple[PredictiveSampler, Array]]

    def draw(self, units: slice | Array, rng: np.random.Generator) -> tuple[Array, Array]:
        draws = [sampler.draw(indices[units], rng) for sampler, indices in self.components]
        means, shares = zip(*draws, strict=True)
        return np.concatenate(means, axis=-1), np.concatenate(shares, axis=-1)


# Saveable.load replaces statsmodels' load, and has another signature.
class EcologicalAverage(  # ty: ignore[incompatible-method-override]
    TableResults, PredictionMixin, Average[EcologicalResults]
):
    """An average of ecological fits, with the tables and plots of a single one.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> formulas = ["gore ~ invalid", "gore ~ invalid | ballots"]
    >>> fits = [sm_ei.ei(f, overseas, total="ballots").fit(rng=0) for f in formulas]
    >>> sm_ei.bma(fits).estimates().index[0]
    ('invalid', 'gore')
    """

    converged = True  # bma takes only fits that converged
    _record_class = EcologicalAverageRecord
    _method_note: ClassVar[str] = (
        "Weights measure how well each model fits the margins. They do not protect against "
        "aggregation bias: a model can win by far and still miss the truth."
    )

    def _set_up(
        self,
        model: Components[EcologicalResults],
        record: EcologicalAverageRecord,
        adjusted: State | None = None,
    ) -> None:
        super()._set_up(model, record)
        self.method, mixture = record.model_method, Mixture(record.counts, record.shuffle)
        self._model_posterior = TablePosterior(
            record.totals,
            lambda: model.fits[0].model.problem,
            lambda: mixture.mix_units([fit._model_posterior for fit in model.fits]),
        )
        self._stored, self._is_adjusted, self._answer = adjusted, record.is_adjusted, record.answer

    @cached_property
    def _contextual(self) -> ContextualPosterior:
        """The mixture of the fits' contextual posteriors.

        If it is reported in place of the fitted models, it has their ``weights``. Otherwise it is
        weighted by the contextual model's marginal likelihoods.
        """
        components = [fit._contextual for fit in self.model.fits]
        weights = self.record.models.weight
        if self._answer != "calibrated" or self._is_adjusted:
            log_marginals = [component.log_marginal() for component in components]
            with np.errstate(divide="ignore"):
                weights = normalise(np.log(self._prior) + log_marginals)
        sizes = np.array([component.posterior.totals.size for component in components])
        return Mixture.from_weights(weights, sizes, self.seed).mix_contextual(components)

    @property
    def _survey_check(self) -> SurveyCheck | None:
        return self.record.survey_check

    def _restore(self, state: State, **stored: Any) -> None:
        super()._restore(state, adjusted=state["adjusted"])

    @classmethod
    def _create(
        cls,
        fits_by_name: Mapping[Any, EcologicalResults],
        prior: Any,
        method: str,
        seed: int,
        notes: Sequence[Notice],
    ) -> Self:
        fits = list(fits_by_name.values())
        if method == "sampling":
            log_marginals = np.array([fit.log_marginal_likelihood for fit in fits])
            errors = np.array([fit.log_marginal_likelihood_error for fit in fits])
        else:
            log_marginals = np.array([fit.log_marginal_likelihood_laplace for fit in fits])
            errors = np.zeros(len(fits))
        renamings = Renaming.from_designs(fit.model.problem.designs for fit in fits)
        pairs = list(zip(fits, renamings, strict=True))
        terms = [rename(fit.model.problem.terms) for fit, rename in pairs]
        coefficients = [read_estimates(fit, rename(fit.params.index)) for fit, rename in pairs]
        models = compute_model_weights(list(fits_by_name), log_marginals, prior, terms, errors)
        weights, totals = models.weight, [fit.record.totals for fit in fits]
        param_names, coefficient_mixture = build_mixture(weights, coefficients)
        mixture = Mixture.from_weights(weights, np.array([sums.size for sums in totals]), seed)
        answers = {fit._answer for fit in fits}
        answer: Answer = answers.pop() if len(answers) == 1 else "calibrated"
        reported_totals = totals
        if answer == "calibrated":
            reported_totals = [fit.posteriors.adjusted.totals for fit in fits]
        mixture_ess = 1 / (weights**2 / [fit.ess for fit in fits]).sum()
        record = EcologicalAverageRecord.from_mixture(
            coefficient_mixture,
            models,
            seed,
            method,
            totals=mixture.mix_sums(totals),
            counts=mixture.counts,
            shuffle=mixture.shuffle,
            ess=float(min(mixture.counts.sum(), mixture_ess)),
            between_rates=_compute_between_share(weights, reported_totals),
            between_share=fits[0].record.between_share,
            is_adjusted=fits[0]._is_adjusted,
            answer=answer,
            model_method=fits[0].method,
            survey_check=fits[weights.argmax()].record.survey_check,
        )
        description = replace(
            fits[0].description,
            formula=formulas.split(fits[0].description.formula, "|")[0],
            param_names=param_names,
            terms=collect_terms(fits, renamings),
            notes=[*notes, *_merge_notices(fits_by_name, weights)],
        )
        return cls(Components(description, fits), record)

    def _reweight(self, prior: Any, scale: float) -> Self:
        fits = self.results
        for name, fit in fits.items():
            if scale != 1 and (model := fit.model).problem.terms:
                scaled_prior = replace(model.prior, alpha_scale=scale * model.prior.alpha_scale)
                model = copy_with_prior(model, scaled_prior)
                fits[name] = model.fit(fit.record.draws, fit.seed)
        return self._create(fits, prior, self.record.method, self.seed, self._failure_notices)

    @property
    def ess(self) -> float:
        """The effective number of draws."""
        return self.record.ess

    @property
    def between_model_share(self) -> pd.Series:
        """The share of each rate's variance that lies between the models."""
        index = self.record.totals.index
        return pd.Series(self.record.between_rates, index, name="between_model_share")

    @property
    def _sampled_fits(self) -> list[tuple[EcologicalResults, int]]:
        """The fits that contribute draws to the mixture, with their numbers of draws."""
        pairs = zip(self.model.fits, self.record.counts, strict=True)
        return [(fit, int(count)) for fit, count in pairs if count]

    @property
    def _covariates(self) -> dict[str, Array]:
        return {name: values for fit in self.model.fits for name, values in fit._covariates.items()}

    def _get_rate_mixture(self) -> list[tuple[float, SquareNormal]]:
        return [
            (count, rates)
            for fit, count in self._sampled_fits
            for _, rates in fit._get_rate_mixture()
        ]

    def _draw_from_model(self, name: Any, **options: Any) -> pd.DataFrame:
        fit = self.results[name]
        return (fit.adjusted() if self.is_calibrated else fit).draws(**options)

    def predict(
        self, exog: Any = None, total: Any = None, **options: Any
    ) -> pd.Series | pd.DataFrame:
        """The models' expected outcome shares, averaged.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the groups are counts and the
            fit did not name a column for it.
        **options
            statsmodels' other keywords. Any value but the default raises an error with a remedy.

        Returns
        -------
        Series or DataFrame
            In the shape of each fit's ``predict``.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> formulas = ["gore ~ invalid", "gore ~ invalid | ballots"]
        >>> fits = [sm_ei.ei(f, overseas, total="ballots").fit(rng=0) for f in formulas]
        >>> sm_ei.bma(fits).predict(overseas.loc[["Escambia"]]).shape
        (1,)
        """
        check_keywords(options, PREDICT_KEYWORDS)
        pairs = zip(self.model.fits, self.weights, strict=True)
        first, *remaining = (weight * fit.predict(exog, total) for fit, weight in pairs)
        return first + sum(shares.to_numpy() for shares in remaining)

    def _build_predictive(self, exog: Any, total: Any) -> tuple[Rows, PredictiveSampler]:
        predictions = [
            fit._build_predictive(exog, total, count) for fit, count in self._sampled_fits
        ]
        rows = predictions[0][0]
        for fit_rows, _ in predictions:
            rows = rows.drop_rows(~np.isin(rows.positions, fit_rows.positions), None)
        components = [
            (sampler, np.searchsorted(fit_rows.positions, rows.positions))
            for fit_rows, sampler in predictions
        ]
        return rows, _MixturePredictive(components)

    @with_progress
    def compare(
        self,
        quantity: Quantity,
        alpha: float = 0.05,
        top: int | None = 100,
        change: Change | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """A quantity under the average and under each model, as in table 7 of Imai and King.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        alpha : float
            The intervals have level 1 − alpha.
        top : int, optional
            The number of models to list, by decreasing weight. None lists all.
        change : mapping or float, optional
            Add a column with each ``first_difference`` for this change.
        **options
            For ``draws``: ``counts``, ``units`` and ``among``. With ``change``, only ``counts``.

        Returns
        -------
        DataFrame
            As from :meth:`Average.compare`.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> formulas = ["gore ~ invalid", "gore ~ invalid | ballots"]
        >>> fits = [sm_ei.ei(f, overseas, total="ballots").fit(rng=0) for f in formulas]
        >>> list(sm_ei.bma(fits).compare(lambda draws: draws["invalid", "gore"]))
        ['estimate', 'std_err', 'ci_lower', 'ci_upper', 'weight']
        """
        if change is not None and set(options) - {"counts"}:
            raise ValueError("change= applies to the whole table, so it takes no units= or among=.")
        table = super().compare(quantity, alpha, top, **options)
        if change is not None:
            differences = self.first_difference(quantity, change, alpha, **options)
            table.insert(4, "first_difference", differences["estimate"])
        return table

    @with_progress
    @check_flags
    def first_difference(
        self, quantity: Quantity, change: Change, alpha: float = 0.05, counts: bool = False
    ) -> pd.DataFrame:
        """The change in a quantity when covariates increase in every unit, by model and averaged.

        Each draw's rates are shifted by the change in the model's expected rates. The groups' sizes
        are fixed, and the outcomes' totals are not.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        change : mapping or float
            Amounts by the name of a column or a term, or one amount for each model's every term.
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Pass ``quantity`` numbers of people, not rates.

        Returns
        -------
        DataFrame
            The change in the quantity, in the shape of ``compare``.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        King, G., Tomz, M. and Wittenberg, J. (2000). Making the most of statistical analyses:
        improving interpretation and presentation. *American Journal of Political Science* 44(2),
        347–361.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> formulas = ["gore ~ invalid", "gore ~ invalid | ballots"]
        >>> fits = [sm_ei.ei(f, overseas, total="ballots").fit(rng=0) for f in formulas]
        >>> sm_ei.bma(fits).first_difference(lambda d: d["invalid", "gore"], {"ballots": 10}).shape
        (3, 5)
        """
        fits = self.results
        designs = [design for fit in fits.values() for design in fit.model.problem.designs]
        check_change(change, designs)
        differences = {
            name: fits[name]._draw_differences(quantity, change, counts)
            for name in self._models_by_weight.index
        }
        draw_counts = allocate_counts(np.sort(self.weights)[::-1], 20_000)
        pairs = zip(differences.values(), draw_counts, strict=True)
        mixed = np.concatenate([np.resize(values, count) for values, count in pairs])
        return self._summarize_by_model({AVERAGE: mixed} | differences, alpha)

    def _build_leading_tables(self, alpha: float) -> tuple[list[Table], list[Note]]:
        tables, notes = self._format_rate_tables(alpha, self.record.between_share)
        share = self.between_model_share.max()
        return tables, [*notes, f"Up to {share:.1%} of a rate's variance lies between the models."]


def _compute_between_share(weights: Array, totals: list[AggregateDraws]) -> Array:
    """Return the share of each rate's variance in the mixture that lies between the models."""
    rates = [sums.draws(counts=False) for sums in totals]
    means = np.array([draws.mean(axis=1) for draws in rates])
    within = weights @ np.array([draws.var(axis=1) for draws in rates])
    between = weights @ (means - weights @ means) ** 2
    return divide(between, between + within)


def _merge_notices(fits: Mapping[Any, EcologicalResults], weights: Array) -> list[Notice]:
    """Return the fits' notices about their covariates, and then the first fit's other notices."""
    notices = []
    for (name, fit), weight in zip(fits.items(), weights, strict=True):
        if (absorption := fit.model.problem.absorption) and weight >= _MIN_NOTABLE_WEIGHT:
            scope = f"That is so of {name!r}, which has {weight:.0%} of the weight."
            notices.append(Notice(ABSORPTION, f"{absorption.notice} {scope}"))
    if any(CONFOUNDERS in fit.description.notes for fit in fits.values()):
        notices.append(CONFOUNDERS)
    shared = next(iter(fits.values())).description.notes
    return notices + [note for note in shared if note.code not in (ABSORPTION, CONFOUNDERS.code)]
