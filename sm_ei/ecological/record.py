"""The numbers that an ecological fit stores."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sm_ei.base.results import Record
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import Answer
from sm_ei.numerics import Array
from sm_ei.storage import State


@dataclass(frozen=True, kw_only=True)
class EcologicalRecord(Record):
    """The output of a fit. ``Backend.estimate`` says which fields a model must set."""

    totals: AggregateDraws
    # By (draw, column): the working parameters, and any latent variables. None with draws=0.
    working: Array | None = None
    ess: float = np.nan
    problems: list[str] = field(default_factory=list)  # the convergence checks that failed
    log_marginal: float = np.nan
    log_marginal_error: float = np.nan
    log_marginal_laplace: float = np.nan

    # With surveys: the columns of ``get_survey_check``, and the posterior draws of the individual share.
    survey_check: dict[str, list[Any]] | None = None
    survey_shares: Array | None = None

    # ``fit`` sets the remaining fields.
    density_of: str = ""  # marginal likelihoods are comparable only if this is equal
    draws: int = 0
    prior: str = ""
    answer: Answer = "model"
    between_share: list[float] = field(default_factory=list)
    # The contextual model's fit of the same problem. None if this record is that fit.
    contextual: EcologicalRecord | None = None
    # Its prior, which a loaded result keeps, and with it its sensitivity and unit estimates.
    contextual_prior: State | None = None
