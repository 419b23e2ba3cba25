"""``outlier_test`` takes statsmodels' arguments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

import sm_ei
from sm_ei.regression.outliers.table import METHODS, add_adjusted_pvalues, compute_critical_level

FLORIDA = sm_ei.datasets.load_florida_2000()
FORMULA = "buchanan ~ lpop + whit + lhisp + hsed + inco"
SPELLINGS = [*METHODS, "bonf", "b", "hs", "Holm", "fdr_i"]


@pytest.fixture(scope="module", params=["boxcox", "binomial", "screen"])
def fit(request):
    if request.param == "screen":
        return sm_ei.screen(FORMULA, FLORIDA, "n")
    build = sm_ei.boxcox_ols if request.param == "boxcox" else sm_ei.overdispersed_binomial
    return build(FORMULA, FLORIDA, "n").fit(rng=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", SPELLINGS)
@pytest.mark.parametrize(("order", "cutoff"), [(False, None), (True, None), (True, 0.5)])
def test_outlier_test_matches_statsmodels(method, order, cutoff):
    """With several outliers, sm_ei would predict each without the others; this table has none."""
    table = FLORIDA.drop("Palm Beach")
    results = sm_ei.boxcox_ols(FORMULA, table, "n", 0.5).fit()
    arguments = method, 0.001, [name.upper() for name in table.index], order, cutoff
    expected = results.ols.outlier_test(*arguments)
    actual = results.outlier_test(*arguments, cleaned=False, errors="model")
    assert list(actual.index) == list(expected.index)
    np.testing.assert_allclose(
        actual[["student_resid", "pvalue", "pvalue_adjusted"]], expected, 1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", SPELLINGS)
def test_outlier_test_adjusts_by_method(fit, method):
    table = fit.outlier_test(method, 0.2)
    with np.errstate(divide="ignore"):
        rejected, adjusted, *_ = multipletests(table["pvalue"], 0.2, method)
    np.testing.assert_allclose(table["pvalue_adjusted"], adjusted)
    assert list(table["outlier"]) == list(rejected)


@pytest.mark.slow
def test_outlier_test_orders_cuts_and_labels(fit):
    table = fit.outlier_test(order=False)
    assert table.index.equals(FLORIDA.index)
    assert fit.outlier_test(order=True)["student_resid"].abs().is_monotonic_decreasing
    assert list(fit.outlier_test(cutoff=0.05).index) == list(table.query("outlier").index)
    assert fit.outlier_test(cutoff=0).empty
    names = FLORIDA.index.to_series().str.upper()
    for labels in (list(names), names.to_numpy(), names[::-1], pd.Index(names)):
        assert fit.outlier_test(labels=labels, order=True).index[0] == "PALM BEACH"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": 0.01}, "alpha="),
        ({"order": "no"}, "^order"),
        ({"cutoff": 5}, "cutoff"),
        ({"labels": ["a"]}, "labels="),
    ],
)
def test_outlier_test_rejects_bad_arguments(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.outlier_test(**options)


@pytest.mark.parametrize("method", METHODS)
@given(st.lists(st.floats(-3, 0), min_size=1, max_size=12))
def test_critical_level_separates_the_flagged_rows(method, exponents):
    pvalues = [np.nan, *(0.987 * 10 ** np.array(exponents))]
    table = add_adjusted_pvalues(pd.DataFrame({"pvalue": pvalues}), 0.05, method)
    assert table["outlier"].equals(table["pvalue"] < compute_critical_level(table, 0.05, method))
