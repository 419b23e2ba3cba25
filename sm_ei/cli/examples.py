"""``sm-ei init``: writes a commented settings file, with small simulated tables that it can run on."""

from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from sm_ei.cli.settings import InputError
from sm_ei.storage import write_atomically


def write_example(analysis: str, directory: Path) -> None:
    tables = _SIMULATORS[analysis](np.random.default_rng(0))
    contents = {name: table.to_csv(index=False).encode() for name, table in tables.items()}
    contents["analysis.toml"] = resources.read_binary("sm_ei.cli", f"templates/{analysis}.toml")
    if existing := [name for name in contents if (directory / name).exists()]:
        raise InputError(f"{directory / existing[0]} exists already. Name another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomically(directory / name, content)
        print(f"Wrote {directory / name}")


def _simulate_polarization(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    rates = pd.DataFrame(
        [[0.4, 0.1, 0.5], [0.04, 0.42, 0.54], [0.12, 0.15, 0.73]],
        ["white", "black", "other"],
        ["a", "b", "absent"],
    )
    units = sm_ei.simulate_rxc(60, rates, mixing=[1.8, 0.7, 0.3], rng=rng).data.astype(int)
    units = units.assign(adults=units["n"], precinct=[f"Ward {number}" for number in range(1, 61)])
    offices = {"Governor": ["Ames", "Birch"], "Sheriff": ["Cole", "Dunn"]}
    returns = pd.concat(
        units[["precinct"]].assign(
            office=office, candidate=name, votes=rng.binomial(units[column], 0.95)
        )
        for office, names in offices.items()
        for name, column in zip(names, "ab", strict=True)
    )
    proposed = pd.qcut(-units["black"] / units["adults"], 3, labels=[1, 2, 3])
    return {
        "returns.csv": returns,
        "precincts.csv": units[["precinct", "adults", "white", "black"]],
        "candidates.csv": pd.DataFrame({"candidate": ["Birch"], "group": "black"}),
        "plans.csv": units[["precinct"]].assign(enacted=np.arange(60) % 3 + 1, proposed=proposed),
    }


def _simulate_transitions(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    rates = pd.DataFrame(
        [
            [0.7, 0.08, 0.1, 0.12],
            [0.05, 0.8, 0.05, 0.1],
            [0.1, 0.05, 0.7, 0.15],
            [0.08, 0.1, 0.07, 0.75],
        ],
        ["red20", "blue20", "green20", "absent20"],
        ["red24", "blue24", "green24", "absent24"],
    )
    table = sm_ei.simulate_rxc(120, rates, mixing=[3, 3, 1.5, 3], rng=rng).data.astype(int)
    table = table.assign(town=[f"Town {number}" for number in range(1, 121)], roll=table["n"])
    return {"elections.csv": table[["town", "roll", *rates.index[:3], *rates.columns[:3]]]}


def _simulate_screen(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    count = 400
    roll, lean = rng.integers(400, 2500, count), rng.normal(0, 0.6, count)
    ballots = rng.binomial(roll, special.expit(rng.normal(0.5, 0.3, count)))
    shifts = rng.normal(0, 0.05, count) + 1.5 * (np.arange(count) == 16)  # one miscount
    table = {
        "station": [f"Station {number}" for number in range(1, count + 1)],
        "county": np.repeat(["North", "South", "East", "West"], count // 4),
        "roll": roll,
        "ballots": ballots,
        "red": rng.binomial(ballots, special.expit(lean + shifts)),
        "red_share_before": special.expit(lean).round(4),
    }
    return {"stations.csv": pd.DataFrame(table)}


_SIMULATORS = {
    "polarization": _simulate_polarization,
    "transitions": _simulate_transitions,
    "screen": _simulate_screen,
}
