"""Matches the precincts of the returns to the table of units, directly or through a crosswalk."""

import difflib
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from sm_ei.data.columns import as_numbers, is_numeric
from sm_ei.data.labels import format_rows, to_integer_label
from sm_ei.data.matching import flatten_labels, locate
from sm_ei.data.table import Table
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array
from sm_ei.returns.ledger import ALL_CONTESTS, Audit
from sm_ei.returns.questions import Questions
from sm_ei.returns.reading import find_column
from sm_ei.returns.units import Units, read_labels
from sm_ei.returns.vocabulary import split_unaccented_text

type Keys = str | Sequence[str] | Mapping[str, str] | None

# Suggesting the nearest name takes time in proportion to the two numbers of unmatched labels.
_MAX_COMPARISONS = 200_000
# A precinct's shares in a crosswalk may miss 1 by this much, from rounding.
_SHARE_TOLERANCE = 0.02


class Precincts:
    """The distinct precincts of the returns, and where their votes go.

    ``links`` is by (precinct, row of the user's table), whose labels are ``unit_labels``. ``areas``
    gives each such row's position in ``units``, where a crosswalk may have merged it with others.
    ``weights`` is by (precinct, position in ``index``), which has ``units`` and then unmatched precincts.
    """

    def __init__(
        self,
        labels: pd.Index,
        counties: Array,
        links: sparse.csr_array,
        units: Units,
        crosswalk: Table | None,
    ) -> None:
        self.labels, self.counties, self.links, self.units = labels, counties, links, units
        self.unit_labels, self.unit_sizes = units.frame.index, units.sizes
        self.unit_counties = _find_unit_counties(links, counties, self.unit_labels)
        self.has_crosswalk = crosswalk is not None
        self.areas, weights = np.arange(len(units.frame)), links
        if crosswalk is not None and find_column(crosswalk, "share") is None:
            area_count, self.areas = csgraph.connected_components(links.T @ links)
            weights = (links @ sparse.eye_array(area_count, format="csr")[self.areas]).sign()
            self.units = units.merge(self.areas) if area_count < len(units.frame) else units

        # What belongs to no unit stays on record, as a unit with no people.
        remainders = 1 - weights.sum(axis=1)
        partial = np.flatnonzero(remainders > 1e-9)
        codes, unmatched = labels[partial].factorize()
        extra = sparse.csr_array(
            (remainders[partial], (partial, codes)), (len(labels), len(unmatched))
        )
        self.weights = sparse.csr_array(sparse.hstack([weights, extra]))
        self.index = index = self.units.frame.index
        if len(unmatched):
            names = [
                _mark_unmatched(x, index.nlevels) if self.has_crosswalk else x for x in unmatched
            ]
            self.index = pd.Index([*index, *names], tupleize_cols=index.nlevels > 1)
            self.index.names = index.names

    @property
    def is_matched(self) -> Array:
        return np.diff(self.links.indptr) > 0

    @property
    def unmatched_shares(self) -> Array:
        """The share of each precinct that is in no unit."""
        return self.weights[:, len(self.units.frame) :].sum(axis=1)

    @property
    def names(self) -> pd.Index:
        """The last key of each label, which is the precinct's own name."""
        names = [label[-1] if isinstance(label, tuple) else label for label in self.labels]
        return pd.Index(names, object)

    def mask_absent_units(self, precincts: Array) -> Array:
        """Mask the user's units that have people but none of ``precincts``."""
        return (self.links[precincts].sum(axis=0) == 0) & (self.unit_sizes > 0)

    def list_unmatched(self, votes: Array) -> pd.DataFrame:
        """List the precincts in only one table. ``votes`` is by precinct, and NaN for a total."""
        is_extra = ~self.is_matched & ~np.isnan(votes)
        is_absent = self.links.sum(axis=0) == 0
        extra, absent = self.labels[is_extra], flatten_labels(self.unit_labels[is_absent])
        nearest: list[Any] = [None] * (len(absent) + len(extra))
        if len(extra) * len(absent) <= _MAX_COMPARISONS:
            by_text = {str(label): label for label in absent}
            matches = (difflib.get_close_matches(str(label), by_text, 1) for label in extra)
            nearest[len(absent) :] = [by_text[match[0]] if match else None for match in matches]
        columns = {
            "only_in": ["units"] * len(absent) + ["returns"] * len(extra),
            "votes": np.r_[np.zeros(len(absent)), votes[is_extra]],
            "people": np.r_[np.nan_to_num(self.unit_sizes[is_absent]), np.zeros(len(extra))],
            "nearest": pd.Series(nearest, dtype=object).to_numpy(),
        }
        labels = [*absent, *extra]
        has_levels = bool(labels) and self.index.nlevels > 1 and not self.has_crosswalk
        index = pd.Index(labels, tupleize_cols=has_levels)
        if labels and not self.has_crosswalk:
            index = index.set_names(self.index.names)
        return pd.DataFrame(columns, index)


