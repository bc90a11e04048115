"""A handler's state and the group's cursor commit together, whoever dies or wakes."""

import signal
from contextlib import closing

import pytest

from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.policy import Retry
from gapless.core.database import connect
from gapless.errors import GaplessError
from tests.client.kafka.kit import CLASSIC
from tests.servers import eventually


@pytest.fixture
def url(new_database):
    url = new_database()
    with closing(connect(url)) as database:
        database.execute("CREATE TABLE seen (n INTEGER)")
    return url


def rows(url) -> list[int]:
    with closing(connect(url)) as database:
        return sorted(n for (n,) in database.rows("SELECT n FROM seen"))


def inserting(topic, group, url, failures=(), **options):
    @consumer(topics=[topic], group=group, database=url, **options)
    def handle(record, transaction):
        transaction.execute(f"INSERT INTO seen VALUES ({int(record.value)})")
        if int(record.value) in failures:
            raise ValueError(failures.pop())

    return handle


MEMBER = """
import os, signal, sys
from gapless.client.consumer.consumer import consumer

address, topic, group, url = sys.argv[1:]

@consumer(topics=[topic], group=group, database=url)
def handle(record, transaction):
    transaction.execute(f"INSERT INTO seen VALUES ({int(record.value)})")
    if record.offset == 5:
        os.kill(os.getpid(), signal.SIGKILL)

handle.run({"bootstrap.servers": address, "session.timeout.ms": 1500, "heartbeat.interval.ms": 200})
"""


def test_a_kill_inside_a_transaction_repeats_nothing(broker, group, url, spawn):
    topic = broker.topic()
    broker.send(topic, range(10))
    assert spawn(MEMBER, broker.address, topic, group, url).wait(120) == -signal.SIGKILL
    assert rows(url) == [0, 1, 2, 3, 4]
    inserting(topic, group, url).run(broker.properties | CLASSIC, once=True)
    assert rows(url) == list(range(10))


def test_failed_attempts_and_retries_leave_each_row_once(broker, group, url):
    topic, failures = broker.topic(), [2, 2]
    broker.send(topic, range(6), key="a")
    handle = inserting(topic, group, url, failures, retry=Retry(5, where="topic"))
    handle.run(broker.properties, once=True)
    broker.commit(group, topic, 0)  # the database is the truth, whatever Kafka says
    handle.run(broker.properties, once=True)
    assert (rows(url), failures) == (list(range(6)), [])


def test_an_owner_that_does_not_know_it_was_replaced_is_fenced(broker, group, url, start, caplog):
    topic = broker.topic()
    broker.send(topic, range(3))
    stale = inserting(topic, group, url)
    start(stale)
    eventually(lambda: len(rows(url)) == 3)
    stale.pause()
    broker.send(topic, range(3, 6))
    with closing(connect(url)) as database:
        # The successor runs under another group id, so that Kafka tells the first owner nothing.
        rename = "UPDATE _gapless_consumers SET group_id = $1"
        database.execute(rename, f"{group}-successor")
        inserting(topic, f"{group}-successor", url).run(broker.properties, once=True)
        database.execute(rename, group)
    broker.send(topic, [6])
    stale.resume()
    eventually(lambda: 6 in rows(url))
    assert "The cursor has moved meanwhile" in caplog.text
    assert rows(url) == list(range(7))


def test_a_handler_that_commits_for_itself_is_told_so(broker, group, url):
    topic = broker.topic()
    broker.send(topic, range(3))

    @consumer(topics=[topic], group=group, database=url)
    def handle(record, transaction):
        transaction.execute(f"INSERT INTO seen VALUES ({int(record.value)})")
        transaction.commit()

    with pytest.raises(GaplessError, match="The handler ended its transaction"):
        handle.run(broker.properties, once=True)
    assert rows(url) == [0]
