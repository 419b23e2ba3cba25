import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import sm_ei
from tests import naive

X = np.array([0, 1, 0, 1, 0.3, 0.7, 0.5, 0.01, 0.999, 0.4, 0.2, 0.6])
T = np.array([0.4, 0.8, 0, 1, 0, 1, 0.5, 0.3, 0.2, 1e-6, 0.9, 0.35])
Z = np.random.default_rng(0).normal(size=(12, 3)) * [1, 50, 0.1]
# Units this small keep King's terms at the edges; test_censoring.py has the others.
MODEL = sm_ei.EcologicalInference(T, X, total=7, group_covariates=Z[:, :2], rest_covariates=Z[:, 2])
phis = st.tuples(
    *[st.floats(-4, 4)] * 2,
    *[st.floats(-2.3, 0.3)] * 2,
    st.floats(-1.5, 1.5),
    st.floats(-0.3, 0.3),
    st.floats(-0.004, 0.004),
    st.floats(-2, 2),
).map(np.array)


@pytest.mark.slow
@settings(max_examples=15)
@given(phis)
def test_loglikeobs_matches_brute_force_at_edges_and_corners(phi):
    expected = naive.king_loglikeobs(phi, X, T, Z[:, :2], Z[:, 2:])
    np.testing.assert_allclose(MODEL.loglikeobs(phi), expected, atol=1e-6)


@pytest.mark.slow
@given(phis)
def test_score_matches_numerical_gradient(phi):
    numerical = approx_fprime(phi, MODEL.loglike, 1e-6, centered=True)
    np.testing.assert_allclose(MODEL.score(phi), numerical, rtol=1e-4, atol=1e-2)


def test_hessian_matches_numerical_hessian():
    phi = np.array([0.5, -0.5, -1.2, -1.0, 0.3, 0.05, 0.001, -0.4])
    np.testing.assert_allclose(
        MODEL.hessian(phi), approx_hess(phi, MODEL.loglike, 1e-4), rtol=1e-3, atol=1e-2
    )


@pytest.mark.parametrize("slope", [0.02, 0.2, 0.6])
def test_gauss_rule_matches_sum_over_units(slope):
    data = sm_ei.simulate_2x2(800, rng=0).data
    likelihood = sm_ei.ei("t ~ x | np.exp(z / 2)", data, "n").backend.density.likelihood
    theta = np.array([0.8, 0.1, -2.0, -1.6, 0.7, slope, -slope])
    assert likelihood(theta[None])[0] == pytest.approx(
        likelihood.evaluate_terms(theta[None]).sum(), abs=1e-5
    )
    assert likelihood(theta[None], approximate=True)[0] == pytest.approx(
        likelihood.evaluate_terms(theta[None]).sum(), abs=0.02
    )


@pytest.mark.slow
def test_likelihood_with_several_covariates_matches_sum_over_units():
    data, rng = sm_ei.simulate_2x2(2000, rng=0).data, np.random.default_rng(0)
    likelihood = sm_ei.ei("t ~ x | z + x | np.exp(z / 2)", data, "n").backend.density.likelihood
    spread = [0.3, 0.3, 0.4, 0.4, 0.6, 0.06, 0.06, 0.06]
    theta = rng.normal([0.7, 0.2, -1.8, -1.6, 0.5, 0, 0, 0], spread, (40, 8))

    def sum_terms(vector):
        return likelihood.evaluate_terms(vector[None]).sum()

    expected = list(map(sum_terms, theta))
    np.testing.assert_allclose(likelihood(theta, approximate=True), expected, atol=0.02, rtol=0)
    np.testing.assert_allclose(likelihood(theta), expected, atol=1e-5, rtol=0)
    numerical = [approx_fprime(vector, sum_terms, 1e-5, centered=True) for vector in theta[:8]]
    np.testing.assert_allclose(likelihood.with_score(theta[:8])[1], numerical, 1e-5, 1e-3)


