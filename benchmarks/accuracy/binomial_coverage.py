"""Coverage of the overdispersed binomial's default 95% intervals, and the size of its 5% tests.

Each table has two normal covariates, of which ``noise`` has no effect, and lognormal unit sizes.
Counts are beta-binomial, with the variance that the fitted ``dispersion`` assumes. The argument is
the number of tables for each row.

The robust covariances are the standard estimators. All but HC3 are biased downward with few units.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import sm_ei

INTERCEPT, SLOPE, PSI, PHI = -1.0, 0.4, 0.01, 8.0
FORMULA = "y ~ x + noise"
UNIT_COUNTS = (6, 10, 20, 67)
CASES = [
    *((dispersion, "nonrobust") for dispersion in ("williams", "pearson", "deviance")),
    *(("williams", cov_type) for cov_type in ("HC0", "HC1", "HC2", "HC3", "cluster", "HAC")),
    ("pearson", "HC1"),
]


def simulate_table(unit_count, dispersion, rng):
    x, noise = rng.normal(size=(2, unit_count))
    total = np.ceil(rng.lognormal(7, 1, unit_count)).clip(50)
    rate = special.expit(INTERCEPT + SLOPE * x)
    precision = 1 / (PSI if dispersion == "williams" else (PHI - 1) / (total - 1)) - 1
    y = rng.binomial(total.astype(int), rng.beta(rate * precision, (1 - rate) * precision))
    return pd.DataFrame({"y": y, "x": x, "noise": noise, "n": total, "rate": rate})


def score_table(unit_count, dispersion, cov_type, seed):
    """Whether each interval holds the truth, and each test keeps a true null."""
    table = simulate_table(unit_count + 1, dispersion, np.random.default_rng([unit_count, seed]))
    data, new = table.iloc[:-1], table.iloc[-1:]
    try:
        model = sm_ei.overdispersed_binomial(FORMULA, data, "n", dispersion, measure="counts")
    except sm_ei.DataError:  # one unit is by chance the sum of others, as a totals row is
        return {}
    clusters = np.arange(unit_count) % max(5, unit_count // 4)
    cov_kwds = {"cluster": {"groups": clusters}, "HAC": {"maxlags": 1}}.get(cov_type)
    fit = model.fit(cov_type=cov_type, cov_kwds=cov_kwds)
    limits, prediction = fit.conf_int(), fit.get_prediction(new).summary_frame().iloc[0]
    effect, effect_limits = (
        SLOPE * data.eval("rate * (1 - rate)").mean(),
        fit.get_margeff().conf_int(),
    )
    mean, count = new.eval("n * rate").item(), new["y"].item()
    scores = {
        "intercept": limits.loc["Intercept", 0] <= INTERCEPT <= limits.loc["Intercept", 1],
        "slope": limits.loc["x", 0] <= SLOPE <= limits.loc["x", 1],
        "wald_test": fit.wald_test(f"x = {SLOPE}, noise = 0").pvalue > 0.05,
        "get_margeff": effect_limits[0, 0] <= effect <= effect_limits[0, 1],
        "ci": prediction["ci_lower"] <= mean <= prediction["ci_upper"],
        "obs_ci": prediction["obs_ci_lower"] <= count <= prediction["obs_ci_upper"],
    }
    if cov_type == "nonrobust":
        scores["select"] = "noise" not in model.select(keep="x").selected
    return scores


def main(table_count):
    rows = {
        (*case, unit_count): pd.DataFrame(
            score_table(unit_count, *case, seed) for seed in range(table_count)
        ).mean()
        for case in CASES
        for unit_count in UNIT_COUNTS
    }
    print((100 * pd.DataFrame(rows, dtype=float).T).round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
