"""Debezium's and Kafka Connect's envelopes, and their logical types. No Spark."""

import json
import tomllib
from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.core import settings
from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.schema import log_schema
from gapless.schema.decoding import PROBLEM
from gapless.schema.records.unwrapping import Record, Unwrapper
from gapless.tables.projections import definitions
from gapless.tables.projections.logs import decoder
from tests.projector.foreign_topics.changes import PLACEHOLDER, change, key, recorded
from tests.projector.foreign_topics.test_schemas import register

DEBEZIUM = Unwrapper(TopicSettings(envelope="debezium", key_format="json"))
ROW = {
    "id": ("bigint", 1),
    "price": ("decimal(10,2)", Decimal("19.99")),
    "n": ("decimal(25,6)", Decimal("1.5")),
    "day": ("date", date(2024, 3, 31)),
    "ts": ("timestamp", datetime(2024, 3, 31, 1, 30, 0, 1, UTC)),
    "ts3": ("timestamp", datetime(2024, 3, 31, 1, 30, 0, 1000, UTC)),
    "tz": ("timestamp", datetime(2024, 3, 30, 23, 30, tzinfo=UTC)),
    "tm": ("string", "01:02:03.5"),
    "j": ("string", '{"a": 1}'),
    "arr": ("array<bigint>", [1, None]),
    "prices": ("array<decimal(6,2)>", [Decimal("1.5")]),
    "ok": ("boolean", True),
}
"""What was inserted into the table whose first record `recorded` gives."""
NAMED = (
    *("price=Decimal(10,2)", "day=Date", "ts=MicroTimestamp", "ts3=Timestamp", "tm=MicroTime"),
    "prices=array<Decimal(6,2)>",
)


def decoded(rig, key, value):
    """The row that the project's decoder makes of a record."""
    event = {"stream": "", "type": "record", "id": "", "payload": value}
    event |= dict.fromkeys(("partition", "position", "version", "time"), 0)
    events = pa.Table.from_pylist([event | {"metadata": json.dumps({"key": key.hex()})}])
    [row] = decoder(rig.root, "pay").decode_arrow(events).to_pylist()
    return row


def unwrap(key, value, unwrapper=DEBEZIUM):
    return unwrapper(Record(key, json.dumps(value).encode()))


@pytest.mark.parametrize("converter", ["json with schema", "json", "avro"])
def test_a_real_record_gives_the_rows_own_columns_and_types(theirs, registry, converter):
    rig, sent, options = theirs(), recorded(converter), ()
    if converter == "avro":
        record = tuple(bytes.fromhex(sent[part]) for part in ("key", "value"))
        assert [register(registry, "t", each) for each in sent["schemas"]] == [1, 2]
        options = ("--registry", registry.url)
    else:
        record = tuple(json.dumps(sent[part]).encode() for part in ("key", "value"))
    rig.send(record)
    output = rig.save(*options)
    assert ("replace.null.with.default" in output) == (converter == "json with schema")
    assert ("in place of a null" in output) == (converter != "json")
    if converter == "json":
        assert "'price', 'day', 'ts', 'ts3'" in output
        rig.settings["topics"]["pay"].pop("logical_types")
        rig.reopen()
        rig.save(*(f"--logical-type={each}" for each in (*NAMED, "n=VariableScaleDecimal")))
    section = rig.settings["topics"]["pay"]
    assert (section["envelope"], section["tombstones"]) == ("debezium", "delete")
    columns, row = log_schema.load(rig.root, "pay"), decoded(rig, *record)
    assert {name: (str(columns[name]), row[name]) for name in ROW} == ROW
    assert (row["_stream"], row["_type"], row[PROBLEM]) == ("1", "inserted", None)
    if converter != "json":
        assert (row["b"], row["r"], row["mo"]) == (b"\0\xff", 0.1, Decimal("12.34"))


def test_connects_wrapper_gives_its_payload(theirs):
    rig, sent = theirs(), recorded("json with schema")
    schema, row = sent["value"]["schema"]["fields"][1], sent["value"]["payload"]["after"]
    record = (b'{"schema":{"type":"string"},"payload":"k"}', {"schema": schema, "payload": row})
    rig.send(record)
    rig.save()
    found = decoded(rig, record[0], json.dumps(record[1]).encode())
    assert {name: found[name] for name in ROW} == {name: each[1] for name, each in ROW.items()}
    assert (found["_stream"], found["_type"]) == ("k", "record")
    flattened = json.dumps(record[1] | {"payload": row | {"big": PLACEHOLDER}}).encode()
    assert "left out the value of big" in decoded(rig, record[0], flattened)[PROBLEM]


