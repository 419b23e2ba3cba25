"""Splitting a parameter sweep between the quick and the slow test tier."""

import pytest


def mark_slow_except(values, *quick_values):
    """Return parameters for ``parametrize``, all marked slow except ``quick_values``."""
    return [
        pytest.param(
            *(value if isinstance(value, tuple) else [value]),
            marks=() if value in quick_values else pytest.mark.slow,
        )
        for value in values
    ]
