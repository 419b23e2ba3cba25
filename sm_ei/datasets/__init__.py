"""The data of the two papers on Florida's presidential election of 2000."""

from importlib import resources

import numpy as np
import pandas as pd

_CANDIDATES = [
    "bush",
    "gore",
    "browne",
    "nader",
    "harris",
    "hagelin",
    "mcreynolds",
    "phillips",
    "moorehead",
]


def _read_csv(name: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(name).open("rb") as file:
        return pd.read_csv(file, index_col="county")


def load_florida_overseas() -> pd.DataFrame:
    """The overseas absentee ballots counted in each county.

    The columns are ``ballots``, how many of them were ``invalid``, and the votes for ``gore``,
    ``bush`` and ``other`` candidates. Ten counties had none.

    This is a reconstruction, not Imai and King's own file. The votes are the certified county
    returns with overseas ballots less those without. The invalid ballots, as the New York Times
    coded them, were recovered from the slopes of the lines in the authors' tomography figure. One
    could belong to Dixie or Desoto, and is given to Dixie. The table matches the paper's totals,
    its table 4 and its bounds on the margin.

    Returns
    -------
    DataFrame
        The 67 counties, by name.

    References
    ----------
    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> overseas[["ballots", "invalid"]].sum().to_dict()
    {'ballots': 2490, 'invalid': 680}
    """
    return _read_csv("florida_overseas_2000.csv")


def load_florida_2000() -> pd.DataFrame:
    """Each county's votes for ten candidates, and its demography.

    Besides the raw columns there are ``n``, all votes less Buchanan's, and the eleven covariates
    of Smith's table 5: ``lpop``, ``lblac`` and ``lhisp`` (logs of the population and of the black
    and Hispanic proportions), ``whit``, ``o65``, ``hsed`` and ``coll`` (proportions), ``inco``
    (mean income in dollars), and ``pbush``, ``pbrow`` and ``pnade`` (shares of ``n``).

    The figures are the Florida Division of Elections' provisional returns and the US Census
    Bureau's, as printed in Smith's tables 1 to 4.

    Returns
    -------
    DataFrame
        The 67 counties, by name.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> print(florida.loc["Palm Beach", "buchanan"])
    3407
    """
    raw = _read_csv("florida_2000.csv")
    votes = raw[_CANDIDATES].sum(axis=1)
    return raw.assign(
        n=votes,
        lpop=np.log(raw["population"]),
        whit=raw["white_pct"] / 100,
        lblac=np.log(raw["black_pct"] / 100),
        lhisp=np.log(raw["hispanic_pct"] / 100),
        o65=raw["over65_pct"] / 100,
        hsed=raw["highschool_pct"] / 100,
        coll=raw["college_pct"] / 100,
        inco=raw["income"],
        pbush=raw["bush"] / votes,
        pbrow=raw["browne"] / votes,
        pnade=raw["nader"] / votes,
    )
