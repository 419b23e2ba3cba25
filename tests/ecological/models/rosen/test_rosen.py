"""Rosen's model against closed forms, an exact sampler, simulated truth and real tables."""

import gzip
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pytest import approx
from scipy import special, stats

import sm_ei
from sm_ei.numerics.optimize import Mode
from sm_ei.sampling.hamiltonian import HamiltonianSampler
from sm_ei.sampling.importance import Sample
from tests.ecological.models.rosen import exact
from tests.notices import expect_error

build_model = partial(sm_ei.ei, model="rosen")

RARE = [[0.6, 0.38, 0.02], [0.2, 0.77, 0.03]]
SIMULATION = sm_ei.simulate_rxc(60, rng=0)


@pytest.fixture(scope="module")
def fit():
    return build_model(SIMULATION.formula, SIMULATION.data, "n").fit(rng=0)


def test_likelihood_is_normal_for_large_counts():
    simulation = sm_ei.simulate_rxc(20, theta=1e-5, total=100_000, rng=0)
    model = build_model(simulation.formula, simulation.data, "n")
    params = model.fit(0).params.to_numpy()
    rates, theta = (
        special.softmax(np.pad(params[:6].reshape(3, 2), ((0, 0), (0, 1))), axis=1),
        special.expit(params[6:]),
    )
    expected = []
    for people, counts in zip(
        simulation.data.filter(regex="^g").to_numpy(),
        simulation.data.filter(regex="^o").to_numpy(),
        strict=True,
    ):
        covariance = sum(
            n * (1 + (n - 1) * t) * (np.diag(p) - np.outer(p, p))
            for n, t, p in zip(people, theta, rates, strict=True)
        )
        expected.append(
            stats.multivariate_normal((people @ rates)[:2], covariance[:2, :2]).logpdf(counts[:2])
        )
    np.testing.assert_allclose(model.loglikeobs(params), expected, atol=0.05)


def test_likelihood_is_multinomial_for_rare_outcomes():
    simulation = sm_ei.simulate_rxc(20, [[0.6, 0.38, 0.02]] * 2, theta=1e-9, total=30, rng=0)
    model = build_model(simulation.formula, simulation.data, "n", measure="counts")
    expected = stats.multinomial.logpmf(
        simulation.data.filter(regex="^o").to_numpy(), 30, [0.6, 0.38, 0.02]
    )
    np.testing.assert_allclose(
        model.loglikeobs([*np.log([30, 19] * 2), -30, -30]), expected, atol=0.04
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "total"),
    [
        (RARE, 25),
        pytest.param(
            [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.3, 0.2, 0.5]], 40, marks=pytest.mark.slow
        ),
    ],
)
def test_posterior_matches_exact_sampler(rates, total):
    simulation = sm_ei.simulate_rxc(25, rates, 0.01, mixing=0.6, total=total, rng=1)
    people = simulation.data.filter(regex="^g").to_numpy()
    start = np.rint(
        simulation.unit_truth.fillna(0).to_numpy().reshape(25, len(rates), -1) * people[..., None]
    ).astype(int)
    tables = exact.sample(start, np.random.default_rng(0))
    fit = build_model(simulation.formula, simulation.data, "n", measure="counts").fit(rng=0)
    overall, actual = tables.sum(axis=1).reshape(len(tables), -1), fit.estimates(counts=True)
    assert (np.abs(actual["estimate"] - overall.mean(axis=0)) < 0.35 * overall.std(axis=0)).all()
    np.testing.assert_allclose(actual["std_err"], overall.std(axis=0), rtol=0.2)
    cells, actual = tables.reshape(len(tables), -1), fit.unit_estimates(counts=True)
    assert np.abs(actual["estimate"] - cells.mean(axis=0)).mean() < 0.1  # of a person
    assert actual["std_err"].mean() == approx(cells.std(axis=0).mean(), rel=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"rates": RARE, "total": 36},
        {"rates": [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]], "theta": [0.1, 0.02]},
        {"rates": [[0.9, 0.09, 0.01], [0.15, 0.8, 0.05]], "total": 48, "theta": 0.03},
    ],
    ids=["rare and small", "dispersed", "polarised and small"],
)
@pytest.mark.slow
def test_intervals_cover_simulated_truth(options):
    ranks = []
    for seed in range(200):
        simulation = sm_ei.simulate_rxc(60, **options, rng=seed)
        fit = build_model(simulation.formula, simulation.data, "n", measure="counts").fit(300, seed)
        ranks.append((fit.draws() < simulation.truth).mean())
    covered = [np.mean(np.abs(np.array(ranks) - 0.5) < level / 2) for level in (0.95, 0.8)]
    # The Monte Carlo errors are about 0.011 and 0.02.
    assert covered == [approx(0.95, abs=0.03), approx(0.8, abs=0.055)]


