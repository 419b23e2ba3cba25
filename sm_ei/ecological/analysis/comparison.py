"""The table of ``compare_methods``: several methods' estimates beside the actual vote."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.data.returns import Returns
from sm_ei.ecological.margins import Margins
from sm_ei.ecological.posterior.coalitions import Members, merge_coalitions, read_groups
from sm_ei.ecological.posterior.sums import INTERVAL_ROWS, WITH_INTERVAL, AggregateDraws
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.ecological.problem import Problem
from sm_ei.numerics import Array

_ACTUAL_COLUMN = "all", "actual", "estimate"


class MethodEstimates:
    """One method's ``values`` by (estimate or limit, group, row), and ``notes`` by (group, row)."""

    def __init__(self, group_count: int, row_count: int) -> None:
        self.values = np.full((len(WITH_INTERVAL), group_count, row_count), np.nan)
        self.notes = np.full((group_count, row_count), "", object)

    def add_note(self, text: str, where: Any = ...) -> Self:
        self.notes[where] += f" {text}"
        return self


@dataclass(frozen=True)
class ComparisonLayout:
    """The rows and groups of the table. ``outcome_indices`` is None for shares of everyone.

    The ``hidden`` outcomes are dropped from the final table, so a model may fit their sum as one outcome.
    """

    posterior: TablePosterior
    outcome_indices: list[int] | None
    groups: Members
    alpha: float
    hidden: list[str]

    @classmethod
    def from_options(
        cls, posterior: TablePosterior, among: Any, groups: Any, alpha: float, candidates: Any
    ) -> Self:
        check_alpha(alpha)
        totals, names = posterior.totals, posterior.totals.group_names
        among = totals.resolve_among(among)
        if among is None and totals.spec.transition and totals.spec.abstain:
            among = totals.outcome_names
        indices = None if among is None else totals.locate_outcomes(among)
        members = read_groups(names if groups is None else groups, names)
        layout = cls(posterior, indices, members, alpha, [])
        if candidates is None:
            return layout
        outcomes = layout.outcomes
        names = [candidates] if isinstance(candidates, str) else candidates
        listed = {outcomes[get_name_index(name, outcomes, "outcome")] for name in names}
        return replace(layout, hidden=[name for name in outcomes if name not in listed])

    @cached_property
    def problem(self) -> Problem:
        """The problem that the other methods fit, in which each coalition is one group."""
        return merge_coalitions(self.posterior.problem, self.groups)

    @cached_property
    def pooled_problem(self) -> Problem:
        """``problem`` with the hidden candidates summed under the first one's name."""
        margins, voters = self.problem.margins, self.posterior.totals.voter_outcomes
        pooled = [name for name in self.hidden if name in voters]
        if len(pooled) < 2 or margins.spec.seats > 1:  # one ballot may mark several of them
            return self.problem
        counts = pd.DataFrame(margins.outcomes, columns=margins.outcome_names)
        counts = counts.assign(**{pooled[0]: counts[pooled].sum(axis=1)}).drop(columns=pooled[1:])
        margins = replace(margins, outcomes=counts.to_numpy(), outcome_names=list(counts))
        return replace(self.problem, margins=margins)

    @property
    def has_turnout(self) -> bool:
        return not self.posterior.totals.voter_mask.all()

    @property
    def outcomes(self) -> list[str]:
        """The outcomes with a row. A sole outcome beside abstention is shown only as turnout."""
        names = self.posterior.totals.outcome_names
        if self.outcome_indices is not None:
            return [names[index] for index in self.outcome_indices]
        return [] if self.has_turnout else names

    @property
    def rows(self) -> list[str]:
        turnout = "turnout (any outcome)" if "turnout" in self.outcomes else "turnout"
        return [*self.outcomes, turnout] if self.has_turnout else self.outcomes

    def create_estimates(self) -> MethodEstimates:
        return MethodEstimates(self.problem.margins.shape[0], len(self.rows))

    def summarise_draws(
        self, sums: AggregateDraws, problems: Sequence[str] = (), omitted: Sequence[str] = ()
    ) -> MethodEstimates:
        """Summarise a model's draws. The ``omitted`` outcomes were not fitted, and stay NaN."""
        groups = [sums.group_names.index(name) for name in self.problem.margins.group_names]

        def compute_statistics(table: AggregateDraws) -> Array:
            return table.summarise(self.alpha)[INTERVAL_ROWS].reshape(-1, *table.shape)[:, groups]

        estimates = self.create_estimates()
        fitted = set(sums.outcome_names).difference(omitted)
        rows = [row for row, name in enumerate(self.outcomes) if name in fitted]
        indices = [sums.outcome_names.index(self.outcomes[row]) for row in rows]
        if rows and self.outcome_indices:
            estimates.values[..., rows] = compute_statistics(sums.among(indices))
        elif rows:
            estimates.values[..., rows] = compute_statistics(sums)[..., indices]
        if self.has_turnout:
            estimates.values[..., -1:] = compute_statistics(sums.compute_turnout())
        if sums.size == 1:
            estimates.add_note("A fit with draws=0 has no intervals.")
        if problems:
            estimates.add_note(f"The fit has NOT converged: {'; '.join(problems)}.")
        return estimates

    def apply_estimator(
        self, estimator: Callable[[Problem, list[int] | None], Array]
    ) -> MethodEstimates:
        """``estimator`` maps a problem and outcome indices to (statistic, group, outcome)."""
        estimates, margins = self.create_estimates(), self.problem.margins
        if self.outcomes:
            statistics = estimator(self.problem, self.outcome_indices)
            estimates.values[..., : len(self.outcomes)] = statistics[INTERVAL_ROWS]
        if self.has_turnout:
            absent = margins.outcomes @ ~self.posterior.totals.voter_mask
            counts, names = np.column_stack([margins.total - absent, absent]), ["yes", "no"]
            turnout = Margins(margins.total, margins.groups, counts, margins.group_names, names)
            statistics = estimator(replace(self.problem, margins=turnout), None)
            estimates.values[..., -1] = statistics[INTERVAL_ROWS, :, 0]
        return estimates

    def tabulate(self, estimates_by_method: Mapping[str, MethodEstimates]) -> pd.DataFrame:
        columns: dict[tuple[str, str, str], Any] = {}
        for group in self.groups:
            index = self.problem.margins.group_names.index(group)
            for method, estimates in estimates_by_method.items():
                for statistic, values in zip(WITH_INTERVAL, estimates.values, strict=True):
                    columns[group, method, statistic] = values[index]
                columns[group, method, "note"] = [text.strip() for text in estimates.notes[index]]
        returns = _read_actual_returns(self.posterior.problem)
        actual = returns.rates(self.outcome_indices).tolist() if self.outcomes else []
        turnout = [returns.compute_rate_per_person(returns.voters)] if self.has_turnout else []
        columns[_ACTUAL_COLUMN] = actual + turnout
        table = pd.DataFrame(columns, pd.Index(self.rows, name="outcome"))
        return sort_comparison_columns(table.drop(self.hidden))


def _read_actual_returns(problem: Problem) -> Returns:
    """Return the votes as counted: before any rescaling, and including the units that the fit dropped.

    A transition uses the fitted margins, since only those reconcile its two rolls.
    """
    margins, names = problem.margins, problem.margins.outcome_names
    if margins.spec.transition is None:
        return Returns.from_problem(problem)
    voters = margins.outcomes @ ~np.isin(names, margins.spec.non_voters)
    counts = margins.outcomes * margins.marks(counts=True)
    return Returns(margins.total, margins.groups, counts, voters, margins)


def sort_comparison_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Put the actual vote last, and order each level as the columns are, so pandas treats it as sorted."""
    table = table.iloc[:, np.argsort(table.columns.isin([_ACTUAL_COLUMN]), kind="stable")]
    factorized = [table.columns.get_level_values(level).factorize() for level in range(3)]
    codes, levels = zip(*factorized, strict=True)
    columns = pd.MultiIndex(levels, codes, names=["group", "method", "statistic"])
    return table.set_axis(columns, axis=1)
