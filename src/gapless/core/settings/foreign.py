"""`[topics.NAME]`: a topic that other producers write."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from gapless.core.settings.section import Duration, LogName, Section, TopicName

_LOGICAL = r"Decimal\([1-9]\d{0,3}, ?\d{1,4}\)|VariableScaleDecimal|Date|(Micro|Nano)?Time(stamp)?"
LogicalType: TypeAlias = Annotated[str, Meta(pattern=rf"^({_LOGICAL}|array<({_LOGICAL})>)$")]
Format: TypeAlias = Literal["json", "avro", "protobuf"]


class TopicSettings(Section, frozen=True):
    topic: TopicName | None = None
    format: Format = "json"
    writer_schema: str | None = None
    """An .avsc file or a descriptor set, for records that name no schema in a registry."""
    message: str | None = None
    """The name of the message in that descriptor set."""
    tombstones: Literal["refuse", "skip", "delete"] = "refuse"
    dedupe_by: str | None = None
    dedupe_window: Duration = Duration.parse("7d")
    max_age: Duration | None = None
    ingest_into: LogName | None = None
    envelope: Literal["debezium", "connect", "array"] | None = None
    logical_types: dict[str, LogicalType] = {}
    """By field, for Kafka Connect's records that come without their schema."""
    key_format: Format | None = None
    key_column: str | None = None
    headers_column: str | None = None
    rename: dict[str, str] = {}
    """The columns of top-level fields that cannot go by their own names."""

    def __post_init__(self) -> None:
        if self.writer_schema and self.format == "json":
            raise ValueError('writer_schema goes with format = "avro" or "protobuf"')
        if self.message and not (self.writer_schema and self.format == "protobuf"):
            raise ValueError('message goes with format = "protobuf" and writer_schema')
        if self.logical_types and self.envelope not in ("debezium", "connect"):
            raise ValueError('logical_types goes with envelope = "debezium" or "connect"')
        if self.envelope == "array" and self.tombstones == "delete":
            raise ValueError('envelope = "array" has no one row for a key to replace or delete')
        if self.dedupe_by and self.tombstones == "delete":
            raise ValueError(
                'Remove dedupe_by: with tombstones = "delete", a record replaces its key\'s last'
            )

    @property
    def needs_registry(self) -> bool:
        """Whether the values' schemas are in a Schema Registry."""
        return self.format != "json" and not self.writer_schema

    @property
    def keys_need_registry(self) -> bool:
        return self.key_format not in (None, "json")
