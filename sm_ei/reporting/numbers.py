"""Formatted numbers. A spreadsheet gets the value, and a page gets the text."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Number:
    """``excel_format`` is the spreadsheet's number format. NaN has empty ``text``."""

    value: float
    text: str
    excel_format: str

    def __str__(self) -> str:
        return self.text


type Formatter = Callable[[float], Number]


@dataclass(frozen=True)
class Estimate:
    """A number with its interval: one cell on a page, and three in a spreadsheet."""

    point: Number
    lower: Number
    upper: Number
    footnote: str = ""  # the marker of a note under the table

    @classmethod
    def from_values(
        cls, formatter: Formatter, point: float, lower: float, upper: float
    ) -> Estimate:
        return cls(formatter(point), formatter(lower), formatter(upper))

    @property
    def interval(self) -> str:
        return f"({self.lower} to {self.upper})" if self.lower.text and self.upper.text else ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.point.text, self.interval, self.footnote]))


def format_number(value: float, spec: str) -> Number:
    """``spec`` is a Python format with one digit of precision and a type, such as ",.0f"."""
    digits = ("#,##" if "," in spec else "") + format(0, f".{spec[-2]}f")
    excel_formats = {"f": digits, "%": f"{digits}%", "e": f"{digits}E+00", "g": "General"}
    text = "" if math.isnan(value) else format(value, spec)
    return Number(float(value), text, excel_formats[spec[-1]])


def add_sign(number: Number, plus: bool = True) -> Number:
    """Use U+2212 for minus, since a line may break at a hyphen. ``plus`` marks a positive value."""
    sign = "+" if plus and number.value > 0 else ""
    return replace(number, text=sign + number.text.replace("-", "−"))


def format_percent(share: float, decimals: int = 1) -> Number:
    return add_sign(format_number(share, f"z.{decimals}%"), plus=False)


def format_integer_percent(share: float) -> Number:
    return format_percent(share, 0)


def format_points(difference: float, decimals: int = 0) -> Number:
    """Format a difference of shares in percentage points, with its sign unless it rounds to 0."""
    number = format_decimal(100 * difference, decimals)
    number = replace(number, excel_format=f"+{number.excel_format};-{number.excel_format};0")
    return add_sign(number, plus=round(number.value, decimals) > 0)


def format_count(value: float) -> Number:
    return format_number(value, "z,.0f")


def format_amount(value: float) -> Number:
    """Format as a count, or with three significant digits below 100."""
    return format_count(value) if abs(value) >= 100 else format_number(value, "z.3g")


def format_decimal(value: float, decimals: int = 3) -> Number:
    return format_number(value, f"z.{decimals}f")


def format_probability(probability: float) -> Number:
    """Round down, so that 94.6% never reads as 95%. A simulation cannot show 0% or 100%."""
    text = format_number(np.floor(100 * probability + 1e-9) / 100, ".0%").text
    text = "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else text
    return Number(float(probability), text, '[>0.99]"over 99%";[<0.01]"under 1%";0.0%')


def format_tally(count: int, total: int) -> Number:
    """Format as "3 of 5". A spreadsheet gets the count, and shows the same text."""
    return Number(float(count), f"{count:,} of {total:,}", f'0" of {total:,}"')
