"""Step 3: each unit's rates at individual shares of 0 (neighbourhood) and 1 (classical)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sm_ei.ecological.margins import Margins
from sm_ei.ecological.models.contextual.association import Association
from sm_ei.ecological.models.contextual.prior import (
    ContextualPrior,
    ContrastKind,
    ContrastPrior,
    MarginSummary,
)
from sm_ei.ecological.models.goodman import GoodmanRegression
from sm_ei.ecological.models.logits import LogitLayout
from sm_ei.ecological.problem import Problem
from sm_ei.numerics import Array
from sm_ei.numerics.raking import rake_exactly

EPSILON = 1e-24
# A group whose share has this variance between units has its slopes halved in Goodman's regression.
_GOODMAN_RIDGE = 1e-4
# The sd of a group's rates between units, over the residual one. With it, the 95% intervals of
# real units' cells cover at least 90% in every family.
_UNIT_SCALE = 2.0
_MIN_OBSERVED_SHARE = 0.1


@dataclass(frozen=True)
class Contrasts:
    """The comparisons between outcomes that each have an individual share.

    Usually there is one, among all the outcomes. With ``abstain_index`` there are two: among the
    candidates, and of voting against abstaining.
    """

    priors: list[ContrastPrior]
    abstain_index: int | None

    @classmethod
    def from_problem(
        cls, problem: Problem, prior: ContextualPrior, association: Association
    ) -> Contrasts:
        spec, people, regions = problem.spec, association.people, association.regions
        counts = association.people_scale * association.counts

        # Allocated votes say nothing of any one unit, so the priors' variances grow as the rest shrink.
        spread = max(1 - spec.allocated_share, _MIN_OBSERVED_SHARE) ** -0.5
        prior = replace(
            prior,
            share_scale=spread * prior.share_scale,
            confounding_scale=spread * prior.confounding_scale,
        )
        is_paired = np.isin(association.layout.group_order, [group for group, _ in spec.same])

        def build_prior(contrast_counts: Array, kind: ContrastKind) -> ContrastPrior:
            summary = MarginSummary.from_counts(people, contrast_counts, regions, spec.seats)
            return ContrastPrior.from_summary(summary, kind, prior, is_paired)

        # In a transition, abstention is as individual as a vote, so it takes no turnout prior.
        if spec.transition:
            return cls([build_prior(counts, "loyal" if spec.same else "transition")], None)
        if not spec.abstain:
            return cls([build_prior(counts, spec.kind)], None)
        if spec.kind != "vote" or counts.shape[1] == 2:
            return cls([build_prior(counts, "turnout")], None)
        formula_index = problem.margins.outcome_names.index(spec.abstain)
        abstain = association.layout.outcome_ranks[formula_index]
        votes, turnout = _split_turnout(counts, abstain)
        return cls([build_prior(votes, "vote"), build_prior(turnout, "turnout")], abstain)

    @property
    def mean_shares(self) -> Array:
        return np.array([prior.mean_share for prior in self.priors])

    @property
    def factor_columns(self) -> tuple[slice, ...]:
        """Each contrast's columns in ``LatentDraws.confounding_factors``."""
        return (slice(-1),) if self.abstain_index is None else (slice(-2), slice(-2, None))

    def split_table(self, table: Array) -> tuple[Array, ...]:
        """Return each contrast's table, from one by (group, outcome)."""
        return (table,) if self.abstain_index is None else _split_turnout(table, self.abstain_index)

    def interpolate(
        self, neighbourhood: Array, classical: Array, shares: Array, factors: Array | None = None
    ) -> Array:
        """Return (s × classical + (1 − s) × neighbourhood) × E, with each contrast's s and E."""

        def interpolate_contrast(contrast: int, start: Array, end: Array) -> Array:
            individual = end * shares[contrast]
            rates = individual + start * (1 - shares[contrast])
            individual *= 0.05  # this floor keeps a rate positive at a share above 1
            np.maximum(rates, individual, out=rates)
            if factors is not None:
                rates *= factors[:, self.factor_columns[contrast]]
            return rates

        if (abstain := self.abstain_index) is None:
            return interpolate_contrast(0, neighbourhood, classical)
        starts, ends = _split_turnout(neighbourhood, abstain), _split_turnout(classical, abstain)
        votes, turnout = (
            interpolate_contrast(k, *map(normalise_rates, (starts[k], ends[k]))) for k in range(2)
        )
        turnout = normalise_rates(turnout)
        votes *= turnout[:, :1] / (votes.sum(axis=1, keepdims=True) + EPSILON)
        return np.concatenate([votes[:, :abstain], turnout[:, 1:], votes[:, abstain:]], axis=1)


