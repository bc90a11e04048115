"""Rebuild, snapshots, pause, recomputed projections, status and audit."""

import re
import threading
from collections import Counter

import pytest
from msgspec.structs import replace

from gapless.core.events import Append, NewEvent
from gapless.schema import log_schema
from gapless.tables.models.shape import Column
from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually

MAXIMA = "SELECT _stream AS stream, max(amount) AS top, count(*) AS n FROM log GROUP BY _stream"


def index_names(rig):
    """The first column of each index, the primary key's among them."""
    if rig.settings["models"]["url"].startswith("sqlite"):
        first = "(SELECT name FROM pragma_index_info(i.name) WHERE seqno = 0)"
        return sorted(
            name for (name,) in rig.sql(f"SELECT {first} FROM pragma_index_list('totals') i")
        )
    found = rig.sql("SELECT indexdef FROM pg_indexes WHERE tablename = 'totals'")
    return sorted(re.search(r'\("?(\w+)', text)[1] for (text,) in found)


def test_an_edited_query_waits_for_a_rebuild_which_keeps_views_indexes_and_grants(each_rig):
    rig = each_rig.declare().define("totals", TOTALS, indexes=[["TOTAL"]])
    rig.fill(20)
    assert rig.run() == []
    old = rig.rows("totals")
    assert index_names(rig) == ["stream", "total"]
    rig.sql("CREATE VIEW counts AS SELECT stream, n FROM totals")
    rig.sql("CREATE INDEX mine ON totals (n)")
    is_postgres = rig.settings["models"]["url"].startswith("postgres")
    if is_postgres:
        rig.sql("GRANT SELECT ON totals TO pg_monitor")

    rig.define("totals", f"-- a comment\n{TOTALS}\n", indexes=[["TOTAL"]])
    assert rig.state("totals")["state"] == "current"
    rig.define("totals", MAXIMA, indexes=[["top"]]).fill(20)
    [trouble] = rig.run()
    assert "gapless rebuild totals" in trouble
    assert rig.state("totals")["state"] == "edited"
    assert rig.rows("totals") == old

    assert rig.cli("rebuild", "totals")[0] == 0
    rig.fill(2)
    assert rig.run() == []
    tops = dict(rig.sent)  # amounts only rise
    assert dict(rig.sql("SELECT stream, top FROM totals")) == tops
    assert rig.rows("counts") == Counter((s, n) for s, _, n in rig.expected_totals())
    assert index_names(rig) == ["n", "stream", "top"]
    if is_postgres:
        assert rig.sql("SELECT has_table_privilege('pg_monitor', 'totals', 'SELECT')") == [(True,)]


def test_a_rebuild_under_traffic_never_shows_readers_fewer_events(each_rig):
    rig = each_rig.declare().define("totals", TOTALS)
    rig.fill(50)
    counts, done = [], threading.Event()

    def write_and_watch():
        while not done.wait(0.05):
            rig.fill(1)
            counts.append(rig.sql("SELECT sum(n) FROM totals")[0][0])

    with rig.running():
        eventually(lambda: rig.rows("totals") == rig.expected_totals())
        generation = rig.project.models.get("totals").id
        traffic = threading.Thread(target=write_and_watch)
        traffic.start()
        try:
            assert rig.cli("rebuild", "totals")[0] == 0
        finally:
            done.set()
            traffic.join()
        rig.fill(1)
        eventually(lambda: rig.rows("totals") == rig.expected_totals())
    assert rig.project.models.get("totals").id != generation
    assert counts == sorted(counts) and counts[0] >= 50


def test_a_rebuild_from_a_snapshot_reads_only_what_came_after_it(rig):
    rig.define("totals", TOTALS, snapshot_every="1h").fill(20)
    assert rig.run("relay") == rig.run() == []
    rig.fill(20)
    assert rig.run() == []
    snapshots = """SELECT position FROM _gapless_cursors
        JOIN _gapless_generations ON id = generation WHERE role = 'snapshot'"""
    assert rig.sql(snapshots) == [(20,)]
    assert rig.cli("snapshot", "totals")[0] == 0
    assert rig.sql(snapshots) == [(40,)]
    rig.fill(5)
    rig.sql("DELETE FROM totals")
    rig.sql("UPDATE _gapless_events SET type = 'Damaged' WHERE position = 30", "store")

    status, message = rig.cli("rebuild", "totals")
    assert status == 1 and "0:30" in message
    assert rig.cli("rebuild", "totals", "--from-snapshot")[0] == 0
    assert rig.rows("totals") == rig.expected_totals()
    rig.define("totals", MAXIMA)
    assert rig.cli("rebuild", "totals", "--from-snapshot")[0] == 2


def test_a_pause_is_stored_and_status_shows_the_lag_behind_a_dead_relay(rig):
    rig.define("totals", TOTALS).fill(5)
    status = rig.json("status")
    assert (status["logs"][0]["state"], status["healthy"]) == ("no relay", False)
    assert status["logs"][0]["lag"]["events"] == 5 and status["logs"][0]["lag"]["seconds"] > 0
    assert rig.run() == []
    before = rig.rows("totals")

    assert rig.cli("pause", "totals")[0] == 0
    rig.fill(3)
    rig.reopen()
    assert rig.run() == []
    assert rig.rows("totals") == before
    assert (rig.state("totals")["state"], rig.state("totals")["lag"]["events"]) == ("paused", 3)

    assert rig.cli("resume", "totals")[0] == 0
    assert rig.run() == []
    assert rig.rows("totals") == rig.expected_totals()
    assert rig.cli("status")[0] == 0
    assert rig.cli("pause", "total") == (
        2,
        "There is no projection 'total'. Did you mean 'totals'?",
    )


