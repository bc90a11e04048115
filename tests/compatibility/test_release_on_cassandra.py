"""A release's store in Cassandra goes on. See write_server_fixture.py."""

import random

import pytest

import gapless
from gapless.schema import code
from tests.compatibility import dumps, frozen, user
from tests.compatibility.user import command


@pytest.mark.parametrize("release", frozen.SERVER_FIXTURES)
def test_the_store_its_topic_and_its_table_go_on(
    release, cassandra, kafka, spark, tmp_path, monkeypatch
):
    root, url, tag = tmp_path / "old projects", cassandra.new_keyspace(), frozen.new_tag()
    text = frozen.thaw(release, root, kafka, tag)
    dumps.restore_cassandra(cassandra, url, text(release / "tills.cql"))
    for name, value in frozen.environment(kafka, "", tag, url).items():
        monkeypatch.setenv(name, value)

    def select(query):
        with frozen.connect(root / "tills" / "tills.db") as models:
            return sorted(models.execute(f"SELECT {query}"))

    generations = select("id FROM _gapless_generations")
    with gapless.open(root / "tills") as project:
        events, sales = code.module(project.root, "events"), project.log("sales")
        receipts = user.append(
            sales,
            (3, "till-3", events.Sold(cents=4000, scan=b"")),  # the release stored this one
            (5, "till-1", events.Sold(cents=600, scan=b"yz")),
            (6, "till-3", events.Sold(cents=7, scan=b"")),
        )
        places = [(each.added, each.version, each.partition, each.position) for each in receipts]
        assert places == [(0, 1, 0, 1), (1, 3, 1, 4), (1, 2, 0, 3)]
        [in_pieces] = sales.read("till-2")
        assert in_pieces.event.scan == random.Random(1).randbytes(17_000)
        takings, version, evolved = user.load(sales, "till-1", events.evolve)
        assert (takings.cents, version, evolved) == (621, 3, 1)

        command(project, "run", "--once")
        command(project, "audit")
        assert project.store.notes.all("heals") == project.models.notes.all("heals") == {}

    assert select("* FROM takings") == [
        ("till-1", 621, 3),
        ("till-2", 300, 17_000),
        ("till-3", 4007, 0),
        ("till-4", 50000, 0),
    ]
    assert select("id FROM _gapless_generations") == generations
    keys = [[r["key"][-1] for r in frozen.read(kafka, f"sales-{tag}", p)] for p in (0, 1)]
    assert keys == [list("343"), list("1121")]
