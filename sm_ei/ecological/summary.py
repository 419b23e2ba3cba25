"""The rate tables of an ecological summary, and the notes on their reliability."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sm_ei.base.summary import FormattedNumber, Note, Summary, Table, abbreviate
from sm_ei.ecological.posterior.sums import INTERVAL_ROWS, AggregateDraws
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.numerics import Array

ANSWER = "answer"  # the code of the note on which posterior the estimates come from
# Below this share of variance between units, X has a standard deviation under about 0.07.
_MIN_BETWEEN_SHARE = 0.02
_CALIBRATED_ASSUMPTION = (
    "allow for aggregation bias, by {adjustment}: people resemble their neighbours, by an amount that "
    "totals cannot show."
)
_CLASSICAL_ASSUMPTION = (
    "assume that, given the covariates, a group's rates do not depend on its share of the unit. That "
    "is often false, and the data cannot test it."
)


class RateTable(Table):
    """A summary's table of the groups' rates."""


def format_rate_table(sums_by_label: dict[str, AggregateDraws], alpha: float, title: str) -> Table:
    """Format each posterior's rates in percent, and the bounds. The first is headed "estimate"."""
    columns, level = dict[str, Sequence[object]](), f"{100 * (1 - alpha):g}%"

    def add_range(heading: str, limits: Array) -> None:
        if not np.isnan(limits).all():
            columns[heading] = [
                f"{_format_percent(lower)} - {_format_percent(upper)}"
                for lower, upper in 100 * limits.T
            ]

    reported, *_ = sums_by_label.values()
    for label, sums in sums_by_label.items():
        statistics, is_reported = sums.summarise(alpha), sums is reported
        percents = list(map(_format_percent, 100 * statistics[0]))
        columns["estimate" if is_reported else label] = percents
        add_range(f"{level} interval" if is_reported else f"{label} {level}", statistics[2:])
    add_range("bounds", reported.bounds(counts=False))
    return RateTable.from_frame(f"{title}, in percent", pd.DataFrame(columns, reported.index))


def format_rate_tables(posteriors: PosteriorPair, alpha: float) -> list[Table]:
    """Format the rates of everyone, and then of voters if those are the default of ``among``."""
    totals, sums_by_label = posteriors.reported.totals, posteriors.sum_by_label()
    tables = [format_rate_table(sums_by_label, alpha, "Each group's rate of each outcome")]
    if (voters := totals.resolve_among()) is not None:
        indices = totals.locate_outcomes(voters)
        voter_sums = {label: sums.among(indices) for label, sums in sums_by_label.items()}
        tables.append(format_rate_table(voter_sums, alpha, "Each group's rates among its voters"))
    return tables


def build_brief(posteriors: PosteriorPair, formula: str, converged: bool) -> Summary:
    """Return the short table that is a result's ``repr``."""
    totals, (label, *_) = posteriors.reported.totals, posteriors.by_label
    frame, base = format_brief_rates(totals, 2)
    intervals = ", with 95% intervals" if totals.size > 1 else ""
    notes = [f"Percent of each group{base}{intervals}: {label} estimates."]
    notes += [] if converged else ["This fit has NOT converged."]
    title = formula if len(formula) < 78 else "Each group's rates"
    return abbreviate(Table.from_frame(title, frame), notes)


