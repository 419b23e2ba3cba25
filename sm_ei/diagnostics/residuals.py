"""A fit's residuals, and their simulation under the null hypothesis that the model is correct."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.regression.linear_model import OLS, WLS

from sm_ei.arguments import check_count
from sm_ei.base.model import get_row_labels
from sm_ei.data.labels import align
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, as_seed, create_generator, map_blocks, split_into_blocks

MAX_SIMULATIONS = 100_000

type DiagnosableFit = LikelihoodModelResults | ResultsWrapper
"""An sm_ei result with ``_residuals``, or a statsmodels OLS or WLS result."""

# Maps residuals and changes in the fitted values, by (simulation, unit), to values by simulation.
Statistic = Callable[..., Array]


@dataclass(frozen=True)
class ResidualJacobian:
    """How estimating parameters other than linear coefficients reshapes standard normal errors.

    A small change δ in them turns an error z into z + (a + b z + c (z² − 1)) δ, with a, b and c by
    (unit, parameter). The score and the information then follow from Hermite's polynomials, so a
    simulation can estimate the parameters again in a few cheap steps.
    """

    shift: Array
    log_scale: Array
    skew: Array
    prior_precision: float = 1e-12
    prior_is_data: bool = False  # it comes from other responses, whose noise is simulated too

    @cached_property
    def covariance(self) -> Array:
        parts = zip((1, 2, 6), (self.shift, self.log_scale, self.skew), strict=True)
        information = sum(weight * part.T @ part for weight, part in parts)
        return np.linalg.inv(information + self.prior_precision * np.eye(self.shift.shape[1]))

    @cached_property
    def _float32_parts(self) -> Array:
        """shift, log_scale and skew by (parameter, unit). float32 suffices for this approximation."""
        return np.array([self.shift.T, self.log_scale.T, self.skew.T], np.float32)

    def step(self, errors: Array, prior_score: Array) -> tuple[Array, Array]:
        """Return the errors and the prior's score after one step of Fisher scoring."""
        shift, log_scale, skew = self._float32_parts
        hermite = errors * errors - 1
        score = errors @ shift.T + hermite @ log_scale.T + (errors * (hermite - 2)) @ skew.T
        change = (prior_score - score) @ self.covariance
        float32_change = change.astype(np.float32)
        updated = hermite  # computed in place
        updated *= np.dot(float32_change, skew)
        updated += errors
        updated += np.dot(float32_change, shift)
        updated *= np.exp(np.dot(float32_change, log_scale))
        return updated, prior_score - self.prior_precision * change


