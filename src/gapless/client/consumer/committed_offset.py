"""A group's committed offset in one partition, with its metadata, and where reading resumes."""

from itertools import accumulate, pairwise

import msgspec
from msgspec.structs import replace

from gapless.client.consumer import formats
from gapless.core.events import Head
from gapless.core.settings.section import Start
from gapless.errors import GaplessError
from gapless.kafka.truncation import Checkpoint, Continuity, OffsetHistory

# Together these keep a commit within Kafka's 4,096 bytes of commit metadata.
MAX_RETRYING = 400
_MAX_CHECKPOINTS = 14


class Held(GaplessError):
    """A partition cannot continue until someone acts."""


class CommittedOffset(formats.Versioned, frozen=True, rename={"offset_history": "trail"}):
    offset_history: OffsetHistory = OffsetHistory()
    head: Head = Head()
    """On a log, the last event that is finished or in the retry topic."""
    epoch: int = 0
    waiting: tuple[int, ...] = ()
    """The offsets in the retry topic of earlier records that are unfinished, ascending."""
    pause: float = 0.0
    """In a commit, the time of the newest pause of the group that the owner has stopped for."""
    identity: str | msgspec.UnsetType = msgspec.UNSET
    """The log's identity, once a record has named it."""
    erasure: int | msgspec.UnsetType = msgspec.UNSET
    """The last erasure of which `on_erasure` has been told all."""

    @classmethod
    def at(cls, offset: int) -> "CommittedOffset":
        """An offset that another program committed: it has no topic id and no history."""
        return cls(OffsetHistory("", (Checkpoint(resume=offset),)))

    @property
    def offset(self) -> int:
        """The next offset to read."""
        return self.offset_history.last.resume

    def encode(self) -> str:
        newest = self.offset_history.checkpoints[-_MAX_CHECKPOINTS:]
        history = replace(self.offset_history, checkpoints=newest)
        steps = tuple(after - before for before, after in pairwise((0, *self.waiting)))
        return msgspec.json.encode(replace(self, offset_history=history, waiting=steps)).decode()

    @classmethod
    def decode(cls, text: str | bytes | None) -> "CommittedOffset | None":
        commit = formats.decode(text, cls, "The group's committed offset")
        return commit and replace(commit, waiting=tuple(accumulate(commit.waiting)))


class Resumption(msgspec.Struct, frozen=True):
    to_commit: CommittedOffset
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
    commit = replace(saved or CommittedOffset(), offset_history=found.history)
    is_new = not commit.head.position
    # An adopted offset is one that another program committed: see `CommittedOffset.at`.
    is_adopted = is_new and found.history.last.offset < 0 < commit.offset <= kept.stop
    has_expired = commit.offset < kept.start
    may_skip = is_adopted or (has_expired and (accept_loss or (is_new and start == "earliest")))
    offset = commit.offset if kept.start <= commit.offset <= kept.stop else kept.start
    if commit.offset > kept.stop:
        commit = replace(commit, offset_history=OffsetHistory(found.history.topic_id))
    return Resumption(commit, offset, _loss(saved, found, kept), may_skip, offset == kept.start)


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
    commit = replace(saved or CommittedOffset(), offset_history=history)
    return Resumption(commit, commit.offset, loss)


def _loss(saved: CommittedOffset | None, found: Continuity, kept: range) -> str | None:
    if not saved or found.kind == "intact":
        return None
    if found.kind == "recreated":
        return "The topic was deleted and made again."
    if found.kind == "truncated":
        return f"Kafka has lost records before offset {saved.offset}, which the group had read."
    return f"Offsets {saved.offset} to {kept.start - 1} expired before the group read them."
