"""Python projections, through the projector's own batches."""

import csv
import gzip
import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

from gapless.core.events import Append, NewEvent
from gapless.errors import InvalidInput, Rejected
from gapless.ops.audit.tables import audit_table
from gapless.ops.runner.run import Run
from gapless.projector.generation_start import begin
from gapless.projector.group import Graphs, Group
from gapless.projector.inputs.reader import StoreReader
from gapless.projector.log_projector import LogProjector
from gapless.projector.projector import Projector
from gapless.schema import log_schema
from gapless.schema.types import Scalar
from gapless.tables.models.models import Role
from gapless.tables.projections import definitions
from tests.client.logs.shop import classes, put

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
EVENTS = """
class Set(Event, log="kv"):
    name: str | None
    value: int

class Deleted(Event, log="kv"):
    name: str | None
"""
LATEST = """
@gapless.projection("kv", merge="latest", key="name", deleted="gone")
def latest(events):
    return events.selectExpr("name", "value", "_version", "_type = 'Deleted' AS gone")
"""
OFFSET_HISTORY = """
@dataclass
class Trail:
    values: list[int]
    last: datetime

@gapless.fold("kv", key="name")
def trail(state: Trail | None, event: Set | Deleted, time) -> Trail | None:
    if isinstance(event, Deleted):
        return None
    if event.value == 0:
        raise ZeroDivisionError("no\\0 good")
    return Trail([*(state.values if state else []), event.value], time)
"""


def definition(project, name):
    return definitions.load(project.root, project.settings).get(name)


def catch_up(project, spark, name):
    """With a new projector for each batch, as if it had crashed after every commit."""
    defined, batches = definition(project, name), 0
    group = Group(Graphs(spark), [defined])
    live = project.models.find(name) or begin(project, group.graphs, defined, Role.LIVE)

    def of_log(source):
        reader = StoreReader(project, spark, source.name, defined.settings)
        return LogProjector(project, group, reader)

    while True:
        projected = Projector(project, group, of_log, is_finishing=False).step({name: live})
        live, batches = projected.generations[name], batches + 1
        if not projected.has_more:
            return batches


def rows(project, sql):
    return [tuple(row.values()) for row in project.query(sql)]


def is_clean(project, spark, name):
    return not audit_table(project, spark, definition(project, name)).differs


@pytest.mark.parametrize("batch", [1, 1000])
def test_set_set_delete_set_at_one_time_leaves_the_last_by_version(make, spark, batch):
    toml = f"[logs.kv]\npartitions = 1\n[projections.latest]\nbatch_events = {batch}"
    project = make(EVENTS, toml, tables=LATEST)
    e, log = classes(project), project.log("kv")
    history = [e.Set(name="a", value=9), e.Set(name="a", value=8), e.Deleted(name="a")]
    for event in history:
        log.append("a", event, time=NOON)
    log.append("a", [e.Set(name="a", value=1), e.Set(name=None, value=2)], time=NOON)
    if batch > 1:
        log.append("b", [e.Set(name="b", value=3), e.Deleted(name="b")], time=NOON)

    assert catch_up(project, spark, "latest") >= (4 if batch == 1 else 1)
    assert set(rows(project, "SELECT * FROM latest")) == {("a", 1, 4), (None, 2, 5)}


def test_a_key_that_spans_streams_is_folded_in_time_order_however_late_events_come(make, spark):
    project = make(EVENTS, tables=OFFSET_HISTORY)
    e, log = classes(project), project.log("kv")
    values = list(range(1, 451))
    waves = [values[:100] + values[150:440], values[440:], values[100:150]]
    for wave in waves:
        for value in random.Random(1).sample(wave, len(wave)):
            log.append(f"s{value}", e.Set(name="k", value=value), time=NOON + timedelta(value))
        # A stream's own order counts for more than its clock.
        number = waves.index(wave) + 1
        log.append("back", e.Set(name="clock", value=number), time=NOON - timedelta(number))
        gone = e.Deleted(name="gone") if number == 3 else e.Set(name="gone", value=1)
        log.append("gone", gone, time=NOON)
        catch_up(project, spark, "trail")

    found = rows(project, 'SELECT name, "values" FROM trail')
    assert {name: json.loads(each) for name, each in found} == {"k": values, "clock": [1, 2, 3]}
    assert is_clean(project, spark, "trail")


