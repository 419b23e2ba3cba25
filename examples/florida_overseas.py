"""Did Florida's invalid overseas ballots decide the 2000 election? After Imai and King (2001)."""

import sys
from pathlib import Path

import pandas as pd
import statsmodels.formula.api as smf
from matplotlib import pyplot

import sm_ei

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
output_directory.mkdir(exist_ok=True)
print(
    "The data are a reconstruction from public returns, not the authors' own file. Their covariates\n"
    "about absentee voters (service, party, sex, race, rejection), party registration, regions and\n"
    "corruption are not in it, so the paper's average can be approached but not repeated."
)

residents = sm_ei.datasets.load_florida_2000()
votes = residents["n"] + residents["buchanan"]
covariates = residents[["lpop", "whit", "o65", "hsed", "coll", "inco"]].assign(
    black=residents["black_pct"] / 100,
    hispanic=residents["hispanic_pct"] / 100,
    democratic=residents["gore"] / votes,
    republican=residents["bush"] / votes,
    minor=1 - (residents["gore"] + residents["bush"]) / votes,
)
overseas = sm_ei.datasets.load_florida_overseas().join(covariates).eval("x = invalid / ballots")


def print_table(title, table):
    print(f"\n{title}\n{table.to_string()}")


def save_figure(figure, name):
    figure.savefig(output_directory / f"{name}.png", dpi=110)
    pyplot.close(figure)


def compute_margin(draws):
    """Bush's official lead, less his invalid ballots, plus Gore's. Minor candidates count as Bush."""
    return 537 - draws["invalid", "rest"] + draws["invalid", "gore"]


limits = sm_ei.bounds("gore + bush + other ~ invalid", overseas, total="ballots", counts=True)
print_table(
    "Table 4: bounds on the invalid ballots, with no assumptions", limits.loc["invalid"].astype(int)
)
gore, bush = limits.loc["invalid", "gore"], limits.loc["invalid", "bush"]
lower_bound = 537 - bush["bound_upper"] + gore["bound_lower"]
upper_bound = 537 - bush["bound_lower"] + gore["bound_upper"]

terms = {"none": "1", "x, invalid": "x | 1", "x, valid": "1 | x", "x": "x"} | {
    name: name for name in covariates
}


def fit_average(outcome):
    models = {
        name: smf.ei(
            f"{outcome} ~ invalid | {z}", overseas, total="ballots", kind="vote", model="king"
        )
        for name, z in terms.items()
    }
    return sm_ei.bma(sm_ei.fit_many(models, rng=0, draws=2000))


average = fit_average("gore")
margins = compute_margin(average.draws(counts=True))
print(f"\n{average.summary()}")
tenth = {name: 0.1 for name in ["x", *covariates] if name not in ("lpop", "inco")} | {
    "lpop": 0.1,
    "inco": 1000,
}
table = average.compare(compute_margin, change=tenth, counts=True).drop(columns="std_err")
print_table(
    "Table 7: Bush's margin by model; first differences are for 0.1 (income: $1,000)",
    table.round(3).round(dict.fromkeys(table.columns[:-1], 0)),
)

save_figure(average.plot_tomography(), "figure_1_tomography")
figure, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
ax.hist(margins, 50, density=True, color="#0072B2")
for position, label in ((0, " Gore wins below 0"), (537, " Official margin")):
    ax.axvline(position, color="black", linewidth=1, linestyle="--")
    ax.text(position, 0.97, label, transform=ax.get_xaxis_transform(), va="top")
ax.set(
    xlim=(lower_bound, upper_bound),
    ylim=(0, 1.15 * ax.get_ylim()[1]),
    yticks=[],
    ylabel="Posterior density",
)
ax.set_xlabel("Bush's margin without the invalid ballots, within its bounds")
save_figure(figure, "figure_2_margin")
figure, axes = pyplot.subplots(3, 2, figsize=(11, 12), layout="constrained")
panel_fits = {
    "Model with democratic": average.results["democratic"],
    "Model with black": average.results["black"],
    "The average": average,
}
for (left, right), (title, fit), name in zip(
    axes, panel_fits.items(), ["democratic", "black", "democratic"], strict=True
):
    fit.plot_fit(ax=left)
    fit.plot_fit(name, ax=right)
    left.set_title(f"{title}: {left.get_title()}", fontsize="medium")
