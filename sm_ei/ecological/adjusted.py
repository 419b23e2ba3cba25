"""The results that ``adjusted()`` returns: a fit's contextual posterior, with no parameters."""

from typing import Any, Self

from sm_ei.base.summarised import Contents, Summarised
from sm_ei.base.summary import Note
from sm_ei.ecological.models.contextual.survey_check import SurveyCheck
from sm_ei.ecological.posterior.table import ContextualPosterior
from sm_ei.ecological.summary import format_rate_table
from sm_ei.ecological.table_results import TableResults
from sm_ei.exceptions import UnavailableError
from sm_ei.storage import State, restore, serialize


class AdjustedResults(TableResults, Summarised):
    """What ``results.adjusted()`` returns. Its draws and its ``estimate`` columns are the adjusted ones.

    Attributes
    ----------
    results
        The fit or average that it adjusts.

    References
    ----------
    Freedman, D. A., Klein, S. P., Sacks, J., Smyth, C. A. and Everett, C. G. (1991). Ecological
    regression and voting rights. *Evaluation Review* 15(6), 673–711.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
    >>> results.adjusted().results is results
    True
    """

    method = "contextual"
    _is_adjusted = True
    results: TableResults

    def __init__(self, results: TableResults) -> None:
        self._set_up(results)

    def _set_up(self, results: TableResults, stored: State | None = None) -> None:
        self.results = results.results if isinstance(results, AdjustedResults) else results
        adjusted = results._restore_adjusted(stored) if stored else results.posteriors.adjusted
        self._model_posterior = adjusted
        self._stored = stored or results._stored
        self.seed, self.description = results.seed, results.description

    def __getattr__(self, name: str) -> Any:
        """For a member that only the underlying fit has, raise an error that says what to use."""
        fit_members = dir(vars(self).get("results"))
        if name.startswith("_") or name in dir(self) or name not in fit_members:
            return object.__getattribute__(self, name)  # raises the original error
        raise UnavailableError(
            f"adjusted() has only the tables of rates and their analyses, and no {name!r}. Use "
            f"adjusted().results.{name} for the fitted model's, or fit with model='contextual'.",
            code="adjusted_lacks_member",
        )

    @property
    def converged(self) -> bool:
        """Whether the underlying fit converged."""
        return self.results.converged

    @property
    def _contextual(self) -> ContextualPosterior:
        return self.results._contextual

    @property
    def _survey_check(self) -> SurveyCheck | None:
        return self.results._survey_check

    def _build_contents(self, alpha: float) -> Contents:
        notes: list[Note] = [f"These rates allow for aggregation bias, by {self.adjustment}."]
        notes += filter(None, [self.survey_note])
        if not self.converged:
            notes.append("The fit behind them has NOT converged.")
        title = f"Adjusted rates: {self.description.formula}"
        table = format_rate_table(self.posteriors.sum_by_label(), alpha, title)
        return Contents(table.title, {}, [table], notes)

    def _copy_without_data(self) -> Self:
        saved, results = serialize(self), serialize(self.results._copy_without_data())
        return restore(saved | {"state": saved["state"] | {"results": results}})

    def _get_state(self) -> State:
        # A legacy adjustment may have used another prior than the one stored with the fit.
        adjusted = self._stored if self.legacy_adjustment else None
        return {"results": serialize(self.results), "adjusted": adjusted}

    def _restore(self, state: State) -> None:
        self._set_up(restore(state["results"]), state["adjusted"])
