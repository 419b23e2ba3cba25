"""Reads long returns into one table of rows, which the later steps annotate.

Text is categorical, with one spelling of each label and "" for a missing one.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from sm_ei.data.columns import as_numbers, is_numeric
from sm_ei.data.labels import format_rows
from sm_ei.data.rows import require_amounts
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array
from sm_ei.returns import vocabulary
from sm_ei.returns.categoricals import combine_text, factorize_rows, map_unique
from sm_ei.returns.ledger import ALL_CONTESTS, Audit, Reason, exclude_rows
from sm_ei.returns.questions import Questions
from sm_ei.returns.vocabulary import Role, classify_role, match_labels, normalize_label

NO_NAME = "(no name)"
SUPPRESSED = "*"
_TRUE = r"true|t|yes|y|1"
_KEY_BUILDERS = {
    "party": vocabulary.build_party_key,
    "date": vocabulary.build_date_key,
    "election date": vocabulary.build_date_key,
}
_TEXT_COLUMNS = ["county", "office", "district", "party", "candidate", "mode", "date", "stage"]


def find_column(table: Table, name: str) -> Any:
    """Return the table's own name for a column, in any letter case or known layout, or None."""
    if name in table.names:
        return name
    columns = {normalize_label(column): column for column in table.names}
    keys = vocabulary.COLUMN_NAMES.get(normalize_label(name), [normalize_label(name)])
    return next((columns[key] for key in keys if key in columns), None)


