"""What every event store guarantees."""

import time
from itertools import accumulate

import pytest

from gapless.core.events import Append, Head, NewEvent, PartitionHeld
from gapless.core.settings import LogSettings
from gapless.errors import IdReused, InvalidInput, StoreRewound, VersionConflict
from tests.store.kit import event, everything, stream_in


def test_a_stream_reads_back_whole_and_in_order(store, log):
    payloads = [b'{"n":1}', b"\xff\xfe", b""]
    events = [event(n, payload, time=n, metadata='{"a":"é"}') for n, payload in enumerate(payloads)]
    [receipt] = store.append(log, [Append("o'; DROP TABLE --%s $1", events, 0)])

    stored = store.read_stream(log, receipt.stream)
    assert [(e.version, e.time, e.payload, e.ends_append) for e in stored] == [
        (1, 0, b'{"n":1}', False),
        (2, 1, b"\xff\xfe", False),
        (3, 2, b"", True),
    ]
    assert {each.metadata for each in stored} == {'{"a":"é"}'}
    assert (receipt.version, receipt.position, receipt.added) == (3, 3, 3)
    assert store.read_stream(log, receipt.stream, after=2) == stored[2:]
    assert list(store.read(log, receipt.partition, 1, 2)) == stored[1:2]


def test_a_bulk_append_numbers_every_partition_and_stream_without_holes(store, log):
    store.append(log, [Append(f"s{n % 50}", [event(n)]) for n in range(25_000)])

    stored = everything(store, log)
    assert sorted(int(each.id) for each in stored) == list(range(25_000))
    assert all(each.version == int(each.id) // 50 + 1 for each in stored)
    for partition in range(3):
        positions = [each.position for each in stored if each.partition == partition]
        assert positions == list(range(1, len(positions) + 1))


def test_a_retry_stores_nothing_twice_even_after_the_stream_has_moved_on(store, log):
    first = Append("s", [event(1), event(2)], expected_version=0)
    [original] = store.append(log, [first])
    store.append(log, [Append("s", [event(3)], expected_version=2)])

    [retry] = store.append(log, [first])

    assert (retry.version, retry.position, retry.added) == (2, original.position, 0)
    assert len(everything(store, log)) == 3


@pytest.mark.parametrize("again", [Append("s", [event(1, b"[]")]), Append("t", [event(1)])])
def test_an_id_reused_for_other_content_is_refused_with_its_whole_call(store, log, again):
    store.append(log, [Append("s", [event(1)])])
    with pytest.raises(IdReused):
        store.append(log, [Append("u", [event(2)]), again])
    assert [each.id for each in everything(store, log)] == ["1"]


@pytest.mark.parametrize(
    ("append", "cause"),
    [
        (Append("s", [event(1, b"x" * 3_000_000)]), "max_event_bytes"),
        (Append("s", [event(1, b'{"a":"\\u0000"}')]), r"U\+0000"),
        (Append("s\0", [event(1)]), r"U\+0000"),
        (Append("s", [event("\0")]), r"U\+0000"),
        (Append("", [event(1)]), "stream name"),
        (Append("\ud800", [event(1)]), "valid Unicode"),
        (Append("s", [event(1, time=2**62)]), "years 1 to 9999"),
    ],
)
def test_what_could_never_be_relayed_or_projected_is_refused(store, log, append, cause):
    with pytest.raises(InvalidInput, match=cause):
        store.append(log, [Append("fine", [event(0)]), append])
    assert everything(store, log) == []


def test_a_backslash_before_u0000_is_only_text(store, log):
    assert store.append(log, [Append("s", [event(1, b'{"a":"\\\\u0000"}')])])[0].added == 1


def test_a_fenced_log_refuses_appends_until_it_is_reopened(store, log):
    store.fence(log, "Run recover.")
    with pytest.raises(StoreRewound, match="Run recover"):
        store.append(log, [Append("s", [event(1)])])
    store.reopen(log, epoch=2)
    assert store.append(log, [Append("s", [event(1)])])[0].added == 1


def test_a_log_keeps_its_partitions_when_the_setting_changes(store, log):
    log = store.create_log(log, LogSettings(partitions=9, max_event_bytes=5000))
    assert (log.partitions, log.max_event_bytes) == (3, 5000)


def test_logs_share_neither_ids_nor_streams_and_an_unknown_one_is_named(store, log):
    other = store.create_log(f"a_{log}", LogSettings(partitions=1)).name
    store.append(log, [Append("s", [event(1)], 0)])
    assert store.heads(other) == {0: Head()} and store.find(other, ["1"]) == {}
    assert store.append(other, [Append("s", [event(1, b"[]")], 0)])[0].added == 1

    assert [each.name for each in store.logs() if log in each.name] == [other, log]
    assert store.heads_together([log, other]) == {log: store.heads(log), other: store.heads(other)}
    with pytest.raises(InvalidInput, match=f"Did you mean '{log}'"):
        store.heads(f"{log}s")


def test_a_version_conflict_refuses_its_whole_call(store, log):
    with pytest.raises(VersionConflict):
        store.append(log, [Append(stream_in(0), [event(1)]), Append(stream_in(1), [event(2)], 5)])
    assert everything(store, log) == []
    assert store.append(log, [Append(stream_in(2), [event(1), event(2)], 0)])[0].added == 2


def test_an_append_of_nothing_only_checks_the_version(store, log):
    store.append(log, [Append("s", [event(1)])])
    [receipt] = store.append(log, [Append("s", [], expected_version=1)])
    assert (receipt.version, receipt.position, receipt.added) == (1, 1, 0)
    assert store.append(log, []) == []
    with pytest.raises(VersionConflict):
        store.append(log, [Append("s", [], expected_version=0)])


def test_every_way_to_read_agrees_with_what_was_appended(store, log):
    began, stream, sizes = time.time(), stream_in(1), [n * 37 % 100 for n in range(4700)]
    events, ends = [event(n, b"x" * size) for n, size in enumerate(sizes, 1)], [1, 3, 2100, 4700]
    for start, end in zip([0, *ends], ends, strict=False):
        store.append(log, [Append(stream, events[start:end], start)])
    stored = store.page(log, 1, 0, 2**62)
    assert [(e.position, e.id) for e in stored] == [(n, str(n)) for n in range(1, 4701)]

    for after in (0, 1, 2, 514, 2047, 2048, 4095, 4699, 4700):
        rest = stored[after:]
        assert store.page(log, 1, after, after + 600) == rest[:600]
        assert store.read_stream(log, stream, after) == rest
        assert store.read_stream(log, stream, after, limit=3) == rest[:3]
        assert store.checksums(log, 1, after, after + 2) == {
            e.position: e.checksum for e in rest[:2]
        }
        end = next((Head(n, stored[n - 1].checksum) for n in ends if n > after), None)
        assert store.end_of_append(log, 1, after + 1) == end
        for count, size in ((1, 10**9), (700, 10**9), (10**6, 1), (10**6, 60_000), (9, 60_000)):
            totals = list(accumulate(sizes[after : after + count]))
            taken = next((n for n, total in enumerate(totals, 1) if total >= size), len(totals))
            assert store.last_position_within(log, 1, after, count, size) == after + taken
    assert store.find(log, ["2048", "none", "1"]) == {"1": stored[0], "2048": stored[2047]}
    assert store.page(log, 0, 0, 9) == store.read_stream(log, "other") == []
    assert store.has(log, 1, Head()) and not store.has(log, 1, Head(7, 7))
    assert began <= store.stored_at(log, 1, 2) <= store.stored_at(log, 1, 4700) <= time.time()
    assert store.stored_at(log, 1, 4701) is None


def test_streams_are_listed_once_each_in_order_and_by_prefix(store, log):
    names = ["%", "A", "a", *(f"a{n:04}" for n in range(1100)), "b", "é"]
    store.append(log, [Append(name, [event(name), event(f"{name}+")]) for name in names[::-1]])
    assert list(store.streams(log)) == names
    assert list(store.streams(log, "a")) == names[2:-2]
    assert (list(store.streams(log, "%")), list(store.streams(log, "c"))) == (["%"], [])


@pytest.mark.parametrize(
    ("ids", "repeats"), [([1], "whole"), ([1, 2, 3], "whole"), ([1, 2], "never")]
)
def test_an_append_may_forbid_repeating_a_part_of_it_or_any(store, log, ids, repeats):
    first = Append("s", [event(1), event(2)], repeats="whole")
    assert [store.append(log, [first])[0].added for _ in range(2)] == [2, 0]
    with pytest.raises(IdReused):
        store.append(log, [Append("s", [event(id) for id in ids], repeats=repeats)])
    assert len(everything(store, log)) == 2


def test_reading_ahead_gives_every_event_before_a_missing_one(store, log, monkeypatch):
    monkeypatch.setattr("gapless.store.store.PAGE_EVENTS", 3)
    ids = [str(n) for n in range(10)]
    [receipt] = store.append(log, [Append("s", [NewEvent(id, "Noted", b"{}") for id in ids])])

    events = store.read(log, receipt.partition, 1, 11, ahead=True)
    assert [next(events).id for _ in ids[1:]] == ids[1:]
    with pytest.raises(PartitionHeld, match=":11 is missing"):
        next(events)
