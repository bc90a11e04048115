"""From an application's database to a join that equals PostgreSQL's own answer."""

import re
import shlex
import tomllib
from collections import Counter
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

from gapless.connectors.sources.progress import SourceCheckpoint
from gapless.core import journal
from tests import pgbench
from tests.servers import eventually

ROOT = Path(__file__).parents[4]
EXAMPLE = ROOT / "examples" / "shop_database"


def own_topics(rig, logs):
    rig.settings["logs"] = {log: {"topic": f"{log}_{uuid4().hex}"} for log in logs}
    rig.reopen()


def test_the_commands_of_the_page_give_its_table_and_the_example(captured, monkeypatch):
    rig, page = captured.rig, (ROOT / "docs/start/database.md").read_text()
    monkeypatch.setenv("DATABASE_URL", captured.url)
    captured.sql((EXAMPLE / "shop.sql").read_text(), "CREATE TABLE keyless (n int)")
    own_topics(rig, ["orders", "customers"])
    follow = shlex.split(re.search(r"^gapless (follow .*)", page, re.M)[1])
    status, refusal = rig.cli(*follow, "keyless")
    assert status == 2 and "keyless has no primary key" in refusal
    assert rig.cli(*follow)[0] == 0
    declared, example = (
        tomllib.loads((f / "gapless.toml").read_text()) for f in (rig.root, EXAMPLE)
    )
    assert declared["sources"] == example["sources"]

    query = re.search(r'echo "(.*?)"', page, re.S)[1]
    assert query.split() == (EXAMPLE / "projections/exposure.sql").read_text().split()
    (rig.root / "projections/exposure.sql").write_text(query)
    assert rig.cli("run", "--once")[0] == 0
    command, shown = re.search(r"\$ gapless (query .*?)\n(.*?)```", page, re.S).groups()
    printed = rig.cli(*shlex.split(command))[1]
    assert re.findall(r"[\w.]+", printed) == re.findall(r"[\w.]+", shown)

    captured.sql(re.search(r"`(UPDATE .*?)`", page)[1])
    assert rig.cli("run", "--once")[0] == 0
    totals = {country: Decimal(total) for country, total in rig.rows("exposure")}
    assert totals == {"NL": 5, "UK": Decimal("60.49")}


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_pgbench_under_kills_of_gapless_and_postgres(rig, spark):
    with pgbench.logical_postgres() as server:
        bench = pgbench.Pgbench(server)
        rig.settings["sources"] = {
            name: {"url": bench.url, "table": table, "capture": "wal"}
            | {"chunk_rows": 10_000, "connections": 1}
            for name, table in pgbench.TABLES.items()
        }
        own_topics(rig, pgbench.TABLES)
        status, refusal = rig.cli("follow", bench.url, "pgbench_history")
        assert status == 2 and "no primary key" in refusal
        bench.sql(pgbench.KEY_FOR_HISTORY)
        rig.define("tills", pgbench.QUERY.format(**{n: f"latest.{n}" for n in pgbench.TABLES}))

        def progress(name):
            return SourceCheckpoint(rig.project.store.notes, name).progress

        def run_until(condition):
            with rig.spawn("run", spark=spark) as process:
                try:
                    condition()
                    assert process.poll() is None, process.stderr.read()
                finally:
                    process.kill()

        def more_changes():
            before = progress("branches").events
            eventually(lambda: progress("branches").events > before + 100, 300)

        def crash_postgres():
            more_changes()
            server.kill()
            server.start()
            more_changes()

        with bench.working(60, rate=50) as errors:
            run_until(
                lambda: eventually(lambda: getattr(progress("accounts").load, "after", 0), 300)
            )
            assert not progress("accounts").loads
            run_until(crash_postgres)
            run_until(lambda: (eventually(lambda: rig.rows("tills"), 600), crash_postgres()))
            run_until(more_changes)
        assert errors  # pgbench met the crashes
        assert rig.run() == []

        assert Counter(tuple(map(int, row)) for row in rig.rows("tills")) == bench.answer()
        assert len(bench.answer()) == 10
        [(transactions,)] = bench.sql("SELECT count(*) FROM pgbench_history")
        heads = rig.project.store.heads("history").values()
        assert sum(head.position for head in heads) == transactions
        assert not any("source" in subject for subject in journal.heals(rig.project.store.notes))
        assert rig.cli("audit")[0] == 0
