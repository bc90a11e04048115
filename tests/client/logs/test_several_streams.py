"""One command over several streams, the ids of appends, and reading a log as a whole."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

import gapless
from gapless.core.events import Head
from gapless.errors import IdReused, InvalidInput, StoreRewound
from tests.client.logs.shop import BANK, classes
from tests.client.logs.test_commands import Account, evolve


@pytest.fixture
def project(make, new_database):
    return make(BANK, f'store.url = "{new_database()}"')


@pytest.fixture
def log(project):
    return project.log("bank")


@pytest.fixture
def paid(project):
    return lambda amount: classes(project).Paid(amount=amount)


def amounts(log, stream, **options):
    return [each.event.amount for each in log.read(stream, **options)]


def test_racing_and_repeated_transfers_each_count_once_and_never_overdraw(log, paid):
    names, chance = list("abcd"), random.Random(1)
    for name in names:
        log.append(name, paid(10))
    transfers = [(f"t{n}", *chance.sample(names, 2), chance.randint(1, 9)) for n in range(40)]

    def transfer(given):
        id, source, target, amount = given

        def decide(states):
            is_covered = states[source].balance >= amount
            return {source: paid(-amount), target: paid(amount)} if is_covered else None

        return log.execute_across([source, target], evolve, decide, id=id, attempts=200)

    with ThreadPoolExecutor(6) as pool:
        twice = [each for each in transfers for _ in range(2)]
        added = [[r.added for r in receipts] for receipts in pool.map(transfer, twice)]
    expected = dict.fromkeys(names, 10)
    done = [each for each, counts in zip(twice, added, strict=True) if counts != [0, 0]]
    for _, source, target, amount in done:
        expected[source] -= amount
        expected[target] += amount
    assert 10 < len(done) == len(set(done)) == added.count([1, 1])
    for name in names:
        history = amounts(log, name)
        assert sum(history) == expected[name]
        assert min(sum(history[: n + 1]) for n in range(len(history))) >= 0


def test_a_stream_that_is_only_read_must_not_have_moved_either(log, paid):
    seen = []

    def decide(states):
        seen.append(states["limit"])
        if len(seen) == 1:
            log.append("limit", paid(3))
        return {"a": paid(states["limit"].balance if states["limit"] else 100)}

    first = log.execute_across(["limit", "a"], evolve, decide, id="k")
    assert (seen, amounts(log, "a")) == ([None, Account(3)], [3])
    again = log.execute_across(["limit", "a"], evolve, pytest.fail, id="k")
    assert [(r.stream, r.version, r.added) for r in first + again] == [
        *[("limit", 1, 0), ("a", 1, 1)],
        *[("limit", 1, 0), ("a", 1, 0)],
    ]


def test_a_duplicate_that_decided_more_adds_nothing_to_the_winners_events(log, paid):
    def overtaken(_):
        log.execute_across(["a", "b"], evolve, lambda _: {"a": paid(1)}, id="k")
        return {"a": paid(1), "b": paid(2)}

    assert [
        r.added for r in log.execute_across(["a", "b"], evolve, overtaken, id="k", attempts=1)
    ] == [
        0,
        0,
    ]
    assert (amounts(log, "a"), amounts(log, "b")) == ([1], [])


def test_a_long_command_is_found_again_and_its_id_serves_no_other_streams(log, paid):
    first = log.execute_across(
        ["a", "b"], evolve, lambda _: {"a": [paid(1)] * 21, "b": paid(2)}, id="k"
    )
    again = log.execute_across(("a", "b"), evolve, pytest.fail, id="k")
    assert [(r.version, r.position) for r in again] == [(r.version, r.position) for r in first]
    for streams in (["a", "c"], ["a"]):
        with pytest.raises(IdReused):
            log.execute_across(streams, evolve, pytest.fail, id="k")


def test_a_command_that_would_lose_an_event_stores_nothing(log, paid):
    for streams, decided, options, words in [
        (["a", "a"], {"a": paid(1)}, {}, "distinct streams"),
        ([], {}, {}, "distinct streams"),
        (["a", "b"], {"a": paid(1), "c": paid(1)}, {}, "names 'c'"),
        (["a", "b"], [paid(1), paid(1)], {}, "dict by stream"),
        (["a", "b"], {"a": paid(1), "b": paid("1")}, {}, "cannot be stored"),
        (["a", "b"], {"a": paid(1)}, {"expected_version": 0}, "dict by stream"),
        ("ab", {}, {}, "are a list"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            log.execute_across(streams, evolve, lambda _, decided=decided: decided, **options)
    with pytest.raises(gapless.VersionConflict, match="'b' is at version 0, not 2"):
        log.execute_across(["a", "b"], evolve, pytest.fail, expected_version={"b": 2})
    assert list(log.streams()) == []


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1), (2, 0), (150, 151), (151, 150)])
def test_an_id_is_not_taken_for_a_longer_or_shorter_append(log, paid, first, second):
    log.append("a", [paid(n) for n in range(first)], id="k")
    with pytest.raises(IdReused):
        log.append("a", [paid(n) for n in range(second)], id="k")
    assert log.append("a", [paid(n) for n in range(first)], id="k").added == 0
    assert amounts(log, "a") == list(range(first))


def test_a_uuid_names_a_stream_an_append_or_a_cause(log, paid):
    stream, other, id = UUID(int=1), UUID(int=2), UUID(int=3)
    for _ in range(2):
        log.append(stream, paid(1), id=id, caused_by=other, correlation_id=stream)
        log.execute_across(
            [stream, other], evolve, lambda s: {other: paid(s[stream].balance)}, id=other
        )
    [read] = log.read(stream)
    assert (read.id, read.causation_id) == (f"{id}.1", str(other))
    assert (read.stream, read.correlation_id) == (str(stream), str(stream))
    assert log.load(other, evolve) == (Account(1), 1)
    with pytest.raises(InvalidInput, match="An id is a string or a UUID"):
        log.append(stream, paid(1), id=7)


def test_a_stream_is_loaded_as_of_a_version_or_a_time(log, paid):
    day = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(6)]
    for amount, time in [(1, day[1]), (10, day[4]), (100, day[2])]:
        log.append("a", paid(amount), time=time)
    assert log.load("a", evolve, snapshot_after=1) == (Account(111), 3)
    for as_of, state, version in [
        *[(0, None, 0), (2, Account(11), 2), (9, Account(111), 3)],
        *[(day[0], None, 0), (day[1], Account(1), 1), (day[3], Account(1), 1)],
        (day[4], Account(111), 3),
    ]:
        assert log.load("a", evolve, as_of=as_of, snapshot_after=1) == (state, version)
    assert amounts(log, "a", after=1, as_of=2) == [10]
    assert amounts(log, "a", after=2, as_of=day[3]) == []
    with pytest.raises(InvalidInput, match="no zone"):
        log.load("a", evolve, as_of=day[0].replace(tzinfo=None))


def test_a_scan_gives_each_event_once_while_others_append(project, log, paid):
    chance, token, seen, places = random.Random(2), None, [], {}
    for number in range(0, 120, 2):
        receipt = log.append(f"s{chance.randrange(9)}", [paid(number), paid(number + 1)])
        places[number + 1] = (receipt.partition, receipt.position)
        if chance.random() < 0.3:
            with gapless.open(project.root) as later:
                events, token = later.log("bank").scan(token, limit=5)
            assert 0 < len(events) <= 8 and len(events) % 2 == 0
            seen += events
    while events:
        events, token = log.scan(token)
        seen += events
    assert log.scan(token) == ([], token)
    assert sorted(each.event.amount for each in seen) == list(range(120))
    assert {e.event.amount: (e.partition, e.position) for e in seen if e.event.amount % 2} == places
    for stream in log.streams():
        assert [each for each in seen if each.stream == stream] == log.read(stream)


def test_a_token_of_another_log_or_a_lost_history_is_refused(project, log, paid):
    receipt, store = log.append("a", paid(1)), project.store
    _, token = log.scan()
    for scan, words in [(project.log("mail").scan, "of the log 'bank'"), (log.scan, "not a token")]:
        with pytest.raises(InvalidInput, match=words):
            scan(token[3:] if scan == log.scan else token)
    with store.database.transaction():
        store.truncate(store.log("bank"), receipt.partition, Head())
    log.append("a", [paid(2), paid(3)])
    with pytest.raises(StoreRewound, match="scan again from the start"):
        log.scan(token)


def test_a_refusal_from_states_that_never_existed_together_is_decided_again(log, paid):
    log.append("a", paid(0))
    log.append("b", paid(10))
    between_loads = [{"a": paid(10), "b": paid(-10)}]

    def overtaken(state, event):
        if between_loads:
            moved = between_loads.pop()
            log.execute_across(["a", "b"], evolve, lambda _: moved)
        return evolve(state, event)

    def decide(states):
        if (total := sum(each.balance for each in states.values())) < 10:
            raise ValueError(f"Together they have {total}.")
        return {"a": paid(-10)}

    log.execute_across(["a", "b"], overtaken, decide)
    assert amounts(log, "a") == [0, 10, -10]
    with pytest.raises(ValueError, match="have 0"):
        log.execute_across(["a", "b"], overtaken, decide)


def test_a_result_that_spells_one_stream_in_two_ways_is_refused(log, paid):
    stream = UUID(int=1)
    with pytest.raises(InvalidInput, match="twice"):
        log.execute_across([stream], evolve, lambda _: {stream: paid(1), str(stream): paid(2)})
