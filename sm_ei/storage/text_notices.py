"""Notices for files of formats 1 to 7, which stored only their text."""

import re
from typing import Any

# The reasons for a change to rows that those releases wrote.
_REASON_PATTERNS = {
    "zero_total": r"^the total is 0",
    "missing_value": r"^(?P<column>.*) is missing",
    "exceeds_total": r"exceeded the total",
}
_NOTE_PATTERNS = {
    "covariates_absorb_groups": r"^The covariates take over",
    "fits_failed": r"^Left out .*, whose fit failed\.$",
}
# Their notes named rows in two forms: "Dropped 2 (rows 'a', 'b'): …" and "One unit (row 'a') is
# larger …". The match is greedy, since a label may hold any text.
_ROW_NAMES = re.compile(r"\((rows? .*)\)(?:: | is larger)", re.DOTALL)


def parse_reason(message: str) -> dict[str, Any]:
    """Return the state of the ``Notice`` that is the reason for a change to rows."""
    for code, pattern in _REASON_PATTERNS.items():
        if match := re.search(pattern, message, re.DOTALL):
            return {"code": code, "message": message, "fields": match.groupdict()}
    return {"code": "unclassified", "message": message, "fields": {}}


def parse_note(message: str) -> dict[str, Any]:
    """Return the state of the ``Notice`` that is a note of a summary."""
    codes = (code for code, pattern in _NOTE_PATTERNS.items() if re.search(pattern, message))
    code = next(codes, "unclassified")
    return {"code": code, "message": message, "fields": {"rows": _ROW_NAMES.findall(message)}}
