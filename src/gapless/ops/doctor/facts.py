"""The facts that the rules judge. They are frozen values that hold no connection or secret."""

from typing import ClassVar, Literal, NoReturn, TypeAlias

from msgspec import Struct, field

Library: TypeAlias = Literal["java", "librdkafka"]
Version: TypeAlias = tuple[int, int, int]


class Unknown(Exception):
    """A rule asked for a setting that could not be read, so it is reported as unchecked."""


class Config(dict[str, str]):
    def __missing__(self, name: str) -> NoReturn:
        raise Unknown(name)

    def number(self, name: str) -> int:
        return int(self[name])


class BrokerFacts(Struct, frozen=True):
    id: int
    rack: str | None = None
    config: Config = field(default_factory=Config)
    explicit: frozenset[str] = frozenset()
    """The names of the settings that someone has set."""

    @property
    def subject(self) -> str:
        return f"broker {self.id}"


class PartitionFacts(Struct, frozen=True):
    id: int
    leader: int | None
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]
    offsets: range | None = None


class RecordFacts(Struct, frozen=True):
    partition: int
    offset: int
    key: bytes | None
    age: float
    """Seconds since its timestamp."""


class ReaderFacts(Struct, frozen=True):
    """The offset of a consumer group or a projection in one partition."""

    name: str
    partition: int
    offset: int
    lag: float = 0
    """The age of the first record that it has not read, in seconds."""


class LogFacts(Struct, frozen=True):
    name: str
    partitions: int
    max_event_bytes: int


class TopicFacts(Struct, frozen=True):
    name: str
    partitions: tuple[PartitionFacts, ...]
    config: Config = field(default_factory=Config)
    records: tuple[RecordFacts, ...] = ()
    """A sample from both ends of its partitions."""
    readers: tuple[ReaderFacts, ...] = ()
    log: LogFacts | None = None
    """This is set if the project's own store has every event that the topic carries."""

    @property
    def subject(self) -> str:
        return f"topic {self.name}"

    @property
    def replication(self) -> int:
        return min(len(partition.replicas) for partition in self.partitions)

    @property
    def is_internal(self) -> bool:
        return self.name.startswith("__")

    @property
    def is_compacted(self) -> bool:
        return "compact" in self.config["cleanup.policy"]

    @property
    def retention(self) -> float | None:
        """The retention in seconds, or None if records never expire by age."""
        if "delete" in self.config["cleanup.policy"] and self.config.number("retention.ms") >= 0:
            return self.config.number("retention.ms") / 1000
        return None


class ClusterFacts(Struct, frozen=True):
    address: str = ""
    brokers: tuple[BrokerFacts, ...] = ()
    """The brokers that are up."""
    topics: tuple[TopicFacts, ...] = ()
    idle_groups: tuple[str, ...] = ()
    is_local: bool = False

    @property
    def subject(self) -> str:
        return "the local Kafka" if self.is_local else "the cluster"

    def racks(self, partition: PartitionFacts) -> set[str | None]:
        """The racks of a partition's replicas, with None for a broker that has none or is down."""
        known = {broker.id: broker.rack for broker in self.brokers}
        return {known.get(replica) for replica in partition.replicas}


class ClientFacts(Struct, frozen=True):
    subject: str
    library: Library
    version: Version
    roles: frozenset[str]
    config: Config
    """The settings that rules read, as the client would have them, under Java's names."""
    explicit: frozenset[str] = frozenset()
    """The names that were given, as they were spelt."""
    conflict: str | None = None
    """The setting that rules out the idempotence which the client would otherwise have."""
    is_refused: bool = False
    """Whether that conflict keeps the client from starting."""


class DatabaseFacts(Struct, frozen=True):
    subject: str
    kind: Literal["postgres", "cassandra"]
    config: Config
    is_store: bool


class SlotFacts(Struct, frozen=True):
    """A replication slot that a Gapless project has made in a source's database."""

    subject: str
    name: str
    retained_bytes: int
    is_active: bool
    is_lost: bool
    is_bounded: bool
    """Whether `max_slot_wal_keep_size` limits the WAL that it retains."""


class Installed(Struct, frozen=True):
    """A Kafka client that the project runs."""

    version: str
    settings: dict[str, str] = {}


class Inventory(Struct, frozen=True):
    now: dict[str, Installed]
    recorded: dict[str, Installed] | None = None
    subject: ClassVar[str] = "the Kafka clients"


class Outage(Struct, frozen=True):
    """A server that could not be reached."""

    subject: str
    cause: str


Subject: TypeAlias = (
    ClusterFacts
    | BrokerFacts
    | TopicFacts
    | ClientFacts
    | DatabaseFacts
    | SlotFacts
    | Inventory
    | Outage
)
