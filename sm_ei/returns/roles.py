"""Decides what each label of a race counts: by arithmetic, then by its words, or else by asking."""

import numpy as np
import pandas as pd

from sm_ei.ecological.spec import MAX_SEATS
from sm_ei.numerics import Array
from sm_ei.returns import arithmetic, vocabulary
from sm_ei.returns.categoricals import mask_values
from sm_ei.returns.ledger import Reason, exclude_rows, mask_active
from sm_ei.returns.questions import Questions
from sm_ei.returns.vocabulary import Role, is_match, normalize_label

# Shares of a contest's votes. A major candidate has votes in nearly every precinct, and no question
# is asked about a negligible one.
MAJOR_SHARE, NEGLIGIBLE_SHARE = 0.05, 0.005
# The votes are at least this share of the ballots in a contest of one seat.
_MIN_VOTE_SHARE = 0.7
# A label that is in this many offices of one precinct is not a person.
_MAX_OFFICES = 3
_NAMED_WRITE_INS = "(named write-ins)"


def compute_shares(rows: pd.DataFrame, contest: str) -> pd.Series:
    """Return each row's candidate's share of the votes in the counties where that candidate ran."""
    votes = rows["votes"].where(mask_values(rows["role"], *vocabulary.VOTE_ROLES), 0)
    county_votes = votes.groupby([rows[contest], rows["county"]]).transform("sum")
    is_first = ~rows.duplicated([contest, "county", "candidate"])
    amounts = pd.DataFrame({"votes": votes, "available": county_votes * is_first})
    sums = amounts.groupby([rows[contest], rows["candidate"]]).transform("sum")
    return (sums["votes"] / sums["available"]).fillna(0)


def _assign_write_ins(rows: pd.DataFrame) -> None:
    """Mark the write-ins. A named one with a major share stays a candidate."""
    is_named = rows["is_write_in"] & (rows["role"] == Role.CANDIDATE)
    if not is_named.any():
        return
    active = rows[mask_active(rows)]
    is_major = compute_shares(active, "race") >= 2 * MAJOR_SHARE
    is_major &= active.groupby(["race", "candidate"])["precinct"].transform("nunique") > 2
    is_major = is_major.reindex(rows.index, fill_value=False)
    rows.loc[is_named & ~is_major, "role"] = Role.WRITE_IN
    rows["candidate"] = rows["candidate"].cat.add_categories(_NAMED_WRITE_INS)
    rows.loc[is_named & ~is_major, "candidate"] = _NAMED_WRITE_INS


def assign_roles(rows: pd.DataFrame, questions: Questions) -> None:
    """Correct the ``role`` of each row, and exclude the rows that are not votes."""
    _assign_write_ins(rows)
    active = rows[mask_active(rows)]
    is_candidate = mask_values(active["role"], Role.CANDIDATE)
    listed = active[(compute_shares(active, "race") > NEGLIGIBLE_SHARE) | ~is_candidate]
    keys = ["candidate", "election", "precinct"]
    offices = listed.drop_duplicates([*keys, "office"]).groupby(keys).size()
    office_counts = offices.groupby("candidate").max().to_dict()
    office_totals = active.groupby("election")["office"].nunique()
    races = []
    for name, race_rows in active.groupby("race", sort=False):
        races.append(race := _Race(str(name), race_rows, questions, office_counts))
        race.restore_candidates()
        race.find_totals()
        race.check_candidates(is_only_office=office_totals[race.election] == 1)
    statistics = _find_statistics(races)
    codes, is_redundant = rows["role"].cat.codes.to_numpy(copy=True), np.zeros(len(rows), bool)
    for race in races:
        label_codes = np.array([list(Role).index(role) for role in race.roles])
        codes[race.rows.index] = label_codes[race.column_codes]
        is_redundant[race.rows.index] = race.is_redundant[race.row_codes, race.column_codes]
        for label, message in [] if race.name in statistics else race.open_questions:
            questions.add("role_ambiguous", label, message, ("race", race.name))
    rows["role"] = pd.Categorical.from_codes(codes, dtype=rows["role"].dtype)
    exclude_rows(rows, rows["race"].isin(statistics), Reason.NOT_CONTEST)
    exclude_rows(rows, is_redundant, Reason.WRITE_IN)


