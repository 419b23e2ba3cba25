"""What the outlier screen finds in real returns, what it misses, and how long it takes.

python -m benchmarks.accuracy screening [part [runs]]

The parts are speed, real, national, provisional, planted, detectable, masking, stuffing and others.

The county file has faults in its 2016 columns, which are covariates of the 2020 screens:
- Jackson, Missouri, has 173,275 votes in 2016 and 333,063 in 2020. Kansas City is a separate row in
  2016, with 128,601 votes, and has no row in 2020.
- Gila, Arizona, has 15,512 of 36,697 votes for other candidates in 2016, against 376 in 2012. Its
  totals in 2012 and 2020 are 21,528 and 27,678. Graham, Arizona, has the same fault.

In ``national``, most of the extreme residuals without a term for the states are in Utah and Idaho,
where a third candidate ran well in 2016. The test treats them as heavy tails, and loses power. In
``provisional``, New York's errors are mostly common to the state, so its regional effect absorbs
them. The totals of 2012 and the counts of adult citizens predict 2020's totals too poorly to serve
as ``expected_total``.
"""

import itertools
import time
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import sm_ei
from benchmarks.common import get_data_path, measure_peak_memory, run_parts
from benchmarks.screening_tables import (
    FRENCH,
    PEOPLE,
    SMITH,
    compute_logit,
    load_carolina,
    load_communes,
    load_counties,
    load_moscow,
    load_precincts,
    load_russia,
)
from sm_ei.regression.outliers import robust, screening
from sm_ei.regression.outliers.table import mask_flagged


def print_flags(name, table, max_rows=6):
    """``table`` may be a screen, whose failed checks are then counted too."""
    if isinstance(table, sm_ei.ScreenResults):
        name += f" ({(~table.diagnostics()['passed']).sum()} checks failed)"
        table = table.outlier_test()
    if "total_unusual" in table:
        typical, unusual = table["student_resid"].abs().groupby(table["total_unusual"]).median()
        name += f" (unusual totals stray {unusual / typical:.2f} times as far)"
    ranked = table.sort_values("pvalue", kind="stable")[:max_rows]
    leading = "; ".join(f"{unit} {value:.2g}" for unit, value in ranked["pvalue_adjusted"].items())
    print(f"{name}: {table['outlier'].sum()} of {len(table):,} flagged. {leading}", flush=True)


def run_real():
    us, florida = load_counties(), sm_ei.datasets.load_florida_2000()
    senate = pd.read_csv(get_data_path("working", "florida_2018_counties.csv"), index_col="county")
    formula = f"gop20 ~ l16 + {PEOPLE}"
    print_flags("2020", sm_ei.screen(formula, us, "n20", "state"))
    print_flags("Buchanan", sm_ei.screen(f"buchanan ~ {SMITH}", florida, "n"), 2)
    print_flags("Senate total", sm_ei.screen("sen ~ 1", senate, "gov"), 2)
    for verb in (sm_ei.boxcox_ols, sm_ei.overdispersed_binomial):
        fit = verb(formula, us, "n20").fit()
        print_flags(f"2020, {verb.__name__}", fit.outlier_test(), 3)
        print_flags(f"2020, {verb.__name__}, its own errors", fit.outlier_test(errors="model"), 0)


def run_national():
    """What a regression's test can detect in 2020, and why."""
    us = load_counties().assign(
        two_party=lambda d: compute_logit(d.trump16, d.trump16 + d.clinton16)
    )
    for name, data, more in (
        ("No states", us, ""),
        ("Less Utah and Idaho", us.query("state not in ('Utah', 'Idaho')"), ""),
        ("With 2016's two-party share", us, " + two_party"),
        ("With a term for the states", us, " + state"),
    ):
        fit = sm_ei.overdispersed_binomial(f"gop20 ~ l16 + {PEOPLE}{more}", data, "n20").fit()
        table = fit.screening.rank_rows(0.05).rows
        far = data.state[table.index[table.student_resid.abs() > 6]]
        print(
            f"{name}: {fit.screening.outcomes['gop20'].df:.1f} df, median detectable "
            f"{table.detectable_points.median():.0f} points, {table.outlier.sum()} flags; "
            f"beyond 6 sd: {far.value_counts().to_dict()}"
        )


