"""Impossible cells, against linear programs and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize

import sm_ei

DIAGONAL = [("g1", "o1"), ("g2", "o2"), ("g3", "o3")]
SIMULATION = sm_ei.simulate_rxc(60, [[0, 0.7, 0.3], [0.6, 0, 0.4], [0.2, 0.8, 0]], rng=0)


def simulate_table(n_groups, n_outcomes, size, seed, units=20):
    """Return the margins of tables with random impossible cells, and those cells."""
    rng = np.random.default_rng(seed)
    possible = rng.random((n_groups, n_outcomes)) > 0.35
    possible[range(n_groups), rng.integers(n_outcomes, size=n_groups)] = True
    possible[rng.integers(n_groups, size=n_outcomes), range(n_outcomes)] = True
    probabilities = rng.gamma(0.5, size=(units, n_groups, n_outcomes)) * possible
    probabilities /= probabilities.sum(axis=(1, 2), keepdims=True)
    cells = rng.multinomial(size, probabilities.reshape(units, -1)).reshape(probabilities.shape)
    cells[0] = size * possible
    sides = {"g": cells.sum(axis=2), "o": cells.sum(axis=1)}
    data = pd.DataFrame(
        {f"{k}{j}": column for k, side in sides.items() for j, column in enumerate(side.T)}
    )
    formula = " ~ ".join(" + ".join(data.filter(like=k)) for k in "og")
    zeros = [(f"g{r}", f"o{c}") for r, c in np.argwhere(~possible)]
    options = {"total": cells.sum(axis=(1, 2)), "zeros": zeros, "measure": "counts"}
    return formula, data, options, sides["g"], sides["o"], possible


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(2, 4), st.integers(2, 4), st.integers(0, 999))
def test_bounds_match_linear_program(n_groups, n_outcomes, seed):
    formula, data, options, groups, outcomes, possible = simulate_table(
        n_groups, n_outcomes, 50, seed, 3
    )
    actual = sm_ei.bounds(formula, data, counts=True, by_unit=True, **options).to_numpy()
    sums = np.vstack(
        [np.kron(np.eye(n_groups), np.ones(n_outcomes)), np.tile(np.eye(n_outcomes), n_groups)]
    )
    limits = [(0, None if is_possible else 0) for is_possible in possible.ravel()]
    expected = [
        sign * optimize.linprog(sign * cell, A_eq=sums, b_eq=margins, bounds=limits).fun
        for margins in np.hstack([groups, outcomes])[1:]
        for cell in np.eye(possible.size)
        for sign in (1, -1)
    ]
    np.testing.assert_allclose(actual[possible.size :].ravel(), expected, atol=1e-6)


@given(st.integers(2, 5), st.integers(2, 5), st.sampled_from([4, 60, 10**5]), st.integers(0, 999))
@pytest.mark.slow
def test_draws_have_zeros_and_meet_margins(n_groups, n_outcomes, size, seed):
    formula, data, options, groups, outcomes, possible = simulate_table(
        n_groups, n_outcomes, size, seed
    )
    abstain = [None, "o0"][seed % 2]
    model = sm_ei.ei(formula, data, model="contextual", abstain=abstain, **options)
    for fit in (model.fit(1, seed), model.fit(0)):
        tables = fit.posterior.sums(pd.Series(range(20))).counts
        assert fit.converged and tables.min() >= 0 and not tables[:, ~possible].any()
        assert np.abs(tables.sum(axis=2) - groups[..., None]).max() < 1e-7 * size
        assert np.abs(tables.sum(axis=1) - outcomes[..., None]).max() < 1e-7 * size


@pytest.mark.slow
def test_zeros_reduce_error_of_other_cells():
    unrestricted, restricted = (
        sm_ei.ei(SIMULATION.formula, SIMULATION.data, "n", kind="vote", zeros=zeros).fit(rng=0)
        for zeros in (None, DIAGONAL)
    )
    errors = [
        (fit.estimates()["estimate"] - SIMULATION.truth).abs().mean()
        for fit in (unrestricted, restricted)
    ]
    assert errors[1] < min(0.5 * errors[0], 0.02)
    assert not restricted.estimates().loc[DIAGONAL].to_numpy().any()
    assert (
        not restricted.sensitivity(shares=[0, 1.25])
        .xs("g1", level=1)
        .xs("o1", level=1)
        .to_numpy()
        .any()
    )
    assert "g1 and o1; g2 and o2" in " ".join(str(restricted.summary()).split())
    homogeneous = pd.DataFrame({"g1": [100], "g2": [0], "g3": [0], "n": [100]})
    assert restricted.predict(homogeneous)["o1"].item() == approx(0, abs=1e-12)
    among = restricted.estimates(among=["o1", "o2"])
    assert among.loc[("g1", "o2"), ["estimate", "bound_lower"]].tolist() == [1, 1]


def test_one_zero_determines_2x2_table():
    data = pd.DataFrame({"n": 200, "x": np.arange(20, 180, 8)}).eval("t = x - x // 3")
    fit = sm_ei.ei("t ~ x", data, "n", zeros=[("rest", "t")], measure="counts").fit(rng=0)
    row = fit.estimates().loc[("x", "t")].drop("std_err")
    assert row.to_numpy() == approx(data["t"].sum() / data["x"].sum())


def test_infeasible_margins_are_rejected_or_dropped():
    data = SIMULATION.data.rename(index="p{}".format)
    data.loc["p7", ["o1", "o2", "o3"]] = [data.loc["p7", "n"], 0, 0]
    with pytest.raises(sm_ei.DataError, match=r"'p7'.*zeros=.*g1.*o2 \+ o3"):
        sm_ei.ei(SIMULATION.formula, data, "n", zeros=DIAGONAL)
    model = sm_ei.ei(SIMULATION.formula, data, "n", zeros=DIAGONAL, mismatch="drop")
    assert model.nobs == 59 and model.audit.index.tolist() == ["p7"]


@pytest.mark.parametrize(
    ("zeros", "pattern"),
    [
        ([("o1", "g1")], r"zeros=.*\('o1', 'g1'\)"),
        (("g1", "o1"), "zeros=.*pairs"),
        ("g1", "zeros=.*pairs"),
        ([("g1", "o1"), ("g1", "o2"), ("g1", "o3")], "zeros=.*group 'g1'"),
    ],
)
def test_invalid_zeros_are_rejected(zeros, pattern):
    with pytest.raises(sm_ei.DataError, match=pattern):
        sm_ei.ei(SIMULATION.formula, SIMULATION.data, "n", zeros=zeros)


def test_zeros_are_rejected_by_other_methods():
    arguments = SIMULATION.formula, SIMULATION.data, "n"
    with pytest.raises(ValueError, match="zeros="):
        sm_ei.ei(*arguments, zeros=DIAGONAL, model="rosen")
    with pytest.raises(TypeError, match="zeros="):
        sm_ei.goodman(*arguments, zeros=DIAGONAL)
    with pytest.raises(sm_ei.DataError, match=r"zeros=|impossible cells"):
        sm_ei.bma([sm_ei.ei(*arguments, zeros=zeros).fit(1, 0) for zeros in (None, DIAGONAL)])
