"""King's model with covariates: its cost with many of them, and whether it converges on real data.

python -m benchmarks.speed king_covariates [noise] [counties] [x]

Times are CPU seconds from formula to estimates, and multiples of a plain fit of 400 units.
"""

import time
import warnings

import numpy as np
import pandas as pd

import sm_ei
from benchmarks import known_truth
from benchmarks.common import get_data_path, measure_peak_memory, run_parts

STATES = [
    ["Ohio", "Michigan", "Indiana"],
    ["Georgia"],
    ["Texas"],
    ["Illinois", "Wisconsin"],
    ["Kentucky", "Tennessee"],
    ["Virginia"],
    ["Kansas", "Nebraska"],
    ["Alabama", "Mississippi"],
]


def time_fit(formula, data, total="n", seed=0):
    start = time.process_time()
    fit = sm_ei.ei(formula, data, total, model="king").fit(rng=seed)
    fit.estimates()
    return time.process_time() - start, fit


def run_noise():
    """400 units with rates near 0.9 and 0.1, and covariates that have no effect. Five tables each."""
    baseline_data = sm_ei.simulate_2x2(400, rng=0).data
    print(
        "| Covariates | Converged | Median, plain fits | Slowest | Peak MB |\n|--:|--:|--:|--:|--:|"
    )
    for count in (4, 12, 20):
        names, ratios, converged = [f"z{k}" for k in range(count)], [], 0
        measure_peak_memory()
        for seed in range(10, 15):
            data = sm_ei.simulate_2x2(400, (0.9, 0.1), (0.1, 0.1), rng=seed).data
            data[names] = np.random.default_rng(100 + seed).normal(size=(400, count))
            unit = np.median([time_fit("t ~ x", baseline_data, seed=k)[0] for k in range(5)])
            elapsed_seconds, fit = time_fit("t ~ x | " + " + ".join(names), data)
            ratios.append(elapsed_seconds / unit)
            converged += fit.converged
        figures = np.median(ratios), max(ratios), measure_peak_memory()
        print(
            f"| {count} | {converged} of 5 |",
            *(f"{figure:.0f} |" for figure in figures),
            flush=True,
        )


def run_counties():
    """The 2020 vote by each of two groups, with each of two covariates, in eight sets of states."""
    data = pd.read_csv(get_data_path("working", "us_counties.csv"))
    print_convergence(
        (states[0], f"dem20 ~ {group} | {covariate}", data[data["state"].isin(states)], "n20")
        for states in STATES
        for group in ("black", "hisp")
        for covariate in ("rural", "linc")
    )


def run_x():
    """The real 2×2 problems, with X as a covariate of either group or both."""

    def build_table(case):
        total = case.groups.sum(axis=1)
        shares = {"x": case.groups[:, 0] / total, "t": case.outcomes[:, 0] / total}
        return pd.DataFrame({"n": total, **shares})

    print_convergence(
        (case.name, f"t ~ x | {covariates}", build_table(case), "n")
        for case in known_truth.load_two_by_twos(["two_by_two"])
        for covariates in ("x", "x | 1", "1 | x")
    )


def print_convergence(problems):
    times, failed = [], 0
    for name, *problem in problems:
        elapsed_seconds, fit = time_fit(*problem)
        times.append(elapsed_seconds)
        failed += not fit.converged
        if elapsed_seconds > 5 or not fit.converged:
            print(
                f"{name}, {problem[0]}: {elapsed_seconds:.1f} s", *fit.record.problems, flush=True
            )
    print(
        f"{len(times) - failed} of {len(times)} converged. Median {np.median(times):.2f} s, "
        f"mean {np.mean(times):.2f} s, slowest {max(times):.1f} s"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # convergence is counted instead
    run_parts(run_noise, run_counties, run_x)
