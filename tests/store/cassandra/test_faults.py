"""Answers are lost, and writers freeze or die, at each step of a commit."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gapless.core.events import Append
from gapless.errors import IdReused, Unavailable, VersionConflict
from tests.servers import eventually
from tests.store.cassandra.proxy import COMMIT, COPY
from tests.store.kit import event, everything, stream_in

A, B = stream_in(0), stream_in(1)
WRITER = """
import random, sys
from gapless.core.events import Append, NewEvent
from gapless.store import open_store

url, log, *streams = sys.argv[1:]
payloads = [b"small", random.Random(0).randbytes(40_000), b"small"]
appends = [Append(s, [NewEvent(s, "Noted", p)], 0) for s, p in zip(streams, payloads)]
open_store(url).append(log, appends)
"""


@pytest.fixture
def far_url(url, cassandra, proxy):
    return url.replace(cassandra.address, proxy.address)


@pytest.fixture
def far(connect, far_url):
    """A store behind the proxy."""
    return connect(far_url)


@pytest.fixture
def start(far):
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture
def rows(cassandra, url, store, log):
    """Those of the test's log in one of our tables, without going through Gapless."""

    def select(table, columns):
        where = f"WHERE log = {store.log(log).id} ALLOW FILTERING"
        return cassandra.cql(f"SELECT {columns} FROM {url.rpartition('/')[2]}.{table} {where}")

    return select


def ids(store, log):
    return [each.id for each in everything(store, log)]


@pytest.mark.parametrize("later_commits", [0, 2])
def test_an_append_whose_answer_is_lost_finds_out_that_it_won(
    proxy, far, start, store, log, later_commits
):
    large = os.urandom(40_000)
    trap = proxy.trap(COMMIT, holds="answer")
    appending = start(far.append, log, [Append(A, [event("mine", large)], expected_version=0)])
    trap.wait()
    for n in range(later_commits):
        store.append(log, [Append(A, [event(n)], expected_version=1 + n)])
    trap.cut()

    [receipt] = appending.result()
    assert (receipt.version, receipt.position, receipt.added) == (1, 1, 1)
    assert ids(store, log) == ["mine", "0", "1"][: 1 + later_commits]
    assert store.read_stream(log, A)[0].payload == large


def test_an_append_whose_request_is_lost_finds_out_that_it_lost(
    proxy, far, start, store, log, cassandra, url
):
    def pieces():
        return len(cassandra.cql(f"SELECT piece FROM {url.rpartition('/')[2]}.gapless_pieces"))

    before, trap = pieces(), proxy.trap(COMMIT, holds="request")
    appending = start(far.append, log, [Append(A, [event("mine", os.urandom(40_000))], 0)])
    trap.wait()
    assert pieces() == before + 1
    store.append(log, [Append(A, [event("theirs")], 0)])
    trap.cut()

    assert isinstance(appending.exception(), VersionConflict)
    assert ids(store, log) == ["theirs"] and store.find(log, ["mine"]) == {}
    assert pieces() == before


def test_after_an_outage_that_hides_the_outcome_the_same_call_stores_nothing_twice(
    proxy, connect, far_url, start, store, log
):
    hasty, call = connect(f"{far_url}?timeout=2"), [Append(A, [event(1)], 0)]
    trap = proxy.trap(COMMIT, holds="answer")
    appending = start(hasty.append, log, call)
    trap.wait()
    proxy.go_away()
    trap.cut()
    assert isinstance(appending.exception(), Unavailable)

    proxy.is_open = True
    eventually(lambda: not start(hasty.logs).exception())
    [receipt] = hasty.append(log, call)
    assert (receipt.position, receipt.added, ids(store, log)) == (1, 0, ["1"])


def test_a_swap_whose_answer_is_lost_finds_out_that_it_won(proxy, far, start, store, log):
    trap = proxy.trap("gapless_notes SET", holds="answer")
    swapping = start(far.notes.swap, log, "key", None, "mine")
    trap.wait()
    store.notes.put(log, "key", "later")
    trap.cut()
    assert swapping.result() is True
    assert store.notes.get(log, "key").revision == 2


def test_what_a_writer_committed_before_it_was_killed_is_finished_by_any_reader_or_writer(
    proxy, far_url, store, log, rows
):
    streams, trap = [stream_in(p) for p in range(3)], proxy.trap(COPY, holds="request")
    writer = subprocess.Popen([sys.executable, "-c", WRITER, far_url, log, *streams])
    trap.wait()
    writer.kill()
    writer.wait()
    trap.cut()
    assert rows("gapless_heads", "copied") == [(None,)] * 3
    assert rows("gapless_chunks", "last") == rows("gapless_streams", "version") == []

    with pytest.raises(VersionConflict):
        store.append(log, [Append(streams[0], [event("late")], expected_version=0)])
    assert [len(each.payload) for each in store.read_stream(log, streams[1])] == [40_000]
    assert store.find(log, streams[2:])[streams[2]].payload == b"small"
    assert ids(store, log) == streams


def test_a_writer_that_wakes_and_copies_late_takes_no_stream_back(proxy, far, start, store, log):
    trap = proxy.trap(COPY, holds="request")
    appending = start(far.append, log, [Append(A, [event(1)], 0)])
    trap.wait()
    store.append(log, [Append(A, [event(2)], 1)])
    trap.release()

    assert appending.result()[0].version == 1
    assert store.append(log, [Append(A, [event(3)], 2)])[0].version == 3


@pytest.mark.parametrize("also_there", [[], [Append(A, [event("other")])]])
def test_an_id_that_a_frozen_writer_has_claimed_goes_to_another_and_it_is_refused_on_waking(
    proxy, far, start, store, log, rows, also_there
):
    trap = proxy.trap(COMMIT, holds="request")
    appending = start(far.append, log, [Append(A, [event("same")])])
    trap.wait()
    assert rows("gapless_ids", "id, partition") == [("same", 0)]
    assert store.append(log, [Append(B, [event("same")]), *also_there])[0].added == 1
    trap.release()

    assert isinstance(appending.exception(), IdReused)
    assert [each.stream for each in everything(store, log) if each.id == "same"] == [B]


def test_a_race_lost_in_one_partition_leaves_the_calls_other_partitions_stored(
    proxy, far, start, store, log
):
    trap = proxy.trap(COMMIT, holds="request")
    appending = start(far.append, log, [Append(A, [event("a")], 0), Append(B, [event("b")], 0)])
    trap.wait()
    store.append(log, [Append(B, [event("theirs")], 0)])
    trap.release()

    assert appending.exception().stream == B
    assert ids(store, log) == ["a", "theirs"]


def test_small_appends_that_never_pause_let_a_large_one_through(connect, start, store, log):
    done = threading.Event()

    def chatter(store, name):
        for n in range(10**9):
            store.append(log, [Append(A, [event((name, n))])])
            if done.is_set():
                return

    chatting = [start(chatter, connect(), name) for name in "xy"]
    try:
        eventually(lambda: store.heads(log)[0].position)
        [receipt] = store.append(log, [Append(A, [event(n) for n in range(3000)])])
    finally:
        done.set()
    assert receipt.added == 3000
    assert [each.exception() for each in chatting] == [None, None]


def test_opening_a_store_of_the_current_format_only_reads(store, far, proxy):
    requests = b"".join(proxy.requests)
    assert b"SELECT version" in requests
    assert not any(word in requests for word in (b"CREATE", b"INSERT", b"UPDATE"))
