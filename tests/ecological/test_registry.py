"""The model class that ``ei`` builds."""

import numpy as np
import pytest

import sm_ei
from tests.cases import make_clean_table
from tests.intervals import compute_width_over_bounds

TABLE = make_clean_table()


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("t ~ a", {}, sm_ei.EcologicalInference),
        ("t + u ~ a", {}, sm_ei.EcologicalInferenceContextual),
        ("t ~ a", {"model": "contextual"}, sm_ei.EcologicalInferenceContextual),
        ("t ~ a", {"prior": sm_ei.ContextualPrior()}, sm_ei.EcologicalInferenceContextual),
        ("t ~ a", {"model": "rosen"}, sm_ei.EcologicalInferenceRxC),
        ("t ~ a", {"prior": sm_ei.RxCPrior()}, sm_ei.EcologicalInferenceRxC),
    ],
)
def test_ei_chooses_the_model_class(formula, options, expected):
    assert type(sm_ei.ei(formula, TABLE, "n", **options)) is expected


@pytest.mark.parametrize(
    ("formula", "options", "identifier"),
    [
        ("t ~ a", {"model": "goodman"}, "model.*'goodman'"),
        ("t + u ~ a", {"model": "king"}, r"\['t', 'u', 'rest'\]"),
        ("t ~ a", {"model": "king", "prior": sm_ei.RxCPrior()}, "KingPrior"),
        ("t ~ a", {"kind": "votes"}, "kind"),
        ("t ~ a", {"abstain": "u"}, r"\['t', 'rest'\]"),
    ],
)
def test_ei_rejects_unsuitable_options(formula, options, identifier):
    with pytest.raises(ValueError, match=identifier):
        sm_ei.ei(formula, TABLE, "n", **options)


def test_rosen_model_of_a_2x2_table_predicts_and_averages():
    baseline, with_z = (
        sm_ei.ei(f"t ~ a | {z}", TABLE, "n", model="rosen").fit(300, 0) for z in "1z"
    )
    for results in (baseline, baseline.bma(with_z)):
        frame = results.get_prediction().summary_frame(0.2).xs("t", level="outcome")
        inside = (TABLE["t"] / TABLE["n"]).between(frame["obs_ci_lower"], frame["obs_ci_upper"])
        assert inside.mean() == pytest.approx(0.8, abs=0.12)
        assert results.plot_fit(outcome="rest").axes[0].get_ylabel() == "Share rest"
        assert results.plot_tomography().axes[0].has_data()
    assert np.isfinite(baseline.for_outcome("rest").diagnostics(49)["pvalue"]).all()


def test_bma_rejects_likelihoods_of_counts_with_shares():
    fits = [sm_ei.ei("t ~ a", TABLE, "n", model=name).fit(100, 0) for name in ("king", "rosen")]
    with pytest.raises(sm_ei.DataError, match=r"shares.*counts"):
        sm_ei.bma(fits)


@pytest.mark.slow
def test_ei_chooses_the_contextual_model_for_a_rare_outcome_and_covers_it():
    rng, hits, widths = np.random.default_rng(0), [], []
    for seed in range(20):
        votes = rng.binomial(
            np.column_stack([TABLE["a"], TABLE["n"] - TABLE["a"]]), [0.001, 0.0002]
        )
        model = sm_ei.ei("t ~ a", TABLE.assign(t=votes.sum(axis=1)), "n", measure="counts")
        assert type(model) is sm_ei.EcologicalInferenceContextual
        table = model.fit(400, seed).estimates()
        row = table.iloc[0]
        widths.append(compute_width_over_bounds(table[:1]))
        hits.append(row["ci_lower"] <= votes[:, 0].sum() / TABLE["a"].sum() <= row["ci_upper"])
    assert np.mean(hits) >= 0.85 and np.mean(widths) < 0.88
