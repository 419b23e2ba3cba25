"""The base class of the two multinomial logit models' results, with residuals for each outcome."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sm_ei.diagnostics.residuals import ResidualJacobian, Residuals
from sm_ei.ecological.data.choices import get_name_index
from sm_ei.ecological.models.logit_predictive import LogitPredictive
from sm_ei.ecological.results import EcologicalResults
from sm_ei.numerics.blocks import Stream, create_generator, split_into_blocks
from sm_ei.storage import State


class LogitResults(EcologicalResults):
    _predictive_at_mode: LogitPredictive

    def _set_up(self, *arguments: Any, tested: int = 0, **options: Any) -> None:
        super()._set_up(*arguments, **options)
        self._tested, self.tested_outcome = tested, self.record.totals.outcome_names[tested]

    def _get_state(self) -> State:
        return super()._get_state() | {"tested": self._tested}

    def _restore(self, state: State, **stored: Any) -> None:
        super()._restore(state, tested=state["tested"])

    @cached_property
    def resid(self) -> pd.DataFrame:
        """Each outcome's quantile residuals at the mode: standard normal if the model is right."""
        observed = self.model.problem.margins.outcome_shares
        columns = {
            name: self._predictive_at_mode.compute_residuals(observed, outcome, 0.5)
            for outcome, name in enumerate(self.record.totals.outcome_names)
        }
        return pd.DataFrame(columns, self.model.rows.labels)

    def for_outcome(self, outcome: str) -> Self:
        """Return this fit with its diagnostics testing that outcome's residuals.

        Parameters
        ----------
        outcome : str
            The outcome's name.

        Returns
        -------
        results
            A new object with the same estimates.

        References
        ----------
        Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. *Journal of
        Computational and Graphical Statistics* 5(3), 236–244.

        Examples
        --------
        >>> import sm_ei
        >>> simulation = sm_ei.simulate_rxc(40, rng=0)
        >>> results = sm_ei.ei(simulation.formula, simulation.data, total="n").fit(draws=0)
        >>> results.for_outcome("o2").tested_outcome
        'o2'
        """
        tested = get_name_index(outcome, self.record.totals.outcome_names, "outcome")
        return self._copy_with(self.model, self.record, self._stored, is_loaded=True, tested=tested)

    @cached_property
    def _residuals(self) -> Residuals:
        model, margins = self.model, self.model.problem.margins
        rng = create_generator(self.seed, Stream.RESIDUALS)
        uniform = rng.random(self.nobs).clip(1e-12)
        # A small region's mode overfits its units, and a posterior draw does not (Johnson 2007).
        predictive = self._predictive_at_mode.draw_random_effects(rng, jointly=True)

        # Differentiate each residual's location and log scale by forward differences.
        size, step = len(self.params), 1e-5
        working = predictive.working + np.vstack([np.zeros(size), step * np.eye(size)])
        perturbed = replace(predictive, working=working)
        moments = [
            np.array(perturbed.compute_moments(units))[:, :, self._tested]
            for units in split_into_blocks(self.nobs, len(working) * size)
        ]
        mean, variance = np.concatenate(moments, axis=1)
        shift = (mean[:, :1] - mean[:, 1:]) / np.sqrt(variance[:, :1]) / step
        log_scale = np.log(variance[:, :1] / variance[:, 1:]) / (2 * step)

        # Whiten by the information that comes from the prior and the other outcomes.
        to_working = np.linalg.inv(predictive.layout.params_matrix)
        information = np.linalg.inv(to_working.T @ self.record.covariance @ to_working)
        information -= shift.T @ shift + 2 * log_scale.T @ log_scale
        eigenvalues, axes = np.linalg.eigh(information)
        whiten = axes / np.sqrt(np.maximum(eigenvalues, 0.5))
        return Residuals(
            predictive.compute_residuals(margins.outcome_shares, self._tested, uniform),
            mean[:, 0],
            np.column_stack([margins.group_shares, predictive.covariates]),
            np.empty((self.nobs, 0)),
            model.rows.labels,
            model.rows.align_values,
            model.total,
            self.seed,
            jacobian=ResidualJacobian(
                shift @ whiten, log_scale @ whiten, 0 * shift, 1.0, prior_is_data=True
            ),
        )
