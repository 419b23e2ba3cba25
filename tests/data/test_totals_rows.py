"""A row is rejected as a total only if its numbers sum other rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from tests.cases import ENTRY_POINTS, Case, make_clean_table
from tests.notices import expect_error

TABLE = make_clean_table()
CASES = ENTRY_POINTS | {"screen": Case(sm_ei.Screen, "t + u ~ {}")}
WITH_TOTAL = pd.concat([TABLE, TABLE.sum(numeric_only=True).to_frame("state").T])


def simulate_units(seed, max_size):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, max_size, 20)
    return pd.DataFrame({"n": sizes, "a": rng.binomial(sizes, 0.4), "t": rng.binomial(sizes, 0.5)})


@pytest.mark.slow
@given(st.integers(0, 999), st.sampled_from([5, 60, 10**5]))
def test_totals_check_accepts_a_unit_with_exactly_half_the_people(seed, max_size):
    data = simulate_units(seed, max_size)
    size = data["n"].sum()
    data.loc[20] = [size, size * 4 // 5, size // 5]
    assert sm_ei.ei("t ~ a", data, "n", measure="counts").nobs == 21


@pytest.mark.slow
@given(st.integers(0, 999), st.sampled_from([5, 60, 10**5]))
def test_totals_check_rejects_a_sum_at_any_position(seed, max_size):
    data = simulate_units(seed, max_size)
    data.loc[20] = data.sum()
    with pytest.raises(sm_ei.DataError, match=r"row 20 .*check_totals=False"):
        sm_ei.ei("t ~ a", data.sample(frac=1, random_state=seed), "n", measure="counts")


@pytest.mark.parametrize(
    "form", ["postal votes", "missing values", "whole percentages", "unweighted mean"]
)
def test_totals_check_rejects_a_total_with_inexact_columns(form):
    data = WITH_TOTAL[["n", "a", "t"]].astype(float)
    shares = data[["a", "t"]].div(data["n"], axis=0)
    match form:
        case "postal votes":
            data.loc["state", ["a", "t"]] *= 1.2
        case "missing values":
            data.loc[["p1", "p2", "p3"], ["a", "t"]] = np.nan
        case "whole percentages":
            data[["a", "t"]] = (100 * shares).round()
        case "unweighted mean":
            data[["a", "t"]] = shares
            data.loc["state", ["a", "t"]] = shares[:-1].mean()
    with pytest.raises(sm_ei.DataError, match=r"row 'state'.*check_totals="):
        sm_ei.ei("t ~ a", data, "n", missing="drop")


@pytest.mark.parametrize("label", ["Total votes", "TOTAL (incl. absentee)", "County Total:"])
def test_totals_check_rejects_labelled_subtotals_that_add_absentees(label):
    units = TABLE[["n", "a", "t"]].rename_axis("name").reset_index()
    sums = (1.2 * units.groupby(units.index % 5)[["n", "a", "t"]].sum()).round()
    with expect_error("totals_row"):
        sm_ei.ei("t ~ a", pd.concat([units, sums.assign(name=label)], ignore_index=True), "n")


def test_totals_check_tests_a_single_labelled_row_by_its_numbers():
    data = TABLE[["n", "a", "t"]].copy()
    data.loc["Vote Center Total"] = [20_000, 15_000, 4000]
    assert sm_ei.ei("t ~ a", data, "n").nobs == 61
    data.loc["Vote Center Total"] = data[50:60].sum() + 20
    with pytest.raises(sm_ei.DataError, match=r"row 'Vote Center Total'.*check_totals="):
        sm_ei.ei("t ~ a", data, "n")


@pytest.mark.parametrize("name", CASES)
def test_check_totals_false_keeps_the_row(name):
    with pytest.raises(sm_ei.DataError, match="check_totals=False"):
        CASES[name].build(WITH_TOTAL)
    built = CASES[name].build(WITH_TOTAL, check_totals=False)
    notes = built.attrs["audit"] if isinstance(built, pd.DataFrame) else built.problem.rows.notes()
    assert "'state'" in notes[0]
    if not isinstance(built, pd.DataFrame):
        assert built.problem.rows.list_notices()[0].code == "dominant_unit"
    with pytest.raises(ValueError, match="check_totals"):
        CASES[name].build(WITH_TOTAL, check_totals="no")


@pytest.mark.slow
def test_check_totals_false_keeps_the_row_in_contests():
    units = WITH_TOTAL.rename_axis("precinct").reset_index()
    returns = units.melt("precinct", ["t", "u"], "candidate", "votes").assign(office="Mayor")
    with pytest.raises(sm_ei.DataError, match="check_totals=False"):
        sm_ei.contests(returns, units, ["a", "b"], "n")
    assert sm_ei.contests(returns, units, ["a", "b"], "n", check_totals=False)["Mayor"].nobs == 61


@pytest.mark.parametrize("unit_count", [60, 25_000])
def test_subtotal_is_found_beside_unhashable_column(unit_count):
    data = sm_ei.simulate_rxc(unit_count, rng=0).data.drop(columns="z")
    data.loc[20] = data[:20].sum()
    data.insert(0, "neighbours", [[index, index + 1] for index in range(unit_count)])
    with expect_error("totals_row"):
        sm_ei.bounds("o1 + o2 ~ g1 + g2", data, "n")
    data.loc[20, "n"] += 5000
    assert len(sm_ei.bounds("o1 + o2 ~ g1 + g2", data, "n")) == 9
