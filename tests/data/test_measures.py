"""Whether a column is read as counts, shares or percentages, or gets a question."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from tests.cases import make_clean_table
from tests.notices import expect_error

FLORIDA = sm_ei.datasets.load_florida_2000().assign(
    n=lambda data: data.loc[:, "bush":"moorehead"].sum(axis=1)
)
ROLES = {
    "group": lambda data, name: sm_ei.bounds(f"big ~ {name}", data, "n"),
    "outcome": lambda data, name: sm_ei.bounds(f"{name} ~ big", data, "n"),
    "beside a count": lambda data, name: sm_ei.bounds(f"big + {name} ~ I(n // 2)", data, "n"),
    "response": lambda data, name: smf.overdispersed_binomial(f"{name} ~ 1", data, total="n"),
    "screen": lambda data, name: sm_ei.Screen(f"{name} ~ 1", data, "n"),
}


def build_table(total, values, name="x"):
    return pd.DataFrame({"n": total, name: values, "big": np.asarray(total) // 3})


def read_response(data, name="x", **options):
    return smf.boxcox_ols(f"{name} ~ 1", data, total="n", **options).problem.response


@pytest.mark.parametrize("name", list(FLORIDA.loc[:, "bush":"moorehead"]))
def test_measure_reads_every_florida_candidate_as_counts(name):
    np.testing.assert_array_equal(read_response(FLORIDA, name), FLORIDA[name])


@pytest.mark.parametrize("name", ["invalid", "gore", "bush", "other"])
def test_measure_reads_lone_overseas_columns_as_counts(name, overseas):
    data = overseas.query("ballots > 0").rename(columns={"ballots": "n"})[["n", name]]
    np.testing.assert_array_equal(read_response(data, name), data[name])


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("digits", [0, 1])
@pytest.mark.parametrize("column", ["black_pct", "hispanic_pct", "over65_pct", "college_pct"])
@pytest.mark.parametrize("name", ["x", "n_votes"])
def test_measure_asks_about_florida_percentages(name, column, digits, role):
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        ROLES[role](build_table(FLORIDA["n"], FLORIDA[column].round(digits), name), name)


@pytest.mark.slow
@given(
    st.integers(0, 999),
    st.sampled_from([30, 1000, 10**5]),
    st.sampled_from([0.02, 0.1, 0.5]),
    st.sampled_from([0, 1, 12]),
    st.sampled_from([0, 1]),
)
def test_measure_never_reads_percentages_as_counts(seed, size, rate, digits, growth):
    rng = np.random.default_rng(seed)
    total = np.ceil(size * rng.lognormal(0, 0.7, 40)).astype(int)
    counts = rng.binomial(total, np.minimum(rate * (total / size) ** growth, 1))
    data = build_table(total, (100 * counts / total).round(digits))
    with expect_error("ambiguous_measure"):
        read_response(data)
    declared = read_response(data, measure="percent")
    assert (np.abs(declared - counts) <= 0.00501 * total).all()


@pytest.mark.slow
@given(
    st.integers(0, 999),
    st.sampled_from([1, 0.05, 0.002]),
    st.sampled_from(["counts", "shares", "percent"]),
    st.sampled_from(["x_pct", "PercentX", "x_share", "n_votes", "under_gov", "total"]),
)
def test_measure_gives_same_numbers_or_error_after_renaming(seed, scale, measure, name):
    data = make_clean_table(30, seed)[["n", "a", "t"]]
    counts = np.ceil(data["t"] * scale)
    shares = counts / data["n"]
    data["t"] = {"counts": counts, "shares": shares.round(2), "percent": 100 * shares}[measure]
    results = []
    for column in ("t", name):
        try:
            results.append(read_response(data.rename(columns={"t": column}), column))
        except sm_ei.DataError:
            results.append(None)
    if results[1] is not None:
        np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("size", [1, 10, 20, 50])
def test_measure_tells_counts_from_percentages_in_equal_small_units(size):
    total = np.full(40, size)
    values = np.random.default_rng(0).binomial(total, np.linspace(0.05, 0.45, 40))
    np.testing.assert_array_equal(read_response(build_table(total, values)), values)
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        read_response(build_table(total, 100 * values // size))


@pytest.mark.parametrize("frame", [pd.DataFrame, polars.DataFrame, pyarrow.table])
def test_measure_reads_counts_that_other_columns_complete(frame):
    rng = np.random.default_rng(0)
    data = build_table(rng.integers(950, 1050, 12), rng.poisson(10, 12)).assign(name="a")
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        read_response(frame(data.to_dict("list")))
    complete = frame(data.eval("other = n - x - big").to_dict("list"))
    np.testing.assert_array_equal(read_response(complete), data["x"])


def test_measure_reads_counts_that_as_percentages_would_exceed_the_total():
    rng = np.random.default_rng(0)
    data = build_table(rng.integers(950, 1050, 12), rng.poisson(10, 12))
    data["voted"] = data["n"] - data["x"] - rng.poisson(8, 12)
    margins = sm_ei.ei("voted + x ~ big", data, "n").problem.margins
    np.testing.assert_array_equal(margins.outcomes[:, 1], data["x"])


@pytest.mark.parametrize(("factor", "term"), [(100, "I(x * n / 100)"), (1, "I(x * n)")])
@pytest.mark.parametrize("measure", [None, {"big": "counts"}])
def test_measure_names_the_conversion_of_a_column_beside_counts(factor, term, measure):
    share = FLORIDA["over65_pct"] / 100
    data = build_table(FLORIDA["n"], factor * share)
    with pytest.raises(sm_ei.DataError) as caught:
        sm_ei.bounds("I(n // 2) ~ big + x", data, "n", measure=measure)
    assert term in str(caught.value)
    table = sm_ei.bounds(f"I(n // 2) ~ big + {term}", data, "n", counts=True)
    assert table.loc[term, "bound_upper"].iloc[0] == pytest.approx(share @ data["n"])


def test_measure_asks_about_shares_beside_declared_percentages():
    data = FLORIDA.assign(x=FLORIDA["hispanic_pct"] / 100)
    with pytest.raises(sm_ei.DataError, match=r"'x'.*'percent'.*'shares'"):
        sm_ei.bounds("gore ~ black_pct + x", data, "n", measure={"black_pct": "percent"})


@pytest.mark.parametrize(("name", "digits"), [("other_pct", 2), ("other", 1), ("other", 15)])
@pytest.mark.parametrize("role", ["outcome", "response"])
def test_measure_asks_about_percentages_below_1(name, digits, role):
    data = build_table(FLORIDA["n"], (100 * FLORIDA["browne"] / FLORIDA["n"]).round(digits), name)
    with pytest.raises(sm_ei.DataError, match=r"percent.*shares.*measure="):
        ROLES[role](data, name)
    declared = read_response(data, name, measure="percent")
    assert declared.sum() == pytest.approx(FLORIDA["browne"].sum(), rel=0.02)


def test_measure_reads_named_shares_that_are_unrounded_or_add_up_to_1():
    data = build_table(FLORIDA["n"], FLORIDA["gore"] / FLORIDA["n"], "gore_pct")
    np.testing.assert_allclose(read_response(data, "gore_pct"), FLORIDA["gore"])
    data = data.round(2).eval("other_pct = 1 - gore_pct")
    assert sm_ei.ei("gore_pct + other_pct ~ big", data, "n").problem.outcomes.measure == "shares"


def test_measure_reads_shares_of_counts_in_hundreds():
    data = FLORIDA[["n", "gore"]].round(-2)
    shares = build_table(data["n"], data["gore"] / data["n"])
    np.testing.assert_allclose(read_response(shares), data["gore"])


def test_measure_offers_mismatch_for_exact_shares_with_one_above_1():
    shares = FLORIDA["gore"].mask(FLORIDA.index == "Union", FLORIDA["n"] + 500) / FLORIDA["n"]
    with pytest.raises(sm_ei.DataError, match=r"shares.*Union.*mismatch="):
        ROLES["outcome"](build_table(FLORIDA["n"], shares), "x")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", np.r_[np.tile([0.2, 0.5, 0.9], 22), 2.3]),
        ("x", np.r_[np.tile([80, 91, 77], 22), 250]),
        ("x", np.arange(67) % 2),
        ("x_pct", np.linspace(90, 125, 67)),
    ],
)
@pytest.mark.parametrize("role", ROLES)
def test_measure_asks_about_columns_at_the_edge_of_a_range(name, values, role):
    with pytest.raises(sm_ei.DataError, match="measure="):
        ROLES[role](build_table(FLORIDA["n"], values, name), name)


def test_contests_asks_about_a_group_that_may_be_percent():
    units = build_table(FLORIDA["n"], FLORIDA["black_pct"].round()).rename_axis("precinct")
    units = units.reset_index().eval("a = n // 4").eval("b = n // 5")
    returns = units.melt("precinct", ["a", "b"], "candidate", "votes").assign(office="Mayor")
    with pytest.raises(sm_ei.DataError, match=r"'x'.*counts.*percent"):
        sm_ei.contests(returns, units[["precinct", "n", "big", "x"]], ["big", "x"], "n")


@pytest.mark.parametrize("name", ["n", "x"])
def test_reader_rejects_points_that_group_digits(name):
    total = np.arange(611, 3000, 77)
    data = build_table(total, total // 2).assign(big=0.3 + total % 7 / 21).astype(float)
    ROLES["outcome"](data.assign(x=data["x"].mask(data.index == 3, 12.5).clip(upper=999)), "x")
    data[name] = data[name].where(data[name] < 1000, data[name] / 1000)
    with pytest.raises(sm_ei.DataError, match=f'{name!r}.*thousands="."'):
        ROLES["outcome"](data, "x")


def test_mismatch_error_names_the_worst_row():
    data = FLORIDA.assign(gore=FLORIDA["n"] * np.where(FLORIDA.index == "Union", 5, 1.1) // 1)
    with pytest.raises(sm_ei.DataError, match=r"400.0% .*Union"):
        sm_ei.ei("bush ~ gore", data, "n")


@pytest.mark.slow
@pytest.mark.parametrize("role", ["group", "response"])
def test_measure_asks_about_every_states_minority_percentages(external_data_directory, role):
    counties = pd.read_csv(external_data_directory / "working" / "us_counties.csv").dropna()
    for _, state in counties.groupby("state"):
        for name in ("black", "hisp") if len(state) >= 5 else ():
            with expect_error("ambiguous_measure"):
                ROLES[role](build_table(state["n16"], (100 * state[name]).round()), "x")


@pytest.mark.slow
def test_measure_reads_every_countys_whole_returns_as_counts(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "florida_2018_precincts.csv")
    for _, county in data.dropna().query("n_sen > 0").groupby("county"):
        formula = "rep_sen + dem_sen + under_sen ~ rep_gov"
        table = sm_ei.bounds(formula, county, "n_sen", counts=True, mismatch="drop")
        upper = table.xs("under_sen", level=1)["bound_upper"]
        assert upper.max() == pytest.approx(county["under_sen"].sum(), rel=0.05)


def test_measure_needs_growth_or_a_subtotal_beside_counts():
    rng = np.random.default_rng(0)
    total = np.rint(rng.lognormal(7, 0.8, 200))
    data = pd.DataFrame({"n": total, "x": total // 3, "major": np.rint(0.4 * total)})
    write_ins, integer_percent = rng.poisson(0.002 * total), rng.poisson(3, 200)

    def read_measure(table):
        return sm_ei.ei("major + minor ~ x", table, "n").problem.outcomes.measure

    assert read_measure(data.assign(minor=write_ins)) == "counts"
    with pytest.raises(sm_ei.DataError, match="measure="):
        read_measure(data.assign(minor=integer_percent))
    assert read_measure(data.assign(minor=integer_percent).eval("cast = major + minor")) == "counts"


@pytest.mark.parametrize("decimals", [2, 3, 4, 5, 12])
def test_measure_asks_about_percentages_below_1_at_any_precision(decimals):
    rng = np.random.default_rng(0)
    total = rng.integers(800, 3000, 60)
    percent = (100 * rng.poisson(0.002 * total) / total).round(decimals)
    data = pd.DataFrame({"n": total, "x": total // 3, "t": percent})
    with pytest.raises(sm_ei.DataError, match="measure="):
        sm_ei.bounds("t ~ x", data, "n")
