"""Box-Cox regression and its diagnostics beside car, leaps and smf.ols. Needs r-cran-car, r-cran-leaps."""

import tempfile
from pathlib import Path

import statsmodels.formula.api as smf

import sm_ei
from benchmarks.common import measure_seconds, run_r, simulate_regression_table

FORMULA = "y ~ x1 + x2 + x3 + x4 + x5 + x6"
large, small, wide = (
    simulate_regression_table(100_000),
    simulate_regression_table(67),
    simulate_regression_table(500, 20).drop(columns="n"),
)
with tempfile.TemporaryDirectory() as directory:
    paths = [Path(directory, f"{k}.csv") for k in range(3)]
    for path, table in zip(paths, (large, small, wide), strict=True):
        table.to_csv(path, index=False)
    power, envelope, leaps = run_r("regression.R", *paths)


def print_row(job, peer, peer_seconds, sm_ei_seconds):
    print(
        f"| {job} | {peer} | {1000 * peer_seconds:,.1f} | {1000 * sm_ei_seconds:,.1f} "
        f"| {peer_seconds / sm_ei_seconds:.1f}× |"
    )


def fit_fixed_lambda(table):
    return sm_ei.boxcox_ols(FORMULA, table, "n", 0.5).fit()


print("| Job | Peer | Peer, ms | sm_ei, ms | Ratio |\n|---|---|--:|--:|--:|")
for total, note in ((None, ""), ("n", ", scaled by size")):
    sm_ei_seconds = measure_seconds(
        lambda _, total=total: sm_ei.boxcox_ols(FORMULA, large, total).fit().lmbda_conf_int()
    )
    print_row(
        f"λ and its interval, 100,000 rows{note}", "`car::powerTransform`", power, sm_ei_seconds
    )
fit = fit_fixed_lambda(small)
print_row(
    "1,000 envelope simulations, 67 rows",
    "`car::qqPlot`",
    envelope,
    measure_seconds(lambda k: fit.envelope(rng=k), 21),
)
for table in (small, simulate_regression_table(1_000_000)):
    repeats = 5 if len(table) > 100 else 101
    peer_seconds = measure_seconds(lambda _, table=table: smf.ols(FORMULA, table).fit(), repeats)
    print_row(
        f"Fixed λ, {len(table):,} rows",
        "`smf.ols`",
        peer_seconds,
        measure_seconds(lambda _, table=table: fit_fixed_lambda(table), repeats),
    )
full_formula = "y ~ " + " + ".join(wide.columns[:-1])
sm_ei_seconds = measure_seconds(
    lambda _: sm_ei.boxcox_ols(full_formula, wide, lmbda=1).select("cp"), 21
)
print_row("Best subsets of 20 terms, 500 rows", "`leaps::regsubsets`", leaps, sm_ei_seconds)
for rows in (10_000, 100_000, 1_000_000):
    fit = fit_fixed_lambda(simulate_regression_table(rows))
    print(
        f"outlier_test, {rows:,} rows: {measure_seconds(lambda _, fit=fit: fit.outlier_test(), 3):.3f} s"
    )
