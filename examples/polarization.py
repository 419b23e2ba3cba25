"""A voting-rights case from returns to exhibit, on simulated precincts with known truth."""

import sys
from pathlib import Path

import pandas as pd

import sm_ei

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
output_directory.mkdir(exist_ok=True)

# Of each group's adults, the shares who vote for each candidate or stay at home.
GROUPS, PARTIES = ["white", "black", "hispanic"], ["dem", "rep"]
TRUE_RATES = {
    "Governor": [[0.10, 0.42, 0.48], [0.40, 0.04, 0.56], [0.17, 0.10, 0.73]],
    "Senate": [[0.13, 0.37, 0.50], [0.38, 0.05, 0.57], [0.15, 0.11, 0.74]],
    "Sheriff": [[0.26, 0.20, 0.54], [0.30, 0.08, 0.62], [0.12, 0.08, 0.80]],
}
simulations = {
    office: sm_ei.simulate_rxc(
        300, pd.DataFrame(rates, GROUPS, [*PARTIES, "absent"]), mixing=[1.5, 0.8, 0.4], rng=0
    )
    for office, rates in TRUE_RATES.items()
}

# The two tables that a case starts from: long returns, and each precinct's people.
votes = pd.concat(
    {office: simulation.data[PARTIES] for office, simulation in simulations.items()}
).stack()
returns = votes.rename_axis(["office", "precinct", "candidate"]).reset_index(name="votes")
people = simulations["Governor"].data[["n", *GROUPS]].rename_axis("precinct")

models = sm_ei.contests(returns, people, groups=GROUPS, total="n", on="precinct")
fits = sm_ei.fit_many(models, rng=0)

support = fits.estimates(among="voters").xs("dem", level="outcome")
true_votes = pd.concat(
    {office: simulation.truth.unstack()[PARTIES] for office, simulation in simulations.items()}
)
support["truth"] = true_votes["dem"] / true_votes.sum(axis=1)
print("Support for the Democrat")
print(support[["estimate", "ci_lower", "ci_upper", "truth"]].round(2).to_string(), "\n")
findings = fits.polarization("black", "white").xs("dem", level="outcome")
print(findings[["gap", "polarized", "verdict"]].round(2).to_string(), "\n")

# The enacted plan spreads Black adults evenly over four districts; the proposed one does not.
rank = (people["black"] / people["n"]).rank(method="first").astype(int) - 1
plans = {"Enacted": rank % 4 + 1, "Proposed": rank * 4 // len(rank) + 1}
print(fits.performance(plans, "black")["won"].unstack().to_string(), "\n")
print("The Black share of adults at which their candidate breaks even")
print(fits.percent_needed("black")[["estimate", "ci_lower", "ci_upper"]].round(2).to_string(), "\n")

labels = {name: name.title() for name in GROUPS}
labels |= {"dem": "the Democrat", "rep": "the Republican", "n": "the voting-age population"}
print(
    f"Wrote {sm_ei.report(fits, output_directory / 'polarization.docx', labels=labels, plan=plans)}"
)
