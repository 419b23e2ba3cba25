"""The base class of averages: weights, averaged coefficients, and comparisons between its models."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import INTERVALS_KEYWORDS, check_alpha, check_keywords
from sm_ei.base.average import plots
from sm_ei.base.average.components import AverageRecord, Components, ModelPrior
from sm_ei.base.draws import Quantity, evaluate_quantity, tabulate_statistics
from sm_ei.base.model import Model
from sm_ei.base.results import Fit, Results
from sm_ei.base.summarised import Contents
from sm_ei.base.summary import Facts, FormattedNumber, Note, Table, format_numbers
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.quantiles import compute_mixture_interval

AVERAGE = "average"
_MAX_LISTED_MODELS = 10


class Average[FitT: Fit | Model = Fit, RecordT: AverageRecord = Any](
    Results[Components[FitT], RecordT]
):
    """A Bayesian model average. Build one with :func:`sm_ei.bma`.

    Attributes
    ----------
    params, bse : Series
        The averaged coefficients, counting one that a model lacks as 0, and their errors.

    References
    ----------
    Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
    averaging: a tutorial. *Statistical Science* 14(4), 382–417.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
    >>> average = model.average_subsets(rng=0)
    >>> average.inclusion_probabilities.round(2).to_dict()
    {'lpop': 1.0, 'lhisp': 1.0}
    """

    _method_note: ClassVar[str]
    draws: Callable[..., pd.DataFrame]
    converged = True

    def _draw_from_model(self, name: Any, **options: Any) -> pd.DataFrame:
        """Return the draws of the model called ``name``."""
        raise NotImplementedError

    def with_prior(self, prior: ModelPrior = None, scale: float = 1.0) -> Self:
        """The same average under other prior model weights, or another prior on the coefficients.

        Parameters
        ----------
        prior : sequence, mapping or float, optional
            As for :func:`sm_ei.bma`; for an average of subsets, each term's probability. By
            default, this average's.
        scale : float
            Multiplies the scale of the coefficients' prior. Ecological models are fitted again.

        Returns
        -------
        Average
            A new average of the same class.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.with_prior(0.1).inclusion_probabilities.round(2).to_dict()
        {'lpop': 1.0, 'lhisp': 0.99}
        """
        if not 0 < scale < np.inf:
            raise ValueError(f"scale must be a positive multiple, such as 0.5 or 2, not {scale!r}.")
        return self._reweight(self._prior if prior is None else prior, scale)

    def _reweight(self, prior: Any, scale: float) -> Self:
        """Average the same models under ``prior``, with the coefficients' prior times ``scale``."""
        raise NotImplementedError

    @property
    def _failure_notices(self) -> list[Notice]:
        """The notices of fits that failed. ``_reweight`` can rebuild every other notice."""
        return [notice for notice in self.description.notes if notice.code == "fits_failed"]

    @property
    def _prior(self) -> Any:
        return self.record.models.prior

    @property
    def results(self) -> dict[Any, FitT]:
        """The fits, by name."""
        return dict(zip(self.record.models.names, self.model.fits, strict=True))

    @property
    def models(self) -> pd.DataFrame:
        """Each model's ``weight``, its Monte Carlo ``weight_error``, ``prior`` and marginal likelihood."""
        index = pd.Index(self.record.models.names, name="model", tupleize_cols=False)
        columns = ["weight", "weight_error", "prior", "log_marginal_likelihood"]
        return pd.DataFrame({name: getattr(self.record.models, name) for name in columns}, index)

    @property
    def weights(self) -> pd.Series:
        """Each model's posterior probability."""
        return self.models["weight"]

    @property
    def weight_errors(self) -> pd.Series:
        """The weights' Monte Carlo standard errors; 0 where nothing was sampled."""
        return self.models["weight_error"]

    @property
    def inclusion_probabilities(self) -> pd.Series:
        """Each term's posterior probability of being in the model."""
        inclusion = pd.Series(self.record.models.inclusion, dtype=float, name="inclusion")
        return inclusion.rename_axis("term")

    @property
    def between_model_share(self) -> pd.Series:
        """The share of each coefficient's variance that lies between the models."""
        return (self.record.between / self.bse**2).rename("between_model_share")

    @property
    def _models_by_weight(self) -> pd.DataFrame:
        return self.models.sort_values("weight", ascending=False, kind="stable")

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values from the mixture, which agree with ``conf_int``.

        Each is twice the smaller of the mixture's P(β ≤ 0) and P(β ≥ 0). ``t_test`` and ``wald_test``
        use a normal approximation with the mixture's mean and covariance instead.
        """
        mixture = self.record.mixture
        tvalues = mixture.params / np.where(mixture.errors > 0, mixture.errors, 1e-300)
        lower_tail, upper_tail = (
            mixture.weights
            @ np.where(tvalues == 0, 1, special.stdtr(mixture.df[:, None], sign * tvalues))
            for sign in (-1, 1)
        )
        return pd.Series(np.minimum(2 * np.minimum(lower_tail, upper_tail), 1), self.params.index)

    def conf_int(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Each coefficient's interval in the mixture, with a point mass at 0 from models that lack it.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        **options
            statsmodels' ``cols`` raises an error. Select rows of the returned table instead.

        Returns
        -------
        DataFrame
            By parameter: the lower limit in column 0 and the upper in column 1.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.conf_int().loc["lhisp"].round(3).tolist()
        [-0.018, -0.007]
        """
        check_keywords(options, INTERVALS_KEYWORDS)
        check_alpha(alpha)
        mixture = self.record.mixture
        errors, scale = mixture.errors, np.where(self.bse > 0, self.bse, 1)

        def compute_component_limits(level: float) -> Array:
            half_width = -special.stdtrit(mixture.df, level / 2)[:, None] * errors
            return np.array([mixture.params - half_width, mixture.params + half_width]) / scale

        limits = compute_mixture_interval(mixture.weights, compute_component_limits, alpha) * scale
        return pd.DataFrame(limits.T, self.params.index)

    def compare(
        self, quantity: Quantity, alpha: float = 0.05, top: int | None = 100, **options: Any
    ) -> pd.DataFrame:
        """A quantity under the average and under each model, as in table 7 of Imai and King.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        alpha : float
            The intervals have level 1 − alpha.
        top : int, optional
            The number of models to list, by decreasing weight. None lists all.
        **options
            For ``draws``, such as ``counts=True``.

        Returns
        -------
        DataFrame
            A row for the ``average`` and for each model: ``estimate``, ``std_err``, the interval
            ``ci_*`` and the ``weight``.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> list(average.compare(lambda draws: draws["lhisp"], top=1).index)
        ['average', 'lpop + lhisp']
        """
        values = {AVERAGE: evaluate_quantity(quantity, self.draws(**options))}
        for name in self._models_by_weight.index[:top]:
            values[name] = evaluate_quantity(quantity, self._draw_from_model(name, **options))
        return self._summarize_by_model(values, alpha)

    def _summarize_by_model(self, values: Mapping[Any, Array], alpha: float) -> pd.DataFrame:
        weights = dict(zip(self.record.models.names, self.record.models.weight, strict=True))
        table = tabulate_statistics(values, alpha, "model")
        return table.assign(weight=[weights.get(name, 1.0) for name in values])

    def prior_sensitivity(
        self,
        quantity: Quantity,
        scales: Iterable[float] = (0.5, 2.0),
        priors: Mapping[str, ModelPrior] | None = None,
        alpha: float = 0.05,
        **options: Any,
    ) -> pd.DataFrame:
        """A quantity under this average and under other priors; see ``with_prior``.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        scales : sequence of floats
            Multiples of the coefficients' prior scale. An average by BIC has none, so pass ``()``.
        priors : mapping, optional
            Other prior model weights, each under a name and as ``with_prior`` takes them.
        alpha : float
            The intervals have level 1 − alpha.
        **options
            For ``draws``, such as ``counts=True``.

        Returns
        -------
        DataFrame
            A row for each prior: ``estimate``, ``std_err`` and the interval ``ci_*``.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> list(average.prior_sensitivity(lambda draws: draws["lhisp"], scales=[2]).index)
        ['as fitted', 'coefficient prior × 2']
        """
        values = self._evaluate_under_priors(quantity, scales, priors, options)
        return tabulate_statistics(values, alpha, "prior")

    def plot_prior_sensitivity(
        self,
        quantity: Quantity,
        scales: Iterable[float] = (0.5, 2.0),
        priors: Mapping[str, ModelPrior] | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Figure:
        """``prior_sensitivity`` as densities, as in figure 4 of Imai and King.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        scales : sequence of floats
            Multiples of the coefficients' prior scale. An average by BIC has none, so pass ``()``.
        priors : mapping, optional
            Other prior model weights, each under a name and as ``with_prior`` takes them.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        **options
            For ``draws``, such as ``counts=True``.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the
        2000 U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.plot_prior_sensitivity(lambda draws: draws["lhisp"]).axes[0].get_ylabel()
        'Posterior density'
        """
        values = self._evaluate_under_priors(quantity, scales, priors, options)
        return plots.plot_densities(values, ax)

    def _evaluate_under_priors(
        self,
        quantity: Quantity,
        scales: Iterable[float],
        priors: Mapping[str, ModelPrior] | None,
        options: dict[str, Any],
    ) -> dict[str, Array]:
        averages = {"as fitted": self}
        for scale in scales:
            averages[f"coefficient prior × {scale:g}"] = self.with_prior(scale=scale)
        averages |= {name: self.with_prior(prior) for name, prior in (priors or {}).items()}
        return {
            name: evaluate_quantity(quantity, average.draws(**options))
            for name, average in averages.items()
        }

    def plot_weights(self, top: int = 15, ax: Axes | None = None) -> Figure:
        """The posterior and prior weights of the most probable models.

        Parameters
        ----------
        top : int
            How many models to show.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Hoeting, J. A., Madigan, D., Raftery, A. E. and Volinsky, C. T. (1999). Bayesian model
        averaging: a tutorial. *Statistical Science* 14(4), 382–417.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n", lmbda=0.5)
        >>> average = model.average_subsets(rng=0)
        >>> average.plot_weights().axes[0].get_xlabel()
        'Probability of the model'
        """
        return plots.plot_weights(self._models_by_weight, top, ax)

    def _build_leading_tables(self, alpha: float) -> tuple[list[Table], list[Note]]:
        """Return the summary's tables and notes that precede the table of models."""
        return [], []

    def _build_contents(self, alpha: float) -> Contents:
        models = self._models_by_weight
        facts: Facts = {
            "No. units": FormattedNumber(self.nobs, ",.0f"),
            "No. models": FormattedNumber(len(models), ",.0f"),
            "Weights by": self.record.method,
            "Effective models": FormattedNumber(1 / (models["weight"] ** 2).sum(), ".1f"),
        }
        tables, notes = self._build_leading_tables(alpha)

        listed = models[:_MAX_LISTED_MODELS].apply(format_numbers, spec=".3f")
        listed.columns = ["weight", "± error", "prior", "log marg. lik."]
        title = (
            "Models" if len(listed) == len(models) else f"The {len(listed)} most probable models"
        )
        tables.append(Table.from_frame(title, listed))

        if self.record.models.inclusion:
            inclusion = format_numbers(self.inclusion_probabilities, ".3f").to_frame("probability")
            tables.append(Table.from_frame("Inclusion probabilities", inclusion))

        coefficients = self._format_parameter_table(alpha).drop(columns=["z", "P>|z|"])
        between_share = (self.record.between / self.bse**2).fillna(0)
        coefficients["between models"] = format_numbers(between_share, ".0%")
        table = Table.from_frame(
            "Averaged coefficients (0 in a model that lacks one)", coefficients
        )
        notes = [*notes, self._method_note, *map(str, self.description.notes)]
        title = f"Model average: {self.description.formula}"
        return Contents(title, facts, [*tables, table], notes, table)
