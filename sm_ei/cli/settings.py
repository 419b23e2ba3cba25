"""Reads an analysis's TOML file, and checks the name and type of every setting."""

import difflib
import tomllib
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# By key: a type, a tuple of types or of allowed texts, a table's schema, or a list of one such schema.
type Schema = Mapping[str, Any]

NUMBER, NAMES = (int, float), (str, list)
DATA_OPTIONS: Schema = {
    "missing": ("drop", "raise"),
    "mismatch": ("raise", "rescale", "drop"),
    "measure": (str, dict),
    "check_totals": bool,
}
MODELS = "contextual", "rosen", "iterative", "king"
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [ ]",
    dict: "a table",
}


class InputError(Exception):
    """A fault in the user's files. Its message is the one line that the command prints."""


class Settings(dict[str, Any]):
    """A table of the TOML file at ``path``, validated against ``schema``, as are the tables within it.

    A missing key raises an ``InputError``. All the tables of a file share one list of ``notes``,
    which tell the report how the input files were read.
    """

    def __init__(
        self, values: Mapping[str, Any], schema: Schema, path: Path, name: str, notes: list[str]
    ) -> None:
        self.path, self.name, self.notes = path, name, notes
        for key, value in values.items():
            if key not in schema:
                hint = suggest_name(key, schema)
                raise InputError(f"{path} has no setting {self.describe(repr(key))}. {hint}")
            self[key] = self._validate_value(key, value, schema[key])

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{self.path} needs the setting {self.describe(key)}.")

    def _validate_value(self, key: str, value: Any, expected: Any) -> Any:
        if isinstance(expected, list):
            if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
                raise self.build_error(key, f"must each start with the line [[{key}]].")
            return [
                Settings(item, expected[0], self.path, f"[{key}]", self.notes) for item in value
            ]
        if isinstance(expected, dict):
            table = self._validate_value(key, value, dict)
            return Settings(table, expected, self.path, key, self.notes)
        allowed = expected if isinstance(expected, tuple) else (expected,)
        if type(value) not in allowed and not (isinstance(value, str) and value in allowed):
            names = " or ".join(_TYPE_NAMES.get(item, f'"{item}"') for item in allowed)
            raise self.build_error(key, f"must be {names}, not {value!r}.")
        return value

    def get_table(self, key: str) -> Settings:
        """Return an optional table, which is empty if the file lacks it."""
        return self.get(key) or Settings({}, {}, self.path, key, self.notes)

    def omit(self, *keys: str) -> dict[str, Any]:
        """Return the settings except ``keys``, as keywords of a public call."""
        return {key: value for key, value in self.items() if key not in keys}

    def describe(self, key: str) -> str:
        return f"{key} under [{self.name}]" if self.name else key

    def build_error(self, key: str, predicate: str) -> InputError:
        return InputError(f"In {self.path}, {self.describe(key)} {predicate}")

    @contextmanager
    def explain_errors(self, *files: object) -> Generator[None]:
        """Name this table, and the ``files`` that it is about, in the error of a public call."""
        try:
            yield
        except (ValueError, TypeError) as error:
            source = f" with {', '.join(map(str, files))}" if files else ""
            table = f"[{self.name}] of " if self.name else ""
            raise InputError(f"In {table}{self.path}{source}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        hint = "Write true and false in lower case, text in quotes, and / for \\ in a path."
        raise InputError(f"Cannot read {path}: {error}. {hint}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def suggest_name(name: str, known: Iterable[str]) -> str:
    by_key = {text.casefold(): text for text in known}
    if matches := difflib.get_close_matches(name.casefold(), by_key, 1):
        return f"Did you mean {by_key[matches[0]]!r}?"
    return f"The choices are {', '.join(list(by_key.values())[:20])}."


def to_names(value: str | list[Any]) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def read_labels(settings: Settings) -> dict[Any, str]:
    """Return the table ``labels``. A nested key, such as ``outcome.rest``, becomes a pair."""
    labels: dict[Any, Any] = {}
    for key, value in settings.get("labels", {}).items():
        if isinstance(value, dict):
            labels |= {(key, name): text for name, text in value.items()}
        else:
            labels[key] = value
    if keys := [key for key, text in labels.items() if not isinstance(text, str)]:
        message = f"{keys[0]} is under [labels], so it must be text in quotes."
        raise InputError(f"In {settings.path}, {message}")
    return labels
