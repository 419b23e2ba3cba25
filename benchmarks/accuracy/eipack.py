"""``RxCPrior.eipack()`` beside long runs of eiPack.

python -m benchmarks.accuracy eipack [run] [least_rate] [others]

``run`` needs r-cran-eipack and takes a quarter of an hour. It runs eiPack, writes its figures to
tests/ecological/models/rosen/eipack.json, and compares effective draws a second. Otherwise that file is read.
``least_rate`` tries other values of it, and ``others`` runs eiPack on tables that played no part in it.

``least_rate`` was chosen on the default tables, so the agreement is closer there than in
``others``.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sm_ei
from benchmarks import known_truth
from benchmarks.common import BATCHES, estimate_ess_per_batch, get_data_path, run_eipack

REFERENCE = Path(__file__).parents[2] / "tests/ecological/models/rosen/eipack.json"
# The file, formula and total, and eiPack's steps for each of its 2,000 draws.
TABLES = {
    "corona": (
        "working/corona_2006.csv",
        "pct_breitenbucher + pct_montanez + pct_spiegel + pct_skipworth ~ pct_latino + pct_other",
        "totvote",
        800,
    ),
    "santa_clara": (
        "working/santa_clara.csv",
        "pct_for_hardy2 + pct_for_kolstad2 + pct_for_nadeem2 ~ pct_asian_vote + pct_non_asian_vote",
        "total2",
        8000,
    ),
    "senc": (
        "truth/senc.csv",
        "col_dem + col_rep + col_non ~ row_white + row_black + row_natam",
        "n",
        500,
    ),
    "south_carolina": (
        "working/south_carolina.csv",
        "R_mcmaster + D_smith + other_gov ~ white + black",
        "total_vap",
        100,
    ),
}
# Tables with known truth, and eiPack's steps for each draw.
HELD_OUT_TABLES = {
    "la_acadia": 400,
    "Georgia 2016, Bibb County: race x turnout": 600,
    "nz_2002_23": 600,
    "Yuma County AZ 2020 (5,000-ballot extract): President x Prop 207": 600,
}


def build_model(name, **options):
    file, formula, total, _ = TABLES[name]
    data, prior = (
        pd.read_csv(get_data_path(file), low_memory=False),
        sm_ei.RxCPrior.eipack(**options),
    )
    return sm_ei.ei(formula, data, total, prior=prior, mismatch="rescale")


def summarize_rates(rates):
    lower, upper = np.quantile(rates, [0.025, 0.975], axis=0)
    statistics = {"mean": rates.mean(axis=0), "lower": lower, "upper": upper}
    return {name: values.round(5).tolist() for name, values in statistics.items()}


def run_eipack_rates(model, thin):
    margins = model.problem.margins
    counts, elapsed_seconds = run_eipack(margins.groups, margins.outcomes, thin)
    return (counts / counts.sum(axis=2, keepdims=True)).reshape(len(counts), -1), elapsed_seconds


def run(name):
    model = build_model(name)
    rates, peer_seconds = run_eipack_rates(model, TABLES[name][3])
    peer_ess = BATCHES * estimate_ess_per_batch(np.array_split(rates, BATCHES))
    start = time.process_time()
    batches = [model.fit(rng=seed).draws().to_numpy() for seed in range(BATCHES)]
    sm_ei_seconds, sm_ei_ess = (
        (time.process_time() - start) / BATCHES,
        estimate_ess_per_batch(batches),
    )
    print(
        f"{name}: eiPack {peer_ess:,.0f} effective draws in {peer_seconds:.0f} s, sm_ei {sm_ei_ess:,.0f} "
        f"in {sm_ei_seconds:.2f} s: {sm_ei_ess / sm_ei_seconds / (peer_ess / peer_seconds):,.0f}×",
        flush=True,
    )
    return dict(
        zip(("file", "formula", "total", "thin"), TABLES[name], strict=True)
    ) | summarize_rates(rates)


def compare(title, model, reference):
    summary = summarize_rates(model.fit(4000, 0).draws().to_numpy())
    widths = [np.subtract(limits["upper"], limits["lower"]) for limits in (summary, reference)]
    ratios = (widths[0] / widths[1])[np.array(reference["mean"]) > 0.01]
    misses = np.abs(np.subtract(summary["mean"], reference["mean"]))
    print(
        f"{title}: means within {100 * misses.max():.2f} points, where eiPack's interval is "
        f"{100 * widths[1][misses.argmax()]:.0f} wide; for rates over 1%, widths {ratios.min():.2f} to "
        f"{ratios.max():.2f} times eiPack's",
        flush=True,
    )


def main():
    if "run" in sys.argv:
        lines = [f"{json.dumps(name)}: {json.dumps(run(name))}" for name in TABLES]
        REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, reference in json.loads(REFERENCE.read_text()).items():
        compare(name, build_model(name), reference)
        for least_rate in [0, 1e-10, 1e-6] * ("least_rate" in sys.argv):
            compare(
                f"  least_rate={least_rate}", build_model(name, least_rate=least_rate), reference
            )
    if "others" in sys.argv:
        for case in (case for case in known_truth.load_tables() if case.name in HELD_OUT_TABLES):
            model = case.build_model(
                cls=sm_ei.EcologicalInferenceRxC, prior=sm_ei.RxCPrior.eipack()
            )
            compare(
                case.name,
                model,
                summarize_rates(run_eipack_rates(model, HELD_OUT_TABLES[case.name])[0]),
            )


if __name__ == "__main__":
    main()
