"""A fitted screen."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_flags
from sm_ei.base.data_removal import DataRemovable
from sm_ei.base.model import Description, ModelWithoutData
from sm_ei.base.summary import Abbreviated, Note, Summary, abbreviate
from sm_ei.data.rows import ZERO_TOTAL
from sm_ei.numerics import Array
from sm_ei.regression.outliers import plots
from sm_ei.regression.outliers.errors import ErrorModel, UnitFeatures
from sm_ei.regression.outliers.predictive import CountPredictive
from sm_ei.regression.outliers.robust import RobustFit
from sm_ei.regression.outliers.screening import Screening, Totals
from sm_ei.regression.outliers.table import read_labels, select_rows
from sm_ei.regression.outliers.trend import MIN_REGION_SIZE, Regions
from sm_ei.screening import wording
from sm_ei.screening.aggregates import ScreenAggregates
from sm_ei.screening.forensics.patterns import Patterns, find_patterns
from sm_ei.screening.forensics.problem import mask_fractional
from sm_ei.screening.forensics.wording import describe_findings as describe_patterns
from sm_ei.screening.swaps import find_swapped_outcomes, find_swapped_units
from sm_ei.storage import State, restore, serialize
from sm_ei.storage.records import as_state, from_state
lazy from sm_ei.screening.model import Screen


@dataclass(frozen=True)
class OutcomeRecord:
    """The fit of one outcome. Saved files store these fields."""

    logit: Array
    testable: Array
    units: UnitFeatures
    errors: ErrorModel
    pvalue: Array
    smoothed: list[str]

    @classmethod
    def from_fit(cls, fit: RobustFit) -> OutcomeRecord:
        source = fit.predictive
        return cls(
            source.logit, source.testable, source.units, source.errors, source.pvalue, fit.smoothed
        )


@dataclass(frozen=True)
class ScreenRecord:
    """The fit of a screen. After ``remove_data``, ``aggregates`` replaces the outcomes' ``records``."""

    records: list[OutcomeRecord]
    versions: dict[str, str]
    totals: Totals | None = None
    aggregates: ScreenAggregates | None = None


