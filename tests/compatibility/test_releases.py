"""What a release has written, every later one must go on from. See write_fixture.py."""

import json

import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import gapless
from gapless.ops.doctor.clients import record
from gapless.schema import code
from tests.compatibility import frozen, user
from tests.compatibility.user import command


@pytest.fixture(scope="module", params=frozen.RELEASES, ids=lambda fixture: fixture.name)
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
            if has_loans(release):
                change_loans(project)
            command(project, "run", "--once")
            yield project


def has_loans(release):
    return (release / "project" / "schemas" / "loans").exists()


def change_loans(project):
    events = code.module(project.root, "events")
    user.append(
        project.log("members"),
        (6, "ann", events.Joined(name="ann", city="Bonn", email="ann@example.com")),
        (7, "fay", events.Joined(name="fay", city="Cork", email="fay@example.com")),
    )
    user.append(
        project.log("loans"),
        (6, "loan-1", events.Lent(member="ann", cents=10)),  # was her largest
        (7, "loan-3", events.Repaid()),  # Rome led with it, and Lima was third
        (8, "loan-6", events.Lent(member="fay", cents=20)),
        (9, "loan-7", events.Lent(member="ed", cents=1)),  # he is erased
        (10, "loan-8", events.Lent(member="ann", cents=30)),  # an amount that she has
    )


@pytest.fixture
def lender(release, project):
    if not has_loans(release):
        pytest.skip("This release had no joins and no erasure.")
    return project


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


def test_joins_and_tables_on_tables_go_on_from_their_saved_state(lender, release):
    def select(query):
        return rows(lender, ".gapless/models.db", f"SELECT {query}")

    assert select("* FROM cities") == [
        ("Bonn", 2, 10 + 30 + 30, 30),
        ("Cork", 1, 20, 20),
        ("Lima", 1, 50, 50),
    ]
    assert select("* FROM leaders") == [("Bonn", 70), ("Lima", 50)]
    assert select("* FROM medians") == [("ann", 30), ("cy", 50), ("ed", 3500.5), ("fay", 20)]
    assert select("* FROM idle") == [("bob", "bob@example.com"), ("di", None)]
    generations = "name, role, id FROM _gapless_generations"
    with frozen.connect(":memory:") as old:
        old.executescript((release / "models.sql").read_text("utf-8"))
        assert select(generations) == sorted(old.execute(f"SELECT {generations}"))


def test_what_was_erased_stays_erased(lender, kafka, tag):
    members = lender.log("members")
    assert list(members.read("ed")) == []
    assert [(each.event.city, each.event.email) for each in members.read("di")] == [("Pune", None)]
    records = list(frozen.read(kafka, f"members-{tag}"))
    assert [record["key"] for record in records] == ["ann", "bob", "cy", "di", "ed", "ann", "fay"]
    assert [each["key"] for each in records if "@" not in (each["value"] or "")] == ["di", "ed"]
    # Not kept_clicks: its events name their topic, so the new tag has broken their checksums.
    assert "erased: 2, with no copy left" in command(lender, "audit", "members")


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
