"""``remove_data`` leaves no unit's label, and a regression can still predict."""

import copy
import datetime
import decimal
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from sm_ei.data.labels import format_rows
from sm_ei.notices import Notice
from sm_ei.storage.text_notices import parse_note
from tests.cases import make_clean_table

NEW_ROWS = make_clean_table(40).rename(index="precinct_{}".format).assign(name=lambda t: t.index)
NEW_ROWS["category"] = NEW_ROWS["name"].astype("category")
NEW_ROWS["grade"] = pd.Categorical(NEW_ROWS["region"], ["west", "south", "north"], ordered=True)
NEW_ROWS["date"] = pd.date_range("2020", periods=40)
TABLE = NEW_ROWS.assign(z=NEW_ROWS["z"].mask(NEW_ROWS["n"] == NEW_ROWS["n"].min()))


def fit_boxcox(terms, **options):
    return smf.boxcox_ols(f"t ~ {terms}", TABLE, "n", **options).fit(rng=0)


def fit_binomial(terms, dispersion="williams"):
    return smf.overdispersed_binomial(f"t ~ {terms}", TABLE, "n", dispersion).fit(rng=0)


def fit_ecological(formula, **options):
    return smf.ei(formula, TABLE, "n", **options).fit(1, rng=0)


def save_and_load(results, trusted=False, **options):
    results.save(file := io.BytesIO(), **options)
    return sm_ei.load(io.BytesIO(file.getvalue()), trusted)


REGRESSIONS = {
    "boxcox": lambda: fit_boxcox("z + income"),
    "transforms": lambda: fit_boxcox("center(z) * region + standardize(np.log(income))", lmbda=0),
    "label columns": lambda: fit_boxcox("z + I(a * (name > 'p')) + I(b * ~category.isin(['x']))"),
    "ordered": lambda: fit_boxcox("z + I(grade > 'west') + I(date > '2020-01-20')"),
    "categorical": lambda: fit_boxcox("z + grade + C(a > 500)"),
    "no total": lambda: smf.boxcox_ols("t ~ z + n", TABLE).fit(rng=0),
    "arrays": lambda: sm_ei.BoxCoxScaledOLS(
        TABLE["t"], TABLE[["one", "z"]], 5000, missing="drop"
    ).fit(rng=0),
    "selected": lambda: fit_boxcox("z + region").model.select(),
    "binomial": lambda: fit_binomial("center(z) + C(region, Sum)"),
    "boxcox average": lambda: fit_boxcox("z").bma(fit_boxcox("z + region")),
    "bic average": lambda: fit_binomial("z", "none").bma(fit_binomial("z + region", "none")),
    "subsets": lambda: fit_boxcox("z + region").model.average_subsets(rng=0),
}
RESULTS = REGRESSIONS | {
    "king": lambda: fit_ecological("t ~ a | z", model="king"),
    "contextual": lambda: fit_ecological("t + u ~ a | z", regions="region"),
    "rosen": lambda: fit_ecological("t + u ~ a | z", model="rosen"),
    "iterative": lambda: fit_ecological("t + u ~ a | z", model="iterative"),
    "ecological average": lambda: fit_ecological("t ~ a | z").bma(fit_ecological("t ~ a | z | 1")),
    "statsmodels average": lambda: sm_ei.bma(
        [smf.ols(formula, TABLE).fit() for formula in ("t ~ z", "t ~ z + n")]
    ),
    "screen": lambda: sm_ei.screen("t + u ~ z", TABLE, "n", "region"),
    "forensics": lambda: sm_ei.run_forensics(TABLE.eval("v = t + u"), "t", "v", "n", "region"),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_remove_data_leaves_no_label(kind):
    results = RESULTS[kind]()
    results.save(file := io.BytesIO(), remove_data=True)
    assert b"precinct_" in pickle.dumps(results)
    for _ in range(2):
        results.remove_data()
    assert b"precinct_" not in file.getvalue() + pickle.dumps(results)
    assert str(sm_ei.load(io.BytesIO(file.getvalue())).summary()) == str(results.summary())


@pytest.mark.slow
@pytest.mark.parametrize("kind", REGRESSIONS)
def test_predict_works_on_new_rows_after_remove_data(kind):
    fit = REGRESSIONS[kind]()
    stripped = copy.copy(fit)
    stripped.remove_data()
    for results in (
        stripped,
        save_and_load(stripped),
        save_and_load(save_and_load(fit), remove_data=True),
    ):
        pd.testing.assert_series_equal(
            results.predict(TABLE[5:9]), fit.predict(TABLE[5:9]), rtol=1e-12
        )
        with pytest.raises(sm_ei.DataError, match="remove_data"):
            results.predict()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["transforms", "boxcox average", "subsets"])
