"""Properties of the hand-written parsers that their own areas' tests do not cover.

Each reads back what an independent writer wrote, and meets anything else with its own error.
"""

import csv
import io
import json
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import quote

import fastavro
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from gapless.cli.app import parse_position
from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.connectors.importer import ImportOptions
from gapless.connectors.importer.readers import open_reader
from gapless.connectors.sources.mariadb_url import MariadbAddress
from gapless.core.events import StoredEvent
from gapless.core.jvm.maven import Repository
from gapless.core.limits import toml
from gapless.core.settings import Duration
from gapless.core.settings.sinks import SinkSettings
from gapless.errors import InvalidInput
from gapless.kafka import record_format
from gapless.kafka.truncation import Checkpoint, OffsetHistory
from gapless.ops.doctor.clients.defaults import parse_client
from gapless.schema import log_schema
from gapless.schema.encodings import codec
from gapless.schema.event import Version
from gapless.schema.fields import Field
from gapless.schema.records import avro_bounds
from gapless.schema.records.transcoder import schema_id, unframed
from gapless.schema.types import Scalar
from gapless.schema.versions import Schema
from gapless.tables.projections.sql import source
from gapless.tables.projections.sql.planner import make_plan
from gapless.tables.query import statement

quick = settings(max_examples=30)
characters = st.characters(codec="utf-8", exclude_characters="\0")
names = st.text(characters, min_size=1, max_size=8)
longs = st.integers(0, 2**63 - 1)


def soup(words: str, joint: str = "") -> st.SearchStrategy[str]:
    """Texts of a language's own words, which get further into a parser than random ones."""
    return st.lists(st.sampled_from(words.split(" ")), max_size=12).map(joint.join)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


OWN = "0123456789abcdef"


def record(headers, key=b"s", value=b"", partition=0):
    told = {"headers": headers, "key": key, "value": value, "partition": partition, "offset": 7}
    return SimpleNamespace(**{name: lambda each=each: each for name, each in told.items()})


events = st.builds(
    StoredEvent,
    partition=st.integers(0, 1023),
    position=st.integers(1, 10**15 - 1),
    stream=names,
    version=st.integers(1, 10**15 - 1),
    id=names,
    type=names,
    schema_version=names | st.just("1 0 "),
    content_type=names,
    time=st.integers(-62_135_596_800_000_000, 253_402_300_799_999_999),
    metadata=st.just("") | st.dictionaries(st.just("traceparent") | names, names).map(json.dumps),
    payload=st.binary(),
    ends_append=st.booleans(),
    checksum=longs,
)


@quick
@given(events, st.integers(0, 99_999))
def test_an_event_comes_back_from_its_headers(event, epoch):
    sent = record_format.headers(event, "log", OWN, epoch)
    headers = [(name, text.encode() if isinstance(text, str) else text) for name, text in sent]
    got = record(headers, event.stream.encode(), event.payload, event.partition)
    assert record_format.read(got) == (OWN, epoch, event)
    mark = record_format.RecordHeader(
        7, epoch, event.position, event.checksum, event.ends_append, OWN
    )
    assert record_format.read_header(got) == mark
    place, body = sent[0][1], sent[0][1][record_format.BODY[2] - 1 :]
    cut = {name: int(body[at - 1 :][:width]) for name, (at, width) in record_format.NUMBERS.items()}
    assert cut == {name: getattr(event, name, epoch) for name in cut}
    address = [place[at - 1 :][:width] for at, width in record_format.ADDRESS.values()]
    assert address == [OWN, f"{event.partition:04}", "000000000"]

    elsewhere = record(headers, event.stream.encode(), event.payload, event.partition + 1)
    assert (record_format.read(elsewhere), record_format.read_header(elsewhere)) == (
        None,
        record_format.RecordHeader(7),
    )
    headers[0] = ("gapless", f"1 {body}".encode())
    assert record_format.read(got) == ("", epoch, event)


def test_a_newer_record_is_refused_only_by_readers_of_its_log():
    found = record([("gapless", f"3 {OWN} 0000 ?".encode())])
    assert record_format.read(found, "f" * 16) is None
    with pytest.raises(InvalidInput, match="Upgrade Gapless"):
        record_format.read(found, OWN)


