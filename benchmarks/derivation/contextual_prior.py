"""Derives the contextual model's constants, and scores each family with its source left out.

python -m benchmarks.derivation contextual_prior [derive] [ablate] [left_out]

The loss is the mean over families of the log error plus the log interval score, with twice the
slope where either is above release 0.6.0's, plus a penalty on coverage under 88%. A family counts with all
that its user would declare. Some count again with less weight: with no ``kind``, or with a ``same`` that is
inferred from the truth. The estimates and limits of every cell are linearised in the log constants by
finite differences, and each fold's constants minimise the loss of that linear model, within a trust region.

- ``derive`` iterates that step on all the families, from the present constants, and prints the result.
- ``ablate`` gives each constant its neutral value, tunes the others again, and prints the loss.
- ``left_out`` fits every problem in full, under constants tuned without its source.

The model's form was selected from about a hundred candidates on all the families, so ``left_out``
is still optimistic. One candidate lowered the individual share as the number of units grew. It had
a lower loss, but was rejected because a random subset of the units cannot have a different bias.

These defaults differ from the optimum of the loss:
- ``share_scale`` keeps the absence of bias inside the interval, and ``resolution`` keeps write-ins
  from moving the estimates. ``benchmarks.accuracy robustness`` checks both.
- ``vote_threshold`` is higher, because only one source has a low individual share for a vote with
  well-segregated groups.
- ``confounding_scale`` is slightly higher, and ``loyal_confounding`` slightly lower.
- ``unknown_spread`` worsens the interval score. It is kept for the coverage of the census
  microdata, which have no ``kind``.

The prior for ``same`` is tuned on Union County and South Carolina, and on New Zealand and Scotland,
whose pairs are inferred from the true tables. Only Union County has two elections, and it records
party registration, which changes less often than a vote.
"""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, fields, replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from benchmarks import known_truth
from benchmarks.common import run_parts
from benchmarks.known_truth import FAMILIES, sample_evenly
from sm_ei import ContextualPrior
from sm_ei.ecological.models.contextual import strata
from sm_ei.ecological.models.contextual.association import Association
from sm_ei.ecological.models.contextual.endpoint_rates import Contrasts, EndpointRates
from sm_ei.ecological.models.contextual.estimator import ContextualEstimator
from sm_ei.ecological.models.contextual.latent import LatentDraws, SobolVariates
from sm_ei.ecological.models.contextual.prior import Calibration
from sm_ei.ecological.models.contextual.unit_tables import MeanTables, UnitTableSampler

# The value at which each constant has no effect, or equals another.
NEUTRAL = {
    "unknown_threshold": 1e9,
    "vote_threshold": 1e9,
    "noise_threshold": 1e9,
    "loyal_share": 1,
    "turnout_scale": 0,
    "affinity": 0,
    "loyal_confounding": 1,
    "unknown_spread": 1,
    "effective_units": 1e9,
    "concentration": 0.1,
    "goodman_weight": 0,
    "log_odds_shrinkage": 0,
    "other_share": "share",
    "confounding_scale": 0,
    "loyalty": 0,
}
# alpha_scale has no effect without covariates, and resolution is set so that write-ins move nothing.
# A smaller share_scale would score better, but would rule out that there is no bias.
UNTUNED = "alpha_scale", "resolution", "share_scale"
# These change the tempered fit or the endpoint rates, which are cached.
FIT_CONSTANTS = "effective_units", "concentration"
ENDPOINT_CONSTANTS = "goodman_weight", "log_odds_shrinkage", "loyalty"
STEP, DRAWS, MAX_FAMILY_SIZE = 0.1, 256, 64
TRUST_PENALTY, COVERAGE_PENALTY = 0.01, 60
WITHOUT_KIND = (
    "new_zealand",
    "louisiana",
    "north_carolina",
    "georgia_race_turnout",
    "cvr_contest_pairs",
    "chile_sex_vote",
    "maryland_party_turnout",
)


