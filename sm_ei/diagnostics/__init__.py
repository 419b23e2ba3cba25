"""Tests and plots of residuals.

Each function takes a statsmodels OLS or WLS result, and is also a method of every sm_ei fit.
"""

from sm_ei.diagnostics.envelopes import envelope
from sm_ei.diagnostics.heteroskedasticity import het_godfrey, het_wetherill, het_white
from sm_ei.diagnostics.normality import normality_tests
from sm_ei.diagnostics.plots import (
    plot_diagnostics,
    plot_halfnormal,
    plot_influence,
    plot_scale_location,
)
from sm_ei.diagnostics.suite import diagnostics

__all__ = [
    "diagnostics",
    "envelope",
    "het_godfrey",
    "het_wetherill",
    "het_white",
    "normality_tests",
    "plot_diagnostics",
    "plot_halfnormal",
    "plot_influence",
    "plot_scale_location",
]
