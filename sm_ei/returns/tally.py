"""Tabulates one contest's votes by precinct and candidate, and checks the candidates' names."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from sm_ei.data.labels import format_rows
from sm_ei.ecological.data.choices import OTHER_CANDIDATES
from sm_ei.ecological.margins import divide
from sm_ei.numerics import Array
from sm_ei.returns.arithmetic import tabulate_counts
from sm_ei.returns.categoricals import mask_values
from sm_ei.returns.joining import Precincts
from sm_ei.returns.ledger import Audit
from sm_ei.returns.pools import Pool
from sm_ei.returns.questions import Questions
from sm_ei.returns.roles import MAJOR_SHARE, NEGLIGIBLE_SHARE
from sm_ei.returns.vocabulary import VOTE_ROLES, Role, split_unaccented_text

WRITE_INS = "Write-ins"
_FACTS = ["date", "office", "district", "stage", "election", "special", "primary_party"]
# A model takes 15 outcomes, and two are kept for those who did not vote and for unused marks.
_MAX_OUTCOMES = 13
# Where a candidate's share predicts this many votes, a count of 0 is a surprise.
_MIN_EXPECTED_VOTES = 10


class Tally:
    """The counts of a contest's active rows. Vectors are by its ``precincts``.

    ``votes`` is by (precinct, outcome), with the outcomes in descending order of votes, and NaN for
    an unknown count. ``vote_rows`` are the indices of the rows that were counted, and ``cells`` their
    positions in ``votes``. ``undervotes`` and ``ballots`` are None if the contest has no such rows.
    ``split_shares`` has the contest's share of each unit that it shares with another district, by the
    unit's position, and ``is_split`` marks the precincts in those units.
    """

    def __init__(
        self, rows: pd.DataFrame, precincts: Precincts, questions: Questions, audit: Audit
    ) -> None:
        self.name, self.seats = rows["contest"].iloc[0], int(rows["seats"].max())
        self.facts = {key: rows[key].array[0] for key in _FACTS}
        row_codes, indices = pd.factorize(rows["precinct"].to_numpy())
        self.precincts: Array = np.asarray(indices)
        self.pools = np.zeros(len(self.precincts), int)
        self.pools[row_codes] = rows["pool"]
        self.split_shares, self.is_split = (
            pd.Series([], np.empty(0, int), float),
            np.zeros(len(self.pools), bool),
        )
        column_codes, labels = rows["candidate"].factorize()
        counts = rows["votes"].to_numpy()

        def tabulate_role(role: Role, values: Array) -> Array:
            return tabulate_counts(
                row_codes, column_codes, values * mask_values(rows["role"], role)
            )

        roles = set(rows["role"].unique())
        self.undervotes = self.ballots = None
        if Role.UNDERVOTE in roles:
            self.undervotes = tabulate_role(Role.UNDERVOTE, counts).sum(axis=1)
        if Role.BALLOTS in roles:
            self.ballots = tabulate_role(Role.BALLOTS, counts).max(axis=1)
        votes = tabulate_role(Role.CANDIDATE, counts)
        order = np.argsort(-votes.sum(axis=0), kind="stable")[: np.count_nonzero(votes.sum(axis=0))]
        self.votes, self.candidates = votes[:, order], [str(labels[k]) for k in order]
        is_listed = tabulate_role(Role.CANDIDATE, np.ones(len(rows)))[:, order] > 0
        is_known = tabulate_role(Role.CANDIDATE, ~np.isnan(counts))[:, order] > 0
        self._mark_unknown_counts(is_listed, is_known, precincts, questions, audit)

        write_ins = tabulate_role(Role.WRITE_IN, counts).sum(axis=1)
        self._pool_candidates(_MAX_OUTCOMES - int(write_ins.any()), audit)
        ranks = np.zeros(len(labels), int)
        ranks[order] = np.arange(len(order)).clip(max=len(self.outcomes) - 1)
        is_candidate = mask_values(rows["role"], Role.CANDIDATE)
        columns = np.where(is_candidate, ranks[column_codes], len(self.outcomes))
        if write_ins.any():
            self.votes = np.column_stack([self.votes, write_ins])
            self.outcomes.append(WRITE_INS)
        is_vote = mask_values(rows["role"], *VOTE_ROLES) & (counts > 0)
        self.vote_rows = rows.index.to_numpy()[is_vote]
        self.cells = row_codes[is_vote], columns[is_vote]

    @property
    def marks(self) -> Array:
        """The votes plus the marks that are known to be unused."""
        return self.votes.sum(axis=1) + (0 if self.undervotes is None else self.undervotes)

    @property
    def min_ballots(self) -> Array:
        """The fewest ballots that can hold the marks."""
        return np.fmax(np.ceil(self.marks / self.seats), self.votes.max(axis=1, initial=0))

    @property
    def is_contested(self) -> bool:
        return len(self.candidates) > self.seats

    def _pool_candidates(self, max_count: int, audit: Audit) -> None:
        """Set at most ``max_count`` outcomes, of which the last may sum the smallest candidates."""
        self.outcomes, first = list(self.candidates), max_count - 1
        if len(self.outcomes) > max_count:
            pooled = self.votes[:, first:]
            for name, count in zip(self.outcomes[first:], np.nansum(pooled, axis=0), strict=True):
                audit.add(self.name, name, f"counted as {OTHER_CANDIDATES!r}", count)
            self.votes = np.column_stack([self.votes[:, :first], pooled.sum(axis=1)])
            self.outcomes[first:] = [OTHER_CANDIDATES]

    def _mark_unknown_counts(
        self,
        is_listed: Array,
        is_known: Array,
        precincts: Precincts,
        questions: Questions,
        audit: Audit,
    ) -> None:
        """Set NaN for a major candidate's blank count, and for an absent row that is unlikely to be 0."""
        votes, is_precinct = self.votes, self.pools == Pool.NONE
        sizes = votes.sum(axis=1) * is_precinct
        shares = divide(is_precinct @ votes, sizes @ is_known)
        is_major, is_blank = shares >= MAJOR_SHARE, is_listed & ~is_known
        is_unknown = is_blank & is_major & is_precinct[:, None]
        for name, count in zip(self.candidates, (is_blank & ~is_unknown).sum(axis=0), strict=True):
            if count:
                audit.add(self.name, name, f"counted as 0: {count:,} blank or suppressed counts")

        is_expected = is_major & (np.outer(sizes, shares) >= _MIN_EXPECTED_VOTES)
        is_absent = is_expected & ~is_listed
        # If zeros were omitted, counts of 1 to 3 would be about as common.
        small_counts = (is_expected & (votes > 0) & (votes <= 3)).sum(axis=0)
        is_absent &= is_absent.sum(axis=0) > 2 * small_counts
        is_open = np.array([questions.get_role(name) is None for name in self.candidates], bool)
        is_material = (shares >= NEGLIGIBLE_SHARE) & (votes.sum(axis=0) >= 20)
        is_absent &= is_open & ~self._check_spellings(is_open & is_material, is_listed, questions)
        if precincts.units.options.get("missing") != "drop":
            self._check_absent_rows(is_absent, precincts.labels[self.precincts], questions)
        votes[is_unknown | is_absent] = np.nan

    def _check_absent_rows(self, is_absent: Array, labels: pd.Index, questions: Questions) -> None:
        for index in np.flatnonzero(is_absent.mean(axis=0) > NEGLIGIBLE_SHARE):
            name, mask = self.candidates[index], is_absent[:, index]
            other = self.candidates[self.votes[mask].sum(axis=0).argmax()]
            message = (
                f"In {self.name!r}, {name!r} is absent from {format_rows(labels, mask, 3)}, where "
                f"others have {self.votes[mask].sum():,.0f} votes (most for {other!r}). If the name differs "
                f"there, pass aliases={{...: {name!r}}}; if those counts are 0, roles={{{name!r}: "
                "'candidate'}; to leave out those precincts, missing=\"drop\"."
            )
            questions.add("candidate_rows_absent", self.name, message, ("contest", self.name))

    def _check_spellings(self, is_checked: Array, is_listed: Array, questions: Questions) -> Array:
        """Ask about each pair of similar names, and return a mask of the candidates in such pairs."""
        is_asked = np.zeros(len(self.candidates), bool)
        for first, second in combinations(np.flatnonzero(is_checked), 2):
            name, variant = self.candidates[first], self.candidates[second]
            if _are_similar(name, variant, bool(is_listed[:, first] @ is_listed[:, second])):
                is_asked[[first, second]] = True
                message = (
                    f"In {self.name!r}, {variant!r} ({self.votes[:, second].sum():,.0f} votes) may be "
                    f"{name!r}. Pass aliases={{{variant!r}: {name!r}}}, or else "
                    f"roles={{{variant!r}: 'candidate'}}."
                )
                questions.add("similar_candidates", variant, message, ("contest", self.name))
        return is_asked


