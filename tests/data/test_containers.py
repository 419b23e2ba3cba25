"""A table gives the same numbers in any container, and real tables are accepted."""

import gzip
import json

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from tests.cases import ENTRY_POINTS, MODELS, make_clean_table
from tests.notices import expect_error

TABLE = make_clean_table().reset_index(drop=True)
FRAMES = {
    "pandas": lambda data: data,
    "nullable": lambda data: data.convert_dtypes(),
    "Arrow dtypes": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "polars": polars.from_pandas,
    "pyarrow": lambda data: pyarrow.Table.from_pandas(data, preserve_index=False),
    "dict": lambda data: data.to_dict("list"),
}
VECTORS = [
    list,
    np.array,
    pd.Series,
    pd.Index,
    pd.array,
    lambda values: pd.Series(values, dtype=object),
    polars.Series,
    pyarrow.array,
    lambda values: pyarrow.chunked_array([values]),
]


@pytest.mark.slow
@given(
    st.sampled_from(sorted(ENTRY_POINTS)),
    st.sampled_from(sorted(FRAMES)),
    st.lists(
        st.sampled_from(["int16", "uint32", "int64", "float32", "float64"]), min_size=5, max_size=5
    ),
    st.integers(0, 10**6),
)
def test_reader_ignores_container_order_and_dtype(name, frame, dtypes, seed):
    rng, case = np.random.default_rng(seed), ENTRY_POINTS[name]
    clean = make_clean_table(int(rng.integers(30, 80)), seed)
    data = clean.astype(dict(zip("nabtu", dtypes, strict=True))).sample(frac=1, random_state=seed)
    data = FRAMES[frame](data[rng.permutation(data.columns)])
    actual, expected = (case.numbers(case.build(variant)) for variant in (data, clean))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def fit():
    return sm_ei.ei("t ~ a", TABLE, "n").fit(100, 0)


@pytest.mark.slow
@pytest.mark.parametrize("vector", VECTORS)
def test_selection_accepts_any_vector_as_grouping_or_mask(fit, vector):
    districts, mask = (TABLE.index % 3 + 1).tolist(), (TABLE["z"] > 0).tolist()
    table = fit.estimates(units=vector(districts))
    for district in (1, 2, 3):
        expected = fit.estimates(units=np.equal(districts, district))
        pd.testing.assert_frame_equal(table.loc[district], expected)
    expected = sm_ei.bounds("t ~ a", TABLE[mask], "n")
    actual = sm_ei.bounds("t ~ a", TABLE, "n", subset=vector(mask))
    np.testing.assert_allclose(actual, expected)
    np.testing.assert_allclose(fit.estimates(units=vector(mask))[expected.columns], expected)


@pytest.mark.parametrize("vector", VECTORS)
def test_selection_rejects_ambiguous_vectors(fit, vector):
    with expect_error("fractional_labels"):
        fit.estimates(units=vector([1.0, 0.5, 0.0] * 20))
    with pytest.raises(sm_ei.DataError) as caught:
        fit.estimates(units=vector([1, 1, 2, 3]))
    assert caught.value.code in ("ambiguous_selection", "length_mismatch", "unmatched_labels")
    with pytest.raises(sm_ei.DataError, match=r"astype\(bool\)"):
        sm_ei.bounds("t ~ a", TABLE, "n", subset=vector([0, 1] * 30))


@pytest.mark.parametrize("frame", ["polars", "pyarrow"])
def test_array_form_and_prediction_accept_other_frames(frame):
    data = FRAMES[frame](TABLE)
    model = sm_ei.BoxCoxScaledOLS(data["t"], data.select(["one", "z"]), data["n"])
    expected = MODELS["boxcox"].from_arrays(TABLE).fit()
    pd.testing.assert_series_equal(model.fit().params, expected.params)
    np.testing.assert_allclose(model.fit().predict(data, total="n"), expected.predict())


def test_design_keeps_level_order():
    levels = ["west", "north", "south"]
    ordered = TABLE.astype({"region": pd.CategoricalDtype(levels)})
    expected = smf.boxcox_ols("t ~ region", ordered, total="n").fit().params
    enum = polars.from_pandas(TABLE).cast({"region": polars.Enum(levels)})
    for data in (enum, FRAMES["pyarrow"](ordered)):
        actual = smf.boxcox_ols("t ~ region", data, total="n").fit().params
        pd.testing.assert_series_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("frame", ["pandas", "nullable", "polars"])
@pytest.mark.parametrize(
    "terms", ["I(~flag)", "I(flag & other)", "C(k // 2)", "I(k & 1)", "I(flag * z)", "C(t // 800)"]
)
def test_design_treats_booleans_and_integers_as_ols_does(terms, frame):
    data = TABLE.assign(flag=TABLE["z"] > 0, other=TABLE["a"] > 400, k=TABLE.index % 6)
    actual = smf.boxcox_ols(f"t ~ {terms}", FRAMES[frame](data), lmbda=1).fit()
    expected = smf.ols(f"t ~ {terms}", data).fit()
    assert list(actual.params.index) == list(expected.params.index)
    np.testing.assert_allclose(actual.predict(FRAMES[frame](data[:9])), expected.predict(data[:9]))


def test_design_avoids_integer_overflow():
    fits = [
        smf.boxcox_ols("t ~ I(income ** 5)", data, total="n").fit()
        for data in (TABLE, TABLE.astype({"income": float}))
    ]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(MODELS))
