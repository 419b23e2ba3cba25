"""``percent_needed`` and ``expected_vote`` against simulated areas with known rates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import sm_ei
from sm_ei.ecological.analysis.areas import sample_area_electorate
from sm_ei.ecological.analysis.electorate import Electorate
from sm_ei.ecological.analysis.percent_needed import compute_break_even
from tests.areas import FORMULA, compute_area_truth, simulate_areas
from tests.reporting.readers import read

DATA = simulate_areas(0, shared_sd=0.5)
LIMITS = ["estimate", "ci_lower", "ci_upper"]


def build_model(data=DATA, **options):
    return sm_ei.ei(FORMULA, data, "people", abstain="rest", measure="counts", **options)


@pytest.fixture(scope="module")
def fits():
    models = {"pooled": build_model(), "regions": build_model(regions="area")}
    return sm_ei.fit_many(models, rng=0, draws=200, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize("regions", [None, pytest.param("area", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "design", [{"shared_sd": 0.5}, pytest.param({"group_sd": 0.5}, marks=pytest.mark.slow)]
)
def test_percent_needed_and_expected_vote_cover_true_area_values(design, regions):
    covered = []
    for seed in range(4):
        data = simulate_areas(seed, **design)
        fit, truth = build_model(data, regions=regions).fit(200, seed), compute_area_truth(data)
        scores = {}
        for name, units in {"default": None, "by_area": data["area"]}.items():
            needed = fit.percent_needed("black", units=units)
            vote = fit.expected_vote("black", [0.5], units=units)
            vote = vote.iloc[0] if units is None else vote.droplevel("group_share")
            for quantity, limits in {"needed": needed, "vote": vote}.items():
                scores[name, quantity] = truth[quantity].between(*(limits[k] for k in LIMITS[1:]))
        covered.append(pd.DataFrame(scores))
    assert pd.concat(covered).mean().min() >= 0.9


def test_percent_needed_interval_grows_with_area_differences():
    rows = [
        build_model(simulate_areas(0, shared_sd)).fit(200, 0).percent_needed("black")
        for shared_sd in (0.0, 1.0)
    ]
    alike_width, different_width = (row["ci_upper"] - row["ci_lower"] for row in rows)
    assert alike_width < 0.33 and different_width > 2 * alike_width


def test_sample_area_electorate_recovers_rates_given_the_true_odds_ratio():
    """Two areas have the same odds ratio and no noise. The second has 3/4 of the voters."""
    shares, total = np.tile(np.linspace(0, 1, 40), 2), np.repeat([1000, 3000], 40)
    group_rates, other_rates = special.expit(np.add.outer([2.0, -1.0], np.repeat([-0.5, 0.5], 40)))
    data = pd.DataFrame(
        {"x": shares, "t": shares * group_rates + (1 - shares) * other_rates, "n": total}
    )
    posterior = sm_ei.ei("t ~ x", data, "n", kind="vote").fit(0).posterior
    true_rates = special.expit([[2.0, -2.0], [-1.0, 1.0]])[None, :, :, None]
    totals = replace(posterior.totals, counts=true_rates * posterior.totals.sizes)
    area = sample_area_electorate(
        Electorate.from_sums(totals, "x"), totals, posterior.problem.margins
    )
    expected = ((0.5 - other_rates) / (group_rates - other_rates))[[-1, -1, 0, 0]]
    assert np.quantile(compute_break_even(area, False), [0, 0.74, 0.76, 1]) == approx(
        expected, abs=1e-3
    )


def test_expected_vote_win_probability_is_the_share_of_areas_won(fits):
    shares = [0.15, 0.3, 0.45]
    expected = [(compute_area_truth(DATA, share)["vote"] > 0.5).mean() for share in shares]
    assert fits["pooled"].expected_vote("black", shares)["wins"].tolist() == approx(
        expected, abs=0.15
    )


def test_fits_index_areas_within_contests(fits):
    needed = fits.percent_needed("black", units=DATA["area"])
    vote = fits.expected_vote("black", [0.3, 0.5], units=DATA["area"])
    assert needed.index.names == ["contest", "area"] and list(needed)[:3] == LIMITS
    assert vote.index.names == ["contest", "area", "group_share"]
    mask = DATA["area"] == 3
    for actual, expected in [
        (needed.xs(3, level="area"), fits.percent_needed("black", units=mask)),
        (vote.xs(3, level="area"), fits.expected_vote("black", [0.3, 0.5], units=mask)),
    ]:
        pd.testing.assert_frame_equal(actual[LIMITS], expected[LIMITS], atol=0.02)


def test_fits_percent_needed_accepts_tuple_names():
    fits = sm_ei.fit_many({("mayor", 2020): build_model()}, rng=0, draws=100, progress=False)
    assert fits.percent_needed("black").index.tolist() == [("mayor", 2020)]
    assert fits.percent_needed("black", units=DATA["area"]).index[0] == (("mayor", 2020), 0)


def test_percent_needed_is_nan_for_an_area_without_the_group():
    data = DATA.assign(black=DATA["black"].where(DATA["area"] > 0, 0))
    fit = build_model(data).fit(200, 0)
    needed = fit.percent_needed("black", units=data["area"])["estimate"]
    vote = fit.expected_vote("black", [0.5], units=data["area"])["estimate"]
    assert needed.isna().tolist() == vote.isna().tolist() == [True] + [False] * 11


def test_percent_needed_ignores_row_order(fits):
    reordered = build_model(DATA[::-1]).fit(200, fits["pooled"].seed).percent_needed("black")
    assert reordered[LIMITS].tolist() == approx(
        fits["pooled"].percent_needed("black")[LIMITS].tolist()
    )


def test_report_shows_the_interval_for_any_area(fits, tmp_path):
    page = read(sm_ei.report(fits["regions"], tmp_path / "r.html", groups="black", methods=[]))
    expected = "{:.0%} ({:.0%} to {:.0%})".format(*fits["regions"].percent_needed("black")[LIMITS])
    assert page.tables["The share needed to win"][1][-1] == expected


@pytest.mark.slow
def test_percent_needed_covers_south_carolina_counties_and_districts(external_data_directory):
    data = pd.read_csv(
        external_data_directory / "working" / "south_carolina.csv", dtype={"GEOID20": str}
    )
    data["county"] = data["GEOID20"].str[:5]
    formula = "R_mcmaster + D_smith + other_gov ~ black + white"
    model = sm_ei.ei(
        formula, data, "total_vap", abstain="rest", mismatch="rescale", regions="county"
    )
    fit = model.fit(200, 0)
    lower, upper = fit.percent_needed("black")[LIMITS[1:]]
    for column in ("county", "District"):
        assert (
            fit.percent_needed("black", units=data[column])["estimate"].between(lower, upper).all()
        )