class _Race:
    """An office in a district. Matrices are by (precinct, label), and vectors by label."""

    def __init__(
        self, name: str, rows: pd.DataFrame, questions: Questions, office_counts: dict
    ) -> None:
        self.name, self.rows, self.election = name, rows, rows["election"].iloc[0]
        self.row_codes, precincts = pd.factorize(rows["precinct"].to_numpy())
        self.precincts: Array = np.asarray(precincts)
        self.column_codes, labels = rows["candidate"].factorize()
        self.labels: list[str] = list(labels)
        cells, counts = (self.row_codes, self.column_codes), rows["votes"].to_numpy()
        self.votes = arithmetic.tabulate_counts(*cells, counts)
        self.is_present = arithmetic.tabulate_counts(*cells, ~np.isnan(counts)) > 0
        self.is_redundant = np.zeros(self.votes.shape, bool)
        first_rows = np.unique(self.column_codes, return_index=True)[1]
        self.roles = np.asarray(rows["role"].array[first_rows], object)
        party_codes, party_names = rows["party"].factorize()
        by_party = arithmetic.tabulate_counts(self.column_codes, party_codes, counts)
        self.parties = np.asarray(party_names, object)[by_party.argmax(axis=1)]
        self.is_answered = np.array([questions.get_role(label) is not None for label in labels])
        self.office_counts = np.array([office_counts.get(label, 1) for label in labels])
        self.open_questions: list[tuple[str, str]] = []  # each one's label and message

    def mask_roles(self, *roles: Role) -> Array:
        return np.array([role in roles for role in self.roles])

    def ask_role(self, index: int, cause: str, alternative: str) -> None:
        label = self.labels[index]
        message = (
            f"In {self.name!r}, {label!r} ({self.votes[:, index].sum():,.0f} votes) {cause}. Pass "
            f"roles={{{label!r}: 'candidate'}}, or else {alternative} as its role."
        )
        self.open_questions.append((label, message))
        self.is_answered[index] = True

    def restore_candidates(self) -> None:
        """Check the labels that read as statistics but could be names, such as "Blank"."""
        sums, is_candidate = self.votes.sum(axis=0), self.mask_roles(Role.CANDIDATE)
        for index in np.flatnonzero(~is_candidate & ~self.is_answered & (sums > 0)).tolist():
            label, party = self.labels[index], self.parties[index]
            if is_match(label, r".*(votes|ballot|write|total|regist|turnout).*"):
                continue
            if is_match(party, vocabulary.MAJOR_PARTY) and (self.parties == party).sum() == 1:
                self.roles[index] = Role.CANDIDATE
                continue
            # Several words are a phrase if they fit a pattern, but may be a name if only one word does.
            is_phrase = " " in normalize_label(label) and self.roles[index] != Role.IGNORE
            is_repeated = self.office_counts[index] > 1
            if is_repeated or is_phrase or is_match(label, r".*(under|over) ?vote.*"):
                continue
            has_party = party and vocabulary.classify_role(party) == Role.CANDIDATE
            is_leading = is_candidate.any() and sums[index] > 0.8 * sums[is_candidate].max()
            is_leading &= self.roles[index] != Role.IGNORE or self.is_winner(index)
            if is_leading or (has_party and sums[index] > NEGLIGIBLE_SHARE * sums.sum()):
                trait = "a leading candidate's share" if is_leading else f"the party {party!r}"
                role = Role.TOTAL if self.roles[index] == Role.BALLOTS else self.roles[index]
                self.ask_role(index, f"reads as a statistic but has {trait}", f"'{role}'")

    def find_totals(self) -> None:
        """Test the labels from the smallest up, so that no part is itself a total."""
        means = self.votes.sum(axis=0) / np.maximum(self.is_present.sum(axis=0), 1)
        has_evidence = np.log1p(self.votes).sum(axis=0) > 2 * arithmetic.MIN_EVIDENCE
        for index in np.argsort(means, kind="stable").tolist():
            if self.roles[index] == Role.WRITE_IN:
                self.exclude_write_in_parts(index, has_evidence[index])
            elif has_evidence[index] and not self.is_answered[index]:
                self.classify_total(index)

    def mask_other_labels(self, index: int, *roles: Role) -> Array:
        return self.mask_roles(*roles) & (np.arange(len(self.labels)) != index)

    def exclude_write_in_parts(self, index: int, has_evidence: bool) -> None:
        """Exclude the parts of a total of write-ins, in each county where they add up to it."""
        total, parts = self.votes[:, index], self.mask_other_labels(index, Role.WRITE_IN)
        is_minor = self.votes.sum(axis=0) <= total.sum()
        possible = parts | (self.mask_roles(Role.CANDIDATE) & is_minor & ~self.is_answered)
        if not (possible.any() and total.any()):
            return
        present, summed_parts = self.is_present[:, index], None
        if has_evidence:
            columns = self.votes[present] * possible
            summed_parts = arithmetic.find_parts(total[present], columns, [parts])
        if summed_parts is not None:
            parts, is_total = summed_parts, total > 0
            self.roles[parts] = Role.WRITE_IN
        elif is_match(self.labels[index], vocabulary.WRITE_IN_TOTAL):
            is_total = total > 0
        else:
            sums = self.votes @ parts
            counties = np.zeros(len(total), int)
            counties[self.row_codes] = self.rows["county"].cat.codes
            matches, trials = (
                np.bincount(counties, mask)[counties]
                for mask in ((total == sums) & (sums > 0), total + sums > 0)
            )
            is_total = (total > 0) & (matches >= np.maximum(arithmetic.MIN_MATCH_RATE * trials, 2))
        self.is_redundant |= np.outer(is_total, parts)
        self.votes[self.is_redundant] = 0

    def classify_total(self, index: int) -> None:
        """Give a label the role of a total or of ballots, if it sums or bounds the others."""
        role, party = self.roles[index], self.parties[index]
        if role in (Role.TOTAL, Role.BALLOTS):
            return
        votes = self.votes[self.is_present[:, index]]
        total = votes[:, index]
        subsets = [self.mask_other_labels(index, *vocabulary.MARK_ROLES[:k]) for k in (1, 2, 3)]
        marks = self.mask_other_labels(index, *vocabulary.MARK_ROLES, Role.IGNORE)
        if role == Role.UNDERVOTE:
            subsets = [marks := self.mask_other_labels(index, Role.UNDERVOTE)]
        elif not party and arithmetic.is_multiple(votes @ subsets[2], total, MAX_SEATS):
            self.roles[index] = Role.BALLOTS
            return
        parts = arithmetic.find_parts(total, votes * marks, subsets)
        rivals = subsets[0] & votes.any(axis=0)
        if parts is None:
            if role != Role.UNDERVOTE and rivals.any():
                self.classify_ballots(index, total, votes @ subsets[1], rivals)
        elif role != Role.CANDIDATE or parts.sum() > 1:
            self.roles[index] = Role.TOTAL
        elif (parts & self.is_answered).any():
            return
        elif (parts & rivals).any() and bool(party) == bool(self.parties[parts][0]):
            duplicate = self.labels[parts.argmax()]
            cause = f"has the same votes as {duplicate!r} in nearly every precinct"
            self.ask_role(index, cause, "'ignore'")
            self.is_answered |= parts
        elif not party:
            self.roles[index] = Role.TOTAL

    def classify_ballots(self, index: int, total: Array, votes: Array, rivals: Array) -> None:
        role, party, has_rivals = self.roles[index], self.parties[index], rivals.sum() > 1
        if not arithmetic.is_upper_bound(total, votes, _MIN_VOTE_SHARE):
            is_unknown = role == Role.CANDIDATE and not party
            is_multiple = has_rivals and total.sum() > 1.8 * votes.sum()
            if is_unknown and is_multiple and arithmetic.is_underdispersed(total, votes):
                self.ask_role(index, "follows the sum of the other votes", "'ignore'")
            return
        is_never_below = arithmetic.has_too_few_shortfalls(total, votes)
        if not (is_never_below or arithmetic.is_underdispersed(total, votes)):
            return
        is_unlike_rivals = self.parties[rivals].any() or (is_never_below and has_rivals)
        if role == Role.IGNORE or (not party and is_unlike_rivals):
            self.roles[index] = Role.BALLOTS
        elif is_never_below or (not party and has_rivals):
            cause = "follows the sum of the other votes and is never below it"
            self.ask_role(index, cause, "'total'")

    def is_winner(self, index: int) -> bool:
        """Whether a label leads, yet neither bounds nor follows the others' sum as a statistic would."""
        votes = self.votes[self.is_present[:, index]]
        rivals = votes * self.mask_other_labels(index, Role.CANDIDATE)
        total, sums = votes[:, index], rivals.sum(axis=1)
        if total.sum() <= rivals.sum(axis=0).max() or not sums.any():
            return False
        is_bound = arithmetic.is_upper_bound(total, sums, 0)
        return not (is_bound or arithmetic.is_underdispersed(total, sums))

    def check_candidates(self, is_only_office: bool) -> None:
        """Question the labels that may not be people. ``is_only_office`` means the election's only office."""
        is_candidate = self.mask_roles(Role.CANDIDATE)
        has_party = self.parties != ""
        votes, party_votes = self.votes @ is_candidate, self.votes @ (is_candidate & has_party)
        is_write_in = np.bincount(self.column_codes, self.rows["is_write_in"]) > 0
        is_suspect = is_candidate & ~self.is_answered & ~has_party & ~is_write_in
        for index in np.flatnonzero(is_suspect).tolist():
            label, present = self.labels[index], self.is_present[:, index]
            count, words = self.votes[:, index].sum(), set(normalize_label(label).split())
            lacks_party = party_votes[present].sum() > (votes[present].sum() - count) / 2
            if is_match(label, vocabulary.ANSWER) and not (lacks_party and party_votes.any()):
                continue
            if lacks_party and is_match(label, vocabulary.STATISTIC_WORD):
                self.roles[index] = Role.IGNORE
                continue
            # A statistic would be in the other offices too, if there are any.
            is_repeated = self.office_counts[index] >= _MAX_OFFICES - lacks_party
            # Labels such as "dem" and "rep" are in every office, but then so are their rivals.
            is_repeated &= self.office_counts[is_candidate].min() < self.office_counts[index]
            is_anomalous = lacks_party and is_only_office and not self.is_winner(index)
            # Another spelling of a name has its own question.
            is_variant = any(words > set(normalize_label(name).split()) for name in self.labels)
            is_material = count > max(NEGLIGIBLE_SHARE * votes[present].sum(), 20)
            if (is_repeated or is_anomalous) and is_material and not is_variant:
                cause = (
                    "is in several offices" if is_repeated else "has no party, though its rivals do"
                )
                self.ask_role(index, cause, "'undervote', 'write_in' or 'ignore'")


