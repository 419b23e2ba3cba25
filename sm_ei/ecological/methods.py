"""``compare_methods``: fits each customary method to a result's problem.

This module is above the models, since it fits them. ``analysis.comparison`` builds the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from sm_ei.arguments import check_count
from sm_ei.ecological.analysis.comparison import ComparisonLayout, MethodEstimates
from sm_ei.ecological.analysis.error_rates import METHODS
from sm_ei.ecological.models import classical
from sm_ei.ecological.models.backend import MAX_DRAWS, Backend
from sm_ei.ecological.models.king.backend import KingBackend
from sm_ei.ecological.models.king.iterative import IterativeBackend, find_boundary_outcomes
from sm_ei.ecological.models.king.posterior import KingPrior
from sm_ei.ecological.models.rosen.backend import RosenBackend
from sm_ei.ecological.models.rosen.prior import RxCPrior
from sm_ei.ecological.posterior.coalitions import with_coalitions
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.exceptions import DataError
from sm_ei.numerics.blocks import serial_blas

# An outcome with under this share of the compared votes may be omitted from King's model, which
# changes the other outcomes' shares by less than this.
_RARE_SHARE = 0.01


@dataclass(frozen=True)
class Comparison:
    """The options of ``compare_methods``, the fits that it can reuse, and each method's estimator."""

    layout: ComparisonLayout
    adjusted: AggregateDraws
    legacy_adjustment: str | None
    existing_fit: tuple[Backend, EcologicalRecord] | None
    draws: int
    seed: int
    threshold: float
    prior: RxCPrior | KingPrior | None

    @serial_blas
    def tabulate(self, methods: Sequence[str] | None) -> pd.DataFrame:
        """Return the table of ``results.compare_methods``."""
        names = list(METHODS if methods is None else np.atleast_1d(methods).tolist())
        if not names or not set(names) <= set(_ESTIMATORS) or len(set(names)) < len(names):
            raise ValueError(f"methods must name some of {list(_ESTIMATORS)}, each once: {names}.")
        if not isinstance(self.prior, RxCPrior | KingPrior | None):
            raise ValueError(f"prior must be an RxCPrior or a KingPrior, not {self.prior!r}.")
        classical.check_threshold(self.threshold)
        checked = replace(self, draws=check_count(self.draws, "draws", 0, MAX_DRAWS))
        return self.layout.tabulate({name: checked.estimate(name) for name in names})

    def estimate(self, method: str) -> MethodEstimates:
        """Return the method's estimates, or NaN with a note if it cannot fit this problem."""
        try:
            return _ESTIMATORS[method](self)
        except DataError as error:
            return self.layout.create_estimates().add_note(str(error))

    def estimate_contextual(self) -> MethodEstimates:
        estimates = self.layout.summarise_draws(with_coalitions(self.adjusted, self.layout.groups))
        if adjustment := self.legacy_adjustment:
            estimates.add_note(f"This saved result was adjusted by {adjustment}.")
        return estimates

    def estimate_rosen(self) -> MethodEstimates:
        if (record := self._get_existing_record(RosenBackend)) is None:
            prior = self.prior if isinstance(self.prior, RxCPrior) else RxCPrior()
            backend = RosenBackend(self.layout.pooled_problem, prior)
            backend.list_param_names()  # raises if the model cannot fit this problem
            record = backend.estimate(self.draws, self.seed)
        return self.layout.summarise_draws(record.totals, record.problems)

    def estimate_king(self) -> MethodEstimates:
        """On a 2×2 table, the iterative model is one fit of King's model."""
        if (shape := self.layout.problem.margins.shape) != (2, 2):
            raise DataError(f"King's model needs a 2×2 table, not {shape}. Use 'iterative'.")
        return self.estimate_iterative()

    def estimate_iterative(self) -> MethodEstimates:
        layout, problem, omitted = self.layout, self.layout.pooled_problem, []
        boundary_outcomes = find_boundary_outcomes(problem.margins)
        record = self._get_existing_record(IterativeBackend, KingBackend)
        if record is None:
            # King's model is slow on rare outcomes at the boundary, and often fails.
            omitted = [name for name in self._list_rare_outcomes() if name in boundary_outcomes]
            prior = self.prior if isinstance(self.prior, KingPrior) else KingPrior()
            hidden_groups = [
                name for name in problem.margins.group_names if name not in layout.groups
            ]
            backend = IterativeBackend(problem, prior, omitted, hidden_groups)
            record = backend.estimate(self.draws, self.seed)
        estimates = layout.summarise_draws(record.totals, record.problems, omitted)
        for name in set(boundary_outcomes) & set(layout.outcomes):
            cause = "In over a quarter of the units no one or everyone has this outcome"
            effect = "so the interval is likely to be too narrow"
            if name in omitted:
                effect = "and it is too rare for King's model"
            estimates.add_note(f"{cause}, {effect}.", np.s_[:, layout.outcomes.index(name)])
        return estimates

    def estimate_goodman(self) -> MethodEstimates:
        estimator = partial(classical.estimate_goodman_rates, alpha=self.layout.alpha)
        estimates = self.layout.apply_estimator(estimator)
        rates = estimates.values[0]
        is_undefined, is_impossible = np.isnan(rates), np.abs(rates - 0.5) > 0.5 + 1e-9
        estimates.add_note(
            "The regression gives this group no one among these outcomes.", is_undefined
        )
        return estimates.add_note("This is impossible: it is outside 0 to 100%.", is_impossible)

    def estimate_homogeneous(self) -> MethodEstimates:
        layout, threshold = self.layout, self.threshold
        estimator = partial(
            classical.estimate_homogeneous_rates, alpha=layout.alpha, threshold=threshold
        )
        estimates = layout.apply_estimator(estimator)
        has_units = classical.is_homogeneous(layout.problem.margins, threshold).sum(axis=0) > 0
        no_estimate, no_interval, _ = np.isnan(estimates.values)
        level = f"at least {100 * threshold:g}% this group"
        has_one_unit, has_no_voters = no_interval & ~no_estimate, no_estimate & has_units[:, None]
        estimates.add_note(f"No unit is {level}.", ~has_units)
        estimates.add_note(f"Only one unit is {level}, so there is no interval.", has_one_unit)
        return estimates.add_note(
            f"No one has these outcomes where a unit is {level}.", has_no_voters
        )

    def _get_existing_record(self, *classes: type[Backend]) -> EcologicalRecord | None:
        """Return the results' record if it is of one of ``classes``, with these groups and prior."""
        if self.existing_fit is None or any(
            len(members) > 1 for members in self.layout.groups.values()
        ):
            return None
        backend, record = self.existing_fit
        is_same_family = isinstance(self.prior, KingPrior) == isinstance(backend.prior, KingPrior)
        has_other_prior = is_same_family and self.prior not in (None, backend.prior)
        return record if isinstance(backend, classes) and not has_other_prior else None

    def _list_rare_outcomes(self) -> list[str]:
        """Return the outcomes that may be omitted. Shares of ballots need every outcome."""
        margins = self.layout.pooled_problem.margins
        outcomes = [name for name in self.layout.outcomes if name in margins.outcome_names]
        if margins.shape[1] == 2 or margins.spec.seats > 1:
            return []
        votes = dict(zip(margins.outcome_names, margins.outcomes.sum(axis=0), strict=True))
        min_votes = _RARE_SHARE * sum(votes[name] for name in outcomes)
        voter_outcomes = self.layout.posterior.totals.voter_outcomes
        return [name for name in outcomes if votes[name] < min_votes and name in voter_outcomes]


_ESTIMATORS = {
    "contextual": Comparison.estimate_contextual,
    "rosen": Comparison.estimate_rosen,
    "iterative": Comparison.estimate_iterative,
    "goodman": Comparison.estimate_goodman,
    "homogeneous": Comparison.estimate_homogeneous,
    "king": Comparison.estimate_king,
}
