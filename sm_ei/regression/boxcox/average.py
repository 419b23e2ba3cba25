"""The average of every subset of a Box-Cox model's terms, without building a model for each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from sm_ei.base.average.components import Coefficients, Components, compute_model_weights
from sm_ei.base.prediction import Prediction
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import split_into_blocks
from sm_ei.numerics.monte_carlo import log_sum_exp, normalise
from sm_ei.numerics.progress import with_progress
from sm_ei.numerics.quantiles import compress
from sm_ei.regression import selection
from sm_ei.regression.average import (
    COMMON_SCALE,
    MARGINAL_LIKELIHOOD_NOTE,
    RegressionAverage,
    RegressionAverageRecord,
    mix_limits,
)
from sm_ei.regression.boxcox import evidence
from sm_ei.regression.boxcox.profile import Profile
from sm_ei.regression.boxcox.transform import LeastSquares, ResponseScale
from sm_ei.regression.intervals import compute_critical_value
from sm_ei.regression.model import read_prediction_rows
from sm_ei.regression.subsets import enumerate_subsets
from sm_ei.regression.unit_arrays import UnitArrays
lazy from sm_ei.regression.boxcox.model import BoxCoxScaledOLS

MAX_AVERAGED_TERMS = 16
# The mixture has at most this many (subset, λ) pairs: the most probable, and a sample of the rest.
_MAX_COMPONENTS = 2048
# The sampling error allowed in a prediction, in standard deviations between the models.
_SAMPLING_TOLERANCE = 0.005


@dataclass(frozen=True)
class _SubsetFits(UnitArrays):
    """Least-squares fits of (subset, λ) pairs, on the inner scale of the Box-Cox transform."""

    lmbda: Array
    params: Array
    covariances: Array
    scale: Array
    df: Array

    @classmethod
    def fit(cls, model: BoxCoxScaledOLS, columns: Array, lmbda: Array) -> _SubsetFits:
        """``columns`` is a mask of the design's columns, by (pair, column)."""
        params, inverses = np.zeros(columns.shape), np.zeros((*columns.shape, columns.shape[1]))
        rss = np.empty(len(columns))
        for power in np.unique(lmbda):
            full, pairs = LeastSquares(model.transform, float(power)), lmbda == power
            triangle = np.linalg.inv(full.root)
            norms = np.linalg.norm(triangle, axis=0)
            gram = (triangle / norms).T @ (triangle / norms)
            # Invert every submatrix in one call, with the identity in the excluded rows.
            mask = columns[pairs, :, None] & columns[pairs, None, :]
            padded = np.where(mask, gram, np.eye(len(gram)))
            inverses[pairs] = np.linalg.inv(padded) * mask / np.outer(norms, norms)
            params[pairs] = inverses[pairs] @ (triangle.T @ (triangle @ full.params))
            rss[pairs] = full.rss + (((params[pairs] - full.params) @ triangle.T) ** 2).sum(axis=1)
        df = model.nobs - columns.sum(axis=1)
        return cls(lmbda, params, inverses * (rss / df)[:, None, None], rss / df, df)

    def to_mixture(self, model: BoxCoxScaledOLS, weights: Array) -> Coefficients:
        """Convert to the common scale if λ is estimated, and otherwise to the model's scale."""
        design = model.problem.design
        if model.lmbda is None:
            assert design.constant is not None
            coefficients = self.params + model.transform.log_rate * design.constant
            params = np.column_stack([coefficients, self.lmbda])
            covariances = np.pad(self.covariances, ((0, 0), (0, 1), (0, 1)))
        else:
            shift, jacobian = model._to_public_params(np.zeros(len(design.names)), model.lmbda)
            params = shift + self.params @ jacobian
            covariances = self.covariances * jacobian[0, 0] ** 2
        return Coefficients(weights, params, covariances, self.df)

    def predict(self, scale: ResponseScale, matrix: Array, log_sizes: Array) -> Array:
        """Return the medians of the response, by (pair, row)."""
        return self._to_response(scale, self.params @ matrix.T, log_sizes)

    def mix_limits(
        self, weights: Array, scale: ResponseScale, matrix: Array, log_sizes: Array, alpha: float
    ) -> Array:
        """Return the confidence and prediction limits of the pairs' mixture, by (row, limit)."""
        mean, variance = self.params @ matrix.T, (matrix @ self.covariances * matrix).sum(axis=2)
        noise_variance = self.scale[:, None] * np.exp(-2 * self.lmbda[:, None] * log_sizes)
        errors = np.sqrt([variance, variance + noise_variance])
        distinct_df, df_indices = np.unique(self.df, return_inverse=True)

        def compute_limits(level: float) -> Array:
            ci, obs = compute_critical_value(distinct_df, level)[df_indices, None] * errors
            limits = self._to_response(scale, mean + np.array([-ci, ci, -obs, obs]), log_sizes)
            return np.moveaxis(scale.widen_count_limits(limits, log_sizes), 0, 2)

        return mix_limits(weights, compute_limits, alpha)

    def _to_response(self, scale: ResponseScale, values: Array, log_sizes: Array) -> Array:
        """Convert ``values``, by (..., pair, row), in place from the inner scale."""
        for lmbda in np.unique(self.lmbda):
            pairs = self.lmbda == lmbda
            values[..., pairs, :] = scale.to_response(
                values[..., pairs, :], log_sizes, float(lmbda)
            )
        return values


