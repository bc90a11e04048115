"""On a log, each event is handled once and in order, whatever lies in the topic."""

import json

import pytest

from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.policy import Retry
from gapless.core.database import connect
from gapless.core.events import Append, NewEvent, StoredEvent
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError
from gapless.kafka import record_format
from gapless.schema import catalog
from gapless.store import SqlStore, readers
from gapless.tables.context import ProjectContext
from tests.client.kafka.kit import unique
from tests.servers import eventually


def stored(new: list[NewEvent], path) -> list[StoredEvent]:
    store = SqlStore(connect(f"sqlite:///{path}/{unique('store')}.db"))
    store.create_log("log", LogSettings(partitions=1))
    store.append("log", [Append(f"s{n % 2}", [event]) for n, event in enumerate(new, 1)])
    events = list(store.read("log", 0, 0, len(new)))
    store.database.close()
    return events


def numbered(numbers, path) -> list[StoredEvent]:
    return stored([NewEvent(f"id-{n}", "Said", b'{"n": %d}' % n, time=1) for n in numbers], path)


def publish(broker, log, events, positions, epoch=0, identity="a" * 16) -> None:
    chosen = (events[position - 1] for position in positions)
    records = (
        {
            "key": e.stream,
            "value": e.payload,
            "headers": record_format.headers(e, log, identity, epoch),
        }
        for e in chosen
    )
    broker.send(log, records)


def drain(broker, log, group, **options) -> list[int]:
    seen = []
    own = consumer(log, group=group, **options)(lambda event: seen.append(event["n"]))
    own.run(broker.properties, once=True)
    return seen


def test_repeats_disorder_and_strangers_do_not_show_across_restarts(broker, group, tmp_path):
    log, events = broker.topic(), numbered(range(1, 10), tmp_path)
    publish(broker, log, events, [1, 2, 2, 4, 3, 4, 1])
    broker.send(log, [b"a stranger"])
    assert drain(broker, log, group) == [1, 2, 3, 4]
    publish(broker, log, events, [3, 4, 5, 6])
    assert drain(broker, log, group) == [5, 6]
    broker.recreate(log)
    publish(broker, log, events, range(1, 10))
    assert drain(broker, log, group) == [7, 8, 9]


def test_a_hole_holds_with_its_cure_until_it_is_filled(broker, group, start, tmp_path):
    log, events, seen = broker.topic(), numbered(range(1, 6), tmp_path), []
    publish(broker, log, events, [1, 2, 4, 5])

    @consumer(log, group=group)
    def handle(event, recorded):
        seen.append((event["n"], recorded.id))

    running = start(handle)
    eventually(lambda: f"gapless republish {log}" in running.troubles())
    assert len(seen) == 2
    publish(broker, log, events, [3, 4, 5])
    eventually(lambda: len(seen) == 5 and not running.troubles())
    assert seen == [(n, f"id-{n}") for n in range(1, 6)]


def test_a_newcomer_to_an_expired_log_must_name_its_start(broker, group, tmp_path):
    log = broker.topic()
    publish(broker, log, numbered(range(1, 6), tmp_path), range(1, 6))
    broker.expire(log, 3)
    with pytest.raises(GaplessError, match="Position 1 is missing"):
        drain(broker, log, group)
    assert drain(broker, log, group, start="earliest") == [4, 5]


def test_new_events_at_reused_positions_are_not_taken_for_repeats(broker, group, tmp_path):
    log = broker.topic()
    publish(broker, log, numbered([1, 2, 3, 4], tmp_path), [1, 2, 3, 4])
    drain(broker, log, group)
    publish(broker, log, numbered([1, 2, 30], tmp_path), [1, 2, 3], epoch=1)
    with pytest.raises(GaplessError, match="another history"):
        drain(broker, log, group)


def test_an_event_comes_back_from_the_retry_topic_decoded(broker, group, tmp_path):
    log, seen, failures = broker.topic(), [], [1, 1]
    publish(broker, log, numbered(range(1, 5), tmp_path), [1, 2, 1, 2, 3, 4])

    @consumer(log, group=group, retry=Retry(5, where="topic"))
    def handle(event):
        if event["n"] in failures:
            raise ValueError(failures.pop())
        seen.append(event["n"])

    handle.run(broker.properties, once=True)
    assert ([n for n in seen if n % 2], sorted(seen), failures) == ([1, 3], [1, 2, 3, 4], [])


EVENTS = """
import gapless

class Paid(gapless.Event, log="orders", version="2.0"):
    cents: int

class PaidV1(gapless.Event, log="orders", name="Paid", version="1.0"):
    euros: int

    def upcast(self) -> Paid:
        return Paid(cents=self.euros * 100)

class Viewed(gapless.Event, log="orders"):
    page: str
"""


def test_events_are_upcast_and_an_unknown_major_version_holds(broker, group, tmp_path):
    topic, seen = broker.topic(), []
    (tmp_path / "events.py").write_text(EVENTS)
    (tmp_path / "gapless.toml").write_text(
        f'kafka.bootstrap.servers = "{broker.address}"\nlogs.orders.topic = "{topic}"\n'
    )
    written = [
        ("Paid", "1.0", {"euros": 1}),
        ("Viewed", "1.0", {"page": "home"}),
        ("Paid", "2.1", {"cents": 2, "note": "new"}),
        ("Paid", "2.10", {"cents": 3}),
        ("Paid", "3.0", {"amount": 4}),
    ]
    new = [
        NewEvent(str(n), type, json.dumps(fields).encode(), schema_version=version)
        for n, (type, version, fields) in enumerate(written)
    ]
    publish(broker, topic, stored(new, tmp_path), range(1, 6))
    paid = catalog.reader(tmp_path.resolve(), "orders").newest["Paid"].cls

    @consumer("orders", group=group, retry=Retry(attempts=1))
    def handle(event: paid):
        seen.append(event.cents)

    with ProjectContext(tmp_path) as project:
        with pytest.raises(GaplessError, match=r"Paid 3\.0 is unknown"):
            handle.run(project, once=True)
        assert readers.of(project.store, "orders")[f"consumer {group}"].majors == {"Paid": [1, 2]}
    assert seen == [100, 2, 3]
    assert broker.read(f"{group}.dead") == []


def test_a_consumer_warns_of_events_that_no_relay_brings(broker, group, tmp_path, caplog):
    (tmp_path / "gapless.toml").write_text(
        f'kafka.bootstrap.servers = "{broker.address}"\nlogs.log.topic = "{broker.topic()}"\n'
    )
    handle = consumer("log", group=group)(lambda event: pytest.fail("Nothing was relayed."))
    with ProjectContext(tmp_path) as project:
        project.store.create_log("log", LogSettings(partitions=1))
        handle.run(project, once=True)
        assert "relay" not in caplog.text
        project.store.append("log", [Append("s", [NewEvent("1", "Said", b"{}")])])
        handle.run(project, once=True)
    assert "Events of log wait for a relay. Run `gapless run`." in caplog.text
