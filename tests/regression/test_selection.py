import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from sm_ei.regression import subsets
from tests.notices import expect_error

TERMS = ["a", "b", "c", "g", "a:g"]


def simulate_table(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(40, 3)) + rng.normal(size=(40, 1)), columns=list("abc"))
    data["g"] = np.tile(list("uvwx"), 10)
    return data.assign(
        y=30
        + data[list("abc")] @ rng.normal(0, 0.3, 3)
        + 0.5 * data["a"] * (data["g"] == "u")
        + rng.normal(size=40)
    )


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from(["aic", "bic"]))
def test_select_matches_exhaustive_search(seed, method):
    data = simulate_table(seed)
    all_subsets = [terms for size in range(6) for terms in itertools.combinations(TERMS, size)]
    allowed = [terms for terms in all_subsets if "a:g" not in terms or {"a", "g"} <= set(terms)]
    values = {
        terms: getattr(smf.ols(" + ".join(["y ~ 1", *terms]), data).fit(), method)
        for terms in allowed
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subsets, "_BEAM_WIDTH", 10)
        patch.setattr(subsets, "_MAX_BATCH_SIZE", 3)
        fit = smf.boxcox_ols("y ~ " + " + ".join(TERMS), data, lmbda=1).select(method)
    assert set(fit.selected) == set(min(values, key=values.get))
    np.testing.assert_allclose(fit.selection[method], sorted(values.values())[:10])
    assert getattr(fit, method) == pytest.approx(min(values.values()))


@pytest.mark.parametrize("method", ["cp", "backward"])
def test_select_retains_keep_terms_and_main_effects(method):
    model = smf.boxcox_ols("y ~ " + " + ".join(TERMS), simulate_table(0))
    assert {"a", "g", "a:g", "c"} <= set(model.select(method, keep=["a:g", "c"]).selected)
    with expect_error("unknown_term"):
        model.select(method, keep="d")


def test_select_preserves_rows_of_full_model():
    data = simulate_table(0).assign(noise=[np.nan, *np.random.default_rng(5).normal(size=39)])
    fit = smf.boxcox_ols("y ~ a + noise", data, lmbda=1, missing="drop").select("backward")
    assert (
        "noise" not in fit.selected
        and fit.nobs == 39
        and fit.predict(data.drop(columns="noise")).notna().all()
    )


def test_select_rejects_too_many_terms():
    data = pd.DataFrame(np.random.default_rng(0).lognormal(size=(80, 32))).add_prefix("v")
    with expect_error("too_many_terms"):
        smf.boxcox_ols("v0 ~ " + " + ".join(data.columns[1:]), data).select()
