"""Another team's topic, a project that reads it, and a stand-in for their Schema Registry."""

import json
import threading
import tomllib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from gapless.schema import log_schema
from gapless.tables.context import ProjectContext
from tests.projector.pipeline.rig import Rig
from tests.servers import eventually

TOTAL = "SELECT sum(amount) AS total, count(*) AS n FROM pay"
AMOUNTS = "SELECT amount FROM pay"
VALUE = SerializationContext("pay", MessageField.VALUE)


class Theirs(Rig):
    """The topic is named `pay` in the project. Only plain clients write to it."""

    def __init__(self, root, bootstrap, partitions=1, config=None, **options):
        super().__init__(root, bootstrap, **options)
        del self.settings["logs"]
        self.reopen()
        self.create(partitions, config)

    def create(self, partitions=1, config=None):
        config = {"retention.ms": "-1", **(config or {})}
        topic = NewTopic(self.topic, partitions, config=config)
        self.admin.create_topics([topic])[self.topic].result()
        self.await_leaders(partitions)

    def await_leaders(self, partitions):
        def are_ready():
            try:
                return all(self.end(partition) >= 0 for partition in range(partitions))
            except KafkaException:  # a client that has failed keeps its stale metadata
                self.admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
                return False

        eventually(are_ready)

    def end(self, partition=0):
        place = TopicPartition(self.topic, partition)
        return self.admin.list_offsets({place: OffsetSpec.latest()})[place].result().offset

    def declare(self, columns=None, **section):
        columns = columns or {"amount": "bigint"}
        log_schema.save(
            self.root, "pay", {name: log_schema.parse_type(t) for name, t in columns.items()}
        )
        self.settings["topics"] = {"pay": {"topic": self.topic, **section}}
        self.reopen()
        return self

    def save(self, *options):
        """Declare it with `inspect --save`, and go on from the file that this wrote."""
        status, output = self.cli("inspect", self.topic, "--save", "--name", "pay", *options)
        assert status == 0, output
        self.settings |= tomllib.loads((self.root / "gapless.toml").read_text())
        self.close()
        self.project = ProjectContext(self.root)
        return output

    def producer(self, **properties):
        return Producer({"bootstrap.servers": self.bootstrap, "log_level": 0, **properties})

    def send(self, *values, key=None, partition=0, timestamp=0, producer=None, headers=None):
        """Each is an amount, a dict, a list, bytes or None; or a key and one of those."""
        failures, producer = [], producer or self.producer()
        for each in values:
            own_key, value = each if isinstance(each, tuple) else (key, each)
            value = {"amount": value} if isinstance(value, int) else value
            producer.produce(
                self.topic,
                json.dumps(value).encode() if isinstance(value, dict | list) else value,
                own_key,
                partition,
                timestamp=timestamp,
                headers=headers,
                on_delivery=lambda error, _: error and failures.append(error),
            )
        assert (producer.flush(60), failures) == (0, [])

    def amounts(self, table="amounts"):
        return sorted(amount for (amount,) in Counter.elements(self.rows(table)))

    def audited(self, name):
        [model] = self.json("audit", name)["models"]
        differs = model["missing"] or model["unexpected"] or model["fault"]
        return model["unverifiable"] or ("differs" if differs else "equal")


def avro(registry, **fields):
    members = [{"name": name, "type": of} for name, of in fields.items()]
    text = json.dumps({"type": "record", "name": "Pay", "fields": members})
    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), text)
    return lambda **values: serializer(values, VALUE)


class RegistryStandIn(ThreadingHTTPServer):
    """The few calls of the Schema Registry's REST API that serializers and readers make.

    Like the real one, it gives a Protobuf schema as a descriptor only under format=serialized. It
    also takes the one call with which Apicurio's converter registers a schema.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.failure, self.refused = [], {}, None, 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, path, query, body):
        if self.failure:
            self.refused += 1
            return self.failure, {"error_code": self.failure * 100 + 1, "message": "No."}
        match path:
            case ["subjects", subject, *_] if body:
                posted = {
                    key: body[key]
                    for key in ("schema", "schemaType", "references")
                    if body.get(key)
                }
                self.schemas += [posted] * (posted not in self.schemas)
                id, versions = self.schemas.index(posted) + 1, self.subjects.setdefault(subject, [])
                versions += [id] * (id not in versions)
                return 200, posted | {
                    "id": id,
                    "guid": str(UUID(int=id)),
                    "subject": subject,
                    "version": versions.index(id) + 1,
                }
            case ["apis", "registry", "v2", "groups", _, "artifacts"]:
                id = self.answer(["subjects", "any"], {}, {"schema": json.dumps(body)})[1]["id"]
                return 200, {"id": "any", "version": "1", "contentId": id, "globalId": id}
            case ["schemas", "guids", guid]:
                return self.answer(["schemas", "ids", UUID(guid).int], query, body)
            case ["subjects", subject, "versions", version]:
                id = self.subjects[subject][int(version) - 1]
                return 200, self._form(id, query) | {
                    "id": id,
                    "subject": subject,
                    "version": int(version),
                }
            case ["schemas", "ids", id] if int(id) <= len(self.schemas):
                return 200, self._form(int(id), query)
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _form(self, id, query):
        found = self.schemas[id - 1]
        is_text = found.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]
        return found | {"schema": 'syntax = "proto3";'} if is_text else found


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        path = list(map(unquote, url.path.strip("/").split("/")))
        status, answer = self.server.answer(path, parse_qs(url.query), sent and json.loads(sent))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
