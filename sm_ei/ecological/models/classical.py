"""The methods with no posterior: the bounds, Goodman's regression and homogeneous units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.arguments import check_alpha, check_flags
from sm_ei.base.model import require_rows
from sm_ei.ecological.data.reading import read_problem
from sm_ei.ecological.margins import Margins, build_unit_index
from sm_ei.ecological.models.goodman import GoodmanRegression
from sm_ei.ecological.posterior.sums import BOUNDS, AggregateDraws, build_estimates_frame
from sm_ei.ecological.problem import Problem
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

_COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")


@check_flags
def bounds(
    formula: str,
    data: Any,
    total: Any = None,
    counts: bool = False,
    by_unit: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """The deterministic bounds that the margins put on each group's rate of each outcome.

    Parameters
    ----------
    formula : str
        As for :func:`sm_ei.ei`, without covariates. The table may have any shape.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number
        Each unit's size.
    counts : bool
        Give numbers of people, not rates.
    by_unit : bool
        Give each unit's bounds, indexed by (unit, group, outcome).
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch``, ``measure`` and ``check_totals``, as
        for :func:`sm_ei.ei`.

    Returns
    -------
    DataFrame
        ``bound_lower`` and ``bound_upper``. ``attrs["audit"]`` lists dropped or rescaled rows.

    References
    ----------
    Duncan, O. D. and Davis, B. (1953). An alternative to ecological correlation. *American
    Sociological Review* 18(6), 665–666.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> table = sm_ei.bounds("gore ~ invalid", overseas, total="ballots", counts=True)
    >>> table.loc["invalid", "gore"].round().tolist()
    [5.0, 527.0]
    """
    problem = _read_arguments(formula, data, total, options, unsupported="abstain")
    margins = problem.margins
    sums = build_empty_sums(margins)
    if by_unit:
        interior = np.zeros((len(margins), *margins.shape, 1))
        sums = AggregateDraws.from_interior(interior, margins, np.asarray)
        sums = replace(sums, levels=build_unit_index(problem.rows.labels))
    return _attach_audit(pd.DataFrame(sums.bounds(counts).T, sums.index, BOUNDS), problem)


@check_flags
def goodman(
    formula: str,
    data: Any,
    total: Any = None,
    alpha: float = 0.05,
    counts: bool = False,
    weighted: bool = False,
    cov_type: str = "nonrobust",
    among: Any = None,
    abstain: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Goodman's (1953) regression of each outcome's share on the groups' shares.

    It assumes the same rates in every unit. The estimates are not forced within the bounds: one
    that falls outside them shows that the assumption is false.

    Parameters
    ----------
    formula : str
        ``outcomes ~ groups``, as for :func:`sm_ei.ei`, without covariates.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number
        Each unit's size.
    alpha : float
        The intervals have level 1 − alpha.
    counts : bool
        Give numbers of people, not rates.
    weighted : bool
        Weight units by their size.
    cov_type : str
        ``"nonrobust"``, or ``"HC0"`` to ``"HC3"``.
    among : list of outcomes, "voters", "named" or "all", optional
        Give these outcomes as shares of their sum, as in a fit's ``estimates``. Each is then a
        ratio of coefficients, which is known as double regression, and its error is by the delta
        method. A group whose sum is not positive gets NaN and a warning.
    abstain : str, optional
        The outcome that means "did not vote", which ``among="voters"`` leaves out.
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch``, ``measure`` and ``check_totals``, as
        for :func:`sm_ei.ei`.

    Returns
    -------
    DataFrame
        In the shape of a fit's ``estimates``; the ``adjusted`` columns are NaN.

    References
    ----------
    Goodman, L. A. (1953). Ecological regressions and behavior of individuals. *American
    Sociological Review* 18(6), 663–664.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> table = sm_ei.goodman("gore ~ invalid", overseas, total="ballots")
    >>> table["estimate"].round(2).tolist()
    [0.26, 0.74, 0.48, 0.52]
    """
    if cov_type not in _COV_TYPES:
        raise ValueError(f"cov_type must be 'nonrobust' or 'HC0' to 'HC3', not {cov_type!r}.")
    check_alpha(alpha)
    problem = _read_arguments(formula, data, total, options | {"abstain": abstain})
    selected = _locate_outcomes(among, problem.margins)
    rates = estimate_goodman_rates(problem, None if counts else selected, alpha, weighted, cov_type)
    for name in np.compress(np.isnan(rates[0, :, 0]), problem.margins.group_names).tolist():
        message = f"The fitted rates of {name!r} sum to 0 or less over among=, so they are NaN."
        warn(Notice("undefined_rates", message, {"group": name}))
    return _build_table(rates, problem, counts, selected)


