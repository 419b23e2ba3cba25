"""Times every public call at several sizes, with the process's peak memory at the largest (Linux).

python -m benchmarks.speed every_call [units ...] [part of a call's name ...]

Times are processor seconds. "Steepest" is the most that ten times the units cost.
"""

import compileall
import gc
import io
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import measure_peak_memory, simulate_regression_table

matplotlib.use("Agg")
warnings.simplefilter("ignore", sm_ei.DataWarning)  # small tables have no homogeneous units
SIZES = sorted(int(word) for word in sys.argv[1:] if word.isdigit()) or [1000, 10_000, 100_000]
# Results keep what they have computed, so each round makes its own. The median round counts.
ROUNDS = [units for units in SIZES for _ in range(3 if units < 50_000 else 1)]
NAME_FILTERS = [word for word in sys.argv[1:] if not word.isdigit()]


def render_figure(figure):
    figure.savefig(io.BytesIO(), format="png")
    matplotlib.pyplot.close(figure)


def iterate_shared_calls(label, fit, directory, plots):
    yield f"{label} summary", lambda: str(fit.summary())
    yield f"{label} get_prediction", lambda: fit.get_prediction().summary_frame()
    yield f"{label} diagnostics", fit.diagnostics
    yield f"{label} envelope", fit.envelope
    for name in plots:
        yield (
            f"{label} plot_{name}",
            lambda name=name: render_figure(getattr(fit, f"plot_{name}")()),
        )
    yield f"{label} report", lambda: sm_ei.report(fit, directory / "report.html")
    yield (
        f"{label} save and load",
        lambda: (fit.save(directory / "fit.pkl"), sm_ei.load(directory / "fit.pkl")),
    )


def iterate_ecological_calls(label, data, formula, covariates, directory, plots):
    fits = {}
    for z in covariates:
        yield (
            f"{label} fit{z}",
            lambda z=z: fits.update({z: sm_ei.ei(formula + z, data, "n").fit(rng=1)}),
        )
    yield f"{label} fit, draws=0", lambda: sm_ei.ei(formula, data, "n").fit(0).estimates()
    if not fits:
        return
    fit = next(iter(fits.values()))
    yield f"{label} estimates", fit.estimates
    yield f"{label} estimates by district", lambda: fit.estimates(units=pd.Series(data.index % 7))
    yield f"{label} unit_estimates", fit.unit_estimates
    yield (
        f"{label} polarization",
        lambda: fit.polarization(*fit.estimates().index.unique("group")[:2]),
    )
    yield f"{label} sensitivity", fit.sensitivity
    last = list(fits.values())[-1]
    yield f"{label} get_prediction, covariates", lambda: last.get_prediction().summary_frame()
    yield f"{label} draws", fit.draws
    yield f"{label} bma", lambda: sm_ei.bma(fits).summary()
    yield from iterate_shared_calls(
        label, fit, directory, ["estimates", "density", "units", "fit", "sensitivity", *plots]
    )


