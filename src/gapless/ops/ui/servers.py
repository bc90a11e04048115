"""Checks that the store, Kafka and the read models' database answer. It starts none of them."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from gapless.errors import counted
from gapless.ops import stopped
from gapless.ops.poller import Observation
from gapless.ops.ui.flow import Tone
from gapless.tables.context import ProjectContext

Answer: TypeAlias = tuple[Tone, str]

_PRODUCTS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "cassandra": "Cassandra"}


class ServerStatus(Struct, frozen=True):
    name: str
    tone: Tone
    text: str
    error: str | None = None

    @classmethod
    def of(cls, name: str, latest: Observation[Answer]) -> "ServerStatus":
        if latest.error:
            return cls(name, "bad", "unavailable", latest.error)
        return cls(name, *(latest.value or ("idle", "connecting")))


def store(project: ProjectContext) -> Answer:
    if not project.has_store:
        return "idle", "none"
    project.store.logs()
    return "good", _product(project.store_url)


def models(project: ProjectContext) -> Answer:
    project.models.paused()
    return "good", _product(project.models_url)


def kafka(project: ProjectContext) -> Answer:
    count = stopped.brokers(project)
    return ("good", counted(count, "broker")) if count else ("warn", "local, not running")


PROBES: dict[str, Callable[[ProjectContext], Answer]] = {
    "Store": store,
    "Kafka": kafka,
    "Models": models,
}


def _product(url: str) -> str:
    """The database product that a URL names. The URL itself may hold a password."""
    return next((name for start, name in _PRODUCTS.items() if url.startswith(start)), "answers")
