"""Recognises a topic's envelope and its keys' format in a sample, and says what to watch for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from gapless.connectors.topics.sampling import FORMATS, TOMBSTONES, Sampled
from gapless.core.settings.foreign import TopicSettings
from gapless.schema.records import connect_types, debezium
from gapless.schema.records.transcoder import TOMBSTONE, parse
from gapless.schema.records.unwrapping import Content

_BASE64 = re.compile(r"([A-Za-z0-9+/]{4}){0,5}([A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?")
_SINCE_1970 = (range(7_000, 40_000), range(6 * 10**11, 4 * 10**18))
"""Days, and milliseconds to nanoseconds, from about 1990 on."""


def settings_for(keys: Sequence[Sampled], values: Sequence[Sampled]) -> dict[str, Any]:
    """Returns `envelope` and the settings that go with it. `values` all have one format."""
    envelopes = Counter(map(_envelope, values))
    envelope = (
        "array" if "array" in envelopes else max(envelopes, key=envelopes.__getitem__, default=None)
    )
    found: dict[str, Any] = {"envelope": envelope} if envelope else {}
    formats = Counter(key.format for key in keys if key.format != TOMBSTONES)
    format, count = next(iter(formats.most_common(1)), (None, 0))
    is_rows = envelope in ("debezium", "connect")
    if format in FORMATS and count == formats.total() and (is_rows or format != "json"):
        found["key_format"] = format
    if is_rows and (variable := _variable_decimals(values)):
        found["logical_types"] = dict.fromkeys(variable, connect_types.VARIABLE_DECIMAL)
    return found


def notes(settings: TopicSettings, contents: Sequence[Content]) -> Iterator[str]:
    if settings.envelope not in ("debezium", "connect"):
        return
    rows = [each for each in contents if each.type not in (TOMBSTONE, debezium.TRUNCATED)]
    if settings.envelope == "debezium" and not all(each.stream for each in rows):
        yield (
            "Its changes have no key, so it has no latest rows, and a change that Debezium repeats "
            "after a crash counts twice. Give the table a primary key, or set the connector's "
            "message.key.columns."
        )
    if any(debezium.UNAVAILABLE in row for each in rows for row in each.rows):
        yield (
            "Some updates leave out large values that did not change. They are taken from the "
            "row's earlier records, which compaction or retention may drop. REPLICA IDENTITY FULL "
            "on the source table avoids that."
        )
    fields = (f for each in rows for f in (each.schema or {}).get("fields", ()))
    if names := {f["field"]: None for f in fields if f.get("optional") and "default" in f}:
        fix = (
            "unless the connector has value.converter.replace.null.with.default=false"
            if settings.format == "json"
            else "unless it has an option against that, and the connector sets it"
        )
        yield f"The converter writes the default in place of a null in {_listed(names)}, {fix}."
    untyped = [row for each in rows if each.schema is None for row in each.rows]
    if untyped and settings.format == "json":
        names = {name: None for name in _encoded(untyped) if name not in settings.logical_types}
        yield (
            "The records have no schema, so a decimal comes as base64, and a date or time as a "
            f"number{f', as may be so in {_listed(names)}' if names else ''}. Name each such "
            "field with --logical-type, as in 'price=Decimal(10,2)', day=Date or at=MicroTimestamp."
        )


def _envelope(sampled: Sampled) -> str | None:
    value = parse(sampled.json or b"{}")
    if not isinstance(value, dict):
        return "array" if value else None
    is_wrapped = value.keys() == {"schema", "payload"} and isinstance(value["schema"], dict)
    if is_wrapped := is_wrapped and value["schema"].get("type") == "struct":
        value = value["payload"]
    if debezium.is_envelope(value):
        return "debezium"
    return "connect" if is_wrapped or b'"io.debezium.' in (sampled.connect_schema or b"") else None


def _variable_decimals(values: Sequence[Sampled]) -> list[str]:
    """Without a schema, this is the one logical type that shows in a value."""
    parsed = (parse(each.json or b"{}") for each in values if not each.columns)
    rows = (each.get("after") for each in parsed if isinstance(each, dict))
    fields = (field for row in rows if isinstance(row, dict) for field in row.items())
    return list(
        {n: None for n, v in fields if isinstance(v, dict) and v.keys() == {"scale", "value"}}
    )


def _encoded(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    for name in {name: None for row in rows for name in row}:
        values = [row[name] for row in rows if row.get(name) is not None]
        is_base64 = all(type(each) is str and _BASE64.fullmatch(each) for each in values)
        is_time = any(all(type(v) is int and v in span for v in values) for span in _SINCE_1970)
        if values and (is_time or (is_base64 and not "".join(values).isalpha())):
            yield name


def _listed(names: dict[str, None]) -> str:
    return ", ".join(map(repr, names))[:1000]
