"""`[sources.NAME]`: a table of another database."""

from typing import Annotated, Literal

from msgspec import Meta

from gapless.core import limits
from gapless.core.settings.section import Duration, LogName, Section, TopicName


class SourceSettings(Section, frozen=True):
    url: str
    table: str
    log: LogName | None = None
    """It defaults to the source's name, unless the rows go to a topic."""
    topic: TopicName | None = None

    columns: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    stream: str | None = None
    type: str | None = None
    time: str | None = None
    timezone: str = "UTC"

    capture: Literal["wal"] | None = None
    poll: str | None = None
    poll_every: Duration = Duration(1)
    grace: Duration = Duration(2)
    unsafe_ignore_transactions: bool = False
    reconcile_every: Duration | None = None
    deletes: bool = False

    chunk_rows: Annotated[int, Meta(ge=1, le=limits.SOURCE_ROWS)] = 50_000
    connections: Annotated[int, Meta(ge=1, le=256)] = 4
    page_rows: Annotated[int, Meta(ge=1, le=limits.SOURCE_ROWS)] = 10_000

    def __post_init__(self) -> None:
        if self.log and self.topic:
            raise ValueError("A source goes to a log or to a topic. Remove one of the two")
        if self.topic and self.deletes:
            raise ValueError("Only a log knows which rows there were. Remove `deletes` or `topic`")
        if self.capture and not self.url.startswith("postgres"):
            raise ValueError("Only PostgreSQL's WAL can be captured. Use `poll` for `capture`")
        if self.capture and self.poll:
            raise ValueError("A captured source needs no polling. Remove `poll`")
        if self.capture and self.topic:
            raise ValueError("Captured changes go to a log, which has a topic. Remove `topic`")

    def __repr__(self) -> str:
        return "SourceSettings(...)"  # the URL may hold a password