class ScreenResults(DataRemovable, Abbreviated):
    """What :func:`sm_ei.screen` returns.

    Attributes
    ----------
    outcomes : list of str
        The outcomes that were screened.
    nobs : int
        The number of units used. ``model.audit`` lists the others.
    smoothed : dict
        By outcome, the covariates that got a spline.
    tail_df : Series
        By outcome, the degrees of freedom of the errors' t distribution: lower is heavier.
    versions : dict
        The versions of the software that made this result.

    References
    ----------
    Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling using
    the t distribution. *Journal of the American Statistical Association* 84(408), 881–896.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
    >>> results.outcomes, results.nobs
    (['buchanan'], 67)
    """

    converged = True

    def __init__(self, model: Screen, record: ScreenRecord) -> None:
        self._set_up(model, record)

    def _set_up(self, model: Screen | None, record: ScreenRecord) -> None:
        self._record, self.versions = record, dict(record.versions)
        if stored := record.aggregates:
            # The placeholder raises UnavailableError for every member that needs the data.
            description = Description(stored.formula, "", [], stored.unit_count, [])
            self.model, self.nobs = cast("Screen", ModelWithoutData(description)), stored.unit_count
            smoothed, tail_df = stored.smoothed, stored.tail_df
        else:
            assert model is not None
            self.model, self.nobs = model, model.nobs
            outcomes = zip(model.problem.names, record.records, strict=True)
            smoothed = {name: outcome.smoothed for name, outcome in outcomes}
            tail_df = [outcome.errors.df for outcome in record.records]
        self.outcomes, self.smoothed = list(smoothed), deepcopy(smoothed)
        self.tail_df = pd.Series(tail_df, self.outcomes)

    def _build_brief(self) -> Summary:
        facts = self._aggregates.build_facts_table(0.05)
        if self._record.aggregates:
            return abbreviate(facts, self._aggregates.notes[:2])
        screening, fit = self.screening, wording.describe_fit(self.screening)
        notes: list[Note] = [wording.describe_detection_limit(screening, 0.05)]
        if self.patterns.count_flags(0.05):
            notes += describe_patterns(self.patterns, 0.05)[:2]
        notes += [fit] if fit.code == "misfit" else []
        return abbreviate(facts, notes + wording.describe_flags(screening, 0.05)[:3])

    @cached_property
    def patterns(self) -> Patterns:
        """The tests of whole percentages and spikes, which detect errors that many units share."""
        problem, quantities = self.model.problem, {}
        for name, count, is_bounded in zip(
            self.outcomes, problem.counts.T, problem.bounded, strict=True
        ):
            pair = np.array([count, problem.rows.sizes])
            # Testing only the whole counts among others would select round percentages.
            # Totals of 0 are below the minimum, so their tests are NaN.
            is_testable = is_bounded and not mask_fractional(pair).any()
            quantities[name] = np.rint(pair) if is_testable else np.zeros_like(pair)
        return find_patterns(quantities, problem.regions, ["whole_percentages", "spikes"])

    @check_flags
    def get_pattern_tests(self, by_region: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Each outcome's tests of whole percentages and spikes, as in :func:`sm_ei.run_forensics`.

        Parameters
        ----------
        by_region : bool
            Give each region's tests, not the whole table's.
        alpha : float
            The familywise error rate of these tests.

        Returns
        -------
        DataFrame
            As from ``ForensicsResults.get_tests``, with the outcome as ``quantity``. An outcome is
            NaN if any of its counts is not whole, or if it may exceed the total.

        References
        ----------
        Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
        falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.screen("bush ~ lpop + whit", florida, total="n")
        >>> results.get_pattern_tests()["flagged"].tolist()
        [False, False]
        """
        return self.patterns.tabulate_tests(by_region, alpha)

    def _describe_scope(self, alpha: float) -> list[Note]:
        """State what could have been missed, any patterns, and whether the limits are calibrated."""
        return [
            wording.describe_detection_limit(self.screening, alpha),
            *describe_patterns(self.patterns, alpha),
            wording.describe_fit(self.screening),
        ]

    @cached_property
    def screening(self) -> Screening:
        """The tests of the units, from which the table, the plots and the report are all made."""
        return self._build_screening(self.model.rows.labels)

    def _build_screening(self, labels: pd.Index) -> Screening:
        problem, predictives, tests = self.model.problem, [], {}
        for index, fit in enumerate(self._record.records):
            counts = problem.get_logits(index)
            predictive = CountPredictive(counts, fit.logit, fit.testable, fit.units, fit.errors)
            predictives.append(predictive)
            tests[problem.names[index]] = replace(predictive.build_tests(), pvalue=fit.pvalue)
        unit_swaps = find_swapped_units(predictives, problem.region_codes)
        swaps = {cell: labels[unit] for cell, unit in unit_swaps.items()}
        for cell, outcome in find_swapped_outcomes(predictives).items():
            swaps[cell] = swaps.get(cell, "the rest") if outcome is None else problem.names[outcome]
        notes = [*map(self._describe_outcome, range(len(tests))), *self._describe_regions()]
        rows, totals, min_df = problem.rows, self._record.totals, self.model.min_df
        empty_units = []
        for change in rows.changes:
            if totals and change.reason.code == ZERO_TOTAL.code:
                empty_units.extend(rows.table_index[change.positions])
        return Screening(
            tests, labels, "holm", notes, problem.regions, swaps, min_df, totals, empty_units
        )

    def _describe_outcome(self, index: int) -> str:
        problem, name = self.model.problem, self.outcomes[index]
        text = f"Read {name} as {problem.measures[index]}, and fitted it "
        if problem.bounded[index]:
            text += "as a share of the total, on the logit scale."
        else:
            text += "by its ratio to the total, which it may exceed, on the log scale."
        if smoothed := self.smoothed[name]:
            text += f" A straight line misfits, so there is a spline in {', '.join(smoothed)}."
        return f"{text} Its errors have the tails of a t with {self.tail_df[name]:.0f} degrees of freedom."

    def _describe_regions(self) -> list[str]:
        if (codes := self.model.problem.region_codes) is None:
            return []
        if (regions := Regions.from_codes(codes)) is None:
            return [
                f"The regions were not used: there is only one, or none has {MIN_REGION_SIZE} units."
            ]
        notes = ["Each region has its own level, so an error in a whole region is not seen."]
        if isolated_count := int(regions.is_isolated.sum()):
            notes.append(
                f"Units in regions of fewer than {MIN_REGION_SIZE} ({isolated_count:,} in all) are "
                "predicted from the other regions, and have wider limits."
            )
        return notes

    @cached_property
    def _aggregates(self) -> ScreenAggregates:
        if self._record.aggregates:
            return self._record.aggregates
        screening, regions = self.screening, self.model.problem.regions
        notes = [*map(str, self._describe_scope(0.05)), *screening.notes]
        notes += [notice.remove_labels().message for notice in self.model.rows.list_notices()]
        return ScreenAggregates(
            formula=self.model.formula,
            unit_count=self.nobs,
            region_count=None if regions is None else regions.nunique(),
            smoothed=deepcopy(self.smoothed),
            tail_df=self.tail_df.tolist(),
            adjusted_pvalues=np.sort(screening.rank_rows(0.05).table["pvalue_adjusted"]),
            checks=screening.checks.reset_index().to_dict("list"),
            detectable=wording.format_detectable(screening, 0.05),
            pattern_pvalues=np.sort(self.patterns.adjusted_pvalues),
            notes=notes,
        )

    @check_flags
    def outlier_test(
        self,
        method: str = "holm",
        alpha: float = 0.05,
        labels: ArrayLike | None = None,
        order: bool | None = None,
        cutoff: float | None = None,
    ) -> pd.DataFrame:
        """Test each unit against its prediction from the other units, smallest p-value first.

        Parameters
        ----------
        method : str
            The adjustment for the number of tests: ``"bonferroni"``, ``"sidak"``, ``"holm"``,
            ``"holm-sidak"``, ``"simes-hochberg"``, ``"hommel"``, ``"fdr_bh"`` or ``"fdr_by"``, or
            statsmodels' abbreviation of one, such as ``"bonf"``. With the last two, ``alpha`` is
            the false discovery rate.
        alpha : float
            The familywise error rate over all units and outcomes. The intervals have level 1 − alpha.
        labels : array_like, optional
            A label for each unit, in place of the table's. A Series is matched by its index.
        order : bool, optional
            True sorts by the absolute ``student_resid``, largest first, and False keeps the table's
            order. By default the rows are sorted by ``pvalue``.
        cutoff : float, optional
            Keep only the rows whose ``pvalue_adjusted`` is below this.

        Returns
        -------
        DataFrame
            By unit, or by unit and ``outcome`` if there are several. A unit that the others cannot
            predict comes last, as NaN. The columns are:

            - ``region`` if given, ``total``, ``observed``, and ``predicted`` with ``obs_ci_*``;
            - ``excess`` of the count over its prediction, and ``excess_points``, per 100 of the total;
            - ``student_resid``, the two-sided ``pvalue``, ``pvalue_adjusted`` and ``outlier``;
            - ``flag_lower`` and ``flag_upper``, the counts past which the unit is flagged;
            - ``detectable`` and ``detectable_points``: an error this large, either way, is flagged
              four times in five, and a smaller one could have been missed. It is the whole total
              where the unit is too small for that;
            - ``swapped_with``: the outcome or unit with whose count this one would be ordinary,
              or else ``""``;
            - with ``expected_total``: the ``total_predicted``, and ``total_unusual`` where the total is
              outside its 95% limits.

        References
        ----------
        Holm, S. (1979). A simple sequentially rejective multiple test procedure. *Scandinavian
        Journal of Statistics* 6(2), 65–70.

        Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and
        powerful approach to multiple testing. *Journal of the Royal Statistical Society B* 57(1),
        289–300.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
        >>> list(results.outlier_test().query("outlier").index)
        ['Palm Beach']
        """
        screening = self.screening
        if labels is not None:
            screening = self._build_screening(read_labels(labels, self.model.rows))
        ranking = screening.rank_rows(alpha, method)
        table = select_rows(ranking.rows if order is None else ranking.table, bool(order), cutoff)
        if len(self.outcomes) == 1:
            return table.drop(columns="outcome")
        return table.set_index("outcome", append=True)

    def diagnostics(self) -> pd.DataFrame:
        """Whether the model fits: how many units lie outside their limits, by size and prediction.

        Returns
        -------
        DataFrame
            By outcome and group: ``units``, the shares ``below_95``, ``above_95``, ``below_50`` and
            ``above_50`` of the 95% and 50% limits, and ``passed``. That is False on clear evidence
            that a share which should be 2.5% is over 5%, or one of 25% is over 35%.

        References
        ----------
        Gneiting, T., Balabdaoui, F. and Raftery, A. E. (2007). Probabilistic forecasts, calibration
        and sharpness. *Journal of the Royal Statistical Society B* 69(2), 243–268.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
        >>> bool(results.diagnostics()["passed"].all())
        True
        """
        if stored := self._record.aggregates:
            return pd.DataFrame(stored.checks).set_index(["outcome", "group"])
        return self.screening.checks.copy()

    def plot_funnel(
        self,
        alpha: float = 0.05,
        ax: Axes | None = None,
        *,
        method: str = "holm",
        outcome: str | None = None,
    ) -> Figure:
        """Each unit's excess in points against its size, with the limits and the outliers named.

        Parameters
        ----------
        alpha : float
            As for ``outlier_test``.
        ax : matplotlib Axes, optional
            Where to draw one outcome; by default, a new figure.
        method : str
            As for ``outlier_test``.
        outcome : str, optional
            The one to show; by default each has a panel.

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
        >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
        >>> [name.get_text() for name in results.plot_funnel().axes[0].texts]
        ['Palm Beach']
        """
        return plots.plot_funnels(self.screening, outcome, alpha, method, ax)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The detection limit, any patterns, the most extreme units, and how to read the flags.

        Parameters
        ----------
        alpha : float
            As for ``outlier_test``.

        Returns
        -------
        Summary
            Tables and notes, which print as text and convert to HTML, LaTeX or CSV.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
        >>> results.summary().tables[1].cells[1][0]
        'Palm Beach'
        """
        tables = [self._aggregates.build_facts_table(alpha)]
        if self._record.aggregates:
            return Summary(tables, self._aggregates.notes)
        screening = self.screening
        tables.append(wording.build_leading_table(screening, alpha))
        notes = [*self._describe_scope(alpha), wording.describe_chance(screening, alpha)]
        notes += wording.describe_findings(screening, alpha)
        notes += [*screening.notes, *self.model.rows.notes()]
        return Summary(tables, notes)

    def _copy_without_data(self) -> Self:
        return self._copy_with(None, ScreenRecord([], self.versions, None, self._aggregates))

    def _get_state(self) -> State:
        model = None if self._record.aggregates else serialize(self.model)
        return as_state(self._record) | {"model": model}

    def _restore(self, state: State) -> None:
        state = dict(state)
        model = state.pop("model")
        self._set_up(model and restore(model), from_state(ScreenRecord, state))
