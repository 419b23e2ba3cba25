"""``regions=`` and ``zeros=`` on real tables with known truth, on simulated regions, and on France.

python -m benchmarks.accuracy regions [real] [simulated] [zeros] [strata] [france]

The default constants were tuned on tables that include these. ``regions=`` lowers the error for
race by party, and not consistently for other families.
"""

import resource
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

import sm_ei
from benchmarks import known_truth
from benchmarks.common import get_data_path, run_parts
from benchmarks.known_truth import score_draws
from sm_ei.ecological.posterior.units import UnitDraws

METRICS = ["misplaced", "error", "80%", "95%", "width", "score"]


def join_cases(cases, name):
    """Separate problems as the regions of one, with each one's true table."""
    sides = (np.vstack([getattr(case, side) for case in cases]) for side in ("groups", "outcomes"))
    regions = np.repeat(np.arange(len(cases)), [len(case.groups) for case in cases])
    truths = np.array([case.truth for case in cases])
    joined_case = known_truth.Case(cases[0].family, name, cases[0].kind, *sides, truths.sum(axis=0))
    return replace(joined_case, regions=regions), truths


def iterate_regional_cases():
    cases = known_truth.load_tables()
    yield join_cases([case for case in cases if case.family == "louisiana"], "Louisiana")
    counties = [case for case in cases if case.family == "north_carolina"][1:]
    yield join_cases(counties, "North Carolina")
    for case in cases:
        if case.regions and len(case.groups) > 100:
            codes = pd.factorize(np.array(case.regions))[0]
            truths = np.array([case.cells[codes == k].sum(axis=0) for k in range(codes.max() + 1)])
            yield replace(case, regions=codes), truths


def run_real():
    """Means over the regions that can be fitted alone, of the groups with 100 people or more there."""
    for case, truths in iterate_regional_cases():
        codes, metrics = pd.Series(case.regions), {}
        fits = {
            "regions=": case.build_model(case.kind, regions=codes).fit(rng=0),
            "one table": case.build_model(case.kind).fit(rng=0),
        }
        tables = {name: fit.posterior.sums(codes).counts for name, fit in fits.items()}
        for k in np.flatnonzero(np.bincount(codes) >= 10):
            groups, outcomes = case.groups[codes == k], case.outcomes[codes == k]
            if not (groups.any(axis=0).all() and outcomes.any(axis=0).all()):
                continue
            separate_fit = (
                replace(case, groups=groups, outcomes=outcomes).build_model(case.kind).fit(rng=0)
            )
            region_draws = {name: counts[k] for name, counts in tables.items()}
            large = groups.sum(axis=0) >= 100
            for name, draws in (
                region_draws | {"each alone": separate_fit.posterior.totals.counts[0]}
            ).items():
                metrics[name, k] = score_draws(replace(case, truth=truths[k][large]), draws[large])
        table = pd.DataFrame(metrics).T.groupby(level=0, sort=False).mean()[METRICS]
        table["whole's error"] = pd.Series(
            {
                name: score_draws(case, fit.posterior.totals.counts[0])["error"]
                for name, fit in fits.items()
            }
        )
        spread = fits["regions="].region_spread.round(2).to_dict()
        print(f"\n{case.name}: {len(metrics) // 3} of {len(truths)} regions, {spread}")
        print(table.round(2).to_string(), flush=True)


def simulate(spread, rng, count=30):
    """A 3×3 with no aggregation bias, whose regions' log odds ratios vary by ``spread``."""
    rates = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]])
    logits = np.log(rates) + rng.normal(0, spread / 2, (count, 3, 3))
    logits += rng.normal(0, 0.3, (count, 1, 3))
    regions = np.repeat(np.arange(count), rng.choice([1, 5, 20, 60], count))
    mixes = rng.dirichlet([4, 4, 3], count)[regions]
    groups = rng.multinomial(
        rng.integers(300, 1500, len(regions)), [rng.dirichlet(5 * x) for x in mixes]
    )
    unit_logits = logits[regions] + rng.normal(0, 0.1, (len(regions), 1, 3))
    cells = rng.multinomial(groups, special.softmax(unit_logits, axis=2))
    case = known_truth.Case("", "", "vote", groups, cells.sum(axis=1), cells.sum(axis=0))
    truths = [cells[regions == k].sum(axis=0) for k in range(count)]
    return replace(case, regions=pd.Series(regions)), truths


