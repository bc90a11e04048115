"""Names the parts of a project that are not running, for `gapless status` and the status page."""

from collections.abc import Iterator, Sequence

from confluent_kafka import KafkaException
from msgspec import Struct

from gapless.errors import GaplessError, Unavailable
from gapless.kafka import access
from gapless.kafka.local import stack
from gapless.ops.status import FlowStatus, LogStatus, ProjectionStatus, ProjectStatus
from gapless.tables.context import ProjectContext

KAFKA_SECONDS = 3.0
_HALTED = ("fenced", "paused", "edited", "failed", "invalid")
"""In these states a worker gives up its lease, and starting another would not help."""
_NAMED = 3
_DIED = "the local Kafka has died"


class Stopped(Struct, frozen=True):
    text: str
    fix: str
    is_fault: bool
    """Whether something has died, and was not just stopped."""

    def __str__(self) -> str:
        return f"{self.text}. {self.fix}"


def stopped(project: ProjectContext, found: ProjectStatus) -> Stopped | None:
    """What is not running, and the command that starts it. It asks no server."""
    roles: dict[str, Sequence[LogStatus | ProjectionStatus | FlowStatus]]
    roles = {"source": found.sources, "relay": found.logs}
    roles |= {"projector": found.projections, "sink": found.sinks}
    waiting = {
        role: names
        for role, parts in roles.items()
        if (names := [each.name for each in parts if is_waiting(each)])
    }
    running = {role for role, parts in roles.items() if any(each.is_running for each in parts)}
    has_topics = found.logs or project.settings.topics or not project.has_store
    kafka = _local_kafka(project) if has_topics else None
    clauses = [*filter(None, [kafka]), *_clauses(waiting, running)]
    if not clauses:
        return None
    text = ", and ".join(clauses)
    only = "".join(f" --only {role}" for role in waiting) if running else ""
    command = f"gapless run{only}" if waiting or not running else "gapless dev up"
    what = "them" if bool(kafka) + len(waiting) > 1 else "it"
    return Stopped(text[0].upper() + text[1:], f"`{command}` starts {what}.", kafka == _DIED)


def is_waiting(part: LogStatus | ProjectionStatus | FlowStatus) -> bool:
    """Whether all that this part lacks is a process to run it."""
    return not part.is_running and part.state not in _HALTED


def brokers(project: ProjectContext) -> int:
    """How many brokers Kafka has, or 0 if the local one is not running. It starts none."""
    if not (properties := project.running_kafka()):
        return 0
    try:
        with access.admin(properties, KAFKA_SECONDS) as admin:
            count = len(admin.list_topics(timeout=KAFKA_SECONDS).brokers)
    except KafkaException:
        count = 0
    if not count:
        servers = properties["bootstrap.servers"]
        raise Unavailable(f"No broker answers at {servers}. Check that they are running.")
    return count


def _local_kafka(project: ProjectContext) -> str | None:
    if project.running_kafka():
        return None
    try:
        stack.check(project.state_directory)
    except GaplessError:
        return _DIED
    return "the local Kafka is not running"


def _clauses(waiting: dict[str, list[str]], running: set[str]) -> Iterator[str]:
    if absent := [role for role in waiting if role not in running]:
        yield f"no {_listed(absent)} is running"
    for role, names in waiting.items():
        if role in running:
            more = [f"{len(names) - _NAMED:,} more"] * (len(names) > _NAMED)
            yield f"no {role} is running for {_listed([*names[:_NAMED], *more])}"


def _listed(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
