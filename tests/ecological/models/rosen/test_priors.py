"""eiPack's prior with the saddlepoint likelihood, and the floor of the default prior."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pytest import approx
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import sm_ei
from sm_ei.ecological.models.rosen.saddlepoint import (
    Saddlepoint,
    compute_log_constants,
    pad_margins,
)
from tests.notices import expect_error

EIPACK = sm_ei.RxCPrior.eipack()
RUNS = json.loads(Path(__file__).with_name("eipack.json").read_text())
POLARISED = sm_ei.simulate_rxc(30, [[0.9, 0.09, 0.01], [0.15, 0.8, 0.05]], 0.1, total=60, rng=0)


def fit_real_table(name, external_data_directory, **options):
    run = RUNS[name]
    data = pd.read_csv(external_data_directory / run["file"], low_memory=False)
    model = sm_ei.ei(
        run["formula"], data, run["total"], model="rosen", mismatch="rescale", **options
    )
    return model.fit(3000 if len(data) < 50 else 1000 if len(data) < 500 else 400, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["santa_clara", *(pytest.param(name, marks=pytest.mark.slow) for name in ("corona", "senc"))],
)
def test_eipack_prior_reproduces_long_eipack_run(name, external_data_directory):
    table, run = fit_real_table(name, external_data_directory, prior=EIPACK).estimates(), RUNS[name]
    np.testing.assert_allclose(table["estimate"], run["mean"], atol=0.01)
    widths = np.subtract(run["upper"], run["lower"])
    np.testing.assert_allclose(table["ci_upper"] - table["ci_lower"], widths, rtol=0.2)


@pytest.mark.slow
def test_default_prior_matches_eipack_for_south_carolina_black_voters(external_data_directory):
    table = fit_real_table("south_carolina", external_data_directory).estimates(among="named")
    expected = np.reshape(RUNS["south_carolina"]["mean"], (3, 4))[1, :3]
    assert table.loc[("black", "D_smith"), "estimate"] == approx(
        expected[1] / expected.sum(), abs=0.01
    )


@pytest.mark.parametrize(
    "shapes", [[[6, 3, 2], [2, 7, 3]], [[5, 0.4, 1], [0.5, 6, 2]], [[600, 300, 9], [200, 700, 30]]]
)
@pytest.mark.parametrize("counts", [[30, 22, 8], [40, 20, 0]])
def test_saddlepoint_matches_sum_over_tables(shapes, counts):
    people, shapes, counts = np.array([35, 25]), np.array(shapes, float), np.array(counts)
    first = np.array([row for row in itertools.product(*map(range, counts + 1)) if sum(row) == 35])
    tables = np.stack([first, counts - first], axis=1)
    terms = sum(
        stats.dirichlet_multinomial.logpmf(tables[:, r], shapes[r], people[r]) for r in (0, 1)
    )
    margins = pad_margins(people[:, None], counts[:, None])
    point = Saddlepoint.find(shapes[..., None], *margins)
    tolerance = 0.02 + 1 / (12 * shapes.min())
    assert point.log_density + compute_log_constants(*margins) == approx(
        special.logsumexp(terms), abs=tolerance
    )
    np.testing.assert_allclose(
        point.mean[..., 0],
        tables.T.dot(special.softmax(terms)).T,
        atol=0.5,  # of a person
    )


@pytest.mark.slow
@settings(max_examples=40)
@given(
    arrays.arrays(int, (3, 4), elements=st.sampled_from([0, 0, 1, 5, 300, 200_000])).filter(np.any),
    arrays.arrays(float, (3, 4), elements=st.floats(-4, 6)),
)
def test_saddlepoint_meets_any_margins(table, log_shapes):
    people, counts = pad_margins(table.sum(axis=1)[:, None], table.sum(axis=0)[:, None])
    point = Saddlepoint.find(np.exp(log_shapes)[..., None], people, counts)
    np.testing.assert_allclose(point.tables.sum(axis=1), people, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(point.tables.sum(axis=0), counts, rtol=1e-4, atol=1e-4)
    assert np.isfinite(point.log_density) and np.isfinite(point.gradient).all()


@pytest.mark.parametrize("prior", [EIPACK, sm_ei.RxCPrior()], ids=["eipack", "floor"])
def test_gradient_matches_finite_differences(prior):
    density = sm_ei.ei(POLARISED.formula, POLARISED.data, "n", prior=prior).backend.density
    point = np.array([2.0, 3.0, -1.0, 2.0, -1.5, -2.0])
    expected = approx_fprime(point, lambda x: density(x[None])[0], 1e-4, centered=True)
    np.testing.assert_allclose(density.with_gradient(point[None])[1][0], expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [EIPACK, sm_ei.RxCPrior()], ids=["eipack", "floor"])
def test_prior_integrates_to_one(prior):
    simulation = sm_ei.simulate_rxc(30, [[0.9, 0.1], [0.2, 0.8]], 0.15, rng=0)
    table_prior = sm_ei.ei(
        simulation.formula, simulation.data, "n", prior=prior
    ).backend.density.prior
    centre = -1.5 if prior.gamma else -6
    proposal = stats.multivariate_t([0, 0, centre, centre], 1.0, df=4, seed=0)
    points = proposal.rvs(200_000).clip(-60, 60)
    with np.errstate(over="ignore"):
        assert np.exp(table_prior.evaluate(points)[0] - proposal.logpdf(points)).mean() == approx(
            1, abs=0.05
        )


@pytest.mark.slow
def test_intervals_cover_tables_from_eipack_prior():
    rng, ranks = np.random.default_rng(0), []
    for _ in range(40):
        shapes = rng.gamma(4, 1 / 2, (2, 3))
        people = rng.multinomial(400, rng.dirichlet([1, 1], 15))
        rates = np.stack([rng.dirichlet(row, 15) for row in shapes], axis=1)
        tables = rng.multinomial(people, rates)
        model = sm_ei.EcologicalInferenceRxC(tables.sum(axis=1), people, 400, prior=EIPACK)
        ranks.append((model.fit(300, 0).draws(counts=True) < tables.sum(axis=0).ravel()).mean())
    # The Monte Carlo error is about 0.04.
    assert np.mean(np.abs(np.array(ranks) - 0.5) < 0.4) == approx(0.8, abs=0.1)


@pytest.mark.slow
def test_eipack_units_meet_margins_after_saving():
    data = POLARISED.data.copy()
    data.loc[0, ["n", "g1", "g2", "o1", "o2", "o3"]] = 1, 1, 0, 0, 1, 0
    fit = sm_ei.ei(POLARISED.formula, data, "n", prior=EIPACK).fit(200, 0)
    loaded = pickle.loads(pickle.dumps(fit))
    assert loaded.model.prior == EIPACK and "RxCPrior.eipack(" in str(loaded.summary())
    drawn = loaded.draws(counts=True, units=pd.Series(range(30))).to_numpy().reshape(-1, 30, 2, 3)
    assert (
        drawn.min() >= 0
        and np.abs(drawn.sum(axis=2) - data.filter(regex="^o").to_numpy()).max() < 1e-8
    )
    np.testing.assert_allclose(drawn.sum(axis=1).reshape(-1, 6), fit.draws(counts=True), atol=1e-7)
    point = fit.model.fit(draws=0).estimates()["estimate"]
    np.testing.assert_allclose(point, fit.estimates()["estimate"], atol=0.015)


def test_saved_fit_keeps_original_prior():
    path = Path(__file__).parents[3] / "storage" / "fixtures" / "format_5_rxc.pkl"
    assert sm_ei.load(path).model.prior.floor == 0


def test_eipack_prior_rejects_covariates_and_invalid_arguments():
    with expect_error("covariates_not_supported"):
        sm_ei.ei("o1 + o2 ~ g1 | z", POLARISED.data.assign(z=np.arange(30)), "n", prior=EIPACK)
    for name, value in (("lambda1", 0), ("lambda2", np.inf), ("least_rate", 0.5)):
        with pytest.raises(ValueError, match=name):
            sm_ei.RxCPrior.eipack(**{name: value})
