"""Record batches read as Arrow give what librdkafka's records do."""

import random
from contextlib import closing
from uuid import uuid4

import pyarrow as pa
import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka.admin import AdminClient
from hypothesis import given
from hypothesis import strategies as st

from gapless.core.events import StoredEvent
from gapless.errors import GaplessError
from gapless.kafka import record_columns, record_format
from gapless.kafka.fetching import Fetcher
from gapless.kafka.log_topic import LogTopic

IDENTITY = "0123456789abcdef"
TRACED = '{"traceparent":"00-' + "a" * 32 + "-" + "b" * 16 + '-01"}'
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
NUMBERS = ("version", "time", "ends_append")
TEXTS = ("stream", "id", "type", "content_type", "schema_version", "metadata")


def some_events(seed, count):
    """The payloads' sizes lie around those at which a length takes one more byte."""
    pick = random.Random(seed)
    return [
        StoredEvent(
            *(0, n + 1, pick.choice(["s", "ström" * 30]), pick.randrange(10**12), f"id {n}"),
            *(pick.choice(["Paid", "Bezahlt €"]), pick.choice(["1.0", "12.34", ""]), "x/y"),
            pick.choice([0, -5, 1_700_000_000_000_000]),
            pick.choice(["", "", '{"a":"b"}', TRACED]),
            pick.randbytes(pick.choice([0, 63, 64, 70, 7900 + pick.randrange(400)])),
            *(pick.random() < 0.5, pick.getrandbits(63)),
        )
        for n in range(count)
    ]


def expected(events, offsets, erasure):
    return [
        {"offset": at, "erasure": erasure(at), "payload": events[at].payload}
        | {name: getattr(events[at], name) for name in NUMBERS}
        | {name: getattr(events[at], name).encode() for name in TEXTS}
        for at in offsets
    ]


def rows(batches, offsets):
    parts = record_columns.read(batches, offsets)
    return [row for part in parts for row in pa.table(part).to_pylist()]


def encoded(events, first, is_old=lambda offset: False):
    """One batch, as aiokafka's producer writes it."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 10**9)
    for delta, event in enumerate(events):
        pairs = record_format.headers(event, "log", IDENTITY, 1, 7)
        pairs = [(k, v if isinstance(v, bytes) else v.encode()) for k, v in pairs]
        if is_old(first + delta):
            pairs[0] = pairs[0][0], b"1 " + pairs[0][1][record_format.BODY[2] - 1 :]
        builder.append(delta, delta * 10**6, event.stream.encode(), event.payload or None, pairs)
    return first.to_bytes(8) + bytes(builder.build())[8:]


@given(st.integers(), st.lists(st.integers(1, 9), min_size=1, max_size=6), st.data())
def test_any_range_of_any_batches_in_both_formats_is_read_whole(seed, sizes, data):
    events, fetched, first = some_events(seed, sum(sizes)), b"", 0
    old = data.draw(st.integers(0, len(events)))
    for size in sizes:
        fetched += encoded(events[first : first + size], first, lambda at: at < old)
        first += size
    start = data.draw(st.integers(0, len(events) - 1))
    offsets = range(start, data.draw(st.integers(start + 1, len(events))))
    batches = record_columns.split(fetched + fetched[:70])  # a fetch may end inside a batch
    covering = [b for b in batches if b.offsets.stop > start and b.offsets.start < offsets.stop]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_columns, "_PART_BYTES", data.draw(st.sampled_from([1, 9000, 10**7])))
        assert rows(covering, offsets) == expected(events, offsets, lambda at: 7 * (at >= old))


@given(st.data())
def test_damaged_bytes_raise_an_error_or_give_valid_columns(data):
    damaged = bytearray(encoded([e for e in some_events(1, 12) if len(e.payload) < 100], 0))
    count = len(next(record_columns.split(bytes(damaged))).offsets)
    for at in data.draw(st.lists(st.integers(61, len(damaged) - 1), min_size=1, max_size=5)):
        damaged[at] = data.draw(st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]))
    try:
        [part] = record_columns.read(record_columns.split(bytes(damaged)), range(count))
    except (ValueError, IndexError):
        return
    pa.table(part).validate(full=True)
    assert len(part["payload"]) == count


@pytest.mark.parametrize("firsts", [(0, 4), (1, 4)])
def test_missing_offsets_are_refused(firsts):
    fetched = b"".join(encoded(some_events(0, 3), first) for first in firsts)
    with pytest.raises(ValueError, match="missing before offset"):
        rows(record_columns.split(fetched), range(7))


@pytest.mark.parametrize("codec", CODECS)
def test_a_brokers_batches_are_read_in_each_codec(kafka, codec):
    settings, events = {"bootstrap.servers": kafka, "compression.type": codec}, some_events(0, 2000)
    with closing(LogTopic(settings, uuid4().hex, IDENTITY)) as topic:
        topic.create(1, 1_000_000)
        topic.publish(events, "log", 1, {0: 3})
    offsets = range(5, 1990)
    batches = list(Fetcher.of(settings).batches(topic.name, 0, offsets))

    assert max(each.codec for each in batches) == CODECS.index(codec)
    assert rows(batches, offsets) == expected(events, offsets, lambda at: 3)
    with pytest.raises(GaplessError, match="no record at offset 2000"):
        list(Fetcher.of(settings).batches(topic.name, 0, range(1990, 2001)))


def test_a_missing_topic_fails_and_is_not_created(kafka):
    settings, name = {"bootstrap.servers": kafka}, uuid4().hex
    with pytest.raises(GaplessError, match="no leader"):
        list(Fetcher.of(settings).batches(name, 0, range(1)))
    assert name not in AdminClient(settings).list_topics(timeout=30).topics