def resolve_keys(
    on: Keys, returns: Table, units: Table, crosswalk: Table | None
) -> tuple[list[str], list[str]]:
    """Return the columns that identify a precinct in the returns, and a unit in ``units``."""
    if isinstance(on, Mapping):
        return list(on), list(on.values())
    keys = [on] if isinstance(on, str) else list(on or [])

    def has_column(table: Table, name: str) -> bool:
        return find_column(table, name) is not None or name in table.index.names

    if crosswalk is not None:
        names = [name for name in crosswalk.names if name != find_column(crosswalk, "share")]
        shared = [name for name in names if has_column(returns, name)]
        keys = keys or [name for name in names if has_column(units, name)]
        if set(shared) <= set(keys):
            raise DataError(
                f"crosswalk needs a column that names the returns' precincts, as it is named there, beside "
                f"the units' keys {keys}. It has {names}.",
                code="crosswalk_columns",
            )
        # The precinct's own name comes last.
        return sorted(shared, key=lambda name: name not in keys and name != "date"), keys
    if not keys:
        has_county = has_column(returns, "county") and has_column(units, "county")
        needs_county = has_county and read_labels(returns, ["county"]).nunique() > 1
        keys = ["county", "precinct"] if needs_county else ["precinct"]
    return keys, keys


def join_precincts(
    rows: pd.DataFrame,
    labels: pd.Index,
    units: Units,
    crosswalk: Table | None,
    questions: Questions,
    audit: Audit,
) -> Precincts:
    """Add ``precinct`` and ``precinct_name`` to ``rows``, whose keys are ``labels``."""
    keys = labels.to_frame(index=False).set_axis(range(labels.nlevels), axis=1)
    codes = keys.groupby([rows["county"], *keys], sort=False).ngroup().to_numpy()
    first_rows = np.unique(codes, return_index=True)[1]

    def rename_label(label: Any) -> Any:
        if isinstance(label, tuple):
            return *label[:-1], questions.get_alias(label[-1])
        return questions.get_alias(label)

    renamed = [rename_label(to_integer_label(label)) for label in labels[first_rows]]
    names = pd.Index(renamed, dtype=object, tupleize_cols=False)
    rows["precinct"] = codes
    rows["precinct_name"] = pd.Categorical(list(map(str, names))).take(codes)
    unit_labels = units.frame.index
    if crosswalk is None:
        positions = _match_labels(names, unit_labels, audit)
        # The last row is empty, for the precincts that match no unit.
        links = sparse.eye_array(len(unit_labels) + 1, len(unit_labels), format="csr")[positions]
    else:
        links = _read_crosswalk(crosswalk, names, list(labels.names), unit_labels, audit)
    if not links.nnz:
        raise DataError(
            f"No precinct of the returns ({format_rows(names)}) is in the table of units "
            f"({format_rows(unit_labels)}). Check on=.",
            code="no_matching_precincts",
        )
    counties = rows["county"].cat.codes.to_numpy(int)[first_rows]
    return Precincts(names, counties, links, units, crosswalk)


def _mark_unmatched(label: Any, level_count: int) -> Hashable:
    """Return a label for an unmatched precinct that has the units' levels, and is not a unit's."""
    parts = [""] * level_count + list(label if isinstance(label, tuple) else [label])
    count = min(level_count, len(parts) - level_count) - 1
    prefix, name = parts[level_count : level_count + count], parts[level_count + count :]
    text = f"{' '.join(map(str, name))} (unmatched)"
    return (*parts[: level_count - 1 - count], *prefix, text) if level_count > 1 else text


