"""The plots as methods of results. Each method documents and calls one function of this package."""

from collections.abc import Mapping, Sequence
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_flags
from sm_ei.base.draws import Quantity
from sm_ei.ecological.plots import densities, estimates, flows, maps, sensitivity, tomography
from sm_ei.ecological.plots.flow_options import FlowOptions
from sm_ei.ecological.plots.number_format import DEFAULT_NUMBER_FORMAT
from sm_ei.ecological.posterior.table import PosteriorPair
from sm_ei.numerics.normal import SquareNormal
from sm_ei.numerics.progress import with_progress


class PlotMixin:
    """The plot methods of ``TableResults``."""

    @property
    def posteriors(self) -> PosteriorPair:
        raise NotImplementedError

    def _get_rate_mixture(self) -> list[tuple[float, SquareNormal]]:
        """Return the weights and components of the distribution of a unit's two rates, if any."""
        return []

    @with_progress
    @check_flags
    def plot_estimates(
        self,
        alpha: float = 0.05,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
        ax: Axes | None = None,
        labels: Mapping[Any, str] | None = None,
    ) -> Figure:
        """Each estimate and interval within its bounds, with a second posterior's below it, if any.

        A table of over 24 cells is drawn as by ``plot_transfers``.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Give numbers of people, not rates.
        units : labels, mask or Series, optional
            Sum over these units only, or over each level of a Series that is not boolean.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``. By default those of voters,
            if the model has an ``abstain`` and is no transition.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        labels : mapping, optional
            The text to show for groups and outcomes, as for ``plot_flows``.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Duncan, O. D. and Davis, B. (1953). An alternative to ecological correlation. *American
        Sociological Review* 18(6), 665–666.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_estimates().axes[0].get_title()
        'Estimates with 95% intervals'
        """
        return estimates.plot_estimates(self.posteriors, alpha, counts, units, among, ax, labels)

    @with_progress
    @check_flags
    def plot_transfers(
        self,
        alpha: float = 0.05,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
        ax: Axes | None = None,
        labels: Mapping[Any, str] | None = None,
    ) -> Figure:
        """The table as a heat map: how each group divided, with intervals.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        counts : bool
            Give numbers of people, not rates.
        units : labels or mask, optional
            Sum over these units only.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``. By default those of voters,
            if the model has an ``abstain`` and is no transition.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        labels : mapping, optional
            The text to show for groups and outcomes, as for ``plot_flows``.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
        ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_transfers(counts=True).axes[0].get_ylabel()
        'Group'
        """
        return estimates.plot_transfers(
            self.posteriors.reported, alpha, counts, units, among, ax, labels
        )

    @with_progress
    def plot_units(
        self,
        group: str | None = None,
        outcome: str | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Each unit's estimate and interval for one cell, within its bounds.

        Parameters
        ----------
        group, outcome : str, optional
            The cell to show; by default, the first of each. Rates are shares of voters, if the model
            has an ``abstain`` and that is not the outcome.
        alpha : float
            The intervals have level 1 − alpha.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_units("invalid", "gore").axes[0].get_ylabel()
        'Rate of gore among invalid'
        """
        return estimates.plot_units(self.posteriors.reported, group, outcome, alpha, ax)

    @with_progress
    def plot_density(
        self,
        outcome: str | None = None,
        units: Any = None,
        among: Any = None,
        ax: Axes | None = None,
    ) -> Figure:
        """The posterior density of each group's rate of an outcome.

        Parameters
        ----------
        outcome : str, optional
            By default there is a panel for each outcome, or only the first's if there are two or ``ax``
            is given.
        units : labels or mask, optional
            Sum over these units only.
        among : list of outcomes, "voters", "named" or "all", optional
            Give these outcomes as shares of their sum, as in ``estimates``. By default those of voters,
            if the model has an ``abstain`` and is no transition.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Silverman, B. W. (1986). *Density Estimation for Statistics and Data Analysis*. Chapman and
        Hall.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_density().axes[0].get_xlabel()
        'Rate of gore (bars show the bounds)'
        """
        return densities.plot_density(self.posteriors, outcome, units, among, ax)

    @with_progress
    def plot_tomography(self, alpha: float = 0.2, ax: Axes | None = None) -> Figure:
        """Each unit's line of possible rates in a 2×2 table, its interval, and King's contours.

        Parameters
        ----------
        alpha : float
            The intervals have level 1 − alpha.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Examples
        --------
        >>> import sm_ei
        >>> overseas = sm_ei.datasets.load_florida_overseas()
        >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
        >>> results.plot_tomography().axes[0].get_xlabel()
        'Rate of gore among invalid'
        """
        return tomography.plot_tomography(
            self.posteriors.reported, self._get_rate_mixture(), alpha, ax
        )

    @with_progress
    @check_flags
    def plot_sensitivity(
        self,
        quantity: Quantity | None = None,
        threshold: float | None = None,
        alpha: float = 0.05,
        outcome: str | None = None,
        ax: Axes | None = None,
        groups: Sequence[str] | None = None,
        *,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
    ) -> Figure:
        """``sensitivity`` for a quantity, or for each group's rate of an outcome.

        Parameters
        ----------
        quantity : callable, optional
            Takes a table of ``draws`` and gives one number for each.
        threshold : float, optional
            Draws a line at this value, and marks the quantity's ``tipping_point``.
        alpha : float
            The intervals have level 1 − alpha.
        outcome : str, optional
            Without a quantity, the outcome to show; by default the first. Its rates are shares of
            voters, if the model has an ``abstain``.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        groups : list of str, optional
            Without a quantity, the groups to show; by default all.
        counts, units, among : optional
            As for ``estimates``.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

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
        >>> results.plot_sensitivity().axes[0].get_ylabel()
        'Rate of gore'
        """
        return sensitivity.plot_sensitivity(
            self.posteriors, quantity, threshold, alpha, outcome, ax, groups, counts, units, among
        )

    @with_progress
    @check_flags
    def plot_flows(
        self,
        counts: bool = False,
        units: Any = None,
        among: Any = None,
        labels: Mapping[str, str] | None = None,
        colors: Mapping[str, Any] | None = None,
        title: str | None = None,
        sides: Sequence[str] | None = None,
        ax: Axes | None = None,
        *,
        min_share: float = 0,
        focus: str | Sequence[str] | None = None,
        valid_shares: bool = False,
        invalid: str | Sequence[str] | None = None,
        note: str | None = None,
        number_format: str = DEFAULT_NUMBER_FORMAT,
    ) -> Figure:
        """The table as a flow (Sankey) chart, from the groups to the outcomes.

        Both are in the formula's order. A ribbon's width is its number of people, so an impossible cell
        has none. A note under the chart says how uncertain the printed figures are.

        Parameters
        ----------
        counts : bool
            Write numbers of people on the ribbons, not shares of the group.
        units : labels or mask, optional
            Sum over these units only.
        among : list of outcomes, "voters", "named" or "all", optional
            Show only those with these outcomes. By default, everyone.
        labels : mapping, optional
            The text to show for groups and outcomes, by name. The keys ``("group", "rest")`` and
            ``("outcome", "rest")`` tell the two rests apart.
        colors : mapping, optional
            matplotlib colours, by name or label. In a transition, a group and an outcome share one if
            they have the same label, or the same name but for digits.
        title : str, optional
            The chart's heading.
        sides : pair of str, optional
            Headings for the groups and the outcomes, such as ``("2017", "2022")``.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure that is tall enough for the labels.
        min_share : float
            Draw no ribbon with a smaller share of all the people, such as 0.003. The note gives their sum.
        focus : str or list of str, optional
            Draw only the flows from and to this party, by its name or label.
        valid_shares : bool
            Give each party's share of the valid votes, as official results do, not of all the people.
        invalid : str or list of str, optional
            With ``valid_shares``, the groups and outcomes that are blank or spoilt ballots.
        note : str, optional
            The text under the chart. ``$level`` stands for the intervals' level, ``$typical`` and
            ``$widest`` for their widths, and ``$hidden`` for the share of people in ribbons not drawn.
        number_format : str
            An example of the number format: 1234% or 1234.5% as it should be written, such as
            ``"1.234,5 %"``. Flows are in whole percent.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        References
        ----------
        Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
        ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

        Examples
        --------
        >>> import sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> results = sm_ei.ei("o1 + o2 + o3 ~ g1 + g2 + g3", data, "n", transition=True).fit(rng=0)
        >>> figure = results.plot_flows(labels={"g1": "Greens", "o1": "Greens"}, colors={"Greens": "g"})
        >>> figure.savefig("flows.svg")
        """
        options = FlowOptions(
            counts, title, sides, min_share, focus, valid_shares, note, number_format, invalid
        )
        return flows.plot_flows(self.posteriors, options, among, labels, colors, units, ax)

    @with_progress
    def plot_map(
        self,
        geometry: Any,
        group: str | None = None,
        outcome: str | None = None,
        units: Any = None,
        among: Any = None,
        labels: Mapping[str, str] | None = None,
        colors: Mapping[str, Any] | None = None,
        limits: tuple[float, float] | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """A map of one group's rate of one outcome, by unit or by region.

        It needs the ``maps`` extra. A shape with no estimate is hatched, and one where the rate is
        certainly 0 is white.

        Parameters
        ----------
        geometry : GeoSeries or GeoDataFrame
            Indexed by the labels of the table's rows, by the model's ``regions``, or by the levels of
            ``units``. If the table's index only numbers its rows, each of them needs a shape.
        group, outcome : str, optional
            The cell to show; by default, the first of each.
        units : labels, mask, Series or plan, optional
            Show these units only, each level of a Series that is not boolean, or each district of a plan.
        among : list of outcomes, "voters", "named" or "all", optional
            Give the outcome as a share of these, as in ``estimates``. By default of the whole group in a
            transition, and otherwise of its voters, if the model has an ``abstain``.
        labels, colors : mapping, optional
            As for ``plot_flows``. The map is in shades of the outcome's colour.
        limits : pair of float, optional
            The rates at the ends of the colour scale. Use the same limits for maps to be compared.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.

        Returns
        -------
        Figure
            The matplotlib figure that holds the plot.

        Warns
        -----
        DataWarning
            If some estimates have no shape.

        References
        ----------
        King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

        Examples
        --------
        >>> import geopandas, shapely, sm_ei
        >>> data = sm_ei.simulate_rxc(40, rng=0).data
        >>> squares = [shapely.box(k % 8, k // 8, k % 8 + 1, k // 8 + 1) for k in range(40)]
        >>> results = sm_ei.ei("o1 + o2 ~ g1 + g2", data, total="n").fit(rng=0)
        >>> figure = results.plot_map(geopandas.GeoSeries(squares, data.index), "g1", "o2")
        >>> figure.axes[0].get_title()
        'g1 → o2'
        """
        posterior = self.posteriors.reported
        return maps.plot_map(
            posterior, geometry, group, outcome, units, among, labels, colors, limits, ax
        )
