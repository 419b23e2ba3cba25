"""Error, coverage and interval score on real returns with known truth, by family.

python -m benchmarks.accuracy real_tables [tables] [no_kind] [units] [covariates] [two_by_two] [rosen]

The default constants were tuned on these tables, so ``benchmarks.derivation contextual_prior
left_out`` is the better estimate of the error on new data. The 2×2 problems are collapsed from
larger tables, or come from the R packages eco and ei. ``covariates`` uses census microdata only: no
election with covariates and known cells is scored.
"""

import pandas as pd

import sm_ei
from benchmarks import known_truth
from benchmarks.common import run_parts
from benchmarks.known_truth import (
    NEWER_FILES,
    OLDER_FILES,
    average_by_family,
    print_family_sets,
    print_table,
    score_results,
)


def score_models(title, cases, build_model):
    rows, failure_count = [], 0
    for case in cases:
        fit = build_model(case).fit(rng=0)
        rows.append(score_results(case, fit))
        failure_count += not fit.converged
    print_family_sets(title, cases, rows)
    print(f"Not converged: {failure_count} of {len(cases)}")


def run_tables():
    score_models(
        "as a user describes them",
        known_truth.load_all_cases(),
        known_truth.Case.build_described_model,
    )


def run_no_kind():
    cases = known_truth.load_tables(OLDER_FILES + NEWER_FILES)
    score_models("with no option", cases, known_truth.Case.build_model)


def run_units():
    """The coverage of the units' own cells, in tables of under 400 units."""
    cases = known_truth.load_tables(OLDER_FILES + NEWER_FILES)
    cases = [case for case in cases if case.cells is not None and len(case.groups) < 400]
    rows = [
        {"95%": known_truth.compute_unit_coverage(case, case.build_described_model().fit(400, 0))}
        for case in cases
    ]
    print_table("Units' cells", average_by_family(cases, rows))


def run_covariates():
    """On the microdata, with each table's five covariates."""
    cases, errors = known_truth.load_tables(["microdata"]), {}
    for title, options in (
        ("none", None),
        ("default", {}),
        ("confounders=True", {"confounders": True}),
    ):
        models = [
            case.build_model(**{} if options is None else options | {"covariates": case.covariates})
            for case in cases
        ]
        table = pd.DataFrame(
            [
                score_results(case, model.fit(rng=0))
                for case, model in zip(cases, models, strict=True)
            ]
        )
        errors[title] = table["error"]
        change = errors[title] - errors["none"]
        print(title, table.mean().round(2).to_dict())
        print(f"  error changes by {change.mean():.2f} ± {change.sem():.2f}", end=", ")
        print(f"and falls in {sum(change < 0)} of {len(cases)}")


def run_two_by_two():
    cases = known_truth.load_two_by_twos()
    fits = [case.build_default_model().fit(rng=0) for case in cases]
    king_fits = [case.build_model(cls=sm_ei.EcologicalInference).fit(rng=0) for case in cases]
    for title, model_fits in (("King's model", king_fits), ("The default", fits)):
        rows = list(map(score_results, cases, model_fits, strict=True))
        print_table(f"2×2: {title}", average_by_family(cases, rows))
        print("Over the problems:", pd.DataFrame(rows).mean().round(2).to_dict())
    print(f"Not converged: {sum(not fit.converged for fit in fits)} of {len(fits)}")


def run_rosen():
    cases = known_truth.load_tables()
    score_models(
        "Rosen's model", cases, lambda case: case.build_model(cls=sm_ei.EcologicalInferenceRxC)
    )


run_parts(run_tables, run_no_kind, run_units, run_covariates, run_two_by_two, run_rosen)
