"""An address that release 0.1 has left everywhere is erased, under traffic and through kills."""

import json
import signal
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

import gapless
from gapless.ops.runner.run import Run
from gapless.schema import code
from gapless.tables.models import generations
from gapless.tables.models.models import Role
from tests.compatibility import frozen
from tests.compatibility.user import command
from tests.connectors.sinks.kit import Lake
from tests.ops.erasure.kit import FIXTURE, NEEDLE, in_files, in_tables, in_topics
from tests.projector.pipeline.rig import Rig
from tests.servers import eventually

JOINED = "SELECT o.address, t.cents FROM latest.orders o JOIN totals t ON o._stream = t.customer"
STEPS = ("UPDATE _gapless_events", "SET role = 'live'")


@pytest.fixture
def shop(tmp_path, kafka, spark, warehouse, monkeypatch):
    """The old project, with the places that only this release has."""
    root, tag = tmp_path / "old project", frozen.new_tag()
    frozen.thaw(FIXTURE, root, kafka, tag)
    for name, value in frozen.environment(kafka, "", tag).items():
        monkeypatch.setenv(name, value)
    (root / "projections" / "joined.sql").write_text(JOINED)
    with (root / "gapless.toml").open("a") as file:
        own = "".join(f'{name} = "{value}"\n' for name, value in warehouse.settings.items())
        file.write(f'[sinks.warehouse]\nlog = "orders"\ncommit_every = "1s"\n{own}')
    with gapless.open(root) as project:
        command(project, "run", "--once")
        generations.shadows_of(project.models, ["customers"], Role.LIVE)  # as a killed rebuild's
        yield SimpleNamespace(project=project, root=root, tag=tag)


@contextmanager
def traffic(project):
    """Yields the cents of each acknowledged append."""
    sent, stopping, run = [], threading.Event(), Run(project)
    placed = code.module(project.root, "events").Placed

    def append():
        for cents in count(1):
            project.log("orders").append(
                f"dee-{cents % 3}", placed(address="3 Elm Way", cents=cents)
            )
            sent.append(cents)
            if stopping.wait(0.5):
                return

    run.start()
    (thread := threading.Thread(target=append)).start()
    try:
        yield sent
    finally:
        stopping.set()
        thread.join()
        run.stop()


def rows(shop, query):
    with frozen.connect(shop.root / ".gapless/models.db") as models:
        return Counter(models.execute(query))


@pytest.mark.extended
@pytest.mark.parametrize("is_whole", [False, True])
def test_no_plain_client_finds_the_address_afterwards(shop, kafka, spark, warehouse, is_whole):
    project, tag = shop.project, shop.tag
    tables = in_tables(project.models_url)
    assert tables >= {
        "addresses",
        "customers",
        "joined",
        "retired",
        "_gapless_notes",
        "_gapless_quarantine",
    }
    assert Counter(name.rpartition("_")[0] for name in tables)["_gapless_rows"] == 2
    assert any(name.startswith("_gapless_state") for name in tables)
    assert in_tables(project.store_url) == {"_gapless_events", "_gapless_notes"}
    failed = {f"mailer-{tag}.dead", f"mailer-{tag}.redrive", f"courier-{tag}.retry"}
    assert in_topics(kafka, tag) == {f"orders-{tag}", *failed}
    assert {name.partition("/")[0] for name in in_files(shop.root)} == {
        ".gapless",
        "lake",
        "schemas",
    }
    assert NEEDLE in str(warehouse.records())

    words = (
        "erase",
        "orders",
        "--stream",
        "ada",
        *["--field", "address"] * (not is_whole),
        "--yes",
    )
    with traffic(project) as sent:
        for step in STEPS:
            process = Rig.spawn(shop, *words, aim=f"SIGKILL after {step}", spark=spark)
            assert process.wait() == -signal.SIGKILL, process.communicate()[1]
            process.communicate()
        report = json.loads(command(project, *words, "--json"))
        before = len(sent)
        eventually(lambda: len(sent) > before)
    assert report["complete"]
    assert {place["name"] for place in report["places"]} >= {"lake", "warehouse", "joined", *failed}

    command(project, "run", "--once")
    assert (in_files(shop.root), in_topics(kafka, tag)) == (set(), set())
    assert NEEDLE not in str(warehouse.records())

    homes = {"bob": "7 Mill Lane", "cy": "9 Kiln Row"} | ({} if is_whole else {"ada": None})
    expected = Counter((name, homes[name], cents) for name in homes for cents in (100, 20, -3))
    expected += Counter((f"dee-{cents % 3}", "3 Elm Way", cents) for cents in sent)
    totals = Counter()
    for name, _, cents in expected:
        totals[name] += cents
    for place in (Lake(shop.root / "lake"), warehouse):
        assert place.rows("_stream", "address", "cents") == expected
    for _ in range(2):
        assert rows(shop, "SELECT * FROM addresses") == expected
        assert rows(shop, "SELECT * FROM totals") == Counter(totals.items())
        assert rows(shop, "SELECT _stream, cents FROM customers") == Counter(totals.items())
        assert "erased: 3, with no copy left" in command(project, "audit")
        command(project, "rebuild", "addresses", "totals", "customers")

    service, own = code.module(shop.root, "service"), [] if is_whole else [(None, -3), (None, 20)]
    others = [(homes[name], cents) for name in ("bob", "cy") for cents in (20, -3)]
    state = project.log("orders").load("ada", service.evolve, snapshot_after=1)
    assert state == (None if is_whole else service.Customer(None, 117), 3)
    for group, where, waiting in (("mailer", "place", own), ("courier", "topic", own + others)):
        seen, retry = [], gapless.Retry(attempts=10**6, where=where)
        service.consumer(f"{group}-{tag}", retry, seen).run(project, once=True)
        assert Counter(seen) == Counter(waiting + [("3 Elm Way", cents) for cents in sent])
    assert len(command(project, "dead-letters", "list", f"mailer-{tag}").splitlines()) == 4
