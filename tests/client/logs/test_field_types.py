"""The fields that are not basic: Python, Spark and other languages' libraries read them alike."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import time, timedelta
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import pytest

from gapless.errors import InvalidInput
from gapless.schema import review
from gapless.schema.decoding import PROBLEM
from gapless.tables.query.typed_rows import converted
from gapless.testing.sandbox import table
from tests.client.logs.shop import classes, edit, put
from tests.client.logs.test_decoding import AVRO, ONE, PROTOBUF, in_python, in_spark, stored

TYPES = """
import enum, msgspec
from datetime import time, timedelta

@dataclass(frozen=True)
class Card:
    last4: str
    fee: Decimal = Decimal(0)

class Bank(msgspec.Struct, frozen=True):
    iban: str
    fee: Decimal

@dataclass(frozen=True)
class Cash:
    pass

class Tier(enum.IntEnum):
    LOW = 1
    HIGH = 10
"""
EVERYTHING = (
    TYPES
    + """
class Base(Event):
    labels: dict[str, str]
    splits: dict[UUID, list[Decimal] | None]
    method: Card | Bank | Cash
    tried: list[Card | Bank | Cash]
    backup: Card | Bank | None
    card: Card | None
    tags: set[str]
    tier: Tier
    timeout: timedelta
    cutoff: time
    lines: list[int] | None
    notes: list[str | None]
    grid: list[list[int]]
    pauses: frozenset[timedelta] = frozenset()

class AsJson(Base, log="shop"): pass
class AsProtobuf(Base, log="shop", encoding="protobuf"): pass
class AsAvro(Base, log="shop", encoding="avro"): pass
"""
)


def full(events):
    return {
        "labels": {"z": "", "é'": "b"},
        "splits": {UUID(int=2): None, UUID(int=1): [Decimal("0.5")], UUID(int=3): []},
        "method": events.Card("4242", Decimal("0.25")),
        "tried": [events.Cash(), events.Bank("DE1", Decimal(0))],
        "backup": events.Bank("FR2", Decimal(-1)),
        "card": events.Card("1111"),
        "tags": {"b", "a", "c"},
        "tier": events.Tier.HIGH,
        "timeout": -timedelta(days=1, microseconds=1),
        "cutoff": time(23, 59, 59, 1),
        "lines": [],
        "notes": [None, "", "x"],
        "grid": [[], [1, 2], []],
        "pauses": frozenset({timedelta(seconds=10), timedelta(seconds=9)}),
    }


def empty(events):
    nothing = {"labels": {}, "splits": {}, "tried": [], "tags": set(), "notes": [], "grid": []}
    nothing |= {"backup": None, "card": None, "lines": None, "pauses": frozenset()}
    zeros = {"timeout": timedelta(), "cutoff": time(), "tier": events.Tier.LOW}
    return nothing | zeros | {"method": events.Cash()}


def method(tag, iban=None, fee=None, last4=None):
    return {"_type": tag, "iban": iban, "fee": fee, "last4": last4}


FULL_ROW = {
    "labels": [("z", ""), ("é'", "b")],
    "splits": [(str(UUID(int=n)), v) for n, v in enumerate([[Decimal("0.5")], None, []], 1)],
    "method": method("Card", last4="4242", fee=Decimal("0.25")),
    "tried": [method("Cash"), method("Bank", "DE1", 0)],
    "backup": method("Bank", "FR2", -1),
    "card": {"last4": "1111", "fee": 0},
    "tags": ["a", "b", "c"],
    "tier": 10,
    "timeout": Decimal("-86400.000001"),
    "cutoff": "23:59:59.000001",
    "lines": [],
    "notes": [None, "", "x"],
    "grid": [[], [1, 2], []],
    "pauses": [9, 10],
    PROBLEM: None,
}
EMPTY_ROW = {name: [] for name in ("labels", "splits", "tried", "tags", "notes", "grid", "pauses")}
EMPTY_ROW |= dict.fromkeys(("backup", "card", "lines", PROBLEM))
EMPTY_ROW |= {"method": method("Cash"), "tier": 1, "timeout": 0, "cutoff": "00:00:00"}


def filled(make, **projections):
    project = make(EVERYTHING, ONE, **projections)
    events = classes(project)
    kinds = (events.AsJson, events.AsProtobuf, events.AsAvro)
    sent = [cls(**values(events)) for values in (full, empty) for cls in kinds]
    project.log("shop").append("s", sent)
    return project, sent


def test_each_type_comes_back_in_python_from_each_encoding(make):
    project, sent = filled(make)
    assert [each.event for each in project.log("shop").read("s")] == sent
    assert {type(each.tier) for each in in_python(project)} == {classes(project).Tier}
    payload = json.loads(stored(project)[0].payload)
    assert payload["method"] == {"_type": "Card", "last4": "4242", "fee": "0.25"}
    assert (payload["timeout"], payload["tags"]) == ("-P1DT0.000001S", ["a", "b", "c"])


def test_spark_has_each_type_as_a_column_and_garbage_as_a_problem(make, spark):
    project, _ = filled(make)
    good = stored(project)[0].payload
    wrong = [good.replace(*each) for each in [(b'"Card"', b'"Gold"'), (b":10,", b":2,")]]
    for bad in (b"\xff\xfe", b"{}", *wrong):
        put(project, "shop", "s", "AsJson", "1.0", bad)
    for bad in (b"\xff\xfe", b""):
        put(project, "shop", "s", "AsProtobuf", "1.0", bad, PROTOBUF)
        put(project, "shop", "s", "AsAvro", "1.0", bad, AVRO)

    rows = in_spark(spark, project)
    assert [{n: row[n] for n in FULL_ROW} for row in rows[:6]] == [FULL_ROW] * 3 + [EMPTY_ROW] * 3
    assert [row[PROBLEM] for row in rows[6:]] == in_python(project)[6:]
    assert ["is not a valid" in row[PROBLEM] for row in rows[6:]] == [True] * 8


FOLD = """
@dataclass
class Last:
    method: Card | Bank | Cash
    labels: dict[str, str]
    tags: set[str]
    waited: timedelta

