"""What allocating a pooled vote mode does to the estimates and to their coverage.

python -m benchmarks.accuracy allocation

The votes by precinct, candidate and mode are real. No such file has the voters' groups, so those are
simulated: a group's share rises with the precinct's Democratic vote, and its members differ from
their neighbours in candidate, mode and turnout. Each table is fitted as it is, with one mode pooled
by county and allocated, and with that mode left out.

The simulated aggregation bias is strong, so compare the treatments with one another, and not their
coverage with 95%.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import sm_ei
from benchmarks.common import get_data_path

REPLICATES = 40
FILES = {
    "Franklin, PA, mail": ("oe_pa_franklin_2020", "President", "mail"),
    "Kent, MI, absentee": ("oe_mi_kent_2024", "President", "av_counting_boards"),
    "Michigan, absentee": ("oe_mi_2022", "Governor", "absentee"),
}
KEYS = ["county", "precinct"]


def load_votes(name, office, mode):
    """Return the two main parties' votes by (precinct, party, pooled or not), and the precincts."""
    rows = pd.read_csv(get_data_path("returns", f"{name}.csv.gz"), thousands=",")
    rows = rows[rows["office"] == office].assign(party=rows["party"].str[:3].str.upper())
    rows[mode] = pd.to_numeric(rows[mode], errors="coerce")
    wide = rows[rows["party"].isin(["DEM", "REP"])].pivot_table(["votes", mode], KEYS, "party")
    wide = wide.dropna()
    wide = wide[(wide["votes"] > wide[mode]).all(axis=1) & (wide[mode] > 0).all(axis=1)]
    votes = np.stack([wide["votes"] - wide[mode], wide[mode]], axis=2).astype(int)
    return votes, wide.index.to_frame(index=False)


def simulate_groups(votes, rng):
    """Return each precinct's adults and group members, and the true support and turnout by group."""
    cast = votes.sum(axis=(1, 2))
    lean = logit(votes[:, 0].sum(axis=1) / cast)
    lean = (lean - lean.mean()) / lean.std()
    context = rng.uniform(-2.5, -0.5) + rng.uniform(0.7, 1.5) * lean + rng.normal(0, 0.6, len(cast))
    by_party, by_mode = rng.uniform(1, 3) * np.array([[0.5], [-0.5]]), rng.normal(0, 0.5, 2)
    members = rng.binomial(votes, expit(context[:, None, None] + by_party + by_mode))
    absent = rng.poisson(cast * np.exp(rng.normal(-0.5 + 0.15 * context, 0.2)))
    absent_members = rng.binomial(absent, expit(context + rng.uniform(0, 0.8)))
    voters = np.array([members.sum(axis=(0, 2)), (votes - members).sum(axis=(0, 2))])
    non_voters = np.array([absent_members.sum(), (absent - absent_members).sum()])
    turnout = voters.sum(axis=1) / (voters.sum(axis=1) + non_voters)
    truth = np.r_[voters[:, 0] / voters.sum(axis=1), turnout]
    return cast + absent, members.sum(axis=(1, 2)) + absent_members, truth


def build_returns(counts, precincts):
    wide = precincts.assign(DEM=counts[:, 0], REP=counts[:, 1])
    rows = wide.melt(KEYS, var_name="candidate", value_name="votes")
    return rows.groupby([*KEYS, "candidate"], as_index=False).sum().assign(office="Office")


def estimate_rates(returns, units, seed, allocate=True):
    options = {"allocate": allocate, "mismatch": "rescale", "measure": "counts"}
    fit = sm_ei.contests(returns, units, "group", "adults", KEYS, **options)["Office"].fit(rng=seed)
    support = fit.estimates(among="voters").xs("DEM", level="outcome")
    return pd.concat([support, fit.turnout()])[["estimate", "ci_lower", "ci_upper"]].to_numpy()


def score_file(votes, precincts):
    complete = build_returns(votes.sum(axis=2), precincts)
    pools = build_returns(votes[..., 1], precincts.assign(precinct="Absentee"))
    pooled = pd.concat([build_returns(votes[..., 0], precincts), pools])
    records = []
    for seed in range(REPLICATES):
        adults, group, truth = simulate_groups(votes, np.random.default_rng(seed))
        units = precincts.assign(adults=adults, group=group)
        fits = {
            "by precinct": estimate_rates(complete, units, seed),
            "allocated": estimate_rates(pooled, units, seed),
            "left out": estimate_rates(pooled, units, seed, allocate=False),
        }
        for treatment, (estimate, lower, upper) in ((name, x.T) for name, x in fits.items()):
            columns = {
                "rate": ["support"] * 2 + ["turnout"] * 2,
                "treatment": treatment,
                "shift": 100 * np.abs(estimate - fits["by precinct"][:, 0]),
                "error": 100 * np.abs(estimate - truth),
                "width": 100 * (upper - lower),
                "covered": 100 * ((lower <= truth) & (truth <= upper)),
            }
            records.append(pd.DataFrame(columns))
    return (
        pd.concat(records)
        .groupby(["rate", "treatment"], sort=False)
        .mean()
        .sort_index(level=0, sort_remaining=False)
    )


warnings.simplefilter("ignore", sm_ei.DataWarning)
for title, source in FILES.items():
    votes, precincts = load_votes(*source)
    print(f"{title}: {len(votes):,} precincts, {votes[..., 1].sum() / votes.sum():.0%} pooled")
    print(score_file(votes, precincts).round(1), flush=True)
