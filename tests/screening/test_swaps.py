import pytest
from scipy import special

from tests.screening.simulation import fit_screen, simulate_election


def simulate_three_way(seed):
    data = simulate_election(seed, 300, regions=5).rename(columns={"y": "a"})
    data.index = [f"u{k}" for k in data.index]
    return data.assign(b=((data["n"] - data["a"]) * 0.8).round())


def find_swaps(data, formula):
    return (
        fit_screen(data, "region", formula)
        .outlier_test()
        .query("swapped_with != ''")["swapped_with"]
        .to_dict()
    )


@pytest.mark.slow
def test_swapped_outcomes_are_detected():
    data = simulate_three_way(11)
    assert not find_swaps(data, "a + b ~ x")
    unit = data.query("n > 5000")["x"].idxmax()
    rest = data.assign(a=data["a"].where(data.index != unit, data["n"] - data["a"]))
    assert find_swaps(rest, "a ~ x") == {unit: "the rest"}
    data.loc[unit, ["a", "b"]] = data.loc[unit, ["b", "a"]].to_numpy()
    assert find_swaps(data, "a + b ~ x") == {(unit, "a"): "b", (unit, "b"): "a"}
    assert str(fit_screen(data, "region", "a + b ~ x").summary().notes).count("been swapped") == 1


@pytest.mark.slow
def test_heavy_tailed_count_is_not_reported_as_swap():
    data = simulate_election(1, 1500, level=-4, size=6, sd=0.4, df=3)
    unit = data.query("abs(x) < 0.2 and 200 < n < 400").index[0]
    data.loc[unit, "y"] = data["n"][unit] - (data["n"] * special.expit(data["logit"])).round()[unit]
    assert not find_swaps(data, "y ~ x")


def test_swapped_units_are_detected():
    data = simulate_three_way(12)
    order = data.query("region == 0 and n > 5000")["x"].sort_values().index
    pair = [order[3], order[-4]]
    data.loc[pair, ["n", "a", "b"]] = data.loc[pair[::-1], ["n", "a", "b"]].to_numpy()
    assert find_swaps(data, "a ~ x") == dict(zip(pair, pair[::-1], strict=True))
