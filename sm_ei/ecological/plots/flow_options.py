"""The options of a flow chart, and the note under it."""

import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.plots.number_format import DEFAULT_NUMBER_FORMAT, NumberFormat
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# A name can only cause an error.
_INVALID_NAME = re.compile(
    r"(?i)blan[kc]|spoil|invalid|ung(ü|ue?)ltig|(?<![a-z])(void|null?o?s?)(?![a-z])"
)
_PLACEHOLDERS = "level", "typical", "widest", "hidden"


@dataclass(frozen=True)
class FlowOptions:
    """The options of ``results.plot_flows`` that choose what is drawn and written."""

    counts: bool = False
    title: str | None = None
    sides: Sequence[str] | None = None
    min_share: float = 0
    focus: str | Sequence[str] | None = None
    valid_shares: bool = False
    note: str | None = None
    number_format: str = DEFAULT_NUMBER_FORMAT
    invalid: str | Sequence[str] | None = None
    alpha: float = 0.05

    @property
    def numbers(self) -> NumberFormat:
        return NumberFormat.from_sample(self.number_format)

    def __post_init__(self) -> None:
        NumberFormat.from_sample(self.number_format)
        names = string.Template(self.note or "").get_identifiers()
        if unknown := [name for name in names if name not in _PLACEHOLDERS]:
            raise DataError(
                f"note= has ${unknown[0]}, which is not among {_PLACEHOLDERS}. Write $$ for $."
            )
        if self.sides is not None and (isinstance(self.sides, str) or len(self.sides) != 2):
            raise DataError(
                f"sides= takes two headings, the groups' and the outcomes', not {self.sides!r}."
            )
        if not (isinstance(self.min_share, Real) and 0 <= self.min_share < 0.5):
            raise DataError(f"min_share must be a fraction, such as 0.003, not {self.min_share!r}.")


def list_invalid_ballots(totals: AggregateDraws, options: FlowOptions) -> list[str]:
    """Return the names in ``invalid``. Raise if it is not given, but a name suggests that it should be."""
    names, transition = [*totals.group_names, *totals.outcome_names], totals.spec.transition
    if options.invalid is not None:
        invalid = [options.invalid] if isinstance(options.invalid, str) else options.invalid
        return [names[get_name_index(name, names, "column")] for name in invalid]
    non_voters = [*totals.spec.non_voters, transition and transition.abstained]
    suspects = [name for name in names if _INVALID_NAME.search(name) and name not in non_voters]
    if options.valid_shares and suspects:
        raise DataError(
            f"If {suspects} are blank or spoilt ballots, pass invalid={suspects}, so that valid_shares "
            "leaves them out. If they count as valid votes, pass invalid=[].",
            code="ambiguous_invalid_ballots",
        )
    return []


def format_figures(
    widths: Array, hidden_share: float, options: FlowOptions, numbers: NumberFormat
) -> dict[str, str]:
    """Return the values of a note's placeholders. ``widths`` are those of the labelled flows' intervals."""
    figures = {
        "level": f"{100 * (1 - options.alpha):g}".replace(".", numbers.decimal) + numbers.suffix
    }
    figures["hidden"] = numbers.format_percent(hidden_share, precise=True)
    if len(widths) and np.isfinite(widths).all():
        for name, width in (("typical", np.median(widths)), ("widest", widths.max())):
            value = width if options.counts else 100 * width
            # At most two significant digits, or one decimal below 1.
            decimals = 1 if 0.05 <= value < 1 else min(0, 1 - math.floor(math.log10(max(value, 1))))
            figures[name] = numbers.translate(f"{round(value, decimals):,.10g}")
    return figures


def build_note(
    figures: dict[str, str],
    options: FlowOptions,
    sums: AggregateDraws,
    base: str,
    meets_margins: bool,
) -> str:
    """Return the default note, with placeholders for ``figures``."""
    measure = "numbers of people" if options.counts else f"shares of the group on the left{base}"
    denominator = "all the people shown"
    if options.valid_shares:
        denominator = "the votes shown" if options.invalid is None else "the valid votes"
    note = f"Shares in brackets are of {denominator}. "
    note += f"The flows are estimates, and the figures on them are {measure}."
    if "typical" in figures:
        singular, plural = ("person", "people") if options.counts else ("point", "points")
        typical, widest = (
            singular if figures[name] == "1" else plural for name in ("typical", "widest")
        )
        note += f" The labelled flows' $level intervals are typically $typical {typical} wide,"
        note += f" and at most $widest {widest}."
    if options.min_share:
        note += " The thinnest flows, with $hidden of the people, are not drawn."
    if not meets_margins:
        note += " Each flow is fitted separately, so the bars are estimates too."
    elif base:
        note += " Some outcomes are left out, so the bars on the left are estimates too."
    if sums.spec.transition and sums.spec.transition.scaled:
        scaled = "flows" if options.valid_shares else "numbers on the left"
        note += f" The {scaled} are scaled to the roll on the right."
    return note
