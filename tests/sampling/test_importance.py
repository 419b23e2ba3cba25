import numpy as np
import pytest
from scipy import stats

from sm_ei.numerics import monte_carlo
from sm_ei.sampling.importance import ImportanceSampler
from sm_ei.sampling.proposal import Mixture


def build_mixture(centre, scale):
    return Mixture.from_weights(
        np.ones(1), np.array([centre], float), scale**2 * np.eye(len(centre))[None]
    )


def evaluate_banana(points):
    """Integrates to e³. The second coordinate has mean 1 and variance 2.04."""
    first, second, *remaining = points.T
    terms = stats.norm.logpdf(first) + stats.norm.logpdf(second, first**2, 0.2)
    return 3 + terms + stats.norm.logpdf(remaining).sum(axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_sampler_recovers_integral_and_moments_of_curved_ridge(seed):
    sample = ImportanceSampler(
        evaluate_banana, build_mixture([0, 0, 0, 0], 0.5), np.random.default_rng(seed)
    ).run(3000)
    share = monte_carlo.normalise(sample.log_weights)
    assert sample.ess >= 3000
    assert sample.log_integral == pytest.approx(3, abs=0.05)
    assert share @ sample.params[:, 1] == pytest.approx(1, abs=0.1)
    assert share @ (sample.params[:, 1] - 1) ** 2 == pytest.approx(2.04, rel=0.25)


def test_sampler_finds_target_far_from_start():
    def evaluate_distant_normal(points):
        return stats.norm.logpdf(points, 3, 0.01).sum(axis=1)

    sampler = ImportanceSampler(
        evaluate_distant_normal, build_mixture([0] * 5, 1), np.random.default_rng(0)
    )
    assert sampler.run(1000).log_integral == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_shape_recovers_true_shape(shape):
    draws = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert monte_carlo.estimate_pareto_shape(np.log(draws)) == pytest.approx(shape, abs=0.1)


def test_clustered_ess_discounts_repeated_draws():
    values = np.random.default_rng(0).normal(size=(500, 1))
    parents = np.repeat(np.arange(500), 4)
    assert monte_carlo.estimate_clustered_ess(values[parents], parents) == pytest.approx(500)


def test_thin_weights_keeps_heavy_draws_and_mean():
    values = np.random.default_rng(0).normal(size=20_000)
    share = monte_carlo.normalise(2 * values)
    indices, thinned_weights = monte_carlo.thin_weights(share, 2000)
    assert len(indices) <= 2000 and set(np.flatnonzero(share > 1 / 2000)) <= set(indices)
    assert thinned_weights @ values[indices] == pytest.approx(share @ values, abs=0.04)
