"""A named model gives its own numbers everywhere, and an unnamed one the calibrated numbers."""

import gzip
import json
import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import sm_ei
from tests.cases import make_clean_table

DATA = make_clean_table()
INTERVAL = ["estimate", "ci_lower", "ci_upper"]
ADJUSTED = ["adjusted", "adjusted_lower", "adjusted_upper"]
FORMULAS = {None: "t ~ a", "king": "t ~ a", "rosen": "t + u ~ a", "iterative": "t + u ~ a"}


@cache
def fit_model(model):
    return sm_ei.ei(FORMULAS[model], DATA, "n", kind="vote", model=model).fit(400, rng=0)


@pytest.mark.slow
def test_unnamed_2x2_has_kings_parameters_and_the_contextual_answer():
    default, king = fit_model(None), fit_model("king")
    contextual = sm_ei.ei("t ~ a", DATA, "n", kind="vote", model="contextual").fit(400, rng=0)
    assert type(default.model) is sm_ei.EcologicalInference
    assert default.params.equals(king.params)
    assert default.log_marginal_likelihood == king.log_marginal_likelihood
    for method in ("estimates", "draws", "unit_estimates", "table"):
        pd.testing.assert_frame_equal(getattr(default, method)(), getattr(contextual, method)())
    np.testing.assert_array_equal(default.estimates()[INTERVAL], king.estimates()[ADJUSTED])
    assert f"{100 * king.estimates()['ci_lower'].iloc[0]:.1f} - " in str(default.summary())


def test_prior_or_class_names_the_model():
    models = [
        sm_ei.ei("t ~ a", DATA, "n", kind="vote", prior=sm_ei.KingPrior()),
        sm_ei.ei("t ~ a", DATA, "n", kind="vote", model=sm_ei.EcologicalInference),
        sm_ei.EcologicalInference.from_formula("t ~ a", DATA, "n", kind="vote"),
    ]
    for model in models:
        assert model.fit(400, rng=0).draws().equals(fit_model("king").draws())


@pytest.mark.slow
@pytest.mark.parametrize("model", FORMULAS)
def test_tables_verdicts_plots_and_report_follow_the_draws(model, tmp_path):
    results = fit_model(model)
    draws = results.draws()
    assert results.is_calibrated == (model is None) == draws.equals(results.adjusted().draws())
    np.testing.assert_allclose(results.estimates()["estimate"], draws.mean())
    counts = results.table(counts=True).iloc[:-1, :-1].to_numpy().ravel()
    np.testing.assert_allclose(counts, results.draws(counts=True).mean(), atol=1)
    np.testing.assert_allclose(results.table().iloc[:-1, :-1].stack(), draws.mean(), atol=0.0051)
    totals = draws.mean().groupby(level="group", sort=False).sum()
    np.testing.assert_allclose(results.table()["total"].iloc[:-1], totals, atol=0.0051)
    gaps, row = draws["a", "t"] - draws["rest", "t"], results.polarization("a", "rest").loc["t"]
    assert (row["gap"], row["higher_a"]) == pytest.approx((gaps.mean(), (gaps > 0).mean()))
    np.testing.assert_allclose(results.plot_estimates().axes[0].lines[0].get_xdata(), draws.mean())

    page = sm_ei.report(results, tmp_path / "report.html", among="all", methods=[]).read_text()
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    mean, lower, upper = 100 * results.estimates(among="all").loc[("a", "t"), INTERVAL]
    assert re.search(rf"{mean:.1f}%\D+{lower:.1f}\D+{upper:.1f}", text)
    assert ("They do not allow for aggregation bias" in text) == (model is not None)


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "king"])
def test_answer_survives_saving_refitting_and_averaging(model):
    results = fit_model(model)
    copy = pickle.loads(pickle.dumps(results))
    assert copy.draws().equals(results.draws())
    assert copy.model.fit(400, rng=0).draws().equals(results.draws())
    copy.remove_data()
    assert copy.estimates().equals(results.estimates())

    other = sm_ei.ei("t ~ a | income", DATA, "n", kind="vote", model=model).fit(400, rng=0)
    average = sm_ei.bma([results, other])
    expected = average.weights.to_numpy() @ [fit.draws().std() ** 2 for fit in (results, other)]
    assert average.is_calibrated == average.with_prior(scale=2).is_calibrated == (model is None)
    np.testing.assert_allclose(average.draws().var(), expected, rtol=0.3)


@pytest.mark.slow
def test_default_interval_covers_real_2x2_rates(external_data_directory):
    covered = []
    for name in ("two_by_two", "two_by_two_2"):
        for line in gzip.decompress(
            (external_data_directory / "truth" / f"{name}.jsonl.gz").read_bytes()
        ).splitlines():
            problem = json.loads(line)
            data = pd.DataFrame({key: problem[key] for key in ("total", "group", "outcome")})
            rates = sm_ei.ei("outcome ~ group", data, "total").fit(400, rng=0).estimates()[::2]
            truth = np.array(problem["truth"])
            covered += [*(rates["ci_lower"] <= truth) & (truth <= rates["ci_upper"])]
    assert np.mean(covered) >= 0.9
