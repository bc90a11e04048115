"""The store is restored from an older backup, and gives out positions a second time."""

import json

import pytest

from gapless.core.events import Append, NewEvent
from gapless.errors import StoreRewound
from tests.projector.pipeline.rig import ROWS
from tests.projector.pipeline.test_identity import publish_in_format_1
from tests.servers import eventually

TABLES = ("_gapless_events", "_gapless_heads", "_gapless_notes", "_gapless_logs")


def back_up(rig):
    for table in TABLES:
        rig.sql(f"CREATE TABLE backup{table} AS SELECT * FROM {table}", "store")


def restore(rig, *appends):
    """In place and in one transaction, so that no relay sees the log between that and `appends`."""
    store = rig.project.store
    with store.database.transaction():
        for table in TABLES:
            store.database.execute(f"DELETE FROM {table}")
            store.database.execute(f"INSERT INTO {table} SELECT * FROM backup{table}")
        store.write(store.log("log"), appends)


def rewind(rig, other=None, **settings):
    """Ten events are in the backup, and five more are applied and then lost."""
    rig.define("rows", ROWS, **settings).fill(10)
    assert rig.run() == []
    back_up(rig)
    rig.fill(5)
    assert rig.run() == []
    assert other is None or other.run() == []
    restore(rig)
    assert rig.sql("SELECT count(*) FROM _gapless_events", "store") == [(10,)]


def fence(rig):
    return rig.sql("SELECT fence FROM _gapless_logs", "store")[0][0]


def stored_amounts(rig):
    rows = rig.sql("SELECT payload FROM _gapless_events ORDER BY position", "store")
    return [json.loads(bytes(payload))["amount"] for (payload,) in rows]


def test_it_is_named_and_fenced_until_recover_takes_the_events_back(each_rig):
    rig = each_rig.declare()
    rewind(rig)
    before = rig.rows("rows")
    assert "gapless recover log" in rig.state("rows")["advice"][0]
    rig.append(("s3", 100), ("new", 200))  # at positions that Kafka knows as other events

    troubles = rig.run()
    assert troubles and all("gapless recover log" in trouble for trouble in troubles)
    assert rig.rows("rows") == before
    assert rig.json("status")["logs"][0]["state"] == "fenced"
    with pytest.raises(StoreRewound):
        rig.append(("s0", 1))

    status, output = rig.cli("recover", "log")
    assert status == 0 and "Took back 5 events" in output and "'s3'" in output
    rig.fill(3)
    assert rig.run() == []
    assert rig.rows("rows") == rig.expected_rows()


def test_a_loss_that_kafka_shares_can_be_accepted_and_no_new_event_passes_for_a_repeat(
    rig, outsider
):
    other = outsider(rig).define("rows", ROWS)
    rewind(rig, other)
    rig.expire(before=12)
    assert rig.run("relay")
    status, message = rig.cli("recover", "log")
    assert status == 1 and "--accept-loss" in message

    assert rig.cli("recover", "log", "--accept-loss")[0] == 0
    kept = (rig.root / "log.lost.jsonl").read_text().splitlines()
    assert [json.loads(line)["position"] for line in kept] == [13, 14, 15]
    del rig.sent[10:]
    rig.append(("s0", 1000), ("s1", 2000))

    for project in (rig, other):
        [hold] = project.run()
        assert "gapless rebuild rows" in hold
        assert project.cli("rebuild", "rows")[0] == 0
        assert project.run() == []
        assert project.rows("rows") == rig.expected_rows()


def test_a_live_relay_publishes_nothing_of_the_new_history_and_one_recover_mends_it(rig):
    rig.fill(20)
    with rig.running("relay"):
        eventually(lambda: rig.json("status")["logs"][0]["state"] == "relayed")
        back_up(rig)
        rig.fill(3)
        eventually(lambda: len(rig.positions()) == 23)
        later = [NewEvent(str(n), "Noted", b'{"amount": %d}' % n) for n in range(23, 33)]
        restore(rig, Append("new", later))
        eventually(lambda: fence(rig))
        assert len(rig.positions()) == 23

        assert rig.cli("recover", "log")[0] == 0
        eventually(lambda: rig.json("status")["logs"][0]["state"] == "relayed")
    assert rig.positions() == list(range(1, 34))
    assert stored_amounts(rig) == list(range(33))


@pytest.mark.parametrize("first", [11, 16], ids=["from the fork", "beyond the lost events"])
def test_one_recover_mends_a_topic_that_holds_both_histories(rig, outsider, first):
    other = outsider(rig).define("rows", ROWS)
    rewind(rig, other)
    rig.fill(8)
    rig.publish(rig.stored()[first - 1 :])  # as a relay that was frozen during the restore might
    assert "gapless recover log" in rig.run("relay")[0]

    assert "Took back 5 events" in rig.cli("recover", "log")[1]
    assert "nothing to take back" in rig.cli("recover", "log")[1]
    assert rig.run() == other.run() == []
    assert stored_amounts(rig) == list(range(23))
    assert rig.rows("rows") == other.rows("rows") == rig.expected_rows()
    assert rig.json("audit")["clean"]


@pytest.mark.parametrize(
    ("role", "settings"),
    [("relay", {}), ("projector", {}), ("projector", {"recompute_every": "1s"})],
)
def test_a_loss_that_only_a_table_remembers_fences_the_log(rig, role, settings):
    rewind(rig, **settings)
    rig.delete_topic()
    remembered = rig.rows("rows")
    rig.publish([])

    assert "gapless recover log" in rig.run(role)[0]
    with pytest.raises(StoreRewound, match="The table rows"):
        rig.append(("s0", 1))
    status, message = rig.cli("recover", "log")
    assert status == 1 and "neither the store nor Kafka" in message and fence(rig)
    assert rig.rows("rows") == remembered and remembered.total() == 15

    status, output = rig.cli("recover", "log", "--accept-loss")
    assert status == 0 and "Gave up at least 5 events" in output
    rig.run()
    assert fence(rig) is None
    del rig.sent[10:]
    rig.append(("s0", 1000))
    assert rig.cli("rebuild", "rows")[0] == 0 and rig.run() == []
    assert rig.rows("rows") == rig.expected_rows()


def test_events_that_were_lost_before_the_upgrade_are_taken_back_from_format_1(rig, new_rig):
    rig.fill(10)
    back_up(rig)
    rig.fill(5)
    publish_in_format_1(rig)
    restore(rig)

    assert "gapless recover log`" in rig.run("relay")[0]
    assert "Took back 5 events" in rig.cli("recover", "log")[1]
    assert stored_amounts(rig) == list(range(15))
    other = new_rig(topic=rig.topic, partitions=1).declare()
    other.fill(1)
    assert "another log" in other.run("relay")[0]


def test_a_late_copy_of_events_that_have_moved_does_not_move_them_back(rig):
    rig.fill(10)
    back_up(rig)
    rig.fill(5)
    assert rig.run("relay") == []
    restore(rig)
    rig.fill(2)
    before_the_move = rig.stored()[10:]
    assert "Took back 5 events" in rig.cli("recover", "log")[1]
    assert rig.run("relay") == []

    rig.publish(before_the_move)  # as a relay that was frozen through the recovery might
    rig.run("relay")
    assert rig.cli("recover", "log")[0] == 0 and rig.run("relay") == []
    assert stored_amounts(rig) == list(range(17))
