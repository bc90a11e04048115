"""A compacted topic as a local key-value view."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from gapless.client.table.view import View
from gapless.client.topics import Kafka, properties_of
from gapless.core.forks import PerProcess
from gapless.errors import GaplessError
from gapless.kafka.ownership import Closing

_FORK_SECONDS = 10.0


class Table(Mapping[bytes, bytes], Closing):
    """The last value of each key, kept current by a thread. Any thread may read it.

    A forked process loads the topic for itself when it first uses the table.
    """

    def __init__(self, topic: str, kafka: Kafka) -> None:
        self.topic, self._kafka = topic, properties_of(kafka)
        self._is_closed = False
        self._newest: View | None = None
        self._view = PerProcess(self._start)
        self._view.get()

    def __getitem__(self, key: bytes | str) -> bytes:
        return self._rows()[key.encode() if isinstance(key, str) else key]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.snapshot())

    def __len__(self) -> int:
        return len(self._rows())

    def snapshot(self) -> dict[bytes, bytes]:
        """A copy that no longer changes."""
        return self._rows().copy()

    @property
    def caught_up(self) -> bool:
        """False until the first load is complete, and from the moment that a reload is needed."""
        return self._view.get().is_loaded

    @property
    def reloads(self) -> int:
        """How often the view was discarded and reloaded."""
        return self._view.get().reloads

    def wait(self, timeout: float = 60) -> None:
        """Return once the view has every record that was committed before this call."""
        self._view.get().wait(timeout)

    def close(self) -> None:
        self._is_closed = True
        if view := self._view.peek():
            view.close()

    def _rows(self) -> dict[bytes, bytes]:
        """The parent's rows are as old as the fork, so they serve only if the load takes long."""
        view = self._view.get()
        if view.is_inherited:
            with suppress(GaplessError):
                view.wait(_FORK_SECONDS)
            view.is_inherited = False
        return view.rows

    def _start(self) -> View:
        parent, view = self._newest, View(self.topic, self._kafka)
        if parent:
            view.rows, view.is_inherited = parent.rows, not self._is_closed
        if not self._is_closed:
            view.start()
        self._newest = view
        return view
