"""How the contextual answer stands up to seeds, placebos, nearly empty categories and large tables.

python -m benchmarks.accuracy robustness [corona] [nearly_empty] [no_bias] [working] [speed]
"""

import copy
import time

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from benchmarks import known_truth
from benchmarks.common import get_data_path, measure_seconds, run_parts
from sm_ei.ecological.analysis.error_rates import LEAST_GROUP

ADJUSTED = ["adjusted", "adjusted_lower", "adjusted_upper"]


def read_table(name):
    return pd.read_csv(get_data_path("working", name), low_memory=False)


def simulate_two_groups(x, n, rates, sd, rng):
    """Counts, and the true rates, where each group's logit varies by ``sd`` whatever x is."""
    groups = np.column_stack([np.rint(n * x), n - np.rint(n * x)]).astype(int)
    unit_rates = special.expit(special.logit(rates) + rng.normal(0, sd, groups.shape))
    votes = rng.binomial(groups, unit_rates)
    data = pd.DataFrame({"n": n, "x": groups[:, 0], "a": votes.sum(axis=1)}).eval("b = n - a")
    return data, votes.sum(axis=0) / groups.sum(axis=0)


def run_corona():
    data, rng = read_table("corona_2006.csv"), np.random.default_rng(0)
    formula = f"{' + '.join(data.columns[4:])} ~ pct_latino + pct_other"

    def fit(table, seed):
        return sm_ei.ei(formula, table, "totvote", kind="vote").fit(rng=seed)

    runs = np.array([fit(data, seed).estimates()[ADJUSTED] for seed in range(20)])
    print(
        f"Corona, widest range of a limit over 20 seeds: {100 * np.ptp(runs, axis=0).max():.1f} points"
    )
    shuffled = (data.assign(pct_latino=rng.permutation(data["pct_latino"])) for _ in range(100))
    tables = (
        fit(sample.eval("pct_other = 1 - pct_latino"), 0).polarization("pct_latino", "pct_other")
        for sample in shuffled
    )
    quantiles = np.quantile([table["polarized"].iloc[0] for table in tables], [0.5, 0.9])
    print("Placebo's polarized, median and 90th percentile:", quantiles.round(2))
    for sd in (0, 0.15, 0.3):
        planted = (
            simulate_two_groups(data["pct_latino"], data["totvote"], [0.7, 0.25], sd, rng)[0]
            for _ in range(50)
        )
        fits = (sm_ei.ei("a + b ~ x", sample, "n", kind="vote").fit(rng=0) for sample in planted)
        table = pd.DataFrame([sample.polarization("x", "rest").iloc[0] for sample in fits])
        print(
            f"Planted 70% against 25%, logits varying by {sd}: the gap's interval excludes 0 in "
            f"{table.eval('adjusted_lower > 0').mean():.0%}; polarized is over 0.5, 0.8 and 0.95 in",
            [f"{(table['polarized'] > level).mean():.0%}" for level in (0.5, 0.8, 0.95)],
        )


