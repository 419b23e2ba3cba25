"""For random and for real returns, the ledger adds up and the candidates' votes are right."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

import sm_ei
from tests.returns.tables import get_outcomes

pytestmark = pytest.mark.filterwarnings("ignore::sm_ei.DataWarning")
KEYS = ["county", "precinct"]


def simulate_returns(seed):
    """Return long returns under random labels, their units, and each candidate's true votes."""
    rng = np.random.default_rng(seed)

    def draw_labels(count):
        return ["".join(rng.choice(list("bdgjkqxz"), 9)) for _ in range(count)]

    size, names = rng.integers(16, 60), draw_labels(rng.integers(2, 6))
    counties = np.sort(rng.choice(draw_labels(rng.integers(1, 3)), size))
    units = pd.DataFrame({"county": counties, "precinct": [f"P{k}" for k in range(size)]})
    units["people"] = rng.integers(1200, 4000, size)
    units["group"] = rng.binomial(units["people"], rng.beta(2, 3, size))
    support = rng.dirichlet(8 * rng.dirichlet([3] * len(names)) + 0.5, size)
    votes = rng.multinomial(rng.binomial(units["people"], 0.25), support)
    table = units[KEYS].join(pd.DataFrame(votes, columns=names))
    if rng.random() < 0.5:  # a pool in each county
        sums = table.groupby("county")[names].sum()
        pools = (sums * rng.uniform(0.05, 0.8) * rng.uniform(0.7, 1.3, sums.shape)).astype(int)
        table = pd.concat([table, pools.reset_index().assign(precinct=draw_labels(1)[0])])
    expected = table[names].sum()
    cast = table[names].sum(axis=1)
    if rng.random() < 0.6:  # a total of the candidates, or the ballots
        table[draw_labels(1)[0]] = cast + rng.integers(2) * rng.binomial(cast, rng.uniform(0, 0.05))
    if rng.random() < 0.5:  # each county's total
        sums = table.drop(columns="precinct").groupby("county", as_index=False).sum()
        table = pd.concat([table, sums.assign(precinct=draw_labels(1)[0])])
    returns = table.melt(KEYS, var_name="candidate", value_name="votes").assign(office="Mayor")
    if rng.random() < 0.7:
        returns["party"] = returns["candidate"].map(dict(zip(names, draw_labels(5), strict=False)))
    if rng.random() < 0.6:
        modes = draw_labels(rng.integers(2, 5))
        parts = rng.multinomial(returns["votes"], rng.dirichlet([4] * len(modes))).T
        pieces = [
            returns.assign(mode=mode, votes=part) for mode, part in zip(modes, parts, strict=True)
        ]
        returns = pd.concat(pieces + [returns.assign(mode=draw_labels(1)[0])] * rng.integers(2))
    return returns.sample(frac=1, random_state=seed), units, expected


def check_random_returns(seed):
    """Return whether the returns were read, as opposed to questioned."""
    returns, units, expected = simulate_returns(seed)
    try:
        contests = sm_ei.contests(returns, units, "group", "people", KEYS)
    except sm_ei.DataError as error:
        assert "roles=" in str(error)
        return False
    ledger = contests.ledger.loc["Mayor"]
    assert ledger["votes"].to_dict() == returns.groupby("candidate")["votes"].sum().to_dict()
    np.testing.assert_allclose(
        ledger[["fitted", "allocated", "excluded"]].sum(axis=1), ledger["votes"]
    )
    actual = get_outcomes(contests["Mayor"]).drop(columns="rest").sum()
    assert actual.to_dict() == pytest.approx(expected.to_dict())
    np.testing.assert_allclose(ledger.eval("fitted + allocated")[expected.index], expected)
    return True


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_random_returns_are_right_or_questioned(seed):
    event(f"read: {check_random_returns(seed)}")


@pytest.mark.slow
def test_random_returns_are_seldom_questioned():
    assert np.mean([check_random_returns(seed) for seed in range(150)]) > 0.85


