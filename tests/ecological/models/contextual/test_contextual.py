"""The contextual model against a naive implementation, brute force, and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import sm_ei
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from tests.intervals import compute_width_over_bounds
from tests.notices import expect_error

SIMULATION = sm_ei.simulate_rxc(60, covariate_effect=[0.3, 0, 0], rng=0)


def build_model(formula, data, **options):
    return sm_ei.ei(formula, data, "n", model="contextual", **options)


def simulate_two_groups(x, rates, sd, rng):
    """Return counts and the true rates, where each group's logit varies by ``sd`` whatever x is."""
    n = rng.integers(300, 1500, len(x))
    groups = np.column_stack([np.rint(n * x), n - np.rint(n * x)]).astype(int)
    votes = rng.binomial(
        groups, special.expit(special.logit(rates) + rng.normal(0, sd, groups.shape))
    )
    data = pd.DataFrame({"n": n, "x": groups[:, 0], "t": votes.sum(axis=1)})
    return data, votes.sum(axis=0) / groups.sum(axis=0)


def test_likelihood_is_multivariate_t():
    model = build_model("o1 + o2 + o3 ~ g1 + g2 + g3 | z | 1 | 1", SIMULATION.data)
    params = pd.Series(np.random.default_rng(0).normal(-0.5, 0.4, 11), model.exog_names)
    logits = np.pad(params.filter(like="logit").to_numpy().reshape(3, 2), ((0, 0), (0, 1)))
    variances = np.diag(np.exp(2 * params.filter(like="log_sd")))
    expected = []
    for row in SIMULATION.data.assign(
        z=SIMULATION.data["z"] - SIMULATION.data["z"].mean()
    ).itertuples():
        shift = np.outer([row.z, 0, 0], [*params.filter(like="alpha"), 0])
        rates = (row.n * special.softmax(logits + shift, axis=1) + 0.5) / (row.n + 1.5)
        x = np.array([row.g1, row.g2, row.g3]) / row.n
        slope = sum(
            share * (np.diag(p) - np.outer(p, p)) for share, p in zip(x, rates, strict=True)
        )
        scale = slope / row.n + slope @ variances @ slope
        density = stats.multivariate_t((x @ rates)[:2], scale[:2, :2], df=8)
        observed = (np.array([row.o1, row.o2]) + 0.5) / (row.n + 1.5)
        expected.append(density.logpdf(observed) + 2 * np.log(row.n / (row.n + 1.5)))
    np.testing.assert_allclose(model.loglikeobs(params), expected, rtol=1e-8)


@pytest.mark.slow
def test_marginal_likelihood_is_prior_mean_of_likelihood():
    rng = np.random.default_rng(0)
    data = simulate_two_groups(rng.uniform(size=60), [0.6, 0.35], 0.15, rng)[0]
    fit, share = build_model("t ~ x", data).fit(rng=0), data["t"].sum() / data["n"].sum()
    proposal = stats.multivariate_t(fit.params, 2 * fit.cov_params(), df=4, seed=0)
    params = proposal.rvs(1500)
    logits, log_sd = params[:, :2], params[:, 2:]
    weights = fit.model.prior.calibration.concentration * np.sqrt([share, 1 - share])
    log_prior = stats.beta.logpdf(special.expit(logits), *weights) + stats.logistic.logpdf(logits)
    log_prior += stats.halfnorm.logpdf(np.exp(log_sd), scale=0.1) + log_sd
    ratios = log_prior.sum(axis=1) + list(map(fit.model.loglike, params)) - proposal.logpdf(params)
    assert fit.log_marginal_likelihood == approx(special.logsumexp(ratios, b=1 / 1500), abs=0.25)


def test_bma_favours_true_covariate():
    data = SIMULATION.data.assign(w=np.random.default_rng(1).normal(size=60))
    fits = [build_model(f"o1 + o2 ~ g1 + g2 | {z}", data).fit(200, 0) for z in "1zw"]
    weights = sm_ei.bma(fits).weights
    assert weights.iloc[1] > 0.95 and weights.iloc[2] < weights.iloc[0]


