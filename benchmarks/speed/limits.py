"""Large tables, and a fit at each stated limit: time in plain King fits, peak memory and convergence.

python -m benchmarks.speed limits [part of a job's name ...]
"""

import gc
import sys
import time

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import measure_peak_memory


def make_table_model(units, side, covariates=0, **options):
    """A model of a square table, with covariates of noise."""
    simulation = sm_ei.simulate_rxc(units, 0.5 * np.eye(side) + 0.5 / side, 0.005, rng=0)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(units, covariates))).add_prefix("z")
    formula = f"{simulation.formula} | {' + '.join(noise)}" if covariates else simulation.formula
    return lambda: sm_ei.ei(formula, simulation.data.join(noise), "n", **options)


def assign_regions(units, count):
    return pd.Series(np.arange(units) % count)


def make_king_model(units):
    data = sm_ei.simulate_2x2(units, rng=0).data
    return lambda: sm_ei.ei("t ~ x", data, "n")


# Each gives the model, the draws and ``units=``.
JOBS = {
    "100,000 units of 3×3": lambda: (make_table_model(100_000, 3), 1000, None),
    "The same by district": lambda: (
        make_table_model(100_000, 3),
        1000,
        assign_regions(100_000, 100),
    ),
    "The same in 3,000 regions": lambda: (
        make_table_model(100_000, 3, regions=assign_regions(100_000, 3000)),
        1000,
        None,
    ),
    "500 units of 10×10": lambda: (make_table_model(500, 10), 1000, None),
    "1,000 units of 15×15": lambda: (make_table_model(1000, 15), 1000, None),
    "The same, Rosen": lambda: (make_table_model(1000, 15, model="rosen"), 1000, None),
    "1,000 units of 5×5, 385 parameters": lambda: (make_table_model(1000, 5, 18), 1000, None),
    "The same 385, Rosen": lambda: (make_table_model(1000, 5, 18, model="rosen"), 1000, None),
    "2,400 units of 15×15 in 118 regions": lambda: (
        make_table_model(2400, 15, regions=assign_regions(2400, 118)),
        1000,
        None,
    ),
    "5,500 sets of 3×3": lambda: (make_table_model(22_000, 3), 1000, assign_regions(22_000, 5500)),
    "100,000 draws, 400 units of 2×2": lambda: (make_king_model(400), 100_000, None),
    "100,000 draws, 200 units of 3×3": lambda: (make_table_model(200, 3), 100_000, None),
    "26,666 draws, 50 units of 15×15": lambda: (make_table_model(50, 15), 26_666, None),
}


def time_fit(model, draws, units):
    start = time.process_time()
    fit = model().fit(draws, rng=0)
    fit.estimates(units=units)
    return time.process_time() - start, fit.converged


baseline_seconds = np.median([time_fit(make_king_model(400), 1000, None)[0] for _ in range(9)])
print(f"A plain King fit of 400 units takes {baseline_seconds:.3f} s.\n")
print("| Job | Seconds | King fits | Peak MB | Converged |\n|---|--:|--:|--:|---|")
for name, job in JOBS.items():
    if len(sys.argv) == 1 or any(part in name for part in sys.argv[1:]):
        arguments = job()
        gc.collect()
        measure_peak_memory()
        elapsed_seconds, converged = time_fit(*arguments)
        ratio = elapsed_seconds / baseline_seconds
        cells = f"{elapsed_seconds:.1f} | {ratio:,.0f} | {measure_peak_memory():,.0f} | {converged}"
        print(f"| {name} | {cells} |", flush=True)
