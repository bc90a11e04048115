"""A producer that keeps order, reports every failure, and can wait out an outage on disk."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from gapless.client.producer.sender import CLOSED, Sender
from gapless.client.producer.spool import Spool
from gapless.client.topics import Kafka, properties_of
from gapless.client.tracing import with_context
from gapless.core.forks import PerProcess, this_process
from gapless.core.telemetry import tracing
from gapless.errors import GaplessError
from gapless.kafka.ownership import Closing

Data = bytes | str | None
Headers = Mapping[str, Data] | Sequence[tuple[str, Data]] | None


class Producer(Closing):
    """A send is safe once `flush` or `close` has returned. Threads may share it.

    A forked process has a client and a spool of its own, and flushes and closes only those.
    """

    def __init__(
        self,
        kafka: Kafka,
        *,
        spool: str | PathLike[str] | None = None,
        max_spool_bytes: int = 1_000_000_000,
        timeout: float = 15.0,
    ) -> None:
        self._kafka, self._timeout = properties_of(kafka), timeout
        self._path = None if spool is None else Path(spool).absolute()
        self._limit, self._maker = max_spool_bytes, this_process()
        self._is_closed = False
        self._sender = PerProcess(self._start)
        self._sender.get()

    @property
    def spooled(self) -> int:
        """How many records wait in the spool."""
        sender = self._sender.peek()
        return sender.spooled if sender else 0

    def send(self, topic: str, value: Data, key: Data = None, headers: Headers = None) -> None:
        """Accept a record. If this raises, for whatever reason, the record was not accepted."""
        if headers is not None and type(headers) is not list:
            headers = list(headers.items() if isinstance(headers, Mapping) else headers)
        record = (topic, value, key, with_context(headers) if tracing.is_on() else headers)
        self._sender.get().send(record)

    def flush(self) -> None:
        """Return once every record accepted so far is in Kafka or in the spool on disk."""
        self._sender.get().flush()

    def close(self) -> None:
        """Flush, and empty the spool while Kafka answers. The next producer sends what is left."""
        self._is_closed = True
        if sender := self._sender.peek():
            sender.close()

    def _start(self) -> Sender:
        if self._is_closed:
            raise GaplessError(CLOSED)
        opening = Spool if self._maker == this_process() else Spool.beside
        spool = opening(self._path, self._limit) if self._path else None
        try:
            return Sender(self._kafka, spool, self._timeout)
        except BaseException:
            if spool:
                spool.close()
            raise