def test_a_join_with_a_window_is_recomputed_for_those_who_ask(rig):
    rig.settings["logs"]["names"] = {"topic": f"{rig.topic}-names"}
    query = """SELECT name, rank() OVER (ORDER BY sum(amount) DESC) AS place
        FROM log JOIN names ON log._stream = names._stream GROUP BY name"""
    log_schema.save(rig.root, "names", {"name": log_schema.parse_type("string")})
    rig.reopen()
    rig.project.store.create_log("names", rig.project.settings.log("names"))
    names = [Append(s, [NewEvent(s, "Named", b'{"name":"%s"}' % s.upper().encode())]) for s in "ab"]
    rig.project.store.append("names", names)
    rig.append(("a", 5), ("b", 3))
    rig.define("ranks", query, recompute_every="100ms")
    assert rig.cli("check")[0] == 0
    with rig.running("projector"):
        eventually(lambda: rig.rows("ranks") == Counter([("A", 1), ("B", 2)]))
        rig.append(("b", 3))
        eventually(lambda: rig.rows("ranks") == Counter([("B", 1), ("A", 2)]))
    assert rig.cli("audit", "ranks")[0] == 0


def test_a_table_that_gapless_did_not_make_is_left_alone(rig):
    rig.sql("CREATE TABLE totals AS SELECT 'mine' AS owner")
    [trouble] = rig.define("totals", TOTALS).run()
    assert "did not make" in trouble
    assert rig.rows("totals") == Counter([("mine",)])


def test_a_fraction_in_a_column_of_integers_is_not_read_as_the_integer():
    with pytest.raises(TypeError):
        Column("lines", "bigint").from_database("sqlite", [7, None, 7.5])


def test_audit_names_rows_changed_by_hand_and_repair_mends_them(each_rig):
    query = TOTALS.replace(" FROM", ", sum(amount / 7) AS share FROM")
    rig = each_rig.declare().define("totals", query, batch_events=20)
    rig.fill(30)
    assert rig.run() == []
    with rig.project.models.database.transaction():  # so that a row can be doubled
        rig.project.models.table(rig.project.models.get("totals")).dialect.drop_key()
    rig.sql("UPDATE totals SET share = share * (1 + 1e-13)")
    rig.sql("UPDATE totals SET total = total + 1 WHERE stream = 's1'")
    rig.sql("UPDATE totals SET share = share + 0.001 WHERE stream = 's2'")
    rig.sql("DELETE FROM totals WHERE stream = 's3'")
    rig.sql("INSERT INTO totals SELECT * FROM totals WHERE stream = 's4'")
    is_sqlite = rig.settings["models"]["url"].startswith("sqlite")
    rig.sql(f"INSERT INTO totals VALUES ('x', {repr('many') if is_sqlite else 1}, 1, 1)")
    status, output = rig.cli("audit", "totals")
    assert status == 1 and "missing: stream='s3'" in output

    report = rig.json("audit", "totals", "--repair")
    [found] = report["before_repair"]["models"]
    assert sorted(row["stream"] for row in found["missing_rows"]) == ["s1", "s2", "s3"]
    assert sorted(row["stream"] for row in found["unexpected_rows"]) == ["s1", "s2", "s4", "x"]
    assert report["clean"]
    assert Counter(row[:3] for row in rig.rows("totals")) == rig.expected_totals()


def test_audit_names_what_is_wrong_on_the_topic_and_repair_publishes_it_again(rig):
    rig.fill(10)
    assert rig.run("relay") == []
    events = rig.stored()
    rig.delete_topic()
    altered = replace(events[3], payload=b'{"amount": 99}')
    rig.publish([events[1], events[0], events[2], events[2], altered, *events[5:]])

    report = rig.json("audit", "--repair")
    findings = report["before_repair"]["topics"][0]["findings"]
    named = {k: [(e["position"], e["stream"]) for e in f["examples"]] for k, f in findings.items()}
    assert named == {
        "out of order": [(1, "s0")],
        "repeated": [(3, "s2")],
        "altered": [(4, "s3")],
        "missing": [(5, "s4")],
    }
    assert report["clean"]
    assert rig.positions()[-9:] == list(range(2, 11))


@pytest.mark.parametrize("name", ["log", "rows"])
def test_audit_is_clean_beside_live_traffic(rig, name):
    rig.define("rows", ROWS).fill(5)
    done = threading.Event()

    def write():
        while not done.wait(0.02):
            rig.fill(1)

    with rig.running():
        eventually(lambda: rig.rows("rows"))
        traffic = threading.Thread(target=write)
        traffic.start()
        try:
            status, output = rig.cli("audit", name)
        finally:
            done.set()
            traffic.join()
    assert status == 0, output
