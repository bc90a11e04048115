"""Records whose schemas refer to other schemas, in a real Schema Registry."""

import io
import json
import os
import struct

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

from gapless.errors import GaplessError
from gapless.schema.records.registry import Registry
from tests import conda
from tests.peers import apicurio
from tests.projector.foreign_topics.kit import VALUE
from tests.projector.foreign_topics.test_formats import protobuf

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("spark")]
PAYS = [(7, "Oslo"), (2**53 + 1, "Łódź")]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with apicurio.running(tmp_path_factory.mktemp("apicurio")) as url:
        yield url


def register(url, kind, *schemas):
    """Each is a name and a text that refers to the one before. Returns the last one's prefix."""
    client, references = SchemaRegistryClient({"url": url}), []
    for name, text in schemas:
        subject = f"{kind}/{name}"  # as Confluent's serializers name an imported file
        id = client.register_schema(subject, Schema(text, kind, references))
        references = [SchemaReference(name, subject, 1)]
    return struct.pack(">bi", 0, id)


def avro_values(url):
    def record(name, **fields):
        members = [{"name": field, "type": of} for field, of in fields.items()]
        return {"type": "record", "name": name, "fields": members}

    schemas = [
        record("geo.Point", height="int"),
        record("geo.Place", city="string", point=["null", "geo.Point"]),
        record("shop.Pay", amount="long", place="geo.Place"),
    ]
    prefix, named = register(url, "AVRO", *((s["name"], json.dumps(s)) for s in schemas)), {}
    *_, pay = (fastavro.parse_schema(each, named) for each in schemas)
    for amount, city in PAYS:
        value = {"amount": amount, "place": {"city": city, "point": {"height": 1}}}
        fastavro.schemaless_writer(body := io.BytesIO(), pay, value)
        yield prefix + body.getvalue()


def protobuf_values(url):
    """The registry gets text, as from Java's serializer."""
    place = 'syntax = "proto3"; package geo; message Place { string city = 1; }'
    pay = """syntax = "proto3"; package shop;
        import "place.proto"; import "google/protobuf/timestamp.proto";
        message Other { string text = 1; }
        message Pay { int64 amount = 1; bool paid = 2; geo.Place place = 3;
            google.protobuf.Timestamp at = 4; }"""
    prefix = register(url, "PROTOBUF", ("place.proto", place), ("pay.proto", pay))
    second_message, (_, message) = b"\2\2", protobuf()
    for amount, city in PAYS:
        value = message(amount=amount, place={"city": city}, at={"seconds": 86400})
        yield prefix + second_message + value.SerializeToString()


def python_protobuf_values(url):
    """The registry gets descriptors, and gives them back as they are."""
    _, message = protobuf()
    serializer = ProtobufSerializer(message, SchemaRegistryClient({"url": url}))
    for amount, city in PAYS:
        yield serializer(message(amount=amount, place={"city": city}), VALUE)


def json_values(url):
    def of(**properties):
        draft = "http://json-schema.org/draft-07/schema#"
        return json.dumps({"$schema": draft, "type": "object", "properties": properties})

    place = of(city={"type": "string"})
    pay = of(amount={"type": "integer"}, place={"$ref": "place.json"})
    prefix = register(url, "JSON", ("place.json", place), ("pay.json", pay))
    for amount, city in PAYS:
        yield prefix + json.dumps({"amount": amount, "place": {"city": city}}).encode()


@pytest.mark.parametrize(
    "values", [avro_values, protobuf_values, python_protobuf_values, json_values]
)
def test_a_topic_is_inspected_and_read(theirs, url, values, monkeypatch):
    if values is protobuf_values:
        monkeypatch.setenv("PATH", str(conda.installed("libprotobuf") / "bin"), os.pathsep)
    rig = theirs()
    rig.send(*values(url), timestamp=1000)
    rig.save("--registry", url)
    rig.define("pays", "SELECT amount, place.city FROM pay", on_bad_event="quarantine")
    rig.send(b"\0\0\0\x7f\x63 of a schema that is unknown", timestamp=1000)
    assert rig.run() == []
    assert rig.sql("SELECT * FROM pays ORDER BY 1") == PAYS
    [bad] = rig.json("quarantine", "list", "pays")
    assert values is json_values or "not in the Schema Registry" in bad["reason"]


@pytest.mark.parametrize("package", ["", "package shop;"], ids=["not base64", "status 500"])
def test_protobuf_text_without_protoc_says_what_to_install(url, package, monkeypatch, tmp_path):
    text = f'syntax = "proto3"; {package} message Alone {{ int32 number = 1; }}'
    id = int.from_bytes(register(url, "PROTOBUF", (f"alone-{len(package)}.proto", text)))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GaplessError, match="put protoc on the PATH"):
        Registry({"url": url}).writer(id, "protobuf")
