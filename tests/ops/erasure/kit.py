"""Looks for a text with plain clients, so that no answer rests on the code under test."""

import subprocess
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
from confluent_kafka.admin import AdminClient

from tests.compatibility import frozen

FIXTURE = Path(__file__).parents[2] / "fixtures" / "addresses-0.1"
NEEDLE = "Quincefield"
ADDRESS = f"{NEEDLE} Cottage"


def in_files(root):
    """Every byte of every file counts, and a Parquet file is also read uncompressed."""
    found = set()
    for file in (each for each in root.rglob("*") if each.is_file()):
        unpacked = str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else ""
        # Closing a SQLite file in this process would drop the locks of its connections.
        if subprocess.call(["grep", "-qF", NEEDLE, file]) == 0 or NEEDLE in unpacked:
            found.add(file.relative_to(root).as_posix())
    return found


def in_topics(bootstrap, word):
    """Of the topics with this word in their names."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    return {
        name
        for name, topic in admin.list_topics(timeout=30).topics.items()
        if word in name
        if any(NEEDLE in str(r) for p in topic.partitions for r in frozen.read(bootstrap, name, p))
    }


def in_tables(url):
    is_sqlite = url.startswith("sqlite")
    names = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    names = "SELECT name FROM sqlite_master WHERE type = 'table'" if is_sqlite else names
    with frozen.connect(url.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(url) as c:
        tables = [name for (name,) in c.execute(names)]
        return {t for t in tables if NEEDLE in str(c.execute(f'SELECT * FROM "{t}"').fetchall())}


def in_rig(rig):
    urls = [rig.settings[part]["url"] for part in ("store", "models")]
    tables = [in_tables(url) for url in urls if url.startswith(("sqlite", "postgres"))]
    return in_topics(rig.bootstrap, rig.topic).union(*tables)