save_figure(figure, "figure_3_fit")
half_on_none = {name: len(terms) - 1 if name == "none" else 1 for name in terms}
figure = average.plot_prior_sensitivity(
    compute_margin, priors={"half the prior on no covariates": half_on_none}, counts=True
)
other_way = fit_average("bush").draws(counts=True)
figure.axes[0].hist(
    537 - other_way["invalid", "bush"] + other_way["invalid", "rest"],
    40,
    density=True,
    histtype="step",
    color="black",
    label="minor candidates with Gore",
)
figure.axes[0].set_xlabel("Bush's margin without the invalid ballots")
figure.axes[0].legend(frameon=False, fontsize="small")
save_figure(figure, "figure_4_sensitivity")
for name in ["density", "units", "estimates", "weights"]:
    save_figure(getattr(average, f"plot_{name}")(), name)

# What each recount would have given Gore: the differences between the rows of the paper's table 5.
GAINS = {
    "Invalid overseas ballots alone": 0,
    "Miami-Dade's partial recount": 157,
    "Palm Beach's recount": 192,
    "Both": 349,
    "No Supreme Court decision": 9,
    "Gore's request granted": 277,
    "Only fully punched ballots": 617,
    "Hanging chads and dimples": 609,
    "Each county's standard": 673,
}
rows = {
    name: {"margin": round(margins.mean() - gain), "Gore wins": (margins < gain).mean()}
    for name, gain in GAINS.items()
}
print_table("Table 5: counterfactuals", pd.DataFrame.from_dict(rows, "index").round(3))

pressure = pd.Series("not mentioned", overseas.index, name="Republican pressure")
pressure[["Collier", "Duval", "Escambia", "Okaloosa", "Pasco", "Santa Rosa"]] = "to count"
pressure[["Alachua", "Broward", "Miami-Dade", "Palm Beach"]] = "not to count"
named = average.unit_estimates(units=pressure != "not mentioned").xs(
    ("invalid", "rest"), level=("group", "outcome")
)
pooled = average.estimates(units=pressure).xs(("invalid", "rest"), level=("group", "outcome"))
columns = ["estimate", "ci_lower", "ci_upper"]
print_table(
    "Table 6: percent of invalid ballots for Bush",
    (100 * named[columns]).round(1).join(pressure).sort_values(pressure.name, kind="stable"),
)
print_table("The same, pooled", (100 * pooled[columns]).round(1))

(lower, upper), wins = margins.quantile([0.025, 0.975]), margins < 0
print(
    f"\nBush's margin without the invalid ballots lies between {lower_bound:.0f} and {upper_bound:.0f}."
)
print(
    f"Estimate: {margins.mean():.0f}, with 95% interval ({lower:.0f}, {upper:.0f}). "
    "The paper has 251 (69, 468)."
)
print(f"Probability that Gore won: {wins.mean():.2%} ({wins.sum()} of {len(wins):,} draws).")
adjusted = compute_margin(average.adjusted().draws(counts=True))
lower, upper = adjusted.quantile([0.025, 0.975])
print(
    f"Calibrated for aggregation bias: {adjusted.mean():.0f} ({lower:.0f}, {upper:.0f}), and Gore won "
    f"with probability {(adjusted < 0).mean():.2%}."
)

formula = (
    "buchanan ~ lpop + whit + lblac + lhisp + o65 + hsed + coll + inco + pbush + pbrow + pnade"
)
subsets = smf.boxcox_ols(formula, residents.drop("Palm Beach"), total="n").average_subsets()
expected = subsets.get_prediction(residents.loc[["Palm Beach"]]).summary_frame().iloc[0]
print(
    f"\nBuchanan got 3,407 votes in Palm Beach. Averaged over {len(subsets.weights):,} subsets of Smith's\n"
    f"terms and over λ, the other counties predict {expected['predicted']:.0f}, with 95% interval "
    f"({expected['obs_ci_lower']:.0f}, {expected['obs_ci_upper']:.0f})."
)
print(f"\nThe figures are in {output_directory}/.")