def run_simulated():
    rng, rows = np.random.default_rng(0), {}
    for spread in (0, 0.3, 1, 2):
        for run in range(20):
            case, truths = simulate(spread, rng)
            fit = case.build_model("vote", regions=case.regions).fit(400, run)
            pairs = zip(truths, fit.posterior.sums(case.regions).counts, strict=True)
            metrics = [
                score_draws(replace(case, truth=t[t.any(1)]), draws[t.any(1)]) for t, draws in pairs
            ]
            rows[spread, run] = pd.DataFrame(metrics).mean()[METRICS].to_dict() | {
                "estimated spread": fit.region_spread["log_odds_ratio"],
                "converged": fit.converged,
            }
    table = pd.DataFrame(rows).T.astype(float).groupby(level=0)
    print(table.mean().assign(**{"its sd": table["estimated spread"].std()}).round(2).to_string())


def run_zeros():
    for case in known_truth.load_tables():
        if zeros := case.options.get("zeros"):
            fits = {
                "without": case.build_model("vote"),
                "with": case.build_model("vote", zeros=zeros),
            }
            metrics = {
                name: known_truth.score_results(case, model.fit(rng=0))
                for name, model in fits.items()
            }
            print(f"\n{case.name}\n{pd.DataFrame(metrics).T.round(1).to_string()}")


def build_french_model(rows=slice(None), **options):
    data = pd.read_csv(get_data_path("working", "france_2017_communes.csv.gz"), low_memory=False)[
        rows
    ]
    formula = f"{' + '.join(data.columns[14:18])} ~ {' + '.join(data.columns[4:13])}"
    return data, sm_ei.ei(formula, data, ("n1", "n2"), abstain=("abst", "abst2"), **options)


def run_strata():
    """The limits of sums by strata, less those from every unit's draws."""
    years = [case for case in known_truth.load_tables() if "statewide" in case.name]
    georgia = join_cases(years, "")[0].build_model("turnout")
    for name, model in (
        ("Georgia, both years", georgia),
        ("France", build_french_model(slice(4000))[1]),
    ):
        draws, units = model.fit(rng=0).posterior.unit_draws, np.arange(model.nobs)
        unstratified = UnitDraws(draws.margins, draws.sampler, draws.seed, draws.block_numbers)
        for size in (model.nobs, 300, 40):
            weights = sparse.csr_array((np.ones(model.nobs), (units // size, units)))
            stratified, exact = (
                np.nanquantile(
                    sampler.sum_by_set(weights, None).draws(False), [0.025, 0.975], axis=1
                )
                for sampler in (draws, unstratified)
            )
            widths = np.nansum(np.diff(stratified, axis=0)) / np.nansum(np.diff(exact, axis=0))
            differences = np.nanquantile(100 * np.abs(stratified - exact), [0.5, 0.99]).round(2)
            print(
                f"{name}, sets of {size}: width ratio {widths:.3f}; median and 99% apart {differences}"
            )


def run_france():
    start = time.process_time()
    data, model = build_french_model(regions="dept")
    fit = model.fit(rng=0)
    middle, by_department = time.process_time(), fit.estimates(units=data["dept"])
    print(
        f"France: {middle - start:.1f} s to fit and {time.process_time() - middle:.1f} s for "
        f"{len(by_department) // 36} tables; converged: {fit.converged}; "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )
    print(fit.region_spread.round(2).to_dict(), fit.table(), sep="\n")
    print("Île-de-France:", fit.table(units=data["region"] == 11), sep="\n")


if __name__ == "__main__":
    run_parts(run_france, run_real, run_simulated, run_zeros, run_strata)
