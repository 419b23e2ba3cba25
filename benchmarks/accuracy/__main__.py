"""Error and coverage, on real tables with known answers and on simulations."""

from benchmarks.common import run_group

run_group(__package__)
