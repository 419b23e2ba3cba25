"""Four tests that the errors are normal, with p-values that allow for the fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ei.diagnostics.residuals import (
    DiagnosableFit,
    Residuals,
    compute_simulated_pvalue,
    extract_residuals,
)
from sm_ei.numerics import Array, normal
from sm_ei.numerics.progress import with_progress

_TEST_NAMES = ["Looney-Gulledge", "Kolmogorov-Smirnov", "Cramér-von Mises", "Anderson-Darling"]


@with_progress
def normality_tests(
    results: DiagnosableFit, simulations: int | None = None, rng: Any = None
) -> pd.DataFrame:
    """Test the studentized residuals for normality.

    Looney and Gulledge's statistic is the correlation with the normal scores, so small values
    reject; the other three are distances from the standard normal.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    simulations : int, optional
        The number of simulations: by default 999, or 199 above 20,000 rows. There is no
        large-sample p-value.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.

    Returns
    -------
    DataFrame
        A row for each test: ``statistic``, ``pvalue``, ``null`` and ``method``.

    References
    ----------
    Looney, S. W. and Gulledge, T. R. (1985). Use of the correlation coefficient with normal
    probability plots. *The American Statistician* 39(1), 75–79.

    D'Agostino, R. B. and Stephens, M. A., editors (1986). *Goodness-of-Fit Techniques*. Dekker.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> results.normality_tests()["statistic"].round(2).tolist()
    [0.99, 0.12, 0.15, 0.81]
    """
    residuals = extract_residuals(results)
    tests = NormalityTests(residuals)
    simulations = residuals.default_simulation_count if simulations is None else simulations
    (simulated,), seed = residuals.simulate([tests.compute_statistics], simulations, rng)
    return tests.build_result(simulated, seed)


class NormalityTests:
    """The four statistics, signed so that large values reject."""

    def __init__(self, residuals: Residuals) -> None:
        self.residuals, count = residuals, len(residuals)
        rank = np.arange(1, count + 1)
        scores = special.ndtri((rank - 0.375) / (count + 0.25))
        self._scores, self._midpoints = scores / np.linalg.norm(scores), (rank - 0.5) / count

    def compute_statistics(self, values: Array, _: Any = None) -> Array:
        count, midpoints = len(self.residuals), self._midpoints
        ordered = np.sort(self.residuals.studentize(values), axis=1)
        log_below, log_above = normal.log_cdf(ordered), normal.log_cdf(-ordered)
        deviation = np.exp(log_below) - midpoints
        return np.column_stack(
            [
                -ordered @ self._scores / (ordered.std(axis=1) * np.sqrt(count)),
                np.abs(deviation).max(axis=1) + 0.5 / count,
                np.einsum("sn,sn->s", deviation, deviation) + 1 / (12 * count),
                -count - 2 * (log_below @ midpoints + log_above @ midpoints[::-1]),
            ]
        )

    def build_result(self, simulated: Array, seed: int) -> pd.DataFrame:
        observed = self.compute_statistics(self.residuals.values[None])[0]
        pvalue, method = compute_simulated_pvalue(observed, simulated, seed)
        table = pd.DataFrame({"statistic": np.abs(observed), "pvalue": pvalue}, _TEST_NAMES)
        return table.assign(null="the errors are normal", method=method).rename_axis("test")
