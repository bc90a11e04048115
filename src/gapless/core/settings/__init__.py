"""gapless.toml, read into typed and checked values."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from gapless.core import limits
from gapless.core.limits import toml
from gapless.core.settings.foreign import TopicSettings
from gapless.core.settings.monitoring import MonitoringSettings
from gapless.core.settings.section import NAME, BatchBytes, BatchEvents, Section, Start, TopicName
from gapless.core.settings.section import Duration as Duration
from gapless.core.settings.sinks import SinkSettings
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput

FILE_NAME = "gapless.toml"
STATE_FOLDER = ".gapless"
NO_STORE = "none"
MAX_CONNECTIONS = 10
_PATH = re.compile(r"ssl\.(ca|certificate|key|keystore|crl)\.location|oauth_cb")


class DatabaseSettings(Section, frozen=True):
    url: str | None = None
    max_connections: Annotated[int, Meta(ge=1, le=10_000)] = MAX_CONNECTIONS
    """The size of each process's connection pool."""

    def __repr__(self) -> str:
        return "DatabaseSettings(...)"  # the URL may hold a password


class LogSettings(Section, frozen=True):
    partitions: Annotated[int, Meta(ge=1, le=limits.PARTITIONS)] = 4
    """It is used when the log is created, and fixed from then on."""
    topic: TopicName | None = None
    max_event_bytes: Annotated[int, Meta(ge=1024, le=limits.EVENT_BYTES)] = (
        limits.DEFAULT_EVENT_BYTES
    )


class ProjectionSettings(Section, frozen=True):
    on_bad_event: Literal["hold", "quarantine"] = "hold"
    ordered: bool | None = None
    max_parked: Annotated[int, Meta(ge=0)] = 10_000
    indexes: tuple[Annotated[tuple[str, ...], Meta(min_length=1)], ...] = ()
    recompute_every: Duration | None = None
    snapshot_every: Duration | None = None
    start: Start = "beginning"
    batch_events: BatchEvents = 1_000_000
    batch_bytes: BatchBytes = 128_000_000
    expect: Literal["empty"] | None = None


class Settings(Section, frozen=True):
    store: DatabaseSettings = field(default_factory=DatabaseSettings)
    models: DatabaseSettings = field(default_factory=DatabaseSettings)
    kafka: dict[str, Any] = {}
    spark: dict[str, Any] = {}
    schema_registry: dict[str, Any] = {}
    monitoring: MonitoringSettings = field(default_factory=MonitoringSettings)
    logs: dict[str, LogSettings] = {}
    topics: dict[str, TopicSettings] = {}
    sources: dict[str, SourceSettings] = {}
    sinks: dict[str, SinkSettings] = {}
    projections: dict[str, ProjectionSettings] = {}

    def __post_init__(self) -> None:
        for name in self.logs.keys() & self.topics.keys():
            raise ValueError(f"{name} is under both [logs] and [topics]. Rename one of them")
        foreign = set(map(self.topic, self.topics))
        for name, topic in self.topics.items():
            if (log := topic.ingest_into) in self.topics:
                raise ValueError(f"[topics.{name}] ingest_into names a topic. Name a log there")
            if log and self.topic(log) in foreign:
                raise ValueError(
                    f"The log {log} would be relayed into the foreign topic {self.topic(log)}. "
                    f"Give it another topic under [logs.{log}]"
                )

    @property
    def master(self) -> str | None:
        return self.spark.get("master") or self.spark.get("spark.master")

    def log(self, name: str) -> LogSettings:
        return self.logs.get(name, LogSettings())

    def topic(self, log: str) -> str:
        return (self.topics.get(log) or self.log(log)).topic or log

    def projection(self, name: str) -> ProjectionSettings:
        return self.projections.get(name, ProjectionSettings())

    def __repr__(self) -> str:
        return "Settings(...)"  # client properties may hold passwords


def load(root: Path) -> Settings:
    document = expand(_document(root))
    for section in ("kafka", "spark", "schema_registry"):
        if isinstance(document.get(section), dict):
            document[section] = _anchored(_properties(document[section]), root)
    if isinstance(document.get("kafka"), dict):
        _check_servers(document["kafka"])
    try:
        return msgspec.convert(document, Settings, dec_hook=lambda _, text: Duration.parse(text))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{FILE_NAME}: {str(error).replace('`$.', '`')}.") from None


def is_local(master: str | None) -> bool:
    """Whether Spark's executors are threads of the driver."""
    return (master or "local").partition("[")[0] == "local"


def check_name(kind: str, name: str) -> str:
    """Refuses a log's or projection's name that is not valid in Kafka, Spark and SQL alike."""
    if not re.fullmatch(NAME, name):
        raise InvalidInput(
            f"{name!r} cannot name a {kind}. Use up to 63 lower-case letters, digits and "
            "underscores, with a letter first."
        )
    return name


def property_text(value: object) -> str:
    """A value of TOML's or Python's, as Kafka's and Spark's properties spell it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _document(root: Path) -> dict[str, Any]:
    try:
        return toml.read(root / FILE_NAME)
    except FileNotFoundError:
        raise InvalidInput(
            f"There is no {FILE_NAME} in {root}. Go to a project's folder, or run `gapless init`."
        ) from None
    except InvalidInput as error:
        raise InvalidInput(f"{FILE_NAME}: {error}") from None


def expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(expand, value))
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise InvalidInput(f"{FILE_NAME} uses {match[0]}, which is not set. Export it first.")
    return os.environ[match[1]]


def _check_servers(kafka: dict[str, str]) -> None:
    """Refuses a mistake in `bootstrap.servers`, which would silently start the local Kafka."""
    if "metadata.broker.list" in kafka:
        raise InvalidInput(f'{FILE_NAME}: write "bootstrap.servers" for "metadata.broker.list".')
    if not kafka.get("bootstrap.servers", "unset").strip(", "):
        raise InvalidInput(f'{FILE_NAME}: "bootstrap.servers" is empty. Name a broker there.')


def _anchored(properties: dict[str, str], root: Path) -> dict[str, str]:
    """Resolves the paths of certificates, keys and `oauth_cb` against the project's folder."""
    return {
        key: str(root / text) if _PATH.fullmatch(key) and text not in ("", "probe") else text
        for key, text in properties.items()
    }


def _properties(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted `bootstrap.servers` as nested tables; join those names again."""
    properties: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            properties |= _properties(value, f"{prefix}{key}.")
        else:
            properties[prefix + key] = property_text(value)
    return properties
