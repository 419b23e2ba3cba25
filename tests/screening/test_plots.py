import itertools
import re

import numpy as np
import pytest

import sm_ei
from tests.data.test_input_forms import TABLE
from tests.screening.simulation import (
    fit_screen,
    list_flagged,
    shift_logits,
    simulate_election,
    simulate_partial_counts,
)


@pytest.mark.parametrize("formula", ["y ~ x", pytest.param("y + z ~ x", marks=pytest.mark.slow)])
def test_funnel_marks_and_labels_near_misses(formula):
    fit = fit_screen(simulate_partial_counts(1)[0].eval("z = n - y"), formula=formula)
    (note,) = (note for note in fit.summary().notes if "worth checking" in note)
    named, axes = set(re.findall(r"Row \d+", note)), fit.plot_funnel().axes
    boxes = [line for ax in axes for line in ax.lines if "worth checking" in line.get_label()]
    assert len(named) == sum(len(line.get_xdata()) for line in boxes) == 5
    texts = {text.get_text() for ax in axes for text in ax.texts}
    assert texts == {f"{name} (not flagged)" for name in named}


@pytest.mark.slow
def test_funnel_labels_flags_without_overlap():
    data = simulate_election(15, 1000, size=10).rename(lambda k: f"County $number$ {k}")
    corrupted = data.query("15_000 < n < 40_000 and abs(x) < 0.3").index[:10]
    fit = fit_screen(shift_logits(data, corrupted, 1.5))
    figure = fit.plot_funnel()
    figure.canvas.draw()
    (ax,) = figure.axes
    assert (
        {text.get_text().replace("\\", "") for text in ax.texts}
        == set(list_flagged(fit))
        == set(corrupted)
    )
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    marks = next(line for line in ax.lines if line.get_label() == "Flagged")
    np.testing.assert_allclose(
        marks.get_xydata(), fit.outlier_test()[:10][["total", "excess_points"]]
    )


@pytest.mark.slow
def test_funnel_draws_all_units_and_circles_no_ordinary_unit():
    data = simulate_election(16, 6100, level=-4, size=5, sd=0.2)
    fit = fit_screen(data)
    table, (ax,) = fit.outlier_test(), fit.plot_funnel().axes
    markers = next(line for line in ax.lines if line.get_label() == "Not flagged")
    assert len(markers.get_xdata()) == (~table["outlier"]).sum()
    circles = [
        xy
        for collection in ax.collections
        if "wider" in collection.get_label()
        for xy in collection.get_offsets()
    ]
    ordinary = table.query("pvalue > 0.05")["excess_points"]
    assert not ordinary.isin([y for _, y in circles]).any()


@pytest.mark.slow
def test_funnel_has_panel_per_outcome():
    fit = sm_ei.screen("t + u ~ z", TABLE, "n")
    ax, _ = fit.plot_funnel().axes
    assert fit.plot_funnel(outcome="u").axes[0].get_ylabel().startswith("u:")
    with pytest.raises(ValueError, match="outcome="):
        fit.plot_funnel(ax=ax)
    with pytest.raises(sm_ei.DataError, match="'v'"):
        fit.plot_funnel(outcome="v")


@pytest.mark.slow
def test_labels_cover_no_markers():
    data = shift_logits(simulate_election(4, 300), [1, 2, 3, 4, 5], 1.0)
    fit = sm_ei.boxcox_ols("y ~ x", data, "n").fit()
    for figure in (fit.plot_funnel(), fit.plot_outliers()):
        figure.canvas.draw()
        (ax,) = figure.axes
        marks = [line for line in ax.lines if line.get_marker() in ("o", "D")]
        points = ax.transData.transform(np.vstack([line.get_xydata() for line in marks]))
        assert len(ax.texts) == 5
        for text in ax.texts:
            assert not text.get_bbox_patch().get_window_extent().count_contains(points)
            assert text.get_zorder() < min(line.get_zorder() for line in marks)


@pytest.mark.parametrize("terms", ["lpop", "lpop + lhisp"], ids=["furthest", "near miss"])
def test_unflagged_leader_is_named_in_summary_and_plots(terms):
    florida = sm_ei.datasets.load_florida_2000()
    fit = sm_ei.screen(f"buchanan ~ {terms}", florida, "n")
    regression = sm_ei.overdispersed_binomial(f"buchanan ~ {terms}", florida, "n").fit()
    assert not list_flagged(fit)
    assert "Palm Beach" in " ".join(fit.summary().notes) and "Palm Beach" in repr(fit)
    for figure in (fit.plot_funnel(), regression.plot_funnel(), regression.plot_outliers()):
        assert [text.get_text() for text in figure.axes[0].texts] == ["Palm Beach (not flagged)"]