def run_nearly_empty():
    rng, moves, seed_moves, sizes = np.random.default_rng(0), [], [], []
    for case in known_truth.load_tables()[::5] + known_truth.load_two_by_twos(["two_by_two"])[::5]:
        n, (n_groups, n_outcomes) = case.groups.sum(axis=1), case.truth.shape
        few = np.isin(np.arange(len(n)), rng.choice(np.flatnonzero(n > 20), 3)) * 1.0
        write_ins = np.minimum(rng.poisson(n / 1000), n // 2)

        def add_column(side, more, n=n):
            return np.column_stack([side * (1 - more / n)[:, None], more])

        variants = [
            (case.groups, case.outcomes, 0),
            (case.groups, case.outcomes, 1),
            (add_column(case.groups, few), case.outcomes, 0),
            (case.groups, add_column(case.outcomes, write_ins), 0),
        ]
        estimates = []
        for groups, outcomes, seed in variants:
            options = {"kind": case.kind, "measure": "counts"}
            fit = sm_ei.EcologicalInferenceContextual(outcomes, groups, n, **options).fit(rng=seed)
            values = fit.estimates()[ADJUSTED].to_numpy().reshape(groups.shape[1], -1, 3)
            estimates.append(100 * values[:n_groups, :n_outcomes])
        sizes.append(case.groups.sum(axis=0).min())
        moves.append([np.abs(variant - estimates[0]).max() for variant in estimates[1:]])
        change = np.abs(estimates[1] - estimates[0])
        is_large = case.groups.sum(axis=0) >= LEAST_GROUP * n.sum()
        seed_moves.append(
            [change[..., 0].max(), change[..., 1:].max(), change[is_large, :, 1:].max()]
        )
    table = pd.DataFrame(moves, columns=["another seed", "a group of 3", "write-ins of 0.1%"])
    print(f"Largest move of any estimate or limit, in points, over {len(table)} real problems")
    print("Smallest groups where one passes 2:", np.array(sizes)[table.iloc[:, 1:].max(axis=1) > 2])
    print(table.quantile([0.5, 0.9, 1]).round(1), "\nOver 2:", (table > 2).sum().to_dict())
    table = pd.DataFrame(seed_moves, columns=["estimate", "limit", "limit of a large group"])
    print("Largest move with another seed", table.quantile([0.5, 0.9, 1]).round(1), sep="\n")


def run_no_bias():
    rng = np.random.default_rng(0)
    for shape in ((1, 1), (1, 3), (4, 12)):
        for kind in ("vote", None):
            hits = []
            for seed in range(100):
                x, n = rng.beta(*shape, 100), rng.integers(300, 1500, 100)
                data, truth = simulate_two_groups(x, n, [0.97, 0.1], 0.3, rng)
                model = sm_ei.ei("a ~ x", data, "n", model="contextual", kind=kind)
                table = model.fit(rng=seed).estimates().iloc[[0, 2]]
                hits.append((table["ci_lower"] <= truth) & (truth <= table["ci_upper"]))
            print(f"97% and 10%, x ~ Beta{shape}, kind={kind}: covered", np.mean(hits, axis=0))


def run_working():
    formula = "D_smith + R_mcmaster ~ black + white"
    model = sm_ei.ei(
        formula, read_table("south_carolina.csv"), "total_vap", abstain="rest", mismatch="rescale"
    )
    row = model.fit(rng=0).estimates(among="voters").loc[("black", "D_smith"), ADJUSTED]
    print("South Carolina, Black voters for Smith:", row.round(3).tolist())
    data, start = read_table("france_2017_communes.csv.gz"), time.perf_counter()
    first, second = data.iloc[:, 4:13], data.iloc[:, 14:18]
    shares = first.div(first.sum(axis=1), axis=0)
    model = sm_ei.EcologicalInferenceContextual(second, shares, second.sum(axis=1), kind="vote")
    fit = model.fit(rng=0)
    print(f"France, {time.perf_counter() - start:.0f} s, converged: {fit.converged}")
    print(fit.estimates()["estimate"].unstack(sort=False).round(2))


def run_speed():
    real = [
        case
        for case in known_truth.load_tables()
        if case.truth.shape == (3, 3) and len(case.groups) >= 200
    ]
    simulation = sm_ei.simulate_rxc(200, rng=0).data
    tables = {case.name: (case.outcomes[:200], case.groups[:200]) for case in real}
    tables["simulated"] = (
        simulation.filter(regex="^o").to_numpy(),
        simulation.filter(regex="^g").to_numpy(),
    )
    for name, (outcomes, groups) in tables.items():
        n = groups.sum(axis=1)
        models = (
            sm_ei.EcologicalInferenceContextual(outcomes, groups, n),
            sm_ei.EcologicalInference(outcomes[:, 0], groups[:, 0], n),
        )
        sm_ei_seconds, king_seconds = (
            measure_seconds(lambda k, model=model: copy.copy(model).fit(rng=k), 11)
            for model in models
        )
        print(
            f"{name}, 200 units of 3×3: {sm_ei_seconds:.3f} s, "
            f"{sm_ei_seconds / king_seconds:.2f} of a King fit"
        )


run_parts(run_corona, run_nearly_empty, run_no_bias, run_working, run_speed)
