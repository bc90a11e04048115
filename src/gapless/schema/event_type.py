"""An `EventType` is one event class: a major version, with its earlier minor versions."""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from gapless.errors import InvalidInput, Rejected
from gapless.schema import fields, values
from gapless.schema.encodings import Codec, codec
from gapless.schema.event import CONTENT_TYPES, Event, Version
from gapless.schema.fields import Field
from gapless.schema.log_schema import check_names
from gapless.schema.versions import FORMAT, Schema

UNSAVED = "was written with an Avro schema that schemas/ lacks. Copy its file from the writer."


class EventType:
    def __init__(self, cls: type[Event], saved: Sequence[Schema]) -> None:
        assert cls.__declared__
        _, self.name, self.version, encoding = cls.__declared__
        self.cls, self.fields = cls, fields.fields_of(cls)
        self.key = (self.name, self.version.major)
        self.content_type = CONTENT_TYPES[encoding]
        self.is_basic = fields.are_basic(self.fields)
        self.schema = Schema(
            format=1 if self.is_basic else FORMAT,
            type=self.name,
            version=str(self.version),
            encoding=encoding,
            fields=self.fields,
        )
        self.earlier = [
            each
            for each in saved
            if (each.type, each.number.major) == self.key and each.number < self.version
        ]
        """The saved minor versions before this one, oldest first."""
        check_names(fields.columns_of(self.fields))
        for field in fields.walk(self.fields):
            self._check(field)

    def encode(self, event: Event) -> bytes:
        try:
            plain = values.to_plain(event, self.fields)
            if not self.is_basic:  # an event that cannot be built again would stop every reader
                values.from_plain(plain, self.cls)
            return self._codecs[self.version].encode(plain)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidInput(f"{self.cls.__name__} cannot be stored: {error}.") from None

    def decode(self, version: Version, payload: bytes) -> Event:
        # Only Avro needs the writer's schema. A later one merely has more fields at its end.
        writer = min(version, self.version) if self.schema.encoding == "avro" else self.version
        if writer not in self._codecs:
            raise Rejected(f"{self.name} {version} {UNSAVED}")
        try:
            if self.schema.encoding == "json" and self.is_basic:
                return self.checked(msgspec.json.decode(payload, type=self.cls))
            return self.checked(values.from_plain(self._codecs[writer].decode(payload), self.cls))
        except (ValueError, TypeError, RecursionError) as error:
            raise Rejected(f"The payload is not a valid {self.name} {version}: {error}.") from None

    def writer(self, version: str) -> Codec:
        """The codec that wrote this very version, and so knows all its fields."""
        if (codec := self._codecs.get(Version.parse(version) or Version(-1, -1))) is None:
            raise ValueError(f"schemas/ lacks {self.name} {version}")
        return codec

    def build(self, row: values.Plain) -> Event:
        """Builds an event from a Spark row, which may have more columns than this type has."""
        try:
            return values.from_row(row, self.fields, self.cls)
        except (ValueError, TypeError) as error:
            raise Rejected(f"The payload is not a valid {self.schema}: {error}.") from None

    def checked(self, event: Event) -> Event:
        """Returns the event with its annotated types. Raises unless its columns can hold it."""
        return values.from_plain(values.to_plain(event, self.fields), self.cls)

    @property
    def added(self) -> list[Field]:
        """The fields that minor versions have added or extended."""
        return [f for f in self.fields if self.earlier and f not in self.earlier[0].fields]

    @cached_property
    def _codecs(self) -> dict[Version, Codec]:
        return {each.number: codec(each) for each in (*self.earlier, self.schema)}

    def _check(self, field: Field) -> None:
        """Checks a field's default: Spark and Protobuf can confuse null, absent and empty."""
        subject = f"{self.cls.__name__}: the field {field.name!r}"
        if self.schema.encoding != "json" and not re.fullmatch(r"[A-Za-z]\w*", field.name, re.A):
            raise InvalidInput(f"{subject} needs a name of ASCII letters, digits and underscores.")
        if field.required:
            return
        if field.nullable and field.default is not None:
            raise InvalidInput(f"{subject} may be None, so None must be its default.")
        if field.nullable:
            return
        if field.is_collection and field.default not in ([], {}):
            raise InvalidInput(f"{subject} is a list, set or dict, so its default must be empty.")
        if not field.is_collection and (field.default is None or field.fields):
            raise InvalidInput(
                f"{subject} needs a constant default, which every reader fills in alike. Give it "
                "one, or make it `| None = None`."
            )