def read_text(table: Table, name: str) -> pd.Series:
    """Read a column, with the most frequent spelling for labels that differ in case or punctuation."""
    if (column_name := find_column(table, name)) is None:
        return pd.Series(pd.Categorical.from_codes(np.zeros(len(table.index), int), pd.Index([""])))
    column = table.column(column_name)
    if types.is_datetime64_any_dtype(column):
        column = column.dt.date
    codes, labels = column.factorize()
    texts = [re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", " ".join(str(label).split())) for label in labels]
    keys = list(map(_KEY_BUILDERS.get(name, vocabulary.build_name_key), texts))
    spellings: dict[str, str] = {}
    for index in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
        # Dates keep their text, unless one has several spellings.
        is_iso = name in ("date", "election date") and keys.count(keys[index]) > 1
        spellings.setdefault(keys[index], keys[index] if is_iso else texts[index])
    return pd.Series(pd.Categorical([*(spellings[key] for key in keys), ""]).take(codes))


def read_returns(table: Table, keys: list[str], questions: Questions, audit: Audit) -> pd.DataFrame:
    """Return the rows by position. ``label`` is as in the input, and ``candidate`` is its alias."""
    if not len(table.index):
        raise DataError("returns has no rows.", code="no_returns")
    for name in ("office", "candidate"):
        if find_column(table, name) is None:
            raise table.build_unknown_column_error(name)
    rows = pd.DataFrame({name: read_text(table, name) for name in _TEXT_COLUMNS})
    rows["district"] = map_unique(rows["district"], lambda x: "" if x.upper() == "STATEWIDE" else x)
    rows["votes"] = _read_votes(table, keys, audit)
    reasons = pd.Index(list(Reason), object)
    rows["reason"] = pd.Categorical.from_codes(np.zeros(len(rows), int), reasons)

    # One file may hold several elections. Only what differs between them is part of their names.
    names = {find_column(table, name): name for name in vocabulary.ELECTION_COLUMNS}
    parts = [read_text(table, name) for name in names.values()]
    parts = [part for part in parts if part.nunique() > 1] or [read_text(table, "")]
    rows["election"] = combine_text(pd.concat(parts, axis=1), "{} " * len(parts))
    special = read_text(table, "special")
    is_varied = special.nunique() > 1
    rows["special"] = map_unique(special, lambda text: f"special={text}" if is_varied else "")
    rows["has_open_primary"] = read_text(table, "state po").isin(vocabulary.OPEN_PRIMARY_STATES)
    rows["is_write_in"] = match_labels(read_text(table, "writein"), _TRUE)
    rows["is_write_in"] |= match_labels(rows["party"], vocabulary.WRITE_IN_MARK)

    is_blank = (rows["candidate"] == "").to_numpy()
    rows["label"] = rows["candidate"]
    if is_blank.any():
        parties = map_unique(rows["party"], lambda party: party or NO_NAME)
        rows["label"] = pd.Categorical(np.where(is_blank, parties, rows["candidate"]))
    rows["input_office"] = rows["office"]
    for name, source in (("candidate", "label"), ("office", "office")):
        rows[name] = _apply_aliases(rows[source], questions)
    rows["candidate"] = _remove_mode_suffixes(_remove_parties(rows[["candidate", "party"]]))
    declared = map_unique(read_text(table, "seats"), lambda x: int(x) if x.isdigit() else 1)
    named = map_unique(rows["office"], vocabulary.parse_seats)
    rows["seats"] = np.maximum(declared.astype(int), named.astype(int))
    _assign_label_roles(rows, questions)
    return rows


def _apply_aliases(column: pd.Series, questions: Questions) -> pd.Series:
    if not questions.aliases:
        return column
    spellings = {vocabulary.build_name_key(label): label for label in column.cat.categories}

    def rename_label(label: str) -> str:
        alias = str(questions.get_alias(label))
        return spellings.get(vocabulary.build_name_key(alias), alias)

    return map_unique(column, rename_label)


def _remove_parties(pairs: pd.DataFrame) -> pd.Series:
    """Replace "Ida Marlow (DEM)" and "WFP Ida Marlow" by one name, if those are the rows' parties."""
    codes, distinct = factorize_rows(pairs)
    labels = pd.Series([label for label, _ in distinct])
    names = pd.Series(
        re.sub(rf"(?i)^\W*{re.escape(party)}\W+|[\s(\[,:-]+{re.escape(party)}\W*$", "", label)
        if party
        else label
        for label, party in distinct
    )
    is_shared = labels.groupby(names).transform("nunique") > 1
    return pd.Series(pd.Categorical(names.where(is_shared, labels)).take(codes))


def _remove_mode_suffixes(column: pd.Series) -> pd.Series:
    """Replace "Ida Marlow (Absentee)" by "Ida Marlow", if that is a label too."""
    labels = {normalize_label(label): label for label in column.cat.categories}
    suffix = r" (absentee|early|mail|provisional|affidavit|election day)( (vot\w+|ballots?|in))?$"
    return map_unique(column, lambda x: labels.get(re.sub(suffix, "", normalize_label(x)), x))


def _assign_label_roles(rows: pd.DataFrame, questions: Questions) -> None:
    """Add the ``role`` that each label suggests, and exclude the offices that are not contests."""

    def classify_office(office: str) -> Role:
        if not office:
            return Role.IGNORE
        if answer := questions.get_role(office):
            return answer
        if vocabulary.is_match(office, vocabulary.NO_CONTEST):
            return Role.IGNORE
        # Unlike a candidate's name, an office's may well have a word such as "ballot" in it.
        role = classify_role(office)
        return Role.CANDIDATE if role == Role.IGNORE else role

    categories = pd.CategoricalDtype(pd.Index(list(Role), object))
    office_roles = map_unique(rows["office"], classify_office).astype(categories)
    roles = map_unique(rows["candidate"], lambda x: questions.get_role(x) or classify_role(x))
    roles = roles.astype(categories)
    is_contest = office_roles.isin(vocabulary.VOTE_ROLES)
    rows["role"] = roles.where(is_contest | ~roles.isin(vocabulary.VOTE_ROLES), office_roles)
    exclude_rows(rows, ~is_contest, Reason.NOT_CONTEST)


def _read_counts(table: Table, name: Any) -> Array:
    """Read a column of votes, with NaN for a blank or suppressed count."""
    column = table.column(name)
    if not is_numeric(column):
        codes, values = column.factorize()
        texts = pd.Series([*values, ""]).astype(str).str.strip()
        # Among whole numbers, a comma before three digits is not a decimal mark.
        is_grouped = texts.str.fullmatch(r"[1-9]\d{0,2}(,\d{3})+")
        if is_grouped.to_numpy()[codes].mean() < 0.5:
            texts = texts.mask(is_grouped, texts.str.replace(",", ""))
        numbers = pd.to_numeric(texts, errors="coerce")
        is_unread = numbers.isna() & ~texts.isin(["", SUPPRESSED])
        cells = numbers.astype(object).mask(is_unread, texts) if is_unread.any() else numbers
        column = cells.iloc[codes].reset_index(drop=True)
    counts = as_numbers(column, name, table.index)
    require_amounts(np.nan_to_num(counts, posinf=np.inf), name, table.index)
    return counts


def _read_votes(table: Table, keys: list[str], audit: Audit) -> Array:
    """Read the column of total votes, or else sum the columns of the vote modes."""
    total = find_column(table, "votes")
    modes = [name for name in table.names if vocabulary.is_match(name, vocabulary.MODE)]
    if total is None:
        names = [*keys, *_TEXT_COLUMNS, *vocabulary.ELECTION_COLUMNS, "seats"]
        known = [*modes, *(find_column(table, name) for name in names)]
        numeric = [name for name in table.names if is_numeric(table.column(name))]
        unknown = [name for name in numeric if name not in known]
        if unknown or not modes:
            raise DataError(
                f"The returns have no column 'votes'. Add one, with the sum of every vote mode: the "
                f"columns of numbers are {modes + unknown}.",
                code="no_votes_column",
            )
    else:
        modes = [name for name in modes if is_numeric(table.column(name))]
    if not modes:
        return _read_counts(table, total)
    mode_names = " + ".join(modes)
    by_mode = pd.DataFrame({name: _read_counts(table, name) for name in modes})
    summed = by_mode.sum(axis=1, min_count=1).to_numpy()
    if total is None:
        audit.add(ALL_CONTESTS, mode_names, "summed: vote modes", np.nansum(summed))
        return summed
    votes = np.where(np.isnan(totals := _read_counts(table, total)), summed, totals)
    action = f"not added: vote modes that {total!r} includes"
    audit.add(ALL_CONTESTS, mode_names, action, np.nansum(summed))
    if (exceeds_total := summed > votes).any():
        excess = (summed - votes)[exceeds_total].sum()
        message = (
            f"In {format_rows(table.index, exceeds_total)} of the returns, {mode_names} exceeds {total!r}, "
            f"by {excess:,.0f} votes in all. {total!r} is used: if it omits a mode, correct it."
        )
        warn(Notice("modes_exceed_total", message, {"votes": float(excess)}))
    return votes