def test_boxcox_intervals_survive_remove_data(kind):
    fit = REGRESSIONS[kind]()
    actual, expected = (
        results.get_prediction(NEW_ROWS[:3]).summary_frame()
        for results in (save_and_load(fit, remove_data=True), fit)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("term", ["region", "C(region)"])
def test_predict_rejects_an_unseen_level_after_remove_data(term):
    with pytest.raises(sm_ei.DataError, match="east"):
        save_and_load(fit_boxcox(term), remove_data=True).predict(NEW_ROWS.assign(region="east"))


@pytest.mark.parametrize("kind", ["boxcox", "binomial"])
def test_members_that_need_units_raise_after_remove_data(kind):
    fit = save_and_load(REGRESSIONS[kind](), remove_data=True)
    for call in (
        fit.get_margeff,
        fit.outlier_test,
        fit.diagnostics,
        fit.get_robustcov_results,
        lambda: fit.resid,
        lambda: fit.first_difference(1),
    ):
        with pytest.raises(sm_ei.DataError, match="remove_data"):
            call()


def test_user_function_needs_trust_after_remove_data():
    fit = fit_boxcox("center(cube(z))", eval_env={"cube": lambda z: z**3})
    trusted = save_and_load(fit, trusted=True, remove_data=True)
    np.testing.assert_allclose(trusted.predict(NEW_ROWS), fit.predict(NEW_ROWS), 1e-12)
    with pytest.raises(sm_ei.SavedResultError, match="trusted=True"):
        save_and_load(fit, remove_data=True).predict(NEW_ROWS)
    assert save_and_load(save_and_load(fit), remove_data=True).params.equals(fit.params)


def test_screen_keeps_its_aggregates_after_remove_data():
    table = TABLE.assign(t=TABLE["t"].mask(np.arange(40) == 3, 1))
    screen = sm_ei.screen("t + u ~ z", table, "n")
    stripped = save_and_load(screen, remove_data=True)
    pd.testing.assert_frame_equal(stripped.diagnostics(), screen.diagnostics())
    pd.testing.assert_series_equal(stripped.tail_df, screen.tail_df)
    for alpha in (1e-9, 0.5):
        assert stripped.summary(alpha).tables[0].cells == screen.summary(alpha).tables[0].cells
    with pytest.raises(sm_ei.DataError, match="remove_data"):
        stripped.outlier_test()


LABELS = st.recursive(
    st.one_of(
        st.text(),
        st.integers(),
        st.floats(),
        st.sampled_from([None, pd.NA, pd.NaT, np.int64(3), decimal.Decimal("1.5")]),
        st.sampled_from([pd.Timestamp("2020", tz="UTC"), pd.Period("2020"), pd.Interval(0, 1)]),
        st.datetimes(timezones=st.just(datetime.UTC)),
    ),
    lambda inner: st.tuples(inner, inner),
    max_leaves=3,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "template",
    [
        "Dropped 40 ({}): np.log(z) is missing.",
        "One unit ({}) is larger than all the others together. If it is a totals row, drop it.",
    ],
)
@given(st.lists(LABELS | st.just("a): b"), min_size=1, max_size=7))
def test_notice_of_an_old_file_loses_any_label(template, labels):
    names = format_rows(pd.Index(labels, dtype=object, tupleize_cols=False))
    notice = Notice(**parse_note(template.format(names)))
    assert notice.remove_labels().message == template.format("unnamed rows")


def test_adjusted_results_save_without_data():
    adjusted = fit_ecological("t ~ a | z", model="king").adjusted()
    stripped = save_and_load(adjusted, remove_data=True)
    assert b"precinct_" not in pickle.dumps(stripped)
    pd.testing.assert_frame_equal(stripped.estimates(), adjusted.estimates())


def test_fits_save_without_data():
    models = {
        "valid": smf.boxcox_ols("t ~ z", TABLE, "n"),
        "invalid": lambda: smf.boxcox_ols("t ~ z", TABLE, "n", missing="raise"),
    }
    with pytest.warns(sm_ei.FitFailedWarning, match="precinct_"):
        fits = sm_ei.fit_many(models, rng=0)
    stripped = save_and_load(fits, remove_data=True)
    assert b"precinct_" not in pickle.dumps(stripped)
    assert stripped.failures == {"invalid": "DataError"}
    assert stripped["valid"].predict(NEW_ROWS).equals(fits["valid"].predict(NEW_ROWS))
    assert len(fits["valid"].resid) == 39
