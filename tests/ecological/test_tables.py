"""``estimates``, ``draws`` and ``unit_estimates``, over all units and over subsets."""

import numpy as np
import pandas as pd
import pytest

import sm_ei


def test_draws_give_the_florida_margin(overseas_fit):
    votes = overseas_fit.draws(counts=True)
    margin = 537 - votes["invalid", "rest"] + votes["invalid", "gore"]
    # Between seeds the mean has a standard deviation of 2.9 votes.
    assert margin.mean() == pytest.approx(264, abs=12) and (margin < 0).mean() < 0.005


def test_estimates_summarise_the_draws(overseas_fit):
    table, draws = overseas_fit.estimates(alpha=0.1), overseas_fit.draws()
    expected = [draws.mean(), draws.std(), draws.quantile(0.05), draws.quantile(0.95)]
    np.testing.assert_allclose(table[["estimate", "std_err", "ci_lower", "ci_upper"]].T, expected)


def test_draws_of_disjoint_units_add_up(overseas, overseas_fit):
    large = overseas["ballots"] > 50
    parts = [
        overseas_fit.draws(counts=True, units=units)
        for units in (large[::-1], overseas.index[~large])
    ]
    pd.testing.assert_frame_equal(parts[0] + parts[1], overseas_fit.draws(counts=True))
    grouped = overseas_fit.draws(
        counts=True, units=large.map({True: "large", False: None}).rename("size")
    )
    assert grouped.columns.names == ["size", "group", "outcome"]
    np.testing.assert_allclose(grouped, np.hstack(parts))


def test_units_array_with_repeated_values_is_a_grouping(overseas, overseas_fit):
    odd = np.arange(len(overseas)) % 2
    pd.testing.assert_frame_equal(
        overseas_fit.estimates(units=odd).loc[1], overseas_fit.estimates(units=odd == 1)
    )
    with pytest.raises(sm_ei.DataError, match="units="):
        overseas_fit.unit_estimates(units=pd.Series(odd, overseas.index))


def test_predict_rejects_rows_in_another_measure(overseas_fit):
    with pytest.raises(sm_ei.DataError, match=r"'invalid'.*shares"):
        overseas_fit.predict(pd.DataFrame({"invalid": [0.1, 0.5]}), total=1000)


def test_unit_estimates_match_estimates_of_one_unit(overseas_fit):
    single_unit = overseas_fit.estimates(units="Duval")
    pd.testing.assert_frame_equal(overseas_fit.unit_estimates().loc["Duval"], single_unit)
    assert overseas_fit.unit_estimates(units=["Duval"]).index.names == ["unit", "group", "outcome"]


@pytest.mark.parametrize(
    ("units", "identifier"),
    [
        (["Duval", "Dade"], r"\['Dade'\]"),
        (["Glades"], "units="),
        ([True, False], "67"),
        (pd.Series(["a"], ["Duval"]), "'Alachua'"),
        ("region", r"data\['region'\]"),
    ],
)
def test_estimates_reject_unknown_units(overseas_fit, units, identifier):
    with pytest.raises(sm_ei.DataError, match=identifier):
        overseas_fit.estimates(units=units)


def test_draws_return_a_copy(overseas_fit):
    before = overseas_fit.estimates(counts=True)
    draws = overseas_fit.draws(counts=True)
    draws.iloc[:] = 0.0
    pd.testing.assert_frame_equal(overseas_fit.estimates(counts=True), before)
