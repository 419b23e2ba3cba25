"""Predictive intervals of the outcomes' shares, given the groups' shares and the covariates."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import PREDICT_KEYWORDS, check_alpha, check_keywords
from sm_ei.base.plotting import sample_evenly
from sm_ei.base.prediction import Prediction
from sm_ei.data.columns import as_numbers
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.margins import build_cell_index, build_unit_index
from sm_ei.ecological.plots.fit import MAX_UNITS, plot_intervals
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.ecological.problem import Problem
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import Stream, create_generator, map_blocks, split_into_blocks
from sm_ei.numerics.monte_carlo import summarise
from sm_ei.numerics.progress import with_progress


class PredictiveSampler(Protocol):
    def draw(self, units: slice | Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the expected shares and simulated shares, by (unit and outcome, vector)."""


class Predictive(PredictiveSampler, Protocol):
    """The distribution of some units' outcomes under each of several parameter vectors."""

    def compute_mean_shares(self) -> Array:
        """Return the expected shares at the first vector: by unit, or by (unit, outcome)."""

    def compute_expected_table(self, people: Array) -> Array:
        """Return expected counts by (group, outcome, vector), for ``people`` by (unit, group)."""


@runtime_checkable
class _HasClosedForm(Protocol):
    """A predictive that can skip simulation. For 35,000 units the limits take 3 s in place of 20."""

    def compute_closed_form_limits(
        self, units: slice, alpha: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the four limits by (limit, unit and outcome), and a mask of the valid units."""


class PredictionMixin:
    """``get_prediction`` and ``plot_fit``, for a fit or an average."""

    seed: Any
    predict: Callable[..., pd.Series | pd.DataFrame]

    @property
    def posteriors(self) -> PosteriorPair:
        raise NotImplementedError

    @property
    def _covariates(self) -> dict[str, Array]:
        """Each covariate's values in the fitted units."""
        raise NotImplementedError

    def _build_predictive(self, exog: Any, total: Any) -> tuple[Rows, PredictiveSampler]:
        """Return the usable rows of ``exog``, and their posterior predictive distribution."""
        raise NotImplementedError

    @with_progress
    def get_prediction(self, exog: Any = None, total: Any = None, **options: Any) -> Prediction:
        """The predictive distribution of the outcomes' shares, given the groups' and the covariates.

        The limits are simulated, with a Monte Carlo error of up to about 2% of the interval's width.
        More ``draws`` in the fit reduce it.

        Parameters
        ----------
        exog : DataFrame, optional
            A table like the fitted one; by default, the fitted units.
        total : str, array_like or number, optional
            The size of each unit of ``exog``, if the fit did not name a column for it. King's model
            needs it only if the groups are counts.
        **options
            statsmodels' other keywords: their defaults are accepted, and any other value raises an
            error that names the alternative.

        Returns
        -------
        Prediction
            In its ``summary_frame()``, ``ci_*`` is the interval of the expected share and ``obs_ci_*``
            that of a unit's own share. King's model has a row for each unit, and the others for each
            (unit, outcome).

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
        U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> list(results.get_prediction(overseas.loc[["Escambia"]]).summary_frame())
        ['predicted', 'ci_lower', 'ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        check_keywords(options, PREDICT_KEYWORDS)
        rows, predictive = self._build_predictive(exog, total)
        predicted, posterior = self.predict(exog, total), self.posteriors.primary
        outcome_count = 1 if predicted.ndim == 1 else predicted.shape[1]

        def compute_limits(alpha: float) -> Array:
            blocks = split_into_blocks(len(rows), posterior.totals.counts.size, 2**19)
            limits = _compute_limits(predictive, blocks, alpha, self.seed)
            limits = posterior.problem.margins.shown(limits.reshape(4, len(rows), outcome_count))
            by_unit = np.moveaxis(limits, 0, 2)
            return (by_unit if exog is None else rows.expand(by_unit)).reshape(-1, 4)

        if isinstance(predicted, pd.Series):
            return Prediction(predicted, compute_limits)
        index = build_cell_index(
            ["all"], list(predicted), build_unit_index(predicted.index)
        ).droplevel("group")
        return Prediction(pd.Series(predicted.to_numpy().ravel(), index), compute_limits)

    @with_progress
    def plot_fit(
        self,
        against: Any = None,
        alpha: float = 0.2,
        outcome: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Each unit's share of an outcome with its predictive interval, as in figure 3 of Imai and King.

        Parameters
        ----------
        against : str or Series, optional
            The horizontal axis: the name of a group or of a covariate, or a Series. By default it is
            the first group, or with more than two groups the expected share.
        alpha : float
            The intervals have level 1 − alpha.
        outcome : str, optional
            The outcome to show; by default, the first.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
        U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_fit().axes[0].get_xlabel()
        'Share invalid'
        """
        check_alpha(alpha)
        problem, predicted = self.posteriors.primary.problem, pd.DataFrame(self.predict())
        margins, column = problem.margins, get_name_index(outcome, list(predicted), "outcome")
        expected = predicted.to_numpy()[:, column]
        if against is None and margins.shape[0] > 2:
            x_label, x = "Expected share", expected
        else:
            against = margins.group_names[0] if against is None else against
            x_label, x = _read_axis(against, problem, self._covariates)
        indices = sample_evenly(x, MAX_UNITS)
        blocks = [slice(index, index + 1) for index in indices.tolist()]
        limits = _compute_limits(self._build_predictive(None, None)[1], blocks, alpha, self.seed)
        limits = margins.shown(limits.reshape(4, len(indices), -1))[2:, :, column]
        observed = margins.shown(margins.outcome_shares)[indices, column]
        labels = x_label, margins.outcome_names[column]
        return plot_intervals(
            x[indices], observed, expected[indices], limits, labels, len(x), alpha, ax
        )


def _compute_limits(
    predictive: PredictiveSampler, blocks: list[slice], alpha: float, seed: int
) -> Array:
    """Return the limits of the expected share and then of the share, by (4, unit and outcome)."""

    def simulate_limits(units: slice | Array, rng: np.random.Generator) -> Array:
        return np.vstack([summarise(draws, alpha)[2:] for draws in predictive.draw(units, rng)])

    def compute_block(block: slice) -> Array:
        rng = create_generator(seed, Stream.PREDICTION, block.start)
        if not isinstance(predictive, _HasClosedForm):
            return simulate_limits(block, rng)
        limits, is_valid = predictive.compute_closed_form_limits(block, alpha, rng)
        if len(invalid := np.flatnonzero(~is_valid)):
            simulated = simulate_limits(block.start + invalid, rng)
            by_unit = limits.reshape(4, len(is_valid), -1)  # a view
            by_unit[:, invalid] = simulated.reshape(4, len(invalid), -1)
        return limits

    return np.hstack([np.empty((4, 0)), *map_blocks(compute_block, blocks)])


def _read_axis(against: Any, problem: Problem, covariates: dict[str, Array]) -> tuple[str, Array]:
    """Return the label and the values of ``against``: a group, a covariate or a Series."""
    margins, rows = problem.margins, problem.rows
    if not isinstance(against, str):
        name = str(getattr(against, "name", None) or "")
        return name, as_numbers(rows.align_values(against, "against="), name, rows.labels)
    if against in margins.group_names:
        return f"Share {against}", margins.group_shares[:, margins.group_names.index(against)]
    if against not in covariates:
        raise DataError(
            f"against={against!r} is not among the covariates {list(covariates)}. Pass a Series for "
            "any other variable."
        )
    return against, covariates[against]
