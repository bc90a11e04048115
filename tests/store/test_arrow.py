"""A range read as Arrow has the stored events, and damage is named at its position."""

import pyarrow as pa
import pytest

from gapless.core.events import Append, PartitionHeld, StoredEvent
from gapless.store import arrow
from tests.store.kit import event, stream_in

STREAM = stream_in(1)


@pytest.fixture(params=["sqlite", "postgres"])
def server(request):
    return request.param


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(arrow, "PAGE_EVENTS", 4)
    monkeypatch.setattr(arrow, "PAGE_BYTES", 1000)


def events_of(batches):
    return [StoredEvent(**row) for row in pa.Table.from_batches(batches).to_pylist()]


def test_events_come_in_bounded_batches_and_never_one_by_one(store, log, monkeypatch):
    payloads = [b"{}", b"\0\xff\x1f", b"", b"x" * 600, b"y" * 600, b"z" * 2000, *[b"{}"] * 6]
    sent = [event(f"é{n}", each, time=n) for n, each in enumerate(payloads)]
    sent[7] = event("noted", metadata=f'{{"note":"{"m" * 1500}"}}', time=7)
    store.append(log, [Append(STREAM, sent[:3]), Append(STREAM, sent[3:])])
    expected = store.read_stream(log, STREAM)
    monkeypatch.setattr(store, "page", None)

    batches = list(arrow.read(store, log, 1, 1, 11))
    assert events_of(batches) == expected[1:11]
    for batch in (events_of([each]) for each in batches if len(each) > 1):
        assert sum(len(each.payload) + len(each.metadata) for each in batch) <= 1000


def test_a_name_may_hold_the_separator_of_joined_values(store, log):
    store.append(log, [Append(STREAM, [event("a\x1fb" if n == 5 else n) for n in range(10)])])
    assert events_of(arrow.read(store, log, 1, 0, 10)) == store.read_stream(log, STREAM)


@pytest.mark.parametrize("position", [5, 7, 10])
def test_any_change_to_a_row_is_damage_at_that_row(store, log, position):
    store.append(log, [Append(STREAM, [event(n) for n in range(10)])])
    changes = [f"{name} = {name} + 100" for name in ("position", "version", "time")]
    changes += [f"{name} = 'x'" for name in ("stream", "id", "type", "schema_version")]
    changes += ["content_type = ''", "metadata = '{}'", "ends_append = NOT ends_append"]
    changes += ["checksum = 1", "payload = substr(payload, 2)", "partition = 2"]
    for change in changes:
        with store.database.transaction(commit=False):
            update = f"UPDATE _gapless_events SET {change} WHERE position = {position}"
            assert store.database.execute(update) == 1
            with pytest.raises(PartitionHeld, match=f"event at {log} 1:{position} is missing"):
                list(arrow.read(store, log, 1, 0, 10))