ALL_CASES = known_truth.load_all_cases()
BY_FAMILY = {name: [case for case in ALL_CASES if case.family == name] for name in FAMILIES.index}
# By (family, variant).
SAMPLES = {(name, ""): sample_evenly(cases, MAX_FAMILY_SIZE) for name, cases in BY_FAMILY.items()}
SAMPLES |= {
    (name, "no kind"): [
        replace(case, kind=None, options={}) for case in sample_evenly(BY_FAMILY[name], 8)
    ]
    for name in WITHOUT_KIND
}
SAMPLES |= {
    (name, "same"): list(map(known_truth.infer_same, sample_evenly(BY_FAMILY[name], 12)))
    for name in ("new_zealand", "scotland")
}
CASES = [case for cases in SAMPLES.values() for case in cases]
SOURCES = FAMILIES["source"][[name for name, _ in SAMPLES]].to_numpy()
# The 2×2 and census families repeat other families' people, or have a proxy for the truth.
WEIGHTS = np.array(
    [
        (1 if FAMILIES["peer_error"][name] > 0 else 0.5) if not variant else 0.3
        for name, variant in SAMPLES
    ]
)
# Release 0.6.0's error and interval score, where a sample is comparable with its family.
RELEASE = np.where(
    WEIGHTS == 1,
    FAMILIES.loc[[name for name, _ in SAMPLES], ["release_error", "release_score"]].T,
    1e9,
)
REGRET_WIDTH = 0.03
# No useful interval reaches 88% in these, so they have no penalty on coverage.
IS_COVERED = [name not in ("2x2_scotland", "washington_citizens") for name, _ in SAMPLES]
TRUTH = np.concatenate([(100 * case.truth.T / case.truth.sum(axis=1)).T.ravel() for case in CASES])
# Averages the cells within each table, and then the tables within each family.
AVERAGE = sparse.block_diag(
    [
        sparse.coo_array(
            [
                np.concatenate(
                    [np.full(case.truth.size, 1 / case.truth.size / len(cases)) for case in cases]
                )
            ]
        )
        for cases in SAMPLES.values()
    ],
    "csr",
)


def get_constants(prior):
    values = asdict(prior)
    return values.pop("calibration") | values


def build_prior(constants):
    names = [field.name for field in fields(Calibration)]
    public = {name: value for name, value in constants.items() if name not in names}
    return ContextualPrior(**public, calibration=Calibration(*map(constants.get, names)))


@cache
def get_problem(case):
    with warnings.catch_warnings(action="ignore"):
        return case.build_described_model().problem


@lru_cache(4 * len(CASES))
def get_association(case, items):
    return Association(
        get_problem(case), build_prior(get_constants(ContextualPrior()) | dict(items))
    )


@lru_cache(4 * len(CASES))
def get_pooled_endpoints(case, fit_items, items):
    """The endpoint rates of 16 strata, which stand for the units."""
    prior = build_prior(get_constants(ContextualPrior()) | dict(items))
    association = get_association(case, fit_items)
    contrasts = Contrasts.from_problem(association.problem, prior, association)
    endpoints = EndpointRates.from_association(association, contrasts, prior)
    features, sizes = np.sqrt(np.vstack(endpoints.margin_shares).T), endpoints.people.sum(axis=0)
    indices = strata._stratify(np.zeros(len(sizes), int), features, sizes, 1)
    members = sparse.csr_array((np.ones(len(sizes)), (indices, np.arange(len(sizes)))))
    return strata._pool_endpoints(endpoints, members)


