"""A release's store, read models and saved state on PostgreSQL go on. See write_server_fixture.py.

Every answer below is worked out by hand from the events there and those added here.
"""

import json
from dataclasses import dataclass
from decimal import Decimal

import psycopg
import pytest

import gapless
from gapless.ops.ui.records import records
from gapless.schema import code
from tests.compatibility import dumps, frozen, user
from tests.compatibility.user import command, day

TOTALS = [
    ("ann", 5, 3, 3, 480, 1, 60, 96, Decimal("0.2"), 20, day(10), "1 EUR", "2 GBP"),
    ("bob", 2, 2, 2, 305, 2, 38.125, 152.5, 1, 5, day(12), "rent", "rent"),  # HAVING had hidden it
    ("cy", 3, 0, 3, 60, 0, 7.5, 20, 0, 0, day(11), "gift", "bus"),
]
TABLES = {
    "* FROM totals": TOTALS,
    "* FROM overall": [(12, 845)],
    "* FROM shares": [("account-1", 3, 4), ("account-2", 2, 200), ("account-3", 2, 50)],
    "* FROM ranking": [("ann", 1), ("bob", 2), ("cy", 3), ("di", 4)],
    "* FROM people": [("ann", "Zürich"), ("di", "Goa"), ("ed", "Cork")],
    "* FROM pages": [("/", 1), ("/tea", 2)],
    "* FROM receipts": [
        *(("ann", label) for label in ("1 EUR:100", "2 GBP:240", "BOOK:100", "jm:020", "t:020")),
        *(("bob", label) for label in ("RENT:300", "pn:005")),
        *(("cy", label) for label in ("bs:050", "gft:000", "nk:010")),
        ("di", "smpl:000"),
    ],
    "right(_stream, 1)::int, amount FROM accounts": [(1, 240), (2, 5), (3, 20), (4, 10), (5, 0)],
    "right(_stream, 1)::int, cents FROM balances": [(1, 360), (2, 5), (3, 120), (4, 60), (5, 0)],
    "* FROM peaks": [("ann", 240, 5), ("bob", 300, 2), ("cy", 50, 3), ("di", 0, 1)],
    "* FROM history": [
        ("ann", "1 EUR;TEA;2 GBP;BOOK;JAM;"),  # the third came late
        ("bob", "RENT;PEN;"),
        ("cy", "GIFT;BUS;INK;"),
        ("di", "SAMPLE;"),
    ],
}
# A recomputed table is filled anew by each run.
GENERATIONS = "name, role, id FROM _gapless_generations WHERE name <> 'ranking'"


@dataclass
class Bank:
    project: gapless.Project
    url: str
    tag: str
    before: dict
    """What was seen before anything was added."""


def select(url, query):
    with psycopg.connect(url) as connection:
        return sorted(connection.execute(f"SELECT {query}"))


def states(project):
    status = json.loads(command(project, "status", "--json", statuses=(0, 1)))
    return {each["name"]: each["state"] for each in status["projections"]}


def paid(project, customer, cents, fee, note):
    events = code.module(project.root, "events")
    return events.Paid(customer=customer, cents=cents, fee=Decimal(fee), note=note)


def add_to_everything(project, kafka, tag):
    old = code.module(project.root, "events").PaidV1(customer="ann", amount=2, currency="GBP")
    user.append(
        project.log("ledger"),
        (4, "account-1", old),
        (10, "account-3", paid(project, "ann", 20, "0.25", "jam")),
        (11, "account-4", paid(project, "cy", 10, "0", "ink")),
        (12, "account-2", paid(project, "bob", 5, "0.75", "pen")),
    )
    user.send(
        *(kafka, f"profiles-{tag}"),
        (1, 3, "ann", {"city": "Bonn"}),  # older than her record in the other partition
        (1, 4, "bob", {"city": "Kyiv"}),  # older than his tombstone there
        (1, 7, "cy", None),
        (1, 8, "di", {"city": "Goa"}),
        (0, 9, "ed", {"city": "Cork"}),
    )
    user.send(
        *(kafka, f"visits-{tag}"),
        (0, 3, "d", {"visit": "v2", "page": "/tea"}),  # a repeat of one that the release saw
        (0, 3, "e", {"visit": "v3", "page": "/tea"}),
    )


