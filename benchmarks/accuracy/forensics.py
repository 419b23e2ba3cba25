"""What the tests for widespread patterns find in real returns, their false alarms, power and speed.

python -m benchmarks.accuracy forensics [part [runs]]

The parts are speed, real, clean, power and redraw.

``redraw`` shows why the null distribution is not simulated by redrawing each count at its own
observed rate: with extreme rates, that finds spikes and uneven last digits in a clean table.
"""

import bisect
import time

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from benchmarks.common import get_data_path, measure_peak_memory, run_parts
from benchmarks.screening_tables import load_communes, load_counties, load_moscow, load_russia

# By scenario: the median turnout, the median share, and the standard deviation of their logits.
SCENARIOS = {
    "typical": (0.6, 0.45, 0.4),
    "equal rates": (0.6, 0.45, 0),
    "extreme rates": (0.96, 0.02, 0.4),
    "equal extreme rates": (0.96, 0.02, 0),
}


def load_austria():
    data = pd.read_csv(get_data_path("working", "austria_2019_2024.csv")).query(
        "level == 'gemeinde'"
    )
    votes = data.filter(regex=r"^(?!roll).*24$")
    return data.assign(cast=votes.sum(axis=1)), list(votes)


def load_rolls():
    return {
        "Russian stations": load_russia()["roll"].to_numpy(),
        "French communes": load_communes()["n1"].to_numpy(),
        "US counties": (load_counties()["n20"] * 1.5).to_numpy(int),
    }


def simulate_election(rolls, unit_count, rng, scenario="typical"):
    *medians, sd = SCENARIOS[scenario]
    turnout, share = special.expit(special.logit(medians) + sd * rng.normal(size=(unit_count, 2))).T
    roll = rng.choice(rolls, unit_count)
    cast = rng.binomial(roll, turnout)
    return pd.DataFrame({"roll": roll, "cast": cast, "votes": rng.binomial(cast, share)})


def run_tests(data, regions=None):
    options = {"measure": "counts", "check_totals": False}
    return sm_ei.run_forensics(data, "votes", "cast", "roll", regions, **options)


def list_flagged_regions(results):
    return list(results.get_tests(by_region=True).query("flagged").index.unique("region"))


def run_real():
    saratov = pd.read_csv(get_data_path("working", "saratov_2016.csv"))
    tables = {"Russia": (load_russia(), "region"), "Moscow": (load_moscow(), None)}
    for name, (data, regions) in (tables | {"Saratov": (saratov, None)}).items():
        results = sm_ei.run_forensics(data, "winner", "cast", "roll", regions)
        print(name, results.nobs, results.get_tests().to_string(), results.get_spikes(), sep="\n")
        if regions:
            print(list_flagged_regions(results))
    austria, parties = load_austria()
    for party in parties:
        results = sm_ei.run_forensics(austria, party, "cast", "roll24", "land", missing="drop")
        print(f"Austria, {party}: {results.patterns.count_flags(0.05)} flags")
    france = load_communes().eval("cast1 = n1 - abst").eval("cast2 = n2 - abst2")
    first_round = ["macron", "lepen", "fillon", "melenchon", "hamon", "dupont"]
    for votes, number in [*((name, 1) for name in first_round), ("macron2", 2), ("lepen2", 2)]:
        columns, options = (votes, f"cast{number}", f"n{number}"), {"measure": "counts"}
        results = sm_ei.run_forensics(france, *columns, "dept", **options)
        flags = [
            sm_ei.run_forensics(part, *columns, **options).get_tests()["flagged"].any()
            for _, part in france.groupby("dept")
        ]
        print(
            f"France, {votes}: {results.get_tests()['flagged'].sum()} flags in the whole table, regions "
            f"{list_flagged_regions(results)}; one by one, {sum(flags)} of {len(flags)} departments"
        )


