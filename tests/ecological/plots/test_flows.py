"""The wide table, the flow chart and the map, against the estimates that they show."""

import io
import itertools
import pickle

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from pytest import approx

import sm_ei
from sm_ei.ecological.analysis.crosstab import _round_rates
from sm_ei.ecological.plots.flow_options import FlowOptions, format_figures
from sm_ei.ecological.plots.number_format import NumberFormat
from sm_ei.ecological.posterior import batches, units
from tests.notices import expect_error, expect_warning

FIRST, SECOND = ["red1", "blue1", "home1"], ["red2", "blue2", "home2"]
RATES = pd.DataFrame([[0.8, 0.05, 0.15], [0.1, 0.8, 0.1], [0.2, 0.1, 0.7]], FIRST, SECOND)
FORMULA = "red2 + blue2 + home2 ~ red1 + blue1 + home1"
TOWNS = sm_ei.simulate_rxc(40, RATES, rng=0).data.rename(lambda k: f"town {k}")
TOWNS["home1"] += 40 * (np.arange(40) % 3 == 0)
TOWNS["red2"] += 40 * (np.arange(40) % 3 == 1)
TOWNS["z"] = np.sin(np.arange(40))
COUNTY = pd.Series(list("dcba") * 10, TOWNS.index, name="county")
SQUARES = geopandas.GeoSeries([shapely.box(k, 0, k + 1, 9) for k in range(40)], TOWNS.index)


def fit_towns(formula=FORMULA, draws=200, **options):
    options = {"rolls": "explicit", "abstain": ("home1", "home2")} | options
    return sm_ei.ei(formula, TOWNS, **options).fit(draws, 0)


FIT = fit_towns()
KINDS = {
    "fit": lambda: FIT,
    "point": lambda: fit_towns(draws=0),
    "king": lambda: sm_ei.ei("blue2 ~ blue1", TOWNS, "n").fit(200, 0),
    "adjusted": lambda: sm_ei.ei("blue2 ~ blue1", TOWNS, "n").fit(200, 0).adjusted(),
    "average": lambda: FIT.bma(fit_towns(FORMULA + " | z")),
}


def get_wide_estimates(results, **options):
    return results.estimates(**options)["adjusted"].unstack(sort=False)


def get_ribbon_widths(ax):
    corners = [ribbon.get_paths()[0].vertices for ribbon in ax.collections]
    return sorted(np.ptp(xy[xy[:, 0] == xy[:, 0].min(), 1]) for xy in corners)


def get_caption(figure):
    return " ".join(figure.axes[0].texts[-1].get_text().split())


def get_brightness(ax):
    """Return each shaded square's brightness, by its x coordinate."""
    collection = ax.collections[0]
    x_coordinates = [int(path.vertices[:, 0].min()) for path in collection.get_paths()]
    return pd.Series(collection.get_facecolor()[:, :3].sum(axis=1), x_coordinates).sort_index()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_table_flows_and_map_show_the_adjusted_estimates(kind):
    results = KINDS[kind]()
    rates, counts = get_wide_estimates(results), get_wide_estimates(results, counts=True)
    assert results.table().iloc[:-1, :-1].to_numpy() == approx(rates.to_numpy(), abs=0.00501)
    table = results.table(counts=True)
    assert table.iloc[:-1, :-1].to_numpy() == approx(counts.to_numpy(), rel=0.05, abs=0.5)
    assert table["total"].iloc[:-1].tolist() == counts.sum(axis=1).round().tolist()
    assert table.loc["total"].iloc[:-1].tolist() == counts.sum().round().tolist()

    ax = results.plot_flows().axes[0]
    flows = np.sort(counts.to_numpy()[counts > 0])
    bars = np.array([bar.get_height() for bar in ax.patches])
    scale = bars.sum() / (2 * flows.sum())
    assert bars == approx(scale * np.r_[counts.sum(axis=1), counts.sum()])
    assert get_ribbon_widths(ax) == approx(scale * flows, abs=0.61)

    cell = results.unit_estimates()["adjusted"].xs(("blue1", "blue2"), level=[1, 2])
    brightness = get_brightness(results.plot_map(SQUARES[::-1], "blue1", "blue2").axes[0])
    assert np.corrcoef(brightness, cell)[0, 1] < -0.98


