"""A field leaves a payload in every encoding, and every other value stays."""

from dataclasses import dataclass

import pytest

from gapless.core import erased
from gapless.core.erased import Mark
from gapless.errors import InvalidInput
from gapless.schema import blanking, catalog
from gapless.tables.projections import logs
from gapless.tables.spark import frames
from tests.client.logs.conftest import make
from tests.client.logs.shop import classes, put

__all__ = ["make"]
EVENTS = """
@dataclass(frozen=True)
class Home:
    street: str
    floor: int

class Moved(Event, log="people", encoding="{}"):
    name: str
    born: date
    wage: Decimal
    homes: list[Home]
    nick: str | None = None
"""
LOOSE = """
class Noted(Event, log="people"):
    tags: dict[str, str]
    nick: str | None = None
"""
UPCAST = """
class Named(Event, log="people", version="2.0"):
    name: str

class NamedV1(Event, log="people", name="Named"):
    first: str
    last: str

    def upcast(self) -> Named:
        return Named(name=f"{self.first} {self.last}")
"""


def erase(project, *names):
    events, paths = catalog.reader(project.root, "people"), tuple((*n.split("."),) for n in names)
    [event] = project.store.read_stream("people", "ada")
    blanking.check_upcast(events, event, paths)
    payload = blanking.blanked(events, event, paths)
    project.store.erase("people", [event.id], lambda e: erased.marked(e, Mark(1, paths), payload))
    return project.store.read_stream("people", "ada")[0]


@pytest.mark.parametrize("encoding", ["json", "avro", "protobuf"])
def test_required_and_nested_fields_read_as_none(make, encoding):
    project = make(EVENTS.format(encoding))
    own, log = classes(project), project.log("people")
    homes, born = [own.Home("Quince Road", 2), own.Home("Quince Row", 3)], own.date(1815, 12, 10)
    log.append(
        "ada",
        own.Moved(name="Quince", born=born, wage=own.Decimal("1.5"), homes=homes, nick="Quince"),
    )

    stored = erase(project, "name", "born", "homes.street", "nick")
    assert b"Quince" not in stored.payload
    blank = [own.Home(None, 2), own.Home(None, 3)]
    assert log.read("ada")[0].event == own.Moved(name=None, born=None, wage=1.5, homes=blank)
    [row] = logs.decoder(project.root, "people").decode_arrow(frames.table([stored])).to_pylist()
    assert [row[name] for name in ("name", "born", "nick", "wage")] == [None, None, None, 1.5]
    assert row["homes"] == [{"street": None, "floor": 2}, {"street": None, "floor": 3}]


def test_json_keeps_its_other_values_to_the_digit_and_no_other_spelling_of_the_field(make):
    project = make()
    payload = b'{"name":"a","NAME":"b","n":1.10000000000000000001,"x":{"name":"kept"}}'
    put(project, "people", "ada", "Noted", "1.0", payload)
    assert erase(project, "name").payload == payload.replace(b'"a"', b"null").replace(
        b'"b"', b"null"
    )


def test_a_field_that_an_upcaster_computes_needs_those_that_it_comes_from(make):
    project = make(UPCAST)
    project.log("people").append("ada", classes(project).NamedV1(first="Ada", last="King"))
    for names in (["name"], ["name", "first"]):
        with pytest.raises(InvalidInput, match="first, last"):
            erase(project, *names)
    with pytest.raises(InvalidInput, match=r"made-up values .* Name name too"):
        erase(project, "first", "last")
    assert erase(project, "name", "first", "last").payload == b'{"first":"","last":""}'
    assert project.log("people").read("ada")[0].event.name is None


@pytest.mark.parametrize("name", ["later", "NICK", "tags.phone"])
def test_json_loses_a_field_that_its_class_does_not_name(make, name):
    project = make(LOOSE)
    payload = b'{"later":"Quince","nick":"Quince","tags":{"phone":"Quince"}}'
    put(project, "people", "ada", "Noted", "1.1", payload)
    assert erase(project, name).payload.count(b"Quince") == 2
    assert len(project.log("people").read("ada")) == 1
    stored = frames.table(project.store.read_stream("people", "ada"))
    rows = logs.decoder(project.root, "people").decode_arrow(stored).to_pylist()
    assert str(rows).count("Quince") == 1 + (name == "later")


def test_a_required_field_in_another_spelling_is_refused(make):
    project = make(LOOSE)
    put(project, "people", "ada", "Noted", "1.0", b'{"tags":{"phone":"3"}}')
    with pytest.raises(InvalidInput, match="without Tags"):
        erase(project, "Tags")


def test_a_stream_loads_though_its_state_can_have_no_snapshot_without_the_field(make):
    @dataclass
    class Person:
        name: str

    def evolve(state, event):
        return Person(event.name)

    evolve.__annotations__["return"] = Person
    project = make(UPCAST)
    (log := project.log("people")).append("ada", classes(project).Named(name="Ada"))
    erase(project, "name")
    assert log.load("ada", evolve, snapshot_after=1) == (Person(None), 1)


def test_a_dicts_entry_is_refused_where_it_would_stay(make):
    project = make('class Noted(Event, log="people", encoding="avro"):\n    tags: dict[str, str]')
    project.log("people").append("ada", classes(project).Noted(tags={"phone": "Quince"}))
    with pytest.raises(InvalidInput, match="--field tags"):
        erase(project, "tags.phone")
    assert b"Quince" not in erase(project, "tags").payload
