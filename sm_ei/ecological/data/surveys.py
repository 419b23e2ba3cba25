"""Surveys of the same people as the returns: the public ``Survey``, and its reading against a problem."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from sm_ei.data.rows import Rows
from sm_ei.ecological.data.choices import VOTERS, read_unit_mask
from sm_ei.ecological.margins import Margins
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

# The prior covariance of the surveyed cells is estimated from the draws, which limits their number.
MAX_SURVEYED_CELLS = 450


@dataclass(frozen=True, eq=False)
class Survey:
    """An exit poll, a panel, or a voter file's turnout by group, for ``survey=`` in :func:`ei`.

    Parameters
    ----------
    counts : DataFrame
        Respondents, with a row for each group and a column for each outcome, under the formula's names.
        Weighted counts must sum to the number of respondents. Any group or outcome may be left out. A
        column ``"voters"`` stands for all the outcomes but ``abstain``. If some outcomes are left out,
        the groups' numbers of respondents are also evidence, so weight down any oversampled group.
    design_effect : float
        The sampling variance over that of a simple random sample. A voter file that counts everyone has
        almost none, so give it 0.01.
    bias : float
        The standard deviation of each cell's log error beyond sampling, as from nonresponse.
    units : labels or mask, optional
        The units whose people were surveyed; by default, all.
    measure : "counts", optional
        State that ``counts`` holds respondents although it could hold percentages.

    Attributes
    ----------
    counts : DataFrame
        A copy of the table, as floats.

    References
    ----------
    Greiner, D. J. and Quinn, K. M. (2010). Exit polling and racial bloc voting: combining
    individual-level and R×C ecological data. *Annals of Applied Statistics* 4(4), 1774–1796.

    Examples
    --------
    >>> import pandas as pd
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> poll = sm_ei.Survey(pd.DataFrame({"gore": [40, 130], "rest": [90, 240]}, ["invalid", "rest"]))
    >>> results = sm_ei.ei("gore ~ invalid", overseas, "ballots", survey=poll).fit(rng=0)
    >>> bool(results.get_survey_check()["conflict"].any())
    False
    """

    counts: pd.DataFrame
    design_effect: float = 2
    bias: float = 0.15
    units: Any = None
    _: KW_ONLY
    measure: Literal["counts"] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.design_effect, Real) and 0 < self.design_effect < np.inf):
            raise ValueError(f"design_effect must be a number above 0, not {self.design_effect!r}.")
        if not (isinstance(self.bias, Real) and 0 <= self.bias <= 2):
            raise ValueError(f"bias must be a number from 0 to 2, not {self.bias!r}.")
        if self.measure not in ("counts", None):
            raise ValueError(f"measure must be 'counts' or None, not {self.measure!r}.")
        object.__setattr__(self, "counts", _read_counts(self.counts))
        if self.measure is None and (evidence := _find_percentages(self.counts.to_numpy())):
            raise DataError(
                f"The survey's counts look like shares or percentages: {evidence}. Multiply them by the "
                'numbers of respondents; or, if they are those numbers, pass measure="counts".',
                code="survey_percentages",
            )


@dataclass(frozen=True)
class SurveyData:
    """A survey with its labels resolved to the indices of a problem's groups, outcomes and units."""

    counts: Array  # (row, column)
    groups: Array  # each row's group index
    outcomes: Array  # (column, outcome): a mask of the outcomes that each column sums
    column_names: list[str]
    design_effect: float
    bias: float
    units: Array  # a mask of the fitted units

    @property
    def is_complete(self) -> bool:
        """Whether every outcome is in a column."""
        return bool(self.outcomes.any(axis=0).all())

    @property
    def numbers(self) -> list[float]:
        """The values that the likelihood depends on, as a flat list."""
        parts = self.counts, self.groups, self.outcomes, self.design_effect, self.bias, self.units
        return np.concatenate([np.ravel(part) for part in parts]).tolist()

    def build_design(self, parts: Array, group_count: int) -> Array:
        """Return the matrix that sums flat tables by (part, group, outcome) to this survey's flat cells."""
        is_surveyed = np.bincount(parts, self.units) > 0
        return np.kron(is_surveyed, np.kron(np.eye(group_count)[self.groups], self.outcomes))


def read_surveys(survey: Any, margins: Margins, rows: Rows) -> list[SurveyData]:
    """Read ``survey=``, which is a ``Survey`` or a list of them."""
    surveys = survey if isinstance(survey, list | tuple) else [survey]
    if not all(isinstance(item, Survey) for item in surveys):
        raise ValueError("survey= takes a sm_ei.Survey(counts), or a list of them.")
    if not surveys:
        return []
    if margins.spec.seats > 1:
        raise DataError("survey= cannot be used with seats=.")
    data = [_read_survey(item, margins, rows) for item in surveys]
    part_count = partition_units(data).max() + 1
    cell_count = max(part_count * np.prod(margins.shape), sum(item.counts.size for item in data))
    if cell_count > MAX_SURVEYED_CELLS:
        raise DataError(
            f"The surveys, or the {part_count} parts into which they divide the units, have {cell_count} "
            f"cells, and the limit is {MAX_SURVEYED_CELLS}. Add up those of neighbouring units.",
            code="too_many_surveys",
        )
    return data


