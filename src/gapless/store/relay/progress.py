"""The note in which a log's relays share how far Kafka is verified to hold the log."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from gapless.core import formats, jobs
from gapless.core.events import Head
from gapless.core.notes import Note
from gapless.errors import Superseded
from gapless.kafka.truncation import OffsetHistory
from gapless.store.relay.purging import Purge
from gapless.store.store import Store

FORMAT = 1
_KIND = "relayed"


class Hold(msgspec.Struct, frozen=True):
    position: int
    reason: str


class Strays(msgspec.Struct, frozen=True):
    """Records in one partition that are no events of the log."""

    count: int = 0
    last_offset: int = -1


class Recovery(msgspec.Struct, frozen=True):
    """Once the store has this head, it has lost no event that lies below this offset."""

    topic_id: str
    offset: int
    head: Head


class RelayProgress(msgspec.Struct, frozen=True, rename={"offset_histories": "trails"}):
    offset_histories: dict[int, OffsetHistory] = {}
    resets: int = 0
    """How often an operator has reset the offset histories."""
    holds: dict[int, Hold] = {}
    """By partition, the event that cannot be published."""
    strays: dict[int, Strays] = {}
    recoveries: dict[int, Recovery] = {}
    purges: dict[int, Purge] = {}
    format: int = FORMAT

    @property
    def verified(self) -> dict[int, int]:
        """By partition, the position up to which Kafka was seen to hold every event, in order."""
        return {p: history.last.position for p, history in self.offset_histories.items()}


class ProgressStore:
    def __init__(self, store: Store, log: str) -> None:
        self._notes, self._log = store.notes, store.log(log)
        self.job = jobs.relay(log)
        """The name of the relays' lease."""

    def load(self) -> RelayProgress:
        return self._read(self._notes.get(_KIND, self._log.name))

    def save(
        self,
        before: RelayProgress,
        histories: dict[int, OffsetHistory],
        strays: dict[int, Strays],
        purges: Mapping[int, Purge] = {},
    ) -> None:
        """Advance these partitions, if they are still as in `before`. Others may have moved."""

        def advanced(now: RelayProgress) -> RelayProgress:
            is_moved = any(now.offset_histories[p] != before.offset_histories[p] for p in histories)
            if is_moved or now.resets != before.resets:
                raise Superseded(f"Another process has moved the relay of {self._log.name}.")
            after = now.offset_histories | histories
            holds = {p: h for p, h in now.holds.items() if after[p].last.position < h.position}
            now = replace(now, strays=now.strays | strays, purges={**now.purges, **purges})
            return replace(now, offset_histories=after, holds=holds)

        self._change(advanced)

    def hold(self, partition: int, hold: Hold) -> None:
        """Records a hold, which ends when the partition is verified up to the event."""
        self._change(lambda now: replace(now, holds=now.holds | {partition: hold}))

    def note_purged(self, purges: dict[int, Purge]) -> None:
        """These purges are done, unless one has started over meanwhile."""

        def done(now: RelayProgress) -> RelayProgress:
            same = {
                p: replace(e, is_done=True) for p, e in purges.items() if now.purges.get(p) == e
            }
            return replace(now, purges=now.purges | same)

        self._change(done)

    def note_recovery(self, recoveries: dict[int, Recovery]) -> None:
        self._change(lambda now: replace(now, recoveries=now.recoveries | recoveries))

    def reset(self, change: Callable[[int, OffsetHistory], OffsetHistory]) -> None:
        """Change every partition's offset history. This supersedes any relay's step in flight."""

        def changed(now: RelayProgress) -> RelayProgress:
            histories = {p: change(p, history) for p, history in now.offset_histories.items()}
            return replace(now, offset_histories=histories, resets=now.resets + 1)

        self._change(changed)

    def _change(self, change: Callable[[RelayProgress], RelayProgress]) -> None:
        self._notes.update(_KIND, self._log.name, lambda n: formats.encode(change(self._read(n))))

    def _read(self, note: Note | None) -> RelayProgress:
        what = f"The progress of the relay of {self._log.name}"
        saved = formats.decode(what, note.text, RelayProgress, FORMAT) if note else RelayProgress()
        blank = dict.fromkeys(range(self._log.partitions), OffsetHistory())
        return replace(saved, offset_histories=blank | saved.offset_histories)