def format_brief_rates(totals: AggregateDraws, max_count: int) -> tuple[pd.DataFrame, str]:
    """Return each group's outcomes in percent, or its ``max_count`` largest, and their denominator."""
    voters = totals.resolve_among()
    sums = totals if voters is None else totals.among(totals.locate_outcomes(voters))

    def format_rates(table: AggregateDraws) -> tuple[Array, Array]:
        statistics = 100 * table.summarise(0.05)[INTERVAL_ROWS]
        texts = []
        for values in statistics.T:
            spec = ".2g" if values[0] < 1 else ".0f"
            mean, lower, upper = (format(value, spec) for value in values)
            texts.append(f"{mean} ({lower}-{upper})" if np.isfinite(values[1]) else mean)
        return statistics[0].reshape(table.shape), np.array(texts, object).reshape(table.shape)

    (means, cells), names = format_rates(sums), np.array(sums.outcome_names, object)
    if len(names) > max_count + 1 or max_count == 1:
        order = np.argsort(-means, axis=1, kind="stable")[:, :max_count]
        cells = names[order] + " " + np.take_along_axis(cells, order, axis=1)
        names = np.array(["largest", "second"][:max_count])
    frame = pd.DataFrame(cells, sums.group_names, names)
    if voters is not None:
        frame.insert(len(names), "turnout", format_rates(totals.compute_turnout())[1][:, 0], True)
    return frame, describe_denominator(totals, sums.outcome_names)


def _format_percent(percent: float) -> FormattedNumber:
    """Use one decimal, or one significant digit where a rare outcome would print as 0.0."""
    return FormattedNumber(percent, ".1g" if 0.0005 <= percent < 0.1 else ".1f")


def describe_denominator(
    totals: AggregateDraws, outcomes: Sequence[str], counts: bool = False
) -> str:
    """Return a label's suffix that names the denominator of the rates of ``outcomes``.

    It is empty if the denominator is the whole group.
    """
    if counts or set(outcomes) >= set(totals.outcome_names):
        return ""
    is_among_voters = set(outcomes) == set(totals.voter_outcomes)
    return " among voters" if is_among_voters else " among the chosen outcomes"


def describe_answer(posteriors: PosteriorPair, adjustment: str) -> str:
    """State which posterior the estimates come from, and what each posterior assumes."""
    calibrated, model = _CALIBRATED_ASSUMPTION.format(adjustment=adjustment), _CLASSICAL_ASSUMPTION
    if posteriors.method == "custom":
        model = "rest on that model's own assumptions."
    first, second = (calibrated, model) if posteriors.reports_adjusted else (model, calibrated)
    bounds = '"Bounds" follow from the margins alone and are certain.'
    if posteriors.model.totals.spec.allocated_share:
        bounds = '"Bounds" follow from the margins, and hold only if the allocation is right.'
    if posteriors.model is posteriors.adjusted:
        return f"The estimates {first} {bounds}"
    label, other_label = posteriors.by_label
    source = label if label.endswith("'s") else f"the {label} ones"
    return f'The estimates are {source}, and {first} The columns "{other_label}" {second} {bounds}'


def find_uniform_groups(groups: Iterable[str], between_share: Iterable[float]) -> list[str]:
    """Return the groups whose share varies too little between units to identify their rates."""
    pairs = zip(groups, between_share, strict=True)
    return [str(name) for name, share in pairs if share < _MIN_BETWEEN_SHARE]


def list_reliability_notes(
    posteriors: PosteriorPair, between_share: Sequence[float], answer_note: Note
) -> list[Note]:
    """Return ``answer_note`` with any notes on unidentified groups and on estimates at a bound."""
    notes, totals = list[Note](), posteriors.model.totals
    if groups := find_uniform_groups(totals.group_names, between_share):
        notes.append(
            f"The data tell little about {', '.join(groups)}, whose share varies little from "
            "unit to unit, so these rates rest mostly on the model and its prior. Rely on the "
            "intervals and the bounds."
        )
    notes.append(answer_note)
    if posteriors.model is not posteriors.adjusted:
        lower, upper = totals.bounds(counts=False)
        distance = upper - totals.draws(counts=False).mean(axis=1)
        cells_at_bound = totals.index[(upper - lower > 0.1) & (distance < 0.02 * (upper - lower))]
        if len(cells_at_bound):
            notes.append(
                f"The model's own estimate for {', '.join(map(str, cells_at_bound[0]))} is at its "
                "bound. That often means that the assumption fails, and its interval is too narrow."
            )
    return notes
