"""A group's place in one partition, as it is committed, and where reading goes on from there."""

from itertools import accumulate, pairwise

import msgspec
from msgspec.structs import replace

from gapless.client.consumer import formats
from gapless.core.events import Head
from gapless.core.settings.section import Start
from gapless.errors import GaplessError
from gapless.kafka.truncation import Checkpoint, Continuity, OffsetHistory

# Together these keep a place within Kafka's 4,096 bytes of commit metadata.
MAX_WAITING = 400
_MAX_CHECKPOINTS = 14


class Held(GaplessError):
    """A partition cannot go on until someone acts."""


class CommittedOffset(formats.Versioned, frozen=True, rename={"offset_history": "trail"}):
    offset_history: OffsetHistory = OffsetHistory()
    head: Head = Head()
    """On a log, the last event that is finished or waiting."""
    epoch: int = 0
    waiting: tuple[int, ...] = ()
    """The retry topic's offsets of records before this place that are unfinished, ascending."""
    pause: float = 0.0
    """In a commit, the time of the newest pause of the group that the owner has stopped for."""
    identity: str | msgspec.UnsetType = msgspec.UNSET
    """Of the log, once a record has named it."""

    @classmethod
    def at(cls, offset: int) -> "CommittedOffset":
        """An offset that another program committed: it has no topic id and no history."""
        return cls(OffsetHistory("", (Checkpoint(resume=offset),)))

    @property
    def offset(self) -> int:
        """The next to read."""
        return self.offset_history.last.resume

    def encode(self) -> str:
        newest = self.offset_history.checkpoints[-_MAX_CHECKPOINTS:]
        history = replace(self.offset_history, checkpoints=newest)
        steps = tuple(after - before for before, after in pairwise((0, *self.waiting)))
        return msgspec.json.encode(replace(self, offset_history=history, waiting=steps)).decode()

    @classmethod
    def decode(cls, text: str | bytes | None) -> "CommittedOffset | None":
        place = formats.decode(text, cls, "The group's committed place")
        return place and replace(place, waiting=tuple(accumulate(place.waiting)))


class Resumption(msgspec.Struct, frozen=True):
    place: CommittedOffset
    offset: int
    warning: str | None
    may_skip: bool = False
    """Whether a log may resume at whatever position comes next."""
    is_first: bool = False
    """Whether the offset is the oldest that the partition holds."""


def resume_log(
    saved: CommittedOffset | None, found: Continuity, kept: range, start: Start, accept_loss: bool
) -> Resumption:
    """Log positions remove duplicates and reveal gaps, so going back is always safe."""
    place = replace(saved or CommittedOffset(), offset_history=found.history)
    is_new = not place.head.position
    # An adopted offset is one that another program committed: see `CommittedOffset.at`.
    is_adopted = is_new and found.history.last.offset < 0 < place.offset <= kept.stop
    has_expired = place.offset < kept.start
    may_skip = is_adopted or (has_expired and (accept_loss or (is_new and start == "earliest")))
    offset = place.offset if kept.start <= place.offset <= kept.stop else kept.start
    if place.offset > kept.stop:
        place = replace(place, offset_history=OffsetHistory(found.history.topic_id))
    return Resumption(place, offset, _loss(saved, found, kept), may_skip, offset == kept.start)


def resume_foreign(
    saved: CommittedOffset | None, found: Continuity, kept: range, start: Start, accept_loss: bool
) -> Resumption:
    """Nothing reveals a duplicate or a gap here, so any jump needs the user's consent."""
    if saved is None and kept.start and start == "beginning" and not accept_loss:
        raise Held(
            f"The group has no offset, and records before offset {kept.start} have expired. "
            'To begin without them, set start="earliest".'
        )
    if (loss := _loss(saved, found, kept)) and not accept_loss:
        raise Held(f"{loss} To go on with what Kafka has, run once with unsafe_accept_loss=True.")
    history = found.history
    if not kept.start <= history.last.resume <= kept.stop:
        history = OffsetHistory(history.topic_id, (Checkpoint(resume=kept.start),))
    place = replace(saved or CommittedOffset(), offset_history=history)
    return Resumption(place, place.offset, loss)


def _loss(saved: CommittedOffset | None, found: Continuity, kept: range) -> str | None:
    if not saved or found.kind == "intact":
        return None
    if found.kind == "recreated":
        return "The topic was deleted and made again."
    if found.kind == "truncated":
        return f"Kafka has lost records before offset {saved.offset}, which the group had read."
    return f"Offsets {saved.offset} to {kept.start - 1} expired before the group read them."
