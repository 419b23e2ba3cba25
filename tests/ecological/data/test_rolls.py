"""Two elections with different rolls, and what makes a problem a transition."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import sm_ei
from sm_ei.storage.migrations import migrate
from tests.notices import expect_error, expect_warning

FIRST, SECOND = ["red", "blue", "home"], ["pink", "navy", "away"]
FORMULA, TOTALS = "pink + navy + away ~ red + blue + home", ("n1", "n2")
RATES = pd.DataFrame([[0.85, 0.05, 0.1], [0.04, 0.9, 0.06], [0.1, 0.1, 0.8]], FIRST, SECOND)


def simulate_towns(seed=0, size=50):
    """Some towns gain people, who vote pink, and others lose some of those who stayed away."""
    data = sm_ei.simulate_rxc(size, RATES, rng=seed).data.drop(columns="n")
    change = np.random.default_rng(seed).integers(-1, 2, size) * (data["away"] // 4)
    data["pink"] += change.clip(lower=0)
    data["away"] += change.clip(upper=0)
    return data.assign(n1=data[FIRST].sum(axis=1), n2=data[SECOND].sum(axis=1))


TOWNS = simulate_towns()


def read_margins(data=TOWNS, total=TOTALS, formula=FORMULA, **options):
    return sm_ei.ei(formula, data, total, **options).problem.margins


def test_rolls_scale_matches_manual_scaling():
    prescaled = TOWNS.assign(**TOWNS[FIRST].div(TOWNS["n1"], axis=0))
    expected = sm_ei.ei(FORMULA, prescaled, "n2", kind="vote").fit(0).estimates(counts=True)
    results = sm_ei.ei(FORMULA, TOWNS, TOTALS).fit(0)
    pd.testing.assert_frame_equal(results.estimates(counts=True), expected, rtol=1e-5)
    assert results.model.audit.index.equals(TOWNS.index[TOWNS["n1"] != TOWNS["n2"]])
    assert "'n1' differs from 'n2'" in " ".join(str(results.summary()).split())


@pytest.mark.slow
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_rolls_explicit_keeps_every_count(seed):
    data = simulate_towns(seed)
    model = sm_ei.ei("pink + navy ~ red + blue", data, TOTALS, rolls="explicit")
    margins, change = model.problem.margins, data["n2"] - data["n1"]
    assert margins.group_names == ["red", "blue", "rest", "entered"]
    assert margins.outcome_names == ["pink", "navy", "rest", "left"]
    assert margins.groups == approx(np.column_stack([data[FIRST], change.clip(lower=0)]))
    assert margins.outcomes == approx(np.column_stack([data[SECOND], -change.clip(upper=0)]))
    assert margins.total == approx(margins.groups.sum(axis=1))
    assert not margins.bounds()[1][:, -1, -1].any()
    assert len(model.audit) == (change != 0).sum()


def test_rolls_explicit_omits_empty_category():
    model = sm_ei.ei(FORMULA, TOWNS.query("n2 >= n1"), TOTALS, rolls="explicit")
    assert model.problem.margins.shape == (4, 3)


@pytest.mark.slow
@pytest.mark.parametrize("rolls", ["scale", "explicit"])
def test_rolls_total_forms_are_equivalent(rolls):
    expected = read_margins(rolls=rolls)
    percent = TOWNS.assign(**100 * TOWNS[FIRST].div(TOWNS["n1"], axis=0))
    for data, total in (
        (TOWNS, None),
        (TOWNS, [None, "n2"]),
        (TOWNS, TOWNS[["n1", "n2"]]),
        (TOWNS, (TOWNS["n1"][::-1], TOWNS["n2"].to_numpy())),
        (pl.from_pandas(TOWNS), list(TOTALS)),
        (percent, TOTALS),
    ):
        margins = read_margins(data, total, rolls=rolls)
        assert margins.groups == approx(expected.groups)
        assert margins.outcomes == approx(expected.outcomes)


def test_rolls_explicit_excludes_left_from_voters():
    results = sm_ei.ei(FORMULA, TOWNS, TOTALS, rolls="explicit", abstain=("home", "away")).fit(0)
    voters = TOWNS[["pink", "navy"]].sum(axis=None)
    assert results.turnout(counts=True)["adjusted"].sum() == approx(voters)
    assert list(results.estimates(among="voters").index.unique("outcome")) == ["pink", "navy"]
    assert results.estimates().loc[("entered", "left"), "adjusted"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("rolls", ["scale", "explicit"])
@pytest.mark.parametrize("total", [TOTALS, None])
def test_rolls_apply_to_new_rows_after_saving(rolls, total, tmp_path):
    results = sm_ei.ei(FORMULA, TOWNS, total, rolls=rolls).fit(0)
    results.save(tmp_path / "fit")
    loaded = sm_ei.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.predict(TOWNS[:9]), results.predict()[:9])
    unchanged = TOWNS.query("n1 == n2")
    forecast = loaded.predict(unchanged[[*FIRST, "n1"]], total="n1")
    pd.testing.assert_frame_equal(forecast, results.predict().loc[unchanged.index])
    assert loaded.model.problem.spec.transition == results.model.problem.spec.transition
    loaded.remove_data()
    loaded.save(tmp_path / "fit")
    transition = sm_ei.load(tmp_path / "fit").posterior.totals.spec.transition
    assert transition == results.model.problem.spec.transition and transition.scaled == (
        rolls == "scale"
    )


@pytest.mark.slow
@pytest.mark.parametrize("total", [TOTALS, None, (None, "n2")])
@pytest.mark.parametrize("blank", [0, np.nan])
def test_rolls_warn_of_dropped_unit_on_one_roll(total, blank):
    data = TOWNS.astype(float)
    data.loc[3, [*FIRST, "n1"]] = data.loc[5, [*SECOND, "n2"]] = blank
    people = TOWNS.loc[3, "n2"] + TOWNS.loc[5, "n1"]
    with (
        expect_error("loss_limit"),
        warnings.catch_warnings(action="ignore"),
    ):
        sm_ei.ei(FORMULA, data, total, rolls="scale")
    with expect_warning("unit_on_one_roll") as notices:
        model = sm_ei.ei(FORMULA, data, total, rolls="scale", missing="drop")
    assert f" {people:,} " in notices[0].message
    assert sorted(model.audit.query("action == 'dropped'").index) == [3, 5]


def test_rolls_treat_missing_value_as_ordinary_drop():
    data = TOWNS.assign(navy=TOWNS["navy"].drop(5))
    assert len(read_margins(data, (None, "n2"), missing="drop")) == len(TOWNS) - 1


@pytest.mark.parametrize("rolls", ["scale", "explicit"])
def test_rolls_warn_of_doubled_unit(rolls):
    data = TOWNS.copy()
    data.loc[7, [*SECOND, "n2"]] *= 3
    gained = data.loc[7, "n2"] - data.loc[7, "n1"]
    with expect_warning("roll_doubled") as notices:
        read_margins(data, rolls=rolls)
    assert "row 7," in notices[0].message and f" {gained:,} " in notices[0].message


@pytest.mark.parametrize("options", [{}, {"rolls": "scale"}, {"transition": False}])
def test_rolls_warn_of_large_overall_difference(options):
    with expect_warning("rolls_differ"):
        margins = read_margins(TOWNS.assign(n1=1.5 * TOWNS["n1"]), **options)
    assert margins.spec.rolls == ("scale" if options else "explicit")


def test_default_does_not_assign_many_new_voters_to_the_groups():
    simulation = sm_ei.simulate_rxc(80, RATES, rng=0)
    data = simulation.data.rename(columns={"n": "n1"})
    new_voters = (data["n1"] * np.random.default_rng(0).uniform(0.1, 0.9, 80)).round()
    data = data.assign(pink=data["pink"] + new_voters, n2=data["n1"] + new_voters)
    errors = []
    for rolls in (None, "scale"):
        with expect_warning("rolls_differ"):
            estimates = sm_ei.ei(FORMULA, data, TOTALS, rolls=rolls).fit(200, 0).estimates()
        errors.append((estimates["estimate"] - simulation.truth).abs().mean())
    assert errors[0] < 0.06 and errors[1] > 0.12


@pytest.mark.parametrize(
    ("options", "code", "pattern"),
    [
        ({"total": ("n2", "n1")}, "exceeds_total", "'n2'"),
        ({"total": ("n0", "n2")}, "unknown_column", "'n0'"),
        ({"total": "n1", "rolls": "scale"}, None, "rolls=.*total="),
        ({"total": "n1"}, "exceeds_total", r"total=\(first, second\)"),
        ({"total": None, "abstain": ("home", "away")}, None, "rolls='scale'"),
        ({"zeros": [(name, "navy") for name in FIRST]}, "zeros_fill_category", "'navy'"),
        ({"regions": pd.Series([70, "070"] * 25)}, "label_variants", "dtype=str"),
        ({"rolls": "both"}, None, "rolls .*'both'"),
        ({"rolls": "explicit", "transition": False}, None, "transition=False"),
        ({"abstain": ("away", "home")}, "invalid_abstain", "group.*'away'"),
        ({"abstain": ("home", "away"), "transition": False}, None, "transition=False"),
        ({"data": TOWNS.assign(n1=-TOWNS["n1"])}, "invalid_amount", "'n1'"),
        ({"data": TOWNS.assign(n1=TOWNS["n1"][1:]), "missing": "raise"}, "missing_value", "'n1'"),
        (
            {"data": TOWNS.div(TOWNS["n1"], axis=0), "total": (None, None)},
            "roll_from_shares",
            "total=",
        ),
        (
            {
                "data": TOWNS.assign(left=TOWNS["red"]),
                "formula": "pink ~ left",
                "rolls": "explicit",
            },
            None,
            "'left'.*rolls='explicit'",
        ),
    ],
)
def test_invalid_options_raise_with_their_names(options, code, pattern):
    with pytest.raises(ValueError, match=pattern) as caught:
        read_margins(**options)
    assert getattr(caught.value, "code", None) == code


@pytest.mark.parametrize(
    ("groups", "outcomes", "options", "expected"),
    [
        ("macron lepen abst1", "macron2 lepen2 abst2", {}, False),
        ("macron lepen abst1", "macron2 lepen2 abst2", {"transition": False}, False),
        ("dem16", "dem20", {}, False),
        ("a b absent", "c d Absent", {"abstain": "Absent"}, False),
        ("a b c", "d e f", {"abstain": ("c", "f")}, True),
        ("a b c", "d e f", {"transition": True}, True),
        ("white black other", "white18 jones18 other18", {}, False),
        ("white black other", "White Black Other", {}, False),
        ("v1 v2 v3", "v4 v5 v6", {"abstain": "v6"}, False),
        ("x1", "x2", {}, False),
    ],
)
def test_transition_depends_only_on_options(groups, outcomes, options, expected):
    names = dict(zip(FIRST, groups.split(), strict=False))
    names |= dict(zip(SECOND, outcomes.split(), strict=False))
    formula = f"{outcomes.replace(' ', '+')} ~ {groups.replace(' ', '+')}"
    model = sm_ei.ei(formula, TOWNS.query("n1 == n2").rename(columns=names), "n1", **options)
    assert bool(model.problem.spec.transition) == expected
    assert any(note.code == "transition" for note in model.description.notes) == expected


def test_transition_abstain_does_not_use_turnout_prior():
    def estimate_abstention(**options):
        model = sm_ei.ei(FORMULA, TOWNS.query("n1 == n2"), "n1", **options)
        return model.fit(0).estimates().loc[("home", "away"), "adjusted"]

    assert estimate_abstention(abstain=("home", "away")) == estimate_abstention(transition=True)
    assert estimate_abstention(abstain="away") < estimate_abstention(transition=True) - 0.1


@pytest.mark.parametrize(("abstain", "expected"), [("Absent 22", "absent 17"), ("away", None)])
def test_migration_keeps_transition_inferred_from_names(abstain, expected):
    problem = {"sides": [{"codes": ["red", "Q('absent 17')"]}], "abstain": abstain}
    problem["kind"] = None
    problem["sides"].append({"codes": ["blue"], "has_rest": True})
    state = migrate({"format": 5, "kind": "model", "state": {"problem": problem, "prior": {}}})[1]
    assert state["problem"]["spec"]["transition"] == (expected and {"abstained": expected})
