"""31 covariate models of the overseas ballots, fitted and averaged, beside R's ei; and all of
Smith's subsets. Needs r-cran-ei. R takes minutes, so pass a number to time only that many of its fits."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import sm_ei
from benchmarks.common import measure_seconds, run_r

residents = sm_ei.datasets.load_florida_2000()
terms = ["lpop", "whit", "lblac", "lhisp", "o65", "hsed", "coll", "inco", "pbush", "pbrow", "pnade"]
shares = residents[
    ["gore", "harris", "hagelin", "buchanan", "mcreynolds", "phillips", "moorehead"]
].div(residents["n"], axis=0)
covariates = (
    residents[terms].join(shares.add_prefix("p")).join(residents[terms].rank().add_prefix("rank_"))
)
data = sm_ei.datasets.load_florida_overseas().query("ballots > 0").join(covariates)
data = data.assign(
    n=data["ballots"],
    x=data["invalid"] / data["ballots"],
    t=data["gore"] / data["ballots"],
    lballots=np.log(data["ballots"]),
)
names = ["x", "lballots", *covariates]
data[names[1:]] = data[names[1:]].apply(lambda column: (column - column.min()) / np.ptp(column))


def fit_average(seed):
    return sm_ei.bma(
        sm_ei.fit_many(
            {z: sm_ei.ei(f"t ~ x | {z}", data, total="n", model="king") for z in names}, rng=seed
        )
    ).estimates()


sm_ei_seconds, timed_names = (
    measure_seconds(fit_average, 3),
    names[: int(sys.argv[1]) if len(sys.argv) > 1 else None],
)
with tempfile.TemporaryDirectory() as directory:
    data.to_csv(Path(directory, "overseas.csv"))
    peer_seconds = np.mean([run_r("ei.R", Path(directory, "overseas.csv"), z) for z in timed_names])
print(
    f"{len(names)} models: {sm_ei_seconds:.2f} s. R's ei: {peer_seconds:.1f} s each, "
    f"over {len(timed_names)} of them. Ratio {peer_seconds * len(names) / sm_ei_seconds:.0f}×"
)
for lmbda in (0.5, None):
    model = sm_ei.boxcox_ols(
        "buchanan ~ " + " + ".join(terms), residents.drop("Palm Beach"), "n", lmbda
    )
    seconds = measure_seconds(lambda _, model=model: model.average_subsets())
    print(f"2,048 subsets, lmbda={lmbda}: {seconds:.2f} s")
