"""Avro and Protobuf, written by confluent-kafka's serializers."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.text_format import Parse

from gapless.errors import Denied, GaplessError, Unavailable
from gapless.schema.records.registry import Registry
from tests.projector.foreign_topics.kit import VALUE, avro
from tests.servers import eventually

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
PLACE = """name: "place.proto" package: "geo" syntax: "proto3"
message_type { name: "Place" field { name: "city" number: 1 type: TYPE_STRING } }"""
PAY = """name: "pay.proto" package: "shop" syntax: "proto3"
dependency: ["place.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Other" field { name: "text" number: 1 type: TYPE_STRING } }
message_type { name: "Pay"
  field { name: "amount" number: 1 type: TYPE_INT64 }
  field { name: "paid" number: 2 type: TYPE_BOOL }
  field { name: "place" number: 3 type: TYPE_MESSAGE type_name: ".geo.Place" }
  field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" } }"""


def protobuf():
    files, pool = descriptor_pb2.FileDescriptorSet(), descriptor_pool.DescriptorPool()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    for text in (PLACE, PAY):
        Parse(text, files.file.add())
    for file in files.file:
        pool.AddSerializedFile(file.SerializeToString())
    return files, message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Pay"))


@pytest.mark.usefixtures("spark")
def test_each_avro_record_is_read_with_its_own_schema_and_an_outage_only_waits(theirs, registry):
    old = avro(registry, id="int", price=MONEY)
    new = avro(registry, note=["null", "string"], at=INSTANT, price=MONEY, id="long", rate="double")
    at, big = datetime(2024, 3, 31, 1, 30, 0, 1, UTC), 9007199254740993
    rig = theirs()
    rig.send(
        old(id=1, price=Decimal("12345678901234567.89")),
        new(id=big, price=Decimal("0.01"), note="é", at=at, rate=float("-inf")),
        old(id=3, price=Decimal(3)) + b"extra",
        b"\0\0\0\0\x63 of a schema that is unknown",
        old(id=5, price=Decimal(5)),
        timestamp=1000,
    )
    assert "--registry" in rig.cli("inspect", rig.topic, "--save")[1]
    assert "Schema ids: 1, 2, 99" in rig.save("--registry", registry.url)
    rig.define("pays", "SELECT id, price, note, at, rate FROM pay", on_bad_event="quarantine")

    registry.failure = 503
    with rig.running():
        eventually(lambda: registry.refused >= 2)
        assert "Schema Registry" in rig.state("pays")["advice"][0]
        assert (rig.rows("pays"), rig.json("quarantine", "list", "pays")) == ({}, [])
        registry.failure = None
        eventually(lambda: rig.rows("pays"))
    assert rig.sql("SELECT * FROM pays ORDER BY id") == [
        (1, "12345678901234567.89", None, None, None),
        (5, "5.00", None, None, None),
        (big, "0.01", "é", "2024-03-31 01:30:00.000001", float("-inf")),
    ]
    third, fourth = (each["reason"] for each in rig.json("quarantine", "list", "pays"))
    assert "does not fit its schema, 1" in third
    assert "99, is not in the Schema Registry" in fourth


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("framed", [True, False], ids=["registry", "descriptor set"])
def test_a_protobuf_message_of_zero_bytes_is_zeros_and_no_tombstone(theirs, registry, framed):
    (files, pay), rig = protobuf(), theirs()
    serializer = ProtobufSerializer(pay, SchemaRegistryClient({"url": registry.url}))
    encode = (lambda each: serializer(each, VALUE)) if framed else pay.SerializeToString
    full = pay(amount=7, paid=True, place={"city": "Oslo"}, at={"seconds": 86400})
    assert pay().SerializeToString() == b""
    rig.send(("a", encode(full)), ("b", encode(full)), ("b", encode(pay())))
    rig.send(("c", encode(full)), ("c", None))
    (rig.root / "pay.desc").write_bytes(files.SerializeToString())
    if not framed:
        assert (
            "shop.Other, shop.Pay"
            in rig.cli("inspect", rig.topic, "--writer-schema", "pay.desc")[1]
        )
    bare = ("--writer-schema", "pay.desc", "--message", "shop.Pay")
    rig.save(*(("--registry", registry.url) if framed else bare))
    rig.define("pays", "SELECT _stream, amount, paid, place.city, at FROM pay")
    assert rig.run() == []
    assert rig.sql("SELECT * FROM pays ORDER BY 1") == [
        ("a", 7, True, "Oslo", "1970-01-02 00:00:00.000000"),
        ("b", 0, False, None, None),
    ]


@pytest.mark.parametrize(
    ("status", "error"), [(401, Denied), (404, GaplessError), (429, Unavailable)]
)
def test_a_refusal_by_the_registry_is_no_bad_record_and_shows_no_password(registry, status, error):
    registry.failure = status
    with pytest.raises(GaplessError) as raised:
        Registry({"url": registry.url.replace("//", "//me:hunter2@")}).writer(1, "avro")
    assert type(raised.value) is error
    assert registry.url in str(raised.value) and "hunter2" not in str(raised.value)