def read_real_file(directory, name):
    """Return the contests, with made-up units, and the rows with numeric votes."""
    returns = pd.read_csv(directory / "returns" / f"{name}.csv.gz", low_memory=False)
    rows = returns.rename(columns={"county_name": "county"})
    rows["votes"] = pd.to_numeric(rows["votes"].astype(str).str.replace(",", ""), errors="coerce")
    units = rows.groupby(KEYS, as_index=False)["votes"].max().fillna(0)
    units = units[~units["precinct"].str.contains(r"(?i)county total|absentee|floating|abs\.? 2")]
    rng = np.random.default_rng(0)
    units["people"] = (5 * units["votes"]).round() + rng.integers(200, 900, len(units))
    units["group"] = rng.binomial(units["people"].astype(int), rng.beta(2, 2, len(units)))
    return sm_ei.contests(returns, units, "group", "people", KEYS), rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "contest", "label", "role", "count"),
    [
        ("oe_ny_kings_2018", "Governor", "Andrew Cuomo", "candidate", 524_080),
        ("oe_mi_2022", "Governor", "Cast Votes", "total", 0),
        ("medsl_ny_2022", "GOVERNOR", "LEE ZELDIN", "candidate", 11_892 + 13_255),
        ("oe_mi_kent_2024", "President", "Under Vote Count", "undervote", 0),
        ("oe_pa_franklin_2020", "President", "Write-ins", "write_in", 242),
        ("oe_ny_warren_2018", "U.S. House 21", "Tedra Cobb (Absentee)", "candidate", 533),
        ("medsl_sd_2022", "STATE HOUSE 7", "ROGER DEGROOT", "candidate", 4980),
        ("medsl_vt_2022", "GOVERNOR", "PHIL SCOTT", "candidate", 202_147),
        ("medsl_id_2022", "GOVERNOR", "BRAD LITTLE", "candidate", 357_187),
        ("medsl_nm_2024", "US PRESIDENT", "JILL STEIN", "candidate", 1333),
        ("medsl_ga_2024", "US PRESIDENT", "PETER SONSKI", "write_in", 730),
    ],
)
def test_real_file_matches_direct_sums(external_data_directory, name, contest, label, role, count):
    contests, rows = read_real_file(external_data_directory, name)
    ledger = contests.ledger.eval("used = fitted + allocated")
    assert ledger["votes"].sum() == pytest.approx(rows["votes"].sum())
    assert ledger.loc[(contest, label), ["role", "used"]].tolist() == [role, pytest.approx(count)]
    assert not any("STATISTICS" in name for name in contests.info.index)

    # The rule for each file's totals is known here: its county totals, and New York's mode.
    rows = rows[rows["precinct"] != "COUNTY TOTAL"]
    rows = rows[rows["mode"] == "UNSPECIFIED"] if name == "medsl_ny_2022" else rows
    rows = rows[rows.get("writein", False) != np.ones(len(rows), bool)]
    direct_sums = rows.groupby(rows["candidate"].str.replace(" (Absentee)", ""))["votes"].sum()
    counted = contests.candidates["votes"].groupby("candidate").sum()
    names = counted.index.intersection(direct_sums.index[direct_sums > 1000])
    assert len(names) >= 3
    assert (counted[names] - direct_sums[names]).abs().max() <= 0.001 * direct_sums.max()
    for contest_name, model in contests.items():
        margins = model.problem.margins
        is_vote = ~np.isin(margins.outcome_names, ["rest", "No ballot"])
        fitted = (margins.outcomes * margins.marks(counts=True))[:, is_vote].sum()
        assert fitted == pytest.approx(ledger.loc[contest_name, "used"].sum())


@pytest.mark.slow
def test_baton_rouge_accounts_for_early_votes(external_data_directory):
    names = "returns.csv.gz", "vtds_2020.csv", "crosswalk.csv"
    returns, units, crosswalk = (
        pd.read_csv(external_data_directory / "working" / f"baton_rouge_{name}", low_memory=False)
        for name in names
    )
    contests = sm_ei.contests(
        returns[returns["date"] < "2025"],
        units,
        ["vap_black", "vap_white"],
        "vap",
        ["county", "vtd"],
        crosswalk=crosswalk,
        primary={"2020-07-11": True, "2024-03-23": True},
        mismatch="rescale",
    )
    biden = contests.ledger.loc[("President 2020-11-03", "Joseph R. Biden Jr.")]
    assert biden["votes"] == 134_974 and biden["fitted"] + biden["allocated"] > 0.97 * 134_974
    turnout = contests["President 2020-11-03"].fit(rng=0).turnout()
    assert turnout.loc["vap_black", "estimate"] == pytest.approx(0.6, abs=0.02)
