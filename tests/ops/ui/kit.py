"""A project whose databases hold what a pipeline would leave there, made without Kafka or Spark."""

import json
import threading
from contextlib import ExitStack, chdir, contextmanager, suppress
from http.client import HTTPConnection
from uuid import uuid4

import pyarrow as pa
import tomli_w
from typer.testing import CliRunner

from gapless.cli.main import application
from gapless.core.events import JSON, Append, NewEvent
from gapless.core.lease import Lease
from gapless.errors import Unavailable
from gapless.kafka.truncation import Checkpoint, OffsetHistory
from gapless.ops.ui.access import Access
from gapless.ops.ui.board import Board
from gapless.ops.ui.server import Server
from gapless.schema import log_schema
from gapless.store.relay.progress import ProgressStore
from gapless.tables.changes import Changes
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.models import Role
from gapless.tables.models.shape import Column, Shape
from gapless.tables.projections import definitions

MARKUP = '<img src=x onerror="document.title=1"></pre><script>document.title=1</script>&amp;'


class Shop:
    """Its one log is `sales`, of one partition."""

    def __init__(self, root, **settings):
        self.root, self.settings = root, {"logs": {"sales": {"partitions": 1}}} | settings
        (root / "projections").mkdir(parents=True)
        self.save()
        log_schema.save(root, "sales", {"amount": log_schema.parse_type("bigint")})
        self.project = ProjectContext(root)

    def save(self):
        (self.root / "gapless.toml.new").write_text(tomli_w.dumps(self.settings))
        (self.root / "gapless.toml.new").replace(self.root / "gapless.toml")

    def append(self, stream, *payloads, type="Sold", content_type=JSON, metadata=""):
        store = self.project.store
        store.create_log("sales", self.project.settings.log("sales"))
        events = [
            NewEvent(uuid4().hex, type, each, content_type=content_type, metadata=metadata)
            for each in payloads
        ]
        store.append("sales", [Append(stream, events)])
        return store.read_stream("sales", stream)[-len(events) :]

    def relay(self):
        store = self.project.store
        checkpoint = Checkpoint(position=store.heads("sales")[0].position)
        ProgressStore(store, "sales").reset(lambda *_: OffsetHistory("id", (checkpoint,)))

    def define(self, name, log="sales", query=None):
        (self.root / "projections" / f"{name}.sql").write_text(query or f"SELECT amount FROM {log}")

    def apply(self, name, position, hold=None, aside=(), query=None, shape=None, rows=None):
        """Commit a batch that ends at a position."""
        self.define(name, query=query)
        project, models = self.project, self.project.models
        fingerprint = definitions.load(self.root, project.settings).get(name).fingerprint
        shape = shape or Shape((Column("amount", "bigint"),), None)
        rows = pa.table({"amount": [0]}) if rows is None else rows
        generations.begin(models, name, Role.LIVE, fingerprint, shape, Changes(rows))
        cursor = Cursor(project.store.head_at("sales", 0, position), hold=hold)
        with models.changing(name) as live:
            models.save_cursors(live, {"sales": {0: cursor}})
            models.quarantine(live).put(aside)

    @contextmanager
    def running(self, *jobs):
        """Hold the leases that workers would, such as `relay sales` and `projection totals`."""

        def resign(lease):
            with suppress(Unavailable):  # its database may have been restarted
                lease.resign()

        with ExitStack() as leases:
            for job in jobs:
                is_models = job.startswith(("projection", "sink"))
                lease = Lease((self.project.models if is_models else self.project.store).notes, job)
                lease.share(1)
                leases.callback(resign, lease)
            yield

    def status(self, *options):
        """The exit status and the output of `gapless status`."""
        with chdir(self.root):
            result = CliRunner().invoke(application(), ["status", *options], catch_exceptions=False)
        return result.exit_code, " ".join(result.stdout.split())

    @contextmanager
    def serving(self, token=None, port=0):
        with ProjectContext(self.root) as project:
            board = Board(project)
            with Server(Access("127.0.0.1", token), port, board.routes) as server, board:
                threading.Thread(target=server.serve_forever, args=(0.01,)).start()
                try:
                    yield Site(server.server_address[1])
                finally:
                    server.shutdown()


class Site:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/"

    def request(self, path, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def json(self, path="/api/state", **headers):
        return json.loads(self.request(path, **headers)[2])

    def server(self, name):
        return next(each for each in self.json()["servers"] if each["name"] == name)

    def nodes(self):
        return {node["id"]: node for node in self.json()["flow"]["value"] or ()}


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1360, "height": 900})
