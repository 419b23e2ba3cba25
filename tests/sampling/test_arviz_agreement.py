"""The samplers' checks against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from scipy import signal, stats

from sm_ei.numerics import monte_carlo
from sm_ei.sampling import hamiltonian
from sm_ei.sampling.independence_hmc import IndependenceHMCSample


def simulate_chains(correlation, sweeps=60, coordinates=40):
    """Stationary AR(1) chains, by (sweep, chain, coordinate)."""
    noise = np.random.default_rng(0).normal(
        size=(200 + sweeps, hamiltonian.CHAIN_COUNT, coordinates)
    )
    return signal.lfilter([1], [1, -correlation], noise, axis=0)[200:]


def apply_arviz(function, points, **options):
    return np.array([function(coordinate, **options) for coordinate in points.T])


@pytest.mark.parametrize("correlation", [0, 0.6, 0.95])
def test_r_hat_matches_arviz_unsplit(correlation):
    points = simulate_chains(correlation, coordinates=5)
    np.testing.assert_allclose(
        hamiltonian.compute_r_hat(points),
        apply_arviz(arviz.rhat, points, method="identity"),
        rtol=1e-12,
    )


def test_r_hat_flags_chains_in_another_mode():
    points = simulate_chains(0.3, coordinates=2)
    points[:, :16, 1] += 2
    for actual in (hamiltonian.compute_r_hat(points), apply_arviz(arviz.rhat, points)):
        assert actual[0] < 1.03 and actual[1] > 1.2


@pytest.mark.parametrize("correlation", [0, 0.4, 0.7])
def test_chain_ess_matches_arviz(correlation):
    points = simulate_chains(correlation)
    ratios = hamiltonian.compute_chain_ess(points) / apply_arviz(arviz.ess, points, method="mean")
    # The estimate uses 64 chain means, so each coordinate's has an error of about 18%.
    assert stats.gmean(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_clustered_ess_matches_arviz(correlation):
    points = simulate_chains(correlation, coordinates=20)
    flat = points.reshape(-1, points.shape[2])
    clusters = IndependenceHMCSample(flat, np.zeros(len(flat)), 0.0, 1.0, 0.0, (0.0, 0.0)).clusters
    actual = [monte_carlo.estimate_clustered_ess(column[:, None], clusters) for column in flat.T]
    ratios = actual / apply_arviz(arviz.ess, points, method="mean")
    assert stats.gmean(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("shape", [0.1, 0.5, 0.7, 1.0])
def test_pareto_shape_matches_arviz(shape):
    log_weights = np.log(stats.genpareto(shape).rvs(10_000, random_state=0))
    # ArviZ adds ten pseudo-draws of shape 1/2 to the 300 of the tail.
    shrunk = (300 * monte_carlo.estimate_pareto_shape(log_weights) + 10 * 0.5) / 310
    assert shrunk == pytest.approx(arviz.psislw(-log_weights)[1], abs=0.002)
