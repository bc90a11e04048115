"""Consumers go on through an erasure, are told of it, and pass no erased content on."""

import json
from contextlib import ExitStack

import pytest

import gapless
from tests.client.kafka.kit import Running
from tests.ops.erasure.kit import ADDRESS, in_rig
from tests.servers import eventually


@pytest.fixture
def consume(shop):
    """Runs a consumer with no store access, in a group that `in_rig` looks at."""
    shop.add_log(shop.topic, {"amount": "bigint"})
    with ExitStack() as ends:

        def start(handle, **options):
            consumer = gapless.consumer(shop.topic, group=f"{shop.topic}-group", **options)(handle)
            ends.callback((running := Running(consumer, shop.project.kafka)).stop)
            return running

        yield start


def erase(shop, stream, **options):
    assert gapless.erase(shop.project, "log", stream=stream, **options).is_complete


def test_a_consumer_is_told_once_of_each_erasure_and_gets_no_event_twice(shop, consume):
    seen, told, failures = [], [], [ConnectionError()]

    def forget(stream, id, fields):
        if failures:
            raise failures.pop()
        told.append((stream, id, fields))

    def has_got(amount):
        shop.append(("cy", {"amount": amount}))
        assert shop.run("relay") == []
        return eventually(lambda: seen[-1:] == [amount])

    def start():
        return consume(lambda event: seen.append(event["amount"]), on_erasure=forget)

    running, ids = start(), [event.id for event in shop.stored()]
    assert has_got(5)
    erase(shop, "ada", fields="address")
    assert has_got(6) and told == [("ada", id, ["address"]) for id in ids[::2]]
    running.stop()
    erase(shop, "bob")
    start()
    assert has_got(7) and told[2:] == [("bob", id, []) for id in ids[1::2]]
    assert seen == [1, 1, 20, 20, 5, 6, 7]


@pytest.mark.parametrize("where", ["place", "topic"])
def test_a_record_that_is_being_retried_loses_its_content(shop, consume, where):
    attempts, handled = [], []

    def send(event):
        attempts.append(event["address"])
        if event["address"] == ADDRESS:
            raise ValueError(f"Nobody lives at {ADDRESS}.")
        handled.append((event["address"], event["amount"]))

    consume(send, retry=gapless.Retry(10**6, 0.3, 0.3, where))
    eventually(lambda: attempts.count(ADDRESS) > 2)
    erase(shop, "ada", fields="address")
    eventually(lambda: len(handled) == 4)
    assert [each for each in handled if not each[0]] == [(None, 1), (None, 20)]
    assert in_rig(shop) == set()


def test_dead_letters_keep_their_ids_and_are_redriven_once_through_erasures_and_purges(
    shop, consume
):
    group, handled, once = f"{shop.topic}-group", [], gapless.Retry(attempts=1)

    def listed():
        lines = shop.cli("dead-letters", "list", group, "--json")[1].splitlines()
        return [json.loads(line)["id"] for line in lines]

    def redrive(id):
        assert shop.cli("dead-letters", "redrive", group, "--id", str(id))[0] == 0

    running = consume(lambda event: 1 / 0, retry=once)
    eventually(lambda: running.consumer.status().dead_letters == 4)
    running.stop()
    running = consume(lambda event: handled.append((event["address"], event["amount"])), retry=once)
    redrive(1)
    eventually(lambda: handled)
    running.stop()
    redrive(0)
    erase(shop, "ada", fields="address")
    erase(shop, "bob", fields="address")
    assert (listed(), in_rig(shop)) == ([2, 3], set())

    assert "Add --yes" in shop.cli("dead-letters", "purge", group, "--id", "2")[1]
    assert shop.cli("dead-letters", "purge", group, "--id", "2", "--yes")[0] == 0
    assert listed() == [3]
    redrive(3)
    running.consumer.run(shop.project.kafka, once=True)
    assert sorted(handled[1:]) == [(None, 1), (None, 20)] and listed() == []


@pytest.mark.extended
def test_records_that_were_fetched_before_an_erasure_are_fetched_again(shop, consume):
    url, handled, told, is_down = f"sqlite:///{shop.root.parent}/own.db", [], [], [True]

    def send(events: list[dict], transaction):
        if is_down and any(event["address"] == "Mill Lane" for event in events):
            raise ValueError
        handled.extend((event["address"], event["amount"]) for event in events)

    options = {"retry": gapless.Retry(10**6, 0.3, 0.3, "place"), "database": url, "batch": 3}
    consume(send, on_erasure=lambda stream, id, fields: told.append(id), **options)
    eventually(lambda: handled)
    erase(shop, "ada", fields="address")
    eventually(lambda: told, 30)
    is_down.clear()
    eventually(lambda: len(handled) == 4)
    assert handled == [(ADDRESS, 1), ("Mill Lane", 1), (None, 20), ("Mill Lane", 20)]
