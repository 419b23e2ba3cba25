"""``same=``, net flows and switching, against sums of the draws and simulated truth."""

import pickle

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.notices import expect_error, expect_warning

RATES = pd.DataFrame(
    [
        [0.8, 0.05, 0.03, 0.12],
        [0.08, 0.75, 0.05, 0.12],
        [0.1, 0.1, 0.7, 0.1],
        [0.1, 0.1, 0.05, 0.75],
    ],
    ["a", "b", "c", "out"],
    ["a2", "b2", "c2", "out2"],
)
SIMULATION = sm_ei.simulate_rxc(30, RATES, mixing=20, rng=0)
SAME = {"a": "a2", "b": "b2", "c": "c2"}


def fit_transition(same, **options):
    options = {"abstain": ("out", "out2")} | options
    return sm_ei.ei(SIMULATION.formula, SIMULATION.data, "n", same=same, **options).fit(400, 0)


@pytest.fixture(scope="module")
def fit():
    return fit_transition(SAME)


def test_same_lowers_error_and_narrows_loyalty(fit):
    tables = [results.estimates() for results in (fit, fit_transition(None))]
    errors = [(table["estimate"] - SIMULATION.truth).abs().mean() for table in tables]
    widths = [table.eval("ci_upper - ci_lower")[list(SAME.items())].mean() for table in tables]
    assert errors[0] < 0.8 * errors[1] and widths[0] < 0.8 * widths[1]


def test_net_flows_are_differences_of_draws(fit):
    draws, table = fit.draws(counts=True), fit.get_net_flows(alpha=0.1)
    assert len(table) == 12
    for group, outcome in table.index:
        net = draws[group, outcome] - draws[outcome[:-1], f"{group}2"]
        expected = [net.mean(), net.std(), *net.quantile([0.05, 0.95])]
        np.testing.assert_allclose(table.loc[group, outcome], expected)
    change = SIMULATION.data.eval("a - a2").sum()
    assert table.loc["a", "estimate"].sum() == pytest.approx(change)


def test_merged_and_new_parties():
    results = fit_transition({"a": "a2", "b": "a2"})
    means, net = results.draws(counts=True).mean(), results.get_net_flows()["estimate"]
    assert net["c", "b2"] == pytest.approx(means["c", "b2"])
    expected = means["a", "out2"] + means["b", "out2"] - means["out", "a2"]
    assert net["a + b", "out2"] == pytest.approx(expected)


def test_switch_shares_are_sums_of_draws(fit):
    tables = fit.draws(counts=True).to_numpy().reshape(-1, 4, 4)
    stayed = np.trace(tables[:, :3, :3], axis1=1, axis2=2)
    bases = tables[:, :3, :3].sum(axis=(1, 2)), tables.sum(axis=(1, 2)) - tables[:, 3, 3]
    expected = [np.mean(1 - stayed / base) for base in bases]
    np.testing.assert_allclose(fit.get_switch_shares()["estimate"], expected)
    (notice,) = (notice for notice in fit.summary().notices if notice.code == "switched")
    assert notice.fields["estimate"] == pytest.approx(expected[0])


def test_flows_of_areas_add_up_and_survive_saving(fit):
    areas = pd.Series(SIMULATION.data.index % 2, name="area")
    by_area = pickle.loads(pickle.dumps(fit)).get_net_flows(units=areas)["estimate"]
    summed = by_area.groupby(["group", "outcome"], sort=False).sum()
    np.testing.assert_allclose(summed, fit.get_net_flows()["estimate"], atol=1e-6)
    assert fit.get_switch_shares(units=areas).index.names == ["area", "among"]


def test_same_implies_transition_and_pairs_abstention(fit):
    results = fit_transition(SAME | {"out": "out2"}, abstain="out2")
    pd.testing.assert_frame_equal(results.get_switch_shares(), fit.get_switch_shares())


def test_invalid_same_is_refused():
    for same, options in (({"a2": "a"}, {}), (SAME, {"zeros": [("c", "c2")]})):
        with expect_error("invalid_same"):
            fit_transition(same, **options)
    with pytest.raises(ValueError, match="transition=False"):
        fit_transition(SAME, abstain=None, transition=False)
    with expect_error("needs_same"):
        fit_transition(None).get_net_flows()


def test_crossed_pairs_get_warning():
    with expect_warning("same_contradicted"):
        sm_ei.ei(
            SIMULATION.formula, sm_ei.simulate_rxc(90, RATES, rng=0).data, "n", same={"a": "b2"}
        )


def test_unexplained_rest_has_no_switch_share(fit):
    def fit_without_out(**options):
        return sm_ei.ei("a2 + b2 + c2 ~ a + b + c", SIMULATION.data, "n", same=SAME, **options).fit(
            400, 0
        )

    with expect_error("ambiguous_rest"):
        fit_without_out().get_switch_shares()
    shares = fit_without_out(abstain="rest").get_switch_shares()
    np.testing.assert_allclose(shares, fit.get_switch_shares(), atol=1e-3)


@pytest.mark.parametrize("groups", ["a + b + c + out", "a + b + c"])
def test_undeclared_non_voters_are_not_counted_as_switching(groups):
    formula = f"a2 + b2 + c2 + out2 ~ {groups}"
    results = sm_ei.ei(formula, SIMULATION.data, "n", same=SAME, abstain="out2").fit(100, 0)
    with expect_error("ambiguous_abstention"):
        results.get_switch_shares()
    codes = {notice.code for notice in results.summary().notices}
    assert "ambiguous_abstention" in codes and "switched" not in codes


def test_abstain_of_none_states_that_every_group_voted():
    results = fit_transition(SAME, abstain=(None, "out2"))
    tables = results.draws(counts=True).to_numpy().reshape(-1, 4, 4)[..., :3]
    expected = 1 - np.trace(tables, axis1=1, axis2=2) / tables.sum(axis=(1, 2))
    assert results.get_switch_shares()["estimate"].iloc[0] == pytest.approx(expected.mean())


def test_report_has_net_flows(fit, tmp_path):
    page = sm_ei.report(fit, tmp_path / "r.html").read_text("utf-8")
    assert f"{fit.get_net_flows()['estimate'].max():,.0f}" in page.partition("The net flows")[2]
    assert "Two elections" in page and "Race by party" not in page
