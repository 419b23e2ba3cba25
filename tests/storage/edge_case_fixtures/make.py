"""Wrote the files in this directory, under release 0.6.0."""

from pathlib import Path

import sm_ei

florida = sm_ei.datasets.load_florida_2000()
fits = [
    sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, "n", "none").fit().glm,
    sm_ei.boxcox_ols("buchanan ~ lhisp", florida, "n", 0).fit().ols,
]
for name, fit in zip(("glm", "ols"), fits, strict=True):
    sm_ei.bma([fit]).save(Path(__file__).with_name(f"format_7_{name}_average.pkl"))

florida.loc["Baker", "lhisp"] = float("nan")
florida.loc["Union", ["n", "buchanan"]] = 0
screen = sm_ei.screen("buchanan ~ lhisp", florida, "n", expected_total="population")
screen.save(Path(__file__).with_name("format_7_screen.pkl"))