@pytest.mark.parametrize("draws", [0, pytest.param(100, marks=pytest.mark.slow)])
def test_estimates_recover_truth_from_many_small_units(draws):
    rates = [[0.9, 0.09, 0.01], [0.15, 0.8, 0.05]]
    simulation = sm_ei.simulate_rxc(12_000, rates, 0.03, total=48, rng=0)
    fit = build_model(simulation.formula, simulation.data, "n", measure="counts").fit(draws, 0)
    np.testing.assert_allclose(fit.estimates()["estimate"], simulation.truth, atol=0.002)


def test_prior_shrinks_only_unsegregated_groups():
    simulation = sm_ei.simulate_rxc(40, [[0.9, 0.1], [0.1, 0.9], [0.9, 0.1]], mixing=0.5, rng=0)
    third = simulation.data["n"] // 10
    first = simulation.data["g1"] * 9 // 10
    data = simulation.data.assign(g1=first, g2=simulation.data["n"] - first - third, g3=third)

    def get_weights(prior):
        model = build_model(simulation.formula, data, "n", prior=prior)
        return model.backend.density.prior.weights[model.backend.parameterization.group_ranks]

    all_shrunk = get_weights(sm_ei.RxCPrior(concentration=20, even_spread=np.inf))
    assert all_shrunk.min() > 5
    np.testing.assert_allclose(
        get_weights(sm_ei.RxCPrior(concentration=20)), [[1, 1], [1, 1], all_shrunk[2]], atol=0.01
    )


# One outlying unit can give these tables two modes. The fit warns, and the margins must still hold.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sm_ei.ConvergenceWarning")
@settings(max_examples=10, phases=[Phase.generate])
@given(arrays.arrays(int, (6, 3, 3), elements=st.sampled_from([0, 0, 1, 2, 700])))
def test_draws_meet_margins_and_are_nonnegative(tables):
    tables = np.unique(tables[tables.any(axis=(1, 2))], axis=0)  # duplicate rows are rejected
    tables = np.concatenate([tables, np.random.default_rng(0).integers(1, 60, (20, 3, 3))])
    groups, outcomes = tables.sum(axis=2), tables.sum(axis=1)
    fit = sm_ei.EcologicalInferenceRxC(outcomes, groups, groups.sum(axis=1)).fit(100, 0)
    drawn = (
        fit.draws(counts=True, units=pd.Series(range(len(tables))))
        .to_numpy()
        .reshape(-1, *tables.shape)
    )
    assert (
        drawn.min() >= 0
        and np.abs(drawn.sum(axis=3) - groups).max() < 1e-8
        and np.abs(drawn.sum(axis=2) - outcomes).max() < 1e-8
    )
    np.testing.assert_allclose(drawn.sum(axis=1).reshape(-1, 9), fit.draws(counts=True), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["o3 + o1 + o2 ~ g2 + g3 + g1", "o2 + o3 ~ g3 + g1"])
def test_estimates_ignore_column_order(fit, formula):
    reordered = build_model(formula, SIMULATION.data[::-1], "n").fit(rng=0)
    table = (
        reordered.estimates()
        .rename({"rest": "g2"}, level="group")
        .rename({"rest": "o1"}, level="outcome")
    )
    np.testing.assert_allclose(table.loc[fit.estimates().index], fit.estimates(), atol=1e-6)
    assert reordered.log_marginal_likelihood == approx(fit.log_marginal_likelihood, abs=1e-5)