def summarise_case(case, constants):
    """Each cell's estimate and 95% limits in percent, by (statistic, cell)."""
    fit_items, items = (
        tuple((name, constants[name]) for name in names)
        for names in (FIT_CONSTANTS, ENDPOINT_CONSTANTS)
    )
    association = get_association(case, fit_items)
    contrasts = Contrasts.from_problem(association.problem, build_prior(constants), association)
    endpoints = replace(get_pooled_endpoints(case, fit_items, items), contrasts=contrasts)
    layout, rng = association.layout, np.random.default_rng(0)
    latent = LatentDraws.from_variates(
        SobolVariates.draw(layout, DRAWS, rng), association, endpoints
    )
    sampler = UnitTableSampler(
        MeanTables(endpoints, endpoints.compute_mean_tables(contrasts.mean_shares)),
        latent,
        0,
        None,
        None,
    )
    tables = sampler.draw_tables(slice(None), rng).sum(axis=2)
    tables = tables[layout.group_ranks[:, None], layout.outcome_ranks]
    rates = np.sort(100 * tables / tables.sum(axis=1, keepdims=True)).reshape(-1, DRAWS)
    # The mean of five order statistics is smoother than one.
    return np.array([rates.mean(axis=1), rates[:, 4:9].mean(axis=1), rates[:, -9:-4].mean(axis=1)])


def summarise_cases(worker, variants):
    return [[summarise_case(case, values) for values in variants] for case in CASES[worker::2]]


# Each worker always has the same cases, and caches their fits.
WORKERS = [ProcessPoolExecutor(1, multiprocessing.get_context("fork")) for _ in range(2)]


def map_workers(function, argument):
    """Interleave the workers' results, which are for the even and the odd cases."""
    futures = [pool.submit(function, index, argument) for index, pool in enumerate(WORKERS)]
    even, odd = (future.result() for future in futures)
    results = even + odd
    results[0::2], results[1::2] = even, odd
    return results


def summarise_variants(variants):
    """By (variant, statistic, cell)."""
    return np.concatenate(map_workers(summarise_cases, variants), axis=2)


def apply_steps(constants, steps):
    """A share moves on the logit scale, and any other constant on the log scale."""
    moved = dict(constants)
    for name, step in steps.items():
        value = constants[name]
        if name.endswith("share"):
            moved[name] = float(1.25 * special.expit(special.logit(value / 1.25) + step))
        else:
            moved[name] = float(value * np.exp(step))
    return moved


def linearise(constants):
    """The summaries, the tuned names, and the Jacobian by (statistic, cell, constant)."""
    names = [name for name in constants if name not in UNTUNED]
    moved = [apply_steps(constants, {name: STEP}) for name in names]
    base, *others = summarise_variants([constants, *moved])
    return base, names, np.stack([(other - base) / STEP for other in others], axis=2)


