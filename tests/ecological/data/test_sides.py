"""Counts, shares and percentages; the rest; rounding."""

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.cases import make_clean_table
from tests.notices import expect_error

TABLE = make_clean_table().assign(c=lambda d: d["n"] - d["a"] - d["b"])
SHARES = TABLE.assign(**{name: TABLE[name] / TABLE["n"] for name in "abctu"})


def list_groups(table):
    return list(table.index.unique("group"))


@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_side_has_no_rest_for_rounding_error(factor):
    data = SHARES.assign(**{name: SHARES[name] * factor for name in "abc"})
    table = sm_ei.bounds("t ~ a + b + c", data, "n")
    pd.testing.assert_frame_equal(table, sm_ei.bounds("t ~ a + b + c", TABLE, "n"))
    assert list_groups(table) == ["a", "b", "c"] and "Rescaled 60" in table.attrs["audit"][0]


@pytest.mark.parametrize(("unit_sum", "digits"), [(1, 2), (1, 3), (100, 0), (100, 1)])
def test_side_accepts_rounded_exhaustive_shares(unit_sum, digits):
    data = TABLE.assign(**{name: (SHARES[name] * unit_sum).round(digits) for name in "abc"})
    table = sm_ei.bounds("t ~ a + b + c", data, "n")
    np.testing.assert_allclose(table, sm_ei.bounds("t ~ a + b + c", TABLE, "n"), atol=0.01)


@pytest.mark.parametrize("measure", ["counts", "shares"])
def test_side_has_no_rest_for_negligible_shortfall(measure):
    data = TABLE.assign(c=TABLE["c"] - TABLE.index.isin(["p0", "p5"]) * 3)
    if measure == "shares":
        data[["a", "b", "c"]] = data[["a", "b", "c"]].div(data["n"], axis=0)
    table = sm_ei.bounds("t ~ a + b + c", data, "n")
    pd.testing.assert_frame_equal(table, sm_ei.bounds("t ~ a + b + c", TABLE, "n"), atol=1e-4)
    assert all(label in " ".join(table.attrs["audit"]) for label in ("'p0'", "'p5'"))


def test_side_has_rest_for_larger_shortfall():
    data = TABLE.assign(c=TABLE["c"] - 20 * (TABLE.index == "p0"))
    table = sm_ei.bounds("t ~ a + b + c", data, "n", counts=True)
    assert table.loc[("rest", "t"), "bound_upper"] == 20


@pytest.mark.parametrize("digits", [0, 1])
@pytest.mark.parametrize("name", ["share", "black_pct"])
def test_side_rejects_percentage_beside_count_with_conversion(name, digits):
    data = TABLE.assign(**{name: (100 * SHARES["b"]).round(digits)})
    with pytest.raises(sm_ei.DataError, match=rf"I\({name} \* n / 100\)"):
        sm_ei.bounds(f"t ~ a + {name}", data, "n")
    with expect_error("ambiguous_measure"):
        sm_ei.bounds(f"t ~ a + {name}", data, "n", measure={name: "percent"}, mismatch="rescale")
    converted = sm_ei.bounds(f"t ~ a + I({name} * n / 100)", data, "n", mismatch="rescale")
    np.testing.assert_allclose(converted, sm_ei.bounds("t ~ a + b", TABLE, "n"), atol=0.005)