def run_provisional():
    """2020's provisional counts, whose errors the certified ones show."""
    us = load_counties().query("n20prov > 0")
    errors = 100 * (us.gop20prov / us.n20prov - us.gop20 / us.n20)

    def run_screen(outcome="gop20prov", total="n20prov", **options):
        return sm_ei.screen(f"{outcome} ~ l16 + {PEOPLE}", us, total, "state", **options)

    for options in ({}, {"expected_total": "n16"}):
        table = run_screen(**options).outlier_test()
        print_flags(f"Provisional, {options}", table, 10)
        table = table.assign(rank=range(1, len(table) + 1), error=errors)
        columns = ["error", "rank", "student_resid", "pvalue_adjusted", "total_unusual"]
        print(table.loc[errors.abs().nlargest(10).index].filter(columns).round(3).to_string())
    for name, chance in (("median", 0.5), ("90th percentile", 0.1)):
        largest = -special.stdtrit(3, (1 - (1 - chance) ** (1 / len(us))) / 2) / (1 + 1 / 3)
        print(f"The largest of {len(us):,} t3 errors, as a student_resid: {name} {largest:.0f}")
    print_flags("False-discovery control", run_screen().outlier_test(method="fdr_bh"), 0)
    fit = run_screen(expected_total="n16")
    print_flags("The same with expected totals", fit.outlier_test(method="fdr_bh"), 8)
    print_flags("min_df=8", run_screen(min_df=8))
    for name in ("n12", "cvap"):
        print_flags(f"Expected from {name}", run_screen(expected_total=name), 4)
    for level in (0.02, 0.1, 0.2, 0.5):
        with mock.patch.object(screening, "_UNUSUAL", level):
            print_flags(f"Totals unusual at {level}", run_screen(expected_total="n16"))
    print_flags(
        "Certified, with expected totals", run_screen("gop20", "n20", expected_total="n16"), 4
    )


def run_planted(runs=150):
    """Ten points added to or taken from one county of the certified result."""
    us, rng, outcomes = load_counties(), np.random.default_rng(0), []
    for unit in rng.choice(us.index, runs, replace=False):
        shift, share = rng.choice([-0.1, 0.1]), us.gop20[unit] / us.n20[unit]
        shift = shift if 0 < share + shift < 1 else -shift
        data = us.assign(gop20=us.gop20 + np.rint(shift * us.n20) * (us.index == unit))
        fit = sm_ei.screen(f"gop20 ~ l16 + {PEOPLE}", data, "n20", "state")
        # The p-values give the ranks and flags without the cost of outlier_test's limits.
        pvalues, index = fit.screening.outcomes["gop20"].pvalue, us.index.get_loc(unit)
        outcomes.append([(pvalues < pvalues[index]).sum() < 25, mask_flagged(pvalues)[index]])
    top, flagged = np.mean(outcomes, axis=0)
    print(f"Of {runs} planted shifts, {top:.0%} rank in the top 25 and {flagged:.0%} are flagged")


def run_detectable(runs=25):
    """How often an error of the stated size is flagged, on the side where that is hardest."""
    us, florida, rng = load_counties(), load_precincts(), np.random.default_rng(1)
    cases = {
        "US counties": (us, "gop20", f"l16 + {PEOPLE}", "n20", "state"),
        "Iowa's counties": (us.query("state == 'Iowa'"), "gop20", "l16 + nocoll", "n20", None),
        "Leon's precincts": (florida.query("county == 'Leon'"), "rep_sen", "lgov", "n_sen", None),
    }
    for name, (data, outcome, terms, *sizes) in cases.items():
        table, outcomes = sm_ei.screen(f"{outcome} ~ {terms}", data, *sizes).outlier_test(), []
        for unit, row in table.sample(runs, random_state=rng).iterrows():
            side = np.sign(row.flag_upper + row.flag_lower - 2 * row.predicted)
            shifted = data[outcome].astype(float)
            shifted.loc[unit] = np.clip(np.rint(row.observed + side * row.detectable), 0, row.total)
            fit = sm_ei.screen(f"{outcome} ~ {terms}", data.assign(**{outcome: shifted}), *sizes)
            outcomes.append(
                mask_flagged(fit.screening.outcomes[outcome].pvalue)[data.index.get_loc(unit)]
            )
        print(
            f"{name}: {np.mean(outcomes):.0%} of {runs} flagged; "
            f"median {table.detectable_points.median():.1f} points"
        )


