"""A design matrix that can be rebuilt for new rows, in any process."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from patsy import PatsyError
from patsy.desc import ModelDesc, Term
from patsy.design_info import DesignInfo
from patsy.eval import EvalEnvironment
from patsy.highlevel import dmatrix
from patsy.missing import NAAction

from sm_ei.data import formulas
from sm_ei.data.columns import to_column
from sm_ei.data.design_coding import build_design_info, export_coding
from sm_ei.data.interpreter import InterpretedFactor, Interpreter
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.storage import State

MAX_COLUMNS = 2000
_BLOCK_ROWS = 4096  # a centred copy of all the rows takes longer than their products
_KEEP_ALL_ROWS = NAAction(NA_types=[])
# The scope holds the coding, since levels and a user's transforms may be objects that need trust.
_CODING_KEY = "levels and transforms"


@dataclass(frozen=True)
class Design:
    """The right side of a regression formula, evaluated on the fitted rows.

    patsy's own description cannot be pickled, so a loaded design rebuilds it when first needed.
    """

    formula: str
    rows: Rows
    matrix: Array
    names: list[str]
    terms: dict[str, tuple[int, int]]  # each term's first column, and the one after its last
    built_info: DesignInfo | None = None

    @classmethod
    def build(cls, formula: str, rows: Rows) -> Design:
        if (numeric_names := _list_numeric_terms(formula, rows)) is not None:
            names = ["Intercept", *numeric_names]
            terms = {name: (index, index + 1) for index, name in enumerate(names)}
            return cls(formula, rows, _stack_columns(numeric_names, rows), names, terms)
        _check_level_counts(formula, rows)
        matrix, info = _evaluate(formula, rows)
        names = [formulas.unquote(name) for name in info.column_names]
        terms = {name: (part.start, part.stop) for name, part in info.term_name_slices.items()}
        return cls(formula, rows, _require_finite(matrix, names, rows), names, terms, info)

    @cached_property
    def info(self) -> DesignInfo:
        if self.built_info is not None:
            return self.built_info
        if not len(self.matrix):  # from copy_without_data
            coding = self.rows.scope.get_value(_CODING_KEY)
            return build_design_info(coding, *_parse_formula(self.formula, self.rows))
        matrix, info = _evaluate(self.formula, self.rows)
        if matrix.shape != self.matrix.shape or not np.allclose(matrix, self.matrix, 1e-9, 1e-12):
            raise DataError(
                f"{self.formula!r} no longer gives the values that were fitted, because a function "
                "in it has changed. Fit the model again."
            )
        return info

    def apply(self, rows: Rows) -> Array:
        """Return the design matrix of new rows."""
        if not len(rows):
            return np.empty((0, len(self.names)))
        if (numeric_names := _list_numeric_terms(self.formula, self.rows)) is not None:
            return _stack_columns(numeric_names, rows)
        return _require_finite(_evaluate(self.info, rows)[0], self.names, rows)

    @property
    def columns(self) -> dict[str, Array]:
        return dict(zip(self.names, self.matrix.T, strict=True))

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept. An array form's may stand anywhere."""
        return self.names[:1] == ["Intercept"]

    @cached_property
    def constant(self) -> Array | None:
        """The combination of the columns that is 1 in every row, if there is one."""
        if self.has_intercept:
            return np.eye(len(self.names))[0]
        scale = np.abs(self.matrix).max(axis=0)
        weights = np.linalg.lstsq(self.matrix / scale, np.ones(len(self.matrix)), rcond=None)[0]
        weights = np.where(np.abs(weights) < 1e-9, 0, weights) / scale
        return weights if np.allclose(self.matrix @ weights, 1, 0, 1e-8) else None

    def require_full_rank(self) -> None:
        """Raise for constant or collinear columns. The test does not depend on their scales."""
        count, size = self.matrix.shape
        if count < size:
            raise DataError(f"{self.formula!r} has {size} columns but there are only {count} rows.")
        has_intercept, names = self.has_intercept, self.names[self.has_intercept :]
        if not names:
            return
        values = self.matrix[:, has_intercept:]
        centre, gram = values.mean(axis=0) * has_intercept, np.zeros((len(names), len(names)))
        for start in range(0, count, _BLOCK_ROWS):
            centred = values[start : start + _BLOCK_ROWS] - centre
            gram += centred.T @ centred
        length = np.sqrt(np.diag(gram))
        is_constant = length <= 1e-12 * np.sqrt(count) * np.abs(values[0])
        if is_constant.any():
            raise DataError(
                f"The covariate {names[int(is_constant.argmax())]!r} is constant over the rows in use. "
                "Remove it from the formula.",
                code="constant_covariate",
            )
        variance, axes = np.linalg.eigh(gram / np.outer(length, length))
        if variance[0] < 1e-13 * len(names):
            collinear_names = np.array(names)[np.abs(axes[:, 0]) > 1e-4].tolist()
            message = f"The covariates {collinear_names} are collinear. Remove one of them."
            raise DataError(message, code="collinear_covariates")

    def copy_without_data(self) -> Design:
        """Return a design that can only ``apply``: its matrix is empty, and its rows are placeholders."""
        rows, names = self.rows, formulas.Names.from_terms(self.formula)
        frame = _build_placeholder_frame(rows.frame, names)
        is_numeric_sum = _list_numeric_terms(self.formula, rows) is not None
        added = {} if is_numeric_sum else {_CODING_KEY: export_coding(self.info)}
        placeholders = Rows(
            columns={name: to_column(frame[name]) for name in frame.columns},
            total=None if rows.total is None else np.ones(len(frame)),
            total_name=rows.total_name,
            scope=rows.scope.select_names(names.in_order, added),
            table_index=frame.index,
            positions=np.arange(len(frame)),
        )
        matrix = np.empty((0, len(self.names)))
        return Design(self.formula, placeholders, matrix, self.names, self.terms)

    def to_state(self) -> State:
        return {key: getattr(self, key) for key in ("formula", "matrix", "names", "terms")}

    @classmethod
    def from_state(cls, state: State, rows: Rows) -> Design:
        return cls(state["formula"], rows, state["matrix"], state["names"], state["terms"])


