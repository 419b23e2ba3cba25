"""The time to read a state's long returns, and to sum a fit over the districts of a plan."""

import warnings

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import measure_peak_memory, measure_seconds

OFFICES = {f"Statewide {letter}": 1 for letter in "ABCDEF"} | {"House": 150, "Senate": 31}


def simulate_returns(count, offices, rng):
    units = pd.DataFrame({"precinct": range(count), "adults": rng.integers(1500, 4000, count)})
    units["black"] = rng.binomial(units["adults"], rng.beta(1, 3, count))
    returns = pd.concat(
        units[["precinct"]].assign(
            office=office,
            district=(district := units["precinct"] * districts // count + 1),
            candidate=f"{name} {office} " + district.astype(str) if max_votes > 5 else name,
            mode=mode,
            votes=rng.integers(0, max_votes, count),
        )
        for office, districts in offices.items()
        for name, max_votes in {"Ames": 200, "Birch": 200, "Write-ins": 5, "Under Votes": 5}.items()
        for mode in ("early", "election day", "mail")
    )
    return returns, units


def time_contests(count, offices):
    returns, units = simulate_returns(count, offices, np.random.default_rng(0))
    models = sm_ei.contests(returns, units, "black", "adults")
    seconds = measure_seconds(lambda _: sm_ei.contests(returns, units, "black", "adults"), 1)
    print(
        f"{len(returns):,} rows to {len(models)} models: {seconds:.1f} s, {measure_peak_memory():.0f} MB"
    )
    return models


def time_plans(fit, unit_count, rng):
    for count in (10, 1000):
        districts = rng.integers(count, size=2 * unit_count)
        plan = pd.DataFrame({"unit": [*range(unit_count)] * 2, "district": districts, "share": 0.5})
        estimates = measure_seconds(lambda _, plan=plan: fit.estimates(units=plan), 1)
        performance = measure_seconds(lambda _, plan=plan: fit.performance(plan, "black"), 1)
        print(f"{count} districts: estimates {estimates:.2f} s, performance {performance:.3f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sm_ei.DataWarning)
    for count in (1050, 10_500):
        time_contests(count, dict.fromkeys(OFFICES, 1))
    fit = next(iter(time_contests(10_500, OFFICES).values())).fit(rng=0)
    time_plans(fit, 10_500, np.random.default_rng(0))
