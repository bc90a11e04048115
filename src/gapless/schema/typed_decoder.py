"""Decodes the payloads of a log that has event classes. This module imports no Spark.

Every payload is parsed in the JVM. Only events of an older major version then visit Python, to
pass through their `upcast` methods.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapless.errors import InvalidInput, Rejected
from gapless.schema import catalog, code, fields, fingerprints
from gapless.schema.code import Shipment
from gapless.schema.decoding import META, PROBLEM, case_when, text
from gapless.schema.event import VERSION_PATTERN
from gapless.schema.event_type import UNSAVED, EventType
from gapless.schema.fingerprints import former
from gapless.schema.fingerprints.fingerprint import in_ascii, spelled_field
from gapless.schema.fingerprints.fstrings import Style
from gapless.schema.log_schema import check_names
from gapless.schema.parsing import Parser, struct
from gapless.schema.types import META_COLUMNS, Columns, StructType, quote

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

_PART = f"try_cast(regexp_extract(schema_version, {text(f'^{VERSION_PATTERN}$')}, %d) AS int)"
_NUMBERS = (f"{_PART % 1} AS major", f"{_PART % 2} AS minor")


class TypedColumns:
    """A decoder with a column for each field of the newest classes. It is null in other types.

    Events that are not of `types` are left unread. `uses` tells the columns that matter.
    """

    def __init__(
        self,
        root: Path,
        events: catalog.Catalog,
        types: frozenset[str] | None = None,
        uses: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._catalog, self._types = events, types
        self._kinds = [k for k in events.kinds.values() if types is None or k.name in types]
        self._newest = [kind for kind in self._kinds if kind is events.newest[kind.name]]
        self.columns = _merged(self._newest)
        parts = (
            in_ascii(part)
            if isinstance(part, str)
            else fingerprints.as_imported((part.upcast,), (part,)).digest
            for part in self._fingerprinted(uses)
        )
        self.fingerprint = fingerprints.digest(*parts)
        code.track(root)
        self._shipment = Shipment.of(root)  # now, so that it is the code in the fingerprint

    def former_fingerprint(self, uses: Callable[[str], bool], style: Style) -> str:
        """Returns the fingerprint as release 0.1 computed it."""
        parts = self._fingerprinted(uses)
        return fingerprints.digest(
            *(part if isinstance(part, str) else former.texts(part.upcast)[style] for part in parts)
        )

    def decode(self, events: DataFrame) -> DataFrame:
        route = case_when((test, index) for index, (test, _) in enumerate(self._routes))
        routed = events.selectExpr("*", *_NUMBERS).selectExpr("*", f"{route} AS route")
        parsers = {index: parser for index, (_, parser) in enumerate(self._routes)}
        old = {index: p for index, p in parsers.items() if p.kind not in self._newest}
        if not old:
            return self._current(routed, parsers)
        is_old = f"coalesce(route IN ({', '.join(map(str, old))}), false)"
        current = {index: parser for index, parser in parsers.items() if index not in old}
        decoded = self._current(routed.where(f"NOT {is_old}"), current)
        return decoded.union(self._upcast(routed.where(is_old), old))

    @cached_property
    def _routes(self) -> list[tuple[str, Parser]]:
        routes: list[tuple[str, Parser]] = []
        for kind in self._kinds:
            writers = {"true": kind.schema}
            if kind.schema.encoding == "avro":
                writers = {f"minor = {each.number.minor}": each for each in kind.earlier}
                writers[f"minor >= {kind.version.minor}"] = kind.schema
            for test, writer in writers.items():
                payload = f"IF(route = {len(routes)}, payload, NULL)"
                test += f" AND {_is_of(kind)} AND content_type = {text(kind.content_type)}"
                routes.append((test, Parser(kind, writer, f"parsed{len(routes)}", payload)))
        return routes

    def _current(self, routed: DataFrame, parsers: dict[int, Parser]) -> DataFrame:
        values: dict[str, dict[int, str]] = {name: {} for name in self.columns}
        for index, parser in parsers.items():
            for field in parser.kind.fields:
                values[field.name][index] = parser.value(field)
        problem = _by_route({index: p.problem() for index, p in parsers.items()}, self._unrouted())
        return _parsed(routed, parsers).selectExpr(
            *(f"{_by_route(values[name])} AS {quote(name)}" for name in self.columns),
            *META,
            f"{problem} AS {PROBLEM}",
        )

    def _upcast(self, routed: DataFrame, parsers: dict[int, Parser]) -> DataFrame:
        from pyspark.sql import types
        from pyspark.sql.pandas.types import to_arrow_schema

        problem = _by_route({index: parser.problem() for index, parser in parsers.items()})
        olds = (
            f"IF(route = {index} AND {PROBLEM} IS NULL, {_whole(parser)}, NULL) AS old{index}"
            for index, parser in parsers.items()
        )
        parsed = _parsed(routed, parsers).selectExpr("*", f"{problem} AS {PROBLEM}")
        spelled = str(StructType(self.columns | META_COLUMNS))[:-1] + f",{PROBLEM}:string>"
        schema = types.DataType.fromDDL(spelled)
        assert isinstance(schema, types.StructType)
        keys = {index: parser.kind.key for index, parser in parsers.items()}
        arrow = to_arrow_schema(schema, timezone="UTC")
        work = partial(_upcast_batches, self._shipment, self._catalog.log, keys, arrow)
        return parsed.selectExpr("route", *olds, *META, PROBLEM).mapInArrow(work, schema)

    def _unrouted(self) -> str:
        """Returns SQL that says why no parser takes an event, in the words of `Catalog.read`."""
        reasons = {}
        for kind in self._kinds:
            is_mislabelled = f"{_is_of(kind)} AND content_type != {text(kind.content_type)}"
            reasons[is_mislabelled] = f"is not {kind.content_type}."
            reasons[_is_of(kind)] = UNSAVED
        reasons |= {f"type = {text(k.name)}": self._catalog.unknown(k.name) for k in self._newest}
        if self._types is None:
            reasons["true"] = self._catalog.unknown("")
        reason = case_when((test, text(words)) for test, words in reasons.items())
        return f"concat(type, ' ', schema_version, ' ', {reason})"

    def _fingerprinted(self, uses: Callable[[str], bool]) -> list[Any]:
        """Returns what could change the values of events that were applied before its deployment.

        That is added fields, as text, and the classes that upcast. A new type is neither, since its
        events have waited for its class.
        """
        parts: list[Any] = []
        for newest in self._newest:
            older = [k for k in self._kinds if k.name == newest.name and k is not newest]
            added = (field for field in newest.added if uses(field.name))
            parts += [f"({newest.name!r}, {spelled_field(field)})" for field in added]
            names = (field.name for kind in (*older, newest) for field in kind.fields)
            if self._types is not None or any(map(uses, names)):
                parts += [kind.cls for kind in older]
        return parts


def _is_of(kind: EventType) -> str:
    return f"type = {text(kind.name)} AND major = {kind.version.major}"


def _by_route(values: dict[int, str], otherwise: str = "NULL") -> str:
    cases = " ".join(f"WHEN {index} THEN {value}" for index, value in values.items())
    return f"CASE route {cases} ELSE {otherwise} END"


def _parsed(routed: DataFrame, parsers: dict[int, Parser]) -> DataFrame:
    return routed.select("*", *(each for parser in parsers.values() for each in parser.parsed()))


def _whole(parser: Parser) -> str:
    """Returns all fields as a struct. It includes the route, since Arrow has no empty struct."""
    return struct({"_route": "route"} | {f.name: parser.value(f) for f in parser.kind.fields})


def _merged(kinds: Iterable[EventType]) -> Columns:
    columns: Columns = {}
    owners: dict[str, str] = {}
    for kind in kinds:
        for name, of in fields.columns_of(kind.fields).items():
            if columns.setdefault(name, of) != of:
                raise InvalidInput(
                    f"The field {name!r} is {columns[name]} in {owners[name]} and {of} in "
                    f"{kind.name}, and a log has one column of that name. Rename one."
                )
            owners.setdefault(name, kind.name)
    check_names(columns)
    return columns


def _upcast_batches(
    shipment: Shipment,
    log: str,
    keys: dict[int, tuple[str, int]],
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    import pyarrow as pa

    events = catalog.reader(shipment.unpack(), log)

    def upcast(row: dict[str, Any]) -> dict[str, Any]:
        if row[PROBLEM] is not None:
            return row
        try:
            event = events.upcast(events.kinds[keys[row["route"]]].build(row[f"old{row['route']}"]))
        except Rejected as error:
            return row | {PROBLEM: str(error)}
        return row | fields.to_plain(event, events.kind_of(event).fields)

    for batch in batches:
        yield pa.RecordBatch.from_pylist(list(map(upcast, batch.to_pylist())), schema)
