"""Compiling the .proto text that a registry gives."""

import os

import pytest

from gapless.schema.records.proto_files import ProtoFiles
from gapless.schema.records.protobuf import ProtobufWriter
from gapless.schema.records.transcoder import BadSchema
from tests import conda


@pytest.mark.parametrize("text", ['syntax = "proto3";', "\n\5Place\b", "é", "AAAA"])
def test_what_is_not_a_descriptor_in_base64_is_not_taken_for_one(text):
    assert not ProtoFiles().add_encoded("place.proto", text)


@pytest.mark.extended
def test_protoc_gets_well_known_imports_and_its_complaint_names_the_schema(monkeypatch):
    monkeypatch.setenv("PATH", str(conda.installed("libprotobuf") / "bin"), os.pathsep)
    files = ProtoFiles()
    text = """syntax = "proto3"; import "google/type/date.proto"; import "confluent/meta.proto";
        // import "google/gone.proto";
        message Day { google.type.Date date = 1 [(confluent.field_meta) = { doc: "é" }]; }"""
    files.add_source("../day.proto", text)
    day = ProtobufWriter(files.serialized(), "Day").read(b"\n\2\x10\7")
    assert day == {"date": {"year": 0, "month": 7, "day": 0}}
    with pytest.raises(BadSchema, match=r'bad\.proto:1:.*"Gone" is not defined'):
        files.add_source("bad.proto", 'syntax = "proto3"; message Bad { Gone gone = 1; }')
