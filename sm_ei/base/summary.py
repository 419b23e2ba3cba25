"""Summaries in statsmodels' style, in which users' labels stay text in every format."""

import csv
import html
import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from typing import Any

import pandas as pd
from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

from sm_ei.notices import Notice

_WIDTH, _MAX_BRIEF_ROWS = 78, 12
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"  # CSS classes that stop a notebook typesetting "$"
_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class FormattedNumber:
    """A cell that prints with the format ``spec``, and keeps its ``value`` for a report's workbook."""

    value: float
    spec: str

    def __str__(self) -> str:
        return format(self.value, self.spec)


type Facts = dict[str, str | FormattedNumber]
type Note = str | Notice


def format_numbers(values: pd.Series, spec: str | None = None) -> pd.Series:
    """By default use four decimals, or scientific notation if very small or very large."""

    def format_number(value: float) -> FormattedNumber | str:
        default_spec = ".4f" if value == 0 or 1e-3 <= abs(value) < 1e6 else ".3e"
        return "" if pd.isna(value) and not spec else FormattedNumber(value, spec or default_spec)

    return values.map(format_number)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in " ".join(text.split()))


def _escape_csv(cell: str) -> str:
    """Prefix a quote to a cell that a spreadsheet would run as a formula."""
    is_negative_number = re.fullmatch(r"-[\d.,]+(e[-+]\d+)?%?", cell)
    return f"'{cell}" if re.match(r"\s*[-=+@]", cell) and not is_negative_number else cell


def _format_csv(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_csv, row) for row in rows)
    return text.getvalue()


class Table(SimpleTable):
    """``stubs`` are the indices of the label columns. The first row may be a header.

    ``cells`` is the text of ``values``. In a table of facts, ``values`` holds (name, value) pairs.

    ``SimpleTable`` lays out the text and the LaTeX. It escapes neither HTML nor spreadsheet
    formulas, so those formats are written here.
    """

    def __init__(
        self, title: str, values: list[list[Any]], stubs: Sequence[int], has_header: bool
    ) -> None:
        cells = [list(map(str, row)) for row in values]
        super().__init__(cells, title=title)
        self.values, self.cells, self.stubs, self.has_header = values, cells, stubs, has_header
        self._alignments = ["l" if index in stubs else "r" for index in range(len(cells[0]))]

    @classmethod
    def from_frame(cls, title: str, frame: pd.DataFrame) -> Table:
        header = [str(name or "") for name in frame.index.names] + list(map(str, frame.columns))
        rows = zip(frame.index.to_frame().to_numpy(object), frame.to_numpy(), strict=True)
        body = [[*map(str, labels), *values] for labels, values in rows]
        return cls(title, [header, *body], range(frame.index.nlevels), has_header=True)

    @classmethod
    def from_facts(cls, title: str, facts: Mapping[str, object]) -> Table:
        """Lay out (name, value) pairs in two columns."""
        pairs = [[f"{name}:", value] for name, value in facts.items()]
        row_count = math.ceil(len(pairs) / 2)
        rows = zip_longest(pairs[:row_count], pairs[row_count:], fillvalue=["", ""])
        table = cls(title, [left + right for left, right in rows], (0, 2), has_header=False)
        table.values = list(map(list, facts.items()))
        return table

    def as_text(self, **_: Any) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        value_columns = [index for index in range(len(widths)) if index not in self.stubs]
        padding = max(0, _WIDTH - sum(widths) - 2 * (len(widths) - 1))
        for index in islice(cycle(value_columns), padding):
            widths[index] += 1
        layout = {"colwidths": widths, "colsep": "  ", "data_aligns": self._alignments}
        rule, *lines, _bottom_rule = SimpleTable(self.cells, txt_fmt=layout).as_text().split("\n")
        if self.has_header:
            lines.insert(1, "-" * len(rule))
        return "\n".join([self.title.center(len(rule)).rstrip(), rule, *lines, rule])

    def as_html(self, **_: Any) -> str:
        def format_cell(row: int, column: int, text: str) -> str:
            tag = "th" if column in self.stubs or (self.has_header and row == 0) else "td"
            alignment = "left" if column in self.stubs else "right"
            return f'<{tag} style="text-align:{alignment}">{html.escape(text)}</{tag}>'

        lines = [
            "<tr>" + "".join(format_cell(i, j, text) for j, text in enumerate(row)) + "</tr>"
            for i, row in enumerate(self.cells)
        ]
        if self.has_header:
            lines[0] = f"<thead>{lines[0]}</thead>"
        caption = f"<caption>{html.escape(self.title)}</caption>"
        return "\n".join(
            [f'<table class="simpletable {_NO_MATHJAX}">{caption}', *lines, "</table>"]
        )

    def as_latex_tabular(self, *_: Any, **__: Any) -> str:
        cells = [list(map(_escape_latex, row)) for row in self.cells]
        layout = {"colwidths": 0, "data_aligns": self._alignments, "replacements": {}}
        lines = SimpleTable(cells, ltx_fmt=layout).as_latex_tabular().split("\n")
        if self.has_header:
            lines.insert(lines.index(r"\toprule") + 2, r"\midrule")
        lines.insert(1, rf"\textbf{{{_escape_latex(self.title)}}}\par")
        return "\n".join(lines)

    def as_csv(self, **_: Any) -> str:
        return _format_csv([[self.title], *self.cells])