@quick
@given(
    soup("1 1 1 0 2 -1 x \xff ", " ").map(lambda text: text.encode("latin-1")) | st.none(),
    st.lists(st.none() | st.binary(max_size=3), max_size=8),
    st.none() | st.binary(max_size=3),
)
def test_any_headers_are_an_event_or_a_stray_record(place, others, key):
    headers = list(
        zip((*record_format.HEADERS, record_format.METADATA), [place, *others], strict=False)
    )
    found = record_format.read(record(headers, key))
    assert found is None or found[2].position == int(place.split(b" ")[2])


@quick
@given(st.integers(0, 2**32 - 1), st.binary(), st.binary(max_size=8))
def test_confluents_frame_is_a_zero_and_four_bytes(id, body, other):
    framed = b"\0" + id.to_bytes(4, "big") + body
    assert (schema_id(framed), unframed(framed)) == (id, body)
    if len(other) < 5 or other[0]:
        assert (schema_id(other), unframed(other)) == (None, other)


@quick
@given(st.lists(st.tuples(longs, longs, longs, longs), max_size=14), st.sets(longs), st.binary())
def test_a_groups_place_comes_back_and_other_bytes_are_none(checkpoints, waiting, other):
    offset_history = OffsetHistory("id", tuple(Checkpoint(*each) for each in checkpoints))
    place = CommittedOffset(offset_history=offset_history, waiting=tuple(sorted(waiting)))
    assert CommittedOffset.decode(place.encode()) == place
    assert CommittedOffset.decode(other) is None


@quick
@given(st.decimals(0, 36_500, places=3), st.sampled_from(["ms", "s", "m", "h", "d"]), st.booleans())
def test_a_duration_is_its_number_times_its_unit(number, unit, spaced):
    millis = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}[unit]
    seconds = Duration.parse(f"{abs(number)}{' ' * spaced}{unit}")
    assert seconds == pytest.approx(float(number * millis / 1000))


@quick
@given(soup("1 0 99999999999 . - e inf s m d \n"))
def test_any_text_is_a_usable_duration_or_refused(text):
    with suppress(ValueError):
        assert 0 <= Duration.parse(text) <= 36_500 * 86_400


@quick
@given(*[st.integers(1, 999)] * 3, soup("0 1 10 . : - java \n"))
def test_places_and_versions_come_back_as_written(one, two, three, other):
    assert parse_position(f"{one}:{two}") == (one, two)
    assert Version.parse(f"{one}.{two}") == (one, two)
    assert parse_client(f"java:{one}.{two}.{three}") == ("java", (one, two, three))
    assert (version := Version.parse(other)) is None or str(version) == other
    with suppress(InvalidInput):
        assert parse_position(other)[1] > 0
    with suppress(InvalidInput):
        assert parse_client(other)[0] == "java"


@quick
@given(names, names, names, st.integers(1, 65_535))
def test_logins_survive_the_urls_of_mariadb_and_maven(user, password, database, port):
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    address = MariadbAddress.parse(f"mariadb://{login}@[::1]:{port}/{quote(database, safe='')}")
    assert address == MariadbAddress("::1", port, database, user, password)
    mirror = Repository.at(f"https://{login}@localhost:{port}/maven/")
    assert mirror == Repository(f"https://localhost:{port}/maven", f"{user}:{password}")


@quick
@given(st.lists(soup("a a 1 _ - . ` / : \n"), min_size=3, max_size=3) | st.just(["a", "b", "c"]))
def test_a_bigquery_url_gives_three_parts_that_are_safe_in_backticks(parts):
    with suppress(ValueError):
        table = SinkSettings("log", f"bigquery://{'/'.join(parts)}").bigquery_table
        assert "/".join(table) == "/".join(parts)
        assert not set("".join(table)) & set("`/\n")


@quick
@given(soup("array< struct<a: struct< > > , : ` a date Date decimal( 9 99 ) ² -"))
def test_any_text_is_a_type_that_spells_itself_or_is_refused(text):
    try:
        of = log_schema.parse_type(text)
    except InvalidInput:
        return
    assert log_schema.parse_type(str(of)) == of


@quick
@given(
    st.recursive(names, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=6)
)
def test_the_guards_of_toml_let_an_ordinary_file_through(file, value):
    file.write_text(tomli_w.dumps({"a": value}), "utf-8")
    assert toml.read(file) == {"a": value}


