"""The floor of Rosen's default prior: what it is chosen on, and what it does elsewhere.

It is the least on this grid that brings South Carolina's Black vote for Smith within a point of both
eiPack and the homogeneous precincts. No table with known truth takes part in the choice.

The floor increases the error for a group that is almost unanimous.
"""

import json

import numpy as np
import pandas as pd

import sm_ei
from benchmarks import known_truth
from benchmarks.accuracy import eipack
from benchmarks.common import get_data_path

file, formula, total, _ = eipack.TABLES["south_carolina"]
problem, cell = (
    (formula, pd.read_csv(get_data_path(file), low_memory=False), total),
    ("black", "D_smith"),
)
eipack_rates = np.reshape(
    json.loads(eipack.REFERENCE.read_text())["south_carolina"]["mean"], (3, 4)
)[1]
default = sm_ei.ei(*problem, mismatch="rescale", abstain="rest").fit(draws=0)
homogeneous = default.compare_methods("homogeneous")["black", "homogeneous", "estimate"]["D_smith"]
print(
    f"eiPack {eipack_rates[1] / eipack_rates[:3].sum():.1%}, homogeneous precincts {homogeneous:.1%}"
)

# A group that truly is almost unanimous, in units that differ much: where a floor does most harm.
simulation = sm_ei.simulate_rxc(300, [[0.95, 0.05], [0.02, 0.98]], 0.08, mixing=[1, 0.3], rng=0)
cases, table = known_truth.load_tables(), {}
for floor in (0, 0.5, 1, 1.5, 2, 3):
    prior = sm_ei.RxCPrior(floor=floor)
    real = sm_ei.ei(*problem, prior=prior, mismatch="rescale").fit(rng=0)
    simulated_fit = sm_ei.ei(simulation.formula, simulation.data, "n", prior=prior).fit(rng=0)
    fits = [
        case.build_model(cls=sm_ei.EcologicalInferenceRxC, prior=prior).fit(0) for case in cases
    ]
    rows = [
        known_truth.score_draws(case, fit.posterior.totals.counts[0])
        for case, fit in zip(cases, fits, strict=True)
    ]
    table[floor] = {
        "South Carolina": 100 * real.estimates(among="named")["estimate"][cell],
        f"simulated {simulation.truth['g2', 'o2']:.1%}": 100
        * simulated_fit.estimates()["estimate"]["g2", "o2"],
        **known_truth.average_by_family(cases, rows)["error"].add_prefix("error in "),
    }
print(pd.DataFrame(table).round(2).to_string())