@pytest.fixture(scope="module", params=frozen.SERVER_FIXTURES)
def bank(request, kafka, postgres, spark, tmp_path_factory):
    """The old project, after more of everything and one run."""
    root, url = tmp_path_factory.mktemp("release") / "old projects", postgres.new_database()
    tag = frozen.new_tag()
    text = frozen.thaw(request.param, root, kafka, tag)
    dumps.restore_postgres(url, text(request.param / "bank.pgsql"))
    before = {"generations": select(url, GENERATIONS)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in frozen.environment(kafka, url, tag).items():
            patch.setenv(name, value)
        with gapless.open(root / "bank") as project:
            before |= {"states": states(project), "audit": records(project, 0).audit}
            add_to_everything(project, kafka, tag)
            command(project, "resume", "peaks")
            command(project, "run", "--once")
            yield Bank(project, url, tag, before)


def test_every_table_opens_as_current_and_a_pause_stands(bank):
    names = [query.split()[-1] for query in TABLES]
    assert bank.before["states"] == dict.fromkeys(names, "current") | {"peaks": "paused"}


@pytest.mark.parametrize("query", TABLES, ids=lambda query: query.split()[-1])
def test_a_table_goes_on_from_its_saved_state(bank, query):
    assert select(bank.url, query) == TABLES[query]


def test_nothing_is_rebuilt_healed_or_published_twice(bank, kafka):
    assert select(bank.url, GENERATIONS) == bank.before["generations"]
    assert bank.project.store.notes.all("heals") == {}
    keys = [[r["key"][-1] for r in frozen.read(kafka, f"ledger-{bank.tag}", p)] for p in (0, 1)]
    assert keys == [list("112442142"), list("353")]


def test_the_quarantine_stands_and_parks_a_new_event(bank):
    entries = json.loads(command(bank.project, "quarantine", "list", "shares", "--json"))
    assert sorted((each["stream"], each["version"], each["state"]) for each in entries) == [
        ("account-4", 1, "bad"),
        ("account-4", 2, "parked"),
        ("account-4", 3, "parked"),
        ("account-5", 1, "discarded"),
    ]


def test_the_store_knows_its_old_ids_and_versions(bank):
    progress_store, event = bank.project.log("ledger"), paid(bank.project, "ann", 20, "0.5", "tea")
    [again] = user.append(progress_store, (2, "account-1", event))
    assert (again.added, again.version, again.position) == (0, 2, 2)
    assert [each.event.cents for each in progress_store.read("account-1")] == [100, 20, 240]


def test_a_stream_is_loaded_from_its_snapshot(bank):
    evolve = code.module(bank.project.root, "service").evolve
    statement, version, evolved = user.load(bank.project.log("ledger"), "account-1", evolve)
    assert (statement.text, version, evolved) == ("1 EUR=100;TEA=20;2 GBP=240;", 3, 1)


def test_the_stored_audit_keeps_its_difference(bank):
    audit = bank.before["audit"]
    assert [part.name for part in audit.parts if part.tone == "bad"] == ["overall"]
    assert (audit.tone, len(audit.parts)) == ("bad", 1 + len(TABLES))


def test_a_sql_sink_goes_on_from_its_offsets_on_each_database(bank, kafka, spark, tmp_path):
    file = bank.project.root / "streamed.db"
    urls = [bank.url, f"sqlite:///{file}"]
    user.stream_visits(spark, kafka, f"visits-{bank.tag}", urls, tmp_path)
    with frozen.connect(file) as sqlite:
        in_sqlite = sorted(sqlite.execute("SELECT * FROM streamed"))
    assert in_sqlite == select(bank.url, "* FROM streamed") == [("/", 2), ("/tea", 3)]


def test_a_project_without_store_access_reads_old_records_and_then_new_ones(bank):
    with gapless.open(bank.project.root.parent / "auditor") as auditor:
        command(auditor, "run", "--once")
        assert auditor.models.notes.all("heals") == {}
    with frozen.connect(auditor.root / "auditor.db") as models:
        seen = sorted(models.execute("SELECT * FROM seen"))
    assert seen == [("ann", 5, 480), ("bob", 3, 305), ("cy", 3, 60), ("di", 1, 0)]


def test_an_audit_finds_the_old_records_and_saved_state_right(bank):
    command(bank.project, "audit")


def test_a_rebuild_starts_from_the_old_snapshot(bank):
    """It comes last, since it replaces a generation."""
    command(bank.project, "rebuild", "totals", "--from-snapshot")
    assert select(bank.url, "* FROM totals") == TOTALS
