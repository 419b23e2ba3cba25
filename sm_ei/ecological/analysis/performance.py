"""Each district's result under a plan, recompiled from the votes that were cast."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.data.labels import format_rows
from sm_ei.data.table import Table
from sm_ei.ecological.analysis.electorate import Electorate
from sm_ei.ecological.data.plans import Plan, is_plan_table, read_plan
from sm_ei.ecological.data.returns import Returns
from sm_ei.ecological.margins import divide
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.spec import REST
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

MIN_COVERAGE = 0.9


def compute_performance(
    posterior: TablePosterior,
    plan: Any,
    group: str | list[str],
    candidate: str | None,
    majority: bool,
    min_coverage: float,
) -> pd.DataFrame:
    """Return the table of ``results.performance``."""
    check_min_coverage(min_coverage)
    problem = posterior.problem
    if problem.spec.kind == "turnout" or problem.spec.rolls:
        raise DataError(
            "Performance needs a contest among candidates, with the groups and the votes as parts "
            "of one total. This fit is of turnout, or has two totals."
        )
    electorate = Electorate.from_sums(posterior.totals, group, candidate)
    returns = Returns.from_problem(problem)

    def tabulate_plan(assignment: Any, name: str) -> pd.DataFrame:
        districts = read_plan(assignment, problem.rows, name)
        table = _tabulate_districts(districts, problem, returns, electorate, majority, min_coverage)
        members = [problem.margins.group_names[index] for index in electorate.members]
        if has_group_counts(assignment, members):
            blocks = Table(assignment)
            people = pd.DataFrame(
                {name: blocks.column(name) for name in ("district", "weight", *members)}
            )
            sums = people.groupby("district").sum()
            table["group_share"] = sums[members].sum(axis=1) / sums["weight"]
        return table

    if (plans := _get_plans_by_name(plan)) is None:
        return tabulate_plan(plan, "The plan")
    tables = {name: tabulate_plan(value, f"The plan {name!r}") for name, value in plans.items()}
    return pd.concat(tables, names=["plan"])


def has_group_counts(plan: Any, members: list[str]) -> bool:
    """Whether a plan, or each of several, counts these groups, as one from ``build_plan(groups=)`` does."""
    columns = {"share", "weight", *members}
    plans = _get_plans_by_name(plan) or {"": plan}
    return all(
        is_plan_table(table) and columns <= set(Table(table).names) for table in plans.values()
    )


def check_min_coverage(min_coverage: object) -> None:
    if not (isinstance(min_coverage, Real) and 0 <= float(min_coverage) <= 1):
        raise ValueError(f"min_coverage must be a fraction from 0 to 1, not {min_coverage!r}.")


def _get_plans_by_name(plan: Any) -> Mapping[Any, Any] | None:
    """Return None if ``plan`` is a single plan, as a mapping from units to districts is."""
    if isinstance(plan, list | tuple) and len(plan) and all(map(pd.api.types.is_list_like, plan)):
        return dict(enumerate(plan, 1))
    if isinstance(plan, Mapping) and plan and all(map(pd.api.types.is_list_like, plan.values())):
        return plan
    return None


def _tabulate_districts(
    plan: Plan,
    problem: Problem,
    returns: Returns,
    electorate: Electorate,
    majority: bool,
    min_coverage: float,
) -> pd.DataFrame:
    known, plan = returns.known, plan.where(plan.districts.notna())
    unit_sizes = returns.total if problem.table_sizes is None else problem.table_sizes
    plan.check_coverage(problem.rows, unit_sizes, returns.voters, "voters")
    plan = plan.where(plan.weights @ known > 0)
    coverage = _compute_coverage(plan, unit_sizes, known)
    _warn_of_coverage(plan, problem, known, is_counted := coverage >= min_coverage)

    def sum_by_district(values: Array, mask: Array) -> Array:
        return plan.weights @ np.where(mask, values.T, 0).T

    people = returns.groups[:, electorate.members].sum(axis=1)
    has_people = np.isfinite(people + returns.total)
    group_sizes = sum_by_district(people, has_people)
    columns = [problem.margins.outcome_names.index(name) for name in electorate.candidates]
    # The shares of split units leave rounding error, which must not break a tie.
    votes = sum_by_district(returns.outcomes[:, columns], known).round(6).T
    voters, lead = sum_by_district(returns.voters, known), electorate.compute_lead(votes)
    voters = np.where(voters > 0, voters, np.nan)
    needed = voters.round(6) / 2 if majority else np.full(len(voters), -np.inf)
    winners = [_format_winners(*pair, electorate) for pair in zip(votes.T, needed, strict=True)]
    table = {
        "group_share": divide(group_sizes, sum_by_district(returns.total, has_people)),
        "preferred": electorate.preferred_name,
        "preferred_share": votes[electorate.preferred] / voters,
        "winner": np.array(winners, object),
        "won": (lead > 0) & (votes[electorate.preferred] > needed),
        "margin": lead / voters,
        "probability": electorate.probability,
        "coverage": coverage,
    }
    if electorate.unnamed_votes is not None:
        rest = returns.outcomes[:, problem.margins.outcome_names.index(REST)]
        is_undecided = is_counted & (sum_by_district(rest, known).round(6) > votes.max(axis=0))
        _warn_of_unnamed_winners(plan, is_undecided)
        is_counted &= ~is_undecided
    return pd.DataFrame(table, plan.districts.rename("district"))[is_counted]


def _warn_of_unnamed_winners(plan: Plan, is_undecided: Array) -> None:
    if is_undecided.any():
        message = (
            f"{plan.name} has districts in which 'rest' has more votes than any named candidate. Their "
            f"winner is unknown, so they are left out: {plan.districts[is_undecided].tolist()[:10]}. Name "
            "every candidate in the formula; or, if 'rest' did not vote, pass abstain='rest'."
        )
        warn(Notice("winner_unnamed", message))


def _format_winners(votes: Array, needed: float, electorate: Electorate) -> str | None:
    """Name the leaders with more than ``needed`` votes. Return None if the last seat is tied."""
    order, seats = np.argsort(-votes, kind="stable"), electorate.seats
    if votes[order[seats - 1]] == votes[order[seats]]:
        return None
    return ", ".join(electorate.candidates[k] for k in order[:seats] if votes[k] > needed) or None


def _compute_coverage(plan: Plan, sizes: Array, known: Array) -> Array:
    """Return the share of each district's people in units whose votes are known.

    A unit of unknown size counts as one of average size.
    """
    mean_size = sizes[sizes > 0].mean()
    sizes = np.nan_to_num(sizes, nan=mean_size) + 1e-12 * mean_size  # a district may be empty
    covered = plan.weights @ (sizes * known)
    return (covered / (plan.weights @ sizes + plan.unknown_sizes * mean_size)).round(9)


def _warn_of_coverage(plan: Plan, problem: Problem, known: Array, is_counted: Array) -> None:
    if not is_counted.all():
        message = (
            f"{plan.name} has districts of which the contest covers less than min_coverage=, so they "
            f"are left out: {plan.districts[~is_counted].tolist()[:10]}."
        )
        warn(Notice("districts_not_covered", message))
    plan = plan.where(is_counted)
    if (missing := (plan.weights.sum(axis=0) > 0) & ~known).any():
        districts = plan.districts[plan.weights @ missing > 0].tolist()
        message = (
            f"The votes of {format_rows(problem.rows.table_index, missing)} are missing, or outside "
            f"the contest, so the districts {districts[:10]} are recompiled without them. See the "
            "column 'coverage'."
        )
        warn(Notice("district_votes_missing", message))
