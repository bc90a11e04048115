"""Decodes a batch of a log that has event classes.

1. The events are grouped by their route, and each group is parsed with its writer's schema.
2. The values are checked against that schema's fields, and get their defaults.
3. Events of an older major version pass through their `upcast` methods, one by one.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import Rejected
from gapless.schema import fields, parsing
from gapless.schema.arrow import typed_fields
from gapless.schema.arrow.columns import Rows, arrow_type, in_order, structs, with_problem
from gapless.schema.arrow.json_batch import JsonBatch
from gapless.schema.catalog import Catalog
from gapless.schema.decoding import PROBLEM
from gapless.schema.encodings import codec
from gapless.schema.routing import Route, Routing
from gapless.schema.types import Columns, StructType
from gapless.schema.versions import Schema

_ROUTED_BY = ("type", "schema_version", "content_type")
INPUTS = (*_ROUTED_BY, "payload")
"""The columns that it needs. Avro and Protobuf may come parsed too, under their routes' names."""


class TypedBatch:
    def __init__(self, columns: Columns, routing: Routing, classes: Callable[[], Catalog]) -> None:
        self._type, self._routing, self._classes = (
            arrow_type(with_problem(columns)),
            routing,
            classes,
        )
        json_routes = (route for route in routing.routes if route.is_json)
        self._json = {r.name: JsonBatch(fields.columns_of(r.writer.fields)) for r in json_routes}

    def __call__(self, events: pa.RecordBatch) -> pa.StructArray:
        parts = []
        for label, rows in _groups(events):
            route = self._routing.find(*label)
            if isinstance(route, Route):
                parts.append((rows, self._read(route, events, rows)))
            else:
                problems = pa.repeat(pa.scalar(route, pa.string()), len(rows))
                parts.append((rows, structs(self._type, {PROBLEM: problems}, len(rows))))
        return in_order(parts) if parts else pa.array([], self._type)

    @cached_property
    def _catalog(self) -> Catalog:
        return self._classes()

    def _read(self, route: Route, events: pa.RecordBatch, rows: Rows) -> pa.StructArray:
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
        values = typed_fields.completed(route.fields, raw, len(rows)) | {PROBLEM: problems}
        if route.is_newest:
            return structs(self._type, values, len(rows))
        is_sound = problems.is_null()  # a bad event may have values that Python cannot hold
        olds = iter(pa.table(values).filter(is_sound).to_pylist())
        found = (
            self._upcast(route, next(olds)) if p is None else {PROBLEM: p}
            for p in problems.to_pylist()
        )
        return pa.array(list(found), self._type)

    def _upcast(self, route: Route, old: dict[str, Any]) -> dict[str, Any]:
        try:
            event = self._catalog.upcast(self._catalog.kinds[route.key].build(old))
        except Rejected as error:
            return {PROBLEM: str(error)}
        return fields.to_plain(event, self._catalog.kind_of(event).fields)


def _groups(events: pa.RecordBatch) -> Iterator[tuple[list[str], Rows]]:
    """Yields each combination of `_ROUTED_BY`, with the indexes of its events."""
    labels = pa.table({name: events[name] for name in _ROUTED_BY})
    numbered = labels.append_column("row", [np.arange(events.num_rows)])
    grouped = numbered.group_by(list(_ROUTED_BY), use_threads=False).aggregate([("row", "list")])
    for index, rows in enumerate(grouped["row_list"]):
        yield [grouped[name][index].as_py() for name in _ROUTED_BY], np.asarray(rows.values)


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
