"""The backend of King's ecological inference model, with covariates."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sm_ei.base.model import require_rows
from sm_ei.ecological.models.backend import Backend, Likelihood, sample_posterior, with_mode
from sm_ei.ecological.models.coreset import CoresetSampler
from sm_ei.ecological.models.king.likelihood import (
    CensoredLines,
    LineCoefficients,
    Lines,
    has_excess_boundary_units,
    needs_censoring,
)
from sm_ei.ecological.models.king.parameters import Parameterization, compute_mean_jacobian
from sm_ei.ecological.models.king.posterior import (
    LogPosterior,
    find_modes,
    update_mode_from_draws,
)
from sm_ei.ecological.models.king.predictive import Predictive
from sm_ei.ecological.models.king.sampler import KingSampler
from sm_ei.ecological.posterior.units import MAX_SUMMED_CELLS
from sm_ei.ecological.problem import Predictors
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

_MAX_COEFFICIENTS = 40
# Without covariates and with them, when most of the time goes to log R, which a coreset hardly saves.
_MAX_CORESET_SHARES = 1 / 5, 1 / 16


class KingBackend(Backend):
    density_of = "shares"
    predicts_counts = False

    def list_param_names(self) -> list[str]:
        margins = self.problem.margins
        if margins.shape != (2, 2):
            raise DataError(
                f"King's model is for two groups and two outcomes, but this table has "
                f"{margins.group_names} by {margins.outcome_names}."
            )
        alphas = [
            f"alpha[{margins.group_names[k]}, {name}]" for k, name in self.problem.coefficients
        ]
        if len(alphas) > _MAX_COEFFICIENTS:
            raise DataError(
                f"The covariates have {len(alphas)} coefficients, and the limit is "
                f"{_MAX_COEFFICIENTS}. Use fewer, or pool the levels of a category."
            )
        names = [f"phi{k}" for k in range(1, 6)] + alphas
        require_rows(self.problem.rows, len(names), "one for each parameter")
        return names

    @cached_property
    def parameterization(self) -> Parameterization:
        groups = np.array([group for group, _ in self.problem.coefficients], int)
        return Parameterization(self.problem.predictors().covariates, groups)

    @cached_property
    def _ordered_data(self) -> tuple[Array, Array, Array, Array]:
        """X, T, the standardised covariates and the totals, in the margins' order."""
        margins, parameterization = self.problem.margins.ordered, self.parameterization
        values = parameterization.values[self.problem.margins.order]
        x, t = margins.group_shares[:, 0].copy(), margins.outcome_shares[:, 0].copy()
        return x, t, parameterization.standardise(values), margins.total

    @cached_property
    def density(self) -> LogPosterior:
        x, t, covariates, total = self._ordered_data
        censored, group = needs_censoring(t, total), self.parameterization.group
        units = _round_mantissa(x), _round_mantissa(t), covariates.round(10), group
        total = _round_mantissa(total)
        lines = CensoredLines(*units, total) if censored else Lines(*units)
        return LogPosterior(lines, total, self.prior)

    @property
    def likelihood(self) -> Likelihood:
        return self.density.likelihood

    @property
    def max_summed_units(self) -> float:
        return MAX_SUMMED_CELLS / 4

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        modes = find_modes(self.density)
        costly_parameters = bool(self.problem.coefficients)
        max_share = _MAX_CORESET_SHARES[costly_parameters]
        create_sampler = partial(CoresetSampler, KingSampler, self.density, max_share)
        record = sample_posterior(self, create_sampler, modes, draws, seed, costly_parameters)
        mode = update_mode_from_draws(modes[0], record.working, self.density)
        record = with_mode(record, self, mode)
        if not self.prior.proper:
            return replace(
                record, log_marginal=np.nan, log_marginal_error=np.nan, log_marginal_laplace=np.nan
            )
        # The density is that of φ, but its curvature was taken in the untruncated means.
        log_jacobian = float(np.log(compute_mean_jacobian(record.params)).sum())
        return replace(record, log_marginal_laplace=record.log_marginal_laplace - log_jacobian)

    def diagnose_fit(self, record: EcologicalRecord) -> EcologicalRecord:
        """Name many boundary units as the likely cause of a failure, or warn if they are too many."""
        lines, margins = self.density.lines, self.problem.margins
        if not isinstance(lines, CensoredLines):
            return record
        count = len(lines.censored)
        description = f"in {count:,} of the {len(lines):,} units no one or everyone has the outcome"
        if record.problems:
            problem = f'{description}, so try model="rosen"'
            return replace(record, problems=[*record.problems, problem])
        if has_excess_boundary_units(margins.outcome_shares[:, 0], margins.total):
            message = (
                f"King's own intervals are likely to be too narrow: {description}. Rely on the "
                'adjusted columns, or use model="rosen", which models the counts.'
            )
            warn(Notice("outcome_at_boundary", message))
        return record

    def build_unit_sampler(self, working: Array, expected: bool) -> UnitTableSampler:
        # These are not rounded, so that every draw meets the margins exactly.
        x, t, covariates, total = self._ordered_data
        lines = Lines(x, t, covariates, self.parameterization.group)
        dtype = float if expected else np.float32
        coefficients = LineCoefficients.from_working(working, lines.group, dtype)
        return UnitTableSampler(lines, total, coefficients, expected)

    def build_predictive(self, working: Array, units: Predictors, seed: int) -> Predictive:
        parameterization = self.parameterization
        covariates = parameterization.standardise(units.covariates)
        return Predictive(working, units.shares[:, 0], covariates, parameterization.group, seed)


def _round_mantissa(values: Array) -> Array:
    """Round to 11 significant digits, so that every input form of a table gives the same fit.

    Shares and counts differ in the last bit. Single precision and the sampler's branches would
    amplify that to a fraction of the Monte Carlo error.
    """
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0**36), exponent - 36)


@dataclass(frozen=True)
class UnitTableSampler:
    """Draws a point on each unit's line for each vector, or gives its mean if ``expected``."""

    lines: Lines
    total: Array
    coefficients: LineCoefficients
    expected: bool = False

    @property
    def size(self) -> int:
        return len(self.coefficients.root_det)

    def draw(self, units: Any, rng: np.random.Generator) -> Array:
        lines = self.lines
        if self.expected:
            counts = lines.compute_mean_position(self.coefficients, units)
        else:
            counts = lines.draw_position(self.coefficients, units, rng).astype(float)
        x, people = lines.x[units], self.total[units] * lines.x[units]
        counts *= (people * (1 - x) * lines.half_length[units])[:, None]
        counts += (people * (lines.t[units] + (1 - x) * lines.middle[units]))[:, None]
        return counts[:, None, None]
