"""The real problems with known truth, and how an answer to one is scored."""

import gzip
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

import sm_ei
from benchmarks.common import get_data_path

LEVELS = (50, 80, 95)
OLDER_FILES, NEWER_FILES = ("r_by_c", "more", "r_by_c_2", "more_2"), ("third", "microdata")
# By family: its source, the best peer's error, and the error and interval score of sm_ei 0.6.0.
FAMILIES = pd.read_csv(Path(__file__).with_name("families.csv"), index_col="family")
# In these, a party or status has one name on both sides.
SAME_NAME_FAMILIES = "nc_union_transitions", "south_carolina_contests"


@dataclass(frozen=True, eq=False)
class Case:
    """Counts: ``truth`` by (group, outcome), and ``cells`` by (unit, group, outcome) if known."""

    family: str
    name: str
    kind: str | None
    groups: np.ndarray
    outcomes: np.ndarray
    truth: np.ndarray
    cells: np.ndarray | None = None
    regions: list | None = None
    covariates: np.ndarray | None = None
    # Of zeros, abstain, transition and same, by the names that the array form gives.
    options: dict = field(default_factory=dict)

    def build_model(self, kind=None, cls=sm_ei.EcologicalInferenceContextual, **options):
        total = self.groups.sum(axis=1)
        return cls(self.outcomes, self.groups, total, kind=kind, measure="counts", **options)

    def build_described_model(self, **options):
        """The model with all that a user knows of the problem."""
        return self.build_model(self.kind, **self.options | options)

    def build_default_model(self):
        """A 2×2 problem as a user gives it, with no option."""
        columns = {"t": self.outcomes[:, 0], "x": self.groups[:, 0], "n": self.groups.sum(axis=1)}
        return sm_ei.ei("t ~ x", pd.DataFrame(columns), "n", measure="counts")


def _read_problems(name):
    with gzip.open(get_data_path("truth", f"{name}.jsonl.gz")) as file:
        return [json.loads(line) for line in file]


def _read_options(problem):
    groups, outcomes = (
        {name: f"{stem}{index + 1}" for index, name in enumerate(problem.get(key, []))}
        for stem, key in (("x", "group_names"), ("t", "outcome_names"))
    )
    options = {
        "zeros": [(groups[row], outcomes[column]) for row, column in problem.get("zeros") or ()],
        "abstain": outcomes.get(problem.get("abstain")),
        "transition": problem.get("transition"),
    }
    if problem["family"] in SAME_NAME_FAMILIES:
        names = [name for name in groups if name in outcomes and name != "Other"]
        options["same"] = {groups[name]: outcomes[name] for name in names}
    return {name: value for name, value in options.items() if value}


def load_tables(files=OLDER_FILES[:2]):
    arrays = "groups", "outcomes", "truth", "cells", "covariates"
    return [
        Case(
            problem["family"],
            problem["name"],
            problem.get("kind", "vote"),
            **{key: np.array(problem[key], float) for key in arrays if key in problem},
            regions=problem.get("region"),
            options=_read_options(problem),
        )
        for name in files
        for problem in _read_problems(name)
    ]


def load_two_by_twos(files=("two_by_two", "two_by_two_2")):
    def to_counts(shares, sizes):
        return np.column_stack([shares, 1 - np.array(shares)]) * np.array(sizes)[:, None]

    cases = []
    for problem in (problem for name in files for problem in _read_problems(name)):
        groups, outcomes = (
            to_counts(problem[key], problem["total"]) for key in ("group", "outcome")
        )
        truth = to_counts(problem["truth"], groups.sum(axis=0))
        family = problem["family"] if problem["family"] in FAMILIES.index else "king"
        cases.append(Case(f"2x2_{family}", problem["name"], None, groups, outcomes, truth))
    return cases


def _build_census_case(family, name, kind, total, groups, outcomes, truth):
    """Add what the columns leave of the total on both sides, and drop rows that exceed it."""
    groups, outcomes = (np.c_[side, total - side.sum(axis=1)] for side in (groups, outcomes))
    is_valid = (total > 0) & (np.c_[groups, outcomes] >= 0).all(axis=1)
    groups, outcomes, truth = groups[is_valid], outcomes[is_valid], truth[is_valid].sum(axis=0)
    truth = np.c_[truth, groups.sum(axis=0) - truth.sum(axis=1)]
    options = {"abstain": f"t{outcomes.shape[1]}"}
    return Case(family, name, kind, groups, outcomes, truth, options=options)


