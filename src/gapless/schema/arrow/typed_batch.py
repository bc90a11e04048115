"""Decodes a batch of a log that has event classes.

1. The events are grouped by their route, and each group is parsed with its writer's schema.
2. The values are checked against that schema's fields, and get their defaults.
3. Events whose class has an upcaster pass through it, one by one.

A class whose fields are not all basic does the first two steps itself, for one event at a time.
So does the class of an event with erased fields.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.core.erased import mark_of
from gapless.core.events import ERASED
from gapless.errors import Rejected
from gapless.schema import fields, parsing, values
from gapless.schema.arrow import typed_fields
from gapless.schema.arrow.columns import (
    Rows,
    arrow_type,
    in_order,
    structs,
    with_problem,
    with_type,
)
from gapless.schema.arrow.json_batch import JsonBatch
from gapless.schema.catalog import Catalog, numbered
from gapless.schema.decoding import PART, PROBLEM
from gapless.schema.encodings import codec
from gapless.schema.erased_fields import replaced
from gapless.schema.event import Event
from gapless.schema.routing import Route, Routing
from gapless.schema.types import ArrayType, Columns, StructType
from gapless.schema.upcasting import Envelope, from_stored
from gapless.schema.versions import Schema

_ROUTED_BY = ("type", "schema_version", "content_type")


class TypedBatch:
    """It fills the columns of `types`. `envelope` names what its upcasters ask for."""

    def __init__(
        self,
        columns: Columns,
        routing: Routing,
        classes: Callable[[], Catalog],
        types: frozenset[str] | None,
        envelope: Sequence[str],
        reshapes: bool,
    ) -> None:
        self.inputs = tuple(dict.fromkeys((*_ROUTED_BY, "payload", "metadata", *envelope)))
        """The columns that it needs. Avro and Protobuf may come parsed too, by route name."""
        self.reshapes, self._routing, self._classes = reshapes, routing, classes
        self._types, self._envelope = types, envelope
        self._row = arrow_type(with_type(columns) if reshapes else with_problem(columns))
        self._type = arrow_type(ArrayType(with_type(columns))) if reshapes else self._row
        in_arrow = (route for route in routing.routes if route.is_json and route.is_basic)
        self._json = {r.name: JsonBatch(fields.columns_of(r.writer.fields)) for r in in_arrow}

    def __call__(self, events: pa.RecordBatch) -> pa.Array:
        parts = []
        for (*label, is_erased), rows in _groups(events):
            route = self._routing.find(*label)
            if not isinstance(route, Route):
                problems = pa.repeat(pa.scalar(route, pa.string()), len(rows))
                parts.append((rows, self._whole({PROBLEM: problems}, len(rows))))
            elif route.is_basic and not is_erased:
                parts.append((rows, self._read(route, events, rows)))
            else:
                payloads = events["payload"].take(rows).to_pylist()
                read = partial(self._catalog.read, label[0], label[1], label[2])
                reads = [partial(read, payload) for payload in payloads]
                parts.append((rows, self._in_python(reads, events, rows)))
        return in_order(parts) if parts else pa.array([], self._type)

    @cached_property
    def _catalog(self) -> Catalog:
        return self._classes()

    def _whole(self, arrays: dict[str, pa.Array], count: int) -> pa.Array:
        """The result for events that give one row each, of their own type."""
        if not self.reshapes:
            return structs(self._row, arrays, count)
        rows = structs(self._row, {PART: pa.repeat(0, count)} | arrays, count)
        return pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32), rows, self._type)

    def _read(self, route: Route, events: pa.RecordBatch, rows: Rows) -> pa.Array:
        invalid = f"The payload is not a valid {route.writer}"
        if route.is_json:
            parsed = self._json[route.name](events["payload"].take(rows))
            problems = parsed.field(PROBLEM)
        else:
            if route.name in events.schema.names:
                parsed = events[route.name].take(rows)
            else:
                parsed = _parsed_on_driver(route.writer, events["payload"].take(rows))
            is_broken = pc.struct_field(parsed, parsing.WHOLE).is_null()
            problems = pc.if_else(is_broken, f"{invalid}.", pa.scalar(None, pa.string()))
        raw = {}
        for field in route.writer.fields:
            raw[field.name], is_unfit = typed_fields.checked(
                field, pc.struct_field(parsed, [field.name])
            )
            if is_unfit.any():
                unfit = f"{invalid}: {field.name} is missing or does not fit its type."
                problems = pc.coalesce(problems, pc.if_else(is_unfit, unfit, problems))
        found = typed_fields.completed(route.fields, raw, len(rows))
        if route.is_newest:
            is_wanted = self._types is None or route.key[0] in self._types
            return self._whole((found if is_wanted else {}) | {PROBLEM: problems}, len(rows))
        is_sound = problems.is_null()  # a bad event may have values that Python cannot hold
        olds = iter(pa.table(found | {PROBLEM: problems}).filter(is_sound).to_pylist())
        build = self._catalog.kinds[route.key].build
        reads = [problem or partial(build, next(olds)) for problem in problems.to_pylist()]
        return self._in_python(reads, events, rows)

    def _in_python(
        self, reads: Sequence[Callable[[], Event] | str], events: pa.RecordBatch, rows: Rows
    ) -> pa.Array:
        """Each event comes as a function that gives it before any upcast, or as its problem."""
        stored = {name: events[name].take(rows).to_pylist() for name in self._envelope}

        def envelope(index: int, name: str) -> object:
            return from_stored(name, stored[name][index])

        found = [self._rows(read, partial(envelope, index)) for index, read in enumerate(reads)]
        for index, metadata in enumerate(events["metadata"].take(rows).to_pylist()):
            if erasure := mark_of(metadata):
                found[index] = replaced(found[index], dict.fromkeys(erasure.fields))
        return pa.array(found if self.reshapes else [row for (row,) in found], self._type)

    def _rows(self, read: Callable[[], Event] | str, envelope: Envelope) -> list[dict[str, Any]]:
        try:
            if isinstance(read, str):
                raise Rejected(read)
            events = self._catalog.upcast(read(), envelope)
        except Rejected as error:
            return [{PART: 0, PROBLEM: str(error).encode(errors="replace").decode()}]
        rows = []
        for part, event in numbered(events):
            kind = self._catalog.kind_of(event)
            if self._types is None or kind.name in self._types:
                rows.append({PART: part, "_type": kind.name} | values.to_row(event, kind.fields))
        return rows


def _groups(events: pa.RecordBatch) -> Iterator[tuple[list[Any], Rows]]:
    """Yields each combination of `_ROUTED_BY` and being erased, with the indexes of its events."""
    labels = {name: events[name] for name in _ROUTED_BY}
    labels["is_erased"] = pc.starts_with(events["metadata"], ERASED)
    numbered = pa.table(labels).append_column("row", [np.arange(events.num_rows)])
    grouped = numbered.group_by(list(labels), use_threads=False).aggregate([("row", "list")])
    for index, rows in enumerate(grouped["row_list"]):
        yield [grouped[name][index].as_py() for name in labels], np.asarray(rows.values)


def _parsed_on_driver(writer: Schema, payloads: pa.Array) -> pa.StructArray:
    """Parses Avro or Protobuf exactly as Spark does.

    The libraries agree on payloads that are byte for byte what Gapless writes for their values.
    They may disagree on others, so Spark parses those batches.
    """
    coder, written = codec(writer), payloads.to_pylist()
    of = pa.struct(
        [*arrow_type(StructType(fields.columns_of(writer.fields))), (parsing.WHOLE, pa.bool_())]
    )
    try:
        plain = list(map(coder.decode, written))
        if list(map(coder.encode, plain)) == written:
            return pa.array([each | {parsing.WHOLE: True} for each in plain], of)
    except (ValueError, TypeError, LookupError, ArithmeticError):
        pass
    from pyspark.sql import SparkSession

    frame = SparkSession.active().createDataFrame(pa.table({"payload": payloads}))
    return frame.select(parsing.parsed(frame["payload"], writer)).toArrow()[0].combine_chunks()
