"""Time and memory, alone and beside the peers."""

from benchmarks.common import run_group

run_group(__package__)