def estimate_goodman_rates(
    problem: Problem,
    selected: list[int] | None,
    alpha: float,
    weighted: bool = False,
    cov_type: str = "nonrobust",
) -> Array:
    """Return the estimate, standard error and two limits by (statistic, group, outcome).

    The rates are shares of the ``selected`` outcomes, or of everyone.
    """
    margins = problem.margins
    require_rows(problem.rows, margins.shape[0] + 1, "one more than the groups")
    if np.linalg.matrix_rank(margins.group_shares) < margins.shape[0]:
        raise DataError(
            f"The shares of {margins.group_names} do not vary independently over the units, so a "
            "regression cannot separate the groups. Merge groups, or use sm_ei.bounds."
        )

    sizes = margins.total if weighted else np.ones(len(margins))
    regression = GoodmanRegression(margins.group_shares, sizes)
    shares = margins.outcome_shares if selected is None else margins.outcome_shares[:, selected]
    rates, residuals = regression.estimate_rates(shares), regression.compute_residuals(shares)
    variance_weights = _compute_variance_weights(regression, cov_type)
    if selected is None:
        errors = np.sqrt(variance_weights @ residuals**2)
    else:
        # By the delta method, a ratio b / B has the error of (b − ratio × B) / B.
        sums = rates.sum(axis=1, keepdims=True)
        sums[sums <= 0] = np.nan
        rates = rates / sums
        linearised = residuals - rates[:, None] * residuals.sum(axis=1, keepdims=True)
        errors = np.sqrt(np.einsum("ru,ruc->rc", variance_weights, linearised**2)) / sums
    # As in statsmodels, robust errors take the normal quantile.
    df = len(margins) - margins.shape[0] if cov_type == "nonrobust" else np.inf
    half_width = special.stdtrit(df, 1 - alpha / 2) * errors
    statistics = np.array([rates, errors, rates - half_width, rates + half_width])
    return statistics * margins.marks(selected)


def _compute_variance_weights(regression: GoodmanRegression, cov_type: str) -> Array:
    """Return the matrix by (group, unit) that maps squared residuals to the rates' variances.

    The estimators are those of statsmodels' ``WLS`` (MacKinnon and White 1985).
    """
    squares, weights = regression.projection**2, regression.weights
    df_resid = len(weights) - len(squares)
    if cov_type == "nonrobust":
        return np.outer(squares @ (1 / weights), weights / df_resid)
    if cov_type == "HC1":
        return squares * len(weights) / df_resid
    leverages = (regression.group_shares * regression.projection.T).sum(axis=1)
    return squares / (1 - leverages) ** {"HC0": 0, "HC2": 1, "HC3": 2}[cov_type]


