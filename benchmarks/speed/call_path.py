"""The source files and functions that a 2×2 ``ei().fit().estimates()`` runs."""

import cProfile
import pstats
from collections import Counter
from pathlib import Path

import sm_ei

PACKAGE_DIRECTORY = Path(sm_ei.__file__).parent
data = sm_ei.simulate_2x2(100, rng=0).data


def fit_model():
    sm_ei.ei("t ~ x", data, "n").fit(rng=0).estimates()


fit_model()  # so that imports are not counted
with cProfile.Profile() as profile:
    fit_model()
paths = [Path(filename) for filename, _, _ in pstats.Stats(profile).stats]
counts = Counter(path for path in paths if path.is_relative_to(PACKAGE_DIRECTORY))
for path, count in sorted(counts.items()):
    print(f"{count:4} {path.relative_to(PACKAGE_DIRECTORY)}")
print(f"{counts.total()} functions in {len(counts)} files")
