"""The estimates as a wide table with margins."""

import numpy as np
import pandas as pd

from sm_ei.ecological.margins import build_cell_index
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.numerics.rounding import round_with_margins

_MIN_RATE_STEP, _MAX_RATE_STEP = 0.001, 0.01


def build_crosstab(
    sums: AggregateDraws, normalize: str | None, labels: list[list[str]]
) -> pd.DataFrame:
    """Return the table of ``results.table``. ``labels`` are the groups' and the outcomes'."""
    values = _round_rates(with_margins(sums, normalize, 0.05)) if normalize else count_people(sums)
    groups, outcomes = ([*side, "total_" if "total" in side else "total"] for side in labels)
    index = build_cell_index(groups, [""], sums.levels).droplevel(-1)
    table = pd.DataFrame(values.reshape(len(index), -1), index, pd.Index(outcomes, name="outcome"))
    return table if normalize else table.astype("int64")


def with_margins(sums: AggregateDraws, normalize: str | None, alpha: float) -> Array:
    """Return ``STATISTICS`` by (statistic, set, group, outcome), with totals as a last row and column.

    They are of counts if ``normalize`` is None, and else of shares of each "group" or "outcome".
    """
    statistics = []
    for table, sizes in zip(sums.counts, sums.sizes, strict=True):  # copies one set at a time
        table = np.concatenate([table, table.sum(axis=0, keepdims=True)], axis=0)
        table = np.concatenate([table, table.sum(axis=1, keepdims=True)], axis=1)
        if normalize:
            # The iterative model's rows need not sum to the groups' sizes.
            sizes = np.concatenate([sizes, sizes.sum(axis=0, keepdims=True)])
            denominator = sizes if normalize == "group" else table[-1:]
            table = table / np.where(denominator > 0, denominator, np.nan)
            table[:, :-1] = np.minimum(table[:, :-1], 1)
        statistics.append(summarise(table.reshape(-1, sums.size), alpha))
    values = np.stack(statistics, axis=1).reshape(4, -1, *np.add(sums.shape, 1))
    if normalize != "outcome":  # the last column counts ballots, not marks
        values[..., :-1] *= sums.get_multipliers(counts=not normalize)
    return values


def count_people(sums: AggregateDraws) -> Array:
    """Return mean counts as integers that add up, by (set, group, outcome), with totals last."""
    means = sums.counts.mean(axis=3)
    table = round_with_margins(means * sums.get_multipliers(counts=True))
    if sums.spec.seats > 1:  # the last column counts ballots, not marks
        table[..., -1] = round_with_margins(means)[..., -1]
    return table


def _round_rates(statistics: Array) -> Array:
    """Round each mean to the leading digit of its standard error, but never onto 0 or 1."""
    values, errors = statistics[:2].copy()
    if np.isnan(errors).all():  # a point estimate
        errors[:] = 0
        errors[..., :-1, :-1] = _MAX_RATE_STEP
    # Rates with no error, such as the margins, take the median precision of the cells.
    errors = np.where(errors > 1e-6, errors, np.median(np.nan_to_num(errors[..., :-1, :-1])))
    distance = np.minimum(values, np.abs(1 - values))
    max_step = np.where(distance > 1e-12, distance, 1)
    step = np.minimum(errors.clip(_MIN_RATE_STEP, _MAX_RATE_STEP), max_step)
    digits = np.nan_to_num(-np.floor(np.log10(step))).astype(int)
    return np.vectorize(round, [float])(values, digits)
