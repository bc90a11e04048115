"""Picks the records that one call of a batch handler can take.

A batch is only a run of ordinary records. It ends before anything else, such as a duplicate, a gap
or a record whose key is being retried, and the handler loop takes that one by itself.
"""

from collections.abc import Callable
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.sequence_check import SequenceCheck
from gapless.core.events import StoredEvent
from gapless.kafka import record_format


class Batch(NamedTuple):
    records: list[tuple[Any, StoredEvent | None]]
    """The first messages of the queue, each with its event if it is of a log."""
    sequence: SequenceCheck | None
    """The partition's sequence check, as it will be once they are finished."""


def gather(
    state: PartitionState, most: int, is_too_old: Callable[[Any, StoredEvent | None], bool]
) -> Batch:
    batch = Batch([], sequence := copy(state.sequence))
    for message in islice(state.queue, most):
        if message.error() or message.key() in state.retries.by_key:
            break
        event = None
        if sequence:
            found = record_format.read(message, sequence.identity)
            if not found or sequence.is_stray(found[0]):
                break
            identity, epoch, event = found
            if is_too_old(message, event) or not sequence.admits(event, epoch, identity):
                break
            sequence.advance(event)
        elif is_too_old(message, None):
            break
        batch.records.append((message, event))
    return batch
