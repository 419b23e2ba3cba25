"""The components of the outlier tests, each against a direct calculation."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from statsmodels.stats.multitest import multipletests

from sm_ei.regression.outliers.errors import ErrorModel, ResidualSample, TailPrior, UnitFeatures
from sm_ei.regression.outliers.logits import Logits
from sm_ei.regression.outliers.predictive import CountPredictive
from sm_ei.regression.outliers.table import add_adjusted_pvalues, compute_critical_level
from sm_ei.regression.outliers.trend import Regions, Trend


def build_predictive(count, total, rate, scale, df):
    """Return the predictive of a binomial count whose logit is a t about that of ``rate``."""
    counts = Logits(np.array([float(count)]), np.array([float(total)]), True)
    logit, zeros = special.logit([rate]), np.zeros(1)
    units = UnitFeatures(
        counts.compute_sampling_variance(logit), zeros, zeros, zeros + 1, zeros, np.zeros((1, 1))
    )
    params = [2 * np.log(scale * (1 + 1 / df)), -40, 40, special.logit(2 / df), -40, 0, 0]
    return CountPredictive(
        counts,
        logit,
        np.ones(1, bool),
        units,
        ErrorModel.from_params(np.array(params), TailPrior.for_table(1)),
    )


@pytest.mark.parametrize(
    ("count", "total", "rate", "scale", "df"),
    [
        (7, 1500, 0.0002, 1e-4, 50),
        (7, 1500, 0.0002, 0.4, 4),
        (40, 1500, 0.0002, 0.4, 4),
        (0, 2000, 0.01, 0.3, 6),
        (2, 2000, 0.02, 0.5, 30),
        (30, 30, 0.5, 0.1, 5),
        (700, 1000, 0.5, 0.05, 3),
        (90_000, 100_000, 0.5, 0.04, 4),
        (52_000, 100_000, 0.5, 0.04, 8),
    ],
)
def test_pvalue_approximates_exact_tail(count, total, rate, scale, df):
    above = count > total * rate
    beta = stats.beta(count, total - count + 1) if above else stats.beta(count + 1, total - count)

    def compute_integrand(
        score,
    ):  # a binomial tail is the probability that the rate exceeds a beta variable
        edge = special.logit(beta.ppf(special.ndtr(score))) - special.logit(rate)
        return stats.norm.pdf(score) * stats.t.sf((1 if above else -1) * edge / scale, df)

    scores = np.linspace(-8, 8, 4001)
    exact = 2 * integrate.trapezoid(compute_integrand(scores), scores)
    assert 0.7 < build_predictive(count, total, rate, scale, df).pvalue[0] / exact < 2.5


@pytest.mark.slow
@given(
    st.integers(20, 10**6),
    st.floats(0.01, 0.99),
    st.floats(0.01, 0.5),
    st.floats(2.5, 50),
    st.floats(-7, -1),
)
def test_limits_invert_pvalue(total, rate, scale, df, exponent):
    for limit in build_predictive(0, total, rate, scale, df).compute_limits(10**exponent)[:, 0]:
        if 0 < limit < total and abs(limit - total * rate) > 1e-6:
            assert build_predictive(limit, total, rate, scale, df).pvalue[0] == pytest.approx(
                10**exponent, rel=0.01
            )


@pytest.mark.parametrize(
    ("count", "rate"), [(0, 2e-4), (1, 2e-4), (9, 2e-4), (0, 3e-3), (1498, 0.9998)]
)
def test_small_count_likelihood_matches_quadrature(count, rate):
    shifts, actual, exact = np.linspace(-400, 400, 40001), [], []
    probabilities = stats.binom.pmf(
        count, 1500, special.expit(special.logit(rate) + shifts.clip(-99, 99))
    )
    for scale, df in itertools.product([0.2, 0.5, 1.5], [2.5, 5, 30]):
        unit = build_predictive(count, 1500, rate, scale, df)
        actual.append(replace(unit.sample, contamination=np.zeros(1)).loglike(unit.errors)[0])
        exact.append(np.log(probabilities @ stats.t.pdf(shifts, df, scale=scale)))
    assert np.ptp(np.subtract(actual, exact)) < 0.04 + 0.02 * np.ptp(exact)


@pytest.mark.parametrize("small_counts", [False, True])
def test_scores_match_numerical_gradient(small_counts):
    rng = np.random.default_rng(0)
    units = UnitFeatures(*rng.uniform(0.01, 0.5, (5, 40)), rng.normal(size=(40, 2)))
    sample = ResidualSample.from_residuals(
        units, rng.standard_t(3, 40), rng.uniform(0.01, 0.3, 40), np.ones(40)
    )
    if small_counts:
        counts = Logits(rng.poisson(2.0, 40), np.full(40, 1000), True)
        sample = replace(sample, counts=counts, logit=np.full(40, -6.0))
    params = rng.normal(size=8) / 2
    perturbed = params + 1e-5 * np.vstack([np.eye(8), -np.eye(8)])
    up, down = sample.loglike(ErrorModel.from_params(perturbed, TailPrior.for_table(40))).reshape(
        2, 8
    )
    gradient = (
        sample.weights
        @ sample.compute_scores(ErrorModel.from_params(params, TailPrior.for_table(40)))[1][:, :-1]
    )
    np.testing.assert_allclose(gradient, (up - down) / 2e-5, rtol=2e-3)


def test_trend_leave_one_out_matches_refit_with_region_dummies():
    rng = np.random.default_rng(0)
    regions = Regions.from_codes(np.r_[np.arange(27) % 4, 4, 5, 5])
    matrix = np.column_stack([np.ones(30), rng.normal(size=30)])
    response, weights, priors = rng.normal(size=30), rng.uniform(1, 9, 30), rng.uniform(0.1, 1, 7)
    trend = Trend(matrix, response, weights, regions, priors)
    full_matrix = np.column_stack([matrix, np.eye(7)[regions.codes]])
    assert regions.is_isolated.tolist() == [False] * 27 + [True] * 3
    for unit in range(30):
        weighted = full_matrix.T * (weights * (np.arange(30) != unit))
        covariance = np.linalg.inv(weighted @ full_matrix + np.diag(1 / np.r_[900, 900, priors]))
        assert trend.leave_one_out[unit] == pytest.approx(
            full_matrix[unit] @ covariance @ weighted @ response
        )
        isolated_variance = regions.is_isolated[unit] * priors[regions.codes[unit]]
        assert trend.variance[unit] + isolated_variance == pytest.approx(
            full_matrix[unit] @ covariance @ full_matrix[unit]
        )


@pytest.mark.slow
@given(
    st.lists(st.floats(-6, 0), min_size=1, max_size=30),
    st.sampled_from(["holm", "bonferroni", "fdr_bh"]),
)
def test_adjusted_pvalues_match_statsmodels(exponents, method):
    pvalues = 0.987 * 10 ** np.array(exponents)
    table = add_adjusted_pvalues(pd.DataFrame({"pvalue": [np.nan, *pvalues]}), 0.05, method)
    np.testing.assert_allclose(
        table["pvalue_adjusted"], [np.nan, *multipletests(pvalues, method=method)[1]]
    )
    assert (
        table["outlier"] == (table["pvalue"] < compute_critical_level(table, 0.05, method))
    ).all()
