"""Writes a report as a workbook, with the text and pictures on one sheet and a sheet per table."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import xlsxwriter
from xlsxwriter.worksheet import Worksheet

from sm_ei.reporting.document import Bullets, Cell, Document, Heading, Paragraph, Picture, Table
from sm_ei.reporting.numbers import Estimate, Number

_TEXT_WIDTH = 90  # of the first sheet, in characters
_LINE_HEIGHT, _MAX_ROW_HEIGHT = 15, 409  # in points
_MAX_CELL_LENGTH = 2000  # a row cannot be tall enough to show much more
_MAX_COLUMN_WIDTH = 60
_HEADING_SIZES = {0: 18, 1: 14, 2: 12, 3: 11}
_PARAGRAPH_STYLES: dict[str, dict[str, Any]] = {
    "body": {},
    "note": {"font_color": "#444444"},
    "warning": {"bold": True, "font_color": "#B00000"},
}


def render(document: Document) -> bytes:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        get_format = cache(lambda **style: book.add_format(style))
        main, table_count = _Sheet(book.add_worksheet("Report"), get_format), 0
        main.sheet.set_column(0, 0, _TEXT_WIDTH)
        main.sheet.hide_gridlines(2)
        blocks = [Heading(document.title, 0), *document.introduction]
        for chapter in (*document.chapters, document.workbook):
            blocks += [Heading(chapter.title, 1), *chapter.blocks] if chapter.blocks else []
        for block in blocks:
            match block:
                case Heading():
                    main.row += block.level > 0
                    main.add_text(block.text, font_size=_HEADING_SIZES[block.level], bold=True)
                case Paragraph():
                    main.add_text(block.text, **_PARAGRAPH_STYLES[block.style])
                case Bullets():
                    for item in block.items:
                        main.add_text(f"• {item}", **_PARAGRAPH_STYLES[block.style])
                case Picture():
                    main.add_picture(block)
                case Table():
                    table_count += 1
                    _Sheet(book.add_worksheet(f"Table {table_count}"), get_format).add_table(block)
                    main.sheet.write_url(main.row, 0, f"internal:'Table {table_count}'!A1")
                    main.add_text(block.title, font_color="#0B4F8A", underline=1)
        # LibreOffice does not shrink a lone column to fit the page.
        main.sheet.set_column(1, 1, 1)
        main.sheet.print_area(0, 0, main.row, 1)
    return buffer.getvalue()


class _Sheet:
    """A worksheet that is filled from the top. ``get_format`` returns a cached cell format."""

    def __init__(self, sheet: Worksheet, get_format: Callable[..., Any]) -> None:
        self.sheet, self.get_format, self.row = sheet, get_format, 0
        self.sheet.fit_to_pages(1, 0)

    def write(self, column: int, cell: Cell, **style: Any) -> None:
        if isinstance(cell, Number) and math.isfinite(cell.value):
            number_format = self.get_format(num_format=cell.excel_format, **style)
            self.sheet.write_number(self.row, column, cell.value, number_format)
            return
        # With the prefix, a label that begins with "=" is still text after someone edits it.
        text, text_format = str(cell), self.get_format(quote_prefix=True, **style)
        if text.startswith("<r>"):  # XlsxWriter would take it for its own markup
            fragments = text[0], self.get_format(), text[1:]
            self.sheet.write_rich_string(self.row, column, *fragments, text_format)
        elif text:
            self.sheet.write_string(self.row, column, text, text_format)
        else:
            self.sheet.write_blank(self.row, column, None, text_format)

    def add_text(
        self, text: str, columns: int = 1, width: float = _TEXT_WIDTH, **style: Any
    ) -> None:
        """Add wrapped text across ``columns``, whose total width is ``width`` characters."""
        scale = style.get("font_size", 11) / 11
        for piece in textwrap.wrap(text, _MAX_CELL_LENGTH):
            if columns > 1:
                self.sheet.merge_range(self.row, 0, self.row, columns - 1, "", self.get_format())
            self.write(0, piece, text_wrap=True, valign="top", **style)
            lines = len(textwrap.wrap(piece, int(width / scale)))
            self.sheet.set_row(self.row, _LINE_HEIGHT * scale * lines + 4)
            self.row += 1

    def add_picture(self, picture: Picture) -> None:
        options = {"image_data": io.BytesIO(picture.png), "description": picture.caption}
        scale = dict.fromkeys(["x_scale", "y_scale"], picture.scale)
        self.sheet.insert_image(self.row, 0, "picture.png", options | scale)
        points = 72 * picture.height + _LINE_HEIGHT
        row_count = math.ceil(points / _MAX_ROW_HEIGHT)  # the fewest, so that no page splits it
        for _ in range(row_count):
            self.sheet.set_row(self.row, points / row_count)
            self.row += 1
        self.add_text(picture.caption, **_PARAGRAPH_STYLES["note"])

    def add_table(self, table: Table) -> None:
        names, columns = zip(*_expand_estimates(table), strict=True)
        widths, aligns = [], list[dict[str, Any]]()
        for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
            length = max((len(str(cell)) for cell in [*name.split(), *cells]), default=0)
            widths.append(min(max(12, length + 4), _MAX_COLUMN_WIDTH))
            self.sheet.set_column(index, index, widths[index])
            is_numeric = table.header and any(isinstance(cell, Number) for cell in cells)
            text_align = {"align": "left", "indent": min(index, 1)}
            aligns.append({"align": "right"} if is_numeric else text_align)
        self.sheet.set_landscape()
        self.add_text(table.title, len(widths), sum(widths), bold=True)
        if table.header:
            line_count = 1
            for index, name in enumerate(names):
                self.write(index, name, bold=True, text_wrap=True, bottom=1, **aligns[index])
                line_count = max(line_count, len(textwrap.wrap(name, widths[index] - 3)))
            # Without a set height, LibreOffice gives bold headings too few lines.
            self.sheet.set_row(self.row, min(_LINE_HEIGHT * line_count + 4, _MAX_ROW_HEIGHT))
            self.row += 1
        self.sheet.freeze_panes(self.row, 0)
        for row in zip(*columns, strict=True):
            for index, cell in enumerate(row):
                self.write(index, cell, text_wrap=True, valign="top", **aligns[index])
            self.row += 1
        self.row += 1
        self.add_text(table.note, len(widths), sum(widths), **_PARAGRAPH_STYLES["note"])


def _expand_estimates(table: Table) -> Iterator[tuple[str, list[Cell]]]:
    """Yield each column's name and cells, with separate columns for the limits and footnotes."""
    for name, cells in table.columns:
        for index, suffix in enumerate(["", ", lower", ", upper", ", note"]):
            parts = [_split_cell(cell)[index] for cell in cells]
            if index == 0 or any(map(str, parts)):
                yield name + suffix, parts


def _split_cell(cell: Cell) -> tuple[Cell, ...]:
    if isinstance(cell, Estimate):
        return cell.point, cell.lower, cell.upper, cell.footnote
    return cell, "", "", ""
