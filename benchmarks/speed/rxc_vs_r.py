"""Effective draws a second beside eiPack, and the largest tables. Needs r-cran-eipack.

One estimator gives both effective sizes: the posterior variance over the variance of the means of 20
batches. eiPack's batches are pieces of its chain, and ours are separate fits.
"""

import gzip
import json
import time
from functools import partial

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import (
    BATCHES,
    estimate_ess_per_batch,
    get_data_path,
    measure_peak_memory,
    measure_seconds,
    run_eipack,
)

rosen = partial(sm_ei.ei, model="rosen")


def compare(name, groups, outcomes):
    def fit(seed, draws=1000):
        return sm_ei.EcologicalInferenceRxC(outcomes, groups, groups.sum(axis=1)).fit(draws, seed)

    start = time.perf_counter()
    batches = [fit(seed).draws(counts=True).to_numpy() for seed in range(BATCHES)]
    sm_ei_seconds = (time.perf_counter() - start) / BATCHES
    draws, peer_seconds = run_eipack(groups, outcomes)
    peer_ess = BATCHES * estimate_ess_per_batch(np.array_split(draws, BATCHES))
    sm_ei_ess, point = (
        estimate_ess_per_batch(batches),
        measure_seconds(lambda _: fit(0, 0).estimates(), 11),
    )
    ratio = sm_ei_ess / sm_ei_seconds / (peer_ess / peer_seconds)
    print(
        f"| {name} | {peer_ess:,.0f} in {peer_seconds:.0f} s "
        f"| {sm_ei_ess:,.0f} in {sm_ei_seconds:.2f} s | {ratio:,.0f}× | {point:.3f} s |"
    )


print("| Table | eiPack | sm_ei | Ratio | `draws=0` |\n|---|--:|--:|--:|--:|")
senc = pd.read_csv(get_data_path("truth", "senc.csv"))
compare(
    "senc, 3×3, 212 units", *(senc.filter(regex=side).to_numpy() for side in ("^row_", "^col_"))
)
with gzip.open(get_data_path("truth", "r_by_c.jsonl.gz")) as file:
    problem = next(
        record for record in map(json.loads, file) if np.shape(record["truth"]) == (7, 7)
    )
compare(
    f"New Zealand, 7×7, {len(problem['groups'])} units",
    np.array(problem["groups"]),
    np.array(problem["outcomes"]),
)
for units, side in ((500, 10), (50_000, 4)):
    simulation = sm_ei.simulate_rxc(units, 0.5 * np.eye(side) + 0.5 / side, 0.005, rng=0)
    measure_peak_memory()
    start = time.perf_counter()
    fit = rosen(simulation.formula, simulation.data, "n").fit(rng=0)
    print(
        f"{units:,} units of {side}×{side}: {time.perf_counter() - start:.0f} s, "
        f"{measure_peak_memory():.0f} MB, converged: {fit.converged}"
    )
