"""The base class of a model's computations, and the loop that samples enough effective draws.

Neither depends on statsmodels or on results.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from sm_ei.data.rows import Rows
from sm_ei.ecological.models.coreset import Sampler
from sm_ei.ecological.posterior.calibration import calibrate_draws
from sm_ei.ecological.posterior.subsample import SubsampledDraws
from sm_ei.ecological.posterior.units import UnitDraws, UnitSampler
from sm_ei.ecological.prediction import Predictive
from sm_ei.ecological.problem import Predictors, Problem
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator
from sm_ei.numerics.monte_carlo import estimate_clustered_ess, normalise, resample
from sm_ei.numerics.optimize import Mode

MAX_DRAWS = 100_000
# The search for a mode starts on a subsample of about this many units.
SEARCH_UNITS = 1500
# Fewer draws can neither validate importance weights nor locate the limits of an interval.
MIN_DRAWS = 400
NO_MODE = "the posterior has no clear mode"
# Resampling loses effective draws, so the weighted sample needs this many times as many.
_RESAMPLING_MARGIN = 1.35
# The maximum number of stored draws, as a multiple of the minimum.
_MAX_SIZE_FACTOR = 3
_MAX_ATTEMPTS = 6


class Parameterization(Protocol):
    """The map between ``params`` and the working parameters that a model samples, one vector a row."""

    def to_working(self, params: Array, /) -> Array: ...

    def to_params(self, working: Array, /) -> Array: ...

    def compute_jacobian(self, params: Array, /) -> Array:
        """Return ∂working/∂params."""


class Likelihood(Protocol):
    """A log-likelihood of the working parameters, with the units in the order of ``Margins.ordered``."""

    def __call__(self, working: Array, /) -> Array:
        """Return the log-likelihood at each row of ``working``."""

    def evaluate_terms(self, working: Array, /) -> Array:
        """Return the log-likelihood by (unit, row of ``working``)."""

    def with_score(self, working: Array, /) -> tuple[Array, Array]:
        """Return the log-likelihood and its gradient at each row of ``working``."""


@dataclass(frozen=True)
class Backend:
    """One model of one problem. Its ``EcologicalModel``, its results and ``compare_methods`` call it.

    A subclass overrides these hooks. ``tests/ecological/models/test_toy_model.py`` is a complete example.

    - Required: ``estimate`` and ``build_unit_sampler``.
    - With parameters: ``list_param_names``, and ``parameterization`` if it samples on another scale.
    - With a likelihood: ``likelihood``, and ``density_of`` if ``bma`` may weigh it.
    - With predictions: ``build_predictive``.
    """

    problem: Problem
    prior: Any

    density_of: ClassVar[str] = ""  # what the likelihood is a density of, such as "counts"
    predicts_counts: ClassVar[bool] = True  # whether predictive draws need each row's total

    def list_param_names(self) -> list[str]:
        """Return the names of ``params``. Raise ``DataError`` if the model cannot fit ``problem``."""
        return []

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        """Fit this model alone, to at least ``draws`` effective draws, or at the mode if that is 0.

        The record needs ``seed``, ``totals``, ``working`` unless ``draws`` is 0, and with parameters
        ``params``, ``covariance`` and ``ess``. Its ``totals`` must be
        ``self.build_unit_draws(working, params, seed).totals()``, since results generate the units'
        draws again from those three fields.
        """
        raise NotImplementedError("This model has no fit of its own.")

    def diagnose_fit(self, record: EcologicalRecord) -> EcologicalRecord:
        """Warn of weaknesses in a fit that the user requested, or add them to its ``problems``."""
        return record

    def build_unit_sampler(self, working: Array, expected: bool) -> UnitSampler:
        """Return a sampler that draws the units' tables once for each row of ``working``.

        With ``expected``, the sampler returns the tables' means.
        """
        raise NotImplementedError(
            "This model cannot draw the units' tables. If it is your own, load it with trusted=True."
        )

    @property
    def likelihood(self) -> Likelihood:
        raise NotImplementedError("This model has no likelihood.")

    @property
    def parameterization(self) -> Parameterization:
        return _IdentityParameterization()

    @property
    def max_summed_units(self) -> float:
        """With more units, sums come from ``SubsampledDraws``, which asks more of the sampler."""
        return np.inf

    def build_predictive(self, working: Array, units: Predictors, seed: int) -> Predictive:
        """Return the distribution of the outcomes of ``units`` under each row of ``working``."""
        raise NotImplementedError("This model makes no predictions. Use model='contextual'.")

    def build_unit_draws(self, working: Array | None, params: Array, seed: int) -> UnitDraws:
        """Return the units' draws given ``working``, or if that is None their means at ``params``."""
        vectors = self.parameterization.to_working(params)[None] if working is None else working
        sampler = self.build_unit_sampler(vectors, working is None)
        margins = self.problem.margins
        if working is None or len(margins) <= self.max_summed_units or margins.spec.seats > 1:
            return UnitDraws(margins, sampler, seed)
        return SubsampledDraws(
            margins, sampler, seed, working=working, build_sampler=self.build_unit_sampler
        )

    def restore_unit_draws(self, record: EcologicalRecord) -> UnitDraws:
        """Return the units' draws of a loaded ``record``, calibrated to its stored totals."""
        draws = self.build_unit_draws(record.working, record.params, record.seed)
        return calibrate_draws(draws, record.totals)

    def predict_shares(self, params: Array, exog: Any, total: Any) -> tuple[Rows, Array]:
        """Return the usable rows of ``exog``, and every row's expected shares at ``params``."""
        units = self.problem.predictors(exog, total)
        predictive = self.build_predictive(self.parameterization.to_working(params)[None], units, 0)
        shares = self.problem.margins.shown(predictive.compute_mean_shares())
        return units.rows, shares if exog is None else units.rows.expand(shares)


