"""Runs the projects in a fixture's `servers` folder with this release, and saves what they wrote.

    python -m tests.compatibility.write_server_fixture tests/fixtures/release-X.Y/servers

`bank` keeps its store and read models in PostgreSQL, `auditor` reads its topic without store
access, and `tills` keeps its store in Cassandra. A released fixture is never written again.
"""

import os
import random
import shutil
import sys
from contextlib import ExitStack, chdir, closing
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
from confluent_kafka.admin import AdminClient

import gapless
from gapless.core.ports import HOST
from gapless.kafka.local.cluster import Cluster
from gapless.schema import code
from tests.cassandra_server import Cassandra, Node
from tests.compatibility import dumps, frozen, user
from tests.compatibility.write_fixture import command
from tests.servers import Postgres


def write_bank(project, bootstrap, postgres, tag):
    events, progress_store = code.module(project.root, "events"), project.log("ledger")

    def paid(customer, cents, fee, note):
        return events.Paid(customer=customer, cents=cents, fee=Decimal(fee), note=note)

    receipts = user.append(
        progress_store,
        (1, "account-1", events.PaidV1(customer="ann", amount=1, currency="EUR")),
        (2, "account-1", paid("ann", 20, "0.5", "tea")),
        (3, "account-2", paid("bob", 300, "1.25", "rent")),
        (5, "account-3", paid("ann", 100, "0.25", "book")),
        (6, "account-4", paid("cy", 0, "0", "gift")),  # bad in `shares`
        (7, "account-4", paid("cy", 50, "0", "bus")),  # parked behind it
        (8, "account-5", paid("di", 0, "0", "sample")),  # bad, and then discarded
        (9, "account-2", events.Closed(customer="bob")),
    )
    assert {receipt.partition for receipt in receipts} == {0, 1}
    progress_store.load("account-1", code.module(project.root, "service").evolve, snapshot_after=1)
    admin = AdminClient({"bootstrap.servers": bootstrap})
    frozen.create(admin, {f"profiles-{tag}": 2, f"visits-{tag}": 1})
    user.send(
        *(bootstrap, f"profiles-{tag}"),
        (0, 1, "ann", {"city": "Oslo"}),
        (0, 2, "bob", {"city": "Rome"}),
        (0, 5, "ann", {"city": "Zürich"}),
        (0, 6, "bob", None),
        (1, 3, "cy", {"city": "Lima"}),
        (1, 4, "di", {"city": "Pune"}),
    )
    user.send(
        *(bootstrap, f"visits-{tag}"),
        (0, 1, "a", {"visit": "v1", "page": "/"}),
        (0, 1, "b", {"visit": "v2", "page": "/tea"}),
        (0, 2, "c", {"visit": "v1", "page": "/"}),
    )
    command("schema", "save")
    command("run", "--once", statuses=(0, 1))
    command("quarantine", "discard", "shares", "--stream", "account-5")
    command("snapshot", "totals")
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("UPDATE overall SET cents = cents + 1")
        command("audit", statuses=(1,))  # so that the stored report has a difference
        connection.execute("UPDATE overall SET cents = cents - 1")
    command("pause", "peaks")
    urls = [postgres, f"sqlite:///{project.root}/streamed.db"]
    with TemporaryDirectory() as checkpoint:
        user.stream_visits(project.spark(), bootstrap, f"visits-{tag}", urls, checkpoint)


def write_tills(project):
    events, sales = code.module(project.root, "events"), project.log("sales")
    scan = random.Random(1).randbytes(17_000)  # too large for a chunk, so it is kept in pieces
    receipts = user.append(
        sales,
        (1, "till-1", [events.Sold(cents=1, scan=b""), events.Sold(cents=20, scan=b"x")]),
        (2, "till-2", events.Sold(cents=300, scan=scan)),
        (3, "till-3", events.Sold(cents=4000, scan=b"")),
        (4, "till-4", events.Sold(cents=50000, scan=b"")),
    )
    assert {receipt.partition for receipt in receipts} == {0, 1}
    sales.load("till-1", events.evolve, snapshot_after=1)
    command("schema", "save")
    command("run", "--once")


def main(fixture):
    with ExitStack() as stack:
        folder, tag = Path(stack.enter_context(TemporaryDirectory())), frozen.new_tag()
        root = folder / "project"
        shutil.copytree(fixture / "project", root, ignore=shutil.ignore_patterns("ledger", "sales"))
        node = stack.enter_context(closing(Node(folder)))
        node.start()
        postgres = stack.enter_context(Postgres()).new_database()
        bootstrap = os.environ.get("GAPLESS_TEST_KAFKA")
        bootstrap = bootstrap or stack.enter_context(Cluster(folder / "kafka")).bootstrap
        cassandra = stack.enter_context(closing(Cassandra(f"{HOST}:{node.port}")))
        keyspace = cassandra.new_keyspace()
        os.environ.update(frozen.environment(bootstrap, postgres, tag, keyspace))
        with chdir(root / "bank"), gapless.open() as project:
            write_bank(project, bootstrap, postgres, tag)
        with chdir(root / "auditor"):
            command("run", "--once")
        node.wait()
        with chdir(root / "tills"), gapless.open() as project:
            write_tills(project)
        shutil.rmtree(fixture / "project")
        frozen.freeze(root, bootstrap, tag, fixture)
        (fixture / "bank.pgsql").write_text(dumps.dump_postgres(postgres), "utf-8")
        (fixture / "tills.cql").write_text(dumps.dump_cassandra(cassandra, keyspace), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