def partition_units(surveys: list[SurveyData]) -> Array:
    """Return each unit's part index. The units of a part are in the same surveys."""
    return np.unique([survey.units for survey in surveys], axis=1, return_inverse=True)[1].ravel()


def _read_counts(counts: Any) -> pd.DataFrame:
    if not (isinstance(counts, pd.DataFrame) and counts.size):
        raise ValueError(
            "counts must be a pandas DataFrame of respondents, with groups by outcomes."
        )
    for labels in (counts.index, counts.columns):
        if labels.has_duplicates:
            repeated = labels[labels.duplicated()].tolist()
            raise DataError(f"The survey has {repeated} twice. Add them up.", code="survey_labels")
    values = counts.apply(pd.to_numeric, errors="coerce").astype(float)
    if (is_invalid := ~(np.isfinite(values) & (values >= 0)).to_numpy()).any():
        row, column = np.argwhere(is_invalid)[0]
        raise DataError(
            f"The survey has {str(counts.iat[row, column])!r} in row {counts.index[row]!r}, column "
            f"{counts.columns[column]!r}. Each cell must be a number of respondents, 0 or more, and "
            "the groups' names must be the index.",
            code="survey_values",
        )
    if not values.to_numpy().any():
        raise DataError("The survey has no respondents.", code="survey_values")
    return values


def _find_percentages(values: Array) -> str | None:
    """Return why ``values`` may be shares or percentages, if they may."""
    if values.max() <= 1:
        return "none is over 1"
    if values.max() > 100:
        return None
    if values.shape[1] == 1:
        return "none is over 100"
    # Published percentages are rounded, and often leave out minor answers.
    for axis, name in ((1, "each row sums"), (0, "each column sums"), (None, "they sum")):
        sums = np.atleast_1d(values.sum(axis=axis))
        if ((sums >= 85) & (sums <= 103) | (sums == 0)).all():
            return f"{name} to about 100"
    return None


def _read_survey(survey: Survey, margins: Margins, rows: Rows) -> SurveyData:
    counts, spec = survey.counts, margins.spec
    masks = {name: np.equal(margins.outcome_names, name) for name in margins.outcome_names}
    if spec.abstain:
        masks.setdefault(VOTERS, ~np.isin(margins.outcome_names, spec.non_voters))
    sides = (counts.index, margins.group_names, "rows"), (counts.columns, [*masks], "columns")
    for labels, names, axis in sides:
        if unknown := [label for label in labels if label not in names]:
            advice = f" {VOTERS!r} needs abstain=." if VOTERS in unknown else ""
            if {"all", "total"} & {str(label).casefold() for label in unknown}:
                advice = " Remove its row and column of totals."
            if counts.columns.isin(margins.group_names).all():
                advice = " Its columns are groups, so transpose it."
            raise DataError(
                f"The survey's {axis} {unknown} are not among the model's {names}.{advice}",
                code="survey_labels",
            )
    groups = np.array([margins.group_names.index(label) for label in counts.index])
    outcomes = np.array([masks[label] for label in counts.columns])
    if outcomes.sum(axis=0).max() > 1:
        message = (
            f"The survey has {VOTERS!r} beside outcomes that it includes. Keep one or the other."
        )
        raise DataError(message, code="survey_labels")
    if counts.size < 2:
        message = "The survey has one cell, which gives no share. Add a group or an outcome."
        raise DataError(message, code="survey_values")

    if not outcomes.any(axis=0).all() and (is_empty := ~counts.any(axis=1)).any():
        raise DataError(
            f"The survey has no respondent in {counts.index[is_empty].tolist()}, which would mean that "
            "hardly any of that group has these outcomes. If it was not sampled, remove its row.",
            code="survey_empty_group",
        )

    units = read_unit_mask(survey.units, rows)
    respondent_count, population = counts.to_numpy().sum(), margins.total[units].sum()
    # A voter file may somewhat exceed a census, and totals that are all below 2 are only weights.
    if respondent_count > 1.25 * population and margins.total.max() >= 2:
        raise DataError(
            f"The survey has {respondent_count:,.0f} respondents, but its units have {population:,.0f} "
            "people. Scale its weights to the number of respondents, or check units=.",
            code="survey_too_large",
        )
    upper = margins.take(units).bounds()[1].sum(axis=0)
    if (is_impossible := (upper[groups] @ outcomes.T == 0) & (counts.to_numpy() > 0)).any():
        row, column = np.argwhere(is_impossible)[0]
        raise DataError(
            f"The survey has respondents in ({counts.index[row]!r}, {counts.columns[column]!r}), where "
            "the returns of its units, or zeros=, allow no one. Set that cell to 0, or check units=.",
            code="survey_impossible",
        )
    errors = float(survey.design_effect), float(survey.bias)
    return SurveyData(counts.to_numpy(), groups, outcomes, list(map(str, counts)), *errors, units)
