"""The adjusted answer on real tables."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.intervals import compute_width_over_bounds

ADJUSTED = ["adjusted", "adjusted_lower", "adjusted_upper"]
# The mean error in points of the best of fastei's methods and, in the newer families, ecolRxC.
BEST_PEER = {
    "acs_tract_race": 7.45,
    "cvr_contest_pairs": 6.75,
    "georgia_race_turnout": 11.42,
    "india_sex_turnout": 3.64,
    "louisiana": 6.18,
    "north_carolina": 3.52,
    "nyc_school_race_graduation": 2.92,
    "rcv_first_second": 8.81,
}
NEWER_BEST_PEER = {
    "acs_microdata": 4.69,
    "australia_preference_flows": 6.58,
    "california_surname_party": 4.13,
    "nc_precinct_age_turnout": 5.94,
    "nc_precinct_race_party": 4.85,
    "nc_precinct_race_turnout_party": 5.88,
    "nc_union_transitions": 4.64,
    "ranked_second_choice": 8.64,
    "south_carolina_contests": 5.27,
}


def load_problems(external_data_directory, name):
    with gzip.open(external_data_directory / "truth" / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def score_fit(fit, truth):
    """Return the mean error in points, the coverage, and the intervals' width over the bounds'."""
    table = fit.estimates()
    estimate, lower, upper = table[ADJUSTED].to_numpy().T
    assert fit.converged
    covered = np.mean((lower <= truth) & (truth <= upper))
    return 100 * np.abs(estimate - truth).mean(), covered, compute_width_over_bounds(table)


@pytest.mark.slow
def test_rxc_families_beat_best_peer_and_are_covered(external_data_directory):
    rows = []
    problems = load_problems(external_data_directory, "r_by_c")
    for problem in problems + load_problems(external_data_directory, "more"):
        if problem["family"] in BEST_PEER:
            groups, outcomes, truth = (
                np.array(problem[k]) for k in ("groups", "outcomes", "truth")
            )
            model = sm_ei.EcologicalInferenceContextual(
                outcomes, groups, groups.sum(axis=1), kind=problem.get("kind", "vote")
            )
            rates = (truth / truth.sum(axis=1, keepdims=True)).ravel()
            rows.append((problem["family"], *score_fit(model.fit(rng=0), rates)))
    table = pd.DataFrame(rows, columns=["family", "error", "covered", "width"])
    table = table.groupby("family").mean()
    ratios, covered = table["error"] / pd.Series(BEST_PEER), table["covered"]
    assert ratios.max() < 1 and np.exp(np.log(ratios).mean()) < 0.7
    assert 0.92 < covered.mean() < 0.98 and covered.min() > 0.8 and table["width"].max() < 0.55


@pytest.mark.slow
def test_newer_families_are_accurate_and_covered(external_data_directory):
    rows = []
    for name in ("third", "microdata"):
        for problem in load_problems(external_data_directory, name):
            groups, outcomes, truth = (
                np.array(problem[k]) for k in ("groups", "outcomes", "truth")
            )
            x, t = (
                {label: f"{stem}{index + 1}" for index, label in enumerate(problem.get(key, []))}
                for stem, key in (("x", "group_names"), ("t", "outcome_names"))
            )
            options = {"kind": problem["kind"], "abstain": t.get(problem.get("abstain"))}
            options["zeros"] = [(x[row], t[column]) for row, column in problem.get("zeros") or ()]
            if problem["family"] in ("nc_union_transitions", "south_carolina_contests"):
                options["same"] = {x[label]: t[label] for label in x.keys() & t.keys() - {"Other"}}
            model = sm_ei.EcologicalInferenceContextual(
                outcomes, groups, groups.sum(axis=1), measure="counts", **options
            )
            rates = (truth / truth.sum(axis=1, keepdims=True)).ravel()
            rows.append((problem["family"], *score_fit(model.fit(rng=0), rates)))
    table = (
        pd.DataFrame(rows, columns=["family", "error", "covered", "width"]).groupby("family").mean()
    )
    ratios, covered = table["error"] / pd.Series(NEWER_BEST_PEER), table["covered"]
    assert ratios.max() < 1.15 and np.exp(np.log(ratios).mean()) < 0.7
    assert 0.92 < covered.mean() < 0.98 and covered.min() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["2020_VAP", "2019_CVAP"])
def test_hispanic_turnout_in_washington_is_covered(external_data_directory, stem):
    data, covered = pd.read_csv(external_data_directory / "truth" / "washington_2020.csv"), []
    for _, county in data[data[f"Total_{stem}"] > 0].groupby("County"):
        formula, options = (
            f"Total_2020_Pres ~ White_{stem} + Hispanic_{stem}",
            {"mismatch": "rescale"},
        )
        fit = sm_ei.ei(formula, county, f"Total_{stem}", kind="turnout", **options).fit(rng=0)
        row = fit.estimates().loc[f"Hispanic_{stem}", "Total_2020_Pres"]
        truth = county["Hispanic_bisg"].sum() / county[f"Hispanic_{stem}"].sum()
        covered.append(row["ci_lower"] <= truth <= row["ci_upper"])
    assert sum(covered) >= 4


@pytest.mark.slow
def test_loyalty_in_austria_is_bounded(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "austria_2019_2024.csv")
    same = {f"{party}19": f"{party}24" for party in ("OVP", "SPO", "FPO", "GRUNE", "NEOS")}
    formula = f"{' + '.join(data.columns[11:19])} ~ {' + '.join(data.columns[3:10])}"
    options = {
        "abstain": ("rest", "rest"),
        "same": same,
        "mismatch": "rescale",
        "check_totals": False,
    }

    def estimate_loyalty(level):
        table = data.query("level == @level and roll19 > 0 and roll24 > 0")
        model = sm_ei.ei(formula, table, ("roll19", "roll24"), **options)
        return model.fit(rng=0).estimates().loc[list(same.items())[:4]]

    assert estimate_loyalty("gemeinde").eval("ci_upper - ci_lower").max() < 0.3
    assert estimate_loyalty("bezirk")["ci_lower"].min() > 0.3


@pytest.mark.slow
def test_2x2_problems_converge_and_are_covered(external_data_directory):
    rows = []
    for problem in load_problems(external_data_directory, "two_by_two"):
        fit = sm_ei.EcologicalInference(problem["outcome"], problem["group"], problem["total"]).fit(
            rng=0
        )
        truth = np.column_stack([problem["truth"], 1 - np.array(problem["truth"])]).ravel()
        rows.append(score_fit(fit, truth))
    error, covered, width = np.mean(rows, axis=0)
    assert len(rows) > 150 and error < 2.65 and 0.92 < covered < 0.985 and width < 0.39


@pytest.mark.slow
def test_estimates_ignore_write_ins(external_data_directory):
    """In these large units, their residuals would tell much about the others'."""
    name = "King County, Washington: race x education"
    (problem,) = (
        problem
        for problem in load_problems(external_data_directory, "more")
        if name in problem["name"]
    )
    groups, outcomes = np.array(problem["groups"]), np.array(problem["outcomes"])
    n = groups.sum(axis=1)
    write_ins = np.random.default_rng(0).poisson(n / 1000)
    before, after = (
        sm_ei.EcologicalInferenceContextual(side, groups, n).fit(rng=0).estimates()[ADJUSTED]
        for side in (
            outcomes,
            np.column_stack([outcomes * (1 - write_ins / n)[:, None], write_ins]),
        )
    )
    np.testing.assert_allclose(after.loc[before.index], before, atol=0.02)


