"""Reads a CSV or Excel file as text, and converts the columns that the settings name."""

import fnmatch
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from sm_ei.cli.settings import InputError, Schema, Settings, suggest_name, to_names

FILE: Schema = {
    "file": str,
    "separator": str,
    "decimal": (".", ","),
    "thousands": str,
    "encoding": str,
    "header_row": int,
    "sheet": str,
    "rename": dict,
    "keep": dict,
    "drop": dict,
}
_MISSING_NUMBERS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"]


class InputFile:
    """The file of one table of settings. ``frame`` is indexed by each row's number in the file."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.name = settings, settings["file"]
        self.path = settings.path.parent / self.name
        self.is_excel = self.path.suffix.lower() in (".xlsx", ".xlsm")
        self.frame, self._number_names = self._read_table(), set[str]()
        for new_name, name in settings.get("rename", {}).items():
            self.require(name, settings.describe("rename"))
            if new_name != name:
                self.frame = self.frame.drop(columns=new_name, errors="ignore")
                self.frame = self.frame.rename(columns={name: new_name})
        self._filter_rows()

    def __str__(self) -> str:
        return self.name

    def _advise(self, *keys: str) -> str:
        return f"Check {self.settings.describe(' and '.join(keys))} in {self.settings.path}."

    def _read_table(self) -> pd.DataFrame:
        """Return the text below the header, without padding and without empty rows and columns."""
        cells = self._read_cells().apply(lambda column: column.str.strip()).replace("", None)
        cells.index += self.settings.get("header_row", 1)
        cells = cells.dropna(how="all").dropna(how="all", axis=1)
        if len(cells) < 2:
            advice = self._advise("header_row", *["sheet"] * self.is_excel)
            raise InputError(f"{self} has no rows below its header. {advice}")
        return cells[1:].set_axis(cells.iloc[0].fillna("").tolist(), axis=1)

    def _filter_rows(self) -> None:
        """Apply ``keep`` and ``drop``, and record them and the file's digest for the report."""
        is_selected = pd.Series(True, self.frame.index)
        digest = hashlib.sha256(self.path.read_bytes()).hexdigest()
        note = f"{self} has {len(self.frame):,} rows and the SHA-256 digest {digest}."
        for key, verb in (("keep", "is not"), ("drop", "is")):
            for name, patterns in self.settings.get(key, {}).items():
                is_match = self.match_rows({name: patterns}, self.settings.describe(key))
                is_excluded = is_match if key == "drop" else ~is_match
                is_selected &= ~is_excluded
                values = " or ".join(to_names(patterns))
                note += f" Left out: {is_excluded.sum():,} rows whose {name} {verb} {values}."
        if note not in self.settings.notes:
            self.settings.notes.append(note)
        print(f"Read {self}: {is_selected.sum():,} of {len(self.frame):,} rows")
        self.frame = self.frame[is_selected]

    def _read_cells(self) -> pd.DataFrame:
        settings = self.settings
        if (header_row := settings.get("header_row", 1)) < 1:
            raise InputError(f"The first row of {self} is row 1. {self._advise('header_row')}")
        options: dict[str, Any] = {"header": None, "dtype": str, "keep_default_na": False}
        options["skiprows"] = header_row - 1
        try:
            if self.is_excel:
                cells = pd.read_excel(self.path, settings.get("sheet", 0), **options)
                return cells.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1", regex=True)
            options["sep"] = settings.get("separator", ",")
            options["encoding"] = settings.get("encoding", "utf-8")
            return pd.read_csv(self.path, skip_blank_lines=False, engine="c", **options)
        except (OSError, BadZipFile) as error:
            reason, keys = getattr(error, "strerror", None) or error, ["file"]
        except UnicodeError, LookupError:
            reason, keys = 'its encoding is another, such as "cp1252" or "utf-16"', ["encoding"]
        except ValueError as error:
            reason, keys = error, ["sheet"] if self.is_excel else ["separator", "header_row"]
        raise InputError(f"Cannot read {self}: {str(reason).strip()}. {self._advise(*keys)}")

    def find(self, name: str) -> str | None:
        """Return the heading that is ``name``, or else that differs from it only in letter case."""
        columns = list(self.frame)
        matches = [text for text in columns if text == name]
        matches = matches or [text for text in columns if text.casefold() == name.casefold()]
        if len(matches) > 1:
            raise InputError(f"{self} has several columns headed {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def require(self, names: str | list[Any], setting: str, is_number: bool = False) -> list[str]:
        """Give these columns the spelling that ``setting`` has, and return their names."""
        for name in to_names(names):
            if (heading := self.find(name)) is None:
                hint = self._explain_missing(name)
                raise InputError(f"{self} has no column {name!r}, for {setting}. {hint}")
            self.frame = self.frame.rename(columns={heading: name})
            if is_number:
                self.convert_numbers(name)
        return to_names(names)

    def require_setting(
        self, table: Settings, key: str, is_number: bool = False, is_optional: bool = False
    ) -> list[str]:
        """Require the columns that ``table[key]`` names."""
        names = table.get(key, []) if is_optional else table[key]
        return self.require(names, table.describe(key), is_number)

    def _explain_missing(self, name: str) -> str:
        beside_separator = rf"(?i)[;,\t|]\W*{re.escape(name)}|{re.escape(name)}\W*[;,\t|]"
        if not self.is_excel and re.search(beside_separator, " ".join(self.frame)):
            return f"Its header was not split into columns. {self._advise('separator')}"
        has_name = self.frame[:20].map(lambda cell: str(cell).casefold() == name.casefold())
        if len(rows := has_name.index[has_name.any(axis=1)]):
            return f"Its header seems to be in row {rows[0]}. {self._advise('header_row')}"
        if len(self.frame.columns) == 1:
            return f"It was read as one column. {self._advise('separator', 'header_row')}"
        return f"{suggest_name(name, self.frame)} {self._advise('rename')}"

    def _parse_numbers(self, texts: pd.Series) -> pd.Series:
        """Return NaN for a text that is no number under the file's ``decimal`` and ``thousands``."""
        if self.is_excel:  # a cell that is a number was converted to text by Python
            return pd.to_numeric(texts, errors="coerce")
        decimal, thousands = self.settings.get("decimal", "."), self.settings.get("thousands", "")
        if thousands:
            grouped = rf"-?\d{{1,3}}({re.escape(thousands)}\d{{3}})+({re.escape(decimal)}\d*)?"
            texts = texts.mask(texts.str.fullmatch(grouped), texts.str.replace(thousands, ""))
        # Any mark that remains, other than the decimal mark, makes a text invalid.
        for mark in filter(None, [thousands, "." if decimal == "," else ","]):
            texts = texts.mask(texts.str.contains(mark, regex=False))
        return pd.to_numeric(texts.str.replace(decimal, "."), errors="coerce")

    def is_numeric(self, name: str) -> bool:
        """Whether most of a column's cells are numbers, in any notation."""
        if name in self._number_names:
            return True
        return self.frame[name].dropna().str.fullmatch(r"[-+]?[\d.,'\s]*\d%?").mean() > 0.5

    def convert_numbers(self, name: str, allowed: Iterable[str] = ()) -> None:
        """Convert a column. The texts in ``allowed`` stay, and any other text is an error."""
        if name in self._number_names:
            return
        texts = self.frame[name].astype("str").mask(self.frame[name].isin(_MISSING_NUMBERS))
        numbers, is_allowed = self._parse_numbers(texts), texts.isin(list(allowed))
        if len(invalid := texts[numbers.isna() & texts.notna() & ~is_allowed]):
            advice = self._advise("decimal", "thousands")
            raise InputError(f"{self.describe_cell(invalid)}, which is not a number. {advice}")
        # 1.234 is a thousand and more in much of the world, and one and a fraction in the rest.
        marked = texts[texts.str.contains(r"[.,]") & (numbers % 1 != 0)]
        is_ambiguous = len(marked) and marked.str.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}").all()
        if is_ambiguous and not self.is_excel and "thousands" not in self.settings:
            raise InputError(
                f"{self.describe_cell(marked)}, which could be read in two ways. Set "
                f'{self.settings.describe("decimal and thousands")}; for no mark, thousands = "".'
            )
        if is_allowed.any():
            numbers = numbers.astype(object).mask(is_allowed, texts)
        self.frame[name] = numbers
        self._number_names.add(name)

    def describe_cell(self, cells: pd.Series) -> str:
        """Quote and locate the first of some ``cells`` of a column."""
        return f"{self} has {cells.iloc[0]!r} in row {cells.index[0]} of the column {cells.name!r}"

    def match_rows(self, patterns_by_column: Mapping[str, Any], setting: str) -> pd.Series:
        """Mask the rows that match a pattern in every column. ``*`` in a pattern is any text."""
        mask = pd.Series(True, self.frame.index)
        for name, patterns in patterns_by_column.items():
            self.require(name, setting)
            texts = self.frame[name].fillna("").astype(str)
            source = f"the column {name!r} of {self}"
            mask &= texts.isin(match_names(texts.unique(), patterns, source, setting))
        return mask

    def build_frame(self) -> pd.DataFrame:
        """Return the columns that have a unique heading."""
        columns = self.frame.columns
        return self.frame.loc[:, ~columns.duplicated(keep=False) & (columns != "")]


def match_names(names: Iterable[str], patterns: Any, source: str, setting: str) -> list[str]:
    """Return the ``names`` that match a pattern, in any letter case. Each pattern must match one."""
    names, matched = list(names), []
    for pattern in to_names(patterns):
        expression = re.compile(fnmatch.translate(pattern.replace("[", "[[]")), re.IGNORECASE)
        if not (matches := list(filter(expression.match, names))):
            hint = suggest_name(pattern, names)
            raise InputError(f"{pattern!r}, in {setting}, is not in {source}. {hint}")
        matched += matches
    return matched
