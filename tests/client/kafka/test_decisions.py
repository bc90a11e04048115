"""The clients' decisions, without a broker."""

import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gapless.client.consumer import dead_letters, member
from gapless.client.consumer.committed_offset import (
    MAX_RETRYING,
    CommittedOffset,
    Held,
    resume_foreign,
)
from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.dead_letters import FailedRecord, Failure
from gapless.client.consumer.policy import Breaker, Circuit, Retry
from gapless.client.consumer.retry_queue import RetryQueue
from gapless.client.consumer.sequence_check import SequenceCheck
from gapless.core.events import Append, Head, NewEvent
from gapless.errors import InvalidInput
from gapless.kafka.truncation import Checkpoint, OffsetHistory, TopicLayout, check
from gapless.store.sequencing import Sequencer

sequencer = Sequencer("log", {0: Head()}, {}, {}, now=0)
sequencer.take(Append("s", [NewEvent(str(n), "Said", b"{}") for n in range(8)]), 0)
EVENTS = sequencer.added
NOISE = st.sampled_from([*EVENTS, *(replace(event, payload=b"[]") for event in EVENTS)])


@given(st.lists(st.lists(NOISE | st.none(), max_size=5), min_size=8, max_size=8))
def test_a_logs_events_come_out_once_and_in_order_whatever_lies_between(between):
    sequence, handled = SequenceCheck(Head(), 0), []
    for event, noise in zip(EVENTS, between, strict=True):
        for record in (*noise, event):
            if record is None:  # a restart
                sequence = SequenceCheck(sequence.head, sequence.epoch)
            elif sequence.admits(record, 0):
                handled.append(record)
                sequence.advance(record)
    assert handled == EVENTS


def test_a_new_epoch_that_shares_the_handled_history_is_no_trouble():
    sequence = SequenceCheck(Head(3, EVENTS[2].checksum), 0)
    assert not sequence.admits(EVENTS[0], 1)
    assert sequence.trouble("log")
    assert not sequence.admits(EVENTS[2], 1)
    assert not sequence.trouble("log")
    assert (sequence.admits(EVENTS[3], 0), sequence.admits(EVENTS[3], 1)) == (False, True)


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20))
def test_a_foreign_offset_is_resumed_exactly_or_held(offset, start, length):
    saved, kept = (
        CommittedOffset(OffsetHistory("id", (Checkpoint(resume=offset),))),
        range(start, start + length),
    )
    found = check(TopicLayout("t", "id", {0: kept}), 0, saved.offset_history, {})
    if start <= offset <= kept.stop:
        assert resume_foreign(saved, found, kept, "earliest", False).offset == offset
    else:
        with pytest.raises(Held):
            resume_foreign(saved, found, kept, "earliest", False)
        assert resume_foreign(saved, found, kept, "earliest", True).warning


def test_the_committed_format_is_fixed():
    text = (
        '{"trail":["id",[[4,77,5,3]]],"head":{"position":3,"checksum":9},"epoch":0,'
        '"waiting":[10,1,4],"pause":1.5,"gapless":1}'
    )
    commit = CommittedOffset(
        OffsetHistory("id", (Checkpoint(4, 77, 5, 3),)), Head(3, 9), 0, (10, 11, 15), 1.5
    )
    assert (commit.encode(), CommittedOffset.decode(text)) == (text, commit)


def test_a_very_large_offset_history_fits_in_a_commits_metadata():
    checkpoints = tuple(Checkpoint(10**12 + n, 2**63 - 1, 10**12, 10**12) for n in range(80))
    waiting = tuple(10**12 + n * 99_999 for n in range(MAX_RETRYING))
    commit = CommittedOffset(
        OffsetHistory("x" * 22, checkpoints),
        Head(10**12, 2**63 - 1),
        100,
        waiting,
        1798192335.1234567,
    )
    assert len(commit.encode()) <= 4096
    assert CommittedOffset.decode(commit.encode()).waiting == waiting


@given(st.lists(st.tuples(st.sampled_from([b"a", b"b", b""]), st.integers(0, 3))), st.randoms())
def test_waiting_records_leave_in_their_keys_order_whenever_they_are_due(records, random):
    posted = [
        FailedRecord(order, Failure("t", 0, order, (1, 0), due=due, order=order), Message(key=key))
        for order, (key, due) in enumerate(records)
    ]
    waiting, left = RetryQueue(random.sample(posted, len(posted))), []
    for now in range(4):
        while failed := waiting.due(now):
            assert failed.failure.due <= now
            waiting.finish(failed)
            left.append(failed)

    def by_key(some):
        return [each.offset for each in sorted(some, key=lambda each: each.original.key())]

    assert (by_key(left), waiting.offsets) == (by_key(posted), ())


def test_a_dead_letter_of_a_newer_format_is_refused():
    message = Message(topic="g.dead", offset=3, headers=[(dead_letters.HEADER, b'{"gapless":2}')])
    with pytest.raises(InvalidInput, match=r"offset 3 of g\.dead has format 2"):
        dead_letters.read(message)


def test_an_open_circuit_probes_ever_more_rarely_until_one_succeeds():
    circuit = Circuit(Breaker(after=2, first_delay=1))
    circuit.fail(0)
    assert circuit.allows(0)
    circuit.fail(0)
    assert (circuit.allows(0.9), circuit.allows(1)) == (False, True)
    circuit.fail(1)
    assert (circuit.allows(2.9), circuit.allows(3)) == (False, True)
    circuit.succeed()
    assert circuit.allows(0)


async def generator(event):
    yield


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: consumer("orders", group=""), "same id at every start"),
        (lambda: consumer(group="g"), "either logs or foreign topics"),
        (lambda: consumer("orders", group="g", start="latest"), "max_age"),
        (lambda: consumer("orders", group="g")(generator), "Remove its `yield`"),
        (lambda: consumer("orders", group="g", batch=0), "most records"),
        (lambda: consumer("orders", group="g")(lambda event, transaction: 0), "`database`"),
        (lambda: consumer("orders", group="g")(lambda event: 0).pause("order"), "'orders'"),
        (lambda: Retry(where="topic"), "needs `attempts`"),
        (lambda: member.check({"enable.auto.commit": "true"}), "can skip records"),
        (lambda: member.check({"auto.offset.reset": "latest"}), "can skip records"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(mistake, fix):
    with pytest.raises(InvalidInput, match=fix):
        mistake()
