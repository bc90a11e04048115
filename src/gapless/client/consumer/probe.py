"""A consumer's metrics and liveness, for the monitor of its own process."""

import time
from collections.abc import Callable, Iterator

from gapless.client import metrics
from gapless.client.consumer.session import ConsumerSession
from gapless.core.forks import this_process
from gapless.core.telemetry import probes
from gapless.core.telemetry.probes import Liveness, Measurement


class ConsumerProbe:
    """It covers one run, and exists before that run has a session."""

    def __init__(self, group: str, paused: Callable[[], frozenset[str]]) -> None:
        self._group, self._paused = group, paused
        self.session: ConsumerSession | None = None
        self._process = this_process()

    def readings(self) -> Iterator[Measurement]:
        if not (session := self.session) or self._process != this_process():
            return
        paused = session.partitions(self._paused() | session.paused_by_group)
        for state in session.partitions():
            labels = (self._group, state.topic, str(state.partition))
            yield metrics.STALLED(state.trouble is not None, *labels)
            yield metrics.PAUSED(state in paused, *labels)
            if commit := state.to_commit:
                yield metrics.LAG(max(0, state.end - commit.offset), *labels)
                yield metrics.WAITING(len(commit.waiting), *labels)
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
        return [Liveness(name, True, time.monotonic() - session.polled_at, obstacle)]
