"""The methods' errors on the real tables of known truth that are like a report's own problems."""

from collections.abc import Iterable, Mapping
from itertools import product

from sm_ei.ecological.analysis.error_rates import (
    FAMILIES,
    LEAST_GROUP,
    list_families,
    read_error_rates,
)
from sm_ei.ecological.spec import ModelSpec
from sm_ei.reporting.document import Block, Cell, Heading, Paragraph, Table
from sm_ei.reporting.numbers import format_decimal, format_integer_percent
from sm_ei.reporting.prose import Prose

_PROSE = Prose("error_rates")


def describe_error_rates(specs: Iterable[ModelSpec], titles: Mapping[str, str]) -> list[Block]:
    """``titles`` has the title of each method to list. King's model has the figures of its iterated form."""
    specs, rates = list(specs), read_error_rates()
    families = [name for name in FAMILIES if any(name in list_families(spec) for spec in specs)]
    rows: list[list[Cell]] = []
    for family, method in product(families, titles):
        _, error, covered, answered = rates.loc[family, "iterative" if method == "king" else method]
        percents = (format_integer_percent(value / 100) for value in (covered, answered))
        rows.append([family, titles[method], format_decimal(error, 1), *percents])
    header = ["Tables", "Method", "Mean error, in points", "95% intervals that held the truth"]
    header.append("Rates that it could estimate")
    table_counts = rates["tables"].xs("contextual", level="method")
    sources = [(name, table_counts[name], FAMILIES[name].source) for name in families]
    note = _PROSE.note(sources, format_integer_percent(LEAST_GROUP))
    return [
        Heading("Measured error rates", 2),
        Paragraph(_PROSE.introduction(any(spec.kind is None for spec in specs))),
        Table("Each method's error where the truth is known", header, rows, 2, note),
    ]
