"""The priors of Rosen's model: the default one, and eiPack's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.ecological.margins import Margins
from sm_ei.ecological.models.logits import LogitLayout
from sm_ei.numerics import Array
from sm_ei.numerics.normal import log_pdf

# Where the data identify the rates: a uniform Dirichlet, and wide scales for logit θ.
_VAGUE_WEIGHT, _VAGUE_SCALE, _VAGUE_SD = 1.0, 1.2, 0.7
# How steeply the prior falls below a floor, and a floor's largest fraction of the overall share.
_FLOOR_POWER, _MAX_FLOOR = 4, 0.2
_FLOOR_DRAWS = 2000


@dataclass(frozen=True)
class RxCPrior:
    """A proper prior that is vague where the data identify the rates, and shrinks them elsewhere.

    A group whose share varies much from unit to unit gets a uniform prior on its mean rates. For
    one whose share hardly varies, real returns overstate how much it differs from the others, so
    its rates are shrunk toward the overall shares.

    It is this package's own prior for the model of Rosen, Jiang, King and Tanner. For eiPack's, use
    :meth:`eipack`.

    Parameters
    ----------
    concentration, pooling : float
        A shrunk group's mean rates are Dirichlet. An outcome's parameter is ``concentration`` plus
        ``pooling`` times its share of all the people, so larger values shrink harder. A group's
        parameters are scaled by the fifth root of its size over the average group's, and by
        3/4 or 1/2 where there are only three or two outcomes.
    dispersion_mean, dispersion_scale, dispersion_spread : float
        θ is the correlation between two of a group's people in one unit. The groups' logits of θ
        are normal with sd ``dispersion_spread`` round a level that has this mean and scale. Unless
        every group is shrunk, the sd is 0.7 and the scale 1.2. Small units tell little about θ, so
        the mean is at least −log(10 + the mean unit size).
    alpha_scale : float
        Standard deviation of the normal prior on a covariate's effect on each logit, per standard
        deviation of the covariate.
    even_spread : float
        The share of a group's variance lying between units at which it is half shrunk. Infinity
        shrinks every group.
    floor : float
        People resemble their neighbours of other groups too, so no group is unanimous where the units
        differ. The prior falls steeply for a mean rate below ``floor`` × θ × the outcome's share of
        all the people, with θ from the margins' moments; the floor is at most a fifth of that
        share. 0 removes it.
    gamma : tuple of three floats, optional
        The arguments of :meth:`eipack`. They replace all the others.

    References
    ----------
    Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
    ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_rxc(40, rng=0)
    >>> prior = sm_ei.RxCPrior(pooling=8)
    >>> sm_ei.ei(simulation.formula, simulation.data, total="n", prior=prior).prior.pooling
    8.0
    """

    concentration: float = 2.0
    pooling: float = 4.0
    dispersion_mean: float = -6.0
    dispersion_scale: float = 0.3
    dispersion_spread: float = 0.2
    alpha_scale: float = 0.3
    even_spread: float = 0.09
    floor: float = 1.5
    gamma: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "gamma":
                object.__setattr__(self, name, _validate_field(name, value))
        if self.gamma is not None:
            named = zip(("lambda1", "lambda2", "least_rate"), self.gamma, strict=True)
            object.__setattr__(self, "gamma", tuple(_validate_field(*pair) for pair in named))

    @classmethod
    def eipack(
        cls, lambda1: float = 4.0, lambda2: float = 2.0, least_rate: float = 1e-8
    ) -> RxCPrior:
        """The prior of eiPack's ``ei.MD.bayes`` and eiCompare's ``ei_rxc``, to reproduce their runs.

        Each of the Dirichlet's parameters is gamma. That makes rates vary far more between units than
        they usually do, so the model's likelihood is then a slower and closer approximation, by
        saddlepoint. It takes no covariates.

        Parameters
        ----------
        lambda1, lambda2 : float
            The gamma's shape and rate, as in eiPack.
        least_rate : float
            eiPack's random walk hardly reaches a unit's rate below about this, even in a million
            steps, which pulls a nearly unanimous group's estimate in by a point or two. The prior
            does the same. 0 gives the posterior that an endless run would reach.

        Returns
        -------
        RxCPrior
            With ``gamma`` set.

        References
        ----------
        Lau, O., Moore, R. T. and Kellermann, M. (2007). eiPack: R×C ecological inference and
        higher-dimension data management. *R News* 7(2), 43–47.

        Examples
        --------
        >>> import sm_ei
        >>> print(sm_ei.RxCPrior.eipack())
        RxCPrior.eipack(lambda1=4, lambda2=2, least_rate=1e-08)
        """
        return cls(gamma=(lambda1, lambda2, least_rate))

    def __str__(self) -> str:
        if self.gamma is None:
            return repr(self).replace(", gamma=None", "")
        return "RxCPrior.eipack(lambda1={:g}, lambda2={:g}, least_rate={:g})".format(*self.gamma)


def _validate_field(name: str, value: float) -> float:
    may_be_zero = name in ("pooling", "floor", "least_rate")
    minimum = -np.inf if name == "dispersion_mean" else -1e-300 if may_be_zero else 0
    is_number = isinstance(value, int | float | np.number)
    if not (is_number and minimum < value and (value < np.inf or name == "even_spread")):
        raise ValueError(
            f"{name} must be a finite number, positive unless it is a mean, not {value!r}."
        )
    if name == "least_rate" and value > 1e-3:
        raise ValueError(f"least_rate must be from 0 to 0.001, not {value!r}.")
    return float(value)


def to_working_gradient(layout: LogitLayout, d_log_shapes: Array, rates: Array) -> Array:
    """Convert a gradient in each log α = log rate − logit θ to one in the working parameters."""
    d_log_size = d_log_shapes.sum(axis=1)
    return layout.join(d_log_shapes - d_log_size[:, None] * rates, -d_log_size, d_log_shapes[:0])


@dataclass(frozen=True)
class TablePrior:
    """The default prior for one table: Dirichlet mean rates, and normal logits of θ."""

    layout: LogitLayout
    weights: Array  # the Dirichlets' parameters, by (group, outcome)
    dispersion_mean: float
    dispersion_covariance: Array
    alpha_scale: float
    floors: Array  # by outcome, the rate below which the density falls steeply

    @classmethod
    def from_margins(
        cls, prior: RxCPrior, margins: Margins, layout: LogitLayout, theta: float
    ) -> TablePrior:
        """``theta`` is a moment estimate, which sets the floors."""
        (n_groups, n_outcomes), population = layout.shape, margins.total.sum()
        groups = margins.groups.sum(axis=0)[layout.group_order] / population
        outcomes = margins.outcomes.sum(axis=0)[layout.outcome_order] / population
        shrinkage = 1 / (1 + (margins.between_share[layout.group_order] / prior.even_spread) ** 8)
        outcome_weights = prior.concentration + prior.pooling * outcomes
        weights = np.outer((n_groups * groups) ** 0.2, outcome_weights) * min(n_outcomes / 4, 1)
        informative = prior.dispersion_scale**2 + prior.dispersion_spread**2 * np.eye(n_groups)
        vague = _VAGUE_SCALE**2 + _VAGUE_SD**2 * np.eye(n_groups)
        return cls(
            layout,
            _VAGUE_WEIGHT + shrinkage[:, None] * (weights - _VAGUE_WEIGHT),
            max(prior.dispersion_mean, -np.log(margins.total.mean() + 10)),
            vague + shrinkage.min() * (informative - vague),
            prior.alpha_scale,
            min(prior.floor * theta, _MAX_FLOOR) * outcomes,
        )

    def choose_start(self, rates: Array) -> tuple[Array, float]:
        """Return mean rates and a logit of θ from which to search for the mode, given initial rates."""
        # Real tables vary more than the prior's centre, and starting nearer saves a step.
        return np.maximum(rates, self.floors), self.dispersion_mean + 1.5

    def evaluate(self, working: Array) -> tuple[Array, Array]:
        """Return the log density of each working vector, and its gradient."""
        (logits, dispersions, slopes), weights = self.layout.split(working), self.weights[..., None]
        log_rates = logits - logits.max(axis=1, keepdims=True)
        log_rates -= np.log(np.exp(log_rates).sum(axis=1, keepdims=True))
        d_dispersions = self._dispersion_precision @ (self.dispersion_mean - dispersions)
        effects = working[:, self.weights.size :] / self.alpha_scale
        penalties = self._compute_penalties(rates := np.exp(log_rates))
        value = self._log_constant + (weights * log_rates - penalties).sum(axis=(0, 1))
        value += (d_dispersions * (dispersions - self.dispersion_mean)).sum(axis=0) / 2
        value += (log_pdf(effects) - np.log(self.alpha_scale)).sum(axis=1)
        d_log_rates = weights + _FLOOR_POWER * penalties
        d_logits = d_log_rates - d_log_rates.sum(axis=1, keepdims=True) * rates
        return value, self.layout.join(d_logits, d_dispersions, -slopes / self.alpha_scale**2)

    def _compute_penalties(self, rates: Array) -> Array:
        return (self.floors[:, None] / rates) ** _FLOOR_POWER

    @cached_property
    def _log_constant(self) -> float:
        """The normalising constant. The mass that the floors leave is simulated, with a fixed seed."""
        (n_groups, n_outcomes), weights = self.layout.shape, self.weights
        dirichlet = special.gammaln(weights.sum(axis=1)).sum() - special.gammaln(weights).sum()
        normal = np.linalg.slogdet(2 * np.pi * self.dispersion_covariance)[1]
        rng = np.random.default_rng(0)
        rates = np.array([rng.dirichlet(row, _FLOOR_DRAWS).T for row in weights]).clip(1e-30)
        masses = np.exp(-self._compute_penalties(rates).sum(axis=1)).mean(axis=1)
        log_mass = np.log(masses.clip(1 / _FLOOR_DRAWS)).sum()
        return float(dirichlet + (n_groups * np.log(n_outcomes) - normal) / 2 - log_mass)

    @cached_property
    def _dispersion_precision(self) -> Array:
        return np.linalg.inv(self.dispersion_covariance)


@dataclass(frozen=True)
class GammaPrior:
    """eiPack's prior for one table: each Dirichlet parameter α is gamma.

    A fraction of about ``least_rate`` ** α of a cell's distribution lies below ``least_rate``. A sampler
    that never reaches it weights α by the remaining fraction, once for each unit.
    """

    layout: LogitLayout
    unit_count: int
    shape: float
    rate: float
    least_rate: float

    def choose_start(self, rates: Array) -> tuple[Array, float]:
        """As ``TablePrior.choose_start``."""
        return rates + 0.02, -np.log(rates.shape[1] * self.shape / self.rate)

    def evaluate(self, working: Array) -> tuple[Array, Array]:
        """Return the log density of each working vector, and its gradient."""
        logits, dispersions, _ = self.layout.split(working)
        log_rates = special.log_softmax(logits, axis=1)
        values, d_log_shapes = self._evaluate_log_shapes(log_rates - dispersions[:, None])
        gradient = to_working_gradient(self.layout, d_log_shapes, np.exp(log_rates))
        return self._log_constant + values.sum(axis=(0, 1)), gradient

    def _evaluate_log_shapes(self, log_shapes: Array) -> tuple[Array, Array]:
        """Return the unnormalised log density of each log α, and its derivative."""
        shapes = np.exp(log_shapes)
        value, slope = self.shape * log_shapes - self.rate * shapes, self.shape - self.rate * shapes
        if not self.least_rate:
            return value, slope
        exponent = -np.log(self.least_rate) * shapes
        mass = -np.expm1(-exponent)
        slope += self.unit_count * exponent * np.exp(-exponent) / mass
        return value + self.unit_count * np.log(mass), slope

    @cached_property
    def _log_constant(self) -> float:
        n_groups, n_outcomes = self.layout.shape
        grid = np.log(self.shape / self.rate) + np.sinh(np.linspace(-6, 3, 4001))
        log_integral = special.logsumexp(self._evaluate_log_shapes(grid)[0], b=np.gradient(grid))
        return float(n_groups * (np.log(n_outcomes) / 2 - n_outcomes * log_integral))
