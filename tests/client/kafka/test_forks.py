"""Producers, tables, consumers and monitors that were in use before `os.fork`."""

import textwrap

from tests.kafka.clients.kit import python

FORKING = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
topic = arguments[0]

def in_child(work):
    '''The child ends as a program does, with Python's clean-up.'''
    if not (child := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


def forking(code, *arguments):
    return python(FORKING + textwrap.dedent(code), *arguments)


def test_each_process_sends_its_own_records_once(broker):
    code = """
    producer = gapless.Producer(kafka | {"linger.ms": 100_000})
    producer.send(topic, "1")
    producer.flush()
    producer.send(topic, "5")  # which lingers in the parent

    def send_and_close():
        with producer:
            producer.send(topic, "2")

    def send_and_fork():
        producer.send(topic, "4")
        in_child(lambda: (producer.send(topic, "3"), producer.flush()))
        producer.flush()

    for work in (send_and_close, producer.close, producer.flush, gc.collect, send_and_fork):
        in_child(work)
    producer.send(topic, "6")
    producer.close()
    """
    topic = broker.topic()
    forking(code, broker.address, topic)
    assert broker.numbers(topic) == [1, 2, 3, 4, 5, 6]


def test_what_each_process_spools_is_sent_once_by_the_next_producer(broker, tmp_path):
    code = """
    import socket

    spool, silent = arguments[1], socket.create_server(("127.0.0.1", 0))
    away = {"bootstrap.servers": "127.0.0.1:%d" % silent.getsockname()[1]}
    producer = gapless.Producer(away, spool=spool, timeout=0.2)

    def spool_up(*numbers):
        for number in numbers:
            producer.send(topic, str(number))
        producer.flush()
        print(producer.spooled)

    spool_up(1, 2)
    in_child(lambda: (spool_up(3), in_child(lambda: spool_up(5, 6)), spool_up(4)))
    spool_up(7)
    producer.close()
    gapless.Producer(kafka, spool=spool).close()
    """
    topic = broker.topic()
    assert forking(code, broker.address, topic, tmp_path / "spool") == ["2", "1", "2", "2", "3"]
    numbers = broker.numbers(topic)
    assert sorted(numbers) == [1, 2, 3, 4, 5, 6, 7]
    for of_one_process in ([1, 2, 7], [3, 4], [5, 6]):
        assert [number for number in numbers if number in of_one_process] == of_one_process


def test_a_running_producer_sends_what_an_ended_child_has_spooled(broker, tmp_path):
    code = """
    from pathlib import Path
    from gapless.client.producer import sender
    from gapless.client.producer.spool import Spool

    def leave_a_record():
        spool = Spool.beside(Path(arguments[1]), 1000)
        spool.add((topic, "1", "key", None))
        spool.sync()

    sender._ADOPT_SECONDS = 0.05
    producer = gapless.Producer(kafka, spool=arguments[1])
    in_child(leave_a_record)
    with gapless.Table(topic, kafka) as table:
        eventually(lambda: "key" in table)
    producer.close()
    """
    topic = broker.topic()
    forking(code, broker.address, topic, tmp_path / "spool")
    assert broker.numbers(topic) == [1]


def test_a_child_keeps_neither_the_spool_nor_the_port_of_a_parent_that_died(broker, tmp_path):
    code = """
    told, tell = os.pipe()
    if not os.fork():
        monitor, producer = gapless.monitor(0), gapless.Producer(kafka, spool=arguments[1])
        if os.fork():
            os._exit(0)
        os.read(told, 1)
        monitor.close()
        with gapless.monitor(int(monitor.url.rpartition(":")[2])):
            gapless.Producer(kafka, spool=arguments[1]).close()
        print("taken over")
    else:
        os.wait()
        os.write(tell, b".")
    """
    assert forking(code, broker.address, "unused", tmp_path / "spool") == ["taken over"]


def test_a_child_has_a_current_table_and_a_monitor_of_its_own(broker):
    code = """
    from urllib.request import ProxyHandler, build_opener

    get = build_opener(ProxyHandler({})).open
    monitor, producer = gapless.monitor(0), gapless.Producer(kafka)
    table = gapless.Table(topic, kafka)

    def write(value):
        producer.send(topic, value, key="key")
        producer.flush()

    def child():
        write("after the fork")
        print(table["key"].decode(), table.caught_up)
        write("later")
        eventually(lambda: table["key"] == b"later")
        with gapless.monitor(0) as own:
            print(get(own.url + "/health").status)
        table.close(), monitor.close()

    write("before")
    table.wait()
    in_child(child)
    in_child(lambda: (table.close(), print(table["key"].decode() in ("before", "later"))))
    write("last")
    table.wait()
    print(table["key"].decode(), table.reloads, get(monitor.url + "/health").status)
    """
    said = forking(code, broker.address, broker.topic())
    assert said == ["after the fork True", "200", "True", "last 0 200"]


def test_a_child_is_no_part_of_its_parents_consumer(broker, group):
    code = """
    import multiprocessing, signal
    from gapless.core.telemetry import probes

    def child():
        print("child:", handle.status().partitions, probes.liveness_checks())
        handle.pause(), handle.stop()

    @gapless.consumer(topics=[topic], group=arguments[1])
    def handle(record):
        print(int(record.value))
        if record.value == b"1":
            in_child(child)
            forks = multiprocessing.get_context("fork")
            started = forks.Event()
            idle = forks.Process(target=lambda: (started.set(), time.sleep(60)))
            idle.start(), started.wait(), idle.terminate(), idle.join()
            print(signal.Signals(-idle.exitcode).name)

    def consume(value):
        with gapless.Producer(kafka) as producer:
            producer.send(topic, value)
        handle.run(kafka, once=True)

    consume("3")
    in_child(lambda: consume("4"))
    consume("5")
    """
    topic = broker.topic()
    broker.send(topic, [1, 2])
    said = forking(code, broker.address, topic, group)
    assert said == ["1", "child: {} []", "SIGTERM", "2", "3", "4", "5"]
