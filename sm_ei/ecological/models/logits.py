"""The parameters of the two multinomial logit models: the contextual model and Rosen's.

These models hold groups and outcomes in *sorted order*, from the largest to the smallest, so that
nothing depends on the order of the formula's columns. A *working vector* has each group's logits on an
orthonormal basis of contrasts, then a dispersion for each group or each outcome, then the contrasts of
each (group, covariate) per standard deviation. ``params`` are in the formula's order, and are logits
against the last outcome at the covariates' means.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sm_ei.base.model import require_rows
from sm_ei.ecological.problem import Problem
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_MAX_CATEGORIES, _MAX_PARAMETERS = 15, 400


def build_param_names(problem: Problem, dispersion_names: list[str]) -> list[str]:
    """Return the parameters' names. Raise DataError for too many parameters or too few rows."""
    margins, columns = problem.margins, problem.coefficients
    groups, outcomes = margins.group_names, margins.outcome_names[:-1]
    size = len(dispersion_names) + (len(groups) + len(columns)) * len(outcomes)
    if max(margins.shape) > _MAX_CATEGORIES or size > _MAX_PARAMETERS:
        raise DataError(
            f"The table is {margins.shape[0]}×{margins.shape[1]} with {size} parameters, and the "
            f"limits are {_MAX_CATEGORIES} a side and {_MAX_PARAMETERS} parameters. Pool the "
            "smallest groups or outcomes, or use fewer covariates.",
            code="table_too_large",
        )
    min_rows = len(groups) + len(columns) // len(groups) + 1
    require_rows(problem.rows, min_rows, "more than the groups and covariates")
    return [
        *(f"logit[{group}, {outcome}]" for group in groups for outcome in outcomes),
        *dispersion_names,
        *(f"alpha[{groups[k]}, {outcome}, {name}]" for k, name in columns for outcome in outcomes),
    ]


class LogitParameters(NamedTuple):
    """A batch of working vectors as named arrays, in sorted order."""

    logits: Array  # (group, outcome, vector)
    dispersions: Array  # (group or outcome, vector)
    slopes: Array  # (covariate column, outcome, vector)


