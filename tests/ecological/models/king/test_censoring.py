"""Tables in which many units have no votes for the outcome, or no others."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import sm_ei
from sm_ei.ecological.models.king import sampler
from sm_ei.sampling.independence_hmc import IndependenceHMCSampler
from tests import naive
from tests.notices import expect_warning

PHI = np.array([-2.0, -1.9, -2.6, -3.0, 0.3])


def simulate_rare_outcome(rates, size, seed, units=200):
    """Binomial votes at rates that vary between units, and the two true rates."""
    rng = np.random.default_rng(seed)
    n = rng.lognormal(np.log(size), 0.6, units).astype(int)
    x = rng.binomial(n, rng.beta(1.2, 2.5, units))
    people = np.column_stack([x, n - x])
    votes = rng.binomial(people, rates * rng.gamma(4, 1 / 4, (units, 2)))
    table = pd.DataFrame({"n": n, "x": x, "t": votes.sum(axis=1), "z": rng.normal(size=units)})
    return table, votes.sum(axis=0) / people.sum(axis=0)


def build_model(table, formula="t ~ x"):
    return sm_ei.ei(formula, table, "n", measure="counts", model="king")


@pytest.mark.slow
@pytest.mark.parametrize("phi", [PHI, [-4.0, -1.9, -4.2, -3.0, 0.0]], ids=["spread", "pinned"])
def test_censored_term_is_probability_below_half_count(phi):
    table, _ = simulate_rare_outcome((0.02, 0.02), 60, 0, units=40)
    table.loc[:2, ["n", "x", "t"]] = [[2, 1, 0], [30, 0, 0], [400, 100, 0]]
    terms, (nodes, weights) = (
        build_model(table).loglikeobs(phi),
        np.polynomial.legendre.leggauss(40),
    )
    for unit in np.flatnonzero(table["t"] == 0)[:6]:
        x, half_count = table["x"][unit] / table["n"][unit], 0.5 / table["n"][unit]
        density = naive.king_loglikeobs(np.array(phi), np.full(40, x), half_count * (nodes + 1) / 2)
        area = half_count**2 / (2 * x * (1 - x)) if x else half_count
        expected = special.logsumexp(density, b=weights * half_count / 2) - np.log(area)
        assert terms[unit] == pytest.approx(expected, abs=0.005)


def test_censored_score_matches_gradient_and_batch_matches_loglike():
    model = build_model(simulate_rare_outcome((0.02, 0.02), 60, 0)[0], "t ~ x | z")
    phi, likelihood = np.append(PHI, [0.01, -0.02]), model.backend.density.likelihood
    numerical = approx_fprime(phi, model.loglike, 1e-6, centered=True)
    np.testing.assert_allclose(model.score(phi), numerical, rtol=1e-5)
    batch = np.tile(model._to_working(phi), (2000, 1))
    np.testing.assert_allclose(likelihood(batch), model.loglike(phi))


@pytest.mark.slow
def test_intervals_cover_rates_of_rare_outcome():
    covered = []
    for seed in range(12):
        table, truth = simulate_rare_outcome((0.02, 0.04), 100, seed)
        fit = build_model(table).fit(draws=400, rng=0)
        low, high = fit.draws().iloc[:, [0, 2]].quantile([0.025, 0.975]).to_numpy()
        assert fit.converged and (high - low > truth / 20).all()
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) >= 0.75


def test_censoring_treats_unanimous_and_fractional_counts_like_zeros():
    table, _ = simulate_rare_outcome((0.02, 0.04), 100, 0)
    expected = build_model(table).fit(draws=0).estimates()["estimate"].to_numpy()
    full = build_model(table.assign(t=table["n"] - table["t"])).fit(draws=0)
    fractional = build_model(table.assign(t=table["t"] + 1e-4)).fit(draws=0)
    np.testing.assert_allclose(1 - full.estimates()["estimate"], expected, atol=1e-5)
    np.testing.assert_allclose(fractional.estimates()["estimate"], expected, atol=1e-5)


def test_censoring_is_not_applied_to_few_zeros():
    table, _ = simulate_rare_outcome((0.02, 0.04), 100, 0, units=100)
    table["t"] = np.where(table.index < 2, 0, table["t"] + 1)
    x, t = (table[name].to_numpy() / table["n"].to_numpy() for name in "xt")
    expected = naive.king_loglikeobs(PHI, x[:2], t[:2])
    np.testing.assert_allclose(build_model(table).loglikeobs(PHI)[:2], expected, atol=1e-6)


def test_fit_of_mostly_zeros_converges_and_warns():
    table, _ = simulate_rare_outcome((0.001, 0.001), 120, 1, units=40)
    with expect_warning("outcome_at_boundary") as notices:
        assert build_model(table).fit(draws=0).converged
    assert f"{sum(table['t'] == 0)} of the 40" in str(notices[0])


@pytest.mark.slow
def test_convergence_warning_counts_boundary_units(monkeypatch):
    table, _ = simulate_rare_outcome((0.02, 0.04), 100, 0)
    monkeypatch.setattr(sampler, "_MAX_DRAWS_PER_ESS", 0.1)
    monkeypatch.setattr(IndependenceHMCSampler, "_max_draws_per_ess", 0)
    monkeypatch.setattr(IndependenceHMCSampler, "_ess_margin", 0.1)
    with expect_warning("not_converged", sm_ei.ConvergenceWarning) as notices:
        build_model(table).fit(rng=0)
    assert f"{sum(table['t'] == 0)} of the 200" in str(notices[0])