def run_masking(runs=100):
    """Palm Beach with few covariates, and beside three other counties that are multiplied by eight."""
    florida, rng, outcomes = sm_ei.datasets.load_florida_2000(), np.random.default_rng(1), []
    covariates = list(florida.loc[:, "lpop":])
    for term_count in (0, 1, 2):
        rankings = [
            sm_ei.screen(
                f"buchanan ~ {' + '.join(['1', *terms])}", florida, "n"
            ).screening.rank_rows(0.05)
            for terms in itertools.combinations(covariates, term_count)
        ]
        first = [ranking.rows.index[0] == "Palm Beach" for ranking in rankings]
        flagged = [ranking.rows["outlier"]["Palm Beach"] for ranking in rankings]
        named = ["Palm Beach" in ranking.rows.index[ranking.is_named] for ranking in rankings]
        print(
            f"{len(rankings)} formulas of {term_count} terms: Palm Beach is first in {sum(first)}, "
            f"flagged in {sum(flagged)}, and named without a flag in {sum(named)}"
        )
    for _ in range(runs):
        wrong = [*rng.choice(florida.index.drop("Palm Beach"), 3, replace=False), "Palm Beach"]
        data = florida.assign(buchanan=florida.buchanan * (1 + 7 * florida.index.isin(wrong[:3])))
        ranking = sm_ei.screen(f"buchanan ~ {SMITH}", data, "n").screening.rank_rows(0.05)
        flags, is_wrong = ranking.rows["outlier"], ranking.rows.index.isin(wrong)
        named = flags | ranking.is_named
        outcomes.append([flags[is_wrong].sum(), named[is_wrong].sum(), flags[~is_wrong].sum()])
    for name, counts in zip(
        ["flagged", "named", "others flagged"], np.transpose(outcomes), strict=True
    ):
        print(f"Runs with 0 to 4 {name}: {np.bincount(counts, minlength=5)}")


def run_stuffing(runs=5):
    """Ballots for one candidate are added in some of 1,000 units, filling 30% to 100% of the roll's rest."""
    cases = {
        "Equal rolls": (np.arange(1400, 1600), "y ~ 1"),
        "Moscow's rolls": (load_moscow()["roll"], "y ~ 1"),
        "Russia's rolls": (load_russia()["roll"], "y ~ 1"),
        "Russia's rolls, as a term": (load_russia()["roll"], "y ~ np.log(roll)"),
    }
    for (name, (sizes, formula)), stuffed_count in itertools.product(cases.items(), (20, 200)):
        for inflation in (1e-3, 2, robust._MAX_INFLATION):  # the first does not restrict the size
            rng, outcomes = np.random.default_rng(10), []
            is_stuffed = np.arange(1000) < stuffed_count
            for _ in range(runs):
                roll = rng.choice(sizes[sizes > 20], 1000)
                cast = rng.binomial(roll, special.expit(rng.normal(0, 0.2, 1000)))
                votes = rng.binomial(cast, special.expit(rng.normal(-0.7, 0.2, 1000)))
                added = np.rint(is_stuffed * (roll - cast) * rng.uniform(0.3, 1, 1000))
                data = pd.DataFrame({"n": cast + added, "y": votes + added, "roll": roll})
                with mock.patch.object(robust, "_MAX_INFLATION", inflation):
                    tests = sm_ei.screen(formula, data, "n").screening.outcomes["y"]
                rates = np.array([tests.predicted, tests.observed]) / tests.total
                gaps = rates[:, is_stuffed].mean(axis=1) - rates[:, ~is_stuffed].mean(axis=1)
                leading = np.argsort(tests.pvalue)[:stuffed_count]
                outcomes.append([gaps[0] / gaps[1], is_stuffed[leading].mean()])
            absorbed, recall = np.mean(outcomes, axis=0)
            print(
                f"{name}, {stuffed_count} stuffed, cap {inflation:g}: the trend absorbs {absorbed:z.0%}, "
                f"and {recall:.0%} of the leading rows are stuffed",
                flush=True,
            )
    fit = sm_ei.screen("winner ~ 1", load_moscow(), "cast")
    print(fit, fit.outlier_test().eval("observed / total").head().round(2).tolist())


