"""How often R×C intervals hold the truth on tables simulated from the model itself.

The fits have no ``kind``. Where rates vary much between units, or the groups' shares hardly vary,
the contextual model expects a bias that these simulations lack, and its interval undercovers.

Rosen's interval undercovers in three cases:
- Strongly polarised groups, where the interval is as narrow as the error of the approximate
  likelihood and unit tables.
- Outcomes that most units lack.
- Groups whose shares hardly vary. Shrinkage lowers the error on real returns, but misses a true
  rate near 0 or 1.
"""

from functools import partial

import numpy as np
from joblib import Parallel, delayed

import sm_ei

rosen = partial(sm_ei.ei, model="rosen")

TABLES = 300
RARE = [[0.6, 0.38, 0.02], [0.2, 0.77, 0.03]]
POLARISED = [[0.9, 0.09, 0.01], [0.15, 0.8, 0.05]]
# A shape stands for rates that are drawn afresh, uniformly, for each table.
DESIGNS = {
    "Ordinary 3×3": {},
    "Rare outcomes, units of 36": {"rates": RARE, "total": 36},
    "Rates that vary much between units": {"theta": 0.08},
    "Each group with its own θ": {"theta": [0.002, 0.02, 0.06]},
    "Polarised": {"rates": POLARISED, "theta": 0.03},
    "Polarised, units of 48": {"rates": POLARISED, "total": 48, "theta": 0.03},
    "Polarised, 2,000 units": {"rates": POLARISED, "theta": 0.03, "units": 2000},
    "An outcome of 0.1%": {"rates": [[0.6, 0.399, 0.001], [0.1, 0.899, 0.001]], "theta": 0.005},
    "Random 3×4, units of 40": {"rates": (3, 4), "total": 40},
    "Random 5×5": {"rates": (5, 5)},
    "Random 3×3, groups' shares hardly vary": {"rates": (3, 3), "mixing": 10},
}


def measure_coverage(design, seed):
    if isinstance(design.get("rates"), tuple):
        groups, outcomes = design["rates"]
        design = design | {"rates": np.random.default_rng(seed).dirichlet([1] * outcomes, groups)}
    simulation = sm_ei.simulate_rxc(**{"units": 120} | design, rng=seed)
    fit = rosen(simulation.formula, simulation.data, "n", measure="counts").fit(400, seed)
    return [
        simulation.truth.between(table[f"{kind}_lower"], table[f"{kind}_upper"]).mean()
        for kind, alpha in (("ci", 0.2), ("ci", 0.05), ("adjusted", 0.05))
        for table in [fit.estimates(alpha)]
    ]


print("| Tables | Model 80% | Model 95% | Adjusted 95% |\n|---|--:|--:|--:|")
for name, design in DESIGNS.items():
    hits = Parallel(-1)(delayed(measure_coverage)(design, 1000 + k) for k in range(TABLES))
    print(f"| {name} | " + " | ".join(f"{100 * share:.0f}" for share in np.mean(hits, 0)) + " |")
