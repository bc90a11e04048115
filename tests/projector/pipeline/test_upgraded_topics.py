"""A topic that begins with records of format 1, which name no log, and goes on in format 2."""

from gapless.kafka.log_topic import LogTopic
from tests.projector.pipeline.test_identity import amounts, consumed, copy, publish_in_format_1
from tests.projector.pipeline.test_rewound_store import back_up, restore, stored_amounts


def relay_in_format_1(rig):
    """It leaves what a release without identities would."""
    publish_in_format_1(rig)
    assert rig.run("relay") == []
    forget_identities(rig)


def forget_identities(rig):
    rig.sql("DELETE FROM _gapless_notes WHERE kind = 'identity'", "store")


def formats(rig):
    return "".join(dict(record.headers())["gapless"].decode()[0] for record in rig.records())


def test_a_store_that_adopts_it_takes_back_both_formats(rig, new_rig):
    rig.fill(4)
    relay_in_format_1(rig)
    rig.fill(3)
    assert rig.run("relay") == [] and formats(rig) == "1111222"
    assert consumed(rig, "group") == amounts(rig)
    other = new_rig(partitions=1).declare()
    other.append(*(("s0", 100 + n) for n in range(9)))
    assert other.run("relay") == []
    for record in other.records():
        copy(rig, record)

    heir = new_rig(topic=rig.topic, partitions=1).declare()
    assert "--adopt-topic" in heir.run("relay")[0]
    assert "Took back 7 events" in heir.cli("recover", "log", "--adopt-topic")[1]
    heir.append(("s0", 7))
    assert heir.run("relay") == []
    assert stored_amounts(heir) == list(range(8))
    assert consumed(rig, "group") == [7]


def test_a_backup_that_has_verified_nothing_on_it_knows_the_later_records(rig):
    rig.fill(4)
    forget_identities(rig)
    back_up(rig)
    relay_in_format_1(rig)
    rig.fill(3)
    assert rig.run("relay") == [] and formats(rig) == "1111222"
    restore(rig)

    [fence] = rig.run("relay")
    assert "gapless recover log`" in fence
    assert "Took back 3 events" in rig.cli("recover", "log")[1]
    assert stored_amounts(rig) == list(range(7))


def test_a_consumer_does_not_ask_for_its_owner_again_at_each_repeat(rig, monkeypatch):
    rig.fill(20)
    relay_in_format_1(rig)
    assert consumed(rig, "group") == amounts(rig)
    assert rig.run("relay") == [] and rig.cli("republish", "log")[0] == 0
    rig.fill(1)
    assert rig.run("relay") == [] and formats(rig) == "1" * 20 + "2" * 21

    asked, owner = [], LogTopic.owner
    monkeypatch.setattr(LogTopic, "owner", lambda topic: asked.append(topic) or owner(topic))
    assert consumed(rig, "group") == [20]
    assert len(asked) == 1
