"""Upcasters that rename, split or drop events, or read their envelope, in every kind of reader."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from gapless.errors import InvalidInput, Rejected
from gapless.schema import catalog, review
from gapless.schema.decoding import PROBLEM
from gapless.store import readers
from gapless.testing import given
from tests.client.logs.shop import classes, edit
from tests.client.logs.test_decoding import ONE, in_spark
from tests.client.logs.test_schema import fingerprints, schema

NEW = """
class Debited(Event, log="shop"):
    amount: int

class Charged(Event, log="shop", encoding="avro"):
    amount: int
    note: str = ""
"""
OLD = """
class Withdrawn(Event, log="shop", encoding="protobuf"):
    cents: int
"""
RENAMED = f"""{NEW}{OLD}
    def upcast(self) -> Debited:
        return Debited(amount=self.cents)
"""
EVERYTHING = f"""{RENAMED}
class Bundled(Event, log="shop"):
    amounts: list[int]

    def upcast(self, stream, version, time, id, metadata) -> "list[Withdrawn | Charged]":
        note = f"{{stream}} {{version}} {{time:%Y}} {{id}} {{metadata.get('by')}}"
        return [*(Withdrawn(cents=each) for each in self.amounts), Charged(amount=1, note=note)]

class Pinged(Event, log="shop"):
    def upcast(self) -> None:
        return None
