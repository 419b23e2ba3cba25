"""The Word report of 38 Baton Rouge contests, with two plans and all five methods, beside its fits."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import get_data_path

returns, units, crosswalk, blocks = (
    pd.read_csv(get_data_path("working", f"baton_rouge_{name}"), low_memory=False)
    for name in ("returns.csv.gz", "vtds_2020.csv", "crosswalk.csv", "blocks.csv")
)
groups = ["vap_black", "vap_white"]
with warnings.catch_warnings(action="ignore"):
    contests = sm_ei.contests(
        returns[(returns["date"] < "2025") & ~returns["office"].str.startswith("State ")],
        units,
        groups,
        "vap",
        ["county", "vtd"],
        crosswalk=crosswalk,
        primary={"2020-07-11": True, "2024-03-23": True},
        mismatch="rescale",
    )


def build_plan(order):
    """Four districts of equal population, filled with the blocks in ``order``."""
    ordered = blocks.iloc[np.argsort(order, kind="stable")]
    districts = np.minimum(4 * ordered["vap"].cumsum() // ordered["vap"].sum(), 3) + 1
    table = ordered.assign(district=districts)
    return sm_ei.build_plan(table, ["county", "precinct"], "district", "vap", contests.areas)


precincts = blocks.groupby(["county", "precinct"])[["vap_black", "vap"]].transform("sum")
plans = {
    "By tract": build_plan(blocks["block"].to_numpy()),
    "By race": build_plan(-(precincts["vap_black"] / precincts["vap"]).to_numpy()),
}
start = time.process_time()
fits = sm_ei.fit_many(contests, rng=0)
fit_seconds = time.process_time() - start
with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(record=True) as caught:
    sm_ei.report(fits, Path(directory, "report.docx"), groups=groups, plan=plans)
report_seconds = time.process_time() - start - fit_seconds
print(
    f"{len(fits)} fits: {fit_seconds:.1f} s. Report: {report_seconds:.1f} s, with {len(caught)} warnings."
)
print(f"Ratio: {report_seconds / fit_seconds:.1f}")
