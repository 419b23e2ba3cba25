"""Voter transitions between two elections, from simulated returns by commune to a flow chart."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import sm_ei

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
output_directory.mkdir(exist_ok=True)

FIRST = ["socialist_18", "liberal_18", "national_18", "absent_18", "too_young"]
SECOND = ["socialist_22", "liberal_22", "national_22", "absent_22", "died"]
PARTIES = {"socialist": "Socialists", "liberal": "Liberals", "national": "Nationals"}
PARTIES |= {"absent": "Did not vote"}
LABELS = {f"{name}_{year}": label for name, label in PARTIES.items() for year in (18, 22)}
LABELS |= {"too_young": "Too young to vote", "died": "Died"}
COLORS = {"Socialists": "#CC2443", "Liberals": "#F2B705", "Nationals": "#0D378A", "Died": "#444444"}
COLORS |= {"Did not vote": "#B4B4B4", "Too young to vote": "#2A9D8F"}
# The share of the Socialists' voters that went to the Nationals differs by department.
DEFECTION = {"Coast": 0.04, "Valley": 0.08, "Plain": 0.14, "Hills": 0.22, "Mines": 0.32}


def simulate_department(name, defection, rng):
    rates = [
        [0.75 - defection, 0.10, defection, 0.11, 0.04],
        [0.05, 0.74, 0.07, 0.09, 0.05],
        [0.02, 0.04, 0.82, 0.08, 0.04],
        [0.05, 0.04, 0.12, 0.75, 0.04],
        [0.25, 0.15, 0.20, 0.40, 0.00],
    ]
    returns = []
    for size in rng.integers(300, 4000, 60):
        before = rng.multinomial(size, rng.dirichlet([3, 3, 2, 2.5, 0.8]))
        after = rng.multinomial(before, rates).sum(axis=0)
        # People also move house, so the two sides do not count quite the same number.
        returns.append([*before, *np.rint(after * rng.normal(1, 0.01))])
    return pd.DataFrame(returns, columns=FIRST + SECOND).assign(department=name)


rng = np.random.default_rng(0)
communes = pd.concat(
    [simulate_department(*item, rng) for item in DEFECTION.items()], ignore_index=True
)

results = smf.ei(
    f"{' + '.join(SECOND)} ~ {' + '.join(FIRST)}",
    communes,
    rolls="scale",  # with no total=, each side's is the sum of its columns
    regions="department",
    zeros=[("too_young", "died")],  # they were on neither roll
).fit(rng=0)

print(results.table(labels=LABELS).to_string())
by_department = results.estimates(units=communes["department"])
defected = by_department.xs(("socialist_18", "national_22"), level=["group", "outcome"])
print(
    defected[["estimate", "ci_lower", "ci_upper"]]
    .assign(truth=pd.Series(DEFECTION))
    .round(2)
    .to_string()
)

title, sides = "Where the voters of 2018 went", ("2018", "2022")
figure = results.plot_flows(labels=LABELS, colors=COLORS, title=title, sides=sides)
figure.savefig(output_directory / "transitions.png", dpi=150)
page = sm_ei.report(
    results, output_directory / "transitions.html", title, labels=LABELS, colors=COLORS
)
print(f"Wrote {page}")
