"""Formula to estimates, with 1,000 effective draws, beside R's ei with its 99. Needs r-cran-ei.

python -m benchmarks.speed king_vs_r [subsets] [files] [seed]

``subsets`` takes 60 to 400 random rows of King's files, and ``files`` takes each whole.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import sm_ei
from benchmarks.common import get_data_path, measure_seconds, run_parts, run_r

NAMES = ["sample", "matproii", "fultongen", "nj", "census1910", "lavoteall"]
SUBSETS_PER_FILE = 2


def measure_ratio(name, data, covariates):
    formula = " | ".join(["t ~ x", *covariates])

    def measure_fit_seconds():
        return measure_seconds(lambda k: sm_ei.ei(formula, data, "n").fit(rng=k).estimates())

    # The machine's speed varies by the second, so the short job is timed before and after the long one.
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory, "data.csv"))
        before, (peer_seconds,) = measure_fit_seconds(), run_r("ei.R", path, *covariates)
    seconds = (before + measure_fit_seconds()) / 2
    ratio = peer_seconds / seconds
    print(
        f"{name:11}{formula:10}{len(data):6,} {peer_seconds:6.1f} s {seconds:6.3f} s {ratio:4.0f}×"
    )
    return ratio


def read_file(name):
    return pd.read_csv(get_data_path("king", f"{name}.csv"))


def print_summary(ratios):
    print(f"Geometric mean {gmean(ratios):.0f}×, least {min(ratios):.0f}×")


def run_subsets(seed=30):
    rng, ratios = np.random.default_rng(seed), []
    for name in NAMES * SUBSETS_PER_FILE:
        data = read_file(name)
        subset = data.sample(rng.integers(60, min(len(data), 400) + 1), random_state=rng)
        ratios.append(measure_ratio(name, subset, []))
    print_summary(ratios)


def run_files(_seed=0):
    cases = [(name, []) for name in NAMES] + [(name, ["x"]) for name in NAMES[:2]]
    print_summary([measure_ratio(name, read_file(name), columns) for name, columns in cases])


run_parts(run_subsets, run_files)
