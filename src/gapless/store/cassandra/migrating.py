"""Migrates a keyspace to the format of this release, which is the number of its `.cql` files.

Two nodes that make one table at once would each give it an id of their own, and disagree for good.
So the ids come from a seed that a compare-and-set has chosen.
"""

import re
from pathlib import Path
from uuid import NAMESPACE_OID, UUID, uuid4, uuid5

from gapless.core import formats
from gapless.errors import GaplessError, InvalidInput
from gapless.store.cassandra.session import CassandraSession
from gapless.store.store import ERASED_FORMAT

_FORMATS = (
    "CREATE TABLE IF NOT EXISTS {keyspace}.gapless_formats "
    "(part text PRIMARY KEY, version int, seed uuid)"
)
_OLDEST = 5
_STORE = "WHERE part = 'store'"


def migrate(session: CassandraSession) -> None:
    _refuse_an_old_node(session)
    steps = sorted(Path(__file__).with_name("migrations").glob("*.cql"))
    version = _version(session)
    formats.check(f"The store in {session.address}", version, ERASED_FORMAT)
    if version >= len(steps):
        return
    seed = _begin(session)
    for step in steps[version:]:
        for statement in filter(str.strip, step.read_text("utf-8").split(";\n")):
            session.define(_with_id(statement, seed))
    raise_version(session, len(steps))


def raise_version(session: CassandraSession, version: int) -> None:
    update = f"UPDATE {{keyspace}}.gapless_formats SET version = ? {_STORE} IF version < ?"
    session.rows(update, version, version)


def replication(session: CassandraSession) -> dict[str, int] | None:
    """The keyspace's replicas by datacenter, or None if there is no such keyspace."""
    rows = session.rows(
        "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?",
        session.address.keyspace,
    )
    if not rows:
        return None
    return {
        session.datacenter if name == "replication_factor" else name: int(copies.partition("/")[0])
        for name, copies in rows[0][0].items()
        if name != "class"
    }


def _refuse_an_old_node(session: CassandraSession) -> None:
    for node in session.nodes:
        major = (node.release_version or "").partition(".")[0]
        if major.isdigit() and int(major) < _OLDEST:
            raise InvalidInput(
                f"{session.address} has a node of version {node.release_version}, and a store "
                f"needs Cassandra {_OLDEST} or later. Upgrade the node at {node.address}."
            )


def _version(session: CassandraSession) -> int:
    has_formats = session.rows(
        "SELECT table_name FROM system_schema.tables "
        "WHERE keyspace_name = ? AND table_name = 'gapless_formats'",
        session.address.keyspace,
    )
    select = f"SELECT version FROM {{keyspace}}.gapless_formats {_STORE}"
    try:
        rows = has_formats and session.rows(select)
    except GaplessError as error:  # a node lists a new table a moment before it can read it
        if "gapless_formats does not exist" not in str(error):
            raise
        return 0
    return rows[0][0] if rows else 0


def _begin(session: CassandraSession) -> UUID:
    if replication(session) is None:  # a role may own its keyspace without the right to make one
        near = sum(node.datacenter == session.datacenter for node in session.nodes)
        copies = "".join(
            ", '{}': {}".format(name.replace("'", "''"), number)
            for name, number in session.address.replication(session.datacenter, near).items()
        )
        session.define(
            "CREATE KEYSPACE IF NOT EXISTS {keyspace} "
            f"WITH replication = {{'class': 'NetworkTopologyStrategy'{copies}}}"
        )
    session.define(_with_id(_FORMATS, uuid5(NAMESPACE_OID, session.address.keyspace)))
    session.rows(
        "INSERT INTO {keyspace}.gapless_formats (part, version, seed) "
        "VALUES ('store', 0, ?) IF NOT EXISTS",
        uuid4(),
    )
    rows = session.rows(f"SELECT seed FROM {{keyspace}}.gapless_formats {_STORE}", serial=True)
    seed: UUID = rows[0][0]
    return seed


def _with_id(statement: str, seed: UUID) -> str:
    table = re.search(r"CREATE TABLE IF NOT EXISTS \S+\.(\w+)", statement)
    return f"{statement} WITH ID = '{uuid5(seed, table[1])}'" if table else statement
