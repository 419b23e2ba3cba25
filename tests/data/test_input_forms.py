"""Every form of users' tables, for every model and entry point."""

import io
import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import sm_ei
from tests.cases import ENTRY_POINTS, MODELS, make_clean_table

TABLE = make_clean_table()
AMOUNTS = ["a", "b", "t", "u"]
QUOTED_NAMES = {"a": "Black | VAP", "t": "Peña.votes 2018", "z": "log.density"}


def scale_columns(columns, factor=1):
    return TABLE.assign(**{name: TABLE[name] / TABLE["n"] * factor for name in columns})


def with_row(label, **values):
    return pd.concat(
        [TABLE.astype(object), pd.DataFrame([values], [label], dtype=object)]
    ).infer_objects()


def replace_value(column, value, row="p7"):
    data = TABLE.astype({column: object})
    data.loc[row, column] = value
    return data.infer_objects()


def load_from_csv(data):
    return pd.read_csv(io.StringIO(data.to_csv()), index_col=0)


# Each form is a table, the options it needs, and the rows that the audit must list.
EQUIVALENT_FORMS = {
    "shares": (scale_columns(AMOUNTS), {}, []),
    "shares of groups only": (scale_columns("ab"), {}, []),
    "shares of outcomes only": (scale_columns("tu"), {}, []),
    "declared percentages": (scale_columns("tu", 100), {"measure": {"t": "percent"}}, []),
    "a total of 0": (with_row("empty", n=0, a=np.inf, b=-1, t=0, u=np.nan, z=0), {}, ["empty"]),
    "filler in an empty unit": (
        load_from_csv(with_row("empty", n=0, **dict.fromkeys("abtuz", "#DIV/0!"))),
        {},
        ["empty"],
    ),
    "a blank row": (with_row("blank", n=np.nan), {}, ["blank"]),
    "a missing outcome": (with_row("gap", n=500, a=1, b=1, u=1, z=0), {}, ["gap"]),
    "a missing total": (with_row("gap", a=1, b=1, t=1, u=1, z=0), {}, ["gap"]),
    "a nullable gap": (with_row("gap", n=500, a=1, b=1, u=1, z=0).convert_dtypes(), {}, ["gap"]),
    "a dropped mismatch": (
        with_row("over", n=500, a=1, b=1, t=700, u=1, z=0),
        {"mismatch": "drop"},
        ["over"],
    ),
    "odd names": (
        TABLE.rename(columns=QUOTED_NAMES),
        {"rename": {k: f'Q("{v}")' for k, v in QUOTED_NAMES.items()}},
        [],
    ),
    "duplicate labels": (TABLE.set_axis(["same"] * len(TABLE)), {}, []),
    "a MultiIndex": (TABLE.set_index("region", append=True), {}, []),
    "shuffled rows": (TABLE.sample(frac=1, random_state=0), {}, []),
    "a reordered total": (TABLE, {"total": TABLE["n"].sort_values()}, []),
    "a reordered total in a frame": (TABLE, {"total": TABLE[["n"]].sort_values("n")}, []),
    "a total as a list": (TABLE, {"total": TABLE["n"].tolist()}, []),
    "nullable dtypes": (TABLE.convert_dtypes(), {}, []),
    "Arrow dtypes": (TABLE.convert_dtypes(dtype_backend="pyarrow"), {}, []),
    "categorical counts": (TABLE.astype(dict.fromkeys([*AMOUNTS, "n"], "category")), {}, []),
    "narrow integers": (TABLE.astype(dict.fromkeys([*AMOUNTS, "n"], "int16")), {}, []),
    "object numbers": (TABLE.astype(object), {}, []),
    "polars": (polars.DataFrame(TABLE.to_dict("list")), {}, []),
    "a pyarrow Table": (pyarrow.table(TABLE.to_dict("list")), {}, []),
    "a total as a polars Series": (TABLE, {"total": polars.Series(TABLE["n"].tolist())}, []),
    "a total as an Arrow array": (TABLE, {"total": pyarrow.array(TABLE["n"])}, []),
    "a total as an Index": (TABLE, {"total": pd.Index(TABLE["n"])}, []),
    "a large unit named Total": (
        TABLE.rename({TABLE["n"].idxmax(): "Total Fitness Center", "p1": "Absentee total"}),
        {},
        [],
    ),
    "a mask from polars": (
        with_row("other", n=500, a=1, b=1, t=1, u=1, z=0),
        {"subset": polars.Series([True] * 60 + [False])},
        [],
    ),
    "a covariate in millions": (TABLE.assign(z=TABLE["z"] * 1e6 + 3e7), {}, []),
    "a covariate in millionths": (TABLE.assign(z=TABLE["z"] * 1e-6), {}, []),
}
TOTALS = TABLE.sum(numeric_only=True)
BY_REGION = TABLE.sort_values("region").reset_index(names="precinct")
SUBTOTALS = BY_REGION.groupby("region", as_index=False).sum().assign(precinct="Ogółem")
AT_THE_END = pd.concat([BY_REGION, SUBTOTALS], ignore_index=True)
INTERLEAVED = AT_THE_END.sort_values("region", kind="stable", ignore_index=True)
SHARED_LABELS = dict.fromkeys([TABLE["n"].idxmin(), TABLE["t"].idxmax()], "Shared")
INEXACT_SUBTOTALS = INTERLEAVED.eval("n = n + 90 * (precinct == 'Ogółem')").select_dtypes("number")