@check_flags
def homogeneous_units(
    formula: str,
    data: Any,
    total: Any = None,
    threshold: float = 0.9,
    alpha: float = 0.05,
    counts: bool = False,
    among: Any = None,
    abstain: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each group's rates, estimated from the units in which its share is at least ``threshold``.

    The standard error is a ratio estimator's. A group with no such unit gets NaN and a
    warning, and one with a single unit has no error.

    Parameters
    ----------
    formula : str
        ``outcomes ~ groups``, as for :func:`sm_ei.ei`, without covariates.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number
        Each unit's size.
    threshold : float
        The group's minimum share of a unit, above 0.5.
    alpha : float
        The intervals have level 1 − alpha.
    counts : bool
        Give numbers of people, not rates.
    among : list of outcomes, "voters", "named" or "all", optional
        Give these outcomes as shares of their sum, as in a fit's ``estimates``.
    abstain : str, optional
        The outcome that means "did not vote", which ``among="voters"`` leaves out.
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch``, ``measure`` and ``check_totals``, as
        for :func:`sm_ei.ei`.

    Returns
    -------
    DataFrame
        In the shape of a fit's ``estimates``; the ``adjusted`` columns are NaN.

    References
    ----------
    Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
    Voting Equality*. Cambridge University Press.

    Cochran, W. G. (1977). *Sampling Techniques*, 3rd edition. Wiley.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_2x2(500, mean=(0.7, 0.3), rng=0)
    >>> sm_ei.homogeneous_units("t ~ x", simulation.data, total="n")["estimate"].round(1).tolist()
    [0.7, 0.3, 0.3, 0.7]
    """
    check_alpha(alpha)
    check_threshold(threshold)
    problem = _read_arguments(formula, data, total, options | {"abstain": abstain})
    margins, selected = problem.margins, _locate_outcomes(among, problem.margins)
    rates = estimate_homogeneous_rates(problem, None if counts else selected, alpha, threshold)
    for group in np.flatnonzero(np.isnan(rates[0, :, 0])):
        name = margins.group_names[group]
        has_units = is_homogeneous(margins, threshold)[:, group].any()
        subject = "No unit with these outcomes" if has_units else "No unit"
        message = f"{subject} is at least {100 * threshold:g}% {name!r}, so its rates are NaN."
        warn(Notice("no_homogeneous_units", message, {"group": name, "threshold": threshold}))
    return _build_table(rates, problem, counts, selected)


def check_threshold(threshold: float) -> None:
    if not 0.5 < threshold <= 1:
        raise ValueError(f"threshold must be a share above 0.5, such as 0.9, not {threshold!r}.")


def is_homogeneous(margins: Margins, threshold: float) -> Array:
    """Return a mask by (unit, group)."""
    return margins.group_shares >= threshold - 1e-12


def estimate_homogeneous_rates(
    problem: Problem, selected: list[int] | None, alpha: float, threshold: float
) -> Array:
    """Return the same statistics as ``estimate_goodman_rates``, from each group's homogeneous units."""
    margins = problem.margins
    outcomes = margins.outcomes if selected is None else margins.outcomes[:, selected]
    totals = outcomes.sum(axis=1)
    statistics = np.full((4, margins.shape[0], outcomes.shape[1]), np.nan)
    for group, units in enumerate(is_homogeneous(margins, threshold).T & (totals > 0)):
        counts, sizes = outcomes[units], totals[units]
        if len(sizes):
            statistics[0, group] = rates = counts.sum(axis=0) / sizes.sum()
        if len(sizes) > 1:
            residuals = counts - sizes[:, None] * rates
            error = residuals.std(axis=0, ddof=1) * np.sqrt(len(sizes)) / sizes.sum()
            half_width = special.stdtrit(len(sizes) - 1, 1 - alpha / 2) * error
            statistics[1:, group] = error, np.maximum(rates - half_width, 0), rates + half_width
    statistics *= margins.marks(selected)
    statistics[3] = np.minimum(statistics[3], 1)
    return statistics


def _read_arguments(
    formula: str, data: Any, total: Any, options: dict[str, Any], unsupported: str = "zeros"
) -> Problem:
    """Read the problem, and reject covariates and the options that this method would ignore."""
    for name in (unsupported, "kind", "regions", "survey"):
        if name in options:
            raise TypeError(f"This method takes no {name}=.")
    problem = read_problem(formula, data, total, **options)
    if any(design.formula != "1" for design in problem.designs):
        raise DataError(
            f"This method takes no covariates. Remove the terms after | in {formula!r}.",
            code="covariates_not_supported",
        )
    return problem


def build_empty_sums(margins: Margins, selected: list[int] | None = None) -> AggregateDraws:
    """Return sums with the bounds and labels of the ``selected`` outcomes, and no estimate."""
    sums = AggregateDraws.from_interior(np.zeros((1, *margins.shape, 1)), margins)
    return sums.among(selected, margins) if selected else sums


def _locate_outcomes(among: Any, margins: Margins) -> list[int] | None:
    return None if among is None else build_empty_sums(margins).locate_outcomes(among)


def _build_table(
    rates: Array, problem: Problem, counts: bool, selected: list[int] | None
) -> pd.DataFrame:
    """With ``counts``, ``rates`` are shares of everyone, and ``selected`` only picks their columns."""
    margins = problem.margins
    sums = build_empty_sums(margins, selected)
    if counts:
        rates = rates * margins.marks(counts=True) / margins.marks()
        rates = (rates * margins.groups.sum(axis=0)[:, None])[..., selected or slice(None)]
    unadjusted = np.pad(rates.reshape(4, -1), ((0, 3), (0, 0)), constant_values=np.nan)
    table = build_estimates_frame(unadjusted, sums.bounds(counts), sums.index)
    return _attach_audit(table, problem)


def _attach_audit(table: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    """Set ``attrs["audit"]``. These tables have no summary, so also warn if people were dropped."""
    rows = problem.rows
    table.attrs["audit"] = rows.notes()
    if rows.dropped_share:
        warn(Notice("rows_dropped", " ".join(rows.notes())))
    return table
