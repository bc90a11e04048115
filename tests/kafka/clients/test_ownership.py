"""Every Kafka client is made in one place, and closed by its owner."""

import ast
import gc
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaException

import gapless
from gapless.connectors.sources.to_topic import ToTopic
from gapless.errors import Unavailable
from gapless.kafka import ownership, pool
from gapless.kafka.topic import Topic
from gapless.ops.ui import servers
from gapless.tables.context import ProjectContext
from tests.kafka.clients.kit import python
from tests.servers import eventually


def clients_made_in(source):
    tree, meanings = ast.parse(source), {}
    for node in ast.walk(tree):
        for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            meanings[name.asname or name.name] = module + name.name
    used = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    used += [base for node in ast.walk(tree) for base in getattr(node, "bases", ())]
    for first, dot, rest in (ast.unparse(node).partition(".") for node in used):
        name = meanings.get(first, first) + dot + rest
        if name.startswith("confluent_kafka.") and name.endswith(("ducer", "sumer", "AdminClient")):
            yield name


def test_no_code_makes_a_client_by_itself():
    wrong = "import confluent_kafka as k\nfrom confluent_kafka.admin import AdminClient as A\n"
    assert (
        len(list(clients_made_in(wrong + "k.Producer({}), A({})\nclass C(k.Consumer): ..."))) == 3
    )
    files = Path(gapless.__file__).parent.rglob("*.py")
    assert [(file, name) for file in files for name in clients_made_in(file.read_text())] == []


def test_whatever_opens_a_client_closes_it(broker, cli, group, tmp_path, monkeypatch):
    made, closed = [], []
    init, close = ownership.Client.__init__, ownership.Client.close
    monkeypatch.setattr(
        ownership.Client, "__init__", lambda c, *a: (init(c, *a), made.append(c))[0]
    )
    monkeypatch.setattr(ownership.Client, "close", lambda c: (close(c), closed.append(c))[0])
    topic, kafka = broker.topic(config={"cleanup.policy": "compact"}), broker.properties

    def produce():
        with gapless.Producer(kafka, spool=tmp_path / "spool") as producer:
            producer.send(topic, b'{"n": 1}', key="a")

    def look_up():
        with gapless.Table(topic, kafka) as table:
            table.wait()

    def consume():
        @gapless.consumer(topics=[topic], group=group, retry=gapless.Retry(attempts=1))
        def failing(record):
            raise ValueError

        failing.run(kafka, once=True)
        assert failing.status().dead_letters == 1

    def relay():
        (tmp_path / "rows.csv").write_text("who,n\na,1\n")
        cli("import", "rows.csv", "--log", group, "--stream", "who")
        cli("run", "--once", "--only", "relay")

    def probe():
        with ProjectContext(tmp_path) as project:
            assert servers.kafka(project)[0] == "good"

    def poll():
        with closing(ToTopic(kafka, "source", topic)) as destination:
            destination.prepare({})

    def miss():
        with pytest.raises(Unavailable):
            Topic(kafka, f"{topic}-missing").extent()

    def doctor():
        cli("doctor", "--bootstrap", broker.address, "--topic", topic, status=1)

    for use in (
        *(produce, look_up, consume, relay, probe, poll, miss, doctor),
        lambda: cli("dead-letters", "redrive", group),
        lambda: cli("group", "pause", group),
        lambda: cli("inspect", topic),
    ):
        use()
        assert made, use
        assert set(made) == set(closed), use
        assert all(client._native.closed.is_set() for client in made), use
        made.clear(), closed.clear()


def test_a_forgotten_client_is_closed(broker, caplog):
    caplog.set_level(logging.DEBUG, ownership.__name__)
    topic = Topic(broker.properties, broker.topic())
    topic.extent()
    native = topic._admin._native
    del topic
    gc.collect()
    eventually(native.closed.is_set)
    assert "its owner left open" in caplog.text


def test_clients_are_closed_at_exit_after_the_programs_own_handlers(broker):
    code = """
    import atexit

    @atexit.register
    def last_words():
        producer.send(arguments[0], "2")
        producer.flush()

    class Witness:
        def __del__(self, write=os.write):
            write(1, b"%d open" % self.count())

    from gapless.kafka import ownership

    producer, table = gapless.Producer(kafka), gapless.Table(arguments[0], kafka)
    producer.send(arguments[0], "1")
    table.wait()
    sys.witness, Witness.count = Witness(), ownership._open.get().__len__
    print(ownership.count(), "open")
    """
    topic = broker.topic()
    assert python(code, broker.address, topic) == ["3 open", "0 open"]
    assert broker.numbers(topic) == [1, 2]


def test_two_hundred_readers_fit_the_usual_limit_on_open_files(broker):
    """Each has what a projection has: a topic and a tail."""
    code = """
    import resource
    from concurrent.futures import ThreadPoolExecutor
    from gapless.kafka import ownership
    from gapless.kafka.tail import Tail
    from gapless.kafka.topic import Topic

    resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))  # half is for the databases and Spark
    together = threading.Barrier(200, lambda: print(ownership.count()), timeout=200)

    def project(name):
        with closing(Topic(kafka, name)) as topic, closing(Tail(kafka, name)) as tail:
            tail.take({0: 0}, 0, 1)
            values = [record.value().decode() for record in topic.read(topic.extent().offsets)]
            together.wait()
            return values

    with ThreadPoolExecutor(200) as threads:
        names = arguments * (200 // len(arguments))
        print(list(threads.map(project, names)) == [[name] for name in names])
    print(ownership.count())
    """
    topics = [broker.topic() for _ in range(4)]
    for topic in topics:
        broker.send(topic, [topic.encode()])
    clients, is_right, left = python(code, broker.address, *topics)
    assert (is_right, left) == ("True", "0")
    assert int(clients) <= 16 + 4 * 2 * pool.MOST


def test_a_wait_for_a_client_ends_when_nobody_gets_an_answer():
    shared = pool.ClientPool({})
    loans = [shared.borrow("kind", object, 0) for _ in range(pool.MOST)]
    with ThreadPoolExecutor(1) as other:
        with pytest.raises(KafkaException, match="_TIMED_OUT"):
            other.submit(shared.borrow, "kind", object, 0.01).result()
        waiting = other.submit(shared.borrow, "kind", object, 600)
        shared.give_back(loans[0], is_healthy=True)
        assert waiting.result().client is loans[0].client


def test_one_thread_may_read_a_topic_more_often_at_once_than_a_pool_has_clients(broker):
    name = broker.topic()
    broker.send(name, [1, 2])
    topics = [Topic(broker.properties, name) for _ in range(pool.MOST + 1)]
    reads = [topic.read({0: range(2)}) for topic in topics]
    values = [{record.value() for record in each} for each in zip(*reads, strict=True)]
    assert values == [{b"1"}, {b"2"}]
    topics[0].close()
