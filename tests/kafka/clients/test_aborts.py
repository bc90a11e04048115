"""Each way in which librdkafka has aborted the process."""

import pytest

from gapless.kafka.local.cluster import Cluster
from tests.client.kafka.kit import unique
from tests.kafka.clients.kit import FencedBroker, python


def test_a_forgotten_client_is_not_destroyed_on_its_own_thread(broker):
    code = """
    from confluent_kafka import TopicCollection
    from gapless.kafka import access, ownership

    gc.disable()
    collected_on = []

    def collect(_):
        gc.collect()
        collected_on.append(threading.current_thread())

    while threading.main_thread() in collected_on or not collected_on:
        collected_on.clear()
        cycle = [access.admin(kafka, 60)]
        cycle.append(cycle)
        [answer] = cycle[0].describe_topics(TopicCollection(["any"]), request_timeout=60).values()
        future = answer._future
        del cycle, answer
        future.add_done_callback(collect)
        eventually(lambda: collected_on)
    eventually(lambda: not ownership.count())
    print(type(collected_on[0]).__name__)
    """
    assert python(code, broker.address) == ["_DummyThread"]  # one that Python did not start


def test_an_answer_that_lists_no_broker_is_an_outage():
    code = """
    from types import SimpleNamespace
    from gapless.ops.doctor.gather import cluster
    from gapless.kafka.topic import Topic
    from gapless.ops.ui import servers

    Topic._timeout = cluster.TIMEOUT = servers.KAFKA_SECONDS = 1.0
    try:
        eval(arguments[0])
    except Unavailable:
        print("unavailable")
    """
    for call in (
        "Topic(kafka, 'any').extent()",
        "cluster.ClusterSurvey(kafka, [])",
        "servers.kafka(SimpleNamespace(running_kafka=lambda: kafka))",
    ):
        with FencedBroker() as fenced:
            assert python(code, fenced.address, call) == ["unavailable"]
            assert fenced.empty_answers


def test_a_group_request_may_miss_its_deadline_before_the_coordinator_is_found(broker):
    code = """
    from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException
    from confluent_kafka.admin import AdminClient
    from gapless.kafka import properties

    def ask(admin, seconds):
        request = [ConsumerGroupTopicPartitions("any")]
        return admin.list_consumer_group_offsets(request, request_timeout=seconds)["any"].result()

    for _ in range(20):
        with properties.make(AdminClient, properties.common(kafka)) as admin:
            try:
                ask(admin, 0.001)
            except KafkaException as error:
                print(error.args[0].name())
            with suppress(KafkaException):  # on a new cluster, no coordinator is ready
                ask(admin, 60)
    """
    assert set(python(code, broker.address)) == {"_TIMED_OUT"}


ASKERS = """
from gapless.kafka.topic import Topic

name, stopping, seen = arguments[0], threading.Event(), [set() for _ in range(8)]

def ask(found):
    with closing(Topic(kafka, name)) as topic:
        while not stopping.wait(0.005):
            try:
                found.add(len(topic.extent().offsets))
            except Unavailable:
                found.add(0)

def until_all_see(partitions):
    for found in seen:
        found.clear()
    eventually(lambda: all(partitions in found for found in seen))
    print(partitions)

askers = [threading.Thread(target=ask, args=[found], daemon=True) for found in seen]
for thread in askers:
    thread.start()
"""


def test_a_topic_is_made_and_deleted_while_threads_ask_for_its_offsets(broker):
    code = """
from confluent_kafka.admin import AdminClient, NewTopic

with AdminClient(kafka) as plain:
    for partitions in (64, 16):
        plain.create_topics([NewTopic(name, partitions, 1)])[name].result()
        until_all_see(partitions)
        plain.delete_topics([name])[name].result()
        until_all_see(0)
"""
    assert python(ASKERS + code, broker.address, unique("topic")) == ["64", "0", "16", "0"]


@pytest.mark.extended
def test_a_broker_is_frozen_until_it_is_fenced(jvm, tmp_path):
    code = """
import signal

with closing(Topic(kafka, name)) as topic:
    topic.create(4, 1000)
for _ in range(3):
    until_all_see(4)
    os.kill(int(arguments[1]), signal.SIGSTOP)
    until_all_see(0)
    os.kill(int(arguments[1]), signal.SIGCONT)
until_all_see(4)
"""
    with Cluster(tmp_path) as cluster:
        seen = python(ASKERS + code, cluster.bootstrap, "frozen", cluster.pid(1))
        cluster.kill(1)
    assert seen == ["4", "0"] * 3 + ["4"]
