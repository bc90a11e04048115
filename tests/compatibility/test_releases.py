"""What a release has written, every later one must go on from. See write_fixture.py."""

import json
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import gapless
from gapless.ops.doctor.clients import record
from gapless.schema import code
from tests.compatibility import frozen
from tests.compatibility.user import command

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("release-*"))


@pytest.fixture(scope="module", params=FIXTURES, ids=lambda fixture: fixture.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def tag(release):
    return frozen.new_tag()


@pytest.fixture(scope="module")
def project(release, kafka, postgres, spark, tag, tmp_path_factory):
    """The old project, after one more of everything and one run."""
    root, shop = tmp_path_factory.mktemp("release") / "old project", postgres.new_database()
    frozen.thaw(release, root, kafka, tag)
    with psycopg.connect(shop) as connection:
        connection.execute("CREATE TABLE stock (id int PRIMARY KEY, product text)")
        connection.execute("INSERT INTO stock VALUES (1, 'tea'), (2, 'milk'), (3, 'jam')")
    with (root / "prices.csv").open("a") as file:
        file.write("jam,9\n")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in frozen.environment(kafka, shop, tag).items():
            patch.setenv(name, value)
        with gapless.open(root) as project:
            gapless.Producer(project, spool=root / "spool.db").close()
            command(project, "import", "prices.csv", "--log", "prices", "--stream", "product")
            placed = code.module(root, "events").Placed(customer="ann", cents=400)
            project.log("orders").append("order-1", placed, expected_version=2)
            command(project, "run", "--once")
            yield project


def rows(project, database, query):
    with frozen.connect(project.root / database) as connection:
        return sorted(connection.execute(query))


def test_tables_go_on_from_their_saved_state(project):
    def table(name):
        return rows(project, ".gapless/models.db", f"SELECT * FROM {name}")

    assert table("averages") == [("ann", (100 + 20 - 40 + 400) / 4, 4), ("bob", 300, 1)]
    assert table("history") == [("ann", "100 20 -40 400"), ("bob", "300")]
    assert table("pages") == [("/", 5), ("/tea", 7 + 30)]
    [bad] = json.loads(command(project, "quarantine", "list", "pages", "--json"))
    assert bad["stream"] == "b"


def test_nothing_is_stored_published_or_sunk_twice(project, kafka, tag):
    def keys(topic, partition=0):
        return [record["key"] for record in frozen.read(kafka, f"{topic}-{tag}", partition)]

    assert (keys("orders"), keys("orders", 1)) == (["order-1"] * 3, ["order-2", "order-3"])
    assert keys("prices") == ["tea", "milk", "tea", "jam"]
    assert keys("stock") == ["1", "2", "3"]
    assert keys("clicks") == keys("kept-clicks") == ["a", "b", "c", "d"]
    lake = pa.table(DeltaTable(project.root / "lake").scan())
    assert sorted(lake["price"].to_pylist()) == [2, 3, 4, 9]


def test_no_reader_takes_the_old_records_for_damage(project):
    for notes in (project.store.notes, project.models.notes):
        assert notes.all("heals") == {}


def test_old_events_and_schemas_are_read(project):
    read = [each.event for n in (1, 3) for each in project.log("orders").read(f"order-{n}")]
    assert [(type(event).__name__, event.cents) for event in read] == [
        ("Placed", 100),
        ("Tipped", 20),
        ("Placed", 400),
        ("Refunded", -40),
    ]
    evolve = code.module(project.root, "service").evolve
    total, version = project.log("orders").load("order-1", evolve, snapshot_after=100)
    assert (total.cents, version) == (520, 3)
    command(project, "schema", "check")
    command(project, "schema", "can-deploy")
    assert record.load(project.root)


def test_a_consumer_goes_on_from_its_commit_and_gets_its_dead_letter(project, tag):
    letter = json.loads(command(project, "dead-letters", "list", f"mailer-{tag}", "--json"))
    assert letter["error"] == "ValueError: no template for a refund"
    command(project, "dead-letters", "redrive", f"mailer-{tag}")
    seen = []
    code.module(project.root, "service").mailer(tag, seen).run(project, once=True)
    assert sorted(seen) == [-40, 400]


def test_a_paused_consumer_goes_on_from_its_database(project, tag):
    assert command(project, "group", "paused", f"books-{tag}") == "*\n"
    command(project, "group", "resume", f"books-{tag}")
    url = f"sqlite:///{project.root}/books.db"
    code.module(project.root, "service").bookkeeper(tag, url).run(project, once=True)
    booked = rows(project, "books.db", "SELECT cents FROM books")
    assert booked == [(-40,), (20,), (100,), (300,), (400,)]
