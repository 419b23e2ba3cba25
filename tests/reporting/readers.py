"""Reads a report back, with libraries other than those that wrote it where possible."""

from dataclasses import dataclass
from html.parser import HTMLParser

import docx
import lxml.html
import openpyxl


@dataclass
class Report:
    """``tables`` maps each title, without its number, to rows. A workbook's numbers are floats."""

    text: str
    tables: dict[str, list[list]]
    picture_count: int


class Page(HTMLParser):
    """The tags, external sources and text of an HTML report."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [link for name, link in attrs if name in ("src", "href") and link[0] != "#"]

    def handle_data(self, data):
        self.text += data


def read(path):
    readers = {".html": _read_html, ".docx": _read_docx, ".xlsx": _read_xlsx}
    texts, tables, picture_count = readers[path.suffix](path)
    cells = [str(cell) for _, rows in tables for row in rows for cell in row]
    by_title = {title.split(". ", 1)[1]: rows for title, rows in tables}
    return Report("\n".join([*texts, *cells]), by_title, picture_count)


def _read_html(path):
    page = lxml.html.fromstring(path.read_text("utf-8"))
    elements = page.xpath("//h1|//h2|//h3|//p|//li|//figcaption|//caption")
    tables = [
        (table[0].text, [[cell.text_content() for cell in row] for row in table.iter("tr")])
        for table in page.iter("table")
    ]
    return [element.text_content() for element in elements], tables, len(page.xpath("//img"))


def _read_docx(path):
    file = docx.Document(path)
    titles = [paragraph.text for paragraph in file.paragraphs if paragraph.style.name == "Caption"]
    rows = [
        [[cell.text.replace("\n", " ") for cell in row.cells] for row in table.rows]
        for table in file.tables
    ]
    texts = [paragraph.text for paragraph in file.paragraphs]
    return texts, list(zip(titles, rows, strict=True)), len(file.inline_shapes)


def _read_xlsx(path):
    first, *sheets = book = openpyxl.load_workbook(path)
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]
    texts, tables = [text for (text,) in first.values if text], []
    for sheet in sheets:
        title, *rows = sheet.values
        tables.append((title[0], [list(row) for row in rows if any(row)]))
    return texts, tables, len(first._images)
