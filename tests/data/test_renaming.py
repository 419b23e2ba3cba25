"""Renaming the columns gives the same numbers or an error."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sm_ei
from tests.cases import make_clean_table

# Equal column sums, and sides that add up to the total, so that nothing but a name could break a tie.
HALF = make_clean_table(15)
DATA = pd.concat([HALF, HALF.rename(columns={"a": "b", "b": "a"}).eval("t = t - 1")])
DATA = DATA.eval("v = n - t - u").reset_index(drop=True)
COLUMNS = ["t", "u", "v", "a", "b", "z", "n"]
SUGGESTIVE_NAMES = [
    *("dem", "dem2020", "dem_16", "rep", "rep2020", "rep_16", "absent", "absent_2", "abstain"),
    *("rest", "other", "others", "Other candidates", "total", "voters", "all", "named"),
    *("pct", "share", "turnout", "entered", "left", "Intercept", "np", "C", "white", "black"),
]
NAMES = st.sampled_from(SUGGESTIVE_NAMES) | st.text("abzAZ09 _.%é", min_size=1, max_size=4)


def compute_ecological(data, names, **options):
    t, u, v, a, b, _, _ = (f"Q({name!r})" for name in names)
    results = sm_ei.ei(f"{t} + {u} + {v} ~ {a} + {b}", data, names[6], **options).fit(1, rng=0)
    polarization = results.polarization(names[3], names[4]).select_dtypes("number")
    return [results.estimates(), polarization, results.top_choices()]


def compute_king(data, names):
    t, _, _, a, _, z, _ = (f"Q({name!r})" for name in names)
    results = sm_ei.ei(f"{t} ~ {a} | {z}", data, names[6], abstain="rest").fit(0)
    return [results.estimates(), results.params]


def compute_regressions(data, names):
    formula = f"Q({names[0]!r}) ~ Q({names[5]!r})"
    functions = sm_ei.boxcox_ols, sm_ei.overdispersed_binomial
    return [function(formula, data, names[6]).fit().conf_int() for function in functions]


def reduce_marks(data, names):
    """Leave some marks unused, and no candidate with more than one a ballot."""
    return data.assign(**{name: data[name] // 2 for name in names[:3]})


CALLS = {
    "contextual": compute_ecological,
    "abstain": lambda data, names: compute_ecological(data, names, abstain=names[2]),
    "seats": lambda data, names: compute_ecological(reduce_marks(data, names), names, seats=2),
    "king": compute_king,
    "regressions": compute_regressions,
}


@cache
def compute_expected(call):
    return CALLS[call](DATA, COLUMNS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [call if call == "abstain" else pytest.param(call, marks=pytest.mark.slow) for call in CALLS],
)
@given(names=st.lists(NAMES, min_size=7, max_size=7, unique=True))
@example(names=["dem2020", "rep2020", "absent_2", "dem", "absent", "z", "n"])
@example(names=["Other candidates", "rest", "v", "zz", "aa", "z", "n"])
def test_renaming_changes_no_number(call, names):
    expected = compute_expected(call)
    try:
        actual = CALLS[call](DATA[COLUMNS].set_axis(names, axis=1), names)
    except sm_ei.DataError:
        assert set(names) & {"rest", "Intercept"} or any("%" in n or "pct" in n for n in names)
        return
    for actual_table, expected_table in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_table, expected_table, rtol=1e-7)


def test_pooled_outcome_is_never_a_first_choice():
    results = sm_ei.ei("t + u + v ~ a + b", DATA, "n", pooled="t").fit(1, rng=0)
    assert list(results.top_choices()) == ["u", "v"]
    assert results.polarization("a", "b").loc["t", "first_choice_a"] == 0
    with pytest.raises(sm_ei.DataError, match="'w'"):
        sm_ei.ei("t + u + v ~ a + b", DATA, "n", pooled=["w"])
