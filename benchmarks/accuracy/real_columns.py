"""How real columns of counts and of percentages are read, under names that give no hint.

Percentages can be misread as counts if they exceed 300 in some row, if they rise in proportion to
the unit's size, or if the units are very small.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from benchmarks import known_truth
from benchmarks.common import get_data_path
from sm_ei.data.measures import read_measure
from sm_ei.data.rows import Rows
from sm_ei.data.scope import Scope
from sm_ei.data.table import Table

_MIN_ROWS = 5


@dataclass(frozen=True)
class Side:
    """Counts by (unit, column), and percentages that were published as such."""

    family: str
    name: str
    total: np.ndarray
    counts: np.ndarray
    published: np.ndarray


@dataclass(frozen=True)
class Trial:
    """The last column holds ``truth``; any before it holds counts. ``table`` has its side's columns."""

    family: str
    name: str
    truth: str
    position: str
    total: np.ndarray
    values: np.ndarray
    table: np.ndarray


def _iterate_sides(family, data, total, *sides, published=(), by=None):
    """Of the whole table, and of each of its parts."""
    for name, part in [("all", data), *(data.groupby(by) if by else [])]:
        for k, columns in enumerate(sides):
            shares = [] if k else list(published)
            used = part.dropna(subset=[total, *columns, *shares]).query(f"{total} > 0")
            arrays = (
                used[column_names].to_numpy(float) for column_names in (total, columns, shares)
            )
            yield Side(family, f"{name} {columns}", *arrays)


def load_sides():
    def read(name):
        return pd.read_csv(get_data_path("working", name), low_memory=False)

    all_sides = [
        Side(case.family, case.name, case.groups.sum(axis=1), counts, counts[:, :0])
        for case in known_truth.load_tables()
        for counts in (case.groups, case.outcomes)
    ]
    florida = sm_ei.datasets.load_florida_2000()
    votes, census = list(florida.columns[:10]), [name for name in florida if "pct" in name]
    all_sides += _iterate_sides(
        "florida_2000", florida.assign(n=florida[votes].sum(axis=1)), "n", votes, published=census
    )
    all_sides += _iterate_sides(
        "south_carolina",
        read("south_carolina.csv"),
        "total_vap",
        ["hisp", "white", "black", "race_other"],
        ["R_mcmaster", "D_smith", "other_gov"],
        by="District",
    )
    all_sides += _iterate_sides(
        "gwinnett",
        read("gwinnett.csv"),
        "turnout",
        ["kemp", "abrams", "metz"],
        ["white", "black", "hispanic", "other"],
    )
    all_sides += _iterate_sides(
        "los_angeles", read("lac_10.csv"), "votescast", ["i_jones", "i_delatore"], ["lat_voters"]
    )
    precincts = read("florida_2018_precincts.csv")
    for office in ("sen", "gov"):
        columns = [f"{name}_{office}" for name in ("under", "over", "rep", "dem")]
        all_sides += _iterate_sides("florida_2018", precincts, f"n_{office}", columns, by="county")
    communes = read("france_2017_communes.csv.gz")
    all_sides += _iterate_sides(
        "france", communes, "n1", list(communes.loc[:, "melenchon":"abst"]), by="dept"
    )
    counties, census = read("us_counties.csv"), ["black", "hisp", "o65", "nocoll", "rural"]
    counties[census] *= 100
    votes = ["trump16", "clinton16", "otherpres16"]
    all_sides += _iterate_sides("us_counties", counties, "n16", votes, published=census, by="state")
    return [side for side in all_sides if len(side.total) >= _MIN_ROWS]


def subsample_sides(sides):
    """Samples of each unit's people, since few of the real tables have small units.

    The whole unit's percentages stand for those of a census, which have another denominator.
    """
    rng = np.random.default_rng(1)
    for side in sides:
        total = np.ceil(side.total * rng.uniform(20, 300) / side.total.mean())
        shares = (side.counts / side.total[:, None]).clip(max=1)
        counts = rng.binomial(total.astype(int)[:, None], shares).astype(float)
        yield replace(side, total=total, counts=counts, published=100 * shares)