def test_table_by_county_among_voters_and_by_origin():
    table = FIT.table(units=COUNTY, among="voters", labels={"red2": "Reds"})
    expected = FIT.estimates(units=COUNTY, among="voters")["adjusted"]["b", "blue1", "red2"]
    assert table.loc[("b", "blue1"), "Reds"] == approx(expected, abs=0.00501)
    assert list(table) == ["Reds", "blue2", "total"]
    counts = get_wide_estimates(FIT, counts=True)
    origins = FIT.table(normalize="outcome").iloc[:-1, :-1]
    assert origins.to_numpy() == approx((counts / counts.sum()).to_numpy(), abs=0.00501)


@pytest.mark.slow
def test_table_and_plots_show_only_an_impossible_cell_as_zero():
    assert (FIT.table() == 0).stack().loc[lambda zero: zero].index.tolist() == [
        ("entered the roll", "left the roll")
    ]
    assert [text.get_text() for text in FIT.plot_transfers(among="all").axes[0].texts][-1] == "none"
    legend = FIT.plot_map(SQUARES, "entered", "left").axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["Exactly 0", "No estimate"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(1e-9, 1 - 1e-9), st.floats(1e-3, 0.5))
def test_round_rates_loses_less_than_half_a_standard_error(rate, error):
    rounded = _round_rates(np.broadcast_to([[[rate]], [[error]]], (2, 2, 2)))[0, 0]
    assert 0 < rounded < 1
    assert abs(rounded - rate) <= error / 2 + 1e-12


def test_plot_flows_gives_a_party_one_colour_by_name_or_label():
    def get_colours(**options):
        return [bar.get_facecolor()[:3] for bar in FIT.plot_flows(**options).axes[0].patches]

    default = get_colours()
    assert default[:3] == default[4:7] and len(set(default[:4])) == 4
    custom = get_colours(labels={"blue1": "Navy"}, colors={"red2": "crimson", "Navy": "navy"})
    assert custom[:2] == custom[4:6] == [to_rgb("crimson"), to_rgb("navy")]


@pytest.mark.slow
def test_plot_flows_fits_twelve_long_labels_without_overlap():
    rng, sizes = np.random.default_rng(0), 0.5 ** np.arange(12) + 0.002
    names = [f"{side}{k}" for side in "go" for k in range(12)]
    data = pd.DataFrame(
        np.hstack(rng.multinomial(5000, sizes / sizes.sum(), (2, 30))), columns=names
    )
    formula = f"{'+'.join(names[12:])} ~ {'+'.join(names[:12])}"
    labels = {name: rf"_$\bad$ Party for the Renewal of the Regions {name}" for name in names}
    sides = r"$\a$ First round of the election, 23 April", "Second round of the election, 7 May"
    results = sm_ei.ei(formula, data, 5000).fit(0)
    for ax in (None, pyplot.subplots(figsize=(6, 6))[1]):
        figure = results.plot_flows(labels=labels, title=r"$\bad$", sides=sides, ax=ax)
        figure.savefig(io.BytesIO())  # mathtext would fail on the labels
        boxes = [text.get_window_extent().padded(-1) for text in figure.axes[0].texts]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.slow
def test_plot_map_shows_counties_or_selected_units():
    counties = geopandas.GeoSeries(SQUARES.to_numpy()[:4], list("cadb"))
    ax = FIT.plot_map(counties, "red1", "red2", COUNTY, labels={"red1": r"$\bad$"}).axes[0]
    ax.figure.savefig(io.BytesIO())
    rates = FIT.estimates(units=COUNTY)["adjusted"].xs(("red1", "red2"), level=[1, 2])
    assert np.corrcoef(get_brightness(ax), rates[counties.index])[0, 1] < -0.98
    selected = FIT.plot_map(SQUARES.to_frame("geometry"), units=COUNTY == "a").axes[0]
    assert list(get_brightness(selected).index) == list(range(3, 40, 4))
    with expect_warning("shapes_missing") as notices:
        FIT.plot_map(SQUARES[1:])
    assert "'town 0'" in notices[0].message


