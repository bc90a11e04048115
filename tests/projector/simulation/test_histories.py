"""Thousands of seeded histories. Each must be right at every commit, and whole in the end."""

import random
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.core.database import connect
from gapless.kafka.truncation import Checkpoint, OffsetHistory
from gapless.store import SqlStore
from gapless.store.relay.republish import republish
from tests.projector.simulation.reader import Reader
from tests.projector.simulation.world import FAULTS, World

HISTORIES = 500
PATHS = ("edges", "large batch", "large batch refused", "lengthened window")


def settle(world, readers):
    for _ in range(500):
        checked, sent = world.run_relay()
        is_busy = [reader.step() for reader in readers]
        if not (checked.advanced or sent or any(is_busy)):
            return
    raise AssertionError("It never comes to rest.")


def play(store, seed):
    chance = random.Random(seed)
    world = World(store, f"log_{seed}", chance)
    with_store, without_store = readers = Reader(world, True), Reader(world, False)
    moves = [world.append, world.run_relay, world.run_relay, with_store.step, without_store.step]
    world.append()
    for _ in range(chance.randint(10, 60)):
        chance.choice(moves)()

    world.faults = []
    settle(world, readers)
    assert with_store.applied == world.appended
    if "expire" in world.happened:  # no loss, so it takes an operator to bring the events back
        republish(store, world.log, {0: 1})
        settle(world, readers)
    assert without_store.applied == world.appended
    assert not without_store.cursor.is_at_gap
    on_kafka = iter(record.event.id for record in world.records[world.start :])
    assert all(id in on_kafka for id in world.appended)  # in order, since it is one iterator
    return world.happened


@pytest.mark.parametrize("first", range(0, 4 * HISTORIES, HISTORIES))
def test_any_mix_of_faults_ends_with_every_event_applied_once_and_in_order(first, caplog):
    caplog.set_level("ERROR", "gapless")
    happened = Counter()
    with closing(connect("sqlite:///:memory:")) as database:
        store = SqlStore(database)
        for seed in range(first, first + HISTORIES):
            try:
                happened.update(play(store, seed))
            except AssertionError as failure:
                failure.add_note(f"seed {seed}")
                raise
    assert all(happened[fault] > HISTORIES / 10 for fault in (*FAULTS, *PATHS)), happened


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=400))
def test_a_trail_stays_short_and_a_cut_costs_little_more_than_twice_its_size(batches):
    offset_history, end = OffsetHistory(), 0
    for size in batches:
        end += size
        offset_history = offset_history.extended(Checkpoint(end - 1, 1, end))
    assert len(offset_history.checkpoints) <= 2 * end.bit_length() + 1
    for lost in (1, 10, 1000, 10_000):
        standing = [mark.resume for mark in offset_history.checkpoints if mark.offset < end - lost]
        assert end - max(standing, default=0) <= 2 * lost + max(batches)