def _find_unit_counties(links: sparse.csr_array, counties: Array, labels: pd.Index) -> Array | None:
    """Return each unit's county among the returns', from the key that determines it, if one does."""
    precincts, units = links.nonzero()
    for level in range(labels.nlevels - 1):
        codes = labels.get_level_values(level).factorize()[0]
        county_by_code = np.full(codes.max() + 1, -1)
        county_by_code[codes[units]] = counties[precincts]
        if (county_by_code[codes[units]] == counties[precincts]).all():
            return county_by_code[codes]
    return None


def _read_crosswalk(
    table: Table, precincts: pd.Index, keys: list[Any], units: pd.Index, audit: Audit
) -> sparse.csr_array:
    """Return each precinct's share in each unit; without shares, 1 for each of its units."""
    labels = flatten_labels(read_labels(table, keys))
    codes, names = labels.factorize()
    unit_codes, unit_names = flatten_labels(read_labels(table, list(units.names))).factorize()
    positions = _match_labels(unit_names, units, audit)[unit_codes]
    if share_name := find_column(table, "share"):
        shares = _read_shares(table.column(share_name), labels, codes)
    else:
        _reject_unnamed_shares(table, [*keys, *units.names])
        # A precinct that is partly outside the units cannot be divided.
        shares = np.where(np.isin(codes, codes[positions < 0]), 0.0, 1.0)
    is_used = (positions >= 0) & (shares > 0)
    # The last row is empty, for the precincts that the crosswalk lacks.
    entries = shares[is_used], (codes[is_used], positions[is_used])
    matrix = sparse.csr_array(entries, (len(names) + 1, len(units)))
    return matrix[_match_labels(precincts, names, audit)]


def _read_shares(column: pd.Series, labels: pd.Index, codes: Array) -> Array:
    """Return a crosswalk's shares, scaled to 1 for each precinct that misses it only by rounding."""
    shares = as_numbers(column, "share", labels)
    if (is_invalid := ~(shares >= 0)).any():
        names = format_rows(labels, is_invalid)
        raise DataError(f"The crosswalk's share is missing or negative for {names}.")
    sums = np.bincount(codes, shares)[codes]
    if (is_excess := sums > 1 + _SHARE_TOLERANCE).any():
        raise DataError(
            f"The crosswalk's shares of {format_rows(labels, is_excess)} sum to more than 1 (up to "
            f"{sums.max():g}). A share is the fraction of the returns' precinct that lies in the unit.",
            code="crosswalk_shares_exceed_one",
        )
    return shares / np.where(sums > 1 - _SHARE_TOLERANCE, sums, 1)


def _reject_unnamed_shares(table: Table, keys: list[Any]) -> None:
    for name in table.names:
        is_amount = is_numeric(column := table.column(name)) and name not in keys
        if is_amount and column.between(0, 100).all() and (column % 1 > 0).any():
            raise DataError(
                f"The crosswalk has no column 'share'. If {name!r} is each precinct's fraction in its "
                "unit, rename it; if not, remove it.",
                code="crosswalk_columns",
            )


def _match_labels(labels: pd.Index, reference: pd.Index, audit: Audit) -> Array:
    """Locate ``labels``. Failing that, ignore punctuation, accents and the word "precinct"."""

    def build_key(label: Hashable) -> Hashable:
        if isinstance(label, tuple):
            return tuple(map(build_key, label))
        text = re.sub(r"\b(precinct|prec|pct|county)\b", "", " ".join(split_unaccented_text(label)))
        return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split()))

    positions, reference = locate(labels, reference), flatten_labels(reference)
    if len(unmatched := np.flatnonzero(positions < 0)):
        positions[unmatched] = locate(labels[unmatched], reference, build_key)
        for index in unmatched[positions[unmatched] >= 0]:
            match = reference[positions[index]]
            audit.add(ALL_CONTESTS, str(labels[index]), f"matched to {match!r}")
    return positions
