"""The analyses as methods of results. Each method documents and calls one function of this package."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from sm_ei.arguments import check_flags
from sm_ei.base.draws import Quantity
from sm_ei.ecological.analysis import percent_needed
from sm_ei.ecological.analysis.net_flows import compute_net_flows, compute_switch_shares
from sm_ei.ecological.analysis.performance import MIN_COVERAGE, compute_performance
from sm_ei.ecological.analysis.polarization import compute_polarization, compute_top_choices
from sm_ei.ecological.analysis.sensitivity import compute_sensitivity, compute_tipping_point
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.numerics.progress import with_progress


class AnalysisMixin:
    """The analysis methods of ``TableResults``."""

    @property
    def posteriors(self) -> PosteriorPair:
        raise NotImplementedError

    @with_progress
    def polarization(
        self,
        group_a: str | list[str],
        group_b: str | list[str],
        alpha: float = 0.05,
        units: Any = None,
        among: Any = None,
    ) -> pd.DataFrame:
        """Whether two groups differ, and what each one's first choice is.

        The gap and the first choices each have their own probability. ``rest``, ``abstain`` and
        ``pooled`` outcomes are never a first choice, so with only one other outcome there is a gap
        but no first choice.

        Parameters
        ----------
        group_a, group_b : str or list of str
            The two groups to compare. A list is a coalition.
        alpha : float
            The intervals have level 1 − alpha.
        units : labels, mask, Series or plan, optional
            Sum over these units only, over each level of a Series that is not boolean, or over each
            district of a plan: a table with the columns ``unit``, ``district`` and ``share``.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``. By default those of
            voters, if the model has an ``abstain`` and is no transition.

        Returns
        -------
        DataFrame
            By outcome, with these columns:

            - ``gap``, ``ci_*``: the rate of ``group_a`` minus that of ``group_b``, and its interval.
            - ``adjusted*``: the same under the contextual model.
            - ``higher_a``: the probability that the gap is positive.
            - ``first_choice_a``, ``first_choice_b``: the probability that the outcome is that group's
              first choice.
            - ``polarized``: the probability that ``group_a`` prefers ``choice_a`` and ``group_b``
              prefers ``choice_b``, which is the most probable pair of different choices.
            - ``verdict``: text that states a gap whose interval excludes 0, and any first choice with
              a probability of at least 1 − alpha.
            - ``top_a``, ``top_b``, with ``seats`` only: the probability of being among the group's top
              ``seats`` choices. A group then prefers a candidate who is among its own top choices and
              not the other group's.

        References
        ----------
        Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
        Voting Equality*. Cambridge University Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> list(results.polarization("invalid", "rest").index)
        ['gore', 'rest']
        """
        return compute_polarization(self.posteriors, group_a, group_b, alpha, units, among)

    @with_progress
    def top_choices(self, k: int | None = None, units: Any = None) -> pd.DataFrame:
        """Each candidate's probability of being in each group's top k.

        Parameters
        ----------
        k : int, optional
            The number of top ranks; by default, the model's ``seats``.
        units : labels, mask, Series or plan, optional
            As for ``estimates``.

        Returns
        -------
        DataFrame
            A row for each group, within each level of a grouping, and a column for each candidate.

        References
        ----------
        Grofman, B., Handley, L. and Niemi, R. G. (1992). *Minority Representation and the Quest for
        Voting Equality*. Cambridge University Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> results = sm_ei.ei("o1 + o2 + o3 ~ g1", data, total="n").fit(rng=0)
        >>> results.top_choices(2).sum(axis=1).round().to_dict()
        {'g1': 2.0, 'rest': 2.0}
        """
        return compute_top_choices(self.posteriors.reported, k, units)

    @with_progress
    @check_flags
    def performance(
        self,
        plan: Any,
        group: str | list[str],
        candidate: str | None = None,
        *,
        majority: bool = False,
        min_coverage: float = MIN_COVERAGE,
    ) -> pd.DataFrame:
        """Whether the group's preferred candidate won in each district of a plan.

        The votes are those that were cast, with a split unit's divided by its shares. They include the
        units that the fit dropped or rescaled. Only the group's preference is estimated, over the whole
        table.

        Parameters
        ----------
        plan : Series, DataFrame or mapping
            Each unit's district, by the labels of the fitted table; or a table with the columns
            ``unit``, ``district`` and ``share``; or a mapping of such plans by name, or a list.
        group : str or list of str
            The group, or the groups of a coalition.
        candidate : str, optional
            The candidate to evaluate. By default, the one most likely to be the group's first choice.
        majority : bool
            Whether a winner also needs over half of the voters, as where there is a runoff.
        min_coverage : float
            A district is left out if the contest covers a smaller share of its people.

        Returns
        -------
        DataFrame
            By district, within each of several plans. ``group_share`` is the group's share of ``total``.
            ``preferred_share`` is the share of voters who chose ``preferred``, and ``margin`` is that
            share minus the strongest rival's, or with ``seats`` the rival's for the last seat.
            ``winner`` lists as many as there are seats, and is None for
            a tie, or if no one has a required majority. ``won`` says that ``preferred`` is a winner.
            ``probability`` is that of ``preferred`` being the group's choice, and ``coverage`` the share
            of the district's people who are in units whose votes are known.

        Warns
        -----
        DataWarning
            Naming the districts that the contest covers in part, and any unit with votes but no district.
            A district is also left out if candidates who are not in the formula could have won it.

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> results = sm_ei.ei("o1 + o2 ~ g1", data, total="n", abstain="rest").fit(rng=0)
        >>> plan = (data["g1"] > data["g2"]).map({True: "north", False: "south"})
        >>> list(results.performance(plan, "g1").index)
        ['north', 'south']
        """
        return compute_performance(
            self.posteriors.reported, plan, group, candidate, majority, min_coverage
        )

    @with_progress
    @check_flags
    def percent_needed(
        self,
        group: str | list[str],
        alpha: float = 0.05,
        *,
        candidate: str | None = None,
        majority: bool = False,
        units: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The group's share of ``total`` at which its preferred candidate breaks even.

        In each draw, the group and all the others keep their turnout and their votes while
        their shares of the district change. The break-even share is the smallest at which the candidate
        wins: 0 if none of the group is needed, and infinite if no share is enough.

        Without ``units``, the estimate is the pooled table's, and the interval is for any area that
        might be drawn from it: an area's rates may depart from the pooled ones as far as a unit's do.
        With ``units``, both are for the given areas. If ``rest`` holds votes for candidates that the
        formula leaves out, the upper limit allows for one rival who has them all.

        Parameters
        ----------
        group : str or list of str
            The group, or the groups of a coalition.
        alpha : float
            The interval has level 1 − alpha.
        candidate : str, optional
            The candidate to evaluate. By default, the one most likely to be the group's first choice.
        majority : bool
            Whether a winner also needs over half of the voters, as where there is a runoff.
        units : labels, mask, Series or plan, optional
            Take the rates from these units only, from each level of a Series that is not boolean, or
            from each district of a plan. All levels follow the whole table's preferred candidate.

        Returns
        -------
        Series or DataFrame
            ``estimate``, ``ci_lower`` and ``ci_upper``: the break-even share's median and interval, as
            fractions. ``preferred``, with the ``probability`` that it is the group's choice. ``turnout``
            and ``turnout_others``, if the model has an ``abstain``. ``cohesion`` and ``crossover``: the
            candidate's share of the group's voters and of the others'. ``group_share``: the group's
            share of these units. ``none_needed`` and ``never_wins``: the probabilities of the two cases
            with no break-even. For several areas, a DataFrame with a row for each, which is NaN if the
            area lacks either the group or everyone else.

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(200, mean=(0.85, 0.35), rng=0).data
        >>> results = sm_ei.ei("t ~ x", data, total="n", kind="vote").fit(rng=0)
        >>> round(results.percent_needed("x")["estimate"], 1)
        0.3
        """
        posterior = self.posteriors.reported
        areas = percent_needed.build_areas(posterior, group, candidate, units)
        has_turnout = not posterior.totals.voter_mask.all()
        return percent_needed.compute_percent_needed(areas, alpha, majority, has_turnout)

    @with_progress
    @check_flags
    def expected_vote(
        self,
        group: str | list[str],
        shares: Iterable[float] | None = None,
        alpha: float = 0.05,
        *,
        candidate: str | None = None,
        majority: bool = False,
        units: Any = None,
    ) -> pd.DataFrame:
        """The preferred candidate's share of the vote, as the group's share of a district varies.

        Parameters
        ----------
        group : str or list of str
            The group, or the groups of a coalition.
        shares : sequence of floats, optional
            The group's shares of ``total``; by default from 0 to 1 in steps of 0.05.
        alpha, candidate, majority, units : optional
            As for ``percent_needed``.

        Returns
        -------
        DataFrame
            By ``group_share``, within each of several areas: the ``estimate`` with its error and
            interval, and the probability that the candidate ``wins``. Without ``units``, every
            column but ``estimate`` allows for differences between areas. No column allows for changes
            between elections.

        References
        ----------
        Grofman, B., Handley, L. and Lublin, D. (2001). Drawing effective minority districts: a
        conceptual framework and some empirical evidence. *North Carolina Law Review* 79(5), 1383.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_2x2(200, mean=(0.9, 0.3), rng=0).data
        >>> results = sm_ei.ei("t ~ x", data, total="n", kind="vote").fit(rng=0)
        >>> results.expected_vote("x", [0.2, 0.5])["estimate"].round(1).tolist()
        [0.4, 0.6]
        """
        areas = percent_needed.build_areas(self.posteriors.reported, group, candidate, units)
        return percent_needed.compute_expected_vote(areas, shares, alpha, majority)

    @with_progress
    @check_flags
    def sensitivity(
        self,
        quantity: Quantity | None = None,
        *,
        shares: Iterable[float] | None = None,
        alpha: float = 0.05,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
    ) -> pd.DataFrame:
        """The contextual model's estimates with its individual share fixed at each of several values.

        The individual share is the fraction of the unit-level association between groups and outcomes
        that is due to individuals' group membership, not to their units. 0 is the neighbourhood model,
        and 1 the classical assumption of no aggregation bias. At 0 the margins determine the rates, so
        the interval is a point. The adjusted posterior averages these over the share's prior. With
        ``abstain``, only the share for the choice among candidates is fixed. The share for turnout keeps
        its prior, so an interval remains at 0.

        Parameters
        ----------
        quantity : callable, optional
            Takes a table of ``draws`` and gives one number for each. By default, every rate.
        shares : sequence of floats, optional
            Individual shares from 0 to 1.25. By default, eleven values that span that range.
        alpha, counts, units, among : optional
            As for ``estimates``.

        Returns
        -------
        DataFrame
            Indexed by ``individual_share``, and then by (group, outcome) if there is no quantity.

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
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.sensitivity(shares=[0, 1]).loc[0, "estimate"].round(1).tolist()[0]
        0.3
        """
        return compute_sensitivity(self.posteriors, quantity, alpha, counts, units, among, shares)

    @with_progress
    @check_flags
    def tipping_point(
        self,
        quantity: Quantity,
        threshold: float = 0.0,
        alpha: float = 0.05,
        *,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
    ) -> pd.Series:
        """The individual share at which a quantity's interval, or its estimate, reaches a threshold.

        With ``abstain`` it is the share for the choice among candidates, which does not move turnout. For
        a conclusion about turnout, fit turnout alone, with ``kind="turnout"``.

        Parameters
        ----------
        quantity : callable
            Takes a table of ``draws`` and gives one number for each.
        threshold : float
            The value that the conclusion says the quantity is above or below.
        alpha : float
            The interval has level 1 − alpha.
        counts, units, among : optional
            As for ``draws``. For shares of voters, pass ``among="voters"``.

        Returns
        -------
        Series
            ``interval`` and ``estimate``: the share nearest ``typical`` at which each reaches the
            threshold in ``sensitivity``, or NaN if none does. ``prior_probability``: the chance of a
            share at which the interval reaches it. ``typical``, ``typical_lower`` and ``typical_upper``:
            the median and 95% range of the share's prior, which was fitted to real tables like this one.
            ``value``: the quantity's estimate at ``typical``.

        Warns
        -----
        DataWarning
            If the interval includes the threshold even at ``typical``. There is then no conclusion to
            overturn, and ``interval`` is NaN.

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
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> point = results.tipping_point(lambda draws: draws["invalid", "gore"], threshold=0.9)
        >>> print(point["interval"], point["prior_probability"])
        nan 0.0
        """
        curve = compute_sensitivity(self.posteriors, quantity, alpha, counts, units, among)
        return compute_tipping_point(curve, threshold, self.posteriors.get_contextual().shares)

    @with_progress
    def get_net_flows(self, alpha: float = 0.05, units: Any = None) -> pd.DataFrame:
        """The net movement between each pair of parties, in a transition with ``same``.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        units : labels, mask, Series or plan, optional
            As for ``estimates``.

        Returns
        -------
        DataFrame
            By (group, outcome), for each cell that is not in ``same``: the flow from the group to
            the outcome minus the reverse flow, as ``estimate``, ``std_err`` and ``ci_*``. So each pair
            appears twice, with opposite signs. A party that is on one side only has its gross flows.

        References
        ----------
        Blumen, I., Kogan, M. and McCarthy, P. J. (1955). *The Industrial Mobility of Labor as a
        Probability Process*. Cornell University Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> same = {"g1": "o1", "g2": "o2", "g3": "o3"}
        >>> results = sm_ei.ei("o1 + o2 + o3 ~ g1 + g2 + g3", data, "n", same=same).fit(rng=0)
        >>> net = results.get_net_flows()["estimate"]
        >>> print(round(net["g1", "o2"] + net["g2", "o1"]))
        0
        """
        return compute_net_flows(self.posteriors.primary, alpha, units)

    @with_progress
    def get_switch_shares(self, alpha: float = 0.05, units: Any = None) -> pd.DataFrame:
        """The share of all voters who switched, in a transition with ``same``.

        Everyone outside the cells of ``same`` has switched, so pair any columns of other parties too.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        units : labels, mask, Series or plan, optional
            As for ``estimates``.

        Returns
        -------
        DataFrame
            ``estimate``, ``std_err`` and ``ci_*``, among those who "voted in both" votes and among those
            who "voted in either". The second counts a move to or from ``abstain`` as a switch.

        References
        ----------
        Blumen, I., Kogan, M. and McCarthy, P. J. (1955). *The Industrial Mobility of Labor as a
        Probability Process*. Cornell University Press.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> same = {"g1": "o1", "g2": "o2", "g3": "o3"}
        >>> results = sm_ei.ei("o1 + o2 + o3 ~ g1 + g2 + g3", data, "n", same=same).fit(rng=0)
        >>> results.get_switch_shares().index.tolist()
        ['voted in both', 'voted in either']
        """
        return compute_switch_shares(self.posteriors.primary.sums(units), alpha)
