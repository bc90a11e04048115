"""Reads the durability settings of the store's and the read models' servers."""

from contextlib import closing
from importlib import resources
from pathlib import Path

from gapless.core.database import connect
from gapless.errors import InvalidInput
from gapless.ops.doctor.facts import Config, DatabaseFacts

_CASSANDRA = "cassandra://"
# Our own sessions turn synchronous_commit on. These are the values that any other session gets.
_POSTGRES = """
    SELECT name, setting, source FROM pg_settings
    WHERE name IN ('synchronous_commit', 'fsync', 'full_page_writes')
"""
_COMMIT_LOG = "SELECT value FROM system_views.settings WHERE name = 'commitlog_sync'"


def durability(url: str, part: str) -> list[DatabaseFacts]:
    """A server's durability facts. SQLite has none, as Gapless sets them on every connection."""
    if url.startswith(_CASSANDRA):
        return _cassandra(url)
    if url.startswith("sqlite:"):
        return []
    with closing(connect(url)) as database, database.snapshot():
        database.execute("SET LOCAL synchronous_commit TO DEFAULT")
        rows = database.rows(_POSTGRES)
    config = Config({name: value for name, value, _ in rows})
    config["source"] = next(source for name, _, source in rows if name == "synchronous_commit")
    return [DatabaseFacts(f"[{part}] {database}", "postgres", config, is_store=part == "store")]


def has_tables(url: str, part: str) -> bool:
    """Whether the tables exist. Ask this first, as opening a database creates or migrates them."""
    if url.startswith(_CASSANDRA):
        return _has_keyspace(url)
    if url.startswith("sqlite:///") and not Path(url.removeprefix("sqlite:///")).exists():
        return False
    with closing(connect(url)) as database:
        if not database.columns("_gapless_formats"):
            return False
        found = database.rows("SELECT version FROM _gapless_formats WHERE part = $1", part)
    package = "gapless.store" if part == "store" else "gapless.tables.models"
    steps = resources.files(package).joinpath("migrations").iterdir()
    if found and found[0][0] < sum(step.name.endswith(".sql") for step in steps):
        raise InvalidInput(
            f"{database} has an older {part} format, and the doctor changes nothing. Run "
            "`gapless status` first, which migrates it."
        )
    return bool(found)


def _cassandra(url: str) -> list[DatabaseFacts]:
    from gapless.store.cassandra import address, session

    with closing(session.CassandraSession(address.parse(url))) as cql:
        return [
            DatabaseFacts(
                f"[store] Cassandra node {node.endpoint}",
                "cassandra",
                Config(commitlog_sync=cql.ask_node(node, _COMMIT_LOG)[0][0])
                if node.is_up and node.datacenter == cql.datacenter
                else Config(),
                is_store=True,
            )
            for node in cql.nodes
        ]


def _has_keyspace(url: str) -> bool:
    from gapless.store.cassandra import address, migrating, session

    with closing(session.CassandraSession(address.parse(url))) as cql:
        return migrating.replication(cql) is not None
