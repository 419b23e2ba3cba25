import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sm_ei.screening.forensics import windows

TOTALS = st.integers(100, 4000) | st.sampled_from([100, 200, 300, 1000, 2000, 20_000])


def tally_each_count(tally, total, weights):
    """Return the expected rows of a tally for one unit whose count has probabilities ``weights``."""
    counts = np.flatnonzero(weights > 1e-12)
    return sum(weights[k] * tally(np.array([k], float), np.array([total], float)) for k in counts)


@given(TOTALS, st.floats(0, 1))
def test_spike_tally_matches_enumeration(total, rate):
    count, expected = round(rate * total), np.zeros((3, 1001))
    bins = (2000 * np.arange(total + 1) + total) // (2 * total)
    for cell in range(10, 991):
        if len(counts := np.flatnonzero(bins == cell)):
            margin = math.ceil(0.6 * math.sqrt(counts.mean() * (1 - counts.mean() / total)))
            window = range(counts[0] - margin, counts[-1] + margin + 1)
            if count in window:
                expected[:, cell] = count in counts, 1, len(counts) / len(window)
    actual = windows.tally_spikes(np.array([count], float), np.array([total], float))
    np.testing.assert_allclose(actual[:3], expected)


@given(st.integers(300, 30_000), st.integers(2, 98), st.integers(-3, 3))
def test_whole_percentage_tally_matches_definition(total, percent, shift):
    count = round(Fraction(percent * total, 100)) + shift
    distance = min(abs(count - Fraction(percent * total, 100)) for percent in range(101))
    is_integer_percent = distance <= max(Fraction(1, 2), Fraction(total, 2000))
    observed, trials = windows.tally_whole_percentages(np.array([count]), np.array([total]))[:2, 0]
    assert observed == (is_integer_percent and trials)
    assert trials or not is_integer_percent or total < 400


@pytest.mark.parametrize(
    "tally", [windows.tally_whole_percentages, windows.tally_spikes, windows.tally_last_digits]
)
@pytest.mark.parametrize("total", [100, 333, 400, 1050, 7000, 40_000])
def test_max_expected_bounds_exact_binomial_chance(tally, total):
    """The bound is linear in the distribution of rates, so equal rates are its worst case."""
    for rate in (0.004, 0.01, 0.02, 0.037, 0.1, 0.5, 0.985):
        weights = stats.binom.pmf(np.arange(total + 1), total, rate)
        observed, _, _, max_expected = tally_each_count(tally, total, weights)
        assert (observed <= 1.01 * max_expected + 1e-9).all(), rate


@given(st.lists(st.floats(0.02, 0.6), min_size=2, max_size=40))
def test_tail_bounds_poisson_binomial(chances):
    observed = np.arange(math.ceil(sum(chances)) + 1, len(chances) + 1)
    bound = windows.compute_tail(observed, np.array(len(chances)), np.array(sum(chances)))
    assert (bound >= stats.poisson_binom(chances).sf(observed - 1) - 1e-12).all()
    equal = stats.binom.sf(observed - 1, len(chances), np.mean(chances))
    np.testing.assert_allclose(bound, equal, rtol=1e-8)
