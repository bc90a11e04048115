"""Chooses the schema that reads an event, by its type, schema version and content type."""

from collections.abc import Sequence
from dataclasses import dataclass

from gapless.schema.catalog import Catalog
from gapless.schema.event import Version
from gapless.schema.event_type import UNSAVED, EventType
from gapless.schema.fields import Fields
from gapless.schema.versions import Schema

_MINORS = range(10**9)


@dataclass(frozen=True)
class Route:
    """Reads payloads that have the writer schema `writer` as the `fields` of the class `key`."""

    name: str
    key: tuple[str, int]
    minors: range
    content_type: str
    writer: Schema
    fields: Fields
    is_newest: bool
    is_basic: bool
    """Whether Arrow or the JVM can parse it. If not, its class does."""

    @property
    def is_json(self) -> bool:
        return self.writer.encoding == "json"


@dataclass(frozen=True)
class Routing:
    """It holds no event class, so it can be sent to an executor that has not imported them."""

    routes: Sequence[Route]
    unknown: dict[str, str]
    """By type, the problem of an unknown version. The empty name stands for any other type."""

    @classmethod
    def of(cls, events: Catalog, kinds: Sequence[EventType], *, needs_all: bool) -> "Routing":
        routes: list[Route] = []
        for kind in kinds:
            writers = {_MINORS: kind.schema}
            if kind.schema.encoding == "avro":
                writers = {_MINORS[each.number.minor :][:1]: each for each in kind.earlier}
                writers[_MINORS[kind.version.minor :]] = kind.schema
            is_newest = kind.key not in events.upcasters
            for minors, writer in writers.items():
                given = (kind.key, minors, kind.content_type, writer, kind.fields, is_newest)
                routes.append(Route(f"parsed{len(routes)}", *given, kind.is_basic))
        names = [kind.name for kind in kinds] + [""] * needs_all
        return cls(routes, {name: events.unknown(name) for name in names})

    def find(self, type: str, schema_version: str, content_type: str) -> Route | str | None:
        """Returns the route, or else the problem, or None for a type that is left unread."""
        reason = self.unknown.get(type, self.unknown.get(""))
        if version := Version.parse(schema_version):
            for route in (each for each in self.routes if each.key == (type, version.major)):
                if content_type != route.content_type:
                    reason = f"is not {route.content_type}."
                elif version.minor in route.minors:
                    return route
                else:
                    reason = UNSAVED
        return reason and f"{type} {schema_version} {reason}"
