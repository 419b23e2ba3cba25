"""The report on a regression or a screen."""

import numpy as np
import pytest

import sm_ei
from tests.reporting.readers import Page, read
from tests.simulations import simulate_logit_counts

FLORIDA = sm_ei.datasets.load_florida_2000()
FORMULA = "buchanan ~ whit + lhisp + o65 + hsed + inco + pbrow"


def render_text(results, directory, **options):
    return Page(sm_ei.report(results, directory / "report.html", **options)).text


@pytest.mark.slow
def test_findings_state_fit_and_chance_before_units(tmp_path):
    text = render_text(sm_ei.boxcox_ols(FORMULA, FLORIDA, "n", 0.5).fit(rng=0), tmp_path)
    finding = (
        "Palm Beach: the count for buchanan is 3,407, which is 3,036 (0.71 points) above prediction"
    )
    order = ["have missed", "pass all", "not bell-shaped", "expected by chance", finding]
    order.append("ordinary causes")
    assert sorted(order, key=text.index) == order and text.index("Palm Beach") == text.index(
        finding
    )
    assert "too many" not in text and "371 (" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [sm_ei.screen, pytest.param(sm_ei.overdispersed_binomial, marks=pytest.mark.slow)]
)
def test_large_table_gets_funnel_plot_and_flags(build, tmp_path):
    data = simulate_logit_counts(np.random.default_rng(0), 300)
    outliers = data["n"].nlargest(2).index
    data.loc[outliers, "y"] //= 5
    fit = build("y ~ x", data, "n")
    fit = fit if build is sm_ei.screen else fit.fit(rng=0)
    text = render_text({"only": fit}, tmp_path)
    assert set(fit.outlier_test().query("outlier").index) == set(outliers)
    assert "2 of the 300 units are flagged" in text and "typical of each size" in text
    assert all(f"Row {unit}: the count for y" in text for unit in outliers)
    assert text.count("below prediction (adjusted") == 2


@pytest.mark.slow
def test_screen_labels_stay_text(tmp_path):
    fit = sm_ei.screen(FORMULA.replace("~", "+ nader ~"), FLORIDA, "n")
    labels = {"buchanan": "<b>Pat</b> $x_{", "Palm Beach": "<script>PB"}
    page = Page(sm_ei.report(fit, tmp_path / "report.html", labels=labels))
    assert "<script>PB: the count for <b>Pat</b> $x_{ is 3,407" in page.text
    assert "script" not in page.tags and len(page.sources) == 2


def test_screen_states_misfit_first(tmp_path):
    data = simulate_logit_counts(np.random.default_rng(0), 800, sd=0.02).eval(
        "x = x + 0.2 * x ** 2"
    )
    text = render_text(sm_ei.screen("y ~ x", data, "n", smooth=False), tmp_path)
    assert text.index("does NOT fit") < text.index("expected by chance")


@pytest.mark.slow
def test_screen_records_separate_shared_facts(tmp_path):
    data = simulate_logit_counts(np.random.default_rng(0), 60, regions=3)
    relabelled = data.assign(region=data["region"].sort_values().to_numpy())
    fits = {
        name: sm_ei.screen("y ~ x", table, "n", "region")
        for name, table in (("a", data), ("b", relabelled))
    }
    tables = read(sm_ei.report(fits, tmp_path / "r.html")).tables
    shared = dict(tables["What the fits have in common"])
    assert shared["Regions"] == "3, from region" and "Splines" in shared
    _, a, b = tables["The record of each fit"]
    assert a[1] == b[1] == "SHA-256 of the regions" and a[2] != b[2]
