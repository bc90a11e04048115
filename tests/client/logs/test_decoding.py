"""Python and Spark read every payload alike. The expected bytes are written out by hand."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from gapless.errors import InvalidInput, Rejected
from gapless.schema import catalog, review
from gapless.schema.decoding import PROBLEM
from gapless.store import arrow
from gapless.tables.projections.definitions import decoder
from tests.client.logs.shop import classes, edit, put

ONE = "[logs.shop]\npartitions = 1"
PROTOBUF, AVRO = "application/protobuf", "application/avro"
EVERYTHING = """
@dataclass
class Line:
    price: Decimal
    day: date
    note: str = "none"

class Base(Event):
    text: str
    flag: bool
    big: int
    ratio: float
    money: Annotated[Decimal, gapless.digits(19, 2)]
    at: datetime
    data: bytes
    key: UUID
    size: Literal["S", "L"]
    lines: list[Line]
    gift: Line | None = None
    tags: list[str] = []
    count: int = 7

class AsJson(Base, log="shop"): pass
class AsProtobuf(Base, log="shop", encoding="protobuf"): pass
class AsAvro(Base, log="shop", encoding="avro"): pass
"""


def stored(project):
    return project.store.read_stream("shop", "s")


def in_spark(spark, project):
    from gapless.tables.spark import frames

    columns, events = decoder(project.root, "shop"), stored(project)
    decoded = columns.decode(frames.of(spark, events)).toArrow().sort_by("_version")
    assert columns.decode_arrow(pa.table(arrow.batch(events))) == decoded
    return decoded.to_pylist()


def in_python(project):
    reader, found = catalog.reader(project.root, "shop"), []
    for event in stored(project):
        try:
            found += [each for _, each in reader.decode(event)]
        except Rejected as error:
            found.append(str(error))
    return found


def everything(**changes):
    return {
        "text": "é'\\\"",
        "flag": True,
        "big": 9007199254740993,
        "ratio": 0.1,
        "money": Decimal("12345678901234567.89"),
        "at": datetime(2024, 10, 27, 2, 30, 0, 1, timezone(timedelta(hours=2))),
        "data": b"\0\xff",
        "key": UUID(int=5),
        "size": "L",
        "lines": [{"price": Decimal("-0.001"), "day": date(1969, 12, 31), "note": ""}],
        "gift": None,
        "tags": ["", "b"],
        "count": 0,
    } | changes


def test_every_field_type_survives_each_encoding_and_garbage_is_a_problem(make, spark):
    project = make(EVERYTHING, ONE)
    events = classes(project)
    values = everything()
    typed = values | {"lines": [events.Line(**values["lines"][0])]}
    sent = [cls(**typed) for cls in (events.AsJson, events.AsProtobuf, events.AsAvro)]
    project.log("shop").append("s", sent)
    for bad in (b'{"amount":', b"\xff\xfe", b"[]", b"{}"):
        put(project, "shop", "s", "AsJson", "1.0", bad)
        put(project, "shop", "s", "AsProtobuf", "1.0", bad, PROTOBUF)
        put(project, "shop", "s", "AsAvro", "1.0", bad, AVRO)

    rows, read = in_spark(spark, project), in_python(project)
    expected = values | {"key": str(UUID(int=5)), PROBLEM: None}
    assert [{name: row[name] for name in expected} for row in rows[:3]] == [expected] * 3
    assert read[:3] == sent
    assert [bool(row[PROBLEM]) for row in rows[3:]] == [True] * 12
    assert [type(each) for each in read[3:]] == [str] * 12


def test_the_driver_needs_no_spark_for_what_gapless_wrote(make, monkeypatch):
    monkeypatch.delattr("pyspark.sql.SparkSession.active")
    project = make(EVERYTHING, ONE)
    events, values = classes(project), everything()
    typed = values | {"lines": [events.Line(**values["lines"][0])]}
    kinds = (events.AsJson, events.AsProtobuf, events.AsAvro)
    project.log("shop").append("s", [cls(**typed) for cls in kinds])

    decoded = decoder(project.root, "shop").decode_arrow(pa.table(arrow.batch(stored(project))))
    expected = values | {"key": str(UUID(int=5)), PROBLEM: None}
    assert decoded.select(list(expected)).to_pylist() == [expected] * 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"money": Decimal("0.001")}, "does not fit decimal"),
        ({"money": Decimal("NaN")}, "does not fit decimal"),
        ({"big": 2**63}, "64 bits"),
        ({"ratio": float("inf")}, "finite"),
        ({"at": datetime(2024, 1, 1, tzinfo=UTC).replace(tzinfo=None)}, "time zone"),
        ({"text": 5}, "Expected `str`"),
        ({"size": "M"}, "size"),
    ],
)
def test_a_value_that_its_column_would_change_is_refused_at_append(make, change, words):
    project = make(EVERYTHING)
    with pytest.raises(InvalidInput, match=words):
        project.log("shop").append("s", classes(project).AsJson(**everything(**change)))
    assert stored(project) == []


def test_a_reader_of_2_0_reads_2_1_and_2_10_upcasts_1_0_and_names_3_0(make, spark):
    project = make(
        """
        class Sold(Event, log="shop", version="2.0"):
            total: Decimal

        class SoldV1(Event, log="shop", name="Sold"):
            cents: int

            def upcast(self):
                return Sold(total=Decimal(10000) / self.cents)
        """,
        ONE,
    )
    for version, payload in [
        ("2.1", b'{"total": 1.5, "new": 1}'),
        ("2.10", b'{"total": "2.5", "new": 1, "newer": []}'),
        ("1.4", b'{"cents": 16}'),
        ("3.0", b'{"total": "4"}'),
        ("1.0", b'{"cents": 0}'),
        ("1.0", b'{"cents": 3}'),
        ("1.0", b"{}"),
    ]:
        put(project, "shop", "s", "Sold", version, payload)
    put(project, "shop", "s", "Other", "1.0", b"{}")

    rows, read = in_spark(spark, project), in_python(project)
    totals = [Decimal("1.5"), Decimal("2.5"), Decimal(625)]
    assert [(row["total"], row[PROBLEM]) for row in rows[:3]] == [(t, None) for t in totals]
    assert [event.total for event in read[:3]] == totals
    words = ["Sold 3.0 is unknown", "DivisionByZero", "does not fit", "cents", "Other 1.0"]
    for expected, row, error in zip(words, rows[3:], read[3:], strict=True):
        assert expected in row[PROBLEM]
        assert expected in error


def test_a_protobuf_message_of_zero_bytes_is_zeros_and_false(make, spark):
    project = make(
        """
        class Zero(Event, log="shop", encoding="protobuf"):
            n: int
            flag: bool
            text: str
            money: Decimal
            items: list[int]
            later: int = 5
        """,
        ONE,
    )
    zero = classes(project).Zero(n=0, flag=False, text="", money=Decimal(0), items=[])
    put(project, "shop", "s", "Zero", "1.0", b"", PROTOBUF)
    put(project, "shop", "s", "Zero", "1.9", b"\x08\x96\x01\x30\x00\x38\x01", PROTOBUF)

    columns = ("n", "flag", "text", "money", "items", "later", PROBLEM)
    assert [tuple(row[name] for name in columns) for row in in_spark(spark, project)] == [
        (0, False, "", 0, [], 5, None),
        (150, False, "", 0, [], 0, None),
    ]
    assert in_python(project)[0] == zero
    assert (in_python(project)[1].n, in_python(project)[1].later) == (150, 0)


def test_avro_records_of_several_versions_are_each_read_with_their_own_schema(make, spark):
    old = """
        class Hit(Event, log="shop", encoding="avro", version="1.0"):
            n: int | None
    """
    project = make(old, ONE)
    review.save(project.root, "shop", *review.unsaved(project.root, "shop"))
    edit(project, old.replace("1.0", "1.2") + "        page: str = 'home'\n")
    for version, payload in [
        ("1.0", b"\x02\x06"),
        ("1.2", b"\x02\x08\x04ab"),
        ("1.10", b"\x02\x0a\x02c\x54"),
        ("1.0", b"\x00"),
        ("1.1", b"\x02\x06"),
        ("1.0", b""),
    ]:
        put(project, "shop", "s", "Hit", version, payload, AVRO)

    rows, read = in_spark(spark, project), in_python(project)
    expected = [(3, "home", None), (4, "ab", None), (5, "c", None), (None, "home", None)]
    assert [(row["n"], row["page"], row[PROBLEM]) for row in rows[:4]] == expected
    assert [(event.n, event.page, None) for event in read[:4]] == expected
    assert rows[4][PROBLEM] == read[4]
    assert "Hit 1.1 was written with an Avro schema that schemas/ lacks" in read[4]
    assert "not a valid Hit 1.0" in rows[5][PROBLEM]
    assert "not a valid Hit 1.0" in read[5]