@pytest.mark.slow
def test_predictions_cover_and_residuals_are_standard():
    simulation = sm_ei.simulate_rxc(600, covariate_effect=[0.3, 0, 0], rng=1)
    fit, new_data = (
        build_model(simulation.formula, simulation.data[:300]).fit(rng=0),
        simulation.data[300:],
    )
    frame = fit.get_prediction(new_data).summary_frame(0.1)
    observed = new_data[["o1", "o2", "o3"]].div(new_data["n"], axis=0).to_numpy().ravel()
    assert np.mean(
        (frame["obs_ci_lower"] <= observed) & (observed <= frame["obs_ci_upper"])
    ) == approx(0.9, abs=0.05)
    np.testing.assert_allclose(fit.resid.mean(), 0, atol=0.15)
    np.testing.assert_allclose(fit.resid.std(), 1, atol=0.15)


def test_estimates_ignore_row_and_column_order():
    original = build_model("o1 + o2 + o3 ~ g1 + g2 + g3", SIMULATION.data, abstain="o3").fit(200, 0)
    reordered = build_model("o3 + o1 + o2 ~ g2 + g3 + g1", SIMULATION.data[::-1], abstain="o3").fit(
        200, 0
    )
    pd.testing.assert_frame_equal(
        reordered.estimates().loc[original.estimates().index], original.estimates(), atol=1e-4
    )


@pytest.mark.slow
@given(st.integers(2, 5), st.integers(2, 5), st.sampled_from([3, 40, 10**6]), st.integers(0, 999))
def test_fit_converges_and_meets_margins(n_groups, n_outcomes, size, seed):
    rng = np.random.default_rng(seed)
    groups = rng.multinomial(size, rng.dirichlet(np.full(n_groups, 0.3), 30))
    outcomes = rng.multinomial(groups, rng.dirichlet(np.full(n_outcomes, 0.4), n_groups)).sum(
        axis=1
    )
    groups, outcomes = (side[:, side.any(axis=0)] for side in (groups, outcomes))
    if min(groups.shape[1], outcomes.shape[1]) > 1:
        options = {"measure": "counts", "abstain": [None, "t1"][seed % 2]}
        model = sm_ei.EcologicalInferenceContextual(outcomes, groups, size, **options)
        fit, point = model.fit(1, seed), model.fit(0)
        drawn = fit.draws(counts=True, units=pd.Series(range(30))).to_numpy()
        for values in (drawn, point.unit_estimates(counts=True)["estimate"].to_numpy()):
            tables = values.reshape(-1, 30, groups.shape[1], outcomes.shape[1])
            assert fit.converged and tables.min() >= 0
            assert np.abs(tables.sum(axis=3) - groups).max() < 1e-9 * size
            assert np.abs(tables.sum(axis=2) - outcomes).max() < 1e-9 * size


@pytest.mark.slow
def test_table_size_is_limited_to_15_by_15():
    def simulate_model(size):
        simulation = sm_ei.simulate_rxc(60, 0.5 * np.eye(size) + 0.5 / size, mixing=0.3, rng=0)
        return simulation, sm_ei.ei(simulation.formula, simulation.data, "n", kind="vote")

    simulation, largest = simulate_model(15)
    table = largest.fit(1, 0).estimates()
    assert (table["estimate"] - simulation.truth).abs().max() < 0.13
    np.testing.assert_allclose(table["estimate"], largest.fit(0).estimates()["estimate"], atol=0.05)
    with expect_error("table_too_large"):
        simulate_model(16)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vote", pytest.param(None, marks=pytest.mark.slow)])
def test_intervals_cover_extreme_rates_without_bias(kind):
    rng, covered = np.random.default_rng(0), []
    for seed in range(40):
        data, truth = simulate_two_groups(rng.beta(1, 2, 100), [0.97, 0.1], 0.3, rng)
        table = build_model("t ~ x", data, kind=kind).fit(400, seed).estimates().iloc[[0, 2]]
        covered.append((table["ci_lower"] <= truth) & (truth <= table["ci_upper"]))
        assert compute_width_over_bounds(table) < (0.35 if kind else 0.45)
    assert np.mean(covered, axis=0).min() >= 0.9


