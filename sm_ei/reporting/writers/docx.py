"""Writes a report as a Word document, with named styles so that a firm's template can restyle it."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT, WD_TAB_LEADER
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from sm_ei.reporting.document import (
    Block,
    Bullets,
    Chapter,
    Document,
    Heading,
    Paragraph,
    Picture,
    Table,
)
from sm_ei.reporting.page import PAGE_WIDTH
from sm_ei.reporting.prose import get_environment
from sm_ei.reporting.writers.layout import Layout, choose_page_width, compute_layout

_SERIF, _SANS = "Times New Roman", "Arial"
# Each style's parent if it is new, font, size, boldness, and points of space before and after.
_STYLES = {
    "Normal": (None, _SERIF, 11, False, 0, 6),
    "Title": (None, _SERIF, 20, True, 0, 12),
    "Heading 1": (None, _SERIF, 15, True, 18, 6),
    "Heading 2": (None, _SERIF, 13, True, 14, 4),
    "Heading 3": (None, _SERIF, 11, True, 10, 3),
    "List Bullet": (None, _SERIF, 11, False, 0, 4),
    "Caption": (None, _SANS, 9, True, 10, 4),
    "Figure": ("Normal", _SERIF, 11, False, 8, 0),
    "Contents": ("Normal", _SERIF, 11, False, 0, 3),
    "Note": ("Normal", _SERIF, 9.5, False, 4, 10),
    "Note Bullet": ("List Bullet", _SERIF, 9.5, False, 2, 2),
    "Warning": ("Normal", _SERIF, 11, True, 6, 6),
    "Table Text": ("Normal", _SANS, 8.5, False, 1.5, 1.5),
    "Table Heading": ("Table Text", _SANS, 8.5, True, 1.5, 1.5),
}
_PARAGRAPH_STYLES = {"body": "Normal", "note": "Note", "warning": "Warning"}
_BULLET_STYLES = {"body": "List Bullet", "note": "Note Bullet"}
_MAX_PROPERTY_LENGTH = 255
_LANDSCAPE_HEIGHT = 5.8  # inches, for a picture


def render(document: Document) -> bytes:
    file = _create_document(document.title)
    file.add_paragraph(document.title, "Title")
    _add_blocks(file, document.introduction, PAGE_WIDTH)
    page_width = PAGE_WIDTH
    for index, chapter in enumerate(document.chapters):
        previous_width, page_width = page_width, choose_page_width(chapter) if index else PAGE_WIDTH
        if is_turned := page_width != previous_width:
            _set_page(file.add_section(), page_width)
        heading = file.add_heading(chapter.title, 1)
        heading.paragraph_format.page_break_before = chapter.starts_page and not is_turned
        start = _create_element("bookmarkStart", id=index, name=f"_Toc{index}")
        heading.paragraph_format.element.extend([start, _create_element("bookmarkEnd", id=index)])
        _add_blocks(file, chapter.blocks, page_width)
        if not index:
            _add_contents(file, document.chapters)
    buffer = io.BytesIO()
    file.save(buffer)
    return buffer.getvalue()


def _add_blocks(file: Any, blocks: Sequence[Block], page_width: float) -> None:
    for block, next_block in zip_longest(blocks, blocks[1:]):
        match block:
            case Heading():
                file.add_heading(block.text, block.level)
            case Paragraph():
                paragraph = file.add_paragraph(block.text, _PARAGRAPH_STYLES[block.style])
                paragraph.paragraph_format.keep_with_next = isinstance(next_block, Table)
            case Bullets():
                for item in block.items:
                    file.add_paragraph(item, _BULLET_STYLES[block.style])
            case Table():
                _add_table(file, block, page_width)
            case Picture():
                run = file.add_paragraph(style="Figure").add_run()
                scale = min(1, _LANDSCAPE_HEIGHT / block.height) if page_width > PAGE_WIDTH else 1
                run.add_picture(io.BytesIO(block.png), Inches(scale * block.width))
                run.element.xpath(".//wp:docPr")[0].set("descr", block.caption)
                file.add_paragraph(block.caption, "Note")


def _add_contents(file: Any, chapters: Sequence[Chapter]) -> None:
    """The page numbers are fields, which the word processor fills in when it opens the file."""
    file.add_heading("Contents", 2)
    for index, chapter in enumerate(chapters):
        entry = file.add_paragraph(f"{chapter.title}\t", "Contents").paragraph_format
        entry.keep_with_next = index < len(chapters) - 1
        entry.element.append(_create_field(f"PAGEREF _Toc{index} \\h"))
    compatibility = file.settings.element.find(qn("w:compat"))  # the schema fixes the order
    compatibility.addprevious(_create_element("updateFields", val="true"))


def _create_field(instruction: str) -> Any:
    return _create_element("fldSimple", _create_element("r"), instr=instruction)


def _set_page(section: Any, page_width: float) -> None:
    is_landscape = page_width > PAGE_WIDTH
    section.orientation = WD_ORIENT.LANDSCAPE if is_landscape else WD_ORIENT.PORTRAIT
    size = section.page_width, section.page_height
    section.page_width, section.page_height = sorted(size, reverse=is_landscape)
    section.left_margin = section.right_margin = (section.page_width - Inches(page_width)) // 2
    section.top_margin = section.bottom_margin = Inches(0.85 if is_landscape else 1)


def _create_element(tag: str, *children: Any, **attributes: object) -> Any:
    """Create an XML element, for a feature that python-docx does not expose."""
    element = OxmlElement(f"w:{tag}", {qn(f"w:{k}"): str(v) for k, v in attributes.items()})
    element.extend(children)
    return element


def _create_document(title: str) -> Any:
    file: Any = docx.Document()
    properties, page = file.core_properties, file.sections[0]
    properties.title, properties.author, properties.comments = title[:_MAX_PROPERTY_LENGTH], "", ""
    properties.created = properties.modified = datetime.now(UTC)
    _set_page(page, PAGE_WIDTH)
    for name, (parent, font, size, bold, before, after) in _STYLES.items():
        if parent:
            file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = file.styles[parent]
        style = file.styles[name]
        # The template's theme fonts would override these, and it sets no space between list items.
        for setting in style.element.xpath(".//w:rFonts | .//w:pBdr | .//w:contextualSpacing"):
            setting.getparent().remove(setting)
        style.font.name, style.font.size, style.font.bold = font, Pt(size), bold
        style.font.color.rgb = RGBColor(0xB0 if name == "Warning" else 0, 0, 0)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1
        spacing.widow_control = True
    for name in ("Caption", "Figure"):
        file.styles[name].paragraph_format.keep_with_next = True
    file.styles["Note"].paragraph_format.keep_together = True
    file.styles["Figure"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    tab_stops = file.styles["Contents"].paragraph_format.tab_stops
    tab_stops.add_tab_stop(Inches(PAGE_WIDTH), WD_TAB_ALIGNMENT.RIGHT, WD_TAB_LEADER.DOTS)
    footer = page.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer.paragraph_format.element.append(_create_field("PAGE"))
    return file


def _add_table(file: Any, table: Table, page_width: float) -> None:
    layout = compute_layout(table, page_width)
    file.add_paragraph(table.title, "Caption")
    has_note_below = bool(table.note) and layout.unbroken
    if table.note and not has_note_below:  # the end of a long table may be pages away
        file.add_paragraph(table.note, "Note").paragraph_format.keep_with_next = True
    grid = file.add_table(0, len(layout.widths))
    grid.autofit = False
    widths = [Inches(page_width * width) for width in layout.widths]
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = width
    grid._tbl.extend(_render_rows(layout, [width.twips for width in widths], has_note_below))  # noqa: SLF001
    if has_note_below:
        file.add_paragraph(table.note, "Note")
    else:
        file.add_paragraph(style="Table Text")


def _render_rows(layout: Layout, widths: list[int], has_note_below: bool) -> Any:
    """Return the rows as XML, since python-docx takes ten times as long to add thousands of cells."""
    rows = [layout.header] if layout.header else []
    keep_with_next = [True] * len(rows)
    rules = {len(rows): 6} | {0: 10}  # the width of the border above a row, by its index
    for group in layout.groups:
        rules.setdefault(len(rows), 2)
        rows += group.rows
        keep_with_next += [group.unbroken] * (len(group.rows) - 1) + [layout.unbroken]
    keep_with_next[-1] = has_note_below
    template = get_environment().get_template("table.xml")
    variables = {"rows": rows, "widths": widths, "rules": rules, "keep_with_next": keep_with_next}
    return parse_xml(template.render(variables, layout=layout))