@dataclass(frozen=True)
class LogitLayout:
    """The maps between working vectors, ``LogitParameters`` and ``params``."""

    group_order: Array  # the formula's group indices, in sorted order
    outcome_order: Array
    column_groups: Array  # the formula's index of the group that each covariate column belongs to
    covariate_means: Array
    covariate_sds: Array
    dispersion_order: Array  # group_order or outcome_order

    @classmethod
    def from_problem(cls, problem: Problem, outcome_dispersions: bool = False) -> LogitLayout:
        margins, covariates = problem.margins, problem.predictors().covariates
        return cls(
            margins.group_order,
            margins.outcome_order,
            np.array([group for group, _ in problem.coefficients], int),
            covariates.mean(axis=0),
            covariates.std(axis=0),
            margins.outcome_order if outcome_dispersions else margins.group_order,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.group_order), len(self.outcome_order)

    @cached_property
    def logit_size(self) -> int:
        return len(self.group_order) * len(self.contrasts)

    @cached_property
    def size(self) -> int:
        slope_size = len(self.column_groups) * len(self.contrasts)
        return self.logit_size + len(self.dispersion_order) + slope_size

    @cached_property
    def contrasts(self) -> Array:
        return linalg.helmert(len(self.outcome_order))

    @cached_property
    def group_ranks(self) -> Array:
        """Indexing by this restores the formula's order of groups."""
        return np.argsort(self.group_order)

    @cached_property
    def outcome_ranks(self) -> Array:
        """Indexing by this restores the formula's order of outcomes."""
        return np.argsort(self.outcome_order)

    @cached_property
    def column_order(self) -> Array:
        """The covariate columns' indices, by the sorted order of their groups."""
        return np.argsort(self.group_ranks[self.column_groups], kind="stable")

    @cached_property
    def slope_groups(self) -> Array:
        """The sorted index of the group that each row of ``slopes`` belongs to."""
        return self.group_ranks[self.column_groups[self.column_order]]

    @cached_property
    def params_matrix(self) -> Array:
        """The matrix that maps a working vector to ``params``."""
        logits, dispersions, slopes = self.split(np.eye(self.size))
        slopes = slopes[np.argsort(self.column_order)] / self.covariate_sds[:, None, None]
        ranks = self.outcome_ranks
        logits, slopes = (
            (part[:, ranks[:-1]] - part[:, ranks[-1:]]).reshape(-1, self.size)
            for part in (logits[self.group_ranks], slopes)
        )
        return np.vstack([logits, dispersions[np.argsort(self.dispersion_order)], slopes]).T

    def to_params(self, working: Array) -> Array:
        return working[..., : self.size] @ self.params_matrix

    def to_working(self, params: Array) -> Array:
        return np.linalg.solve(self.params_matrix.T, params)

    def compute_jacobian(self, params: Array) -> Array:
        return np.linalg.inv(self.params_matrix.T)

    def split(self, working: Array) -> LogitParameters:
        """Name the parts of working vectors, which are rows. Columns past ``size`` are ignored."""
        columns, slope_start = working.T, self.logit_size + len(self.dispersion_order)
        return LogitParameters(
            self.to_logits(columns[: self.logit_size]),
            columns[self.logit_size : slope_start],
            self.to_logits(columns[slope_start : self.size]),
        )

    def join(self, logits: Array, dispersions: Array, slopes: Array) -> Array:
        """Invert ``split``. This is also its transpose, so it maps gradients too."""
        logits, slopes = (
            (self.contrasts @ part).reshape(-1, dispersions.shape[1]) for part in (logits, slopes)
        )
        return np.concatenate([logits, dispersions, slopes]).T

    def to_logits(self, values: Array) -> Array:
        """Convert values by (row and contrast, vector) to logits by (row, outcome, vector)."""
        return self.contrasts.T @ values.reshape(-1, len(self.contrasts), values.shape[1])

    def sort_cells(self, values: Array) -> Array:
        """Put values by (group, outcome, ...) in sorted order."""
        return values[self.group_order[:, None], self.outcome_order]

    def to_interior(self, tables: Array) -> Array:
        """Convert sorted tables by (group, outcome, unit, draw) to what a ``UnitSampler`` returns."""
        return np.moveaxis(tables[self.group_ranks[:-1, None], self.outcome_ranks[:-1]], 2, 0)

    def standardise(self, covariates: Array) -> Array:
        """Centre and scale covariates by (unit, column), and sort their columns."""
        return ((covariates - self.covariate_means) / self.covariate_sds)[:, self.column_order]

    def compute_shifts(self, slopes: Array, covariates: Array) -> Array:
        """Return what the covariates add to the logits, by (group, outcome, unit, vector)."""
        masks = [self.slope_groups == group for group in range(self.shape[0])]
        return np.array([covariates[:, mask] @ slopes[mask].swapaxes(0, 1) for mask in masks])

    def compute_rates(
        self, parameters: LogitParameters, covariates: Array, offsets: Array | None = None
    ) -> Array:
        """Return mean rates by (group, outcome, unit, vector). The unit axis is 1 if all are alike.

        ``offsets``, by (group, outcome, unit or 1), are added to the logits.
        """
        logits = parameters.logits[:, :, None]
        if len(parameters.slopes):
            logits = logits + self.compute_shifts(parameters.slopes, covariates)
        if offsets is not None:
            logits = logits + offsets[..., None]
        return to_rates(logits)


def to_rates(logits: Array) -> Array:
    """Return the softmax over axis 1. The clipping keeps each rate positive."""
    odds = np.exp(logits.clip(-40, 40))
    return odds / odds.sum(axis=1, keepdims=True)