def run_clean(runs=200):
    """The percent of clean elections with any flag. Larger tables get fewer runs."""
    print("Columns:", list(SCENARIOS))
    designs = [(1000, 1, runs), (10_000, 20, runs // 4), (100_000, 85, runs // 50)]
    for name, rolls in load_rolls().items():
        for unit_count, region_count, run_count in designs:
            rng, counts = np.random.default_rng(0), []
            regions = np.arange(unit_count) % region_count
            for scenario in SCENARIOS:
                tables = (
                    simulate_election(rolls, unit_count, rng, scenario) for _ in range(run_count)
                )
                counts.append(
                    sum(run_tests(t, regions).patterns.count_flags(0.05) > 0 for t in tables)
                )
            print(
                f"{name}, {unit_count:,} in {region_count} regions: {counts} of {run_count}",
                flush=True,
            )


# Each takes a clean table and returns every unit's altered votes.
ALTERATIONS = {
    "rounded to a whole percentage": lambda d: (100 * d.votes / d.cast).round() * d.cast / 100,
    "copied: 62.2%": lambda d: 0.622 * d.cast,
    "rounded to ten votes": lambda d: np.minimum(d.votes.round(-1), d.cast),
}


def is_detected(rolls, unit_count, alter, share, runs):
    """Whether four runs in five have a flag, when ``share`` of the units are altered."""
    rng, miss_count = np.random.default_rng(1), 0
    for _ in range(runs):
        data = simulate_election(rolls, unit_count, rng).query("cast > 0")
        data["votes"] = data["votes"].mask(data.index < share * unit_count, alter(data).round())
        miss_count += not run_tests(data).get_tests()["flagged"].any()
        if miss_count > runs / 5:
            return False
    return True


def run_power(runs=100):
    """The least share of altered units that is found, on a grid with steps of 10%."""
    shares = 0.001 * 1.1 ** np.arange(64)
    for name, rolls in list(load_rolls().items())[:2]:
        for description, alter in ALTERATIONS.items():
            for unit_count in (1000, 10_000):
                index = bisect.bisect_left(
                    shares,
                    True,
                    key=lambda share: is_detected(rolls, unit_count, alter, share, runs),
                )
                print(f"{name}, {description}, {unit_count:,}: {shares[index]:.2%}", flush=True)


def run_redraw(runs=200):
    """The largest z-scores of a clean table, if each count is redrawn at its own rate as the null."""
    rng = np.random.default_rng(0)
    data = simulate_election(load_rolls()["Russian stations"], 100_000, rng, "extreme rates")
    data = data.query("cast >= 100")
    draws = np.vstack(
        [data.votes, rng.binomial(data.cast, data.votes / data.cast, (runs, len(data)))]
    )
    bins = np.rint(1000 * (draws + rng.uniform(-0.5, 0.5, draws.shape)) / data.cast.to_numpy())
    for name, cells, tested in [
        ("spikes", bins, range(10, 100)),
        ("last_digits", draws % 10, range(10)),
    ]:
        observed, *simulated = np.array([(cells == cell).sum(axis=1) for cell in tested]).T
        scores = (observed - np.mean(simulated, axis=0)) / np.std(simulated, axis=0)
        pvalue = run_tests(data).get_tests().loc[(name, "share"), "pvalue"]
        print(f"{name}: z = {scores.max():.1f} by redrawing; our p-value is {pvalue:.2g}")


def run_speed():
    rng = np.random.default_rng(0)
    data = simulate_election(np.ceil(rng.lognormal(6.7, 0.8, 100_000)).astype(int), 100_000, rng)
    data["region"] = rng.integers(85, size=len(data))
    measure_peak_memory()
    start = time.process_time(), time.perf_counter()
    results = sm_ei.run_forensics(data, "votes", "cast", "roll", "region")
    results.summary()
    results.get_tests(by_region=True)
    print(
        f"{len(data):,} units in 85 regions: {time.process_time() - start[0]:.1f} s of CPU, "
        f"{time.perf_counter() - start[1]:.1f} s elapsed, {measure_peak_memory():.0f} MB at the peak"
    )


if __name__ == "__main__":
    run_parts(run_speed, run_real, run_clean, run_power, run_redraw)