@dataclass(frozen=True)
class EndpointRates:
    """The draw-independent inputs of the units' tables. Arrays are in sorted order, with the units last."""

    layout: LogitLayout
    contrasts: Contrasts
    people: Array  # (group, unit)
    counts: Array  # (outcome, unit)
    covariates: Array  # (column, unit)
    regions: Array
    neighbourhood: Array  # t: rates by (group or 1, outcome, unit)
    classical: Array  # q: rates by (group, outcome, unit)
    effective_people: Array  # (group, unit): the multinomial size that has the variance of U
    support: Array | None  # with zeros=, a mask of the (group, outcome, unit) that can be positive
    has_integer_margins: bool

    @classmethod
    def from_association(
        cls, association: Association, contrasts: Contrasts, prior: ContextualPrior
    ) -> EndpointRates:
        layout, margins = association.layout, association.problem.margins
        constants = prior.calibration
        people = np.ascontiguousarray(association.people.T)
        counts = np.ascontiguousarray(association.counts.T)
        total = people.sum(axis=0)
        x, t = people / total, counts / total

        # The classical rates: the tempered fit's, shrunk, averaged with Goodman's, and raked below.
        fit = association.tempered_fit
        offsets = fit.offsets.take(association.regions, axis=2)
        parameters = layout.split(fit.mode.point[None])
        rates = layout.compute_rates(parameters, association.covariates, offsets)[..., 0]
        is_vote = np.arange(len(t)) != contrasts.abstain_index
        odds = layout.sort_cells(compute_loyalty_odds(margins, prior))[..., None]
        rates[:, is_vote] = contrasts.priors[0].shrink_log_odds(
            rates[:, is_vote], x, odds[:, is_vote]
        )
        if not association.has_regions:  # one regression would ignore the regions' differences
            rates += constants.goodman_weight * (compute_goodman_rates(rates, x, t, total) - rates)
        rates *= t > 0

        # The neighbourhood rates: the unit's outcome shares, raked with any zeros and loyalty.
        neighbourhood, support = t[None], None
        if margins.spec.zeros:
            support = layout.sort_cells(np.moveaxis(margins.ordered.bounds()[1], 0, 2)) > 0
        else:  # so that a group has rates even in a unit where it is absent
            x = (x + 1e-9) / (1 + 1e-9 * len(x))
        if margins.spec.zeros or margins.spec.same:
            neighbourhood = normalise_rates(rake_rates(neighbourhood * odds, x, t, support))

        scale = association.people_scale
        summary = MarginSummary.from_counts(people.T, scale * counts.T, association.regions)
        sizes, unit_variance = scale * people, (_UNIT_SCALE * summary.residual_sd) ** 2
        all_counts = np.vstack([people, counts])
        return cls(
            layout,
            contrasts,
            people=people,
            counts=counts,
            covariates=np.ascontiguousarray(association.covariates.T),
            regions=association.regions,
            neighbourhood=neighbourhood,
            classical=normalise_rates(rake_rates(rates, x, t, support)),
            effective_people=sizes / (1 + sizes * unit_variance),
            support=support,
            has_integer_margins=scale == 1
            and np.abs(all_counts - all_counts.round()).max() <= 1e-6,
        )

    @cached_property
    def margin_shares(self) -> tuple[Array, Array]:
        """The groups' shares x and the outcomes' shares t."""
        total = self.people.sum(axis=0)
        return self.people / total, self.counts / total

    def compute_mean_tables(self, shares: Array) -> Array:
        """Return raked counts by (group, outcome, unit) without G, E and U, at each contrast's share."""
        rates = self.contrasts.interpolate(self.neighbourhood, self.classical, shares)
        return rake_rates(rates, self.people, self.counts, self.support)

    def approximate_sums(self) -> Array:
        """Return counts by (group, outcome) at the mean shares, without raking."""
        rates = self.contrasts.interpolate(
            self.neighbourhood, self.classical, self.contrasts.mean_shares
        )
        return np.einsum("rcu,ru->rc", rates, self.people)


def compute_loyalty_odds(margins: Margins, prior: ContextualPrior) -> Array:
    """Return the odds by (group, outcome) of the mover-stayer model. Without ``same`` they are 1.

    A voter either stays, or chooses in proportion to the outcomes' shares (Blumen, Kogan and McCarthy
    1955). So the smaller a party is, the higher is the odds ratio of its cell. The result is scaled so
    that, times the outcomes' shares, it gives rates that meet the overall margins.
    """
    odds, shares = np.ones(margins.shape), margins.outcomes.sum(axis=0) / margins.total.sum()
    for group, outcome in margins.spec.same:
        # Real tables gain nothing from a prior that non-voters stay at home.
        if margins.outcome_names[outcome] != margins.spec.abstain:
            odds[group, outcome] += prior.loyalty / shares[outcome]
    groups = margins.groups.sum(axis=0) / margins.total.sum()
    return rake_exactly(odds * shares, groups, shares) / np.outer(groups, shares)


def compute_goodman_rates(rates: Array, x: Array, t: Array, total: Array) -> Array:
    """Add to a fit's rates, by (group, outcome, unit), Goodman's regression of its residuals.

    The result is Goodman's estimate with the fit's covariate effects. That can be negative, so no rate
    may fall by more than half.
    """
    residuals = t - (x[:, None] * rates).sum(axis=0)
    changes = GoodmanRegression(x.T, total, _GOODMAN_RIDGE).estimate_rates(residuals.T)
    corrected = np.maximum(rates + changes[..., None], rates / 2) * (rates > 0)
    return corrected / corrected.sum(axis=1, keepdims=True)


def normalise_rates(rates: Array) -> Array:
    return rates * (1 / (rates.sum(axis=1, keepdims=True) + EPSILON))


def rake_rates(rates: Array, row_sums: Array, column_sums: Array, support: Array | None) -> Array:
    """Rake to the margins. Any rate may be 0, so 1e-12 of the unit's outcome shares is added first."""
    rates = rates + 1e-12 * column_sums / column_sums.sum(axis=0)
    return rake_exactly(rates if support is None else rates * support, row_sums, column_sums)


def _split_turnout(values: Array, abstain_index: int) -> tuple[Array, Array]:
    """Split the outcomes, on axis 1, into the candidates and the pair (voted, abstained)."""
    votes = np.delete(values, abstain_index, axis=1)
    return votes, np.stack([votes.sum(axis=1), values[:, abstain_index]], axis=1)