class _IdentityParameterization:
    def to_working(self, params: Array) -> Array:
        return params

    def to_params(self, working: Array) -> Array:
        return working

    def compute_jacobian(self, params: Array) -> Array:
        return np.eye(len(params))


def sample_posterior(
    backend: Backend,
    create_sampler: Callable[[list[Mode], np.random.Generator], Sampler],
    modes: list[Mode],
    draws: int,
    seed: int,
    costly_parameters: bool = False,
) -> EcologicalRecord:
    """Return the sampled part of a record, or with ``draws=0`` the units' means at the first mode.

    ``costly_parameters`` means that parameters cost more to draw than the units' tables. Then a
    shortfall in effective draws is met by storing more of the parameter draws already made.
    """
    params = backend.parameterization.to_params(modes[0].point)
    if not draws:
        totals = backend.build_unit_draws(None, params, seed).totals()
        return EcologicalRecord(seed=seed, totals=totals)
    sampler = create_sampler(modes, create_generator(seed, Stream.PARAMETERS))
    min_size = target_ess = _RESAMPLING_MARGIN * max(draws, MIN_DRAWS)
    for attempt in range(_MAX_ATTEMPTS):
        sample = sampler.run(target_ess)
        size = max(min_size * (1 + attempt / 4), sample.min_resample_size)
        if attempt and costly_parameters:
            size = max(size, 1.5 * sample.ess)
        size = int(min(size, _MAX_SIZE_FACTOR * min_size))
        indices = resample(
            normalise(sample.log_weights), size, create_generator(seed, Stream.RESAMPLING)
        )
        totals = backend.build_unit_draws(sample.params[indices], params, seed).totals()
        ess = estimate_clustered_ess(totals.draws(counts=True).T, sample.clusters[indices])
        if ess >= draws or sample.ess < sample.target_ess:
            break
        target_ess = sample.ess * min(1.2 * draws / ess, 2.5)
    problems = sample.problems
    if ess < draws:
        problems.append(
            f"the sampler reached {ess:,.0f} of the {draws:,} effective draws requested"
        )
    return EcologicalRecord(
        seed=seed,
        totals=totals,
        working=sample.params[indices],
        ess=ess,
        problems=problems,
        log_marginal=sample.log_integral,
        log_marginal_error=sample.log_integral_error,
    )


def with_mode(record: EcologicalRecord, backend: Backend, mode: Mode) -> EcologicalRecord:
    """Return ``record`` with the parameters at ``mode``, their covariance and Laplace's integral."""
    params = backend.parameterization.to_params(mode.point)
    inverse_jacobian = np.linalg.inv(backend.parameterization.compute_jacobian(params))
    problems = record.problems if mode.converged else [NO_MODE, *record.problems]
    return replace(
        record,
        params=params,
        covariance=inverse_jacobian @ mode.covariance @ inverse_jacobian.T,
        llf=float(backend.likelihood(mode.point[None])[0]),
        log_marginal_laplace=mode.log_mass,
        problems=list(dict.fromkeys(problems)),
    )