def to_rounded_shares(data, unit_sum, digits):
    return data.assign(
        **{name: (unit_sum * data[name] / data["n"]).round(digits) for name in AMOUNTS}
    )


# Each form is a table, its options, the error's code, and what the message must name.
INVALID_FORMS = {
    "subtotals among percentages": (
        to_rounded_shares(INTERLEAVED, 100, 0),
        {},
        "totals_row",
        "rows 18, 41, 62",
    ),
    "subtotals after percentages": (
        to_rounded_shares(AT_THE_END, 100, 0),
        {},
        "totals_row",
        "rows 60, 61, 62",
    ),
    "subtotals after rounded shares": (
        to_rounded_shares(AT_THE_END, 1, 3),
        {},
        "totals_row",
        "rows 60, 61, 62",
    ),
    "subtotals after percentages, with no label": (
        to_rounded_shares(AT_THE_END, 100, 0).select_dtypes("number"),
        {},
        "totals_row",
        "rows 60, 61, 62",
    ),
    "one subtotal among percentages": (
        to_rounded_shares(INTERLEAVED[:26], 100, 3),
        {},
        "totals_row",
        "row 18",
    ),
    "a join on a label that two units share": (
        TABLE[[*AMOUNTS, "z"]].rename(SHARED_LABELS).join(TABLE["n"].rename(SHARED_LABELS)),
        {},
        "exceeds_total",
        "'Shared'",
    ),
    "subtotals": (INTERLEAVED, {}, "totals_row", None),
    "subtotals first": (INTERLEAVED[::-1], {}, "totals_row", None),
    "subtotals at the end": (AT_THE_END, {}, "totals_row", "rows 60, 61, 62"),
    "shuffled subtotals": (AT_THE_END.sample(frac=1, random_state=0), {}, "totals_row", None),
    "subtotals and a total": (
        pd.concat([INTERLEAVED, TOTALS.to_frame().T], ignore_index=True),
        {},
        "totals_row",
        None,
    ),
    "inexact subtotals": (
        INTERLEAVED.eval("n = n + (precinct == 'Ogółem')").replace("Ogółem", "Total"),
        {},
        "totals_row",
        None,
    ),
    "inexact subtotals with no label": (INEXACT_SUBTOTALS, {}, "totals_row", None),
    "inexact subtotals first": (INEXACT_SUBTOTALS[::-1], {}, "totals_row", None),
    "inexact subtotals at the end": (
        AT_THE_END.eval("n = n + 90 * (precinct == 'Ogółem')"),
        {},
        "totals_row",
        "rows 60, 61, 62",
    ),
    "subtotals in a subset": (INTERLEAVED, {"subset": INTERLEAVED["n"] > 900}, "totals_row", None),
    "an expression as subset": (
        TABLE,
        {"subset": polars.col("z") > 0},
        "invalid_selection",
        "subset=",
    ),
    "a file read twice": (pd.concat([TABLE] * 2), {}, "duplicate_rows", "'p0'.*drop_duplicates"),
    "a file read twice, numbered anew": (
        pd.concat([TABLE] * 2, ignore_index=True),
        {},
        "duplicate_rows",
        None,
    ),
    "one row twice": (pd.concat([TABLE, TABLE[7:8]]), {}, "duplicate_rows", "row 'p7'"),
    "a mask of 0 and 1": (
        TABLE.reset_index(),
        {"subset": 1 * (TABLE["z"] > 0).values},
        "ambiguous_selection",
        "astype",
    ),
    "turnout in percent, at times over 100": (
        TABLE.assign(t=np.linspace(60, 106, 60).round(1)),
        {},
        "ambiguous_measure",
        r"counts.*percent.*measure=",
    ),
    "percentages": (
        scale_columns(AMOUNTS, 100),
        {},
        "ambiguous_measure",
        r"counts.*percent.*measure=",
    ),
    "whole percentages": (
        scale_columns(AMOUNTS, 100).round(),
        {},
        "ambiguous_measure",
        r"counts.*percent.*measure=",
    ),
    "more than the total": (
        replace_value("t", 9000),
        {},
        "exceeds_total",
        r"'t'.*'p7'.*mismatch=\"rescale\".*mismatch=\"drop\"",
    ),
    "a negative count": (replace_value("t", -3), {}, "invalid_amount", r"'t'.*'p7'"),
    "a negative total": (replace_value("n", -3), {}, "invalid_amount", r"'n'.*'p7'"),
    "an infinite count": (replace_value("t", np.inf), {}, "invalid_amount", r"'t'.*'p7'"),
    "a totals row": (with_row("state", **TOTALS), {}, "totals_row", r"'state'"),
    "a totals row and a gap": (
        with_row("state", **TOTALS).assign(t=lambda d: d["t"].mask(d.index == "p1")),
        {},
        "totals_row",
        None,
    ),
    "a total of part of the people": (
        with_row("North Total", **TOTALS // 3),
        {},
        "totals_row",
        r"'North Total'",
    ),
    "thousands": (
        TABLE.assign(n=TABLE["n"].map("{:,}".format)),
        {},
        "numbers_as_text",
        r"'n'.*thousands=\",\"",
    ),
    "percent signs": (
        TABLE.assign(t=scale_columns("t")["t"].map("{:.0%}".format)),
        {},
        "numbers_as_text",
        r"'t'.*converters=",
    ),
    "decimal commas": (
        TABLE.assign(t=scale_columns("t")["t"].round(2).astype(str).str.replace(".", ",")),
        {},
        "numbers_as_text",
        r"decimal=\",\"",
    ),
    "a word for missing": (
        load_from_csv(replace_value("t", "withheld")),
        {},
        "numbers_as_text",
        r"'p7'.*na_values=\['withheld'\]",
    ),
    "another letter case": (
        TABLE.rename(columns={"t": "T"}),
        {},
        "unknown_column",
        r"'t'.* T\?",
    ),
    "a misspelt total": (
        TABLE.rename(columns={"n": "voters"}),
        {"total": "votres"},
        "unknown_column",
        r"voters\?",
    ),
    "a repeated column": (
        pd.concat([TABLE, TABLE["t"]], axis=1),
        {},
        "duplicate_column",
        "'t'",
    ),
    "a gap with missing='raise'": (
        replace_value("t", np.nan),
        {"missing": "raise"},
        "missing_value",
        r"'t'.*'p7'",
    ),
    "a total of the wrong length": (TABLE, {"total": [100, 200]}, "length_mismatch", "60"),
    "an empty outcome": (TABLE.assign(t=0), {}, "empty_category", r"'t'"),
    "no rows": (TABLE.assign(n=0), {}, "no_rows", None),
}
INVALID_MODEL_FORMS = {
    "thousands of levels": (
        TABLE.assign(k=range(60)),
        {"covariates": "C(k):C(k // 1)"},
        "too_many_levels",
        "3,600",
    ),
    "a constant covariate": (TABLE.assign(z=0.1), {}, "constant_covariate", "'z'"),
    "collinear covariates": (
        TABLE.assign(w=3 - 1e5 * TABLE["z"]),
        {"covariates": "z + income + w"},
        "collinear_covariates",
        r"\['z', 'w'\]",
    ),
    "a covariate as text": (
        TABLE.assign(z=TABLE["income"].map("{:,}".format)),
        {},
        "numbers_as_text",
        r"'z'.*thousands",
    ),
    "an infinite covariate": (replace_value("z", np.inf), {}, "invalid_covariate", r"'z'.*'p7'"),
    "the log of 0": (
        replace_value("income", 0),
        {"covariates": "np.log(income)"},
        "invalid_covariate",
        r"np.log\(income\).*'p7'",
    ),
    "a misspelt covariate": (TABLE, {"covariates": "incme"}, "unknown_column", r"income\?"),
    "too few rows": (TABLE[:2], {}, None, "rows"),
}
# A regression's response need not be part of its total.
ECOLOGICAL_ONLY = {
    "a dropped mismatch",
    "more than the total",
    "a join on a label that two units share",
}
# One entry point for each reader runs in the quick tier.
QUICK_CASES = "contextual", "boxcox", "binomial"


def build_params(forms, models_only=False):
    return [
        pytest.param(
            case,
            *form,
            id=f"{name}: {label}",
            marks=() if name in QUICK_CASES else pytest.mark.slow,
        )
        for name, case in ENTRY_POINTS.items()
        for label, form in forms.items()
        if (case.is_model or not models_only)
        and not (name.startswith("boxcox") and label in ECOLOGICAL_ONLY)
    ]


@cache
def compute_expected(case):
    return case.numbers(case.build(TABLE))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "data", "options", "audit_labels"), build_params(EQUIVALENT_FORMS)
)
def test_input_form_gives_same_result(case, data, options, audit_labels):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sm_ei.DataWarning)
        built = case.build(data, **options)
    np.testing.assert_allclose(case.numbers(built), compute_expected(case), rtol=1e-5, atol=1e-6)
    if case.is_model:
        assert list(built.audit.index) == audit_labels
    notes = built.description.notes if case.is_model else built.attrs["audit"]
    assert all(repr(label) in " ".join(map(str, notes)) for label in audit_labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "data", "options", "code", "pattern"),
    build_params(INVALID_FORMS) + build_params(INVALID_MODEL_FORMS, models_only=True),
)
def test_invalid_input_raises_with_code_and_names(case, data, options, code, pattern):
    with pytest.raises(sm_ei.DataError, match=pattern) as caught:
        case.build(data, **options)
    assert code is None or caught.value.code == code


