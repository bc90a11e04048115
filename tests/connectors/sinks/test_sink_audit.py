"""The audit of a sink whose table was changed by hand, and its repair."""

import threading
from collections import Counter

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from gapless.ops.audit import sinks, verdicts
from gapless.ops.audit.audit import audit, repair
from gapless.ops.ui.records import records
from tests.connectors.sinks.kit import declare_feed, declare_sink

extended = pytest.mark.extended


def audited(rig):
    [sink] = audit(rig.project, ["out"]).sinks
    return sink


def repaired(rig):
    """What the repair has to say."""
    repair(rig.project, audit(rig.project, ["out"]), (notices := []).append)
    return notices


@pytest.mark.parametrize(
    "place", ["lake", pytest.param("warehouse", marks=extended)], indirect=True
)
def test_missing_extra_doubled_and_changed_rows_are_named_and_repaired(rig, place):
    rig.declare()
    p = rig.append(*(("a", n) for n in range(1, 7)))[0].partition
    declare_sink(rig, place)
    assert rig.run() == []
    wanted = rig.expected_rows()
    rig.append(("a", 7))  # it is behind, which is no difference
    place.delete("amount = 1")
    place.copy("amount = 2")
    place.update("amount", "30", "amount = 3")
    place.update("_position", "99", "amount = 4")

    report = rig.json("audit", "out", "--repair")
    assert report["before_repair"]["sinks"][0]["examples"] == {
        "missing": [f"{p}:1", f"{p}:4"],
        "extra": [f"{p}:99"],
        "doubled": [f"{p}:2"],
        "changed": [f"{p}:3 (amount)"],
    }
    assert (report["clean"], report["sinks"][0]["rows"]) == (True, 6)
    assert place.rows("_stream", "_version", "amount") == wanted
    [shown] = records(rig.project, 0).audit.parts
    assert (shown.kind, shown.name, shown.verdict) == ("sink", "out", "equal")


@extended
def test_every_type_is_compared_exactly_and_a_gained_column_is_filled(rig, place):
    columns = {"price": "decimal(19,2)", "at": "timestamp", "day": "date", "raw": "binary"}
    columns |= {"Unit.Weight": "double", "meta": "struct<id:string,tags:array<string>>"}
    good = {"price": "12345678901234567.89", "at": "2024-10-27T02:30:00.000001+02:00"}
    good |= {"day": "1500-03-01", "raw": "/wA=", "Unit.Weight": 0.1, "later": "x"}
    rig.declare(columns)
    events = [good | {"meta": {"id": id, "tags": ["é", None]}} for id in "aab"]
    p = rig.append(*(("s", each) for each in events), ("s", b"{"), ("s", {}))[0].partition
    declare_sink(rig, place, dedupe_by="meta.id", skip=[f"{p}:4"])
    assert audited(rig).summary == "its table of 0 rows agrees with the 0 events that it has passed"
    assert rig.run() == []
    rig.declare(columns | {"meta": "struct<id:string,more:bigint,tags:array<string>>"})
    code, text = rig.cli("audit", "out")
    assert code == 0 and "its table of 3 rows agrees with the 5 events" in text

    is_wider = "emulator" in place.settings  # BigQuery's column has more digits than the log's
    place.update("price", "NUMERIC '0.001'" if is_wider else "1", "_position = 5")
    rig.declare(columns | {"later": "string"})
    changed = [f"{p}:1 (later)", f"{p}:3 (later)", f"{p}:5 (price)"]
    assert audited(rig).examples == {"changed": changed}
    assert repaired(rig) == []
    assert place.rows("_position", "later") == Counter([(1, "x"), (3, "x"), (5, None)])

    declare_sink(rig, place, dedupe_by="meta.id")
    assert f"Event {p}:4 cannot be read" in audited(rig).unverifiable
    rig.settings["sinks"] = {}
    rig.reopen()
    assert verdicts.latest(rig.project) == []


@extended
def test_any_partitions_first_copy_is_right_until_the_topic_forgets(rig, feed, lake):
    declare_feed(rig, feed, {"id": "bigint", "n": "bigint"})
    declare_sink(rig, lake, "feed", dedupe_by="id")
    feed.send(1, [{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 2, "n": 3}, {"n": 4}, {"n": 4}])
    assert rig.run() == []
    feed.send(0, [{"id": 1, "n": 5}])
    assert rig.run() == []
    wanted = Counter([(1, 1), (2, 2), (None, 4), (None, 4)])
    assert lake.rows("id", "n") == wanted
    assert audit(rig.project, ["out"]).is_clean

    lake.update("_position", "3", "n = 2")  # as if the second copy had been kept
    lake.copy("n = 1")
    assert audited(rig).examples == {"missing": ["1:2"], "extra": ["1:3"], "doubled": ["1:1"]}
    assert (repaired(rig), lake.rows("id", "n")) == ([], wanted)
    feed.send(0, [{"id": 2, "n": 6}, {"id": 3, "n": 7}])
    assert (rig.run(), lake.rows("id", "n")) == ([], wanted + Counter([(3, 7)]))

    feed.expire(1, 2)
    assert "retention has dropped" in audited(rig).unverifiable
    assert rig.cli("audit", "out")[0] == 1


