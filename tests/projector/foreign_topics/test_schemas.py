"""Schemas as people save them, and as a registry and its serializers have them."""

import json
import ssl
from base64 import b64encode

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.text_format import Parse

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Denied, InvalidInput
from gapless.schema.records.registry import Registry
from gapless.schema.records.transcoder import Transcoder
from gapless.schema.records.writer_schemas import Writers
from tests.connectors.sources.mariadb import write_certificate
from tests.projector.foreign_topics.kit import VALUE
from tests.projector.foreign_topics.test_formats import protobuf

AVSC = """{"type": "record", "name": "Pay", "doc": "Café, at https://example.com/*",
 "fields": [{"name": "amount", "type": "long", "doc": "\\"net\\" */"}]}
"""


def record(name, of, **more):
    return {"type": "record", "name": name, "fields": [{"name": "f", "type": of, **more}]}


def register(registry, subject, schema, kind="AVRO", references=()):
    text = schema if kind == "PROTOBUF" else json.dumps(schema)
    links = [SchemaReference(name, name, 1) for name in references]
    client = SchemaRegistryClient({"url": registry.url})
    return client.register_schema(subject, Schema(text, kind, links))


def read(registry, id, body, format="avro"):
    transcoder = Transcoder({id: Registry({"url": registry.url}).writer(id, format)})
    value = id.to_bytes(5) + body
    columns = {name: str(of) for name, of in transcoder.columns(value).items()}
    return columns, json.loads(transcoder.json(value))


def from_file(folder, data, format="avro"):
    (folder / "pay").write_bytes(data)
    writers = Writers(folder, TopicSettings(format=format, writer_schema="pay"), {})
    return writers.fingerprint, writers.unwrapper((), ()).values


def test_a_topic_of_several_kinds_of_events_has_a_union_of_references(registry):
    register(registry, "Paid", record("Paid", "long"))
    register(registry, "Noted", record("Noted", "string"))
    id = register(registry, "pay", ["Paid", "Noted"], references=["Paid", "Noted"])
    columns, row = read(registry, id, b"\2\2a")
    assert columns == {"value": "string", "value_branch": "string"}
    assert row == {"value": {"f": "a"}, "value_branch": "Noted"}


def test_a_schema_that_many_others_refer_to_is_followed_once(registry):
    """There are 2**30 paths to the first."""
    names = [f"R{number}" for number in range(32)]
    for number, name in enumerate(names):
        id = register(registry, name, record(name, "long"), references=names[:number])
    assert read(registry, id, b"\2")[1] == {"f": 1}


@pytest.mark.parametrize("password", ["hun@ter2", "hun ter2"])
def test_a_password_that_is_not_escaped_in_the_url_stays_secret(registry, password, caplog):
    caplog.set_level("DEBUG")
    registry.failure = 401
    with pytest.raises(Denied) as raised:
        Registry({"url": registry.url.replace("//", f"//ann:{password}@")}).format_of(1)
    assert not any(part in f"{raised.value} {caplog.text}" for part in ("hun", "ter2"))


def test_records_with_the_same_fields_are_told_apart_in_a_union(registry):
    paid, refunded = record("Paid", "long"), record("Refunded", "long")
    id = register(registry, "one", [paid, refunded])
    assert read(registry, id, b"\0\2")[1] == {"f": 1, "value_branch": "Paid"}
    assert read(registry, id, b"\2\2")[1] == {"f": 1, "value_branch": "Refunded"}
    id = register(registry, "field", record("R", ["null", paid, refunded]))
    assert read(registry, id, b"\4\2")[1] == {"f": {"f": 1}, "f_branch": "Refunded"}
    assert read(registry, id, b"\0")[1] == {"f": None, "f_branch": None}
    items = {"type": "array", "items": [paid, refunded]}
    id = register(registry, "array", record("R", ["null", record("Inner", items)]))
    columns, row = read(registry, id, b"\2\4\2\2\0\4\0")
    assert columns == {"f": "struct<`f`:array<struct<`f`:bigint>>,`f_branch`:array<string>>"}
    assert row == {"f": {"f": [{"f": 1}, {"f": 2}], "f_branch": ["Refunded", "Paid"]}}