def _build_placeholder_frame(frame: pd.DataFrame, names: formulas.Names) -> pd.DataFrame:
    """Keep the dtypes of the named columns, and the levels of those that are terms or are ordered."""
    columns = {}
    for name in (name for name in names.in_order if name in frame):
        column = frame[name]
        if column.dtype.kind != "O":
            columns[name] = pd.Series([0]).astype(column.dtype)
        elif name in names.bare or getattr(column.dtype, "ordered", False):
            levels = column.drop_duplicates()
            columns[name] = levels.sort_values(key=lambda values: values.astype(str))
        else:
            columns[name] = pd.Series([""], dtype=object)
    positions = np.arange(max(map(len, columns.values()), default=1))
    repeated = {name: column.array[positions % len(column)] for name, column in columns.items()}
    return pd.DataFrame(repeated, pd.RangeIndex(len(positions)))


def _list_numeric_terms(formula: str, rows: Rows) -> list[str] | None:
    """Return the column names if the formula only adds numeric columns, and otherwise None.

    Such formulas bypass patsy, which takes longer than a small fit.
    """
    if formula == "1":
        return []
    names = formulas.parse_name_sum(formula)
    numeric = all(
        name in rows.columns and name != "Intercept" and rows.columns[name].dtype == float
        for name in names
    )
    return names if names and numeric else None


def _check_level_counts(formula: str, rows: Rows) -> None:
    """Raise for too many levels before calling patsy, whose memory grows with their square."""
    text_names = {name for name, dtype in rows.frame.dtypes.items() if dtype.kind == "O"}

    def count_levels(code: str) -> int:
        argument = formulas.get_categorical_argument(code)
        used_names = formulas.Names.from_expressions([code]).in_order
        if argument is None and text_names.isdisjoint(used_names):
            return 1
        try:
            values = pd.Series(rows.evaluate(argument or code))
        except DataError:  # such as a stateful transform; patsy reports any real error
            return 1
        return values.nunique() if argument or not pd.api.types.is_numeric_dtype(values) else 1

    for term in ModelDesc.from_formula(formula).rhs_termlist:
        width = math.prod(count_levels(factor.code) for factor in term.factors)
        if width >= MAX_COLUMNS:
            raise DataError(
                f"{formulas.unquote(term.name())!r} has {width:,} levels, and each would be a column. "
                f"The limit is {MAX_COLUMNS - 1:,}. Pool the levels, or leave the term out.",
                code="too_many_levels",
            )


def _stack_columns(columns: list[str], rows: Rows) -> Array:
    matrix = np.array([np.ones(len(rows)), *(rows.columns[name] for name in columns)]).T
    return _require_finite(matrix, ["Intercept", *columns], rows)


def _parse_formula(formula: str, rows: Rows) -> tuple[ModelDesc, EvalEnvironment]:
    """Return the terms and their environment. An untrusted formula has no factor that patsy would eval."""
    environment = rows.scope.build_environment(formulas.list_factors(formula), rows.frame)
    description = ModelDesc.from_formula(formula)
    if not isinstance(environment, Interpreter):
        return description, environment
    terms = [
        Term([InterpretedFactor(factor.code, environment) for factor in term.factors])
        for term in description.rhs_termlist
    ]
    return ModelDesc([], terms), EvalEnvironment([])


def _evaluate(formula: str | DesignInfo, rows: Rows) -> tuple[Array, DesignInfo]:
    # A DesignInfo has its own environment.
    terms, environment = _parse_formula(formula, rows) if isinstance(formula, str) else (formula, 0)
    try:
        with np.errstate(all="ignore"):
            matrix = dmatrix(terms, rows.frame, environment, _KEEP_ALL_ROWS)
    except PatsyError as error:
        raise DataError(f"Cannot evaluate the formula: {error}") from error
    return np.asarray(matrix), matrix.design_info


def _require_finite(matrix: Array, names: list[str], rows: Rows) -> Array:
    if len(matrix) != len(rows):
        raise DataError(f"The terms {names} do not give one value for each row of the table.")
    if not np.isfinite(matrix).all():
        is_invalid = ~np.isfinite(matrix)
        column = int(is_invalid.any(axis=0).argmax())
        raise DataError(
            f"The covariate {names[column]!r} is infinite or undefined in "
            f"{rows.name(is_invalid[:, column])}. Change the term, or leave those rows out.",
            code="invalid_covariate",
        )
    return matrix
