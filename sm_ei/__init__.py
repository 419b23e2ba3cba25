"""Ecological inference and election forensics for statsmodels.

Importing this package adds its formula functions to ``statsmodels.formula.api``.
"""

from sm_ei import exceptions as exceptions
from sm_ei import formula
from sm_ei import saved as saved  # cloudpickle refers to restore by name only once this is imported
from sm_ei.storage.version import VERSION
lazy from sm_ei import datasets, diagnostics
lazy from sm_ei.api import boxcox_ols, ei, overdispersed_binomial, screen
lazy from sm_ei.averaging.combine import bma
lazy from sm_ei.base.average.results import Average
lazy from sm_ei.batch.executor import fit_many
lazy from sm_ei.batch.fits import Fits
lazy from sm_ei.ecological.adjusted import AdjustedResults
lazy from sm_ei.ecological.data.surveys import Survey
lazy from sm_ei.ecological.frontend.contextual import (
    EcologicalInferenceContextual,
    EcologicalInferenceContextualResults,
)
lazy from sm_ei.ecological.frontend.iterative import (
    EcologicalInferenceIterative,
    EcologicalInferenceIterativeResults,
)
lazy from sm_ei.ecological.frontend.king import EcologicalInference, EcologicalInferenceResults
lazy from sm_ei.ecological.frontend.rosen import (
    EcologicalInferenceRxC,
    EcologicalInferenceRxCResults,
)
lazy from sm_ei.ecological.models.classical import bounds, goodman, homogeneous_units
lazy from sm_ei.ecological.models.contextual.prior import ContextualPrior
lazy from sm_ei.ecological.models.king.posterior import KingPrior
lazy from sm_ei.ecological.models.rosen.prior import RxCPrior
lazy from sm_ei.ecological.simulate import Simulation, simulate_2x2, simulate_rxc
lazy from sm_ei.exceptions import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FitFailedWarning,
    SavedResultError,
)
lazy from sm_ei.regression.binomial.model import OverdispersedBinomial
lazy from sm_ei.regression.binomial.results import OverdispersedBinomialResults
lazy from sm_ei.regression.boxcox.average import SubsetAverage
lazy from sm_ei.regression.boxcox.model import BoxCoxScaledOLS
lazy from sm_ei.regression.boxcox.results import BoxCoxScaledOLSResults
lazy from sm_ei.reporting.write import report
lazy from sm_ei.returns.allocation import allocate_votes
lazy from sm_ei.returns.blocks import build_plan
lazy from sm_ei.returns.contests import Contests, contests
lazy from sm_ei.screening.forensics.results import ForensicsResults, run_forensics
lazy from sm_ei.screening.model import Screen
lazy from sm_ei.screening.results import ScreenResults
lazy from sm_ei.storage import load

__version__ = VERSION

__all__ = [
    "AdjustedResults",
    "Average",
    "BoxCoxScaledOLS",
    "BoxCoxScaledOLSResults",
    "Contests",
    "ContextualPrior",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "EcologicalInference",
    "EcologicalInferenceContextual",
    "EcologicalInferenceContextualResults",
    "EcologicalInferenceIterative",
    "EcologicalInferenceIterativeResults",
    "EcologicalInferenceResults",
    "EcologicalInferenceRxC",
    "EcologicalInferenceRxCResults",
    "FitFailedWarning",
    "Fits",
    "ForensicsResults",
    "KingPrior",
    "OverdispersedBinomial",
    "OverdispersedBinomialResults",
    "RxCPrior",
    "SavedResultError",
    "Screen",
    "ScreenResults",
    "Simulation",
    "SubsetAverage",
    "Survey",
    "allocate_votes",
    "bma",
    "bounds",
    "boxcox_ols",
    "build_plan",
    "contests",
    "datasets",
    "diagnostics",
    "ei",
    "fit_many",
    "formula",
    "goodman",
    "homogeneous_units",
    "load",
    "overdispersed_binomial",
    "report",
    "run_forensics",
    "screen",
    "simulate_2x2",
    "simulate_rxc",
]
