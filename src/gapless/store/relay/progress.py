"""How far Kafka is verified to hold a log: the note that its relays share."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from gapless.core import formats
from gapless.core.events import Head
from gapless.core.notes import Note
from gapless.errors import Superseded
from gapless.kafka.offset_history import OffsetHistory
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
    """How often an operator has moved the trails."""
    holds: dict[int, Hold] = {}
    """By partition, the event that cannot be published."""
    strays: dict[int, Strays] = {}
    recoveries: dict[int, Recovery] = {}
    format: int = FORMAT

    @property
    def verified(self) -> dict[int, int]:
        """By partition, the position up to which Kafka was seen to hold every event, in order."""
        return {
            partition: offset_history.last.position
            for partition, offset_history in self.offset_histories.items()
        }


class ProgressStore:
    def __init__(self, store: Store, log: str) -> None:
        self._notes, self._log = store.notes, store.log(log)
        self.job = f"relay {log}"
        """The name of the relays' lease."""

    def load(self) -> RelayProgress:
        return self._read(self._notes.get(_KIND, self._log.name))

    def save(
        self,
        before: RelayProgress,
        offset_histories: Mapping[int, OffsetHistory],
        strays: Mapping[int, Strays],
    ) -> None:
        """Move these partitions, if they are still as in `before`. Others may have moved."""

        def moved(now: RelayProgress) -> RelayProgress:
            if now.resets != before.resets or any(
                now.offset_histories[p] != before.offset_histories[p] for p in offset_histories
            ):
                raise Superseded(f"Another process has moved the relay of {self._log.name}.")
            after = now.offset_histories | dict(offset_histories)
            holds = {p: h for p, h in now.holds.items() if after[p].last.position < h.position}
            return replace(
                now, offset_histories=after, holds=holds, strays=now.strays | dict(strays)
            )

        self._change(moved)

    def hold(self, partition: int, hold: Hold) -> None:
        """It ends when the partition's trail reaches the event."""
        self._change(lambda now: replace(now, holds=now.holds | {partition: hold}))

    def note_recovery(self, recoveries: dict[int, Recovery]) -> None:
        self._change(lambda now: replace(now, recoveries=now.recoveries | recoveries))

    def reset(self, change: Callable[[int, OffsetHistory], OffsetHistory]) -> None:
        """Change every partition's trail. This wins over any relay's step in flight."""
        self._change(
            lambda now: replace(
                now,
                offset_histories={p: change(p, t) for p, t in now.offset_histories.items()},
                resets=now.resets + 1,
            )
        )

    def _change(self, change: Callable[[RelayProgress], RelayProgress]) -> None:
        while True:
            note = self._notes.get(_KIND, self._log.name)
            text = msgspec.json.encode(change(self._read(note))).decode()
            if self._notes.swap(_KIND, self._log.name, note, text):
                return

    def _read(self, note: Note | None) -> RelayProgress:
        what = f"The progress of the relay of {self._log.name}"
        saved = formats.decode(what, note.text, RelayProgress, FORMAT) if note else RelayProgress()
        blank = dict.fromkeys(range(self._log.partitions), OffsetHistory())
        return replace(saved, offset_histories=blank | saved.offset_histories)