def test_boundary_penalty_gradient_matches_finite_differences():
    density = MODEL.backend.density
    theta = np.array([-0.2, 1.1, -3.5, -3.8, 0.2, 0.02, -0.01, 0.03])
    assert density._compute_boundary_penalty(theta[None])[0][0] > 0.1
    numerical = approx_fprime(
        theta,
        lambda point: density._compute_boundary_penalty(point[None])[0][0],
        1e-6,
        centered=True,
    )
    np.testing.assert_allclose(
        density._compute_boundary_penalty(theta[None])[1][0], numerical, rtol=1e-5, atol=1e-6
    )


def test_mode_and_laplace_match_naive_posterior():
    data = sm_ei.simulate_2x2(25, covariate_effect=(0.1, 0), rng=1).data
    model = sm_ei.ei("t ~ x | z", data, "n")
    fit = model.fit(draws=0)

    def log_posterior(phi):
        return model.loglike(phi) + naive.king_log_prior(phi, [data["z"].std(ddof=0)] * 2)

    mode = fit.params.to_numpy()
    assert np.abs(approx_fprime(mode, log_posterior, 1e-5, centered=True)).max() < 1e-3
    covariance = np.linalg.inv(-approx_hess(mode, log_posterior, 1e-4))
    np.testing.assert_allclose(fit.bse, np.sqrt(np.diag(covariance)), rtol=0.01)
    laplace = log_posterior(mode) + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    assert fit.log_marginal_likelihood_laplace == pytest.approx(laplace, abs=0.01)


@pytest.mark.parametrize("approximate", [False, True])
def test_likelihood_is_accurate_when_mean_crosses_edge_at_tiny_sigma(approximate):
    likelihood = sm_ei.ei(
        "t ~ x | z", sm_ei.simulate_2x2(150, rng=0).data, "n"
    ).backend.density.likelihood
    theta = np.array([[0, 0.3, -10, -2, 0, 0.12, 0.05], [0.7, 0.3, -2, -2, 0, 0.01, 0.01]])
    expected = [likelihood.evaluate_terms(vector[None]).sum() for vector in theta]
    np.testing.assert_allclose(likelihood(theta, approximate), expected, atol=0.01)
    np.testing.assert_allclose(likelihood.with_score(theta, approximate)[0], expected, atol=0.01)


def test_approximate_likelihood_is_accurate_in_mixed_batch():
    """A small group's mean crosses an edge, many of its sds at a time, so the rule needs many nodes."""
    simulation = sm_ei.simulate_2x2(
        200, (0.7, 0.2), (0.03, 0.06), x=np.linspace(0, 0.2, 200), rng=0
    )
    likelihood = sm_ei.ei("t ~ x | z", simulation.data, "n").backend.density.likelihood
    spread = np.array([0.1, 0.01, 0.7, 0.1, 0.3, 0.1, 0.01])
    noise = np.random.default_rng(0).normal(size=(200, 7))
    theta = [0.7, 0.2, -3.5, -2.8, -0.3, -0.25, 0] + spread * noise
    expected = [likelihood.evaluate_terms(vector[None]).sum() for vector in theta]
    np.testing.assert_allclose(likelihood(theta, approximate=True), expected, atol=0.02, rtol=1e-4)


def test_approximate_likelihood_uses_double_precision_where_terms_cancel():
    """With a mean hundreds of sds outside the square, the lines' sum and Σ log R are both large."""
    likelihood = sm_ei.ei(
        "t ~ x", sm_ei.simulate_2x2(300, rng=0).data, "n"
    ).backend.density.likelihood
    theta = np.array([[0.7, 0.2, -2, -2, 0.3], [3, 0.2, -5, -1, 0], [0.7, -90, -1, -1, 0.5]])
    expected = [likelihood.evaluate_terms(vector[None]).sum() for vector in theta]
    np.testing.assert_allclose(likelihood(theta, approximate=True), expected, atol=0.01, rtol=0)