@quick
@given(
    st.lists(st.lists(soup('a é , ; " \n \r\n \t |'), min_size=2, max_size=2), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_delimited_text_is_read_as_the_csv_module_wrote_it(file, cells, delimiter, encoding):
    rows, text = [[f"k{n}", *row] for n, row in enumerate(cells)], io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows([["key", "one", "two"], *rows])
    file.write_bytes(text.getvalue().encode(encoding))
    grid = open_reader(file, ImportOptions(log="log", stream="key")).grid
    assert (grid.names, [cells for chunk in grid.chunks() for _, cells in chunk]) == (
        ["key", "one", "two"],
        rows,
    )


@settings(max_examples=80)
@given(
    st.sampled_from([b"", b"key,v\n", b'{"key":', b"\x1f\x8b", b"\xff\xfe", b"PAR1\x15", b"sep="]),
    st.binary() | soup('key , ; " \n \r \0 { } [ 1e 9 total é').map(str.encode),
)
def test_any_file_gives_rows_or_a_refusal(file, start, rest):
    file.write_bytes(start + rest)
    with suppress(InvalidInput):
        lines = [
            line for line, _ in open_reader(file, ImportOptions(log="log", stream="key")).rows()
        ]
        assert lines == sorted(set(lines))


expressions = st.recursive(
    st.sampled_from(["a", "1", "'),'", "`x,(`", "a /* , */ + 1"]),
    lambda inner: st.builds("f({}, {})".format, inner, inner) | inner.map("m[{}]".format),
    max_leaves=4,
)


@quick
@given(st.lists(expressions, min_size=1, max_size=4))
def test_a_calls_arguments_are_cut_from_the_text_as_written(arguments):
    span, _ = source.parse(f"SELECT g({' , '.join(arguments)}) FROM l")
    assert list(map(str, next(source.calls(span)).arguments)) == arguments


@settings(max_examples=80)
@given(*[soup("a a a 1 , , ( ) [ ] sum(a) * . ' ` AS FILTER OVER CASE END + DISTINCT ;", " ")] * 2)
def test_any_sql_is_a_query_or_refused(outputs, keys):
    for text in (f"SELECT {outputs} FROM l", f"SELECT a, sum(a) AS s FROM l GROUP BY {keys}"):
        with suppress(InvalidInput):
            assert make_plan(text, lambda _: {"a": Scalar.BIGINT}).logs == ("l",)
        with suppress(InvalidInput):
            assert statement.parse(text).key in ("select", "subquery")


VALUES = {
    "string": st.text(characters),
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "binary": st.binary(),
    "date": st.dates(),
    "timestamp": st.datetimes(timezones=st.just(UTC)),
    "decimal(38,4)": st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}e-4")),
}
FIELDS = tuple(Field(f"f{n}", type, nullable=True) for n, type in enumerate(VALUES))
plains = st.fixed_dictionaries({field.name: st.none() | VALUES[field.type] for field in FIELDS})


@pytest.mark.parametrize("encoding", ["avro", "protobuf"])
@quick
@given(plains, st.binary(), st.integers(0, 40))
def test_a_payload_comes_back_and_a_damaged_one_is_refused_or_read(encoding, plain, noise, at):
    coder = codec(Schema(type="T", version="1.0", encoding=encoding, fields=FIELDS))
    payload = coder.encode(plain)
    assert coder.decode(payload) == plain
    with suppress(ValueError):
        assert coder.decode(payload[:at] + noise).keys() == plain.keys()


TREE = {
    "type": "record",
    "name": "Tree",
    "fields": [
        {"name": "leaf", "type": ["null", "boolean", "long", "double", "string", "bytes"]},
        {"name": "nothing", "type": {"type": "array", "items": "null"}},
        {"name": "tag", "type": {"type": "fixed", "name": "Tag", "size": 2}},
        {"name": "named", "type": {"type": "map", "values": "Tree"}},
    ],
}


def trees(named):
    leaves = st.none() | st.booleans() | longs | st.floats() | names | st.binary()
    parts = {"leaf": leaves, "nothing": st.lists(st.none(), max_size=2), "tag": st.just(b"ab")}
    return st.fixed_dictionaries(parts | {"named": named})


@quick
@given(
    st.recursive(trees(st.just({})), lambda t: trees(st.dictionaries(names, t)), max_leaves=4),
)
def test_the_walk_of_an_avro_record_ends_where_fastavro_ended_it(tree):
    named, body = {}, io.BytesIO()
    parsed = fastavro.parse_schema(TREE, named)
    fastavro.schemaless_writer(body, parsed, tree)
    assert not avro_bounds.is_bounded(parsed, named)
    avro_bounds.check(body.getvalue(), parsed, named)
    with pytest.raises(EOFError):
        avro_bounds.check(body.getvalue()[:-1], parsed, named)