@pytest.mark.slow
def test_plot_map_matches_regions_however_codes_are_written():
    codes = COUNTY.map({"a": 1, "b": 2, "c": 3, "d": 10})
    results = fit_towns(regions=codes)
    shapes = geopandas.GeoSeries(SQUARES.to_numpy()[:4], ["10", "02", "01", "03"])
    rates = results.estimates(units=codes)["adjusted"].xs(("red1", "red2"), level=[1, 2])
    assert (
        np.corrcoef(get_brightness(results.plot_map(shapes).axes[0]), rates[[10, 2, 1, 3]])[0, 1]
        < -0.98
    )
    assert len(get_brightness(results.plot_map(SQUARES).axes[0])) == 40


def test_plot_map_does_not_match_codes_to_row_numbers():
    towns = TOWNS.assign(county=[1, 2] * 20).reset_index(drop=True)
    country = geopandas.GeoSeries(SQUARES.to_numpy()[:30], [f"{k:02}" for k in range(1, 31)])
    regional = sm_ei.ei(FORMULA, towns, rolls="scale", regions="county").fit(0)
    assert list(get_brightness(regional.plot_map(country).axes[0]).index) == [0, 1]
    with expect_error("table_unlabelled"):
        sm_ei.ei(FORMULA, towns, rolls="scale").fit(0).plot_map(country)
    coded = towns.set_axis(pd.RangeIndex(1, 41, name="code"))
    with expect_error("geometry_unlabelled"):
        sm_ei.ei(FORMULA, coded, rolls="scale").fit(0).plot_map(SQUARES.reset_index(drop=True))


@pytest.mark.slow
def test_batched_sets_give_the_same_tables_and_map(monkeypatch):
    def compute_outputs():
        counties = SQUARES[:4].set_axis(list("abcd"))
        brightness = get_brightness(FIT.plot_map(counties, units=COUNTY).axes[0]).to_frame()
        return FIT.estimates(units=COUNTY), FIT.table(True, COUNTY, "voters"), brightness

    expected = compute_outputs()
    monkeypatch.setattr(units, "_MAX_SUMMED_VALUES", 3 * FIT.posterior.totals.counts.size)
    monkeypatch.setattr(batches, "_BATCH_NUMBERS", units._MAX_SUMMED_VALUES)
    for batched, unbatched in zip(compute_outputs(), expected, strict=True):
        pd.testing.assert_frame_equal(batched, unbatched)


def test_labels_distinguish_the_two_rests_and_keep_colours():
    towns = TOWNS.rename(columns={"blue1": "others1", "blue2": "others2"})
    results = sm_ei.ei(
        "red2 + others2 ~ red1 + others1", towns, "n", transition=True, mismatch="rescale"
    ).fit(0)
    labels = pd.Series({"rest": "Home", ("outcome", "rest"): "Away", "red1": np.nan})
    table = results.table(labels=labels)
    assert (table.index[0], table.index[2], table.columns[2]) == ("red1", "Home", "Away")
    bars = results.plot_flows().axes[0].patches
    assert bars[1].get_facecolor() == bars[4].get_facecolor()


def test_plot_flows_caption_gives_the_labelled_flows_interval_widths():
    note = get_caption(FIT.plot_flows(True, among="voters"))
    table = FIT.estimates(counts=True, among="voters")
    max_width = float(note.split("people wide, and at most ")[1].split()[0].replace(",", ""))
    assert max_width == approx((table["adjusted_upper"] - table["adjusted_lower"]).max(), rel=0.05)
    assert "The labelled flows' 95% intervals" in note
    assert "bars on the left are estimates" in note


def test_table_with_several_seats_has_shares_of_ballots():
    results = sm_ei.ei("red2 + blue2 + home2 ~ red1", TOWNS, 1.1 * TOWNS["n"], seats=2).fit(0)
    for counts in (False, True):
        expected = get_wide_estimates(results, counts=counts).to_numpy()
        assert results.table(counts).iloc[:-1, :-1].to_numpy() == approx(expected, 0.05, 0.005)
    with expect_error("flows_need_one_seat"):
        results.plot_flows()