@gapless.fold("shop", key="tier")
def last(state: Last | None, event: Base) -> Last:
    waited = event.timeout + (state.waited if state else timedelta())
    return Last(event.method, event.labels, event.tags, waited)
"""


@pytest.mark.extended
def test_sql_and_folds_use_them_and_a_query_gives_them_back(make, spark):
    sql = """SELECT method._type AS kind, count(*) AS n, sum(method.fee) AS fees,
        max(labels["é'"]) AS label, sum(timeout) AS seconds, sum(size(flatten(grid))) AS cells,
        sum(int(cutoff > '12:00:00' AND array_contains(tags, 'b'))) AS late
        FROM shop GROUP BY 1"""
    project, _ = filled(make, kinds=sql.replace('"é\'"', r"'é\''"), folds=FOLD)
    assert [tuple(row.values()) for row in table(project, "kinds")] == [
        ("Card", 3, Decimal("0.75"), "b", Decimal("-259200.000003"), 6, 3),
        ("Cash", 3, None, None, 0, 0, 0),
    ]
    assert [row["waited"] for row in table(project, "last")] == [0, Decimal("-259200.000003")]
    events, state = classes(project), sys.modules["projections.folds"].Last
    given = full(events)
    assert project.query("SELECT * FROM last WHERE tier = $1", [given["tier"]], into=state) == [
        state(given["method"], given["labels"], given["tags"], 3 * given["timeout"])
    ]
    with pytest.raises(InvalidInput, match="not a Last: method is missing"):
        project.query("SELECT tier FROM last", into=state)


def test_the_saved_files_let_other_libraries_read_the_payloads(make):
    project, _ = filled(make)
    for kind in review.unsaved(project.root, "shop"):
        assert json.loads(review.save(project.root, "shop", kind).read_text())["format"] == 2
    assert review.problems(project.root, "shop") == []
    schema = json.loads((project.root / "schemas/shop/AsAvro-1.0.avsc").read_text())
    record = fastavro.schemaless_reader(BytesIO(stored(project)[2].payload), schema)
    assert (record["labels"], record["timeout"]) == ({"z": "", "é'": "b"}, -86_400_000_001)
    assert record["method"] == {"last4": "4242", "fee": Decimal("0.25")}


def test_protobuf_has_the_bytes_of_map_oneof_and_duration(make):
    sent = 'class Sent(Event, log="shop", encoding="protobuf"):\n'
    project = make(TYPES + sent + "    a: dict[str, int]\n    b: Cash | Card\n    c: timedelta\n")
    events = classes(project)
    event = events.Sent(a={"k": 1}, b=events.Cash(), c=timedelta(seconds=2, microseconds=1))
    project.log("shop").append("s", event)
    assert stored(project)[0].payload.hex() == "0a050a016b1001" + "12021200" + "1a05080210e807"


def test_a_retry_from_another_process_has_the_same_payload(make):
    project = make('class Tagged(Event, log="shop"):\n    tags: set[str]\n    at: dict[str, int]')
    program = """if True:
        import gapless, events
        tags = set("abcdefghijk")
        event = events.Tagged(tags=tags, at=dict.fromkeys(tags, 1))
        gapless.open().log("shop").append("s", event, id="once")
    """
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run(
            [sys.executable, "-c", program], cwd=project.root, env=environment, check=True
        )
    assert len(stored(project)) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"labels": {"a": 1}}, "labels: Expected `str`"),
        ({"labels": {1: "a"}}, "labels: Expected `str`"),
        ({"splits": {UUID(int=1): [Decimal("1e-9")]}}, "does not fit decimal"),
        ({"method": {"last4": "1"}}, r"method: Expected `Card \| Bank \| Cash`, got `dict`"),
        ({"method": None}, "method: Expected"),
        ({"tags": "abc"}, "tags: Expected"),
        ({"tier": 2}, "tier: Invalid enum"),
        ({"grid": [[2**63]]}, "64 bits"),
        ({"cutoff": time.fromisoformat("12:00+01:00")}, "has a time zone"),
        ({"timeout": timedelta.max}, "10,000 years"),
        ({"timeout": Decimal(1)}, "timeout: Expected `duration`"),
    ],
)
def test_a_value_that_its_column_would_change_is_refused(make, change, words):
    project = make(EVERYTHING)
    events = classes(project)
    with pytest.raises(InvalidInput, match=words):
        project.log("shop").append("s", events.AsAvro(**full(events) | change))


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("int | str", "union that a column cannot keep"),
        ("dict[int, str]", "needs keys that are str"),
        ("dict[str, Any]", "type that a column cannot keep"),
        ("dict[str, int] = msgspec.field(default_factory=lambda: {'a': 1})", "must be empty"),
        ("Card | Bank = Card('1')", "needs a constant default"),
        (
            "Card | msgspec.defstruct('Odd', [('fee', str)])",
            "'fee' is decimal.* in Card and string",
        ),
    ],
)
def test_a_type_that_no_column_has_is_named(make, field, words):
    with pytest.raises(InvalidInput, match=words):
        make(f'{TYPES}class Sent(Event, log="shop"):\n    value: {field}').log("shop")


def test_constraints_and_tags_hold_around_a_union(make):
    tagged = "class Gift(msgspec.Struct, tag='gift'):\n    code: str\n"
    field = "    by: Annotated[list[Gift | Card | Cash], msgspec.Meta(max_length=1)]"
    project = make(f'{TYPES}{tagged}class Sent(Event, log="shop"):\n{field}')
    log, events = project.log("shop"), classes(project)
    log.append("s", events.Sent(by=[events.Gift("x")]))
    assert stored(project)[0].payload == b'{"by":[{"_type":"gift","code":"x"}]}'
    with pytest.raises(InvalidInput, match="length <= 1"):
        log.append("s", events.Sent(by=[events.Cash()] * 2))


@pytest.mark.parametrize("encoding", ["json", "protobuf", "avro"])
def test_a_minor_version_may_add_such_a_field_and_a_new_branch_is_major(make, encoding):
    head = f'{TYPES}class Sent(Event, log="shop", encoding="{encoding}", version="1.0"):\n'
    project = make(head + "    by: Card | Bank\n")
    project.log("shop").append("s", classes(project).Sent(by=classes(project).Card("1")))
    review.save(project.root, "shop", *review.unsaved(project.root, "shop"))
    head = head.replace("1.0", "1.1")

    edit(project, head + "    by: Bank | Card\n    labels: dict[str, str] = {}\n")
    assert review.problems(project.root, "shop") == []
    [event] = in_python(project)
    assert (event.by.last4, event.labels) == ("1", {})
    edit(project, head + "    by: Bank | Card | Cash\n")
    assert (
        "from one of Bank/Card to one of Bank/Card/Cash" in review.problems(project.root, "shop")[0]
    )


ODD = """
import dataclasses, msgspec

