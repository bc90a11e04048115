"""The pure parts, and the follower against a topic in memory."""

import json
from decimal import Decimal
from functools import partial
from io import BytesIO
from itertools import count
from types import SimpleNamespace

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gapless.errors import Rejected
from gapless.kafka.foreign_follower import Follower
from gapless.kafka.foreign_offsets import ForeignOffset, ReadCounts
from gapless.kafka.foreign_topic import record_hash
from gapless.kafka.truncation import OffsetHistory, TopicLayout
from gapless.schema import log_schema
from gapless.schema.records import inference
from gapless.schema.records.avro import AvroWriter
from gapless.schema.records.protobuf import message_path
from gapless.schema.records.transcoder import Transcoder
from gapless.tables.operators import repeats


class Partition:
    """Each record has a number of its own. None stands for a commit marker."""

    def __init__(self):
        self.values, self.start, self.id, self.numbers = [], 0, "first", count()

    def layout(self):
        return TopicLayout("t", self.id, {0: range(self.start, len(self.values))})

    def read(self, spans):
        for offset in spans.get(0, ()):
            if self.start <= offset < len(self.values) and self.values[offset] is not None:
                fields = {"partition": 0, "offset": offset, "timestamp": (1, 0), "key": None}
                fields["value"] = b"%d" % self.values[offset]
                yield SimpleNamespace(**{n: partial(lambda v: v, v) for n, v in fields.items()})

    def record_hashes(self, offsets):
        found = self.read({p: [offset] for p, offset in offsets.items()})
        return dict.fromkeys(offsets, 0) | {
            record.partition(): record_hash(record) for record in found
        }


ACTIONS = st.sampled_from(["add", "add", "mark", "read", "read", "cut", "expire", "recreate"])


@given(st.lists(st.tuples(ACTIONS, st.integers(1, 6)), max_size=40))
def test_a_follower_never_skips_a_record_and_cries_loss_only_after_damage(history):
    topic, place, applied, is_damaged = Partition(), None, [], False
    follower = Follower(topic)

    def read(size):
        plan = follower.plan({0: place}, size)
        found = list(topic.read(plan.spans))
        applied.extend(int(record.value()) for record in found)
        last = {0: found[-1].offset()} if found else {}
        after = follower.after(plan, {0: ReadCounts(len(found))}, last)[0]
        assert is_damaged or not after.loss
        return replace(after, accepts_loss=bool(after.loss))

    for action, size in history:
        if action == "add":
            topic.values += [next(topic.numbers) for _ in range(size)]
        elif action == "mark" and topic.values[topic.start :][-1:] not in ([], [None]):
            topic.values.append(None)
        elif action == "read":
            place = read(size)
        elif action == "cut" and None not in topic.values[-size:]:
            del topic.values[max(topic.start, len(topic.values) - size) :]
            is_damaged = True
        elif action == "expire":
            topic.start = min(topic.start + size, len(topic.values))
            is_damaged = is_damaged or (place is not None and topic.start > place.offset)
        elif action == "recreate":
            topic.values, topic.start, topic.id, is_damaged = [], 0, topic.id + "'", True
    for _ in range(3):
        place = read(1000)
    assert set(topic.values[topic.start :]) - {None} <= set(applied)
    assert is_damaged or applied == sorted(set(applied))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 20))), st.integers(1, 5))
def test_repeats_do_not_depend_on_the_size_of_batches(records, size):
    copies = [repeats.Copy(0, position, *record) for position, record in enumerate(records)]
    found, seen = [], {}
    for start in range(0, len(copies), size):
        more, seen = repeats.find(copies[start : start + size], seen, 5)
        found += more
    assert found == [
        copy
        for copy in copies
        if any(c.value == copy.value and c.time >= copy.time - 5 for c in copies[: copy.position])
    ]


def test_values_are_not_forgotten_while_a_partition_is_behind_or_held():
    level = ForeignOffset(OffsetHistory(), 2, offset=9, read_to=9, end=9, clock=1000)
    assert repeats.horizon([level, replace(level, clock=5)], 10, now=2000) == 990
    assert repeats.horizon([level], 10, now=500) == 490
    assert repeats.horizon([level, replace(level, end=20, clock=50)], 10, now=2000) == 40
    assert repeats.horizon([level, replace(level, offset=3)], 10, now=2000) < 0


@given(st.lists(st.integers(0, 100_000), min_size=1, max_size=5), st.binary(max_size=5))
def test_a_message_path_reads_as_avro_writes_the_same_varints(path, rest):
    stream = BytesIO()
    for number in (len(path), *path):
        fastavro.schemaless_writer(stream, "long", number)
    assert message_path(stream.getvalue() + rest) == (path, stream.tell())
    assert message_path(b"\0" + rest) == ([0], 1)
    with pytest.raises(ValueError, match="no path"):
        message_path(stream.getvalue()[:-1])


NODE = {
    "type": "record",
    "name": "Node",
    "fields": [
        {"name": "tags", "type": {"type": "map", "values": "long"}},
        {"name": "either", "type": ["null", "long", "string"]},
        {
            "name": "days",
            "type": {"type": "array", "items": {"type": "int", "logicalType": "date"}},
        },
        {"name": "next", "type": ["null", "Node"]},
    ],
}


def test_avro_that_no_column_type_holds_is_json_text():
    columns = AvroWriter([json.dumps(NODE)]).columns(b"")
    assert list(map(str, columns.values())) == ["string", "string", "array<date>", "string"]


@given(st.binary(max_size=30))
def test_any_bytes_are_json_or_rejected(value):
    transcoder = Transcoder({0: partial(AvroWriter, [json.dumps(NODE)])})
    try:
        assert list(json.loads(transcoder.json(b"\0" * 5 + value))) == [
            "tags",
            "either",
            "days",
            "next",
        ]
    except Rejected as error:
        assert "does not fit its schema" in str(error)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1, null", "bigint"),
        ("1, 9223372036854775808", "decimal(38,0)"),
        ("1, 0.001", "decimal(25,6)"),
        ("0.30000000000000004, 1", "double"),
        ('"2024-02-29"', "date"),
        ('"2023-02-29"', "string"),
        ('"2024-03-31T01:30:00"', "string"),
        ('1, "1"', "string"),
        ("true, 1", "string"),
        ('[], [{"a": 1}, {"b": true}]', "array<struct<`a`:bigint,`b`:boolean>>"),
    ],
)
def test_a_json_field_gets_a_type_that_holds_all_its_values(values, expected):
    objects = [{"v": value} for value in json.loads(f"[{values}]", parse_float=Decimal)]
    assert str(inference.of_json(objects)["v"]) == expected


NAMES = st.sampled_from(["a", "A", "_id", "", "x.y", "`", "é"])
JSON = st.recursive(
    st.none()
    | st.integers()
    | st.text(max_size=2)
    | st.decimals(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(NAMES, JSON), max_size=3))
def test_inferred_columns_can_always_be_saved(objects):
    columns, _ = inference.usable(inference.of_json(objects))
    log_schema.check_names(columns)
    assert {name: log_schema.parse_type(str(of)) for name, of in columns.items()} == columns
