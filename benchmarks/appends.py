"""Appends to PostgreSQL, against the `eventsourcing` library. Both get events already encoded."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore

from benchmarks.stage import LOG, Result, Stage, as_append, payment, query
from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.store import open_store

Calls = list[list[Append]]
Writer = Callable[[str, Calls], Callable[[], None]]


def single(stage: Stage) -> Result:
    count = stage.events // 40
    return _race(stage, [_calls(range(w, count, 8), keys=4000, size=1) for w in range(8)])


def bulk(stage: Stage) -> Result:
    return _race(stage, [_calls(range(stage.events // 4), stage.keys // 4, size=10_000)])


def _calls(numbers: range, keys: int, size: int) -> Calls:
    """Every append states the version that it expects."""
    versions: dict[str, int] = {}
    appends = []
    for append in (as_append(payment(n, keys)) for n in numbers):
        appends.append(Append(append.stream, append.events, versions.get(append.stream, 0)))
        versions[append.stream] = versions.get(append.stream, 0) + 1
    return [appends[start : start + size] for start in range(0, len(appends), size)]


def _race(stage: Stage, writers: list[Calls]) -> Result:
    contest = partial(_contest, stage, writers)
    theirs = "SELECT originator_id, originator_version, state FROM stored_events"
    times = stage.race(
        gapless=partial(contest, _gapless, "SELECT stream, version, payload FROM _gapless_events"),
        eventsourcing=partial(contest, partial(_eventsourcing, False), theirs),
        eventsourcing_with_db_functions=partial(contest, partial(_eventsourcing, True), theirs),
    )
    count = sum(len(call) for calls in writers for call in calls)
    ours, best = times.pop("gapless"), min(times.values())
    return Result(ours, best, f"{count / ours:,.0f} against {count / best:,.0f} events/s")


def _contest(stage: Stage, writers: list[Calls], writer: Writer, stored: str) -> float:
    """Each writer is a process. The clock runs from when all are ready until all are done."""
    url, context = stage.postgres.new_database(), multiprocessing.get_context("spawn")
    writer(url, [])()
    gate = context.Barrier(len(writers) + 1)
    processes = [context.Process(target=_write, args=(writer, url, w, gate)) for w in writers]
    for process in processes:
        process.start()
    gate.wait(300)
    start = time.perf_counter()
    gate.wait(600)
    seconds = time.perf_counter() - start
    for process in processes:
        process.join()
    appends = (append for calls in writers for call in calls for append in call)
    expected = [(a.stream, (a.expected_version or 0) + 1, a.events[0].payload) for a in appends]
    assert sorted(query(url, stored)) == sorted(expected)
    return seconds


def _write(writer: Writer, url: str, calls: Calls, gate: Any) -> None:
    work = writer(url, calls)
    gate.wait()
    work()
    gate.wait()


def _gapless(url: str, calls: Calls) -> Callable[[], None]:
    store = open_store(url)
    store.create_log(LOG, LogSettings())

    def work() -> None:
        with closing(store):
            for call in calls:
                store.append(LOG, call)

    return work


def _eventsourcing(with_functions: bool, url: str, calls: Calls) -> Callable[[], None]:
    parts = urlsplit(url)
    datastore = PostgresDatastore(
        *(parts.path[1:], parts.hostname, parts.port, parts.username, ""),
        originator_id_type="text",
        enable_db_functions=with_functions,
    )
    recorder = PostgresApplicationRecorder(datastore)
    recorder.max_notification_id() if calls else recorder.create_table()
    batches = [
        [StoredEvent(a.stream, a.expected_version + 1, "Paid", a.events[0].payload) for a in call]
        for call in calls
    ]

    def work() -> None:
        with closing(datastore):
            for batch in batches:
                recorder.insert_events(batch)

    return work
