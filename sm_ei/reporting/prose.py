"""Loads the report's prose from ``templates/``.

Each passage is a Jinja macro, in which a line break stands for a space. Users' text reaches a macro
only as an argument, so it is never evaluated. The result is plain text, which the writers escape.
Headings, column names and axis labels stay in the code, beside the values that they label.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache

lazy import jinja2

from sm_ei.reporting.numbers import format_percent, format_probability


def capitalize_first(text: str) -> str:
    """Unlike ``str.capitalize``, keep the case of the other letters."""
    return text[:1].upper() + text[1:]


def format_list(names: Sequence[str], conjunction: str = "and") -> str:
    """Return a list such as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


@cache
def get_environment() -> jinja2.Environment:
    """Return the environment of all templates. It escapes values in HTML and XML files only."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sm_ei.reporting"),
        autoescape=jinja2.select_autoescape(["html", "xml"]),
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "capitalize_first": capitalize_first,
        "format_list": format_list,
        "percent": format_percent,
        "probability": format_probability,
        "thousands": "{:,}".format,
    }
    return environment


class Prose:
    """The macros of ``templates/<name>.jinja``, as methods that return one line of text."""

    def __init__(self, name: str) -> None:
        self._file_name = f"{name}.jinja"

    def __getattr__(self, macro_name: str) -> Callable[..., str]:
        macro = getattr(get_environment().get_template(self._file_name).module, macro_name)

        def render(*args: object, **kwargs: object) -> str:
            return re.sub(r"\s*\n\s*", " ", macro(*args, **kwargs)).strip()

        return render
