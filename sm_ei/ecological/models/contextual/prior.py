"""The contextual model's constants, and the priors of step 4 that they give for one table.

The margins cannot identify the individual share s or the confounding factors E. They only set the
centre and scale of those priors, through a ``MarginSummary``.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from sm_ei.ecological.analysis.sensitivity import GREATEST_SHARE
from sm_ei.ecological.models.goodman import GoodmanRegression
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import NORMAL_SCORES, to_gamma_factors

# "loyal" is a transition with same=.
type ContrastKind = Literal["vote", "turnout", "transition", "loyal"] | None

_SHARE_DF = 4
# Student's t quantiles by normal score, for interpolation.
_SHARE_T_VALUES = special.stdtrit(_SHARE_DF, special.ndtr(NORMAL_SCORES))
_SHARE_T_PERCENTILES = special.stdtrit(_SHARE_DF, (np.arange(100) + 0.5) / 100)
# Cells with a smaller rate than this all have about the same relative uncertainty.
_RARE_RATE = 0.01
# The sd of E grows as cells get smaller, up to the largest value that real tables showed.
_MAX_CONFOUNDING_SD = 1.4
# ρ is at least this, since a residual that is net of sampling can be 0 by chance.
_MIN_RESIDUAL_SD = 0.01


@dataclass(frozen=True)
class Calibration:
    """The constants that only real tables can set. A saved result keeps its own.

    docs/methods.md has their formulas, and ``benchmarks/derivation/contextual_prior.py`` derives them.
    """

    # The index of unexplained variation at which the median share is halfway from share to other_share.
    vote_threshold: float = 0.35
    unknown_threshold: float = 0.5  # with no kind
    noise_threshold: float = 1.6  # the ρ / η at which any median is halved
    loyal_share: float = 0.75  # the median with same=, over share
    turnout_scale: float = 0.12  # what the scale of the share's logit gains for turnout
    # How fast E grows with each choice past two on both sides, in a vote that the groups do not explain.
    affinity: float = 9.0
    unknown_spread: float = 1.4  # the factor on E with no kind, squared for the share's scale
    loyal_confounding: float = 1.65  # the factor on E with same=, squared for an unpaired group
    effective_units: float = 45.0  # the most independent units that a region counts as
    concentration: float = 1.75  # over √t: the Dirichlet parameter of an outcome of share t
    goodman_weight: float = 0.35  # of Goodman's regression in the classical rates
    log_odds_shrinkage: float = 0.5  # of a group that is less segregated than the table
    resolution: float = 0.015  # noise added to each share, over the second largest share


@dataclass(frozen=True)
class ContextualPrior:
    """The contextual model's prior. Its defaults are derived from real tables whose truth is known.

    The individual share is the part of the association between units that is due to the people themselves:
    1 in classical ecological inference, and 0 in the neighbourhood model.

    Parameters
    ----------
    share : float
        The median individual share where the groups explain the outcomes well, as in most votes.
    other_share : float
        The median for turnout, and where the groups leave much unexplained. Give both the same value to
        set the median yourself. Each is below 1.25, and is lowered for groups that hardly vary.
    share_scale : float
        The least scale of the share's logit, which is Student's t. Raise it to trust the median less.
    confounding_scale : float
        The relative standard deviation of a rate of one half, from the bias that the share does not cover.
    loyalty : float
        With ``same``, the prior odds that a voter stays with a party rather than choosing afresh.
    alpha_scale : float
        Standard deviation of the normal prior on a covariate's effect on each logit, per standard
        deviation of the covariate.
    calibration : Calibration
        Internal constants, which a saved result keeps. Leave it out.

    References
    ----------
    Firebaugh, G. (1978). A rule for inferring individual-level relationships from aggregate data.
    *American Sociological Review* 43(4), 557–572.

    Freedman, D. A., Klein, S. P., Sacks, J., Smyth, C. A. and Everett, C. G. (1991). Ecological
    regression and voting rights. *Evaluation Review* 15(6), 673–711.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> model = sm_ei.ei("gore ~ invalid", overseas, "ballots", prior=sm_ei.ContextualPrior(share=0.7))
    >>> type(model).__name__
    'EcologicalInferenceContextual'
    """

    share: float = 0.9
    _: KW_ONLY
    other_share: float = 0.39
    share_scale: float = 0.3
    confounding_scale: float = 0.14
    loyalty: float = 2.8
    alpha_scale: float = 0.25
    calibration: Calibration = field(default=Calibration(), repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "calibration":
                continue
            limit = GREATEST_SHARE if name.endswith("share") else np.inf
            is_positive = name in ("share", "alpha_scale")
            is_number = isinstance(value, int | float | np.number)
            if not (is_number and 0 <= value < limit and (value or not is_positive)):
                minimum = "above 0" if is_positive else "from 0"
                raise ValueError(
                    f"{name} must be a number {minimum} and below {limit:g}, not {value!r}."
                )
            object.__setattr__(self, name, float(value))


@dataclass(frozen=True)
class MarginSummary:
    """The statistics of the margins that the priors depend on.

    Each standard deviation is between units, as a fraction of that between people. Small groups and
    outcomes have little weight, except in ``group_segregations``.
    """

    explained_sd: float  # of the outcomes' fitted values in Goodman's regression
    residual_sd: float  # ρ: of its residuals, net of sampling
    segregation: float  # η: the sd of the groups' shares
    group_segregations: Array
    effective_groups: float  # their effective number (Laakso and Taagepera 1979)
    effective_outcomes: float  # for each seat

    @classmethod
    def from_counts(
        cls, people: Array, counts: Array, regions: Array | None = None, seats: int = 1
    ) -> MarginSummary:
        """Summarise counts by (unit, group) and (unit, outcome): with ``regions``, mostly within them."""
        total = counts.sum(axis=1)
        x, t = (side / side.sum(axis=1, keepdims=True).clip(1e-300) for side in (people, counts))
        regression = GoodmanRegression(x, total, ridge=1e-5, regions=regions)
        weights = regression.weights
        x_mean, t_mean = weights @ x, weights @ t
        overall, residual = (
            (weights @ values**2).sum() / max(1 - t_mean @ t_mean, 1e-9)
            for values in (regression.centre(t), regression.compute_residuals(t))
        )
        residual *= len(x) / max(len(x) - 1 - regression.slope_df, 1)
        between, individual = regression.variances, x_mean * (1 - x_mean) + 1e-12
        eta = np.sqrt([between.sum() / individual.sum(), *between / individual]).clip(0.01)
        return cls(
            float(np.sqrt(max(overall - residual, overall / 50))),
            float(np.sqrt(max(residual - weights @ (1 / np.maximum(total, 1)), 0))),
            float(eta[0]),
            eta[1:],
            max(1 / float(x_mean @ x_mean), 1.05),
            1 / float(t_mean @ t_mean) / seats,
        )


@dataclass(frozen=True)
class ContrastPrior:
    """The priors of s and E for one contrast: all the outcomes, the candidates, or voting against not."""

    median_share: float
    share_scale: float  # of the t distribution of the share's logit
    confounding_scales: Array  # by group
    log_odds_weights: Array  # by group: the fraction of its log odds ratios that it retains

    @classmethod
    def from_summary(
        cls, summary: MarginSummary, kind: ContrastKind, prior: ContextualPrior, is_paired: Array
    ) -> ContrastPrior:
        """``is_paired`` masks the groups that are in ``same``."""
        constants, segregation = prior.calibration, summary.segregation
        residual_sd = np.hypot(summary.residual_sd, _MIN_RESIDUAL_SD)
        # The weight of prior.share against prior.other_share falls as the groups explain less.
        index = residual_sd**2 / (summary.explained_sd + 1e-9)
        if kind is None:
            index *= (summary.effective_groups - 1) / segregation
            weight = 1 / (1 + (index / constants.unknown_threshold) ** 4)
        elif kind == "vote":
            weight = 1 / (1 + (index / constants.vote_threshold) ** 8)
        else:
            weight = 0 if kind == "turnout" else 1
        median = prior.other_share + (prior.share - prior.other_share) * weight

        share_scale = prior.share_scale
        confounding_scales = np.full(len(is_paired), prior.confounding_scale)
        if kind == "turnout":
            share_scale += constants.turnout_scale
        elif kind is None:
            share_scale *= constants.unknown_spread**2
            confounding_scales *= constants.unknown_spread
        elif kind == "loyal":
            median *= constants.loyal_share
            confounding_scales *= constants.loyal_confounding ** np.where(is_paired, 1, 2)
        else:
            # Among many choices, some pairs attract or exclude each other in ways that units hide.
            excess = max(min(summary.effective_groups, summary.effective_outcomes) - 2, 0)
            unexplained = 1 / (1 + (summary.explained_sd / residual_sd) ** 2)
            confounding_scales *= 1 + constants.affinity * excess * unexplained

        median /= 1 + (residual_sd / segregation / constants.noise_threshold) ** 4
        shortfalls = np.maximum(segregation / summary.group_segregations - 1, 0)
        return cls(
            max(median, 0.001),
            share_scale,
            confounding_scales,
            1 / (1 + constants.log_odds_shrinkage * shortfalls),
        )

    @property
    def mean_share(self) -> float:
        return float(self._transform_to_shares(_SHARE_T_PERCENTILES).mean())

    def compute_share_quantiles(self, normal_scores: Array) -> Array:
        return self._transform_to_shares(np.interp(normal_scores, NORMAL_SCORES, _SHARE_T_VALUES))

    def compute_confounding_factors(
        self, table: Array, variates: Array, error_scales: Array
    ) -> Array:
        """Return E, of mean 1, for a mean ``table`` of counts by (group, outcome).

        ``variates`` are standard normals by (group, outcome, draw), and ``error_scales`` are by draw.
        """
        table = table + 1e-12
        rates = table / table.sum(axis=1, keepdims=True)
        sd = self.confounding_scales[:, None] / np.sqrt(2 * (rates + _RARE_RATE))
        sd = np.minimum(sd, _MAX_CONFOUNDING_SD).astype(np.float32)[..., None] * error_scales
        return to_gamma_factors(variates, sd)

    def shrink_log_odds(self, rates: Array, x: Array, baseline: Array | float) -> Array:
        """Shrink rates by (group, outcome, unit) on the log scale, keeping their sums.

        The target is each unit's rates times ``baseline``. A group whose share varies far less than the
        others' absorbs their contextual effects.
        """
        weights, unit_rates = self.log_odds_weights[:, None, None], (x[:, None] * rates).sum(axis=0)
        shrunk = rates**weights * (unit_rates * baseline) ** (1 - weights)
        return shrunk * (rates.sum(axis=1) / shrunk.sum(axis=1))[:, None]

    def _transform_to_shares(self, t_values: Array) -> Array:
        centre = special.logit(self.median_share / GREATEST_SHARE)
        return GREATEST_SHARE * special.expit(centre + self.share_scale * t_values)
