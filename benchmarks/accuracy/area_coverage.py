"""How often the intervals of ``percent_needed`` and ``expected_vote`` hold an area's true value.

``any area`` is the default interval, and ``pooled`` that of all the units as one area. ``own`` is
each area's, from ``units=``. The argument is the number of simulated elections for each row.

The default interval is wider than necessary if neighbouring precincts do not vote alike, which a
table without locations cannot show. The margins say little about how a small group's rates differ
between areas, so coverage is lowest in that design.
"""

import gzip
import json
import os
import sys

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import get_data_path
from tests.areas import FORMULA, compute_area_truth, simulate_areas

DESIGNS = {
    "areas alike": {},
    "both groups shift": {"shared_sd": 0.5},
    "each group shifts": {"group_sd": 0.5},
    "only a small group shifts": {"group_sd": (1.0, 0.0), "black_logit": -2.5},
}


def score_areas(data, regions, seed=0):
    """Return a row for each area: whether each interval holds its truth, and the widths."""
    model = sm_ei.ei(FORMULA, data, "people", abstain="rest", regions=regions, measure="counts")
    fit, truth, scores = model.fit(400, seed), compute_area_truth(data), {}
    selections = {"pooled": np.ones(len(data), bool), "any area": None, "own": data["area"]}
    for name, units in selections.items():
        needed = fit.percent_needed("black", candidate="a", units=units)
        vote = fit.expected_vote("black", [0.5], candidate="a", units=units)
        vote = vote.droplevel("group_share") if name == "own" else vote.iloc[0]
        for quantity, limits in {"needed": needed, "vote": vote}.items():
            lower, upper = limits["ci_lower"], limits["ci_upper"]
            scores[quantity, name] = truth[quantity].between(lower, upper)
            if name == "any area":
                scores[quantity, "width"] = min(upper, 1) - lower
    return pd.DataFrame(scores)


def build_table(cells):
    """Return the columns of ``simulate_areas``, from each unit's people and true votes."""
    return cells.eval("a = a_black + a_rest\nb = b_black + b_rest").reset_index(drop=True)


def read_real_tables():
    """Yield the precincts of several counties, with Democrats as ``a`` and Republicans as ``b``."""
    senc = pd.read_csv(get_data_path("truth", "senc.csv"))
    cells = pd.DataFrame({"area": senc["county"], "people": senc["n"], "black": senc["row_black"]})
    for name, party in {"a": "dem", "b": "rep"}.items():
        cells[f"{name}_black"] = senc[f"true_black_{party}"]
        cells[f"{name}_rest"] = senc[f"col_{party}"] - senc[f"true_black_{party}"]
    yield "North Carolina, registration", build_table(cells)

    louisiana = pd.read_csv(get_data_path("truth", "louisiana_census.csv"))
    cells = pd.DataFrame({"area": louisiana["parish"], "people": louisiana.eval("dem + rep + oth")})
    cells["black"] = louisiana.filter(like="true_black").sum(axis=1)
    for name, party in {"a": "dem", "b": "rep"}.items():
        cells[f"{name}_black"] = louisiana[f"true_black_{party}"]
        cells[f"{name}_rest"] = louisiana[party] - louisiana[f"true_black_{party}"]
    yield "Louisiana, registration", build_table(cells.query("people > 0"))

    with gzip.open(get_data_path("truth", "third.jsonl.gz")) as file:
        problems = [json.loads(line) for line in file]
    counties = []
    for problem in problems:
        if problem["family"].startswith("nc_precinct_race") and "Black" in problem["group_names"]:
            tables = np.array(problem["cells"])
            black = tables[:, problem["group_names"].index("Black")]
            cells = pd.DataFrame({"people": tables.sum(axis=(1, 2)), "black": black.sum(axis=1)})
            for name, party in {"a": "Democratic", "b": "Republican"}.items():
                column = problem["outcome_names"].index(party)
                cells[f"{name}_black"] = black[:, column]
                cells[f"{name}_rest"] = tables[:, :, column].sum(axis=1) - black[:, column]
            counties.append(cells.assign(area=problem["name"], family=problem["family"]))
    for family, cells in pd.concat(counties).groupby("family"):
        yield family, build_table(cells.drop(columns="family"))


def main(election_count):
    tables = {}
    for regions in (None, "area"):
        for name, options in DESIGNS.items():
            tables[name, bool(regions)] = pd.concat(
                score_areas(simulate_areas(seed, **options), regions, seed)
                for seed in range(election_count)
            )
        if "SM_EI_OUTSIDE_DATA" in os.environ:
            for name, data in read_real_tables():
                tables[name, bool(regions)] = score_areas(data, regions)
    scores = pd.DataFrame({key: 100 * table.mean() for key, table in tables.items()}).T
    scores.insert(0, ("areas", ""), [len(table) for table in tables.values()])
    print(scores.rename_axis(["data", "regions"]).sort_index().round().to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
