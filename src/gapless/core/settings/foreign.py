"""`[topics.NAME]`: a topic that other producers write."""

from typing import Literal

from gapless.core.settings.section import Duration, LogName, Section, TopicName


class TopicSettings(Section, frozen=True):
    topic: TopicName | None = None
    format: Literal["json", "avro", "protobuf"] = "json"
    writer_schema: str | None = None
    """An .avsc file or a descriptor set, for records that name no schema in a registry."""
    message: str | None = None
    """The name of the message in that descriptor set."""
    tombstones: Literal["refuse", "skip", "delete"] = "refuse"
    dedupe_by: str | None = None
    dedupe_window: Duration = Duration.parse("7d")
    max_age: Duration | None = None
    ingest_into: LogName | None = None

    def __post_init__(self) -> None:
        if self.writer_schema and self.format == "json":
            raise ValueError('writer_schema goes with format = "avro" or "protobuf"')
        if self.message and not (self.writer_schema and self.format == "protobuf"):
            raise ValueError('message goes with format = "protobuf" and writer_schema')
        if self.dedupe_by and self.tombstones == "delete":
            raise ValueError(
                'Remove dedupe_by: with tombstones = "delete", a record replaces its key\'s last'
            )