@extended
def test_a_commit_during_the_audit_is_no_difference(rig, place, monkeypatch):
    rig.declare().fill(4)
    declare_sink(rig, place)
    assert rig.run() == []
    scanned = sinks.scanned

    def overtaken(*given):
        rig.fill(4)
        assert (rig.run(), len(place.records())) == ([], 8)
        return scanned(*given)

    monkeypatch.setattr(sinks, "scanned", overtaken)
    found = audited(rig)
    assert (found.rows, found.findings, found.unverifiable) == (4, {}, None)
    assert len(place.records()) == 8


@extended
def test_what_it_cannot_check_is_not_clean_and_is_never_deleted(rig, lake, spark):
    write_deltalake(lake.folder, spark.range(2).selectExpr("id AS amount").toArrow())
    rig.declare().fill(4)
    declare_sink(rig, lake, dedupe_by="amount")
    assert "has rows, and no cursors" in audited(rig).unverifiable
    assert rig.run() == []
    assert "2 rows that its cursors do not account for" in audited(rig).unverifiable
    lake.delete("amount = 3")
    assert (repaired(rig), lake.rows("amount")) == ([], Counter((n,) for n in range(4)))

    rig.sql("DELETE FROM _gapless_events", "store")
    rig.sql("UPDATE _gapless_heads SET position = 0, checksum = 0", "store")
    assert "that is not the store's" in audited(rig).unverifiable


@extended
def test_rows_that_were_taken_over_from_another_log_are_never_deleted(rig, lake):
    theirs = {"amount": [77, 88], "_partition": [0, 1], "_position": [1, 1]}
    write_deltalake(lake.folder, pa.table(theirs))
    rig.declare().append(("s", {"amount": 1}), ("t", {"amount": 2}))
    declare_sink(rig, lake, dedupe_by="amount")
    assert rig.run() == []
    assert "2 rows that its cursors do not account for" in audited(rig).unverifiable
    lake.delete("amount = 2")
    assert (repaired(rig), lake.rows("amount")) == ([], Counter([(1,), (2,), (77,), (88,)]))


@extended
@pytest.mark.parametrize("how", ["expired", "recreated"])
def test_rows_that_were_taken_over_outlive_their_records(rig, feed, lake, how):
    declare_feed(rig, feed, {"id": "bigint"})
    declare_sink(rig, lake, "feed", dedupe_by="id")
    feed.send(0, [{"id": 1}, {"id": 2}])
    assert rig.run() == []
    rows = pa.table(DeltaTable(lake.folder).scan())
    lake.drop()
    write_deltalake(lake.folder, rows)  # a copy, which has no cursors
    feed.expire(0, 2) if how == "expired" else feed.recreate()
    feed.send(0, [{"id": 3}, {"id": 4}, {"id": 5}])
    wanted = Counter((n,) for n in range(1, 6))
    assert (rig.run(), lake.rows("id")) == ([], wanted)
    lake.delete("id = 3")
    assert (repaired(rig), lake.rows("id")) == ([], wanted)
    assert "2 rows that its cursors do not account for" in audited(rig).unverifiable
    if how == "recreated":
        lake.copy("id = 4")
        assert "shares the position 0:2" in repaired(rig)[0]
        assert lake.rows("id") == wanted + Counter([(4,)])


@extended
def test_a_repair_keeps_its_lease_and_outlasts_a_batch_that_had_begun(rig, lake, monkeypatch):
    rig.declare().fill(4)
    declare_sink(rig, lake)
    assert rig.run() == []
    lake.copy("amount = 1")
    scanned, renewed = sinks.scanned, threading.Event()

    def overtaken(*given):
        monkeypatch.setattr(sinks, "scanned", scanned)
        rig.fill(2)
        assert rig.run() == [] and renewed.wait(60)
        return scanned(*given)

    monkeypatch.setattr(sinks, "scanned", overtaken)
    sinks.repair_sink(rig.project, rig.project.spark(), "out", renewed.set)
    assert lake.rows("_stream", "_version", "amount") == rig.expected_rows()
