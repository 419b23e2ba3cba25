"""A large table's sums, which are drawn by strata, against those from every unit's draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sm_ei
from sm_ei.ecological.posterior.units import UnitDraws

RATES = [[0.85, 0.15, 0], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]]
SIMULATION = sm_ei.simulate_rxc(3000, RATES, rng=0)
COUNTY, WARD = pd.Series(np.arange(3000) // 300), pd.Series(np.arange(3000) % 40)


@pytest.fixture(scope="module", params=[{}, {"regions": COUNTY, "zeros": [("g1", "o3")]}])
def fit(request):
    return sm_ei.ei(SIMULATION.formula, SIMULATION.data, "n", kind="vote", **request.param).fit(
        400, 0
    )


@pytest.mark.slow
def test_stratified_sums_match_unit_sums(fit):
    stratified = fit.posterior.unit_draws
    unstratified = UnitDraws(
        stratified.margins, stratified.sampler, stratified.seed, stratified.block_numbers
    )
    # Wards, a set of units that are unlike the rest, and parts of units.
    is_g2_majority = (SIMULATION.data["g2"] > 0.7 * SIMULATION.data["n"]).to_numpy()
    weights = sparse.csr_array(
        np.array([WARD == 0, WARD > 0, is_g2_majority, is_g2_majority / 4], float)
    )
    actual, expected = (
        draws.sum_by_set(weights, None).draws(False) for draws in (stratified, unstratified)
    )
    assert type(stratified) is not UnitDraws
    sd = expected.std(axis=1)
    assert (np.abs(actual.mean(axis=1) - expected.mean(axis=1)) <= 0.02 * sd).all()
    assert np.abs(actual - expected).mean() < 0.14 * sd.mean()
    np.testing.assert_allclose(actual.std(axis=1), sd, rtol=0.1)


@pytest.mark.slow
def test_stratified_sets_meet_margins_and_sum_to_total(fit):
    tables = fit.posterior.sums(WARD).counts
    for axis, names in ((2, ["g1", "g2", "g3"]), (1, ["o1", "o2", "o3"])):
        margins = SIMULATION.data.groupby(WARD)[names].sum().to_numpy()
        assert np.abs(tables.sum(axis=axis) - margins[..., None]).max() < 1e-4
    totals = fit.posterior.totals.counts[0]
    np.testing.assert_allclose(tables.sum(axis=0).mean(axis=2), totals.mean(axis=2), rtol=5e-4)
    assert np.abs(tables.sum(axis=0) - totals).mean() < 0.04 * totals.std(axis=2).mean()


def test_stratified_regions_sum_to_total_in_every_draw(fit):
    if fit.model.problem.regions is None:
        tables = fit.posterior.sums(np.ones(3000, bool)).counts
    else:
        tables = fit.posterior.sums(COUNTY).counts
        np.testing.assert_allclose(fit.posterior.sums(COUNTY == 3).counts[0], tables[3])
    np.testing.assert_allclose(tables.sum(axis=0), fit.posterior.totals.counts[0], atol=1e-5)
