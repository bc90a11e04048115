"""Tells a consumer of the erasure of events that it has handled.

After an erasure the relay publishes the partition again from its start, so each such event comes
by once more, as a duplicate with a mark.
"""

from typing import Any

from gapless.client.consumer.calling import Caller
from gapless.client.consumer.options import OnErasure
from gapless.client.consumer.partition_state import PartitionState
from gapless.core import erased
from gapless.kafka import record_format


def follow(state: PartitionState, message: Any, tell: OnErasure | None, caller: Caller) -> None:
    """Look at a record that the sequence check has not admitted."""
    sequence = state.sequence
    assert sequence
    if not (tell or state.retries.by_key) or not (
        found := record_format.read(message, sequence.identity)
    ):
        return
    identity, epoch, event = found
    is_own = identity and identity == (sequence.identity or identity) and epoch == sequence.epoch
    if not is_own or event.position > sequence.head.position:
        return
    if mark := erased.mark_of(event.metadata):
        state.retries.erase(message)
        if tell and mark.number > state.erasure:
            caller.finish(tell(event.stream, event.id, erased.names(mark.fields)))
    if tell and event.position == sequence.head.position:
        state.erasure = record_format.erasure(message)
