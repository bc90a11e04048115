"""How far Kafka is verified to hold a log: the note that its relays share."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from gapless.core import formats
from gapless.core.events import Head
from gapless.core.notes import Note
from gapless.errors import Superseded
from gapless.kafka.offset_history import Trail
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


class Progress(msgspec.Struct, frozen=True):
    trails: dict[int, Trail] = {}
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
        return {partition: trail.last.position for partition, trail in self.trails.items()}


class Ledger:
    def __init__(self, store: Store, log: str) -> None:
        self._notes, self._log = store.notes, store.log(log)
        self.job = f"relay {log}"
        """The name of the relays' lease."""

    def load(self) -> Progress:
        return self._read(self._notes.get(_KIND, self._log.name))

    def save(
        self, before: Progress, trails: Mapping[int, Trail], strays: Mapping[int, Strays]
    ) -> None:
        """Move these partitions, if they are still as in `before`. Others may have moved."""

        def moved(now: Progress) -> Progress:
            if now.resets != before.resets or any(
                now.trails[p] != before.trails[p] for p in trails
            ):
                raise Superseded(f"Another process has moved the relay of {self._log.name}.")
            after = now.trails | dict(trails)
            holds = {p: h for p, h in now.holds.items() if after[p].last.position < h.position}
            return replace(now, trails=after, holds=holds, strays=now.strays | dict(strays))

        self._change(moved)

    def hold(self, partition: int, hold: Hold) -> None:
        """It ends when the partition's trail reaches the event."""
        self._change(lambda now: replace(now, holds=now.holds | {partition: hold}))

    def note_recovery(self, recoveries: dict[int, Recovery]) -> None:
        self._change(lambda now: replace(now, recoveries=now.recoveries | recoveries))

    def reset(self, change: Callable[[int, Trail], Trail]) -> None:
        """Change every partition's trail. This wins over any relay's step in flight."""
        self._change(
            lambda now: replace(
                now, trails={p: change(p, t) for p, t in now.trails.items()}, resets=now.resets + 1
            )
        )

    def _change(self, change: Callable[[Progress], Progress]) -> None:
        while True:
            note = self._notes.get(_KIND, self._log.name)
            text = msgspec.json.encode(change(self._read(note))).decode()
            if self._notes.swap(_KIND, self._log.name, note, text):
                return

    def _read(self, note: Note | None) -> Progress:
        what = f"The progress of the relay of {self._log.name}"
        saved = formats.decode(what, note.text, Progress, FORMAT) if note else Progress()
        blank = dict.fromkeys(range(self._log.partitions), Trail())
        return replace(saved, trails=blank | saved.trails)
