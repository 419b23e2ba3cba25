"""Each method of ``compare_methods`` on real tables. It writes the figures that reports quote.

python -m benchmarks.accuracy methods [METHOD ...]

The error is the mean distance of a table's rates from the truth, averaged over the tables. A method
is scored on the rates that it answers, and an answer with no interval counts as not covered. Each source
gives at most 8 tables, evenly spaced. Naming methods updates only their rows of the file; ``rosen`` and
``iterative`` are much slower than the others.
"""

import sys
import warnings
from pathlib import Path

import pandas as pd

from benchmarks import known_truth
from sm_ei.ecological.analysis import error_rates
from sm_ei.ecological.analysis.error_rates import LEAST_GROUP, METHODS

NAMES = sys.argv[1:] or list(METHODS)
FAMILIES = {
    "Race by party": ["louisiana", "north_carolina", "nc_precinct_race_party"],
    "Surname by party": ["california_surname_party"],
    "Turnout of the registered, by race": ["georgia_race_turnout"],
    "Turnout of the registered, by age or party": [
        "maryland_party_turnout",
        "nc_precinct_age_turnout",
    ],
    "Turnout of adults or citizens": ["washington_adults", "washington_citizens"],
    "Two elections": ["nc_union_transitions"],
    "Two votes on one ballot": ["new_zealand", "scotland", "south_carolina_contests"],
    "Census traits": ["acs_tract_race", "census_race_age", "acs_microdata"],
}


def score_case(family, case):
    """A row for each method and rate of a large group."""
    fit = case.build_described_model().fit(rng=0)
    table, sizes = fit.compare_methods(NAMES, among="all"), case.truth.sum(axis=1)
    table = table.loc[fit.posterior.totals.outcome_names]
    for group, size, counts in zip(table.columns.unique("group"), sizes, case.truth, strict=False):
        for method in NAMES if size >= LEAST_GROUP * sizes.sum() else ():
            estimates, truth = table.xs((group, method), axis=1, level=[0, 1]), counts / size
            answered = estimates["estimate"].notna()
            inside = (estimates["ci_lower"] - 1e-7 <= truth) & (
                truth <= estimates["ci_upper"] + 1e-7
            )
            yield pd.DataFrame(
                {
                    "family": family,
                    "method": method,
                    "name": f"{case.family} {case.name}",
                    "error": 100 * (estimates["estimate"] - truth).abs(),
                    "covered": 100 * inside.astype(float).where(answered),
                    "answered": 100 * answered,
                }
            )


warnings.simplefilter("ignore")
cases = known_truth.load_all_cases()
scores = pd.concat(
    part
    for family, sources in FAMILIES.items()
    for source in sources
    for case in known_truth.sample_evenly([case for case in cases if case.family == source], 8)
    for part in score_case(family, case)
)
by_table = scores.groupby(["family", "method", "name"], sort=False).mean()
groups = by_table.groupby(["family", "method"], sort=False)
table = pd.concat([groups.size().rename("tables"), groups.mean().round(1)], axis=1)
table = table.combine_first(error_rates.read_error_rates()).astype({"tables": int})
table.to_csv(Path(error_rates.__file__).with_suffix(".csv"))
print(table.to_string())
