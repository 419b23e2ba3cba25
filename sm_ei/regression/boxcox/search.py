"""Term selection at one λ, from the fit of all the terms and without another pass over the data."""

import numpy as np
import pandas as pd

from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.regression import selection
from sm_ei.regression.boxcox.transform import LeastSquares
from sm_ei.regression.subsets import Term, find_best_subsets

_MAX_SEARCHED_TERMS, _RANK_COUNT = 30, 10


def search_subsets(
    fit: LeastSquares, design: Design, free: dict[str, Term], method: str, is_lmbda_estimated: bool
) -> tuple[list[str], pd.DataFrame]:
    """Return the terms that minimise "cp", "aic" or "bic", and a table of the best subsets."""
    if len(free) > _MAX_SEARCHED_TERMS:
        raise DataError(
            f"The exact search is limited to {_MAX_SEARCHED_TERMS} terms, and there are "
            f"{len(free)}. Force some in with keep=, or use method='backward'.",
            code="too_many_terms",
        )
    nobs = len(fit.data)
    penalty = np.log(nobs) if method == "bic" else 2

    def score_subsets(rss: Array, size: Array) -> Array:
        if method == "cp":
            value = rss / fit.rss * (nobs - len(fit.params)) - nobs + 2 * size
        else:
            param_count = size + 1 if is_lmbda_estimated else size
            value = nobs * np.log(rss / fit.rss) - 2 * fit.loglike + penalty * param_count
        return np.where(size > 0, value, np.inf)

    inverse_gram, terms = fit.root @ fit.root.T, list(free.values())
    best = find_best_subsets(inverse_gram, fit.params, fit.rss, terms, score_subsets, _RANK_COUNT)
    subsets = [selection.list_subset_terms(design, free, bits) for bits in best.term_bits]
    columns = {
        "terms": [" + ".join(selection.format_term_labels(subset)) or "1" for subset in subsets],
        "coefficients": best.size,
        method: score_subsets(best.rss, best.size),
    }
    return subsets[0], pd.DataFrame(columns, pd.RangeIndex(1, len(best) + 1, name="rank"))


def search_backward(
    fit: LeastSquares, design: Design, free: dict[str, Term], alpha: float
) -> tuple[list[str], pd.DataFrame]:
    """Return the terms that backward elimination leaves, and a table of its steps."""
    # With X = QR, regressing y on columns of X is regressing Qᵀy on the same columns of R.
    triangle = np.linalg.inv(fit.root)
    rotated = triangle @ fit.params

    def refit(columns: list[int]) -> tuple[Array, Array, float]:
        basis, subset_triangle = np.linalg.qr(triangle[:, columns])
        root, df = np.linalg.inv(subset_triangle), len(fit.data) - len(columns)
        residuals = rotated - basis @ (basis.T @ rotated)
        return root @ basis.T @ rotated, (fit.rss + residuals @ residuals) / df * root @ root.T, df

    return selection.eliminate_backward(design, free, refit, alpha)
