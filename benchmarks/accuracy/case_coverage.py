"""Error and coverage of ``seats=`` and ``percent_needed``, on simulated voters and real tables.

``percent_needed`` is of all the units as one area; ``area_coverage.py`` scores its default interval.
The argument is the number of simulated elections for each row.

The real ballots for ``seats=`` are two or three single-seat contests from one set of cast vote
records, stacked as one contest. They reuse contests, so the scored quantities are dependent. The
marks on one ballot are dependent too, so the residual tests often fail and Rosen's own intervals
are too short.

The real tables are among those on which the prior was tuned. In most of North Carolina's, the true
``percent_needed`` is 0, which is easy to estimate. The mean error excludes elections in which the
estimate or the truth is that no share suffices. ``performance`` is not scored: it estimates only
the group's preference, and its votes are weighted sums.
"""

import itertools
import os
import sys

import numpy as np
import pandas as pd

import sm_ei
from benchmarks import known_truth
from tests.elections import compute_true_break_even, simulate_election

AT_LARGE = {
    "2 of 4": {"appeal": [[5, 3, 1, 1], [1, 1, 3, 3]], "seats": 2},
    "2 of 4, nearly unanimous": {"appeal": [[60, 30, 1, 1], [1, 1, 20, 20]], "seats": 2},
    "3 of 6": {"appeal": [[6, 4, 2, 1, 1, 1], [1, 1, 2, 3, 4, 3]], "seats": 3},
    "3 of 5, bullet voting": {
        "appeal": [[30, 1, 1, 1, 1], [1, 3, 4, 3, 2]],
        "seats": 3,
        "bullet": (0.7, 0.15),
    },
    "2 of 4, with turnout": {
        "appeal": [[9, 3, 1, 1], [1, 1, 3, 3]],
        "seats": 2,
        "bullet": (0.4, 0.1),
        "turnout": (0.45, 0.6),
    },
}
ONE_SEAT = {
    "two candidates": {"appeal": [[9, 1], [1, 3]], "turnout": (0.45, 0.6)},
    "much crossover": {"appeal": [[9, 1], [4, 5]], "turnout": (0.5, 0.55)},
    "three candidates": {"appeal": [[6, 1, 1], [1, 3, 2]], "turnout": (0.4, 0.6)},
    "weak cohesion": {"appeal": [[6, 5], [1, 2]], "turnout": (0.4, 0.6)},
}


def score_at_large(seed, options):
    simulation, absent = simulate_election(seed=seed, **options), "turnout" in options
    formula, abstain = "absent + " * absent + simulation.formula, "absent" if absent else None
    model = sm_ei.ei(formula, simulation.data, "people", seats=options["seats"], abstain=abstain)
    table = model.fit(400, seed).estimates(among="voters" if absent else None)
    return table[table.index.isin(simulation.candidates, "outcome")].assign(
        truth=simulation.rates.ravel()
    )


def score_one_seat(seed, options):
    simulation = simulate_election(seed=seed, **options)
    fit = sm_ei.ei(simulation.formula, simulation.data, "people", abstain="rest").fit(400, seed)
    row = fit.percent_needed("black", candidate="a", units=np.ones(fit.nobs, bool)).to_dict()
    return pd.DataFrame([row]).assign(truth=simulation.break_even)


def score_stacked_contests(cases, seats):
    """Real ballots: several contests that share their groups, as one contest of several seats.

    Each contest's two leaders are the candidates. Groups under a tenth of the voters are not scored.
    """
    for contests in itertools.combinations(cases, seats):
        groups = contests[0].groups
        if all(np.array_equal(case.groups, groups) for case in contests):
            leaders = [
                case.cells[:, :, np.argsort(-case.outcomes.sum(axis=0))[:2]] for case in contests
            ]
            cells, people = np.concatenate(leaders, axis=2), groups.sum(axis=0)
            model = sm_ei.EcologicalInferenceContextual(
                cells.sum(axis=1), groups, groups.sum(axis=1), seats=seats, measure="counts"
            )
            table = model.fit(400, 0).estimates().drop("rest", level="outcome", errors="ignore")
            table["truth"] = (cells.sum(axis=0) / people[:, None]).ravel()
            yield table[np.repeat(people > people.sum() / 10, cells.shape[2])]


def score_registration(cases):
    """Real tables of race by party, with each group of over a tenth of the people in turn."""
    for case in cases:
        fit, people = case.build_model("vote").fit(400, 0), case.groups.sum(axis=0)
        totals = fit.posterior.totals
        for k in np.flatnonzero((people > people.sum() / 10) & (people < people.sum() * 0.5)):
            row = fit.percent_needed(totals.group_names[k], units=np.ones(fit.nobs, bool)).to_dict()
            votes = np.array([case.truth[k], case.truth.sum(axis=0) - case.truth[k]])
            sides = np.array([people[k], people.sum() - people[k]])
            truth = compute_true_break_even(
                votes, sides, totals.outcome_names.index(row["preferred"])
            )
            yield pd.DataFrame([row]).assign(truth=truth)


def score(tables):
    """In points. Errors are of the cases in which the estimate and the truth are both finite."""
    table = pd.concat(tables)
    finite = table[np.isfinite(table["estimate"] + table["truth"])]
    return {
        "quantities": len(table),
        "infinite": len(table) - len(finite),
        "mean error": 100 * np.abs(finite["estimate"] - finite["truth"]).mean(),
        "95% covers": 100 * table["truth"].between(table["ci_lower"], table["ci_upper"]).mean(),
        "median width": 100 * (finite["ci_upper"] - finite["ci_lower"]).median(),
    }


def main(count):
    rows = {}
    for run, cases in ((score_at_large, AT_LARGE), (score_one_seat, ONE_SEAT)):
        for (name, options), context in itertools.product(cases.items(), (0.0, 0.2)):
            tables = (run(seed, options | {"context": context}) for seed in range(count))
            rows[run.__name__.removeprefix("score_"), f"{name}, context {context}"] = score(tables)
    if "SM_EI_OUTSIDE_DATA" in os.environ:
        real = known_truth.load_tables()
        for seats in (2, 3):
            ballots = [case for case in real if case.family == "cvr_contest_pairs"]
            rows["at_large", f"real ballots, {seats} seats"] = score(
                score_stacked_contests(ballots, seats)
            )
        for family in ("louisiana", "north_carolina"):
            rows["one_seat", family] = score(
                score_registration(c for c in real if c.family == family)
            )
    print(pd.DataFrame(rows).T.round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
