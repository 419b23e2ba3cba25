"""The posteriors of a fit, an average or an adjusted result, and their tables of estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha, check_flags
from sm_ei.base.data_removal import DataRemovable
from sm_ei.base.draws import STATISTICS
from sm_ei.base.model import Description
from sm_ei.base.summary import Note, Summary, Table
from sm_ei.ecological.analysis.comparison import ComparisonLayout
from sm_ei.ecological.analysis.crosstab import build_crosstab
from sm_ei.ecological.analysis.mixin import AnalysisMixin
from sm_ei.ecological.analysis.net_flows import describe_switching
from sm_ei.ecological.methods import Comparison
from sm_ei.ecological.models.backend import Backend
from sm_ei.ecological.models.contextual.survey_check import SurveyCheck, describe_check
from sm_ei.ecological.plots.mixin import PlotMixin
from sm_ei.ecological.plots.styles import build_side_labels
from sm_ei.ecological.posterior.batches import split_unit_sets
from sm_ei.ecological.posterior.calibration import calibrate_draws
from sm_ei.ecological.posterior.sums import (
    BOUNDS,
    WITH_INTERVAL,
    build_estimates_frame,
    tabulate_estimates,
)
from sm_ei.ecological.posterior.table import (
    Answer,
    ContextualPosterior,
    PosteriorPair,
    TablePosterior,
)
from sm_ei.ecological.posterior.units import UnitDraws
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.ecological.summary import (
    ANSWER,
    build_brief,
    describe_answer,
    format_rate_tables,
    list_reliability_notes,
)
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics.progress import with_progress
from sm_ei.storage import State
lazy from sm_ei.ecological.adjusted import AdjustedResults


class TableResults(AnalysisMixin, PlotMixin, DataRemovable):
    """Results that hold a fitted model's posterior and the contextual model's.

    A subclass sets the attributes below, and implements the three properties that raise.
    """

    description: Description
    seed: Any
    #: The name that ``model=`` has for the fitted model; "custom" for a user's own.
    method: str = "custom"
    _model_posterior: TablePosterior
    _answer: Answer = "model"
    _is_adjusted = False  # whether the fitted model is the contextual one
    # The adjusted posterior as a file stored it: its "counts", and the "method" that made them if
    # that was not the contextual model. None for a result that was not loaded.
    _stored: State | None = None

    @property
    def converged(self) -> bool:
        """Whether the fit passed its convergence checks."""
        raise NotImplementedError

    @property
    def _contextual(self) -> ContextualPosterior:
        raise NotImplementedError

    @property
    def _backend_and_record(self) -> tuple[Backend, EcologicalRecord] | None:
        """The fit that ``compare_methods`` may reuse, if these results are of one model."""
        return None

    @property
    def _survey_check(self) -> SurveyCheck | None:
        raise NotImplementedError

    @property
    def survey_note(self) -> Notice | None:
        """Whether the survey and the returns conflict; None without ``survey``."""
        return describe_check(check) if (check := self._survey_check) else None

    def _build_brief(self) -> Summary:
        return build_brief(self.posteriors, self.description.formula, self.converged)

    def get_survey_check(self) -> pd.DataFrame:
        """Each rate in ``survey`` beside the answer from the returns alone.

        An average gives the check of its model with the most weight.

        Returns
        -------
        DataFrame
            By (group, outcome), within each survey's position if there are several. ``survey`` is the
            share of the group's ``respondents``, over the survey's columns. ``estimate`` and the 95%
            interval ``ci_*`` are that rate from the returns alone, in the survey's units. ``pvalue``
            allows for the errors of both, and for the number of rates; below 0.02 it is a ``conflict``.
            A survey without every outcome also has each group's "share of respondents".

        References
        ----------
        Box, G. E. P. (1980). Sampling and Bayes' inference in scientific modelling and robustness.
        *Journal of the Royal Statistical Society A* 143(4), 383–430.

        Examples
        --------
        >>> import pandas as pd
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> counts = pd.DataFrame({"gore": [40, 130], "rest": [90, 240]}, ["invalid", "rest"])
        >>> results = sm_ei.ei("gore ~ invalid", overseas, "ballots", survey=sm_ei.Survey(counts)).fit(rng=0)
        >>> print(results.get_survey_check().loc[("invalid", "gore"), "survey"].round(2))
        0.31
        """
        if not (check := self._survey_check):
            raise DataError("This needs a model that was built with survey=.", code="needs_survey")
        table = pd.DataFrame(check).set_index(["survey_index", "group", "outcome"])
        return table if any(check["survey_index"]) else table.droplevel(0)

    @cached_property
    def posteriors(self) -> PosteriorPair:
        """The fitted model's posterior and the adjusted one, as the analyses and plots take them."""
        if self._is_adjusted:
            adjusted = self._model_posterior
        elif self._stored:
            adjusted = self._restore_adjusted(self._stored)
        else:
            adjusted = self._contextual.posterior
        return PosteriorPair(
            self._model_posterior, adjusted, lambda: self._contextual, self._answer, self.method
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether ``estimate``, ``ci_*`` and ``draws()`` are the contextual model's."""
        return self._is_adjusted or self._answer == "calibrated"

    @property
    def posterior(self) -> TablePosterior:
        """The posterior behind ``estimate``, ``ci_*`` and ``draws()``."""
        return self.posteriors.primary

    @property
    def reported(self) -> TableResults:
        """The results behind verdicts, plots and reports: these, unless a release before 0.7 saved them."""
        return self if self.posteriors.reported is self.posterior else self.adjusted()

    @property
    def adjustment(self) -> str:
        """The method behind the ``adjusted`` columns. A saved result keeps that of its release."""
        return self.legacy_adjustment or "the contextual model"

    @property
    def legacy_adjustment(self) -> str | None:
        """``adjustment`` if the result was saved before the contextual model existed, and otherwise None."""
        return self._stored["method"] if self._stored else None

    @property
    def answer_note(self) -> Notice:
        """Which posterior the summary's estimates come from, and what each assumes."""
        return Notice(ANSWER, describe_answer(self.posteriors, self.adjustment))

    def _restore_adjusted(self, stored: State) -> TablePosterior:
        totals = replace(self._model_posterior.totals, counts=stored["counts"])

        def build_unit_draws() -> UnitDraws:
            # The methods that preceded the contextual model shifted the fitted model's draws.
            source = self._model_posterior if stored["method"] else self._contextual.posterior
            return calibrate_draws(source.unit_draws, totals)

        return TablePosterior(totals, self._model_posterior.get_problem, build_unit_draws)

    def _get_state(self) -> State:
        adjusted = self._stored
        if not (self._is_adjusted or adjusted):
            adjusted = {"counts": self.posteriors.adjusted.totals.counts, "method": None}
        return super()._get_state() | {"adjusted": adjusted}

    def _format_rate_tables(
        self, alpha: float, between_share: Sequence[float]
    ) -> tuple[list[Table], list[Note]]:
        """Return a summary's tables of rates, and its notes on their reliability."""
        notes = list_reliability_notes(self.posteriors, between_share, self.answer_note)
        totals = self.posterior.totals
        if totals.spec.same and totals.spec.seats == 1:
            notes.append(describe_switching(totals, alpha))
        if survey_note := self.survey_note:
            notes.insert(0, survey_note)
        return format_rate_tables(self.posteriors, alpha), notes

    @with_progress
    def adjusted(self) -> AdjustedResults:
        """The posterior that allows for aggregation bias: the contextual model's, of this problem.

        Its estimates are the ``adjusted`` columns of ``estimates``. Each draw satisfies every unit's
        margins, so it also gives counts, sums over subsets of units, and any function of them.

        Returns
        -------
        AdjustedResults
            With the tables and plots of a fit.

        References
        ----------
        Freedman, D. A., Klein, S. P., Sacks, J., Smyth, C. A. and Everett, C. G. (1991). Ecological
        regression and voting rights. *Evaluation Review* 15(6), 673–711.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> list(results.adjusted().draws().columns.names)
        ['group', 'outcome']
        """
        return AdjustedResults(self)

    @with_progress
    @check_flags
    def estimates(
        self, alpha: float = 0.05, counts: bool = False, units: Any = None, among: Any = None
    ) -> pd.DataFrame:
        """Each group's rate of each outcome, over all the units or some of them.

        Parameters
        ----------
        alpha : float
            The intervals hold 1 − alpha of the posterior.
        counts : bool
            Give numbers of people, not rates.
        units : labels, mask, Series or plan, optional
            Sum over these units only, over each level of a Series that is not boolean, or over each
            district of a plan: a table with the columns ``unit``, ``district`` and ``share``.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum: of the voters, say, where ``total`` is
            all adults. ``"voters"`` is every outcome but the model's ``abstain``, and ``"named"``
            leaves out ``rest`` as well.

        Returns
        -------
        DataFrame
            Indexed by (group, outcome), within each level of a grouping. ``estimate`` and
            ``std_err`` are the posterior's mean and standard deviation, ``ci_*`` its
            equal-tailed interval: the named model's, or the contextual model's if none was named.
            ``adjusted*`` are always the contextual model's, which allow for aggregation bias.
            ``bound_*`` are the limits that the margins alone set.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Duncan, O. D. and Davis, B. (1953). An alternative to ecological correlation. *American
        Sociological Review* 18(6), 665–666.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> table = results.estimates()
        >>> table.loc[("invalid", "gore"), ["estimate", "bound_upper"]].round(1).to_dict()
        {'estimate': 0.3, 'bound_upper': 0.8}
        """
        check_alpha(alpha)
        pair = self.posteriors
        if units is None:
            return tabulate_estimates(*pair.sum_primary_and_adjusted(None, among), alpha, counts)
        return pd.concat(
            tabulate_estimates(*pair.sum_primary_and_adjusted(batch, among), alpha, counts)
            for batch in split_unit_sets(units, pair.primary, pair.adjusted)
        )

    @with_progress
    @check_flags
    def table(
        self,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
        normalize: str = "group",
        labels: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """The estimates as a wide table with margins, rounded for publication.

        Counts are whole people, and add up to their totals. A rate is rounded to the leading digit of
        its standard error, at most to a whole percent, and is never rounded to 0 or 1.
        ``estimates`` has the unrounded figures and their intervals.

        Parameters
        ----------
        counts : bool
            Give numbers of people, not rates.
        units : labels, mask, Series or plan, optional
            Sum over these units only, or over each level of a grouping, as in ``estimates``.
        among : list of outcomes, "voters", "named" or "all", optional
            Count only those with these outcomes, as in ``estimates``.
        normalize : {"group", "outcome"}
            What the rates are shares of: where each group went, or where each outcome came from.
        labels : mapping, optional
            The text to show for groups and outcomes, by name.

        Returns
        -------
        DataFrame
            A row for each group and a column for each outcome, and a last of each, ``total``. The
            rows are within each level of a grouping. A rate with no people behind it is NaN. With
            ``seats``, the last column counts people, not their marks.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.table(counts=True)["total"].to_dict()
        {'invalid': 680, 'rest': 1810, 'total': 2490}
        """
        if normalize not in ("group", "outcome"):
            raise ValueError(f"normalize must be 'group' or 'outcome', not {normalize!r}.")
        posterior = self.posteriors.reported
        batches = (posterior.sums(batch, among) for batch in split_unit_sets(units, posterior))
        return pd.concat(
            build_crosstab(sums, None if counts else normalize, build_side_labels(sums, labels))
            for sums in batches
        )

    @with_progress
    @check_flags
    def turnout(self, alpha: float = 0.05, counts: bool = False, units: Any = None) -> pd.DataFrame:
        """Each group's turnout: its rate of every outcome but the model's ``abstain``.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Give numbers of voters, not rates.
        units : labels, mask, Series or plan, optional
            Sum over these units only, over each level of a Series that is not boolean, or over each
            district of a plan: a table with the columns ``unit``, ``district`` and ``share``.

        Returns
        -------
        DataFrame
            The columns of ``estimates``, indexed by group, within each level of a grouping.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> results = sm_ei.ei("o1 + o2 ~ g1 + g2", data, total="n", abstain="rest").fit(rng=0)
        >>> list(results.turnout().index)
        ['g1', 'g2', 'rest']
        """
        check_alpha(alpha)
        primary, adjusted = self.posteriors.sum_primary_and_adjusted(units)
        turnouts = primary.compute_turnout(), adjusted.compute_turnout()
        return tabulate_estimates(*turnouts, alpha, counts).droplevel("outcome")

    @with_progress
    @check_flags
    def draws(self, counts: bool = False, units: Any = None, among: Any = None) -> pd.DataFrame:
        """Equally weighted posterior draws of what ``estimates`` summarises, one a row.

        Row k is the same draw in every call, so draws for different units can be combined. On a large
        table, sets then add up to the total in the mean, and in each draw only approximately.

        Parameters
        ----------
        counts : bool
            Give numbers of people, not rates.
        units : labels, mask, Series or plan, optional
            Sum over these units only, over each level of a Series that is not boolean, or over each
            district of a plan: a table with the columns ``unit``, ``district`` and ``share``.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``.

        Returns
        -------
        DataFrame
            A column for each row of ``estimates``.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> print(results.draws()["invalid", "gore"].mean().round(1))
        0.3
        """
        self.posterior.require_draws()
        return self.posterior.sums(units, among).to_frame(counts)

    @with_progress
    @check_flags
    def unit_estimates(
        self, alpha: float = 0.05, counts: bool = False, units: Any = None, among: Any = None
    ) -> pd.DataFrame:
        """Each group's rate of each outcome in each unit.

        On real returns, King's and Rosen's own intervals cover far fewer units than they state.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Give numbers of people, not rates.
        units : labels or mask, optional
            Give these units only.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``.

        Returns
        -------
        DataFrame
            As ``estimates``, indexed by (unit, group, outcome). A rate with no people behind it is
            NaN.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.unit_estimates(units=["Escambia"]).index[0]
        ('Escambia', 'invalid', 'gore')
        """
        table = adjusted = self.posterior.summarise_units(alpha, counts, units, among)
        if not self.is_calibrated:
            adjusted = self.posteriors.adjusted.summarise_units(alpha, counts, units, among)
        statistics = np.hstack([table[STATISTICS], adjusted[WITH_INTERVAL]])
        return build_estimates_frame(statistics.T, table[BOUNDS].to_numpy().T, table.index)

    @with_progress
    def compare_methods(
        self,
        methods: Sequence[str] | None = None,
        alpha: float = 0.05,
        among: Any = None,
        draws: int = 400,
        threshold: float = 0.9,
        prior: Any = None,
        groups: Sequence[str | list[str]] | None = None,
        candidates: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """This problem's rates by each method that is customary in court, beside the actual vote.

        If this fit is of one of the methods, its draws are reused. The others are fitted with its seed.
        Goodman's regression and the homogeneous units ignore any covariates.

        Parameters
        ----------
        methods : list of str, optional
            Some of ``"contextual"`` (the ``adjusted`` columns), ``"rosen"``, ``"iterative"``,
            ``"goodman"`` and ``"homogeneous"``. By default, all five. For a 2×2 table, ``"king"``
            gives the numbers of ``"iterative"``.
        alpha : float
            The intervals have level 1 − alpha.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``. By default those of
            voters, if the model has an ``abstain`` and is no transition.
        draws : int
            The target effective sample size of each model that has to be fitted.
        threshold : float
            A unit is homogeneous if one group is at least this share of it.
        prior : RxCPrior or KingPrior, optional
            For Rosen's or the iterative model, such as ``RxCPrior.eipack()``.
        groups : list, optional
            The groups to show; by default, all. A list within it is a coalition, named as
            ``"black + latino"``. Its contextual estimate is the sum of its members', and the other
            methods take it as one group.
        candidates : list of str, optional
            The outcomes to show; by default, all. With one seat, Rosen's and King's models take the
            others as one outcome, which is far faster where many candidates ran.

        Returns
        -------
        DataFrame
            A row for each outcome, then ``turnout`` if there is an ``abstain``. The columns are
            (group, method, statistic): ``estimate``, ``ci_lower``, ``ci_upper``, and a ``note`` that
            says why a number is missing or unreliable. The last, ``("all", "actual", "estimate")``, is
            everyone's observed share.

        References
        ----------
        Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
        Voting Equality*. Cambridge University Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(200, mean=(0.7, 0.3), rng=0).data
        >>> table = sm_ei.ei("t ~ x", data, total="n").fit(rng=0).compare_methods()
        >>> table["x", "goodman"]["estimate"].round(1).to_dict()
        {'t': 0.7, 'rest': 0.3}
        """
        layout = ComparisonLayout.from_options(self.posterior, among, groups, alpha, candidates)
        existing = self.posteriors.adjusted.totals, self.legacy_adjustment, self._backend_and_record
        comparison = Comparison(layout, *existing, draws, self.seed, threshold, prior)
        return comparison.tabulate(methods)
