"""Projections over JSON that other producers write."""

import signal
import time
from collections import Counter

import pytest
from confluent_kafka.admin import NewPartitions

from tests.projector.foreign_topics.kit import AMOUNTS, TOTAL
from tests.servers import eventually

pytestmark = pytest.mark.usefixtures("spark")
DAY = 86_400_000


def test_inspect_and_one_query_give_a_table_that_follows_added_partitions(theirs):
    rig = theirs(store="none")
    order = b'{"price":%s,"at":"2024-03-31T03:30:00+02:00","buyer":{"city":"Oslo"},"_id":"x"}'
    rig.send((b"k", order % b"12345678901234567.89"), (b"\xff\0", b"\0\0\0\0\7" + order % b"0.01"))
    with (rig.root / "gapless.toml").open("a") as file:
        file.write("# a remark of the user's")
    assert "rename = {'_id': 'source_id'}" in rig.save()
    assert "# a remark of the user's\n" in (rig.root / "gapless.toml").read_text()
    rig.define(
        "cities", "SELECT buyer.city, at, min(_stream) s, sum(price) p FROM pay GROUP BY ALL"
    )
    assert rig.state("cities")["lag"]["events"] == 2
    with rig.running():
        first = ("Oslo", "2024-03-31 01:30:00.000000", "\\xFF00", "12345678901234567.900000")
        assert eventually(lambda: rig.rows("cities")) == Counter([first])
        rig.admin.create_partitions([NewPartitions(rig.topic, 3)])[rig.topic].result()
        rig.await_leaders(3)
        rig.send(order % b"1", order % b"2", partition=2, key="k")
        eventually(lambda: rig.sql("SELECT p FROM cities") == [("12345678901234570.900000",)])
    assert rig.json("audit")["clean"]
    assert rig.project.models.notes.get("audit", "last")
    rig.sql("UPDATE cities SET p = '1.000000'")
    assert rig.audited("cities") == "differs"
    assert rig.cli("check")[0] == 0
    assert "foreign topic" in rig.cli("explain", "cities")[1]


def test_only_committed_records_count_when_the_last_transaction_is_aborted(theirs):
    rig = theirs().declare().define("amounts", AMOUNTS, batch_events=6)
    producer = rig.producer(**{"transactional.id": rig.topic})
    producer.init_transactions()

    def transact(*amounts, end=None):
        producer.begin_transaction()
        rig.send(*amounts, producer=producer)
        if end:
            before = rig.end()
            end()
            eventually(lambda: rig.end() > before)

    transact(1, 2, end=producer.commit_transaction)
    transact(30, end=producer.abort_transaction)
    transact(4, end=producer.commit_transaction)
    transact(*range(50, 60))
    assert (rig.run(), rig.amounts()) == ([], [1, 2, 4])
    producer.abort_transaction()
    eventually(lambda: rig.state("amounts")["lag"]["events"] == 11)
    assert (rig.run(), rig.amounts()) == ([], [1, 2, 4])
    state = rig.state("amounts")
    assert (state["state"], state["lag"]["events"], state["applied"]) == ("current", 0, rig.end())
    transact(5, end=producer.commit_transaction)
    assert (rig.run(), rig.amounts()) == ([], [1, 2, 4, 5])


def test_a_bad_record_holds_and_skipped_ones_are_counted_once(theirs):
    rig = theirs().declare(max_age="1d", tombstones="skip").define("amounts", AMOUNTS)
    long_ago = int(time.time() * 1000) - 2 * DAY
    rig.send(100, 200, timestamp=long_ago)
    rig.send(1, b'{"amount":', None, b"\xff\xfe", 2)
    rig.send(300, timestamp=long_ago)
    [hold] = rig.run()
    assert ("quarantine show amounts 0:4" in hold, rig.amounts()) == (True, [1])
    rig.define("amounts", AMOUNTS, on_bad_event="quarantine")
    assert (rig.run(), rig.amounts()) == ([], [1, 2])
    assert "\\xff\\xfe" in rig.cli("quarantine", "show", "amounts", "0:6")[1]
    assert "offset, you mean 0:6" in rig.cli("quarantine", "show", "amounts", "0:5")[1]
    assert "you mean" not in rig.cli("quarantine", "show", "amounts", "0:7")[1]
    state = rig.state("amounts")
    assert (state["skipped"], state["quarantined"]) == ({"too old": 3, "tombstones": 1}, 2)
    assert rig.audited("amounts") == "equal"


