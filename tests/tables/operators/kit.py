"""A query's table and saved state in a real database, fed with events that need no Kafka."""

import math
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from pyspark.sql import types

from gapless.core.database import connect
from gapless.schema.types import META_COLUMNS, StructType
from gapless.tables.changes import NO_STATE, Relation, storable
from gapless.tables.models import generations
from gapless.tables.models.models import Models, Role
from gapless.tables.models.shape import shape_of
from gapless.tables.operators.base import Rows
from gapless.tables.projections.sql.planner import make_plan
from gapless.tables.spark.catalyst.prepared import arrow_schema, from_arrow

START = datetime(2024, 3, 30, 22, tzinfo=UTC)


class Logs:
    """The test's own record of each log's events."""

    def __init__(self, spark, columns):
        self.spark, self.columns = spark, columns
        self.schemas = {
            log: types.DataType.fromDDL(str(StructType(own | META_COLUMNS)))
            for log, own in columns.items()
        }
        self.events = {log: [] for log in columns}

    def add(self, log, stream, payload):
        """A payload of None deletes the stream's row. Returns the event."""
        number = len(self.events[log]) + 1
        meta = {"_stream": stream, "_type": "deleted" if payload is None else "written"}
        meta |= {"_version": number, "_time": START + timedelta(minutes=7 * number)}
        meta |= {"_id": f"id{number}", "_partition": 0, "_position": number}
        self.events[log].append(event := meta | (payload or {}))
        return event

    def extend(self, log, events):
        self.events[log] += events
        return events

    def rows(self, log, events):
        table = pa.Table.from_pylist(events, arrow_schema(self.schemas[log]))
        return Rows(table, self.schemas[log], len(events))

    def frame(self, log, events=None):
        rows = self.rows(log, self.events[log] if events is None else events)
        return from_arrow(self.spark, rows.data, rows.schema)

    def latest(self, log):
        last = {event["_stream"]: event for event in self.events[log]}
        return [event for event in last.values() if event["_type"] != "deleted"]


class Kept:
    def __init__(self, logs, url, query, name="kept", **options):
        self.logs, self.models = logs, Models(connect(url))
        self.plan = make_plan(query, logs.columns.__getitem__)
        relations = {log: Relation(schema) for log, schema in logs.schemas.items()}
        self.graph = self.plan.graph(logs.spark, relations, **options)
        first, shape = self.graph.step({}, NO_STATE, is_first=True), shape_of(self.graph.relation)
        self.generation = generations.begin(self.models, name, Role.LIVE, "", shape, first)
        self.state, self.looked_up = self.models.saved(self.generation), 0

    def close(self):
        self.models.database.close()

    def get(self, keys):
        return self._counted(self.state.get(keys))

    def scan(self, prefixes, first=None):
        return self._counted(self.state.scan(prefixes, first))

    def apply(self, **events):
        """One batch. Afterwards `looked_up` is the number of saved entries that it has read."""
        self.looked_up = 0
        given = {log: self.logs.rows(log, own) for log, own in events.items() if own}
        changes = self.graph.step(given, self)
        with self.models.database.transaction():
            generations.apply(self.models, self.generation, changes)
        return changes

    def rows(self):
        pages = self.models.table(self.generation).pages(self.graph.no_rows.schema)
        return [row for page in pages for row in as_lists(page)]

    def entries(self):
        return self.state.after("", 10**9)

    def answer(self):
        frames = {log: self.logs.frame(log) for log in self.plan.logs}
        return as_lists(storable(self.plan.answer(frames)).toArrow())

    def _counted(self, found):
        self.looked_up += len(found)
        return found


def as_lists(table):
    return [list(row) for row in zip(*(each.to_pylist() for each in table.columns), strict=True)]


def assert_same_rows(actual, expected, said=""):
    """Floats may differ by the rounding of another order of addition."""

    def in_order(rows):
        return sorted(
            rows, key=lambda r: [f"{v + 0:.6g}" if type(v) is float else repr(v) for v in r]
        )

    def agree(a, b):
        if type(a) is float and type(b) is float:
            return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (
                math.isnan(a) and math.isnan(b)
            )
        return a == b

    ours, theirs = in_order(actual), in_order(expected)
    assert len(ours) == len(theirs), (said, ours[:20], theirs[:20])
    for a, b in zip(ours, theirs, strict=True):
        assert len(a) == len(b), (said, a, b)
        assert all(map(agree, a, b)), (said, a, b)
