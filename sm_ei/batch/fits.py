"""The results of many fits."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_alpha
from sm_ei.averaging.combine import bma
from sm_ei.base.average.components import ModelPrior
from sm_ei.base.average.results import Average
from sm_ei.base.compat import has_converged
from sm_ei.base.data_removal import DataRemovable
from sm_ei.base.results import Fit
from sm_ei.base.summary import Abbreviated, Note, Summary, Table, abbreviate, format_numbers
from sm_ei.batch import plots
from sm_ei.ecological.analysis.comparison import sort_comparison_columns
from sm_ei.ecological.summary import describe_denominator, format_brief_rates, format_rate_table
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import ConvergenceWarning, DataError
from sm_ei.notices import Notice, RecordedWarning, record_warnings, warn, warn_once_by_code
from sm_ei.numerics.progress import with_progress
from sm_ei.screening.results import ScreenResults
from sm_ei.storage import Saveable, State, restore, serialize
from sm_ei.storage.records import as_state

type Result = Fit | TableResults | ScreenResults
type _Tabulate = Callable[..., pd.DataFrame]  # takes a fit and keyword options

_AGGREGATE_FIELDS = "models", "share", "votes"


class Fits[ResultT: Result = Result](Abbreviated, DataRemovable, Mapping[Any, ResultT]):
    """What :func:`sm_ei.fit_many` returns: a mapping from names to results.

    Attributes
    ----------
    failures : dict
        For each model that could not be fitted, its error's type and message.
    seed : int
        Gives every fit again, as ``fit_many(..., rng=seed)``.
    notices : list of Notice
        Those of :func:`sm_ei.contests`, if it built the models. A report sums them up.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
    >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
    >>> list(fits), fits.failures, fits["gore"].converged
    (['gore', 'bush'], {}, True)
    """

    def __init__(
        self,
        results: Mapping[Any, ResultT],
        failures: dict[Any, str],
        seed: int,
        notices: Sequence[Notice] = (),
    ) -> None:
        self._set_up(results, failures, seed, notices)

    def _set_up(
        self, results: Mapping[Any, ResultT], failures: dict, seed: int, notices: Sequence[Notice]
    ) -> None:
        self._results, self.failures, self.seed = dict(results), dict(failures), seed
        self.notices = list(notices)

    def __getitem__(self, name: Any) -> ResultT:
        if name in self.failures:
            raise KeyError(f"The fit of {name!r} failed: {self.failures[name]}")
        return self._results[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _build_brief(self) -> Summary:
        """Return a row for each model: its status, and its first two groups' largest outcomes."""
        rows = {name: {"status": status} for name, status in self._list_statuses().items()}
        notes = []
        for name, fit in self.items():
            if isinstance(fit, TableResults):
                rates, base = format_brief_rates(fit.posteriors.reported.totals, 1)
                rows[name] |= rates["largest"][:2].to_dict()
                notes.append(f"Each group's largest outcome, in percent{base}, with 95% intervals.")
        frame = pd.DataFrame(list(rows.values()), list(map(str, rows))).fillna("")
        title = f"{len(rows)} fits, {len(self.failures)} failed, seed {self.seed}"
        return abbreviate(Table.from_frame(title, frame), list(dict.fromkeys(notes)))

    def _list_statuses(self) -> dict[Any, str]:
        statuses = {
            name: "converged" if has_converged(cast(Fit, fit)) else "NOT converged"
            for name, fit in self.items()
        }
        return statuses | dict.fromkeys(self.failures, "FAILED")

    def _collect_tables(
        self, tabulate: _Tabulate, options: dict[str, Any]
    ) -> dict[Any, pd.DataFrame]:
        """Call ``tabulate(fit, **options)`` for each fit. An option that is a mapping is by model."""
        if not self:
            raise DataError(f"Every fit failed: {self.failures}")
        by_model = {key: value for key, value in options.items() if isinstance(value, Mapping)}
        for key, values in by_model.items():
            validate_by_model(key, values, [*self, *self.failures])
        tables = {}
        names_by_warning: dict[RecordedWarning, list[Any]] = {}
        for name, fit in self.items():
            if not has_converged(cast(Fit, fit)):
                message = f"{name!r} has not converged. Do not rely on its rows."
                warn(Notice("not_converged", message), ConvergenceWarning)
            fit_options = options | {key: values.get(name) for key, values in by_model.items()}
            try:
                with record_warnings() as recorded:
                    tables[name] = tabulate(fit, **fit_options)
            except DataError as error:
                raise DataError(f"In {name!r}: {error}", code=error.code) from None
            for warning in dict.fromkeys(recorded):
                names_by_warning.setdefault(warning, []).append(name)
        warn_once_by_code(
            (notice.add_prefix(f"In {', '.join(map(repr, names))}: ", models=names), category)
            for (notice, category), names in names_by_warning.items()
        )
        return tables

    def _stack_by_model(self, tabulate: _Tabulate, options: dict[str, Any]) -> pd.DataFrame:
        """Stack the fits' tables under ``model``, with a level for each part of a tuple name."""
        tables = self._collect_tables(tabulate, options)
        depth = len(first) if isinstance(first := next(iter(self)), tuple) else 1
        return pd.concat(tables, names=["model", *[None] * (depth - 1)])

    def _stack_by_contest(self, tabulate: _Tabulate, options: dict[str, Any]) -> pd.DataFrame:
        """Stack the fits' tables under the one level ``contest``, even if their names are tuples."""
        tables = self._collect_tables(tabulate, options)
        stacked = pd.concat(dict(enumerate(tables.values())), names=["contest"])
        index = cast(pd.MultiIndex, stacked.index)
        names = pd.Index(list(tables), tupleize_cols=False)[index.levels[0]]
        return stacked.set_axis(index.set_levels([names], level=[0]))

    def _bind_method(self, method_name: str, *arguments: Any) -> _Tabulate:
        """Return a function that calls an ecological fit's method with ``arguments`` and options."""
        self._require_ecological()
        return lambda fit, **options: getattr(fit, method_name)(*arguments, **options)

    def _require_ecological(self) -> None:
        for name, fit in self.items():
            if not isinstance(fit, TableResults):
                raise DataError(f"This needs ecological fits only, and {name!r} is not one.")

    @with_progress
    def estimates(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Every fit's estimates as one long table. Regressions give their coefficients.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each ecological fit's ``estimates``. Each may be a mapping by model.

        Returns
        -------
        DataFrame
            With ``model`` as the outer level of its index.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
        >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
        >>> fits.estimates().index[0]
        ('gore', 'invalid', 'gore')
        """
        if any(isinstance(fit, TableResults) for fit in self.values()):
            return self._stack_by_model(self._bind_method("estimates", alpha), options)
        return self._stack_by_model(partial(_tabulate_coefficients, alpha=alpha), options)

    @with_progress
    def polarization(
        self,
        group_a: str | list[str],
        group_b: str | list[str],
        alpha: float = 0.05,
        **options: Any,
    ) -> pd.DataFrame:
        """Every fit's ``polarization`` as one long table.

        Parameters
        ----------
        group_a, group_b : str or list of str
            The two groups to compare. A list is a coalition.
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each fit's ``polarization``. Each may be a mapping by model.

        Returns
        -------
        DataFrame
            With ``model`` as the outer level of its index.

        References
        ----------
        Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
        Voting Equality*. Cambridge University Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
        >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
        >>> fits.polarization("invalid", "rest").index[0]
        ('gore', 'gore')
        """
        tabulate = self._bind_method("polarization", group_a, group_b, alpha)
        return self._stack_by_model(tabulate, options)

    @with_progress
    def plot_estimates(
        self,
        groups: Sequence[str] | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
        **options: Any,
    ) -> Figure:
        """Every contest on one plot: each group's rate of each outcome, with its interval.

        Parameters
        ----------
        groups : list of str, optional
            The groups to show; by default, all.
        alpha : float
            The intervals have level 1 − alpha.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **options
            For each ecological fit's ``estimates``. Each may be a mapping by model.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
        >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
        >>> len(fits.plot_estimates(groups=["invalid"]).axes)
        1
        """
        self._require_ecological()
        bases = set()

        def tabulate(fit: TableResults, among: Any = None, **fit_options: Any) -> pd.DataFrame:
            totals = fit.posterior.totals
            table = fit.reported.estimates(alpha, among=totals.resolve_among(among), **fit_options)
            bases.add(describe_denominator(totals, list(table.index.unique("outcome"))))
            return table

        table = self._stack_by_model(tabulate, options)
        base = bases.pop() if len(bases) == 1 else " among those shown for its contest"
        return plots.plot_contests(table, groups, alpha, bool(options.get("counts")), base, ax)

    @with_progress
    def turnout(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Every fit's ``turnout`` as one long table.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each fit's ``turnout``. One given as a mapping is by model.

        Returns
        -------
        DataFrame
            With ``model`` as the outer level of its index.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University
        Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> model = sm_ei.ei("o1 + o2 ~ g1", data, total="n", abstain="rest")
        >>> list(sm_ei.fit_many({"mayor": model}, rng=0).turnout().index)
        [('mayor', 'g1'), ('mayor', 'rest')]
        """
        return self._stack_by_model(self._bind_method("turnout", alpha), options)

    def get_survey_check(self) -> pd.DataFrame:
        """Every fit's ``get_survey_check`` as one long table.

        Returns
        -------
        DataFrame
            With ``model`` as the outer level of its index.

        References
        ----------
        Box, G. E. P. (1980). Sampling and Bayes' inference in scientific modelling and robustness.
        *Journal of the Royal Statistical Society A* 143(4), 383–430.

        Examples
        --------
        >>> import pandas as pd
        >>> import sm_ei
        >>> poll = sm_ei.Survey(pd.DataFrame({"gore": [40, 130], "rest": [90, 240]}, ["invalid", "rest"]))
        >>> model = sm_ei.ei("gore ~ invalid", sm_ei.datasets.load_florida_overseas(), "ballots", survey=poll)
        >>> sm_ei.fit_many({"overseas": model}, rng=0).get_survey_check().index[0]
        ('overseas', 'invalid', 'gore')
        """
        return self._stack_by_model(self._bind_method("get_survey_check"), {})

    @with_progress
    def compare_methods(
        self, methods: Sequence[str] | None = None, alpha: float = 0.05, **options: Any
    ) -> pd.DataFrame:
        """Every fit's ``compare_methods`` as one table: the customary exhibit.

        Parameters
        ----------
        methods : list of str, optional
            Some of ``"contextual"``, ``"rosen"``, ``"iterative"``, ``"goodman"`` and
            ``"homogeneous"``. By default, all.
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each fit's ``compare_methods``. One given as a mapping is by model.

        Returns
        -------
        DataFrame
            With ``model`` as the outer level of its index.

        References
        ----------
        Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
        Voting Equality*. Cambridge University Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> model = sm_ei.ei("o1 + o2 ~ g1", data, total="n", abstain="rest")
        >>> list(sm_ei.fit_many({"mayor": model}, rng=0).compare_methods(["goodman"]).index)
        [('mayor', 'o1'), ('mayor', 'o2'), ('mayor', 'turnout')]
        """
        table = self._stack_by_model(self._bind_method("compare_methods", methods, alpha), options)
        return sort_comparison_columns(table)

    @with_progress
    def performance(self, plan: Any, group: str | list[str], **options: Any) -> pd.DataFrame:
        """Whether the group's preferred candidate won each contest in each district of a plan.

        Parameters
        ----------
        plan : Series, DataFrame or mapping
            Each unit's district, by the labels of the fitted tables; or a table with the columns
            ``unit``, ``district`` and ``share``; or a mapping of such plans by name.
        group : str or list of str
            The group, or the groups of a coalition.
        **options
            For each fit's ``performance``. Each may be a mapping by model.

        Returns
        -------
        DataFrame
            Every fit's ``performance``, indexed by (district, contest), within each of several plans.

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(100, mean=(0.85, 0.35), rng=0).data
        >>> fits = sm_ei.fit_many({"mayor": sm_ei.ei("t ~ x", data, "n", kind="vote")}, rng=0)
        >>> fits.performance(data.index.to_series() // 50, "x").index.tolist()
        [(0, 'mayor'), (1, 'mayor')]
        """
        table = self._stack_by_contest(self._bind_method("performance", plan, group), options)
        outer = table.index.names[1:]
        # Districts are sorted. Plans and contests keep their input order.
        levels = map(table.index.get_level_values, outer)
        keys = [level.factorize(sort=level.name == "district")[0] for level in levels]
        return table.iloc[np.lexsort(keys[::-1])].reorder_levels([*outer, "contest"])

    @with_progress
    def percent_needed(
        self, group: str | list[str], alpha: float = 0.05, **options: Any
    ) -> pd.DataFrame:
        """The group's share of ``total`` at which its preferred candidate breaks even, by contest.

        Parameters
        ----------
        group : str or list of str
            The group, or the groups of a coalition.
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each fit's ``percent_needed``. Each may be a mapping by model.

        Returns
        -------
        DataFrame
            Every fit's ``percent_needed`` as a row. ``estimate``, ``ci_lower`` and ``ci_upper`` are
            fractions: 0 if none of the group is needed, and infinite if no share is enough. The
            interval allows for how areas differ. With several areas in ``units``, the index is
            (contest, area).

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(100, mean=(0.85, 0.35), rng=0).data
        >>> fits = sm_ei.fit_many({"mayor": sm_ei.ei("t ~ x", data, "n", kind="vote")}, rng=0)
        >>> fits.percent_needed("x")["estimate"].round(1).to_dict()
        {'mayor': 0.3}
        """
        self._require_ecological()

        def tabulate(fit: TableResults, **fit_options: Any) -> pd.DataFrame:
            needed = fit.percent_needed(group, alpha, **fit_options)
            if isinstance(needed, pd.DataFrame):
                return needed
            return pd.DataFrame([needed.to_dict()], [None])

        table = self._stack_by_contest(tabulate, options)
        return table.droplevel(1) if table.index.names[1] is None else table

    @with_progress
    def expected_vote(
        self,
        group: str | list[str],
        shares: Sequence[float] | None = None,
        alpha: float = 0.05,
        **options: Any,
    ) -> pd.DataFrame:
        """Every fit's ``expected_vote`` as one long table.

        Parameters
        ----------
        group : str or list of str
            The group, or the groups of a coalition.
        shares : sequence of floats, optional
            The group's shares of ``total``; by default from 0 to 1 in steps of 0.05.
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For each fit's ``expected_vote``. Each may be a mapping by model.

        Returns
        -------
        DataFrame
            Indexed by (contest, group_share), or with several areas by (contest, area, group_share).

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(100, mean=(0.85, 0.35), rng=0).data
        >>> fits = sm_ei.fit_many({"mayor": sm_ei.ei("t ~ x", data, "n", kind="vote")}, rng=0)
        >>> fits.expected_vote("x", [0.5])["estimate"].round(1).to_dict()
        {('mayor', 0.5): 0.6}
        """
        tabulate = self._bind_method("expected_vote", group, shares, alpha)
        return self._stack_by_contest(tabulate, options)

    def bma(self, prior: ModelPrior = None, **options: Any) -> Average[Any]:
        """The :func:`sm_ei.bma` of these fits.

        Parameters
        ----------
        prior : sequence or mapping, optional
            The models' prior weights. By default they are equal.
        **options
            ``method`` and ``rng``, as for :func:`sm_ei.bma`.

        Returns
        -------
        Average
            Of the fits that did not fail.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> models = [sm_ei.boxcox_ols(f"buchanan ~ {x}", florida, "n", 0.5) for x in ["lhisp", "o65"]]
        >>> sm_ei.fit_many(models, progress=False).bma().weights.round(2).tolist()
        [1.0, 0.0]
        """
        return bma(self, prior, **options)

    @with_progress
    def summary(self, alpha: float = 0.05) -> Summary:
        """Which fits converged or failed, and all their estimates.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.

        Returns
        -------
        Summary
            Tables and notes, which print as text and convert to HTML, LaTeX or CSV.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
        >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
        >>> fits.summary().tables[0].title
        '2 fits, seed 0'
        """
        check_alpha(alpha)
        status = self._list_statuses()
        rows = [["model", "status"], *([str(name), text] for name, text in status.items())]
        tables = [Table(f"{len(status)} fits, seed {self.seed}", rows, [0], has_header=True)]
        notes: list[Note] = [f"{name}: {error}" for name, error in self.failures.items()]
        for name, fit in self.items():
            if isinstance(fit, TableResults):
                table = format_rate_table(fit.posteriors.sum_by_label(), alpha, str(name))
                notes.append(fit.answer_note)
            elif isinstance(fit, ScreenResults):
                table = fit.summary(alpha).tables[-1]
                table.title = f"{name}: {table.title}"
            else:
                coefficients = _tabulate_coefficients(fit, alpha).apply(format_numbers)
                table = Table.from_frame(str(name), coefficients)
            tables.append(table)
        return Summary(tables, list(dict.fromkeys(notes)))

    def _copy_without_data(self) -> Self:
        self._get_state()  # raises for statsmodels results
        results = {name: copy.copy(fit) for name, fit in self.items()}
        for fit in results.values():
            fit.remove_data()
        # An error message may quote any value of the table.
        failures = {name: error.partition(":")[0] for name, error in self.failures.items()}
        notices = list(map(_remove_row_details, self.notices))
        return self._copy_with(results, failures, self.seed, notices)

    def _get_state(self) -> State:
        if names := [name for name, fit in self.items() if not isinstance(fit, Saveable)]:
            raise DataError(
                f"{names[0]!r} is a statsmodels result, which has no stable format. Use its save()."
            )
        return {
            "results": [[name, serialize(cast(Saveable, fit))] for name, fit in self.items()],
            "failures": self.failures,
            "seed": self.seed,
            "notices": list(map(as_state, self.notices)),
        }

    def _restore(self, state: State) -> None:
        results = {name: restore(saved) for name, saved in state["results"]}
        notices = [Notice(**notice) for notice in state.get("notices", [])]
        self._set_up(results, state["failures"], state["seed"], notices)


def validate_by_model(option: str, value: object, names: list[Any]) -> None:
    """Raise if ``value`` is a mapping, which is by model, and has none of the models' ``names``."""
    if isinstance(value, Mapping) and value and value.keys().isdisjoint(names):
        hint = " Pass a plan as a Series." if option == "units" else ""
        raise DataError(f"A mapping in {option}= is by model, but names none of {names}.{hint}")


def _remove_row_details(notice: Notice) -> Notice:
    """Keep the code, the models and the amounts. The message may name any row of the table."""
    fields = {key: notice.fields[key] for key in _AGGREGATE_FIELDS if key in notice.fields}
    return Notice(notice.code, f"{notice.code}: its details were removed with the data.", fields)


def _tabulate_coefficients(fit: Fit | ScreenResults, alpha: float) -> pd.DataFrame:
    if isinstance(fit, ScreenResults):
        raise DataError("A screen has no estimates. Read its outlier_test().")
    if fit.params.ndim != 1:
        raise DataError("This fit has several equations, so read its own params.")
    table = pd.DataFrame({"estimate": fit.params, "std_err": fit.bse}).rename_axis("term")
    table[["ci_lower", "ci_upper"]] = fit.conf_int(alpha)
    return table
