"""The shortcuts for many units, each against the same model with every unit used."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sm_ei
from sm_ei.ecological.models import coreset
from sm_ei.ecological.models.contextual import strata
from sm_ei.ecological.posterior.subsample import SubsampledDraws
from sm_ei.ecological.posterior.units import UnitDraws

TWO_BY_TWO = sm_ei.simulate_2x2(6500, (0.8, 0.35), (0.2, 0.1), rng=0).data
RXC = sm_ei.simulate_rxc(2900, rng=0)
MODELS = {
    "king": lambda: sm_ei.ei("t ~ x", TWO_BY_TWO, "n", model="king"),
    "rosen": lambda: sm_ei.ei(RXC.formula, RXC.data, "n", model="rosen"),
    "eipack": lambda: sm_ei.ei(RXC.formula, RXC.data[:600], "n", prior=sm_ei.RxCPrior.eipack()),
}


@pytest.fixture(
    scope="module",
    params=["king", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rosen", "eipack"))],
)
def fit(request):
    return MODELS[request.param]().fit(400, rng=0)


def test_coreset_matches_full_likelihood_and_score_at_other_draws(fit):
    exact, (anchors, points) = (
        fit.model.backend.likelihood,
        np.split(fit.record.working[:200], [150]),
    )
    approximate = coreset._build_coreset(exact, anchors, 72)
    assert len(approximate) <= 72
    assert np.abs(approximate(points) - exact(points)).max() < 0.05
    (_, actual), (_, expected) = (part.with_score(points) for part in (approximate, exact))
    assert (np.abs(actual - expected) < 0.05 * expected.std(axis=0)).all()


def test_subsampled_sums_match_unit_sums(fit):
    subsampled = fit.posterior.unit_draws
    assert isinstance(subsampled, SubsampledDraws)
    full = UnitDraws(subsampled.margins, subsampled.sampler, subsampled.seed)
    weights = sparse.csr_array(subsampled.margins.group_shares[None, :, 0])
    actual, expected = (
        np.vstack([draws.totals().draws(False), draws.sum_by_set(weights, None).draws(False)])
        for draws in (subsampled, full)
    )
    assert (np.abs(actual.mean(axis=1) - expected.mean(axis=1)) < 0.15 * expected.std(axis=1)).all()
    np.testing.assert_allclose(actual.std(axis=1), expected.std(axis=1), rtol=0.12)


def test_subsampled_sums_meet_margins_and_survive_saving(fit, tmp_path):
    tables, margins = fit.posterior.totals.counts[0], fit.model.problem.margins
    assert np.abs(tables.sum(axis=1).T - margins.groups.sum(axis=0)).max() < 1e-3
    assert np.abs(tables.sum(axis=0).T - margins.outcomes.sum(axis=0)).max() < 1e-3
    fit.save(tmp_path / "fit.pkl")
    mask = np.arange(len(margins)) % 2 == 0
    pd.testing.assert_frame_equal(
        sm_ei.load(tmp_path / "fit.pkl").draws(units=mask), fit.draws(units=mask)
    )


def test_inaccurate_coreset_is_rejected(monkeypatch):
    def fit_model():
        return sm_ei.ei("t ~ x", TWO_BY_TWO[:600], "n", model="king").fit(400, rng=0)

    expected = fit_model()
    monkeypatch.setattr(coreset, "_build_coreset", lambda exact, _, size: exact.take(slice(size)))
    actual = fit_model()
    assert actual.log_marginal_likelihood == pytest.approx(
        expected.log_marginal_likelihood, abs=0.2
    )


@pytest.mark.slow
def test_sum_over_sampled_regions_matches_sum_over_all(monkeypatch):
    model = sm_ei.ei(RXC.formula, RXC.data, "n", regions=pd.Series(RXC.data.index // 5))
    actual = model.fit(rng=0).estimates()
    monkeypatch.setattr(strata, "_MAX_DRAWN_REGIONS", np.inf)
    expected = model.fit(rng=0).estimates()
    assert not actual.equals(expected)
    assert ((actual - expected)["estimate"].abs() < 0.05 * expected["std_err"]).all()
    np.testing.assert_allclose(actual["std_err"], expected["std_err"], rtol=0.08)


@pytest.mark.parametrize("covariates", ["", " | z"])
def test_unit_estimates_from_fewer_draws_match_those_from_all(covariates, monkeypatch):
    results = sm_ei.ei(RXC.formula + covariates, RXC.data, "n").fit(rng=0)
    expected = results.unit_estimates(units=RXC.data.index[:20])
    monkeypatch.setattr(strata, "_MAX_FULLY_DRAWN_CELLS", 1)
    actual = results.unit_estimates(units=RXC.data.index[:20])
    errors = (actual - expected).div(expected["std_err"], axis=0).abs()
    assert errors["estimate"].max() < 0.1
    assert 0 < errors[["ci_lower", "ci_upper"]].mean(axis=None) < 0.25
