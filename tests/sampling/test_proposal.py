import numpy as np
import pytest
from scipy import stats

from sm_ei.numerics.monte_carlo import compute_ess, normalise
from sm_ei.sampling.proposal import fit_transport_map, match_density


def log_density(points):
    """A skewed first coordinate, and a curved funnel in the second."""
    first, second, third = points.T
    return (
        stats.skewnorm.logpdf(first, 3)
        + stats.norm.logpdf(second, first**2 / 2, 0.5 * np.exp(0.3 * first))
        + stats.norm.logpdf(third, second, 0.5)
    )


@pytest.fixture(scope="module")
def maps():
    """By likelihood and then by matching, from draws that are too narrow and off centre."""
    points = np.random.default_rng(0).normal([0.4, 0, 0], 0.45, (400, 3))
    values = log_density(points)
    log_weights = values - stats.norm.logpdf(points, [0.4, 0, 0], 0.45).sum(axis=1)
    start = fit_transport_map(points, normalise(0.5 * log_weights))
    return start, match_density(start, points, values, normalise(0.5 * log_weights))


def test_match_density_extrapolates_beyond_draws(maps):
    reference, efficiency = np.random.default_rng(1).standard_t(18, (20_000, 3)), []
    for transport in maps:
        points = transport.invert(reference)
        proposed = stats.t.logpdf(reference, 18).sum(axis=1) + transport.transform(points)[1]
        efficiency.append(compute_ess(log_density(points) - proposed) / len(points))
    assert efficiency[0] < 0.2 and efficiency[1] > 0.4


def test_transport_map_inverse_and_jacobian_are_consistent(maps):
    transport, points = maps[1], np.random.default_rng(2).normal(size=(5, 3))
    assert transport.skews[0, 0] > 0.1
    reference, log_jacobian = transport.transform(points)
    np.testing.assert_allclose(transport.invert(reference), points, atol=1e-10)
    slopes = [
        (transport.transform(points + step)[0] - reference) / 1e-7 for step in 1e-7 * np.eye(3)
    ]
    expected = np.linalg.slogdet(np.stack(slopes, axis=2))[1]
    np.testing.assert_allclose(log_jacobian, expected, atol=1e-5)
