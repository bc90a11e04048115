"""A project folder, and the servers that its settings name."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gapless.core import settings
from gapless.core.database import Database, connect
from gapless.core.forks import PerProcess, postponed, this_process
from gapless.errors import InvalidInput
from gapless.store import Store, open_store
from gapless.tables.models.models import Models

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
C = TypeVar("C", Database, Store)


class ProjectContext:
    """A project's lazily opened connections. Threads and forked children may share it."""

    def __init__(self, root: str | PathLike[str]) -> None:
        self.root = Path(root).resolve()
        self._settings_folder = self.root
        self.settings = self.read_settings()
        self.state_directory = self.root / settings.STATE_FOLDER
        self._resources = ExitStack()
        self._parts: dict[str, Any] = {}
        self._locks: PerProcess[dict[str, threading.Lock]] = PerProcess(dict)
        self._local_kafka: PerProcess[ExitStack] = PerProcess(ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect this process, and stop the local stack if nothing else uses it."""
        self._parts.clear()
        with self._local_kafka.get():
            self._resources.close()

    def read_settings(self) -> settings.Settings:
        """The settings as the file has them now. `settings` stays as it was at the start."""
        return settings.load(self._settings_folder)

    @property
    def has_store(self) -> bool:
        return self.settings.store.url != settings.NO_STORE

    @property
    def store_url(self) -> str:
        if not self.has_store:
            raise InvalidInput(
                'This needs the event store, and gapless.toml says [store] url = "none". '
                "Run it in the project that owns the log."
            )
        return self._url(self.settings.store.url, "store.db")

    @property
    def models_url(self) -> str:
        return self._url(self.settings.models.url, "models.db")

    @property
    def store(self) -> Store:
        size = self.settings.store.max_connections
        return self._once("store", lambda: self._owned(open_store(self.store_url, size)))

    @property
    def models(self) -> Models:
        return self._once("models", self._open_models)

    @property
    def uses_local_kafka(self) -> bool:
        return "bootstrap.servers" not in self.settings.kafka

    @property
    def kafka(self) -> dict[str, str]:
        """Client properties. Where they name no servers, this starts the local stack."""
        if not self.uses_local_kafka:
            return self.settings.kafka
        from gapless.kafka.local import stack

        address = self._once(
            f"kafka of {this_process()}",
            lambda: self._local_kafka.get().enter_context(stack.kafka(self.state_directory)),
        )
        return self.settings.kafka | {"bootstrap.servers": address}

    def running_kafka(self) -> dict[str, str] | None:
        """The same as `kafka`, but it starts nothing, and is None while the local stack is down."""
        if not self.uses_local_kafka:
            return self.settings.kafka
        from gapless.kafka.local import stack

        address = stack.address(self.state_directory)
        return self.settings.kafka | {"bootstrap.servers": address} if address else None

    def spark(self) -> "SparkSession":
        """A session of the caller's own, in the process's one Spark."""
        from gapless.tables.spark import session

        self.check_reachable(self.settings.master)
        spark = session.start(self.settings.spark)
        self.check_reachable(spark.sparkContext.master)  # spark-submit may have named another
        return spark

    def check_reachable(self, master: str | None) -> None:
        urls = {"store": self.has_store and self.store_url, "models": self.models_url}
        for section, url in urls.items():
            if not settings.is_local(master) and str(url).startswith("sqlite:"):
                raise InvalidInput(
                    f"Executors of the Spark master {master} cannot open a SQLite file. Set "
                    f"[{section}] url in gapless.toml to PostgreSQL, or use a local master."
                )

    def _url(self, url: str | None, default_file: str) -> str:
        if url is None:
            return f"sqlite:///{self.state_directory / default_file}"
        if url.startswith("sqlite:///"):
            return f"sqlite:///{self.root / url.removeprefix('sqlite:///')}"
        return url

    def _open_models(self) -> Models:
        database = connect(self.models_url, self.settings.models.max_connections)
        try:
            models = Models(database)
        except BaseException:
            database.close()
            raise
        self._owned(database)
        return models

    def _owned(self, connected: C) -> C:
        self._resources.callback(connected.close)
        return connected

    def _once(self, name: str, make: Callable[[], T]) -> T:
        part: T | None = self._parts.get(name)
        if part is None:
            # Making a part imports modules, which a child could never finish.
            with postponed, self._locks.get().setdefault(name, threading.Lock()):
                if (part := self._parts.get(name)) is None:
                    part = self._parts[name] = make()
        return part
