"""An erasure beside other projects, other erasures, and tables that read one another."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from msgspec.structs import replace

import gapless
from gapless.client.consumer import dead_letters
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.core.events import Append, NewEvent
from gapless.core.lease import Lease, holders
from gapless.errors import Unavailable
from gapless.ops.erasure import finishing, storing
from gapless.store import erasures
from tests.ops.erasure.conftest import COLUMNS
from tests.ops.erasure.kit import ADDRESS, in_rig
from tests.ops.erasure.test_erase import BOB, backed_up

FOLD = """
from dataclasses import dataclass

import gapless

@dataclass
class Home:
    total: int

@gapless.fold("log", key="address")
def by_address(state: Home | None, event: dict) -> Home:
    return Home(event["amount"] + (state.total if state else 0))
"""
SPLIT = """
import gapless

class Moved(gapless.Event, log="log"):
    address: str

class AllMoved(gapless.Event, log="log", name="Noted"):
    addresses: list[str]

    def upcast(self) -> list[Moved]:
        return [Moved(address=each) for each in self.addresses]
"""


@pytest.mark.extended
def test_a_table_of_another_stores_log_of_the_same_name_stays(shop, new_rig):
    other = new_rig(models=shop.settings["models"]["url"], partitions=1).declare(COLUMNS)
    other.define("theirs", "SELECT amount FROM log").append(("zed", 5))
    assert other.run() == [] and other.cli("rebuild", "theirs")[0] == 0
    report = gapless.erase(shop.project, "log", stream="ada")
    assert report.is_complete and other.rows("theirs") == Counter([(5,)])


def test_only_the_project_that_began_an_erasure_finishes_it(shop, new_rig, monkeypatch):
    other = new_rig(store=shop.settings["store"]["url"], topic=shop.topic, partitions=1)

    def fail(*_):
        raise Unavailable("The store is down.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(storing, "carry_out", fail)
        gapless.erase(shop.project, "log", stream="ada")
    assert other.run() == [] and erasures.progress(shop.project.store.notes, "log").pending
    assert (shop.run(), in_rig(shop), shop.rows("homes")) == ([], set(), BOB)


def test_two_erasures_that_begin_together_take_turns(new_rig, monkeypatch):
    rig = new_rig()
    together, share, waited = Barrier(2), Lease.share, set()

    def share_together(lease, partitions):
        if len(waited) < 2:
            waited.add(lease)
            together.wait(60)
            share(lease, partitions)
            together.wait(60)
        return share(lease, partitions)

    def count(_):
        with finishing.turn(rig.project):
            return len(holders(rig.project.models.notes, erasures.JOB))

    monkeypatch.setattr(Lease, "share", share_together)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(count, range(2))) == [1, 1]


def test_a_condition_warns_that_it_takes_the_other_parts_of_a_split_event(new_rig):
    rig = new_rig()
    (rig.root / "events.py").write_text(SPLIT)
    rig.project.store.create_log("log", rig.project.settings.log("log"))
    rig.append(("street", {"addresses": [ADDRESS, "Mill Lane"]}))
    some, every = (
        gapless.erase(rig.project, "log", where=where, dry_run=True)
        for where in (f"address = '{ADDRESS}'", "true")
    )
    assert (some.events, every.events, every.warnings) == (1, 1, [])
    assert "1 part" in some.warnings[0]


@pytest.mark.extended
def test_a_sink_that_has_lost_events_is_not_called_clean(shop):
    shop.settings["sinks"] = {"lake": {"log": "log", "url": "delta:///lake"}}
    shop.reopen()
    restore = backed_up(shop, "store")
    shop.append(("ada", {"address": ADDRESS, "amount": 3}))
    assert shop.run() == []
    restore()
    assert shop.cli("recover", "log", "--accept-loss")[0] == 0
    shop.append(("cy", {"amount": 4}))
    report = gapless.erase(shop.project, "log", stream="ada")
    [sink] = (place for place in report.places if place.left != 0)
    assert sink.kind == "sink" and "drop the sink's table" in sink.note


@pytest.mark.extended
def test_tables_on_tables_follow_with_their_quarantines_and_pauses(new_shop):
    rig = new_shop().add_log("rates", {"amount": "bigint", "rate": "bigint"})
    rig.define(
        "homes", "SELECT _stream AS stream, address, amount FROM log", on_bad_event="quarantine"
    )
    rig.define(
        "now", "SELECT _stream AS stream, address FROM latest.log", on_bad_event="quarantine"
    )
    rig.define("paid", "SELECT address, rate FROM homes JOIN rates USING (amount)")
    rig.define("all_paid", "SELECT address, sum(rate) AS s FROM paid GROUP BY address")
    rig.define("a_top", "SELECT address, amount FROM homes", recompute_every="1h")
    rates = [NewEvent(str(n), "Set", b'{"amount":%d,"rate":%d}' % (n, n + 1)) for n in (1, 20)]
    rig.project.store.append("rates", [Append("r", rates)])
    rig.append(*[("eve", {"address": ADDRESS, "amount": "x"})] * 2)
    assert rig.run("relay", "homes") == rig.run() == []
    place = rig.sql("SELECT min(partition || ':' || position) FROM _gapless_quarantine")[0][0]
    assert rig.cli("quarantine", "discard", "homes", place)[0] == 0
    assert rig.run() == [] and rig.cli("pause", "paid")[0] == 0

    report = gapless.erase(rig.project, "log", stream=["ada", "eve"])
    assert ([p for p in report.places if p.left != 0], in_rig(rig)) == ([], set())
    assert rig.state("paid")["state"] == "paused" and rig.cli("resume", "paid")[0] == 0
    rig.append(("cy", {"address": "Mill Lane", "amount": 1}))
    assert rig.run() == [] and rig.rows("all_paid") == Counter([("Mill Lane", 25)])
    assert rig.rows("now") == Counter([("bob", "Mill Lane"), ("cy", "Mill Lane")])
    assert rig.cli("audit")[0] == 0


@pytest.mark.extended
def test_a_fold_whose_key_is_erased_keeps_no_copy_of_it(new_shop):
    rig = new_shop()
    (rig.root / "projections" / "folds.py").write_text(FOLD)
    assert rig.run() == [] and any(name.startswith("_gapless_state") for name in in_rig(rig))
    report = gapless.erase(rig.project, "log", stream="ada", fields="address")
    assert ([p for p in report.places if p.left != 0], in_rig(rig)) == ([], set())
    assert rig.rows("by_address") == Counter([("Mill Lane", 21), (None, 21)])


def test_a_dead_letter_that_another_projects_erasure_has_copied_is_found(shop):
    """Both write the topic anew at once, so the other's copy comes after the clean one."""
    with closing(RetryTopics(shop.project.kafka, f"{shop.topic}-group")) as topics:
        topics.prepare(100_000, retries=False)
        record = shop.records()[0]
        failure = dead_letters.origin(record)
        topics.send(topics.dead, record, failure)
        topics.send(topics.dead, shop.records()[1], replace(failure, topic="theirs"))
        assert gapless.erase(shop.project, "log", stream="ada").is_complete
        with topics._producing(topics.dead, lambda _: None) as produce:
            produce(record, dead_letters.headers(record, replace(failure, copy_of=0)))
        assert shop.json("audit", "log")["topics"][0]["unerased"] == {f"topic {topics.dead}": 1}
        assert (gapless.erase(shop.project, "log").is_complete, in_rig(shop)) == (True, set())
        assert [each.offset for each in topics.dead_letters()] == [0, 1]
