"""The choice of the model class that ``ei`` builds."""

from typing import Any

from sm_ei.ecological.frontend.contextual import EcologicalInferenceContextual
from sm_ei.ecological.frontend.iterative import EcologicalInferenceIterative
from sm_ei.ecological.frontend.king import EcologicalInference
from sm_ei.ecological.frontend.rosen import EcologicalInferenceRxC
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.king.likelihood import has_excess_boundary_units
from sm_ei.ecological.problem import Problem

type ModelChoice = str | type[EcologicalModel] | None

_MODELS: dict[str, type[EcologicalModel]] = {
    "contextual": EcologicalInferenceContextual,
    "king": EcologicalInference,
    "rosen": EcologicalInferenceRxC,
    "iterative": EcologicalInferenceIterative,
}


def build_ecological_model(problem: Problem, model: ModelChoice, prior: Any) -> EcologicalModel:
    """Build the model. It reports its own posterior if ``model`` or ``prior`` names it."""
    answer = "calibrated" if model is None and prior is None else "model"
    return _choose_model_class(problem, model, prior)._create(problem, prior, answer)


def _choose_model_class(problem: Problem, model: ModelChoice, prior: Any) -> type[EcologicalModel]:
    if isinstance(model, type) and issubclass(model, EcologicalModel):
        return model
    if model is None:
        by_prior = (cls for cls in _MODELS.values() if isinstance(prior, cls._prior_class))
        return next(by_prior, None) or _choose_default_class(problem)
    if not (isinstance(model, str) and model in _MODELS):
        raise ValueError(f"model must be one of {list(_MODELS)} or a model's class, not {model!r}.")
    return _MODELS[model]


def _choose_default_class(problem: Problem) -> type[EcologicalModel]:
    margins = problem.margins
    if margins.shape != (2, 2) or problem.needs_contextual_model:
        return EcologicalInferenceContextual
    if has_excess_boundary_units(margins.outcome_shares[:, 0], margins.total):
        return EcologicalInferenceContextual
    return EcologicalInference
