"""The bounds, Goodman's regression and homogeneous units."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import optimize

import sm_ei
from tests.notices import expect_warning


def test_bounds_match_table_4_of_imai_and_king(overseas):
    formula = "gore + bush + other ~ invalid"
    by_county = sm_ei.bounds(formula, overseas, total="ballots", counts=True, by_unit=True)
    state = sm_ei.bounds(formula, overseas, total="ballots", counts=True)
    printed = {"Escambia": [0, 47, 48, 102], "Santa Rosa": [0, 16, 37, 55], "Baker": [0, 0, 1, 1]}
    for county, limits in printed.items():
        assert (
            by_county.loc[county].loc["invalid"].loc[["gore", "bush"]].to_numpy().ravel().tolist()
            == limits
        )
    (gore_min, gore_max), (bush_min, bush_max) = (
        state.loc["invalid"].loc[["gore", "bush"]].to_numpy()
    )
    assert (gore_min, gore_max, bush_min, bush_max) == (5, 527, 128, 668)
    assert (537 - bush_max + gore_min, 537 - bush_min + gore_max) == (-126, 936)


@pytest.mark.slow
@given(
    arrays.arrays(
        int, st.tuples(st.integers(2, 4), st.integers(2, 4)), elements=st.integers(1, 500)
    )
)
def test_bounds_match_linear_program(table):
    rows, columns = table.shape
    data = {f"g{r}": [size] for r, size in enumerate(table.sum(axis=1))}
    data |= {f"o{c}": [size] for c, size in enumerate(table.sum(axis=0))}
    formula = " + ".join(list(data)[rows:]) + " ~ " + " + ".join(list(data)[:rows])
    actual = sm_ei.bounds(
        formula, pd.DataFrame(data), total=table.sum(), counts=True, measure="counts"
    )
    margins = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    for sign, name in ((1, "bound_lower"), (-1, "bound_upper")):
        solution = optimize.linprog(
            sign * np.eye(table.size)[1], A_eq=margins, b_eq=margins @ table.ravel()
        )
        assert actual[name].iloc[1] == pytest.approx(sign * solution.fun)


@pytest.mark.slow
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
def test_goodman_matches_statsmodels_wls(weighted, cov_type):
    data = sm_ei.simulate_2x2(80, rng=0).data
    line = smf.wls("t ~ x", data, weights=data["n"] if weighted else 1.0).fit(cov_type=cov_type)
    expected = line.get_prediction(pd.DataFrame({"x": [1.0, 0.0]})).summary_frame().iloc[:, :4]
    table = sm_ei.goodman("t ~ x", data, "n", weighted=weighted, cov_type=cov_type)
    np.testing.assert_allclose(table.xs("t", level="outcome").iloc[:, :4], expected)


def test_homogeneous_units_pool_people():
    data = pd.DataFrame(
        {"n": [100, 300, 200, 500], "x": [0.9, 0.95, 0.5, 0.3], "t": [0.8, 0.6, 0.5, 0.2]}
    )
    with expect_warning("no_homogeneous_units") as notices:
        table = sm_ei.homogeneous_units("t ~ x", data, "n")
    assert notices[0].fields == {"group": "rest", "threshold": 0.9}
    assert table.loc[("x", "t"), ["estimate", "std_err"]].tolist() == pytest.approx([0.65, 0.075])
    assert table.loc["rest", "estimate"].isna().all()


def simulate_electorate(seed, units=80):
    """Return two groups' turnout and choice, with rates that vary at random between units."""
    rng = np.random.default_rng(seed)
    n = rng.integers(500, 1500, units)
    a = np.rint(n * rng.beta(0.6, 0.6, units)).astype(int)
    by_group = [
        rng.multinomial(size, rng.dirichlet(60 * np.array(rates), units))
        for size, rates in ((a, [0.32, 0.08, 0.6]), (n - a, [0.18, 0.42, 0.4]))
    ]
    dem, rep, _ = sum(by_group).T
    return pd.DataFrame({"n": n, "a": a, "dem": dem, "rep": rep})


@pytest.mark.slow
def test_goodman_among_voters_is_double_regression():
    data = simulate_electorate(0)
    shares = data.div(data["n"], axis=0)
    votes, turnout = (
        smf.ols(f"{left} ~ a", shares).fit().params.sum() for left in ("dem", "I(dem + rep)")
    )
    options = {"among": "voters", "abstain": "rest", "cov_type": "HC1"}
    tables = [
        sm_ei.goodman("dem + rep ~ a", simulate_electorate(k), "n", **options) for k in range(150)
    ]
    assert list(tables[0].loc["a"].index) == ["dem", "rep"]
    assert tables[0].loc[("a", "dem"), "estimate"] == pytest.approx(votes / turnout)
    rows = pd.DataFrame([table.loc["a", "dem"] for table in tables])
    assert rows["std_err"].mean() == pytest.approx(rows["estimate"].std(), rel=0.2)
    assert rows.eval("ci_lower < 0.8 < ci_upper").mean() == pytest.approx(0.95, abs=0.05)


def test_goodman_is_nan_for_negative_turnout():
    x = np.linspace(0, 0.4, 9)
    data = pd.DataFrame({"x": x, "dem": 0.3 - 0.6 * x, "rep": 0.3 - 0.5 * x})
    with expect_warning("undefined_rates") as notices:
        table = sm_ei.goodman("dem + rep ~ x", data, 1000, among=["dem", "rep"])["estimate"]
    assert notices[0].fields == {"group": "x"}
    assert table["x"].isna().all() and table["rest"].tolist() == pytest.approx([0.5, 0.5])


def test_homogeneous_units_among_voters_pool_voters():
    data = simulate_electorate(0)
    table = sm_ei.homogeneous_units("dem + rep ~ a", data, "n", among="voters", abstain="rest")
    homogeneous = data[data["a"] >= 0.9 * data["n"]]
    voters = homogeneous["dem"] + homogeneous["rep"]
    ratio = homogeneous["dem"].sum() / voters.sum()
    error = (homogeneous["dem"] - ratio * voters).std() / np.sqrt(len(homogeneous)) / voters.mean()
    assert table.loc[("a", "dem"), ["estimate", "std_err"]].tolist() == pytest.approx(
        [ratio, error]
    )


@pytest.mark.parametrize("method", [sm_ei.goodman, sm_ei.homogeneous_units])
@pytest.mark.parametrize("counts", [False, True])
def test_among_matches_fit(method, counts):
    problem, options = (
        ("dem + rep ~ a", simulate_electorate(0), "n"),
        {"among": "voters", "counts": counts},
    )
    table = method(*problem, abstain="rest", **options)
    fitted = sm_ei.ei(*problem, abstain="rest").fit(draws=0).estimates(**options)
    pd.testing.assert_frame_equal(table.filter(like="bound"), fitted.filter(like="bound"))
    if counts:
        all_outcomes = method(*problem, counts=True)
        pd.testing.assert_frame_equal(table, all_outcomes.drop("rest", level="outcome"))
    with pytest.raises(sm_ei.DataError, match="abstain="):
        method(*problem, **options)
