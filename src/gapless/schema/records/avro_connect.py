"""Finds the Connect schema that Kafka Connect's Avro converters note in an Avro schema."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from gapless.schema.records import avro_schemas
from gapless.schema.records.inference import has_room

_NAME = "connect.name"
_TYPES = {"int": "int32", "long": "int64", "enum": "string", "fixed": "bytes"}


def connect_schema(texts: Sequence[str]) -> bytes | None:
    """Returns it as JSON, or None if Connect did not write the last of these schemas.

    A logical type that Avro has too gets the type `converted`, since fastavro has seen to it.
    """
    if not any(_NAME in text for text in texts):
        return None
    named: dict[str, Any] = {}
    for text in texts:
        _define(schema := avro_schemas.loaded(text), "", named)
    return json.dumps(_connect(schema, named, (), count())).encode()


def _define(schema: Any, namespace: str, named: dict[str, Any]) -> None:
    """Collects the records by their full names, and spells out each reference in full."""
    places: list[tuple[Any, Any]] = []
    if isinstance(schema, list):
        places = [(schema, index) for index in range(len(schema))]
    elif isinstance(schema, dict):
        if schema["type"] == "record":
            name = _full(schema["name"], schema.get("namespace", namespace))
            named[name], schema["name"], namespace = schema, name, name.rpartition(".")[0]
        places = [(schema, key) for key in ("items", "values") if key in schema]
        places += [(field, "type") for field in schema.get("fields", ())]
    for holder, key in places:
        if isinstance(holder[key], str) and _full(holder[key], namespace) in named:
            holder[key] = _full(holder[key], namespace)
        _define(holder[key], namespace, named)


def _full(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _field(field: dict[str, Any]) -> dict[str, Any]:
    is_optional = isinstance(field["type"], list) and "null" in field["type"]
    default = {} if field.get("default") is None else {"default": field["default"]}
    return {"field": field["name"], "optional": is_optional} | default


def _connect(
    schema: Any, named: dict[str, Any], within: tuple[str, ...], objects: Iterator[int]
) -> dict[str, Any]:
    if isinstance(schema, list):
        members = [each for each in schema if each != "null"]
        return _connect(members[0] if len(members) == 1 else "string", named, within, objects)
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    kind, name = str(schema["type"]), schema.get(_NAME)
    if kind == "record" and schema["name"] not in within and has_room(within, objects):
        inner = (*within, schema["name"])
        fields = [
            _connect(each["type"], named, inner, objects) | _field(each)
            for each in schema["fields"]
        ]
        return {"type": "struct", "name": name, "fields": fields}
    if kind in ("array", "map"):
        key = "items" if kind == "array" else "values"
        return {"type": kind, key: _connect(schema[key], named, within, objects)}
    parameters = schema.get("connect.parameters", {})
    if avro_schemas.has_logical_type(schema):
        return {"type": "converted", "name": name, "parameters": parameters}
    return {"type": _TYPES.get(kind, kind), "name": name, "parameters": parameters}
