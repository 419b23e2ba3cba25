"""The errors that ask for ``measure=`` and ``mismatch=``."""

from collections.abc import Sequence

from sm_ei.data import formulas
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


def build_measure_error(
    values: Array, names: Sequence[str], rows: Rows, candidates: dict[str, list[str]]
) -> DataError:
    """``candidates`` lists the measures that each column can have."""
    ambiguous_names = [name for name, measures in candidates.items() if measures != ["counts"]]
    name = max(reversed(ambiguous_names), key=lambda name: len(candidates[name]))
    column = values[:, names.index(name)]
    measures = candidates[name]
    if len(measures) == 1:
        measures = sorted(set().union(*candidates.values()))
    options = [f"measure={dict.fromkeys(ambiguous_names, measure)}" for measure in measures]
    message = (
        f"Cannot tell whether {name!r} holds {' or '.join(measures)}: its largest value is "
        f"{column.max():g}, in {rows.name(column == column.max())}."
    )
    if len(ambiguous_names) == len(candidates):
        advice = f"Say which with {' or '.join(options)}."
    else:
        factor = formulas.quote(rows.total_label) + (" / 100" if measures[-1] == "percent" else "")
        advice = (
            "Columns on one side must all have the same measure, and others hold counts. If it holds "
            f"{measures[-1]}, write I({formulas.quote(name)} * {factor}); if counts, pass {options[0]}."
        )
    return DataError(f"{message} {advice}", code="ambiguous_measure")


def build_mismatch_error(
    names: Sequence[str], measure: str, rows: Rows, is_excess: Array, excess: Array, advice: str
) -> DataError:
    """``excess`` is each row's sum over its total, minus 1. ``advice`` ends the message."""
    worst = f" (in {rows.name(excess == excess.max())})" if is_excess.sum() > 1 else ""
    total = f"the total {rows.total_name!r}" if isinstance(rows.total_name, str) else "the total"
    drop_advice = "" if is_excess.all() else ', or mismatch="drop" to leave them out'
    message = (
        f"{' + '.join(map(repr, names))}, read as {measure}, exceeds {total} in "
        f"{rows.name(is_excess)}, by up to {excess.max():.1%}{worst}. Check that total= "
        'is the right column and that no categories overlap. Then pass mismatch="rescale" to scale '
        f"those rows down to their total{drop_advice}. {advice}"
    )
    return DataError(message.rstrip(), code="exceeds_total")
