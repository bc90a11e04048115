"""Topics whose records change their shape, and the keys and headers beside the values."""

import json
import time
from collections import Counter
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from msgspec.structs import replace

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Unavailable
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.kafka.truncation import NO_ID
from gapless.schema import log_schema
from gapless.schema.records import inference, writer_schemas
from gapless.schema.records.conforming import Conformer
from tests.projector.foreign_topics.kit import TOTAL, avro
from tests.projector.foreign_topics.test_ingesting import ingesting, stored
from tests.servers import eventually


def types(rig):
    return {name: str(of) for name, of in log_schema.load(rig.root, "pay").items()}


@pytest.mark.parametrize(
    ("sent", "read", "unknown"),
    [
        ('{"n":6.0,"x":null}', '{"x":null,"n":6}', set()),
        ('{"n":6.5}', '{"n":6.5}', set()),
        ('{"n":1e400}', '{"n":1e400}', set()),
        ('{"N":1}', '{"n":1}', set()),
        ('{"N":1, "n":2}', '{"N":1, "n":2}', {"N"}),
        ('{"old":1,"f":NaN}', '{"n":1,"f":NaN}', set()),
        ('{"a":[{"N":2e0,"b":{"c":1}}]}', '{"a":[{"b":{"c":1},"n":2}]}', {"a.b"}),
        ('{"text":{"any":1.0}}', '{"text":{"any":1.0}}', set()),
        ("{oops", "{oops", set()),
        ('{"F":null,"_unavailable":["F"]}', '{"F":null,"_unavailable":["f"]}', {"_unavailable"}),
    ],
)
def test_fields_are_matched_to_columns_and_the_rest_are_named(sent, read, unknown):
    columns = {"n": "bigint", "f": "double", "a": "array<struct<n:bigint>>", "text": "string"}
    conformer = Conformer({n: log_schema.parse_type(of) for n, of in columns.items()}, {"old": "n"})
    assert (conformer.json(sent.encode(), found := set()).decode(), found) == (read, unknown)


@pytest.mark.parametrize(
    ("number", "of"),
    [
        ("1234567890123.1234567", "decimal(26,7)"),
        ("0.30000000000000004", "double"),
        (f"{'9' * 30}.5", "decimal(36,6)"),
        (f"0.{'3' * 30}", "decimal(31,30)"),
        (f"0.{'3' * 50}", "double"),
    ],
)
def test_a_fraction_is_a_double_only_if_that_keeps_its_digits_or_gets_a_note(number, of):
    columns = inference.of_json(rows := [{"v": Decimal(number)}])
    assert str(columns["v"]) == of
    assert list(inference.inexact(columns, rows)) == ["v"] * (len(number) > 40)


@pytest.mark.usefixtures("spark")
def test_unknown_fields_are_counted_once_and_named_until_they_are_saved(theirs):
    rig = theirs(partitions=2)
    rig.send({"amount": 10, "buyer": {"name": "a"}, "items": [{"sku": "x"}]})
    rig.save()
    rig.define("total", TOTAL)
    rig.send({"amount": 20, "buyer": {"vat": "1"}, "items": [{"qty": 1}, {"qty": 2}], "no": None})
    rig.send({"Amount": 5.0, "buyer": {"vat": "2"}, "_id": "k", "\x1b[2J": 1}, partition=1)
    assert (rig.run(), rig.run(), rig.rows("total")) == ([], [], Counter([(35, 3)]))
    expected = {"buyer.vat": 2, "items.qty": 1, "_id": 1, "\x1b[2J": 1}
    assert rig.state("total")["unknown_fields"] == {"pay": expected}
    status, text = rig.cli("status")
    assert (status, "'buyer.vat' (2 records)" in " ".join(text.split())) == (0, True)
    assert "\x1b[2J" not in text

    rig.save()
    assert types(rig)["buyer"] == "struct<`name`:string,`vat`:string>"
    assert rig.state("total")["unknown_fields"] == {}
    rig.define("ids", "SELECT source_id, buyer.vat FROM pay WHERE amount = 5")
    assert (rig.run(), rig.rows("ids")) == ([], Counter([("k", "2")]))


def test_fields_that_differ_only_in_case_are_one_column_unless_they_come_together(theirs):
    rig = theirs()
    rig.send({"amount": 10, "e": "trade", "E": 7}, {"Amount": 0.5})
    rig.save()
    assert types(rig) == {"amount": "decimal(25,6)", "e": "string", "E_2": "bigint"}
    assert rig.settings["topics"]["pay"]["rename"] == {"E": "E_2"}


