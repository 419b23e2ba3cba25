"""A damaged file gives the same numbers or an error."""

import io
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import sm_ei
from sm_ei.data.digest import compute_digest
from sm_ei.storage import restore, serialize
from tests.cases import make_clean_table
from tests.notices import expect_error

FIT = sm_ei.boxcox_ols("t ~ np.log(income) + region", make_clean_table(16), "n").fit(rng=0)
FIT.save(FILE := io.BytesIO())
CONTENT = FILE.getvalue()
# The envelope's own fields are at the start and the end of the file.
OFFSETS = st.integers(0, 200) | st.integers(0, len(CONTENT)) | st.integers(-20, -1)


def get_state_digest(results):
    return compute_digest(serialize(results))


def assert_same_or_rejected(content):
    try:
        loaded = sm_ei.load(io.BytesIO(content))
    except sm_ei.SavedResultError:
        return
    assert get_state_digest(loaded) == get_state_digest(FIT)


@pytest.mark.slow
@settings(max_examples=500)
@given(
    st.lists(
        st.tuples(OFFSETS, st.integers(0, 512), st.binary(max_size=8) | st.none()),
        min_size=1,
        max_size=3,
    )
)
def test_load_detects_any_splice(splices):
    content = bytearray(CONTENT)
    for offset, length, replacement in splices:
        span = slice(offset, offset + length)
        content[span] = bytes(len(content[span])) if replacement is None else replacement
    assert_same_or_rejected(content)


@pytest.mark.slow
def test_load_detects_each_bit_flip_in_the_envelope():
    for offset in [*range(200), *range(-20, 0)]:
        for bit in range(8):
            content = bytearray(CONTENT)
            content[offset] ^= 1 << bit
            assert_same_or_rejected(content)


@pytest.mark.parametrize(
    "load", [sm_ei.load, lambda file: sm_ei.load(file, trusted=True), pickle.load, sm.load]
)
@pytest.mark.parametrize("content", [CONTENT, pickle.dumps(FIT)], ids=["save", "pickle"])
def test_every_loader_checks_the_digest(load, content):
    np.testing.assert_array_equal(load(io.BytesIO(content)).params, FIT.params)
    damaged = content.replace(FIT.record.params.tobytes(), (2 * FIT.record.params).tobytes())
    with expect_error("digest_mismatch", sm_ei.SavedResultError):
        load(io.BytesIO(damaged))


@pytest.mark.parametrize("version", range(1, 8))
def test_restore_needs_the_digest_whatever_the_version_says(version):
    (envelope,) = FIT.__reduce__()[1]
    del envelope["digest"]
    with expect_error("digest_mismatch", sm_ei.SavedResultError):
        restore(envelope | {"format": version})
