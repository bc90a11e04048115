"""A consumer and a producer, as the monitor of their own process sees them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gapless.client import metrics
from gapless.core.forks import this_process
from gapless.core.telemetry import probes
from gapless.core.telemetry.probes import Liveness, Measurement

if TYPE_CHECKING:
    from gapless.client.consumer.session import ConsumerSession
    from gapless.client.producer.outbox import Outbox
    from gapless.client.producer.spool import Spool


class ConsumerProbe:
    """For one run, from before it has a session."""

    def __init__(self, group: str, paused: Callable[[], frozenset[str]]) -> None:
        self._group, self._paused = group, paused
        self.session: ConsumerSession | None = None
        self._process = this_process()

    def readings(self) -> Iterator[Measurement]:
        if not (session := self.session) or self._process != this_process():
            return
        paused = session.lanes(self._paused() | session.paused_by_group)
        for lane in session.lanes():
            labels = (self._group, lane.topic, str(lane.partition))
            yield metrics.STALLED(lane.trouble is not None, *labels)
            yield metrics.PAUSED(lane in paused, *labels)
            if place := lane.place:
                yield metrics.LAG(max(0, lane.end - place.offset), *labels)
                yield metrics.WAITING(len(place.waiting), *labels)
        yield metrics.BREAKER(session.worker.circuit.is_open, self._group)
        yield from session.statistics.readings()

    def liveness_checks(self) -> list[Liveness]:
        if self._process != this_process():
            return []
        name, session = f"consumer {self._group}", self.session
        if not session:
            return [Liveness(name, obstacle=probes.STARTING)]
        is_waiting = session.worker.circuit.is_open or not session.reaches_kafka
        obstacle = probes.WAITING if is_waiting else None
        return [Liveness(name, True, time.monotonic() - session.turned_at, obstacle)]


class ProducerProbe:
    """It has no vitals: a send says for itself whether it was taken."""

    def __init__(self, outbox: Outbox, spool: Spool | None) -> None:
        self._outbox, self._spool = outbox, spool
        self._process = this_process()

    def readings(self) -> Iterator[Measurement]:
        if self._process != this_process():
            return
        if spool := self._spool:
            yield metrics.SPOOLED(spool.records, spool.path.name)
            yield metrics.SPOOL_BYTES(spool.bytes, spool.path.name)
            yield metrics.SPOOL_LIMIT(spool.limit, spool.path.name)
        yield from self._outbox.statistics.readings()

    def liveness_checks(self) -> list[Liveness]:
        return []
