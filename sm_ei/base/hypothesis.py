"""The result of a hypothesis test."""

import html
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """The result of a hypothesis test.

    Attributes
    ----------
    name : str
        The test's name.
    statistic, pvalue : float
        The statistic and its p-value.
    df : int or None
        The statistic's degrees of freedom, if it has any.
    null : str
        The null hypothesis, in words.
    method : str
        How the p-value was computed.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit(rng=0)
    >>> results.test_lmbda(0.5).null
    'lmbda is 0.5'
    """

    name: str
    statistic: float
    pvalue: float
    df: int | None
    null: str
    method: str

    def __repr__(self) -> str:
        df = "" if self.df is None else f" on {self.df} df"
        return (
            f"{self.name}\nNull: {self.null}.\n"
            f"Statistic {self.statistic:.4g}{df}, p-value {self.pvalue:.3g} ({self.method})."
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
