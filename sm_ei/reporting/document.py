"""The format-independent model of a report. All text is plain: the writers escape it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from operator import itemgetter
from typing import Any, Literal

import pandas as pd
lazy from matplotlib.figure import Figure

from sm_ei.base import summary
from sm_ei.base.plotting import escape_unprintable
from sm_ei.reporting.numbers import Estimate, Number, format_number
from sm_ei.reporting.page import PAGE_HEIGHT, PAGE_WIDTH, paginate

Cell = str | Number | Estimate


@dataclass(frozen=True)
class Heading:
    """Level 2 is a part of a chapter, such as a result's name, and 3 anything within that."""

    text: str
    level: int = 3


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["body", "note", "warning"] = "body"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    style: Literal["body", "note"] = "body"


@dataclass(frozen=True)
class Table:
    """``header`` names the columns, and is empty in a table of names and values.

    The first ``stub_count`` columns label the rows. A page omits a label that repeats the one above.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    stub_count: int = 1
    note: str = ""

    @classmethod
    def from_frame(cls, title: str, frame: pd.DataFrame, note: str = "") -> Table:
        """``frame`` holds cells, and its index labels the rows."""
        return replace(cls.from_summary(summary.Table.from_frame(title, frame)), note=note)

    @classmethod
    def from_summary(cls, table: summary.Table) -> Table:
        """Convert a table of ``results.summary()``, keeping the digits that it prints."""
        rows = [list(map(_to_cell, row)) for row in table.values]
        if not table.has_header:
            return cls(table.title, [], rows)
        return cls(table.title, table.cells[0], rows[1:], len(table.stubs))

    @property
    def columns(self) -> list[tuple[str, Sequence[Cell]]]:
        """Each column's name, which is empty without a ``header``, and its cells."""
        names = self.header or [""] * len(self.rows[0])
        return [(name, [row[index] for row in self.rows]) for index, name in enumerate(names)]

    def split_columns(self, max_count: int, repeated_count: int) -> list[Table]:
        """Return parts that have the first ``repeated_count`` columns, and up to ``max_count`` more."""
        pages, parts = paginate(range(repeated_count, len(self.header)), max_count), []
        for number, page in enumerate(pages, 1):
            title = f"{self.title} ({number} of {len(pages)})" if len(pages) > 1 else self.title
            select = itemgetter(*range(repeated_count), *page)
            rows = list(map(select, self.rows))
            parts.append(replace(self, title=title, header=select(self.header), rows=rows))
        return parts


def _to_cell(value: object) -> Cell:
    if isinstance(value, summary.FormattedNumber):
        return format_number(value.value, value.spec)
    return value if isinstance(value, Cell) else str(value)


@dataclass(frozen=True)
class Picture:
    """``width`` and ``height`` are in inches, after the ``scale`` that fits it to the page."""

    caption: str
    png: bytes
    width: float
    height: float
    scale: float

    @classmethod
    def from_figure(cls, figure: Figure, caption: str) -> Picture:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
        width, height = figure.get_size_inches()
        scale = min(0.85, PAGE_WIDTH / width, PAGE_HEIGHT / height)
        return cls(caption, buffer.getvalue(), scale * width, scale * height, scale)


Block = Heading | Paragraph | Bullets | Table | Picture


@dataclass(frozen=True)
class Appendix:
    """Details that a long report sets apart under ``title``, and a short one keeps in any ``chapter``."""

    chapter: str | None
    title: str
    blocks: Sequence[Block]


@dataclass
class Section:
    """The blocks that one result adds to each chapter of a report.

    ``title`` is the report's default title. A block of ``introduction`` or ``methods`` that several
    results share appears once. ``workbook`` has the tables that are too detailed for a page.
    """

    title: str
    introduction: list[Block] = field(default_factory=list)
    findings: list[Block] = field(default_factory=list)
    estimates: list[Block] = field(default_factory=list)
    plans: list[Block] = field(default_factory=list)
    methods: list[Block] = field(default_factory=list)
    checks: list[Block] = field(default_factory=list)
    provenance: list[Block] = field(default_factory=list)
    appendices: list[Appendix] = field(default_factory=list)
    workbook: list[Table] = field(default_factory=list)


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: Sequence[Block]
    starts_page: bool = False


@dataclass(frozen=True)
class Document:
    """A page has the ``introduction``, the first chapter, the contents and then the other chapters."""

    title: str
    introduction: Sequence[Block]
    chapters: Sequence[Chapter]
    workbook: Chapter

    def finalize(self) -> Document:
        """Number the tables and pictures, and escape the characters that a format cannot hold."""
        table_numbers, picture_numbers = count(1), count(1)

        def convert(node: Any) -> Any:
            match node:
                case str():
                    return escape_unprintable(node)
                case list() | tuple():
                    return list(map(convert, node))
                case Table():
                    node = replace(node, title=f"Table {next(table_numbers)}. {node.title}")
                case Picture():
                    node = replace(node, caption=f"Figure {next(picture_numbers)}. {node.caption}")
            is_node = isinstance(node, Document | Chapter | Block)
            return type(node)(*map(convert, vars(node).values())) if is_node else node

        return convert(self)
