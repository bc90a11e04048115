"""Turns rows into drafts: events whose every value is checked, but which may still lack an id."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.payloads import Converters, Misfit, as_text, encode
from gapless.connectors.importer.rows import BadRow, ColumnPath, Row
from gapless.connectors.importer.survey import Profile
from gapless.core.events import NewEvent, to_micros
from gapless.errors import InvalidInput
from gapless.schema.types import StructType

DEFAULT_TYPE = "row"


class Draft(Struct, gc=False, array_like=True):
    line: int
    stream: str
    type: str
    time: int | None
    payload: bytes
    id: str
    spelling: str
    """A hash of the row as the file has it, which no option changes. Empty if not needed."""
    metadata: str = ""

    def event(self) -> NewEvent:
        if self.metadata:  # a keyword is slow, and only a file's first row needs it
            return NewEvent(self.id, self.type, self.payload, self.time, metadata=self.metadata)
        return NewEvent(self.id, self.type, self.payload, self.time)


@dataclass(frozen=True)
class Roles:
    """The columns that give each event its stream, type, time and id."""

    stream: ColumnPath | None
    type: ColumnPath | None
    time: ColumnPath | None
    id: ColumnPath | None

    @classmethod
    def find(cls, root: Profile, options: ImportOptions) -> "Roles":
        def path(dotted: str, option: str) -> ColumnPath:
            found = root.find(dotted, option)
            if not root.is_single(found):
                raise InvalidInput(f"{option} needs one value a row, and {dotted!r} has several.")
            return found

        return cls(
            path(options.stream, "--stream") if options.stream else None,
            path(options.type, "--type") if options.type else None,
            path(options.time, "--time") if options.time else None,
            path(options.id, "--id") if options.id else None,
        )

    @property
    def names(self) -> set[ColumnPath]:
        return {path for path in (self.stream, self.type, self.id) if path}


class Drafter:
    """Drafts one row at a time, and reports a bad one with its line and column."""

    def __init__(self, root: Profile, of: StructType, roles: Roles, converters: Converters) -> None:
        self.roles, self.fields = roles, converters.fields(of, root)
        self._payload, self._log = converters.of(of, root), converters.options.log
        self._nulls, self._trim = converters.options.nulls | {""}, converters.options.trim
        if roles.time:
            instants = converters.instants(root.at(roles.time), roles.time)
            self._instant = converters.guarded(instants, roles.time)

    def drafts(self, rows: Iterable[Row], *, spelled: bool) -> Iterator[Draft]:
        roles, name = self.roles, self.name
        for line, values in rows:
            try:
                time = self.time(line, values, roles.time) if roles.time else None
                yield Draft(
                    line=line,
                    payload=encode(self._payload(values)),
                    stream=name(line, values, roles.stream, "stream")
                    if roles.stream
                    else self._log,
                    type=name(line, values, roles.type, "type") if roles.type else DEFAULT_TYPE,
                    time=time,
                    id=name(line, values, roles.id, "id") if roles.id else "",
                    spelling=spelling(values) if spelled else "",
                )
            except Misfit as misfit:
                raise BadRow(line, misfit.column, str(misfit)) from None

    def time(self, line: int, values: dict[str, Any], path: ColumnPath) -> int:
        return to_micros(self._instant(self._required(line, values, path, "time")))

    def name(self, line: int, values: dict[str, Any], path: ColumnPath, role: str) -> str:
        """Returns a name as the file spells it, so 1.10 and 1.1 differ under any column type."""
        value = self._required(line, values, path, role)
        text = value.hex() if isinstance(value, bytes) else as_text(value)
        return text.strip() if self._trim else text

    def _required(self, line: int, values: dict[str, Any], path: ColumnPath, role: str) -> Any:
        value: Any = values
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if value is None or (type(value) is str and value.strip() in self._nulls):
            problem = f"It has no value, and gives the {role}. Fill it in."
            raise BadRow(line, ".".join(path), problem)
        return value


def spelling(values: dict[str, Any]) -> str:
    return xxh3_128_hexdigest(repr(values).encode())
