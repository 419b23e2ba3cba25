"""What a simulated poll adds on the real tables, and how often a poll is said to conflict with them.

python -m benchmarks.accuracy surveys [newer] [older]

A poll has 1,500 respondents, a design effect of 2, and a normal error of sd 0.15 in each cell's log. A
wrong poll has 30 points of its largest group moved from that group's first outcome to its second.

No real poll with known truth is scored.
"""

import warnings

import numpy as np
import pandas as pd

import sm_ei
from benchmarks import known_truth
from benchmarks.common import run_parts
from benchmarks.known_truth import average_by_family, print_table, score_draws
from sm_ei.numerics.raking import rake_exactly


def simulate_poll(truth, rng):
    weights = truth * np.exp(rng.normal(0, 0.15, truth.shape))
    return 2 * rng.multinomial(750, (weights / weights.sum()).ravel()).reshape(truth.shape)


def fit_with_poll(case, counts):
    groups, outcomes = (
        [f"{stem}{index + 1}" for index in range(size)]
        for stem, size in zip("xt", counts.shape, strict=True)
    )
    survey = sm_ei.Survey(pd.DataFrame(counts, groups, outcomes))
    with warnings.catch_warnings(action="ignore"):
        return case.build_described_model(survey=survey).fit(rng=0)


def score_case(seed, case):
    rng = np.random.default_rng(seed)
    poll, wrong = simulate_poll(case.truth, rng), case.truth.copy()
    group = (wrong.sum(axis=1) * (np.count_nonzero(wrong, axis=1) > 1)).argmax()
    first, second = np.argsort(-wrong[group])[:2]
    wrong[group, [first, second]] += min(0.3 * wrong[group].sum(), wrong[group, first]) * np.array(
        [-1, 1]
    )
    fit = fit_with_poll(case, poll)
    alone, both = (
        score_draws(case, results.posterior.totals.counts[0])
        for results in (case.build_described_model().fit(rng=0), fit)
    )
    is_possible = fit.posterior.totals.count_bounds[1, 0] > 0
    raked = rake_exactly((poll + 0.5) * is_possible, case.truth.sum(axis=1), case.truth.sum(axis=0))
    wrong_check = fit_with_poll(case, simulate_poll(wrong * is_possible, rng)).get_survey_check()
    return {
        "error": both["error"],
        "95%": both["95%"],
        "width": both["width"],
        "error alone": alone["error"],
        "width alone": alone["width"],
        "error raked": score_draws(case, raked[..., None])["error"],
        "conflict %": 100 * fit.get_survey_check()["conflict"].any(),
        "wrong poll's conflict %": 100 * wrong_check["conflict"].any(),
    }


def score_files(files, max_count):
    tables = known_truth.load_tables(files)
    cases = [
        case
        for family in dict.fromkeys(case.family for case in tables)
        for case in known_truth.sample_evenly(
            [case for case in tables if case.family == family], max_count
        )
    ]
    table = average_by_family(cases, [score_case(seed, case) for seed, case in enumerate(cases)])
    baselines = known_truth.FAMILIES.loc[table.index]
    table["release_error_ratio"] = table["error"] / baselines["release_error"]
    table["error_ratio"] = table["error"] / table.pop("error alone")
    table["width_ratio"] = table["width"] / table.pop("width alone")
    table["raked_ratio"] = table["error"] / table.pop("error raked")
    print_table("With a poll, over the returns alone and over the poll raked to the margins", table)


def run_newer():
    score_files(known_truth.NEWER_FILES, 25)


def run_older():
    score_files(known_truth.OLDER_FILES, 12)


if __name__ == "__main__":
    run_parts(run_newer, run_older)