def _are_similar(first: str, second: str, have_common_precinct: bool) -> bool:
    """Whether two names may be one person's. Two that are in one precinct must be more alike."""
    shorter, longer = sorted((set(split_unaccented_text(x)) for x in (first, second)), key=len)
    if not have_common_precinct:
        return shorter <= longer or any(len(word) > 3 for word in shorter & longer)
    stem, other_stem = (re.split(r" ?[(\[]| - ", name)[0] for name in (first, second))
    return len(shorter) > 1 and (shorter < longer or (stem == other_stem and " " in stem))


def check_duplicates(rows: pd.DataFrame, precincts: Precincts, questions: Questions) -> None:
    """Ask if two of the candidates' ``rows`` are for the same unit, race, party and mode."""
    rows = rows[precincts.is_matched[rows["precinct"]] & (rows["votes"] > 0)]
    locations = rows["precinct"].to_numpy()
    if not precincts.has_crosswalk:
        locations = precincts.links.indices[precincts.links.indptr[locations]]
    keys = rows[["race", "input_office", "label", "party", "mode"]].assign(location=locations)
    is_duplicate = keys.duplicated(keep=False)
    for contest, duplicates in rows[is_duplicate].groupby("contest", sort=False):
        duplicate_keys, first = keys.loc[duplicates.index], duplicates.iloc[0]
        copies = duplicates[(duplicate_keys == duplicate_keys.iloc[0]).all(axis=1)]
        advice = "Drop any copies. If the rows are parts, sum them, or name their column 'mode'."
        if copies["county"].nunique() > 1:
            advice = "They are in different counties: pass on=['county', 'precinct']."
        message = (
            f"In {contest!r}, the returns have {len(copies)} rows for {first['label']!r} in precinct "
            f"{first['precinct_name']}, with {copies['votes'].tolist()[:5]} votes, and "
            f"{len(duplicates) - len(copies):,} more such rows. {advice}"
        )
        questions.add("duplicate_returns", advice, message, ("contest", str(contest)))
