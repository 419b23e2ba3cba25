"""Whole jobs, from a formula to ``estimates()``, each as a ratio to another job in the same run.

python -m benchmarks.speed typical_jobs [tables] [large] [worker] [eipack] [units] [seed]

It uses only public calls, so it also runs on an earlier release.
"""

import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import sm_ei
from benchmarks.common import get_data_path, measure_seconds, run_parts
from benchmarks.known_truth import load_tables

warnings.simplefilter("ignore", sm_ei.DataWarning)
OLS_DATA = pd.DataFrame(np.random.default_rng(0).random((10_000, 2)), columns=["t", "x"])


def measure_ols_seconds():
    return measure_seconds(lambda _: smf.ols("t ~ x", OLS_DATA).fit())


def measure_fit_seconds(formula, data, total="n", repeats=3, **options):
    def fit_model(seed):
        sm_ei.ei(formula, data, total, **options).fit(rng=seed).estimates()

    return measure_seconds(fit_model, repeats)


def build_job(case):
    """Return the formula and the table of a problem with known truth."""
    sides = [
        pd.DataFrame(counts).rename(columns=lambda index, stem=stem: f"{stem}{index + 1}")
        for stem, counts in (("t", case.outcomes), ("x", case.groups))
    ]
    formula = " ~ ".join(" + ".join(side.columns) for side in sides)
    return formula, pd.concat(sides, axis=1).assign(n=case.groups.sum(axis=1))


def run_tables(_seed=0):
    rows = []
    for case in load_tables(("third",)):
        options = {name: value for name, value in case.options.items() if name != "same"}
        seconds = measure_fit_seconds(*build_job(case), kind=case.kind, **options)
        rows.append((case.family, len(case.groups), seconds, seconds / measure_ols_seconds()))
    table = pd.DataFrame(rows, columns=["family", "units", "seconds", "ols_fits"])
    print(table.groupby("family").median().round(3))
    print(
        f"Median table: {table['ols_fits'].median():.1f} OLS fits, {table['seconds'].median():.3f} s"
    )


def run_large(seed=0):
    for unit_count in (1000, 10_000, 100_000):
        data = sm_ei.simulate_2x2(unit_count, (0.8, 0.35), (0.2, 0.1), rng=seed).data
        seconds = measure_fit_seconds("t ~ x", data)
        print(
            f"2×2 of {unit_count:,}: {seconds / measure_ols_seconds():.0f} OLS fits, {seconds:.2f} s"
        )


def run_worker(seed=0):
    from distributed import Client

    rxc = sm_ei.simulate_rxc(300, rng=seed)
    jobs = {
        "2×2 of 300": ("t ~ x", sm_ei.simulate_2x2(300, rng=seed).data),
        "2×2 of 3,000": ("t ~ x", sm_ei.simulate_2x2(3000, rng=seed).data),
        "3×3 of 300": (rxc.formula, rxc.data),
    }
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        for name, job in jobs.items():
            ratios = [
                client.submit(measure_fit_seconds, *job, pure=False).result()
                / measure_fit_seconds(*job)
                for _ in range(5)
            ]
            print(f"{name} on a Dask worker: {np.median(ratios):.2f} times as long")


def run_eipack(_seed=0):
    largest = max(load_tables(("third",)), key=lambda case: len(case.groups))
    jobs = {
        "Los Angeles": (
            "pct_delatorre + pct_jones ~ pct_latino + pct_other",
            pd.read_csv(get_data_path("working", "lac_10.csv")),
            "votescast",
        ),
        "South Carolina": (
            "R_mcmaster + D_smith + other_gov ~ white + black",
            pd.read_csv(get_data_path("working", "south_carolina.csv")),
            "total_vap",
        ),
        largest.name: (*build_job(largest), "n"),
    }
    for name, job in jobs.items():
        default, rosen, eipack = (
            measure_fit_seconds(*job, repeats=1, mismatch="rescale", **options)
            for options in ({}, {"model": "rosen"}, {"prior": sm_ei.RxCPrior.eipack()})
        )
        print(
            f"{name}, {len(job[1]):,} units: {eipack:.1f} s, {eipack / default:.1f} times the "
            f"default model and {eipack / rosen:.1f} times Rosen's with our prior"
        )


def run_units(seed=0):
    simulation = sm_ei.simulate_rxc(100_000, rng=seed)
    job = simulation.formula, simulation.data
    fit_seconds = measure_fit_seconds(*job)
    region_seconds = measure_fit_seconds(*job, repeats=1, regions=pd.Series(job[1].index // 50))
    results, start = sm_ei.ei(*job, "n").fit(rng=0), time.perf_counter()
    results.unit_estimates()
    unit_seconds = time.perf_counter() - start
    print(f"3×3 of 100,000: {fit_seconds:.2f} s")
    for name, seconds in (("unit_estimates", unit_seconds), ("with regions", region_seconds)):
        print(f"{name}: {seconds:.1f} s, {seconds / fit_seconds:.1f} times the fit")


if __name__ == "__main__":
    run_parts(run_tables, run_large, run_worker, run_eipack, run_units)
