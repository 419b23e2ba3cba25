"""The result of a contest as it was counted, with the units that the fit dropped or rescaled."""

import numpy as np
import pandas as pd

from sm_ei.ecological.data.returns import Returns
from sm_ei.ecological.data.sides import REST
from sm_ei.ecological.margins import divide
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.problem import Problem


class ActualResult:
    """``rates`` are of the selected outcomes.

    ``leaders`` are the candidates who placed for a seat, and ``tied`` those level for the last one.
    ``majorities`` are the candidates who had over half of the voters.
    ``unnamed_could_win`` is whether the candidates not in the formula had as many votes as a winner.
    ``dropped_share`` is the share of the voters who are in units that the fit dropped.
    The ``unit_`` attributes hold each unit's share of the first group, rates, and the rates' denominator.
    """

    def __init__(self, problem: Problem, selected: AggregateDraws, members: list[str]) -> None:
        returns, margins = Returns.from_problem(problem), problem.margins
        names, spec, known = margins.outcome_names, margins.spec, returns.known
        indices = list(map(names.index, selected.outcome_names))
        counts, sizes = returns.among(indices)
        participants = returns.voters.copy()
        if not spec.abstain:
            participants[known] = sizes
        self.rates = pd.Series(returns.rates(indices), selected.outcome_names)
        self.participation = returns.compute_rate_per_person(participants)

        votes = pd.DataFrame(returns.outcomes[known], columns=names).sum().round(3)
        ranked = votes.drop([*spec.pooled, *selected.spec.non_voters], errors="ignore")
        ranked = ranked.sort_values(ascending=False)
        best_loser, voter_count = max(ranked[spec.seats :], default=-1), returns.voters[known].sum()
        self.leaders = list(ranked.index[ranked > best_loser])
        is_tied = (ranked == best_loser) & (len(self.leaders) < spec.seats)
        self.tied = list(ranked.index[is_tied])
        self.majorities = set(ranked.index[ranked > voter_count.round(3) / 2])
        has_unnamed = REST in spec.pooled and spec.abstain != REST and spec.seats == 1
        self.unnamed_could_win = has_unnamed and votes[REST] >= ranked.max()
        self.dropped_share = 1 - returns.voters[problem.rows.positions].sum() / voter_count

        people = returns.groups[:, np.isin(margins.group_names, members)].sum(axis=1)
        self.unit_shares, self.unit_sizes = divide(people, returns.total)[known], sizes
        self.unit_rates = pd.DataFrame(divide(counts, sizes[:, None]), columns=self.rates.index)

    def get_result(self, candidate: str, needs_majority: bool) -> str:
        """Return "won", "led" without a required majority, "tied" or "lost"."""
        if candidate in self.leaders:
            return "led" if needs_majority and candidate not in self.majorities else "won"
        return "tied" if candidate in self.tied else "lost"
