"""Compares a log's event classes with schemas/, and saves the versions that are new."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gapless.errors import InvalidInput, Rejected
from gapless.schema import catalog, fields, versions
from gapless.schema.catalog import Catalog
from gapless.schema.compatibility import breaks
from gapless.schema.event import CONTENT_TYPES
from gapless.schema.event_type import EventType
from gapless.schema.typed_decoder import TypedColumns
from gapless.schema.values import Plain
from gapless.schema.versions import Schema

_SAMPLES: dict[str, Any] = {
    "string": "sample",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "boolean": True,
    "bigint": 1,
    "double": 1.5,
    "binary": b"\x01",
    "date": date(2024, 2, 29),
    "timestamp": datetime(2024, 2, 29, 12, tzinfo=UTC),
    "time": time(12),
    "duration": timedelta(seconds=90),
}
MADE_UP = (_SAMPLES["string"], _SAMPLES["uuid"])
"""The texts in generated samples."""
_ENVELOPE: dict[str, Any] = {
    "stream": "sample",
    "version": 1,
    "time": _SAMPLES["timestamp"],
    "id": "sample.1",
    "metadata": {},
}
_MADE_UP = " Its envelope is made up. To choose it, give {} a classmethod sample_envelope()."


def logs(root: Path) -> list[str]:
    return sorted({*catalog.logs(root), *versions.logs(root)})


def problems(root: Path, log: str) -> list[str]:
    """Returns every incompatibility. A version that is merely `unsaved` is not one."""
    events, saved = catalog.reader(root, log), versions.load(root, log)
    found = [problem for kind in events.kinds.values() for problem in _of_class(kind, saved)]
    found += [problem for schema in saved for problem in _of_saved(events, schema)]
    try:
        TypedColumns(root, events)
    except InvalidInput as error:
        found.append(str(error))
    return found


def unsaved(root: Path, log: str) -> list[EventType]:
    kinds = catalog.reader(root, log).kinds.values()
    return [kind for kind in kinds if not versions.path(root, log, kind.schema).exists()]


def save(root: Path, log: str, kind: EventType) -> Path:
    """Saves a version with samples, and a .proto or .avsc file for readers in other languages."""
    payloads = [kind.encode(event) for event in _samples(kind)]
    is_text = kind.schema.encoding == "json"
    samples = dict.fromkeys((each if is_text else b64encode(each)).decode() for each in payloads)
    file = versions.save(root, log, replace(kind.schema, samples=tuple(samples)))
    if kind.schema.encoding == "protobuf":
        from gapless.schema.encodings import protobuf

        file.with_suffix(".proto").write_text(protobuf.definition(kind.schema), "utf-8")
    elif kind.schema.encoding == "avro":
        from gapless.schema.encodings import avro

        record = msgspec.json.format(msgspec.json.encode(avro.definition(kind.schema)))
        file.with_suffix(".avsc").write_bytes(record + b"\n")
    return file


def _of_class(kind: EventType, saved: Sequence[Schema]) -> Iterator[str]:
    same = [each for each in saved if (each.type, each.number.major) == kind.key]
    if not same:
        return
    last, (major, minor) = same[-1], kind.version
    if last.number > kind.version:
        yield f"{kind.schema} is older than the saved {last.version}. Bring its class up to date."
    elif reasons := breaks(last, kind.schema):
        yield (
            f"{kind.schema} breaks the saved {last.version}: {'; '.join(reasons)}. Keep the old "
            f'class with an upcast method, and give the new one version="{major + 1}.0".'
        )
    elif last.number == kind.version and breaks(kind.schema, last):
        yield f'{kind.schema} has new fields. Give it version="{major}.{minor + 1}".'


def _of_saved(events: Catalog, schema: Schema) -> Iterator[str]:
    if (schema.type, schema.number.major) not in events.kinds:
        yield (
            f"{schema} is saved and has no class, so its stored events could not be read. "
            "Put the class back in events.py."
        )
        return
    cls = events.kinds[schema.type, schema.number.major].cls
    envelope = _ENVELOPE | getattr(cls, "sample_envelope", dict)()
    for sample in schema.samples:
        try:
            payload = schema.payload_of(sample)
            old = events.read(schema.type, schema.version, CONTENT_TYPES[schema.encoding], payload)
            events.upcast(old, envelope.__getitem__)
        except (Rejected, ValueError) as error:
            upcaster = events.upcasters.get((schema.type, schema.number.major))
            hint = _MADE_UP.format(cls.__name__) if upcaster and upcaster.wants else ""
            yield f"A saved sample of {schema} cannot be read. {error}{hint}"
            return


def _samples(kind: EventType) -> list[Any]:
    """Returns the class's own samples, or else one full event and one minimal event."""
    if own := getattr(kind.cls, "samples", None):
        return list(own())
    try:
        return [kind.build(_record(kind.fields, is_full)) for is_full in (True, False)]
    except Rejected as error:
        raise InvalidInput(
            f"No sample of {kind.schema} can be made up. {error} Give {kind.cls.__name__} a "
            "classmethod samples() that returns a few events."
        ) from None


def _record(members: fields.Fields, is_full: bool) -> Plain:
    return {field.name: _sample(field, is_full) for field in members}


def _sample(field: fields.Field, is_full: bool) -> Any:
    if not is_full and (field.is_collection or field.nullable):
        return None if field.nullable else {} if field.type == fields.MAP else []
    end = 0 if is_full else -1
    if field.type == fields.STRUCT:
        value: Any = _record(field.fields, is_full)
    elif field.type == fields.UNION:
        value = {fields.TAG: field.fields[end].name, **_sample(field.fields[end], is_full)}
    elif field.fields:
        value = [_sample(each, is_full) for each in field.fields]
        value = dict([value]) if field.type == fields.MAP else value
    elif field.is_decimal:
        value = Decimal(1).scaleb(-field.digits[1])
    elif field.choices:
        value = int(field.choices[end]) if field.type == "bigint" else field.choices[end]
    else:
        value = _SAMPLES[field.type]
    return [value] if field.repeated else value
