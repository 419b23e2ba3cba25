"""The plots of a 2×2 fit, against the numbers that they show."""

import io

import numpy as np
import pytest
from matplotlib import pyplot

import sm_ei

PLOTS = ["plot_tomography", "plot_density", "plot_fit", "plot_units", "plot_estimates"]


def find_artist(ax, label):
    return next(
        artist for artist in [*ax.lines, *ax.collections] if artist.get_label().startswith(label)
    )


def test_plot_tomography_lines_meet_the_accounting_identity(overseas, overseas_fit):
    ax = overseas_fit.plot_tomography().axes[0]
    ends = np.array(find_artist(ax, "A unit's").get_segments())
    used = overseas[overseas["ballots"] > 0]
    x, t = (
        used[name].to_numpy()[:, None] / used[["ballots"]].to_numpy()
        for name in ("invalid", "gore")
    )
    assert np.abs(x * ends[..., 0] + (1 - x) * ends[..., 1] - t).max() < 1e-12


def test_plot_density_integrates_to_one_around_the_estimate(overseas_fit):
    grid, density = find_artist(overseas_fit.plot_density().axes[0], "invalid").get_data()
    assert density.sum() * (grid[1] - grid[0]) == pytest.approx(1, abs=0.01)
    assert np.average(grid, weights=density) == pytest.approx(
        overseas_fit.estimates()["estimate"].iloc[0], abs=0.002
    )


def test_plot_estimates_and_plot_units_match_the_tables(overseas_fit):
    ax = overseas_fit.plot_estimates().axes[0]
    handle = find_artist(ax, "King's")
    assert (handle.get_color(), handle.get_linestyle()) == (ax.lines[0].get_color(), "-")
    points = ax.lines[0].get_xdata()
    np.testing.assert_allclose(points, overseas_fit.estimates()["estimate"])
    points = find_artist(overseas_fit.plot_units("rest", "gore").axes[0], "Estimate").get_ydata()
    np.testing.assert_allclose(
        points, overseas_fit.unit_estimates()["estimate"].iloc[2::4].dropna().sort_values()
    )


@pytest.mark.slow
def test_plot_fit_takes_a_covariate_axis():
    data = sm_ei.simulate_2x2(900, covariate_effect=(0.1, 0.1), rng=0).data
    ax = sm_ei.ei("t ~ x | z", data, "n").fit(draws=100, rng=0).plot_fit("z").axes[0]
    inside = find_artist(ax, "Observed, inside").get_xdata()
    assert np.isin(inside, data["z"]).all() and len(inside) == pytest.approx(0.8 * 400, abs=25)
    assert "400 of 900" in ax.get_title()


@pytest.mark.slow
@pytest.mark.parametrize("name", PLOTS)
def test_plots_use_the_given_axes_and_escape_labels(overseas, name):
    data = overseas.rename(columns={"invalid": r"_$\bad$"})
    fit = sm_ei.ei(r'gore ~ Q("_$\\bad$")', data, "ballots").fit(draws=100, rng=0)
    figure, ax = pyplot.subplots()
    assert getattr(fit, name)(ax=ax) is figure and ax.has_data()
    figure.savefig(io.BytesIO())  # mathtext would fail on the label
