"""Serialization of patsy's fitted state (levels, contrasts, means, knots) as built-ins and arrays."""

from collections import OrderedDict

import numpy as np
from patsy.contrasts import ContrastMatrix
from patsy.desc import ModelDesc, Term
from patsy.design_info import DesignInfo, FactorInfo, SubtermInfo
from patsy.eval import EvalEnvironment

from sm_ei.storage import State


def export_coding(info: DesignInfo) -> State:
    """Return the input of ``build_design_info``, which holds no unit's values."""
    assert info.factor_infos is not None and info.term_codings is not None  # built from a formula
    factors = {
        factor.code: {
            "type": factor_info.type,
            "num_columns": factor_info.num_columns,
            "categories": factor_info.categories,
            "transforms": [
                {name: _convert_long_double(value) for name, value in vars(transform).items()}
                for transform in factor_info.state["transforms"].values()
            ],
        }
        for factor, factor_info in info.factor_infos.items()
    }
    terms = [
        ([factor.code for factor in term.factors], list(map(_export_subterm, subterms)))
        for term, subterms in info.term_codings.items()
    ]
    return {"column_names": info.column_names, "factors": factors, "terms": terms}


def _convert_long_double(value: object) -> object:
    """patsy accumulates in long doubles, whose bytes mean other numbers on other processors."""
    is_long = isinstance(value, np.ndarray) and value.dtype == np.longdouble
    return np.asarray(value, float) if is_long else value


def _export_subterm(subterm: SubtermInfo) -> tuple[list[str], State, int]:
    contrasts = {
        factor.code: (contrast.matrix, contrast.column_suffixes)
        for factor, contrast in subterm.contrast_matrices.items()
    }
    return [factor.code for factor in subterm.factors], contrasts, subterm.num_columns


def build_design_info(
    coding: State, description: ModelDesc, environment: EvalEnvironment
) -> DesignInfo:
    """The inverse of ``export_coding``. Every factor is one of ``description``'s."""
    factors = {factor.code: factor for term in description.rhs_termlist for factor in term.factors}
    factor_infos = {}
    for code, saved in coding["factors"].items():
        state: State = {}
        factors[code].memorize_passes_needed(state, environment)
        transforms = state["transforms"].values()
        for transform, learned in zip(transforms, saved["transforms"], strict=True):
            vars(transform).update(learned)
        factor_infos[factors[code]] = FactorInfo(
            factors[code], saved["type"], state, saved["num_columns"], saved["categories"]
        )
    term_codings = OrderedDict()  # patsy rejects a plain dict
    for codes, subterms in coding["terms"]:
        term = Term([factors[code] for code in codes])
        term_codings[term] = [_build_subterm(factors, *subterm) for subterm in subterms]
    return DesignInfo(coding["column_names"], factor_infos, term_codings)


def _build_subterm(factors: State, codes: list[str], contrasts: State, width: int) -> SubtermInfo:
    matrices = {factors[code]: ContrastMatrix(*parts) for code, parts in contrasts.items()}
    return SubtermInfo([factors[code] for code in codes], matrices, width)
