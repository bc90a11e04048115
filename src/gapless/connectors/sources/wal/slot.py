"""Manages the replication slot and the publication that a database's captured sources share."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from xxhash import xxh32_hexdigest

from gapless.connectors.sources.postgres import postgres_url
from gapless.core.database import Database, connect, identifier
from gapless.core.database.postgres_server import PostgresServer
from gapless.core.database.silence import Activity
from gapless.core.settings.sources import SourceSettings
from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable

_SLOTS = """
    SELECT slot_name, (confirmed_flush_lsn - '0/0')::int8,
        (pg_current_wal_lsn() - restart_lsn)::int8, active, wal_status = 'lost'
            OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
    FROM pg_replication_slots s
    WHERE database = current_database() AND starts_with(slot_name, 'gapless_') ORDER BY 1
"""
_SERVER = """
    SELECT concat_ws(' ', system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), oid)
    FROM pg_control_system(), pg_database WHERE datname = current_database()
"""
_PUBLICATION = """
    SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
    FROM pg_publication WHERE pubname = $1
"""
# The last column tells whether PostgreSQL refuses the application's updates while it is published.
_MEMBERS = """
    SELECT c.oid, c.oid::regclass::text,
        coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL,
        EXISTS (
            WITH RECURSIVE tree AS (
                SELECT c.oid UNION SELECT inhrelid FROM pg_inherits
                JOIN tree ON inhparent = tree.oid AND c.relkind = 'p')
            SELECT FROM tree JOIN pg_class p USING (oid) WHERE p.relkind = 'r' AND CASE
                WHEN p.relreplident = 'f' THEN current_setting('server_version_num')::int >= 180000
                    AND EXISTS (SELECT FROM pg_attribute
                        WHERE attrelid = p.oid AND attgenerated <> '' AND NOT attisdropped)
                ELSE NOT EXISTS (SELECT FROM pg_index
                    WHERE indrelid = p.oid AND indimmediate AND CASE p.relreplident
                        WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) END)
    FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid
    WHERE r.prpubid = (SELECT oid FROM pg_publication WHERE pubname = $1)
