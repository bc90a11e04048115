"""A producer's client, spool and thread in one process."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from gapless.client import metrics
from gapless.client.producer.buffer import SendBuffer
from gapless.client.producer.replay import ROOM_SECONDS, SpoolReplay
from gapless.client.producer.spool import Outgoing, Spool
from gapless.core.forks import this_process
from gapless.core.telemetry import probes
from gapless.errors import DeliveryFailed, GaplessError, Unavailable, Undelivered, counted

_log = logging.getLogger(__name__)
_TICK, _ADOPT_SECONDS = 0.02, 10.0
CLOSED = "The producer is closed. Make a new one."


class Sender:
    """It keeps order: while the spool holds anything, every new record goes there, and the send
    buffer holds only copies of the spool's oldest records."""

    def __init__(self, kafka: Mapping[str, str], spool: Spool | None, timeout: float) -> None:
        if spool:
            spool.adopt()
        self._adopt_at = time.monotonic() + _ADOPT_SECONDS
        self._buffer, self._spool = SendBuffer(kafka), spool
        self._replay = self._spool and SpoolReplay(self._spool, self._buffer, self._flag_failures)
        self._timeout, self._process = timeout, this_process()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._number = 0
        self._undelivered: list[Undelivered] = []
        self._is_spooling = bool(self._spool and self._spool.records)
        self._must_check = True
        metrics.UNDELIVERED.begin(self._buffer.client_id)
        self._probe = ExitStack()
        self._probe.enter_context(probes.attached(self))
        self._thread = threading.Thread(target=self._run, name="gapless-producer", daemon=True)
        self._thread.start()

    @property
    def spooled(self) -> int:
        return self._spool.records if self._spool else 0

    def readings(self) -> Iterator[probes.Measurement]:
        if self._process != this_process():
            return
        if spool := self._spool:
            yield metrics.SPOOLED(spool.records, spool.path.name)
            yield metrics.SPOOL_BYTES(spool.bytes, spool.path.name)
            yield metrics.SPOOL_LIMIT(spool.limit, spool.path.name)
        yield from self._buffer.statistics.readings()

    def liveness_checks(self) -> list[probes.Liveness]:
        return []  # each send reports its own failure

    def send(self, record: Outgoing) -> None:
        with self._lock:
            if self._must_check:
                self._raise_failures()
            if not self._is_spooling:
                self._number += 1
                try:
                    return self._buffer.put(self._number, record)
                except BufferError:
                    if self._put_when_there_is_room(record):
                        return None
            assert self._spool
            return self._spool.admit(record)

    def flush(self) -> None:
        with self._lock:
            self._flush()
            self._raise_failures()

    def close(self) -> None:
        if self._closed.is_set():
            return
        try:
            with self._lock:
                try:
                    self._adopt()
                    was_spooling = self._is_spooling  # or else this flush found Kafka down
                    self._flush()
                    if was_spooling:
                        self._await_replay()
                except Unavailable as error:
                    self._fail(self._spool.unwritten() if self._spool else [], str(error))
                self._raise_failures()
        finally:
            self._closed.set()
            self._probe.close()
            self._thread.join()
            self._must_check = True
            self._buffer.close()
            if self._spool:
                self._spool.close()

    def _flush(self) -> None:
        while not self._is_spooling and (self._buffer.wait(_TICK) or self._buffer.is_broken):
            if self._buffer.is_stalled(self._timeout) or self._buffer.is_broken:
                self._fail_over()
        self._step()

    def _await_replay(self) -> None:
        left, progress_at = self.spooled, time.monotonic()
        while self._is_spooling and time.monotonic() - progress_at < self._timeout:
            if self._buffer.wait() and self._buffer.is_stalled(self._timeout):
                break
            time.sleep(_TICK)
            self._step()
            if self.spooled < left:
                left, progress_at = self.spooled, time.monotonic()
        if self.spooled:
            _log.warning("Left in the spool for its next producer: %s.", counted(left, "record"))

    def _put_when_there_is_room(self, record: Outgoing) -> bool:
        deadline = time.monotonic() + (ROOM_SECONDS if self._spool else self._timeout)
        while time.monotonic() < deadline:
            self._buffer.wait(0.005)
            try:
                self._buffer.put(self._number, record)
                return True
            except BufferError:
                continue
        self._fail_over()
        if not self._spool:
            self._raise_failures()
            raise Unavailable("The record does not fit. Raise queue.buffering.max.kbytes.")
        return False

    def _fail_over(self) -> None:
        """Fail the buffered records, or spool them, even if that exceeds the spool's limit."""
        records = self._buffer.purge()
        self._collect_refusals()
        refusal = self._buffer.watch.refusal
        if not self._spool:
            silence = f"Kafka did not answer within {self._timeout:g} s"
            return self._fail(records, refusal or silence)
        cause = f"{refusal} Meanwhile" if refusal else "Kafka is unavailable or slow, so"
        _log.warning("%s records go to %s.", cause, self._spool.path)
        self._is_spooling = True
        for record in records:
            self._spool.add(record)
        return None

    def _run(self) -> None:
        while not self._closed.wait(_TICK):
            with self._lock:
                try:
                    self._step()
                    if time.monotonic() >= self._adopt_at:
                        self._adopt()
                except GaplessError as error:  # the next flush meets it too, and raises
                    _log.debug("The spool: %s", error)

    def _step(self) -> None:
        unanswered = self._buffer.wait()
        if not self._is_spooling:
            self._collect_refusals()
            if self._buffer.is_broken or (unanswered and self._buffer.is_stalled(self._timeout)):
                self._fail_over()
        if self._spool and self._replay and self._is_spooling:
            try:
                self._spool.sync()
            finally:  # on a full disk, replaying makes room
                self._replay.step(unanswered)
                if not self._spool.records:
                    _log.info("The spool is empty, so records go straight to Kafka again.")
                    self._is_spooling = False

    def _adopt(self) -> None:
        """Send what forked processes have left. Records in the buffer must be answered first."""
        is_busy = not self._is_spooling and (self._buffer.wait() or self._buffer.is_broken)
        if not self._spool or is_busy:
            return
        self._adopt_at = time.monotonic() + _ADOPT_SECONDS
        if not self._is_spooling:
            self._collect_refusals()
        try:
            self._must_check |= self._spool.adopt()
        finally:
            self._is_spooling |= bool(self._spool.records)

    def _flag_failures(self) -> None:
        self._must_check = True

    def _collect_refusals(self) -> None:
        for _, record, reason in self._buffer.refused():
            self._fail([record], reason)

    def _fail(self, records: Sequence[Outgoing], reason: str) -> None:
        self._undelivered += [Undelivered(*record, reason.rstrip(".")) for record in records]
        metrics.UNDELIVERED.count(self._buffer.client_id, by=len(records))
        self._must_check = True

    def _raise_failures(self) -> None:
        if self._closed.is_set():
            raise GaplessError(CLOSED)
        for record, reason in self._spool.take_refused() if self._spool else ():
            self._fail([record], reason)
        records, self._undelivered, self._must_check = self._undelivered, [], False
        if records:
            raise DeliveryFailed(records)