@pytest.mark.slow
def test_marginal_likelihood_matches_prior_sampling_for_both_samplers():
    simulation = sm_ei.simulate_rxc(6, RARE, total=20, rng=0)
    model = build_model(simulation.formula, simulation.data, "n", measure="counts")
    rng, size = np.random.default_rng(0), 200_000
    weights, level, covariance = exact.build_prior(
        *(simulation.data.filter(regex=side).to_numpy() for side in ("^g", "^o"))
    )
    rates = np.hstack([rng.dirichlet(row, size) for row in weights])
    logits = np.log(rates[:, [0, 1, 3, 4]] / rates[:, [2, 2, 5, 5]])
    params = np.hstack([logits, rng.multivariate_normal([level] * 2, covariance, size)])
    expected = special.logsumexp(
        model.backend.density.likelihood(
            params @ np.linalg.inv(model.backend.parameterization.params_matrix)
        )
    ) - np.log(size)
    density = model.backend.density
    chains = HamiltonianSampler(density.with_gradient, density, density.find_mode(), rng).run(2000)
    assert [model.fit(rng=0).log_marginal_likelihood, chains.log_integral] == approx(
        [expected] * 2, abs=0.08
    )


def test_covariate_is_recovered_and_favoured_by_bma():
    simulation = sm_ei.simulate_rxc(
        300, covariate_effect=[[0.3, 0, 0], [0, 0, 0], [0, 0, 0]], rng=0
    )
    fits = [
        build_model(f"o1 + o2 + o3 ~ g1 + g2 + g3 | {z}", simulation.data, "n").fit(200, 0)
        for z in ("z | 1 | 1", "1")
    ]
    assert abs(fits[0].params["alpha[g1, o1, z]"] - 0.3) < 3 * fits[0].bse["alpha[g1, o1, z]"] < 0.2
    average = sm_ei.bma(fits)
    assert (
        average.weights.iloc[0] > 0.99
        and len(average.get_prediction(simulation.data[:2]).summary_frame()) == 6
    )
    assert average.first_difference(lambda d: d["g1", "o1"], {"z": 1}).iloc[0, 0] == approx(
        0.07, abs=0.02
    )


@pytest.mark.slow
def test_evenly_spread_rare_outcome_is_not_assigned_to_smallest_group():
    simulation = sm_ei.simulate_rxc(400, theta=0.03, mixing=[3, 1.5, 0.4], rng=0)
    write_ins = np.random.default_rng(0).binomial(simulation.data["n"], 0.0005)
    data = simulation.data.assign(w=write_ins, o1=simulation.data["o1"] - write_ins)
    table = (
        build_model("o1 + o2 + w ~ g1 + g2 + g3", data, "n", measure="counts")
        .fit(300, 0)
        .estimates()
        .xs("w", level="outcome")
    )
    # For so rare an outcome the adjusted interval is nearly the bounds, so it is not tested.
    assert table.eval("ci_lower < 0.0005 < ci_upper").sum() >= 2
    assert table[["ci_upper", "adjusted"]].max(axis=None) < 0.0015


@pytest.mark.slow
def test_among_rescales_draws_within_sharp_bounds(fit):
    counts, shares = fit.draws(counts=True)["g2"], fit.draws(among=["o2", "o1"])["g2"]
    np.testing.assert_allclose(shares["o1"], counts["o1"] / (counts["o1"] + counts["o2"]))
    unit = pd.DataFrame({"n": 100, "a": [70] * 5, "dem": 50, "rep": 30})
    table = (
        build_model("dem + rep ~ a", unit, "n", measure="counts")
        .fit(0)
        .estimates(among=["dem", "rep"])
    )
    assert table.loc[("a", "dem"), ["bound_lower", "bound_upper"]].tolist() == approx([20 / 50, 1])
    pd.testing.assert_frame_equal(
        fit.unit_estimates(among=["o1", "o2"]).loc[3],
        fit.estimates(units=[3], among=["o1", "o2"]),
    )


@pytest.mark.slow
def test_point_estimates_match_posterior_means(fit):
    point = fit.model.fit(draws=0)
    np.testing.assert_allclose(
        point.estimates()["estimate"], fit.estimates()["estimate"], atol=0.005
    )
    assert (
        np.nanmean(np.abs(point.unit_estimates()["estimate"] - fit.unit_estimates()["estimate"]))
        < 0.005
    )


