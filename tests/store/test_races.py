"""What every event store guarantees to writers and readers that run at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import IdReused, VersionConflict
from gapless.store import open_store
from tests.store.kit import event, everything


def race(stores, run):
    """`run(store, number)` for each store, all let go at the same moment."""
    start = threading.Barrier(len(stores))

    def runner(number):
        start.wait()
        return run(stores[number], number)

    with ThreadPoolExecutor(len(stores)) as pool:
        return list(pool.map(runner, range(len(stores))))


def test_of_eight_racing_appends_with_one_expected_version_exactly_one_wins(connect, log):
    def append(store, n):
        try:
            return store.append(log, [Append("s", [event(n)], expected_version=0)])[0].version
        except VersionConflict as conflict:
            return -conflict.actual

    assert sorted(race([connect() for _ in range(8)], append)) == [-1] * 7 + [1]


def test_of_appends_that_race_for_one_id_in_several_partitions_exactly_one_wins(connect, log):
    def append(store, n):
        try:
            return store.append(log, [Append(f"s{n}", [event(id)])])[0].added
        except IdReused:
            return 0

    stores = [connect() for _ in range(8)]
    for id in "abc":  # noqa: B007
        assert sum(race(stores, append)) == 1
    assert sorted(each.id for each in everything(stores[0], log)) == ["a", "b", "c"]


def test_twins_of_one_call_all_succeed_and_store_it_once(connect, log):
    call = [Append(f"s{n}", [event((n, 1)), event((n, 2))], expected_version=0) for n in range(9)]
    answers = race([connect() for _ in range(4)], lambda store, _: store.append(log, call))

    for receipts in zip(*answers, strict=True):
        assert sorted(receipt.added for receipt in receipts) == [0, 0, 0, 2]
        assert len({(receipt.version, receipt.position) for receipt in receipts}) == 1


def test_a_reader_that_follows_concurrent_writers_skips_nothing(connect, store, log):
    def write(store, writer):
        for n in range(40):
            streams = [f"s{(writer + n) % 7}", f"s{(writer * n) % 5}"]
            store.append(log, [Append(s, [event((writer, n, i))]) for i, s in enumerate(streams)])

    seen, reached = [], dict.fromkeys(range(3), 0)
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, each, n) for n, each in enumerate([store, connect()] * 2)]
        while True:
            is_last = all(writer.done() for writer in writers)
            for partition, head in store.heads(log).items():
                seen += store.read(log, partition, reached[partition], head.position)
                reached[partition] = head.position
            if is_last:
                break
    assert [writer.exception() for writer in writers] == [None] * 4
    assert len({each.id for each in seen}) == len(seen) == 320
    for stream in {each.stream for each in seen}:
        versions = [each.version for each in seen if each.stream == stream]
        assert versions == list(range(1, len(versions) + 1))


def test_processes_that_meet_an_empty_database_together_all_get_one_schema(server, url, request):
    url = request.getfixturevalue(server).new_keyspace() if server == "cassandra" else url

    def create(_, n):
        with closing(open_store(url)) as store:
            return [store.create_log(name, LogSettings()).id for name in ("log", f"own_{n}")]

    shared, own = zip(*race([None] * 6, create), strict=True)
    assert set(shared) == {1} and sorted(own) == [2, 3, 4, 5, 6, 7]


def test_of_racing_swaps_of_a_note_exactly_one_wins(connect, log):
    stores = [connect() for _ in range(4)]
    for revision in (1, 2):
        before = stores[0].notes.get(log, "key")
        wins = race(stores, lambda store, n, b=before: store.notes.swap(log, "key", b, str(n)))
        note = stores[0].notes.get(log, "key")
        assert (sum(wins), note.text, note.revision) == (1, str(wins.index(True)), revision)
