"""A screen for units that are out of line, and the tests for patterns that many units share."""

from typing import Any

import numpy as np
from scipy import special

import sm_ei
from sm_ei.cli.advice import translate_advice
from sm_ei.cli.files import FILE, InputFile
from sm_ei.cli.output import Output, Run
from sm_ei.cli.settings import DATA_OPTIONS, NAMES, NUMBER, InputError, Schema, Settings
from sm_ei.data import formulas
from sm_ei.data.rows import Rows
from sm_ei.data.scope import UntrustedNamespace

SCHEMA: Schema = {
    "data": {**FILE, "unit": NAMES},
    "screen": {
        "formula": str,
        "total": str,
        "regions": str,
        "expected_total": str,
        "smooth": bool,
        "link": ("logit", "log"),
        "min_df": NUMBER,
        **DATA_OPTIONS,
    },
    "forensics": {"votes": str, "cast": str, "roll": str, "regions": str, **DATA_OPTIONS},
    "report": {"title": str, "alpha": float},
}
_FORMULA_NAMES = UntrustedNamespace(np=np, log=np.log, sqrt=np.sqrt, logit=special.logit)


def prepare(settings: Settings, output: Output) -> Run:
    """The tests for patterns need no fit, so reading their table also runs them."""
    file = InputFile(settings["data"])
    screen, forensics = settings.get_table("screen"), settings.get_table("forensics")
    if not (screen or forensics):
        raise InputError(f"{settings.path} needs the table [screen], [forensics] or both.")
    if screen:
        file.require_setting(screen, "total", is_number=True)
        file.require_setting(screen, "expected_total", is_number=True, is_optional=True)
        with screen.explain_errors(file):
            _convert_formula_columns(screen, file)
    for key in ("votes", "cast", "roll") if forensics else ():
        file.require_setting(forensics, key, is_number=True)
    for table in (screen, forensics):
        file.require_setting(table, "regions", is_optional=True)
    unit = file.require_setting(file.settings, "unit", is_optional=True)
    frame = file.build_frame().set_index(unit) if unit else file.build_frame()

    results: dict[str, Any] = {}
    if screen:
        with screen.explain_errors(file):
            model = sm_ei.Screen(data=frame, eval_env=_FORMULA_NAMES, **screen)
        _print_rows("Screen", model.rows)
    if forensics:
        with forensics.explain_errors(file):
            results["Forensics"] = sm_ei.run_forensics(frame, rng=output.seed, **forensics)
        _print_rows("Forensics", results["Forensics"].model.rows)

    def run() -> None:
        with screen.explain_errors(file):
            fits = {"Screen": model.fit(), **results} if screen else results
        for name, fit in fits.items():
            output.save(fit, name.lower())
        output.write_report(fits if len(fits) > 1 else next(iter(fits.values())))

    return run


def _print_rows(title: str, rows: Rows) -> None:
    print(f"{title}: {len(rows):,} rows will be used.")
    for notice in rows.list_notices():
        print(f"Note: {translate_advice(notice)}")


def _convert_formula_columns(settings: Settings, file: InputFile) -> None:
    """A column that is mostly text, or is given to ``C()``, stays text and is a category."""
    outcomes, terms = formulas.split_sides(settings["formula"], "votes ~ terms")
    codes = [*formulas.list_column_terms(outcomes), *formulas.list_factors(terms)]
    names = formulas.Names.from_expressions(codes)
    for name in names.in_order:
        if name in names.bare or file.find(name):
            file.require(name, settings.describe("formula"))
            if name not in names.categories and file.is_numeric(name):
                file.convert_numbers(name)
