"""Converts a query's rows to instances of a class, whose fields name the columns."""

from typing import Any, TypeVar

from gapless.errors import InvalidInput
from gapless.schema import converters, fields
from gapless.schema.encodings.json import Json
from gapless.tables.query.reading import JsonText

R = TypeVar("R")


def converted(rows: list[dict[str, Any]], cls: type[R]) -> list[R]:
    """The class's fields have the types that an event's may have."""
    key: type = cls
    fields.fields_of(key)  # which names a type that no column has
    load = converters.of_class(key).load
    try:
        return [load({name: _parsed(value) for name, value in row.items()}) for row in rows]
    except (ValueError, TypeError) as error:
        raise InvalidInput(
            f"A row is not a {cls.__name__}: {error}. Correct the query or the class."
        ) from None


def _parsed(value: object) -> object:
    if not isinstance(value, JsonText):
        return value
    return Json().decode(f'{{"value":{value}}}'.encode())["value"]
