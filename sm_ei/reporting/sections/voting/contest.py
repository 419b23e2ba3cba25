"""One ecological result as a report reads it. Each quantity is computed here once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.batch.checkpoints import compare_with_checkpoint
from sm_ei.ecological.analysis.error_rates import METHODS
from sm_ei.ecological.analysis.polarization import find_top_choices
from sm_ei.ecological.data.choices import NAMED
from sm_ei.ecological.margins import divide
from sm_ei.ecological.models.classical import build_empty_sums
from sm_ei.ecological.posterior import coalitions
from sm_ei.ecological.posterior.sums import INTERVAL_ROWS, AggregateDraws
from sm_ei.ecological.table_results import TableResults
from sm_ei.notices import record_warnings
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.reporting import numbers
from sm_ei.reporting.numbers import Estimate, Formatter, Number
from sm_ei.reporting.options import Options
from sm_ei.reporting.other_estimates import resolve_name
from sm_ei.reporting.prose import capitalize_first, format_list
from sm_ei.reporting.results import get_fit, get_reported_method
from sm_ei.reporting.sections.voting.actual import ActualResult
from sm_ei.reporting.sections.voting.groups import resolve_groups
from sm_ei.reporting.sections.voting.wording import UnitNoun, Wording

# King's model of a 2×2 table is the iterative method with one cell, and shares its source and errors.
REPORTED_METHODS = {**METHODS, "king": METHODS["iterative"]._replace(title="King's model")}
TURNOUT = "turnout"
_MAX_COMPARED_OUTCOMES = 3  # with more, the other methods estimate only the leading candidates


@dataclass(frozen=True)
class Choice:
    """A group's preferred candidate. Without draws, ``probability`` is NaN.

    It ``seems_unclear`` if it is clear, but its interval reaches one half or overlaps a rival's.
    """

    candidate: str
    probability: float
    is_uncertain: bool
    seems_unclear: bool


class Contest:
    """``groups`` are the groups to discuss. The first is compared with each of the others.

    Any of them may be a coalition. ``totals`` and ``sums`` hold both it and its ``members``.
    ``name`` is the contest's label, which is empty for a report's only result.
    """

    def __init__(self, results: TableResults, options: Options) -> None:
        self.results, self.options = results.reported, options
        self.fit, self.method = get_fit(results), get_reported_method(results)
        posterior = self.results.posterior
        self.problem, self.name = posterior.problem, options.labels.contest_label
        self.members = resolve_groups(posterior.totals, options.groups)
        self.groups = list(self.members)
        self.pooled_margins = coalitions.merge_coalitions(self.problem, self.members).margins
        self.totals = coalitions.with_coalitions(posterior.totals, self.members)
        self.spec, self.has_draws = self.totals.spec, self.totals.size > 1
        self.among = _get_default_among(self.totals) if options.among is None else options.among
        self.sums = coalitions.with_coalitions(posterior.sums(among=self.among), self.members)
        # Seats or a plan imply that the outcomes are votes, even if the model has no kind=.
        implies_vote = self.spec.seats > 1 or options.plan is not None
        kind = self.problem.spec.kind
        self.is_vote = kind == "vote" or (kind is None and implies_vote)
        self.wording = Wording(options.labels, self.totals, self.sums, self.is_vote, self.members)
        noun, index = options.labels.find("unit"), self.problem.rows.labels
        self.unit = UnitNoun(noun) if noun else UnitNoun.from_index(index, self.is_vote)
        self.needs_majority = bool(options.majority)
        self.actual = ActualResult(self.problem, self.sums, self.members[self.groups[0]])
        names = self.sums.outcome_names
        self.candidates = self.sums.candidates or [
            next((name for name in names if name not in self.spec.non_voters), names[0])
        ]
        # Not lazy, so that an invalid plan raises before the slow methods run.
        with record_warnings() as self.plan_warnings:
            self.performance = self._compute_performance()
        self.other_estimates = {
            heading: self._select_estimates(table)
            for heading, table in options.other_estimates.items()
        }

    def _compute_performance(self) -> list[pd.DataFrame]:
        """Return each preferred candidate's results in every district, whatever its coverage."""
        plan, members = self.options.plan, self.members[self.groups[0]]
        options: dict[str, Any] = {"majority": self.needs_majority, "min_coverage": 0}
        candidates = [] if plan is None else self.preferred
        return [self.results.performance(plan, members, name, **options) for name in candidates]

    def _select_estimates(self, table: pd.DataFrame) -> dict[tuple[str, str], Estimate]:
        """Return this contest's rows of another analyst's table, by the names of group and outcome."""
        groups = {self.wording.format_group(name): name for name in self.groups_and_members}
        outcomes = {self.wording.format_outcome(name): name for name in self.sums.outcome_names}
        if self.spec.abstain:
            outcomes.setdefault(TURNOUT, TURNOUT)
        estimates = {}
        for contest, group, outcome, *values in table.itertuples(index=False):
            if contest == self.options.labels.contest:
                key = (
                    resolve_name(group, groups, "group"),
                    resolve_name(outcome, outcomes, "outcome"),
                )
                estimates[key] = Estimate.from_values(self.format_percent, *values)
        return estimates

    @cached_property
    def check(self) -> Contest | None:
        """The same contest by the contextual model, if the findings come from another."""
        if self.method == "contextual":
            return None
        return Contest(self.results.adjusted(), replace(self.options, plan=None))

    @cached_property
    def candidate_groups(self) -> dict[str, str]:
        groups = self.problem.candidate_groups | dict(self.options.candidates)
        return {name: str(group) for name, group in groups.items()}

    @cached_property
    def group_candidates(self) -> list[str]:
        """The candidates who belong to the first group, by its name or label or a member's."""
        names = [self.groups[0], *self.members[self.groups[0]]]
        keys = {text.casefold() for text in (*names, *map(self.wording.format_group, names))}
        standing = {*self.totals.outcome_names, *self.problem.candidate_groups}
        groups = self.candidate_groups
        return [name for name in groups if name in standing and groups[name].casefold() in keys]

    @property
    def is_tallied(self) -> bool:
        return bool(self.is_vote and self.choices and self.has_draws and self.fit.converged)

    def get_result(self, candidate: str) -> str:
        return self.actual.get_result(candidate, self.needs_majority)

    def classify_agreement(self, first: str, second: str) -> str:
        """Return whether the groups' choices are clearly "different" or the "same", or "unclear"."""
        level = 1 - self.options.alpha
        if self.polarization[first, second]["polarized"] >= level:
            return "different"
        choices = [*self.choices[first], *self.choices[second]]
        are_equal = len({choice.candidate for choice in choices}) == len(self.choices[first])
        # Bonferroni's bound on the probability that all the choices are right.
        min_probability = 1 - sum(1 - choice.probability for choice in choices)
        return "same" if are_equal and min_probability >= level else "unclear"

    @property
    def row_label(self) -> str:
        seats = f" ({self.spec.seats} seats)" if self.spec.seats > 1 else ""
        return self.name + seats + ("" if self.fit.converged else " (NOT converged)")

    @property
    def total_label(self) -> str:
        """A phrase for the column of the units' sizes."""
        name = self.problem.rows.total_name
        if not isinstance(name, str):
            return f"the {self.unit.plural}' totals"
        label = self.options.labels.get(name)
        return f'the column "{name}"' if label == name else label

    def add_name(self, text: str, capitalize: bool = True) -> str:
        """Prefix a title or a sentence with the contest's name, if it has one."""
        if self.name:
            return f"{self.name}: {text}"
        return capitalize_first(text) if capitalize else text

    @cached_property
    def rates(self) -> dict[tuple[str, str], Array]:
        """The estimate and its limits, by (group, outcome), with the coalitions too."""
        statistics = self.sums.summarise(self.options.alpha)[INTERVAL_ROWS]
        return dict(zip(self.sums.index, statistics.T, strict=True))

    def get_support(self, group: str) -> float:
        """Return the estimate of the group's rate of the subject."""
        return self.rates[group, self.subject][0]

    def compute_bounds(self) -> Array:
        """Return the bounds on the rates of the subject, by (group in ``groups``, lower or upper)."""
        indices = [self.totals.outcome_names.index(name) for name in self.sums.outcome_names]
        merged = build_empty_sums(self.pooled_margins, None if self.among is None else indices)
        # A coalition has bounds only in the table in which it is one group.
        bounds, merged_bounds = (
            pd.DataFrame(sums.bounds(counts=False).T, sums.index) for sums in (self.sums, merged)
        )
        cells = [(group, self.subject) for group in self.groups]
        return bounds.fillna(merged_bounds).loc[cells].to_numpy()

    @property
    def groups_and_members(self) -> list[str]:
        """The groups, with each coalition's members after it."""
        names = (name for group, members in self.members.items() for name in (group, *members))
        return list(dict.fromkeys(names))

    @cached_property
    def decimals(self) -> int:
        """The decimals of a percentage in prose: 0, unless the subject is rare in every group."""
        largest = np.fmax.reduce(list(map(self.get_support, self.groups)))
        return int(np.searchsorted([-0.05, -0.005, -0.0005], -largest))

    def format_percent(self, share: float) -> Number:
        return numbers.format_percent(share, self.decimals)

    def format_precise_percent(self, share: float) -> Number:
        return numbers.format_percent(share, self.decimals + 1)

    def format_points(self, difference: float) -> Number:
        return numbers.format_points(difference, self.decimals)

    def format_rate(self, group: str, outcome: str, formatter: Formatter | None = None) -> Estimate:
        return Estimate.from_values(formatter or self.format_percent, *self.rates[group, outcome])

    @cached_property
    def participation(self) -> dict[str, Array] | None:
        """Each group's turnout, or else its share with a selected outcome.

        None if that share is 1, or if turnout is already the subject.
        """
        if self.wording.is_turnout:
            return None
        if self.spec.abstain:
            shares = self.totals.to_complement(self.spec.non_voters).draws(counts=False)
        elif self.sums.shape == self.totals.shape or self.spec.seats > 1:
            return None
        else:
            shares = divide(self.sums.sizes, self.totals.sizes)[0, :, 0]
        statistics = summarise(shares, self.options.alpha)[INTERVAL_ROWS]
        return dict(zip(self.totals.group_names, statistics.T, strict=True))

    @cached_property
    def choices(self) -> dict[str, list[Choice]]:
        """Each group's choice for each seat. Empty if no selected candidate could lose."""
        seats, names = self.spec.seats, self.sums.outcome_names
        if len(self.candidates) <= seats:
            return {}
        first, top = (find_top_choices(self.sums, k)[0].mean(axis=2) for k in (1, seats))
        level, choices = 1 - self.options.alpha, {}
        for group in self.groups_and_members:
            row = self.sums.group_names.index(group)
            rates, lower, upper = np.transpose([self.rates[group, name] for name in names])
            probabilities = top[row] if self.has_draws else np.full(len(names), np.nan)
            order = np.lexsort([-rates, -top[row], first[row] < first[row].max()])
            indices = [k for k in order if names[k] in self.candidates]
            is_low = (probabilities >= level) & (lower <= max(0.5, *upper[indices[seats:]]))
            choices[group] = [
                Choice(names[k], probabilities[k], probabilities[k] < level, is_low[k])
                for k in indices[:seats]
            ]
        return choices

    @property
    def subject(self) -> str:
        """The outcome that the findings are about: the first group's first choice."""
        return self.choices[self.groups[0]][0].candidate if self.choices else self.candidates[0]

    @property
    def preferred(self) -> Sequence[str | None]:
        """The candidates whose wins count for the first group. None lets the results choose."""
        if not self.is_vote or self.wording.is_turnout:
            return []
        if not self.choices:
            return [None]
        return [choice.candidate for choice in self.choices[self.groups[0]]]

    @cached_property
    def polarization(self) -> dict[tuple[str, str], pd.Series]:
        """The subject's row of ``polarization``, within the first group and against each other."""
        first, *other_groups = self.groups
        pairs = [*combinations(self.members[first], 2), *((first, other) for other in other_groups)]
        return {
            (a, b): self.results.polarization(
                self.members.get(a, a), self.members.get(b, b), self.options.alpha, among=self.among
            ).loc[self.subject]
            for a, b in pairs
            if self.has_draws
        }

    def format_gap(self, other: str) -> Estimate:
        """Return the first group's support for the subject minus that of ``other``."""
        if self.has_draws:
            row = self.polarization[self.groups[0], other]
            return Estimate.from_values(self.format_points, *row[["gap", "ci_lower", "ci_upper"]])
        gap = self.get_support(self.groups[0]) - self.get_support(other)
        return Estimate.from_values(self.format_points, gap, np.nan, np.nan)

    @cached_property
    def comparison(self) -> pd.DataFrame | None:
        """The table of ``compare_methods``, or None for ``methods=[]``."""
        methods, groups = self.options.methods, list(self.members.values())
        if methods is not None and not len(methods):
            if not any(self.other_estimates.values()):
                return None
            methods = [self.method if self.method in REPORTED_METHODS else "contextual"]
        arguments: dict[str, Any] = {} if self.has_draws else {"draws": 0}
        arguments |= {"methods": methods, "alpha": self.options.alpha, "among": self.among}
        arguments |= {"groups": groups, "candidates": self.leading_candidates}
        return compare_with_checkpoint(self.fit, arguments, self.options.checkpoint_directory)

    @property
    def leading_candidates(self) -> list[str] | None:
        """The groups' choices, a rival if they agree, and any that another analyst gives. None is all."""
        if not self.choices or len(self.sums.outcome_names) <= _MAX_COMPARED_OUTCOMES:
            return None
        names = {choice.candidate for group in self.groups for choice in self.choices[group]}
        if len(names) == self.spec.seats:
            names.add(self.actual.rates[self.candidates].drop(list(names)).idxmax())
        names.update(outcome for rates in self.other_estimates.values() for _, outcome in rates)
        return [name for name in self.sums.outcome_names if name in names]

    @property
    def compared_methods(self) -> dict[str, str]:
        """The key in ``REPORTED_METHODS`` of each method in ``comparison``, the reported one first."""
        names = [] if self.comparison is None else self.comparison.columns[:-1].unique("method")
        aliases = {"iterative": "king"} if self.method == "king" else {}
        methods = {name: aliases.get(name, name) for name in names}
        return dict(sorted(methods.items(), key=lambda item: item[1] != self.method))

    @property
    def winner_names(self) -> str:
        """The candidates with the most votes in the units. Empty for a tie."""
        names = format_list([self.wording.format_outcome(name) for name in self.actual.leaders])
        return f"{names} (of those named)" if names and self.actual.unnamed_could_win else names


def _get_default_among(totals: AggregateDraws) -> Any:
    """Select the voters, or else the named outcomes if there are several and a rest."""
    has_several = len(totals.outcome_names) > 2 and totals.has_rest and totals.spec.seats == 1
    return totals.resolve_among() or (NAMED if has_several else None)