def test_measure_asks_about_percentage_that_grows_with_size():
    total = np.geomspace(2000, 300_000, 60).round()
    data = pd.DataFrame({"n": total, "x": (total / 10_000).round(), "t": total // 2})
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        sm_ei.bounds("t ~ x", data, "n")


def test_side_accepts_fractional_counts():
    data = TABLE.assign(**{name: TABLE[name] * 0.37 for name in "nabct"})
    pd.testing.assert_frame_equal(
        sm_ei.bounds("t ~ a + b + c", data, "n"), sm_ei.bounds("t ~ a + b + c", TABLE, "n")
    )


def test_rescale_changes_only_excess_rows():
    data = TABLE.astype({"a": float, "b": float})
    data.loc["p2", ["a", "b"]] = data.loc["p2", "n"] * np.array([0.9, 0.6])
    prescaled = data.copy()
    prescaled.loc["p2", ["a", "b"]] /= 1.5
    table = sm_ei.bounds("t ~ a + b", data, "n", mismatch="rescale")
    pd.testing.assert_frame_equal(table, sm_ei.bounds("t ~ a + b", prescaled, "n"))
    assert table.attrs["audit"] == [
        "Rescaled 1 (row 'p2'): a + b exceeded the total, by up to 50.0%."
    ]


def test_rescale_adds_no_rest_for_two_sided_errors():
    noise = np.random.default_rng(0).normal(1, 0.03, len(TABLE))
    table = sm_ei.bounds(
        "t ~ a + b + c",
        TABLE.assign(**{name: TABLE[name] * noise for name in "abc"}),
        "n",
        mismatch="rescale",
    )
    pd.testing.assert_frame_equal(table, sm_ei.bounds("t ~ a + b + c", TABLE, "n"))
    assert "fell short of the total" in " ".join(table.attrs["audit"])


def test_measure_asks_about_small_counts_that_grow_with_size():
    data = TABLE.assign(t=np.random.default_rng(0).binomial(TABLE["n"], 0.01))
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        sm_ei.bounds("t ~ a", data, "n")
    table = sm_ei.bounds("t ~ a", data, "n", counts=True, measure="counts")
    upper = table.loc[("a", "t"), "bound_upper"]
    assert upper == np.minimum(data["t"], data["a"]).sum()


def test_measure_asks_despite_one_percentage_above_100():
    data = TABLE.assign(a=(100 * SHARES["a"]).round().mask(TABLE.index == "p3", 143))
    with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
        sm_ei.bounds("t ~ a", data, "n")


def test_measure_asks_about_zeros_and_ones():
    data = TABLE.assign(t=np.arange(len(TABLE)) % 2)
    with pytest.raises(sm_ei.DataError, match=r"counts.*shares.*measure="):
        sm_ei.bounds("t ~ a", data, "n")
    assert (
        sm_ei.bounds("t ~ a", data, "n", counts=True, measure="counts").loc[
            ("a", "t"), "bound_upper"
        ]
        == 30
    )


def test_side_rejects_share_beside_count():
    with expect_error("ambiguous_measure"):
        sm_ei.bounds("t ~ a + b", TABLE.assign(b=SHARES["b"]), "n")


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("t", "invalid_formula"),
        ("n - t ~ a", "not_a_column"),
        ("t ~ a * b", "not_a_column"),
        ("t ~ a + a", "duplicate_term"),
        ("t ~ a |", "empty_covariates"),
        ("t ~ a | z | z | z", "covariate_list_count"),
        ("t ~ a | 0 + z", "no_intercept"),
        ("t ~ n", "empty_category"),
        ("t ~ my group", "invalid_syntax"),
    ],
)
def test_invalid_formula_raises(formula, code):
    with expect_error(code):
        sm_ei.ei(formula, TABLE, "n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("perturb", "is_recorded"),
    [
        (lambda x: x.round(4), True),
        (lambda x: x.astype("float32"), False),
        (lambda x: x + 5e-10, False),
        (lambda x: x - 5e-10, False),
    ],
)
def test_zeros_tolerates_rounded_shares(perturb, is_recorded):
    rng = np.random.default_rng(0)
    n = rng.integers(500, 3000, 40)
    counts = pd.DataFrame({name: rng.binomial(n, rng.uniform(0.1, 0.3, 40)) for name in "act"})
    counts["v"] = counts["c"]
    shares = counts.assign(**perturb(counts[["t", "v"]].div(n, axis=0)))
    formula, options = "t + v ~ a + c", {"total": n, "zeros": [("c", "t"), ("c", "rest")]}
    exact, actual = (sm_ei.ei(formula, data, **options) for data in (counts, shares))
    assert actual.audit["reason"].str.contains("zeros=").any() == is_recorded
    rates = [model.fit(draws=0).estimates()["estimate"] for model in (exact, actual)]
    np.testing.assert_allclose(*rates, atol=0.003)
    shares.loc[3, "v"] -= 0.01
    with pytest.raises(sm_ei.DataError, match=r"row 3 .*zeros="):
        sm_ei.ei(formula, shares, **options)
