"""Rows that cannot be used are weighed by their people and votes, on both sides of the formula."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sm_ei
from tests.cases import ENTRY_POINTS, Case, make_clean_table
from tests.notices import expect_error

pytestmark = pytest.mark.filterwarnings("ignore::sm_ei.DataWarning")
TABLE = make_clean_table(200)
CASES = ENTRY_POINTS | {"screen": Case(sm_ei.Screen, "t + u ~ {}")}


def get_notes(built):
    if isinstance(built, pd.DataFrame):
        return " ".join(built.attrs["audit"])
    return " ".join(built.problem.rows.notes())


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("total", [0, np.nan])
def test_loss_limit_applies_to_votes_with_no_total(name, total):
    def build(votes, **options):
        early = pd.DataFrame({"n": total, "a": 0, "b": 0, "t": votes, "u": 0, "z": 0}, ["early"])
        return CASES[name].build(pd.concat([TABLE, early]), **options)

    with pytest.raises(sm_ei.DataError, match=r"'early'.*30,000 of 't'.*allocate_votes.*\"drop\""):
        build(30_000)
    assert "30,000 of 't'" in get_notes(build(30_000, missing="drop"))
    assert "300 of 't' (0.2%)" in get_notes(build(300))
    with pytest.raises(sm_ei.DataError, match="'early'"):
        build(300, missing="raise")


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from(["counts", "shares"]))
def test_loss_limit_is_2_percent_of_any_category(seed, row_count, measure):
    is_missing = np.random.default_rng(seed).permutation(len(TABLE)) < row_count
    counts = TABLE[list("abtu")].assign(
        other_people=TABLE.eval("n - a - b"), other_votes=TABLE.eval("n - t - u")
    )
    data = TABLE.assign(z=TABLE["z"].mask(is_missing))
    if measure == "shares":
        data[list("abtu")] = data[list("abtu")].div(data["n"], axis=0)
    expected = f"{TABLE.loc[is_missing, 'a'].sum():,} of 'a'"
    if (counts[is_missing].sum() / counts.sum()).max() > 0.02:
        with pytest.raises(sm_ei.DataError, match=expected):
            sm_ei.ei("t + u ~ a + b | z", data, "n")
    else:
        assert expected in get_notes(sm_ei.ei("t + u ~ a + b | z", data, "n"))


def test_loss_limit_sums_over_reasons():
    data = TABLE.astype(float, errors="ignore")
    for index, column in enumerate("natz" * 2):
        data.loc[f"p{index}", column] = np.nan
    with expect_error("loss_limit") as error:
        sm_ei.ei("t ~ a | z", data, "n")
    error.match(r"'p1'.*'p2'.*'p3'")


def test_loss_limit_covers_a_group_that_is_missing_where_it_is_concentrated():
    data = TABLE.assign(n=1000, t=400 + np.arange(200), a=np.where(np.arange(200) % 10, 20, 900))
    data["a"] = data["a"].mask(data.index == "p0")
    with pytest.raises(sm_ei.DataError, match=r"'a' \(possibly 4.2%\)"):
        sm_ei.ei("t ~ a", data, "n")


def test_loss_limit_allows_a_small_unit_with_a_missing_minor_candidate():
    florida = sm_ei.datasets.load_florida_2000()
    florida["buchanan"] = florida["buchanan"].drop("Liberty")
    assert sm_ei.boxcox_ols("buchanan ~ lpop", florida, "n").audit.index.tolist() == ["Liberty"]


def test_loss_limit_weighs_a_regressions_people():
    data = TABLE.assign(t=TABLE["t"].mask(TABLE["z"] > 1, 0), z=TABLE["z"].mask(TABLE["z"] > 1))
    with pytest.raises(sm_ei.DataError, match=f"{TABLE.query('z > 1')['n'].sum():,} of the total"):
        sm_ei.overdispersed_binomial("t ~ z", data, "n")


@pytest.mark.parametrize("function", [sm_ei.ei, sm_ei.Screen])
def test_loss_limit_applies_to_missing_regions(function):
    data = TABLE.assign(region=TABLE["region"].mask(TABLE["z"] > 1))
    with expect_error("loss_limit") as error:
        function("t ~ a", data, "n", regions="region")
    error.match(r"region .*2%")


def test_loss_limit_exempts_mismatch_drop_and_lists_its_counts():
    data = TABLE.assign(t=TABLE["t"].mask(TABLE.index == "p3", 50_000))
    assert "50,000 of 't'" in get_notes(sm_ei.ei("t ~ a", data, "n", mismatch="drop"))


def test_loss_is_in_a_warning_where_there_is_no_summary():
    early = pd.DataFrame({"n": 0, "a": 0, "t": 300}, ["early"])
    with pytest.warns(sm_ei.DataWarning, match="300 of 't'"):
        sm_ei.bounds("t ~ a", pd.concat([TABLE, early]), "n")


def test_loss_is_in_the_summary_after_saving(tmp_path):
    data = TABLE.assign(t=TABLE["t"].drop("p3"))
    sm_ei.ei("t ~ a", data, "n").fit(draws=0).save(tmp_path / "fit")
    summary = " ".join(str(sm_ei.load(tmp_path / "fit").summary()).split())
    assert f"t is missing, and such rows hold {TABLE.loc['p3', 'a']:,} of 'a'" in summary


def test_missing_value_is_dropped_in_a_column_named_total():
    data = TABLE.assign(total=TABLE["t"].drop("p3"))
    assert sm_ei.ei("total ~ a", data, data["n"]).audit.index.tolist() == ["p3"]


@pytest.mark.parametrize("column", ["col_dem", "row_black"])
def test_loss_error_counts_senc_black_registrants(external_data_directory, column):
    data = pd.read_csv(external_data_directory / "truth" / "senc.csv")
    data[column] = data[column].drop(data["row_black"].nlargest(40).index)
    with pytest.raises(sm_ei.DataError, match=r"'row_black' \((possibly )?52.7%\)"):
        sm_ei.ei("col_dem ~ row_white + row_black + row_natam", data, "n")


@pytest.mark.slow
def test_loss_note_counts_both_austrian_postal_votes(external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / "austria_2019_2024.csv").query(
        "level != 'bezirk'"
    )
    sides = data.loc[:, "OVP24":"other24"], data.loc[:, "OVP19":"other19"]
    arguments = " ~ ".join(" + ".join(side) for side in sides), data, ("roll19", "roll24")
    with pytest.raises(sm_ei.DataError, match="allocate_votes"):
        sm_ei.ei(*arguments, mismatch="rescale")
    notes = get_notes(sm_ei.ei(*arguments, mismatch="rescale", missing="drop"))
    assert "917,925 of the named groups" in notes and "147,202 of the named outcomes" in notes