@pytest.mark.slow
def test_predictions_and_residuals_are_calibrated(fit):
    frame, shares = (
        fit.get_prediction().summary_frame(0.2),
        SIMULATION.data.filter(regex="^o").div(SIMULATION.data["n"], axis=0),
    )
    assert frame.index.names == ["unit", "outcome"]
    assert np.mean(
        (frame["obs_ci_lower"] < shares.to_numpy().ravel())
        & (shares.to_numpy().ravel() < frame["obs_ci_upper"])
    ) == approx(0.8, abs=0.1)
    assert fit.resid.std().tolist() == approx([1] * 3, abs=0.25)
    assert fit.for_outcome("o2").het_godfrey().statistic != fit.het_godfrey().statistic


@pytest.mark.slow
def test_plots_show_estimates(fit):
    np.testing.assert_allclose(
        fit.plot_transfers().axes[0].images[0].get_array().ravel(), fit.estimates()["estimate"]
    )
    assert [ax.get_xlabel() for ax in fit.plot_density().axes] == [
        "Rate of o1",
        "Rate of o2",
        "Rate of o3",
    ]
    assert fit.plot_fit("g2", outcome="o3").axes[0].get_ylabel() == "Share o3"


@pytest.mark.slow
def test_convergence_warning_points_at_caller(fit, monkeypatch):
    monkeypatch.setattr(Sample, "problems", property(lambda _: ["injected failure"]))
    with pytest.warns(sm_ei.ConvergenceWarning, match="injected failure") as caught:
        fit.model.fit(100, 0)
    assert caught[0].filename == __file__


def test_table_size_is_limited():
    counts = np.random.default_rng(0).integers(200, 900, (30, 16))
    with expect_error("table_too_large"):
        sm_ei.EcologicalInferenceRxC(counts[:, :2], counts, counts.sum(axis=1))


@pytest.mark.slow
def test_real_problems_converge_and_beat_best_peer(external_data_directory):
    with gzip.open(external_data_directory / "truth" / "r_by_c.jsonl.gz") as file:
        problems = [json.loads(line) for line in file]
    misplaced = []
    for k, problem in enumerate(problems):
        groups, truth = np.array(problem["groups"]), np.ravel(problem["truth"])
        # All the point estimates, and a sample of the posteriors. The accuracy benchmark samples all.
        fit = sm_ei.EcologicalInferenceRxC(problem["outcomes"], groups, groups.sum(axis=1)).fit(
            1000 if k % 25 == 0 else 0, 0
        )
        assert fit.converged
        misplaced.append(
            50 * np.abs(fit.estimates(counts=True)["estimate"] - truth).sum() / truth.sum()
        )
    by_family = pd.Series(misplaced).groupby([problem["family"] for problem in problems]).mean()
    assert (
        np.mean(misplaced) < 5.77
        and (
            by_family < pd.Series({"louisiana": 2.98, "new_zealand": 7.23, "north_carolina": 2.12})
        ).all()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "formula", "total"),
    [
        pytest.param(
            "gwinnett",
            "kemp + abrams + metz ~ white + black + hispanic + other",
            "turnout",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "south_carolina",
            "R_mcmaster + D_smith + other_gov ~ white + black + hisp + race_other",
            "total_vap",
            marks=pytest.mark.slow,
        ),
        (
            "france2017D",
            "ABSTENTION2 + BLANK_NULL2 + MACRON2 + LE_PEN2 ~ ABSTENTION + BLANK_NULL "
            "+ MACRON + LE_PEN + FILLON + MELENCHON + HAMON + Q('DUPONT.AIGNAN') + OTHERS",
            None,
        ),
    ],
)
def test_real_returns_converge(name, formula, total, external_data_directory):
    data = pd.read_csv(external_data_directory / "working" / f"{name}.csv")
    total = total or data.filter(regex="2$").sum(axis=1)
    assert build_model(formula, data, total, mismatch="rescale").fit(rng=0).converged


def test_hmc_restarts_chain_at_steep_boundary():
    def evaluate(points):
        barrier = np.exp(np.minimum(30 * (points[:, 0] - 1), 200))
        gradient = -points - np.outer(30 * barrier, [1, 0])
        return -(points**2).sum(axis=1) / 2 - barrier, gradient

    mode = Mode(np.zeros(2), 0.0, -np.eye(2), True)
    rng = np.random.default_rng(0)
    sample = HamiltonianSampler(evaluate, lambda points: evaluate(points)[0], mode, rng).run(2000)
    assert not sample.problems
    assert sample.params[:, 0].mean() == approx(stats.truncnorm.mean(-np.inf, 0.98), abs=0.06)
