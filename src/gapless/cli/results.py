"""Formats a result as a table, CSV or JSON. No value is rounded, truncated or read as markup."""

import base64
import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal

from gapless.cli.printing import aligned
from gapless.errors import InvalidInput
from gapless.tables.query.reading import JsonText, Result

# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NEEDS_QUOTES = re.compile('[",\r\n]')


def escaped(text: str) -> str:
    """Escapes only what a terminal would act on, so joined emoji and the like stay intact."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_table(result: Result) -> Iterator[str]:
    """Aligned columns. Unlike the other formats, it holds all rows in memory."""
    rows = list(result.rows)
    heading = [escaped(name) for name in result.columns]
    cells = [["NULL" if v is None else escaped(_text(v)) for v in row] for row in rows]
    numeric = [any(_is_number(row[index]) for row in rows) for index in range(len(heading))]
    yield from aligned([heading, *cells], numeric)


def as_csv(result: Result) -> Iterator[str]:
    """As in PostgreSQL's CSV, null is an empty field and the empty string is `""`."""

    def field(value: object) -> str:
        text = "" if value is None else _text(value)
        quoted = _NEEDS_QUOTES.search(text) or (value is not None and not text)
        return '"' + text.replace('"', '""') + '"' if quoted else text

    yield ",".join(map(field, result.columns))
    for row in result.rows:
        yield ",".join(map(field, row))


def as_json(result: Result) -> Iterator[str]:
    """An array of objects, one a line. Decimals are numbers with all their digits."""
    if repeated := [name for name in result.columns if result.columns.count(name) > 1]:
        raise InvalidInput(f"Two columns are named {repeated[0]!r}. Rename one of them with AS.")
    names, pending = [_json(name) for name in result.columns], None
    yield "["
    for row in result.rows:
        if pending:
            yield pending + ","
        members = (f"{name}: {_json(value)}" for name, value in zip(names, row, strict=True))
        pending = "  {" + ", ".join(members) + "}"
    if pending:
        yield pending
    yield "]"


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _text(value: object) -> str:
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
            return _json(value)
    return str(value)


def _json(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    text = _text(value)
    if isinstance(value, datetime):  # with no zone, a program would take it for local time
        text = text.replace(" ", "T") + "Z" * bool(value.tzinfo)
    if isinstance(value, JsonText):
        text = re.sub("[\t\r\n]", " ", text)  # raw, these can only stand between tokens
    elif not (isinstance(value, bool) or (_is_number(value) and text[-1].isdigit())):
        text = json.dumps(text, ensure_ascii=False)
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
