"""A small election as long returns, and assertions on the models that are read from them."""

import numpy as np
import pandas as pd

import sm_ei
from tests.elections import simulate_election

WIDE = simulate_election([[7, 1, 1], [2, 5, 2]], 0, units=24, turnout=(0.45, 0.6)).data.rename_axis(
    "precinct"
)
NAMES = {"a": "Ana Peña", "b": "B. O'Neil", "c": "=Cy"}
VOTES = WIDE[list(NAMES)].rename(columns=NAMES)
UNITS = WIDE[["black", "people"]].reset_index()


def to_long(votes, office="Mayor", **columns):
    table = votes.reset_index().melt("precinct", var_name="candidate", value_name="votes")
    party = dict(zip(NAMES.values(), ["DEM", "REP", "LIB"], strict=True))
    defaults = {"county": "Lake", "district": np.nan, "party": table["candidate"].map(party)}
    return table.assign(office=office, **defaults | columns)


def make_rows(name, votes, **columns):
    return to_long(pd.DataFrame({name: votes}, WIDE.index), **columns)


def stack(*parts):
    return pd.concat(parts, ignore_index=True)


CLEAN = to_long(VOTES)
EARLY = CLEAN["votes"] // 3
LATE = CLEAN["votes"] - EARLY
BY_MODE = stack(
    CLEAN.assign(mode="Early", votes=EARLY), CLEAN.assign(mode="Election Day", votes=LATE)
)
CAST = VOTES.sum(axis=1)
SUMS = CLEAN.groupby(["county", "office", "candidate", "party"], as_index=False)["votes"].sum()
LINES = stack(CLEAN.assign(votes=LATE), CLEAN.assign(votes=EARLY, party=CLEAN["party"] + " ally"))


def read(returns, units=UNITS, **options):
    return sm_ei.contests(returns, units, groups=["black"], total="people", **options)


def get_outcomes(model):
    margins = model.problem.margins
    return pd.DataFrame(margins.outcomes, model.rows.labels, margins.outcome_names)


def assert_votes(model, votes=VOTES):
    expected = votes.assign(rest=WIDE["people"] - votes.sum(axis=1))
    assert model.problem.spec.abstain == "rest"
    pd.testing.assert_frame_equal(
        get_outcomes(model),
        expected,
        check_like=True,
        check_dtype=False,
        check_index_type=False,
        check_column_type=False,
    )
