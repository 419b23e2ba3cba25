"""Shifting covariates in every unit, for first differences."""

from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np

from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

Change = Mapping[str, float] | float


def find_varying_columns(design: Design) -> Array:
    """Return a mask of the columns that are not part of the constant."""
    return np.ones(len(design.names), bool) if design.constant is None else design.constant == 0


def check_change(change: Change, designs: Iterable[Design]) -> None:
    names = sorted({name for design in designs for name in _list_shiftable_names(design)})
    if not names:
        raise DataError("The model has no covariates to change.")
    if isinstance(change, Mapping) and not (change and set(change) <= set(names)):
        raise DataError(f"change must name some of the covariates {names}, not {list(change)}.")
    amounts = change.values() if isinstance(change, Mapping) else [change]
    if not all(isinstance(amount, Real) and np.isfinite(float(amount)) for amount in amounts):
        raise DataError(f"change must be one number, or a number for each of some of {names}.")


def compute_shifted_matrix(design: Design, change: Change) -> Array:
    """Return the design matrix after ``change``.

    A data column shifts every term that uses it. Any other name shifts that one design column.
    """
    if not isinstance(change, Mapping):
        return design.matrix + change * find_varying_columns(design)
    frame = design.rows.frame
    shifted = frame.assign(**{name: frame[name] + change[name] for name in change if name in frame})
    offsets = [0 if name in frame else change.get(name, 0) for name in design.names]
    return design.apply(design.rows.with_frame(shifted)) + np.array(offsets)


def _list_shiftable_names(design: Design) -> list[str]:
    """List the non-constant design columns, and the numeric data columns in the formula."""
    used, frame = formulas.Names.from_terms(design.formula), design.rows.frame
    numeric = [name for name in used.in_order if name in frame and frame[name].dtype.kind in "fiu"]
    return [design.names[index] for index in np.flatnonzero(find_varying_columns(design))] + numeric