def test_plot_flows_caption_says_if_groups_were_scaled():
    for results, scaled in ((FIT, False), (fit_towns(draws=0, rolls="scale"), True)):
        assert ("scaled" in get_caption(results.plot_flows())) == scaled


def test_table_and_plot_flows_work_after_remove_data():
    results = fit_towns()
    results.remove_data()
    pd.testing.assert_frame_equal(results.table(), FIT.table())
    assert get_ribbon_widths(results.plot_flows().axes[0]) == get_ribbon_widths(
        FIT.plot_flows().axes[0]
    )


@pytest.mark.parametrize(
    ("call", "identifier"),
    [
        (lambda: FIT.table(normalize="rows"), "normalize"),
        (lambda: FIT.plot_flows(colors=["red"]), "colors="),
        (lambda: FIT.plot_flows(colors={"red1": "reddish"}), "'reddish'"),
        (lambda: FIT.plot_flows(sides="ab"), "sides="),
        (lambda: FIT.plot_map(TOWNS), "GeoSeries"),
        (lambda: FIT.plot_map(SQUARES, "green"), "'green'"),
        (lambda: FIT.plot_map(SQUARES, limits=(0, 100)), "limits="),
    ],
)
def test_invalid_argument_is_named(call, identifier):
    with pytest.raises(ValueError, match=identifier):
        call()


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda: FIT.table(labels={"red1": "blue1"}), "duplicate_labels"),
        (lambda: FIT.plot_flows(units=COUNTY), "one_set_required"),
        (lambda: FIT.plot_map(SQUARES.add_suffix("b")), "no_matching_shapes"),
        (lambda: FIT.plot_map(SQUARES[:9].reset_index(drop=True)), "geometry_unlabelled"),
    ],
)
def test_invalid_labels_or_units_raise_a_coded_error(call, code):
    with expect_error(code):
        call()


def test_transition_has_the_same_rates_in_every_table_and_plot():
    rates = FIT.estimates()["estimate"]
    np.testing.assert_allclose(FIT.table().iloc[:-1, :-1].stack(), rates, atol=0.0101)
    np.testing.assert_allclose(FIT.plot_estimates().axes[0].lines[0].get_xdata(), rates)
    np.testing.assert_allclose(FIT.plot_transfers().axes[0].images[0].get_array().ravel(), rates)
    assert len(FIT.summary().tables) == 3  # the facts, these rates and the parameters


def test_table_of_counts_adds_up_in_integers():
    table = FIT.table(counts=True)
    assert table.iloc[:-1].sum().equals(table.iloc[-1].rename(None))
    assert table.iloc[:, :-1].sum(axis=1).equals(table["total"].rename(None))
    np.testing.assert_allclose(table.iloc[:-1, :-1].stack(), FIT.draws(counts=True).mean(), atol=1)


@pytest.mark.parametrize(
    ("width", "counts", "expected"),
    [
        (0.012, False, "1"),
        (0.004, False, "0.4"),
        (0.126, False, "13"),
        (1.2, True, "1"),
        (1234, True, "1,200"),
    ],
)
def test_note_rounds_widths(width, counts, expected):
    figures = format_figures(np.array([width]), 0, FlowOptions(counts), NumberFormat())
    assert figures["typical"] == expected


def test_min_share_hides_thin_flows_and_states_their_sum():
    people = FIT.draws(counts=True).mean()
    shares = people[people > 0] / people.sum()
    figure = FIT.plot_flows(min_share=0.02, note="$hidden for $5", number_format="1.234,5 %")
    assert len(figure.axes[0].collections) == (shares >= 0.02).sum() < len(shares)
    expected = f"{100 * shares[shares < 0.02].sum():.1f} % for \\$5".replace(".", ",")
    assert get_caption(figure) == expected