def test_repeats_count_once_through_a_kill_and_are_forgotten_after_the_window(
    theirs, postgres, spark
):
    rig = theirs(partitions=2, models=postgres.new_database())
    rig.declare(
        {"ref": "struct<id:string>", "amount": "bigint"}, dedupe_by="ref.id", dedupe_window="1d"
    )
    rig.define("total", TOTAL)
    payments = [{"ref": {"id": f"p{n}"}, "amount": 2**n} for n in range(6)]
    rig.send(*payments[:4], *payments[:2], {"amount": 1000}, {"amount": 1000}, timestamp=10 * DAY)
    killed = rig.spawn(
        "run", "--once", aim="SIGKILL after DELETE FROM _gapless_cursors", spark=spark
    )
    assert killed.wait() == -signal.SIGKILL, killed.stderr.read()
    assert rig.rows("total") == Counter([(2015, 6)])

    rig.send(*payments[2:], partition=1, timestamp=11 * DAY)
    rig.send(payments[0], timestamp=11 * DAY + 1)  # just beyond the window, so it counts again
    assert (rig.run(), rig.rows("total")) == ([], Counter([(2064, 9)]))
    assert rig.state("total")["skipped"] == {"repeats": 4}
    assert rig.audited("total") == "equal"
    state_table = rig.project.models.get("total").state_table
    assert rig.sql(f"SELECT count(*) FROM {state_table} WHERE key LIKE 'seen %'") == [(5,)]


def test_a_record_replaces_its_keys_row_also_after_the_key_has_moved(theirs):
    rig = theirs(partitions=2).declare(tombstones="delete")
    rig.define("big", "SELECT _stream AS account, amount FROM pay WHERE amount > 10")
    rig.define("total", TOTAL, recompute_every="1h")
    first = [("a", 11), ("a", 12), ("a", None), ("a", 13), ("b", 20), ("c", 30), ("d", 40)]
    rig.send(*first, timestamp=DAY)
    rig.send(("e", 51), partition=1, timestamp=3 * DAY)
    assert rig.run("big") == []
    assert dict(rig.sql("SELECT * FROM big")) == {"a": 13, "b": 20, "c": 30, "d": 40, "e": 51}
    rig.send(("b", None), ("c", 3), ("e", 50), timestamp=2 * DAY)
    rig.send(("d", 41), partition=1, timestamp=3 * DAY)
    assert rig.run() == []
    assert sorted(rig.sql("SELECT * FROM big")) == [("a", 13), ("d", 41), ("e", 51)]
    assert rig.sql("SELECT * FROM total") == [(108, 4)]
    assert rig.audited("big") == "equal"


def test_a_moved_keys_winner_is_the_same_in_one_batch_as_in_many_and_in_the_audit(theirs):
    rig = theirs(partitions=2).declare(tombstones="delete")
    query = "SELECT _stream AS account, amount FROM pay"
    rig.define("stepwise", query).define("at_once", query)
    for amount, partition, day in [(1, 1, 8), (2, 0, 10), (3, 0, 5)]:
        rig.send(("a", amount), ("b", amount % 3 or None), partition=partition, timestamp=day * DAY)
        assert rig.run("stepwise") == []
    assert rig.run("at_once") == []
    for name in ("stepwise", "at_once"):
        assert rig.sql(f"SELECT * FROM {name}") == [("a", 3)]
    assert rig.audited("stepwise") == "equal"


def test_the_audit_tells_a_wrong_table_from_one_that_the_order_of_reading_decided(theirs):
    rig = theirs(partitions=2).declare(dedupe_by="_stream").define("amounts", AMOUNTS)
    rig.send(("a", 1), partition=1)
    assert rig.run() == []
    rig.send(("a", 1))
    assert (rig.run(), rig.amounts()) == ([], [1])
    rig.sql("UPDATE amounts SET amount = 2")
    assert rig.audited("amounts") == "differs"
    rig.send(("a", 2), partition=1)  # now 2 is a value that a copy has
    assert rig.run() == []
    assert "the order of reading has decided" in rig.audited("amounts")


def test_status_is_not_healthy_while_a_topic_cannot_be_reached(theirs):
    rig = theirs()
    rig.send(1)
    rig.save()
    rig.define("amounts", "SELECT amount FROM pay")
    assert (rig.run(), rig.cli("status")[0]) == ([], 0)

    rig.admin.delete_topics([rig.topic])[rig.topic].result()
    eventually(lambda: rig.cli("status")[0] == 1)
    assert rig.topic in rig.cli("status")[1]
