"""Runs a fixture's project with this release, and saves all that it wrote beside the project.

    python -m tests.compatibility.write_fixture tests/fixtures/release-X.Y

A released version's fixture is never written again. It starts a Kafka broker, unless
GAPLESS_TEST_KAFKA names one, and PostgreSQL.
"""

import os
import shutil
import sys
from contextlib import ExitStack, chdir, closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
from confluent_kafka.admin import AdminClient, NewTopic

import gapless
from gapless.cli.main import application
from gapless.core import ports
from gapless.kafka.local.cluster import Cluster
from gapless.schema import code
from tests.compatibility import frozen, user
from tests.servers import Postgres

_WRITTEN = ("lake", "kafka-clients.json", "orders", "members", "loans", "prices.toml", "stock.toml")


def command(*arguments, statuses=(0,)):
    status = application()(arguments, prog_name="gapless", standalone_mode=False) or 0
    assert status in statuses, f"gapless {' '.join(arguments)} exited with {status}"


def write(root, bootstrap, postgres, tag):
    with psycopg.connect(postgres) as shop:
        shop.execute("CREATE TABLE stock (id int PRIMARY KEY, product text)")
        shop.execute("INSERT INTO stock VALUES (1, 'tea'), (2, 'milk')")
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(f"clicks-{tag}", 1)])[f"clicks-{tag}"].result()
    clicks = {"a": '{"page":"/","seconds":5}', "b": '{"page":"/","seconds":"long"}'}
    clicks["c"] = '{"page":"/tea","seconds":7}'
    frozen.produce(
        bootstrap, [{"topic": f"clicks-{tag}", "key": k, "value": v} for k, v in clicks.items()]
    )
    command("schema", "save")
    command("import", "prices.csv", "--log", "prices", "--stream", "product")
    with gapless.open() as project:
        lend(project)
        serve(project, root, tag)
    command("erase", "members", "--stream", "ed", "--yes")
    command("erase", "members", "--stream", "di", "--field", "email", "--yes")
    command("group", "pause", f"books-{tag}")
    with closing(gapless.Producer(nowhere(), spool=root / "spool.db", timeout=1)) as producer:
        producer.send(f"clicks-{tag}", '{"page":"/tea","seconds":30}', "d", {"via": "spool"})
    command("audit")
    command("doctor", statuses=(0, 1))


def lend(project):
    events = code.module(project.root, "events")
    homes = {"ann": "Oslo", "bob": "Rome", "cy": "Lima", "di": "Pune", "ed": "Oslo"}
    for day, (name, city) in enumerate(homes.items(), start=1):
        joined = events.Joined(name=name, city=city, email=f"{name}@example.com")
        user.append(project.log("members"), (day, name, joined))
    loans = [("ann", 100), ("ann", 30), ("bob", 200), ("cy", 50), ("ed", 7000)]
    for day, (member, cents) in enumerate(loans, start=1):
        lent = events.Lent(member=member, cents=cents)
        user.append(project.log("loans"), (day, f"loan-{day}", lent))


def serve(project, root, tag):
    sys.path.insert(0, str(root))
    orders = project.log("orders")
    import events
    import service

    for day, (stream, event) in enumerate(
        [
            ("order-1", events.PlacedV1(customer="ann", euros=1)),
            ("order-1", events.Tipped(customer="ann", cents=20)),
            ("order-2", events.Placed(customer="bob", cents=300)),
            ("order-3", events.Refunded(customer="ann", cents=-40)),
        ],
        start=1,
    ):
        time = datetime(2024, 1, day, tzinfo=UTC)
        orders.append(stream, event, id=f"day-{day}", time=time, metadata={"shop": "Zürich"})
    orders.load("order-1", service.evolve, snapshot_after=1)
    command("run", "--once")
    command("snapshot", "averages")
    service.mailer(tag, [], fails_on_refunds=True).run(project, once=True)
    service.bookkeeper(tag, f"sqlite:///{root}/books.db").run(project, once=True)


def nowhere():
    """A free port on loopback, so that what is sent stays in the spool."""
    return {"bootstrap.servers": f"127.0.0.1:{ports.pick(1)[0]}"}


def main(fixture):
    with ExitStack() as stack:
        folder, tag = Path(stack.enter_context(TemporaryDirectory())), frozen.new_tag()
        root = folder / "project"
        shutil.copytree(fixture / "project", root, ignore=shutil.ignore_patterns(*_WRITTEN))
        postgres = stack.enter_context(Postgres()).new_database()
        bootstrap = os.environ.get("GAPLESS_TEST_KAFKA")
        bootstrap = bootstrap or stack.enter_context(Cluster(folder / "kafka")).bootstrap
        os.environ.update(frozen.environment(bootstrap, postgres, tag))
        with chdir(root):
            write(root, bootstrap, postgres, tag)
        shutil.rmtree(fixture / "project")
        frozen.freeze(root, bootstrap, tag, fixture)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
