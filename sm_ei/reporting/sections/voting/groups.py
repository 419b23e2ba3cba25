"""Chooses the groups that a report discusses. The first is compared with each of the others."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.posterior.coalitions import Members, read_groups
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.table_results import TableResults


def choose_common_groups(fits: Iterable[object], is_long: bool) -> list[str] | None:
    """Return the default groups over all the contests, since the minority may differ by district.

    A long report leaves the rest to its appendix, if two groups are named.
    """
    totals = [fit.posterior.totals for fit in fits if isinstance(fit, TableResults)]
    are_alike = all(sums.group_names == totals[0].group_names for sums in totals)
    if len(totals) < 2 or not are_alike or any(sums.spec.transition for sums in totals):
        return None
    combined = replace(totals[0], sizes=sum(sums.sizes for sums in totals))
    groups = list(resolve_groups(combined, None))
    return [name for name in groups if name != REST] if is_long and len(groups) > 2 else groups


def resolve_groups(totals: AggregateDraws, groups: Any) -> Members:
    """By default, select every group: the largest minority, and then the others by size."""
    names = totals.group_names
    sizes = dict(zip(names, totals.sizes.ravel(), strict=True))
    ordered = sorted(names, key=lambda name: (name == REST, -sizes[name]))
    minorities = [name for name in ordered if name != REST and sizes[name] < max(sizes.values())]
    selection = (minorities or ordered)[0] if groups is None else groups
    members = read_groups(selection, names)
    if len(members) > 1:
        return members
    (first,) = members.values()
    return members | {name: [name] for name in ordered if name not in first}
