"""The formula functions that sm_ei adds to ``statsmodels.formula.api``, and the screen.

The models are imported when first used, so that importing sm_ei costs almost nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sm_ei.arguments import MODEL_KEYWORDS, check_flags, check_keywords
lazy from sm_ei.ecological.data.reading import read_problem
lazy from sm_ei.ecological.data.surveys import Survey
lazy from sm_ei.ecological.model import EcologicalModel
lazy from sm_ei.ecological.registry import build_ecological_model
lazy from sm_ei.regression.binomial.model import OverdispersedBinomial
lazy from sm_ei.regression.boxcox.model import BoxCoxScaledOLS
lazy from sm_ei.screening.model import Screen
lazy from sm_ei.screening.results import ScreenResults


@check_flags
def ei(
    formula: str,
    data: Any,
    total: Any = None,
    *,
    model: str | type[EcologicalModel] | None = None,
    kind: Literal["vote", "turnout"] | None = None,
    abstain: str | tuple[str | None, str] | None = None,
    transition: bool | None = None,
    rolls: str | None = None,
    seats: int = 1,
    regions: Any = None,
    zeros: Any = None,
    same: Mapping[str, str] | None = None,
    survey: Survey | Sequence[Survey] | None = None,
    pooled: str | Sequence[str] = (),
    confounders: bool = False,
    prior: Any = None,
    subset: Any = None,
    missing: str | None = None,
    eval_env: Any = None,
    mismatch: str = "raise",
    measure: Any = None,
    check_totals: bool = True,
    **options: Any,
) -> EcologicalModel:
    """An ecological inference model: how each group divided among the outcomes.

    Parameters
    ----------
    formula : str
        ``outcome ~ group`` or ``dem + rep ~ white + black``, where each column holds counts or
        shares of ``total``. What the columns leave of the total is a further category, ``rest``.
        Covariates follow a bar: ``t ~ x | z`` for both groups, or
        ``t ~ x | zb | zw`` for each in turn, with 1 for none.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number, or a pair of them
        Each unit's size: a column name, an array or Series, or one number for equal sizes. For two
        elections with different rolls, a pair: the groups' total, then the outcomes'. None in a
        pair is the sum of that side's columns.
    model : {"contextual", "king", "rosen", "iterative"} or class, optional
        :class:`EcologicalInferenceContextual`, :class:`EcologicalInference`,
        :class:`EcologicalInferenceRxC`, :class:`EcologicalInferenceIterative` or a subclass of your
        own. The default is the model of ``prior``, if one is given. Otherwise it is King's model for a
        2×2 table, and the contextual model for a larger table, with ``regions``, ``zeros`` or
        ``survey``, or if the outcome's share is 0 or 1 in over a quarter of the units. If ``model`` or
        ``prior`` is given, the estimates, verdicts, plots and reports are that model's. If neither is,
        they are the contextual model's.
    kind : {"vote", "turnout"}, optional
        What the outcomes are: candidates or parties; or whether or how people took part. Give it
        whenever one applies, since aggregation bias is far larger for turnout.
    abstain : str or pair of str, optional
        The outcome that means "did not vote", often ``"rest"``. It implies ``kind="vote"``. Results
        then have ``turnout``, and their polarization, plots and reports give shares of voters.
        For a transition, a pair: the group that did not vote (None if all voted), then the outcome.
    transition : bool, optional
        Whether the groups are an earlier vote or another contest. Reports then follow the voters,
        and ``abstain`` does not take the prior for turnout, which suits demographic groups. True
        implies ``kind="vote"``, and is the default with two totals, a pair in ``abstain``, or ``same``.
    rolls : {"scale", "explicit"}, optional
        How two totals are reconciled. "scale" scales the groups to the outcomes' total. "explicit"
        adds a group ``entered`` for each unit's net gain and an outcome ``left`` for its net loss.
        The default is "scale", or "explicit" for a transition whose totals differ by over 25%. With
        either and no ``total``, each side's total is the sum of its columns.
    seats : int
        How many candidates each voter may mark. ``total`` then counts ballots, or people if
        ``abstain`` names a column of those who cast none. Rates are shares of ballots, and can sum
        to ``seats``. It implies ``kind="vote"``.
    regions : str or array_like, optional
        Each unit's county, department or the like. Each region then has its own rates around a common
        mean, with the spread between regions estimated. ``estimates(units=data[regions])`` gives
        their tables. It needs the contextual model.
    zeros : list of (group, outcome), optional
        Cells that are impossible, such as the same candidate as first and second choice. They are 0
        in every draw and in the bounds. It needs the contextual model.
    same : mapping, optional
        For a transition, which it implies: ``{group: outcome}`` for each party or status that is on
        both sides. The contextual model then expects loyalty in those cells, as real transitions show.
        Parties that merged may have one outcome.
    survey : Survey or list of Survey, optional
        An exit poll, a panel, or a voter file's turnout by group, as further evidence. It needs the
        contextual model, and one seat. ``results.get_survey_check()`` compares it with the returns.
    pooled : str or list of str, optional
        Outcomes that sum several candidates. Like ``rest``, they are never a first choice or a winner.
    confounders : bool
        State that no covariate is itself a result of how the groups behave, as an earlier vote is.
        Totals cannot show this, so by default the calibrated posterior is an equal mixture of the
        fits with and without the covariates.
    prior : ContextualPrior, KingPrior or RxCPrior, optional
        By default, the model's own.
    subset : mask or labels, optional
        Use only these rows.
    missing : {"drop", "raise"}, optional
        What to do with a row that misses a used value, or has votes and a total of 0. By default it
        is dropped, but it is an error if such rows hold over 2% of any group or outcome. "drop" has
        no limit, and "raise" refuses any. Dropped rows are in ``model.audit``.
    eval_env : int, mapping or patsy.EvalEnvironment, optional
        Where the formula's other names are found; by default, the caller's.
    mismatch : {"raise", "rescale", "drop"}
        What to do with a row whose columns exceed its total by more than rounding. "drop" also
        drops a row that contradicts ``zeros``.
    measure : {"counts", "shares", "percent"} or mapping, optional
        What the columns hold, for all of them or by column name. It is needed only where the
        values could be read in two ways, and an error then asks for it.
    check_totals : bool
        Whether to refuse rows that are sums of other rows. Pass False if such a row is a real unit.
    **options
        statsmodels' other keywords. One that does not apply, such as ``weights``, raises an error
        that names the alternative.

    Returns
    -------
    EcologicalInferenceContextual, EcologicalInference or EcologicalInferenceRxC
        The model, ready to ``fit``.

    References
    ----------
    King, G. (1997). *A Solution to the Ecological Inference Problem*. Princeton University Press.

    Imai, K. and King, G. (2001). Did illegally counted overseas absentee ballots decide the 2000
    U.S. presidential election? Harvard Burden of Disease Unit, Research Paper 12.

    Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference for
    ecological inference: the R×C case. *Statistica Neerlandica* 55(2), 134–156.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> results = sm_ei.ei("gore ~ invalid", overseas, total="ballots").fit(rng=0)
    >>> print(results.estimates().loc[("invalid", "gore"), "estimate"].round(1))
    0.3
    """
    check_keywords(options, MODEL_KEYWORDS)
    options = {"subset": subset, "missing": missing, "eval_env": eval_env}
    options |= {"kind": kind, "abstain": abstain, "transition": transition, "rolls": rolls}
    options |= {"seats": seats, "regions": regions, "zeros": zeros, "check_totals": check_totals}
    options |= {"pooled": pooled, "confounders": confounders, "same": same, "survey": survey}
    problem = read_problem(formula, data, total, mismatch=mismatch, measure=measure, **options)
    return build_ecological_model(problem, model, prior)


def boxcox_ols(
    formula: str, data: Any, total: Any = None, lmbda: float | None = None, **options: Any
) -> BoxCoxScaledOLS:
    """A Box-Cox regression for counts in units of very different size (Smith 2002).

    Parameters
    ----------
    formula : str
        ``response ~ terms``, as for ``smf.ols``. The response may hold zeros if λ > 0.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number, optional
        Each unit's size N. Without it this is plain Box-Cox regression.
    lmbda : float, optional
        The power: 1 for the counts, 0.5 for their roots, 0 for log rates. By default it is
        estimated.
    **options
        ``subset``, ``missing``, ``eval_env``, ``measure`` and ``check_totals``, as for :func:`ei`.
        A response that holds shares or percentages of the total is turned into counts.

    Returns
    -------
    BoxCoxScaledOLS
        The model, ready to ``fit`` or ``select``.

    References
    ----------
    Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. *Journal of the Royal
    Statistical Society B* 26(2), 211–252.

    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n").fit()
    >>> round(results.lmbda, 2)
    0.15
    """
    return BoxCoxScaledOLS.from_formula(formula, data, total, lmbda, **options)


def overdispersed_binomial(
    formula: str, data: Any, total: Any = None, dispersion: str = "williams", **options: Any
) -> OverdispersedBinomial:
    """A logistic regression for counts that vary more than the binomial allows.

    Parameters
    ----------
    formula : str
        ``response ~ terms``, where the response holds counts or shares of ``total``.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow.
    total : str, array_like or number
        Each unit's size N.
    dispersion : {"williams", "pearson", "deviance", "none"}
        The binomial variance is multiplied by 1 + (N − 1) ψ (Williams 1982), which suits rates
        that differ from unit to unit; or by φ, estimated from Pearson's statistic (as Smith does) or
        from the deviance; or left as it is.
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch``, ``measure`` and ``check_totals``, as
        for :func:`ei`.

    Returns
    -------
    OverdispersedBinomial
        The model, ready to ``fit`` or ``select``.

    References
    ----------
    Smith, R. L. (2002). A statistical assessment of Buchanan's vote in Palm Beach County.
    *Statistical Science* 17(4), 441–457.

    Williams, D. A. (1982). Extra-binomial variation in logistic linear models. *Applied Statistics*
    31(2), 144–148.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
    >>> results = sm_ei.overdispersed_binomial("buchanan ~ lhisp", florida, total="n").fit()
    >>> results.params.round(2).to_dict()
    {'Intercept': -7.01, 'lhisp': -0.48}
    """
    return OverdispersedBinomial.from_formula(formula, data, total, dispersion, **options)


@check_flags
def screen(
    formula: str,
    data: Any,
    total: Any = None,
    regions: Any = None,
    *,
    expected_total: Any = None,
    smooth: bool = True,
    link: str | None = None,
    min_df: float = 2.0,
    **options: Any,
) -> ScreenResults:
    """Screen an election for units whose counts are out of line with the others.

    Each unit is predicted from the rest by a robust regression. The errors' scale, by unit size and
    by region, and the weight of their tails are estimated from the data. A unit is flagged only if its
    error is significant after adjusting for the number of units.

    Parameters
    ----------
    formula : str
        ``outcome ~ terms``, or ``dem + rep ~ terms`` for several outcomes, each holding counts or
        shares of ``total``. The best term is the logit of the share in another election.
    data : DataFrame
        One row for each unit; pandas, polars or Arrow. Its index names the units.
    total : str, array_like or number
        Each unit's size: a column name, an array or Series, or one number for equal sizes.
    regions : str or array_like, optional
        Each unit's state, county or the like. A region gets its own level and its own spread.
    expected_total : str or array_like, optional
        For unfinished returns: each unit's total in the last election, or any number to which its
        finished total is about proportional. Units whose totals are unusual are tested but do not set
        the limits, so that many wrong counts cannot hide one another.
    smooth : bool
        Add a spline in a covariate, or in the units' size, wherever a linear term fits badly. Size
        is used only where it varies by more than added ballots could explain.
    link : {"logit", "log"}, optional
        ``"logit"`` for a part of the total; ``"log"`` for a count that may exceed it. By default
        the first, unless the count is about as large as the total and sometimes larger, as one
        contest's votes are beside another's.
    min_df : float
        The minimum degrees of freedom of the errors' t distribution. Many wrong counts, as in
        unfinished returns, are fitted as heavy tails and then go unflagged; a value of 8 flags the
        largest of them. It also flags correct units if the true tails are heavier than that.
    **options
        ``subset``, ``missing``, ``eval_env``, ``mismatch``, ``measure`` and ``check_totals``, as
        for :func:`ei`.

    Returns
    -------
    ScreenResults
        Already fitted, with ``outlier_test``, ``plot_funnel`` and ``summary``.

    References
    ----------
    Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling using
    the t distribution. *Journal of the American Statistical Association* 84(408), 881–896.

    Spiegelhalter, D. J. (2005). Funnel plots for comparing institutional performance. *Statistics
    in Medicine* 24(8), 1185–1202.

    Examples
    --------
    >>> import sm_ei
    >>> florida = sm_ei.datasets.load_florida_2000()
    >>> results = sm_ei.screen("buchanan ~ lpop + whit + lhisp + hsed + inco", florida, total="n")
    >>> results.outlier_test().index[0]
    'Palm Beach'
    """
    return Screen(
        formula,
        data,
        total,
        regions,
        expected_total=expected_total,
        smooth=smooth,
        link=link,
        min_df=min_df,
        **options,
    ).fit()