def find_steps(summaries, jacobian, weights):
    """Minimise a smoothed loss of the linear model."""
    width = 0.04 * (summaries[2] - summaries[1]) + 0.01

    def evaluate_loss(steps):
        estimate, lower, upper = summaries + jacobian @ steps
        distance = np.hypot(estimate - TRUTH, 0.2)
        excesses = np.array([lower - TRUTH, TRUTH - upper]) / width
        misses, penalties = special.expit(excesses), 40 * width * np.logaddexp(0, excesses)
        error = AVERAGE @ distance
        score = (AVERAGE @ (upper - lower + penalties.sum(axis=0))).clip(1e-3)
        shortfall = (AVERAGE @ misses.sum(axis=0) - 0.12).clip(0) * IS_COVERED
        regrets = np.log([error, score] / RELEASE) / REGRET_WIDTH
        losses = np.log(error * score) + COVERAGE_PENALTY * shortfall**2
        loss = weights @ (losses + REGRET_WIDTH * np.logaddexp(0, regrets).sum(axis=0))
        d_error, d_score = weights * (1 + special.expit(regrets)) / [error, score]
        d_limits = d_score @ AVERAGE * (40 * misses - 1)
        d_limits += (
            (2 * COVERAGE_PENALTY * weights * shortfall) @ AVERAGE * misses * (1 - misses) / width
        )
        d_summaries = [d_error @ AVERAGE * (estimate - TRUTH) / distance, d_limits[0], -d_limits[1]]
        gradient = np.tensordot(d_summaries, jacobian) / weights.sum() + 2 * TRUST_PENALTY * steps
        return loss / weights.sum() + TRUST_PENALTY * steps @ steps, gradient

    start = np.zeros(jacobian.shape[2])
    return optimize.minimize(evaluate_loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x


def score_families(summaries):
    estimate, lower, upper = summaries
    distance = (lower - TRUTH).clip(0) + (TRUTH - upper).clip(0)
    values = [abs(estimate - TRUTH), upper - lower + 40 * distance, 100.0 * (distance < 1e-4)]
    return pd.DataFrame(AVERAGE @ np.transpose(values), list(SAMPLES), ["error", "score", "95%"])


def find_fold_steps(summaries, jacobian):
    return {
        source: find_steps(summaries, jacobian, WEIGHTS * (source != SOURCES))
        for source in set(SOURCES)
    }


def score_folds(summaries, jacobian):
    """Each family's scores in the linear model, under the constants tuned without its source."""
    table = score_families(summaries)
    for source, steps in find_fold_steps(summaries, jacobian).items():
        table[source == SOURCES] = score_families(summaries + jacobian @ steps)[source == SOURCES]
    return table


def average_scores(table):
    means = np.exp(WEIGHTS @ np.log(table[["error", "score"]]) / WEIGHTS.sum())
    coverage = table["95%"][WEIGHTS == 1]
    return pd.Series([*means, coverage.mean(), coverage.min()], ["error", "score", "95%", "worst"])


def run_derive(iterations=2):
    constants = get_constants(ContextualPrior())
    for _ in range(iterations):
        summaries, names, jacobian = linearise(constants)
        print(average_scores(score_families(summaries)).round(3).to_dict(), flush=True)
        steps = find_steps(summaries, jacobian, WEIGHTS)
        constants = apply_steps(constants, dict(zip(names, steps, strict=True)))
        print({name: round(value, 3) for name, value in constants.items()}, flush=True)


@cache
def linearise_defaults():
    return linearise(get_constants(ContextualPrior()))


def run_ablate():
    """The ratios are over the families whose estimates or limits the constant moves."""
    constants, rows = get_constants(ContextualPrior()), {}
    summaries, names, jacobian = linearise_defaults()
    full = score_folds(summaries, jacobian)
    variants = [constants | {name: constants.get(value, value)} for name, value in NEUTRAL.items()]
    for name, ablated in zip(NEUTRAL, summarise_variants(variants), strict=True):
        table = score_folds(ablated, jacobian * np.not_equal(names, name))
        weights = WEIGHTS * (AVERAGE @ np.abs(ablated - summaries).sum(axis=0) > 0)
        ratios = np.exp(weights @ np.log(table / full)[["error", "score"]] / weights.sum())
        rows[name] = [np.count_nonzero(weights), *ratios, table["95%"][WEIGHTS == 1].min()]
    columns = ["families", "error ratio", "score ratio", "worst 95%"]
    print(pd.DataFrame.from_dict(rows, "index", columns=columns).round(3).to_string())


def score_cases(worker, priors):
    rows = []
    for case in ALL_CASES[worker::2]:
        prior = priors[FAMILIES["source"][case.family]]
        totals = ContextualEstimator(get_problem(case), prior).estimate(1000, 0).totals
        rows.append(known_truth.score_draws(case, totals.counts[0]))
    return rows


def run_left_out():
    constants = get_constants(ContextualPrior())
    summaries, names, jacobian = linearise_defaults()
    folds = {
        source: apply_steps(constants, dict(zip(names, steps, strict=True)))
        for source, steps in find_fold_steps(summaries, jacobian).items()
    }
    print(pd.DataFrame(folds).T.agg(["min", "max"]).T.round(3).to_string())
    rows = map_workers(
        score_cases, {source: build_prior(values) for source, values in folds.items()}
    )
    known_truth.print_family_sets("with its source left out", ALL_CASES, rows)


if __name__ == "__main__":
    run_parts(run_derive, run_ablate, run_left_out)