def test_an_exception_in_a_fold_parks_its_stream_and_an_unknown_major_holds(make, spark, kafka):
    toml = f"""
        kafka."bootstrap.servers" = "{kafka}"
        logs.kv = {{ partitions = 1, topic = "kv-{uuid4().hex}" }}
        projections.trail.on_bad_event = "quarantine"
    """
    totals = """
@gapless.projection("kv", events=Set, key="name", merge={"value": "sum", "n": "count"})
def totals(events):
    return events.selectExpr("name", "value", "1 AS n")
"""
    project = make(EVENTS, toml, tables=OFFSET_HISTORY + totals, plain="SELECT count(*) FROM kv")
    e, log = classes(project), project.log("kv")
    bad = log.append("a", [e.Set(name="a", value=0), e.Set(name="a", value=2)])
    log.append("b", e.Set(name="b", value=5))
    ignored = log.append("c", e.Deleted(name="c"))
    future = put(project, "kv", "d", "Deleted", "3.0", b"{}")

    [trouble] = Run(project, once=True)()
    assert "Deleted 3.0 is unknown" in str(trouble)
    assert rows(project, "SELECT * FROM plain") == [(4,)]
    assert rows(project, "SELECT * FROM totals ORDER BY 1") == [("a", 2, 2), ("b", 5, 1)]
    assert rows(project, "SELECT name FROM trail") == [("b",)]
    entries = project.models.quarantine(project.models.get("trail")).entries()
    assert [entry.state for entry in entries] == ["bad", "parked", "bad"]
    assert "trail() raised ZeroDivisionError" in entries[0].reason

    project.wait_for(ignored, "totals", timeout=0)
    project.wait_for(future, "totals", timeout=0)
    with pytest.raises(TimeoutError, match=r"Deleted 3\.0"):
        project.wait_for(future, "plain", timeout=0)
    with pytest.raises(Rejected, match="quarantine show trail"):
        project.wait_for(bad, "trail", timeout=0)
    assert is_clean(project, spark, "totals")


def test_a_udf_reaches_the_workers_and_its_exception_names_the_event(make, spark):
    tables = """
    from pyspark.sql.functions import udf

    def share(value):
        return Decimal(1) / value

    @gapless.projection("kv", events=Set)
    def shares(events):
        return events.select(udf(share, "decimal(3,2)")("value").alias("share"))
    """
    project = make(EVENTS, tables=tables)
    e = classes(project)
    project.log("kv").append("a", [e.Set(name="a", value=4), e.Set(name="a", value=0)])
    catch_up(project, spark, "shares")
    assert rows(project, "SELECT * FROM shares") == [(Decimal("0.25"),)]
    assert ":2 of stream 'a'" in project.models.get("shares").holds[0]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("events.limit(3)", "without ORDER BY"),
        ("events.dropDuplicates(['name'])", "by some of the columns"),
        ("events.selectExpr('rand() AS r')", "chance or the clock"),
        ("events.selectExpr('current_timestamp() AS r')", "chance or the clock"),
        ("None", "not a DataFrame"),
    ],
)
def test_a_function_whose_rows_depend_on_the_batch_is_refused(make, spark, body, words):
    project = make(EVENTS, tables=f"@gapless.projection('kv')\ndef t(events):\n    return {body}\n")
    with pytest.raises(InvalidInput, match=words):
        begin(project, Graphs(spark), definition(project, "t"), Role.LIVE)


CHANGES = """
@dataclass
class Ticket:
    state: str
    changes: int = 0
    closings: int = 0

@gapless.fold("tickets")
def changes(ticket: Ticket | None, event: dict[str, Any]) -> Ticket:
    state = event["incident_state"]
    if ticket is None or ticket.state == state:
        return ticket or Ticket(state)
    is_closing = (ticket.state, state) == ("Resolved", "Closed")
    return Ticket(state, ticket.changes + 1, ticket.closings + is_closing)
"""


@pytest.mark.extended
def test_the_tickets_change_state_64033_times_at_any_batch_size(make, spark, shared_data, tmp_path):
    with gzip.open(shared_data / "incident-log" / "incident_event_log.csv.gz", "rt") as file:
        lines = [(row["number"], row["incident_state"]) for row in csv.DictReader(file)]
    appends = [
        Append(ticket, [NewEvent(str(n), state, json.dumps({"incident_state": state}).encode())])
        for n, (ticket, state) in enumerate(lines)
    ]
    for batch in (250_000, 37_001):
        toml = f"""
            store.url = "sqlite:///{tmp_path}/store.db"
            projections.changes.batch_events = {batch}
        """
        project = make(toml=toml, tables=CHANGES)
        log_schema.save(project.root, "tickets", {"incident_state": Scalar.STRING})
        if not project.store.logs():
            project.store.create_log("tickets", project.settings.log("tickets"))
            project.store.append("tickets", appends)
        assert catch_up(project, spark, "changes") >= len(lines) / batch
        totals = "SELECT count(*), sum(changes) AS a, sum(closings) AS b FROM changes"
        assert rows(project, totals) == [(24_918, 64_033, 24_917)]
