"""The iterative model and its results."""

from collections.abc import Sequence

from sm_ei.base.summary import Note, Table
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.king.iterative import IterativeBackend
from sm_ei.ecological.models.king.posterior import KingPrior
from sm_ei.ecological.results import EcologicalResults


class EcologicalInferenceIterativeResults(EcologicalResults):
    """A fitted :class:`EcologicalInferenceIterative`.

    Each ``estimate`` is its own cell's fit, with no rescaling, so a group's need not sum to 1. With
    ``among`` they do, since each is then divided by their sum. The cells are drawn independently,
    so an interval that combines several, as ``among`` and ``polarization`` do, ignores that they
    rest on the same data. The totals of ``table(counts=True)`` are the sums of its cells.

    Attributes
    ----------
    params : Series
        Each cell's posterior mode in turn: King's φ1 to φ5, the group's α, and the others' α.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_rxc(40, rng=0)
    >>> results = sm_ei.ei(simulation.formula, simulation.data, total="n", model="iterative").fit(draws=0)
    >>> results.estimates().loc["g1", "estimate"].sum().round(2).item()
    1.0
    """

    method = "iterative"
    _title = "Iterative ecological inference"
    _parameter_note = (
        "Each group and outcome has King's parameters of its own, and the whole has no likelihood. "
        "Test them within one cell only: their covariance between cells is unknown, and shown as 0."
    )

    def _format_rate_tables(
        self, alpha: float, between_share: Sequence[float]
    ) -> tuple[list[Table], list[Note]]:
        tables, notes = super()._format_rate_tables(alpha, between_share)
        if self.record.totals.shape[1] > 2:
            sums = self.estimates()["estimate"].groupby(level="group", sort=False).sum()
            notes.append(
                "Each of the model's rates comes from a fit of its own, so a group's need not sum to "
                f"100%. They sum to {', '.join(f'{v:.1%} for {name}' for name, v in sums.items())}."
            )
        return tables, notes


class EcologicalInferenceIterative(EcologicalModel):
    """King's 2×2 model, fitted to each group against the others and each outcome against the others.

    The fits are independent. So each cell lies within its bounds, but a group's rates
    need not sum to 1, nor the groups' counts to an outcome's total, and the model has no likelihood,
    residuals or predictions. It is here because courts know it; the ``adjusted`` columns have none of
    these faults. Most users build it with :func:`sm_ei.ei` and ``model="iterative"``.

    Parameters
    ----------
    endog, exog : array_like
        A column for each outcome and for each group, as counts or shares of ``total``.
    total : array_like or number
        Each unit's size.
    covariates : array_like, optional
        Covariates for every group, with no constant.
    prior : KingPrior, optional
        The prior of every fit. By default, ``KingPrior()``.
    **options
        ``kind``, ``abstain``, ``missing``, ``mismatch`` and ``measure``, as for :func:`sm_ei.ei`.

    Attributes
    ----------
    nobs : int
        The number of units used.
    audit : DataFrame
        The rows that were dropped or rescaled.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Collingwood, L., Oskooii, K., Garcia-Rios, S. and Barreto, M. (2016). eiCompare: comparing
    ecological inference estimates across EI and EI:R×C. *The R Journal* 8(2), 92–101.

    Examples
    --------
    >>> import sm_ei
    >>> data = sm_ei.simulate_rxc(40, rng=0).data
    >>> outcomes, groups = data[["o1", "o2", "o3"]], data[["g1", "g2", "g3"]]
    >>> sm_ei.EcologicalInferenceIterative(outcomes, groups, data["n"]).exog_names[:2]
    ['phi1[g1, o1]', 'phi2[g1, o1]']
    """

    _results_class = EcologicalInferenceIterativeResults
    _prior_class = KingPrior
    _backend_class = IterativeBackend
