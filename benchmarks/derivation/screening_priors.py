"""The constants of the screen's priors, chosen without each family of real tables and scored on it.

python -m benchmarks.derivation screening_priors [part [runs]]

The parts are small and pooled.

Three constants trade false alarms against power in small tables. ``small`` selects each from three
values, leaving out each family in turn: it takes the most powerful value whose false alarm rate
under t3 noise averages at most 7.5% in the other families. The prior probability of the normal
component in large tables without regions is estimated from US counties; ``pooled`` measures the
false alarms when it is estimated from the other families.
"""

from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from benchmarks.accuracy.screening_alarms import TESTS, get_flags, measure_alarm_rate
from benchmarks.common import run_parts
from benchmarks.screening_tables import (
    FRENCH,
    PEOPLE,
    SMITH,
    ElectionSimulator,
    load_carolina,
    load_communes,
    load_counties,
    load_precincts,
)
from sm_ei.regression.outliers import errors

# Each constant's other candidates.
CANDIDATES = {"_TAIL_MEAN": (-1.1, 0.5), "_NORMAL_MEAN": (-3, 0.6), "_OUTLIER_RANGE": (7, 70)}
# A value will do if the other families' false alarms average this: midway from nominal to the limit.
MAX_ALARM_RATE = 7.5


def build_small_simulators():
    """Priors matter most in small tables."""
    florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")

    def sample_rows(data):
        return data.sample(60, random_state=0)

    return {
        "US counties": ElectionSimulator(
            sample_rows(load_counties()), "gop20", "l16 + hisp", "n20"
        ),
        "Florida 2000": ElectionSimulator(florida, "buchanan", SMITH, "n", sd=0.25),
        "Florida precincts": ElectionSimulator(
            sample_rows(load_precincts()), "rep_sen", "lgov", "n_sen"
        ),
        "South Carolina": ElectionSimulator(
            sample_rows(load_carolina()), "R_wilson", "lgov", "total_atg"
        ),
        "France": ElectionSimulator(sample_rows(load_communes()), "macron2", FRENCH, "n2", sd=0.1),
    }


def measure_power(simulator, runs):
    """The percent flagged of errors of 10 standard deviations, among t5 noise."""
    rng, detections = np.random.default_rng(3), []
    for _ in range(runs):
        data, unit = simulator.draw(5, rng), rng.integers(len(simulator.data))
        total, logit = data["n"].iloc[unit], simulator.logits[unit]
        sd = np.sqrt(simulator.sd**2 + 1 / (total * special.expit(logit) * special.expit(-logit)))
        planted = np.rint(total * special.expit(logit - np.sign(logit) * 10 * sd))
        data["y"] = np.where(np.arange(len(data)) == unit, planted, data["y"])
        detections.append(get_flags(TESTS["screen"](simulator, data))[unit])
    return 100 * np.mean(detections)


def compute_buchanan_pvalues():
    florida = sm_ei.datasets.load_florida_2000()
    return sm_ei.screen(f"buchanan ~ {SMITH}", florida, "n").outlier_test()["pvalue_adjusted"]


def run_small(runs=160):
    """One constant at a time: the most powerful value whose false alarms under t3 noise will do."""
    simulators = build_small_simulators()

    def score_families():
        rates = {
            k: [measure_alarm_rate(w, "screen", 3, runs)[0], measure_power(w, runs // 4)]
            for k, w in simulators.items()
        }
        table = pd.DataFrame(rates, ["alarms", "power"]).T
        return table.assign(palm_beach=compute_buchanan_pvalues()["Palm Beach"])

    shipped = score_families()
    print("As shipped", shipped.round(3), sep="\n", flush=True)
    for name, values in CANDIDATES.items():
        tables = {getattr(errors, name): shipped}
        for value in values:
            with mock.patch.object(errors, name, value):
                tables[value] = score_families()
        table = pd.concat(tables, names=[name, "family"])
        print(table.groupby(name).mean().round(3))
        for family in simulators:
            training = table.drop(family, level="family").groupby(name).mean()
            safe = training[training["alarms"] <= max(MAX_ALARM_RATE, training["alarms"].min())]
            selected = safe["power"].idxmax()
            rate, detection_rate, _ = table.loc[selected, family]
            print(
                f"Without {family}: {selected:g}; on it {rate:.1f}% alarms, {detection_rate:.0f}% power",
                flush=True,
            )


def run_pooled(runs=80):
    """The normal's share of real errors in large tables fitted without regions."""
    us = load_counties()
    families = {
        "US counties": (us, "n20", f"gop20 ~ l16 + {PEOPLE}", "state"),
        "Florida precincts": (load_precincts(), "n_sen", "rep_sen ~ lgov", "county"),
        "South Carolina": (load_carolina(), "total_atg", "R_wilson ~ lgov", "District"),
        "France": (
            load_communes().sample(3000, random_state=0),
            "n2",
            f"macron2 ~ {FRENCH}",
            "dept",
        ),
    }
    shares = {}
    with mock.patch.multiple(errors, _POOLED_NORMAL_MEAN=0, _PRIOR_SD=[*errors._PRIOR_SD[:-1], 3]):
        for family, (data, total, formula, _) in families.items():
            (record,) = sm_ei.screen(formula, data, total)._record.records
            shares[family] = record.errors.centre.params[0, errors._NORMAL]
    for family, (data, total, formula, regions) in families.items():
        selected = pd.Series(shares).drop(family).mean()
        simulator = ElectionSimulator(data, *formula.split(" ~ "), total, regions)
        with mock.patch.object(errors, "_POOLED_NORMAL_MEAN", selected):
            rate = measure_alarm_rate(simulator, "binomial", 3, runs)[0]
        print(
            f"{family}: its own logit of the share {shares[family]:.1f}, the others' mean {selected:.1f}, "
            f"with which {rate:.0f}% of {runs} clean t3 runs have a flag",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(run_small, run_pooled)
