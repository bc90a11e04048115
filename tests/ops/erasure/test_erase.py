"""What an erasure selects and refuses, and that nothing brings the data back."""

import json
import shutil
import signal
from collections import Counter

import pytest

import gapless
from gapless.core import erased
from gapless.core.events import ERASED
from gapless.ops.erasure.report import Place
from gapless.tables.models import staging_names
from tests.ops.erasure.conftest import COLUMNS
from tests.ops.erasure.kit import ADDRESS, NEEDLE, in_files, in_rig, in_tables
from tests.servers import eventually

BOB = Counter([("bob", "Mill Lane", 1), ("bob", "Mill Lane", 20)])
BLANK = Counter([("ada", None, 1), ("ada", None, 20)])
ERASE = ("erase", "log", "--stream", "ada", "--yes")


def backed_up(rig, part):
    """Returns the function that restores this SQLite database."""
    rig.sql(f"VACUUM INTO '{(backup := rig.root.parent / f'{part}.backup')}'", part)

    def restore():
        rig.close()
        for file in rig.root.glob(f"{part}.db*"):
            file.unlink()
        shutil.copy(backup, rig.root / f"{part}.db")
        rig.reopen()
        assert in_tables(rig.settings[part]["url"])

    return restore


@pytest.mark.parametrize("store", ["postgres", "cassandra"])
def test_fields_and_then_whole_events_leave_each_store(new_shop, postgres, store, request):
    server = request.getfixturevalue(store)
    url = server.new_keyspace() if store == "cassandra" else server.new_database()
    rig = new_shop(store=url, models=postgres.new_database())
    left = staging_names.new()  # as by a killed projector on a cluster
    rig.sql(f"CREATE UNLOGGED TABLE {left} AS SELECT '{ADDRESS}' AS address")
    assert rig.run() == [] and {"homes", left, rig.topic} <= in_rig(rig)

    report = gapless.erase(rig.project, "log", where=f"address = '{ADDRESS}'", fields="address")
    assert (report.events, report.is_complete, in_rig(rig)) == (2, True, set())
    assert rig.rows("homes") == BOB + BLANK
    assert Place("staging table", left, left=0) in report.places
    assert any("dead tuples" in each.what for each in report.out_of_reach)

    assert gapless.erase(rig.project, "log", stream="ada").is_complete
    rig.append(("ada", {"address": "New Street", "amount": 5}))
    assert rig.run() == [] and rig.rows("homes") == BOB + Counter([("ada", "New Street", 5)])
    assert rig.cli("audit")[0] == 0


def test_it_shows_what_it_touches_and_changes_nothing_unasked(shop):
    before = in_rig(shop)
    status, shown = shop.cli(*ERASE[:-1], "--dry-run")
    assert status == 0 and "2 events" in shown and "table homes: It is rebuilt" in shown
    for words, cause in {
        ("--stream", "ada"): "Add --yes",
        ("--stream", "Ada"): "no stream 'Ada'",
        ("--stream", "ada", "--field", "adress"): "'address'",
        ("--stream", "ada", "--field", "_stream"): "which event this is",
        ("--stream", "ada", "--where", "true"): "not both",
        ("--field", "address"): "whose fields",
        ("--where", " "): "empty",
        ("--where", "adress = 'x'"): "adress",
    }.items():
        status, text = shop.cli("erase", "log", *words)
        assert status == 2 and cause in text, text
    assert shop.cli("erase", "log", "--where", "false") == (0, "Nothing in log is erased.\n")
    assert in_rig(shop) == before == {"homes", "_gapless_events", shop.topic}


def test_a_condition_may_read_the_log_and_names_the_events_that_it_cannot_test(shop):
    shop.append(("ada", {"amount": 3}), ("eve", f'{{"address": "{ADDRESS}'.encode()))
    assert (
        "cannot be written" not in " ".join(shop.run()) and shop.state("homes")["state"] == "held"
    )
    where = f"_stream IN (SELECT _stream FROM log WHERE address = '{ADDRESS}')"
    planned = gapless.erase(shop.project, "log", where=where, dry_run=True)
    assert planned.events == 3 and "'eve'" in planned.warnings[0]
    assert (
        "Erase that event whole" in shop.cli("erase", "log", "--stream", "eve", "--field", "a")[1]
    )
    assert gapless.erase(shop.project, "log", stream=["ada", "eve"]).is_complete
    assert (in_rig(shop), shop.rows("homes"), shop.run()) == (set(), BOB, [])


def test_healing_republishing_and_the_same_file_bring_nothing_back(new_rig):
    rig = new_rig().define("homes", "SELECT _stream AS stream, address, amount FROM log")
    rows = [
        f"{name},{ADDRESS if name == 'ada' else 'Mill Lane'},{n}"
        for n in (1, 20)
        for name in ("ada", "bob")
    ]
    (rig.root / "file.csv").write_text("\n".join(["name,address,amount", *rows, ""]))
    importing = ("import", "file.csv", "--log", "log", "--stream", "name")
    assert rig.cli(*importing)[0] == 0 and rig.run() == []
    assert rig.cli(*ERASE)[0] == 0
    for step in (
        rig.delete_topic,
        lambda: rig.cli("republish", "log"),
        lambda: rig.cli(*importing),
    ):
        step()
        assert (rig.run(), in_rig(rig), rig.rows("homes")) == ([], set(), BOB)
    assert rig.sql("SELECT count(*) FROM _gapless_events", "store") == [(4,)]