def test_a_table_without_a_key_is_saved_as_changes_with_a_warning(theirs):
    rig = theirs()
    rig.send((None, change("c", 1, 100)[1]))
    assert "message.key.columns" in rig.save()
    assert "tombstones" not in rig.settings["topics"]["pay"]
    rig.settings["topics"]["pay"]["tombstones"] = "delete"
    rig.reopen()
    assert "primary key" in decoded(rig, b"", json.dumps(change("c", 1)[1]).encode())[PROBLEM]


def test_a_declared_topic_keeps_its_way_of_reading(theirs):
    rig = theirs().declare({"payload": "struct<op:string>"})
    rig.send(change("c", 1, 100))
    before = tomllib.loads((rig.root / "gapless.toml").read_text())
    assert 'could say envelope = "debezium"' in rig.save()
    assert rig.settings == before


@given(st.integers(-(10**45), 10**45), st.integers(-3, 50))
def test_a_decimal_keeps_every_digit(unscaled, scale):
    value = {"scale": scale, "value": b64encode(unscaled.to_bytes(20, signed=True)).decode()}
    settings = TopicSettings(envelope="connect", logical_types={"n": "VariableScaleDecimal"})
    [row] = unwrap(None, {"n": value}, Unwrapper(settings)).rows
    assert Decimal(row["n"]) == Decimal(f"{unscaled}e{-scale}")


@pytest.mark.parametrize(
    ("of", "sent", "read"),
    [
        ("Date", -1, "1969-12-31"),
        ("Date", 2146033979, "day 2146033979 of the epoch"),
        ("Timestamp", -1, "1969-12-31T23:59:59.999Z"),
        ("Timestamp", -9223372036832400000, "-infinity"),
        ("MicroTimestamp", 2**63 - 1, "infinity"),
        ("NanoTimestamp", 10**9 * 10 + 1, "1970-01-01T00:00:10.000000001Z"),
        ("MicroTime", 86_400_000_000, "24:00:00"),
        ("Time", -1500, "-00:00:01.5"),
        ("Decimal(5,2)", 1.5, "1.5"),
    ],
)
def test_a_logical_type_at_its_edges(of, sent, read):
    settings = TopicSettings(envelope="connect", logical_types={"v": of})
    assert unwrap(None, {"v": sent}, Unwrapper(settings)).rows == [{"v": read}]


@pytest.mark.parametrize(
    ("sent", "stream"),
    [
        (key(7), "7"),
        (b'{"id":"a b"}', "a b"),
        (b'{"a":1,"b":"x"}', '[1,"x"]'),
        (b'{"id":""}', "\\x"),
        (b'{"schema":null,"payload":null}', ""),
        (None, ""),
    ],
)
def test_the_stream_is_the_keys_value(sent, stream):
    assert DEBEZIUM(Record(sent, None)).stream == stream


@pytest.mark.parametrize(
    "placeholder",
    [
        PLACEHOLDER,
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
        [PLACEHOLDER],
        list(PLACEHOLDER.encode()),
        ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
    ],
    ids=["text", "bytea", "text[]", "int[]", "uuid[]"],
)
def test_a_placeholder_is_never_taken_for_the_value(placeholder):
    [row] = unwrap(*change("u", 1, 5, placeholder)).rows
    assert row == {"id": 1, "price": "0.05", "note": None, "_unavailable": ["note"]}
    [row] = unwrap(*change("u", 1, 5, placeholder, before={"id": 1, "note": "old"})).rows
    assert row == {"id": 1, "price": "0.05", "note": "old"}


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["c", "t", "struct", "array", "bytes", "AA=="]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "fields", "field", "items", "id", "price"]), inner
        )
    ),
    max_leaves=6,
)


@given(JSON, JSON, st.sampled_from(["schema", "payload", "after", "before", "op"]))
def test_any_record_is_read_or_rejected_with_a_cause(part, sent_key, where):
    value = change("u", 1, 5)[1]
    (value if where in value else value["payload"])[where] = part
    try:
        rows, cause = unwrap(json.dumps(sent_key).encode(), value).rows, ""
    except Rejected as error:
        rows, cause = [], str(error)
    assert [type(row) for row in rows] == [dict] or cause.startswith(("The value", "The change"))


@pytest.mark.parametrize(
    ("envelope", "fix"), [("debezium", "message.key.columns"), ("array", "Set ingest_into")]
)
def test_latest_is_refused_where_rows_cannot_be_told_apart(tmp_path, envelope, fix):
    (tmp_path / "gapless.toml").write_text(f'[topics.pay]\nenvelope = "{envelope}"')
    (tmp_path / "projections").mkdir()
    for name, source in (("rows", "latest.pay"), ("changes", "pay")):
        (tmp_path / "projections" / f"{name}.sql").write_text(f"SELECT id FROM {source}")
    log_schema.save(tmp_path, "pay", {"id": log_schema.parse_type("bigint")})
    found = definitions.load(tmp_path, settings.load(tmp_path))
    assert (list(found.good), fix in str(found.bad["rows"])) == (["changes"], True)