@dataclass(frozen=True)
class Residuals:
    """The inputs of the diagnostics, from one fit.

    ``basis`` spans the columns that were fitted by least squares, orthonormally. ``fitted_unit`` is
    how far the fitted values move for one unit of residual, or 0 to hold them fixed.
    """

    values: Array
    fitted: Array
    regressors: Array
    basis: Array
    labels: pd.Index
    aligned: Callable[[Any, str], pd.Series]
    total: Array | None = None
    seed: int | None = None
    fitted_unit: float = 0.0
    jacobian: ResidualJacobian | None = None

    def __post_init__(self) -> None:
        if self.df < 3 or not np.ptp(self.values) > 0:
            raise DataError(
                "Diagnostics need residuals: the fit is exact or has too few rows for its terms."
            )

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def leverage(self) -> Array:
        leverage = np.einsum("nk,nk->n", self.basis, self.basis)
        if self.jacobian and not self.basis.shape[1]:
            shift = self.jacobian.shift
            leverage = np.einsum("nk,nk->n", shift @ self.jacobian.covariance, shift)
        return leverage

    @cached_property
    def df(self) -> float:
        return len(self) - float(self.leverage.sum())

    @property
    def default_simulation_count(self) -> int:
        return 999 if len(self) <= 20_000 else 199

    def studentize(self, values: Array) -> Array:
        """Return externally studentized residuals, with 0 for a unit that is fitted exactly."""
        variance = 1 - self.leverage
        scaled = values * np.where(variance > 1e-10, 1 / np.sqrt(np.maximum(variance, 1e-10)), 0)
        ssr = np.einsum("...n,...n->...", values, values)[..., None]
        deleted_ssr = np.maximum(ssr - scaled**2, 1e-16 * ssr)
        return scaled * np.sqrt((self.df - 1) / deleted_ssr)

    def compute_dffits(self, values: Array) -> Array:
        leverage_odds = self.leverage / np.maximum(1 - self.leverage, 1e-10)
        return self.studentize(values) * np.sqrt(leverage_odds)

    def simulate(
        self, statistics: Sequence[Statistic], simulations: int, rng: Any
    ) -> tuple[list[Array], int]:
        """Return each statistic's values in one shared set of simulations, and the seed."""
        count = check_count(simulations, "simulations", 1, MAX_SIMULATIONS)
        seed = as_seed(self.seed if rng is None else rng)

        def simulate_block(block: slice) -> list[Array]:
            stream = create_generator(seed, Stream.DIAGNOSTICS, block.start)
            errors = stream.standard_normal((block.stop - block.start, len(self)))
            explained = (errors @ self.basis) @ self.basis.T
            values = errors - explained
            if self.jacobian:
                values = self._reestimate_parameters(values, self.jacobian, stream)
            return [statistic(values, explained) for statistic in statistics]

        # At least a few simulations at once, so that each pass over the basis serves several.
        blocks = map_blocks(simulate_block, split_into_blocks(count, min(len(self), 2**13)))
        return [np.concatenate(values) for values in zip(*blocks, strict=True)], seed

    @cached_property
    def _float32_basis(self) -> Array:
        return np.ascontiguousarray(self.basis.T, np.float32)

    def _reestimate_parameters(
        self, values: Array, jacobian: ResidualJacobian, stream: np.random.Generator
    ) -> Array:
        prior_score = stream.standard_normal((len(values), jacobian.shift.shape[1]))
        prior_score *= np.sqrt(jacobian.prior_precision) if jacobian.prior_is_data else 0.0
        values, basis = values.astype(np.float32), self._float32_basis
        for _ in range(3):
            if len(basis):  # least squares estimates the scale too
                values /= np.sqrt(np.mean(values * values, axis=1, keepdims=True))
            values, prior_score = jacobian.step(values, prior_score)
            if len(basis):
                values -= np.dot(values @ basis.T, basis)
        return values.astype(float)


def compute_simulated_pvalue(observed: Array, simulated: Array, seed: int) -> tuple[Array, str]:
    """Return the valid p-value (1 + exceedances) / (1 + simulations), and its description."""
    exceedances = (simulated >= observed - 1e-10 * np.abs(observed)).sum(axis=0)
    return (1 + exceedances) / (1 + len(simulated)), f"{len(simulated):,} simulations, seed {seed}"


def compute_orthonormal_basis(columns: Array) -> Array:
    """Return an orthonormal basis of the columns' span, with a rank independent of their units."""
    length = np.sqrt(np.einsum("nk,nk->k", columns, columns))
    normalized = columns[:, length > 0] / length[length > 0]
    left, singular, _ = np.linalg.svd(normalized, full_matrices=False)
    return left[:, singular > 1e-10]


def extract_residuals(results: DiagnosableFit) -> Residuals:
    """Return the residuals of an sm_ei result, or of a statsmodels OLS or WLS result."""
    # On the class, so that the property's error after remove_data is not swallowed.
    if hasattr(type(results), "_residuals"):
        return cast(Any, results)._residuals
    fit = cast(ResultsWrapper, results)
    if not isinstance(model := getattr(fit, "model", None), OLS | WLS):
        raise ValueError(f"Expected an sm_ei, OLS or WLS result, not {type(fit).__name__}.")
    design, weights, labels = model.wexog, np.asarray(model.weights), get_row_labels(fit)
    return Residuals(
        np.asarray(fit.wresid),
        np.asarray(fit.fittedvalues),
        design,
        compute_orthonormal_basis(design),
        labels,
        lambda column, name: align(column, labels, name),
        fitted_unit=1 / np.sqrt(np.max(weights)) if np.ptp(weights) == 0 else 0.0,
    )
