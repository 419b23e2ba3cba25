"""The choice of sampler for the R×C posterior."""

from dataclasses import replace

import numpy as np

from sm_ei.ecological.models.coreset import Sampler
from sm_ei.ecological.models.rosen.density import LogPosterior
from sm_ei.numerics.monte_carlo import compute_ess
from sm_ei.numerics.optimize import Mode
from sm_ei.sampling.hamiltonian import HamiltonianSampler
from sm_ei.sampling.importance import ImportanceSampler
from sm_ei.sampling.proposal import Mixture

_TRIAL_DRAWS, _MIN_TRIAL_EFFICIENCY = 300, 0.45


def create_sampler(density: LogPosterior, modes: list[Mode], rng: np.random.Generator) -> Sampler:
    """Return an importance sampler if the posterior is nearly normal, or else a Hamiltonian one."""
    mode, dimension = modes[0], len(modes[0].point)
    laplace = Mixture.from_component(mode.point, mode.covariance, 12.0 + 2 * dimension)
    points = laplace.draw(_TRIAL_DRAWS, rng)
    efficiency = compute_ess(density(points) - laplace.log_density(points)) / _TRIAL_DRAWS
    if efficiency > _MIN_TRIAL_EFFICIENCY:
        inflated = replace(laplace, scales=(1 + 1 / dimension) * laplace.scales)
        return ImportanceSampler(density, inflated, rng)
    return HamiltonianSampler(density.with_gradient, density, mode, rng)
