"""The page that states the limits, and input that is tamed and not refused."""

import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from gapless.client.logs.drafting import draft
from gapless.connectors.importer import ImportOptions, listing
from gapless.connectors.importer.readers import open_reader
from gapless.connectors.topics.ingestion import RecordDrafter
from gapless.core import limits
from gapless.errors import InvalidInput
from gapless.schema import fields, log_schema, values
from gapless.schema.catalog import Catalog
from gapless.schema.encodings.json import Json
from gapless.schema.records import avro_bounds
from gapless.schema.records.protobuf import ProtobufWriter


def test_the_page_states_every_limit_and_no_other():
    page = (Path(__file__).parents[3] / "docs/reference/limits.md").read_text()
    cells = re.findall(r"^\|[^|]*\|([^|]*)\|", page, re.MULTILINE)
    stated = {int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", " ".join(cells))}
    assert stated == {number for name, number in vars(limits).items() if name.isupper()}


def test_links_that_lead_back_up_are_not_followed(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day/a.csv").touch()
    for name in ("day/here", "day/up", "again"):
        (tmp_path / name).symlink_to(".." if name == "day/up" else ".")
    assert listing.files([tmp_path]) == [tmp_path / "day/a.csv"]


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILES", 2)
    for name in "ab":
        (tmp_path / name).touch()
    assert len(listing.files([tmp_path])) == 2
    (tmp_path / "c").touch()
    with pytest.raises(InvalidInput, match="more than 2 files"):
        listing.files([tmp_path])


def test_large_parquet_values_are_read_at_any_nesting(tmp_path):
    text = "x" * 100_000
    row = {"a": text, "b": [text], "c": {"d": text, "e": 1}, "f": [(text, text)], "g": None}
    types = [pa.string(), pa.large_list(pa.string()), None, pa.map_(pa.string(), pa.string()), None]
    columns = {
        name: pa.array([row[name], None] * 2, of) for name, of in zip(row, types, strict=True)
    }
    pq.write_table(pa.table(columns), tmp_path / "f.parquet", row_group_size=3)
    rows = open_reader(tmp_path / "f.parquet", ImportOptions(log="log", stream="a")).rows()
    assert list(rows) == list(enumerate([row, dict.fromkeys(row)] * 2, 1))


def test_messages_that_all_hold_each_other_give_columns_that_can_be_saved():
    files = FileDescriptorSet()
    file = files.file.add(name="all.proto", syntax="proto3")
    for n in range(12):
        message = file.message_type.add(name=f"M{n}")
        for other in range(12):
            message.field.add(name=f"f{other}", number=other + 1, type_name=f".M{other}", type=11)
    log_schema.check_names(ProtobufWriter(files.SerializeToString(), "M0").columns(b""))


def test_records_of_an_ordinary_avro_schema_are_not_walked_twice():
    named, items = {}, {"type": "array", "items": ["null", "string"]}
    record = {"type": "record", "name": "R", "fields": [{"name": "a", "type": ["null", items]}]}
    assert avro_bounds.is_bounded(fastavro.parse_schema(record, named), named)


@pytest.mark.parametrize("value", [b"1e" + b"9" * 30, b"[" * 100_000], ids=["number", "nesting"])
def test_json_that_python_cannot_hold_is_a_bad_event_and_stops_no_ingestion(value):
    payload = b'{"a":%b}' % value
    with pytest.raises(ValueError, match=r"out of range|too deep"):
        Json().decode(payload)
    told = {"value": payload, "key": b"k", "partition": 0, "offset": 0, "timestamp": (1, 0)}
    record = SimpleNamespace(headers=list, **{n: lambda v=v: v for n, v in told.items()})
    [event] = RecordDrafter("topic", "id").append(record).events
    assert (event.payload, event.content_type) == (payload, "application/octet-stream")


def test_a_zero_of_a_billion_places_is_not_spelled_out():
    with pytest.raises(ValueError, match="does not fit"):
        values.check({"a": Decimal("0e-999999999")}, [fields.Field("a", "decimal(9,2)")])


def test_metadata_that_is_not_unicode_is_refused():
    with pytest.raises(InvalidInput, match="not valid Unicode"):
        draft(Catalog("log", [], []), "s", [], None, {"metadata": {"a": "\ud800"}})
