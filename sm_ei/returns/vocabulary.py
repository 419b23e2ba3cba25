"""The labels that election offices use for rows and columns other than candidates' votes.

Labels are consulted only where arithmetic does not decide. Each pattern must match an entire label,
after ``normalize_label``.
"""

import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pandas as pd

from sm_ei.data.matching import label_key
from sm_ei.numerics import Array


class Role(StrEnum):
    """What a label counts. Users see ``BALLOTS`` as a total, and ``POOL`` is only for precincts."""

    CANDIDATE = "candidate"
    WRITE_IN = "write_in"
    UNDERVOTE = "undervote"
    TOTAL = "total"
    IGNORE = "ignore"
    POOL = "pool"
    BALLOTS = "ballots"


VOTE_ROLES = [Role.CANDIDATE, Role.WRITE_IN]
MARK_ROLES = [*VOTE_ROLES, Role.UNDERVOTE]

_UNMARKED = r"(under ?vote[ds]?|over ?vote[ds]?|blanks?|voids?|spoil(ed|t)|invalid|rejected(?= ))"
GENERIC_WRITE_IN = (
    r"((total|all|other|un\w+ed|invalid|rejected) )?write ?ins? ?(votes?|totals?|candidates?|\d+)?"
    r"|scatter(ing|ings|ed)?( votes)?|(all )?others?( votes)?|misc(ellaneous)?|not assigned"
)
WRITE_IN_MARK = r"(.* )?(write ?ins?|w i)( .*)?"
WRITE_IN_TOTAL = r"write ?ins? totals?|total write ?ins?"
ANSWER = r"yes|no|for|against|approved?|reject(ed)?|(for|against|bonds|in favou?r)( .*)?"
_ROLE_PATTERNS = {
    Role.UNDERVOTE: rf"(total |times )?({_UNMARKED}|under|over)"
    rf"( (and |or )?({_UNMARKED}|under|over))*( (votes?|voted|ballots?))?( totals?| count)?"
    r"|ballots cast blank|blanks? voids? (and )?scatter\w*",
    Role.WRITE_IN: rf"{GENERIC_WRITE_IN}|write ?ins? .+|.+ write ?in",
    Role.BALLOTS: r"(total )?(number of )?(ballots?( cast| counted)?|times (counted|cast)"
    r"|cards cast|voters cast)( total)?",
    Role.TOTAL: r"(\w+ )?totals?( (\w+ )?votes?( cast)?)?|votes cast",
    Role.CANDIDATE: ANSWER,
    Role.IGNORE: r"(.* )?((under|over)?vote[ds]?|voters?|voting|ballots?|turnout"
    r"|regist(ered|ra[nt]\w+))( .*)?"
    r"|\w+ electors|public counter|(manually counted )?emergency|absentee military|affidavit|federal",
}
# These mark a statistic only where its rivals have parties and it has none.
STATISTIC_WORD = (
    r"(.* )?(selections?|choices?|unmarked|counted)( .*)?"
    r"|(.* )?(no|not|left|under|over|cards?|number|of) (.* )?(cast|count|marks?|marked|blanks?)( .*)?"
)
NO_CONTEST = (
    r"straight (party|ticket)( .*)?|(.* )?statistics( .*)?|(\w+ )?(turnout|registration)( \w+)?"
    r"|(\w+ )?(registered|eligible|enrolled|reg) (voters|electors)( \w+)?|registered|total voters"
)
TOTAL = r"(.* )?((sub)?totals?|cumulative)( votes)?|all( modes| votes| precincts| counties)?"
MAJOR_PARTIES = [r"d|dem|democrat(ic)?( party)?|dfl", r"r|rep|republican( party)?|gop"]
MAJOR_PARTY = "|".join(MAJOR_PARTIES)
MODE = (
    r".*(election ?day|early|advance|absentee|mail|provisional|in person|poll(ing|s)|affidavit|military"
    r"|federal|overseas|uocava|emergency|limited|one stop|machine|curbside|transfer).*"
)
POOLED_MODE = (
    r"(.* )?(early|advanced?|abs|absentees?|mail|postal|provisionals?|affidavits?|overseas|uocava"
    r"|one stop|curbside)( .*)?"
)
POOL = rf"{POOLED_MODE}|(.* )?(floating|statewide|countywide)( .*)?"

COLUMN_NAMES = {
    "county": ["county", "county name"],
    "party": ["party", "party detailed"],
    "mode": [
        "mode",
        "vote mode",
        "vote type",
        "votetype",
        "vote method",
        "voting method",
        "method",
    ],
    "votes": ["votes", "total votes", "votes total", "total"],
    "seats": ["magnitude", "vote for"],
    "date": ["date", "election date", "year"],
}
ELECTION_COLUMNS = ["year", "date", "election date", "election", "stage"]
STAGES = {"gen": "general", "pri": "primary"}
# All parties' candidates share one primary ballot for most offices in these states.
OPEN_PRIMARY_STATES = ["AK", "CA", "LA", "WA"]

_NUMBER_WORDS = {"two": "2", "three": "3", "four": "4", "five": "5"}
_NUMBER = r"(\d\d?|two|three|four|five)"
_SEATS = (
    rf"\b(?:vote for|elect|choose|select) (?:up to |no[t]? more than |any )?{_NUMBER}\b"
    rf"|\b{_NUMBER} (?:seats|to be elected)\b"
)


@lru_cache(2**16, typed=True)
def normalize_label(label: Hashable) -> str:
    """Remove case, punctuation and padding, and keep accents: "Nuñez, J. #01" is "nuñez j 1"."""
    text = unicodedata.normalize("NFKC", str(label_key(label)))
    marks = (
        "" if text.isascii() else "".join({c for c in text if unicodedata.category(c)[0] == "M"})
    )
    letter = rf"(?:[^\W\d_]|[{marks}])" if marks else r"[^\W\d_]"
    return " ".join(re.findall(rf"\d+(?:\.\d+)?|{letter}+", text))


def build_name_key(label: Hashable) -> str:
    """Return a key that is equal for "U.S. Senate" and "US SENATE"."""
    return re.sub(r"(?<!\d) | (?!\d)", "", normalize_label(label)) or str(label)


def build_party_key(label: Hashable) -> str:
    """Return a key that is equal for "DEM" and "Democratic"."""
    return next((x for x in MAJOR_PARTIES if is_match(label, x)), None) or build_name_key(label)


def build_date_key(label: Hashable) -> str:
    """Return a date in ISO format, without its time. Any other label is returned as text."""
    if not str(label).isdigit():
        with suppress(ValueError):
            return str(pd.Timestamp(str(label)))[:10]
    return str(label)


def split_unaccented_text(label: object) -> list[str]:
    letters = unicodedata.normalize("NFKD", str(label))
    return normalize_label("".join(c for c in letters if not unicodedata.combining(c))).split()


def is_match(label: Hashable, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, normalize_label(label)))


def classify_role(label: str) -> Role:
    text = normalize_label(label)
    roles = (role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, text))
    return next(roles, Role.CANDIDATE)


def match_labels(labels: pd.Series | pd.Index, pattern: str) -> Array:
    codes, values = labels.factorize(use_na_sentinel=False)
    return np.array([is_match(value, pattern) for value in values], bool)[codes]


def parse_seats(office: str) -> int:
    """Return the number in a name such as "City Council (Vote for 3)", or else 1."""
    match = re.search(_SEATS, normalize_label(office))
    number = match[1] or match[2] if match else "1"
    return int(_NUMBER_WORDS.get(number, number))
