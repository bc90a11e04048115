"""`[sinks.NAME]`: a table outside the read models."""

import re
from typing import Annotated

from msgspec import Meta

from gapless.core.settings.section import BatchBytes, BatchEvents, Duration, Section, Start

_BIGQUERY = re.compile(r"bigquery://([a-z0-9][a-z0-9.:-]*)/(\w{1,1024})/([\w-]{1,900})", re.ASCII)
_DELTA = re.compile(r"delta:///.+|delta\+(s3|gs|az)://[^/:@?]+/[^?]+")


class SinkSettings(Section, frozen=True):
    log: str
    """A log, or a declared foreign topic."""
    url: str
    dedupe_by: str | None = None
    skip: tuple[Annotated[str, Meta(pattern=r"^[0-9]+:[0-9]+$")], ...] = ()
    """The bad events that are skipped, each as `PARTITION:POSITION`."""
    commit_every: Duration = Duration.parse("1m")
    start: Start = "beginning"
    batch_events: BatchEvents = 250_000
    batch_bytes: BatchBytes = 128_000_000
    emulator: Annotated[str, Meta(pattern=r"^https?://[^@]+$")] | None = None
    """The URL of a BigQuery emulator, which gets no credentials."""

    def __post_init__(self) -> None:
        if not (self.bigquery_table or _DELTA.fullmatch(self.url)):
            raise ValueError(
                "url must look like bigquery://project/dataset/table, delta:///folder or "
                "delta+s3://bucket/folder (or +gs, +az), with no credentials in it"
            )
        if self.emulator and not self.bigquery_table:
            raise ValueError("emulator goes with a bigquery:// url")

    @property
    def bigquery_table(self) -> tuple[str, ...] | None:
        """Project, dataset and table. Each is safe between backticks."""
        match = _BIGQUERY.fullmatch(self.url)
        return match.groups() if match else None
