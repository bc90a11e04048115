"""A group's place in one partition, as it is committed, and where reading goes on from there."""

from itertools import accumulate, pairwise

import msgspec
from msgspec.structs import replace

from gapless.client.consumer import formats
from gapless.core.events import Head
from gapless.core.settings.section import Start
from gapless.errors import GaplessError
from gapless.kafka.offset_history import Checkpoint, OffsetHistory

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
        offset_history = OffsetHistory(
            self.offset_history.topic_id, self.offset_history.checkpoints[-_MAX_CHECKPOINTS:]
        )
        steps = tuple(after - before for before, after in pairwise((0, *self.waiting)))
        return msgspec.json.encode(
            replace(self, offset_history=offset_history, waiting=steps)
        ).decode()

    @classmethod
    def decode(cls, text: str | bytes | None) -> "CommittedOffset | None":
        place = formats.decode(text, cls, "The group's committed place")
        return place and replace(place, waiting=tuple(accumulate(place.waiting)))


class Resumption(msgspec.Struct, frozen=True):
    place: CommittedOffset
    offset: int
    may_skip: bool = False
    """Whether a log may go on at whatever position comes next."""
    warning: str | None = None
    is_first: bool = False
    """Whether the offset is the oldest that the partition holds."""


def resume_log(
    saved: CommittedOffset | None,
    standing: OffsetHistory,
    kept: range,
    start: Start,
    accept_loss: bool,
) -> Resumption:
    """Positions remove repeats and show holes, so going back is always safe."""
    before = saved or CommittedOffset()
    place = replace(before, offset_history=standing)
    is_new = not place.head.position
    is_adopted = (
        is_new and standing.last.offset < 0 < place.offset <= kept.stop
    )  # see `CommittedOffset.at`
    has_expired = place.offset < kept.start
    may_skip = is_adopted or (has_expired and (accept_loss or (is_new and start == "earliest")))
    offset = place.offset if kept.start <= place.offset <= kept.stop else kept.start
    if place.offset > kept.stop:
        place = replace(place, offset_history=OffsetHistory(standing.topic_id))
    loss = _loss(saved, standing, kept) if saved else None
    warning = loss and f"{loss} Reading from offset {offset}."
    return Resumption(place, offset, may_skip, warning, offset == kept.start)


def resume_foreign(
    saved: CommittedOffset | None,
    standing: OffsetHistory,
    kept: range,
    start: Start,
    accept_loss: bool,
) -> Resumption:
    """Nothing tells a repeat or a hole here, so any jump needs the user's word."""
    if saved is None and kept.start and start == "beginning" and not accept_loss:
        raise Held(
            f"The group has no offset, and records before offset {kept.start} have expired. "
            'To begin without them, set start="earliest".'
        )
    loss = _loss(saved, standing, kept) if saved else None
    if loss and not accept_loss:
        raise Held(f"{loss} To go on with what Kafka has, run once with unsafe_accept_loss=True.")
    offset = standing.last.resume
    if not kept.start <= offset <= kept.stop:
        offset, standing = (
            kept.start,
            OffsetHistory(standing.topic_id, (Checkpoint(resume=kept.start),)),
        )
    place = replace(saved or CommittedOffset(), offset_history=standing)
    return Resumption(place, offset, warning=loss and f"{loss} Reading from offset {offset}.")


def _loss(saved: CommittedOffset, standing: OffsetHistory, kept: range) -> str | None:
    if saved.offset_history.topic_id != standing.topic_id:
        return "The topic was deleted and made again."
    if saved.offset_history != standing or saved.offset > kept.stop:
        return f"Kafka has lost records before offset {saved.offset}, which the group had read."
    if saved.offset < kept.start:
        return f"Offsets {saved.offset} to {kept.start - 1} expired before the group read them."
    return None
