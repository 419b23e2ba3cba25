"""Rewrites the library's messages, which advise in Python, in terms of the TOML file."""

import ast
import json
import re
from contextlib import suppress

_STRING = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_COLLECTION = rf"""[\[({{](?:{_STRING}|True|False|[\d.,: ])+[\])}}]"""
_KEYWORD = (
    rf"(?P<verb>[Pp]ass )?\b(?P<key>[a-z_]+)=(?P<value>{_STRING}|{_COLLECTION}|True|False|\d+)?"
)
_TABLE_KEYS = "candidates", "crosswalk", "labels"
_PHRASES = {
    r"\b[Ss]ee \.(audit|ledger|unmatched|skipped)\b": r"sm-ei check prints the table '\1'",
    r"; see \.failures": "",
    r"\b(sm_ei\.)?allocate_votes\b": "[[allocate]]",
    r"\bCall drop_duplicates\(\)": "Remove the copies from the file",
    r"\buse read_csv\(\.\.\., (.*?)\)": r"set \1",
    r"\bout of pooled=, and allocate them in a second call": "to a later [[allocate]]",
}


def translate_advice(message: object) -> str:
    """Return ``message`` on one line. Quoted text is the user's, and is not taken for a keyword."""
    text = " ".join(str(message).split())
    for pattern, replacement in _PHRASES.items():
        text = re.sub(pattern, replacement, text)
    return re.sub(f"{_STRING}|{_KEYWORD}", _format_setting, text)


def _format_setting(match: re.Match[str]) -> str:
    if not (key := match["key"]):
        return match[0]
    verb = {"Pass ": "Set ", "pass ": "set "}.get(match["verb"], "")
    if value := match["value"]:
        with suppress(SyntaxError, ValueError):
            value = _format_value(ast.literal_eval(value))
        return f"{verb}{key} = {value}"
    return f"{verb}[{key}]" if key in _TABLE_KEYS else verb + key


def _format_value(value: object) -> str:
    match value:
        case dict():
            by_text = {"..." if key is ... else str(key): item for key, item in value.items()}
            pairs = (f"{_format_value(k)} = {_format_value(v)}" for k, v in by_text.items())
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(_format_value, value))}]"
    return json.dumps("..." if value is ... else value, ensure_ascii=False)
