"""The scripts that choose the package's constants, with each family left out."""

from benchmarks.common import run_group

run_group(__package__)
