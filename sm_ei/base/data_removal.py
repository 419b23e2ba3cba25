"""``remove_data`` and ``save(remove_data=True)``, for every kind of result."""

from typing import IO, Self

from sm_ei.arguments import check_flag
from sm_ei.numerics.progress import with_progress
from sm_ei.storage import FileName, Saveable


class DataRemovable(Saveable):
    """A result that can be saved without its units' data and labels."""

    def _copy_without_data(self) -> Self:
        raise NotImplementedError

    @with_progress
    def remove_data(self) -> None:
        """Delete the units' data and labels.

        The parameters, the aggregate results and the summary remain, and a regression can still
        ``predict`` new rows.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.remove_data()
        >>> results.nobs
        66
        """
        self.__dict__ = self._copy_without_data().__dict__

    @with_progress
    def save(self, fname: FileName | IO[bytes], remove_data: bool = False) -> None:
        """Save to a path or an open binary file, in a form that every later release opens.

        Parameters
        ----------
        fname : path or binary file
            Where to write.
        remove_data : bool
            Leave the units' data and labels out of the file; this object keeps them.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
        >>> results.save("fit.pickle", remove_data=True)
        >>> sm_ei.load("fit.pickle").params.equals(results.params)
        True
        """
        check_flag(remove_data, "remove_data")
        Saveable.save(self._copy_without_data() if remove_data else self, fname)
