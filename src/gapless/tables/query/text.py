"""Spells a result's values as text, CSV and JSON. No value is rounded or truncated."""

import base64
import json
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from gapless.tables.query.reading import JsonText

# Control characters, line separators, and the marks that reverse the direction of text.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NEEDS_QUOTES = re.compile('[",\r\n]')


def csv_line(values: Iterable[object]) -> str:
    """As in PostgreSQL's CSV, null is an empty field and the empty string is `""`."""

    def field(value: object) -> str:
        text = "" if value is None else plain_text(value)
        quoted = _NEEDS_QUOTES.search(text) or (value is not None and not text)
        return '"' + text.replace('"', '""') + '"' if quoted else text

    return ",".join(map(field, values))


def iso_text(value: datetime) -> str:
    """A time in ISO 8601. With no zone, a program would take an instant for local time."""
    return plain_text(value).replace(" ", "T") + "Z" * bool(value.tzinfo)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def plain_text(value: object) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case Decimal():
            return f"{value:f}"
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case datetime():
            return str(value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value)
        case bytes():
            return base64.b64encode(value).decode()
        case list():
            return json_text(value)
    return str(value)


def json_text(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    text = iso_text(value) if isinstance(value, datetime) else plain_text(value)
    if isinstance(value, JsonText):
        text = re.sub("[\t\r\n]", " ", text)  # raw, these can only stand between tokens
    elif not (isinstance(value, bool) or (is_number(value) and text[-1].isdigit())):
        text = json.dumps(text, ensure_ascii=False)
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