@pytest.mark.usefixtures("spark")
def test_each_element_of_an_array_is_a_row(theirs):
    rig = theirs()
    rig.send([{"amount": 1}, {"amount": 2}], [], {"amount": 4})
    rig.save()
    rig.define("total", TOTAL, on_bad_event="quarantine")
    rig.send([{"amount": 100}, {"amount": "x"}], [{"amount": 8}, {"amount": 16}])
    assert (rig.run(), rig.rows("total")) == ([], Counter([(31, 5)]))
    assert (rig.state("total")["quarantined"], rig.audited("total")) == (1, "equal")


def test_an_ingested_array_gives_an_event_for_each_element_and_names_unknown_fields(theirs):
    rig = ingesting(theirs, envelope="array")
    rig.send([{"amount": 1.0}, {"amount": 1, "tip": 2}], b'{"amount":')
    assert rig.run("source") == []
    *good, bad = (each.payload for each in stored(rig))
    assert good == [b'{"amount":1}', b'{"amount":1,"tip":2}']
    assert bad == b'The value is not valid JSON.\n{"amount":'
    assert rig.json("status")["sources"][0]["unknown_fields"] == {"pay": {"tip": 1}}


@pytest.mark.usefixtures("spark")
@pytest.mark.extended
def test_keys_and_headers_become_columns_with_schemas_that_headers_name(theirs, registry):
    rig, client = theirs(), SchemaRegistryClient({"url": registry.url})

    def send(shop, amount, conf, headers):
        def encoded(part, name, of, value):
            fields = [{"name": name, "type": of}]
            text = json.dumps({"type": "record", "name": "R", "fields": fields})
            context = SerializationContext("pay", part, headers)
            return AvroSerializer(client, text, conf=conf)({name: value}, context)

        key = encoded(MessageField.KEY, "shop", "string", shop)
        rig.send((key, encoded(MessageField.VALUE, "amount", "long", amount)), headers=headers)

    send("a", 1, {}, [("trace", b"old"), ("trace", b"2024-01-01")])
    send("b", 2, {"schema.id.serializer": header_schema_id_serializer}, [("trace", b"\xff")])
    assert rig.records()[1].value() == b"\4"
    rig.save("--registry", registry.url, "--key-column", "_key", "--headers-column", "_headers")
    rig.define("pays", "SELECT _stream, _key.shop, _headers.trace, amount FROM pay")
    assert rig.run() == []
    assert rig.rows("pays") == Counter([("a", "a", "2024-01-01", 1), ("b", "b", "\\xFF", 2)])
    assert (rig.state("pays")["unknown_fields"], rig.audited("pays")) == ({}, "equal")


def test_ingestion_waits_for_a_schema_that_a_registry_node_does_not_know_yet(theirs, registry):
    rig = ingesting(theirs, format="avro")
    rig.settings["schema_registry"] = {"url": registry.url}
    rig.reopen()
    rig.send(avro(registry, amount="long")(amount=7), timestamp=1000)
    known, registry.schemas = registry.schemas, []
    with rig.running("source"):
        eventually(lambda: "schema 1 yet" in str(rig.json("status")["sources"][0]["advice"]))
        assert stored(rig) == []
        registry.schemas = known
        assert eventually(lambda: stored(rig))[0].payload == b'{"amount":7}'


def test_a_record_is_bad_once_its_schema_has_stayed_unknown(tmp_path, registry, monkeypatch):
    writers = writer_schemas.Writers(tmp_path, TopicSettings(format="avro"), {"url": registry.url})
    seen = [(9, time.time_ns() // 1000)]
    with pytest.raises(Unavailable):
        writers.unwrapper(seen, ())
    monkeypatch.setattr(writer_schemas, "NEW_SCHEMA_SECONDS", 0.0)
    writers.is_patient = True
    assert "not in the Schema Registry" in writers.unwrapper(seen, ()).values.writers[9]


@pytest.mark.usefixtures("spark")
@pytest.mark.extended
def test_a_topic_that_gets_its_first_id_is_not_read_again(theirs, monkeypatch):
    rig, layout = ingesting(theirs).define("total", TOTAL), ForeignTopic.layout
    rig.send(1, 2)
    with monkeypatch.context() as old_broker:
        old_broker.setattr(ForeignTopic, "layout", lambda self: replace(layout(self), id=NO_ID))
        assert rig.run() == []
    assert NO_ID in rig.project.store.notes.get("ingest", "pay copy").text
    rig.send(4)
    assert (rig.run(), rig.rows("total"), len(stored(rig))) == ([], Counter([(7, 3)]), 3)
    rig.delete_topic()
    rig.create()
    rig.send(8, 16, 32, 64)
    assert "truncated" in rig.run()[0]
    assert [json.loads(each.payload)["amount"] for each in stored(rig)] == [1, 2, 4, 8, 16, 32, 64]
