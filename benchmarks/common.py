"""What the benchmarks share."""

import ast
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

BATCHES = 20


def run_group(package):
    """Run the module of ``package`` that the first argument names, or list the modules."""
    directory = Path(__file__).with_name(package.rpartition(".")[2])
    paths = {path.stem: path for path in sorted(directory.glob("[!_]*.py"))}
    if len(sys.argv) < 2 or sys.argv[1] not in paths:
        print(f"usage: python -m {package} NAME [ARGUMENT ...]\n")
        for name, path in paths.items():
            summary = ast.get_docstring(ast.parse(path.read_text("utf-8"))).partition("\n\n")[0]
            print(f"{name:22}{' '.join(summary.split())}")
        sys.exit(2 if sys.argv[1:] else 0)
    runpy.run_module(f"{package}.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)


def run_parts(*functions):
    """Call the ``run_<part>`` functions that the arguments name, or all, with any numeric arguments."""
    parts = {function.__name__.removeprefix("run_"): function for function in functions}
    numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or parts:
        parts[name](*numbers)


def get_data_path(*parts):
    """A file among other people's data, whose directory SM_EI_OUTSIDE_DATA names."""
    return Path(os.environ["SM_EI_OUTSIDE_DATA"], *parts)


def measure_seconds(job, repeats=5):
    """The median time of ``job(k)``, after one call to warm up."""
    times = []
    for k in range(repeats + 1):
        start = time.perf_counter()
        job(k)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def run_r(script, *arguments):
    """The numbers on the last line that a script in the directory ``r`` prints."""
    command = ["Rscript", Path(__file__).with_name("r") / script, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(word) for word in output.strip().splitlines()[-1].split()]


def run_eipack(groups, outcomes, thin=25):
    """eiPack's 2,000 draws by (draw, group, outcome), and its seconds. It needs whole people."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{stem}.csv") for stem in "god"]
        for path, table in zip(paths, (groups, outcomes), strict=False):
            integer_counts = np.diff(np.rint(np.cumsum(table, axis=1)), prepend=0).astype(int)
            pd.DataFrame(integer_counts).add_prefix(path.stem).to_csv(path, index=False)
        (elapsed_seconds,) = run_r("eipack.R", *paths, thin)
        draws = pd.read_csv(paths[2]).to_numpy()
    return draws.reshape(len(draws), -1, groups.shape[1]).swapaxes(1, 2), elapsed_seconds


def estimate_ess_per_batch(batches):
    """The median over the cells, since the least of many noisy ratios is mostly noise."""
    return np.median(
        np.concatenate(batches).var(axis=0)
        / np.var([batch.mean(axis=0) for batch in batches], axis=0, ddof=1)
    )


def simulate_regression_table(rows, terms=6, seed=0):
    """Counts ``y`` out of ``n``, whose rate depends on the first four of ``x1``, ``x2``, …"""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + 0.5 * rng.normal(size=(rows, 1))
    n = np.ceil(rng.lognormal(9.5, 0.8, rows))
    y = np.ceil(
        (np.sqrt(n) * (0.15 + 0.005 * x[:, :4].sum(axis=1)) + 0.7 * rng.normal(size=rows)) ** 2
    )
    return pd.DataFrame(x, columns=[f"x{k + 1}" for k in range(terms)]).assign(n=n, y=y)


def measure_peak_memory():
    """The process's peak memory in megabytes on Linux, since the last time that this was called."""
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kilobytes) / 1000