@pytest.mark.parametrize("case", [MODELS[name] for name in ("king", "rxc", "boxcox")])
@pytest.mark.parametrize(
    "form",
    [
        "a total of 0",
        *(
            pytest.param(form, marks=pytest.mark.slow)
            for form in ("odd names", "duplicate labels", "a MultiIndex", "Arrow dtypes", "polars")
        ),
    ],
)
def test_input_form_survives_batch_save_and_report(case, form, tmp_path):
    data, options, audit_labels = EQUIVALENT_FORMS[form]
    fits = sm_ei.fit_many(
        {"fit": lambda: case.build(data, **options)},
        rng=0,
        **({"draws": 0} if case.ecological else {}),
    )
    fits.save(tmp_path / "fits.pkl")
    page = sm_ei.report(sm_ei.load(tmp_path / "fits.pkl"), tmp_path / "report.html").read_text(
        "utf-8"
    )
    assert "60 were used" in page and all(label in page for label in audit_labels)


@pytest.mark.slow
@pytest.mark.parametrize("case", MODELS.values())
def test_fit_includes_boundary_shares_and_single_voters(case):
    extra = pd.DataFrame(
        {
            "n": [1, 1, 900, 900, 40],
            "a": [1, 0, 0, 900, 20],
            "b": 0,
            "t": [1, 0, 200, 600, 0],
            "u": [0, 1, 300, 200, 10],
            "z": 0.0,
        },
        list("vwxyz"),
    )
    data = pd.concat([TABLE, extra])
    fit = case.fit(case.build(data))
    assert fit.nobs == len(data) and np.isfinite(fit.resid).all(axis=None)
    if case.ecological:
        assert fit.draws(counts=True).xs("t", axis=1, level=1).sum(
            axis=1
        ).to_numpy() == pytest.approx(data["t"].sum())
        units = fit.unit_estimates()
        assert units.loc[("v", "a", "t"), "estimate"] == 1 and np.isnan(
            units.loc[("x", "a", "t"), "estimate"]
        )
