"""What the store keeps in Cassandra, seen through plain CQL."""

import random
from collections import Counter
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.client.logs.log import Log
from gapless.core.events import Append, Head, StoredEvent
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError, InvalidInput
from gapless.schema.catalog import Catalog
from gapless.store.cassandra.packing import HeadCommit, pack, unpack
from tests.store.kit import event, everything, stream_in


@pytest.fixture
def cql(cassandra, url):
    keyspace = url.rpartition("/")[2]
    return lambda text, *values: cassandra.cql(text.replace("$", f"{keyspace}.gapless_"), *values)


def test_no_cassandra_partition_grows_with_the_log_or_with_a_stream(store, log, cql):
    for start in range(0, 5000, 500):
        store.append(log, [Append("s", [event(n) for n in range(start, start + 500)], start)])
    ours = f"WHERE log = {store.log(log).id} ALLOW FILTERING"

    positions = Counter()
    for bucket, first, last in cql(f"SELECT bucket, first, last FROM $chunks {ours}"):
        positions[bucket] += last - first + 1
    assert positions == {0: 2048, 1: 2048, 2: 904}
    versions = dict(sorted(cql(f"SELECT bucket, version FROM $streams {ours}")))
    assert versions == {0: 2048, 1: 4096, 2: 5000}


def test_an_event_larger_than_cassandras_largest_write_is_stored_in_pieces(store, log, cql):
    store.create_log(log, LogSettings(max_event_bytes=20_000_000))
    payload = random.Random(0).randbytes(17_000_000)
    store.append(log, [Append("s", [event(1), event(2, payload, content_type="image/png")])])

    assert [each.payload for each in store.read_stream(log, "s")] == [b"{}", payload]
    ours = f"WHERE log = {store.log(log).id} ALLOW FILTERING"
    assert cql(f"SELECT pieces, data FROM $chunks {ours}") == [(18, b"")]


@pytest.mark.parametrize("change", ["UPDATE $chunks SET data = 0x00", "DELETE FROM $chunks"])
def test_an_event_changed_behind_the_stores_back_is_noticed(store, log, cql, change):
    for id in range(3):
        store.append(log, [Append(stream_in(0), [event(id)])])
    cql(f"{change} WHERE log = {store.log(log).id} AND partition = 0 AND bucket = 0 AND last = 2")

    for read in (everything, lambda *_: store.read_stream(log, stream_in(0))):
        with pytest.raises(GaplessError, match=r"0:2 is missing or does not match"):
            read(store, log)


def test_a_keyspace_gets_the_urls_replication_and_a_newer_format_is_refused(cassandra, connect):
    url = cassandra.new_keyspace()
    keyspace = url.rpartition("/")[2]
    connect(f"{url}?datacenter=datacenter1&replication=datacenter1:1")
    select = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = %s"
    assert cassandra.cql(select, keyspace)[0].replication["datacenter1"] == "1"
    cassandra.cql(
        f"UPDATE {keyspace}.gapless_formats SET version = 99 WHERE part = 'store' IF EXISTS"
    )
    with pytest.raises(InvalidInput, match=r"format 99.*Upgrade"):
        connect(url)


def test_joining_a_transaction_is_refused(store, log):
    with pytest.raises(InvalidInput, match="Only a SQL event store"):
        Log(store, Catalog(log, [], [])).joining(object())


def test_a_command_over_several_streams_is_refused(store, log):
    with pytest.raises(InvalidInput, match="several streams atomically"):
        Log(store, Catalog(log, [], [])).execute_across(["a", "b"], pytest.fail, pytest.fail)


def stored(position, payload):
    return StoredEvent(0, position, "s", position, "id", "T", "1.0", "a/b", 5, "", payload, True, 7)


@settings(max_examples=40)
@given(
    st.integers(0, 5000),
    st.lists(st.tuples(st.integers(1, 900), st.sampled_from([0, 9, 400])), min_size=1, max_size=4),
)
def test_a_commits_chunks_hold_its_events_and_respect_every_bound(after, runs):
    noise = random.Random(0).randbytes
    payloads = [noise(size) for count, size in runs for _ in range(count)]
    events = [stored(position, payload) for position, payload in enumerate(payloads, after + 1)]
    packed = pack(HeadCommit(Head(after), stamp=50), events, uuid4(), now=10)

    unpacked = []
    for chunk in packed.commit.chunks:
        pieces = (packed.pieces[chunk.last, number] for number in range(chunk.pieces))
        unpacked += unpack(chunk.data + b"".join(pieces))
        assert chunk.last == unpacked[-1].position and chunk.last - chunk.first < 512
        assert (chunk.first - 1) // 2048 == (chunk.last - 1) // 2048
    assert unpacked == events
    assert sum(len(chunk.data) for chunk in packed.commit.chunks) <= 16_000
    assert packed.commit.stamp > 51, "a clock that is behind must not make a commit look older"


def test_a_chunk_of_format_1_stays_readable():
    data = "78019b389781716131e3a2cc9485218b0df50c1627ea27b12e38c2545d7b981d0099270a9d"
    assert unpack(bytes.fromhex(data)) == [stored(1, b"{}")]
