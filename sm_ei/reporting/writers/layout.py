"""The layout of a table on a page, shared by the HTML and Word writers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from sm_ei.reporting.document import Cell, Chapter, Table
from sm_ei.reporting.numbers import Estimate
from sm_ei.reporting.page import LANDSCAPE_WIDTH, PAGE_WIDTH

_CHARACTERS_PER_INCH = 15.4
_MAX_WORD_LENGTH = 24
_UNWRAPPED_SHARE = 0.85  # of a column's texts, so that one long name does not set its width
_BREAK_PATTERN = "[ -]"
_BOLD_SCALE = 1.2  # the relative width of a heading's letters
_MAX_UNBROKEN_LINES = 20  # about a third of a page
_MAX_PORTRAIT_COLUMNS = 5  # so few can wrap instead


@dataclass(frozen=True)
class Entry:
    """``interval`` is set in a smaller font, after the text or below it."""

    text: str
    align: str
    interval: str = ""


@dataclass(frozen=True)
class RowGroup:
    """Rows with the same first label. They have a rule above, and no page break if ``unbroken``."""

    rows: list[list[Entry]]
    unbroken: bool


@dataclass(frozen=True)
class Layout:
    """``stacked`` puts intervals below their estimates. Widths are shares of the page's width.

    ``min_width`` is the table's smallest width that breaks no word or number.
    """

    header: list[Entry]
    groups: list[RowGroup]
    widths: list[float]
    stacked: bool
    unbroken: bool
    min_width: float


def choose_page_width(chapter: Chapter) -> float:
    """Use landscape if a table does not fit in portrait, or is long and would have two lines a row."""
    for table in chapter.blocks:
        if isinstance(table, Table) and len(table.header) > _MAX_PORTRAIT_COLUMNS:
            layout = compute_layout(table, PAGE_WIDTH)
            is_long = len(table.rows) > _MAX_UNBROKEN_LINES
            if layout.min_width > 1 or (layout.stacked and is_long):
                return LANDSCAPE_WIDTH
    return PAGE_WIDTH


def compute_layout(table: Table, page_width: float, break_pattern: str = _BREAK_PATTERN) -> Layout:
    """``page_width`` is in inches. ``break_pattern`` matches the positions at which a line may end."""
    columns, line_length = table.columns, _CHARACTERS_PER_INCH * page_width
    aligns = [_choose_alignment(cells) if table.header else "left" for _, cells in columns]
    unstacked_width = sum(
        2 + max(_measure_cells(cells, False), _BOLD_SCALE * _measure_words(name, _BREAK_PATTERN))
        for name, cells in columns
    )
    stacked = unstacked_width > 0.95 * line_length
    header = list(map(Entry, table.header, aligns, strict=False))
    widths, min_width = _allocate_widths(columns, stacked, break_pattern, line_length)
    groups, height = [], 0
    for _, rows in groupby(table.rows, lambda row: row[0] if table.stub_count > 1 else None):
        entries, previous = [], None
        for row in rows:
            repeats = 0  # labels that equal those above are blank, except the last label
            while previous and repeats < table.stub_count - 1 and row[repeats] == previous[repeats]:
                repeats += 1
            cells = [*[""] * repeats, *row[repeats:]]
            entries.append(list(map(_to_entry, cells, aligns, strict=True)))
            previous = row
        line_count = _count_lines(entries, [line_length * width for width in widths], stacked)
        groups.append(RowGroup(entries, line_count <= _MAX_UNBROKEN_LINES))
        height += line_count
    return Layout(header, groups, widths, stacked, height <= _MAX_UNBROKEN_LINES, min_width)


def _count_lines(rows: list[list[Entry]], widths: list[float], stacked: bool) -> int:
    def count_entry_lines(entry: Entry, width: float) -> int:
        text_lines = math.ceil(len(entry.text) / width)
        return text_lines + 1 if stacked and entry.interval else text_lines

    return sum(max(map(count_entry_lines, row, widths, strict=True)) for row in rows)


def _choose_alignment(column: Sequence[Cell]) -> str:
    if any(isinstance(cell, Estimate) for cell in column):
        return "center"
    return "left" if all(isinstance(cell, str) for cell in column) else "right"


def _to_entry(cell: Cell, align: str) -> Entry:
    if isinstance(cell, Estimate):
        return Entry(f"{cell.point} {cell.footnote}".strip(), align, cell.interval)
    return Entry(str(cell), align)


def _measure_cells(cells: Sequence[Cell], stacked: bool) -> float:
    """Return the width, in characters, at which no number wraps, and few texts do."""

    def measure_cell(cell: Cell) -> float:
        if not isinstance(cell, Estimate):
            return len(str(cell))
        parts = len(cell.point.text + cell.footnote) + 1, 0.8 * len(cell.interval)
        return max(parts) if stacked else sum(parts)

    widths = sorted(len(cell) for cell in cells if isinstance(cell, str) and cell)
    text_width = widths[int(_UNWRAPPED_SHARE * len(widths))] if widths else 0
    return max([text_width, *(measure_cell(cell) for cell in cells if not isinstance(cell, str))])


def _measure_words(text: str, break_pattern: str) -> int:
    """Return the length of the longest word."""
    return min(max(map(len, re.split(break_pattern, text))), _MAX_WORD_LENGTH)


def _allocate_widths(
    columns: Sequence[tuple[str, Sequence[Cell]]],
    stacked: bool,
    break_pattern: str,
    line_length: float,
) -> tuple[list[float], float]:
    """Give each column its longest word or number, and share the rest by unwrapped width."""
    minimums, maximums = [], []
    for name, column in columns:
        numbers = _measure_cells([cell for cell in column if not isinstance(cell, str)], stacked)
        words = [_measure_words(cell, break_pattern) for cell in column if isinstance(cell, str)]
        minimum = 2 + max(numbers, *words, _BOLD_SCALE * _measure_words(name, break_pattern))
        unwrapped = 3 + min(max(_measure_cells(column, stacked), len(name) / 2), 70)
        minimums.append(minimum)
        maximums.append(max(minimum, unwrapped))
    available = max(line_length - sum(minimums), 0)
    fraction = min(available / max(sum(maximums) - sum(minimums), 1), 1)
    widths = [low + fraction * (high - low) for low, high in zip(minimums, maximums, strict=True)]
    return [width / sum(widths) for width in widths], sum(minimums) / line_length
