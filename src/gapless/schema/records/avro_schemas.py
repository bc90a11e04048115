"""Reads Avro schemas as leniently as Avro's Java library, which a Schema Registry uses, does."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import fastavro

from gapless.schema.records.transcoder import BadSchema

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ANNOTATED = {
    **dict.fromkeys(("date", "time-millis"), ("int",)),
    **dict.fromkeys(("time-micros", "timestamp-millis", "timestamp-micros"), ("long",)),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), ("long",)),
    "decimal": ("bytes", "fixed"),
    "uuid": ("string",),
}
_COMPLEX = ("record", "error", "enum", "fixed", "array", "map")


def parse(texts: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Returns the last schema as the one field, `value`, of a record, and all named types.

    fastavro keeps what a schema refers to only in a record, and a topic with several kinds of
    events has a union of references.
    """
    named: dict[str, Any] = {}
    for text in texts:
        field = {"name": "value", "type": _plain(loaded(text))}
        holder = {"type": "record", "name": "_gapless_holder", "fields": [field]}
        try:
            parsed = fastavro.parse_schema(holder, named)
        except fastavro.schema.UnknownType as error:
            raise BadSchema(f"it does not define the type {error.name!r}") from None
        except fastavro.schema.SchemaParseException as error:
            raise BadSchema(str(error)[:200].rstrip(".")) from None
    return parsed, named


def loaded(text: str) -> Any:
    """Parses JSON with comments. They become blanks, so an error's line and column stay true."""
    bare = _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    try:
        return json.loads(bare)
    except json.JSONDecodeError as error:
        raise BadSchema(f"{error.msg}, at line {error.lineno}, column {error.colno}") from None


def _plain(schema: Any) -> Any:
    """Removes defaults, which a registry does not check, and logical types that are not valid."""
    if isinstance(schema, list):
        return [_plain(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "type" not in schema:
        raise BadSchema(f'{schema.get("name", "an object")} has no "type"')
    plain = {key: value for key, value in schema.items() if key != "default"}
    if not has_logical_type(schema):
        plain.pop("logicalType", None)
        if schema["type"] not in _COMPLEX:
            return _plain(schema["type"])
    plain |= {key: _plain(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        plain["fields"] = [_field(each) for each in schema["fields"]]
    return plain


def _field(field: dict[str, Any]) -> dict[str, Any]:
    if not {"name", "type"} <= field.keys():
        raise BadSchema(f'a field lacks its "name" or its "type": {json.dumps(field)[:100]}')
    return {"name": field["name"], "type": _plain(field["type"])}


def has_logical_type(schema: dict[str, Any]) -> bool:
    logical = str(schema.get("logicalType"))
    if schema["type"] not in _ANNOTATED.get(logical, ()):
        return False
    if logical != "decimal":
        return True
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if not (type(precision) is type(scale) is int and precision > 0 and 0 <= scale <= precision):
        return False
    return schema["type"] == "bytes" or precision <= (8 * int(schema["size"]) - 1) * math.log10(2)