class Summary(summary.Summary):
    """Tables, then notes in words.

    Attributes
    ----------
    tables : list of SimpleTable
        The tables, in order.
    notes : list of str
        The notes that follow them.
    notices : list of Notice
        The fit's notes with their codes. The code of a plain note is ``"note"``.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
    >>> [table.title for table in results.summary().tables]
    ['Box-Cox regression: buchanan ~ lpop + lhisp', 'Coefficients']
    """

    def __init__(self, tables: Sequence[Table], notes: Sequence[Note]) -> None:
        super().__init__()
        self.tables, self.notes = list(tables), list(map(str, notes))
        self.notices = [Notice("note", note) if isinstance(note, str) else note for note in notes]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes after the others.

        Parameters
        ----------
        etext : list of str
            The notes.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> summary = sm_ei.boxcox_ols("buchanan ~ lhisp", florida, total="n").fit().summary()
        >>> summary.add_extra_txt(["Palm Beach is left out."])
        >>> summary.notes[-1]
        'Palm Beach is left out.'
        """
        self.notes += etext

    def as_text(self) -> str:
        """The summary as plain text.

        Returns
        -------
        str
            What ``print`` shows.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.summary().as_text().splitlines()[0].strip()
        'Box-Cox regression: buchanan ~ lpop + lhisp'
        """
        notes = [
            textwrap.fill(note, _WIDTH, initial_indent="* ", subsequent_indent="  ")
            for note in self.notes
        ]
        return "\n\n".join([*(table.as_text() for table in self.tables), "\n".join(notes)]).rstrip()

    def as_html(self) -> str:
        """The summary as HTML, with labels escaped.

        Returns
        -------
        str
            The tables, then a list of the notes.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> "<caption>Coefficients</caption>" in results.summary().as_html()
        True
        """
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        tables = [table.as_html() for table in self.tables]
        return "\n".join([*tables, f'<ul class="{_NO_MATHJAX}">{notes}</ul>'])

    def as_latex(self) -> str:
        """The summary as LaTeX, with labels escaped.

        Returns
        -------
        str
            The tables, which need the booktabs package, then the notes.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> "toprule" in results.summary().as_latex()
        True
        """
        tables = [table.as_latex_tabular() for table in self.tables]
        return "\n\n".join([*tables, *map(_escape_latex, self.notes)])

    def as_csv(self) -> str:
        """The summary as CSV. A cell that a spreadsheet would run as a formula gets a leading quote.

        Returns
        -------
        str
            The tables, then a row for each note.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.summary().as_csv().splitlines()[0]
        'Box-Cox regression: buchanan ~ lpop + lhisp'
        """
        tables = [table.as_csv() for table in self.tables]
        return "\n".join([*tables, _format_csv([[note] for note in self.notes])])

    def __repr__(self) -> str:
        return self.as_text()


def abbreviate(table: Table, notes: Sequence[Note] = ()) -> Summary:
    """Return the first rows of ``table``, with a note that refers to ``summary()`` for the rest."""
    rows, omitted = table.cells[: _MAX_BRIEF_ROWS + 1], table.cells[_MAX_BRIEF_ROWS + 1 :]
    pointer = f"summary() has {f'{len(omitted):,} more rows, and ' if omitted else ''}the details."
    return Summary([Table(table.title, rows, table.stubs, table.has_header)], [*notes, pointer])


class Abbreviated:
    """A mixin that shows a short summary in a terminal or a notebook."""

    def _build_brief(self) -> Summary:
        """Return the result in a few lines."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._build_brief().as_text()

    def _repr_html_(self) -> str:
        return self._build_brief().as_html()
