"""``summary`` and ``summary2``, for any result that implements ``_build_contents``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from statsmodels.iolib.summary2 import Summary as FrameSummary
from statsmodels.iolib.summary2 import summary_params

from sm_ei.arguments import SUMMARY_KEYWORDS, check_alpha, check_keywords
from sm_ei.base.summary import Abbreviated, Facts, Note, Summary, Table, abbreviate
from sm_ei.numerics.progress import with_progress


@dataclass(frozen=True)
class Contents:
    """The parts of a summary. ``parameters`` is the member of ``tables`` with a row per parameter."""

    title: str
    facts: Facts
    tables: list[Table]
    notes: list[Note]
    parameters: Table | None = None


class Summarised(Abbreviated):
    """A mixin that renders the ``Contents`` of a result."""

    use_t: bool

    def _build_brief(self) -> Summary:
        contents = self._build_contents(0.05)
        table = contents.parameters or contents.tables[0]
        return abbreviate(Table(contents.title, table.values, table.stubs, table.has_header))

    def _build_contents(self, alpha: float) -> Contents:
        raise NotImplementedError

    def _build_renamed_contents(
        self, alpha: float, yname: str | None, xname: Sequence[str] | None, title: str | None
    ) -> Contents:
        if isinstance(alpha, str):
            raise ValueError(f"The first argument is alpha. Pass the name as yname={alpha!r}.")
        check_alpha(alpha)
        contents = self._build_contents(alpha)
        if xname is not None:
            rows = contents.parameters.cells[1:] if contents.parameters else []
            if isinstance(xname, str) or len(xname) != len(rows):
                names = [row[0] for row in rows]
                raise ValueError(f"xname must list one name for each parameter of {names}.")
            for row, name in zip(rows, xname, strict=True):
                row[0] = str(name)
        response: Facts = {} if yname is None else {"Dep. Variable": str(yname)}
        return replace(contents, title=title or contents.title, facts=response | contents.facts)

    @with_progress
    def summary(
        self,
        alpha: float = 0.05,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        **options: Any,
    ) -> Summary:
        """The fit statistics, the estimates, and notes on their reliability.

        An ecological result gives the groups' rates and bounds before its parameters, and an
        average adds its most probable models and its inclusion probabilities.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        yname : str, optional
            A name to show for the response.
        xname : list of str, optional
            Names to show for the parameters.
        title : str, optional
            A title in place of the model's name and formula.
        **options
            statsmodels' ``slim``, which changes nothing.

        Returns
        -------
        Summary
            Tables and notes, which print as text and convert to HTML, LaTeX or CSV.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.summary().tables[0].title
        'Box-Cox regression: buchanan ~ lpop + lhisp'
        """
        check_keywords(options, SUMMARY_KEYWORDS)
        contents = self._build_renamed_contents(alpha, yname, xname, title)
        tables = [Table.from_facts("", contents.facts)] if contents.facts else []
        tables += contents.tables
        tables[0].title = contents.title
        return Summary(tables, contents.notes)

    def summary2(
        self,
        alpha: float = 0.05,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        float_format: str = "%.4f",
    ) -> FrameSummary:
        """The summary with DataFrames for its tables, as from statsmodels' ``summary2``.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        yname : str, optional
            A name to show for the response.
        xname : list of str, optional
            Names to show for the parameters.
        title : str, optional
            A title in place of the model's name and formula.
        float_format : str
            The format of the numbers in the table of parameters.

        Returns
        -------
        statsmodels.iolib.summary2.Summary
            Its ``tables`` are the fit statistics, the parameters as numbers, then any others as text.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
        >>> results.summary2().tables[1]["Coef."].round(2).to_dict()
        {'Intercept': -7.01, 'lhisp': -0.48}
        """
        contents = self._build_renamed_contents(alpha, yname, xname, title)
        frames = _EscapedFrameSummary()
        if contents.facts:
            frames.add_df(pd.DataFrame(Table.from_facts("", contents.facts).cells), False, False)
        if contents.parameters:
            names = [row[0] for row in contents.parameters.cells[1:]]
            numbers = summary_params(self, None, names, alpha, self.use_t)
            frames.add_titled_frame(contents.parameters.title, numbers, float_format=float_format)
        for table in contents.tables:
            if table is not contents.parameters:
                text = pd.DataFrame(table.cells[1:], columns=table.cells[0])
                frames.add_titled_frame(table.title, text, index=False)
        frames.title, frames.extra_txt = contents.title, list(map(str, contents.notes))
        return frames


class _EscapedFrameSummary(FrameSummary):
    """Renders through ``Summary``, since statsmodels' summary2 does not escape users' labels."""

    def add_titled_frame(self, title: str, frame: pd.DataFrame, **settings: Any) -> None:
        self.add_df(frame, **settings)
        self.settings[-1]["title"] = title

    def _to_summary(self) -> Summary:
        tables = list(map(_format_frame, self.tables, self.settings, strict=True))
        tables[0].title = self.title
        return Summary(tables, self.extra_txt)

    def as_text(self) -> str:
        return self._to_summary().as_text()

    def as_html(self) -> str:
        return self._to_summary().as_html()

    def as_latex(self, label: str = "") -> str:
        latex = self._to_summary().as_latex()
        return rf"{latex}\label{{{label}}}" if label else latex


def _format_frame(frame: pd.DataFrame, settings: dict[str, Any]) -> Table:
    """Convert one of summary2's tables to text, following its ``settings``."""
    text = frame.map(lambda x: settings["float_format"] % x if isinstance(x, float) else str(x))
    first_row = 0 if settings["header"] else 1
    first_column = 0 if settings["index"] else frame.index.nlevels
    cells = [row[first_column:] for row in Table.from_frame("", text).cells[first_row:]]
    return Table(settings.get("title", ""), cells, [0], settings["header"])
