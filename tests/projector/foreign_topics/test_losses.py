"""What Kafka takes back: by retention, deletion, compaction and a power cut."""

import pytest

from gapless.core import journal
from gapless.kafka.local.cluster import Cluster
from gapless.ops.drills.kit import power
from tests.projector.foreign_topics.kit import AMOUNTS
from tests.servers import eventually

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture(scope="module")
def cluster(jvm, tmp_path_factory):
    """Its files can be cut, and it compacts at once."""
    folder = tmp_path_factory.mktemp("kafka")
    with Cluster(folder, properties={"log.cleaner.backoff.ms": 50}) as cluster:
        yield cluster
        cluster.kill(1)


def test_retention_and_a_recreated_topic_are_noticed_and_one_command_goes_on(theirs):
    rig = theirs().declare().define("amounts", AMOUNTS)
    rig.send(0, 1, 2)
    rig.expire(1)
    assert (rig.run(), rig.amounts()) == ([], [1, 2])
    assert "no loss" in rig.cli("resume", "amounts", "--accept-loss")[1]

    rig.expire(3)
    assert (rig.run(), rig.state("amounts")["state"]) == ([], "current")
    status, refusal = rig.cli("rebuild", "amounts")
    assert (status, rig.amounts()) == (1, [1, 2])
    assert "retention has dropped all before 3" in refusal
    assert "Kafka lacks records" in rig.audited("amounts")

    rig.send(3, 4, 5)
    rig.expire(5)
    assert rig.state("amounts")["state"] == "held"
    [hold] = rig.run()
    assert "dropped 2 offsets, from 3 on" in hold and "resume amounts --accept-loss" in hold
    assert rig.cli("resume", "amounts", "--accept-loss")[0] == 0
    assert (rig.run(), rig.amounts()) == ([], [1, 2, 5])

    rig.delete_topic()
    assert "no topic" in rig.run()[0]
    rig.create()
    rig.send(*range(10, 18))
    [hold] = rig.run()
    assert ("deleted and made again" in hold, rig.amounts()) == (True, [1, 2, 5])
    assert rig.cli("rebuild", "amounts")[0] == 1
    assert rig.cli("rebuild", "amounts", "--accept-loss")[0] == 0
    assert (rig.run(), rig.amounts()) == ([], list(range(10, 18)))


def test_a_reader_that_may_have_missed_a_delete_reloads(theirs, cluster):
    config = {"cleanup.policy": "compact", "delete.retention.ms": "100", "segment.ms": "50"}
    config |= {"min.cleanable.dirty.ratio": "0", "min.compaction.lag.ms": "0"}
    rig = theirs(cluster.bootstrap, config=config)
    rig.send(("a", 1), ("b", 2), ("a", 3))
    rig.save()
    rig.define("latest", "SELECT _stream, amount FROM pay")
    assert len(rig.records()) == 3  # the active segment still has the old value
    assert (rig.run(), sorted(rig.sql("SELECT * FROM latest"))) == ([], [("a", 3), ("b", 2)])

    rig.send(("b", None))

    def has_forgotten():
        rig.send(("z", 9))
        return b"b" not in {record.key() for record in rig.records()}

    eventually(has_forgotten)
    assert (rig.run(), sorted(rig.sql("SELECT * FROM latest"))) == ([], [("a", 3), ("z", 9)])
    [heal] = journal.heals(rig.project.models.notes)["projection latest"].latest
    assert "deletes may be missing" in heal.text


def test_a_cut_is_noticed_also_when_the_topic_has_grown_back(theirs, cluster):
    rig = theirs(cluster.bootstrap).declare(ingest_into="copy").define("amounts", AMOUNTS)
    only = ("amounts", "source")
    rig.send(1, 2)
    assert rig.run(*only) == []
    rig.send(3, 4)
    assert (rig.run(*only), rig.amounts()) == ([], [1, 2, 3, 4])
    power.blackout(cluster, {rig.topic: {0: 2}})
    rig.await_leaders(1)
    assert rig.end() == 2
    assert "cut short and now ends at 2" in rig.state("amounts")["advice"][0]

    rig.send(30, 40, 50)  # before any reader has noted the cut
    [hold] = rig.run(*only)
    assert "has grown back since. It is known to be unchanged only before offset 2" in hold
    assert (rig.amounts(), rig.cli("status")[0]) == ([1, 2, 3, 4], 1)
    assert rig.cli("resume", "amounts", "--accept-loss")[0] == 0
    assert (rig.run(*only), rig.amounts()) == ([], [1, 2, 3, 4, 30, 40, 50])
    assert "gone on after a loss" in rig.audited("amounts")
    ingested = rig.project.store.read_stream("copy", f"{rig.topic}-0")
    assert [event.payload for event in ingested] == [b'{"amount": %d}' % n for n in rig.amounts()]


def test_a_partition_that_a_recreated_topic_lacks_does_not_stay_held(theirs):
    rig = theirs(partitions=2).declare().define("amounts", AMOUNTS)
    rig.send(1)
    rig.send(2, partition=1)
    assert rig.run() == []

    rig.delete_topic()
    rig.create(partitions=1)
    rig.send(3)
    assert "deleted and made again" in rig.run()[0]
    assert rig.cli("resume", "amounts", "--accept-loss")[0] == 0
    assert (rig.run(), rig.amounts(), rig.state("amounts")["state"]) == ([], [1, 2, 3], "current")