@dataclass
class Line:
    net: int
    gross: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.gross = 2 * self.net

@dataclass
class Salted:
    salt: dataclasses.InitVar[int]
    hash: int

class Ours:
    class Account(msgspec.Struct, tag="ours"):
        number: int

class Theirs:
    class Account(msgspec.Struct, tag="theirs"):
        number: int
"""


def sent(make, field, encoding="json"):
    head = f'class Sent(Event, log="shop", encoding="{encoding}"):\n'
    project = make(f"{ODD}{head}    labels: dict[str, str] = {{}}\n    value: {field}")
    return project.log("shop"), classes(project)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("Line", "Line(1)"),
        ("Line | None = msgspec.field(default_factory=lambda: Line(1))", "None"),
        ("list[Ours.Account | Theirs.Account]", "[Ours.Account(1), Theirs.Account(2)]"),
    ],
)
def test_a_record_comes_back_as_it_was_given(make, field, value):
    log, events = sent(make, field)
    log.append("s", event := events.Sent(value=eval(value, vars(events))))
    assert [each.event for each in log.read("s")] == [event]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("Salted", "Salted(1, 2)"),
        ("set[Line]", "[Line(1)]"),
        ("datetime", "datetime.fromisoformat('9999-12-31T23:59:59-05:00')"),
    ],
)
def test_an_event_that_could_never_be_read_is_not_stored(make, field, value):
    log, events = sent(make, field, "avro")
    with pytest.raises(InvalidInput, match="cannot be stored"):
        log.append("s", events.Sent(value=eval(value, vars(events))))


def test_a_null_in_a_row_is_not_replaced_by_a_default_where_none_is_allowed():
    @dataclass
    class Limit:
        most: int | None = 5
        least: int | None = 1

    assert converted([{"most": None}], Limit) == [Limit(None, 1)]


def test_a_snapshot_keeps_the_order_of_a_dict_beside_a_union(make):
    holding = """
class Held(Event, log="shop"):
    name: str

@dataclass
class Holds:
    oldest_first: dict[str, Card | Cash]

def hold(state: Holds | None, event: Held) -> Holds:
    return Holds((state.oldest_first if state else {}) | {event.name: Cash()})
"""
    project = make(TYPES + holding)
    log, events = project.log("shop"), classes(project)
    log.append("s", [events.Held(name=name) for name in "zam"])
    for _ in range(2):
        assert list(log.load("s", events.hold, snapshot_after=1)[0].oldest_first) == list("zam")
    assert project.store.notes.get("snapshot shop s", "hold")
