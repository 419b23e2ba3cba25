"""Writes a report as one HTML page that needs no network."""

import base64
import re

from sm_ei.reporting.document import Document, Table
from sm_ei.reporting.page import PAGE_WIDTH
from sm_ei.reporting.prose import get_environment
from sm_ei.reporting.writers.layout import Layout, choose_page_width, compute_layout

# A browser breaks neither a name like pct_white_vote nor a very long word without a <wbr>.
_BREAK_PATTERN = r"(?<=\w{3}_)(?=[^\W_])|(?<=\w\w\.)(?=[^\W\d])"
_MAX_WIDTH = 0.9  # as a share of the page, since a reader's font may be wider than the estimate
_MIN_FONT_SCALE = 0.7


def _compute_html_layout(table: Table, page_width: float) -> Layout:
    layout = compute_layout(table, page_width)
    if layout.min_width <= _MAX_WIDTH:
        return layout
    return compute_layout(table, page_width, f"[ -]|{_BREAK_PATTERN}")


def _compute_font_scale(layout: Layout) -> float:
    return max(min(_MAX_WIDTH / layout.min_width, 1), _MIN_FONT_SCALE)


def _split_at_breaks(text: str) -> list[str]:
    parts = re.split(_BREAK_PATTERN, text)
    return [piece for part in parts for piece in re.split(r"(\w{24})", part) if piece]


def render(document: Document) -> bytes:
    environment = get_environment().overlay(trim_blocks=True)
    environment.filters = environment.filters | {
        "base64": lambda content: base64.b64encode(content).decode(),
        "type_name": lambda block: type(block).__name__,
        "choose_page_width": choose_page_width,
        "compute_layout": _compute_html_layout,
        "compute_font_scale": _compute_font_scale,
        "split_at_breaks": _split_at_breaks,
    }
    template = environment.get_template("page.html")
    return template.render(vars(document), portrait_width=PAGE_WIDTH).encode()
