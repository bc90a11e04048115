"""Finds the schemas that a topic's values were written with: in a file, or in the registry."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

from gapless.core.formats import files
from gapless.core.settings.foreign import TopicSettings
from gapless.errors import InvalidInput, Unavailable
from gapless.schema.records.registry import Registry
from gapless.schema.records.transcoder import BadSchema, SchemaId, Transcoder, WriterSchema
from gapless.schema.records.unwrapping import Unwrapper

Sightings: TypeAlias = Iterable[tuple[SchemaId | None, int]]
"""Schema ids, each with the timestamp in microseconds of a record that names it."""

NEW_SCHEMA_SECONDS = 30.0
_AVRO, _PROTOBUF = "an Avro schema in JSON", "what `protoc --include_imports -o` writes"


class Writers:
    """A topic's Avro or Protobuf writer schemas. Each is fetched once, as ids are immutable."""

    def __init__(self, root: Path, settings: TopicSettings, registry: Mapping[str, str]) -> None:
        self._root, self._settings, self._registry = root, settings, Registry(registry)
        self._known: dict[tuple[SchemaId, str], Callable[[], WriterSchema] | str] = {}
        self._missed: dict[SchemaId, float] = {}
        self.is_patient = False
        """Whether it waits for an unknown schema however old the record claims to be."""

    @property
    def fingerprint(self) -> str:
        file = sha256(self._file).hexdigest() if self._settings.writer_schema else ""
        return f"{self._settings.format} {file} {self._settings.message}"

    def unwrapper(self, values: Sightings, keys: Sightings) -> Unwrapper:
        """Returns the reader of records that name these schemas."""
        own, key_format = self._settings, self._settings.key_format or "json"
        if own.writer_schema:
            found: Transcoder | None = Transcoder({None: self._from_file})
        else:
            found = self._transcoder(values, own.format)
        return Unwrapper(own, found, self._transcoder(keys, key_format))

    def _transcoder(self, sightings: Sightings, format: str) -> Transcoder | None:
        """A registry's nodes learn of a new schema one by one, so a recent record waits for it."""
        if format == "json":
            return None
        oldest: dict[SchemaId, int] = {}
        for id, written in sightings:
            if id is not None:
                oldest[id] = min(written, oldest.get(id, written))
        for id, written in oldest.items():
            if not callable(self._known.get((id, format))):
                self._known[id, format] = self._registry.writer(id, format)
                now = time.time()
                missed = self._missed.setdefault(id, now) if self.is_patient else 0.0
                is_new = min(abs(now - written / 1e6), now - missed) < NEW_SCHEMA_SECONDS
                if is_new and self._registry.format_of(id) is None:
                    raise Unavailable(
                        f"The Schema Registry does not know schema {id} yet. If it still does not "
                        f"in {NEW_SCHEMA_SECONDS:g} s, the records that name it are bad."
                    )
        return Transcoder({id: self._known[id, format] for id in oldest})

    @cached_property
    def _file(self) -> bytes:
        name = self._settings.writer_schema or ""
        try:
            data = (self._root / name).read_bytes()
        except OSError as error:
            raise InvalidInput(f"The schema {name} cannot be read: {error.strerror}.") from None
        if self._settings.format != "avro":
            return data
        # Saved another way, as on Windows, it is the same schema and needs no rebuild.
        return files.decode(data, errors="replace").replace("\r\n", "\n").encode()

    @cached_property
    def _from_file(self) -> Callable[[], WriterSchema]:
        data, is_avro = self._file, self._settings.format == "avro"
        try:
            make = _avro(data) if is_avro else _protobuf(data, self._settings.message)
            make()
        except InvalidInput:
            raise
        except Exception as error:
            cause = error if isinstance(error, BadSchema) else type(error).__name__
            name, kind = self._settings.writer_schema, _AVRO if is_avro else _PROTOBUF
            problem = f"The schema {name} is not valid ({cause}). It must be {kind}."
            raise InvalidInput(problem) from error
        return make


def _avro(data: bytes) -> Callable[[], WriterSchema]:
    from gapless.schema.records.avro import AvroWriter

    return partial(AvroWriter, [data.decode()])


def _protobuf(data: bytes, message: str | None) -> Callable[[], WriterSchema]:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    from gapless.schema.records.protobuf import ProtobufWriter

    last = FileDescriptorSet.FromString(data).file[-1]
    names = [f"{last.package}.{each.name}".lstrip(".") for each in last.message_type]
    try:
        if message or len(names) == 1:
            ProtobufWriter(data, message or names[0])
            return partial(ProtobufWriter, data, message or names[0])
    except KeyError:
        pass
    raise InvalidInput(f"Say which message the records are. The schema has {', '.join(names)}.")
