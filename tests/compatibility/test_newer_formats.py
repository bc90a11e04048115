"""Each format, as a later release might write it: another version, and nothing else familiar."""

import sqlite3
from contextlib import closing

import pytest
from confluent_kafka import Message

from gapless.client.consumer import dead_letters
from gapless.client.consumer import formats as client_formats
from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.cursors import Cursors
from gapless.client.consumer.group_pauses import Pause
from gapless.client.producer.spool import Spool
from gapless.connectors.sinks import formats as sink_formats
from gapless.connectors.sources.progress import SourceCheckpoint
from gapless.connectors.topics.ingestion import IngestCheckpoint
from gapless.core.database import connect
from gapless.core.database.notes import SqlNotes
from gapless.core.settings import LogSettings
from gapless.errors import NewerFormat
from gapless.kafka import record_format
from gapless.kafka.local.layout import ClusterLayout
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import open_windows
from gapless.kafka.truncation import OffsetHistory
from gapless.ops.doctor.clients import record
from gapless.schema import log_schema, versions
from gapless.store import SqlStore, identity
from gapless.store.relay.progress import ProgressStore
from gapless.tables.models.models import Models
from tests.compatibility import frozen

OWN, SHARED = '{"format": 99, "progress": 0, "trails": 0}', '{"gapless": 99, "trail": 0}'
RECORD = "99 0123456789abcdef 0000 ?"  # every format begins with its log and its partition


class Future:
    """Writes with the version 99, each time into a folder of its own."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "data.db"
        self.url = f"sqlite:///{self.path}"
        self.database = connect(self.url)

    def tables(self, part):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("CREATE TABLE _gapless_formats (part TEXT PRIMARY KEY, version INT)")
            connection.execute("INSERT INTO _gapless_formats VALUES (?, 99)", [part])
        return self

    def note(self, kind, key):
        store = SqlStore(self.database)
        store.create_log("log", LogSettings())
        store.notes.put(kind, key, OWN)
        return store

    def file(self, name, text=OWN):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder

    def message(self, header, text):
        return Message(topic="topic", partition=0, offset=0, headers=[(header, text.encode())])


def open_cursors(url):
    with closing(Cursors(url, "group")) as cursors:
        cursors.prepare()


READERS = {
    "store": lambda f: SqlStore(f.tables("store").database),
    "read models": lambda f: Models(f.tables("models").database),
    "notes": lambda f: SqlNotes(f.tables("notes").database),
    "consumers' table": lambda f: open_cursors(f.tables("consumers").url),
    "spool": lambda f: Spool(f.tables("spool").path),
    "relay": lambda f: ProgressStore(f.note("relayed", "log"), "log").load(),
    "identity": lambda f: identity.load(f.note("identity", "log").notes, "log"),
    "source": lambda f: SourceCheckpoint(f.note("sources", "shop").notes, "shop"),
    "ingest": lambda f: IngestCheckpoint(
        f.note("ingest", "topic log").notes, "topic", "log"
    ).load(),
    "sink": lambda f: sink_formats.decode(OWN, dict, "Table lake"),
    "record": lambda f: record_format.read(f.message("gapless", RECORD)),
    "commit": lambda f: CommittedOffset.decode(SHARED),
    "pause": lambda f: client_formats.decode(SHARED, Pause, "The pause"),
    "dead letter": lambda f: dead_letters.read(f.message("gapless_failure", SHARED)),
    "columns": lambda f: log_schema.load(f.file("schemas/log.toml", "format = 99"), "log"),
    "event type": lambda f: versions.load(f.file("schemas/log/Paid-1.0.json"), "log"),
    "kafka-clients.json": lambda f: record.load(f.file("kafka-clients.json")),
    "local stack": lambda f: ClusterLayout.load(f.file("layout.json") / "layout.json"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_newer_format_is_refused(name, tmp_path):
    future = Future(tmp_path)
    with (
        closing(future.database),
        pytest.raises(NewerFormat, match=r"format 99\b.*Upgrade Gapless"),
    ):
        READERS[name](future)


def test_a_newer_record_is_refused_before_spark_would_pass_over_it(kafka):
    with closing(LogTopic({"bootstrap.servers": kafka}, f"future-{frozen.new_tag()}")) as topic:
        topic.create(1, 1_000_000)
        newer = {"topic": topic.name, "key": "a", "value": "", "headers": [("gapless", RECORD)]}
        frozen.produce(kafka, [newer])
        with pytest.raises(NewerFormat):
            open_windows(topic, {0: OffsetHistory()}, 1_000_000)
