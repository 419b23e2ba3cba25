"""``units=`` with a districting plan, against direct weighted sums of the units' draws."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sm_ei
from tests.notices import expect_error, expect_warning

DATA = sm_ei.simulate_rxc(30, rng=0).data.set_axis(np.arange(101, 131))
UNSPLIT = pd.Series(np.arange(30) % 3 + 1, DATA.index, name="district")
SPLIT = pd.concat(
    [
        pd.DataFrame({"unit": DATA.index, "district": UNSPLIT.to_numpy(), "share": 1.0})[2:],
        pd.DataFrame(
            {"unit": [101, 101, 102, 102], "district": [1, 2, 2, 3], "share": [0.3, 0.7, 0.5, 0.5]}
        ),
    ]
)


def fit_model(data):
    return sm_ei.ei("o1 + o2 ~ g1 + g2", data, "n").fit(100, 0)


@pytest.fixture(scope="module")
def fit():
    return fit_model(DATA)


@pytest.fixture(scope="module")
def by_unit(fit):
    return np.array([fit.draws(counts=True, units=[unit]) for unit in DATA.index])


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_plan_district_is_weighted_sum_of_units(fit, by_unit, seed, count):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(count, 0.2), len(DATA))
    plan = pd.DataFrame(shares, DATA.index).rename_axis(index="unit", columns="district")
    plan = plan.stack().rename("share").reset_index().sample(frac=1, random_state=seed)
    draws = fit.draws(counts=True, units=plan)
    assert draws.columns.names == ["district", "group", "outcome"]
    for district in range(count):
        np.testing.assert_allclose(
            draws[district], np.tensordot(shares[:, district], by_unit, 1), atol=1e-7
        )


def test_plan_is_accepted_by_every_table(fit):
    table = fit.estimates(counts=True, units=SPLIT)
    summed = table.groupby(["group", "outcome"], sort=False).sum()
    columns = ["estimate", "bound_lower", "bound_upper"]
    np.testing.assert_allclose(summed[columns], fit.estimates(counts=True)[columns])
    among = fit.estimates(units=SPLIT, among=["o1", "o2"])
    assert among["estimate"].between(among["bound_lower"], among["bound_upper"]).all()
    assert list(fit.polarization("g1", "g2", units=SPLIT).index.unique("district")) == [1, 2, 3]
    parts, overall = (
        fit.sensitivity(shares=[0.5], counts=True, units=units) for units in (SPLIT, None)
    )
    summed = parts["estimate"].groupby(["group", "outcome"], sort=False).sum()
    assert len(parts) == len(table) and summed.tolist() == pytest.approx(
        overall["estimate"].tolist()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "format_label",
    [str, float, lambda unit: f"{unit:05d}", lambda unit: f" {unit} ", lambda unit: f"{unit}.0"],
)
def test_plan_labels_may_differ_in_type_or_padding(fit, format_label):
    for plan, other in (
        (SPLIT, SPLIT.assign(unit=SPLIT["unit"].map(format_label))),
        (UNSPLIT, UNSPLIT.rename(index=format_label)[::-1]),
    ):
        pd.testing.assert_frame_equal(fit.estimates(units=other), fit.estimates(units=plan))


def test_plan_forms_are_equivalent(fit):
    expected, table = fit.estimates(units=UNSPLIT), UNSPLIT.rename_axis("unit").reset_index()
    for plan in (
        table,
        table.assign(share=1).set_index("unit"),
        pl.DataFrame(table.to_dict("list")),
        UNSPLIT.to_dict(),
    ):
        np.testing.assert_array_equal(fit.estimates(units=plan), expected)


def test_plan_matches_multiindex_labels(fit):
    index = pd.MultiIndex.from_arrays([DATA.index // 10, DATA.index % 10], names=["county", "ward"])
    plan = SPLIT.assign(county=SPLIT["unit"] // 10, ward=(SPLIT["unit"] % 10).map("{:02d}".format))
    actual = fit_model(DATA.set_axis(index)).estimates(units=plan.drop(columns="unit"))
    pd.testing.assert_frame_equal(actual, fit.estimates(units=SPLIT))


def test_plan_warns_of_unmatched_units(fit):
    expected = fit.estimates(units=SPLIT)
    with expect_warning("plan_omits_units") as notices:
        partial = fit.estimates(units=SPLIT[SPLIT["district"] == 2])
    assert "101, 102, 103" in notices[0].message
    pd.testing.assert_frame_equal(partial.loc[2], expected.loc[2])
    extra = pd.concat([SPLIT, pd.DataFrame({"unit": [999], "district": 1, "share": 1.0})])
    with expect_warning("plan_has_unknown_units") as notices:
        pd.testing.assert_frame_equal(fit.estimates(units=extra), expected)
    assert "999" in notices[0].message


@pytest.mark.parametrize(
    ("plan", "code", "pattern"),
    [
        (SPLIT.assign(share=SPLIT["share"] * 100), "plan_shares_exceed_one", "100"),
        (pd.concat([SPLIT, SPLIT[:1]]), "plan_shares_exceed_one", "row 103"),
        (SPLIT.replace({"share": {0.3: -0.3}}), "plan_invalid_share", "row 101"),
        (SPLIT.replace({"share": {0.3: np.nan}}), "plan_invalid_share", "row 101"),
        (SPLIT.replace({"unit": {110: 1100}}), "plan_units_differ", "row 1100.*row 110"),
        (SPLIT.rename(columns={"share": "weight"}), "plan_columns", "'weight'"),
        (SPLIT.rename(columns={"unit": "precinct"}), "plan_columns", "'unit'.*'precinct'"),
        (SPLIT.assign(district=["1 ", *SPLIT["district"][1:]]), "label_variants", r"\[1, '1 '\]"),
        (UNSPLIT.drop(105), "unmatched_labels", "row 105"),
    ],
)
def test_invalid_plan_raises(fit, plan, code, pattern):
    with pytest.raises(sm_ei.DataError, match=pattern) as caught:
        fit.estimates(units=plan)
    assert caught.value.code == code


def test_plan_rejects_ambiguous_labels():
    fit = fit_model(DATA.set_axis(["1", "01", "1.1", *map(str, DATA.index[3:])]))
    for labels in (["1", "001", "1.1"], ["1", "01", "1.01"]):
        plan = pd.DataFrame({"unit": [*labels, *DATA.index[3:]], "district": 1})
        with expect_error("plan_units_differ"):
            fit.estimates(units=plan)
