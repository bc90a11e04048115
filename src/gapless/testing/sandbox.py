"""Runs a project's code on temporary databases and topics."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import tomli_w

from gapless.client.logs.project import Project
from gapless.core import settings
from gapless.core.database import connect, identifier
from gapless.core.limits import toml
from gapless.errors import Rejected
from gapless.schema import catalog, log_schema
from gapless.tables.projections import definitions


class Sandbox(Project):
    """A project that takes only [logs] and [projections], so no test reaches a real server."""

    def __init__(
        self, root: Path, folder: Path, kafka: str | None = None, database: str | None = None
    ) -> None:
        document = toml.read(root / settings.FILE_NAME)
        logs, suffix = document.get("logs", {}), uuid4().hex[:8]
        for log in {*logs, *catalog.logs(root), *log_schema.logs(root)}:
            logs.setdefault(log, {})["topic"] = f"{log}-{suffix}"
        own = {"logs": logs, "projections": document.get("projections", {})}
        own["kafka"] = {"bootstrap.servers": kafka} if kafka else {}
        if database:
            own |= {"store": {"url": database}, "models": {"url": database}}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / settings.FILE_NAME).write_text(tomli_w.dumps(own), "utf-8")
        super().__init__(folder)
        self.root = root.resolve()


@contextmanager
def new_database(server: str) -> Iterator[str]:
    """The URL of an empty database on this PostgreSQL server. It is dropped afterwards."""
    name = f"gapless_test_{uuid4().hex}"
    with closing(connect(server)) as database:
        database.execute(f"CREATE DATABASE {name}")
        try:
            yield re.sub(r"^(\w+://[^/?]*)[^?]*", rf"\1/{name}", server)
        finally:
            database.execute(f"DROP DATABASE {name} WITH (FORCE)")


def table(project: Project, name: str) -> list[dict[str, Any]]:
    """A table's rows, rebuilt from the store by the projector's own code. A bad event raises."""
    from gapless.projector.rebuild import rebuild

    definition = definitions.load(project.root, project.settings).get(name)
    for log in definition.logs:
        project.store.create_log(log, project.settings.log(log))
    live = rebuild(project, project.spark(), *definition.lineage)[name]
    if live.holds:
        raise Rejected(" ".join(live.holds))
    order = ", ".join(map(identifier, live.shape.key or ()))
    return project.query(f"SELECT * FROM {identifier(name)} {'ORDER BY ' * bool(order)}{order}")


@contextmanager
def running(project: Project) -> Iterator[None]:
    from gapless.ops.runner.run import Run

    for error in definitions.load(project.root, project.settings).bad.values():
        raise error
    for log in catalog.logs(project.root):
        project.log(log)
    run = Run(project)
    try:
        run.start()
        yield
    finally:
        run.stop()
