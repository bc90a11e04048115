"""Async and batch handlers have the order, retries, pauses and commits of plain ones."""

import asyncio
import sys
import threading
from functools import wraps

import pytest

import gapless
from gapless import Retry, consumer
from gapless.client.consumer.calling import Caller
from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.options import ConsumerOptions
from gapless.errors import GaplessError, InvalidInput
from gapless.schema import catalog
from tests.client.kafka.kit import CLASSIC
from tests.client.kafka.test_logs import numbered, publish, stored
from tests.client.kafka.test_retries import QUICK
from tests.client.kafka.test_transactions import rows, url  # noqa: F401
from tests.client.logs.shop import PRELUDE
from tests.client.logs.test_upcasters import EVERYTHING, EXPECTED, history
from tests.servers import eventually


def logged(function):
    @wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def test_an_async_handler_under_a_plain_decorator_runs_in_order_on_one_loop(broker, group):
    topic, seen, failures, loops = broker.topic(), [], [2, 2], set()
    broker.send(topic, range(5))

    @consumer(topics=[topic], group=group, retry=Retry(**QUICK))
    @logged
    async def handle(record):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        if record.offset in failures:
            raise (ValueError if failures.pop() and failures else asyncio.CancelledError)()
        seen.append(record.offset)

    handle.run(broker.properties, once=True)
    assert (seen, failures, len(loops)) == ([0, 1, 2, 3, 4], [], 1)
    assert broker.committed(group, topic).offset == 5


def test_a_call_that_cannot_run_the_handler_commits_nothing(broker, group):
    topic, seen = broker.topic(), []
    broker.send(topic, [1])
    consuming = consumer(topics=[topic], group=group, retry=Retry(attempts=1))

    def generator(record):
        yield seen.append(record)

    async def coroutine(record):
        seen.append(record)

    async def blocking():
        consuming(coroutine).run(broker.properties, once=True)

    with pytest.raises(GaplessError, match="Remove `yield`"):
        consuming(logged(generator)).run(broker.properties, once=True)
    with pytest.raises(GaplessError, match="to_thread"):
        asyncio.run(blocking())
    assert seen == broker.read(f"{group}.dead") == []
    consuming(coroutine).run(broker.properties, once=True)
    assert len(seen) == 1


def test_a_handler_on_the_applications_loop_can_pause_its_consumer(broker, group):
    topic, seen = broker.topic(), []
    broker.send(topic, range(4))

    @consumer(topics=[topic], group=group)
    async def handle(record):
        seen.append((record.offset, threading.current_thread()))
        if record.offset == 1:
            handle.pause()

    async def main():
        run = asyncio.to_thread(
            handle.run, broker.properties, once=True, loop=asyncio.get_running_loop()
        )
        running = asyncio.create_task(run)
        await asyncio.to_thread(eventually, lambda: broker.committed(group, topic).offset >= 2)
        while_paused = len(seen)
        handle.resume()
        await running
        return while_paused

    assert asyncio.run(main()) == 2
    assert seen == [(n, threading.current_thread()) for n in range(4)]


def test_batches_hide_duplicates_and_disorder_across_restarts(broker, group, tmp_path):
    log, events, batches = broker.topic(), numbered(range(1, 13), tmp_path), []

    @consumer(log, group=group, batch=3)
    async def handle(events, recorded):
        assert [event["n"] for event in events] == [each.position for each in recorded]
        batches.append([event["n"] for event in events])

    publish(broker, log, events, [1, 2, 3, 4, 4, 6, 5, 6, 1])
    broker.send(log, [b"a stranger"])
    handle.run(broker.properties, once=True)
    publish(broker, log, events, range(5, 13))
    handle.run(broker.properties, once=True)
    assert [n for batch in batches for n in batch] == list(range(1, 13))
    assert max(map(len, batches)) == 3


@pytest.mark.parametrize("where", ["place", "topic"])
def test_only_the_bad_record_of_a_batch_is_a_dead_letter(broker, group, url, where):  # noqa: F811
    topic, sizes = broker.topic(), []
    broker.send(topic, [{"key": "ab"[n % 2], "value": str(n)} for n in range(20)])
    retry = Retry(2, where=where, **QUICK)

    @consumer(topics=[topic], group=group, batch=5, database=url, retry=retry)
    def handle(records: list[gapless.Record], transaction):
        sizes.append(len(records))
        for record in records:
            transaction.execute(f"INSERT INTO seen VALUES ({int(record.value)})")
            if record.value == b"7":
                raise ValueError

    for _ in range(2):
        handle.run(broker.properties | CLASSIC, once=True)
    assert rows(url) == [n for n in range(20) if n != 7]
    assert (broker.numbers(f"{group}.dead"), max(sizes)) == ([7], 5)


def test_a_batch_that_is_interrupted_is_not_committed(broker, group, tmp_path):
    log, seen, interrupts = broker.topic(), [], [KeyboardInterrupt]
    publish(broker, log, numbered(range(1, 7), tmp_path), range(1, 7))

    @consumer(log, group=group, batch=3)
    def handle(events):
        if {"n": 5} in events and interrupts:
            raise interrupts.pop()
        seen.extend(event["n"] for event in events)

    with pytest.raises(KeyboardInterrupt):
        handle.run(broker.properties, once=True)
    handle.run(broker.properties, once=True)
    assert seen == [1, 2, 3, 4, 5, 6]


def test_a_handler_with_no_project_gets_what_upcasters_give(broker, group, tmp_path, monkeypatch):
    log, events, seen = broker.topic(), type(sys)("renamed"), []
    monkeypatch.setitem(sys.modules, "renamed", events)
    exec((PRELUDE + EVERYTHING).replace('"shop"', repr(log)), vars(events))
    classes = {type(each) for each in history(events)} | {events.Charged}
    writer = catalog.Catalog(log, classes, [])
    new = [writer.encode(each, f"k.{n}") for n, each in enumerate(history(events), 1)]
    publish(broker, log, stored(new, tmp_path), [1, 2, 4, 3, 4, 5, 6])

    @consumer(log, group=group)
    def handle(event: events.Debited, recorded):
        seen.append((recorded.type, recorded.position, recorded.id, event.amount))

    handle.run(broker.properties, once=True)
    assert seen == EXPECTED[:-2]


def test_a_list_annotation_and_the_batch_option_go_together(broker, group):
    def many(events: list[dict]): ...

    def one(event: dict): ...

    for handler, batch, words in [(many, None, "batch=100"), (one, 5, r"list\[...\]")]:
        with pytest.raises(InvalidInput, match=words):
            consumer("orders", group=group, batch=batch)(handler).run(broker.properties, once=True)


def test_a_call_ends_if_the_applications_loop_is_closed_under_it():
    loop = asyncio.new_event_loop()
    options = ConsumerOptions(
        (), ("t",), "g", Retry(), gapless.Breaker(), None, None, "earliest", False
    )
    caller = Caller(lambda record: None, options, loop)
    failures = []

    async def handle():
        loop.stop()
        await loop.create_future()

    def call():
        try:
            caller.finish(handle())
        except Held as error:
            failures.append(str(error))

    threading.Thread(target=call, daemon=True).start()
    loop.run_forever()
    loop.close()
    eventually(lambda: failures)
    assert "loop is closed" in failures[0]