@pytest.mark.extended
def test_an_unchanged_source_row_stays_erased(new_rig, postgres):
    rig, shop = new_rig(), new_rig(models=postgres.new_database())
    shop.sql(
        f"CREATE TABLE t (id int PRIMARY KEY, address text); INSERT INTO t VALUES (1, '{ADDRESS}')"
    )
    source = {"url": shop.settings["models"]["url"], "table": "t", "poll": "id", "log": "log"}
    rig.settings["sources"] = {"people": source}
    rig.reopen()
    assert rig.run() == [] and in_rig(rig)
    report = gapless.erase(rig.project, "log", stream="1", fields=["address"])
    assert report.is_complete and "The source people" in [each.what for each in report.out_of_reach]
    assert rig.cli("reconcile", "people")[0] == 0
    assert (rig.run(), in_rig(rig)) == ([], set())
    assert "1 erased in the log alone" in rig.cli("audit")[1]


@pytest.mark.parametrize(
    "survivor", ["the read models", pytest.param("Kafka", marks=pytest.mark.extended)]
)
def test_a_restored_store_is_fenced_and_erased_again(shop, survivor):
    restores = [backed_up(shop, part) for part in ["store", *["models"] * (survivor == "Kafka")]]
    assert shop.cli(*ERASE)[0] == 0
    if survivor != "Kafka":
        shop.delete_topic()
    for restore in restores:
        restore()
    assert "an erasure in log that the store lacks" in " ".join(shop.run("relay"))
    assert shop.topic not in in_rig(shop)
    assert "Erased again" in shop.cli("recover", "log")[1]
    assert (shop.run(), in_rig(shop), shop.rows("homes")) == ([], set(), BOB)
    assert shop.cli("audit")[0] == 0


@pytest.mark.extended
def test_the_audit_finds_and_repairs_what_a_restore_or_a_late_relay_has_left(shop):
    assert shop.cli("snapshot", "homes")[0] == 0
    restore, old = backed_up(shop, "models"), shop.stored()
    assert shop.cli(*ERASE)[0] == 0
    restore()
    shop.publish(old)
    [log] = shop.json("audit")["topics"]
    assert log["unerased"] == {f"topic {shop.topic}": 2, "table homes": 1, "snapshot of homes": 1}
    assert shop.cli("audit", "--repair")[0] == 0
    assert (in_rig(shop), shop.rows("homes")) == (set(), BOB)


def test_a_change_of_erased_content_breaks_the_checksum(shop):
    assert shop.cli(*ERASE, "--field", "address")[0] == 0
    forged = json.dumps({"address": None, "amount": 7}).encode().hex()
    shop.sql(
        f"UPDATE _gapless_events SET payload = X'{forged}' WHERE metadata LIKE '{ERASED}%'", "store"
    )
    assert "does not match its checksum" in shop.cli("rebuild", "homes")[1]


@pytest.mark.extended
def test_a_table_that_cannot_be_rebuilt_is_named_and_finished_later(shop):
    query = (file := shop.root / "projections" / "homes.sql").read_text()
    file.write_text("SELEC")
    status, text = shop.cli(*ERASE)
    assert status == 1 and "table homes: NOT ERASED. Its projection is not valid" in text
    assert "An erasure is unfinished" in shop.cli("status")[1]
    file.write_text(query)
    assert (shop.run(), in_rig(shop), shop.rows("homes")) == ([], set(), BOB)
    assert "erasure" not in shop.cli("status")[1]


def test_a_project_without_the_store_follows_by_itself(shop, new_rig):
    other = new_rig(store="none", topic=shop.topic).declare(COLUMNS)
    other.settings["sinks"] = {"lake": {"log": "log", "url": "delta:///lake", "commit_every": "0s"}}
    other.define("homes", "SELECT _stream AS stream, address, amount FROM log")
    with other.running():
        eventually(
            lambda: (
                (other.rows("homes") or Counter()).total() == 4 and in_files(other.root / "lake")
            )
        )
        assert shop.cli(*ERASE, "--field", "address")[0] == 0
        shop.append(("cy", {"address": "Kiln Row", "amount": 2}))
        assert shop.run() == []
        eventually(lambda: other.rows("homes") == BOB + BLANK + Counter([("cy", "Kiln Row", 2)]))
    assert other.run() == []
    other.close()
    assert in_files(other.root) == set()


@pytest.mark.extended
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "step",
    [
        *("UPDATE _gapless_formats", "UPDATE _gapless_events", "PUBLISH", "^UPDATE _gapless_notes"),
        *("INSERT INTO _gapless_generations", "SET role = 'live'", "VACUUM"),
    ],
)
def test_a_kill_at_any_step_is_finished_by_the_next_run(shop, spark, when, step):
    process = shop.spawn(*ERASE, aim=f"SIGKILL {when} {step}", spark=spark)
    errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert (shop.run(), in_rig(shop), shop.rows("homes")) == ([], set(), BOB)
    shop.close()
    assert in_files(shop.root) == set() and NEEDLE not in errors


def test_a_misspelt_field_is_refused_beside_an_event_that_is_erased_whole(shop):
    first = shop.stored()[0].id
    shop.project.store.erase("log", [first], lambda event: erased.marked(event, erased.Mark(1, ())))
    status, text = shop.cli(*ERASE, "--field", "adress")
    assert status == 2 and "'address'" in text


@pytest.mark.extended
def test_erased_events_that_a_restore_has_lost_are_taken_back_erased(shop):
    restore = backed_up(shop, "store")
    shop.append(("ada", {"address": ADDRESS, "amount": 3}))
    assert shop.cli(*ERASE, "--field", "address")[0] == 0
    restore()
    shop.append(("ada", {"amount": 4}))
    assert "Took back 1 event" in shop.cli("recover", "log")[1]
    assert (shop.run(), in_rig(shop)) == ([], set())
    assert shop.rows("homes") == BOB + BLANK + Counter([("ada", None, 3), ("ada", None, 4)])
    assert shop.cli("audit")[0] == 0
