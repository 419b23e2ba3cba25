"""Assertions on the codes of warnings and errors."""

from contextlib import contextmanager

import pytest

import sm_ei


@contextmanager
def expect_warning(code, category=sm_ei.DataWarning):
    """Require a warning with this code, and yield a list that then holds the matching notices."""
    notices = []
    with pytest.warns(category) as recorded:
        yield notices
    notices += [entry.message.notice for entry in recorded if entry.message.notice.code == code]
    assert notices, [entry.message.notice for entry in recorded]


def expect_error(code, category=sm_ei.DataError):
    return pytest.raises(category, check=lambda error: error.code == code)