@dataclass(frozen=True, kw_only=True)
class SubsetRecord(RegressionAverageRecord):
    """``columns`` is by (subset, column), and ``log_by_power`` by (power, subset)."""

    inner: _SubsetFits
    columns: Array
    powers: Array
    log_by_power: Array
    settings: dict[str, Any]  # the arguments of ``average_subsets``


def average_subsets(
    model: BoxCoxScaledOLS,
    prior: float,
    keep: str | Sequence[str] | None,
    seed: int,
    scale: float = 1.0,
) -> SubsetAverage:
    """Average every subset of the terms not in ``keep``, each included with probability ``prior``."""
    design = model.problem.design
    free = selection.find_free_terms(design, keep)
    _validate_arguments(design, len(free), prior)
    grid = _build_lmbda_grid(model)
    log_by_power = []
    for lmbda, log_weight in grid:
        fit = LeastSquares(model.transform, lmbda)
        subsets = enumerate_subsets(fit.root @ fit.root.T, fit.params, fit.rss, list(free.values()))
        log_evidence = evidence.log_marginal(fit, subsets.rss, subsets.size, scale)
        log_by_power.append(log_evidence + log_weight)
    log_marginals = log_sum_exp(np.array(log_by_power))

    columns, term_counts = np.ones((len(subsets), len(design.names)), bool), np.zeros(len(subsets))
    for term in free.values():
        has_term = subsets.term_bits & term.bit > 0
        columns[:, term.columns] = has_term[:, None]
        term_counts += has_term
    terms = _list_subset_terms(design, columns)
    names = [" + ".join(labels) or "1" for labels in terms]
    model_prior = (prior / (1 - prior)) ** term_counts
    models = compute_model_weights(names, log_marginals, model_prior, terms)

    pair_weights = normalise((log_by_power + np.log(model_prior)).ravel())
    pairs, weights = compress(pair_weights, _MAX_COMPONENTS)
    powers = np.array([lmbda for lmbda, _ in grid])
    fits = _SubsetFits.fit(model, columns[pairs % len(subsets)], powers[pairs // len(subsets)])
    keep = keep if keep is None or isinstance(keep, str) else list(keep)
    record = SubsetRecord.from_mixture(
        fits.to_mixture(model, weights),
        models,
        seed,
        inner=fits,
        columns=columns,
        powers=powers,
        log_by_power=np.array(log_by_power, np.float32) - log_marginals.astype(np.float32),
        settings={"prior": prior, "keep": keep, "scale": scale},
    )
    notes = model.description.notes
    notes = [COMMON_SCALE, *notes] if model.lmbda is None else list(notes)
    description = replace(model.description, formula=f"subsets of {model.formula}", notes=notes)
    return SubsetAverage(Components(description, [model]), record)


def _validate_arguments(design: Design, term_count: int, prior: float) -> None:
    if term_count > MAX_AVERAGED_TERMS:
        raise DataError(
            f"Averaging is limited to {MAX_AVERAGED_TERMS} terms, not {term_count}. Force some in "
            "with keep=."
        )
    if design.constant is None:
        raise DataError(
            "The marginal likelihood needs an intercept. Remove the 0 or -1 from the formula."
        )
    if not (isinstance(prior, int | float) and 0 < prior < 1):
        raise ValueError(f"prior must be an inclusion probability between 0 and 1, not {prior!r}.")


def _list_subset_terms(design: Design, columns: Array) -> list[list[str]]:
    """List each subset's term labels, from its row of the mask ``columns``."""
    labels = selection.format_term_labels(design.terms)
    first_columns = [span[0] for name, span in design.terms.items() if name != "Intercept"]
    return [list(itertools.compress(labels, row)) for row in columns[:, first_columns].tolist()]


def _build_lmbda_grid(model: BoxCoxScaledOLS) -> Sequence[tuple[float, float]]:
    """Return (λ, log weight) pairs that cover the profiles of the full and the null model."""
    if model.lmbda is not None:
        return [(model.lmbda, 0.0)]
    null_profile = Profile(replace(model.transform, matrix=np.ones((model.nobs, 1))))
    return evidence.build_lmbda_grid(model.profile, null_profile)


def _sample_components(weights: Array) -> tuple[Array, Array]:
    """Return the indices and weights of the fewest components that meet ``_SAMPLING_TOLERANCE``.

    ``compress`` keeps half of them exactly, and samples the other half from the remaining weight.
    """
    descending, half = np.sort(weights)[::-1], 32
    while descending[half:].sum() / np.sqrt(half) > _SAMPLING_TOLERANCE:
        half *= 2
    return compress(weights, 2 * half)


class SubsetAverage(RegressionAverage["BoxCoxScaledOLS", SubsetRecord]):
    """What :meth:`BoxCoxScaledOLS.average_subsets` returns.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
    regression models. *Journal of the American Statistical Association* 92(437), 179–191.

    Zellner, A. and Siow, A. (1980). Posterior odds ratios for selected regression hypotheses. In
    *Bayesian Statistics*, 585–603. Valencia University Press.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
    >>> average = model.average_subsets(rng=0)
    >>> sorted(average.weights.index)
    ['1', 'lhisp', 'lpop', 'lpop + lhisp']
    """

    _record_class = SubsetRecord
    _method_note = MARGINAL_LIKELIHOOD_NOTE

    @property
    def results(self) -> NoReturn:
        """Not supported: the subsets' fits are not stored. The index of ``weights`` has their terms."""
        raise AttributeError(
            "An average of subsets does not store their fits. The index of .weights has their terms."
        )

    @property
    def _prior(self) -> float:
        return self.record.settings["prior"]

    def _reweight(self, prior: Any, scale: float) -> SubsetAverage:
        settings = self.record.settings
        return average_subsets(
            self.model.fits[0], prior, settings["keep"], self.seed, scale * settings["scale"]
        )

    def _select_model(self, index: int) -> Coefficients:
        record, model = self.record, self.model.fits[0]
        columns = np.tile(record.columns[index], (len(record.powers), 1))
        weights = normalise(record.log_by_power[:, index].astype(float))
        return _SubsetFits.fit(model, columns, record.powers).to_mixture(model, weights)

    @with_progress
    def get_prediction(self, exog: Any = None, total: Any = None, **options: Any) -> Prediction:
        """The subsets' predictions, averaged, with the intervals of their mixture.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``. It is needed only if the fit had a total and did not
            name a column for it.
        **options
            ``transform=False`` takes ``exog`` as a design matrix. statsmodels' other keywords
            accept only their defaults.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has the confidence and prediction intervals.

        References
        ----------
        Raftery, A. E., Madigan, D. and Hoeting, J. A. (1997). Bayesian model averaging for linear
        regression models. *Journal of the American Statistical Association* 92(437), 179–191.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.get_prediction(florida.loc[["Leon"]]).predicted.round().to_dict()
        {'Leon': 343.0}
        """
        model = self.model.predictors[0]
        rows, matrix = read_prediction_rows(model, exog, total, **options)
        pairs, weights = _sample_components(self.record.mixture.weights)
        fits, scale = self.record.inner[pairs], model.response_scale
        log_sizes = scale.compute_log_sizes(rows.total, len(rows))
        blocks = split_into_blocks(len(rows), len(pairs), 2**16) or [slice(0)]
        inputs = [(scale, matrix[block], log_sizes[block]) for block in blocks]

        def compute_limits(alpha: float) -> Array:
            return np.vstack([fits.mix_limits(weights, *block, alpha) for block in inputs])

        predicted = np.concatenate([weights @ fits.predict(*block) for block in inputs])
        return Prediction._from_rows(rows, predicted, compute_limits, exog is None)
