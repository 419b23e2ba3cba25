import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sm_ei.numerics.rounding import round_with_margins

CELLS = st.floats(0, 1e8) | st.sampled_from([0, 0.5, 1 / 3, 7])


@pytest.mark.slow
@given(arrays(float, array_shapes(min_dims=3, max_dims=3, max_side=6), elements=CELLS))
def test_round_with_margins_adds_up_and_moves_each_entry_by_under_one(tables):
    rounded = round_with_margins(tables)
    assert (rounded == np.rint(rounded)).all()
    assert (rounded[:, :-1].sum(axis=1) == rounded[:, -1]).all()
    assert (rounded[..., :-1].sum(axis=2) == rounded[..., -1]).all()
    assert np.abs(rounded[:, :-1, :-1] - tables).max() < 1
    assert np.abs(rounded[:, -1, :-1] - tables.sum(axis=1)).max() < 1
    assert np.abs(rounded[:, :-1, -1] - tables.sum(axis=2)).max() < 1


def test_round_with_margins_keeps_whole_totals():
    rounded = round_with_margins(np.array([[[0.6, 0.7, 0.7], [0.4, 0.3, 0.3]]]))
    assert rounded[0].tolist() == [[0, 1, 1, 2], [1, 0, 0, 1], [1, 1, 1, 3]]
