"""JSON reads as it did with Spark's `from_json`, whichever payloads share its batch."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from gapless.schema.arrow.columns import arrow_type, with_problem
from gapless.schema.arrow.json_batch import JsonBatch
from gapless.schema.arrow.json_record import JsonRecord
from gapless.schema.decoding import PROBLEM
from gapless.schema.log_schema import parse_type
from gapless.schema.types import Scalar, StructType
from tests.schema import hostile

RELEASE = json.loads(Path(__file__).with_name("release_values.json").read_text("utf-8"))
"""By type and JSON value, what release 0.1 read, as `rows` spells it. False is a refusal."""
AS_NUMBERS = {Scalar.DATE: pa.int32(), Scalar.TIMESTAMP: pa.int64()}  # Python's end with 9999


def rows(columns, decoded):
    """Rows as text, since Python's equality fails on NaN and overlooks -0.0."""
    of = arrow_type(with_problem(columns), lambda t: AS_NUMBERS.get(str(t)))
    return [
        {name: repr(value) for name, value in row.items()} for row in decoded.cast(of).to_pylist()
    ]


def one_by_one(columns, payloads):
    read = JsonRecord(StructType(columns))
    return rows(columns, pa.array(map(read, payloads), arrow_type(with_problem(columns))))


def in_batches(columns, payloads, size):
    read, array = JsonBatch(columns), pa.array(payloads, pa.binary())
    parts = [read(array[start : start + size]) for start in range(0, len(array), size)]
    return rows(columns, pa.concat_arrays(parts))


@pytest.fixture
def left_to_python(monkeypatch):
    seen, read = [], JsonRecord.__call__
    monkeypatch.setattr(JsonRecord, "__call__", lambda self, p: seen.append(p) or read(self, p))
    return seen


@pytest.mark.parametrize("kind", RELEASE)
def test_each_value_is_read_or_refused_as_in_the_release(kind):
    columns, payloads = {"v": parse_type(kind)}, [f'{{"v":{v}}}'.encode() for v in RELEASE[kind]]
    for found in one_by_one(columns, payloads), in_batches(columns, payloads, 1):
        values = (row[PROBLEM] == "None" and row["v"] for row in found)
        assert dict(zip(RELEASE[kind], values, strict=True)) == RELEASE[kind]


@pytest.mark.parametrize(
    ("hostility", "size", "count"),
    [
        (0.05, 1, 1000),
        (0.01, 7, 2000),
        (0.0002, 1000, 3000),
        pytest.param(0.05, 2, 6000, marks=pytest.mark.extended),
    ],
)
def test_arrow_reads_hostile_batches_as_python_reads_each_payload(
    hostility, size, count, left_to_python
):
    payloads = hostile.payloads(size, count, hostility)
    found = in_batches(hostile.COLUMNS, payloads, size)
    assert 0 < len(left_to_python) < count * 0.8
    assert found == one_by_one(hostile.COLUMNS, payloads)


@pytest.mark.parametrize(
    "payloads",
    [
        [b'{"n":1}{"n":2}', b""],
        [b'{"n":1}\n{"n":2}', b" "],
        [b'{"n":1}{"n":2}', b'{"n":', b"3}"],
        [b'{"n":1}{"n":2}', b'{"z":[{}', b"{}]}"],
        [b'{"n":1}{"n":2}', b'{"z":"}', b'{"}'],
        [b'{"n":1}{"n":2}\0}', b'{"n":3}\0}'],
        [b'{"z":"\xc3"}', b'{"z":nan}'],
    ],
)
def test_bad_payloads_that_would_add_up_to_as_many_rows_are_each_refused(payloads):
    found = JsonBatch({"n": Scalar.BIGINT})(pa.array([b'{"n":7}', *payloads, b'{"n":8}']))
    assert found.field("n").to_pylist() == [7, *[None] * len(payloads), 8]
    assert found.field(PROBLEM).null_count == 2


def test_one_bad_payload_leaves_most_of_its_batch_to_arrow(left_to_python):
    payloads = [b' {"n":\n%d}\n' % n for n in range(5000)]
    payloads[1234] = b'{"n":1.5}'
    found = JsonBatch({"n": Scalar.BIGINT})(pa.array(payloads))
    assert found.field("n").to_pylist() == [None if n == 1234 else n for n in range(5000)]
    assert len(left_to_python) == 200


@pytest.mark.parametrize(
    ("member", "most"),
    [
        (lambda n: b'"z":' + b"[" * n + b"]" * n, 998),
        (lambda n: b'"s":' + b"[" * n + b"]" * n, 998),
        (lambda n: b'"z":' + b"1" * n, 1000),
        (lambda n: b'"%s":1' % (b"z" * n), 50_000),
    ],
)
def test_depth_numbers_and_names_have_the_limits_of_the_release(member, most):
    read = JsonBatch({"s": Scalar.STRING})
    problems = [read(pa.array([b"{%s}" % member(n)]))[0][PROBLEM] for n in (most, most + 1)]
    assert [each.is_valid for each in problems] == [False, True]
