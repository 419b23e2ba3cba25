import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from sm_ei.numerics import normal
from sm_ei.numerics.normal import SquareNormal, build_empirical_rule
from tests import naive


@given(st.floats(-150, 150), st.floats(-12, 1.3))
def test_probability_and_moments_match_quadrature(centre, log_width):
    half_width = 10.0**log_width
    nodes, weights = np.polynomial.legendre.leggauss(12)
    offsets = half_width * (2 * (np.arange(2000)[:, None] + (nodes + 1) / 2).ravel() / 2000 - 1)
    log_terms = stats.norm.logpdf(centre + offsets) + np.log(
        np.tile(weights, 2000) * half_width / 2000
    )
    share = special.softmax(log_terms)
    log_mass, first, second = normal.compute_moments(np.array([centre]), np.array([half_width]))
    assert log_mass[0] == pytest.approx(special.logsumexp(log_terms), abs=1e-8)
    assert first[0] == pytest.approx(centre + share @ offsets, rel=1e-7, abs=1e-7)
    assert second[0] == pytest.approx(share @ (centre + offsets) ** 2, rel=1e-7, abs=1e-7)
    approximate = normal.log_probability(
        np.array([centre]), np.array([half_width]), approximate=True
    )
    assert approximate[0] == pytest.approx(log_mass[0], abs=3e-3 if half_width < 0.1 else 2e-5)


@pytest.mark.parametrize(
    ("centre", "half_width"), [(0, 8), (0.5, 1), (-3, 0.2), (12, 3), (-40, 0.05), (90, 2)]
)
def test_draw_position_follows_truncated_normal(centre, half_width):
    size, rng = 20_000, np.random.default_rng(0)
    position = normal.draw_position(
        np.full(size, centre, float), np.full(size, half_width, float), rng
    )
    truth = stats.truncnorm(centre - half_width, centre + half_width)
    assert stats.kstest(centre + half_width * position, truth.cdf).pvalue > 0.001


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_probability_of_large_batch_matches_quadrature(dtype):
    """A large batch uses the lookup table, or in single precision the polynomial."""
    rng = np.random.default_rng(0)
    centre = (rng.normal(size=1000) * 10 ** rng.uniform(-1, 1.7, 1000)).astype(dtype)
    half_width = (10 ** rng.uniform(-8, 1, 1000)).astype(dtype)
    nodes, weights = np.polynomial.legendre.leggauss(300)
    c, h = centre.astype(float)[:, None], half_width.astype(float)[:, None]
    expected = special.logsumexp(stats.norm.logpdf(c + h * nodes), b=h * weights, axis=1)
    actual = normal.log_probability(centre, half_width)
    assert actual.dtype == dtype
    if dtype is np.float64:
        np.testing.assert_allclose(actual, expected, atol=1e-8, rtol=0)
    else:
        np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-6)
        wide = half_width > 0.3
        np.testing.assert_allclose(actual[wide], expected[wide], atol=2e-6, rtol=1e-6)


means, sds = st.floats(-2, 3), st.floats(0.04, 3)
CASES = [
    ([0.3, 0.6], [0.2, 0.1], 0.4),
    ([-1.0, 1.4], [0.2, 0.5], 0.85),
    ([1.3, 1.5], [0.3, 0.3], -0.9),
    ([0.5, -0.9], [2.0, 0.15], 0.99),
]


def build_square(mean, sd, rho, copies=1):
    column = np.ones(copies)
    return SquareNormal(np.outer(mean, column), np.outer(sd, column), np.arctanh(rho) * column)


@pytest.mark.slow
@settings(max_examples=300)
@given(means, means, sds, sds, st.floats(-0.995, 0.995))
@example(0.6848, -0.5004, 0.109, 0.0134, 0.006)
def test_log_mass_is_accurate_far_into_tail(b, w, sd_b, sd_w, rho):
    expected = naive.log_square_mass([b, w], [sd_b, sd_w], rho)
    assert build_square([b, w], [sd_b, sd_w], rho).log_mass[0] == pytest.approx(
        expected, abs=1e-7, rel=1e-9 if expected > -1500 else 1e-4
    )


@pytest.mark.parametrize("case", CASES)
def test_square_moments_match_quadrature(case):
    nodes, weights = np.polynomial.legendre.leggauss(400)
    points = np.array(np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)).reshape(2, -1)
    distribution = build_square(*case)
    mass = np.exp(distribution.log_density(points)) * np.outer(weights, weights).ravel() / 4
    assert mass.sum() == pytest.approx(1, abs=1e-7)
    np.testing.assert_allclose(distribution.truncated_mean[:, 0], points @ mass, atol=1e-6)
    covariance = np.cov(points, aweights=mass, ddof=0)
    np.testing.assert_allclose(distribution.truncated_covariance[..., 0], covariance, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["draw", "draw_by_rejection"])
def test_square_draws_match_moments(case, method):
    draws, exact = (
        getattr(build_square(*case, 40_000), method)(np.random.default_rng(0)),
        build_square(*case),
    )
    sd = np.sqrt(np.diag(exact.truncated_covariance[..., 0]))
    assert np.all(np.abs(draws.mean(axis=1) - exact.truncated_mean[:, 0]) < 0.02 * sd)
    assert np.all(
        np.abs(np.cov(draws) - exact.truncated_covariance[..., 0]) < 0.05 * np.outer(sd, sd)
    )


def test_empirical_rule_sums_polynomials_exactly():
    rng = np.random.default_rng(0)
    values, counts = np.sort(rng.lognormal(size=300)), rng.integers(1, 5, 300)
    nodes, weights = build_empirical_rule(values, counts, 6)
    for power in range(12):
        assert weights @ nodes**power == pytest.approx(counts @ values**power, rel=1e-9)
