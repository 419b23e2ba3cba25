"""Groups the rows into races, which are offices in districts, and then into contests."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from sm_ei.arguments import check_count, check_flag
from sm_ei.ecological.spec import MAX_SEATS
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.returns import vocabulary
from sm_ei.returns.categoricals import combine_text, factorize_rows, map_unique
from sm_ei.returns.ledger import Audit, mask_active
from sm_ei.returns.questions import Questions
from sm_ei.returns.reading import NO_NAME
from sm_ei.returns.roles import MAJOR_SHARE
from sm_ei.returns.vocabulary import Role, build_name_key, match_labels

type Seats = int | Mapping[str, int] | None
type Primary = bool | Mapping[Any, bool] | None

# The districts of one office on one ballot share these.
OFFICE_KEYS = ["office", "election", "special", "primary_party"]
_NAME_PARTS = ["office", "district", "election", "special"]


def get_declared_seats(seats: Seats, contest: str, office: str) -> int | None:
    count = seats.get(contest, seats.get(office)) if isinstance(seats, Mapping) else seats
    return None if count is None else check_count(count, "seats", 1, MAX_SEATS)


def assign_races(rows: pd.DataFrame, primary: Primary) -> None:
    """Add ``race``, and the ``primary_party`` whose contest it is. Set ``stage``.

    ``may_be_primary`` marks the races whose parties are taken to run together, for want of evidence.
    """
    rows["race"] = combine_text(rows[_NAME_PARTS], "{} {} {} {}")
    races = rows.drop_duplicates("race").set_index("race", drop=False)
    stages = races["stage"].astype(str).str.casefold().replace(vocabulary.STAGES)
    declared = _read_primary(primary, races)
    is_split = declared.fillna(stages.eq("primary") & ~races["has_open_primary"]).astype(bool)
    is_open = declared.isna() & (stages != "general") & ~is_split
    active = rows[mask_active(rows) & rows["race"].isin(races.index[is_open])]
    major = active[match_labels(active["party"], vocabulary.MAJOR_PARTY) & ~active["is_write_in"]]
    # Only in a primary does each party have its own undervotes.
    undervotes = major[major["role"] == Role.UNDERVOTE]
    party_counts = undervotes.groupby(["election", "race"])["party"].nunique()
    primaries = party_counts[party_counts > 1].index.get_level_values("election")
    is_split |= is_open & races["election"].isin(primaries)
    rows["may_be_primary"] = rows["race"].isin(races.index[is_open & ~is_split])

    stages = stages.where(stages != "", np.where(is_split, "primary", "general"))
    rows["stage"] = map_unique(rows["race"], stages.to_dict().get)
    # Write-ins and undervotes often have no party. They are assigned one if only one ran.
    candidates = rows[(rows["role"] == Role.CANDIDATE) & (rows["party"] != "")]
    parties = candidates.groupby("race")["party"].agg(["first", "nunique"])
    sole_parties = parties.loc[parties["nunique"] == 1, "first"].to_dict()
    codes, pairs = factorize_rows(rows[["race", "party"]])
    names = [
        f"({name})" if is_split[race] and (name := party or sole_parties.get(race)) else ""
        for race, party in pairs
    ]
    rows["primary_party"] = pd.Categorical(names).take(codes)
    rows["race"] = combine_text(rows[["race", "primary_party"]], "{} {}")


def _read_primary(primary: Primary, races: pd.DataFrame) -> pd.Series:
    """Return whether each race is a primary by party, or None where ``primary`` does not say."""
    if not isinstance(primary, Mapping):
        check_flag(primary, "primary", optional=True)
        return pd.Series(primary, races.index, object)
    declared = pd.Series(None, races.index, object)
    races = races.assign(seat=combine_text(races[["office", "district"]], "{} {}"))
    unused = set(primary)
    for column in ("date", "election", "office", "seat", "race"):  # the most specific is last
        build_key = vocabulary.build_date_key if column == "date" else build_name_key
        keys = np.array([build_key(value) for value in races[column]])
        for name, flag in primary.items():
            check_flag(flag, f"primary[{name!r}]")
            if (is_named := keys == build_key(name)).any():
                declared[is_named] = flag
                unused.discard(name)
    if unused:
        raise DataError(
            f"primary= names no date, office or contest in {sorted(map(str, unused))}. The dates are "
            f"{races['date'].unique().tolist()[:30]}.",
            code="unknown_label",
        )
    return declared


def check_rivals(
    rows: pd.DataFrame, seats: dict[str, int], primary: Primary, questions: Questions
) -> None:
    """Ask about the contests in which a party has more candidates than seats, and another has some."""
    major = rows[mask_active(rows) & rows["may_be_primary"] & (rows["role"] == Role.CANDIDATE)]
    major = major[match_labels(major["party"], vocabulary.MAJOR_PARTY) & ~major["is_write_in"]]
    counts = major.groupby(["contest", "party", "county"])["candidate"].nunique()
    by_contest = major.groupby("contest", sort=False)
    races = by_contest.agg(date=("date", "first"), party_count=("party", "nunique"))
    races["rival_count"] = counts.groupby("contest").max()
    has_rivals = races["rival_count"] > [seats[name] for name in races.index]
    races = races[has_rivals & (races["party_count"] > 1)]
    # A name with two spellings also makes rivals, and has its own question.
    races = races.drop([q.scope[1] for q in questions.pending if q.scope], errors="ignore")
    if not len(races):
        return
    name, dates = races.index[0], [date for date in races["date"].unique() if date]
    race_rows = major[major["contest"] == name]
    rivals = max(map(list, race_rows.groupby(["party", "county"])["candidate"].unique()), key=len)
    cause = f"In {name!r}, {rivals[:5]} are of one party, and there are others."
    if len(races) > 1:
        cause += f" That is so in {len(races)} contests" + (f", on {dates}." if dates else ".")
    if isinstance(primary, Mapping):
        message = f"{cause} Since primary= does not name them, all parties are taken to run in one."
        warn(Notice("primary_not_named", message))
        return
    message = f"{cause} Pass primary=True if each party had its own contest,"
    message += " or primary=False if all ran in one."
    if dates:
        example = f"primary={{{dates[-1]!r}: True}}"
        message += f" For several elections, name the primaries by date, as in {example}."
    message += " If voters could mark several, pass seats=; if two names are one person, aliases=."
    for name in races.index:
        questions.add("primary_ambiguous", None, message, ("contest", name))


def assign_contests(rows: pd.DataFrame, audit: Audit) -> None:
    """Add ``contest``: races with the same candidates are joined, and county offices are split."""
    candidates = rows[mask_active(rows) & (rows["role"] == Role.CANDIDATE) & (rows["votes"] > 0)]
    by_county = candidates.groupby(["race", "county", "candidate"], sort=False)["votes"].sum()
    # A few stray write-ins do not make a candidate run in another county.
    county_totals = by_county.groupby(level=["race", "county"]).transform("sum")
    by_county = by_county[by_county >= MAJOR_SHARE * county_totals]
    races = rows.drop_duplicates("race").set_index("race", drop=False)
    facts = races[OFFICE_KEYS].to_dict("index")
    areas: dict[tuple[str, str], str] = {}
    slates: dict[tuple[Any, ...], list[str]] = {}
    for race, votes in by_county.reset_index().groupby("race", sort=False):
        race = str(race)
        office, *election = facts[race].values()
        if counties := _split_by_county(votes, office):
            areas |= {(race, county): area for county, area in counties.items()}
        elif not match_labels(votes["candidate"], vocabulary.ANSWER).any():
            slates.setdefault((*election, frozenset(votes["candidate"])), []).append(race)

    names = races[["office", "district"]].astype(str)
    race_counts = races.groupby(OFFICE_KEYS).transform("size")
    by_precinct = candidates.groupby(["race", "office", "precinct"], sort=False, as_index=False)
    locations = by_precinct[["votes"]].sum()
    for joined in (race_names for race_names in slates.values() if len(race_names) > 1):
        parts = locations[locations["race"].isin(joined)]
        # A full and an unexpired term may have the same candidates, but in the same precincts.
        if parts.groupby("precinct")["office"].nunique().max() > 1:
            continue
        is_entire_office = parts["office"].nunique() == 1 and race_counts[joined[0]] == len(joined)
        if is_entire_office or parts.groupby("precinct")["race"].nunique().max() == 1:
            largest = parts.groupby("race")["votes"].sum().idxmax()
            office, district = names.loc[largest]
            names.loc[joined] = office, "" if is_entire_office else district
            audit.add(office, ", ".join(joined), "joined: they have the same candidates")

    codes, pairs = factorize_rows(rows[["race", "county"]])
    rows["area"] = pd.Categorical([areas.get(pair, "") for pair in pairs]).take(codes)
    for column in ("office", "district"):
        rows[column] = map_unique(rows["race"], names[column].to_dict().get)
    parts = rows[["office", "district", "area", "election", "special", "primary_party"]]
    rows["contest"] = map_unique(combine_text(parts, "{} " * 6), lambda name: name or NO_NAME)


def _split_by_county(votes: pd.DataFrame, office: str) -> dict[str, str]:
    """Map each county to the name of its own contest, or return {} if the race is one contest."""
    county_codes, counties = votes["county"].factorize()
    if len(counties) < 2:
        return {}
    if match_labels(votes["candidate"], vocabulary.ANSWER).all():
        is_local = vocabulary.is_match(office, r"(.* )?county( .*)?")
        return {county: f"({county})" for county in counties} if is_local else {}
    candidate_codes = votes["candidate"].factorize()[0]
    incidence = sparse.csr_array((votes["votes"], (county_codes, candidate_codes)))
    count, components = csgraph.connected_components(incidence @ incidence.T)
    if 2 * count <= len(counties) or count == 1:
        return {}
    # Two counties that spell the same two leaders differently have one contest, and get a question.
    by_name = votes.groupby([components[county_codes], "candidate"])["votes"].sum()
    owners: dict[frozenset[str], Any] = {}
    for component, sums in by_name.groupby(level=0):
        names = sums.nlargest(2).index.get_level_values("candidate")
        first, *second = (
            {word for word in vocabulary.split_unaccented_text(name) if len(word) > 2}
            for name in names
        )
        for pair in (frozenset([a, b]) for a in first for words in second for b in words if a != b):
            if owners.setdefault(pair, component) != component and count < 10:
                return {}
    return {
        county: f"({', '.join(counties[components == component])})"
        for county, component in zip(counties, components, strict=True)
    }
