"""Making topics on a stand-in for a hosted cluster, which refuses some settings by name."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from gapless.client.consumer import offset_backup
from gapless.kafka.admin import make_topic

UNCLEAN, IN_SYNC = "unclean.leader.election.enable", "min.insync.replicas"


class Hosted:
    """Like Confluent Cloud, it takes no segment under 50 MiB."""

    def __init__(self, *reserved, code=KafkaError.POLICY_VIOLATION):
        self.reserved, self.code, self.made = reserved, code, None

    def create_topics(self, topics, request_timeout):
        [topic], answer = topics, Future()
        refused = [key for key in topic.config if key in self.reserved]
        refused += ["segment.bytes"] * (int(topic.config.get("segment.bytes", 2**30)) < 52_428_800)
        if refused:
            error = KafkaError(self.code, f"Config property '{refused[0]}' is not allowed.")
            answer.set_exception(KafkaException(error))
        else:
            self.made = topic.config
            answer.set_result(None)
        return {topic.topic: answer}


@pytest.mark.parametrize("code", [KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG])
@pytest.mark.parametrize("reserved", [(), (UNCLEAN,), (UNCLEAN, IN_SYNC)])
def test_only_what_the_cluster_refuses_is_left_out_and_that_is_said(reserved, code, caplog):
    cluster = Hosted(*reserved, code=code)
    assert make_topic(cluster, "places", 1, offset_backup._CONFIG, 1) == 3
    assert cluster.made.keys() == {"cleanup.policy", "segment.bytes", UNCLEAN, IN_SYNC} - {
        *reserved
    }
    assert {key for key in (UNCLEAN, IN_SYNC) if key in caplog.text} == {*reserved}


def test_a_setting_that_the_topic_needs_is_never_left_out():
    with pytest.raises(KafkaException, match=r"cleanup\.policy"):
        make_topic(Hosted("cleanup.policy"), "places", 1, offset_backup._CONFIG, 1)
