"""Reads JSON Lines, and keeps every digit of every number."""

import json
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from gapless.connectors.importer.readers.text import Text
from gapless.connectors.importer.rows import BadRow, Row, RowReader, too_deep

_ONE_A_LINE = "Put one object on each line, or make the file one array of objects."


def exact_decoder() -> json.JSONDecoder:
    # NaN and Infinity are not JSON. As text, they are reported like any other misplaced word.
    return json.JSONDecoder(parse_float=Decimal, parse_constant=str, object_pairs_hook=_object)


def read(text: Text) -> RowReader:
    decoder = exact_decoder()

    def rows() -> Iterator[Row]:
        for number, line in enumerate(text.lines(), 1):
            if line.strip():
                yield number, _decode(decoder, number, line)

    return RowReader(rows, notes=text.notes)


def _decode(decoder: json.JSONDecoder, number: int, line: str) -> dict[str, Any]:
    try:
        value = decoder.decode(line.rstrip())
    except json.JSONDecodeError as error:
        problem = f"Not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}."
        raise BadRow(number, None, f"{problem} {_ONE_A_LINE}") from None
    except RecursionError:
        raise too_deep(number) from None
    except (ValueError, ArithmeticError) as error:
        raise BadRow(number, None, f"The JSON cannot be read: {error}. Correct it.") from None
    if not isinstance(value, dict):
        raise BadRow(number, None, f"This is not a JSON object. {_ONE_A_LINE}")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} appears twice")
    return fields