def test_fit_ignores_later_edits_to_the_table(name, tmp_path):
    case, data = MODELS[name], TABLE.astype(dict.fromkeys("nabtu", float))
    total = data["n"].to_numpy(copy=True)
    fits = [case.fit(case.build(data, total=variant)) for variant in ("n", total)]
    before = fits[0].get_prediction().summary_frame()
    data.loc[:, list("nabtuz")] *= 2
    data.index.name, total[:] = "changed", 1
    for fit in fits:
        fit.save(tmp_path / "fit.pkl")
        for variant in (fit, sm_ei.load(tmp_path / "fit.pkl")):
            pd.testing.assert_frame_equal(variant.get_prediction().summary_frame(), before)


@pytest.mark.parametrize("first", [False, True])
def test_reader_ignores_a_run_of_empty_rows(first):
    parts = [TABLE, 0 * TABLE[["n", "a", "t"]][:4].rename(lambda name: f"empty {name}")]
    padded = pd.concat(parts[::-1] if first else parts)
    pd.testing.assert_frame_equal(
        *(sm_ei.bounds("t ~ a", variant, "n") for variant in (padded, TABLE))
    )


@pytest.mark.slow
@given(st.integers(2, 3000), st.integers(0, 2), st.sampled_from([1, 5, 100]), st.integers(0, 999))
def test_double_counting_checks_accept_chance_matches(largest, order, rounding, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, largest + 1, int(rng.choice([20, 300, 3000])))
    x = rng.binomial(n, rng.beta(0.3, 0.6, len(n)))
    data = rounding * pd.DataFrame(
        {"n": n, "x": x, "t": rng.binomial(x, 0.9) + rng.binomial(n - x, 0.2)}
    )
    data = data.sort_values(["n", "x"][:order]) if order else data
    table = sm_ei.bounds("t ~ x", data, "n", counts=True, measure="counts")
    assert table["bound_upper"].iloc[0] == data[["x", "t"]].min(axis=1).sum()


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["after", "before", "end", "shuffled"])
@pytest.mark.parametrize("has_grand_total", [False, True])
@pytest.mark.parametrize("shares", [False, True])
def test_totals_check_finds_real_county_subtotals(
    external_data_directory, placement, has_grand_total, shares
):
    data = pd.read_csv(external_data_directory / "working" / "florida_2018_precincts.csv")
    sums = data.groupby("county", as_index=False).sum().assign(precinct="")
    data = pd.concat([sums, data] if placement == "before" else [data, sums])
    if placement in ("after", "before"):
        data = data.sort_values("county", kind="stable")
    grand_totals = [sums.sum(numeric_only=True).to_frame().T] if has_grand_total else []
    data = pd.concat([data, *grand_totals], ignore_index=True)
    if shares:
        data[["dem_sen", "dem_gov"]] = (
            data[["dem_sen", "dem_gov"]].div(data["n_sen"], axis=0).round(3)
        )
    with expect_error("totals_row"):
        sm_ei.bounds(
            "dem_sen ~ dem_gov",
            data.sample(frac=1, random_state=0) if placement == "shuffled" else data,
            "n_sen",
        )


def test_totals_check_accepts_dropped_or_selected_subtotals(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "us_counties.csv").dropna()
    sums = data.groupby("state", as_index=False)[["trump16", "romney12", "n16"]].sum()
    both = pd.concat([data, sums.assign(name="Total")]).sort_values("state", kind="stable")
    assert smf.boxcox_ols("trump16 ~ rural", both, total="n16", missing="drop").nobs == len(data)
    states = smf.boxcox_ols("trump16 ~ romney12", both, total="n16", subset=both["name"] == "Total")
    assert states.nobs == len(sums)


def test_measure_asks_about_real_integer_percentages(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "south_carolina.csv", low_memory=False)
    data = data[["D_smith", "black", "total_vap"]].assign(
        p=data.eval("100 * hisp / total_vap").round()
    )
    for function, formula in (
        (sm_ei.bounds, "D_smith ~ black + p"),
        (smf.overdispersed_binomial, "p ~ 1"),
    ):
        with pytest.raises(sm_ei.DataError, match=r"counts.*percent.*measure="):
            function(formula, data, total="total_vap")


@pytest.mark.slow
def test_reader_accepts_every_real_problem(external_data_directory):
    is_complete = []
    for name in ("r_by_c", "more"):
        with gzip.open(external_data_directory / "truth" / f"{name}.jsonl.gz") as file:
            for problem in map(json.loads, file):
                groups = np.array(problem["groups"])
                model = sm_ei.EcologicalInferenceContextual(
                    problem["outcomes"], groups, groups.sum(axis=1)
                )
                is_complete.append(model.nobs == len(groups))
    assert len(is_complete) > 250 and all(is_complete)


def test_regions_accepts_one_column_frame_but_not_multiindex():
    data = make_clean_table()
    model = sm_ei.ei("t + u ~ a + b", data, total="n", regions=data[["region"]][::-1])
    assert model.problem.regions.tolist() == data["region"].tolist()
    levels = pd.MultiIndex.from_frame(data[["region", "one"]])
    with expect_error("multi_level_values"):
        sm_ei.ei("t + u ~ a + b", data, total="n", regions=levels)
