"""Coalitions: several groups treated as one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.problem import Problem
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# The member groups of each selected group or coalition, by a name such as "black + latino".
Members = dict[str, list[str]]


def read_groups(groups: Any, names: list[str]) -> Members:
    """Parse a group's name, or a list of names and of lists of names, against the model's ``names``."""

    def to_list(value: Any) -> list[Any]:
        return list(value) if pd.api.types.is_list_like(value) else [value]

    coalitions = [
        [names[get_name_index(name, names, "group")] for name in to_list(entry)]
        for entry in to_list(groups)
    ]
    selected = [name for members in coalitions for name in members]
    if not (coalitions and all(coalitions)) or len(set(selected)) < len(selected):
        raise DataError(f"Name different groups among {names}, each once.")
    if len(coalitions[0]) == len(names):
        raise DataError(f"A coalition holds some but not all of {names}.")
    return {" + ".join(members): members for members in coalitions}


def with_coalitions(sums: AggregateDraws, groups: Members) -> AggregateDraws:
    """Append each coalition in ``groups`` as a further group. Its bounds are NaN."""
    coalitions = {name: members for name, members in groups.items() if len(members) > 1}
    if not coalitions:
        return sums
    membership = _build_membership(coalitions.values(), sums.group_names)

    def append_sums(values: Array) -> Array:
        return np.concatenate([values, np.einsum("kg,sg...->sk...", membership, values)], axis=1)

    padding = [(0, 0), (0, 0), (0, len(coalitions)), (0, 0)]
    return replace(
        sums,
        counts=append_sums(sums.counts),
        sizes=append_sums(sums.sizes),
        count_bounds=np.pad(sums.count_bounds, padding, constant_values=np.nan),
        rate_bounds=np.pad(sums.rate_bounds, padding, constant_values=np.nan),
        group_names=[*sums.group_names, *coalitions],
    )


def merge_coalitions(problem: Problem, groups: Members) -> Problem:
    """Return the problem without regions or zeros, and with each coalition merged into one group.

    A coalition takes the position and the covariates of its first member.
    """
    problem = problem.drop_contextual_options()
    margins, names = problem.margins, problem.margins.group_names
    selected = {name for members in groups.values() for name in members}
    groups = groups | {name: [name] for name in names if name not in selected}
    groups = dict(sorted(groups.items(), key=lambda item: names.index(item[1][0])))
    people = margins.groups @ _build_membership(groups.values(), names).T
    return replace(
        problem,
        margins=replace(margins, groups=people, group_names=list(groups)),
        designs=[problem.designs[names.index(members[0])] for members in groups.values()],
    )


def _build_membership(coalitions: Iterable[list[str]], names: list[str]) -> Array:
    """Return the indicator matrix by (coalition, group)."""
    return np.array([np.isin(names, members) for members in coalitions], float)
