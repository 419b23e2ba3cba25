import warnings

import numpy as np
import polars
import pyarrow
import pytest

import sm_ei
from tests.cases import Case
from tests.data.test_input_forms import EQUIVALENT_FORMS, INVALID_FORMS, INVALID_MODEL_FORMS, TABLE
from tests.screening.simulation import NUMERIC_COLUMNS

SCREEN = Case(sm_ei.screen, "t + u ~ {}")


@pytest.fixture(scope="module")
def reference_table():
    return SCREEN.build(TABLE).outlier_test()[NUMERIC_COLUMNS]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form",
    [
        pytest.param(form, marks=pytest.mark.slow if index else ())
        for index, form in enumerate(EQUIVALENT_FORMS)
    ],
)
def test_screen_is_invariant_to_table_form(form, reference_table):
    data, options, audited = EQUIVALENT_FORMS[form]
    options = options | {"measure": "percent"} if "measure" in options else options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sm_ei.DataWarning)
        fit = SCREEN.build(data, **options)
    np.testing.assert_allclose(fit.outlier_test()[NUMERIC_COLUMNS], reference_table, rtol=1e-4)
    assert list(fit.model.audit.index) == audited
    assert all(repr(label) in " ".join(fit.summary().notes) for label in audited)


@pytest.mark.slow
@pytest.mark.parametrize("form", INVALID_FORMS | INVALID_MODEL_FORMS)
def test_screen_rejects_invalid_tables(form):
    data, options, code, identifier = (INVALID_FORMS | INVALID_MODEL_FORMS)[form]
    with pytest.raises(sm_ei.DataError, match=identifier) as raised:
        SCREEN.build(data, **options)
    assert code is None or raised.value.code == code


@pytest.mark.slow
def test_regions_accept_any_vector_type():
    names = TABLE["region"]
    expected = sm_ei.screen("t ~ z", TABLE, "n", "region").outlier_test()
    assert (expected["region"] == names[expected.index]).all()
    vectors = [names.sort_values(), names.astype("category"), names.tolist(), names.factorize()[0]]
    for vector in [*vectors, polars.Series(names.tolist()), pyarrow.array(names.tolist())]:
        table = sm_ei.screen("t ~ z", TABLE, "n", vector).outlier_test()
        np.testing.assert_allclose(table[NUMERIC_COLUMNS], expected[NUMERIC_COLUMNS], rtol=1e-6)


def test_missing_region_is_dropped_and_audited():
    data = TABLE.assign(region=TABLE["region"].mask(TABLE.index == "p7"))
    audit = sm_ei.screen("t ~ z", data, "n", "region").model.audit
    assert (
        audit["code"].to_dict() == {"p7": "missing_value"} and "region" in audit.loc["p7", "reason"]
    )
    with pytest.raises(sm_ei.DataError, match="'p7'"):
        sm_ei.screen("t ~ z", data, "n", "region", missing="raise")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("t ~ z", {"total": None}, "total="),
        ("t ~ z", {"regions": "regoin"}, r"\bregion\b"),
        ("t ~ z", {"regions": "z"}, r"regions=.*astype"),
        ("t ~ z", {"regions": ["a", "b"]}, "60"),
        ("t ~ z", {"expected_total": "region"}, "'region'"),
        ("t ~ z", {"expected_total": [1, 2]}, "expected_total="),
        ("t ~ z", {"expected_total": 5}, "expected_total="),
        ("t ~ z", {"expected_total": -TABLE["n"]}, "expected_total"),
        ("t ~ z", {"expected_total": 0 * TABLE["n"], "regions": "region"}, "rows"),
        ("t ~ z", {"link": "probit"}, "link"),
        ("t ~ z", {"min_df": 1}, "min_df"),
        ("t ~ z", {"min_df": "8"}, "min_df"),
        ("t + t ~ z", {}, "'t', 't'"),
        ("n ~ z", {}, "'n'"),
        ("I(t / n) ~ z", {"total": 1}, "total="),
    ],
)
def test_screen_rejects_invalid_arguments(formula, options, message):
    with pytest.raises(ValueError, match=message):
        sm_ei.screen(formula, TABLE, **{"total": "n"} | options)
