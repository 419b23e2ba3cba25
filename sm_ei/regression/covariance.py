"""Robust covariances: the options of ``cov_type``, and the sandwich estimator."""

from typing import Any

import numpy as np
from statsmodels.stats.sandwich_covariance import cov_cluster, cov_hac, cov_white_simple

from sm_ei.arguments import check_count, check_flag
from sm_ei.data.rows import Rows
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array

_OPTIONS = {"cluster": {"groups", "use_correction"}, "HAC": {"maxlags", "use_correction"}}
_COV_TYPES = ["nonrobust", "HC0", "HC1", "HC2", "HC3", *_OPTIONS]


def read_covariance_options(
    cov_type: str, cov_kwds: dict[str, Any] | None, rows: Rows
) -> tuple[str, dict[str, Any]]:
    """Return ``cov_type`` as statsmodels spells it, and ``cov_kwds`` with ``groups`` as codes."""
    kind = next((kind for kind in _COV_TYPES if kind.lower() == str(cov_type).lower()), None)
    if kind is None:
        raise ValueError(f"cov_type must be one of {_COV_TYPES}, not {cov_type!r}.")
    options, allowed = dict(cov_kwds or {}), _OPTIONS.get(kind, set())
    check_flag(options.get("use_correction", True), "use_correction")
    if not allowed - {"use_correction"} <= set(options) <= allowed:
        raise ValueError(
            f"cov_type={kind!r} takes the cov_kwds {sorted(allowed)}, not {sorted(options)}."
        )
    if kind == "HAC":
        options["maxlags"] = check_count(options["maxlags"], "maxlags", 0, len(rows) - 1)
    if kind == "cluster":
        options["groups"] = groups = rows.align_values(options["groups"], "groups").factorize()[0]
        if groups.min() < 0 or groups.max() < 1:
            raise DataError(
                "groups must have a value in every fitted row, and at least two levels."
            )
    return kind, options


def compute_sandwich(
    influence: Array, basis: Array, cov_type: str, options: dict[str, Any]
) -> Array:
    """Return the covariance from each unit's ``influence`` on the estimates.

    ``basis`` is an orthonormal basis of the weighted design, which gives the leverages.
    """
    if cov_type in ("HC2", "HC3"):
        divisor = np.maximum(1 - (basis**2).sum(axis=1, keepdims=True), 1e-12)
        influence = influence / (np.sqrt(divisor) if cov_type == "HC2" else divisor)
    sandwich_inputs = influence, np.eye(influence.shape[1])
    if cov_type == "cluster":
        return cov_cluster(sandwich_inputs, options["groups"], options.get("use_correction", True))
    if cov_type == "HAC":
        use_correction = options.get("use_correction", False)
        return cov_hac(sandwich_inputs, options["maxlags"], use_correction=use_correction)
    return cov_white_simple(sandwich_inputs, use_correction=cov_type == "HC1")