def run_others():
    """Real tables that no constant was chosen on."""
    us, florida = load_counties(), load_precincts()
    print_flags("2016", sm_ei.screen(f"trump16 ~ l12 + {PEOPLE}", us, "n16", "state"))
    print_flags(
        "2012, no earlier vote",
        sm_ei.screen(f"obama12 ~ {PEOPLE}", us, "n12", "state"),
    )
    third = us.assign(
        other=compute_logit(us.otherpres12, us.n12), rest=us.n20 - us.gop20 - us.dem20
    )
    print_flags(
        "Third parties, 2020",
        sm_ei.screen(f"rest ~ other + {PEOPLE}", third, "n20", "state"),
    )
    for formula, total in (
        ("gop20 ~ l16 + hisp + nocoll", "n20"),
        ("trump16 ~ l12 + nocoll", "n16"),
    ):
        states = [part for _, part in us.groupby("state") if len(part) >= 14]
        tables = [sm_ei.screen(formula, part, total).outlier_test() for part in states]
        print_flags(f"{formula}, {len(states)} states one by one", pd.concat(tables), 10)
    for left in ("rep_sen", "under_sen", "over_sen", "over_gov"):
        fit = sm_ei.screen(f"{left} ~ lgov", florida, "n_sen", "county", measure="counts")
        print_flags(f"Florida precincts, {left}", fit, 3)
    parts = [part for _, part in florida.groupby("county") if len(part) >= 20]
    fits = (
        sm_ei.screen("rep_sen + under_sen ~ lgov", part, "n_sen", measure="counts")
        for part in parts
    )
    print_flags(
        f"Florida precincts, {len(parts)} counties one by one",
        pd.concat(f.outlier_test() for f in fits),
        4,
    )
    fit = sm_ei.screen(f"trump16 ~ l12 + {PEOPLE}", us, "n16", "state", expected_total="n12")
    print_flags("2016, with expected totals", fit, 4)
    print_flags("South Carolina", sm_ei.screen("R_wilson ~ lgov", load_carolina(), "total_atg"), 3)
    fit = sm_ei.screen("R_wilson ~ lgov", load_carolina(), "total_atg", expected_total="total_gov")
    print_flags("South Carolina, with expected totals", fit, 3)
    france = load_communes().eval("valid1 = n1 - abst - blank").eval("valid2 = macron2 + lepen2")
    fit = sm_ei.screen(f"macron2 ~ {FRENCH}", france, "valid2", "dept", expected_total="valid1")
    print_flags("French communes' valid votes, with expected totals", fit, 4)
    fit = sm_ei.screen(f"macron2 + lepen2 ~ {FRENCH}", france, "n2", "dept")
    print_flags("French communes", fit, 4)
    table = fit.outlier_test()
    print(
        table.query("outlier or swapped_with != ''")[
            ["total", "observed", "predicted", "outlier", "swapped_with"]
        ]
        .round()
        .to_string()
    )


def run_speed():
    rng, count = np.random.default_rng(0), 100_000
    data = pd.DataFrame(rng.normal(size=(count, 6)), columns=list("abcdef"))
    data["region"], data["n"] = (
        rng.integers(3000, size=count),
        np.ceil(rng.lognormal(6.5, 0.9, count)),
    )
    logits = (
        data.a
        + 0.2 * data.b
        + 0.2 * rng.normal(size=3000)[data.region]
        + 0.08 * rng.standard_t(4, count)
    )
    data["y"] = rng.binomial(data.n.astype(int), special.expit(logits))
    measure_peak_memory()
    start = time.process_time()
    fit = sm_ei.screen("y ~ a + b + c + d + e + f", data, "n", "region")
    fitted, table = time.process_time(), fit.outlier_test()
    print(
        f"{count:,} precincts in 3,000 regions: {fitted - start:.1f} s of CPU to fit and "
        f"{time.process_time() - fitted:.1f} s for the table, {measure_peak_memory():.0f} MB at the peak, "
        f"{table['outlier'].sum()} flags"
    )


if __name__ == "__main__":
    run_parts(
        run_speed,
        run_real,
        run_national,
        run_provisional,
        run_planted,
        run_detectable,
        run_masking,
        run_stuffing,
        run_others,
    )