def _iterate_columns(side):
    """Each column as it is and as percentages, its side in that form, and whether it is the largest."""
    largest = side.counts.sum(axis=0).argmax()
    percent = 100 * side.counts / side.total[:, None]
    forms = {
        "counts": side.counts,
        "whole percentages": percent.round(),
        "percentages to one place": percent.round(1),
    }
    census = {
        "whole census percentages": side.published.round(),
        "census percentages to one place": side.published.round(1),
    }
    for truth, table in (forms | census).items():
        for k in range(table.shape[1]):
            yield k, truth, table, k == largest and truth in forms
    largest_percent = percent[:, largest]
    for truth, values in {
        "a tenth over 100": 100 * largest_percent / np.quantile(largest_percent, 0.9),
        "one far over 100": np.r_[250, largest_percent[1:]],
    }.items():
        table = percent.copy()
        table[:, largest] = values
        yield largest, truth, table.round(), True


def iterate_trials(sides):
    """Every column alone, and beside the largest count of its side."""
    for side in sides:
        beside = side.counts[:, side.counts.sum(axis=0).argmax()]
        for k, truth, table, is_largest in _iterate_columns(side):
            values = table[:, k]
            # Percentages that stay below 2 cannot be told from shares, or from zeros and ones.
            if values.any() if truth == "counts" else values.max() >= 2:
                known = side.family, f"{side.name} {k}", truth
                yield Trial(*known, "alone", side.total, values[:, None], table)
                if not is_largest:
                    both = np.column_stack([beside, values])
                    yield Trial(*known, "beside", side.total, both, table)


def simulate_trials():
    """Small binomial counts, whose log odds have a normal spread, in units of equal or varying size."""
    rng = np.random.default_rng(0)
    sizes = [
        *[(size, 0) for size in (30, 200, 1000, 5000)],
        *[(1000, spread) for spread in (0.05, 0.3, 0.5, 1)],
        *[(100, 0.6), (20_000, 1)],
    ]
    settings = itertools.product(sizes, [12, 30, 100, 400], [0.5, 2, 5, 15, 40], [0, 0.3, 0.6])
    for (size, spread), units, mean, noise in [*settings] * 2:
        total = np.ceil(size * rng.lognormal(0, spread, units))
        if (share := mean / total.mean()) < 0.6:
            shares = special.expit(special.logit(share) + rng.normal(0, noise, units))
            values = rng.binomial(total.astype(int), shares).astype(float)
            both = np.column_stack([(total - values) // 3, values])
            known = f"spread {noise}", "simulated", "counts"
            if values.any():
                yield Trial(*known, "alone", total, both[:, 1:], both)
                yield Trial(*known, "beside", total, both, both)


def classify_reading(values, total, truth, table):
    """Return "right", "question" or "misread" for a side with these values."""
    index = pd.RangeIndex(len(total))
    rows = Rows({}, total, "n", Scope.from_values({}), index, index.to_numpy())
    names = [f"c{column}" for column in range(values.shape[1])]
    try:
        measure = read_measure(values, names, rows, None, Table(pd.DataFrame(table)))
    except sm_ei.DataError:
        return "question"
    return "right" if measure == truth else "misread"


def tabulate_trials(all_trials, whole_table):
    """Count each result. With ``whole_table``, the side's other columns are in the table too."""
    records = []
    for trial in all_trials:
        truth = "counts" if trial.truth == "counts" else "percent"
        table = trial.table if whole_table else trial.values
        # No one measure is right for percentages beside counts.
        expected = None if (truth, trial.position) == ("percent", "beside") else truth
        result = classify_reading(trial.values, trial.total, expected, table)
        records.append({"truth": truth, "position": trial.position, "result": result})
    return pd.DataFrame(records).value_counts().unstack(fill_value=0).sort_index()


def main():
    real_sides = load_sides()
    for title, all_trials in {
        "Real columns": list(iterate_trials(real_sides)),
        "Samples of 20 to 300 people a unit": list(iterate_trials(subsample_sides(real_sides))),
        "Simulated small counts": list(simulate_trials()),
    }.items():
        print(f"\n{title}\n{tabulate_trials(all_trials, whole_table=False)}")
        print(f"With the side's other columns\n{tabulate_trials(all_trials, whole_table=True)}")
    results = [
        classify_reading(side.counts, side.total, "counts", side.counts) for side in real_sides
    ]
    print(f"\nWhole sides of counts\n{pd.Series(results).value_counts().to_string()}")


if __name__ == "__main__":
    main()
