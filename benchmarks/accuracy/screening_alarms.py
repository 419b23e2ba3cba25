"""How often the outlier tests flag a unit in simulated elections where nothing is wrong.

python -m benchmarks.accuracy screening_alarms [part [runs]]

The parts are large, small, rare, states, totals and floor.

Counts are simulated from a real table's own regression, with its unit sizes and regions. The noise
is binomial only, or has an added normal, t5 or t3 error on the logit.

``totals`` tests the assumption of ``expected_total`` that units with unusual totals have about the
same error variance as the others; false alarms are frequent if their noise is doubled. ``floor``
shows that ``min_df=8`` gives frequent false alarms under heavier tails.
"""

import numpy as np

import sm_ei
from benchmarks.common import run_parts
from benchmarks.screening_tables import (
    PEOPLE,
    SMITH,
    ElectionSimulator,
    load_carolina,
    load_communes,
    load_counties,
    load_precincts,
)
from sm_ei.regression.outliers.table import mask_flagged

NOISES = {"binomial": "binomial", "normal": 1e9, "t5": 5, "t3": 3}


def make_screen_test(**options):
    return lambda simulator, data: sm_ei.screen(
        simulator.formula, data, "n", simulator.regions, measure="counts", **options
    )


def make_regression_test(constructor, more=""):
    return lambda simulator, data: constructor(
        simulator.formula + more, data, "n", measure="counts"
    ).fit()


TESTS = {
    "screen": make_screen_test(),
    "min_df=8": make_screen_test(min_df=8),
    "totals": make_screen_test(expected_total="n16"),
    "Box-Cox": make_regression_test(sm_ei.boxcox_ols),
    "binomial": make_regression_test(sm_ei.overdispersed_binomial),
    "+ state": make_regression_test(sm_ei.overdispersed_binomial, " + state"),
}


def get_flags(fit):
    """The flags at the default level, without the cost of the limits."""
    return mask_flagged(fit.screening.outcomes["y"].pvalue)


def measure_alarm_rate(simulator, test, noise, runs, seed=2):
    """The percent of runs with any flag, and with any flag or swap."""
    rng = np.random.default_rng(seed)
    fits = (TESTS[test](simulator, simulator.draw(noise, rng)) for _ in range(runs))
    outcomes = np.array([(get_flags(fit).any(), bool(fit.screening.swaps)) for fit in fits])
    return 100 * outcomes[:, 0].mean(), 100 * outcomes.any(axis=1).mean()


def print_alarm_table(simulators, tests, runs, heaviest=1):
    """t3 noise gets ``heaviest`` times as many runs."""
    times = {name: runs * (heaviest if name == "t3" else 1) for name in NOISES}
    print(f"Percent of clean runs with any flag (any flag or swap). Runs by noise: {times}")
    for name, simulator in simulators.items():
        for test in tests:
            rates = (
                "{:5.1f} ({:.1f})".format(*measure_alarm_rate(simulator, test, noise, times[kind]))
                for kind, noise in NOISES.items()
            )
            print(f"{name:40}{test:10}", *rates, flush=True)


def build_national_simulators():
    return {
        "US counties": ElectionSimulator(
            load_counties(), "gop20", f"l16 + {PEOPLE}", "n20", "state"
        )
    }


def run_large(runs=40):
    florida = {
        "Florida precincts": ElectionSimulator(
            load_precincts(), "rep_sen", "lgov", "n_sen", "county"
        )
    }
    print_alarm_table(
        build_national_simulators() | florida, ["screen", "Box-Cox", "binomial"], runs, 3
    )


def run_small(runs=100):
    """Few units, and regions of which many hold one or two units."""
    us, florida = load_counties(), sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    simulators = {
        "Maryland's 24 counties": ElectionSimulator(
            us.query("state == 'Maryland'"), "gop20", "l16 + hisp", "n20"
        ),
        "Buchanan in 66 counties": ElectionSimulator(florida, "buchanan", SMITH, "n", sd=0.25),
        "60 counties in their states": ElectionSimulator(
            us.sample(60, random_state=0), "gop20", "l16", "n20", "state"
        ),
    }
    print_alarm_table(simulators, ["screen"], runs, 3)


def run_rare(runs=50):
    """Counts that are often 0."""
    florida, north = load_precincts(), load_communes().query("dept in ('002', '080')")
    simulators = {
        "Florida's undervotes": ElectionSimulator(
            florida, "under_sen", "lgov", "n_sen", "county", 0.2
        ),
        "Florida's overvotes": ElectionSimulator(
            florida, "over_sen", "lgov", "n_sen", "county", 0.4
        ),
        "South Carolina's write-ins": ElectionSimulator(
            load_carolina(), "other_atg", "lgov", "total_atg", sd=0.5
        ),
        "Blank ballots, Aisne and Somme": ElectionSimulator(north, "blank", "l_abst", "n1", sd=0.3),
        "Leon's overvotes": ElectionSimulator(
            florida.query("county == 'Leon'"), "over_gov", "lgov", "n_gov", sd=0.6
        ),
    }
    for name, simulator in simulators.items():
        print(
            f"{name}: {len(simulator.data):,} units, median count {np.median(simulator.expected):.1f}"
        )
    print_alarm_table(simulators, ["screen"], runs, 6)


def run_states(runs=25):
    """A regression with a term for the states."""
    print_alarm_table(build_national_simulators(), ["+ state"], runs, 4)


def run_totals(runs=25):
    """With the provisional totals set against 2016's; then with more noise where they differ."""
    us, terms = load_counties().query("n20prov > 0"), f"l16 + {PEOPLE}"
    simulator = ElectionSimulator(us, "gop20", terms, "n20", "state")
    simulator.data["n"] = us.n20prov
    print_alarm_table({"US counties": simulator}, ["totals"], runs, 4)
    fit = sm_ei.screen(f"gop20prov ~ {terms}", us, "n20prov", "state", expected_total="n16")
    sd = simulator.sd
    for times in (1.3, 2):
        simulator.sd = sd * np.where(fit.screening.totals.unusual, times, 1)
        print_alarm_table(
            {f"{times} times the noise at unusual totals": simulator}, ["totals"], runs
        )


def run_floor(runs=25):
    """The price of a floor under the degrees of freedom."""
    print_alarm_table(build_national_simulators(), ["min_df=8"], runs)


if __name__ == "__main__":
    run_parts(run_large, run_small, run_rare, run_states, run_totals, run_floor)
