"""Raking to given margins."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sm_ei.numerics.raking import rake_exactly, rake_shares


@given(st.integers(2, 4), st.integers(2, 4), st.floats(0, 3), st.integers(0, 999))
def test_rake_shares_in_single_precision_approaches_exact_limit(
    row_count, column_count, spread, seed
):
    rng = np.random.default_rng(seed)
    x, t = (rng.dirichlet(np.ones(size), 20).T[..., None] for size in (row_count, column_count))
    # A 2×2 table has a closed form, which must hold for any odds ratio.
    closed = row_count == column_count == 2
    tables = rng.lognormal(0, spread if closed else spread / 3, (row_count, column_count, 20, 5))
    actual = tables.astype(np.float32)
    rake_shares(actual, x.astype(np.float32), t.astype(np.float32), 1e-5)
    expected = rake_exactly(tables, x, t)
    np.testing.assert_allclose(actual, expected, atol=1e-5 if closed else 2e-3)
    np.testing.assert_allclose(
        expected.sum(axis=0), np.broadcast_to(t, expected.shape[1:]), atol=1e-9
    )
    np.testing.assert_allclose(
        expected.sum(axis=1), np.broadcast_to(x, expected[:, 0].shape), atol=1e-9
    )
    log_factors = np.log(expected / tables)
    np.testing.assert_allclose(np.diff(np.diff(log_factors, axis=0), axis=1), 0, atol=1e-3)


def test_rake_shares_takes_two_by_two_with_empty_cell_to_bounds():
    x, t = (np.array([[share], [1 - share]], np.float32) for share in (0.7, 0.6))
    tables = np.array([[[1, 0], [1, 1]], [[0, 1], [1, 1]]], np.float32)
    rake_shares(tables, x, t, 1e-3)
    np.testing.assert_allclose(tables[0, 0], [0.6, 0.3], atol=1e-6)
