"""The wall time of ``sm-ei`` on each of its examples, including Python's start."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure_command_seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


print(
    f"Importing statsmodels: {measure_command_seconds('-c', 'import statsmodels.formula.api'):.1f} s"
)
for analysis in ("polarization", "transitions", "screen"):
    with tempfile.TemporaryDirectory() as directory:
        measure_command_seconds("-m", "sm_ei", "init", analysis, directory)
        for command in ("check", "run"):
            seconds = measure_command_seconds(
                "-m", "sm_ei", command, Path(directory, "analysis.toml")
            )
            print(f"{command} {analysis}: {seconds:.1f} s")
