"""Buchanan's vote in Palm Beach County: Smith (2002), from figure 1 to table 10."""

import sys
from pathlib import Path

import pandas as pd
import statsmodels.formula.api as smf
from matplotlib import pyplot

import sm_ei

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
output_directory.mkdir(exist_ok=True)
florida = sm_ei.datasets.load_florida_2000()
other_counties, palm_beach = florida.drop("Palm Beach"), florida.loc[["Palm Beach"]]
TERMS = ["lpop", "whit", "lblac", "lhisp", "o65", "hsed", "coll", "inco", "pbush", "pbrow", "pnade"]
RESPONSES = {1: "votes", 0.5: "root of votes", 0: "log rate"}


def build_formula(terms):
    return "buchanan ~ " + " + ".join(terms)


def print_table(title, rows):
    print(f"\n{title}\n{pd.DataFrame.from_dict(rows, 'index').round(3).to_string()}")


def draw(number, caption, panels):
    """Save a figure whose panels are titles and functions that draw on some axes."""
    figure, axes = pyplot.subplots(
        1, len(panels), figsize=(5 * len(panels), 4.2), layout="constrained", squeeze=False
    )
    for ax, (title, plot) in zip(axes[0], panels.items(), strict=True):
        plot(ax=ax)
        ax.set_title(title, fontsize="medium")
    figure.suptitle(caption)
    figure.savefig(output_directory / f"smith_figure_{number}.png", dpi=110)
    pyplot.close(figure)


shares = florida.assign(
    pgore=florida["gore"] / florida["n"], percent=100 * florida["buchanan"] / florida["n"]
)
figure, axes = pyplot.subplots(3, 4, figsize=(11, 7), sharey=True, layout="constrained")
for ax, name in zip(axes.flat, [*TERMS, "pgore"], strict=True):
    ax.plot(name, "percent", ".", data=shares.drop("Palm Beach"))
    ax.plot(
        name, "percent", "x", data=shares.loc[["Palm Beach"]], color="#D55E00", markeredgewidth=2
    )
    ax.set_xlabel(name)
    ax.locator_params(nbins=4)
figure.supylabel("Buchanan's vote, percent")
figure.suptitle("Buchanan's vote against twelve covariates. The cross is Palm Beach.")
figure.savefig(output_directory / "smith_figure_1.png", dpi=110)

fits = {
    (response, method): smf.boxcox_ols(
        build_formula(TERMS), other_counties, total="n", lmbda=lmbda
    ).select(method, rng=0)
    for lmbda, response in RESPONSES.items()
    for method in ("cp", "backward")
}
root, log = fits["root of votes", "cp"], fits["log rate", "cp"]
print_table(
    "Table 6: the terms chosen",
    {key: {"terms": " ".join(fit.selected)} for key, fit in fits.items()},
)
draw(
    2,
    "Only the root gives an even spread",
    {name: fits[name, "cp"].plot_scale_location for name in RESPONSES.values()},
)


def tabulate_tests(**tests):
    return {
        f"{name} {part}": getattr(test, part)
        for name, test in tests.items()
        for part in ("statistic", "pvalue")
    }


print_table(
    "Table 7: White's test, in SAS's form as printed, and as nR²",
    {
        key: {
            "df": fit.het_white().df,
            **tabulate_tests(SAS=fit.het_white("sas"), nR2=fit.het_white()),
        }
        for key, fit in fits.items()
    },
)
print_table(
    "Table 8: Wetherill's test, simulated from noise as printed and round the fit; Godfrey's test",
    {
        key: tabulate_tests(
            noise=fit.het_wetherill("noise"), fit=fit.het_wetherill(), G=fit.het_godfrey()
        )
        for key, fit in fits.items()
    },
)

full_fit = smf.boxcox_ols(build_formula(root.selected), florida, total="n", lmbda=0.5).fit(rng=0)
for number, caption, fit in ((3, "With Palm Beach", full_fit), (4, "Without Palm Beach", root)):
    kinds = {"Studentized residuals": "studentized", "DFFITS": "dffits"}
    draw(
        number,
        caption,
        {
            title: lambda ax, f=fit, k=kind: f.plot_halfnormal(k, ax=ax)
            for title, kind in kinds.items()
        },
    )
draw(
    5,
    "Influence against size",
    {"root of votes": root.plot_influence, "log rate": log.plot_influence},
)
draw(6, "Choosing the power", {"": root.plot_profile})
print(f"\n{root.test_lmbda(0.5)}")
print_table(
    "Normality p-values",
    {
        "all 67": full_fit.normality_tests()["pvalue"],
        "without Palm Beach": root.normality_tests()["pvalue"],
    },
)
outliers = full_fit.outlier_test(errors="model")
print(f"\nEvery county left out in turn; these are out of line:\n{outliers[outliers['outlier']].T}")


def predict_palm_beach(fit):
    return fit.get_prediction(palm_beach).summary_frame().iloc[0].round()


print_table(
    "Table 9: Palm Beach predicted; Buchanan got 3,407",
    {key: predict_palm_beach(fit) for key, fit in fits.items() if key[0] != "votes"},
)
unscaled = smf.overdispersed_binomial(
    build_formula(TERMS), other_counties, total="n", dispersion="none"
).select()
logistic = {
    kind: smf.overdispersed_binomial(
        build_formula(unscaled.selected), other_counties, total="n", dispersion=kind
    ).fit(use_t=False)  # Smith's intervals are normal
    for kind in ("none", "deviance", "pearson")
}
logistic["williams"] = smf.overdispersed_binomial(
    build_formula(TERMS), other_counties, total="n", dispersion="williams"
).select(use_t=False)
print_table(
    "Table 10: by logistic regression",
    {kind: predict_palm_beach(fit) for kind, fit in logistic.items()},
)
print(f"\nThe figures are in {output_directory}/.")
