"""``compare_methods`` against each method's own results."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sm_ei
from sm_ei.ecological.analysis.error_rates import METHODS
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from tests.cases import make_clean_table

TABLE = make_clean_table(40)
PROBLEM = "t + u ~ a", TABLE, "n"
INTERVAL = ["estimate", "ci_lower", "ci_upper"]


@pytest.fixture(scope="module")
def fit():
    return sm_ei.ei(*PROBLEM, abstain="rest").fit(400, 7)


@pytest.fixture(scope="module")
def table(fit):
    return fit.compare_methods(threshold=0.7)


def test_compare_methods_has_every_method_and_the_actual_vote(table):
    assert list(table.index) == ["t", "u", "turnout"]
    assert table.columns.names == ["group", "method", "statistic"]
    assert list(table["a"].columns.unique("method")) == list(METHODS)
    t, u, n = TABLE[["t", "u", "n"]].sum()
    assert table["all", "actual", "estimate"].tolist() == approx(
        [t / (t + u), u / (t + u), (t + u) / n]
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["contextual", "rosen", "iterative"])
def test_compare_methods_matches_each_models_fit(table, method):
    named_fit = sm_ei.ei(*PROBLEM, abstain="rest", model=method).fit(400, 7)
    for group in ("a", "rest"):
        expected = pd.concat(
            [named_fit.estimates(among="voters").loc[group], named_fit.turnout().loc[[group]]]
        )
        np.testing.assert_allclose(table[group, method][INTERVAL], expected[INTERVAL])


def test_compare_methods_matches_the_classical_functions(table):
    data = TABLE.eval("voted = t + u")
    for name, method, options in (
        ("goodman", sm_ei.goodman, {}),
        ("homogeneous", sm_ei.homogeneous_units, {"threshold": 0.7}),
    ):
        shares = method(*PROBLEM, among=["t", "u"], **options).loc["rest"]
        turnout = method("voted ~ a", data, "n", **options).loc["rest"][:1]
        expected = pd.concat([shares, turnout])[INTERVAL]
        np.testing.assert_allclose(table["rest", name][INTERVAL], expected)


@pytest.mark.slow
def test_compare_methods_reuses_the_fit_unless_the_prior_differs():
    eipack = sm_ei.RxCPrior.eipack()
    named_fit, eipack_fit = (
        sm_ei.ei(*PROBLEM, prior=p).fit(n, 0) for p, n in ((sm_ei.RxCPrior(), 600), (eipack, 400))
    )
    for prior, expected in ((None, named_fit), (eipack, eipack_fit)):
        actual = named_fit.compare_methods("rosen", prior=prior)["a", "rosen"]
        np.testing.assert_allclose(actual[INTERVAL], expected.estimates().loc["a", INTERVAL])


def test_compare_methods_notes_missing_estimates():
    constant = TABLE.assign(n=4000, a=1000)
    table = sm_ei.ei("t + u ~ a", constant, "n").fit(draws=0).compare_methods(draws=0)["a"]
    for method, cause in (("goodman", "do not vary"), ("homogeneous", "No unit is at least 90%")):
        assert table[method][INTERVAL].isna().all(axis=None)
        assert table[method, "note"].str.contains(cause).all()
    assert table["rosen", "estimate"].notna().all()
    assert table["rosen", "note"].str.contains("no intervals").all()


def test_compare_methods_notes_unreliable_estimates():
    x = np.append(np.linspace(0.1, 0.5, 20), 0.95)
    data = pd.DataFrame({"x": x, "t": np.minimum(1.6 * x, 0.99)})
    fit = sm_ei.ei("t ~ x", data, 1000).fit(draws=0)
    row = fit.compare_methods(["goodman", "homogeneous"]).loc["t", "x"]
    assert row["goodman", "estimate"] > 1 and "impossible" in row["goodman", "note"]
    assert (
        row["homogeneous", "estimate"] == approx(0.99) and "one unit" in row["homogeneous", "note"]
    )


def test_compare_methods_omits_a_write_in_only_from_the_iterative_model(table):
    data = TABLE.assign(w=(np.arange(40) % 3 == 0) * 2)
    fit = sm_ei.ei("t + w + u ~ a", data, "n", abstain="rest", measure="counts").fit(draws=0)
    actual = fit.compare_methods(["iterative", "goodman"])["a"]
    assert actual["iterative", "estimate"].isna().tolist() == [False, True, False, False]
    assert "too rare" in actual.loc["w", ("iterative", "note")]
    assert actual["goodman", "estimate"].notna().all()
    expected = table["a", "iterative", "estimate"].to_numpy()
    assert actual["iterative", "estimate"].dropna().to_numpy() == approx(expected, abs=0.01)


def test_compare_methods_excludes_roll_leavers_from_voters():
    data = TABLE.assign(before=TABLE["n"] + 100)
    options = {"total": ("before", "n"), "rolls": "explicit", "abstain": "rest"}
    fit = sm_ei.ei("t + u ~ a", data, **options).fit(draws=0)
    table = fit.compare_methods(["contextual", "goodman"], among="voters")
    assert list(table.index) == ["t", "u", "turnout"]
    assert table["a", "contextual", "estimate"]["turnout"] == approx(fit.turnout()["adjusted"]["a"])
    voters = (TABLE["t"] + TABLE["u"]).sum() / data["before"].sum()
    assert table["all", "actual", "estimate"]["turnout"] == approx(voters)


def test_fits_compare_methods_joins_contests_with_different_groups(table):
    models = {
        "mayor": sm_ei.ei(*PROBLEM, abstain="rest"),
        "measure": sm_ei.ei("t ~ b", TABLE, "n", abstain="rest"),
    }
    joined = sm_ei.fit_many(models, rng=0, draws=0, progress=False).compare_methods("goodman")
    assert list(joined.index) == [*(("mayor", row) for row in table.index), ("measure", "turnout")]
    assert list(joined.columns.unique("group")) == ["a", "rest", "b", "all"]
    np.testing.assert_allclose(
        joined["a", "goodman"].loc["mayor", INTERVAL], table["a", "goodman"][INTERVAL]
    )


@pytest.mark.parametrize(
    "options",
    [{"methods": ["ols"]}, {"methods": []}, {"threshold": 90}, {"draws": -1}, {"prior": "eipack"}],
)
def test_compare_methods_names_an_invalid_option(fit, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit.compare_methods(**options)


def test_compare_methods_pools_a_coalition_into_one_group():
    data = sm_ei.simulate_rxc(40, rng=0).data.eval("both = g1 + g3")
    separate, merged = (
        sm_ei.ei(f"o1 + o2 ~ {groups}", data, "n", abstain="rest", model="rosen").fit(0, rng=0)
        for groups in ("g1 + g2 + g3", "both + g2")
    )
    methods = ["rosen", "iterative", "goodman", "homogeneous"]
    actual = separate.compare_methods(methods, draws=0, groups=["g2", ["g1", "g3"]])
    expected = merged.compare_methods(methods, draws=0)
    assert list(actual.columns.unique("group")) == ["g2", "g1 + g3", "all"]
    for name, merged_name in (("g1 + g3", "both"), ("g2", "g2"), ("all", "all")):
        pd.testing.assert_frame_equal(actual[name], expected[merged_name], atol=1e-4)


def test_compare_methods_accepts_king_for_a_2x2_table():
    default, king = (
        sm_ei.ei("t ~ a", TABLE, "n", model=name).fit(400, 0) for name in ("contextual", "king")
    )
    for results in (default, king):
        actual = results.compare_methods(["king"])["a", "king"]
        np.testing.assert_allclose(actual[INTERVAL], king.estimates().loc["a", INTERVAL])


def test_compare_methods_suggests_iterative_for_king_on_a_larger_table(fit):
    table = fit.compare_methods("king")["a", "king"]
    assert table[INTERVAL].isna().all(axis=None)
    assert table["note"].str.contains("'iterative'").all()


def test_compare_methods_fits_no_contextual_model(fit, monkeypatch):
    monkeypatch.delattr(ContextualEstimator, "estimate")
    table = fit.compare_methods(["contextual", "rosen", "iterative"], draws=0)
    assert table.xs("estimate", axis=1, level="statistic").notna().all(axis=None)
