"""``bma``: check that some fits can be compared, and average them."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from sm_ei.averaging.ecological import EcologicalAverage
from sm_ei.averaging.regression import BICAverage, BoxCoxAverage
from sm_ei.base import compat
from sm_ei.base.average.components import ModelPrior
from sm_ei.base.average.results import AVERAGE, Average
from sm_ei.base.model import get_row_labels
from sm_ei.base.results import Fit, Results
from sm_ei.data.labels import format_rows
from sm_ei.ecological.results import EcologicalResults
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed
from sm_ei.numerics.progress import with_progress
from sm_ei.regression.boxcox.results import BoxCoxScaledOLSResults

type _Fits[FitT] = Iterable[FitT] | Mapping[Any, FitT]


@overload
def bma(
    results: _Fits[EcologicalResults], prior: ModelPrior = None, method: str = ..., rng: Any = None
) -> EcologicalAverage: ...
@overload
def bma(
    results: _Fits[Fit], prior: ModelPrior = None, method: str = ..., rng: Any = None
) -> Average[Any]: ...
@with_progress
def bma(
    results: _Fits[Fit], prior: ModelPrior = None, method: str = "sampling", rng: Any = None
) -> Average[Any]:
    """Average fits of the same data, each weighted by its posterior probability.

    Parameters
    ----------
    results : list or mapping
        Ecological fits; or Box-Cox fits; or likelihood fits such as statsmodels' OLS, GLM and
        Logit, which are weighted by BIC. A list's models are named by their formulas.
    prior : sequence or mapping, optional
        The models' prior weights. By default they are equal.
    method : {"sampling", "laplace"}
        Which marginal likelihood ecological fits are weighted by.
    rng : int or numpy Generator, optional
        The seed of the mixture's draws. By default it follows from the fits' own.

    Returns
    -------
    Average
        It is used like a fit, and adds ``weights``, ``inclusion_probabilities``,
        ``between_model_share``, ``compare`` and ``prior_sensitivity``.

    References
    ----------
    Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
    averaging: a tutorial. *Statistical Science* 14(4), 382–417.

    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> formulas = ["buchanan ~ lhisp", "buchanan ~ lhisp + lpop"]
    >>> fits = [sm_ei.boxcox_ols(f, florida, total="n", lmbda=0.5).fit() for f in formulas]
    >>> sm_ei.bma(fits).weights.round(2).to_dict()
    {'buchanan ~ lhisp, lmbda=0.5': 0.0, 'buchanan ~ lhisp + lpop, lmbda=0.5': 1.0}
    """
    if method not in ("sampling", "laplace"):
        raise ValueError(f"method must be 'sampling' or 'laplace', not {method!r}.")
    fits = map_by_name(results)
    if not fits or AVERAGE in fits:
        raise DataError(f"bma needs one or more fits, none of them named {AVERAGE!r}.")
    _require_comparable(fits)
    _require_same_data(fits)
    ecological = [fit for fit in fits.values() if isinstance(fit, EcologicalResults)]
    specs = [fit.model.problem.spec for fit in ecological]
    if len({(spec.kind, spec.abstain, spec.transition) for spec in specs}) > 1:
        raise DataError(
            "The fits differ in kind=, abstain= or transition=. Give every model the same."
        )
    seeds = [0, *(fit.seed for fit in ecological)]
    seed = as_seed(np.random.SeedSequence(seeds) if rng is None else rng)
    notes = [
        Notice("fits_failed", f"Left out {name!r}, whose fit failed.")
        for name in getattr(results, "failures", ())
    ]
    if ecological:
        return EcologicalAverage._create(fits, prior, method, seed, notes)
    if all(isinstance(fit, BoxCoxScaledOLSResults) for fit in fits.values()):
        return BoxCoxAverage._create(fits, prior, seed, notes)
    return BICAverage._create(fits, prior, seed, notes)


def average_with(first: Fit, other_fits: Any, prior: ModelPrior, **options: Any) -> Average[Any]:
    """Implement ``Results.bma``. ``other_fits`` is a fit, a list or a mapping."""
    if isinstance(other_fits, Mapping):
        return bma(map_by_name([first], other_fits) | dict(other_fits), prior, **options)
    fits = [first, *other_fits] if isinstance(other_fits, Iterable) else [first, other_fits]
    return bma(fits, prior, **options)


def map_by_name(items: Any, reserved_names: Container[Any] = ()) -> dict[Any, Any]:
    """Key a list of models or fits by their formulas. A mapping keeps its keys."""
    if isinstance(items, Mapping):
        return dict(items)
    if not isinstance(items, Iterable) or isinstance(items, str | pd.DataFrame):
        raise DataError(f"Expected a list or a mapping, not {type(items).__name__}.")
    named: dict[Any, Any] = {}
    for number, item in enumerate(items, 1):
        model = getattr(item, "model", item)
        name = str(getattr(model, "formula", None) or f"model {number}")
        if (lmbda := getattr(model, "lmbda", None)) is not None:
            name += f", lmbda={lmbda:g}"
        if name in named or name in reserved_names:
            name += f" (model {number})"
        named[name] = item
    return named


def _require_comparable(fits: Mapping[Any, Fit]) -> None:
    """Raise unless the fits have marginal likelihoods of one kind."""
    kinds = {name: _describe_kind(name, fit) for name, fit in fits.items()}
    first = next(iter(fits))
    for name, fit in fits.items():
        if kinds[name] != kinds[first]:
            raise DataError(
                f"{first!r} is {kinds[first]} and {name!r} is {kinds[name]}. Their marginal "
                "likelihoods cannot be compared.",
                code="different_likelihoods",
            )
        if not compat.has_converged(fit):
            raise DataError(
                f"{name!r} has not converged, so its marginal likelihood is unreliable. Refit it, or "
                "remove it from results.",
                code="not_converged",
            )
        if reason := _describe_missing_marginal(fit):
            raise DataError(
                f"{name!r} has no marginal likelihood: {reason}.", code="no_marginal_likelihood"
            )


def _describe_kind(name: Any, fit: Fit) -> str:
    if isinstance(fit, Average):
        raise DataError(f"{name!r} is already an average. Pass the fits in its .results instead.")
    if not (hasattr(fit, "params") and hasattr(fit, "model")):
        raise DataError(
            f"{name!r} is a {type(fit).__name__}, not a fit. Call .fit() first.", code="not_a_fit"
        )
    if isinstance(fit, EcologicalResults):
        density_of = fit.record.density_of
        return f"an ecological fit of {density_of}" if density_of else "a fit with no likelihood"
    if isinstance(fit, BoxCoxScaledOLSResults):
        return "a Box-Cox fit"
    if isinstance(fit, Results):
        return "an sm_ei binomial fit"
    response = "counts" if compat.is_discrete(fit) else "a continuous response"
    return f"a statsmodels fit of {response}"


def _describe_missing_marginal(fit: Fit) -> str | None:
    """Return why ``fit`` has no marginal likelihood, with the remedy, or None if it has one."""
    if isinstance(fit, EcologicalResults):
        if not fit.record.density_of:
            return "its model has no likelihood. Leave it out"
        if np.isnan(fit.log_marginal_likelihood_laplace):
            return "its prior is improper. Fit it with the default prior"
        if np.isnan(fit.log_marginal_likelihood):
            return "it was fitted with draws=0. Fit it with draws"
    elif isinstance(fit, BoxCoxScaledOLSResults):
        if np.isnan(fit.log_marginal_likelihood):
            return "it has no intercept. Give it one"
    elif not compat.has_likelihood(fit):
        return "it has no likelihood, as with a quasi-likelihood or robust fit. Use a model that has one"
    return None


@dataclass(frozen=True)
class _FittedData:
    """The data that averaged fits must share, and the columns whose missing values cost rows."""

    labels: pd.Index
    arrays: dict[str, Array]
    incomplete_columns: list[str]

    @classmethod
    def from_fit(cls, fit: Fit) -> _FittedData:
        model = fit.model
        if not isinstance(fit, Results):
            if model.endog is None:
                raise DataError("A fit whose data were removed cannot be averaged.")
            labels, table = get_row_labels(fit), getattr(model.data, "frame", None)
            has_dropped_rows = table is not None and len(table) > len(labels)
            weights = compat.compute_row_weights(fit)
            arrays = {"responses": model.endog, "totals or weights": weights}
            return cls(labels, arrays, ["a covariate"] if has_dropped_rows else [])
        rows = model.rows
        totals = np.zeros(0) if rows.total is None else rows.total
        arrays = {"totals": totals, "responses": model.endog}
        if isinstance(fit, EcologicalResults):
            margins = model.problem.margins
            arrays |= {"responses": margins.outcomes, "groups": margins.groups}
            arrays["impossible cells"] = np.array(margins.spec.zeros, float)
            arrays["cells in same="] = np.array(margins.spec.same, float)
            numbers = sorted(survey.numbers for survey in model.problem.surveys)
            arrays["surveys"] = np.concatenate([[], *numbers])
        return cls(rows.labels, arrays, rows.gaps)


def _require_same_data(fits: Mapping[Any, Fit]) -> None:
    data_by_name = {name: _FittedData.from_fit(fit) for name, fit in fits.items()}
    (first, expected), *remaining = data_by_name.items()
    for name, actual in remaining:
        if not expected.labels.equals(actual.labels):
            difference = _describe_row_difference(expected, actual)
            raise DataError(
                f"{first!r} and {name!r} were fitted to different rows: {difference}",
                code="different_rows",
            )
        for kind, values in expected.arrays.items():
            tolerance = 1e-9 * np.abs(values).max(initial=0)
            other = actual.arrays[kind]
            if values.shape != other.shape or not np.allclose(values, other, 1e-7, tolerance):
                raise DataError(
                    f"{first!r} and {name!r} have different {kind}, so they cannot be compared.",
                    code="different_data",
                )


def _describe_row_difference(first: _FittedData, second: _FittedData) -> str:
    unmatched = first.labels
    if first.labels.nlevels == second.labels.nlevels:
        unmatched = first.labels.symmetric_difference(second.labels, sort=False)
    detail = "their order or repeats differ"
    if len(unmatched):
        detail = f"only one has {format_rows(unmatched)}"
    first_columns, second_columns = set(first.incomplete_columns), set(second.incomplete_columns)
    if not (columns := sorted(first_columns ^ second_columns or first_columns)):
        return f"{detail}. Fit every model to the same table."
    return (
        f"{detail}. Rows were dropped because {' and '.join(columns)} had missing values: drop them "
        "for every model first, with data.dropna(subset=[...])."
    )
