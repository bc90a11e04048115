"""Lets the projections of one log share the reading and decoding of each optimistic batch."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from pyspark.sql import DataFrame, SparkSession

from gapless.projector.inputs.optimistic_batch import LargeBatch
from gapless.schema.decoding import Decoder
from gapless.tables.models.cursor import PartitionCursors
from gapless.tables.spark import frames
from gapless.tables.spark.tasks import Decoding

_KEPT, _KEPT_SECONDS = 4, 20.0


@dataclass(eq=False)
class _Entry:
    start: object
    lock: threading.Lock = field(default_factory=threading.Lock)
    resources: ExitStack = field(default_factory=ExitStack)
    is_filled: bool = False
    batch: LargeBatch | None = None
    """None if there was no optimistic batch to read, or if it failed its check."""
    view: str = ""
    decoder: Decoder | None = None
    users: int = 0
    uses: int = 0
    used_at: float = 0.0


class Sharing:
    """A cache of batches. It waits for no projection: one that is far behind reads for itself."""

    def __init__(self) -> None:
        self.decoders: list[Decoder] = []
        """One for each projection that takes part."""
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()

    @contextmanager
    def batch(
        self,
        spark: SparkSession,
        cursors: PartitionCursors,
        decoder: Decoder,
        plan: Callable[[], LargeBatch | None],
    ) -> Iterator[tuple[LargeBatch, DataFrame] | None]:
        """Yield an optimistic batch from these cursors, with its events verified and decoded."""
        entry = self._enter({p: (c.head, c.origin, c.hold, c.erasure) for p, c in cursors.items()})
        is_sound = False
        try:
            with entry.lock:
                if not entry.is_filled:
                    entry.is_filled = True
                    self._fill(entry, spark, plan())
            if entry.batch is None or entry.decoder not in (None, decoder):
                yield None
            else:
                frame = spark.table(f"global_temp.{entry.view}")
                yield entry.batch, frame if entry.decoder else decoder.decode(frame)
                is_sound = True
        finally:
            with self._lock:
                entry.users, entry.used_at = entry.users - 1, time.monotonic()
                if not is_sound:  # its blocks may be lost, or there may be a batch by now
                    entry.start = None
            self.sweep()

    def sweep(self, *, everything: bool = False) -> None:
        with self._lock:
            for entry in list(self._entries):
                is_stale = entry.start is None or time.monotonic() > entry.used_at + _KEPT_SECONDS
                is_spent = entry.uses >= len(self.decoders) or len(self._entries) > _KEPT
                if not entry.users and (everything or is_stale or is_spent):
                    self._entries.remove(entry)
                    entry.resources.close()

    def _enter(self, start: object) -> _Entry:
        with self._lock:
            entry = next((each for each in self._entries if each.start == start), None)
            if entry is None:
                self._entries.append(entry := _Entry(start))
            entry.users, entry.uses = entry.users + 1, entry.uses + 1
            return entry

    def _fill(self, entry: _Entry, spark: SparkSession, batch: LargeBatch | None) -> None:
        if batch is None:
            return
        first, *others = self.decoders
        entry.decoder = first if all(other == first for other in others) else None
        events, is_proven = batch.events(spark, Decoding(first) if entry.decoder else None)
        events = entry.resources.enter_context(frames.pinned(events, eager=True))
        if is_proven():
            entry.view = entry.resources.enter_context(frames.global_view(events, uuid4().hex))
            entry.batch = batch
