import numpy as np
import pytest
from scipy import special, stats

from sm_ei.sampling.hamiltonian import CHAIN_COUNT
from sm_ei.sampling.independence_hmc import IndependenceHMCSampler
from sm_ei.sampling.proposal import Mixture, Proposal

SHARES, SDS = np.array([[0.8], [0.2]]), np.array([[1.0], [0.5]])
CENTRES = np.array([[-6, -6, -1, 0], [6, 6, 1, 0]], float)


def evaluate_bimodal(points):
    """Integrates to e³."""
    whitened = (points - CENTRES[:, None]) / SDS[..., None]
    terms = np.log(SHARES / SDS**4) + stats.norm.logpdf(whitened).sum(axis=2)
    slopes = special.softmax(terms, axis=0)[..., None] * -whitened / SDS[..., None]
    return 3 + special.logsumexp(terms, axis=0), slopes.sum(axis=0)


@pytest.mark.parametrize("leading_count", [0, 2])
def test_sampler_recovers_mode_masses_despite_biased_start_and_gradient(leading_count):
    def evaluate_biased(points):
        value, gradient = evaluate_bimodal(points)
        return value + points[:, 0], 0.9 * gradient + 0.1

    rng = np.random.default_rng(0)
    start = Mixture.from_weights(np.array([0.1, 0.9]), CENTRES + 0.5, np.array([np.eye(4)] * 2))
    sample = IndependenceHMCSampler(
        evaluate_biased,
        lambda points: evaluate_bimodal(points)[0],
        start.draw(CHAIN_COUNT, rng),
        Proposal.from_modes(start),
        rng,
        leading_count,
    ).run(3000)
    second = sample.params[:, 0] > 0
    assert not sample.problems
    assert second.mean() == pytest.approx(0.2, abs=0.025)
    assert sample.params[~second].mean(axis=0) == pytest.approx(CENTRES[0], abs=0.07)
    assert sample.params[second].std(axis=0) == pytest.approx([0.5] * 4, rel=0.1)
    assert sample.log_integral == pytest.approx(3, abs=0.05)
