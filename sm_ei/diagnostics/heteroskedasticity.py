"""Tests that the errors' variance is constant: White's, Godfrey's and Wetherill's."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from sm_ei.base.hypothesis import HypothesisTest
from sm_ei.data.columns import as_numbers
from sm_ei.data.containers import list_columns
from sm_ei.diagnostics.residuals import (
    DiagnosableFit,
    Residuals,
    Statistic,
    compute_orthonormal_basis,
    compute_simulated_pvalue,
    extract_residuals,
)
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.progress import with_progress

# Past this many rows, large-sample p-values are as good as simulated ones.
_LARGE_SAMPLE_ROWS = 5000
_MAX_PRODUCTS = 500


@with_progress
def het_white(
    results: DiagnosableFit, method: str = "lm", simulations: int | None = None, rng: Any = None
) -> HypothesisTest:
    """White's (1980) test, against variance that depends on the regressors in any way.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    method : {"lm", "sas"}
        ``"lm"`` is nR² from the regression of the squared residuals on the regressors' squares
        and products. ``"sas"`` is SAS's SPEC statistic with its χ² p-value, as in Smith's table 7;
        it has little power in small samples.
    simulations : int, optional
        The number of simulations; 0 gives the large-sample p-value. The default is 999 up to 5,000
        rows, and 0 above. If λ or another variance parameter was estimated, it is 999 up to 20,000
        rows, and 199 above.
    rng : int or numpy Generator, optional
        By default the fit's seed.

    Returns
    -------
    HypothesisTest
        The ``statistic``, its ``pvalue``, and the ``method`` that computed the p-value.

    References
    ----------
    White, H. (1980). A heteroskedasticity-consistent covariance matrix estimator and a direct test
    for heteroskedasticity. *Econometrica* 48(4), 817–838.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> round(results.het_white().statistic, 2)
    16.06
    """
    if method not in ("lm", "sas"):
        raise ValueError(f"method must be 'lm' or 'sas', not {method!r}.")
    simulations = 0 if method == "sas" and simulations is None else simulations
    return build_white_test(extract_residuals(results), method).run(simulations, rng)


def build_white_test(residuals: Residuals, method: str = "lm") -> VarianceTest:
    count, products = len(residuals), _ProductBasis(residuals.regressors)
    if not 0 < products.rank < count - 1:
        raise DataError(
            f"White's test regresses {count} squared residuals on {products.rank} products of the "
            "regressors, and needs at least one product and two more rows than products. "
            "Use het_godfrey or het_wetherill."
        )

    def compute_lm(values: Array, _: Any = None) -> Array:
        excess = _centre_rows(values**2)
        return count * (products.project(excess) ** 2).sum(axis=1) / (excess**2).sum(axis=1)

    def compute_sas(values: Array, _: Any = None) -> Array:
        excess = _centre_rows(values**2)
        sums, grams = products.project(excess), products.compute_weighted_grams(excess**2)
        return np.einsum("si,sij,sj->s", sums, np.linalg.pinv(grams, 1e-13, hermitian=True), sums)

    name = "White's test" if method == "lm" else "White's test (SAS form)"
    statistic = compute_lm if method == "lm" else compute_sas
    return VarianceTest(residuals, statistic, name, "the regressors", products.rank)


@with_progress
def het_godfrey(
    results: DiagnosableFit, z: Any = None, simulations: int | None = None, rng: Any = None
) -> HypothesisTest:
    """Godfrey's (1978) test, against variance that depends on ``z``.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    z : array_like, optional
        One column, which gives Smith's G, or several, which give his equation 7. By default the
        log of the total, or the fitted values if the totals do not vary.
    simulations : int, optional
        The number of simulations, as for ``het_white``; 0 gives the large-sample p-value.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.

    Returns
    -------
    HypothesisTest
        The ``statistic``, its ``pvalue``, and the ``method`` that computed the p-value.

    References
    ----------
    Godfrey, L. G. (1978). Testing for multiplicative heteroskedasticity. *Journal of Econometrics*
    8(2), 227–236.

    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.het_godfrey().null
    "the errors' variance does not depend on the unit's size"
    """
    return build_godfrey_test(extract_residuals(results), z).run(simulations, rng)


def build_godfrey_test(residuals: Residuals, z: Any = None) -> VarianceTest:
    columns, name = _read_godfrey_columns(residuals, z)
    basis = compute_orthonormal_basis(_centre_rows(columns.T).T[:, np.ptp(columns, axis=0) > 0])
    if not basis.shape[1]:
        raise DataError(
            f"Godfrey's test needs a variable that varies, but {name} is constant. Pass z=."
        )
    # Smith's G divides by the uncentred sum of squares.
    scale = columns.var() / (columns**2).mean() if columns.shape[1] == 1 else 1.0

    def compute_statistic(values: Array, _: Any = None) -> Array:
        ratios = values**2 / (values**2).mean(axis=1, keepdims=True)
        return scale * ((ratios @ basis) ** 2).sum(axis=1) / 2

    return VarianceTest(residuals, compute_statistic, "Godfrey's test", name, basis.shape[1], scale)


@with_progress
def het_wetherill(
    results: DiagnosableFit, null: str = "fit", simulations: int | None = None, rng: Any = None
) -> HypothesisTest:
    """Wetherill's (1986) test, against variance that changes with the fitted value.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    null : {"fit", "noise"}
        Simulate around the fitted values, or, as Smith does, from pure noise. The statistic depends
        on the fitted values, so the second is right only where the regressors explain nothing.
    simulations : int, optional
        The number of simulations, as for ``het_white``; 0 gives the large-sample p-value.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.

    Returns
    -------
    HypothesisTest
        The ``statistic``, its ``pvalue``, and the ``method`` that computed the p-value.

    References
    ----------
    Wetherill, G. B. (1986). *Regression Analysis with Applications*. Chapman and Hall.

    Koenker, R. (1981). A note on studentizing a test for heteroscedasticity. *Journal of
    Econometrics* 17(1), 107–112.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> round(results.het_wetherill().statistic, 2)
    5.98
    """
    return build_wetherill_test(extract_residuals(results), null).run(simulations, rng)


def build_wetherill_test(residuals: Residuals, null: str = "fit") -> VarianceTest:
    if null not in ("fit", "noise") or (null == "noise" and not residuals.fitted_unit):
        raise ValueError(f"null must be 'fit', or 'noise' for a least-squares fit, not {null!r}.")
    if np.ptp(residuals.fitted) <= 1e-12 * np.abs(residuals.fitted).max():
        raise DataError("Wetherill's test needs fitted values that vary. Use het_godfrey with z=.")
    unit = residuals.fitted_unit * np.sqrt(residuals.values @ residuals.values / residuals.df)

    def compute_statistic(values: Array, explained: Array | None = None) -> Array:
        fitted = residuals.fitted[None]
        if explained is not None:
            fitted = fitted + unit * explained if null == "fit" else unit * explained
        fitted, excess = _centre_rows(fitted), _centre_rows(values**2)
        variances = (fitted**2).sum(axis=1) * (excess**2).sum(axis=1)
        return len(residuals) * (fitted * excess).sum(axis=1) ** 2 / variances

    return VarianceTest(residuals, compute_statistic, "Wetherill's test", "the fitted value", 1)


@dataclass(frozen=True)
class VarianceTest:
    """A statistic that in large samples is ``scale`` times a χ² on ``df``."""

    residuals: Residuals
    statistic: Statistic
    name: str
    against: str
    df: int
    scale: float = 1.0

    def run(self, simulations: int | None, rng: Any) -> HypothesisTest:
        simulations = choose_simulation_count(self.residuals, simulations)
        if simulations == 0:
            return self.build_result()
        (simulated,), seed = self.residuals.simulate([self.statistic], simulations, rng)
        return self.build_result(simulated, seed)

    def build_result(self, simulated: Array | None = None, seed: int = 0) -> HypothesisTest:
        observed = self.statistic(self.residuals.values[None])[0]
        if simulated is None:
            pvalue = special.chdtrc(self.df, observed / self.scale)
            method = "large-sample chi-squared"
        else:
            pvalue, method = compute_simulated_pvalue(observed, simulated, seed)
        null = f"the errors' variance does not depend on {self.against}"
        return HypothesisTest(self.name, float(observed), float(pvalue), self.df, null, method)


def choose_simulation_count(residuals: Residuals, simulations: int | None) -> int:
    """Return ``simulations`` or its default, which is 0 where the χ² p-value is accurate."""
    if simulations is not None:
        return simulations
    # χ² does not allow for parameters of the variance, such as λ, having been estimated.
    is_asymptotic = len(residuals) > _LARGE_SAMPLE_ROWS and not residuals.jacobian
    return 0 if is_asymptotic else residuals.default_simulation_count


class _ProductBasis:
    """An orthonormal basis of the regressors' centred products, computed in blocks of rows."""

    def __init__(self, regressors: Array) -> None:
        # Any basis of the regressors gives the same products' span; this one is well conditioned.
        columns = compute_orthonormal_basis(regressors) * np.sqrt(len(regressors))
        first, second = np.triu_indices(columns.shape[1])
        size = len(first)
        if size > _MAX_PRODUCTS:
            raise DataError(
                f"White's test would need {size:,} products of the regressors, and the limit is "
                f"{_MAX_PRODUCTS}. Use het_godfrey or het_wetherill."
            )

        def compute_products(block: slice) -> Array:
            return columns[block, first] * columns[block, second] - (first == second)

        self.blocks = split_into_blocks(len(regressors), size, 2**23)
        triangle = np.empty((0, size))
        for block in self.blocks:
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, compute_products(block)]), "r"))
        _, singular, axes = np.linalg.svd(triangle, full_matrices=False)
        is_nonzero = singular > 1e-9 * np.sqrt(len(regressors))
        self.rank, whitening = int(is_nonzero.sum()), axes[is_nonzero].T / singular[is_nonzero]
        # Most tables are one block, whose basis is then computed once for all the simulations.
        self.get_basis = lru_cache(1)(lambda block: compute_products(block) @ whitening)

    def project(self, values: Array) -> Array:
        return np.sum([values[:, block] @ self.get_basis(block) for block in self.blocks], axis=0)

    def compute_weighted_grams(self, weights: Array) -> Array:
        grams = np.zeros((len(weights), self.rank, self.rank))
        for block in self.blocks:
            basis = self.get_basis(block)
            for gram, row in zip(grams, weights[:, block], strict=True):
                gram += (basis.T * row) @ basis
        return grams


def _centre_rows(values: Array) -> Array:
    return values - values.mean(axis=1, keepdims=True)


def _read_godfrey_columns(residuals: Residuals, z: Any) -> tuple[Array, str]:
    if z is None:
        if residuals.total is not None and np.ptp(residuals.total) > 0:
            return np.log(residuals.total)[:, None], "the unit's size"
        return residuals.fitted[:, None], "the fitted value"
    if isinstance(z, str):
        raise DataError(f"z takes values, not a name: pass data[{z!r}].")
    if (named := list_columns(z)) is not None:
        parts = [column for _, column in named]
    else:
        parts = list(np.asarray(z).T) if np.ndim(z) == 2 else [z]
    columns = np.column_stack(
        [as_numbers(residuals.aligned(part, "z"), "z", residuals.labels) for part in parts]
    )
    if not np.isfinite(columns).all():
        raise DataError("z is missing or infinite in some of the fitted rows.")
    return columns, ", ".join(str(getattr(part, "name", None) or "z") for part in parts)