def _find_statistics(races: list[_Race]) -> list[str]:
    """Return the races that are not contests: one of their labels counts the ballots of the others."""
    names = []
    elections: dict[str, list[_Race]] = {}
    for race in races:
        elections.setdefault(race.election, []).append(race)
    for election in elections.values():
        # The two largest numbers of votes for one seat, by precinct.
        size = max(race.precincts.max() for race in election) + 1
        largest, second, race_votes = np.zeros(size), np.zeros(size), []
        is_partisan = [race.parties[race.mask_roles(Role.CANDIDATE)].any() for race in election]
        for race, has_parties in zip(election, is_partisan, strict=True):
            votes = race.votes @ race.mask_roles(*vocabulary.VOTE_ROLES) / race.rows["seats"].max()
            race_votes.append(votes := votes * (bool(has_parties) or not any(is_partisan)))
            second[race.precincts] = np.clip(votes, second[race.precincts], largest[race.precincts])
            largest[race.precincts] = np.maximum(largest[race.precincts], votes)
        for race, has_parties, votes in zip(election, is_partisan, race_votes, strict=True):
            is_largest = votes == largest[race.precincts]
            rival_votes = np.where(is_largest, second[race.precincts], largest[race.precincts])
            is_candidate = race.mask_roles(Role.CANDIDATE)
            could_be_statistic = not (has_parties or race.mask_roles(Role.WRITE_IN).any())
            ballots = [
                index
                for index in np.flatnonzero(is_candidate & could_be_statistic & ~race.is_answered)
                if arithmetic.is_upper_bound(race.votes[:, index], rival_votes, 0.9)
            ]
            if ballots or not race.mask_roles(*vocabulary.MARK_ROLES).any():
                race.roles[race.mask_roles(*vocabulary.MARK_ROLES)] = Role.IGNORE
                race.roles[ballots] = Role.BALLOTS
                names.append(race.name)
    return names
