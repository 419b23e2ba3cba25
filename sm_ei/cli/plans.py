"""Reads the district plans of a voting-rights case: by precinct, or by census block."""

import numpy as np
import pandas as pd

import sm_ei
from sm_ei.cli.files import InputFile
from sm_ei.cli.settings import InputError, Settings
from sm_ei.data.matching import label_key
from sm_ei.ecological.data.plans import read_plan
from sm_ei.notices import record_warnings, warn_once_by_code


def read_plans(settings: Settings, contests: sm_ei.Contests) -> dict[str, pd.DataFrame]:
    """Return the plans by name, after matching each to the units of the largest contest."""
    blocks = InputFile(settings["blocks"]) if "blocks" in settings else None
    problem = max((model.problem for model in contests.values()), key=lambda item: len(item.rows))
    plans, rows, sizes = {}, problem.rows, np.asarray(problem.table_sizes)
    with record_warnings() as warnings:
        for table in settings["plans"]:
            if (name := table["name"]) in plans:
                raise table.build_error("name", f"is {name!r} twice. Give each plan its own.")
            file = InputFile(table)
            with table.explain_errors(file):
                plans[name] = _read_plan(file, blocks, contests.areas)
                plan = read_plan(plans[name], rows, f"The plan {name!r}")
                plan.check_coverage(rows, sizes, sizes, "people")
    warn_once_by_code(warnings)
    return plans


def _read_plan(file: InputFile, blocks: InputFile | None, areas: pd.Series) -> pd.DataFrame:
    (district,) = file.require_setting(file.settings, "district")
    if file.frame[district].dropna().str.fullmatch(r"\d+(\.0+)?").all():  # so that 10 sorts after 9
        file.convert_numbers(district)
    if "block" not in file.settings:
        return _read_unit_plan(file, district, areas)
    if blocks is None:
        raise file.settings.build_error("block", "needs the table [blocks].")
    unit = blocks.require_setting(blocks.settings, "unit")
    (weight,) = blocks.require_setting(blocks.settings, "weight", is_number=True)
    groups = blocks.require_setting(blocks.settings, "groups", is_number=True, is_optional=True)
    block_keys, plan_keys = _read_block_keys(blocks), _read_block_keys(file)
    if not block_keys.isin(plan_keys).any():
        raise file.settings.build_error("block", f"matches no block of {file} in {blocks}.")
    frame = blocks.build_frame()
    frame[district] = block_keys.map(file.frame[district].set_axis(plan_keys))
    return sm_ei.build_plan(frame, unit, district, weight, areas, groups)


def _read_unit_plan(file: InputFile, district: str, areas: pd.Series) -> pd.DataFrame:
    unit = file.require_setting(file.settings, "unit")
    if areas.duplicated().any():
        raise InputError(
            f"The crosswalk joins some units, so the plan {file} must be by block. Set "
            f"{file.settings.describe('block')} in {file.settings.path}."
        )
    plan = {"unit": file.frame.set_index(unit).index.tolist(), "district": file.frame[district]}
    for name in file.require_setting(file.settings, "share", is_number=True, is_optional=True):
        plan["share"] = file.frame[name]
    return pd.DataFrame(plan).reset_index(drop=True)


def _read_block_keys(file: InputFile) -> pd.Series:
    (name,) = file.require_setting(file.settings, "block")
    keys = file.frame[name].map(label_key)
    if len(repeated := file.frame[name][keys.duplicated()]):
        raise InputError(
            f"{file.describe_cell(repeated)}, for {file.settings.describe('block')}, and in an "
            "earlier row. A spreadsheet may have rounded the blocks' numbers."
        )
    return keys
