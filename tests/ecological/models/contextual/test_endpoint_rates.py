"""The part of Goodman's regression in the classical rates."""

import numpy as np
import statsmodels.api as sm

import sm_ei
from sm_ei.ecological.models.contextual.endpoint_rates import compute_goodman_rates
from sm_ei.ecological.models.contextual.prior import Calibration

SIMULATION = sm_ei.simulate_rxc(200, [[0.6, 0.2, 0.2], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]], rng=0)
N = SIMULATION.data["n"].to_numpy()
X, T = (SIMULATION.data.filter(regex=f"^{side}").to_numpy().T / N for side in "go")


def test_goodman_rates_match_wls_from_common_rates():
    actual = compute_goodman_rates(np.full((3, 3, 200), 1 / 3), X, T, N)
    expected = np.array([sm.WLS(t, X.T, N).fit().params for t in T]).T
    np.testing.assert_allclose(actual[..., 0], expected, atol=0.003)


def test_goodman_rates_keep_zeros_and_fall_by_at_most_half():
    rates = np.tile(np.array([0.0, 0.9, 0.1])[:, None], (3, 1, 200))
    actual = compute_goodman_rates(rates, X, T, N)
    assert not actual[:, 0].any() and actual[:, 1].min() > 0.45
    np.testing.assert_allclose(actual.sum(axis=1), 1)


def test_goodman_weight_favours_large_units():
    """The large units' groups differ by 60 points, and those of the many small units by 20."""
    rng = np.random.default_rng(0)
    n, x = np.repeat([20_000, 200], [20, 100]), rng.uniform(0.2, 0.8, 120)
    t = 0.5 + np.where(n > 200, 0.6, 0.2) * (x - 0.5) + rng.normal(0, 0.05, 120)

    def estimate_gap(weight):
        prior = sm_ei.ContextualPrior(calibration=Calibration(goodman_weight=weight))
        model = sm_ei.EcologicalInferenceContextual(t, x, n, kind="vote", prior=prior)
        return -np.diff(model.fit(0).estimates()["estimate"].iloc[[0, 2]])[0]

    assert estimate_gap(0) + 0.04 < estimate_gap(0.25) < 0.6
