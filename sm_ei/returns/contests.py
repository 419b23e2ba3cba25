"""The public ``contests``, which builds a model of every contest in long returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from sm_ei.arguments import check_flags
from sm_ei.data.table import Table
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.registry import build_ecological_model
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, record_warnings, warn_once_by_code
from sm_ei.returns import facts, grouping, pools, vocabulary
from sm_ei.returns.accounting import read_problems, record_sums
from sm_ei.returns.categoricals import map_unique, mask_values
from sm_ei.returns.joining import Keys, Precincts, join_precincts, resolve_keys
from sm_ei.returns.ledger import Audit, Reason, build_ledger, exclude_rows, mask_active
from sm_ei.returns.precinct_totals import exclude_precinct_totals
from sm_ei.returns.questions import Questions
from sm_ei.returns.reading import read_returns
from sm_ei.returns.roles import assign_roles
from sm_ei.returns.seats import assign_ballots, assign_seats, count_ballots_cast
from sm_ei.returns.splits import divide_split_units
from sm_ei.returns.subtotals import exclude_subtotals
from sm_ei.returns.tally import Tally, check_duplicates
from sm_ei.returns.units import Units, read_labels
from sm_ei.returns.vocabulary import Role, build_name_key


class Contests(dict[str, EcologicalModel]):
    """What :func:`sm_ei.contests` returns: models by the names of their contests.

    Attributes
    ----------
    ledger : DataFrame
        By (contest, label) of the returns: its ``role``, and its ``votes`` divided into ``fitted``,
        ``allocated`` and ``excluded``, with the ``reason`` for the last. The votes sum to the input's.
    info : DataFrame
        By contest, skipped ones too: ``date``, ``office``, ``district``, ``stage``, ``seats``,
        ``candidate_groups`` and ``allocated_share``.
    candidates : DataFrame
        By (contest, candidate): ``party``, ``group`` and ``votes``, with each vote counted once.
    audit : DataFrame
        By contest, each ``item`` that was not simply a candidate's votes, with the ``action`` taken
        and its ``votes``.
    unmatched : DataFrame
        Each precinct that is ``only_in`` the returns or the units, with its ``votes`` in its largest
        contest, its ``people``, and the ``nearest`` unused name among the units.
    skipped : dict
        For each contest that has no model, the reason.
    notices : list of Notice
        Each case behind the warnings, and each skipped contest. ``fit_many`` keeps them for the report.
    tables : dict
        Each model's table, with a row for every unit.
    areas : Series
        The label that each of the user's units has in the models. A crosswalk may join several.

    Examples
    --------
    >>> import sm_ei
    >>> units = sm_ei.simulate_rxc(40, rng=0).data.rename_axis("precinct").reset_index()
    >>> returns = units.melt("precinct", ["o1", "o2"], "candidate", "votes").assign(office="Mayor")
    >>> sm_ei.contests(returns, units, groups=["g1", "g2"], total="n")
    Contests(['Mayor'], skipped=[], unmatched=0)
    """

    ledger: pd.DataFrame
    info: pd.DataFrame
    candidates: pd.DataFrame
    audit: pd.DataFrame
    unmatched: pd.DataFrame
    skipped: dict[str, str]
    notices: list[Notice]
    tables: dict[str, pd.DataFrame]
    areas: pd.Series

    def __repr__(self) -> str:
        skipped = list(self.skipped)
        return f"Contests({list(self)}, {skipped=}, unmatched={len(self.unmatched)})"


@check_flags
def contests(
    returns: Any,
    units: Any,
    groups: str | Sequence[str],
    total: Any = None,
    on: Keys = None,
    *,
    offices: str | Sequence[str] | None = None,
    primary: grouping.Primary = None,
    seats: grouping.Seats = None,
    ballots: str | None = None,
    roles: Mapping[Any, str] | None = None,
    aliases: Mapping[Any, Any] | None = None,
    crosswalk: Any = None,
    allocate: bool = True,
    candidates: Any = None,
    **options: Any,
) -> Contests:
    """An ecological model of every contest in long returns, ready for :func:`fit_many`.

    A contest is an office in a district. Its outcomes are its candidates, with their party lines and
    vote modes summed, and the write-ins. Whoever is left of ``total``, undervotes and overvotes
    included, is ``rest`` and did not vote. It is fitted to the units that cast votes in it. A unit in
    several districts of one office has its people divided among them in proportion to its votes.

    Parameters
    ----------
    returns : DataFrame
        In the layout of OpenElections or the MIT Election Lab: ``office``, ``candidate``, ``votes`` and
        the columns of ``on``, with ``district``, ``party`` and ``date`` where they apply.
        Vote modes may be columns, or rows named in a column ``mode`` or ``vote_type``.
    units : DataFrame
        One row for each precinct, with its people.
    groups : str or list of str
        The columns of ``units`` that hold the groups, as counts or shares of ``total``.
    total : str or array_like
        Each unit's adults, registered voters or ballots.
    on : str, list of str or mapping, optional
        The columns, or levels of the index, that name a precinct; or a mapping from the returns'
        to the units'. By default ``precinct``, with ``county`` if both have it and there are several.
        Type, padding, case, punctuation and the word "precinct" need not agree.
    offices : str or list of str, optional
        Use only these offices.
    primary : bool or mapping, optional
        Whether each party had its own contest: in all of them, or by date, office or contest. It is
        needed only where the returns could be read either way, and an error then asks for it.
    seats : int or mapping, optional
        How many candidates each voter may mark: in every contest, or by contest or office. By
        default it comes from ``magnitude`` or ``vote_for``, a name such as "Council (Vote for 3)", or the
        ratio of marks to ballots.
    ballots : str, optional
        The column of ``units`` that counts ballots, for a contest of several seats. By default they
        come from the returns' ballots cast or undervotes, or else their largest contest of one seat.
    roles : mapping, optional
        What a label counts: "candidate", "write_in", "undervote", "total" or "ignore". A mode, an office
        or a precinct can also be named, and a precinct can be a "pool" of votes to allocate.
    aliases : mapping, optional
        The name to use in place of a candidate's, an office's or a precinct's.
    crosswalk : DataFrame, optional
        The returns' keys beside the units' keys, which ``on`` then names, with an optional ``share`` of
        the precinct. Without shares, precincts that split or merge are summed to common areas.
    allocate : bool
        Share the votes that belong to no precinct among their county's precincts, in proportion to
        each candidate's votes there. With False they are left out.
    candidates : DataFrame or mapping, optional
        Each ``candidate``'s ``group``: the name of its column in ``units``, or its label in a report.
    **options
        ``model``, ``prior``, ``regions``, ``missing``, ``mismatch``, ``check_totals`` and the groups'
        ``measure``, as for :func:`sm_ei.ei`.

    Returns
    -------
    Contests
        A mapping from names such as ``"State House 14"`` to models, whose units are labelled as in
        ``units``. Its ``ledger`` accounts for every vote.

    Raises
    ------
    DataError
        Listing each question that the returns leave open, with the argument that answers it.

    Warns
    -----
    DataWarning
        One for each kind of change, such as allocated votes or precincts that only one table has.

    Examples
    --------
    >>> import sm_ei
    >>> units = sm_ei.simulate_rxc(40, rng=0).data.rename_axis("precinct").reset_index()
    >>> returns = units.melt("precinct", ["o1", "o2"], "candidate", "votes").assign(office="Mayor")
    >>> models = sm_ei.contests(returns, units, groups=["g1", "g2"], total="n", on="precinct")
    >>> models["Mayor"].formula
    'o2 + o1 ~ g1 + g2'
    """
    returns, units = Table(returns), Table(units)
    crosswalk = None if crosswalk is None else Table(crosswalk)
    questions, audit = Questions(roles, aliases), Audit()
    keys, unit_keys = resolve_keys(on, returns, units, crosswalk)
    model, prior = options.pop("model", None), options.pop("prior", None)
    units = Units.read(units, unit_keys, groups, total, ballots, options)
    with record_warnings() as warnings:
        rows = read_returns(returns, keys, questions, audit)
        labels = read_labels(returns, keys)
        precincts = join_precincts(rows, labels, units, crosswalk, questions, audit)
        texts = [x for name in ("label", "input_office", "mode") for x in rows[name].unique()]
        questions.check_answers([*labels.unique(labels.nlevels - 1), *texts])
        _select_offices(rows, offices)

        # What each row counts.
        exclude_subtotals(rows, questions)
        grouping.assign_races(rows, primary)
        assign_roles(rows, questions)
        exclude_precinct_totals(rows, precincts, questions)
        pools.assign_pools(rows, precincts, questions)
        grouping.assign_contests(rows, audit)
        tallies = _count_contests(rows, precincts, seats, questions, audit)
        seat_counts = {tally.name: tally.seats for tally in tallies}
        grouping.check_rivals(rows, seat_counts, primary, questions)
        is_vote = mask_active(rows) & mask_values(rows["role"], *vocabulary.VOTE_ROLES)
        skipped = questions.resolve_pending(rows[is_vote], can_skip=offices is None)
        pools.check_unmatched(rows, precincts, options.get("missing"))

        # Where each vote goes.
        record_sums(rows, audit)
        is_candidate = mask_active(rows) & (rows["role"] == Role.CANDIDATE)
        candidate_table = facts.tabulate_candidates(rows[is_candidate], candidates, questions)
        votes = pools.count_precinct_votes(rows[mask_active(rows)], len(precincts.labels))
        votes[np.bincount(rows["precinct"], ~rows["is_precinct_total"]) == 0] = np.nan
        models = Contests()
        problems, models.tables = read_problems(rows, tallies, skipped, precincts, allocate)
    warn_once_by_code(warnings, " See .audit.")
    models.skipped, models.ledger = skipped, build_ledger(rows)
    models.notices = [notice for notice, _ in warnings] + [
        Notice("contest_skipped", f"Skipped {name!r}: {reason}.", {"models": [name]})
        for name, reason in skipped.items()
    ]
    groups_by_contest = facts.group_candidates(candidate_table)
    for name, ledger in models.ledger.reset_index("label").groupby("contest", sort=False):
        if name in problems:
            problem = replace(problems[name], ledger=ledger.to_dict("list"))
            problem = replace(problem, candidate_groups=groups_by_contest.get(name, {}))
            models[str(name)] = build_ecological_model(problem, model, prior)
    models.unmatched, models.candidates = precincts.list_unmatched(votes), candidate_table
    models.audit = audit.to_frame(rows)
    models.info = facts.tabulate_contests(tallies, candidate_table)
    shares = {name: problem.spec.allocated_share for name, problem in problems.items()}
    models.info["allocated_share"] = pd.Series(shares, dtype=float)
    area_labels = precincts.index[precincts.areas].tolist()
    models.areas = pd.Series(area_labels, precincts.unit_labels, name="area")
    return models


def _describe_offices(rows: pd.DataFrame) -> str:
    offices = rows.loc[rows["reason"] != Reason.NOT_CONTEST, "office"]
    return f"The offices are {offices.unique().tolist()[:30]}."


def _select_offices(rows: pd.DataFrame, offices: str | Sequence[str] | None) -> None:
    if offices is None:
        return
    keys = map_unique(rows["office"], build_name_key)
    names = [offices] if isinstance(offices, str) else offices
    if unknown := [name for name in names if build_name_key(name) not in keys.cat.categories]:
        raise DataError(f"The returns have no office {unknown[0]!r}. {_describe_offices(rows)}")
    exclude_rows(rows, ~keys.isin(list(map(build_name_key, names))), Reason.NOT_SELECTED)


def _count_contests(
    rows: pd.DataFrame,
    precincts: Precincts,
    seats: grouping.Seats,
    questions: Questions,
    audit: Audit,
) -> list[Tally]:
    if not len(active := rows[mask_active(rows)]):
        offices = rows["office"].unique().tolist()
        raise DataError(f"The returns hold no contest, only {offices}.", code="no_contests")
    known = {*rows["contest"].unique(), *rows["office"].unique()}
    if isinstance(seats, Mapping) and (unknown := sorted(set(seats) - known)):
        raise DataError(
            f"seats= names no contest or office in {unknown}. {_describe_offices(rows)}"
        )
    check_duplicates(active[active["role"] == Role.CANDIDATE], precincts, questions)
    by_contest = active.groupby("contest", sort=False)
    tallies = [Tally(part, precincts, questions, audit) for _, part in by_contest]
    is_cast = (rows["reason"] == Reason.NOT_CONTEST) & (rows["role"] == Role.BALLOTS)
    cast_rows = rows[is_cast & ~rows["is_precinct_total"]]

    def get_ballot(tally: Tally) -> tuple[str, str]:
        return tally.facts["election"], tally.facts["primary_party"]

    ballots = []  # the contests on each ballot, and the ballots cast
    for (election, party), group in groupby(sorted(tallies, key=get_ballot), get_ballot):
        is_ballot = cast_rows["election"] == election
        if party:
            is_ballot &= cast_rows["party"] == party.removeprefix("(").removesuffix(")")
        ballots.append((list(group), count_ballots_cast(cast_rows[is_ballot])))
        assign_seats(*ballots[-1], seats, questions, audit)
    divide_split_units(tallies, precincts, audit)
    if not precincts.units.ballots:
        for ballot, cast in ballots:
            assign_ballots(ballot, cast, questions)
    return tallies
