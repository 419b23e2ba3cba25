"""The size of a page, and how long labels and lists are divided to fit it."""

import re
import textwrap
from collections.abc import Sequence

from sm_ei.base.plotting import escape_label

# The printable area, in inches. A picture leaves some of the height for its caption.
PAGE_WIDTH, PAGE_HEIGHT, LANDSCAPE_WIDTH = 6.5, 8.0, 9.5


class _LabelWrapper(textwrap.TextWrapper):
    wordsep_re = re.compile(r"(\s+|(?<=\w[-_.])(?=[^\W\d]))")


def wrap_label(text: str, width: int = 55, max_lines: int = 3) -> str:
    """Escape a plot's label and wrap it, at underscores too, so that it cannot shrink the axes."""
    lines = _LabelWrapper(width, max_lines=max_lines, placeholder="…").wrap(text)
    return "\n".join(map(escape_label, lines))


def paginate[T](items: Sequence[T], max_length: int) -> list[Sequence[T]]:
    """Split ``items`` evenly into the fewest pages that have at most ``max_length`` each."""
    page_count = -(-len(items) // max_length)
    return [
        items[k * len(items) // page_count : (k + 1) * len(items) // page_count]
        for k in range(page_count)
    ]
