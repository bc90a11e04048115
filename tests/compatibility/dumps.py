"""A PostgreSQL database or a Cassandra keyspace as text, and back, without Gapless."""

import json
import re
import subprocess

import psycopg

from gapless.ops.drills.kit.postgres import programs

_KEYSPACE = "KEYSPACE_NAME"


def dump_postgres(url):
    command = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    # Comments, psql's own commands, and settings that differ between the server's versions.
    return "".join(f"{line}\n" for line in lines if not re.match(r"$|--|\\|SET ", line))


def restore_postgres(url, script):
    with psycopg.connect(url) as connection:
        connection.execute(script)


def dump_cassandra(cassandra, url):
    """Each line is a statement. Tables lose their options, since Gapless sets none."""
    keyspace, lines = url.rpartition("/")[2], []
    for table in cassandra.cql(f"DESCRIBE KEYSPACE {keyspace}")[1:]:
        columns = " ".join(table.create_statement.partition(" WITH ")[0].split())
        lines.append(columns.replace(keyspace, _KEYSPACE))
        for (row,) in cassandra.cql(f"SELECT JSON * FROM {keyspace}.{table.name}"):
            cells = json.dumps({k: v for k, v in json.loads(row).items() if v is not None})
            lines.append(f"INSERT INTO {_KEYSPACE}.{table.name} JSON $${cells}$$ DEFAULT UNSET")
    return "".join(f"{line};\n" for line in lines)


def restore_cassandra(cassandra, url, script):
    keyspace = url.rpartition("/")[2]
    replication = "{'class': 'NetworkTopologyStrategy', 'replication_factor': 1}"
    cassandra.cql(f"CREATE KEYSPACE {keyspace} WITH replication = {replication}")
    for statement in script.replace(_KEYSPACE, keyspace).splitlines():
        cassandra.cql(statement)