"""
_OPTIONS = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)"
_OLDEST_VERSION = 130_000
_RELEASE_SECONDS = 5.0


class SlotState(NamedTuple):
    name: str
    confirmed: int | None
    """The server sends nothing that committed before this. It is None while the slot is made."""
    retained_bytes: int | None
    is_active: bool
    is_lost: bool | None
    """Whether the server has removed WAL that it needs."""


def slots_of(database: Database) -> list[SlotState]:
    """The slots that any Gapless project has in this database."""
    return [SlotState(*row) for row in database.rows(_SLOTS)]


def address(settings: SourceSettings) -> str:
    options = PostgresServer(postgres_url(settings)).options
    database = options.get("dbname", options.get("user", ""))
    return f"{options.get('host', 'local')}:{options.get('port', 5432)}/{database}"


def by_database(sources: Mapping[str, SourceSettings]) -> dict[str, list[str]]:
    """The names of the captured sources, by the addresses of their databases."""
    groups = defaultdict(list)
    for name, settings in sorted(sources.items()):
        if settings.capture:
            groups[address(settings)].append(name)
    return dict(groups)


class Slot:
    """The slot and the publication have one name, from the store's identity and the database."""

    def __init__(self, settings: SourceSettings, store_identity: str) -> None:
        self.url = postgres_url(settings)
        self.database = connect(self.url)
        self.close = self.database.close
        try:
            [(name, self._user)] = self.database.rows("SELECT current_database(), current_user")
            self._check_server()
        except BaseException:
            self.close()
            raise
        self.name = f"gapless_{store_identity}_{xxh32_hexdigest(name.encode())}"

    def server(self) -> str:
        """Identifies the cluster, its timeline and the database."""
        return str(self.database.rows(_SERVER)[0][0])

    def state(self) -> SlotState | None:
        return next((each for each in slots_of(self.database) if each.name == self.name), None)

    def mark(self) -> int:
        """Returns an LSN that is after every commit so far, and that a stream will soon reach.

        A stream gets only flushed WAL, and a commit can be visible before that. So this commits.
        """
        with self.database.transaction():
            self.database.execute("SET LOCAL synchronous_commit = local")
            emit = "SELECT (pg_logical_emit_message(true, 'gapless', '') - '0/0')::int8"
            return int(self.database.rows(emit)[0][0])

    def ensure(self) -> int:
        """Creates the slot if it is missing or lost, and returns its confirmed LSN."""
        if (state := self.state()) and state.is_lost:
            self.drop()
        try:
            if not state or state.is_lost:
                create = "SELECT FROM pg_create_logical_replication_slot($1, 'pgoutput')"
                self.database.execute(create, self.name)
        except Denied as error:
            raise self.needs_replication() from error
        except Unavailable as error:
            if "lock timeout" not in str(error):
                raise
            raise Unavailable(
                f"{self.database} creates a slot only when the transactions that are writing have "
                "ended. Find the long one in pg_stat_activity."
            ) from error
        if not (state := self.state()) or state.confirmed is None:
            raise Unavailable(f"{self.database} is still creating the slot {self.name}.")
        return state.confirmed

    def drop(self) -> None:
        deadline = time.monotonic() + _RELEASE_SECONDS
        while (state := self.state()) and state.is_active and time.monotonic() < deadline:
            time.sleep(0.05)
        if state:
            self.database.execute("SELECT pg_drop_replication_slot($1)", self.name)

    def publish(self, tables: Mapping[int, str]) -> dict[int, GaplessError]:
        """Adds these tables, which are quoted names by OID. Returns why any could not be added."""
        found = self.database.rows(_PUBLICATION, self.name)
        members = self.database.rows(_MEMBERS, self.name)
        is_filtered = {oid: is_filtered for oid, _, is_filtered, _ in members}
        alter, statements = f"ALTER PUBLICATION {self.name}", []
        if not found:
            statements.append(f"CREATE PUBLICATION {self.name} WITH {_OPTIONS};")
        elif not found[0][0]:
            statements.append(f"{alter} SET {_OPTIONS};")
        missing = [oid for oid in tables if is_filtered.get(oid, True)]
        affected = list(tables) if statements else missing
        for oid in missing:
            statements += [f"{alter} DROP TABLE ONLY {tables[oid]};"] * (oid in is_filtered)
            statements.append(f"{alter} ADD TABLE ONLY {tables[oid]};")
        try:
            if affected:
                self.database.execute(" ".join(statements))
        except Denied:
            refusal = Denied(
                f"{self.database} does not let {self._user} publish its tables. Have an "
                f"administrator run this in that database: {' '.join(statements)}"
            )
            return dict.fromkeys(affected, refusal)
        return {}

    def unpublish(self, kept: Collection[int] | None = None) -> None:
        """Removes the tables that have lost their replica identity, and any that are not `kept`."""
        for oid, name, _, fails_writes in self.database.rows(_MEMBERS, self.name):
            if fails_writes or (kept is not None and oid not in kept):
                statement = f"ALTER PUBLICATION {self.name} DROP TABLE ONLY {name};"
                try:
                    self.database.execute(statement)
                except Denied:
                    if fails_writes:
                        raise Denied(
                            f"{name} has no usable replica identity, so its updates fail while it "
                            f"is published. Make a primary key its identity, or run: {statement}"
                        ) from None

    def has_unread_changes(self) -> bool:
        """Whether the slot, which nobody is reading, has a change to send."""
        peek = (
            "SELECT FROM pg_logical_slot_peek_binary_changes($1::text::name, NULL, 10000, "
            "'proto_version', '1', 'publication_names', $1) "
            "HAVING count(*) >= 10000 OR bool_or(chr(get_byte(data, 0)) IN ('I', 'U', 'D', 'T'))"
        )
        return bool(self.database.execute(peek, self.name))

    def activity(self, pid: int) -> Activity:
        """Whether the server's end of a silent stream is busy, as with a large transaction."""
        busy = (
            "SELECT FROM pg_stat_activity WHERE pid = $1 AND wait_event_type IS DISTINCT "
            "FROM 'Client'"
        )
        return Activity.WORKING if self.database.execute(busy, pid) else Activity.STOPPED

    def needs_replication(self) -> Denied:
        return Denied(
            f"{self.database} does not let {self._user} read its WAL. Have an administrator run: "
            f"ALTER ROLE {identifier(self._user)} REPLICATION;"
        )

    def _check_server(self) -> None:
        [(level, version, is_standby)] = self.database.rows(
            "SELECT current_setting('wal_level'), current_setting('server_version_num')::int, "
            "pg_is_in_recovery()"
        )
        if version < _OLDEST_VERSION:
            raise InvalidInput(f"{self.database} is older than version 13. Upgrade it, or poll.")
        if is_standby:
            raise Unavailable(
                f"{self.database} is a standby. Check that its URL names the primary."
            )
        if level != "logical":
            raise InvalidInput(
                f"{self.database} has wal_level = {level}, so its changes cannot be captured. Have "
                "an administrator run `ALTER SYSTEM SET wal_level = logical;` and restart it."
            )
