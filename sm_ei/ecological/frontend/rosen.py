"""Rosen's model and its results."""

from sm_ei.ecological.frontend.logit_results import LogitResults
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.rosen.backend import RosenBackend
from sm_ei.ecological.models.rosen.prior import RxCPrior


class EcologicalInferenceRxCResults(LogitResults):
    """A fitted :class:`EcologicalInferenceRxC`.

    The diagnostics test the first outcome's residuals; ``for_outcome`` chooses another.

    Attributes
    ----------
    params : Series
        The posterior mode: each group's logits against the last outcome, each group's logit θ, then
        the covariates' effects on the logits.
    tested_outcome : str
        The outcome whose residuals the diagnostics test.

    References
    ----------
    Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
    ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

    Examples
    --------
    >>> import sm_ei
    >>> simulation = sm_ei.simulate_rxc(40, rng=0)
    >>> results = sm_ei.ei(simulation.formula, simulation.data, total="n", model="rosen").fit(draws=0)
    >>> results.estimates().index[0]
    ('g1', 'o1')
    """

    method = "rosen"
    _title = "R×C ecological inference"
    _parameter_note = (
        "Each logit is a group's log odds of an outcome against the last one, theta is the "
        "correlation between two of its people in one unit, and each alpha is a covariate's effect "
        "on a logit."
    )


class EcologicalInferenceRxC(EcologicalModel):
    """The Dirichlet-multinomial model of Rosen, Jiang, King and Tanner (2001), for up to 15×15.

    In each unit, each group's rates are Dirichlet round a mean that is a multinomial logit of the
    covariates, and its people's outcomes are multinomial. So ``total`` must count people. Most
    users build it with :func:`sm_ei.ei` and ``model="rosen"``.

    Parameters
    ----------
    endog, exog : array_like
        A column for each outcome and for each group, as counts or shares of ``total``.
    total : array_like or number
        Each unit's size.
    covariates : array_like, optional
        Covariates for every group, with no constant.
    prior : RxCPrior, optional
        By default, ``RxCPrior()``. ``RxCPrior.eipack()`` reproduces a run of R's eiPack.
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
    Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
    ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

    Examples
    --------
    >>> import sm_ei
    >>> data = sm_ei.simulate_rxc(40, rng=0).data
    >>> outcomes, groups = data[["o1", "o2", "o3"]], data[["g1", "g2", "g3"]]
    >>> sm_ei.EcologicalInferenceRxC(outcomes, groups, data["n"]).nobs
    40
    """

    _results_class = EcologicalInferenceRxCResults
    _prior_class = RxCPrior
    _backend_class = RosenBackend