def iterate_case_calls(simulation, directory):
    """The calls of a voting-rights case and of a transition."""
    data, formula = simulation.data, "o1 + o2 ~ g1 + g2"
    county, plan = pd.Series(data.index // 50), pd.Series(data.index % 7)

    def build_model(**options):
        return sm_ei.ei(formula, data, "n", abstain="rest", **options)

    yield "3×3 fit, regions", lambda: build_model(regions=county).fit(rng=1)
    yield "3×3 fit, zeros", lambda: build_model(zeros=[("g1", "o2")], mismatch="drop").fit(rng=1)
    yield "3×3 fit, Rosen", lambda: build_model(model="rosen").fit(rng=1)
    yield "3×3 fit, iterative", lambda: build_model(model="iterative").fit(rng=1)
    marks = data.eval("o3 = (n + o3) // 2")
    yield "3×3 fit, seats", lambda: sm_ei.ei(simulation.formula, marks, "n", seats=2).fit(rng=1)
    people = data.rename_axis("precinct").reset_index()
    returns = people.melt("precinct", ["o1", "o2"], "candidate", "votes").assign(office="Mayor")
    options = {"groups": ["g1", "g2"], "total": "n", "on": "precinct"}
    yield "contests", lambda: sm_ei.contests(returns, people, **options)
    fit = build_model().fit(rng=1)
    yield "3×3 compare_methods", fit.compare_methods
    yield "3×3 performance", lambda: fit.performance(plan, "g1")
    yield "3×3 percent_needed", lambda: fit.percent_needed("g1")
    yield "3×3 table", fit.table
    yield "3×3 plot_flows", lambda: render_figure(fit.plot_flows())
    for suffix in ("docx", "xlsx"):
        path = directory / f"report.{suffix}"
        yield f"3×3 {suffix}", lambda path=path: sm_ei.report(fit, path, plan=plan, methods=[])


def iterate_calls(units, directory):
    data = sm_ei.simulate_2x2(
        units, (0.8, 0.35), (0.2, 0.1), covariate_effect=(0.03, 0.02), rng=units
    ).data
    data["w"] = data["z"].sample(frac=1, random_state=0).to_numpy()
    for name in ("bounds", "goodman", "homogeneous_units"):
        yield name, lambda name=name: getattr(sm_ei, name)("t ~ x", data, "n")
    yield from iterate_ecological_calls(
        "2×2", data, "t ~ x", ["", " | z", " | z + w"], directory, ["tomography"]
    )
    simulation = sm_ei.simulate_rxc(units, rng=units)
    yield from iterate_ecological_calls(
        "3×3", simulation.data, simulation.formula, ["", " | z"], directory, ["transfers"]
    )
    yield from iterate_case_calls(simulation, directory)
    table, formula = simulate_regression_table(units, seed=units), "y ~ x1 + x2 + x3 + x4 + x5 + x6"
    for label, constructor in (
        ("Box-Cox", sm_ei.boxcox_ols),
        ("Binomial", sm_ei.overdispersed_binomial),
    ):
        yield f"{label} fit", lambda constructor=constructor: constructor(formula, table, "n").fit()
        fit = constructor(formula, table, "n").fit(rng=0)
        yield f"{label} select", fit.model.select
        yield f"{label} outlier_test", fit.outlier_test
        yield from iterate_shared_calls(label, fit, directory, ["diagnostics", "outliers"])
    county = pd.Series(table.index // 33)
    yield "screen", lambda: sm_ei.screen(formula, table, "n", regions=county).outlier_test()
    screened = sm_ei.screen(formula, table, "n")
    yield "screen plot_funnel", lambda: render_figure(screened.plot_funnel())
    yield "screen report", lambda: sm_ei.report(screened, directory / "report.html")
    yield "Box-Cox average_subsets", sm_ei.boxcox_ols(formula, table, "n").average_subsets


def measure_import_seconds(statement):
    compileall.compile_dir(Path(sm_ei.__file__).parent, quiet=1)  # as pip does on installing
    code = f"import time, statsmodels.formula.api; t = time.time(); {statement}; print(time.time() - t)"
    return min(
        float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
        for _ in range(3)
    )


def measure_call(call):
    gc.collect()
    measure_peak_memory()
    start = time.process_time()
    call()
    return time.process_time() - start, measure_peak_memory()


headings = [f"{units:,}" for units in SIZES] + ["Steepest", "Peak MB"]
print(f"| Seconds, by units | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
with tempfile.TemporaryDirectory() as directory:
    # A call is timed at every size in turn, so that the machine's speed has little time to change.
    for row in zip(*(iterate_calls(units, Path(directory)) for units in ROUNDS), strict=True):
        name = row[0][0]
        if not NAME_FILTERS or any(part in name for part in NAME_FILTERS):
            times, peaks = zip(*(measure_call(call) for _, call in row), strict=True)
            times = pd.Series(times).groupby(np.array(ROUNDS)).median().to_numpy()
            growth = 10 * np.exp(np.diff(np.log(times)) - np.diff(np.log(SIZES)))
            cells = [f"{duration:.3f}" for duration in times]
            cells += [f"{max(growth, default=np.nan):.1f}×", f"{peaks[-1]:.0f}"]
            print("| " + " | ".join([name.replace("|", "with"), *cells]) + " |", flush=True)
for statement in ("import sm_ei", "from sm_ei import *"):
    print(
        f"`{statement}` adds {measure_import_seconds(statement):.3f} s to `statsmodels.formula.api`."
    )
