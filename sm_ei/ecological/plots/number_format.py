"""The format of a chart's numbers: separators, decimals and the percent sign."""

import re
from dataclasses import dataclass

from sm_ei.exceptions import DataError

DEFAULT_NUMBER_FORMAT = "1,234%"


@dataclass(frozen=True)
class NumberFormat:
    thousands: str = ","
    decimal: str = "."
    decimal_count: int = 0
    suffix: str = "%"

    @classmethod
    def from_sample(cls, sample: str) -> NumberFormat:
        """``sample`` is how 1234% or 1234.5% is written, such as "1.234,5 %"."""
        match = re.fullmatch(r"1([^\w$]?)234(?:([.,])(5\d*))?(\s?%)", str(sample))
        if not match or match[1] == match[2]:
            raise DataError(
                f"number_format must show how 1234% or 1234.5% is written, "
                f"as '1.234,5 %' does, not {sample!r}.",
                code="invalid_number_format",
            )
        return cls(
            match[1],
            match[2] or ("," if match[1] == "." else "."),
            len(match[3] or ""),
            match[4].replace(" ", "\N{NO-BREAK SPACE}"),
        )

    def translate(self, text: str) -> str:
        """Convert a number that Python formatted with a comma for thousands."""
        return text.translate({ord(","): self.thousands, ord("."): self.decimal})

    def format_count(self, value: float) -> str:
        return self.translate(f"{value:,.0f}")

    def format_percent(self, share: float, precise: bool = False) -> str:
        """Give whole percent unless ``precise``, and 0% or 100% only if that is exact."""
        decimals = self.decimal_count if precise else 0
        prefix, percent, step = "", 100 * share, 10.0**-decimals
        if 0 < percent < step / 2:
            prefix, percent = "<", step
        elif 100 - step / 2 <= percent < 100 - 1e-7:
            prefix, percent = ">", 100 - step
        return prefix + self.translate(f"{percent:.{decimals}f}") + self.suffix
