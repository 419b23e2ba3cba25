import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from sm_ei.numerics.optimize import BlockArrow, maximize, refine_mode


def evaluate_ridge(points):
    """A parabola 1e-3 wide, with its top at (1, 1) and a curvature of 0.1 in the first coordinate."""
    first, second = points.T
    across = (second - first**2) * 1e6
    value = -across * (second - first**2) / 2 - 0.05 * (first - 1) ** 2
    return value, np.column_stack([2 * first * across - 0.1 * (first - 1), -across])


def test_refine_mode_recovers_curvature_of_thin_ridge():
    def evaluate_value(points):
        return evaluate_ridge(points)[0]

    (mode,) = maximize(evaluate_ridge, evaluate_value, np.array([[1.0, 1.0]]))
    assert mode.covariance[0, 0] != pytest.approx(10, rel=0.5)
    mode = refine_mode(evaluate_ridge, evaluate_value, mode)
    assert mode.converged
    assert mode.covariance[0, 0] == pytest.approx(10, rel=0.5)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 999))
def test_block_arrow_matches_dense_matrix(count, size, shared, seed):
    rng = np.random.default_rng(seed)
    roots, edges = rng.normal(size=(count, size, size)), rng.normal(size=(count, size, shared))
    blocks, corner = roots @ roots.swapaxes(1, 2) + 3 * np.eye(size), 40 * np.eye(shared)
    below = edges.reshape(-1, shared)
    dense = np.block([[corner, below.T], [below, linalg.block_diag(*blocks)]])
    actual, inverse = BlockArrow(corner, edges, blocks), np.linalg.inv(dense)
    vector = rng.normal(size=len(dense))
    np.testing.assert_allclose(actual.solve(vector), inverse @ vector, atol=1e-10)
    np.testing.assert_allclose(
        np.linalg.inv(actual.marginal), inverse[:shared, :shared], atol=1e-10
    )
    block_inverse = inverse[shared:, shared:].reshape(count, size, count, size)
    np.testing.assert_allclose(
        actual.compute_mean_covariance(), np.einsum("jajb", block_inverse) / count, atol=1e-10
    )
