"""All the tests in one table, and all the diagnostics as methods of a result."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ei.base.results import Results
from sm_ei.diagnostics import heteroskedasticity, plots
from sm_ei.diagnostics.envelopes import envelope
from sm_ei.diagnostics.normality import NormalityTests, normality_tests
from sm_ei.diagnostics.residuals import DiagnosableFit, extract_residuals
from sm_ei.exceptions import DataError
from sm_ei.numerics.progress import with_progress

_VARIANCE_TESTS = {
    "White": heteroskedasticity.build_white_test,
    "Godfrey": heteroskedasticity.build_godfrey_test,
    "Wetherill": heteroskedasticity.build_wetherill_test,
}


@with_progress
def diagnostics(
    results: DiagnosableFit, simulations: int | None = None, rng: Any = None
) -> pd.DataFrame:
    """The three tests of constant variance and the four of normality, one a row.

    A test that does not apply to this fit is NaN, and its ``method`` gives the reason.

    Parameters
    ----------
    results : fit
        An sm_ei fit, or a statsmodels OLS or WLS result. As a method, it is the fit itself.
    simulations : int, optional
        The number of simulations, as for ``het_white``. With 0, the tests of normality still use
        their default number.
    rng : int or numpy Generator, optional
        The simulations' seed; by default the fit's.

    Returns
    -------
    DataFrame
        By test: ``statistic``, ``df``, ``pvalue``, ``null`` and ``method``.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5).fit(rng=0)
    >>> list(results.diagnostics().index[:4])
    ['White', 'Godfrey', 'Wetherill', 'Looney-Gulledge']
    """
    residuals, tests = extract_residuals(results), {}
    rows: dict[str, Any] = dict.fromkeys(_VARIANCE_TESTS)
    for name, build_test in _VARIANCE_TESTS.items():
        try:
            tests[name] = build_test(residuals)
        except DataError as error:
            rows[name] = {"statistic": np.nan, "null": "", "method": str(error)}
    # Simulation dominates the run time, so all the tests share one set of simulations.
    normality = NormalityTests(residuals)
    statistics = {"normality": normality.compute_statistics}
    if heteroskedasticity.choose_simulation_count(residuals, simulations):
        statistics |= {name: test.statistic for name, test in tests.items()}
    count = simulations or residuals.default_simulation_count
    simulated, seed = residuals.simulate(list(statistics.values()), count, rng)
    draws = dict(zip(statistics, simulated, strict=True))
    rows |= {name: vars(test.build_result(draws.get(name), seed)) for name, test in tests.items()}
    rows |= normality.build_result(draws["normality"], seed).to_dict("index")
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="test"))
    return table.reindex(columns=["statistic", "df", "pvalue", "null", "method"])


class DiagnosedResults(Results):
    """Adds the diagnostics as methods. A subclass provides the property ``_residuals``."""

    het_white = heteroskedasticity.het_white
    het_godfrey = heteroskedasticity.het_godfrey
    het_wetherill = heteroskedasticity.het_wetherill
    normality_tests = normality_tests
    envelope = envelope
    diagnostics = diagnostics
    plot_halfnormal = plots.plot_halfnormal
    plot_scale_location = plots.plot_scale_location
    plot_influence = plots.plot_influence
    plot_diagnostics = plots.plot_diagnostics
