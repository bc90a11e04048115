"""Defines the base class of typed events, and an event together with its stream and version."""

import re
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
)

import msgspec
from msgspec import Struct

from gapless.core.events import JSON, StoredEvent, from_micros
from gapless.core.settings import check_name
from gapless.errors import InvalidInput

Encoding = Literal["json", "protobuf", "avro"]
CONTENT_TYPES: dict[Encoding, str] = {
    "json": JSON,
    "protobuf": "application/protobuf",
    "avro": "application/avro",
}
CORRELATION_ID, CAUSATION_ID = "correlation_id", "causation_id"
VERSION_PATTERN = r"(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})"


class Version(NamedTuple):
    """A schema version. It is two numbers, so that 2.10 comes after 2.9 and is not 2.1."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: object) -> Self | None:
        match = re.fullmatch(VERSION_PATTERN, text) if isinstance(text, str) else None
        return cls(int(match[1]), int(match[2])) if match else None

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Declaration(NamedTuple):
    log: str
    name: str
    version: Version
    encoding: Encoding


def _declare(
    title: str, log: str, version: str = "1.0", name: str | None = None, encoding: Encoding = "json"
) -> Declaration:
    if (parsed := Version.parse(version)) is None:
        raise InvalidInput(f'{title} has the version {version!r}. Write a string such as "2.0".')
    if encoding not in CONTENT_TYPES:
        raise InvalidInput(f"{title} has the encoding {encoding!r}. Use json, protobuf or avro.")
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,199}", name or title, re.ASCII):
        raise InvalidInput(
            f"{name or title!r} cannot name an event type. Give name= with letters, digits, dots, "
            "dashes and underscores, a letter first."
        )
    return Declaration(check_name("log", log), name or title, parsed, encoding)


class _EventMeta(msgspec.StructMeta):
    def __new__(
        cls, title: str, bases: tuple[type, ...], body: dict[str, Any], /, **options: Any
    ) -> "_EventMeta":
        if options and ("log" not in options or options.keys() - set(Declaration._fields)):
            raise InvalidInput(f"{title} needs log=, and may have version=, name= and encoding=.")
        body["__declared__"] = _declare(title, **options) if options else None
        return super().__new__(cls, title, bases, body, frozen=True, kw_only=True)


if TYPE_CHECKING:

    @dataclass_transform(kw_only_default=True, frozen_default=True)
    class Event:
        __declared__: ClassVar[Declaration | None]

        def __init_subclass__(
            cls, *, log: str = ..., version: str = ..., name: str = ..., encoding: Encoding = ...
        ) -> None: ...

else:

    class Event(Struct, metaclass=_EventMeta):
        """One major version of one event type.

            class OrderPlaced(gapless.Event, log="orders", version="2.0"):
                total: Decimal

        The stored type is `name=`, or else the class's name. A class with a method `upcast` is
        read as whatever that returns. A class without `log=` is only a base for others.
        """


if TYPE_CHECKING:
    import typing_extensions

    E = typing_extensions.TypeVar("E", covariant=True, default=Event)
else:
    E = TypeVar("E", covariant=True)


class Recorded(Struct, Generic[E], frozen=True):
    """An event as it was read: decoded, upcast, and with what the store knows about it."""

    event: E
    stream: str
    version: int
    id: str
    type: str
    time: datetime
    metadata: dict[str, str]
    partition: int = 0
    position: int = 0

    @staticmethod
    def of(stored: StoredEvent, event: Any, part: int = 0) -> "Recorded[Any]":
        """`part` counts from 1 among the events that an upcaster has split `stored` into."""
        declared = event.__declared__ if isinstance(event, Event) else None
        return Recorded(
            event,
            stored.stream,
            stored.version,
            f"{stored.id}#{part}" if part else stored.id,
            declared.name if declared else stored.type,
            from_micros(stored.time),
            msgspec.json.decode(stored.metadata or "{}"),
            stored.partition,
            stored.position,
        )

    @property
    def correlation_id(self) -> str:
        """The id that is shared by everything that followed from one request."""
        return self.metadata.get(CORRELATION_ID, self.id)

    @property
    def causation_id(self) -> str | None:
        """The id of the event or message that directly led to this one."""
        return self.metadata.get(CAUSATION_ID)