@pytest.fixture
def corona(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "corona_2006.csv")
    formula = f"{' + '.join(data.columns[4:])} ~ pct_latino + pct_other"
    return data, lambda table, seed: sm_ei.ei(formula, table, "totvote", kind="vote").fit(rng=seed)


@pytest.mark.slow
def test_corona_limits_are_stable_across_seeds(corona):
    data, fit = corona
    assert np.ptp([fit(data, seed).estimates()[ADJUSTED] for seed in range(8)], axis=0).max() < 0.02


@pytest.mark.slow
def test_corona_is_not_polarized_after_shuffling(corona):
    (data, fit), rng = corona, np.random.default_rng(0)
    shuffled = (data.assign(pct_latino=rng.permutation(data["pct_latino"])) for _ in range(15))
    fits = (fit(table.eval("pct_other = 1 - pct_latino"), 0) for table in shuffled)
    tables = [results.polarization("pct_latino", "pct_other") for results in fits]
    assert np.median([table["polarized"].iloc[0] for table in tables]) < 0.3


def test_south_carolina_black_voters_are_not_unanimous(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "south_carolina.csv", low_memory=False)
    formula, options = "D_smith + R_mcmaster ~ black + white", {"mismatch": "rescale"}
    fit = sm_ei.ei(formula, data, "total_vap", abstain="rest", **options).fit(400, 0)
    estimate, lower, _ = fit.estimates(among="voters").loc[("black", "D_smith"), ADJUSTED]
    assert 0.9 < estimate < 0.99 and lower < 0.95
    assert fit.polarization("black", "white")["polarized"].iloc[0] > 0.95
