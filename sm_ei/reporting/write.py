"""The public ``report``."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from sm_ei.arguments import check_alpha
from sm_ei.base.plotting import isolate_figures
from sm_ei.ecological.analysis.performance import MIN_COVERAGE, check_min_coverage
from sm_ei.exceptions import DataError
from sm_ei.numerics.progress import with_progress
from sm_ei.reporting.options import Labels, Options
from sm_ei.reporting.other_estimates import read_other_estimates
from sm_ei.reporting.outline import build_document
from sm_ei.reporting.results import Reportable
from sm_ei.storage import FileName, write_atomically
from sm_ei.storage.files import check_parent_directory

_MAX_SHORT_REPORT = 3  # results


@with_progress
def report(
    results: Reportable | Mapping[Any, Reportable],
    path: FileName | list[FileName],
    title: str | None = None,
    groups: Sequence[str | list[str]] | None = None,
    among: Any = None,
    alpha: float = 0.05,
    labels: Mapping[Any, str] | None = None,
    plan: Any = None,
    methods: Sequence[str] | None = None,
    colors: Mapping[str, Any] | None = None,
    *,
    majority: bool | Mapping[Any, bool] = False,
    min_coverage: float = MIN_COVERAGE,
    candidates: Mapping[str, str] | None = None,
    other_estimates: Any = None,
    notes: Sequence[str] = (),
    checkpoint_directory: FileName | None = None,
) -> Path:
    """Write the findings, tables, plots, checks, data audit and record of a result to a file.

    The findings come from the model that was named, or else from the calibrated one. With over three
    results, the body sums them up and appendices have each one's details.
    The file is written atomically. Its text states what was found, and no legal conclusion.
    Its figures use matplotlib's default style, whatever the current ``rcParams`` and backend, with
    ``font.family`` as the fallback for other scripts.

    Parameters
    ----------
    results : fit, Average, Fits or mapping
        A fit, an adjusted fit, an average, what ``fit_many`` returns, or a mapping of fits by name.
    path : path or list of paths
        The file to write. Its suffix gives the format: ``.html`` for a page that needs no network,
        ``.docx`` for Word, or ``.xlsx`` for a workbook with each table on a sheet of its own. A
        workbook also lists the rows that a page sums up. Several files share one computation.
    title : str, optional
        The report's heading; by default, one that names the kind of analysis.
    groups : str or list, optional
        The groups that the findings discuss. The first is the one that a case is about, and is
        compared with each of the others; one alone is compared with all. By default all of them,
        the largest minority first; with over three results, ``rest`` is only in an appendix.
        A list within the list is a coalition, as in
        ``[["black", "latino"], "white"]``; its key in ``labels`` is ``"black + latino"``.
    among : list of outcomes, or a mapping of them by model, optional
        The outcomes that the findings are shares of. By default those of voters; or the named ones,
        if they leave a rest.
    alpha : float
        The intervals hold 1 − alpha, and a preference with that probability is called clear.
    labels : mapping or Series, optional
        The names to show for contests, groups, outcomes, units, plans and the total, by their names
        in the data. The key ``(contest, name)`` applies within one contest. ``"rest"`` is the group
        of that name, and ``("outcome", "rest")`` the outcome. ``"unit"`` is what one row of a vote
        is called, by default "precinct" or the place that the index is named for. Labels are always
        plain text. A key that names nothing gives a warning.
    plan : Series, DataFrame, or a mapping of them by name, optional
        District plans, as for ``performance``. The report then says where the first group's
        preferred candidates won.
    methods : list of str, optional
        The methods to set side by side, as for ``compare_methods``. By default all five, which
        takes most of the report's time; ``[]`` for none.
    colors : mapping, optional
        For a transition, the parties' colours, as for ``plot_flows``.
    majority : bool, or a mapping by model
        Winning takes over half of the voters, as where there is a runoff.
    min_coverage : float
        A contest counts in a district only if it covers this share of the district's people.
    candidates : mapping, optional
        Each candidate's group, by its name or label, if ``contests`` was not given them. The findings
        then set apart the contests with a candidate of the first group.
    other_estimates : DataFrame, or a mapping of them by heading, optional
        Another analyst's figures, for a column of their own. The columns are ``contest`` (if there are
        several), ``group``, ``outcome`` and ``estimate``, with ``ci_lower`` and ``ci_upper`` if known.
        An outcome may be "turnout". They are percentages if any exceeds 2, and otherwise fractions.
    notes : list of str, optional
        Sentences on how the data were prepared, for the chapter on the data.
    checkpoint_directory : path, optional
        Keep each contest's comparison of methods here, so that an interrupted report resumes.

    Returns
    -------
    Path
        The file that was written; of several, the first.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
    >>> labels = {"gore": "Gore", "invalid": "invalid ballots", "rest": "valid ballots"}
    >>> sm_ei.report(results, "report.docx", labels=labels).name
    'report.docx'
    """
    rules = majority.values() if isinstance(majority, Mapping) else [majority]
    if not all(isinstance(rule, bool | np.bool_) for rule in rules):
        raise ValueError(f"majority must be True or False, or those by model, not {majority!r}.")
    paths = [Path(name) for name in path] if isinstance(path, list) else [Path(path)]
    if not paths:
        raise ValueError("path must name at least one file.")
    for file in paths:
        if file.suffix.lower() not in (".html", ".docx", ".xlsx"):
            raise ValueError(
                f"path must end in .html, .docx or .xlsx, and {file.name!r} does not. "
                "For a PDF, export the Word file or print the page."
            )
        check_parent_directory(file)
    check_alpha(alpha)
    check_min_coverage(min_coverage)
    if not isinstance(candidates, Mapping | None):
        raise DataError("candidates= takes a mapping from each candidate's name to a group.")
    options = Options(
        alpha,
        Labels.from_argument(labels),
        groups,
        among,
        brief=isinstance(results, Mapping),
        is_long=isinstance(results, Mapping) and len(results) > _MAX_SHORT_REPORT,
        methods=methods,
        plan=plan,
        colors=colors,
        majority=majority,
        min_coverage=min_coverage,
        candidates=candidates or {},
        notes=[notes] if isinstance(notes, str) else list(map(str, notes)),
        other_estimates=read_other_estimates(other_estimates, results),
        checkpoint_directory=None if checkpoint_directory is None else Path(checkpoint_directory),
    )
    with isolate_figures():
        document = build_document(results, title, options)
    for file in paths:
        writer = import_module(f"sm_ei.reporting.writers{file.suffix.lower()}")
        write_atomically(file, writer.render(document))
    return paths[0]
