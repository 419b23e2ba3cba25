import numpy as np
import pandas as pd
import polars as pl
import pytest

import sm_ei
from tests.notices import expect_error
from tests.screening.forensics.test_results import run_forensics
from tests.screening.simulation import simulate_returns

TABLE = simulate_returns(0, 200).rename("p{}".format)


def set_values(**values):
    data = TABLE.astype(dict.fromkeys(values, float))
    data.loc["p7", list(values)] = list(values.values())
    return data


@pytest.mark.parametrize(
    "data",
    [
        pl.from_pandas(TABLE),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
        TABLE.astype({"votes": "int16", "cast": "int16", "roll": "int16"}),
        TABLE.assign(votes=TABLE["votes"] / TABLE["cast"], cast=TABLE["cast"] / TABLE["roll"]),
        TABLE.reindex([*TABLE.index, "blank"]),
    ],
    ids=["polars", "arrow", "int16", "exact shares", "blank row"],
)
def test_input_form_gives_same_tests(data):
    expected = run_forensics(TABLE, "region").get_tests(by_region=True)
    actual = run_forensics(data, "region").get_tests(by_region=True)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float))


def test_column_names_are_not_evaluated():
    names = {"votes": "Votes (A|B)", "cast": "1 + 1", "roll": 'the "roll"'}
    results = sm_ei.run_forensics(TABLE.rename(columns=names), *names.values())
    pd.testing.assert_frame_equal(results.get_tests(), run_forensics(TABLE).get_tests())


@pytest.mark.parametrize(
    ("values", "options", "code"),
    [
        ({"roll": 0, "cast": 0, "votes": 0}, {}, "zero_total"),
        ({"roll": 0}, {}, "zero_total"),
        ({"cast": 0, "votes": 0}, {}, "zero_total"),
        ({"cast": 0}, {}, "zero_total"),
        ({"votes": np.nan}, {}, "missing_value"),
        ({"roll": np.nan}, {}, "missing_value"),
        ({"votes": 9000}, {"mismatch": "drop"}, "exceeds_total"),
        ({"cast": 9000}, {"mismatch": "drop"}, "exceeds_total"),
    ],
)
def test_unusable_row_is_dropped_and_listed(values, options, code):
    results = run_forensics(set_values(**values), "region", **options)
    assert results.model.audit["code"].to_dict() == {"p7": code}
    assert code in [notice.code for notice in results.summary().notices]
    expected = run_forensics(TABLE.drop("p7"), "region").get_tests(by_region=True)
    pd.testing.assert_frame_equal(results.get_tests(by_region=True), expected)


def test_rescaled_row_is_capped_and_listed():
    results = run_forensics(set_values(cast=9000, votes=8000), mismatch="rescale")
    assert results.model.counts[:, 7].tolist() == [TABLE.loc["p7", "roll"]] * 3
    assert results.model.audit["action"].tolist() == ["rescaled"] * 2


@pytest.mark.parametrize(
    ("data", "code"),
    [
        *(
            (set_values(**{name: TABLE[name]["p7"] + 0.5}), "fractional_counts")
            for name in TABLE.columns[:3]
        ),
        (TABLE.assign(votes=(TABLE["votes"] / TABLE["cast"]).round(3)), "fractional_counts"),
        (TABLE.assign(votes=100 * TABLE["votes"] // TABLE["cast"]), "ambiguous_measure"),
        (set_values(votes=9000), "exceeds_total"),
        (set_values(cast=9000), "exceeds_total"),
        (set_values(votes=-1), "invalid_amount"),
        (TABLE.assign(roll=TABLE["roll"].where(np.arange(200) > 20, 0)), "loss_limit"),
        (TABLE.rename(columns={"cast": "Cast"}), "unknown_column"),
    ],
)
def test_invalid_table_raises(data, code):
    with expect_error(code):
        run_forensics(data)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (pd.concat([TABLE, TABLE.sum(numeric_only=True).to_frame("all").T]), "row 'all'"),
        (pd.concat([TABLE, TABLE[3:4]]), "'p3'"),
        (TABLE.assign(roll=TABLE["roll"].map("{:,}".format)), "thousands="),
    ],
    ids=["totals row", "duplicate", "text"],
)
def test_misread_table_raises_with_cause(data, text):
    with pytest.raises(sm_ei.DataError, match=text):
        run_forensics(data)
