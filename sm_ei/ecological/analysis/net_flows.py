"""A transition's net flows between parties, and the share of its voters who switched."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_alpha
from sm_ei.base.draws import STATISTICS
from sm_ei.ecological.margins import build_cell_index, divide
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.ecological.spec import REST, ModelSpec
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise


def compute_net_flows(posterior: TablePosterior, alpha: float, units: Any) -> pd.DataFrame:
    """Return the table of ``results.get_net_flows``."""
    check_alpha(alpha)
    outcome_by_group = _get_outcome_by_group(posterior.totals.spec)
    sums = posterior.sums(units)
    # A party is the groups that share an outcome in ``same``, or one unpaired group.
    members_by_party: dict[tuple[str, int], list[int]] = {}
    for group in range(sums.shape[0]):
        key = (
            ("outcome", outcome_by_group[group]) if group in outcome_by_group else ("group", group)
        )
        members_by_party.setdefault(key, []).append(group)
    parties = list(members_by_party.values())
    rows = [row for row, groups in enumerate(parties) if groups[0] in outcome_by_group]
    columns = [outcome_by_group[parties[row][0]] for row in rows]
    net = np.stack([sums.counts[:, groups].sum(axis=1) for groups in parties], axis=1)
    paired = np.s_[
        :, np.array(rows)[:, None], columns
    ]  # a square table, of the parties on both sides
    net[paired] -= net[paired].swapaxes(1, 2)
    is_reported = np.ones(net.shape[:3], bool)
    is_reported[:, rows, columns] = False
    labels = [" + ".join(sums.group_names[group] for group in groups) for groups in parties]
    index = build_cell_index(labels, sums.outcome_names, sums.levels)
    table = pd.DataFrame(summarise(net.reshape(len(index), -1), alpha).T, index, STATISTICS)
    return table[is_reported.ravel()]


def compute_switch_shares(sums: AggregateDraws, alpha: float) -> pd.DataFrame:
    """Return the table of ``results.get_switch_shares``."""
    check_alpha(alpha)
    spec = sums.spec
    is_switch = np.ones(sums.shape, bool)
    for cell in _get_outcome_by_group(spec).items():
        is_switch[cell] = False
    assert spec.transition
    if _has_ambiguous_rest(sums):
        raise DataError(
            "Both sides have a 'rest', which may be non-voters or other parties. For the first, pass "
            "abstain=('rest', 'rest'); for the second, add 'rest': 'rest' to same=.",
            code="ambiguous_rest",
        )
    require_first_turnout(spec)
    absent = spec.transition.abstained, spec.transition.entered
    voted_first = np.array([name not in absent for name in sums.group_names])[:, None]
    voted_second = sums.voter_mask & np.not_equal(sums.outcome_names, spec.transition.left)
    bases = {
        "voted in both": voted_first & voted_second,
        "voted in either": voted_first | voted_second,
    }

    def add_cells(mask: Array) -> Array:
        return sums.counts[:, mask].sum(axis=1)

    shares = np.stack(
        [divide(add_cells(base & is_switch), add_cells(base)) for base in bases.values()], axis=1
    )
    index = build_cell_index(list(bases), [""], sums.levels).droplevel(-1)
    index = index.set_names([*index.names[:-1], "among"])
    return pd.DataFrame(summarise(shares.reshape(len(index), -1), alpha).T, index, STATISTICS)


def require_first_turnout(spec: ModelSpec) -> None:
    """Raise unless it is known which of a transition's groups voted."""
    if spec.transition and spec.transition.may_include_non_voters:
        raise DataError(
            "abstain= does not say who abstained in the first vote. Pass "
            f"abstain=(group, {spec.abstain!r}), with None as the group if all the groups voted.",
            code="ambiguous_abstention",
        )


def _has_ambiguous_rest(sums: AggregateDraws) -> bool:
    spec = sums.spec
    paired = [sums.outcome_names[outcome] for _, outcome in spec.same]
    return sums.has_rest and REST in sums.group_names and REST not in (spec.abstain, *paired)


def describe_switching(totals: AggregateDraws, alpha: float) -> Notice:
    """Return a summary's note on the share who switched, or on why it cannot be computed."""
    try:
        estimate, _, lower, upper = compute_switch_shares(totals, alpha).iloc[0]
    except DataError as error:
        return Notice(str(error.code), f"The share who switched is not given. {error}")
    interval = f" ({lower:.0%} to {upper:.0%})" if totals.size > 1 else ""
    message = f"Of those who voted both times, {estimate:.0%}{interval} switched."
    transition = totals.spec.transition
    assert transition
    paired = [totals.group_names[group] for group, _ in totals.spec.same]
    if set(totals.group_names) - {*paired, transition.abstained, transition.entered}:
        message += (
            " That includes everyone whose first choice has no counterpart in the second vote."
        )
    return Notice("switched", message, {"estimate": float(estimate)})


def _get_outcome_by_group(spec: ModelSpec) -> dict[int, int]:
    if not spec.same or spec.seats > 1:
        raise DataError(
            "This needs a transition of one seat whose parties are paired. Build the model with "
            "same={group: outcome, ...}.",
            code="needs_same",
        )
    return dict(spec.same)