def load_census_tables():
    """Groups from the census, as in real cases: turnout in Washington, and party in Louisiana."""
    cases = []
    washington = pd.read_csv(get_data_path("truth", "washington_2020.csv"))
    for family, stem in (("washington_adults", "2020_VAP"), ("washington_citizens", "2019_CVAP")):
        for county, table in washington.groupby("County"):
            total, voters = (table[f"Total_{name}"].to_numpy(float) for name in (stem, "bisg"))
            groups, known = (
                table[[f"White_{name}", f"Hispanic_{name}"]].to_numpy(float)
                for name in (stem, "bisg")
            )
            truth = np.c_[known, voters - known.sum(axis=1)][..., None]
            sides = groups, voters[:, None]
            cases.append(_build_census_case(family, str(county), "turnout", total, *sides, truth))
    louisiana = pd.read_csv(get_data_path("truth", "louisiana_census.csv"))
    for parish, table in louisiana.groupby("parish"):
        total, groups, outcomes = (
            table[columns].to_numpy(float)
            for columns in ("vap", ["vap_white", "vap_black"], ["dem", "rep", "oth"])
        )
        truth = table.filter(like="true_").to_numpy(float).reshape(-1, 3, 3)
        case = _build_census_case(
            "louisiana_census", parish, "vote", total, groups, outcomes, truth
        )
        if len(case.groups) >= 30 and case.truth.min() >= 0:
            cases.append(case)
    return cases


def infer_same(case):
    """For tables without names: a group and an outcome are one party if each is the other's best match."""
    overlap = case.truth / np.sqrt(np.outer(case.truth.sum(axis=1), case.truth.sum(axis=0)))
    best_groups, best_outcomes = overlap.argmax(axis=0), overlap.argmax(axis=1)
    same = {
        f"x{group + 1}": f"t{outcome + 1}"
        for group, outcome in enumerate(best_outcomes)
        if best_groups[outcome] == group
    }
    return replace(case, options=case.options | {"same": same})


def load_all_cases():
    return load_tables(OLDER_FILES + NEWER_FILES) + load_two_by_twos() + load_census_tables()


def sample_evenly(cases, max_count):
    return cases[:: -(-len(cases) // max_count)]


def score_draws(case, draws):
    """In percent, from draws of the summed table by (group, outcome, draw).

    The interval score is the 95% interval's width plus 40 times its distance from the truth.
    """
    sizes = case.truth.sum(axis=1, keepdims=True)
    truth, rates = case.truth / sizes, draws / sizes[..., None]
    errors = np.abs(rates.mean(axis=2) - truth)
    metrics = {"misplaced": (errors * sizes).sum() / sizes.sum() / 2, "error": errors.mean()}
    for level in LEVELS:
        lower, upper = np.quantile(rates, [0.5 - level / 200, 0.5 + level / 200], axis=2)
        distance = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        metrics[f"{level}%"] = np.mean(distance < 1e-7)
    metrics["width"] = np.mean(upper - lower)
    metrics["score"] = metrics["width"] + 40 * distance.mean()
    return {name: 100 * value for name, value in metrics.items()}


def compute_unit_coverage(case, results):
    """The percent of units' cells, in groups that are present, that their 95% interval holds."""
    table = results.unit_estimates(counts=True)
    lower, upper = (
        table[end].to_numpy().reshape(case.cells.shape) for end in ("ci_lower", "ci_upper")
    )
    inside = (lower - 1e-6 <= case.cells) & (case.cells <= upper + 1e-6)
    return 100 * inside[case.groups > 0].mean()


def score_results(case, results):
    return score_draws(case, results.posterior.totals.counts[0])


def average_by_family(cases, rows):
    return pd.DataFrame(rows).groupby([case.family for case in cases], sort=False).mean()


def add_ratios(table):
    """Add the error over the best peer's, and the error and interval score over sm_ei 0.6.0's."""
    baselines = FAMILIES.loc[table.index]
    return table.assign(
        peer_ratio=table["error"] / baselines["peer_error"],
        error_ratio=table["error"] / baselines["release_error"],
        score_ratio=table["score"] / baselines["release_score"],
    )


def print_table(title, table):
    """As Markdown. The last row has geometric means of the ratios, and means of the rest."""
    ratios = [name for name in table if name.endswith("ratio")]
    overall = table.mean()
    overall[ratios] = np.exp(np.log(table[ratios]).mean())
    table = pd.concat([table, overall.to_frame("all families").T])
    print(f"\n{title}\n\n| Family | {' | '.join(table)} |\n|---|{'--:|' * table.shape[1]}")
    for family, row in table.iterrows():
        cells = [
            ""
            if np.isnan(value)
            else f"{value:.{0 if name.endswith('%') else 2 + (name in ratios)}f}"
            for name, value in row.items()
        ]
        print(f"| {family} | {' | '.join(cells)} |", flush=True)


def print_family_sets(title, cases, rows):
    table = add_ratios(average_by_family(cases, rows))
    newer = table.index.isin([case.family for case in load_tables(NEWER_FILES)])
    other = table["peer_ratio"].isna()
    for name, mask in (("Newer", newer), ("Older", ~newer & ~other), ("Other", other)):
        if mask.any():
            print_table(f"{name} families, {title}", table[mask])
    compared = table[~other]
    overall = compared[["error", "width", "95%"]].mean()
    overall["peer_ratio"] = np.exp(np.log(compared["peer_ratio"]).mean())
    print(f"\nOver the {len(compared)} families with a peer:", overall.round(2).to_dict())
