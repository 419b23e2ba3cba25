"""``run_forensics`` and its results."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.arguments import check_flags
from sm_ei.base import plotting
from sm_ei.base.data_removal import DataRemovable
from sm_ei.base.model import WITHOUT_DATA
from sm_ei.base.summary import Abbreviated, Summary, Table, abbreviate
from sm_ei.exceptions import DataError, UnavailableError
from sm_ei.notices import Notice
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import as_seed
from sm_ei.screening.forensics import plots, wording
from sm_ei.screening.forensics.patterns import ALL_REGIONS, TESTS, Patterns, find_patterns
from sm_ei.screening.forensics.problem import Forensics, read_forensics
from sm_ei.storage import State
from sm_ei.storage.records import as_state, from_state
from sm_ei.storage.version import get_software_versions


def run_forensics(
    data: Any,
    votes: str,
    cast: str,
    roll: str,
    regions: Any = None,
    rng: Any = None,
    **options: Any,
) -> ForensicsResults:
    """Test an election for patterns that many units share, which :func:`screen` cannot detect.

    Turnout and one candidate's share are each tested for too many whole percentages, for a spike at
    any percentage, and for a last digit that is too common. One adjustment covers all the tests.

    Parameters
    ----------
    data : DataFrame
        One row for each unit, ideally a polling station; pandas, polars or Arrow.
    votes, cast, roll : str
        The columns of the candidate's votes, the ballots cast and the registered voters, as reported.
    regions : str or array_like, optional
        Each unit's region. The tests are then also run within each.
    rng : int or Generator, optional
        Ignored, since the p-values are computed and not simulated.
    **options
        ``subset``, ``missing``, ``mismatch``, ``measure`` and ``check_totals``, as for :func:`ei`.

    Returns
    -------
    ForensicsResults
        With ``summary``, ``get_tests``, ``get_spikes`` and the plots.

    References
    ----------
    Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
    falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

    Beber, B. and Scacco, A. (2012). What the numbers say: a digit-based test for election fraud.
    *Political Analysis* 20(2), 211–234.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
    >>> bool(results.get_tests()["flagged"].any())
    False
    """
    as_seed(rng)  # rejects an invalid value
    model = read_forensics(data, votes, cast, roll, regions, **options)
    patterns = find_patterns(model.quantities, model.regions, list(TESTS))
    notes = wording.describe_units(model) + model.rows.list_notices()
    record = ForensicsRecord(model.formula, len(model.rows), notes, get_software_versions())
    return ForensicsResults(model, patterns, record)


@dataclass(frozen=True)
class ForensicsRecord:
    """What a summary shows besides the tests. Saved files store these fields."""

    formula: str
    unit_count: int
    notes: list[Notice]
    versions: dict[str, str]


class ForensicsResults(DataRemovable, Abbreviated):
    """What :func:`sm_ei.run_forensics` returns.

    Attributes
    ----------
    nobs : int
        The number of units read. ``model.audit`` lists the rows that were dropped.
    versions : dict
        The versions of the software that made this result.

    References
    ----------
    Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
    falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
    >>> results.nobs
    67
    """

    def __init__(self, model: Forensics, patterns: Patterns, record: ForensicsRecord) -> None:
        self._set_up(model, patterns, record)

    def _set_up(self, model: Forensics | None, patterns: Patterns, record: ForensicsRecord) -> None:
        self._model, self.patterns, self.record = model, patterns, record
        self.nobs, self.versions = record.unit_count, dict(record.versions)

    @property
    def model(self) -> Forensics:
        """The counts that were read, and their ``audit``."""
        if self._model is None:
            raise UnavailableError(WITHOUT_DATA)
        return self._model

    def _build_facts_table(self, alpha: float) -> Table:
        flag_count = self.patterns.count_flags(alpha)
        facts = {"No. units": f"{self.nobs:,}", "Tests flagged": f"{flag_count:,}"}
        return Table.from_facts(f"Election forensics: {self.record.formula}", facts)

    def _build_brief(self) -> Summary:
        notes = [*wording.describe_findings(self.patterns, 0.05), wording.LIMITS]
        return abbreviate(self._build_facts_table(0.05), notes[:4])

    @check_flags
    def get_tests(self, by_region: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """The tests of whole percentages, spikes and last digits, for turnout and for the share.

        Parameters
        ----------
        by_region : bool
            Give each region's tests, not the whole table's.
        alpha : float
            The familywise error rate, over the tests of the whole table and of all regions.

        Returns
        -------
        DataFrame
            By ``test`` and ``quantity``, after ``region`` if asked. ``excess`` is the observed less
            the expected units, at the most significant spike or digit, and ``statistic`` is its
            z-score. ``pvalue`` allows for the search over spikes or digits, and ``pvalue_adjusted``
            for all the tests too; ``flagged`` follows it. A test with no eligible unit is NaN.

        References
        ----------
        Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
        falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
        >>> list(results.get_tests().index.unique("test"))
        ['whole_percentages', 'spikes', 'last_digits']
        """
        return self.patterns.tabulate_tests(by_region, alpha)

    @check_flags
    def get_spikes(self, by_region: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """The percentages, to one decimal, that significantly many units report.

        Parameters
        ----------
        by_region : bool
            Give each region's spikes, not the whole table's.
        alpha : float
            As for ``get_tests``.

        Returns
        -------
        DataFrame
            The ``region`` if asked, ``quantity``, ``percent``, and the ``observed`` and ``expected``
            units, with each quantity's most significant spike first.

        References
        ----------
        Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
        falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
        >>> list(results.get_spikes())
        ['quantity', 'percent', 'observed', 'expected']
        """
        cells = self.patterns.select_cells(by_region, alpha).query("flagged and test == 'spikes'")
        spikes = cells.assign(percent=cells["cell"] / 10).reset_index(drop=True)
        return self.patterns.label_regions(
            spikes, ["quantity", "percent", "observed", "expected"], by_region
        )

    def plot_fingerprint(self, ax: Axes | None = None, *, region: Any = None) -> Figure:
        """The density of the units' turnout against their share. It is a picture, not a test.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        region : label, optional
            The one region to show.

        Returns
        -------
        Figure
            Every unit counts once, whatever its size.

        References
        ----------
        Klimek, P., Yegorov, Y., Hanel, R. and Thurner, S. (2012). Statistical detection of systematic
        election irregularities. *Proceedings of the National Academy of Sciences* 109(41), 16469–16473.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
        >>> results.plot_fingerprint().axes[0].get_xlabel()
        'Turnout (% of the roll)'
        """
        _, units, title = self._select_region(region)
        return plots.plot_fingerprint(self.model.counts[:, units], title, ax)

    def plot_histogram(
        self,
        quantity: str | None = None,
        ax: Axes | None = None,
        *,
        region: Any = None,
        alpha: float = 0.05,
    ) -> Figure:
        """A histogram in bins of 0.1 point, with each bin's critical value and the spikes labelled.

        Parameters
        ----------
        quantity : {"turnout", "share"}, optional
            By default each has a panel, and a given ``ax`` shows the share.
        ax : matplotlib Axes, optional
            Where to draw; by default, a new figure.
        region : label, optional
            The one region to show.
        alpha : float
            As for ``get_tests``.

        Returns
        -------
        Figure
            It shows what is tested: totals from 100, and rates from 1% to 99%. A bin above the
            band is a flagged spike, and is labelled unless the labels would overlap.

        References
        ----------
        Kobak, D., Shpilkin, S. and Pshenichnikov, M. S. (2016). Integer percentages as electoral
        falsification fingerprints. *The Annals of Applied Statistics* 10(1), 54–73.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
        >>> len(results.plot_histogram().axes)
        2
        """
        quantities = self.model.quantities
        if quantity not in (None, *quantities):
            raise ValueError(f"quantity must be one of {list(quantities)}, not {quantity!r}.")
        code, units, title = self._select_region(region)
        cells = self.patterns.select_cells(code != ALL_REGIONS, alpha)
        spikes = cells[(cells["region"] == code) & (cells["test"] == "spikes")]
        names = [quantity or "share"] if quantity or ax else list(quantities)
        selected = {name: quantities[name][:, units] for name in names}
        return plots.plot_histograms(selected, spikes, alpha, title, ax)

    def _select_region(self, region: Any) -> tuple[int, Array | slice, str]:
        """Return the index of ``region``, its units and a plot's title."""
        if region is None:
            return ALL_REGIONS, slice(None), ""
        labels = [] if self.patterns.regions is None else list(self.patterns.regions)
        if region not in labels:
            message = f"There is no region {region!r}. The first regions are {labels[:10]}."
            raise DataError(message, code="unknown_region")
        units = np.asarray(self.model.regions == region)
        return labels.index(region), units, plotting.escape_label(region)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The whole table's tests, the findings in words, and what they do and do not mean.

        Parameters
        ----------
        alpha : float
            As for ``get_tests``.

        Returns
        -------
        Summary
            Tables and notes, which print as text and convert to HTML, LaTeX or CSV.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> results = sm_ei.run_forensics(florida, votes="bush", cast="n", roll="population")
        >>> results.summary().notices[0].code
        'no_pattern'
        """
        tests = self.patterns.select_tests(False, alpha)
        tables = [
            self._build_facts_table(alpha),
            wording.tabulate_tests("Tests of the whole table", tests),
        ]
        notes = wording.describe_findings(self.patterns, alpha)
        return Summary(tables, [*notes, wording.LIMITS, *self.record.notes])

    def _copy_without_data(self) -> Self:
        notes = [notice.remove_labels() for notice in self.record.notes]
        return self._copy_with(None, self.patterns, replace(self.record, notes=notes))

    def _get_state(self) -> State:
        model = self._model and self._model.to_state()
        return {
            "model": model,
            "patterns": self.patterns.to_state(),
            "record": as_state(self.record),
        }

    def _restore(self, state: State) -> None:
        model = Forensics.from_state(state["model"]) if state["model"] else None
        record = from_state(ForensicsRecord, state["record"])
        self._set_up(model, Patterns.from_state(state["patterns"]), record)
