"""Writes a small saved result of each kind: ``python -m tests.storage.make_fixtures``.

Run it once for each new format version, and never again for an old one.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import sm_ei
from tests.cases import make_clean_table

DIRECTORY = Path(__file__).with_name("fixtures")
DATA = make_clean_table(16)
SURVEY = sm_ei.Survey(pd.DataFrame({"t": [20, 25], "rest": [30, 45]}, ["a", "rest"]))


def fit_ecological(formula, **options):
    return smf.ei(formula, DATA, "n", **options).fit(1, rng=0)


def build_boxcox(terms):
    return smf.boxcox_ols(f"t ~ {terms}", DATA, "n")


def fit_contests():
    units = DATA.rename_axis("precinct").reset_index()
    returns = units.melt("precinct", ["t", "u"], "candidate", "votes").assign(office="Mayor")
    return sm_ei.fit_many(sm_ei.contests(returns, units, "a", "n", "precinct"), rng=0, draws=1)


KINDS = {
    "rxc": lambda: fit_ecological("t + u ~ a", model="rosen"),
    "contextual": lambda: fit_ecological("t + u ~ a", abstain="rest"),
    "iterative": lambda: fit_ecological("t + u ~ a", model="iterative"),
    "eipack": lambda: fit_ecological("t + u ~ a", prior=sm_ei.RxCPrior.eipack()),
    "regions": lambda: fit_ecological("t + u ~ a", regions="region"),
    "transition": lambda: smf.ei(
        "t + u ~ a + b",
        DATA.eval("m = n + 20"),
        ("n", "m"),
        rolls="explicit",
        zeros=[("entered", "t")],
    ).fit(1, rng=0),
    "seats": lambda: fit_ecological("t + u + b ~ a", seats=2),
    "adjusted": lambda: fit_ecological("t ~ a").adjusted(),
    "average": lambda: fit_ecological("t ~ a").bma(fit_ecological("t ~ a | z")),
    "boxcox": lambda: build_boxcox("np.log(income) + region").fit(rng=0),
    "binomial": lambda: smf.overdispersed_binomial("t ~ z", DATA, "n", "williams").fit(rng=0),
    "boxcox_average": lambda: build_boxcox("z").fit(rng=0).bma(build_boxcox("income").fit(rng=0)),
    "subsets": lambda: build_boxcox("z + income").average_subsets(rng=0),
    "bic_average": lambda: sm_ei.bma(
        [smf.ols(formula, DATA).fit() for formula in ("t ~ n", "t ~ n + z")]
    ),
    "screen": lambda: sm_ei.screen("t + u ~ z", DATA, "n", "region"),
    "unfinished": lambda: sm_ei.screen("t ~ z", DATA, "n", expected_total="income"),
    "forensics": lambda: sm_ei.run_forensics(DATA.eval("v = t + u"), "t", "v", "n", "region"),
    "survey": lambda: fit_ecological("t ~ a", survey=SURVEY),
    "loyalty": lambda: fit_ecological("t + u ~ a + b", same={"a": "t", "b": "u"}),
    "contests": fit_contests,
    "fits": lambda: sm_ei.fit_many({"a": smf.ei("t ~ a", DATA, "n")}, rng=0, draws=0),
}


def collect_numbers(results):
    """Return numbers that depend on the saved draws, units and formula. Also build the summary."""
    results.summary()
    if isinstance(results, sm_ei.ScreenResults):
        tables = [results.outlier_test().select_dtypes("number")]
    elif isinstance(results, sm_ei.ForensicsResults):
        tables = [results.get_tests(by_region=True).select_dtypes("number")]
    elif hasattr(results, "estimates"):
        tables = [results.estimates(), results.estimates(units=["p1", "p2"])]
    else:
        # statsmodels' own pickles open only under the versions that wrote them.
        tables = [results.conf_int()]
        if not (isinstance(results, sm_ei.Average) and results.record.method == "BIC"):
            tables.append(results.get_prediction(DATA[:2]).summary_frame())
    return np.concatenate([table.to_numpy().ravel() for table in tables])


if __name__ == "__main__":
    stem = f"format_{sm_ei.storage.FORMAT_VERSION}"
    results_by_kind = {kind: build() for kind, build in KINDS.items()}
    for kind, results in results_by_kind.items():
        results.save(DIRECTORY / f"{stem}_{kind}.pkl")
    expected = {
        kind: collect_numbers(results).tolist() for kind, results in results_by_kind.items()
    }
    (DIRECTORY / f"{stem}.json").write_text(json.dumps(expected) + "\n")
