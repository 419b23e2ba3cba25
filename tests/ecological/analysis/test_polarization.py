"""Turnout, shares of voters, and the two findings of polarization."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sm_ei

SIMULATION = sm_ei.simulate_rxc(80, [[0.3, 0.1, 0.6], [0.05, 0.35, 0.6]], rng=0)


@pytest.fixture(
    scope="module", params=["contextual", pytest.param("rosen", marks=pytest.mark.slow)]
)
def fit(request):
    model = sm_ei.ei("o1 + o2 ~ g1 + g2", SIMULATION.data, "n", model=request.param, abstain="rest")
    return model.fit(400, 0)


def test_turnout_is_the_complement_of_abstention(fit):
    district = pd.Series(np.arange(80) // 40, name="district")
    for options in ({}, {"units": district}):
        absent = fit.estimates(**options).xs("rest", level="outcome")
        turnout = fit.turnout(**options)
        assert turnout.index.equals(absent.index)
        for turnout_column, absent_column in (
            ("adjusted",) * 2,
            ("ci_lower", "ci_upper"),
            ("bound_upper", "bound_lower"),
        ):
            np.testing.assert_allclose(turnout[turnout_column], 1 - absent[absent_column])
    voters = SIMULATION.data[["o1", "o2"]].sum(axis=None)
    assert fit.turnout(counts=True)["adjusted"].sum() == approx(voters)
    with pytest.raises(sm_ei.DataError, match="abstain="):
        sm_ei.ei("o1 + o2 ~ g1", SIMULATION.data, "n").fit(0).turnout()


def test_polarization_follows_from_the_voters_draws(fit):
    table = fit.polarization("g1", "g2")
    primary, adjusted = fit.draws(among=["o1", "o2"]), fit.adjusted().draws(among="voters")
    gaps = adjusted["g1"] - adjusted["g2"]
    np.testing.assert_allclose(table["gap"], (primary["g1"] - primary["g2"]).mean())
    np.testing.assert_allclose(table["adjusted_lower"], gaps.quantile(0.025))
    np.testing.assert_allclose(table["higher_a"], (gaps > 0).mean())
    pattern = (adjusted["g1", "o1"] > 0.5) & (adjusted["g2", "o2"] > 0.5)
    assert table["polarized"].tolist() == approx([pattern.mean()] * 2) and pattern.mean() > 0.95
    assert table[["choice_a", "choice_b", "verdict"]].to_numpy().tolist() == [
        ["o1", "o2", "higher among g1; first choice of g1"],
        ["o1", "o2", "higher among g2; first choice of g2"],
    ]
    district = pd.Series(np.arange(80) // 40, name="district")
    pd.testing.assert_frame_equal(
        fit.polarization("g1", "g2", units=district).loc[1],
        fit.polarization("g1", "g2", units=district == 1),
    )


@pytest.mark.slow
def test_plots_summary_and_report_default_to_shares_of_voters(fit, tmp_path):
    voters = fit.estimates(among="voters")["estimate"]
    axes = fit.plot_estimates().axes[0]
    assert list(axes.lines[0].get_xdata()) == list(voters) and "among voters" in axes.get_xlabel()
    assert "among voters" in fit.plot_transfers().axes[0].get_title()
    assert "among voters" in fit.plot_density().axes[0].get_xlabel()
    assert "among voters" in fit.plot_sensitivity().axes[0].get_ylabel()
    assert fit.plot_units().axes[0].get_ylabel() == "Rate of o1 among g1 voters"
    assert fit.plot_units(outcome="rest").axes[0].get_ylabel() == "Rate of rest among g1"
    assert len(fit.plot_estimates(among="all").axes[0].lines[0].get_xdata()) == 6
    assert fit.summary().tables[2].cells[1][2] == f"{100 * voters.iloc[0]:.1f}"
    page = sm_ei.report(fit, tmp_path / "r.html", groups=["g1", "g2"]).read_text("utf-8")
    assert f"g1 voters was o1, with {voters.iloc[0]:.0%}" in page and "polarized" not in page
    assert "o1 came first among g1 voters while o2 came first among g2 voters is" in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [("o1 + o2 ~ g1 + g2", {}), ("o1 + o2 + o3 ~ g1 + g2", {"abstain": "o3"})],
)
def test_polarization_never_ranks_abstention_first(formula, options):
    fit = sm_ei.ei(formula, SIMULATION.data, "n", **options).fit(rng=0)
    table = fit.polarization("g1", "g2", among="all")
    assert table.iloc[2][["first_choice_a", "first_choice_b"]].tolist() == [0, 0]
    assert table["polarized"].iloc[0] > 0.9


def test_polarization_with_one_candidate_has_a_gap_but_no_first_choice():
    table = sm_ei.ei("o1 ~ g1", SIMULATION.data, "n").fit(rng=0).polarization("g1", "rest")
    assert table["polarized"].isna().all() and np.isnan(table.loc["o1", "first_choice_a"])
    assert table.loc["o1", "higher_a"] > 0.95 and table.loc["o1", "verdict"] == "higher among g1"


@pytest.mark.slow
def test_polarization_is_low_for_nearly_tied_candidates():
    simulation = sm_ei.simulate_rxc(40, np.full((2, 4), 0.25), mixing=[3, 9], rng=0)
    fit = sm_ei.ei(simulation.formula, simulation.data, "n", kind="vote").fit(rng=0)
    first = fit.draws().T.groupby("group").idxmax()
    differ = np.mean([a[1] != b[1] for a, b in first.T.to_numpy()])
    assert fit.polarization("g1", "g2")["polarized"].iloc[0] < 0.4 and differ > 0.6


@pytest.mark.slow
def test_estimates_among_voters_skip_draws_without_voters():
    data = SIMULATION.data.assign(few=(SIMULATION.data.index < 2) * 1).eval("n = n + few")
    model = sm_ei.ei("o1 + o2 ~ g1 + g2 + few", data, "n", abstain="rest", measure="counts")
    fit = model.fit(rng=0)
    draws = fit.draws(among="voters")
    assert 0.05 < draws["few", "o1"].isna().mean() < 0.95
    expected = [draws.mean(), draws.std(), draws.quantile(0.025), draws.quantile(0.975)]
    np.testing.assert_allclose(fit.estimates(among="voters").iloc[:, :4].T, expected)
    assert fit.polarization("few", "g1")["gap"].notna().all() and fit.plot_density().axes[0].lines


def test_polarization_higher_a_skips_draws_without_voters():
    data = sm_ei.simulate_rxc(60, rng=0).data
    data["few"] = (data.index < 2).astype(int)
    data["g1"] -= data["few"]
    model = sm_ei.ei("o1 + o2 ~ g1 + g2 + g3 + few", data, "n", abstain="rest")
    fit = model.fit(rng=0)
    assert fit.draws(among="voters")["few", "o1"].isna().mean() > 0.03
    higher, lower = (fit.polarization(*pair)["higher_a"] for pair in (["few", "g1"], ["g1", "few"]))
    np.testing.assert_allclose(higher + lower, 1)
