"""Splitting many sets of units into batches, which limits the memory that their draws take."""

from typing import Any

from sm_ei.ecological.data.choices import UnitSets, read_unit_sets
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.numerics.blocks import split_into_blocks

_BATCH_NUMBERS = 12_000_000


def split_unit_sets(units: Any, *posteriors: TablePosterior) -> list[Any]:
    """Split ``units=`` into consecutive parts that each of ``posteriors`` can sum in memory."""
    if units is None:
        return [None]
    weights, levels = sets = read_unit_sets(units, posteriors[0].problem.rows)
    if levels is None:
        return [sets]
    size_per_level = max(posterior.totals.counts.size for posterior in posteriors)
    batches = split_into_blocks(len(levels), size_per_level, _BATCH_NUMBERS)
    return [UnitSets(weights[batch], levels[batch]) for batch in batches]