@pytest.mark.parametrize("focus", ["Red", "red1", "red2"])
def test_focus_draws_one_party_on_both_sides(focus):
    fit = fit_towns(same={"red1": "red2"}, rolls="scale")
    figure = fit.plot_flows(focus=focus, labels={"red1": "Red"}, counts=True)
    counts = fit.table(counts=True).iloc[:-1, :-1]
    expected = {*counts.loc["red1"], *counts["red2"]}
    assert len(figure.axes[0].collections) == len(expected) == 5
    assert {f"{count:,.0f}" for count in expected} <= {
        text.get_text() for text in figure.axes[0].texts
    }


@pytest.mark.parametrize("rolls", ["explicit", "scale"])
@pytest.mark.parametrize("units", [None, COUNTY == "a"])
def test_valid_shares_match_official_result(rolls, units):
    fit = pickle.loads(pickle.dumps(fit_towns(rolls=rolls)))
    figure = fit.plot_flows(units=units, valid_shares=True, number_format="1,234.5%")
    texts = [text.get_text() for text in figure.axes[0].texts]
    for side in (FIRST, SECOND):
        red, blue, home = (TOWNS if units is None else TOWNS[units])[side].sum()
        assert f"{red:,.0f} ({red / (red + blue):.1%})" in texts and f"{home:,.0f}" in texts


def test_valid_shares_need_first_votes_non_voters():
    with expect_error("ambiguous_abstention"):
        fit_towns(draws=0, abstain="home2").plot_flows(valid_shares=True)


@pytest.mark.parametrize(
    "options",
    [{"number_format": "1.234.5%"}, {"number_format": "{0}"}, {"min_share": 3}, {"focus": "green"}],
)
def test_plot_flows_names_invalid_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FIT.plot_flows(**options)


def test_plot_estimates_draws_large_table_as_heat_map():
    data = sm_ei.simulate_rxc(40, np.full((5, 5), 0.2), rng=0).data
    fit = sm_ei.ei("o1 + o2 + o3 + o4 ~ g1 + g2 + g3 + g4", data, "n").fit(0)
    (image,) = fit.plot_estimates().axes[0].images
    np.testing.assert_allclose(image.get_array().ravel(), fit.estimates()["estimate"])


def test_plot_flows_caption_says_that_the_iterative_models_bars_are_estimates():
    iterative = sm_ei.ei("red2 + blue2 ~ blue1", TOWNS, "n", model="iterative").fit(0)
    assert "the bars are estimates too" in get_caption(iterative.plot_flows())
    assert "estimates too" not in get_caption(iterative.adjusted().plot_flows())


def test_plot_estimates_and_plot_transfers_use_the_tables_labels():
    results = sm_ei.ei("red2 + blue2 ~ blue1", TOWNS, "n", abstain="rest").fit(0)
    outcomes = list(results.table())[:-1]
    assert outcomes[-1] == "did not vote"
    ticks = results.plot_transfers(among="all").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == outcomes
    ticks = results.plot_estimates(among="all").axes[0].get_yticklabels()
    expected = [f"{group}: {outcome}" for group in ("blue1", "rest") for outcome in outcomes]
    assert [tick.get_text() for tick in ticks] == expected


def test_valid_shares_leave_out_blank_ballots_or_ask():
    data = TOWNS.assign(blank1=TOWNS["home1"] // 4, blank2=TOWNS["home2"] // 3)
    data = data.eval("home1 = home1 - blank1").eval("home2 = home2 - blank2")
    formula = " ~ ".join(" + ".join(side) for side in ([*SECOND, "blank2"], [*FIRST, "blank1"]))
    fit = sm_ei.ei(formula, data, abstain=("home1", "home2"), rolls="explicit").fit(0)
    with expect_error("ambiguous_invalid_ballots"):
        fit.plot_flows(valid_shares=True)
    figure = fit.plot_flows(
        valid_shares=True, invalid=["blank1", "blank2"], number_format="1,234.5%"
    )
    texts = [text.get_text() for text in figure.axes[0].texts]
    for side in (FIRST, SECOND):
        red, blue, _ = data[side].sum()
        assert f"{red:,.0f} ({red / (red + blue):.1%})" in texts