def test_turnout_has_smaller_gap_than_vote():
    def estimate_gap(kind):
        rates = build_model("o1 ~ g1", SIMULATION.data, kind=kind).fit(0).estimates()["estimate"]
        return abs(rates.iloc[0] - rates.iloc[2])

    assert estimate_gap("turnout") < 0.6 * estimate_gap("vote")


def test_transition_ignores_kind_and_abstention():
    tables = [
        build_model(SIMULATION.formula, SIMULATION.data, **options).fit(0).estimates()
        for options in ({"transition": True}, {"abstain": ("g3", "o3"), "kind": "turnout"})
    ]
    pd.testing.assert_frame_equal(*tables)


def test_share_is_lower_where_groups_explain_less():
    rng = np.random.default_rng(0)
    x, context = rng.uniform(0.1, 0.9, 300), rng.uniform(-1, 1, 300)

    def estimate_share(sd, **options):
        data = pd.DataFrame({"n": 1000, "x": x, "t": 0.4 + 0.2 * x + sd * context})
        return (
            -np.diff(
                build_model("t ~ x", data, **options).fit(0).estimates()["estimate"].iloc[::2]
            )[0]
            / 0.2
        )

    assert estimate_share(0.02) > 0.85 and estimate_share(0.22) < 0.6
    assert estimate_share(0.22, prior=sm_ei.ContextualPrior(0.9, other_share=0.9)) > 0.8


def test_gap_shrinks_with_low_segregation():
    rng = np.random.default_rng(0)
    x, context = rng.normal(0.5, 0.02, 300), rng.normal(0, 0.08, 300)
    data = pd.DataFrame({"n": 1000, "x": x, "t": 0.6 + 0.8 * (x - 0.5) + context})
    table = build_model("t ~ x", data).fit(rng=0).polarization("x", "rest")
    assert abs(table.loc["t", "gap"]) < 0.1 and table.loc["t", "verdict"] == "no clear gap"


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["t + rare ~ x", "t ~ x + rare"])
def test_estimates_ignore_nearly_empty_category(formula):
    rng = np.random.default_rng(0)
    data = simulate_two_groups(rng.beta(1.5, 2, 100), [0.8, 0.3], 0.3, rng)[0]
    rare = (
        rng.poisson(data["n"] / 1000) if formula.startswith("t +") else (data.index < 3).astype(int)
    )
    before = sm_ei.ei("t ~ x", data, "n").fit(rng=0).estimates().filter(like="adjusted")
    after = sm_ei.ei(formula, data.assign(rare=rare), "n", measure="counts").fit(rng=0).estimates()
    np.testing.assert_allclose(after.loc[before.index, before.columns], before, atol=0.02)


def test_prior_rejects_invalid_fields():
    for options in ({"share": 1.3}, {"share": 0}, {"confounding_scale": -1}, {"loyalty": "some"}):
        with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
            sm_ei.ContextualPrior(**options)


@pytest.mark.parametrize("parameter_count", [0, 5])
def test_latent_draws_pack_in_stored_column_order(parameter_count):
    model = build_model(SIMULATION.formula, SIMULATION.data, abstain="o3", kind="vote")
    estimator = ContextualEstimator(model.problem, model.prior)
    working = np.arange(2.0 * (parameter_count + 32)).reshape(2, -1)
    latent = estimator.unpack_latent(working)
    fields = "individual_shares", "confounding_factors", "estimation_errors", "slope_errors"
    arrays = [getattr(latent, name) for name in fields]
    assert [values.shape for values in arrays] == [(2, 2), (3, 4, 2), (3, 3, 2), (3, 3, 2)]
    first_draw = np.concatenate([values[..., 0].ravel() for values in arrays])
    np.testing.assert_array_equal(first_draw, working[0, parameter_count:])
    np.testing.assert_array_equal(latent.pack(working[:, :parameter_count]), working)
