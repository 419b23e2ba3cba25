"""Checks of arguments that many calls share, and of the statsmodels keywords that they accept."""

import annotationlib
import functools
import inspect
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

lazy import numpy as np


def check_alpha(alpha: float) -> None:
    if isinstance(alpha, str) or not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), not {alpha!r}.")


def check_flag(value: object, name: str, optional: bool = False) -> None:
    """Refuse anything but a boolean, or None if ``optional``. A mapping or "no" would read as True."""
    if not (isinstance(value, bool | np.bool_) or (optional and value is None)):
        allowed = "True, False or None" if optional else "True or False"
        raise ValueError(f"{name} must be {allowed}, not {reprlib.repr(value)}.")


def check_flags[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function to apply ``check_flag`` to each parameter annotated as ``bool``."""

    @functools.cache
    def list_flags() -> list[tuple[int, str, bool]]:
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        return [
            (index, name, parameter.annotation != "bool")
            for index, (name, parameter) in enumerate(signature.parameters.items())
            if parameter.annotation in ("bool", "bool | None")
        ]

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for index, name, optional in list_flags():
            value = args[index] if index < len(args) else kwargs.get(name, False)
            check_flag(value, name, optional)
        return function(*args, **kwargs)

    return call


def check_count(value: Any, name: str, minimum: int, maximum: int) -> int:
    """Return ``value`` as an integer, or raise unless it is one from ``minimum`` to ``maximum``."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not (is_number and minimum <= value <= maximum and value == int(value)):
        raise ValueError(
            f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}."
        )
    return int(value)


@dataclass(frozen=True)
class Keyword:
    """A statsmodels keyword. It accepts None and ``ignored_values``, or without ``advice`` any value."""

    advice: str = ""
    ignored_values: tuple[str | bool, ...] = ()

    def is_ignorable(self, value: object) -> bool:
        is_listed = isinstance(value, str | bool) and value in self.ignored_values
        return not self.advice or value is None or is_listed


def _define(names: str, advice: str = "", *ignored_values: str | bool) -> dict[str, Keyword]:
    return dict.fromkeys(names.split(), Keyword(advice, ignored_values))


_WEIGHT_KEYWORDS = _define(
    "weights freq_weights var_weights exposure offset sigma",
    "Give each unit's size as total=, from which the model takes its own weights.",
)
_POSTERIOR_ADVICE = (
    "An ecological fit's errors are its posterior's. For aggregation bias see adjusted()."
)

MODEL_KEYWORDS = (
    _WEIGHT_KEYWORDS
    | _define("hasconst")
    | _define("family link", "The model fixes it. For another, use smf.glm.")
    | _define("drop_cols", "Leave those terms out of the formula.")
    | _define("cov_type cov_kwds use_t", "Pass it to a regression's fit().")
    | _define("groups", "A regression has fit(cov_type='cluster', cov_kwds={'groups': labels}).")
)
FIT_KEYWORDS = (
    _WEIGHT_KEYWORDS
    | _define("disp full_output")
    | _define(
        "start_params method maxiter maxfun tol atol rtol gtol xtol ftol tol_criterion callback "
        "fargs retall skip_hessian optim_hessian max_start_irls wls_method",
        "The fit chooses its own start and method, runs until it converges, and warns if it does "
        "not. Leave it out, and read results.converged.",
        False,
    )
    | _define("warn_convergence", "Filter sm_ei.ConvergenceWarning instead.", True)
    | _define("seed random_state", "Pass rng=.")
    | _define("scale", "Only overdispersed_binomial can hold its scale.")
    | _define("groups", MODEL_KEYWORDS["groups"].advice)
    | _define("cov_type cov_kwds use_t", _POSTERIOR_ADVICE, "nonrobust", False)
)
PREDICT_KEYWORDS = (
    _WEIGHT_KEYWORDS
    | _define("transform", "Pass a table like the fitted one, not a design matrix.", True)
    | _define("which linear", "Predictions are on the response's own scale.", "mean", False)
    | _define("row_labels", "Predictions take the labels of the table's index.")
    | _define("average agg_weights", "Predictions are by unit. See first_difference.", False)
)
SUMMARY_KEYWORDS = _define("slim")
INTERVALS_KEYWORDS = _define(
    "cols", "Choose rows of the table that conf_int returns, with .loc or .iloc."
)


def drop_ignorable_keywords(
    options: dict[str, Any], keywords: dict[str, Keyword]
) -> dict[str, Any]:
    """Return ``options`` without the ``keywords``. Raise if one has a value that cannot be ignored."""
    for name, value in options.items():
        if name in keywords and not keywords[name].is_ignorable(value):
            raise ValueError(f"statsmodels' {name}= does not apply here. {keywords[name].advice}")
    return {name: value for name, value in options.items() if name not in keywords}


def check_keywords(options: dict[str, Any], keywords: dict[str, Keyword]) -> None:
    """Raise unless every option is one of the ``keywords``, with a value that can be ignored."""
    if unknown := drop_ignorable_keywords(options, keywords):
        raise TypeError(f"Got an unexpected keyword argument {next(iter(unknown))!r}.")