@pytest.mark.parametrize(
    ("schema", "column", "value"),
    [
        (record("R", "string", default=None), "string", "a"),
        (record("R", {"type": "string", "logicalType": "date"}), "string", "a"),
        (record("R", {"type": "string", "logicalType": "decimal"}), "string", "a"),
        (record("R", {"type": "bytes", "logicalType": "decimal"}), "binary", "YQ=="),
        (
            record("R", {"type": "bytes", "logicalType": "decimal", "precision": 1, "scale": 2}),
            "binary",
            "YQ==",
        ),
    ],
)
def test_a_wrong_default_or_logical_type_is_ignored(registry, schema, column, value):
    id = register(registry, "pay", schema)
    assert read(registry, id, b"\2a") == ({"f": column}, {"f": value})


def test_a_named_type_may_be_written_as_an_object(registry):
    register(registry, "Paid", record("Paid", "long"))
    id = register(registry, "pay", record("R", {"type": "Paid"}), references=["Paid"])
    assert read(registry, id, b"\2")[1] == {"f": {"f": 1}}


def test_bare_bytes_have_a_length_only_without_a_registry(registry, tmp_path):
    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), '"bytes"')
    assert read(registry, 1, serializer(b"\2a", VALUE)[5:])[1] == {"value": "AmE="}
    assert from_file(tmp_path, b'"bytes"')[1].json(b"\2a") == b'{"value":"YQ=="}'


def test_any_of_googles_common_types_needs_no_reference(registry):
    text = """syntax: "proto3" dependency: "google/type/decimal.proto" message_type { name: "Pay"
    field { name: "sum" number: 1 type: TYPE_MESSAGE type_name: ".google.type.Decimal" } }"""
    serialized = b64encode(Parse(text, FileDescriptorProto()).SerializeToString()).decode()
    id = register(registry, "pay", serialized, "PROTOBUF")
    assert read(registry, id, b"\0\n\3\n\x017", "protobuf")[1] == {"sum": {"value": "7"}}


def test_an_untrusted_certificate_is_no_outage(registry, tmp_path, monkeypatch):
    write_certificate(certificate := tmp_path / "certificate.pem", tmp_path / "key.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, tmp_path / "key.pem")
    accept = registry.get_request

    def secured():
        connection, peer = accept()
        return context.wrap_socket(connection, server_side=True), peer

    monkeypatch.setattr(registry, "get_request", secured)
    properties = {"url": registry.url.replace("http", "https")}
    with pytest.raises(Denied, match=r"ssl\.ca\.location"):
        Registry(properties).format_of(1)
    assert Registry(properties | {"ssl.ca.location": str(certificate)}).format_of(1) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_schema(tmp_path, encoding):
    fingerprint, transcoder = from_file(tmp_path, AVSC.replace("\n", "\r\n").encode(encoding))
    assert transcoder.json(b"\2") == b'{"amount":1}'
    assert fingerprint == from_file(tmp_path, AVSC.encode())[0]


def test_a_file_may_have_comments_and_latin_1_in_its_prose(tmp_path):
    text = f'/* A "licence\n */\n{AVSC} // the end'
    assert from_file(tmp_path, text.encode("latin-1"))[1].json(b"\2") == b'{"amount":1}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/*\n*/" + AVSC.replace('"long"', "long"), "line 3, column 40"),
        (AVSC.replace("long", "Long"), "does not define the type 'Long'"),
        (AVSC.replace('"type": "long", ', ""), "a field lacks.*amount"),
        ('{"schema": "{}", "id": 1}', 'has no "type"'),
    ],
)
def test_a_wrong_file_is_refused_with_its_fault(tmp_path, text, cause):
    with pytest.raises(InvalidInput, match=f"The schema pay .*{cause}"):
        from_file(tmp_path, text.encode())


def test_a_descriptor_set_without_its_imports_is_refused_with_their_name(tmp_path):
    files = protobuf()[0]
    del files.file[1:2], files.file[-1].message_type[0]
    with pytest.raises(InvalidInput, match=r"imports place\.proto.*--include_imports"):
        from_file(tmp_path, files.SerializeToString(), "protobuf")