"""
AMOUNTS = [9, 8, 7, 6, 5, 4, 3, 2, 1, 30, 20]
EXPECTED = [
    ("Debited", 1, "k.1", 5),
    ("Debited", 2, "k.2", 1),
    *(("Debited", 4, f"k.4#{n}", amount) for n, amount in enumerate(AMOUNTS, 1)),
    ("Charged", 4, "k.4#12", 1),
    ("Charged", 5, "k.5", 1),
]


def history(events):
    sent = [events.Withdrawn(cents=5), events.Debited(amount=1), events.Pinged()]
    return [*sent, events.Bundled(amounts=AMOUNTS), events.Bundled(amounts=[]), events.Pinged()]


def filled(make, toml=ONE, **projections):
    project = make(EVERYTHING, toml, **projections)
    options = {"id": "k", "time": datetime(2020, 1, 1, tzinfo=UTC), "metadata": {"by": "ada"}}
    project.log("shop").append("s", history(classes(project)), **options)
    return project


@dataclass
class Account:
    balance: int


def debiting(events):
    def evolve(account: Account | None, event: events.Debited) -> Account:
        return Account((account.balance if account else 0) - event.amount)

    return evolve


def test_a_renamed_type_counts_for_a_reader_of_its_new_name(make):
    project = make(RENAMED)
    log, events = project.log("shop"), classes(project)
    log.append("s", [events.Withdrawn(cents=5), events.Debited(amount=1)])
    assert log.load("s", debiting(events)) == (Account(-6), 2)


def test_reads_loads_scans_and_scenarios_agree(make):
    project = filled(make)
    log, events = project.log("shop"), classes(project)
    read = log.read("s")
    assert [(r.type, r.version, r.id, r.event.amount) for r in read] == EXPECTED
    assert read[-1].event.note == "s 5 2020 k.5 ada"
    assert log.scan()[0] == read
    assert log.load("s", debiting(events)) == (Account(-101), 6)
    given(debiting(events), history(events)).then(Account(-101))


def test_spark_has_a_row_for_each_event_that_python_reads(make, spark):
    rows = in_spark(spark, filled(make))
    assert [(r["_type"], r["_version"], r["_id"], r["amount"]) for r in rows] == EXPECTED
    assert [row["_upcast_part"] for row in rows] == [0, 0, *range(1, 13), 0]
    assert (rows[-1]["note"], {row[PROBLEM] for row in rows}) == ("s 5 2020 k.5 ada", {None})
    assert "cents" not in rows[0]


@pytest.mark.parametrize(
    ("upcaster", "words"),
    [
        ("-> Debited: pass", r"returned None. To drop events, add `\| None`"),
        ("-> Debited: return [Debited(amount=1)]", "To split events"),
        ("-> Debited: return Charged(amount=1)", "which its annotation must name"),
        ("-> list[Event]: return [self]", "no newer Withdrawn"),
        ("-> list[Debited]: return [Debited(amount='1')]", "Expected `int`"),
    ],
)
def test_a_result_that_was_not_announced_is_a_bad_event_and_fails_the_check(make, upcaster, words):
    project = make(f"{NEW}{OLD}    def upcast(self) {upcaster}")
    log = project.log("shop")
    log.append("s", classes(project).Withdrawn(cents=1))
    with pytest.raises(Rejected, match=words):
        log.read("s")
    for kind in review.unsaved(project.root, "shop"):
        review.save(project.root, "shop", kind)
    [problem] = review.problems(project.root, "shop")
    assert "sample of Withdrawn 1.0" in problem


@pytest.mark.parametrize(
    ("upcaster", "words"),
    [
        ("(self, tenant): pass", "must take self, then any of stream"),
        ("(self) -> 'Mailed': pass\nclass Mailed(Event, log='mail'): pass", "not an event of the"),
    ],
)
def test_an_upcaster_that_could_never_work_is_refused(make, upcaster, words):
    with pytest.raises(InvalidInput, match=words):
        make(f"{NEW}{OLD}    def upcast{upcaster}").log("shop")


def test_an_unannotated_one_may_rename_and_an_inherited_one_is_not_called(make):
    newer = 'class DebitedV2(Withdrawn, log="shop", name="Paid"): pass'
    project = make(f"{NEW}{OLD}    def upcast(self): return Debited(amount=self.cents)\n{newer}")
    log, events = project.log("shop"), classes(project)
    log.append("s", [events.Withdrawn(cents=5), events.DebitedV2(cents=2)])
    assert [each.type for each in log.read("s")] == ["Debited", "Paid"]
    assert log.load("s", debiting(events)) == (Account(-5), 2)


def test_the_check_gives_an_upcaster_the_envelope_that_its_class_chooses(make, monkeypatch):
    reading = "    def upcast(self, stream) -> Debited: return Debited(amount=int(stream))\n"
    project = make(NEW + OLD + reading)
    monkeypatch.chdir(project.root)
    assert "classmethod sample_envelope()" in schema("save")[1]
    edit(
        project,
        NEW + OLD + reading + "    sample_envelope = classmethod(lambda _: {'stream': '7'})",
    )
    assert schema("check")[0] == 0


def test_can_deploy_waits_for_a_reader_that_would_pass_over_the_new_name(make, monkeypatch):
    project = make(NEW + OLD)
    monkeypatch.chdir(project.root)

    def deploy(reader, *types):
        reads = catalog.reader(project.root, "shop").reads(frozenset(types))
        readers.record(project.store, "shop", f"consumer {reader}", reads)

    deploy("mailer", "Withdrawn")
    deploy("fees", "Charged")
    edit(project, EVERYTHING)
    blocked = "  consumer mailer: cannot read Debited 1.x (formerly Withdrawn) of shop\n"
    assert schema("can-deploy") == (1, "No. Deploy these first:\n" + blocked)
    deploy("mailer", "Debited")  # it takes only one of the types that Bundled is split into
    assert schema("can-deploy")[0] == 0


def test_a_new_or_edited_one_needs_a_rebuild_even_of_a_count(make):
    project = make(NEW + OLD, counted="SELECT count(*) FROM shop")
    seen = {fingerprints(project)["counted"]}
    for condition in ("> 0", "> 1"):
        body = f"return Debited(amount=1) if self.cents {condition} else None"
        edit(project, f"{NEW}{OLD}    def upcast(self) -> Debited | None: {body}")
        seen.add(fingerprints(project)["counted"])
    assert len(seen) == 3


@pytest.mark.parametrize(
    "named",
    [
        "class Movement(typing.Protocol):\n    amount: int",
        "Movement = typing_extensions.TypeAliasType('Movement', Debited | Charged)",
        "Movement = typing.NewType('Movement', Debited)",
    ],
)
def test_an_annotation_that_is_no_event_class_hides_no_event_from_a_reader(make, named):
    upcaster = "    def upcast(self) -> Movement: return Debited(amount=self.cents)"
    project = make(f"import typing, typing_extensions\n{NEW}{named}\n{OLD}{upcaster}")
    log, events = project.log("shop"), classes(project)
    log.append("s", [events.Withdrawn(cents=5), events.Debited(amount=1)])
    assert log.load("s", debiting(events)) == (Account(-6), 2)
