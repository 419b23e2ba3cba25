import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sm_ei.numerics.normal import SquareNormal
from sm_ei.numerics.square_grid import SquareGrid
from tests import naive

means, sds = st.floats(-0.5, 1.5), st.floats(0.1, 3)
SHIFTS = np.array([-0.3, 0.0, 0.2])


def build_grid(b, w, sd_b, sd_w, fisher_z):
    centres = np.array([[b], [w]])[..., None]
    return SquareGrid(centres + SHIFTS, np.array([[sd_b], [sd_w]]), np.array([fisher_z]))


@given(means, means, sds, sds, st.floats(-1.3, 1.3))
@example(0.9, 0.1, 0.01, 0.02, -2.5)
@example(0.5, 0.5, 0.3, 0.3, 0.0)
def test_a_grid_agrees_with_its_individual_points(b, w, sd_b, sd_w, fisher_z):
    grid = build_grid(b, w, sd_b, sd_w, fisher_z)
    points = np.reshape(np.meshgrid(b + SHIFTS, w + SHIFTS, indexing="ij"), (2, -1))
    expected = SquareNormal(points, grid.sd.repeat(9, axis=1), grid.fisher_z.repeat(9))
    np.testing.assert_allclose(
        grid.compute_log_mass().ravel(), expected.log_mass, atol=1e-7, rtol=0
    )
    np.testing.assert_allclose(
        grid.differentiate_log_mass().reshape(6, 9),
        [expected.log_mass, *expected.slopes],
        atol=1e-5,
        rtol=1e-6,
    )


@pytest.mark.parametrize("fisher_z", [-1.5, 0.4, 2.0])
def test_a_grid_agrees_with_direct_integration(fisher_z):
    expected = naive.log_square_mass([1.3 - 0.3, -0.4 + 0.2], [0.2, 0.15], np.tanh(fisher_z))
    assert build_grid(1.3, -0.4, 0.2, 0.15, fisher_z).compute_log_mass()[0, 0, 2] == pytest.approx(
        expected, abs=1e-7
    )


def test_a_mass_that_underflows_is_nan():
    assert np.isnan(build_grid(3, -2, 0.05, 0.05, 1.0).compute_log_mass()).all()
